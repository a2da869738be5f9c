"""The records that the compiled engine's integration and derivative sweeps share."""

from __future__ import annotations

from sbml_estimate.engine.compiled.events import EventState
from sbml_estimate.engine.compiled.stepper import (
    Stepper,
)
from sbml_estimate.engine.compiled.tape import (
    Outputs,
)
from sbml_estimate.engine.discontinuities.step_limits import StepLimiter
from sbml_estimate.engine.evaluation import (
    Evaluation,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    Floats,
    Ints,
    Struct,
    get_zero,
    offset_pointer,
)


class Schedule(Struct):
    """A plan's segments as arrays."""

    count: int
    parents: Ints
    roots: Ints
    calls_before: Ints
    starts: Floats
    ends: Floats
    continued: Ints  # Whether a child segment starts at the end, and executes any event that is due then.
    snapshots: Ints  # For each segment, the index of its snapshot of the event queue, or -1.
    n_sources: int
    sources: Ints  # For each segment, the slots of the states and then of the constants.
    output_bounds: Ints
    outputs: Outputs
    input_intervals: Ints  # For each segment, its first and last interval of the inputs.


class Runner(Struct):
    """One thread's state."""

    evaluation: Evaluation
    schedule: Schedule
    stepper: Stepper
    events: EventState
    limiter: StepLimiter
    advance: int  # The functions `advance_segment` and, with switches or events, `handle_discontinuity`.
    handle_discontinuity: int
    steady_state_function: int  # The addresses of `is_steady_state` and of its test.
    steady_state_test: int
    save_queue: int  # The functions of these names, if delayed events can span segments.
    restore_queue: int
    segment: int
    output: int
    steps: int
    scales: Floats
    last_triggers: Ints  # For each segment.
    tape_bounds: Ints
    n_slots: int
    n_change: int
    n_tangent_slots: int  # Those of the memory, then those of the event queue's snapshots.
    signs: Floats  # The probe's direction.
    tangent: Floats  # Of the memory: the probe's, or the adjoint's.
    ring: Floats
    nonzero_indices: Ints
    step_cost: float  # The operation counts of a step with and without derivatives, and of replaying one double.
    value_step_cost: float
    replay_cost: float
    first_column: int  # The range of the Jacobian's columns that `compute_tangents` fills.
    end_column: int
    max_block_count: int
    active_blocks: Ints
    wide_tangent: Floats  # The same in lanes, for each of `max_block_count` blocks of columns.
    wide_change: Floats
    wide_ring: Floats
    row_block_count: int  # For `reverse_jacobian`: the indices of the outputs that share each sweep.
    row_blocks: Ints


@jit_inner
def gather_sources(runner: Runner, segment: int, slots: Floats, n_constants: int, variables: Floats) -> None:
    """Gather a segment's states and constants, or their tangents."""
    system = runner.stepper.system
    sources = offset_pointer(runner.schedule.sources, segment * runner.schedule.n_sources)
    for i in range(system.time_index + 1):
        variables[i] = slots[sources[i]] if i < system.n else get_zero(variables)
    for j in range(n_constants):
        variables[system.time_index + 1 + j] = slots[sources[system.n + j]]
