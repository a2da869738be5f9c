"""Trackers: the states and events that record a trajectory function while any engine integrates the model.

An event records a value at the root of its trigger, so the engines' event location and event sensitivities apply.
Each tracker is idle unless its constant `enabled` is 1. A formula that is known before a pass, such as the result of
an earlier pass, reaches the tracker through an argument constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import symengine
from symengine import And, Le, Lt, Max, Min, Not, Symbol

from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.inputs import differentiate_curve
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel, list_symbols
from sbml_estimate.model.operators import ONE, ZERO, get_branches, get_operator_name
from sbml_estimate.model.trajectory_functions import EXTREMUM_FUNCTIONS, depends_on_time, list_trajectory_calls

RESOLUTION = 1e-9
"""Values of a curve are equal within this fraction of its magnitude. It keeps a plateau from firing without end."""

_FIRST, _LAST = symengine.RealDouble(1e300), symengine.RealDouble(-1e300)  # Priorities around the model's events.


@dataclass(frozen=True, eq=False)
class Tracker:
    """One integral, pair of extrema, crossing or sample. `tracker[name]` is the symbol of one of its states.

    Attributes:
        operands: Its formulas over the extended model.
        arguments: The formula of each argument constant that it or a dependency reads.
        dependencies: The trackers that must run in the same pass, including those of each dependency.
        depth: The number of passes that must precede its own.
    """

    index: int
    operands: tuple[Expr, ...]
    arguments: Mapping[str, Expr]
    dependencies: tuple[Tracker, ...]
    depth: int

    def __getitem__(self, name: str) -> Expr:
        return Symbol(f"{name}({self.index})")


def select_value(condition: Expr, if_true: Expr | float, if_false: Expr | float) -> Expr:
    return symengine.Piecewise((if_true, condition), (if_false, True))


def is_set(flag: Expr) -> Expr:
    return Lt(0.5, flag)


class TrackerBuilder:
    """Creates the trackers of trajectory functions, and the model that has them."""

    def __init__(self, model: OdeModel) -> None:
        self._model = model
        self._initial: dict[str, Expr] = {}
        self._rates: dict[str, Expr] = {}
        self._events: list[Event] = []
        self._condition_events: list[Event] = []
        self._extremum_trackers: list[Tracker] = []
        self._trackers: dict[tuple, Tracker] = {}
        self._argument_ids: dict[Expr, str] = {}
        self._slope_inputs: dict[str, str] = {}

    def list_trackers(self, formula: Expr) -> list[Tracker]:
        """Return the trackers that `formula` reads at any depth, and create those that are new."""
        trackers = []
        for call in list_trajectory_calls(formula):
            tracker = self.get_tracker(call)
            trackers += [] if tracker is None else [tracker]
            for operand in call.args if tracker is None else tracker.arguments.values():
                trackers += self.list_trackers(operand)
        return trackers

    def get_tracker(self, call: Expr) -> Tracker | None:
        """Return the tracker of `call`, or None if it reads the solution only at times that are known in advance."""
        name, function = get_operator_name(call), call.args[0]
        if name in EXTREMUM_FUNCTIONS:
            return self._get_extrema(function)
        if name == "integral":
            return self._get_or_create("integral", [function], [], self._add_integral)
        if name == "time_to":
            level = call.args[1]
            if depends_on_time(self._model, level):
                function, level = function - level, ZERO
            # A step ends at each extremum, so no step crosses the level twice.
            return self._get_or_create(
                "crossing", [function, level], [], self._add_crossing, self._get_extrema(function)
            )
        if name == "value_at" and (list_symbols(call.args[1]) or list_trajectory_calls(call.args[1])):
            return self._get_or_create("sample", [function], [call.args[1]], self._add_sample)
        return None

    def build_model(self) -> OdeModel:
        """Return the model with all trackers so far."""
        model, events = self._model, [*self._model.events, *self._condition_events]
        if not self._trackers:
            return model
        events += [*self._events, *self._build_jump_events(events)]
        return replace(
            model,
            initial={**model.initial, **self._initial},
            rates={**model.rates, **self._rates},
            events=tuple(events),
            inputs=(*model.inputs, *self._slope_inputs.values()),
            sbml=None,
        )

    def add_input_slopes(self, experiment: Experiment) -> Experiment:
        """Return `experiment` with the curves of the inputs that `build_model` adds."""
        slopes = {slope: differentiate_curve(experiment.inputs[id_]) for id_, slope in self._slope_inputs.items()}
        return replace(experiment, inputs={**experiment.inputs, **slopes})

    def _get_extrema(self, function: Expr) -> Tracker:
        return self._get_or_create("extrema", [function], [], self._add_extrema)

    def _get_or_create(
        self,
        kind: str,
        functions: list[Expr],
        constants: list[Expr],
        add_dynamics: Callable[[Tracker], Tracker],
        *required: Tracker,
    ) -> Tracker:
        """Return the tracker whose operands are `functions` of time, and then `constants` of a pass."""
        key = (kind, *functions, *constants)
        if key not in self._trackers:
            arguments: dict[str, Expr] = {}
            dependencies = list(required)
            operands = [self._rewrite_function(function, arguments, dependencies) for function in functions]
            operands += [value if value.is_Number else self._add_argument(value, arguments) for value in constants]
            dependencies += [inner for dependency in dependencies for inner in dependency.dependencies]
            for dependency in dependencies:
                arguments |= dependency.arguments
            depths = [inner.depth for value in arguments.values() for inner in self.list_trackers(value)]
            depth = 1 + max(depths, default=0) if arguments else 0
            tracker = Tracker(len(self._trackers), tuple(operands), arguments, (*dict.fromkeys(dependencies),), depth)
            self._initial[tracker["enabled"].name] = ZERO
            self._trackers[key] = add_dynamics(tracker)
        return self._trackers[key]

    def _rewrite_function(self, function: Expr, arguments: dict[str, Expr], dependencies: list[Tracker]) -> Expr:
        """Return `function` over the extended model: an integral is a state, and any other foreign part an argument."""
        replacements = {}
        for call in list_trajectory_calls(function):
            if get_operator_name(call) == "integral" and (tracker := self.get_tracker(call)):
                dependencies.append(tracker)
                replacements[call] = tracker["integral"]
            else:
                replacements[call] = self._add_argument(call, arguments)
        function = function.xreplace(replacements)
        foreign = [Symbol(id_) for id_ in list_symbols(function) if id_ not in self._model and id_ not in self._initial]
        return function.xreplace({symbol: self._add_argument(symbol, arguments) for symbol in foreign})

    def _add_argument(self, formula: Expr, arguments: dict[str, Expr]) -> Expr:
        id_ = self._argument_ids.setdefault(formula, f"argument({len(self._argument_ids)})")
        arguments[id_], self._initial[id_] = formula, ONE
        return Symbol(id_)

    def _add_states(self, symbols: Iterable[Expr]) -> None:
        """Add states that start at 0, and that only events change."""
        for symbol in symbols:
            self._initial[symbol.name] = self._rates[symbol.name] = ZERO

    def _add_event(self, trigger: Expr, assignments: Mapping[Expr, Expr]) -> None:
        self._add_states(assignments)
        self._events.append(_build_event(f"record({len(self._events)})", trigger, assignments, _LAST))

    def _add_start_event(self, tracker: Tracker, assignments: Mapping[Expr, Expr]) -> None:
        self._add_event(is_set(tracker["enabled"] - tracker["started"]), {tracker["started"]: ONE, **assignments})

    def _add_integral(self, tracker: Tracker) -> Tracker:
        self._add_states([tracker["integral"]])
        self._rates[tracker["integral"].name] = select_value(is_set(tracker["enabled"]), tracker.operands[0], ZERO)
        return tracker

    def _add_sample(self, tracker: Tracker) -> Tracker:
        function, time = tracker.operands
        trigger = And(is_set(tracker["enabled"] - tracker["done"]), Le(time, TIME))
        self._add_event(trigger, {tracker["done"]: ONE, tracker["sample"]: function})
        return tracker

    def _add_crossing(self, tracker: Tracker) -> Tracker:
        function, level = tracker.operands
        self._add_start_event(tracker, {tracker["side"]: 1 - 2 * _build_step(function - level)})
        # One comparison with `Min` is one mode, so the integrator restarts only when the event fires.
        trigger = Le(0, Min(tracker["started"] - tracker["done"] - 0.5, tracker["side"] * (function - level)))
        self._add_event(trigger, {tracker["done"]: ONE, tracker["crossing_time"]: TIME})
        return tracker

    def _add_extrema(self, tracker: Tracker) -> Tracker:
        """Record the function at its start, and wherever its derivative changes sign or becomes 0."""
        function = self._hold_conditions(tracker, self._model.inline_rules(tracker.operands[0]))
        tracker = replace(tracker, operands=(function,))
        self._extremum_trackers.append(tracker)
        last, direction, slope = tracker["last_extremum"], tracker["direction"], self._differentiate(function)
        start_values = dict.fromkeys([last, tracker["max"], tracker["min"]], function)
        self._add_start_event(tracker, start_values | {direction: ONE, tracker["max_time"]: TIME})
        excursion = abs(function - last) - _build_margin(tracker) - 1e-300
        trigger = Le(0, Min(tracker["started"] - 0.5, excursion, -direction * slope))
        self._add_event(trigger, {last: function, direction: -direction, **_build_records(tracker)})
        return tracker

    def _hold_conditions(self, tracker: Tracker, formula: Expr) -> Expr:
        """Return `formula` with a state for each condition that varies, so that it jumps only at events."""
        if formula.is_Symbol or not depends_on_time(self._get_extended_model(), formula):
            return formula
        if isinstance(formula, symengine.sign):
            formula = symengine.Piecewise((1, Lt(0, formula.args[0])), (-1, Lt(formula.args[0], 0)), (0, True))
        if not isinstance(formula, symengine.Piecewise):
            return formula.func(*(self._hold_conditions(tracker, argument) for argument in formula.args))
        branches = []
        for value, condition in get_branches(formula):
            if depends_on_time(self._get_extended_model(), condition):
                flag = Symbol(f"condition({len(self._condition_events)})")
                self._add_states([flag])
                for new_value, trigger in (
                    (ONE, And(condition, is_set(tracker["enabled"] - flag))),
                    (ZERO, And(Not(condition), is_set(flag))),
                ):
                    self._condition_events.append(_build_event(f"{flag} = {new_value}", trigger, {flag: new_value}))
                condition = is_set(flag)
            branches.append((self._hold_conditions(tracker, value), condition))
        return symengine.Piecewise(*branches)

    def _get_extended_model(self) -> OdeModel:
        return replace(self._model, rates={**self._model.rates, **self._rates})

    def _differentiate(self, function: Expr) -> Expr:
        """Return the time derivative of `function` along the solution."""
        function, rates = _expand_kinks(function), {**self._model.rates, **self._rates, TIME.name: ONE}
        self._slope_inputs |= {id_: f"slope({id_})" for id_ in list_symbols(function) if id_ in self._model.inputs}
        rates |= {id_: Symbol(slope) for id_, slope in self._slope_inputs.items()}
        ids = [id_ for id_ in (*list_symbols(function), TIME.name) if rates.get(id_, ZERO) != ZERO]
        return symengine.Add(*(function.diff(Symbol(id_)) * rates[id_] for id_ in ids))

    def _build_jump_events(self, events: list[Event]) -> list[Event]:
        """Return events that record the extrema just before and just after each of `events` that affects them."""
        trackers, has_jumped = self._extremum_trackers, Symbol("has_jumped()")
        read_ids = {id_ for tracker in trackers for id_ in list_symbols(tracker.operands[0])}
        jumps = [event for event in events if read_ids.intersection(event.assignments)]
        if not jumps:
            return []
        self._add_states([has_jumped])
        records = {symbol: value for tracker in trackers for symbol, value in _build_records(tracker).items()}
        assignments = {symbol.name: value for symbol, value in (records | {has_jumped: ONE}).items()}
        before = [
            replace(
                e, id=f"before({e.id})", assignments=assignments, use_values_from_trigger_time=False, priority=_FIRST
            )
            for e in jumps
        ]
        return [*before, _build_event("after_jump()", is_set(has_jumped), records | {has_jumped: ZERO}, _LAST)]


def _build_event(id_: str, trigger: Expr, assignments: Mapping[Expr, Expr], priority: Expr | None = None) -> Event:
    """Return an event that tests its trigger and computes its values when its turn comes."""
    by_id = {symbol.name: value for symbol, value in assignments.items()}
    return Event(
        id_,
        trigger,
        by_id,
        initial_value=False,
        persistent=False,
        use_values_from_trigger_time=False,
        priority=priority,
    )


def _build_margin(tracker: Tracker) -> Expr:
    return RESOLUTION * (abs(tracker["max"]) + abs(tracker["min"]) + abs(tracker.operands[0]))


def _build_records(tracker: Tracker) -> dict[Expr, Expr]:
    """Return the assignments that update the extrema with the function's current value."""
    function, high, low = tracker.operands[0], tracker["max"], tracker["min"]
    is_higher = _build_step(function - high - _build_margin(tracker))
    updates = {
        high: Max(high, function),
        low: Min(low, function),
        tracker["max_time"]: is_higher * TIME + (1 - is_higher) * tracker["max_time"],
    }
    return {state: select_value(is_set(tracker["started"]), value, state) for state, value in updates.items()}


def _build_step(value: Expr) -> Expr:
    """Return 1 where `value` is positive, and else 0.

    libRoadRunner locates the roots of every `Piecewise`, and drops an event that closely follows two such roots.
    """
    return symengine.ceiling(Min(1, Max(0, value)))


def _expand_kinks(formula: Expr) -> Expr:
    """Return `formula` with `abs`, `min` and `max` as `Piecewise`, which SymEngine can differentiate."""
    replacements = {}
    for node in formula.atoms(symengine.Abs, symengine.Min, symengine.Max):
        operands = [_expand_kinks(operand) for operand in node.args]
        if isinstance(node, symengine.Abs):
            operands.append(-operands[0])
        sign = 1 if isinstance(node, symengine.Min) else -1
        replacements[node] = reduce(lambda a, b: select_value(Lt(sign * a, sign * b), a, b), operands)
    return formula.xreplace(replacements)
