"""Events on libRoadRunner that have delays or priorities, or are many, from a queue that is kept here.

libRoadRunner's own queue survives a reset, is filled when a model loads, cannot be copied to the next period, and
breaks ties by a generator that is never reset. So it only locates the times at which triggers change. It cannot return
at such a time, so one event records the time and sets every rate to zero for the rest of the call.

libRoadRunner tests every trigger at every step. It is therefore not given those of scheduled events, whose times are
known at the start of a segment.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import symengine

from sbml_estimate.engine import status
from sbml_estimate.engine.discontinuities.event_order import MAX_CASCADE_LENGTH, compute_tie_breaker
from sbml_estimate.engine.discontinuities.modes import MAX_SWITCHES
from sbml_estimate.engine.roadrunner.loaded_model import LoadedModel, SolverError
from sbml_estimate.limits import MAX_PENDING_EVENTS
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel
from sbml_estimate.model.operators import ONE, ZERO

_HALTED, _HALT_TIME = "halted()", "halt_time()"
_MIN_SCHEDULED_EVENTS = 30
_ROOT_TOLERANCE = 1e-13  # Above the error of CVODE's roots, relative to the times of the call.


@dataclass(frozen=True)
class Execution:
    """A pending execution of the event with index `event`. `values` is None until they are computed."""

    event: int
    due_time: float
    sequence_number: int
    values: np.ndarray | None


@dataclass(frozen=True)
class QueueSnapshot:
    executions: tuple[Execution, ...] = ()
    sequence_number: int = 0
    triggers: np.ndarray | None = None


def find_scheduled_events(model: OdeModel) -> list[int]:
    """Return the indices of the events that are triggered by `time >= t` or `time > t` for a constant t, if many."""
    varying = {TIME.name, *model.rates, *model.inputs}
    indices = [
        index
        for index, event in enumerate(model.events)
        if isinstance(event.trigger, symengine.LessThan | symengine.StrictLessThan)
        and event.trigger.args[1] == TIME
        and varying.isdisjoint(model.list_reads(event.trigger.args[:1]))
    ]
    return indices if len(indices) >= _MIN_SCHEDULED_EVENTS else []


def needs_queue(model: OdeModel, scheduled: Sequence[int]) -> bool:
    return bool(scheduled) or any(event.delay is not None or event.priority is not None for event in model.events)


def _list_formulas(event: Event) -> list[Expr]:
    """Return an event's delay, priority and assigned values, in that order."""
    return [*(ZERO if part is None else part for part in (event.delay, event.priority)), *event.assignments.values()]


def _replace_events(
    model: OdeModel, rule_ids: Mapping[Expr, str], triggers: Sequence[str], previous_triggers: Sequence[str]
) -> OdeModel:
    """Return `model` with its events replaced by one that halts it where a trigger differs from its previous value."""
    model = replace(
        model,
        initial={**model.initial, **dict.fromkeys([*previous_triggers, _HALTED, _HALT_TIME], ZERO)},
        rules={**model.rules, **{id_: formula for formula, id_ in rule_ids.items()}},
        events=(),
    )
    if not triggers:
        return model
    is_running = symengine.Symbol(_HALTED) < 0.5
    differences = [symengine.Symbol(a) - symengine.Symbol(b) for a, b in zip(triggers, previous_triggers, strict=True)]
    has_changed = symengine.Add(*(difference**2 for difference in differences)) > 0.5
    return replace(
        model,
        rates={
            id_: rate if rate == ZERO else symengine.Piecewise((rate, is_running), (0, True))
            for id_, rate in model.rates.items()
        },
        events=(Event("halt()", symengine.And(is_running, has_changed), {_HALTED: ONE, _HALT_TIME: TIME}),),
    )


