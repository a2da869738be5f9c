"""The practical identifiability of one parameter, classified from its confidence interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from sbml_estimate.stored_keys import stored_as
from sbml_estimate.text_formatting import format_list

if TYPE_CHECKING:
    from sbml_estimate.problem.parameter import Parameter

Verdict = Literal["determined", "bounded on one side", "determined only in combination", "undetermined", "not assessed"]

DETERMINED_SPAN = 10.0
"""The ends of a determined value's 95% interval differ by at most this factor."""
DIFFERS_BETWEEN_OPTIMA = "it differs between optima that fit equally well"


@dataclass(frozen=True)
class Identifiability:
    """The practical identifiability of an estimate. All numbers are linear values.

    Attributes:
        standard_error: From the Fisher matrix; `nan` at a bound, and for a non-identifiable parameter.
        low: The lower end of the 95% interval. An open end is 0 or infinite, one that a given bound cuts is
            that bound, and one not computed is `nan`.
        at_bound: Which bound the estimate is at, if any.
        partners: The parameters whose changes can compensate for a change in this one.
        product: The product or ratio through which it affects the data, such as "k1 * k2", if there is one.
        detail: A few words that qualify the verdict.
        constraints: The constraints that hold the estimate or end its interval, so that the data do not determine it.
    """

    verdict: Verdict = field(metadata=stored_as("verdict"))
    standard_error: float = field(default=math.nan, metadata=stored_as("standard_error"))
    low: float = field(default=math.nan, metadata=stored_as("low"))
    high: float = field(default=math.nan, metadata=stored_as("high"))
    at_bound: Literal["lower", "upper"] | None = field(default=None, metadata=stored_as("at_bound"))
    partners: tuple[str, ...] = field(default=(), metadata=stored_as("partners"))
    product: str = field(default="", metadata=stored_as("product"))
    detail: str = field(default="", metadata=stored_as("detail"))
    constraints: tuple[str, ...] = field(default=(), metadata=stored_as("constraints"))

    @property
    def text(self) -> str:
        """The verdict with its partners and qualifications."""
        partners = f" with {format_list(self.partners, 5)}" if self.partners else ""
        product, bound = (
            self.product and f"only {self.product} matters",
            self.at_bound and f"at its {self.at_bound} bound",
        )
        constraints = f"limited by the constraint {format_list(self.constraints, 3)}" if self.constraints else ""
        qualifiers = "; ".join(filter(None, [product, self.detail, bound, constraints]))
        return f"{self.verdict}{partners}{f' ({qualifiers})' if qualifiers else ''}"

    def with_constraints(self, texts: Sequence[str]) -> Identifiability:
        """Return a copy that is also limited by the constraints `texts`."""
        constraints = tuple(dict.fromkeys([*self.constraints, *texts]))
        verdict = "bounded on one side" if constraints and self.verdict == "determined" else self.verdict
        return replace(self, verdict=verdict, constraints=constraints)

    def with_interval(
        self, parameter: Parameter, estimate: float, low: float, high: float, limiting_ids: Sequence[str] = ()
    ) -> Identifiability:
        """Return a copy with a profile's interval and verdict. It retains its partners unless it is determined."""
        verdict, detail = classify_interval(parameter, estimate, low, high, limiting_ids)
        if self.detail == DIFFERS_BETWEEN_OPTIMA:
            return replace(self, low=low, high=high)
        if self.partners and verdict != "determined":
            return replace(self, low=low, high=high, detail=describe_bound_effects(parameter, low, high, limiting_ids))
        product = "" if verdict == "determined" else self.product
        updated = replace(self, verdict=verdict, low=low, high=high, partners=(), product=product, detail=detail)
        return updated.with_constraints(())


def get_open_interval(parameter: Parameter) -> tuple[float, float]:
    """Return the values that represent an open lower and upper end: the limits of the parameter's scale."""
    if parameter.scale == "lin":
        return -math.inf, math.inf
    return (0.0, math.inf) if parameter.upper > 0 else (-math.inf, 0.0)


def is_narrow(parameter: Parameter, estimate: float, low: float, high: float, span: float = DETERMINED_SPAN) -> bool:
    """Return whether the closed interval from `low` to `high` is narrow enough for the verdict "determined".

    On a log scale its ends may differ by the factor `span`. On a linear scale it may hold zero, so it must
    stay within the estimate's own size of it, or within a tenth of the range, unless that range only covers a prior.
    """
    if parameter.scale == "log":
        return abs(low) <= span * abs(high) and abs(high) <= span * abs(low)
    half_width = max(high - estimate, estimate - low)
    width = 0.0 if parameter.prior and any(parameter.assumed) else parameter.upper - parameter.lower
    return half_width <= max(abs(estimate), width / 10)


def describe_bound_effects(parameter: Parameter, low: float, high: float, limiting_ids: Sequence[str] = ()) -> str:
    """Return a phrase on the bounds that truncate the interval: the parameter's, and those of `limiting_ids`."""
    sides = [side for side, end in (("lower", low), ("upper", high)) if end == getattr(parameter, side)]
    phrases = [f"its interval is cut by its {' and '.join(sides)} bound{'s' * (len(sides) - 1)}"] if sides else []
    return "; ".join(phrases + ([f"held by a bound of {format_list(limiting_ids, 3)}"] if limiting_ids else []))


def classify_interval(
    parameter: Parameter, estimate: float, low: float, high: float, limiting_ids: Sequence[str] = ()
) -> tuple[Verdict, str]:
    """Return the verdict that an interval implies, and its detail. An end that equals a bound counts as open."""
    open_low, open_high = low <= parameter.lower, high >= parameter.upper
    bound_effects = describe_bound_effects(parameter, low, high, limiting_ids)
    if open_low and open_high:
        return "undetermined", bound_effects
    if open_low or open_high:
        return "bounded on one side", bound_effects or ("it may be lower" if open_low else "it may be higher")
    if is_narrow(parameter, estimate, low, high):
        return "determined", ""
    return "undetermined", "its interval is wide"
