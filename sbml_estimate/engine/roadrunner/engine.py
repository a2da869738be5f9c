"""The libRoadRunner engine, which is the simulator of record. Its derivatives are central differences."""

from __future__ import annotations

import dataclasses
import functools
import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import symengine

from sbml_estimate.engine import status
from sbml_estimate.engine.deadline import DeadlineError, get_deadline
from sbml_estimate.engine.discontinuities.chatter import ChatterDetector
from sbml_estimate.engine.discontinuities.modes import HORIZON, MAX_SWITCHES
from sbml_estimate.engine.discontinuities.step_limits import TimeTerms
from sbml_estimate.engine.discontinuities.switches import extract_modes
from sbml_estimate.engine.evaluation import (
    ABSOLUTE_RATIO,
    ACCURATE,
    MAX_OVERSHOOT,
    MIN_STEADY_DURATION,
    compute_calls,
    scale_states,
)
from sbml_estimate.engine.evaluation_plan import Segment
from sbml_estimate.engine.jit import jit_entry
from sbml_estimate.engine.numba_types import WIDTH, allocate_aligned, get_pointer, pad_to_lanes
from sbml_estimate.engine.parallel import NativeCallback
from sbml_estimate.engine.program import Program, describe_failure
from sbml_estimate.engine.protocol import EngineCapabilities
from sbml_estimate.engine.roadrunner.events import QueuedModel, find_scheduled_events, needs_queue
from sbml_estimate.engine.roadrunner.inputs import InputTable, list_input_constants, remove_inputs, replace_inputs
from sbml_estimate.engine.roadrunner.loaded_model import LoadedModel, SolverError, suppress_log
from sbml_estimate.engine.roadrunner.sbml import clamp_power_bases
from sbml_estimate.engine.roadrunner.timed_modes import TimedModes
from sbml_estimate.model.model import OdeModel

_RETRY_FACTORS = (1e-4, 1e4)
"""Of the absolute tolerances, when a failed segment is tried again. Smaller ones help where a state has overshot zero,
or CVODE has met a sharp front with too long a step. Larger ones help where they were below the rounding error of the
finite-difference Jacobian, as for a rare species that reacts quickly with an abundant one."""
# A segment is tested for chatter after this many steps between two outputs, or this many crossings of conditions.
_CHATTER_CHECK_STEPS, _CHATTER_CHECK_CROSSINGS = 10_000, 200

_idle_models: deque[tuple[tuple[Any, ...], LoadedModel]] = deque(maxlen=2)
"""Those of discarded workspaces, by key. A fit loads its model once for the score and the report's curves."""


