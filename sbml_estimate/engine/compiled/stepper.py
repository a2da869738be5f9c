"""The state of a BDF integration, and the model's rates and error norm at that state."""

from __future__ import annotations

from sbml_estimate.engine.compiled.kernels import System
from sbml_estimate.engine.compiled.linearization import evaluate_rates, zero_singular_derivatives
from sbml_estimate.engine.compiled.tape import (
    MAX_ORDER,
    Tape,
)
from sbml_estimate.engine.evaluation import MAX_OVERSHOOT
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    Struct,
    as_lanes,
    get_zero,
    offset_pointer,
    sum_lanes,
)

HISTORY_DEPTH = MAX_ORDER + 2
"""Rows of divided differences. Their times are one SIMD value, so this is `WIDTH`."""

FLUSH_OFFSET = 1e-280  # Adding and subtracting this flushes denormal numbers, which are slow.
_PROBE_TOLERANCE_FACTOR = 30.0  # The probe's tolerance, as a multiple of the states'.


class Stepper(Struct):
    """An integration in progress. Vectors of `size` hold the states and then, if there is one, the probe."""

    system: System
    tape: Tape
    variables: Floats
    change: Floats  # The probe's tangent of the variables. Its states are scratch memory during an integration.
    linear: Floats  # The linearization, which is the end of `variables`.
    size: int
    order: int
    step_count: int  # Steps.
    order_step_count: int  # Steps since the order was last selected. It starts negative while an order is held.
    instability_count: int  # Order selections that suggest a stability limit, minus those that do not.
    last_order: int
    h: float
    factored_c: float  # The `c` and the `step_count` of the last factorisation. `c` is 0 if it cannot be reused.
    factored_step: int
    correct_with_old_factors: int  # The address of that function, for a model with bytecode.
    tolerance: float
    origin: float  # The start of the history. Times are relative to it, so initial steps can be very short.
    now: float
    times: Floats  # Since the origin, the newest first.
    spans: Floats  # From each of `times` to the end of the step being tried.
    inverse_spans: Floats
    unit_vectors: Floats  # The identity matrix of size `WIDTH`.
    prefix_masks: Floats  # Row k is 1 in its first k lanes, and 0 in the others.
    differences: Floats
    predicted: Floats
    base: Floats
    solution: Floats
    weights: Floats
    absolute: Floats  # Each state's absolute tolerance.
    peaks: Floats  # Each state's largest magnitude and largest local error so far.
    errors: Floats
    origins: Floats  # Inputs, as `tabulate_cubics` gives them.
    cubics: Floats
    interval: int
    first_interval: int
    last_interval: int


@jit_inner
def set_time(stepper: Stepper, time: float) -> None:
    """Put a time, and the inputs at that time, into the variables."""
    system = stepper.system
    stepper.variables[system.time_index] = time
    if system.n_inputs:
        while stepper.interval < stepper.last_interval and time >= stepper.origins[stepper.interval + 1]:
            stepper.interval += 1
        while stepper.interval > stepper.first_interval and time < stepper.origins[stepper.interval]:
            stepper.interval -= 1
        elapsed = time - stepper.origins[stepper.interval]
        for k in range(system.n_inputs):
            c = offset_pointer(stepper.cubics, 4 * (stepper.interval * system.n_inputs + k))
            stepper.variables[system.n_padded + k] = c[0] + elapsed * (c[1] + elapsed * (c[2] + elapsed * c[3]))


@jit_inner
def _is_all_finite(values: Floats, count: int) -> bool:
    """Return whether all `values` are finite. `count` is rounded down to a multiple of `WIDTH`."""
    lanes = as_lanes(values)
    check = get_zero(lanes)
    for i in range(count // WIDTH):
        check += 0.0 * lanes[i]
    return sum_lanes(check) == 0.0


@jit_inner
def linearize_rates(stepper: Stepper) -> bool:
    """Evaluate the rates and their derivatives at the variables. False if a rate is not finite."""
    system, linear = stepper.system, stepper.linear
    count = system.n_padded + system.pattern.n_jacobian + system.n_forcing
    evaluate_rates(system, stepper.variables, True)
    if _is_all_finite(linear, count + WIDTH - 1):
        return True
    if not _is_all_finite(linear, system.n_padded):
        # A root or a Hill term of a state that has overshot zero by no more than the error of a step.
        for i in range(system.time_index):
            if stepper.variables[i] < 0.0 and (
                i >= system.n or stepper.variables[i] * stepper.weights[i] > -MAX_OVERSHOOT
            ):
                stepper.variables[i] = 0.0
        evaluate_rates(system, stepper.variables, True)
    zero_singular_derivatives(system, linear)
    return _is_all_finite(linear, system.n_padded)


@jit_inner
def set_weights(stepper: Stepper) -> None:
    blocks, tolerance = stepper.system.n_padded // WIDTH, stepper.tolerance
    has_probe = stepper.size > stepper.system.n_padded
    z, weights, absolute = as_lanes(stepper.differences), as_lanes(stepper.weights), as_lanes(stepper.absolute)
    for i in range(blocks):
        allowed = absolute[i] + tolerance * abs(z[i])
        weights[i] = 1.0 / allowed
        if has_probe:
            weights[blocks + i] = (1.0 / _PROBE_TOLERANCE_FACTOR) / (allowed + tolerance * abs(z[blocks + i]))


@jit_inner
def compute_squared_norm(stepper: Stepper, vector: Floats) -> float:
    """Return the mean square, in units of the tolerance."""
    z, weights = as_lanes(vector), as_lanes(stepper.weights)
    squares = get_zero(z)
    for i in range(stepper.size // WIDTH):
        scaled = z[i] * weights[i]
        squares += scaled * scaled
    return sum_lanes(squares) * (1.0 / max(1, stepper.system.n))
