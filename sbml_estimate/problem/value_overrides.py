"""Values that a user sets: how they apply to an experiment, and the refusal of those that cannot have an effect."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.initial_values import (
    build_initial_changes,
    find_initialized_species,
    follows_initial_formula,
    list_observed_ids,
)
from sbml_estimate.model.inputs import build_constant_curve
from sbml_estimate.model.model import Expr, OdeModel, list_symbols, substitute_symbols
from sbml_estimate.model.operators import to_float
from sbml_estimate.problem.group_copies import GroupCopies
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import list_action_formulas
from sbml_estimate.text_formatting import format_list


class DataFlow:
    """Liveness analysis: which values can reach a state, a species or an output, from the formulas alone."""

    def __init__(
        self,
        model: OdeModel,
        outputs: Iterable[Expr],
        overridden: Collection[str] = (),
        action_formulas: Iterable[Expr] = (),
    ) -> None:
        """`overridden` holds the ids whose formula in `model.initial` is replaced by a parameter or a fixed value."""
        self._action_ids = set(list_observed_ids(action_formulas))
        self._model, self._overridden = model, overridden
        self._outputs = {*list_observed_ids(outputs), *model.states, *model.species}
        self._formulas: dict[str, list[Expr]] = defaultdict(list)
        for id_, formula in (*model.rules.items(), *model.rates.items()):
            self._formulas[id_].append(formula)
        for event in model.events:
            timing = [formula for formula in (event.trigger, event.delay, event.priority) if formula is not None]
            for id_, value in event.assignments.items():
                self._formulas[id_] += [value, *timing]
        self._closures: dict[frozenset[str], frozenset[str]] = {}

    @classmethod
    def from_problem(cls, problem: Problem, outputs: Iterable[Expr] = ()) -> DataFlow:
        """Return the analysis with the problem's observables and noise formulas among the outputs."""
        observed = [formula for entry in problem.observables for formula in (entry.formula, entry.noise)]
        overridden = {*problem.fixed, *(p.target for p in problem.parameters if p.target is not None)}
        observed += problem.list_relation_formulas()
        return cls(problem.model, [*observed, *outputs], overridden, list_action_formulas(problem.experiments))

    def check_dynamic_effect(self, id_: str, error_context: str) -> None:
        """Refuse a change of `id_` during an experiment, unless a rate, an event or an output reads it."""
        if id_ not in self._outputs and id_ not in self._compute_closure(frozenset(self._outputs)):
            raise build_no_effect_error(self._model, id_, error_context, is_protocol=True)

    def find_live_ids(self, periods: Sequence[Period]) -> list[set[str]]:
        """Return, for each period, the ids whose value at its start is read."""
        live_ids: list[set[str]] = []
        carried: set[str] = set()
        for index, period in reversed(list(enumerate(periods))):
            is_observed = period.start != -math.inf
            live = set(
                self._compute_closure(frozenset(carried | self._outputs | self._action_ids if is_observed else carried))
            )
            if index == 0 or period.resets_constants:
                carried = {id_ for id_ in live if index and id_ in self._model.rates and id_ not in period.changes}
                live |= self._trace_initial_values(live - carried, period.changes)
            else:
                formulas = (period.changes.get(id_, Symbol(id_)) for id_ in live if id_ not in self._model.rules)
                carried = {source for formula in formulas for source in list_symbols(formula)}
            live_ids.append(live)
        return live_ids[::-1]

    def find_live_defaults(self, experiments: Iterable[Experiment]) -> set[str]:
        """Return the ids whose value in the model, or as a parameter, some experiment reads."""
        defaults: set[str] = set()
        for experiment in experiments:
            periods = experiment.periods
            for index, (period, live) in enumerate(zip(periods, self.find_live_ids(periods), strict=True)):
                defaults.update(source for value in period.changes.values() for source in list_symbols(value))
                if index == 0 or period.resets_constants:
                    defaults |= live.difference(period.changes, self._model.states if index else ())
            defaults.difference_update(experiment.inputs)
        return defaults

    def _compute_closure(self, roots: frozenset[str]) -> frozenset[str]:
        """Return `roots` and all that they read during a period, through rules, rates and events."""
        if roots not in self._closures:
            visited, stack = set(roots), list(roots)
            while stack:
                sources = {s.name for formula in self._formulas.get(stack.pop(), ()) for s in formula.free_symbols}
                stack += sources - visited
                visited |= sources
            self._closures[roots] = frozenset(visited)
        return self._closures[roots]

    def _trace_initial_values(self, roots: set[str], changes: Mapping[str, Expr]) -> set[str]:
        """Return the ids that are read to compute the starting values of `roots`."""
        model = self._model
        visited, stack = set(roots), [id_ for id_ in roots if id_ in model.initial]
        while stack:
            id_ = stack.pop()
            if id_ in changes and not follows_initial_formula(model, id_, changes):
                formula = changes[id_]
            elif id_ in changes or id_ not in self._overridden:
                formula = model.rules.get(id_, model.initial.get(id_))
            else:
                continue
            if formula is not None and not formula.is_Number:
                sources = set(list_symbols(formula)) - visited
                stack += sources
                visited |= sources
        return visited


