"""Protocols and measured inputs, expanded into the periods, events and model inputs that the engines run.

An action at a numeric time becomes a period, and so a row of the plan's tables. An action whose time or duration is a
formula becomes an event, whose sensitivities include the shift of its time. Experiments share those events.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Action, Experiment, Period, add_times
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.initial_values import get_initial_value_target
from sbml_estimate.model.model import TIME, Event, Expr, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.model.operators import ZERO, make_number, to_float
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.problem import Problem

Changes = dict[str, Expr]


def list_measured_inputs(problem: Problem) -> list[str]:
    """Return the constants of the model that the experiments' curves replace."""
    return list({id_: None for e in problem.experiments for id_ in e.inputs if id_ in problem.model.initial})


def has_protocols(problem: Problem) -> bool:
    """Return whether any experiment has actions or measured inputs."""
    return any(experiment.actions for experiment in problem.experiments) or bool(list_measured_inputs(problem))


def list_action_formulas(experiments: Iterable[Experiment]) -> set[Expr]:
    """Return the times, values, durations and factors that are not numbers."""
    parts = (part for e in experiments for a in e.actions for part in (a.time, a.value, a.duration, a.factor))
    return {part for part in parts if not part.is_Number}


def list_action_times(
    problem: Problem, experiment: Experiment, estimates: Mapping[str, float]
) -> list[tuple[float, float, str]]:
    """Return the sorted (time, duration, target) of each repetition of the actions, at the linear `estimates`."""
    model, start = problem.model, get_start_time(experiment)
    values = {**problem.fixed, **{p.id: estimates.get(p.id, p.value) for p in problem.parameters}, TIME.name: start}
    values |= {p.target: values[p.id] for p in problem.parameters if p.target is not None}
    definitions = {id_: formula for id_, formula in {**model.rules, **model.initial}.items() if id_ not in values}
    definitions |= next((period.changes for period in experiment.periods if period.start == start), {})

    def evaluate(formula: Expr) -> float:
        formula = _unwrap_initial_values(formula)
        for id_ in sort_definitions(definitions, list_symbols(formula)):
            values[id_] = evaluate_formula(definitions[id_], values)
        return evaluate_formula(formula, values)

    entries = []
    for action in experiment.actions:
        duration = evaluate(action.duration)
        entries += [(max(t, start), duration, action.target) for t in action.list_start_times(evaluate(action.time))]
    return sorted(entries)


def _unwrap_initial_values(formula: Expr) -> Expr:
    targets = {Symbol(id_): Symbol(get_initial_value_target(id_) or id_) for id_ in list_symbols(formula)}
    return substitute_symbols(formula, targets)


def check_ties(problem: Problem) -> None:
    """Refuse a tie that a protocol or an input would break during an experiment."""
    changed_ids = {id_ for e in problem.experiments for id_ in (*e.inputs, *(action.target for action in e.actions))}
    for tie in problem.ties:
        for id_ in list_symbols(tie.formula) if tie.target in problem.model.constants else ():
            if id_ in changed_ids and id_ not in problem.model.rates:
                raise InputError(
                    f"fix {tie.name} = {tie.text}: a protocol or an input changes {id_}, and a tie holds only at the "
                    "start. Make it an assignment rule of the model, or set both in the protocol."
                )


def substitute_settings(experiment: Experiment) -> list[Action]:
    """Return the actions with the numbers that `experiment` sets at its start, so that such times need no event."""
    start = get_start_time(experiment)
    changes = next((period.changes for period in experiment.periods if period.start == start), {})
    numbers = {Symbol(id_): value for id_, value in changes.items() if value.is_Number}
    actions = []
    for action in experiment.actions:
        result = action.map_formulas(lambda formula: substitute_symbols(formula, numbers)) if numbers else action
        is_valid = (
            not (to_float(result.time) < start or to_float(result.duration) < 0) if result.has_numeric_times else True
        )
        actions.append(result if is_valid else action)
    return actions


def expand_protocols(problem: Problem) -> Problem:
    """Return an equivalent problem without actions, and whose only curves are those of `Model.inputs`."""
    return _ProtocolExpander(problem).build_problem() if has_protocols(problem) else problem


