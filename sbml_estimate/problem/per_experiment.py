"""Parameters that differ between experiments."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import Expr, OdeModel, list_symbols, substitute_symbols
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import list_action_formulas
from sbml_estimate.text_formatting import format_list

_GROUPING = re.compile(r"@\s*by\s*\((.*)\)\s*$")


def list_group_columns(keys: Iterable[str]) -> list[str]:
    """Return the column names in `keys` of the form `k@by(column)` or `k@by(first, second)`."""
    return [name.strip() for key in keys if (match := _GROUPING.search(key)) for name in match[1].split(",")]


def is_pattern(key: str) -> bool:
    """Return whether `key` may match several parameters, so that an entry for one of them overrides it."""
    return "*" in key or bool(_GROUPING.search(key))


def resolve_groups(problem: Problem, indices: Sequence[int], selector: str, error_context: str) -> dict[str, list[int]]:
    """Return the experiments that share each copy of a parameter, by the suffix of the copy's id.

    Args:
        indices: The experiments that depend on the parameter.
        selector: The text after `@`: `*`, `by(column)`, a list of experiments, or one label of a column.
    """
    index_by_id = {problem.experiments[index].id: index for index in indices}
    if names := list_group_columns([f"@{selector}"]):
        columns = [get_labels(problem, name, index_by_id, error_context) for name in names]
        groups: dict[str, list[int]] = {}
        for index, labels in zip(indices, zip(*columns, strict=True), strict=True):
            groups.setdefault(",".join(labels), []).append(index)
        return groups
    if selector == "*":
        return {id_: [index] for id_, index in index_by_id.items()}
    ids = [selector] if selector in index_by_id else [id_.strip() for id_ in selector.split(",")]
    if not (unknown := [id_ for id_ in ids if id_ not in index_by_id]):
        return {",".join(ids): [index_by_id[id_] for id_ in ids]}
    label_columns = [column.labels for column in problem.annotations.columns if not column.quantity]
    matches = {tuple(i for id_, i in index_by_id.items() if labels.get(id_) == selector) for labels in label_columns}
    if len(matches := matches - {()}) == 1:
        return {selector: list(matches.pop())}
    raise InputError(
        f"{error_context}: {unknown[0]!r} is no experiment that uses the parameter and leaves it open. "
        f"Choose from: {format_list(index_by_id)}."
    )


def get_labels(problem: Problem, name: str, experiment_ids: Collection[str], error_context: str) -> list[str]:
    """Return the label of each of `experiment_ids` in the column `name`. `experiment` gives the ids themselves."""
    column = problem.annotations.find_column(name)
    if column is None:
        if name.casefold() == "experiment":
            return list(experiment_ids)
        choices = dict.fromkeys(["experiment", *(column.names[0] for column in problem.annotations.columns)])
        raise InputError(
            f"{error_context}: the data have no column {name!r} with one value for each experiment. "
            f"Choose from: {format_list(choices)}."
        )
    if unlabelled := [id_ for id_ in experiment_ids if id_ not in column.labels]:
        raise InputError(f"{error_context}: experiment {unlabelled[0]!r} has no value in the column {name!r}. Add one.")
    return [column.labels[id_] for id_ in experiment_ids]


def set_initial_value(model: OdeModel, experiment: Experiment, id_: str, value: Expr) -> Experiment:
    """Return `experiment` with `id_` starting at `value` in each period that would use the model's value."""
    periods = []
    for index, period in enumerate(experiment.periods):
        initializes = index == 0 or (period.resets_constants and id_ not in model.rates)
        uses_default = initializes and id_ not in period.changes
        periods.append(replace(period, changes={**period.changes, id_: value}) if uses_default else period)
    return replace(experiment, periods=tuple(periods))


