"""The effect on other parameters of one that lies on a plateau of its log scale, such as a rate constant near zero.

Its derivatives vanish there, so the covariance matrix in effect holds it fixed. But the model is linear in its value,
or on an upper plateau in its reciprocal, so the same matrix predicts the profile if it is read on that scale.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import PRIOR_SCALE, get_bound_sides, get_log_scale_mask

if TYPE_CHECKING:
    from sbml_estimate.analysis.profile.profile_start import ProfileStart
    from sbml_estimate.problem.objective import Objective

_MIN_PRIOR_FRACTION = 0.6
"""Of a parameter's precision, on a plateau. Each factor of a product, which is no plateau, has at most half."""
_MAX_LOG_FACTOR = math.log(1e8)
"""Beyond this extrapolation, the curvature is lost in the rounding error of the prior's."""


def predict_plateau_exits(objective: Objective, start: ProfileStart, covariance: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return, for each parameter on a plateau, the point at which its profile is predicted to reach the threshold."""
    variances, prior_precisions = covariance.diagonal(), (PRIOR_SCALE * start.widths) ** -2.0
    sides = get_bound_sides(objective, start.x)
    is_flat = (sides != 0) | (prior_precisions * variances > _MIN_PRIOR_FRACTION)
    if not (indices := np.flatnonzero(is_flat & get_log_scale_mask(objective)).tolist()):
        return ()
    (value, gradient), points = objective.gradient(start.x), []
    for index in indices:
        room_below, room_above = start.x[index] - objective.lower[index], objective.upper[index] - start.x[index]
        direction = -sides[index] or (1 if gradient[index] > 0 else -1)
        slope = max(direction * gradient[index], 0.0)
        bound_precision = slope**2 if sides[index] else 0.0
        curvature = max(1 / variances[index] - prior_precisions[index] - bound_precision, 0.0)
        # The relative change solves slope * change + curvature * change^2 / 2 = critical_root^2 / 2.
        denominator = slope + math.sqrt(slope**2 + curvature * start.critical_root**2)
        max_change = math.expm1(min(room_above if direction > 0 else room_below, _MAX_LOG_FACTOR))
        change = min(start.critical_root**2 / max(denominator, 1e-100), max_change)
        if change > start.critical_root * start.errors[index]:
            shifts = direction * change * covariance[index] / variances[index]
            shifts[index] = 0.0
            point = start.x.copy()
            point[index] += direction * math.log1p(change)
            # If the data allow this change alone, the plateau continues and the others have nothing to compensate.
            is_small = (np.abs(shifts) <= start.errors).all()
            if is_small or objective.value(point) > value + start.critical_root**2 / 2:
                point += shifts
            points.append(np.clip(point, objective.lower, objective.upper))
    return tuple(points)
