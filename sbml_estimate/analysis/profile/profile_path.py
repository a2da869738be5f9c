"""Trace one branch of a profile likelihood, from the optimum to the threshold.

Steps are controlled by the likelihood root sqrt(2 * delta_nll), which is linear in the parameter where the likelihood
is Gaussian, so a few secant steps find the interval's end (Venzon and Moolgavkar 1988; Bates and Watts 1988, 6.1).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from sbml_estimate.analysis.profile import bound_effects
from sbml_estimate.analysis.profile.profile_start import ProfileStart
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.optimizers.augmented_lagrangian import INFEASIBLE

if TYPE_CHECKING:
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.problem.objective import Objective

BranchTermination = Literal["closed", "bound", "cut", "held", "constraint", "failed", "stopped", "better"]

_MAX_POINTS = 80
_MAX_GROWTH = 3.0


@dataclass(frozen=True)
class ProfileOptions:
    """The step control of `ProfileTracer`.

    Attributes:
        root_step: The target increase of the likelihood root per step.
        max_step: The maximum step, as a fraction of the parameter's range. A longer one may skip a better optimum.
        accuracy: The tolerance of the likelihood root at the interval's end.
        iterations: The iteration limit of each local fit.
        tolerance: The integrator's, in those fits.
        restarts: Local fits from other points, which test an end before it is accepted.
        min_improvement: The objective decrease below the start at which tracing ends with "better".
        traces_gaps: Whether to evaluate the profile between separate optima, which only its curve needs.
    """

    root_step: float = 0.7
    max_step: float = 0.125
    accuracy: float = 0.002
    iterations: int = 200
    tolerance: float = 1e-8
    restarts: int = 4
    min_improvement: float = 0.01
    traces_gaps: bool = False


@dataclass(frozen=True, eq=False)
class ProfileBranch:
    """One traced side of a profile.

    Attributes:
        ending: "closed" at the threshold; below it at the "bound", or "cut" by a narrow given one; "held" at the
            threshold by another parameter's bound; "failed" where the model cannot be simulated or no end was found;
            at a "constraint" below the threshold; "stopped" by the user or the clock; or "better", when `x` beats the
            optimum.
        x: The last point.
        coordinates: The parameter's values along the branch, on the search scale.
        values: The minimum objective at each.
        limiting_indices: The parameters whose bounds cause a "held" end.
        path: The fitted points that are not above the threshold.
        constraints: The constraints that cause a "constraint" end.
    """

    termination: BranchTermination
    x: np.ndarray
    coordinates: np.ndarray
    values: np.ndarray
    limiting_indices: tuple[int, ...] = ()
    path: tuple[np.ndarray, ...] = ()
    constraints: tuple[str, ...] = ()


class _ProfilePoint(NamedTuple):
    x: np.ndarray
    value: float
    root: float
    violated_constraints: tuple[str, ...] = ()


@dataclass(eq=False)
class ProfileTracer:
    """The profile of the parameter at `index`, downwards (`direction` -1) or upwards (1).

    Attributes:
        tangent: The predicted change of `x` per unit change of this parameter.
        iterations: The total iteration count of the local fits.
    """

    objective: Objective
    start: ProfileStart
    index: int
    direction: int
    tangent: np.ndarray
    options: ProfileOptions
    rng: np.random.Generator
    stop: CancellationToken | None = None
    iterations: int = 0
    _path: list[np.ndarray] = field(default_factory=list)
    _values: dict[float, float] = field(default_factory=dict)

    def run(self) -> ProfileBranch:
        """Return the branch to the outermost interval end that can be found."""
        bound = self._get_bound()
        termination, point = self._trace_from(_ProfilePoint(self.start.x, self.start.value, 0.0), bound)
        for _ in range(_MAX_POINTS // 10):
            if termination != "closed" or (other := self._find_continuation(point)) is None:
                break
            if self.options.traces_gaps and other.x[self.index] != point.x[self.index]:
                other = self._trace_gap(point, other)
            termination, point = self._trace_from(other, bound)
        if limiting_indices := self._find_limiting_bounds(point.x) if termination == "closed" else ():
            termination = "held"
        elif termination == "bound" and bound_effects.is_truncated_by_user_bound(
            self.objective, self.start, self.index, self.direction
        ):
            termination = "cut"
        coordinates = sorted(self._values)
        values = np.array([self._values[coordinate] for coordinate in coordinates])
        return ProfileBranch(
            termination,
            point.x,
            np.array(coordinates),
            values,
            limiting_indices,
            tuple(self._path),
            point.violated_constraints,
        )

    def _find_limiting_bounds(self, end: np.ndarray) -> tuple[int, ...]:
        """Return the other parameters whose bounds, and not the data, make the profile reach the threshold at `end`."""
        objective, start, index = self.objective, self.start, self.index
        if displacing := bound_effects.find_displacing_bounds(objective, start, index, end[index]):
            return displacing
        if not np.delete(bound_effects.find_active_bounds(objective, end), index).any():
            return ()
        initial_x = end.copy()
        initial_x[index] = start.x[index] + bound_effects.EXTENSION_FACTOR * (end[index] - start.x[index])
        fit = bound_effects.fit_without_bounds(objective, initial_x, max(self.options.iterations, 40), index)
        self.iterations += fit.iterations + 1
        threshold = (start.relaxed_optimum or start).value + start.critical_root**2 / 2
        return bound_effects.list_violated_bounds(objective, fit.x, index) if fit.value < threshold else ()

    def _trace_gap(self, end: _ProfilePoint, optimum: _ProfilePoint) -> _ProfilePoint:
        """Trace back from a separate `optimum` to the threshold or to `end`, and evaluate the middle of any gap.

        Return `optimum`, or a point that beats the fit.
        """
        coordinate = float(end.x[self.index])
        self._discard_beyond(coordinate)
        self._values[float(optimum.x[self.index])] = optimum.value
        backward = replace(self, direction=-self.direction, tangent=np.zeros_like(self.tangent))  # Shares `_values`.
        termination, inner_end = backward._trace_from(optimum, coordinate)
        if termination == "closed":
            for side in (end, inner_end):
                self._optimize_others((coordinate + inner_end.x[self.index]) / 2, side.x)
        return inner_end if termination == "better" else optimum

    def _trace_from(self, inside: _ProfilePoint, bound: float) -> tuple[BranchTermination, _ProfilePoint]:
        """Step from `inside` towards `bound` to bracket the threshold. Return the termination reason and last point."""
        index, critical = self.index, self.start.critical_root
        step = min(self.options.root_step * self.start.errors[index], self.start.widths[index] / 20)
        outside: _ProfilePoint | None = None
        sides: list[bool] = []
        for _ in range(_MAX_POINTS):
            if inside.value < self.start.value - self.options.min_improvement:
                return "better", inside
            if self.direction * (inside.x[index] - bound) >= 0:
                return "bound", inside
            if outside is None:
                coordinate = inside.x[index] + self.direction * step
                coordinate = min(coordinate, bound) if self.direction > 0 else max(coordinate, bound)
            else:
                coordinate = self._interpolate_bracket(
                    inside, outside, is_damped=len(sides) > 2 and len(set(sides[-2:])) == 1
                )
            point = self._optimize_others(coordinate, self._predict_point(inside, coordinate))
            if self.stop is not None and self.stop.is_set():
                return "stopped", inside
            if abs(point.root - critical) <= self.options.accuracy:
                return "closed", point
            is_retry = outside is not None and coordinate == outside.x[index]
            resolution = self.options.accuracy * min(self.start.errors[index], self.start.widths[index] / 20)
            if point.violated_constraints and (is_retry or abs(coordinate - inside.x[index]) <= resolution):
                return "constraint", inside._replace(violated_constraints=point.violated_constraints)
            sides.append(point.root > critical)
            if point.root > critical:
                if is_retry:
                    return ("closed" if math.isfinite(point.value) else "failed"), inside
                outside = point
                continue
            distance = coordinate - inside.x[index]
            slope = max(point.root - inside.root, 1e-9) / abs(distance)
            step = min(min(self.options.root_step, critical - point.root) / slope, _MAX_GROWTH * abs(distance))
            step = min(step, self.options.max_step * self.start.widths[index])
            self.tangent = (point.x - inside.x) / distance
            inside, outside = point, None if is_retry else outside
        return "failed", inside

    def _get_bound(self) -> float:
        return float((self.objective.upper if self.direction > 0 else self.objective.lower)[self.index])

    def _interpolate_bracket(self, inside: _ProfilePoint, outside: _ProfilePoint, is_damped: bool) -> float:
        """Return the next coordinate in a bracket. A collapsed bracket gives its outer end, for a refit from nearby."""
        inner, outer = inside.x[self.index], outside.x[self.index]
        scale = min(abs(outer - self.start.x[self.index]), self.start.widths[self.index] / 20)
        if abs(outer - inner) <= self.options.accuracy * scale / 2 + 1e-14 * abs(outer):
            return float(outer)
        fraction = (self.start.critical_root - inside.root) / (outside.root - inside.root)
        if is_damped or fraction < 0.01:
            fraction = (fraction + 0.5) / 2
        return float(inner + fraction * (outer - inner))

    def _predict_point(self, point: _ProfilePoint, coordinate: float) -> np.ndarray:
        """Return the better of two initial points: extrapolated along the tangent, or with the others unchanged."""
        extrapolated = point.x + self.tangent * (coordinate - point.x[self.index])
        guesses = [self._set_coordinate(coordinate, x) for x in (extrapolated, point.x)]
        return min(guesses, key=lambda x: self.objective.value(x, self.options.tolerance))

    def _set_coordinate(self, coordinate: float, x: np.ndarray) -> np.ndarray:
        x = np.clip(x, self.objective.lower, self.objective.upper)
        x[self.index] = coordinate
        return x

    def _optimize_others(self, coordinate: float, initial_x: np.ndarray) -> _ProfilePoint:
        """Return the local optimum from `initial_x` with the parameter fixed at `coordinate`."""
        lower, upper = self.objective.lower.copy(), self.objective.upper.copy()
        lower[self.index] = upper[self.index] = coordinate
        initial_x = self._set_coordinate(coordinate, initial_x)
        options = self.options
        fit = descend(
            self.objective,
            initial_x,
            lower=lower,
            upper=upper,
            tolerance=options.tolerance,
            max_iterations=options.iterations,
            stop=self.stop,
            function_tolerance=options.accuracy**2,
        )
        self.iterations += fit.iterations + 1
        if fit.status == INFEASIBLE and (nearest := self.objective.linearize_constraints(fit.x, options.tolerance)):
            return _ProfilePoint(
                initial_x, math.inf, math.inf, self.objective.get_constraint_texts(nearest.violations > 0)
            )
        if not math.isfinite(fit.value):
            return _ProfilePoint(initial_x, math.inf, math.inf)
        if fit.value <= self.start.value + self.start.critical_root**2 / 2:
            self._path.append(fit.x)
        self._values[coordinate] = min(fit.value, self._values.get(coordinate, math.inf))
        return _ProfilePoint(
            self._set_coordinate(coordinate, fit.x), fit.value, math.sqrt(2 * max(fit.value - self.start.value, 0))
        )

    def _find_continuation(self, end: _ProfilePoint) -> _ProfilePoint | None:
        """Return a point below the threshold at or beyond `end`, or None.

        Tracing stays in one basin, but another start may have ended in a second one. A parameter on a plateau also
        has no gradient, even where it could compensate for the fixed one.
        """
        start, coordinate = self.start, float(end.x[self.index])
        distances = self.direction * (start.alternatives[:, self.index] - coordinate)
        if len(distances) and distances.max() > 0:
            alternative = start.alternatives[distances.argmax()]
            point = self._optimize_others(float(alternative[self.index]), alternative)
            if point.root < start.critical_root:
                return point
        farthest = max(start.plateau_exits, key=lambda x: self.direction * x[self.index], default=start.x)
        if self.direction * (farthest[self.index] - coordinate) > 0:
            point = self._optimize_others(coordinate, farthest)
            if point.root < start.critical_root - 2 * self.options.accuracy:
                self._discard_beyond(coordinate)
                return point
        is_uncertain = start.errors > start.widths / 20
        is_uncertain[self.index] = False
        for _ in range(self.options.restarts if is_uncertain.any() else 0):
            is_resampled = is_uncertain & (self.rng.random(len(is_uncertain)) < 0.5)
            is_resampled[self.rng.choice(np.flatnonzero(is_uncertain))] = True
            random_x = self.rng.uniform(self.objective.lower, self.objective.upper)
            point = self._optimize_others(coordinate, np.where(is_resampled, random_x, end.x))
            if point.root < start.critical_root - 5 * self.options.accuracy:
                self._discard_beyond(coordinate)
                return point
        return None

    def _discard_beyond(self, coordinate: float) -> None:
        self._values = {key: value for key, value in self._values.items() if self.direction * (key - coordinate) <= 0}
