"""The extremes of predictions over a likelihood-based confidence region.

These are the ends of the prediction profiles' intervals (Kreutz et al. 2012, BMC Syst. Biol. 6:120). Each is found
directly, by sequential quadratic programming with the Fisher matrix as the Hessian. Every point of the region that is
simulated updates the envelope of all rows, so neighbouring times share one search.
"""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sbml_estimate.analysis.active_constraints import is_near_constraint
from sbml_estimate.errors import SimulationError
from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet
from sbml_estimate.estimation.optimizers.quadratic_program import QuadraticProgram
from sbml_estimate.problem.likelihood_layout import LOG_FACTORS
from sbml_estimate.problem.objective import ConstrainedPoint

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Linearization, Objective

RELATIVE_ACCURACY = 0.01
"""The accuracy of an extreme, as a fraction of `ConfidenceRegion.compute_scale`."""
ZERO_FRACTION = 1e-7
"""A prediction below this fraction of its curve's largest value is zero to the integrator's accuracy."""

_THRESHOLD_TOLERANCE = 0.01
_MAX_ITERATIONS = 40
_MAX_CORRECTIONS = 3
_MAX_BISECTIONS = 30
_MAX_STEP = 2.0  # In `ParameterTransform.units`.
_MIN_DAMPING, _MAX_DAMPING = 1e-4, 1e8


class _RegionPoint(NamedTuple):
    x: np.ndarray
    value: float
    predictions: np.ndarray


