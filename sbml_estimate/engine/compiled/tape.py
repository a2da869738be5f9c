"""A record of an integration as linear operations, from which all derivatives are found afterwards.

A BDF step is linear in the sensitivities: `s_new = (I - cJ)^-1 (sum of a_j s_j + c F dp)`. The integrator has already
factored `I - cJ`, so a replay costs one solve per step and no call of the model. A forward sweep on eight columns at a
time gives the Jacobian. A reverse sweep is the exact adjoint. A solve that fails, or a point that the search
rejects, costs no replay at all.

A record is `kind, length, ..., length`, so that it can be read from either end:

    STEP    order, a_0 .. a_7, the factors, -cF     one step
    POINT   order, a_0 .. a_7, c, the variables     one step, whose factors and cF each replay recomputes
    OUTPUT  count, index, weights                   interpolate the history into an output's slots
    CUT     count, unused, weights                  interpolate the history into `change`
    BEGIN                                           start a new history from `change`
    ROW     target, then pairs of index and weight  set one entry of `change` to a sum of its entries
    SAVE    index, slot                             copy an entry of `change` to a slot, for the child segments
    RESTORE index, slot                             copy it back, in a child segment

A large model's steps are POINT records once the tape holds `_MAX_FACTOR_DOUBLES`, which bounds its memory.
`change` is the tangent of the kernels' variables, then of a switching time, then of the event queue's entries.
"""

from __future__ import annotations

import ctypes
import weakref

import numpy as np
from numba import types

from sbml_estimate.engine.compiled.kernels import Kernels, System
from sbml_estimate.engine.compiled.linearization import evaluate_rates, store_forcing, zero_singular_derivatives
from sbml_estimate.engine.compiled.prefetch import prefetch_range
from sbml_estimate.engine.jit import get_function_address, jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    Ints,
    Struct,
    allocate_aligned,
    as_lanes,
    call_address,
    get_lane_count,
    get_zero,
    offset_pointer,
    sum_lanes,
)
from sbml_estimate.engine.sparse_lu import factor_matrix, solve_factored

STEP, POINT, OUTPUT, CUT, BEGIN, ROW, SAVE, RESTORE = range(8)
MAX_ORDER = 6
FACTORS_OFFSET = 3 + WIDTH
RING_SIZE = 8
"""The history is a ring of this many vectors."""

_MAX_DOUBLES = 2**28
_MAX_FACTOR_DOUBLES = 2**26
_MAX_COPIED_DOUBLES = 2**24
_CHUNK_STEPS, _MIN_CHUNK_DOUBLES = 24, 2**15  # A chunk stays in the processor's cache while all blocks replay it.


class Tape(Struct):
    """Records, in `data[:used]`. When `is_recording` is not set, each one overwrites the last."""

    data: Floats
    used: int
    capacity: int
    is_recording: int
    grow_buffer: int
    point_threshold: int  # The value of `used` from which steps are POINT records.
    expand_point: int  # The address of that function, and its buffers.
    variables: Floats
    expanded: Floats  # `_CHUNK_STEPS` STEP records.

    def __init__(self, kernels: Kernels) -> None:
        tape = weakref.proxy(self)

        def grow_buffer(required_size: int) -> bool:
            if required_size > _MAX_DOUBLES:
                return False
            try:
                # Pages take no memory until they are written, whereas a copy doubles the memory in use.
                is_large = required_size > _MAX_COPIED_DOUBLES
                size = max(2 * required_size, 2 * _MAX_FACTOR_DOUBLES if is_large else 0)
                data = np.empty(min(size, _MAX_DOUBLES))
            except MemoryError:
                return False
            data[: tape.used] = tape.data[: tape.used]
            tape.data, tape.capacity = data, len(data)
            return True

        self._grow_callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(grow_buffer)
        super().__init__(
            data=np.empty(2**14),
            capacity=2**14,
            grow_buffer=ctypes.cast(self._grow_callback, ctypes.c_void_p).value,
            point_threshold=_MAX_DOUBLES + 1,
        )
        system = kernels.system
        factor_count = system.pattern.size + system.n_forcing
        if factor_count > max(1000, 4 * system.hoisted_offset):
            self.point_threshold, pointer = _MAX_FACTOR_DOUBLES, types.CPointer(types.float64)
            self.expand_point = get_function_address(expand_point, Tape, System, pointer, pointer)
            self.variables = allocate_aligned(kernels.n_variables)
            self.expanded = np.zeros(_CHUNK_STEPS * (FACTORS_OFFSET + factor_count + 1) + WIDTH)


class Outputs(Struct):
    """The times at which states go to the memory. Output k has the entries from `bounds[k]` to `bounds[k + 1]`."""

    times: Floats
    bounds: Ints
    states: Ints
    slots: Ints


@jit_inner
def reserve_record(tape: Tape, length: int) -> bool:
    """Make room for a record, and for SIMD stores that overrun it. Return False if the tape is full."""
    required_size = tape.used + length + WIDTH
    return required_size <= tape.capacity or call_address(tape.grow_buffer, (required_size,)) != 0


