"""The integration of a plan's segments, from one mode change to the next."""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.calls import execute_calls, propagate_tangents
from sbml_estimate.engine.compiled.bdf import take_step
from sbml_estimate.engine.compiled.history import (
    begin_integration,
    interpolate_state,
    interpolate_vector,
    record_weights,
)
from sbml_estimate.engine.compiled.runner import Runner, gather_sources
from sbml_estimate.engine.compiled.stepper import (
    compute_squared_norm,
    set_time,
)
from sbml_estimate.engine.compiled.tape import (
    BEGIN,
    CUT,
    OUTPUT,
)
from sbml_estimate.engine.discontinuities.modes import HORIZON, find_changed_mode, find_next_switch
from sbml_estimate.engine.discontinuities.step_limits import find_step_limit
from sbml_estimate.engine.evaluation import (
    ABSOLUTE_RATIO,
    ACCURATE,
    MAX_OVERSHOOT,
    MIN_STEADY_DURATION,
    scale_states,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    call_address,
    offset_pointer,
)

# This many switches within this fraction of a segment's duration are a stall, as under chatter.
_STALL_SWITCHES, _STALL_FRACTION = 1000, 1e-7


@jit_inner
def _write_outputs(runner: Runner, until: float, inclusive: bool) -> bool:
    """Write the outputs that are due. Those at a steady state get the newest states."""
    stepper, outputs = runner.stepper, runner.schedule.outputs
    while runner.output < runner.schedule.output_bounds[runner.segment + 1]:
        time = outputs.times[runner.output]
        if time > until or (time == until and not inclusive):
            break
        for k in range(outputs.bounds[runner.output], outputs.bounds[runner.output + 1]):
            i = outputs.states[k]
            value = interpolate_state(stepper, time, i)
            overshot = 0.0 < -value < min(MAX_OVERSHOOT * stepper.absolute[i], stepper.tolerance * stepper.peaks[i])
            runner.evaluation.memory[outputs.slots[k]] = -value if overshot else value
            runner.evaluation.absolute_errors[outputs.slots[k]] = stepper.absolute[i] if stepper.peaks[i] else 0.0
            if stepper.tape.is_recording and runner.schedule.continued[runner.segment]:
                runner.tangent[outputs.slots[k]] = interpolate_state(stepper, time, stepper.system.n_padded + i)
        if stepper.tape.is_recording and not record_weights(stepper, float(OUTPUT), runner.output, time):
            return False
        runner.output += 1
    return True


@jit_inner
def _find_changed_mode_at_time(runner: Runner, time: float, first: int) -> int:
    """Put the solution at a time into the variables, and return the first mode from `first` that differs there."""
    stepper = runner.stepper
    interpolate_vector(stepper, time, 0, stepper.variables)
    set_time(stepper, time)
    return find_changed_mode(runner.events.modes, first, runner.events.modes.count)


@jit_inner
def _locate_mode_change(runner: Runner, stop: float) -> float:
    """Return the time of the first mode change within the last step, or NaN."""
    modes, low, high = runner.events.modes, runner.stepper.origin + runner.stepper.times[1], runner.stepper.now
    if modes.count > modes.timed and _find_changed_mode_at_time(runner, high, modes.timed) >= 0:
        for _ in range(56):
            middle = low + 0.5 * (high - low)
            if not low < middle < high:
                break
            if _find_changed_mode_at_time(runner, middle, modes.timed) >= 0:
                high = middle
            else:
                low = middle
        return high
    if high >= runner.events.queue.next_due_time:
        return high
    return high if modes.timed and high == stop and _find_changed_mode_at_time(runner, high, 0) >= 0 else math.nan


@jit_inner
def _is_steady(runner: Runner) -> bool:
    stepper = runner.stepper
    duration = max(
        stepper.now - runner.schedule.starts[runner.segment], MIN_STEADY_DURATION * stepper.tolerance / ACCURATE
    )
    if not (
        runner.schedule.outputs.times[runner.output] == math.inf
        and math.sqrt(compute_squared_norm(stepper, offset_pointer(stepper.differences, stepper.size))) * duration < 1.0
    ):
        return False
    arguments = runner.steady_state_test, runner.segment, stepper.now, duration, stepper.size - stepper.system.n_padded
    return runner.steady_state_function == 0 or call_address(runner.steady_state_function, arguments) != 0


