"""Build a standalone model and problem for a group of states.

Each cut state becomes a rule over inputs, the smoothed series. Where a formula for an initial
value reads an external state, it reads the constant `initial(A)` instead, which is exact.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.graph import find_reachable, index_sets_by_element, list_ids
from sbml_estimate.model.initial_values import list_observed_ids
from sbml_estimate.model.model import Event, Expr, OdeModel, list_symbols, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO, make_number
from sbml_estimate.problem.decomposition.cuts import Cut, CutEquation, MeasurementIndex, TimeSeries
from sbml_estimate.problem.problem import Problem

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

Curves = Mapping[tuple[int, int], "PPoly"]
"""Smoothed series, by (experiment index, observable index)."""

PREEQUILIBRATING = "resting()"
"""A constant that is 1 during a pre-equilibration, in which each input keeps the value that it starts with."""


@dataclass(frozen=True, eq=False)
class SubproblemSpec:
    """The elements of the full problem that a subsystem uses. All integers are indices into that problem.

    Attributes:
        cuts: Each external state as a linear combination of the equations.
        equations: The equations whose `rhs` is used: each is an input or a conserved total.
        dynamic_ids: The ids that are read during integration.
        initial_ids: The ids that are read for the initial values.
    """

    states: tuple[str, ...]
    cuts: Mapping[str, Cut]
    equations: tuple[CutEquation, ...]
    time_series: tuple[TimeSeries, ...]
    rows: np.ndarray
    experiments: tuple[int, ...]
    parameters: tuple[int, ...]
    dynamic_ids: Collection[str]
    initial_ids: Collection[str]

    @property
    def inputs(self) -> dict[int, CutEquation]:
        """The equations of its inputs, by observable."""
        return {equation.observable: equation for equation in self.equations if equation.observable is not None}


class SubproblemBuilder:
    """Builds the subproblems of one problem, each in time independent of the full problem's size."""

    def __init__(self, data_index: MeasurementIndex) -> None:
        self._data_index, self._problem, self._model = data_index, data_index.problem, data_index.problem.model
        parameters = self._problem.parameters
        self._by_id = {parameter.id: i for i, parameter in enumerate(parameters)}
        self._by_target = index_sets_by_element([parameter.target] for parameter in parameters)
        self._events = index_sets_by_element(event.assignments for event in self._model.events)
        self._fixed = {Symbol(id_): make_number(value) for id_, value in self._problem.fixed.items()}
        self._changes: dict[str, list[tuple[int, Expr]]] = defaultdict(list)
        for index, experiment in enumerate(self._problem.experiments):
            for period in experiment.periods:
                for id_, change in period.changes.items():
                    if not change.is_Number:
                        self._changes[id_].append((index, change))

    def build_spec(
        self, states: tuple[str, ...], cuts: Mapping[str, Cut], time_series: Sequence[TimeSeries]
    ) -> SubproblemSpec:
        """Return the spec of the subproblem that integrates `states` and is scored on `time_series`."""
        problem, model = self._problem, self._model
        rows = np.concatenate([series.rows for series in time_series])
        if cuts:  # inputs are undefined at a steady state
            rows = rows[np.isfinite(problem.measurements.time[rows])]
        experiments = dict.fromkeys(np.unique(problem.measurements.experiment[rows]).tolist())
        state_set = set(states)
        equations = tuple({eq: None for cut in cuts.values() for eq in cut if not _is_simulated(eq, state_set)})
        observables = [problem.observables[i] for i in {series.observable: None for series in time_series}]
        read_ids = list_observed_ids([*(o.formula for o in observables), *(o.noise for o in observables)])
        read_ids += list_ids(equation.rhs for equation in equations)
        dynamic_ids = find_reachable(
            [*states, *read_ids], lambda id_: () if id_ in cuts else self._data_index.graph.get_reads(id_)
        )

        def list_change_ids(id_: str) -> list[str]:
            return list_ids(change for i, change in self._changes.get(id_, ()) if i in experiments)

        def list_reads(id_: str) -> list[str]:
            formula = model.rules[id_] if id_ in model.rules else self._get_initial_formula(id_)
            return [*list_symbols(formula), *(other for other in list_change_ids(id_) if other not in self._by_id)]

        totals = [state for equation in equations if equation.observable is None for state in equation.weights]
        initial_ids = find_reachable(
            [*(id_ for id_ in dynamic_ids if id_ in model.initial and id_ not in cuts), *totals], list_reads
        )
        ids = [id_ for id_ in read_ids if id_ not in model] + [
            other for id_ in initial_ids for other in list_change_ids(id_)
        ]
        ids += self._list_override_ids(rows)
        for equation in equations:
            for index in experiments:
                ids += list_ids(self._resolve_ids(equation, index).values())
        parameters = {self._by_id[id_] for id_ in ids if id_ in self._by_id}
        parameters.update(
            i
            for id_ in initial_ids
            if id_ in self._by_target and not all(self._is_always_set(id_, i) for i in experiments)
            for i in self._by_target[id_]
        )
        used_series = tuple(series for series in time_series if series.experiment in experiments)
        return SubproblemSpec(
            states,
            cuts,
            equations,
            used_series,
            rows,
            tuple(experiments),
            tuple(sorted(parameters)),
            dynamic_ids,
            initial_ids,
        )

    def build_problem(self, spec: SubproblemSpec, curves: Curves) -> Problem:
        """Return the subproblem with inputs `curves`, ordered as `spec.parameters` and `spec.rows`."""
        problem, measurements = self._problem, self._problem.measurements.take(spec.rows)
        observables, observable = np.unique(measurements.observable, return_inverse=True)
        experiment = np.searchsorted(spec.experiments, measurements.experiment)
        external = self._name_external_states(spec)
        model = self._build_model(spec, external)
        targets = {id_: external.get(id_, id_) for id_ in spec.initial_ids}
        parameters = [problem.parameters[i] for i in spec.parameters]
        fixed_ids = [*spec.dynamic_ids, *self._list_override_ids(spec.rows)] if problem.fixed else []
        return Problem(
            model,
            tuple(self._build_experiment(spec, i, external, curves) for i in spec.experiments),
            tuple(problem.observables[i] for i in observables),
            replace(measurements, experiment=experiment, observable=observable),
            tuple(replace(parameter, target=targets.get(parameter.target or "")) for parameter in parameters),
            {id_: problem.fixed[id_] for id_ in fixed_ids if id_ in problem.fixed and id_ not in spec.cuts},
            problem.relative_noise,
        )

    def _get_initial_formula(self, id_: str) -> Expr:
        """Return the default initial formula of `id_`. For an estimated id it is the start value."""
        if id_ in self._problem.fixed:
            return self._fixed[Symbol(id_)]
        if id_ in self._by_target:
            return make_number(self._problem.parameters[self._by_target[id_][0]].value)
        return self._model.initial.get(id_, ZERO)

    def _is_always_set(self, id_: str, experiment: int) -> bool:
        first, *later = self._problem.experiments[experiment].periods
        return id_ in first.changes and all(id_ in period.changes for period in later if period.resets_constants)

    def _list_override_ids(self, rows: np.ndarray) -> list[str]:
        overrides = self._problem.measurements.overrides[rows]
        return list_ids({value for row in overrides for value in row if not isinstance(value, float)})

    def _list_nonmodel_ids(self, equation: CutEquation) -> list[str]:
        """Return the placeholders and parameters in `equation`, which a model can read only through a constant."""
        return [id_ for id_ in list_symbols(equation.rhs) if id_ != equation.id and id_ not in self._model]

    def _resolve_ids(self, equation: CutEquation, experiment: int) -> dict[str, Expr]:
        """Return the values in `experiment` of `equation`'s non-model ids, by the id of the constant for each."""
        if equation.observable is None or not (ids := self._list_nonmodel_ids(equation)):
            return {}
        row = self._data_index.time_series[experiment, equation.observable].smoothable_rows[0]
        placeholders = self._problem.observables[equation.observable].placeholders
        overrides = dict(zip(placeholders, self._problem.measurements.overrides[row], strict=True))
        values = {id_: overrides.get(id_, Symbol(id_)) for id_ in ids}
        return {
            _name_constant(id_, equation): make_number(v) if isinstance(v, float) else v for id_, v in values.items()
        }

    def _name_external_states(self, spec: SubproblemSpec) -> dict[str, str]:
        """Return, for each external state, the id of the constant that holds its initial value."""
        states = set(spec.states)
        return {id_: f"initial({id_})" for id_ in spec.initial_ids if id_ in self._model.rates and id_ not in states}

    def _rewrite_initial(self, formula: Expr, external: Mapping[str, str]) -> Expr:
        if formula.is_Number:
            return formula
        formula = self._model.inline_rules(formula)
        return substitute_symbols(
            formula, {Symbol(id_): Symbol(external[id_]) for id_ in list_symbols(formula) if id_ in external}
        )

    def _build_model(self, spec: SubproblemSpec, external: Mapping[str, str]) -> OdeModel:
        model, states = self._model, set(spec.states)
        preequilibrates = bool(spec.inputs) and any(map(self._data_index.has_preequilibration, spec.experiments))
        initial = {
            external.get(id_, id_): self._rewrite_initial(self._get_initial_formula(id_), external)
            for id_ in spec.initial_ids
            if id_ in model.initial
        }
        initial |= {eq.id: self._rewrite_initial(eq.lhs, external) for eq in spec.equations if eq.observable is None}
        initial |= {_name_constant(id_, eq): ONE for eq in spec.equations for id_ in self._list_nonmodel_ids(eq)}
        if preequilibrates:
            initial |= dict.fromkeys([PREEQUILIBRATING, *map(_name_steady_input, spec.inputs.values())], ZERO)
        rules = {id_: model.rules[id_] for id_ in spec.dynamic_ids if id_ in model.rules}
        rules |= {state: self._build_cut_rule(state, cut, states, preequilibrates) for state, cut in spec.cuts.items()}
        species = {id_: model.species[id_] for id_ in (*initial, *rules) if id_ in model.species}
        ids = {*initial, *rules}
        return OdeModel(
            id=f"{model.id}_{spec.states[0]}",
            initial=initial,
            rates={state: model.rates[state] for state in spec.states},
            rules=rules,
            events=tuple(self._select_events(states)),
            inputs=(*(eq.id for eq in spec.inputs.values()), *(id_ for id_ in model.inputs if id_ in spec.dynamic_ids)),
            species={id_: s for id_, s in species.items() if s.compartment is None or s.compartment in ids},
            reactions={
                id_: {state: change for state, change in model.reactions[id_].items() if state in states}
                for id_ in rules
                if id_ in model.reactions
            },
            compartments=tuple(id_ for id_ in (*initial, *rules) if id_ in model.compartments),
        )

    def _build_cut_rule(self, state: str, cut: Cut, states: Collection[str], preequilibrates: bool) -> Expr:
        terms = []
        for equation, weight in cut.items():
            names = {Symbol(id_): Symbol(_name_constant(id_, equation)) for id_ in self._list_nonmodel_ids(equation)}
            if preequilibrates and equation.observable is not None:
                curve, flag = Symbol(equation.id), Symbol(PREEQUILIBRATING)
                names[curve] = (1 - flag) * curve + flag * Symbol(_name_steady_input(equation))
            term = equation.lhs if _is_simulated(equation, states) else substitute_symbols(equation.rhs, names)
            terms.append(make_number(weight) * term)
        formula = symengine.Add(*terms)
        # Noise can push a difference below zero, where a power or a logarithm of a concentration is undefined.
        is_difference = formula.is_Add or any(factor.is_Add for factor in formula.args)
        return symengine.Max(formula, ZERO) if is_difference and state in self._model.species else formula

    def _select_events(self, states: Collection[str]) -> Iterator[Event]:
        for index in sorted({i for state in states for i in self._events.get(state, ())}):
            event = self._model.events[index]
            yield replace(event, assignments={id_: value for id_, value in event.assignments.items() if id_ in states})

    def _build_experiment(
        self, spec: SubproblemSpec, index: int, external: Mapping[str, str], curves: Curves
    ) -> Experiment:
        experiment = self._problem.experiments[index]
        inputs = {equation.id: curves[index, observable] for observable, equation in spec.inputs.items()}
        constants = {id_: value for eq in spec.equations for id_, value in self._resolve_ids(eq, index).items()}
        periods = []
        for period_index, period in enumerate(experiment.periods):
            changes = self._select_changes(spec.initial_ids, period, external, is_first=period_index == 0) | constants
            if inputs and self._data_index.has_preequilibration(index):
                start = self._data_index.spans[index][0]
                changes[PREEQUILIBRATING] = ZERO if math.isfinite(period.start) else ONE
                changes |= {
                    _name_steady_input(eq): make_number(float(inputs[eq.id](start))) for eq in spec.inputs.values()
                }
            periods.append(replace(period, changes={id_: self._substitute_fixed(v) for id_, v in changes.items()}))
        inputs |= {id_: curve for id_, curve in experiment.inputs.items() if id_ in spec.dynamic_ids}
        return Experiment(experiment.id, tuple(periods), inputs)

    def _select_changes(
        self, ids: Iterable[str], period: Period, external: Mapping[str, str], is_first: bool
    ) -> dict[str, Expr]:
        changes = {id_: period.changes[id_] for id_ in ids if id_ in period.changes}
        if not is_first:
            return {id_: change for id_, change in changes.items() if id_ not in external}
        # In a change, an id that is both a parameter's and a state's means the parameter.
        renamed = {id_: constant for id_, constant in external.items() if id_ not in self._by_id}
        return {external.get(id_, id_): self._rewrite_initial(change, renamed) for id_, change in changes.items()}

    def _substitute_fixed(self, change: Expr) -> Expr:
        return change if change.is_Number else substitute_symbols(change, self._fixed)


def _is_simulated(equation: CutEquation, states: Collection[str]) -> bool:
    """Return whether `equation` has only states in `state_set`, whose noise-free values then replace the series."""
    return equation.observable is not None and all(state in states for state in equation.weights)


def _name_constant(id_: str, equation: CutEquation) -> str:
    return f"{id_} of {equation.id}"


def _name_steady_input(equation: CutEquation) -> str:
    return f"resting({equation.id})"