class RoadRunnerEngine:
    """Runs the model in libRoadRunner as explicit ODEs, with each timed switch as a constant that it sets."""

    capabilities = EngineCapabilities(has_exact_derivatives=False, relative_cost=50)

    def __init__(self, program: Program) -> None:
        self.program, plan, model = program, program.plan, program.plan.model
        self.chatter, self.scheduled_events = ChatterDetector(plan), find_scheduled_events(model)
        self.needs_queue, scheduled = needs_queue(model, self.scheduled_events), set(self.scheduled_events)
        unscheduled = {k: event for k, event in enumerate(model.events) if k not in scheduled}
        # The integrator restarts at every knot of an input, so the inputs' extrema need not limit its steps.
        limited_plan = remove_inputs(plan)
        self.time_terms = TimeTerms(limited_plan)
        self.limited_segments = dict(zip(plan.segments, limited_plan.segments, strict=True))
        self.input_constants = list_input_constants(model)
        self.input_tables = {segment: InputTable(model, segment) for segment in plan.segments if model.inputs}
        unscheduled_model = dataclasses.replace(model, events=tuple(unscheduled.values()))
        self.timed_modes = TimedModes(extract_modes(unscheduled_model, timed_only=True), plan.constants)
        mode_model, self.modes = self.timed_modes.model, self.timed_modes.ids
        trigger_values = {f"holds({k})": symengine.Piecewise((1, e.trigger), (0, True)) for k, e in unscheduled.items()}
        self.triggers = list(trigger_values)
        events = [(e.trigger, e.delay, e.priority, *e.assignments.values()) for e in model.events]
        formulas = [*mode_model.rates.values(), *(part for parts in events for part in parts if part is not None)]
        rule_ids = OdeModel("", {}, {}, mode_model.rules).list_rules(formulas)
        self.odes = OdeModel(
            "odes",
            dict.fromkeys([*model.states, *plan.constants, *self.modes], symengine.RealDouble(1.0)),
            mode_model.rates,
            {id_: mode_model.rules[id_] for id_ in rule_ids} | trigger_values,
            model.events,
            model.inputs,
        )
        self.sources = {
            segment: np.array([segment.sources[id_] for id_ in (*model.states, *plan.constants)], np.int64)
            for segment in plan.segments
        }
        state_indices = {id_: k for k, id_ in enumerate(model.states)}
        self.outputs = {
            segment: [
                (t, [state_indices[id_] for id_ in states], list(states.values()))
                for t, states in segment.list_outputs()
            ]
            for segment in plan.segments
        }

    def load_model(self, trigger_values: tuple[bool, ...], clamp_width: float) -> LoadedModel:
        """Return a new loaded model, whose triggers have `trigger_values` before the start."""
        pairs = zip(self.odes.events, trigger_values, strict=True)
        events = tuple(dataclasses.replace(event, initial_value=value) for event, value in pairs)
        model = replace_inputs(dataclasses.replace(self.odes, events=events))
        model = clamp_power_bases(model, clamp_width) if clamp_width else model
        arguments = model, self.program.plan.constants, self.modes, self.triggers
        return QueuedModel(*arguments, self.scheduled_events) if self.needs_queue else LoadedModel(*arguments)

    def create_workspace(self) -> RoadRunnerWorkspace:
        return RoadRunnerWorkspace(self)