@jit_inner
def _handle_mode_change(runner: Runner, mode: int) -> int:
    runner.events.mode = mode
    return call_address(runner.handle_discontinuity, (runner.events,)) if runner.handle_discontinuity else status.OK


@jit_inner
def advance_segment(runner: Runner) -> int:
    """Integrate from the variables until a mode changes, and handle that change, or until the outputs are all
    written.
    """
    stepper, last = runner.stepper, runner.schedule.output_bounds[runner.segment + 1]
    now, end = stepper.variables[stepper.system.time_index], runner.schedule.ends[runner.segment]
    begin_integration(stepper, now)
    if (
        stepper.tape.is_recording and not record_weights(stepper, float(BEGIN), runner.output, now)
    ) or not _write_outputs(runner, now, True):
        return status.OUT_OF_MEMORY
    stop = limit = now
    while runner.output < last:
        if stepper.now >= stop:
            stop = min(find_next_switch(runner.events.modes, stepper.now, end), runner.events.queue.next_due_time)
        if limit < stop and (stepper.step_count == 0 or stepper.now + 1.1 * stepper.h >= limit):
            set_time(stepper, stepper.now)
            limit = find_step_limit(
                runner.limiter, runner.segment, stepper.now, stop, stepper.h if stepper.step_count else 0.0
            )
        if runner.evaluation.deadline_flag[0]:
            return status.DEADLINE_EXPIRED
        runner.steps += 1
        outcome = take_step(stepper, limit) if runner.steps <= runner.evaluation.max_steps else status.TOO_MANY_STEPS
        if outcome != status.OK:
            return outcome
        change_time = _locate_mode_change(runner, stop)
        if change_time == change_time and not (change_time == end and runner.schedule.continued[runner.segment]):
            if not _write_outputs(runner, change_time, False) or (
                stepper.tape.is_recording and not record_weights(stepper, float(CUT), runner.output, change_time)
            ):
                return status.OUT_OF_MEMORY
            if stepper.tape.is_recording:
                interpolate_vector(stepper, change_time, stepper.system.n_padded, stepper.change)
            return _handle_mode_change(runner, _find_changed_mode_at_time(runner, change_time, 0))
        if not _write_outputs(runner, math.inf if stop == HORIZON and _is_steady(runner) else stepper.now, True):
            return status.OUT_OF_MEMORY
        if stepper.now >= HORIZON and runner.output < last:
            return status.NO_STEADY_STATE
    return status.OK


@jit_inner
def _integrate_segment(runner: Runner) -> int:
    """Integrate a segment once, with the absolute tolerances that `scales` gives."""
    stepper, system, events = runner.stepper, runner.stepper.system, runner.events
    schedule, segment = runner.schedule, runner.segment
    start, end = schedule.starts[segment], schedule.ends[segment]
    stepper.tape.used, runner.output, runner.steps = runner.tape_bounds[segment], schedule.output_bounds[segment], 0
    gather_sources(runner, segment, runner.evaluation.memory, system.n_constants, stepper.variables)
    gather_sources(runner, segment, runner.tangent, system.n_active, stepper.change)
    call_address(system.prepare, (stepper.variables, offset_pointer(stepper.variables, system.hoisted_offset)))
    factors = runner.evaluation.absolute_factors
    for i in range(system.n_padded):
        stepper.absolute[i] = (
            ABSOLUTE_RATIO * stepper.tolerance * runner.scales[i] * factors[i] if i < system.n else 1.0
        )
        stepper.peaks[i], stepper.errors[i] = abs(stepper.variables[i]), 0.0
    stepper.interval = stepper.first_interval = schedule.input_intervals[2 * segment]
    stepper.last_interval = schedule.input_intervals[2 * segment + 1]
    set_time(stepper, start)
    stepper.now = start
    parent, events.is_tape_full = schedule.parents[segment], 0
    for k in range(system.n_events):
        events.triggers[k] = (
            system.event_flags[3 * k] if parent < 0 else runner.last_triggers[parent * system.n_events + k]
        )
    events.queue.extent = events.queue.sequence_number = 0
    if runner.restore_queue and parent >= 0:
        events.snapshot = schedule.snapshots[parent]
        call_address(runner.restore_queue, (events,))
    outcome, checked_time = _handle_mode_change(runner, -1), start
    for switch_count in range(1, runner.evaluation.max_steps + 2):  # Each switch takes at least one step.
        if outcome != status.OK or runner.output == schedule.output_bounds[segment + 1]:
            for k in range(system.n_events):
                runner.last_triggers[segment * system.n_events + k] = events.triggers[k]
            if schedule.snapshots[segment] >= 0:
                events.snapshot = schedule.snapshots[segment]
                call_address(runner.save_queue, (events,))
            return status.OUT_OF_MEMORY if events.is_tape_full else outcome
        if switch_count % _STALL_SWITCHES == 0:
            now = stepper.variables[system.time_index]
            if now - checked_time <= _STALL_FRACTION * (abs(now) + (end - start if end < HORIZON else 0.0)):
                break
            checked_time = now
        outcome = call_address(runner.advance, (runner,))
    return status.TOO_MANY_SWITCHES