def find_dependent_experiments(problem: Problem, parameter: Parameter) -> list[int]:
    """Return the indices of the experiments that depend on `parameter`."""
    symbol, measurements = Symbol(parameter.id), problem.measurements
    rows = np.isin(measurements.observable, _find_dependent_observables(problem, parameter))
    rows |= [any(_has_symbol(value, symbol) for value in row) for row in measurements.overrides]
    measured = set(measurements.experiment[rows].tolist())
    return [
        index
        for index, experiment in enumerate(problem.experiments)
        if index in measured or _rename_parameter(problem.model, experiment, parameter, "copy()") != experiment
    ]


def split_parameter(problem: Problem, parameter: Parameter, ids: Mapping[int, str]) -> Problem:
    """Return `problem` with `parameter` replaced by the symbol `ids[index]` in each experiment index of `ids`."""
    experiments = tuple(
        _rename_parameter(problem.model, experiment, parameter, ids[index]) if index in ids else experiment
        for index, experiment in enumerate(problem.experiments)
    )
    symbol, placeholder = Symbol(parameter.id), f"{parameter.id}@"
    dependents, observables = set(_find_dependent_observables(problem, parameter)), list(problem.observables)
    for index in dependents:
        old, renaming = observables[index], {symbol: Symbol(placeholder)}
        formula, noise = substitute_symbols(old.formula, renaming), substitute_symbols(old.noise, renaming)
        observables[index] = replace(old, formula=formula, noise=noise, placeholders=(*old.placeholders, placeholder))
    measurements = problem.measurements
    renamings = [{symbol: Symbol(ids.get(index, parameter.id))} for index in range(len(experiments))]
    overrides = np.empty(len(measurements), object)
    for row, values in enumerate(measurements.overrides):
        renaming = renamings[measurements.experiment[row]]
        values = (*values, symbol) if measurements.observable[row] in dependents else values
        overrides[row] = tuple(
            substitute_symbols(value, renaming) if _has_symbol(value, symbol) else value for value in values
        )
    measurements = replace(measurements, overrides=overrides)
    return replace(problem, experiments=experiments, observables=tuple(observables), measurements=measurements)


def list_referenced_ids(problem: Problem) -> set[str]:
    """Return the ids that formulas over parameters read, and the non-model ids that observables and actions read."""
    formulas = {value for row in problem.measurements.overrides for value in row if not isinstance(value, float)}
    formulas |= {value for e in problem.experiments for period in e.periods for value in period.changes.values()}
    outputs = [formula for o in problem.observables for formula in (o.formula, o.noise)]
    formulas |= {side for c in problem.constraints if not c.times for side in (c.smaller, c.larger)}
    observed = (id_ for f in (*outputs, *list_action_formulas(problem.experiments)) for id_ in list_symbols(f))
    return {id_ for f in formulas for id_ in list_symbols(f)} | {id_ for id_ in observed if id_ not in problem.model}


def _rename_parameter(model: OdeModel, experiment: Experiment, parameter: Parameter, id_: str) -> Experiment:
    renaming = {Symbol(parameter.id): Symbol(id_)}
    periods = tuple(
        replace(
            period, changes={target: substitute_symbols(value, renaming) for target, value in period.changes.items()}
        )
        for period in experiment.periods
    )
    experiment = replace(experiment, periods=periods)
    if parameter.id not in model:
        actions = (action.map_formulas(lambda f: substitute_symbols(f, renaming)) for action in experiment.actions)
        experiment = replace(experiment, actions=tuple(actions))
    target = parameter.target
    return experiment if target is None else set_initial_value(model, experiment, target, Symbol(id_))


def _find_dependent_observables(problem: Problem, parameter: Parameter) -> list[int]:
    """Return the indices of the observables that read `parameter` directly, rather than through the model."""
    symbol = Symbol(parameter.id)
    observables = () if parameter.id in problem.model else problem.observables
    return [n for n, o in enumerate(observables) if _has_symbol(o.formula, symbol) or _has_symbol(o.noise, symbol)]


def _has_symbol(value: float | Expr, symbol: Expr) -> bool:
    return not isinstance(value, float) and symbol in value.free_symbols
