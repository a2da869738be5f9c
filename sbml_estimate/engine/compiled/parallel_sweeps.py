"""The derivative sweeps of a large model, in parts that several threads run on one tape.

The parts depend on the problem alone, so results and operation counts do not depend on the number of threads.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled.reverse_jacobian import find_segment_masks
from sbml_estimate.engine.compiled.runner import Runner
from sbml_estimate.engine.compiled.sweeps import compute_adjoint, sweep_tangents
from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.engine.jit import get_function_address, jit
from sbml_estimate.engine.numba_types import WIDTH, call_address
from sbml_estimate.engine.parallel import map_in_parallel

_MIN_PART_DOUBLES = 5_000
"""A part replays at least this many doubles for each step, which takes about a millisecond in all."""
_MAX_SEGMENT_PARTS = 8


@dataclass(frozen=True)
class SegmentPart:
    """The indices of some outputs, and the range of segments that they depend on."""

    outputs: np.ndarray
    first_segment: int
    end_segment: int


def split_segments(plan: EvaluationPlan, output_slots: np.ndarray, step_doubles: int) -> list[SegmentPart]:
    """Return parts that hold each output once, and that share no segment."""
    segment_count = len(plan.segments)
    part_count = min(segment_count, _MAX_SEGMENT_PARTS, segment_count * step_doubles // _MIN_PART_DOUBLES)
    if part_count < 2:
        return [SegmentPart(np.arange(len(output_slots)), 0, segment_count)]
    slot_masks = find_segment_masks(plan)
    masks = [slot_masks[slot] for slot in output_slots.tolist()]
    is_boundary = np.ones(segment_count + 1, bool)
    for mask in set(masks):
        is_boundary[(mask & -mask).bit_length() : mask.bit_length()] = False
    allowed = np.flatnonzero(is_boundary)
    bounds = np.unique(allowed[allowed.searchsorted(np.linspace(0, segment_count, part_count + 1))]).tolist()
    ends = np.array([max(mask.bit_length(), 1) for mask in masks])
    return [
        SegmentPart(np.flatnonzero((first < ends) & (ends <= end)), first, end)
        for first, end in itertools.pairwise(bounds)
    ]


def split_blocks(runner: Runner) -> list[tuple[int, int]]:
    """Return ranges of the Jacobian's blocks: of rows if it has `row_blocks`, and else of columns."""
    block_count = runner.row_block_count or math.ceil(runner.evaluation.n_parameters / WIDTH)
    # The blocks of one part share each pass over the tape, so parts are few until they exceed `max_block_count`.
    part_count = max(math.ceil(block_count / runner.max_block_count), math.isqrt(block_count) // 2 * 2, 2)
    part_count = block_count if runner.row_block_count else min(part_count, block_count)
    part_count = max(1, min(part_count, block_count * runner.stepper.system.pattern.size // _MIN_PART_DOUBLES))
    return list(itertools.pairwise(block_count * index // part_count for index in range(part_count + 1)))


class SweepScratch:
    """Runners that supply only the scratch memory of a sweep. The threads that use one engine share them."""

    def __init__(self) -> None:
        self._idle_runners: deque[Runner] = deque()

    @contextmanager
    def attach_runner(self, owner: Runner, create_runner: Callable[[], Runner]) -> Iterator[Runner]:
        """Yield a runner that reads the last run of `owner`, with an operation count of 0."""
        try:
            runner = self._idle_runners.pop()
        except IndexError:
            runner = create_runner()
        evaluation, tape = runner.evaluation, runner.stepper.tape
        for name in ("calls", "slopes", "columns", "deadline_flag"):
            setattr(evaluation, name, getattr(owner.evaluation, name))
        tape.data, tape.used, runner.tape_bounds = owner.stepper.tape.data, owner.stepper.tape.used, owner.tape_bounds
        evaluation.operation_count = 0.0
        try:
            yield runner
        finally:
            tape.data = evaluation.jacobian = np.zeros(0)  # The owner may replace or release them.
            self._idle_runners.append(runner)


class ParallelSweeps:
    """The sweeps over the tape of `owner`."""

    def __init__(self, owner: Runner, scratch: SweepScratch, create_runner: Callable[[], Runner]) -> None:
        self._owner, self._scratch, self._create_runner = owner, scratch, create_runner

    def compute_jacobian(self, function: int) -> int:
        """Fill the owner's Jacobian by calling the address `function` for each part, and return a status."""
        owner, evaluation = self._owner, self._owner.evaluation

        def compute_part(blocks: tuple[int, int]) -> tuple[int, float]:
            with self._scratch.attach_runner(owner, self._create_runner) as runner:
                runner.evaluation.jacobian = evaluation.jacobian
                runner.first_column, runner.end_column = (min(WIDTH * b, evaluation.n_parameters) for b in blocks)
                if owner.row_block_count:
                    runner.row_blocks, runner.row_block_count = owner.row_blocks[slice(*blocks)], blocks[1] - blocks[0]
                return _call_sweep(function, runner.address), runner.evaluation.operation_count

        outcome = status.SOLVER_FAILED
        try:
            outcomes, operation_counts = zip(*map_in_parallel(compute_part, split_blocks(owner)), strict=True)
            evaluation.operation_count += sum(operation_counts)
            outcome = max(outcomes)
        finally:
            if outcome != status.OK:
                evaluation.jacobian.flat[0] = math.nan
        return outcome

    def multiply_gram_matrix(self, parts: list[SegmentPart], weights: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return `J.T @ (weights * (J @ direction))`, from a forward and a reverse sweep for each of `parts`."""
        owner, adjoint = self._owner, get_function_address(compute_adjoint, Runner)
        tangent = direction * owner.evaluation.slopes

        def multiply_part(part: SegmentPart) -> tuple[np.ndarray, float]:
            with self._scratch.attach_runner(owner, self._create_runner) as runner:
                evaluation, bounds = runner.evaluation, owner.tape_bounds
                # Every other segment gets an empty range of the tape.
                runner.tape_bounds = bounds.clip(bounds[part.first_segment], bounds[part.end_segment])
                _multiply_part(runner, adjoint, part.outputs, weights, tangent)
                return evaluation.gradient[: len(direction)].copy(), evaluation.operation_count

        products, operation_counts = zip(*map_in_parallel(multiply_part, parts), strict=True)
        owner.evaluation.operation_count += sum(operation_counts)
        return np.asarray(np.sum(products, axis=0))


@jit
def _call_sweep(function: int, runner: int) -> int:
    return call_address(function, (runner,))


@jit
def _multiply_part(runner: Runner, adjoint: int, outputs: np.ndarray, weights: np.ndarray, tangent: np.ndarray) -> None:
    """Leave the product in `gradient`. It is one call because each return to Python waits for the GIL."""
    evaluation = runner.evaluation
    for slot in range(runner.n_tangent_slots):
        runner.tangent[slot] = tangent[slot] if slot < len(tangent) else 0.0
    sweep_tangents(runner, 1, runner.tangent, runner.stepper.change, runner.ring)
    for index in range(evaluation.output_count):
        evaluation.cotangents[index] = 0.0
    for index in outputs:
        evaluation.cotangents[index] = weights[index] * runner.tangent[evaluation.output_slots[index]]
    call_address(adjoint, (runner,))