def build_no_effect_error(
    model: OdeModel, id_: str, error_context: str, is_preequilibrated: bool = False, is_protocol: bool = False
) -> InputError:
    """Return the error for a value of `id_` that nothing reads."""
    states = [state for state in model.states if id_ in model.list_reads([model.initial[state]])]
    if states and is_protocol:
        reason = f"it only gives the initial value of {format_list(states)}. Change {states[0]} itself"
    elif states and is_preequilibrated:
        reason = (
            f"it only gives the initial value of {format_list(states)}, which is not computed again after the "
            f"pre-equilibration. Set {states[0]} itself (in a table, the column '{states[0]}_0')"
        )
    elif states:
        reason = (
            f"it only gives the initial value of {format_list(states)}, which is set directly. Set only one of them"
        )
    else:
        reason = "no rate, event or observed quantity depends on it there. Remove it, or correct the name"
    return InputError(f"{error_context}: the value of {id_} cannot have any effect: {reason}.")


def check_experiment_settings(problem: Problem, experiments: Sequence[Experiment], error_context: str) -> None:
    """Refuse a change without effect in the experiments that a user's tables describe.

    Args:
        experiments: The problem's experiments with the user's changes alone, before parameters were added to them.
    """
    if not any(period.changes for experiment in experiments for period in experiment.periods):
        return
    model, data_flow = problem.model, DataFlow.from_problem(problem)
    for requested, experiment in zip(experiments, problem.experiments, strict=True):
        periods, live_ids = requested.periods, data_flow.find_live_ids(experiment.periods)
        context = f"{error_context}, experiment {experiment.id!r}"
        for id_ in dict.fromkeys(id_ for period in periods for id_ in period.changes):
            # A constant that only the pre-equilibration sets returns to the model's value, which must apply too.
            values = [period.changes.get(id_, model.initial[id_]) for period in periods]
            live_values = [value for value, live in zip(values, live_ids, strict=True) if id_ in live]
            for index, (period, value) in enumerate(zip(periods, values, strict=True)):
                if value in live_values or (index == 0 and id_ not in period.changes):
                    continue
                if period.start == -math.inf:
                    raise build_no_effect_error(model, id_, f"{context}, pre-equilibration")
                raise build_no_effect_error(model, id_, f"{context}, from time {period.start:g}", index > 0)


def apply_settings(
    problem: Problem, base: Experiment, changes: Mapping[str, Expr], before: Mapping[str, Expr], error_context: str
) -> Experiment:
    """Return `base` with `changes` made where its measurements start, and `before` in its pre-equilibration.

    A constant that the fitted experiments hold throughout, such as a knock-out, changes in the pre-equilibration too.
    A PySB `Initial`'s parameter sets its species where it applies. A change without any effect is an `InputError`.
    """
    model = problem.model
    if inputs := [id_ for id_ in changes if id_ in base.inputs]:
        base = replace(
            base, inputs={**base.inputs, **{id_: build_constant_curve(to_float(changes[id_])) for id_ in inputs}}
        )
        changes = {id_: value for id_, value in changes.items() if id_ not in inputs}
    index = next((n for n, period in enumerate(base.periods) if period.start != -math.inf), len(base.periods))
    periods = [*base.periods, Period()] if index == len(base.periods) else list(base.periods)
    for id_ in before:
        if not index:
            raise InputError(f"{error_context}: {id_}_pre has no effect, as there is no pre-equilibration. Remove it.")
        if id_ in base.inputs:
            raise InputError(f"{error_context}: {id_} is a measured input, which has no {id_}_pre. Set {id_} alone.")
        if not (periods[index].resets_constants or id_ in changes or id_ in periods[index].changes):
            raise InputError(f"{error_context}: {id_}_pre would hold after the pre-equilibration. Set {id_} as well.")
    held = {id_: changes[id_] for id_ in changes if index and id_ not in before and _is_held_throughout(problem, id_)}
    if index:
        periods[0] = _update_period(problem, base.id, periods, 0, {**held, **before})
    applied = [*before, *(id_ for id_ in changes if id_ not in held)]
    # As in a table, a state that the pre-equilibration overrides returns to its initial value.
    states = [id_ for id_ in before if id_ in model.rates and id_ not in periods[index].changes]
    states += [id_ for id_ in find_initialized_species(model, applied) if index or id_ in periods[0].changes]
    periods[index] = _update_period(problem, base.id, periods, index, changes, states)
    live_ids = DataFlow.from_problem(problem, _find_reported_rules(model)).find_live_ids(periods)
    for id_ in before:
        if id_ not in live_ids[0]:
            raise build_no_effect_error(model, id_, f"{error_context}, pre-equilibration")
    for id_ in changes:
        if id_ not in live_ids[index] and not ((id_ in held or before.get(id_) == changes[id_]) and id_ in live_ids[0]):
            raise build_no_effect_error(model, id_, error_context, index > 0)
    return replace(base, periods=tuple(periods))


