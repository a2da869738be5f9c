"""A quantity that differs between experiments, such as a dose, as the x axis of a plot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.initial_values import build_initial_changes, follows_initial_formula
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import make_number, to_float
from sbml_estimate.problem.annotations import ExperimentColumn
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_list

_DOSE = Symbol("dose()")


@dataclass(frozen=True, eq=False)
class DoseAxis:
    """The dose of each experiment, and how to simulate another dose.

    Attributes:
        values: The dose by experiment index, or NaN.
        quantity: The model's name for it, or "" for numeric labels, which cannot be simulated.
        target: The id that the dose sets, to `formula`, in the periods `period_indices`.
    """

    problem: Problem
    name: str
    values: np.ndarray
    unit: str = ""
    quantity: str = ""
    target: str = ""
    formula: Expr = _DOSE
    period_indices: tuple[int, ...] = ()

    def set_dose(self, experiment: Experiment, dose: float) -> Experiment:
        """Return `experiment` at `dose`, with the initial values that are computed from it."""
        model, periods = self.problem.model, list(experiment.periods)
        for index in (index for index in self.period_indices if index < len(periods)):
            old = periods[index].changes
            states = [id_ for id_ in old if id_ != self.target and follows_initial_formula(model, id_, old)]
            changes = {**old, self.target: self.formula.xreplace({_DOSE: make_number(dose)})}
            periods[index] = replace(periods[index], changes=changes | build_initial_changes(model, states, changes))
        return replace(experiment, periods=tuple(periods))

    def get_curve_key(self, experiment: Experiment) -> str:
        """Return a key that is equal for experiments that differ only in their dose."""
        common = self.set_dose(experiment, 1.0)
        periods = [replace(period, changes=dict(sorted(period.changes.items()))) for period in common.periods]
        inputs = [(id_, hash(curve.x.tobytes() + curve.c.tobytes())) for id_, curve in experiment.inputs.items()]
        return repr((periods, experiment.actions, inputs))


def resolve_dose_axis(problem: Problem, name: str) -> DoseAxis:
    """Return the axis for `name`: a column of the data, or a model quantity that the experiments set."""
    if (column := problem.annotations.find_column(name)) is not None:
        return _build_column_axis(problem, column, name)
    is_known = any(names.find_name(problem.model, text, "x") is not None for text in (name, name.removesuffix("_0")))
    axis = _build_quantity_axis(problem, name) if is_known else None
    if axis is not None and len(np.unique(axis.values[~np.isnan(axis.values)])) > 1:
        return axis
    choices = format_list(["time", *(axis.name for axis in generate_dose_axes(problem))])
    raise InputError(f"x: {name!r} is no number that differs between experiments. Choose from: {choices}.")


def generate_dose_axes(problem: Problem) -> Iterator[DoseAxis]:
    """Yield an axis for each setting column or, without any, for each id that the experiments set to several values."""
    columns = [column for column in problem.annotations.columns if column.quantity]
    yield from (_build_column_axis(problem, column, column.names[0]) for column in columns)
    values_by_id: dict[str, set[Expr]] = {}
    for experiment in () if columns else problem.experiments:
        for id_, value in experiment.periods[-1].changes.items():
            if value.is_Number and names.find_name(problem.model, id_, "x") is not None:
                values_by_id.setdefault(id_, set()).add(value)
    yield from (_build_quantity_axis(problem, id_) for id_, values in values_by_id.items() if len(values) > 2)


def build_dose_grid(doses: np.ndarray, count: int, is_logarithmic: bool) -> np.ndarray:
    """Return about `count` doses for a smooth curve. They include `doses`, or 50 evenly ranked ones."""
    knots = np.unique(doses)
    knots = knots[np.unique(np.linspace(0, len(knots) - 1, 50).round().astype(int))]
    if is_logarithmic and knots[-1] > 0:
        lowest = knots[knots > 0][0]
        grids = [np.geomspace(lowest, knots[-1], count), np.linspace(knots[0], lowest, count // 6)]
    else:
        ranks = np.linspace(0, len(knots) - 1, count // 2)
        grids = [np.linspace(knots[0], knots[-1], count // 2), np.interp(ranks, np.arange(len(knots)), knots)]
    return np.unique(np.concatenate([knots, *grids]))


def _build_column_axis(problem: Problem, column: ExperimentColumn, name: str) -> DoseAxis:
    try:
        values = np.array([float(column.labels.get(experiment.id, "nan")) for experiment in problem.experiments])
    except ValueError:
        raise InputError(
            f"x: the column {name!r} holds text, not numbers. For a panel each, use by={name!r}."
        ) from None
    name = name if name != column.names[-1] else column.names[0]
    if not column.quantity:
        return DoseAxis(problem, name, values)
    return replace(_build_quantity_axis(problem, column.quantity, values), name=name, unit=column.unit)


def _build_quantity_axis(problem: Problem, quantity: str, stated: np.ndarray | None = None) -> DoseAxis:
    """Return the axis of a model quantity, with the `stated` doses or else those of the experiments' last periods."""
    target, formula = names.resolve_assignment(problem.model, quantity, _DOSE, "x")

    def get_dose(experiment: Experiment, period_index: int) -> float:
        change = experiment.periods[period_index].changes.get(target)
        dose = None if change is None else change / formula.xreplace({_DOSE: make_number(1.0)})
        return to_float(dose) if dose is not None and not dose.free_symbols else math.nan

    values = np.array([get_dose(experiment, -1) for experiment in problem.experiments]) if stated is None else stated
    dosed = [(e, dose) for e, dose in zip(problem.experiments, values.tolist(), strict=True) if not math.isnan(dose)]
    indices = tuple(
        index
        for index in range(max(len(experiment.periods) for experiment in problem.experiments))
        if all(math.isclose(get_dose(e, index), dose) for e, dose in dosed if index < len(e.periods))
    )
    if formula == _DOSE and all(parameter.target != target for parameter in problem.parameters):
        # An experiment that never sets the quantity has the model's value.
        is_unset = [all(target not in period.changes for period in e.periods) for e in problem.experiments]
        initial = problem.model.initial[target]
        default = problem.fixed.get(target, math.nan if initial.free_symbols else evaluate_formula(initial, {}))
        values = np.where(is_unset, default, values)
    return DoseAxis(problem, quantity, values, "", quantity if indices else "", target, formula, indices)
