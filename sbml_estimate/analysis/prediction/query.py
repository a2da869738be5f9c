"""Build the (experiment, quantity, time) grid for `predict` and `advise`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.limits import MAX_PREDICTION_VALUES
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.inputs import are_curves_equal
from sbml_estimate.model.model import Expr, list_symbols
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.group_copies import GroupCopies, list_changes
from sbml_estimate.problem.parameter_spec import normalize_mapping, parse_finite
from sbml_estimate.problem.prediction_grid import SeriesSpec, build_grid_problem, get_start_time, select_series_times
from sbml_estimate.problem.problem import Observable, Problem
from sbml_estimate.problem.trajectory.windows import is_trajectory_observable
from sbml_estimate.problem.value_overrides import apply_settings
from sbml_estimate.text_formatting import format_list

Conditions = str | Iterable[str] | Mapping[str, Mapping[str, float]] | None
"""Names of the problem's experiments, or new ones with the values that each sets."""


@dataclass(frozen=True, eq=False)
class PredictionGrid:
    """A blank row for each experiment, quantity and time.

    Attributes:
        problem: The fitted problem with these rows. Its observables are the quantities, under the user's names.
        sources: For each quantity, its index among the fitted problem's observables, or None if it is not one.
    """

    problem: Problem
    sources: tuple[int | None, ...]

    def columns(self) -> dict[str, np.ndarray]:
        """Return the experiment, quantity and time of each row."""
        rows = self.problem.measurements
        return {
            "experiment": np.array([entry.id for entry in self.problem.experiments], object)[rows.experiment],
            "quantity": np.array([entry.id for entry in self.problem.observables], object)[rows.observable],
            "time": rows.time,
        }


def build_prediction_grid(
    problem: Problem,
    select: Sequence[str],
    experiments: Sequence[Experiment],
    times: Sequence[np.ndarray],
    has_default_times: bool = False,
    base: str | None = None,
) -> PredictionGrid:
    """Return the grid of the observables, model names or formulas in `select`, at each experiment's `times`.

    A new condition takes its observables' scales and offsets from the experiment `base`.
    """
    if not select:
        raise InputError("select is empty. Name an observable or a species, or leave it out.")
    values = sum(map(len, times)) * len(select) * len(problem.parameters)
    if values > MAX_PREDICTION_VALUES:
        raise InputError(
            f"The prediction needs {values:,} sensitivities, and the limit is {MAX_PREDICTION_VALUES:,}. Select fewer "
            "quantities, times or conditions."
        )
    data, measured = problem.measurements, get_measured_observables(problem)
    sources = tuple(measured.get(name) for name in select)
    observables = [
        Observable(name, names.resolve_formula(problem.model, name, "select"), symengine.S.One)
        if source is None
        else problem.observables[source]
        for name, source in zip(select, sources, strict=True)
    ]
    if any(map(is_trajectory_observable, observables)):
        experiments = [
            _fix_time_window(problem, experiment, observables, grid, has_default_times)
            for experiment, grid in zip(experiments, times, strict=True)
        ]
    # An observable's scale or offset is that of its first row in the same experiment, in `base`, or overall.
    first_rows: dict[tuple[int | None, str | None], int] = {}
    for row, (observable, experiment) in enumerate(
        zip(data.observable.tolist(), data.experiment.tolist(), strict=True)
    ):
        first_rows.setdefault((observable, problem.experiments[experiment].id), row)
        first_rows.setdefault((observable, None), row)
    series, fitted_ids = [], {experiment.id for experiment in problem.experiments}
    for experiment_index, (experiment, grid) in enumerate(zip(experiments, times, strict=True)):
        for quantity_index, source in enumerate(sources):
            keys = ((source, experiment.id), (source, base), (source, None))
            first = next((first_rows[key] for key in keys if key in first_rows), None)
            observable, overrides = observables[quantity_index], () if first is None else data.overrides[first]
            if base is None and experiment.id not in fitted_ids:
                _check_shared_overrides(problem, observable, overrides, experiment.id)
            series_times = select_series_times(problem, experiment, observable, grid) if has_default_times else grid
            series.append(SeriesSpec(experiment_index, quantity_index, series_times, overrides))
    grid_problem = replace(problem, experiments=tuple(experiments), observables=tuple(observables))
    return PredictionGrid(build_grid_problem(grid_problem, series), sources)


