"""The Jacobian by reverse sweeps, on eight outputs at a time.

A forward sweep replays every segment that its parameters reach. A reverse sweep replays only the segments that its
outputs depend on, so it is cheaper when an experiment has fewer measurements than the model has parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled.kernels import System
from sbml_estimate.engine.compiled.runner import Runner
from sbml_estimate.engine.compiled.sweeps import sweep_cotangents
from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import WIDTH, as_lanes, get_zero, offset_pointer

_MAX_COST_RATIO = 0.6  # Of the reverse sweeps to the forward sweeps.
_MIN_SAVED_DOUBLES = 5_000  # In the replays of one step. A smaller saving does not repay the compilation.


def plan_row_blocks(plan: EvaluationPlan, system: System, output_slots: Sequence[int]) -> np.ndarray | None:
    """Return the outputs' indices, shaped (blocks, WIDTH) and padded with -1, or None if forward sweeps are cheaper."""
    column_counts = [math.ceil(segment.dependency_mask.bit_count() / WIDTH) for segment in plan.segments]
    saving = (max(column_counts, default=0) - 1) * system.pattern.size
    if saving < _MIN_SAVED_DOUBLES or system.n_delays:
        return None
    forward_cost = sum(column_counts) * system.pattern.size + len(plan.segments) * system.n_forcing
    masks, groups = find_segment_masks(plan), dict[int, list[int]]()
    for index, slot in enumerate(output_slots):
        groups.setdefault(masks[slot], []).append(index)
    blocks = [
        (mask, indices[first : first + WIDTH])
        for mask, indices in groups.items()
        for first in range(0, len(indices), WIDTH)
    ]
    replay_count = sum(mask.bit_count() for mask, _ in blocks)
    # Each block also passes once over the memory.
    reverse_cost = replay_count * (system.pattern.size + system.n_forcing) + 0.01 * len(blocks) * len(masks)
    if reverse_cost > _MAX_COST_RATIO * forward_cost:
        return None
    return np.array([indices + [-1] * (WIDTH - len(indices)) for _, indices in blocks]).reshape(-1, WIDTH)


def find_segment_masks(plan: EvaluationPlan) -> list[int]:
    """Return, for each slot, a bit mask of the segments that it depends on."""
    masks, call_index = [0] * len(plan.initial), 0

    def propagate_masks(first: int, last: int) -> None:
        for _, result, arguments in plan.calls[first:last]:
            for slot in arguments:
                masks[result] |= masks[slot]

    for index, segment in enumerate(plan.segments):
        propagate_masks(call_index, segment.calls_before)
        call_index, mask = segment.calls_before, 1 << index
        for slot in segment.sources.values():
            mask |= masks[slot]
        for states in segment.outputs.values():
            for slot in states.values():
                masks[slot] = mask
    propagate_masks(call_index, len(plan.calls))
    return masks


@jit_inner
def compute_jacobian_rows(runner: Runner) -> int:
    """Fill the evaluation's `jacobian`, as `compute_tangents` does."""
    evaluation, cotangents = runner.evaluation, as_lanes(runner.wide_tangent)
    for block in range(runner.row_block_count):
        rows = offset_pointer(runner.row_blocks, block * WIDTH)
        for slot in range(runner.n_tangent_slots):
            cotangents[slot] = get_zero(cotangents)
        for lane in range(WIDTH):
            if rows[lane] >= 0:
                runner.wide_tangent[evaluation.output_slots[rows[lane]] * WIDTH + lane] = 1.0
        replayed = sweep_cotangents(runner, cotangents, as_lanes(runner.wide_change), as_lanes(runner.wide_ring))
        evaluation.operation_count += runner.replay_cost * replayed + 4.0 * runner.n_slots
        if evaluation.deadline_flag[0]:
            evaluation.jacobian[0] = math.nan
            return status.DEADLINE_EXPIRED
        for column in range(evaluation.n_parameters):
            slot = evaluation.columns[column]
            entries = offset_pointer(
                evaluation.jacobian, column // WIDTH * evaluation.output_count * WIDTH + column % WIDTH
            )
            for lane in range(WIDTH):
                if rows[lane] >= 0:
                    entries[rows[lane] * WIDTH] = runner.wide_tangent[slot * WIDTH + lane] * evaluation.slopes[slot]
    return status.OK
