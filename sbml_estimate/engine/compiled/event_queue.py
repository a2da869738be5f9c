"""The compiled engine's queue of pending event executions."""

from __future__ import annotations

import math

import numpy as np

from sbml_estimate.engine.compiled.kernels import System
from sbml_estimate.engine.discontinuities.event_order import compute_tie_breaker
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Struct, call_address, offset_pointer
from sbml_estimate.limits import MAX_PENDING_EVENTS

EVENT, DUE_TIME, SEQUENCE_NUMBER, VALUES = range(4)
"""The fields of an entry. The event's assigned values start at `VALUES`."""

FREE = -1
"""The `EVENT` field of an unused entry."""

_IMMEDIATE_HEADROOM = 16  # Extra entries without delays or priorities, for events that a cascade triggers again.


class EventQueue(Struct):
    """A pool of entries. Each keeps its index while it is pending, since its tangents are stored by that index."""

    capacity: int
    extent: int  # Entries from this index on are unused.
    sequence_number: int  # The number of entries added since the experiment started.
    next_due_time: float  # As of the last `select_entry`.
    entry_width: int
    entries: Floats
    snapshots: Floats  # For each segment with children: `extent`, `sequence_number` and `entries` at its end.
    tangent_width: int  # Tangents for each entry: of its due time, then of its assigned values.
    first_slot: int  # The snapshots' tangents start at this index of the memory's tangent.


def create_queue(system: System, snapshot_count: int, first_slot: int) -> EventQueue:
    capacity = system.n_events
    if system.n_delays or (system.priority_indices >= 0).any():
        capacity += MAX_PENDING_EVENTS
    elif system.n_events:
        capacity += _IMMEDIATE_HEADROOM
    value_count = int(np.diff(system.event_bounds).max(initial=0))
    return EventQueue(
        capacity=capacity,
        next_due_time=math.inf,
        entry_width=VALUES + value_count,
        entries=np.zeros(capacity * (VALUES + value_count)),
        snapshots=np.zeros(snapshot_count * (2 + capacity * (VALUES + value_count))),
        tangent_width=1 + value_count,
        first_slot=first_slot,
    )


@jit_inner
def get_entry(queue: EventQueue, entry: int) -> Floats:
    return offset_pointer(queue.entries, entry * queue.entry_width)


@jit_inner
def add_entry(queue: EventQueue, event: int, due_time: float) -> int:
    """Return the index of the new entry, or -1 if the queue is full."""
    entry = 0
    while entry < queue.extent and get_entry(queue, entry)[EVENT] != FREE:
        entry += 1
    if entry == queue.capacity:
        return -1
    fields = get_entry(queue, entry)
    fields[EVENT], fields[DUE_TIME], fields[SEQUENCE_NUMBER] = event, due_time, queue.sequence_number
    queue.extent = max(queue.extent, entry + 1)
    queue.sequence_number += 1
    return entry


@jit_inner
def cancel_entries(queue: EventQueue, event: int) -> None:
    for entry in range(queue.extent):
        if get_entry(queue, entry)[EVENT] == event:
            get_entry(queue, entry)[EVENT] = FREE


@jit_inner
def select_entry(queue: EventQueue, system: System, variables: Floats, event_values: Floats) -> int:
    """Return the due entry that executes first, or -1, and update `next_due_time`. `event_values` is scratch space."""
    selected, best_rank, is_evaluated = -1, (0.0, 0, 0), False
    queue.next_due_time = math.inf
    for entry in range(queue.extent):
        fields = get_entry(queue, entry)
        event, sequence_number = int(fields[EVENT]), int(fields[SEQUENCE_NUMBER])
        if event == FREE:
            continue
        if fields[DUE_TIME] > variables[system.time_index]:
            queue.next_due_time = min(queue.next_due_time, fields[DUE_TIME])
            continue
        priority_index = system.priority_indices[event]
        if priority_index >= 0 and not is_evaluated:
            call_address(system.jump, (variables, event_values))
            is_evaluated = True
        priority = event_values[priority_index] if priority_index >= 0 else 0.0
        rank = (priority, compute_tie_breaker(event, priority_index >= 0, sequence_number), -sequence_number)
        if selected < 0 or rank > best_rank:
            selected, best_rank = entry, rank
    return selected


@jit_inner
def _get_snapshot(queue: EventQueue, snapshot: int) -> Floats:
    return offset_pointer(queue.snapshots, snapshot * (2 + queue.capacity * queue.entry_width))


@jit_inner
def save_entries(queue: EventQueue, snapshot: int) -> None:
    data = _get_snapshot(queue, snapshot)
    data[0], data[1] = queue.extent, queue.sequence_number
    for i in range(queue.extent * queue.entry_width):
        data[2 + i] = queue.entries[i]


@jit_inner
def restore_entries(queue: EventQueue, snapshot: int) -> None:
    data = _get_snapshot(queue, snapshot)
    queue.extent, queue.sequence_number = int(data[0]), int(data[1])
    for i in range(queue.extent * queue.entry_width):
        queue.entries[i] = data[2 + i]