@jit_inner
def _rescale_states(runner: Runner) -> bool:
    """Set a state's scale to its peak if its error was large relative to that peak. Return whether any was."""
    stepper, is_rescaled = runner.stepper, False
    for i in range(stepper.system.n):
        if (
            stepper.errors[i] > 1e3 * stepper.tolerance * stepper.peaks[i]
            and 1e-25 * runner.scales[i] < stepper.peaks[i] < runner.scales[i]
        ):
            runner.scales[i], is_rescaled = stepper.peaks[i], True
    return is_rescaled


@jit_inner
def _run_segment(runner: Runner) -> int:
    stepper, max_steps = runner.stepper, runner.evaluation.max_steps
    outcome = status.OK
    for attempt in range(3):
        # The third attempt repeats the first. It is for small states that prove to be mere rounding noise.
        if attempt != 1:
            gather_sources(
                runner, runner.schedule.roots[runner.segment], runner.evaluation.memory, 0, stepper.variables
            )
            scale_states(stepper.variables, stepper.system.n, runner.scales)
        runner.evaluation.max_steps = min(max_steps, 1000 + 10 * runner.steps) if attempt == 1 else max_steps
        outcome = _integrate_segment(runner)
        runner.evaluation.max_steps = max_steps
        if attempt == 0 and not (outcome == status.OK and stepper.tolerance <= ACCURATE and _rescale_states(runner)):
            break
        if attempt == 1 and outcome == status.OK:
            break
    return outcome


@jit_inner
def run_plan(runner: Runner) -> int:
    evaluation, stepper, schedule = runner.evaluation, runner.stepper, runner.schedule
    stepper.tolerance, stepper.tape.is_recording, evaluation.steps = evaluation.tolerance, evaluation.differentiable, 0
    stepper.size = stepper.system.n_padded * (2 if evaluation.differentiable else 1)
    if evaluation.differentiable:
        for slot in range(runner.n_slots):
            runner.tangent[slot] = (
                runner.signs[slot] * evaluation.sizes[slot] if slot < evaluation.n_parameters else 0.0
            )
    call_index, evaluation.operation_count = 0, evaluation.operation_count + 2000.0 + 20.0 * runner.n_slots
    for segment in range(schedule.count):
        execute_calls(evaluation.calls, evaluation.memory, call_index, schedule.calls_before[segment])
        propagate_tangents(evaluation.calls, runner.tangent, call_index, schedule.calls_before[segment])
        call_index, runner.segment = schedule.calls_before[segment], segment
        outcome = _run_segment(runner)
        evaluation.operation_count += runner.steps * (
            runner.step_cost if evaluation.differentiable else runner.value_step_cost
        )
        if outcome != status.OK:
            return outcome
        runner.tape_bounds[segment + 1], evaluation.steps = stepper.tape.used, max(evaluation.steps, runner.steps)
    execute_calls(evaluation.calls, evaluation.memory, call_index, evaluation.calls.count)
    return status.OK