@jit_inner
def commit_record(tape: Tape, kind: float, length: int) -> None:
    """Close the record that has been written at the tape's end."""
    record = offset_pointer(tape.data, tape.used)
    record[0] = kind
    record[1] = record[length - 1] = length
    if tape.is_recording:
        tape.used += length


@jit_inner
def get_step_length(system: System) -> int:
    return FACTORS_OFFSET + system.pattern.size + system.n_forcing + 1


@jit_inner
def expand_point(tape: Tape, system: System, record: Floats, step: Floats) -> int:
    """Write the STEP record that equals a POINT record to `step`."""
    variables, c, factors = tape.variables, record[FACTORS_OFFSET], offset_pointer(step, FACTORS_OFFSET)
    step[0], step[1] = STEP, get_step_length(system)
    for k in range(2, FACTORS_OFFSET):
        step[k] = record[k]
    for k in range(system.hoisted_offset):
        variables[k] = record[FACTORS_OFFSET + 1 + k]
    call_address(system.prepare, (variables, offset_pointer(variables, system.hoisted_offset)))
    evaluate_rates(system, variables, True)
    linear = offset_pointer(variables, system.linear_offset)
    zero_singular_derivatives(system, linear)
    factor_matrix(system.pattern, offset_pointer(linear, system.n_padded), c, factors)
    store_forcing(system, linear, c, factors)
    return 0


@jit_inner
def load_chunk(tape: Tape, system: System, first: int, last: int) -> tuple[Floats, int, int]:
    """Return records from offset `first` with no POINT among them, their length, and the offset of the next chunk."""
    data, offset, step_length = tape.data, first, get_step_length(system)
    if data[first] == POINT:
        length = 0
        while offset < last and data[offset] == POINT and length < _CHUNK_STEPS * step_length:
            step = offset_pointer(tape.expanded, length)
            call_address(tape.expand_point, (tape, system, offset_pointer(data, offset), step))
            offset, length = offset + int(data[offset + 1]), length + step_length
        return tape.expanded, length, offset
    limit = first + max(_CHUNK_STEPS * step_length, _MIN_CHUNK_DOUBLES)
    if last <= min(limit, tape.point_threshold):
        offset = last
    while offset < min(last, limit) and data[offset] != POINT:
        record_length = int(data[offset + 1])
        prefetch_range(offset_pointer(data, offset + record_length), step_length)
        offset += record_length
    return offset_pointer(data, first), offset - first, offset


@jit_inner
def apply_row(record: Floats, change: Floats) -> None:
    value = get_zero(change)
    for k in range(3, int(record[1]) - 1, 2):
        value += record[k + 1] * change[int(record[k])]
    change[int(record[2])] = value


@jit_inner
def apply_transfer(record: Floats, change: Floats, tangent: Floats) -> None:
    if record[0] == SAVE:
        tangent[int(record[3])] = change[int(record[2])]
    else:
        change[int(record[2])] = tangent[int(record[3])]


@jit_inner
def forward_sweep(
    system: System,
    outputs: Outputs,
    data: Floats,
    end: int,
    head: int,
    change: Floats,
    ring: Floats,
    nonzero_indices: Ints,
    tangent: Floats,
) -> int:
    """Propagate `change`, as floats or lanes, through a chunk of records, and write the outputs' tangents.

    `head` is the index of the newest vector in `ring`. Return its value after the chunk.
    """
    n, offset, nonzero_count = system.n, 0, 0
    constants, bounds, rows = offset_pointer(change, system.time_index + 1), system.forcing_bounds, system.forcing_rows
    for j in range(system.n_active):
        if sum_lanes(abs(constants[j])) != 0.0:
            nonzero_indices[nonzero_count] = j
            nonzero_count += 1
    while offset < end:
        record = offset_pointer(data, offset)
        kind = int(record[0])
        offset += int(record[1])
        if kind == STEP:
            factors = offset_pointer(record, FACTORS_OFFSET)
            new = offset_pointer(ring, (head + 1) % RING_SIZE * n)
            _combine_history(ring, n, head, offset_pointer(record, 3), new)
            forcing = offset_pointer(factors, system.pattern.size)
            for m in range(nonzero_count):
                for k in range(bounds[nonzero_indices[m]], bounds[nonzero_indices[m] + 1]):
                    new[rows[k]] -= forcing[k] * constants[nonzero_indices[m]]
            solve_factored(system.pattern.untransposed, factors, new)
            head += 1
        elif kind == OUTPUT:
            for k in range(outputs.bounds[int(record[3])], outputs.bounds[int(record[3]) + 1]):
                tangent[outputs.slots[k]] = _interpolate_history(record, ring, n, head, outputs.states[k])
        elif kind == CUT:
            for i in range(n):
                change[i] = _interpolate_history(record, ring, n, head, i)
        elif kind == BEGIN:
            head = RING_SIZE
            for i in range(RING_SIZE * n):
                ring[i] = change[i] if i < n else get_zero(ring)
        elif kind == ROW:
            apply_row(record, change)
        else:
            apply_transfer(record, change, tangent)
    return head


