"""Parse and validate the user's specification of estimated and fixed parameters."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sbml_estimate.errors import InputError
from sbml_estimate.problem.parameter import Scale
from sbml_estimate.problem.priors import Prior

_SCALES: dict[object, Scale] = {"lin": "lin", "linear": "lin", "log": "log", "log10": "log"}


@dataclass(frozen=True)
class BoundsSpec:
    """User-specified bounds and scale. None selects the default."""

    lower: float | None = None
    upper: float | None = None
    scale: Scale | None = None


@dataclass(frozen=True)
class ParameterSpec:
    """Each key is a name, or a pattern with `*`, and may end in `@` and some experiments.

    Attributes:
        estimate: None keeps what the problem estimates.
        fix: A value, or None to keep the current value.
        priors: A key may also be a formula.
        ties: The formula that replaces each parameter.
        constraints: Inequalities.
    """

    estimate: Mapping[str, BoundsSpec] | None = None
    fix: Mapping[str, float | None] = field(default_factory=dict)
    start: Mapping[str, float] = field(default_factory=dict)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    ties: Mapping[str, str] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()

    def names(self) -> set[str]:
        """Return the names that are estimated or fixed, without their experiments."""
        return {key.partition("@")[0] for key in (*(self.estimate or ()), *self.fix, *self.ties)}

    def has_patterns(self) -> bool:
        """Return whether `estimate` is absent or contains a wildcard."""
        return self.estimate is None or any("*" in key.partition("@")[0] for key in self.estimate)


def parse_parameter_spec(
    estimate: Any = None, fix: Any = None, start: Any = None, priors: Any = None, constraints: Any = None
) -> ParameterSpec:
    """Return the spec for the arguments of `api.problem.Problem`, or for their command-line text."""
    bounds = {
        name: _parse_bounds(value, f"estimate {name}")
        for name, value in normalize_mapping(estimate, "estimate").items()
    }
    if estimate is not None and not bounds:
        raise InputError("estimate is empty. Name some parameters, or leave it out to estimate the rate constants.")
    fixed = normalize_mapping(fix, "fix")
    ties = {name: value.strip() for name, value in fixed.items() if _is_formula(value)}
    return ParameterSpec(
        bounds or None,
        {
            name: None if value is None else parse_finite(value, f"fix {name}")
            for name, value in fixed.items()
            if name not in ties
        },
        {name: parse_finite(value, f"start {name}") for name, value in normalize_mapping(start, "start").items()},
        {
            name: _parse_prior(value, f"The prior of {name}")
            for name, value in normalize_mapping(priors, "priors").items()
        },
        ties,
        _parse_constraint_texts(constraints),
    )


def _is_formula(value: Any) -> bool:
    """Return whether `value` is text that is neither a number nor a mistyped one, such as "0,5"."""
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return isinstance(value, str) and bool(re.search(r"[^\d\s.,+-]", value))
    return False


def _parse_constraint_texts(argument: Any) -> tuple[str, ...]:
    is_list = isinstance(argument, Iterable) and not isinstance(argument, str | Mapping)
    texts = [] if argument is None else list(argument) if is_list else [argument]
    if invalid := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"constraints: {invalid[0]!r:.80} is not text. Give a list such as ['k1 > 2 * k2'].")
    return tuple(text.strip() for text in texts)


def normalize_mapping(argument: Any, error_context: str) -> dict[str, Any]:
    """Return `argument` (a mapping, names, one name or None) as a dict. A bare name maps to None."""
    if argument is None or isinstance(argument, str):
        return {} if argument is None else {argument.strip(): None}
    names = argument if isinstance(argument, Iterable) else [argument]
    pairs = argument.items() if hasattr(argument, "items") else ((name, None) for name in names)
    mapping = {}
    for name, value in pairs:
        # PySB components have a `name` attribute.
        text = name if isinstance(name, str) else getattr(name, "name", None)
        if not isinstance(text, str):
            raise InputError(f"{error_context}: {name!r} is not a name. Give names, or a dict with names as its keys.")
        mapping[text.strip()] = value
    return mapping


def parse_finite(value: Any, error_context: str) -> float:
    """Return `value`, a number or its text, as a finite float."""
    if not math.isfinite(number := _parse_number(value, error_context)):
        raise InputError(f"{error_context}: {value!r} is not finite. Give a number.")
    return number


def match_pattern(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that match `pattern`. Only `*` is special, since names contain brackets."""
    expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))))
    return [name for name in names if expression.fullmatch(name)]


def _parse_number(value: Any, error_context: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{error_context}: {value!r} is not a number. Write it like 0.5 or 1e-3.")
    return number


def _split_fields(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [entry.strip() or None for entry in value.split(":")]
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Mapping) else [value]


def _parse_bounds(value: Any, error_context: str) -> BoundsSpec:
    fields = [None, None] if value is None else _split_fields(value)
    if len(fields) not in (2, 3) or (len(fields) == 3 and str(fields[2]) not in _SCALES):
        raise InputError(
            f"{error_context}: {value!r} is not a pair of bounds. Write LOW:HIGH, or (low, high) in Python, "
            "optionally followed by 'lin' or 'log'."
        )
    lower, upper = (None if entry is None else _parse_number(entry, error_context) for entry in fields[:2])
    if (-math.inf if lower is None else lower) >= (math.inf if upper is None else upper):
        hint = "Use `fix` for a constant value." if lower == upper else "Put the lower bound first."
        raise InputError(f"{error_context}: the bounds {lower} and {upper} leave no room. {hint}")
    return BoundsSpec(lower, upper, _SCALES[fields[2]] if len(fields) == 3 else None)


def _parse_prior(value: Any, error_context: str) -> Prior:
    if isinstance(value, Prior):
        return value
    name, *arguments = _split_fields(re.sub(r"[(,]", ":", value).rstrip(") ") if isinstance(value, str) else value) or [
        None
    ]
    numbers = tuple(parse_finite(argument, error_context) for argument in arguments)
    distribution = re.sub(r"^log[-_]?", "log-", str(name).lower())
    try:
        return Prior(distribution, numbers, "log" if distribution.startswith("log-") else "lin")
    except InputError as error:
        raise InputError(f"{error_context}: {error}") from None
