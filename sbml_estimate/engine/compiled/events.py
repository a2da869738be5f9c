"""Event execution and the jump of the sensitivities at a mode change.

If the change comes `shift` later, the states, inputs and time first advance at their old velocities. The events then
act on them, and the new velocities shift them back. All of this is linear, and goes to the tape as rows.
A delayed execution has a separate shift: that of its trigger time, plus the tangent of its delay.
"""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled.event_queue import (
    EVENT,
    FREE,
    VALUES,
    EventQueue,
    add_entry,
    cancel_entries,
    get_entry,
    restore_entries,
    save_entries,
    select_entry,
)
from sbml_estimate.engine.compiled.stepper import Stepper, linearize_rates
from sbml_estimate.engine.compiled.tape import (
    RESTORE,
    ROW,
    SAVE,
    apply_row,
    apply_transfer,
    commit_record,
    reserve_record,
)
from sbml_estimate.engine.discontinuities.event_order import MAX_CASCADE_LENGTH
from sbml_estimate.engine.discontinuities.modes import Modes, update_modes
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address, offset_pointer


class EventState(Struct):
    stepper: Stepper
    modes: Modes
    mode: int  # The mode that has just changed, or -1 if none has.
    triggers: Ints  # Whether each event's trigger held when last seen.
    queue: EventQueue
    snapshot: int  # The index of the snapshot for `save_queue` and `restore_queue`.
    tangent: Floats  # The probe's tangent of the memory, followed by those of the snapshots.
    jump: Floats  # The output of the `jump` kernel.
    velocities: Floats
    shift_index: int  # The index in `change` of the switching time. Those of the queue's entries follow it.
    is_tape_full: int  # Set when the tape could not grow for a row.


@jit_inner
def _write_row(events: EventState, target: int, count: int) -> None:
    stepper = events.stepper
    record = offset_pointer(stepper.tape.data, stepper.tape.used)
    record[2] = target
    commit_record(stepper.tape, float(ROW), 4 + 2 * count)
    apply_row(record, stepper.change)


@jit_inner
def _reserve_row(events: EventState, count: int) -> bool:
    if events.stepper.tape.is_recording and not reserve_record(events.stepper.tape, 4 + 2 * count):
        events.is_tape_full = 1
    return events.stepper.tape.is_recording != 0 and events.is_tape_full == 0


@jit_inner
def _write_jump_row(events: EventState, target: int, row: int, scale: float) -> None:
    """Set an entry of `change` to a multiple of the tangent of a switch's level or an event's value."""
    system = events.stepper.system
    first, count = system.jump_bounds[row], system.jump_bounds[row + 1] - system.jump_bounds[row]
    if _reserve_row(events, count):
        pairs = offset_pointer(events.stepper.tape.data, events.stepper.tape.used + 3)
        for k in range(count):
            weight = scale * events.jump[system.n_event_values + first + k]
            pairs[2 * k], pairs[2 * k + 1] = system.jump_columns[first + k], weight if abs(weight) < math.inf else 0.0
        _write_row(events, target, count)


@jit_inner
def _combine_tangents(events: EventState, target: int, target_weight: float, source: int, weight: float) -> None:
    if _reserve_row(events, 2):
        pairs = offset_pointer(events.stepper.tape.data, events.stepper.tape.used + 3)
        pairs[0], pairs[1], pairs[2], pairs[3] = target, target_weight, source, weight
        _write_row(events, target, 2)


@jit_inner
def _copy_tangent(events: EventState, target: int, source: int) -> None:
    if _reserve_row(events, 1):
        pair = offset_pointer(events.stepper.tape.data, events.stepper.tape.used + 3)
        pair[0], pair[1] = source, 1.0
        _write_row(events, target, 1)


@jit_inner
def _compute_velocities(events: EventState) -> None:
    stepper, system = events.stepper, events.stepper.system
    linearize_rates(stepper)
    for i in range(system.n_padded):
        events.velocities[i] = stepper.linear[i]
    for k in range(system.n_inputs):
        elapsed = stepper.variables[system.time_index] - stepper.origins[stepper.interval]
        c = offset_pointer(stepper.cubics, 4 * (stepper.interval * system.n_inputs + k))
        events.velocities[system.n_padded + k] = c[1] + elapsed * (2.0 * c[2] + elapsed * 3.0 * c[3])
    events.velocities[system.time_index] = 1.0


@jit_inner
def _shift_tangents(events: EventState, direction: float) -> None:
    for i in range(events.stepper.system.time_index + 1):
        if 0.0 < abs(events.velocities[i]) < math.inf:
            _combine_tangents(events, i, 1.0, events.shift_index, direction * events.velocities[i])


@jit_inner
def _compute_shift(events: EventState, mode: int) -> None:
    system = events.stepper.system
    _compute_velocities(events)
    call_address(system.jump, (events.stepper.variables, events.jump))
    level_rate = 0.0
    for k in range(system.jump_bounds[mode], system.jump_bounds[mode + 1]):
        if system.jump_columns[k] <= system.time_index:
            level_rate += events.jump[system.n_event_values + k] * events.velocities[system.jump_columns[k]]
    _write_jump_row(events, events.shift_index, mode, -1.0 / level_rate)


@jit_inner
def _get_tangent_index(events: EventState, entry: int) -> int:
    """Return the index in `change` of a queue entry's execution time. Those of its assigned values follow it."""
    return events.shift_index + 1 + entry * events.queue.tangent_width


