"""The compiled engine: a plan and its kernels, set out for the passes in `segments` and `sweeps`."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from numba import types

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled import segments, sweeps
from sbml_estimate.engine.compiled.column_order import count_reached_states
from sbml_estimate.engine.compiled.corrector import correct_with_old_factors
from sbml_estimate.engine.compiled.costs import estimate_costs
from sbml_estimate.engine.compiled.event_queue import create_queue
from sbml_estimate.engine.compiled.events import EventState, handle_discontinuity, restore_queue, save_queue
from sbml_estimate.engine.compiled.kernel_cache import compile_kernels
from sbml_estimate.engine.compiled.parallel_sweeps import (
    ParallelSweeps,
    SegmentPart,
    SweepScratch,
    split_blocks,
    split_segments,
)
from sbml_estimate.engine.compiled.reverse_jacobian import compute_jacobian_rows, plan_row_blocks
from sbml_estimate.engine.compiled.runner import Runner, Schedule
from sbml_estimate.engine.compiled.stepper import HISTORY_DEPTH, Stepper
from sbml_estimate.engine.compiled.tape import RING_SIZE, Outputs, Tape
from sbml_estimate.engine.discontinuities.chatter import ChatterDetector
from sbml_estimate.engine.discontinuities.modes import HORIZON
from sbml_estimate.engine.discontinuities.step_limits import TimeTerms
from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.engine.jit import get_function_address
from sbml_estimate.engine.numba_types import WIDTH, allocate_aligned, pad_to_lanes
from sbml_estimate.engine.parallel import NativeCallback
from sbml_estimate.engine.program import Program, describe_failure
from sbml_estimate.engine.protocol import EngineCapabilities
from sbml_estimate.model.inputs import tabulate_cubics

_MAX_SWEEP_DOUBLES = 2**21  # For the blocks of columns that share a pass over the tape.
_MIN_SORTED_COLUMNS = 100


class CompiledEngine:
    capabilities = EngineCapabilities(has_exact_derivatives=True, relative_cost=1)

    def __init__(self, program: Program) -> None:
        self.program, plan = program, program.plan
        active = {
            id_ for segment in plan.segments for id_ in plan.constants if plan.dependency_masks[segment.sources[id_]]
        }
        self.kernels = compile_kernels(plan.model, active)
        self.time_terms = TimeTerms(plan)
        self.origins, self.cubics, input_intervals = _build_input_tables(plan)
        index = {segment: k for k, segment in enumerate(plan.segments)}
        state_indices = {id_: k for k, id_ in enumerate(plan.model.states)}
        ids = [*plan.model.states, *self.kernels.constants]
        outputs = [segment.list_outputs() for segment in plan.segments]
        entries = [states for table in outputs for _, states in table]
        parents = dict.fromkeys(s.parent for s in plan.segments if s.parent and self.kernels.system.n_delays)
        snapshots = {segment: k for k, segment in enumerate(parents)}
        self.snapshot_count, self.chatter = len(snapshots), ChatterDetector(plan)
        self.schedule = Schedule(
            count=len(plan.segments),
            parents=[-1 if segment.parent is None else index[segment.parent] for segment in plan.segments],
            roots=[index[segment.root] for segment in plan.segments],
            calls_before=[segment.calls_before for segment in plan.segments],
            starts=[segment.start for segment in plan.segments],
            ends=[min(segment.last_time, HORIZON) for segment in plan.segments],
            continued=[segment.end is not None for segment in plan.segments],
            snapshots=[snapshots.get(segment, -1) for segment in plan.segments],
            n_sources=len(ids),
            sources=[segment.sources[id_] for segment in plan.segments for id_ in ids],
            output_bounds=np.cumsum([0, *map(len, outputs)]),
            outputs=Outputs(
                times=[time for table in outputs for time, _ in table] + [math.inf],
                bounds=np.cumsum([0, *map(len, entries)]),
                states=[state_indices[id_] for states in entries for id_ in states],
                slots=[slot for states in entries for slot in states.values()],
            ),
            input_intervals=input_intervals,
        )
        self.sweep_scratch = SweepScratch()

    def create_workspace(self) -> CompiledWorkspace:
        return CompiledWorkspace(self)

    def create_sweep_runner(self) -> Runner:
        return CompiledWorkspace(self).allocate_sweeps()

    @cached_property
    def sorted_columns(self) -> np.ndarray:
        return self.program.sort_columns(count_reached_states(self.program.plan, self.kernels).tolist())

    @cached_property
    def segment_parts(self) -> list[SegmentPart]:
        system = self.kernels.system
        return split_segments(self.program.plan, self.program.output_slots, system.pattern.size + system.n_forcing)


def _build_input_tables(plan: EvaluationPlan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs' concatenated interval origins and cubics, and each segment's first and last interval."""
    if not plan.model.inputs:
        return np.zeros(1), np.zeros(1), np.zeros((len(plan.segments), 2))
    origins, cubics = [], []
    for segment in plan.segments:
        starts, coefficients = tabulate_cubics([segment.experiment.inputs[id_] for id_ in plan.model.inputs])
        first = int(np.searchsorted(starts[1:], segment.start, "right"))
        last = max(first, int(np.searchsorted(starts[1:], segment.last_time, "left")))
        origins.append(starts[first : last + 1])
        cubics.append(coefficients[first : last + 1])
    bounds = np.cumsum([0, *map(len, origins)])
    return np.concatenate(origins), np.concatenate(cubics), np.c_[bounds[:-1], bounds[1:] - 1]


