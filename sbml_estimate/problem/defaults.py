"""Default parameters, bounds and scales, for whatever the user does not specify."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.model import OdeModel
from sbml_estimate.problem.constant_kinds import KINETIC, Kind, classify_constants
from sbml_estimate.problem.parameter import Parameter, Scale
from sbml_estimate.problem.parameter_spec import BoundsSpec
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_list

ASSUMED_BOUNDS = "Assumed bounds, which are widened if they hold the fit back"
"""The prefix of the note from `describe_assumed`."""
_UNBOUNDED = (-math.inf, math.inf)
_RANGE_FACTOR = 1e3
_EXPONENT_BOUNDS = (0.5, 5.0)
_ORDER_BOUNDS = (-3.0, 3.0)
_BOUND_TOLERANCE = 1e-3
"""The distance within which a bound is active, as a fraction of the range on the search scale."""
_FIXED_REASONS = {
    "volume": "volume",
    "initial value": "initial value",
    "dose": "dose",
    "switch": "switching time",
    "number": "stoichiometry or constant of nature",
}
_MAGNITUDES = (1e-100, 1e100)


def choose_default_parameters(model: OdeModel, experiments: Sequence[Experiment]) -> tuple[list[Parameter], list[str]]:
    """Return the non-zero constants of the rate laws that no experiment sets, and notes on the choice."""
    changed = {id_ for experiment in experiments for period in experiment.periods for id_ in period.changes}
    changed |= {id_ for experiment in experiments for id_ in experiment.inputs}
    parameters: list[Parameter] = []
    fixed_ids: dict[str, list[str]] = {}
    for id_, kind in classify_constants(model).items():
        value = evaluate_formula(model.initial[id_], {})
        if id_ in changed:
            fixed_ids.setdefault("set by the data", []).append(id_)
        elif kind not in KINETIC:
            fixed_ids.setdefault(_FIXED_REASONS[kind], []).append(id_)
        elif value == 0 or not math.isfinite(value):
            fixed_ids.setdefault("zero" if value == 0 else "no finite value", []).append(id_)
        else:
            parameters.append(replace(assume_bounds(id_, value, kind), target=id_))
    estimated_ids = format_list([parameter.id for parameter in parameters])
    notes = [f"No parameters were named, so the rate laws' constants are estimated: {estimated_ids}."]
    if groups := [f"{format_list(ids)} ({reason})" for reason, ids in fixed_ids.items()]:
        notes.append(f"These stay fixed: {'; '.join(groups)}.")
    return parameters, notes


def assume_bounds(id_: str, value: float, kind: Kind | None = None) -> Parameter:
    """Return a parameter with default bounds around `value`. They are equal if `value` is zero or not finite."""
    if value == 0 or not math.isfinite(value):
        return Parameter(id_, value, 0.0, 0.0, "lin", assumed=(True, True))
    if kind == "order":
        lower, upper = min(_ORDER_BOUNDS[0], value - 1), max(_ORDER_BOUNDS[1], value + 1)
        return Parameter(id_, value, lower, upper, "lin", assumed=(True, True))
    if kind == "logarithm":
        half_width = math.log(_RANGE_FACTOR)
        return Parameter(id_, value, value - half_width, value + half_width, "lin", assumed=(True, True))
    magnitude = abs(value)
    bounds = magnitude / _RANGE_FACTOR, magnitude * _RANGE_FACTOR
    if kind == "exponent":
        bounds = min(_EXPONENT_BOUNDS[0], magnitude / 2), max(_EXPONENT_BOUNDS[1], magnitude * 2)
    lower, upper = sorted(math.copysign(bound, value) for bound in bounds)
    return Parameter(id_, value, lower, upper, "log", assumed=(True, True))


def apply_bounds(parameter: Parameter, spec: BoundsSpec, keeps_sign: bool = False) -> Parameter:
    """Return `parameter` within `spec` and its prior's support. Its current bounds apply where `spec` has none.

    Assumed bounds are extended to cover the prior, across zero unless `keeps_sign` or `spec` requests a log scale.
    """
    support_min, support_max = parameter.prior.support if parameter.prior else _UNBOUNDED
    current = parameter.lower, parameter.upper
    limits = [
        requested if requested is not None else _UNBOUNDED[side] if parameter.assumed[side] else current[side]
        for side, requested in enumerate((spec.lower, spec.upper))
    ]
    # A prior's end at zero only says that the value is positive, which a log scale already ensures.
    keeps_log = support_min == 0 and math.isinf(limits[0]) and parameter.scale == "log" and parameter.value > 0
    lower, upper = limits[0] if keeps_log else max(limits[0], support_min), min(limits[1], support_max)
    if current == (lower, upper) == (parameter.value, parameter.value):  # A file's equal bounds fix the value.
        return parameter
    if lower >= upper:
        raise InputError(
            f"{parameter.id}: no value lies within both its bounds, {limits[0]:g} to {limits[1]:g}, and what its prior "
            "or its present bounds allow. Give both bounds."
        )
    if parameter.prior and current[0] == current[1] and math.isinf(upper - lower):
        parameter = _assume_from_prior(parameter, lower, upper)
    if spec.lower is not None or spec.upper is not None or (lower, upper) != current:
        parameter = _set_bounds(parameter, lower, upper, spec.lower == -math.inf)
    if parameter.scale == "log" and (keeps_sign or spec.scale == "log"):
        lower, upper = (max(lower, 0.0), upper) if parameter.lower > 0 else (lower, min(upper, 0.0))
    parameter = cover_prior(parameter, lower, upper)
    if math.isinf(parameter.upper - parameter.lower):
        raise InputError(f"{parameter.id}: its range is too wide to search. Give both bounds, or rescale it.")
    if not math.isfinite(parameter.value):
        parameter = replace(parameter, value=compute_midpoint(BoundsSpec(parameter.lower, parameter.upper)))
    if spec.scale == "log" and not _has_one_sign(parameter.lower, parameter.upper):
        raise InputError(f"{parameter.id}: a log scale needs bounds of one sign, and no zero. Move them, or use 'lin'.")
    return replace(parameter, scale=spec.scale or parameter.scale)


def infer_sign_bounds(parameter: Parameter) -> BoundsSpec:
    """Return the bound at zero that keeps the sign of `parameter` under a prior with unbounded tails, if it needs one.

    There is none if the prior's median has the other sign. A value of zero takes the median's sign.
    """
    assert parameter.prior is not None
    if parameter.prior.support != _UNBOUNDED:
        return BoundsSpec()
    low, high = parameter.prior.find_tail_limits(*_UNBOUNDED)
    median = float(parameter.prior.quantile(np.array(0.5), *_UNBOUNDED))
    value = parameter.value if parameter.value and math.isfinite(parameter.value) else median
    if not low < 0 < high or not value or value * median < 0:
        return BoundsSpec()
    return BoundsSpec(0.0, None) if value > 0 else BoundsSpec(None, 0.0)


def _assume_from_prior(parameter: Parameter, lower: float, upper: float) -> Parameter:
    """Return `parameter`, whose value gives no range, with the range of its prior between `lower` and `upper`."""
    assert parameter.prior is not None
    low, high = parameter.prior.find_tail_limits(lower, upper)
    if not (low < high and math.isfinite(high - low)):
        return parameter
    is_inside = low <= parameter.value <= high
    value = parameter.value if is_inside else float(parameter.prior.quantile(np.array(0.5), lower, upper))
    return replace(parameter, value=value, lower=low, upper=high, scale="log" if _has_one_sign(low, high) else "lin")


def cover_prior(parameter: Parameter, lower: float, upper: float, estimate: float | None = None) -> Parameter:
    """Return `parameter` with each assumed bound extended to the tail limit of its prior.

    Args:
        lower, upper: The limits that no bound may pass. If a bound passes zero, the scale becomes linear.
        estimate: A fitted value, beyond which the prior's tail is covered too.
    """
    if parameter.prior is None or not any(parameter.assumed):
        return parameter
    lower = lower if parameter.assumed[0] else parameter.lower
    upper = upper if parameter.assumed[1] else parameter.upper
    limits = parameter.prior.find_tail_limits(lower, upper, estimate)
    low, high = (min(max(limit, lower, -_MAGNITUDES[1]), upper, _MAGNITUDES[1]) for limit in limits)
    low, high = (low if parameter.assumed[0] else lower), (high if parameter.assumed[1] else upper)
    if parameter.scale == "log":
        if (low < 0) if parameter.lower > 0 else (high > 0):
            # Three decades around the start value would far exceed the prior on a linear scale.
            value = min(max(parameter.value, parameter.lower), parameter.upper)
            return replace(parameter, lower=min(low, value), upper=max(high, value), scale="lin")
        low, high = (max(low, _MAGNITUDES[0]), high) if parameter.lower > 0 else (low, min(high, -_MAGNITUDES[0]))
    return replace(parameter, lower=min(parameter.lower, low), upper=max(parameter.upper, high))


def cover_prior_tails(problem: Problem, estimates: Mapping[str, float]) -> Problem | None:
    """Return `problem` with assumed bounds that cover each prior's tail beyond `estimates`, or None if they do.

    The data may move an estimate far into its prior's tail, where a bound would cut its interval. Scales are unchanged.
    """
    parameters = []
    for parameter in problem.parameters:
        value, limits = estimates[parameter.id], _UNBOUNDED
        if parameter.scale == "log":
            limits = (0.0, math.inf) if parameter.lower > 0 else (-math.inf, 0.0)
        # An estimate that tends to zero on a log scale stays on its bound, and is reported so.
        tends_to_zero = parameter.scale == "log" and abs(value) < 1.01 * min(map(abs, _get_bounds(parameter)))
        parameters.append(parameter if tends_to_zero else cover_prior(parameter, *limits, value))
    return None if tuple(parameters) == problem.parameters else replace(problem, parameters=tuple(parameters))


def compute_midpoint(bounds: BoundsSpec) -> float:
    """Return the midpoint of `bounds` (geometric if they have one sign), as a default start value."""
    lower, upper = bounds.lower, bounds.upper
    if lower is None or upper is None or math.isinf(upper - lower):
        return -1.0 if upper is not None and upper <= 0 else 1.0
    if not _has_one_sign(lower, upper):
        return (lower + upper) / 2
    return math.copysign(math.sqrt(abs(lower)) * math.sqrt(abs(upper)), lower)


def _has_one_sign(lower: float, upper: float) -> bool:
    return lower > 0 or upper < 0


def _set_bounds(parameter: Parameter, lower: float, upper: float, signed: bool) -> Parameter:
    """Return `parameter` with new bounds, of which an infinite one is assumed. `signed` allows crossing zero."""
    is_empty = parameter.lower == parameter.upper
    was_linear = parameter.scale == "lin" and not is_empty
    assumed = math.isinf(lower), math.isinf(upper)
    if any(assumed):
        if is_empty:
            cause = "is zero" if parameter.value == 0 else "has no value"
            raise InputError(
                f"{parameter.id} {cause}, so no range can be assumed for it. "
                f"Give both bounds (--estimate {parameter.id}=0:10), or a start value (--start {parameter.id}=1)."
            )
        default = parameter
        if not (lower < parameter.upper and parameter.lower < upper):
            default = assume_bounds(parameter.id, (upper if assumed[0] else lower) or (-1 if assumed[0] else 1))
        elif signed and default.lower > 0:
            default = replace(default, lower=-default.upper)
        # Bounds from zero to infinity mean the default range: a bound at zero would force a linear scale.
        assumed = assumed[0] or (lower == 0 < default.lower), assumed[1] or (upper == 0 > default.upper)
        lower, upper = default.lower if assumed[0] else lower, default.upper if assumed[1] else upper
    scale: Scale = "log" if _has_one_sign(lower, upper) and not was_linear else "lin"
    return replace(parameter, lower=lower, upper=upper, scale=scale, assumed=assumed)


def describe_assumed(parameters: Sequence[Parameter]) -> list[str]:
    """Return notes on the assumed bounds of `parameters`."""
    assumed = [parameter for parameter in parameters if any(parameter.assumed)]
    standard = {
        p.id: None for p in assumed if p.value and (p.lower, p.upper) == _get_bounds(assume_bounds(p.id, p.value))
    }
    others = [f"{p.id} in [{p.lower:.3g}, {p.upper:.3g}]" for p in assumed if p.id not in standard]
    parts = [f"three decades either way of the start value for {format_list(list(standard))}"] if standard else []
    parts += [format_list(others)] if others else []
    return [f"{ASSUMED_BOUNDS}: {'; '.join(parts)}."] if parts else []


def _get_bounds(parameter: Parameter) -> tuple[float, float]:
    return parameter.lower, parameter.upper


def expand_bounds(problem: Problem, values: Mapping[str, float]) -> Problem | None:
    """Return `problem` with each assumed bound that is active at `values` expanded, or None if none is.

    A bound moves by half of the range on the search scale: three decades at first, and a factor of three for an
    exponent. It never passes what the parameter's prior allows.
    """
    parameters = tuple(_expand_parameter_bounds(parameter, values[parameter.id]) for parameter in problem.parameters)
    changed = [new for new, old in zip(parameters, problem.parameters, strict=True) if new != old]
    if not changed:
        return None
    ranges = format_list([f"{p.id} to [{p.lower:.3g}, {p.upper:.3g}]" for p in changed])
    note = f"Assumed bounds held the fit back, and were widened: {ranges}."
    return replace(problem, parameters=parameters, notes=(*problem.notes, note))


def _expand_parameter_bounds(parameter: Parameter, value: float) -> Parameter:
    if not any(parameter.assumed):
        return parameter
    lower, upper = parameter.lower, parameter.upper
    if parameter.scale == "lin":
        fraction = (value - lower) / (upper - lower)
        expanded = lower - (upper - lower) / 2, upper + (upper - lower) / 2
    else:
        fraction = math.log(value / lower) / math.log(upper / lower)
        factor = math.sqrt(upper / lower)
        expanded = lower / factor, upper * factor
    support_min, support_max = parameter.prior.support if parameter.prior else _UNBOUNDED
    if parameter.assumed[0] and fraction < _BOUND_TOLERANCE and _MAGNITUDES[0] < abs(expanded[0]) < _MAGNITUDES[1]:
        lower = max(expanded[0], support_min)
    if parameter.assumed[1] and fraction > 1 - _BOUND_TOLERANCE and _MAGNITUDES[0] < abs(expanded[1]) < _MAGNITUDES[1]:
        upper = min(expanded[1], support_max)
    return replace(parameter, lower=lower, upper=upper)