@jit_inner
def _combine_history(ring: Floats, n: int, head: int, a: Floats, new: Floats) -> None:
    """The weighted sum of the history. Weights past the step's order are zero."""
    s0, s1 = offset_pointer(ring, head % RING_SIZE * n), offset_pointer(ring, (head - 1) % RING_SIZE * n)
    s2, s3 = offset_pointer(ring, (head - 2) % RING_SIZE * n), offset_pointer(ring, (head - 3) % RING_SIZE * n)
    s4, s5 = offset_pointer(ring, (head - 4) % RING_SIZE * n), offset_pointer(ring, (head - 5) % RING_SIZE * n)
    a0, a1, a2, a3, a4, a5 = a[0], a[1], a[2], a[3], a[4], a[5]
    for i in range(n):
        new[i] = a0 * s0[i] + a1 * s1[i] + a2 * s2[i] + a3 * s3[i] + a4 * s4[i] + a5 * s5[i]


@jit_inner
def _scatter_history(ring: Floats, n: int, head: int, a: Floats, new: Floats) -> None:
    """The transpose of `_combine_history` on a ring of lanes. It leaves `new` zero."""
    for i in range(n):
        value, new[i] = new[i], get_zero(ring)
        for j in range(MAX_ORDER):
            ring[(head - j) % RING_SIZE * n + i] += a[j] * value


@jit_inner
def _interpolate_history(record: Floats, ring: Floats, n: int, head: int, state: int) -> float:
    value = get_zero(ring)
    for j in range(int(record[2])):
        value += record[4 + j] * ring[(head - j) % RING_SIZE * n + state]
    return value


@jit_inner
def _scatter_cotangent(record: Floats, ring: Floats, n: int, head: int, state: int, weight: float) -> None:
    for j in range(int(record[2])):
        ring[(head - j) % RING_SIZE * n + state] += record[4 + j] * weight


@jit_inner
def reverse_sweep(
    system: System,
    outputs: Outputs,
    tape: Tape,
    data: Floats,
    end: int,
    change: Floats,
    ring: Floats,
    cotangent: Floats,
) -> None:
    """The transpose of `forward_sweep`. `change` and `ring` start at zero, and `change` receives the result.

    The vectors of a `ring` of floats are padded to whole lanes.
    """
    n, head, step_length = system.n, RING_SIZE * end, get_step_length(system)
    # A compiled solve prefetches the rest of the next record itself.
    prefetch_length = step_length + (FACTORS_OFFSET - system.pattern.size if system.pattern.is_compiled else 0)
    stride = system.n_padded if get_lane_count(ring) == 1 else n
    block_count = stride * get_lane_count(ring) // WIDTH
    while end > 0:
        end -= int(data[end - 1])
        record = offset_pointer(data, end)
        kind, newest = int(record[0]), offset_pointer(ring, head % RING_SIZE * stride)
        if kind <= POINT:
            if kind == POINT:
                call_address(tape.expand_point, (tape, system, record, tape.expanded))
                record = tape.expanded
            elif end >= step_length:
                prefetch_range(offset_pointer(record, -step_length), prefetch_length)
            factors = offset_pointer(record, FACTORS_OFFSET)
            work, newest_lanes = as_lanes(change), as_lanes(newest)  # Between steps, the states of `change` are zero.
            for i in range(block_count):
                work[i], newest_lanes[i] = newest_lanes[i], get_zero(work)
            solve_factored(system.pattern.transposed, factors, change)
            solve_factored(system.transposed_forcing, offset_pointer(factors, system.pattern.size), change)
            head -= 1
            _scatter_history(as_lanes(ring), block_count, head, offset_pointer(record, 3), work)
        elif kind == OUTPUT:
            for k in range(outputs.bounds[int(record[3])], outputs.bounds[int(record[3]) + 1]):
                _scatter_cotangent(record, ring, stride, head, outputs.states[k], cotangent[outputs.slots[k]])
        elif kind == CUT:
            for i in range(n):
                _scatter_cotangent(record, ring, stride, head, i, change[i])
                change[i] = get_zero(ring)
        elif kind == BEGIN:
            for i in range(n):
                change[i] += newest[i]
                newest[i] = get_zero(ring)
        elif kind == SAVE:
            change[int(record[2])] += cotangent[int(record[3])]
        elif kind == RESTORE:
            cotangent[int(record[3])] += change[int(record[2])]
            change[int(record[2])] = get_zero(ring)
        else:
            weight = change[int(record[2])]
            change[int(record[2])] = get_zero(ring)
            for k in range(3, int(record[1]) - 1, 2):
                change[int(record[k])] += record[k + 1] * weight
