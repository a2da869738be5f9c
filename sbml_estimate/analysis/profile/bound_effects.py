"""Detect interval ends that a bound sets, and not the data: the parameter's own bound, or another parameter's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.classification import DETERMINED_SPAN
from sbml_estimate.analysis.covariance import compute_bound_widths, get_bound_sides, get_log_scale_mask
from sbml_estimate.estimation.local import MAX_FOR_MATRIX, descend

if TYPE_CHECKING:
    from sbml_estimate.analysis.profile.profile_start import ProfileStart
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.problem.objective import Objective

EXTENSION_FACTOR = 1.5
"""A bound limits an end if it lies this many times farther from the estimate without that bound."""

_MIN_LOG_RELAXATION = 6 * math.log(10)
_MIN_GRADIENT = 0.1  # Per `ParameterTransform.units`.
_INTEGRATOR_TOLERANCE = 1e-6


def get_relaxed_bounds(objective: Objective) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds far outside the objective's, on the search scale. Values keep their sign, noise its bounds."""
    is_log, lower, upper = get_log_scale_mask(objective), objective.lower, objective.upper
    is_noise = np.array([parameter.role == "noise" for parameter in objective.problem.parameters], bool)
    linear_margin = 10 * np.maximum(compute_bound_widths(objective), np.maximum(np.abs(lower), np.abs(upper)))
    margin = np.where(
        is_noise, 0, np.where(is_log, np.maximum(compute_bound_widths(objective), _MIN_LOG_RELAXATION), linear_margin)
    )
    return (
        np.maximum(lower - margin, np.where(~is_log & (lower >= 0), 0, -np.inf)),
        np.minimum(upper + margin, np.where(~is_log & (upper <= 0), 0, np.inf)),
    )


def find_active_bounds(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Return a mask of the parameters that `x` has at a bound which `get_relaxed_bounds` moves."""
    sides, (lower, upper) = get_bound_sides(objective, x), get_relaxed_bounds(objective)
    return np.asarray(((sides < 0) & (lower < objective.lower)) | ((sides > 0) & (upper > objective.upper)))


def fit_without_bounds(
    objective: Objective,
    x: np.ndarray,
    max_iterations: int,
    fixed_index: int | None = None,
    preconditioner: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Candidate:
    """Run a local fit from `x` within the relaxed bounds."""
    lower, upper = get_relaxed_bounds(objective)
    if fixed_index is not None:
        lower[fixed_index] = upper[fixed_index] = x[fixed_index]
    return descend(
        objective,
        x,
        lower=lower,
        upper=upper,
        tolerance=_INTEGRATOR_TOLERANCE,
        max_iterations=max_iterations,
        preconditioner=preconditioner,
    )


def find_relaxed_optimum(
    objective: Objective, x: np.ndarray, covariance: np.ndarray, max_iterations: int
) -> Candidate | None:
    """Return the optimum near `x` without the bounds, or None if the gradient at `x` presses against no bound."""
    is_active = find_active_bounds(objective, x)
    if not (max_iterations and is_active.any()):
        return None
    outward_gradient = -get_bound_sides(objective, x) * objective.gradient(x)[1] * objective.transform.units
    if outward_gradient[is_active].max() < _MIN_GRADIENT:
        return None
    preconditioner = covariance.dot if len(x) > MAX_FOR_MATRIX else None
    fit = fit_without_bounds(objective, x, max_iterations, preconditioner=preconditioner)
    return fit if math.isfinite(fit.value) else None


def find_displacing_bounds(objective: Objective, start: ProfileStart, index: int, end: float) -> tuple[int, ...]:
    """Return the other parameters at a bound, if without the bounds the optimum of `index` lies beyond `end`."""
    if start.relaxed_optimum is None:
        return ()
    relaxed_x = start.relaxed_optimum.x
    if (relaxed_x[index] - end) * (end - start.x[index]) <= 0:
        return ()
    return list_violated_bounds(objective, relaxed_x, index)


def list_violated_bounds(objective: Objective, x: np.ndarray, excluded_index: int) -> tuple[int, ...]:
    """Return the indices at which `x` is outside the objective's bounds, except `excluded_index`."""
    indices = np.flatnonzero((x < objective.lower) | (x > objective.upper)).tolist()
    return tuple(index for index in indices if index != excluded_index)


def is_truncated_by_user_bound(objective: Objective, start: ProfileStart, index: int, direction: int) -> bool:
    """Return whether an interval that reaches the bound in `direction` of the search scale ends there, or is open.

    It ends at a bound that the user gave, if the range is narrow or the bound truncates a narrow interval.
    """
    parameter = objective.problem.parameters[index]
    is_upper = (direction > 0) == bool(objective.transform.signs[index] >= 0)
    if parameter.assumed[is_upper]:
        return False
    smaller, larger = sorted((abs(parameter.lower), abs(parameter.upper)))
    if parameter.lower * parameter.upper > 0 and larger <= DETERMINED_SPAN * smaller:
        return True
    half_width, width = start.critical_root * start.errors[index], start.widths[index]
    # Without information in the data, the standard error is three times the range.
    if start.errors[index] > 2.5 * width or (parameter.scale == "log" and 2 * half_width > math.log(DETERMINED_SPAN)):
        return False
    if get_bound_sides(objective, start.x)[index] == direction:
        return bool(width <= 2 * half_width)
    return bool(abs((objective.upper if direction > 0 else objective.lower)[index] - start.x[index]) <= 2 * half_width)
