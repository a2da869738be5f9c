"""Relations between quantities: inequality constraints, priors on formulas, and ties."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sbml_estimate.model.model import Expr
from sbml_estimate.problem.priors import Prior
from sbml_estimate.stored_keys import stored_as


@dataclass(frozen=True)
class Constraint:
    """The inequality `smaller <= larger`.

    Attributes:
        text: Its name in messages and results.
        times: By experiment id, the times at which it must hold; its formulas are then read like an observable's.
            If empty, the formulas are over the problem's parameters and fixed values.
        is_simulated: Whether it depends on the integration, so that a fit keeps a margin for the integrator's error.
    """

    text: str = field(metadata=stored_as("text"))
    smaller: Expr = field(metadata=stored_as("smaller"))
    larger: Expr = field(metadata=stored_as("larger"))
    times: Mapping[str, tuple[float, ...]] = field(default_factory=dict, metadata=stored_as("times"))
    is_simulated: bool = field(default=False, metadata=stored_as("is_simulated"))


@dataclass(frozen=True)
class FormulaPrior:
    """A prior on a formula of constants. It counts once for each distinct form that the experiments give it."""

    text: str = field(metadata=stored_as("text"))
    formula: Expr = field(metadata=stored_as("formula"))
    prior: Prior = field(metadata=stored_as("prior"))


@dataclass(frozen=True)
class Tie:
    """The record of a tied parameter. The experiments' changes and the observables already hold its formula.

    Attributes:
        name: The tied name, as the user wrote it.
        text: The formula, as the user wrote it.
        formula: The value of `target`, or else of `name`, over initial values and parameters that are not tied.
        target: The model's state or constant that is tied, if any.
        experiments: The ids of the experiments that it applies to. Empty for all.
    """

    name: str = field(metadata=stored_as("name"))
    text: str = field(metadata=stored_as("text"))
    formula: Expr = field(metadata=stored_as("formula"))
    target: str | None = field(default=None, metadata=stored_as("target"))
    experiments: tuple[str, ...] = field(default=(), metadata=stored_as("experiments"))
