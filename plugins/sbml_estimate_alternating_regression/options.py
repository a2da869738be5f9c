"""The options of alternating regression."""

from dataclasses import dataclass
from typing import Literal

from sbml_estimate.estimation.protocol import option
from sbml_estimate.plugin_api.utilities import InputError

_PUBLISHED_VARIANT = ("variant", ("published",))
_REQUIREMENTS = {
    "ridge": ("regression", ("ridge",)),
    "components": ("regression", ("principal-components", "partial-least-squares")),
    **dict.fromkeys(("start_beta", "start_h", "tolerance", "max_iterations"), _PUBLISHED_VARIANT),
}
"""For each conditional option, the option that it depends on, and the values of that one under which it applies."""


@dataclass(frozen=True)
class RegressionOptions:
    """The options that `fit` and `identify` share."""

    variant: Literal["accelerated", "published"] = option(
        "accelerated", "Safeguarded alternation and Gauss-Newton steps from many starts, or the paper's plain loop."
    )
    regressors: Literal["own", "union", "all"] = option(
        "own", "Regress each term on its own variables, on those of both terms, or on all (the paper's C, B and A)."
    )
    regression: Literal["ordinary", "ridge", "principal-components", "partial-least-squares"] = option(
        "ordinary", "The linear regression of each alternation."
    )
    ridge: float = option(1e-3, "Ridge regression's penalty, as a fraction of the largest squared singular value.")
    components: int = option(2, "How many components the two regressions that use them keep.")
    slopes: Literal["spline", "three-point", "whittaker", "gaussian-process"] = option(
        "spline", "The smoother that gives the slopes and the initial curves."
    )
    starts: int = option(16, "The accelerated variant's starting guesses per equation.")
    start_beta: float = option(15.0, "The published variant's first guess of beta.")
    start_h: float = option(1.0, "The published variant's first guess of each h.")
    tolerance: float = option(-7.0, "The published variant stops once log10(SSE) is below this.")
    max_iterations: int = option(100_000, "The published variant's limit on alternations.")
    refine: bool | None = option(
        None, "Whether to finish on the integrated system. By default only the accelerated variant does."
    )

    def __post_init__(self) -> None:
        for name in ("ridge", "components", "starts", "start_beta", "max_iterations"):
            if not 0 < getattr(self, name) <= 1e8:
                raise InputError(f"The option `{name}` must be above 0 and at most 1e8, got {getattr(self, name)}.")
        for name, (selector, choices) in _REQUIREMENTS.items():
            if getattr(self, name) != getattr(RegressionOptions, name) and getattr(self, selector) not in choices:
                raise InputError(
                    f"The option `{name}` has no effect with {selector}={getattr(self, selector)}. "
                    f"Omit it, or set `{selector}` to {' or '.join(choices)}."
                )

    @property
    def refines(self) -> bool:
        return self.variant == "accelerated" if self.refine is None else self.refine


@dataclass(frozen=True)
class IdentifyOptions(RegressionOptions):
    """The options of `identify`."""

    search: Literal["sparsest-first", "exhaustive", "screened", "none"] = option(
        "sparsest-first", "How zero patterns are searched. With none, the orders that are listed are the structure."
    )
    max_orders: int = option(8, "The most orders in one equation, beside a variable's own in its degradation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_orders < 0:
            raise InputError(f"The option `max_orders` must be non-negative, got {self.max_orders}.")
