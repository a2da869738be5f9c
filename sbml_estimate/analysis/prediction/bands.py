"""Confidence bands for a fitted model's curves. They hold the true curve; a new measurement adds its noise."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from sbml_estimate.analysis.covariance import (
    compute_critical_values,
    compute_information,
    compute_normal_quantile,
    invert_positive_definite,
)
from sbml_estimate.analysis.identifiability.assessment import COARSE_PROFILE_OPTIONS, MAX_LINEAR_SPAN
from sbml_estimate.analysis.prediction.confidence_region import (
    RELATIVE_ACCURACY,
    ZERO_FRACTION,
    ConfidenceRegion,
    predict_with_jacobian,
)
from sbml_estimate.analysis.profile.profile_path import ProfileTracer
from sbml_estimate.analysis.profile.profiles import build_profile_start
from sbml_estimate.errors import SimulationError
from sbml_estimate.estimation.optima import select_spread_points
from sbml_estimate.model.model import list_symbols
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.prediction_grid import group_rows_by_series
from sbml_estimate.text_formatting import format_count

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.problem.problem import Observable, Problem

BOUNDED_PRIOR_SCALE = 0.5
"""For `compute_information`: two standard deviations of a non-identifiable parameter then span its range."""
_MAX_DRAWS = 1000
_MAX_FAILURE_FRACTION = 0.05
_LINEAR_TOLERANCE = 0.1
"""The linear band holds if simulation confirms its ends within this fraction of its half-width."""
_ANCHOR_COUNT = 5
_MAX_CANDIDATES = 50
_MAX_PROFILED_PARAMETERS = 40


def compute_confidence_bands(
    fitted: Objective,
    x: np.ndarray,
    candidates: Sequence[Candidate],
    grid_problem: Problem,
    level: float,
    time_limit: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper end for each row of `grid_problem`.

    A curve gets the delta method's band if simulations confirm that, and otherwise the prediction profiles' band.
    An end that is unfinished after `time_limit` seconds of CPU time is NaN, since it would be too narrow.
    """
    half_width, critical_root = compute_critical_values(fitted.problem, level)
    covariance = invert_positive_definite(compute_information(fitted, x))
    region = ConfidenceRegion(fitted, Objective(grid_problem, fitted.engine), x, critical_root)
    region.deadline = time.thread_time() + float(time_limit or math.inf)
    with suppress(TimeoutError):
        _explore_region(region, covariance, candidates)
    values, jacobian = predict_with_jacobian(region.grid, x)
    shifts = jacobian @ covariance
    errors = np.sqrt(np.maximum(np.einsum("ij,ij->i", shifts, jacobian), 0))
    # The change of `x` that moves each prediction to the upper end of its linear band.
    shifts *= half_width / np.maximum(errors, 1e-150)[:, None]
    ends = {direction: values.copy() for direction in (-1, 1)}
    profiled, timeout_count = [], 0
    for index, observable in enumerate(grid_problem.observables):
        for rows in group_rows_by_series(grid_problem, index):
            magnitude = np.max(np.abs(values[rows]), initial=1e-300, where=np.isfinite(values[rows]))
            is_positive = _is_never_negative(grid_problem, observable) and values[rows].min() > -5e-4 * magnitude
            zero_level = ZERO_FRACTION * magnitude
            for direction, band_end in ends.items():
                offsets = direction * half_width * errors[rows]
                band_end[rows] = _apply_delta_method(values[rows], offsets, 100 * zero_level if is_positive else None)
                try:
                    region.check_deadline()
                    if region.is_constrained or not _confirm_linear_end(
                        region, rows, direction, band_end, shifts, zero_level
                    ):
                        _trace_extremes(region, rows, direction, zero_level)
                        profiled.append((rows, direction, zero_level, is_positive))
                except TimeoutError:
                    band_end[rows], timeout_count = np.nan, timeout_count + 1
    if timeout_count:
        warnings.warn(
            f"predict reached its time_limit of {time_limit} s, so {format_count(timeout_count, 'band end')} could not "
            "be computed. Such an end is NaN. Raise time_limit (--time-limit), select fewer curves, or give `samples` "
            "(--posterior).",
            stacklevel=3,
        )
    for rows, direction, zero_level, is_positive in profiled:
        extremes = region.extremes[direction][rows]
        if not region.is_constrained:  # The margin for the search's error could cross a constraint.
            extremes += direction * RELATIVE_ACCURACY * region.compute_scale(rows, extremes, zero_level)
        if is_positive and direction < 0:
            extremes = np.where(extremes < zero_level, np.minimum(values[rows], 0), extremes)
        ends[direction][rows] = extremes
    return region.replace_surrogates(ends[-1], -1), region.replace_surrogates(ends[1], 1)