def _is_held_throughout(problem: Problem, id_: str) -> bool:
    """Return whether the experiments differ in the constant `id_`, and each keeps it from its pre-equilibration on.

    A value that all share may be the baseline of a stimulus that none of them applies.
    """
    values = []
    for first, *later in (experiment.periods for experiment in problem.experiments):
        if first.start == -math.inf and later:
            values.append(value := first.changes.get(id_, Symbol(id_)))
            if later[0].changes.get(id_, Symbol(id_) if later[0].resets_constants else value) != value:
                return False
    return id_ not in problem.model.rates and len(set(values)) > 1 and any(value.is_Number for value in values)


def _update_period(
    problem: Problem,
    experiment_id: str,
    periods: Sequence[Period],
    index: int,
    changes: Mapping[str, Expr],
    initialized_states: Sequence[str] = (),
) -> Period:
    """Return `periods[index]` with `changes`, the ties and initial values that follow, and `initialized_states`."""
    model, period = problem.model, periods[index]
    # An experiment of only the changes that all share lacks a state that each initializes from its own dose.
    period_changes = [e.periods[index].changes if index < len(e.periods) else {} for e in problem.experiments]
    states = [
        id_
        for id_ in model.states
        if follows_initial_formula(model, id_, period.changes)
        or (id_ not in period.changes and all(follows_initial_formula(model, id_, other) for other in period_changes))
    ]
    states += initialized_states
    merged = {**period.changes, **changes}
    settings = {Symbol(id_): value for id_, value in merged.items() if id_ not in model.rates}
    copies = GroupCopies(problem)
    ties = sorted(problem.ties, key=lambda tie: bool(tie.experiments))
    for tie in {tie.target: tie for tie in ties if experiment_id in (tie.experiments or [experiment_id])}.values():
        is_outdated = tie.target not in merged or not changes.keys().isdisjoint(list_symbols(tie.formula))
        is_applicable = index == 0 or model.rates.keys().isdisjoint([tie.target, *list_symbols(tie.formula)])
        if tie.target and tie.target not in changes and is_outdated and is_applicable:
            names = copies.find_copies(experiment_id, [tie.formula]) or {}
            renaming = {Symbol(name): Symbol(id_) for name, id_ in names.items()}
            merged[tie.target] = substitute_symbols(tie.formula, settings | renaming)
    merged |= build_initial_changes(model, (id_ for id_ in states if id_ not in changes), merged)
    return replace(period, changes=merged)


def check_default_values(problem: Problem, values: Mapping[str, float], error_context: str) -> None:
    """Refuse new values of the model's ids, as in `fix` or `evaluate`, that no experiment reads."""
    model = problem.model
    changed = [id_ for id_, value in values.items() if id_ in model.initial and not is_model_value(model, id_, value)]
    if not changed:
        return
    live_ids = DataFlow.from_problem(problem).find_live_defaults(problem.experiments)
    for id_ in changed:
        if id_ in problem.experiments[0].inputs:
            raise InputError(f"{error_context}: {id_} is a measured input, so this value has no effect.")
        if id_ in live_ids:
            continue
        for tie in (tie for tie in problem.ties if tie.target == id_ and not tie.experiments):
            raise InputError(f"{error_context}: {tie.name} is tied to {tie.text}. Set the values in that formula.")
        if all(id_ in experiment.periods[0].changes for experiment in problem.experiments):
            raise InputError(f"{error_context}: every experiment sets {id_} itself, so this value has no effect.")
        raise build_no_effect_error(model, id_, error_context)


def check_simulation_values(model: OdeModel, values: Mapping[str, float], outputs: Iterable[Expr]) -> None:
    """Refuse a new starting value that reaches no state, no rule that the model reports, and none of `outputs`."""
    changed = [id_ for id_, value in values.items() if not is_model_value(model, id_, value)]
    if not changed:
        return
    (live_ids,) = DataFlow(model, [*outputs, *_find_reported_rules(model)], values).find_live_ids([Period()])
    for id_ in changed:
        if id_ not in live_ids:
            raise build_no_effect_error(model, id_, "values")


def _find_reported_rules(model: OdeModel) -> list[Expr]:
    """Return the rules that may be selected as outputs: all but those that compute initial values."""
    initializing_rules = set(model.list_rules(model.initial.values()))
    return [Symbol(id_) for id_ in model.rules if id_ not in initializing_rules]


def is_model_value(model: OdeModel, id_: str, value: float) -> bool:
    """Return whether `value` merely repeats the number that the model gives to `id_`."""
    return bool(model.initial[id_].is_Number and to_float(model.initial[id_]) == value)