def _build_infusion_rate(action: Action) -> Expr:
    """Return the rate, which is NaN and so fails the simulation unless the duration is positive."""
    rate = action.value / action.duration
    return (
        rate if action.duration.is_Number else symengine.Piecewise((rate, action.duration > 0), (symengine.nan, True))
    )


class _ProtocolExpander:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._model = problem, problem.model
        self._initial, self._rates = dict(problem.model.initial), dict(problem.model.rates)
        self._events: list[Event] = []
        self._event_names: dict[Hashable, str] = {}
        self._infusions: dict[tuple[str, Expr], str] = {}
        inputs = list_measured_inputs(problem)
        self._step_inputs = [id_ for id_ in inputs if all(len(e.inputs[id_].c) == 1 for e in problem.experiments)]
        self._curve_inputs = [id_ for id_ in inputs if id_ not in self._step_inputs]
        actions = [action for experiment in problem.experiments for action in experiment.actions]
        self._targets = {action.target for action in actions}
        # Only a state carries its value from one change to the next, or can be assigned by an event.
        stateful = {action.target: None for action in actions if action.kind == "add" or not action.has_numeric_times}
        self._new_states = [id_ for id_ in stateful if id_ not in self._rates]
        self._rates |= dict.fromkeys(self._new_states, ZERO)

    def build_problem(self) -> Problem:
        experiments = tuple(map(self._expand_experiment, self._problem.experiments))
        model = replace(
            self._model,
            initial={id_: value for id_, value in self._initial.items() if id_ not in self._curve_inputs},
            rates=self._rates,
            events=(*self._model.events, *self._events),
            inputs=(*self._model.inputs, *self._curve_inputs),
            sbml=None,
        )
        return replace(self._problem, model=model, experiments=experiments)

    def _expand_experiment(self, experiment: Experiment) -> Experiment:
        start = get_start_time(experiment)
        timeline: dict[float, Changes] = defaultdict(dict)
        actions = [self._bind_constants(action) for action in substitute_settings(experiment)]
        for id_ in self._step_inputs:
            curve = experiment.inputs[id_]
            for index in 1 + np.flatnonzero((np.diff(curve.c[0]) != 0) & (curve.x[1:-1] > start)):
                timeline[float(curve.x[index])][id_] = make_number(curve.c[0, index])
        self._add_numeric_actions([action for action in actions if action.has_numeric_times], timeline)
        if changes := self._add_event_actions(actions):
            timeline[start] |= changes
        periods = [*self._initialize_periods(experiment, start), *(Period(*entry) for entry in timeline.items())]
        return replace(
            experiment,
            periods=tuple(sorted(periods, key=lambda period: period.start)),
            inputs={id_: curve for id_, curve in experiment.inputs.items() if id_ not in self._step_inputs},
            actions=(),
        )

    def _initialize_periods(self, experiment: Experiment, start: float) -> Iterator[Period]:
        """Yield the experiment's own periods, with the step inputs and new states set wherever constants are."""
        inputs = {id_: make_number(experiment.evaluate_input(id_, start)) for id_ in self._step_inputs}
        for index, period in enumerate(experiment.periods):
            defaults = inputs if index == 0 or period.resets_constants else {}
            if index and period.resets_constants:
                defaults = defaults | {id_: self._get_default_formula(id_) for id_ in self._new_states}
            yield replace(period, changes={**defaults, **period.changes})
        if experiment.periods[-1].start == -math.inf:
            yield Period(start)

    def _get_default_formula(self, id_: str) -> Expr:
        """Return the formula of a constant in an experiment that does not set it."""
        parameter_id = next((p.id for p in self._problem.parameters if p.target == id_), None)
        return Symbol(parameter_id or id_) if parameter_id or id_ in self._problem.fixed else self._model.initial[id_]

    def _bind_constants(self, action: Action) -> Action:
        """Return `action` over copies of the model's values at the start, which no later change affects."""

        def bind_symbols(formula: Expr, ids: Iterable[str]) -> Expr:
            copies = {}
            for id_ in ids:
                if (source := get_initial_value_target(id_) or id_) in self._model:
                    self._initial[f"start({source})"] = Symbol(source)
                    copies[Symbol(id_)] = Symbol(f"start({source})")
            return substitute_symbols(formula, copies)

        if action.has_numeric_times and action.value.is_Number and action.factor.is_Number:
            return action
        factor = self._model.inline_rules(action.factor)
        constants = (id_ for id_ in list_symbols(factor) if id_ not in self._rates and id_ not in self._targets)
        action = action.map_formulas(lambda formula: bind_symbols(formula, list_symbols(formula)))
        return replace(action, factor=bind_symbols(factor, constants))

    def _add_numeric_actions(self, actions: Iterable[Action], timeline: dict[float, Changes]) -> None:
        rate_steps: dict[str, list[tuple[float, Expr, int]]] = defaultdict(list)
        for action in actions:
            target, duration, value = action.target, to_float(action.duration), action.value * action.factor
            for time in action.list_start_times(to_float(action.time)):
                if duration:
                    end = add_times(time, duration)
                    rate = action.value / make_number(end - time)
                    rate_steps[self._get_infusion_id(action)] += [(time, rate, 1), (end, rate, -1)]
                else:
                    changes = timeline[time]
                    changes[target] = value if action.kind == "set" else changes.get(target, Symbol(target)) + value
        for id_, steps in rate_steps.items():
            # The sum is formed again at each step, so that it is exactly zero after the last infusion.
            running = Counter[Expr]()
            for time, rate, increment in sorted(steps, key=lambda step: step[0]):
                running += Counter({rate: increment})
                timeline[time][id_] = symengine.Add(*(count * rate for rate, count in running.items()))

    def _get_infusion_id(self, action: Action) -> str:
        """Return the constant that holds the total rate of the infusions into the target of `action`."""
        key = action.target, action.factor
        if key not in self._infusions:
            id_ = self._infusions[key] = f"infusion({len(self._infusions)})"
            self._initial[id_] = ZERO
            self._rates[action.target] += Symbol(id_) * action.factor
        return self._infusions[key]

    def _add_event_actions(self, actions: Iterable[Action]) -> Changes:
        """Add the events of the actions with formulas for times. Return the changes that set their constants."""
        changes: Changes = {}
        use_counts = Counter[Hashable]()
        for order, action in enumerate(action for action in actions if not action.has_numeric_times):
            is_infusion = action.duration != ZERO
            key = action.target, action.factor, action.kind, is_infusion, action.count > 1
            use_counts[key] += 1
            name = self._event_names.setdefault((key, use_counts[key]), f"action {len(self._event_names) + 1}")
            constants = {
                "time": action.time,
                "value": _build_infusion_rate(action) if is_infusion else action.value,
                "interval": make_number(action.interval),
                "count": make_number(action.count),
                "priority": make_number(-order),
            } | ({"end": action.time + action.duration} if is_infusion else {})
            changes |= {f"{field}({name})": formula for field, formula in constants.items()}
            if f"time({name})" not in self._initial:
                self._initial |= {f"{field}({name})": ZERO for field in constants}
                self._add_events(name, action)
        return changes

    def _add_events(self, name: str, action: Action) -> None:
        time, end, value, interval, count, priority, started, ended = (
            Symbol(f"{field}({name})")
            for field in ("time", "end", "value", "interval", "count", "priority", "started", "ended")
        )

        def count_repetitions(counter: Expr, first_time: Expr, assignments: Changes) -> Expr:
            """Add an event that makes `assignments`. Return the number of repetitions since `first_time`."""
            # Without repeats, the trigger reads only constants, and the model gains no state.
            index = counter if action.count > 1 else ZERO
            trigger = symengine.And(symengine.Le(first_time + index * interval, TIME), index + 0.5 < count)
            if action.count > 1:
                self._initial[counter.name] = self._rates[counter.name] = ZERO
                assignments = assignments | {counter.name: counter + 1}
            if assignments:
                self._events.append(
                    Event(
                        counter.name,
                        trigger,
                        assignments,
                        initial_value=False,
                        use_values_from_trigger_time=False,
                        priority=priority,
                    )
                )
            return counter if action.count > 1 else symengine.Piecewise((1, trigger), (0, True))

        if action.duration == ZERO:
            base = ZERO if action.kind == "set" else Symbol(action.target)
            count_repetitions(started, time, {action.target: base + value * action.factor})
        else:
            running_count = count_repetitions(started, time, {}) - count_repetitions(ended, end, {})
            self._rates[action.target] += running_count * value * action.factor
