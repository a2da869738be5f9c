"""Finite bounds and a start value for a parameter whose file leaves them open."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sbml_estimate.problem.defaults import assume_bounds, cover_prior
from sbml_estimate.problem.parameter import Parameter

_LINEAR_RADIUS_FACTOR = 10.0


def close_open_bounds(parameter: Parameter) -> Parameter:
    """Return `parameter` with open bounds replaced by assumed ones, and a NaN value by their midpoint.

    A bound is open if it is infinite, or zero on a log scale. Assumed bounds cover the prior.
    """
    if parameter.lower == parameter.upper == 0:
        parameter = replace(parameter, scale="lin")
    is_log, (lower, upper) = parameter.scale == "log", (parameter.lower, parameter.upper)
    is_open = math.isinf(lower) or (is_log and lower == 0), math.isinf(upper) or (is_log and upper == 0)
    if any(is_open):
        center = _choose_center(parameter)
        if is_log:
            default = assume_bounds(parameter.id, center)
            bounds = default.lower, default.upper
        else:
            radius = _LINEAR_RADIUS_FACTOR * (abs(center) or 1.0)
            bounds = center - radius, center + radius
        lower, upper = bounds[0] if is_open[0] else lower, bounds[1] if is_open[1] else upper
    value = parameter.value
    if math.isnan(value):
        value = math.copysign(abs(lower) ** 0.5 * abs(upper) ** 0.5, lower) if is_log else lower / 2 + upper / 2
    finite = replace(parameter, value=value, lower=lower, upper=upper, assumed=is_open)
    return cover_prior(finite, parameter.lower, parameter.upper)


def _choose_center(parameter: Parameter) -> float:
    """Return the center of the assumed range: within the bounds, and non-zero on a log scale."""
    is_log = parameter.scale == "log"
    value = parameter.value
    if math.isnan(value) and parameter.prior is not None:
        value = float(parameter.prior.quantile(np.array(0.5), parameter.lower, parameter.upper))
    if not math.isfinite(value) or (is_log and value * math.copysign(1, parameter.lower + parameter.upper) <= 0):
        value = (1.0 if parameter.upper > 0 else -1.0) if is_log else 0.0
    return min(max(value, parameter.lower), parameter.upper)
