"""The derivative sweeps over a plan's calls and segments: forward for the Jacobian, reverse for the gradient."""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.calls import propagate_cotangents, propagate_tangents
from sbml_estimate.engine.compiled.runner import Runner, gather_sources
from sbml_estimate.engine.compiled.tape import (
    POINT,
    RING_SIZE,
    forward_sweep,
    load_chunk,
    reverse_sweep,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    as_lanes,
    get_zero,
    offset_pointer,
    sum_lanes,
)

_MAX_CACHED_DOUBLES = 2**19  # A longer tape leaves the processor's cache, so blocks of columns share each pass over it.


@jit_inner
def _begin_sweep(runner: Runner, segment: int, tangent: Floats, change: Floats) -> bool:
    """Gather a segment's `change`, and return whether it needs a replay. If not, zero its outputs' tangents."""
    system, schedule = runner.stepper.system, runner.schedule
    gather_sources(runner, segment, tangent, system.n_active, change)
    size = get_zero(change)
    for i in range(system.time_index + 1 + system.n_active):
        size += abs(change[i])
    if sum_lanes(size) != 0.0 or system.n_delays:
        return True
    bounds = schedule.outputs.bounds
    for k in range(bounds[schedule.output_bounds[segment]], bounds[schedule.output_bounds[segment + 1]]):
        tangent[schedule.outputs.slots[k]] = get_zero(tangent)
    return False


@jit_inner
def sweep_tangents(runner: Runner, block_count: int, tangents: Floats, changes: Floats, rings: Floats) -> None:
    """Complete `block_count` consecutive tangents of the memory, as floats or lanes, from those of the parameters."""
    system, schedule, calls, call_index = runner.stepper.system, runner.schedule, runner.evaluation.calls, 0
    for segment in range(schedule.count + 1):
        call_end = schedule.calls_before[segment] if segment < schedule.count else calls.count
        active_count = 0
        for block in range(block_count):
            tangent = offset_pointer(tangents, block * runner.n_tangent_slots)
            propagate_tangents(calls, tangent, call_index, call_end)
            change = offset_pointer(changes, block * runner.n_change)
            if segment < schedule.count and _begin_sweep(runner, segment, tangent, change):
                runner.active_blocks[active_count] = block
                active_count += 1
        call_index, offset, head = call_end, runner.tape_bounds[segment], 0
        while active_count and offset < runner.tape_bounds[segment + 1] and not runner.evaluation.deadline_flag[0]:
            is_expanded = runner.stepper.tape.data[offset] == POINT
            data, length, offset = load_chunk(runner.stepper.tape, system, offset, runner.tape_bounds[segment + 1])
            runner.evaluation.operation_count += runner.replay_cost * length * (active_count + 3 * is_expanded)
            first_head = head
            for k in range(active_count):
                block = runner.active_blocks[k]
                head = forward_sweep(
                    system,
                    schedule.outputs,
                    data,
                    length,
                    first_head,
                    offset_pointer(changes, block * runner.n_change),
                    offset_pointer(rings, block * RING_SIZE * system.n),
                    runner.nonzero_indices,
                    offset_pointer(tangents, block * runner.n_tangent_slots),
                )


@jit_inner
def compute_tangents(runner: Runner) -> int:
    evaluation, tangents, n = runner.evaluation, as_lanes(runner.wide_tangent), runner.evaluation.n_parameters
    column_count = WIDTH * (runner.max_block_count if runner.stepper.tape.used > _MAX_CACHED_DOUBLES else 1)
    for start in range(runner.first_column, runner.end_column, column_count):
        block_count = (min(column_count, runner.end_column - start) + WIDTH - 1) // WIDTH
        for block in range(block_count):
            first, offset = start + block * WIDTH, block * runner.n_tangent_slots
            for slot in range(n):
                tangents[offset + slot] = get_zero(tangents)
            for column in range(first, min(first + WIDTH, n)):
                slot = evaluation.columns[column]
                runner.wide_tangent[(offset + slot) * WIDTH + column - first] = evaluation.slopes[slot]
        sweep_tangents(runner, block_count, tangents, as_lanes(runner.wide_change), as_lanes(runner.wide_ring))
        if evaluation.deadline_flag[0]:
            evaluation.jacobian[0] = math.nan
            return status.DEADLINE_EXPIRED
        for block in range(block_count):
            first, offset = start + block * WIDTH, block * runner.n_tangent_slots
            evaluation.operation_count += 2.0 * runner.n_slots + 0.2 * first * (evaluation.output_count + n)
            jacobian = as_lanes(offset_pointer(evaluation.jacobian, first * evaluation.output_count))
            for k in range(evaluation.output_count):
                jacobian[k] = tangents[offset + evaluation.output_slots[k]]
    return status.OK


@jit_inner
def _has_cotangent(runner: Runner, segment: int, cotangent: Floats) -> bool:
    """Return whether a reverse sweep must replay `segment`."""
    schedule, size = runner.schedule, get_zero(cotangent)
    bounds = schedule.outputs.bounds
    for k in range(bounds[schedule.output_bounds[segment]], bounds[schedule.output_bounds[segment + 1]]):
        size += abs(cotangent[schedule.outputs.slots[k]])
    return sum_lanes(size) != 0.0 or runner.stepper.system.n_delays != 0


@jit_inner
def sweep_cotangents(runner: Runner, cotangent: Floats, change: Floats, ring: Floats) -> int:
    """Propagate the memory's `cotangent`, as floats or lanes, to the parameters. Return the replayed tape length."""
    evaluation, system, schedule = runner.evaluation, runner.stepper.system, runner.schedule
    tape, call_end, replayed = runner.stepper.tape, evaluation.calls.count, 0
    for segment in range(schedule.count - 1, -1, -1):
        propagate_cotangents(evaluation.calls, cotangent, schedule.calls_before[segment], call_end)
        call_end = schedule.calls_before[segment]
        if not _has_cotangent(runner, segment, cotangent):
            continue
        for i in range(runner.n_change):
            change[i] = get_zero(change)
        for i in range(RING_SIZE * system.n_padded):
            ring[i] = get_zero(ring)
        first, last = runner.tape_bounds[segment], runner.tape_bounds[segment + 1]
        data = offset_pointer(tape.data, first)
        reverse_sweep(system, schedule.outputs, tape, data, last - first, change, ring, cotangent)
        replayed += last - first
        sources = offset_pointer(schedule.sources, segment * schedule.n_sources)
        for i in range(system.n + system.n_active):
            cotangent[sources[i]] += change[i if i < system.n else i - system.n + system.time_index + 1]
    propagate_cotangents(evaluation.calls, cotangent, 0, call_end)
    return replayed


@jit_inner
def compute_adjoint(runner: Runner) -> int:
    evaluation, cotangent = runner.evaluation, runner.tangent
    for slot in range(runner.n_tangent_slots):
        cotangent[slot] = 0.0
    for k in range(evaluation.output_count):
        cotangent[evaluation.output_slots[k]] = evaluation.cotangents[k]
    sweep_cotangents(runner, cotangent, runner.stepper.change, runner.ring)
    for slot in range(evaluation.n_parameters):
        evaluation.gradient[slot] = cotangent[slot] * evaluation.slopes[slot]
    return status.OK
