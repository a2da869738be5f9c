"""An estimation problem: a model, its experiments, measurements and parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.formula import from_json
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.problem.annotations import Annotations
from sbml_estimate.problem.noise_models import DEFAULT_NOISE_MODEL, NoiseModel, get_noise_model
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.relations import Constraint, FormulaPrior, Tie
from sbml_estimate.stored_keys import stored_as

Transformation = Literal["lin", "log", "log10"]


@dataclass(frozen=True)
class Observable:
    """A measurable quantity and its noise.

    Both formulas are over time, the model's ids, the problem's parameters and the placeholders. An id that is both
    the model's and a parameter's means the model's, with whatever value the experiment gives it.

    Attributes:
        formula: The prediction, on the linear scale.
        noise: The noise model's parameter, such as the standard deviation of the transformed measurement.
        distribution: The name of a registered noise model.
        placeholders: Ids for which each measurement has a separate value.
    """

    id: str = field(metadata=stored_as("id"))
    formula: Expr = field(metadata=stored_as("formula"))
    noise: Expr = field(metadata=stored_as("noise"))
    transformation: Transformation = field(default="lin", metadata=stored_as("transformation"))
    distribution: str = field(default=DEFAULT_NOISE_MODEL.name, metadata=stored_as("distribution"))
    placeholders: tuple[str, ...] = field(default=(), metadata=stored_as("placeholders"))

    @property
    def noise_model(self) -> NoiseModel:
        return get_noise_model(self.distribution)


def _decode_overrides(rows: list[list[Any]]) -> np.ndarray:
    decoded = (tuple(entry if isinstance(entry, float) else from_json(entry) for entry in row) for row in rows)
    return np.fromiter(decoded, object, len(rows))


@dataclass(frozen=True, eq=False)
class Measurements:
    """The data as columns, with a row per measured value, in any order and with replicates.

    Attributes:
        experiment: Indices into `Problem.experiments`.
        observable: Indices into `Problem.observables`.
        time: `inf` is the steady state of the experiment's last period.
        value: Finite, linear values.
        overrides: An object array with a tuple per row: for each placeholder of the row's observable, a float or a
            formula over the problem's parameters.
        censoring: -1 where the measurement is only known to be below `value`, 1 where above it, and otherwise 0.
    """

    experiment: np.ndarray = field(metadata=stored_as("experiment", decode=partial(np.array, dtype=np.int64)))
    observable: np.ndarray = field(metadata=stored_as("observable", decode=partial(np.array, dtype=np.int64)))
    time: np.ndarray = field(metadata=stored_as("time"))
    value: np.ndarray = field(metadata=stored_as("value"))
    overrides: np.ndarray = field(metadata=stored_as("overrides", decode=_decode_overrides))
    censoring: np.ndarray = field(
        default_factory=lambda: np.zeros(0, np.int8),
        metadata=stored_as("censoring", decode=partial(np.array, dtype=np.int8)),
    )

    def __post_init__(self) -> None:
        if not len(self.censoring):
            object.__setattr__(self, "censoring", np.zeros(len(self.value), np.int8))

    def __len__(self) -> int:
        return len(self.value)

    def get_censoring_column(self) -> dict[str, np.ndarray]:
        """Return a table column `censored` of "below", "above" and "", or no column if no row is censored."""
        return {"censored": np.array(["below", "", "above"])[self.censoring + 1]} if self.censoring.any() else {}

    def take(self, rows: np.ndarray) -> Measurements:
        """Return the rows that `rows`, an index array or a mask, selects."""
        return Measurements(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})


@dataclass(frozen=True, eq=False)
class Problem:
    """The format-independent problem that every reader returns and every estimator receives.

    Attributes:
        parameters: The estimated parameters.
        fixed: Fixed values by id. The id of a state or constant replaces its initial value.
        relative_noise: The noise formulas give only the ratios between standard deviations, as COPASI's weights do.
            `chi2` uses them unscaled, and the likelihood uses the maximum-likelihood common factor.
        notes: Sentences for the user on what was assumed or dropped when the problem was read.
        annotations: The experiments' labels and the units that the tables state.
        is_design: The measured values are placeholders for empty cells, so data can only be simulated.
    """

    model: OdeModel = field(metadata=stored_as("model"))
    experiments: tuple[Experiment, ...] = field(metadata=stored_as("experiments"))
    observables: tuple[Observable, ...] = field(metadata=stored_as("observables"))
    measurements: Measurements = field(metadata=stored_as("measurements"))
    parameters: tuple[Parameter, ...] = field(metadata=stored_as("parameters"))
    fixed: Mapping[str, float] = field(default_factory=dict, metadata=stored_as("fixed"))
    relative_noise: bool = field(default=False, metadata=stored_as("relative_noise"))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))
    constraints: tuple[Constraint, ...] = field(default=(), metadata=stored_as("constraints"))
    formula_priors: tuple[FormulaPrior, ...] = field(default=(), metadata=stored_as("formula_priors"))
    ties: tuple[Tie, ...] = field(default=(), metadata=stored_as("ties"))
    annotations: Annotations = field(default_factory=Annotations, metadata=stored_as("annotations"))
    is_design: bool = field(default=False, metadata=stored_as("is_design"))

    def list_relation_formulas(self) -> list[Expr]:
        """Return the formulas of the constraints and of the priors on formulas."""
        sides = [side for constraint in self.constraints for side in (constraint.smaller, constraint.larger)]
        return [*sides, *(entry.formula for entry in self.formula_priors)]

    def require_data(self) -> None:
        """Raise `InputError` if this is a design."""
        if self.is_design:
            raise InputError("The table holds no measured value. Fill its cells, or draw them with simulate_data.")

    def __repr__(self) -> str:
        return f"<Problem {self.model.id}: {len(self.parameters)} parameters, {len(self.measurements)} measurements>"