@jit_inner
def _capture_values(events: EventState, entry: int) -> None:
    system, fields = events.stepper.system, get_entry(events.queue, entry)
    call_address(system.jump, (events.stepper.variables, events.jump))
    first, last = system.event_bounds[int(fields[EVENT])], system.event_bounds[int(fields[EVENT]) + 1]
    for k in range(last - first):
        fields[VALUES + k] = events.jump[first + k]
        _write_jump_row(events, _get_tangent_index(events, entry) + 1 + k, events.modes.count + first + k, 1.0)


@jit_inner
def _schedule_event(events: EventState, event: int) -> int:
    """Add an execution of an event that has just been triggered to the queue."""
    stepper, system = events.stepper, events.stepper.system
    delay, delay_index = 0.0, system.delay_indices[event]
    if delay_index >= 0:
        call_address(system.jump, (stepper.variables, events.jump))
        delay = events.jump[delay_index]
        if not delay >= 0.0:
            return status.INVALID_DELAY
    entry = add_entry(events.queue, event, stepper.variables[system.time_index] + delay)
    if entry < 0:
        return status.TOO_MANY_PENDING_EVENTS if system.n_delays else status.TOO_MANY_SWITCHES
    if delay_index >= 0:
        _write_jump_row(events, _get_tangent_index(events, entry), events.modes.count + delay_index, 1.0)
        _combine_tangents(events, _get_tangent_index(events, entry), 1.0, system.time_index, 1.0)
    elif system.n_delays:
        _copy_tangent(events, _get_tangent_index(events, entry), system.time_index)
    if system.event_flags[3 * event + 2]:
        _capture_values(events, entry)
    return status.OK


@jit_inner
def _update_triggers(events: EventState) -> int:
    """Schedule the events whose triggers have turned true, and cancel non-persistent ones whose triggers are false."""
    system = events.stepper.system
    update_modes(events.modes)
    for event in range(system.n_events):
        holds = events.modes.proposed[events.modes.count + event] != 0.0
        if holds and not events.triggers[event]:
            outcome = _schedule_event(events, event)
            if outcome != status.OK:
                return outcome
        elif not holds and not system.event_flags[3 * event + 1]:
            cancel_entries(events.queue, event)
        events.triggers[event] = holds
    return status.OK


@jit_inner
def _execute_entry(events: EventState, entry: int) -> None:
    system, fields = events.stepper.system, get_entry(events.queue, entry)
    event = int(fields[EVENT])
    if not system.event_flags[3 * event + 2]:
        _capture_values(events, entry)
    first = system.event_bounds[event]
    for k in range(system.event_bounds[event + 1] - first):
        events.stepper.variables[system.event_targets[first + k]] = fields[VALUES + k]
        _copy_tangent(events, system.event_targets[first + k], _get_tangent_index(events, entry) + 1 + k)
    fields[EVENT] = FREE


@jit_inner
def handle_discontinuity(events: EventState) -> int:
    """Update the modes, and execute the events that are due, at the variables."""
    stepper, system = events.stepper, events.stepper.system
    is_shifted = events.mode >= 0 and stepper.tape.is_recording != 0
    if is_shifted:
        _compute_shift(events, events.mode)
        _shift_tangents(events, 1.0)
    for _ in range(MAX_CASCADE_LENGTH):
        outcome = _update_triggers(events)
        if outcome != status.OK:
            return outcome
        entry = select_entry(events.queue, system, stepper.variables, events.jump)
        # Executions that coincide may depend on different delays, so each gets the shift of its own time.
        needs_entry_shift = entry >= 0 and system.n_delays != 0 and stepper.tape.is_recording != 0
        if needs_entry_shift or (entry < 0 and is_shifted):
            _compute_velocities(events)
            if is_shifted:
                _shift_tangents(events, -1.0)
        if entry < 0:
            return status.OUT_OF_MEMORY if events.is_tape_full else status.OK
        if needs_entry_shift:
            _copy_tangent(events, events.shift_index, _get_tangent_index(events, entry))
            _shift_tangents(events, 1.0)
            is_shifted = True
        _execute_entry(events, entry)
    return status.TOO_MANY_SWITCHES


@jit_inner
def _transfer_tangents(events: EventState, kind: int) -> None:
    """Record a SAVE or a RESTORE for each tangent of each pending entry."""
    stepper, queue, snapshot = events.stepper, events.queue, events.snapshot
    for entry in range(queue.extent):
        event = int(get_entry(queue, entry)[EVENT])
        if event != FREE:
            first_slot = queue.first_slot + (snapshot * queue.capacity + entry) * queue.tangent_width
            for k in range(1 + stepper.system.event_bounds[event + 1] - stepper.system.event_bounds[event]):
                if _reserve_row(events, 1):
                    record = offset_pointer(stepper.tape.data, stepper.tape.used)
                    record[2], record[3] = _get_tangent_index(events, entry) + k, first_slot + k
                    commit_record(stepper.tape, float(kind), 5)
                    apply_transfer(record, stepper.change, events.tangent)


@jit_inner
def save_queue(events: EventState) -> int:
    save_entries(events.queue, events.snapshot)
    _transfer_tangents(events, SAVE)
    return status.OK


@jit_inner
def restore_queue(events: EventState) -> int:
    restore_entries(events.queue, events.snapshot)
    _transfer_tangents(events, RESTORE)
    return status.OK