class CompiledWorkspace:
    def __init__(self, engine: CompiledEngine) -> None:
        self._engine, kernels, system = engine, engine.kernels, engine.kernels.system
        self.evaluation = evaluation = engine.program.create_evaluation()
        shift_index = system.time_index + 1 + system.n_active
        n_slots = len(evaluation.memory)
        queue = create_queue(system, engine.snapshot_count, first_slot=n_slots)
        n_change = shift_index + 1 + queue.capacity * queue.tangent_width
        n_tangent_slots = n_slots + engine.snapshot_count * queue.capacity * queue.tangent_width
        vectors = allocate_aligned(7, 2 * system.n_padded)
        variables = allocate_aligned(kernels.n_variables)
        lane_tables = allocate_aligned(2, WIDTH, WIDTH)
        lane_tables[:] = np.eye(WIDTH), np.tri(WIDTH, k=-1)
        stepper = Stepper(
            system=system,
            tape=Tape(kernels),
            variables=variables,
            change=allocate_aligned(n_change),
            linear=variables[system.linear_offset :],
            times=allocate_aligned(HISTORY_DEPTH + 1),
            spans=allocate_aligned(HISTORY_DEPTH),
            inverse_spans=allocate_aligned(HISTORY_DEPTH),
            unit_vectors=lane_tables[0],
            prefix_masks=lane_tables[1],
            differences=allocate_aligned(HISTORY_DEPTH * 2 * system.n_padded),
            origins=engine.origins,
            cubics=engine.cubics,
            **dict(
                zip(("predicted", "base", "solution", "weights", "absolute", "peaks", "errors"), vectors, strict=True)
            ),
        )
        if system.has_bytecode:
            argument_types = Stepper, types.float64, types.float64, types.CPointer(types.float64)
            stepper.correct_with_old_factors = get_function_address(correct_with_old_factors, *argument_types)
        events = EventState(
            stepper=stepper,
            modes=kernels.create_modes(stepper.variables),
            triggers=np.zeros(system.n_events),
            queue=queue,
            tangent=np.zeros(n_tangent_slots),
            jump=np.zeros(kernels.n_jump),
            velocities=np.zeros(system.time_index + 1),
            shift_index=shift_index,
        )
        self._runner = Runner(
            evaluation=evaluation,
            schedule=engine.schedule,
            stepper=stepper,
            events=events,
            limiter=engine.time_terms.create_limiter(stepper.variables, kernels.variable_indices),
            advance=get_function_address(segments.advance_segment, Runner),
            handle_discontinuity=get_function_address(handle_discontinuity, EventState)
            if events.modes.count or system.n_events
            else 0,
            save_queue=get_function_address(save_queue, EventState) if engine.snapshot_count else 0,
            restore_queue=get_function_address(restore_queue, EventState) if engine.snapshot_count else 0,
            scales=np.ones(system.n),
            last_triggers=np.zeros(engine.schedule.count * system.n_events),
            tape_bounds=np.zeros(engine.schedule.count + 1),
            n_slots=n_slots,
            n_change=n_change,
            n_tangent_slots=n_tangent_slots,
            signs=_build_probe_direction(evaluation.n_parameters),
            tangent=events.tangent,
            ring=allocate_aligned(RING_SIZE * system.n_padded),
            nonzero_indices=np.zeros(system.n_active),
            active_blocks=np.zeros(evaluation.n_parameters // WIDTH + 1),
            **estimate_costs(system),
        )
        if criterion := engine.program.steady_state_criterion:
            runner = self._runner
            test = criterion.allocate_test(
                memory=evaluation.memory, tangent=runner.tangent, states=stepper.differences, weights=stepper.weights
            )
            runner.steady_state_function, runner.steady_state_test = criterion.get_test_function(), runner.retain(test)
        evaluation.engine = self._runner.address
        evaluation.run = get_function_address(segments.run_plan, Runner)
        evaluation.adjoint = get_function_address(sweeps.compute_adjoint, Runner)
        self._sweeps = ParallelSweeps(self._runner, engine.sweep_scratch, engine.create_sweep_runner)

    def allocate_sweeps(self) -> Runner:
        """Allocate the scratch memory of the Jacobian's sweeps, and return the runner."""
        runner = self._runner
        block_size = WIDTH * (runner.n_tangent_slots + runner.n_change + len(runner.ring))
        count = runner.max_block_count = max(1, min(len(runner.active_blocks), _MAX_SWEEP_DOUBLES // block_size))
        runner.wide_tangent = allocate_aligned(count * runner.n_tangent_slots, WIDTH)
        runner.wide_change = allocate_aligned(count * runner.n_change, WIDTH)
        runner.wide_ring = allocate_aligned(count * len(runner.ring), WIDTH)
        runner.end_column = self.evaluation.n_parameters
        return runner

    def allocate_jacobian(self) -> None:
        evaluation = self.evaluation
        if evaluation.tangents:
            return
        runner = self.allocate_sweeps()
        evaluation.jacobian = allocate_aligned(
            pad_to_lanes(evaluation.n_parameters) // WIDTH, evaluation.output_count, WIDTH
        )
        if evaluation.n_parameters >= _MIN_SORTED_COLUMNS:
            evaluation.columns = self._engine.sorted_columns
        system = runner.stepper.system
        rows = plan_row_blocks(self._engine.program.plan, system, evaluation.output_slots)
        if rows is None:
            system.pattern.untransposed.prepare_lanes()
        else:
            system.pattern.transposed.prepare_lanes()
            system.transposed_forcing.prepare_lanes()
            runner.row_blocks, runner.row_block_count = rows, len(rows)
        function = sweeps.compute_tangents if rows is None else compute_jacobian_rows
        evaluation.tangents = address = get_function_address(function, Runner)
        if len(split_blocks(runner)) > 1:
            self._callback = NativeCallback(lambda parallel: parallel.compute_jacobian(address), self._sweeps)
            evaluation.tangents = self._callback.address

    def multiply_gram_matrix(self, weights: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self._sweeps.multiply_gram_matrix(self._engine.segment_parts, weights, direction)

    def describe_failure(self, outcome: int) -> str:
        stepper, plan = self._runner.stepper, self._engine.program.plan
        n, size = stepper.system.n, stepper.size
        drift = np.abs(stepper.differences[size : size + n] * stepper.weights[:n])
        steady = self._engine.schedule.outputs.times[self._runner.output] == math.inf
        if steady and outcome in (status.TOO_MANY_STEPS, status.OUT_OF_MEMORY, status.STEP_UNDERFLOW):
            outcome = status.NO_STEADY_STATE
        segment, time = plan.segments[self._runner.segment], stepper.variables[stepper.system.time_index]
        chatter = self._engine.chatter.describe_chatter(segment, self.evaluation.memory, time, stepper.variables[:n])
        return chatter or describe_failure(plan, segment, stepper.now, outcome, drift)


def _build_probe_direction(count: int) -> np.ndarray:
    """Return irregular weights of both signs, so that no two parameters' effects cancel."""
    fractions = (np.arange(1, count + 1) * math.sqrt(2)) % 1
    return np.where(fractions < 0.5, fractions - 1, fractions)