class QueuedModel(LoadedModel):
    """A loaded model whose events are executed from Python. `triggers` are the rules of those not in `scheduled`."""

    def __init__(
        self,
        model: OdeModel,
        constants: Sequence[str],
        modes: Sequence[str],
        triggers: Sequence[str],
        scheduled: Sequence[int],
    ) -> None:
        previous_triggers = [f"previous({id_})" for id_ in triggers]
        formulas = [_list_formulas(event) for event in model.events]
        conditions = [model.events[index].trigger for index in scheduled]
        times = [condition.args[0] for condition in conditions]
        rule_ids = {formula: f"formula({k})" for k, formula in enumerate(dict.fromkeys(chain(times, *formulas)))}
        super().__init__(_replace_events(model, rule_ids, triggers, previous_triggers), constants, modes, triggers)
        self._events, self._has_events = model.events, False  # `advance` here deals with events at its end time.
        self._previous_indices = self._get_indices(previous_triggers)
        self._halt_indices = self._get_indices([_HALTED, _HALT_TIME])
        self._formula_indices = [self._get_indices(map(rule_ids.__getitem__, parts)) for parts in formulas]
        self._target_indices = [self._get_indices(event.assignments) for event in model.events]
        self._is_scheduled = np.isin(np.arange(len(model.events)), scheduled)
        self._time_indices = self._get_indices(map(rule_ids.__getitem__, times))
        self._is_strict = np.array([isinstance(condition, symengine.StrictLessThan) for condition in conditions], bool)
        self._initial_triggers = np.array([event.initial_value for event in model.events], bool)
        self.restore_queue(None)

    def restore_queue(self, snapshot: QueueSnapshot | None) -> None:
        """Start a segment with the pending executions and the triggers of its parent, or with the initial ones."""
        snapshot = snapshot or QueueSnapshot()
        self._executions, self._sequence_number = list(snapshot.executions), snapshot.sequence_number
        self._previous_triggers = self._initial_triggers if snapshot.triggers is None else snapshot.triggers
        self._halt_count, self._interval = 0, (0.0, 0.0)
        self._model.setGlobalParameterValues(self._halt_indices, np.zeros(2))
        times = self._model.getGlobalParameterValues(self._time_indices) if len(self._time_indices) else np.zeros(0)
        # The first time at which each scheduled trigger holds.
        self._trigger_times = np.fmin(np.where(self._is_strict, np.nextafter(times, math.inf), times), math.inf)
        self._sorted_trigger_times = [*sorted(self._trigger_times.tolist()), math.inf]

    def save_queue(self) -> QueueSnapshot:
        return QueueSnapshot(tuple(self._executions), self._sequence_number, self._evaluate_triggers(self.time))

    def read_triggers(self) -> tuple[bool, ...]:
        """Return no values for the next segment's SBML, since the snapshot holds them."""
        return ()

    def get_next_due_time(self) -> float:
        trigger_time = self._sorted_trigger_times[bisect.bisect_right(self._sorted_trigger_times, self.time)]
        return float(min([trigger_time, *(execution.due_time for execution in self._executions)]))

    def advance(self, time: float) -> None:
        while self.time < time:
            due_time = self.get_next_due_time()
            self._interval = self.time, min(time, due_time)
            super().advance(self._interval[1])
            if self._is_halted() or due_time <= self.time or self._has_trigger_changed(self.time):
                self.restart(np.zeros(0))

    def restart(self, modes: np.ndarray) -> None:
        is_halted, halt_time = self._model.getGlobalParameterValues(self._halt_indices)
        if is_halted:
            self.time = self._refine_root(min(float(halt_time), self.time))
            self._model.setGlobalParameterValues(self._halt_indices, np.zeros(2))
            self._halt_count += 1
            if self._halt_count > MAX_SWITCHES:
                raise SolverError(status.TOO_MANY_SWITCHES)
        self._set_model_time(self.time)
        self._execute_due_events()
        if len(self._previous_indices):
            previous_values = self._previous_triggers[~self._is_scheduled].astype(float)
            self._model.setGlobalParameterValues(self._previous_indices, previous_values)
        super().restart(modes)

    def _is_halted(self) -> bool:
        return bool(self._model.getGlobalParameterValues(self._halt_indices)[0])

    def _has_trigger_changed(self, time: float) -> bool:
        self._set_model_time(time)
        return bool((self._evaluate_triggers(time) != self._previous_triggers).any())

    def _evaluate_triggers(self, time: float) -> np.ndarray:
        """Return the value of every trigger. The loaded model must be at `time`."""
        triggers = np.empty(len(self._events), bool)
        triggers[self._is_scheduled] = self._trigger_times <= time
        triggers[~self._is_scheduled] = super().read_triggers()
        return triggers

    def _refine_root(self, high: float) -> float:
        """Bisect to the first float at which a trigger such as `time >= next_dose` changes, with the states fixed."""
        start, end = self._interval
        low = max(start, high - _ROOT_TOLERANCE * (abs(start) + abs(end)))
        if not self._has_trigger_changed(low):
            while low < (middle := low + 0.5 * (high - low)) < high:
                low, high = (low, middle) if self._has_trigger_changed(middle) else (middle, high)
        return high

    def _evaluate_formulas(self, event: int) -> tuple[float, float, np.ndarray]:
        """Return the event's delay, priority and assigned values."""
        values = self._model.getGlobalParameterValues(self._formula_indices[event])
        return float(values[0]), float(values[1]), values[2:]

    def _update_triggers(self) -> None:
        triggers = self._evaluate_triggers(self.time)
        for index in np.flatnonzero(triggers != self._previous_triggers).tolist():
            event = self._events[index]
            if triggers[index]:
                delay, _, values = self._evaluate_formulas(index)
                if not delay >= 0:
                    raise SolverError(status.INVALID_DELAY)
                if len(self._executions) == len(self._events) + MAX_PENDING_EVENTS:
                    raise SolverError(status.TOO_MANY_PENDING_EVENTS)
                captured = values if event.use_values_from_trigger_time else None
                self._executions.append(Execution(index, self.time + delay, self._sequence_number, captured))
                self._sequence_number += 1
            elif not event.persistent:
                self._executions = [execution for execution in self._executions if execution.event != index]
        self._previous_triggers = triggers

    def _compute_rank(self, execution: Execution) -> tuple[float, int, int]:
        has_priority = self._events[execution.event].priority is not None
        tie_breaker = compute_tie_breaker.py_func(execution.event, has_priority, execution.sequence_number)
        return self._evaluate_formulas(execution.event)[1], tie_breaker, -execution.sequence_number

    def _execute_due_events(self) -> None:
        for _ in range(MAX_CASCADE_LENGTH):
            self._update_triggers()
            due = [execution for execution in self._executions if execution.due_time <= self.time]
            if not due:
                return
            first = max(due, key=self._compute_rank)
            self._executions = [execution for execution in self._executions if execution is not first]
            values = self._evaluate_formulas(first.event)[2] if first.values is None else first.values
            if len(values):
                self._model.setGlobalParameterValues(self._target_indices[first.event], values)
        raise SolverError(status.TOO_MANY_SWITCHES)