def _explore_region(region: ConfidenceRegion, covariance: np.ndarray, candidates: Sequence[Candidate]) -> None:
    """Add what derivatives at the fit cannot show: other optima, and the profiles of poorly determined parameters."""
    fitted = region.fitted
    start = build_profile_start(fitted, region.x, covariance, region.critical_root, candidates, 0)
    points = np.vstack([region.x, start.alternatives])
    for index in select_spread_points(points, fitted.transform.units, _MAX_CANDIDATES)[1:]:
        region.add_point(points[index])
    spans = 2 * start.critical_root * start.errors / fitted.transform.units
    for index in np.argsort(-spans)[:_MAX_PROFILED_PARAMETERS].tolist():
        if spans[index] < math.log(MAX_LINEAR_SPAN) or fitted.problem.parameters[index].role == "noise":
            continue
        for direction in (-1, 1):
            tangent = covariance[index] / covariance[index, index]
            tracer = ProfileTracer(
                fitted, start, index, direction, tangent, COARSE_PROFILE_OPTIONS, np.random.default_rng(0)
            )
            for point in tracer.run().path:
                region.add_point(point)


def _apply_delta_method(values: np.ndarray, offsets: np.ndarray, log_offset: float | None) -> np.ndarray:
    """Return `values + offsets`, or with `log_offset` the same on a log scale, on which decay is linear in its rate.

    The offset keeps the integrator's noise around zero from looking like a huge relative error.
    """
    if log_offset is None:
        return np.asarray(values + offsets)
    sizes = np.maximum(values, 0) + log_offset
    return np.asarray(np.maximum(values + sizes * np.expm1(np.minimum(offsets / sizes, 50)), np.minimum(values, 0)))


def _select_anchors(row_count: int) -> list[int]:
    return np.unique(np.linspace(0, row_count - 1, _ANCHOR_COUNT).round().astype(int)).tolist()


def _confirm_linear_end(
    region: ConfidenceRegion, rows: np.ndarray, direction: int, ends: np.ndarray, shifts: np.ndarray, zero_level: float
) -> bool:
    """Return whether the linear band's `ends` hold on one side of one curve.

    No known point of the region may lie outside the band. At several times, the parameters that should give the band's
    end must do so, and lie on the region's boundary.
    """
    tolerances = _LINEAR_TOLERANCE * region.compute_scale(rows, ends[rows], zero_level) + zero_level
    half_widths = np.abs(ends[rows] - region.predictions[rows])
    if not (np.isfinite(half_widths).all() and np.isfinite(shifts[rows]).all()):
        return False
    for index in dict.fromkeys([int(half_widths.argmax()), *_select_anchors(len(rows))]):
        row = rows[index]
        if half_widths[index] <= zero_level:
            continue
        point = region.add_point(np.clip(region.x + direction * shifts[row], region.fitted.lower, region.fitted.upper))
        if point is None:
            return False
        root_ratio = math.sqrt(2 * max(point.value - region.optimal_value, 0)) / region.critical_root
        if abs(root_ratio - 1) > 2 * _LINEAR_TOLERANCE:
            return False
        end = region.predictions[row] + (point.predictions[row] - region.predictions[row]) / root_ratio
        if not abs(end - ends[row]) <= tolerances[index]:
            return False
    return bool((direction * (region.extremes[direction][rows] - ends[rows]) <= tolerances).all())


def _trace_extremes(region: ConfidenceRegion, rows: np.ndarray, direction: int, zero_level: float) -> None:
    """Maximise a curve at a few times, and bisect between them until the envelope has converged."""

    def extend_envelope(index: int) -> bool:
        row, extremes = int(rows[index]), region.extremes[direction]
        previous = extremes[row]
        region.maximize(row, direction, region.get_extreme_point(row, direction), zero_level)
        tolerance = RELATIVE_ACCURACY * region.compute_scale(row, extremes[row], zero_level) + zero_level
        return bool(abs(extremes[row] - previous) > tolerance)

    anchors = _select_anchors(len(rows))
    for index in anchors:
        if region.get_extreme_point(rows[index], direction) is not region.x:
            extend_envelope(index)
        # The best known point may belong to another branch of the region than the extreme does.
        region.maximize(int(rows[index]), direction, region.x, zero_level)
    gaps = list(pairwise(anchors))
    while gaps:
        first, last = gaps.pop()
        middle = (first + last) // 2
        if middle > first and (extend_envelope(middle) or last - first <= 4):
            gaps += [(first, middle), (middle, last)]


def compute_sampled_bands(objective: Objective, draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles of each row's prediction over thinned `draws`: linear values, (draws, parameters)."""
    compute_normal_quantile(level)
    thinned = draws[np.unique(np.linspace(0, len(draws) - 1, _MAX_DRAWS).astype(int))]
    curves, failure_count = [], 0
    for x in objective.transform.to_search(thinned):
        try:
            curves.append(objective.predict(x).reported)
        except SimulationError as error:
            failure_count += 1
            if failure_count > _MAX_FAILURE_FRACTION * len(thinned):
                raise SimulationError(
                    f"Over {_MAX_FAILURE_FRACTION:.0%} of the draws give no prediction. {error}"
                ) from None
    method: Literal["linear", "nearest"] = "nearest" if np.isinf(curves).any() else "linear"
    low, high = np.quantile(curves, [0.5 - level / 2, 0.5 + level / 2], axis=0, method=method)
    return low, high


def _is_never_negative(problem: Problem, observable: Observable) -> bool:
    """Return whether `observable` has log-scale noise, or is a species' amount or concentration."""
    model, formula = problem.model, observable.formula
    of_species = all(id_ in model.species or id_ in model.compartments for id_ in list_symbols(formula))
    return observable.transformation != "lin" or (of_species and (formula.is_Symbol or formula.is_Mul))
