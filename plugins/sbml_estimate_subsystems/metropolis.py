"""Random-walk Metropolis with Gaussian steps, in compiled code, on the product of one or more objectives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sbml_estimate.plugin_api.analysis import PosteriorDensity
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.jit import Floats, Ints, Struct, call_address, get_function_address, jit, jit_inner
from sbml_estimate.plugin_api.problem import Likelihood, Objective, compute_objective
from sbml_estimate_subsystems.search import TOLERANCE

WARMUP_FRACTIONS = (0.15, 0.15, 0.3, 0.4)
"""The fractions of the warm-up after which the steps are adapted."""


class ObjectiveFactor(Struct):
    """One objective in the product."""

    likelihood: Likelihood
    count: int
    local_indices: Ints  # The indices of its parameters in `point`.
    point: Floats  # Shared by all factors, with one more entry, to which each adds its value.
    size: int
    x: Floats


@jit_inner
def _add_value(factor: ObjectiveFactor) -> int:
    for k in range(factor.count):
        factor.x[k] = factor.point[factor.local_indices[k]]
    factor.point[factor.size] += compute_objective(factor.likelihood, factor.x, TOLERANCE)
    return 0


@jit
def _run_chain(
    add_value: int,
    factors: np.ndarray,
    point: np.ndarray,
    box: np.ndarray,
    steps: np.ndarray,
    thresholds: np.ndarray,
    path: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Fill `path` from its first row, and return the accepted step count. A row is a point and its energy.

    `box` has rows for the lower and upper bounds, and for the prior's Jacobian: the weights of x and of log(x).
    """
    size, accepted = len(point) - 1, 0
    for i in range(len(steps)):
        point[size] = math.inf if stop[0] and i else 0.0
        for k in range(size):
            x = point[k] = path[i, k] + steps[i, k]
            if box[0, k] <= x <= box[1, k]:
                point[size] += (math.log(x) if box[3, k] else 0.0) - box[2, k] * x
            else:
                point[size] = math.inf
        for factor in factors:
            if point[size] < math.inf:
                call_address(add_value, (factor,))
        is_accepted = point[size] < path[i, size] + thresholds[i]
        accepted += is_accepted
        for k in range(size + 1):
            path[i + 1, k] = point[k] if is_accepted else path[i, k]
    return accepted


class MetropolisSampler:
    """Chains on the product of some objectives, for one thread.

    Args:
        local_indices: For each objective, the indices of its parameters among the product's.
    """

    def __init__(
        self, objectives: Sequence[Objective], local_indices: Sequence[np.ndarray], stop: CancellationToken
    ) -> None:
        size = 1 + max(int(subset.max()) for subset in local_indices)
        self._objectives, self._stop = objectives, stop
        self._point, self._box = np.zeros(size + 1), np.zeros((4, size))
        self._factors = []
        for objective, subset in zip(objectives, local_indices, strict=True):
            density = PosteriorDensity(objective)
            self._box[:2, subset] = objective.lower, objective.upper
            self._box[2, subset] += density.jacobian_slope
            self._box[3, subset[density.log_prior_indices]] = 1.0
            fields = {
                "count": len(subset),
                "local_indices": subset,
                "point": self._point,
                "size": size,
                "x": np.zeros(len(subset)),
            }
            self._factors.append(ObjectiveFactor(likelihood=objective.get_native_state(), **fields))
        self._addresses = np.array([factor.address for factor in self._factors])

    def sample_chains(
        self, mode: np.ndarray, covariance: np.ndarray, count: int, length: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return chains shaped (count, length, parameters + 1); the last column is the negative log density.

        They start dispersed about `mode`. In a warm-up of the same length their common step is fitted to the
        posterior's covariance (Haario et al. 2001) and scaled to the best acceptance rate; then it is held fixed.
        """
        size, scale = len(mode), 2.38 / math.sqrt(len(mode))
        target_rate = 0.234 + 0.2 / size
        rows = [self._draw_start(mode, covariance, rng) for _ in range(count)]
        for fraction in WARMUP_FRACTIONS:
            steps = math.ceil(fraction * length)
            paths, accepted = zip(*(self._advance(row, scale**2 * covariance, steps, rng) for row in rows), strict=True)
            rows, accepted_count = [path[-1] for path in paths], sum(accepted)
            sample_covariance = np.atleast_2d(np.cov(np.concatenate(paths)[:, :size], rowvar=False))
            weight = accepted_count / (accepted_count + 10 * size)
            covariance = weight * sample_covariance + (1 - weight) * covariance
            scale *= math.sqrt((accepted_count + 1) / (target_rate * count * steps + 1))
        return np.array([self._advance(row, scale**2 * covariance, length, rng)[0] for row in rows])

    def _draw_start(self, mode: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a draw from the normal approximation, shrunk towards `mode` until its density is comparable."""
        mode_row, offset = self._evaluate_point(mode), _draw_steps(covariance, 1, rng)[0]
        for fraction in (1.0, 0.3, 0.1):
            row = self._evaluate_point(np.clip(mode + fraction * offset, *self._box[:2]))
            if row[-1] < mode_row[-1] + 5 + 2 * len(mode):
                return row
        return mode_row

    def _evaluate_point(self, x: np.ndarray) -> np.ndarray:
        return self._run_steps(np.append(x, math.inf), np.zeros((1, len(x))), np.zeros(1))[0][0]

    def _advance(
        self, row: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        return self._run_steps(row, _draw_steps(covariance, count, rng), rng.exponential(size=count))

    def _run_steps(self, row: np.ndarray, steps: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, int]:
        path = np.tile(row, (len(steps) + 1, 1))
        function = get_function_address(_add_value, ObjectiveFactor)
        accepted = _run_chain(
            function, self._addresses, self._point, self._box, steps, thresholds, path, self._stop.flag
        )
        return path[1:], accepted


def _draw_steps(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    sd = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(sd, sd) + 1e-12 * np.eye(len(sd))
    return sd * (rng.standard_normal((count, len(sd))) @ np.linalg.cholesky(correlation).T)
