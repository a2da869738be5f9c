"""Find the parameters that cannot affect the data, from the formulas alone.

The analysis is conservative: a reported parameter has no effect at any values. An unreported one may still cancel
algebraically, which the identifiability analysis after a fit detects.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.initial_values import list_observed_ids
from sbml_estimate.model.model import TIME, Expr, list_symbols, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import expand_protocols


def find_inactive_parameters(problem: Problem) -> tuple[str, ...]:
    """Return the parameters that no measurement, noise level, constraint or prior on a formula depends on."""
    problem = expand_protocols(problem)
    measured = [problem.experiments[index] for index in np.unique(problem.measurements.experiment)]
    active_ids = _DependencyTrace(problem, measured).find_active_ids()
    return tuple(parameter.id for parameter in problem.parameters if parameter.id not in active_ids)


def find_zero_rows(problem: Problem, formulas: Mapping[int, Expr]) -> np.ndarray:
    """Return a mask of the rows in which a formula is 0 at any parameter values. `formulas` is by observable index.

    The experiments are those of tables: they start at time 0, after an optional pre-equilibration.
    """
    rows = problem.measurements
    mask = np.zeros(len(rows), bool)
    problem = expand_protocols(problem) if formulas else problem
    # Only whether a change is zero matters, so a titration of many doses is analyzed once or twice.
    groups: dict[tuple, list[int]] = defaultdict(list)
    for index, experiment in enumerate(problem.experiments if formulas else ()):
        zero_flags = (frozenset((id_, _is_zero(v)) for id_, v in p.changes.items()) for p in experiment.periods)
        groups[tuple(zero_flags)].append(index)
    for indices in groups.values():
        experiment, in_group = problem.experiments[indices[0]], np.isin(rows.experiment, indices)
        traces = (
            (_DependencyTrace(problem, [experiment]), in_group),
            (_trace_start(problem, experiment), rows.time == 0),
        )
        for trace, in_scope in traces:
            observables = [index for index, formula in formulas.items() if trace.is_zero(formula)]
            mask |= in_group & in_scope & np.isin(rows.observable, observables)
    return mask


def _trace_start(problem: Problem, experiment: Experiment) -> _DependencyTrace:
    """Return the trace of an experiment's values at time 0, at which no rate has acted yet."""
    earlier = [period for period in experiment.periods if period.start == -np.inf]
    changes = {id_: v for period in experiment.periods if period.start == 0 for id_, v in period.changes.items()}
    model, carried = problem.model, {}
    if earlier:
        steady_state = _DependencyTrace(problem, [replace(experiment, periods=tuple(earlier))])
        carried = {id_: ZERO if steady_state.is_zero(Symbol(id_)) else ONE for id_ in model.states}
    events = tuple(event for event in model.events if not event.initial_value)  # No other event fires at the start.
    rules = {id_: _DependencyTrace.substitute_zeros(rule, {TIME: ZERO}) for id_, rule in model.rules.items()}
    static = replace(problem, model=replace(model, rates={}, events=events, rules=rules))
    return _DependencyTrace(static, [Experiment(experiment.id, (Period(0.0, {**carried, **changes}),))])


