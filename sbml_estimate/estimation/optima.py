"""The definition of "the same optimum", and the choice among optima that fit equally well.

Two fits reached the same value if their objectives differ by less than `get_value_tolerance`. They are the same optimum
if a path joins them on which the objective never exceeds the worse of the two by more than that. A ridge or a plateau
is therefore one optimum, and two mirror-image solutions with equal values are two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.estimation.operation_budget import is_budget_exhausted
from sbml_estimate.estimation.protocol import Candidate

if TYPE_CHECKING:
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.problem.objective import Objective

VALUE_TOLERANCE = 0.1
SIGNIFICANT_DELTA_NLL = 1.92
"""The increase of the objective at the ends of a 95% interval."""
NEGLIGIBLE_DELTA_NLL = 0.01
"""A change of the objective that alters no conclusion. Converged optima that differ by less are tied."""

# `local` is imported inside the functions, so that the constants above can be used without loading Numba.
_PATH_FRACTIONS = (0.5, 0.23, 0.77, 0.07, 0.93)
_POINT_RESOLUTION = 1e-3  # In `ParameterTransform.units`.
_MAX_COMPARED_CANDIDATES = 24
_MAX_PATH_FITS = 12
_MAX_TIE_REFITS = 3
_PATH_INTEGRATOR_TOLERANCE = 1e-6


def get_value_tolerance(best_value: float) -> float:
    """Return the difference from `best_value` below which a fit has reached the same value."""
    return VALUE_TOLERANCE + 1e-5 * abs(best_value) if math.isfinite(best_value) else 0.0


def is_segment_below(function: Callable[[np.ndarray], float], start: np.ndarray, end: np.ndarray, limit: float) -> bool:
    """Return whether `function` is below `limit` at sample points on the line from `start` to `end`."""
    return all(function(start + fraction * (end - start)) < limit for fraction in _PATH_FRACTIONS)


def select_spread_points(points: np.ndarray, units: np.ndarray, max_count: int) -> list[int]:
    """Return row indices by farthest-point sampling from row 0, without near duplicates."""
    indices, distances = [0], np.full(len(points), np.inf)
    while len(indices) < max_count:
        distances = np.minimum(distances, np.abs((points - points[indices[-1]]) / units).max(axis=1))
        if distances.max() < _POINT_RESOLUTION:
            break
        indices.append(int(distances.argmax()))
    return indices


class OptimumComparator:
    """Search for barriers between fits. `iteration_count` counts the local-search iterations that this has taken."""

    def __init__(self, objective: Objective, stop: CancellationToken | None = None) -> None:
        self.objective, self.stop, self.iteration_count = objective, stop, 0

    def is_same_optimum(self, first: Candidate, second: Candidate) -> bool:
        """Return False if a barrier separates the fits. The path is bisected so that it can follow a curved ridge."""
        objective = self.objective
        limit = max(first.value, second.value) + get_value_tolerance(min(first.value, second.value))
        segments, fit_count = [(first.x, second.x)], 0
        while segments and fit_count < _MAX_PATH_FITS and not is_budget_exhausted():
            segments.sort(key=lambda segment: self.compute_distance(*segment))
            start, end = segments.pop()
            if is_segment_below(objective.value, start, end, limit):
                continue
            midpoint, fit_count = self._fit_midpoint(start, end, limit), fit_count + 1
            if midpoint is None:
                return is_budget_exhausted()  # An unfinished fit is no evidence of a barrier.
            segments += [(start, midpoint), (midpoint, end)]
        return True

    def compute_distance(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.linalg.norm((first - second) / self.objective.transform.units))

    def _fit_midpoint(self, start: np.ndarray, end: np.ndarray, limit: float) -> np.ndarray | None:
        """Return a point below `limit` with one coordinate fixed halfway, as every path between the ends must have."""
        from sbml_estimate.estimation.local import descend

        objective, midpoint = self.objective, (start + end) / 2
        # A parameter without effect may differ most, but fixing it would not expose a barrier.
        sensitivity = np.sqrt(np.abs(objective.linearize(start, _PATH_INTEGRATOR_TOLERANCE).fisher.diagonal()))
        weights = np.clip(sensitivity * objective.transform.units, 1e-3, 1) / objective.transform.units
        index = int((np.abs(end - start) * weights).argmax())
        lower, upper = objective.lower.copy(), objective.upper.copy()
        lower[index] = upper[index] = midpoint[index]
        for guess in (midpoint, start, end):
            fit = descend(
                objective,
                guess,
                lower=lower,
                upper=upper,
                tolerance=_PATH_INTEGRATOR_TOLERANCE,
                max_iterations=60,
                stop=self.stop,
                function_tolerance=1e-3,
                pruning_threshold=limit,
            )
            self.iteration_count += fit.iterations + 2
            if fit.value < limit or objective.value(fit.x) < limit:
                return fit.x
        return None


def find_distinct_optima(
    objective: Objective, x: np.ndarray, candidates: Sequence[Candidate], refine: bool = True
) -> list[Candidate]:
    """Return the fit at `x`, and then the other optima within `SIGNIFICANT_DELTA_NLL` of it, the best first.

    The comparisons take a bounded fraction of the iterations that produced `candidates`, or few without `refine`.
    """
    from sbml_estimate.estimation.local import descend

    optima = [Candidate(x, objective.value(x))]
    max_value = optima[0].value + SIGNIFICANT_DELTA_NLL
    eligible = [optima[0], *(candidate for candidate in candidates if candidate.value < max_value)]
    points = np.array([candidate.x for candidate in eligible])
    comparator, visited = OptimumComparator(objective), [(optima[0], 0)]
    max_iterations = 200 + sum(candidate.iterations for candidate in candidates) // 20 if refine else 20

    def find_optimum_index(candidate: Candidate) -> int | None:
        nearest_members: dict[int, Candidate] = {}
        for member, index in sorted(visited, key=lambda entry: comparator.compute_distance(entry[0].x, candidate.x)):
            nearest_members.setdefault(index, member)
        return next((i for i, member in nearest_members.items() if comparator.is_same_optimum(member, candidate)), None)

    for index in (
        select_spread_points(points, objective.transform.units, _MAX_COMPARED_CANDIDATES)[1:] if len(x) else ()
    ):
        # Finding a new optimum renews the budget, so that only a long search of one ridge is cut short.
        if comparator.iteration_count > max_iterations * len(optima) or is_budget_exhausted():
            break
        candidate = Candidate(points[index], objective.value(points[index]))
        if not candidate.value < max_value:
            continue
        if (optimum_index := find_optimum_index(candidate)) is None:
            candidate = descend(objective, candidate.x, max_iterations=100 if refine else 0)
            if (optimum_index := find_optimum_index(candidate)) is None:
                optimum_index = len(optima)
                optima.append(candidate)
        visited.append((candidate, optimum_index))
    return [optima[0], *sorted(optima[1:], key=lambda optimum: optimum.value)]


def promote_nearest_tie(
    objective: Objective, candidates: Sequence[Candidate], stop: CancellationToken
) -> list[Candidate]:
    """Return `candidates` led by the optimum nearest the start values, among those tied with `candidates[0]`."""
    from sbml_estimate.estimation.local import continue_fit

    best, comparator = candidates[0], OptimumComparator(objective, stop)
    max_value = best.value + get_value_tolerance(best.value)
    tied = [candidate for candidate in candidates if candidate.value < max_value]
    rejected: list[Candidate] = []
    for candidate in sorted(tied, key=lambda candidate: comparator.compute_distance(candidate.x, objective.start)):
        if candidate is best or stop.is_set() or is_budget_exhausted() or len(rejected) == _MAX_TIE_REFITS:
            break
        if any(is_segment_below(objective.value, other.x, candidate.x, max_value) for other in rejected):
            continue
        if comparator.is_same_optimum(best, candidate):
            break
        refined = continue_fit(objective, candidate, stop)
        if refined.value < best.value + NEGLIGIBLE_DELTA_NLL:
            return [refined, *(other for other in candidates if other is not candidate)]
        rejected.append(refined)
    return list(candidates)
