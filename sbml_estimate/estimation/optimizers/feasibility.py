"""Project a point onto the feasible set, by Newton steps on the constraints."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sbml_estimate.engine.evaluation import ACCURATE, MAX_STEPS
from sbml_estimate.estimation.optimizers.quadratic_program import QuadraticProgram
from sbml_estimate.problem.objective import ConstrainedPoint, Objective

_MAX_ITERATIONS = 50
_MAX_STEP = 2.0  # In `ParameterTransform.units`.
_MIN_STEP = 1e-3
_OVERHEAD_OPERATIONS = 1e6
"""The cost of one linearization and its quadratic programs, outside the engine."""


@dataclass(frozen=True, eq=False)
class FeasibleSet:
    """The points between `lower` and `upper` that satisfy the constraints of `objective`."""

    objective: Objective
    lower: np.ndarray
    upper: np.ndarray
    tolerance: float = ACCURATE
    max_steps: int = MAX_STEPS

    def linearize(self, x: np.ndarray) -> ConstrainedPoint | None:
        """Return `Objective.linearize_constraints` at `x` clipped to the bounds."""
        evaluation = self.objective.get_native_state().evaluation
        evaluation.max_steps = self.max_steps
        evaluation.operation_count += _OVERHEAD_OPERATIONS
        try:
            return self.objective.linearize_constraints(np.clip(x, self.lower, self.upper), self.tolerance)
        finally:
            evaluation.max_steps = MAX_STEPS

    def build_program(self, point: ConstrainedPoint, use_fisher: bool = True) -> QuadraticProgram:
        """Return the program for a step from `point`. Its Hessian is damped by the parameters' units."""
        hessian = np.diag(self.objective.transform.units**-2.0) + use_fisher * point.fisher
        return QuadraticProgram(hessian, point.jacobian, self.lower - point.x, self.upper - point.x)

    def estimate_multipliers(self, point: ConstrainedPoint) -> np.ndarray:
        """Return each row's Lagrange multiplier at the optimum of the quadratic model at `point`."""
        solution = self.build_program(point).solve(point.gradient, -point.violations - point.margins)
        return solution[1] if solution else np.zeros(len(point.violations))

    def project(self, point: ConstrainedPoint) -> ConstrainedPoint:
        """Return a feasible point near `point`, or the last iterate if there is none."""
        scales, radius = self.objective.transform.units * (self.lower < self.upper), _MAX_STEP
        for _ in range(_MAX_ITERATIONS):
            norms = np.linalg.norm(point.jacobian * scales, axis=1)
            is_movable = norms > 0
            if radius < _MIN_STEP or not (is_movable & (point.violations > -point.margins / 2)).any():
                break
            if (step := self._compute_step(point, radius * norms, radius)) is None:
                break
            trial = self.linearize(point.x + step)
            # Overshooting from one constraint into another is progress only if the sum of the distances decreases.
            weights = np.divide(1, norms, out=np.zeros(len(norms)), where=is_movable)
            if trial is not None and _sum_violations(trial, weights) < _sum_violations(point, weights):
                point, radius = trial, min(2 * radius, _MAX_STEP)
            elif point.is_feasible:
                break
            else:
                radius /= 4
        return point

    def _compute_step(self, point: ConstrainedPoint, max_decreases: np.ndarray, radius: float) -> np.ndarray | None:
        """Return the step that changes the fit least, or else the shortest one, within `radius`."""
        decreases = np.minimum(point.violations + point.margins, max_decreases)
        for use_fisher in (True, False):
            program = self.build_program(point, use_fisher)
            for fraction in (1.0,) if use_fisher else (1.0, 0.25, 0.05):
                limits = -np.minimum(decreases, fraction * decreases)
                if solution := program.solve(np.zeros(len(point.x)), limits):
                    length = np.abs(solution[0] / self.objective.transform.units).max(initial=0.0)
                    if length <= radius or not use_fisher:
                        return solution[0] * (radius / max(length, radius))
        return None


def _sum_violations(point: ConstrainedPoint, weights: np.ndarray) -> float:
    return float(np.maximum(point.violations + point.margins, 0) @ weights)