def predict_with_jacobian(objective: Objective, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear predictions and their derivatives by `x`, shaped (row_count, parameter_count)."""
    problem, prediction = objective.problem, objective.predict(x, jacobian=True)
    factors = np.array([LOG_FACTORS[o.transformation] for o in problem.observables])[problem.measurements.observable]
    assert prediction.d_mean is not None
    with np.errstate(all="ignore"):
        jacobian = prediction.d_mean * np.where(factors == 0, 1, prediction.mean / factors)[:, None]
    jacobian[(factors != 0) & (prediction.mean == 0)] = 0
    return prediction.mean, jacobian


class ConfidenceRegion:
    """The feasible points at which `fitted` is at most `critical_root**2 / 2` above its value at `x`.

    Attributes:
        predictions: The rows of `grid` at `x`.
        extremes: By direction, -1 or 1, the least or greatest prediction found so far for each row.
        is_constrained: Whether a constraint may truncate the region, which a linear band would ignore.
        deadline: The `time.thread_time` from which `check_deadline` and `add_point` raise `TimeoutError`.
    """

    def __init__(self, fitted: Objective, grid: Objective, x: np.ndarray, critical_root: float) -> None:
        self.fitted, self.grid, self.x, self.critical_root = fitted, grid, x, critical_root
        prediction = grid.predict(x)
        self.optimal_value, self.predictions = fitted.value(x), prediction.mean
        self._has_surrogates = prediction.reported_mean is not None
        self.threshold = self.optimal_value + critical_root**2 / 2
        self.extremes = {direction: self.predictions.copy() for direction in (-1, 1)}
        self.is_constrained = is_near_constraint(fitted, x, 3 * critical_root)
        self._feasible_set = FeasibleSet(fitted, fitted.lower, fitted.upper)
        self.deadline, self._points = math.inf, [x]
        self._point_indices = {direction: np.zeros(len(self.predictions), int) for direction in (-1, 1)}

    def check_deadline(self) -> None:
        if time.thread_time() > self.deadline:
            raise TimeoutError

    def add_point(self, x: np.ndarray) -> _RegionPoint | None:
        """Simulate `x`, and extend the envelope if it lies in the region. Return None if the simulation fails."""
        self.check_deadline()
        if not math.isfinite(value := self.fitted.value(x)):
            return None
        try:
            predictions = self.grid.predict(x).mean
        except SimulationError:
            return None
        if value <= self.threshold + _THRESHOLD_TOLERANCE:
            for direction, extremes in self.extremes.items():
                is_beyond = direction * predictions > direction * extremes
                extremes[is_beyond] = predictions[is_beyond]
                self._point_indices[direction][is_beyond] = len(self._points)
            self._points.append(x)
        return _RegionPoint(x, value, predictions)

    def get_extreme_point(self, row: int, direction: int) -> np.ndarray:
        return self._points[self._point_indices[direction][row]]

    def replace_surrogates(self, ends: np.ndarray, direction: int) -> np.ndarray:
        """Return the band's `ends`, with the reported value for each row whose extreme point has an unreached level."""
        indices = self._point_indices[direction]
        for index in np.unique(indices).tolist() if self._has_surrogates else ():
            prediction = self.grid.predict(self._points[index])
            ends = np.where((indices == index) & (prediction.reported != prediction.mean), prediction.reported, ends)
        return ends

    def compute_scale(self, rows: np.ndarray | int, values: np.ndarray | float, zero_level: float) -> np.ndarray:
        """Return what errors of the band ends `values` are relative to: the half-width, or less when close to zero."""
        half_width = np.abs(values - self.predictions[rows])
        return np.asarray(np.minimum(half_width, np.maximum(np.abs(values), zero_level / RELATIVE_ACCURACY)))

    def maximize(self, row: int, direction: int, start: np.ndarray, zero_level: float) -> None:
        """Search from `start` for the greatest value of `direction` times the prediction of `row`."""
        point, damping = self.add_point(start), 0.1
        derivatives = point and self._linearize(start, row, direction)
        for _ in range(_MAX_ITERATIONS):
            if point is None or derivatives is None or damping > _MAX_DAMPING:
                return
            tolerance = RELATIVE_ACCURACY / 4 * self.compute_scale(row, point.predictions[row], zero_level)
            step = self._compute_step(point.x, *derivatives, damping)
            if not derivatives[1] @ step > max(tolerance, zero_level / 100):
                if damping != 0.1:
                    return
                # Initial damping hides slow progress along a plateau.
                damping = _MIN_DAMPING
                continue
            length = np.abs(step / self.fitted.transform.units).max()
            trial = self._correct_step(point.x + step * min(1, _MAX_STEP / length), row, direction, damping)
            if trial is None or not direction * (trial.predictions[row] - point.predictions[row]) > 0:
                damping = max(8 * damping, 0.25)
                continue
            point, damping = trial, max(damping / 5, _MIN_DAMPING)
            derivatives = self._linearize(point.x, row, direction)

    def _correct_step(self, x: np.ndarray, row: int, direction: int, damping: float) -> _RegionPoint | None:
        """Return the point `x`, moved back into the region if the region's curvature has left it outside."""
        previous_value = math.inf
        for correction_count in range(_MAX_CORRECTIONS + 1):
            if self.fitted.problem.constraints and (linearization := self._feasible_set.linearize(x)):
                x = self._feasible_set.project(linearization).x
            point = self.add_point(x := np.clip(x, self.fitted.lower, self.fitted.upper))
            if point is None or point.value <= self.threshold + _THRESHOLD_TOLERANCE:
                return point
            if point.value > previous_value or correction_count == _MAX_CORRECTIONS:
                break
            if (derivatives := self._linearize(x, row, direction)) is None:
                break
            x, previous_value = x + self._compute_step(x, *derivatives, max(damping, 1), False), point.value
        return None

    def _linearize(self, x: np.ndarray, row: int, direction: int) -> tuple[Linearization, np.ndarray] | None:
        linearization = self._feasible_set.linearize(x) if self.fitted.problem.constraints else self.fitted.linearize(x)
        if linearization is None:
            return None
        try:
            slope = direction * predict_with_jacobian(self.grid, x)[1][row]
        except SimulationError:
            return None
        return (linearization, slope) if math.isfinite(linearization.value) and np.isfinite(slope).all() else None

    def _compute_step(
        self, x: np.ndarray, linearization: Linearization, slope: np.ndarray, damping: float, may_advance: bool = True
    ) -> np.ndarray:
        """Maximise `slope @ step` within the bounds, while the damped quadratic model stays below the threshold.

        Without `may_advance`, `slope @ step` is at most zero, and the step lowers the objective instead.
        """
        fisher, gradient = linearization.fisher, linearization.gradient
        hessian = fisher + np.diag(damping * self.fitted.transform.units**-2 + 1e-12 * fisher.diagonal())
        lower, upper = self.fitted.lower - x, self.fitted.upper - x
        if isinstance(linearization, ConstrainedPoint):
            slack = self.threshold - linearization.value
            return _compute_constrained_step(linearization, hessian, (lower, upper), slope, slack, may_advance)
        step, is_free = np.zeros(len(x)), np.ones(len(x), bool)
        while is_free.any():
            step[is_free] = 0
            slack = self.threshold - linearization.value - gradient @ step - step @ hessian @ step / 2
            free_gradient, free_slope = (gradient + hessian @ step)[is_free], slope[is_free]
            right_sides = np.column_stack([free_gradient, free_slope])
            newton, ascent = np.linalg.solve(hessian[np.ix_(is_free, is_free)], right_sides).T
            variance, multiplier = free_slope @ ascent, 0.0
            if variance > 1e-280:
                multiplier = math.sqrt(max(2 * slack + free_gradient @ newton, 0) / variance)
                if not may_advance:
                    multiplier = min(multiplier, (free_slope @ newton - slope @ step) / variance)
            step[is_free] = multiplier * ascent - newton
            if not (is_outside := (step < lower) | (step > upper)).any():
                break
            # Only the first bound on the way is certain to be active.
            clipped = np.clip(step, lower, upper)
            fractions = np.divide(clipped, step, out=np.ones(len(x)), where=is_outside & (step != 0))
            is_free &= ~is_outside | (fractions > fractions.min() + 1e-9)
            step = clipped
        return step


def _compute_constrained_step(
    point: ConstrainedPoint,
    hessian: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    slope: np.ndarray,
    slack: float,
    may_advance: bool,
) -> np.ndarray:
    """Return the step of `_compute_step` under the linearized constraints, by bisecting the multiplier of `slope`."""
    program, limits = QuadraticProgram(hessian, point.jacobian, *bounds), -point.violations - point.margins
    unit, best = 1 / max(float(np.linalg.norm(slope @ program.root)), 1e-140), np.zeros(len(slope))
    low, high, multiplier = 0.0, math.inf, 0.0
    for _ in range(_MAX_BISECTIONS):
        if (solution := program.solve(point.gradient - multiplier * unit * slope, limits)) is None:
            break
        step = solution[0]
        is_allowed = point.gradient @ step + step @ hessian @ step / 2 <= slack and (may_advance or slope @ step <= 0)
        if is_allowed or not multiplier:
            low, best = multiplier, step
        if not is_allowed:
            high = multiplier
        if high - low <= 1e-4 * low or (high == math.inf and low > 1e5):
            break
        multiplier = (low + high) / 2 if high < math.inf else max(4 * low, 2.0)
    return best
