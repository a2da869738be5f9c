"""Convex quadratic programs with inequality constraints and bounds."""

from __future__ import annotations

import numpy as np


class QuadraticProgram:
    """Minimize `gradient @ step + step @ hessian @ step / 2` with `jacobian @ step <= limits` and `step` in bounds.

    It is reduced to a least-distance problem, and that to non-negative least squares (Lawson and Hanson 1974, ch. 23).
    A variable with equal bounds is fixed at 0, and a row that no free variable changes is ignored.

    Attributes:
        root: `root @ root.T` is the inverse of `hessian` over the free variables.
        deviations: The norm of each row of `jacobian` in the metric of the inverse of `hessian`.
    """

    def __init__(self, hessian: np.ndarray, jacobian: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        is_free = lower < upper
        scale = hessian.diagonal()[is_free] ** -0.5
        scaled = hessian[np.ix_(is_free, is_free)] * scale * scale[:, None] + 1e-12 * np.eye(len(scale))
        self.root = np.zeros((len(lower), len(scale)))
        self.root[is_free] = scale[:, None] * np.linalg.inv(np.linalg.cholesky(scaled)).T
        self._rows = np.vstack([jacobian @ self.root, self.root, -self.root])
        self._norms = np.linalg.norm(self._rows, axis=1)
        self._lower, self._upper = lower, upper
        self.deviations = self._norms[: len(jacobian)]

    def solve(self, gradient: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the step and the multipliers of the rows of `jacobian`, or None if no step is feasible."""
        from scipy.optimize import nnls

        centre, multipliers = -gradient @ self.root, np.zeros(len(self._rows))
        excess = self._rows @ centre - np.concatenate([limits, self._upper, -self._lower])
        distances = np.divide(excess, self._norms, out=np.full(len(excess), -np.inf), where=self._norms > 0)
        scale = distances.max(initial=0.0)
        if scale > 0:
            used = distances > -1e8 * scale
            normals = self._rows[used] / self._norms[used, None]
            matrix = np.vstack([normals.T, distances[used] / scale])
            target = np.eye(1, len(matrix), len(matrix) - 1)[0]
            try:
                solution, residual_norm = nnls(matrix, target, maxiter=30 * len(normals))
            except RuntimeError:
                return None
            if not residual_norm > 1e-6:
                return None
            solution *= scale / residual_norm**2
            centre, multipliers[used] = centre - solution @ normals, solution / self._norms[used]
        return np.clip(self.root @ centre, self._lower, self._upper), multipliers[: len(limits)]
