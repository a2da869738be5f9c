"""The record through which compiled code calls an engine, and the tolerances that all engines use."""

from __future__ import annotations

from sbml_estimate.engine.calls import Calls, execute_calls
from sbml_estimate.engine.jit import jit_entry, jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct

ACCURATE = 1e-8
"""The relative tolerance of a reported result."""

ABSOLUTE_RATIO = 1e-4
"""A state's absolute tolerance is this fraction of the relative tolerance times the state's scale."""

MAX_OVERSHOOT = 100.0
"""By this many absolute tolerances a state that decays may pass zero. Its roots and Hill terms must stay numbers, so
an output that is no further below zero, nor further than the tolerance times its peak, is given a positive sign."""

MIN_STEADY_DURATION = 100.0
"""At tolerance `ACCURATE`, a steady state must hold for this long, and for as long again as it took to reach."""

MAX_STEPS = 2_000_000


class Evaluation(Struct):
    """One thread's evaluation state. `run`, `tangents` and `adjoint` point to functions of `engine`.

    `run` fills the memory from its first `n_parameters` slots, and returns a status. If `differentiable` was set for
    it, then `tangents` fills `jacobian`, and `adjoint` fills `gradient` with the sum of the Jacobian's rows, weighted
    by `cotangents`. Derivatives are those of the `output_slots` by the parameters, times `slopes`.
    """

    memory: Floats
    calls: Calls
    n_parameters: int
    tolerance: float
    max_steps: int
    steps: int  # The maximum step count of a segment in the last run, if the engine counts them.
    operation_count: float  # A deterministic cumulative cost estimate, in units of about a nanosecond.
    deadline_flag: Ints  # Once this is set, `run` and `tangents` must soon return `status.DEADLINE_EXPIRED`.
    differentiable: int
    slopes: Floats
    sizes: Floats  # Each parameter's characteristic scale.
    output_count: int
    output_slots: Ints
    columns: Ints  # The parameter of each column of the Jacobian.
    jacobian: Floats  # Shaped (blocks of columns, outputs, lanes).
    cotangents: Floats
    gradient: Floats
    absolute_factors: Floats  # For each state, a factor on its absolute tolerance.
    absolute_errors: Floats  # For each slot of a state, its absolute tolerance, or 0 if the state was always 0.
    log_slot_count: int
    log_slots: Ints  # The arguments of logarithms.
    log_state_count: int
    log_states: Ints  # The indices of the states that they depend on.
    engine: int
    run: int
    tangents: int
    adjoint: int


@jit_entry
def compute_calls(evaluation: Evaluation, first: int, last: int) -> None:
    execute_calls(evaluation.calls, evaluation.memory, first, last)


@jit_inner
def scale_states(states: Floats, n: int, scales: Floats) -> None:
    """Set `scales` to each state's initial magnitude, or the minimum non-zero one if it is 0, capped at 1."""
    smallest = 1.0
    for i in range(n):
        if 1e-30 < abs(states[i]) < smallest:
            smallest = abs(states[i])
    for i in range(n):
        scales[i] = min(1.0, abs(states[i])) if abs(states[i]) > 1e-30 else smallest