class _DependencyTrace:
    """Traces dependencies backwards from the measurements, in all experiments at once.

    A product with something that is zero throughout, such as an inhibitor that is never added, is not followed.
    """

    def __init__(self, problem: Problem, experiments: Sequence[Experiment]) -> None:
        self._problem, self._model = problem, problem.model
        self._estimated = {parameter.id for parameter in problem.parameters}
        self._changes: dict[str, set[Expr]] = defaultdict(set)
        always_set: set[str] | None = None
        for experiment in experiments:
            for period_index, period in enumerate(experiment.periods):
                for id_, change in period.changes.items():
                    self._changes[id_].add(change)
                if period_index == 0 or period.resets_constants:
                    always_set = set(period.changes) if always_set is None else always_set & period.changes.keys()
        self._always_set = always_set or set()
        self._targets: dict[str, list[str]] = defaultdict(list)
        for parameter in problem.parameters:
            if parameter.target is not None and parameter.target not in self._always_set:
                self._targets[parameter.target].append(parameter.id)
        self._triggers: dict[str, list[Expr]] = defaultdict(list)
        self._assignments: dict[str, list[Expr]] = defaultdict(list)
        for event in self._model.events:
            for id_, value in event.assignments.items():
                self._assignments[id_].append(value)
                self._triggers[id_] += [f for f in (event.trigger, event.delay, event.priority) if f is not None]
        self._zeros = self._find_zeros()

    def find_active_ids(self) -> set[str]:
        """Return the ids of the parameters that some measurement depends on."""
        measurements = self._problem.measurements
        observables = [self._problem.observables[index] for index in set(measurements.observable.tolist())]
        overrides = {value for row in measurements.overrides for value in row if not isinstance(value, float)}
        active_ids = self._collect_ids(overrides)
        observed = [formula for o in observables for formula in (o.formula, o.noise)]
        sources = list_observed_ids([*observed, *self._problem.list_relation_formulas()])
        active_ids.update(id_ for id_ in sources if id_ not in self._model)
        stack, visited = [*sources, *active_ids], set()
        while stack:
            id_ = stack.pop()
            if id_ in visited or id_ not in self._model or Symbol(id_) in self._zeros:
                continue
            visited.add(id_)
            changed_by = self._collect_ids(self._changes.get(id_, ()))
            sources = [
                name
                for formula in self._iter_formulas(id_)
                for name in list_symbols(self.substitute_zeros(formula, self._zeros))
            ]
            sources += self._collect_ids(self._triggers.get(id_, ()))
            active_ids.update(
                self._targets.get(id_, ()), changed_by, (name for name in sources if name not in self._model)
            )
            stack += [*sources, *(changed_by - self._estimated)]
        return active_ids

    def is_zero(self, formula: Expr) -> bool:
        """Return whether `formula` is 0 throughout the experiments."""
        return _is_zero(self.substitute_zeros(formula, self._zeros))

    def _iter_formulas(self, id_: str) -> Iterator[Expr]:
        """Return the model's formulas that give an id its value."""
        model = self._model
        yield from (formulas[id_] for formulas in (model.rules, model.rates) if id_ in formulas)
        yield from self._assignments.get(id_, ())
        replaced = id_ in self._always_set or id_ in self._targets or id_ in self._problem.fixed
        if id_ in model.initial and not replaced:
            yield model.initial[id_]

    def _find_zeros(self) -> dict[Expr, Expr]:
        """Return the largest set of ids whose formulas all vanish when all of them are zero."""
        model, fixed = self._model, self._problem.fixed
        candidates = [
            id_
            for id_ in (*model.initial, *model.rules)
            if id_ not in self._targets
            and (id_ in self._always_set or not fixed.get(id_))
            and all(map(_is_zero, self._changes.get(id_, ())))
            and not any(formula.is_Number and not _is_zero(formula) for formula in self._iter_formulas(id_))
        ]
        zeros = {Symbol(id_): symengine.Integer(0) for id_ in candidates}
        dependents = defaultdict(list)
        for id_ in candidates:
            for name in self._collect_ids(self._iter_formulas(id_)):
                dependents[name].append(id_)
        worklist = dict.fromkeys(candidates)
        while worklist:
            batch, worklist = worklist, {}
            for id_ in batch:
                vanishing = (_is_zero(self.substitute_zeros(formula, zeros)) for formula in self._iter_formulas(id_))
                if Symbol(id_) in zeros and not all(vanishing):
                    del zeros[Symbol(id_)]
                    worklist.update(dict.fromkeys(dependents[id_]))
        return zeros

    @staticmethod
    def substitute_zeros(formula: Expr, zeros: dict[Expr, Expr]) -> Expr:
        try:
            simplified = substitute_symbols(formula, zeros)
        except (RuntimeError, TypeError):  # SymEngine refuses to compare what a division by zero leaves.
            return formula
        numbers = () if simplified is formula else simplified.atoms(symengine.Number)
        return formula if any(number in (symengine.zoo, symengine.nan) for number in numbers) else simplified

    @staticmethod
    def _collect_ids(formulas: Iterable[Expr]) -> set[str]:
        return {id_ for formula in formulas for id_ in list_symbols(formula)}


def _is_zero(formula: Expr) -> bool:
    return bool(formula.is_Number and formula.is_zero)