def _check_shared_overrides(
    problem: Problem, observable: Observable, overrides: Sequence[Expr | float], condition_id: str
) -> None:
    """Refuse a new condition without a base whose `observable` would take one group's estimate from `overrides`."""
    read_ids = list_symbols(observable.formula)
    for placeholder, value in zip(observable.placeholders, overrides, strict=False):
        if placeholder in read_ids and not isinstance(value, float) and "@" in str(value):
            raise InputError(
                f"condition '{condition_id}': {observable.id} reads {value}, which was estimated separately. Select a "
                f"species, or name the condition's `base`, one of: {format_list(e.id for e in problem.experiments)}."
            )


def _fix_time_window(
    problem: Problem, experiment: Experiment, observables: Sequence[Observable], times: np.ndarray, is_default: bool
) -> Experiment:
    """Return `experiment` with the horizon and sample times of the data, so that the grid does not change a value.

    Beyond the last sample time, increments are between the requested `times`.
    """
    measured = get_measured_times(problem, experiment)
    measured, sample_times = measured[np.isfinite(measured)], {}
    for observable in observables:
        if is_trajectory_observable(observable, "increment"):
            known = experiment.sample_times.get(observable.id) or (measured.tolist() if is_default else ())
            later = np.unique(times[(times > max(known, default=-np.inf)) & np.isfinite(times)])
            sample_times[observable.id] = (*known, *(() if is_default else later.tolist()))
    horizon = measured.max(initial=get_start_time(experiment)) if experiment.horizon is None else experiment.horizon
    return replace(experiment, horizon=float(horizon), sample_times=sample_times)


def get_measured_observables(problem: Problem) -> dict[str, int]:
    """Return the index of each observable that has data, by id."""
    return {problem.observables[index].id: index for index in np.unique(problem.measurements.observable).tolist()}


def get_measured_times(problem: Problem, experiment: Experiment) -> np.ndarray:
    """Return the distinct measured times of `experiment`, or for a new experiment those of all the data."""
    data = problem.measurements
    is_selected = np.array([other is experiment for other in problem.experiments])[data.experiment]
    return np.unique(np.maximum(data.time[is_selected] if is_selected.any() else data.time, get_start_time(experiment)))


def resolve_experiments(problem: Problem, conditions: Conditions, base: str | None = None) -> list[Experiment]:
    """Return the experiments that `conditions` names or defines. New ones extend `base`, or the common changes."""
    experiments = {experiment.id: experiment for experiment in problem.experiments}
    requested = dict.fromkeys(experiments) if conditions is None else normalize_mapping(conditions, "conditions")
    referenced = [name for name, settings in requested.items() if settings is None] + ([] if base is None else [base])
    if unknown := [name for name in referenced if name not in experiments]:
        raise InputError(
            f"There is no experiment '{unknown[0]}'. Choose from: {format_list(experiments)}. A new condition is "
            "written as {'name': {'quantity': value}}."
        )
    if not requested:
        raise InputError("conditions is empty. Name an experiment, or leave it out for all of them.")
    return [
        experiments[name]
        if settings is None
        else _build_condition(problem, experiments[base] if base else None, name, settings)
        for name, settings in requested.items()
    ]


def _build_common_experiment(problem: Problem) -> Experiment:
    """Return an experiment with the problem's periods, and only the changes that all its experiments make."""
    first, *others = problem.experiments
    starts = [period.start for period in first.periods]
    if any([period.start for period in other.periods] != starts for other in others):
        raise InputError(
            "The experiments differ in their pre-equilibration or their switching times, so a new condition must "
            f"say which it is like. Give `base`, one of: {format_list(entry.id for entry in problem.experiments)}."
        )
    if any(other.actions != first.actions or not are_curves_equal(other.inputs, first.inputs) for other in others):
        raise InputError(
            "The experiments differ in their protocols or measured inputs, so a new condition must say which it is "
            f"like. Give `base`, one of: {format_list(entry.id for entry in problem.experiments)}."
        )
    periods = []
    for index, period in enumerate(first.periods):
        changes = {
            id_: value
            for id_, value in period.changes.items()
            if all((id_, value) in other.periods[index].changes.items() for other in others)
        }
        periods.append(replace(period, changes=changes))
    return replace(first, id="", periods=tuple(periods), horizon=None)