class RoadRunnerWorkspace:
    def __init__(self, engine: RoadRunnerEngine) -> None:
        self._engine, self._plan = engine, engine.program.plan
        self.evaluation = evaluation = engine.program.create_evaluation()
        self._loaded: dict[Any, LoadedModel] = {}
        weakref.finalize(self, _release_models, engine.odes, self._loaded).atexit = False
        self._last_triggers: dict[Segment, tuple[bool, ...]] = {}
        self._last_queues: dict[Segment | None, Any] = {}
        self._chatter_message: str | None = None
        self._differentiated = False
        self._failure: tuple[Segment, float, np.ndarray] | None = None
        self._modes = engine.timed_modes.create_state()
        if criterion := engine.program.steady_state_criterion:
            self._is_steady = criterion.bind_test(evaluation.memory)
        functions = (
            RoadRunnerWorkspace._run_plan,
            RoadRunnerWorkspace._compute_tangents,
            RoadRunnerWorkspace._compute_adjoint,
        )
        self._callbacks = [NativeCallback(function, self) for function in functions]
        evaluation.run, evaluation.tangents, evaluation.adjoint = (callback.address for callback in self._callbacks)
        evaluation.jacobian = allocate_aligned(0)

    def allocate_jacobian(self) -> None:
        evaluation = self.evaluation
        if not evaluation.jacobian.size:
            evaluation.jacobian = allocate_aligned(
                pad_to_lanes(evaluation.n_parameters) // WIDTH, evaluation.output_count, WIDTH
            )

    def multiply_gram_matrix(self, weights: np.ndarray, direction: np.ndarray) -> np.ndarray:
        self._compute_tangents()
        evaluation, columns = self.evaluation, np.zeros(pad_to_lanes(len(direction)))
        columns[: len(direction)] = direction[evaluation.columns]
        evaluation.cotangents[:-1] = weights * np.einsum("bwl,bl->w", evaluation.jacobian, columns.reshape(-1, WIDTH))
        self._compute_adjoint()
        return np.array(evaluation.gradient[: len(direction)])

    def describe_failure(self, outcome: int) -> str:
        for callback in self._callbacks:
            callback.raise_error()
        assert self._failure is not None
        segment, time, drift = self._failure
        return self._chatter_message or describe_failure(self._plan, segment, time, outcome, drift)

    def _run_plan(self) -> int:
        self._differentiated = False
        return self._fill_memory(-1)

    def _fill_memory(self, changed: int) -> int:
        """Fill the memory. `changed` is a bit mask of the parameters that differ from the memory's last state."""
        evaluation, call_index = self.evaluation, 0
        for segment in self._plan.segments:
            compute_calls(evaluation, call_index, segment.calls_before)
            call_index = segment.calls_before
            if changed < 0 or segment.dependency_mask & changed:
                try:
                    with suppress_log():
                        outcome = self._run_segment(segment)
                except DeadlineError:
                    outcome = status.DEADLINE_EXPIRED
                if outcome != status.OK:
                    return outcome
        compute_calls(evaluation, call_index, evaluation.calls.count)
        return status.OK

    def _compute_tangents(self) -> int:
        if self._differentiated:
            return status.OK
        self.allocate_jacobian()
        evaluation, memory = self.evaluation, self.evaluation.memory
        centre, tolerance = memory.copy(), evaluation.tolerance
        triggers, queues = self._last_triggers.copy(), self._last_queues.copy()
        # Differences magnify the integrator's error, so it runs more tightly for them.
        evaluation.tolerance = max(1e-2 * tolerance, 1e-12)
        relative_step = 0.3 * evaluation.tolerance ** (1 / 3)
        for column, slot in enumerate(evaluation.columns.tolist()):
            points = []
            for change in (relative_step * evaluation.sizes[slot], -relative_step * evaluation.sizes[slot]):
                memory[slot] += change
                solved = (
                    self._fill_memory(1 << slot) == status.OK and np.isfinite(memory[evaluation.output_slots]).all()
                )
                points.append((memory[slot], memory[evaluation.output_slots]) if solved else None)
                memory[:] = centre
                self._last_triggers, self._last_queues = triggers.copy(), queues.copy()
            (high, upper_outputs), (low, lower_outputs) = (
                point or (centre[slot], centre[evaluation.output_slots]) for point in points
            )
            slope = evaluation.slopes[slot] / (high - low) if high != low else math.nan
            evaluation.jacobian[column // WIDTH, :, column % WIDTH] = (upper_outputs - lower_outputs) * slope
        evaluation.tolerance, self._differentiated = tolerance, True
        if get_deadline().has_expired():  # An interrupted run would have left a one-sided difference.
            evaluation.jacobian[:], self._differentiated = math.nan, False
            return status.DEADLINE_EXPIRED
        return status.OK

    def _compute_adjoint(self) -> int:
        self._compute_tangents()
        evaluation = self.evaluation
        sums = np.einsum("bwl,w->bl", evaluation.jacobian, evaluation.cotangents[:-1])
        evaluation.gradient[evaluation.columns] = sums.ravel()[: evaluation.n_parameters]
        return status.OK

    def _load_model(self, segment: Segment, clamp_width: float) -> LoadedModel:
        """The triggers' values before the start are part of the SBML, so each choice is loaded once."""
        engine, odes = self._engine, self._engine.odes
        trigger_values = segment.parent and self._last_triggers[segment.parent]
        key = trigger_values or tuple(e.initial_value for e in odes.events), clamp_width
        if key not in self._loaded:
            self._loaded[key] = _take_idle_model(odes, key) or engine.load_model(*key)
        return self._loaded[key]

    def _run_segment(self, segment: Segment) -> int:
        if not self._plan.model.states:
            self._last_triggers[segment] = ()
            return status.OK
        values, tolerance = self.evaluation.memory[self._engine.sources[segment]], self.evaluation.tolerance
        scales = np.empty(len(self._plan.model.states))
        _compute_scales(self.evaluation.memory[self._engine.sources[segment.root]], scales)
        integrate = functools.partial(self._integrate_segment, segment, values)
        if self._engine.chatter.conditions:
            max_steps = min(_CHATTER_CHECK_STEPS, self.evaluation.max_steps)
            outcome, peaks = integrate(scales, max_steps=max_steps, max_crossings=_CHATTER_CHECK_CROSSINGS)
        if not self._engine.chatter.conditions or (outcome != status.OK and not self._chatter_message):
            outcome, peaks = integrate(scales)
        initial_scales = scales
        for factor in _RETRY_FACTORS:
            if outcome == status.SOLVER_FAILED:
                max_overshoot = MAX_OVERSHOOT * ABSOLUTE_RATIO * tolerance * initial_scales.max()
                integrate = functools.partial(integrate, clamp_width=1e3 ** math.ceil(math.log(max_overshoot, 1e3)))
                outcome, peaks = integrate(scales := factor * initial_scales)
        is_small = (peaks < ABSOLUTE_RATIO * scales) & (peaks > 1e-25 * scales)
        if outcome != status.OK or tolerance > ACCURATE or not is_small.any():
            return outcome
        outcome, _ = integrate(np.where(is_small, peaks, scales), max_steps=20_000)
        # Small states may prove to be mere rounding noise, which no step size resolves.
        return outcome if outcome == status.OK else integrate(scales)[0]

    def _integrate_segment(
        self,
        segment: Segment,
        values: np.ndarray,
        scales: np.ndarray,
        max_steps: int | None = None,
        clamp_width: float = 0,
        max_crossings: int = MAX_SWITCHES,
    ) -> tuple[int, np.ndarray]:
        """Integrate a segment once. Return its status, and the largest magnitude of each state that was seen."""
        get_deadline().require_seconds()
        model, evaluation = self._load_model(segment, clamp_width), self.evaluation
        evaluation.operation_count += 2e5 + 3e3 * len(scales) ** 2 + 1e4 * len(segment.outputs)
        absolute = ABSOLUTE_RATIO * evaluation.tolerance * scales * evaluation.absolute_factors
        end = min(segment.last_time, HORIZON)
        model.find_step_limit = self._engine.time_terms.bind(self._engine.limited_segments[segment], values)
        model.reset(segment.start, values, evaluation.tolerance, absolute, max_steps or evaluation.max_steps, end)
        self._modes.set_constants(values[len(scales) :])
        model.set_crossing_budget(max_crossings)
        model.restore_queue(self._last_queues.get(segment.parent))
        self._chatter_message = None
        inputs = self._engine.input_tables.get(segment)
        drift, switches = np.zeros(len(scales)), iter(range(MAX_SWITCHES + (len(inputs) if inputs else 0)))
        try:
            switch = self._set_modes(model, inputs, end)
            for time, states, slots in self._engine.outputs[segment]:
                # An event that is due at the start of a child segment executes in that segment.
                time = math.nextafter(time, -math.inf) if time == segment.end != math.inf else time
                while switch <= time and switch < end:
                    if next(switches, None) is None:
                        raise SolverError(status.TOO_MANY_SWITCHES)
                    model.advance(switch)
                    switch = self._set_modes(model, inputs, end)
                if time < math.inf:
                    model.advance(time)
                else:
                    self._equilibrate(model, segment, absolute, drift)
                state_values = model.states
                if state_values.min() < 0:
                    overshot = -state_values < np.minimum(MAX_OVERSHOOT * absolute, evaluation.tolerance * model.peaks)
                    state_values = np.where(overshot, np.abs(state_values), state_values)
                evaluation.memory[slots] = state_values[states]
                evaluation.absolute_errors[slots] = (absolute * (model.peaks > 0))[states]
        except SolverError as error:
            self._failure = segment, model.time, drift
            if (chatter := self._engine.chatter).conditions:
                last_states = model.read_failure_states()
                self._chatter_message = chatter.describe_chatter(segment, evaluation.memory, model.time, last_states)
            if self._chatter_message:
                return status.TOO_MANY_SWITCHES, model.peaks
            return status.NO_STEADY_STATE if drift.any() else error.status, model.peaks
        self._last_triggers[segment] = model.read_triggers() if segment.end is not None else ()
        self._last_queues[segment] = model.save_queue()
        return status.OK, model.peaks

    def _set_modes(self, model: LoadedModel, inputs: InputTable | None, end: float) -> float:
        """Restart the model with the modes and inputs of its present time. Return the time until which they hold."""
        if inputs:
            coefficients, next_knot = inputs.get_piece(model.time)
            model.set_constants(self._engine.input_constants, coefficients)
            end = min(end, next_knot)
        values, until = self._modes.compute_values(model.time, end)
        model.restart(values)
        return until

    def _advance_decay(self, model: LoadedModel, time: float, zero_level: np.ndarray) -> None:
        """Advance to `time`, and set a state within `zero_level` to zero if integration error takes it below zero.

        A second-order decay would diverge from there.
        """
        start, states = model.time, model.states
        try:
            model.advance(time)
        except SolverError:
            if not (is_zero := (states != 0) & (np.abs(states) < zero_level)).any():
                raise
            model.time = start
            model.set_constants(self._plan.model.states, np.where(is_zero, 0.0, states))
            model.restart(np.zeros(0))
            model.advance(time)
        if (is_zero := (states > 0) & (model.states < 0) & (model.states > -zero_level)).any():
            model.set_constants(self._plan.model.states, np.where(is_zero, 0.0, model.states))
            model.restart(np.zeros(0))

    def _equilibrate(self, model: LoadedModel, segment: Segment, absolute: np.ndarray, drift: np.ndarray) -> None:
        start, tolerance = segment.start, self.evaluation.tolerance
        min_duration = MIN_STEADY_DURATION * max(1.0, tolerance / ACCURATE)
        model.advance(max(model.time, start + min_duration))
        while model.time < HORIZON:
            if model.get_next_due_time() < HORIZON:
                model.advance(max(model.get_next_due_time(), start + 2 * (model.time - start)))
                drift[:] = 1
                continue
            before = model.states
            zero_level = np.minimum(MAX_OVERSHOOT * absolute, tolerance * model.peaks)
            self._advance_decay(model, start + 2 * (model.time - start), zero_level)
            weights = 1 / (absolute + tolerance * np.abs(before))
            drift[:] = np.abs(model.states - before) * weights
            if np.sqrt(np.mean(drift**2)) < 1 and self._is_steady(segment, model.time, model.states, weights):
                drift[:] = 0
                if model.get_next_due_time() >= HORIZON:
                    return
        raise SolverError(status.NO_STEADY_STATE)


def _build_model_key(odes: OdeModel, variant: Any) -> tuple[Any, ...]:
    return variant, list(odes.initial), list(odes.rates.items()), odes.rules, odes.events, odes.inputs


def _release_models(odes: OdeModel, models: dict[Any, LoadedModel]) -> None:
    for variant, model in reversed(models.items()):
        model.find_step_limit = None
        _idle_models.append((_build_model_key(odes, variant), model))


def _take_idle_model(odes: OdeModel, variant: Any) -> LoadedModel | None:
    """Remove and return an idle model of `odes`. No lock is taken, since a finalizer may run at any allocation."""
    key = _build_model_key(odes, variant)
    with suppress(IndexError):
        for _ in range(len(_idle_models)):
            entry = _idle_models.popleft()
            if entry[0] == key:
                return entry[1]
            _idle_models.append(entry)
    return None


@jit_entry
def _compute_scales(values: np.ndarray, scales: np.ndarray) -> None:
    scale_states(get_pointer(values), len(scales), get_pointer(scales))
