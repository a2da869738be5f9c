"""An estimated parameter."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from sbml_estimate.problem.priors import Prior
from sbml_estimate.stored_keys import stored_as

Scale = Literal["lin", "log"]
Role = Literal["model", "observation", "noise"]


@dataclass(frozen=True)
class Parameter:
    """A quantity to estimate. All numbers are linear values.

    Attributes:
        id: The name that users see, and its symbol in observables, overrides and periods.
        value: The start value, which may lie outside the bounds.
        scale: The search scale: the value, or the logarithm of its magnitude. Bounds on a log scale are
            non-zero and have one sign, which may be negative.
        target: The model's state or constant that starts at this value in every experiment that does not set it.
            None for a parameter that acts only through formulas and periods.
        role: Whether it belongs to the model, to an observable (a scale or an offset) or to the noise.
        assumed: Whether the lower and the upper bound were assumed, so that a fit may widen them.
    """

    id: str = field(metadata=stored_as("id"))
    value: float = field(metadata=stored_as("value"))
    lower: float = field(metadata=stored_as("lower"))
    upper: float = field(metadata=stored_as("upper"))
    scale: Scale = field(default="log", metadata=stored_as("scale"))
    target: str | None = field(default=None, metadata=stored_as("target"))
    role: Role = field(default="model", metadata=stored_as("role"))
    prior: Prior | None = field(default=None, metadata=stored_as("prior"))
    assumed: tuple[bool, bool] = field(default=(False, False), metadata=stored_as("assumed"))