def _build_condition(problem: Problem, base: Experiment | None, name: str, settings: Mapping[str, float]) -> Experiment:
    """Return `base`, or the common changes, with `settings` applied like a table's columns, such as `k_pre`."""
    error_context = f"condition '{name}'"
    if not isinstance(settings, Mapping):
        raise InputError(
            f"{error_context} is {settings!r}. Give its values as a dict: {{'{name}': {{'quantity': value}}}}."
        )
    changes, before, parameter_values = dict[str, Expr](), dict[str, Expr](), dict[str, Expr]()
    for quantity, value in settings.items():
        number = make_number(parse_finite(value, f"{error_context}, {quantity}"))
        if _is_added_name(problem, quantity, error_context):
            parameter_values[quantity] = number
            continue
        is_before = str(quantity).endswith("_pre") and names.find_name(problem.model, quantity, error_context) is None
        id_, formula = names.resolve_assignment(
            problem.model, quantity.removesuffix("_pre") if is_before else quantity, number, error_context
        )
        if id_ in (assignments := before if is_before else changes):
            raise InputError(f"{error_context}: {quantity} and another name both set {id_}. Leave one of them out.")
        assignments[id_] = formula
    experiment = apply_settings(problem, base or _build_common_experiment(problem), changes, before, error_context)
    for parameter_name, number in parameter_values.items():
        experiment = _substitute_parameter(experiment, parameter_name, number, error_context)
    if base is None:
        _check_estimates_apply(problem, experiment, error_context)
        GroupCopies(problem).check_shared_values(list_changes(experiment), error_context)
    return replace(experiment, id=name)


def _is_added_name(problem: Problem, name: str, error_context: str) -> bool:
    """Return whether `name` is estimated or fixed but not in the model, like a tie's `Kd` or a protocol's `dose`."""
    ids = [*problem.fixed, *(parameter.id for parameter in problem.parameters if parameter.target is None)]
    return (
        any(id_.partition("@")[0] == name for id_ in ids)
        and names.find_name(problem.model, name, error_context) is None
        and names.find_initial_value(problem.model, name, error_context) is None
    )


def _substitute_parameter(experiment: Experiment, name: str, value: Expr, error_context: str) -> Experiment:
    """Return `experiment` with `value` in place of the parameter `name`, or its group copy, in all its formulas."""

    def substitute_value(formula: Expr) -> Expr:
        return formula.xreplace({s: value for s in formula.free_symbols if s.name.partition("@")[0] == name})

    periods = tuple(
        replace(period, changes={id_: substitute_value(formula) for id_, formula in period.changes.items()})
        for period in experiment.periods
    )
    actions = tuple(action.map_formulas(substitute_value) for action in experiment.actions)
    if (periods, actions) == (experiment.periods, experiment.actions):
        raise InputError(f"{error_context}: no value or protocol action of this condition reads {name}. Remove it.")
    return replace(experiment, periods=periods, actions=actions)


def _check_estimates_apply(problem: Problem, condition: Experiment, error_context: str) -> None:
    """Refuse a `condition` that would use the model's value of a constant that is estimated only by group."""
    estimated = {parameter.id for parameter in problem.parameters}
    model, shared = problem.model, {parameter.target or parameter.id for parameter in problem.parameters}
    assigned = {id_ for period in condition.periods for id_ in period.changes}
    # A constant is needed from the first period on, which may be a pre-equilibration.
    assigned = shared | {id_ for id_ in assigned if id_ in model.rates or id_ in condition.periods[0].changes}
    for experiment in problem.experiments:
        for id_, value in experiment.periods[0].changes.items():
            copies = [name for name in list_symbols(value) if name in estimated and "@" in name]
            if copies and id_ not in assigned:
                is_preequilibrated = condition.periods[0].start == -np.inf and id_ not in model.rates
                required = f"{id_} and {id_}_pre" if is_preequilibrated else "it"
                raise InputError(
                    f"{error_context}: {id_} was estimated separately, as in {copies[0]}, so a new condition must set "
                    f"{required} or name its `base`, one of: {format_list(e.id for e in problem.experiments)}."
                )
