"""Newton's method for a BDF step's equation, and the check of the solution's signs.

The Jacobian and its factors are so cheap that they are recomputed at every step. Newton's method then usually needs one
iteration, and the step size may change freely. The exception is a large model without derivatives, which reuses
the factors of an earlier step for as long as the simplified Newton iteration converges quickly.
"""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled.linearization import evaluate_rates, store_forcing
from sbml_estimate.engine.compiled.stepper import (
    FLUSH_OFFSET,
    Stepper,
    compute_squared_norm,
    linearize_rates,
    set_time,
)
from sbml_estimate.engine.compiled.tape import (
    FACTORS_OFFSET,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    as_lanes,
    call_address,
    get_zero,
    offset_pointer,
    sum_lanes,
)
from sbml_estimate.engine.sparse_lu import factor_matrix, solve_factored

_MAX_FACTOR_AGE = 20  # Steps for which factors are reused.
_MAX_FACTOR_DRIFT = 0.15  # The limit on |c - c0| / (c + c0), for factors that were computed with c0.
_MAX_ITERATION_ERROR = 0.01  # Of the simplified Newton iteration, as a fraction of the tolerance.


@jit_inner
def correct_with_old_factors(stepper: Stepper, time: float, c: float, factors: Floats) -> int:
    """Solve the step's equation into `solution` by simplified Newton iterations. Return whether they converged."""
    system, drift = stepper.system, (c - stepper.factored_c) / (c + stepper.factored_c)
    if abs(drift) > _MAX_FACTOR_DRIFT or stepper.step_count - stepper.factored_step > _MAX_FACTOR_AGE:
        return False
    blocks, y, rates = system.n_padded // WIDTH, as_lanes(stepper.variables), as_lanes(stepper.linear)
    base, z = as_lanes(stepper.base), as_lanes(stepper.solution)
    for i in range(blocks):
        y[i] = as_lanes(stepper.predicted)[i]
    set_time(stepper, time)
    previous_norm = 0.0
    for iteration in range(4):
        evaluate_rates(system, stepper.variables, False)
        for i in range(blocks):  # With this factor, stiff and non-stiff modes both converge at the rate `drift`.
            z[i] = (1.0 - drift) * (base[i] + c * rates[i] - y[i])
        solve_factored(system.pattern.untransposed, factors, stepper.solution)
        norm = math.sqrt(compute_squared_norm(stepper, stepper.solution))
        for i in range(blocks):
            z[i] = y[i] = y[i] + z[i]
        if iteration:
            rate = max(norm / (previous_norm + 1e-300), abs(drift))
            if not (norm < math.inf and rate < 0.5):
                return norm < 0.01 * _MAX_ITERATION_ERROR  # Then both corrections are rounding noise.
            if norm * rate < _MAX_ITERATION_ERROR * (1.0 - rate):
                return True
        previous_norm = norm
    return False


@jit_inner
def _correct_probe(stepper: Stepper, c: float, factors: Floats) -> None:
    """Solve the probe's linear equation into `solution`, and write the forcing after the `factors`."""
    system, blocks = stepper.system, stepper.system.n_padded // WIDTH
    probe, base, solution = as_lanes(stepper.change), as_lanes(stepper.base), as_lanes(stepper.solution)
    store_forcing(system, stepper.linear, c, factors)
    for i in range(blocks):
        probe[i] = base[blocks + i]
    solve_factored(system.forcing, offset_pointer(factors, system.pattern.size), stepper.change)
    solve_factored(system.pattern.untransposed, factors, stepper.change)
    for i in range(blocks):
        solution[blocks + i] = probe[i]


@jit_inner
def correct_solution(stepper: Stepper, time: float, c: float, record: Floats) -> int:
    """Solve the step's equation into `solution`, and write the factors or their point to `record`."""
    is_point = stepper.tape.used >= stepper.tape.point_threshold
    factors = stepper.tape.expanded if is_point else offset_pointer(record, FACTORS_OFFSET)
    if stepper.factored_c and call_address(stepper.correct_with_old_factors, (stepper, time, c, factors)):
        return status.OK
    stepper.factored_c = 0.0
    system = stepper.system
    blocks = system.n_padded // WIDTH
    y, rates = as_lanes(stepper.variables), as_lanes(stepper.linear)
    base, z = as_lanes(stepper.base), as_lanes(stepper.solution)
    weights = as_lanes(stepper.weights)
    for i in range(blocks):
        y[i] = as_lanes(stepper.predicted)[i]
    set_time(stepper, time)
    for _ in range(4):
        if not linearize_rates(stepper):
            return status.NOT_FINITE
        if not factor_matrix(system.pattern, offset_pointer(stepper.linear, system.n_padded), c, factors):
            return status.STEP_UNDERFLOW
        if is_point:
            for k in range(system.hoisted_offset):
                record[FACTORS_OFFSET + 1 + k] = stepper.variables[k]
        for i in range(blocks):
            z[i] = base[i] + c * rates[i] - y[i]
        solve_factored(system.pattern.untransposed, factors, stepper.solution)
        # The remaining Newton error is about the correction times its size relative to the state.
        residual = get_zero(y)
        for i in range(blocks):
            delta = abs(z[i])
            z[i] = y[i] = y[i] + z[i]
            ratio = delta * weights[i] * delta / (delta + abs(y[i]) + FLUSH_OFFSET)
            residual += ratio * ratio
        if sum_lanes(residual) < 0.01 * max(1, system.n):
            if stepper.size > system.n_padded:
                _correct_probe(stepper, c, factors)
            elif system.has_bytecode:
                stepper.factored_c, stepper.factored_step = c, stepper.step_count
            return status.OK
    return status.STEP_UNDERFLOW


@jit_inner
def has_sign_change(stepper: Stepper) -> bool:
    """Return whether the step takes a positive state below zero by more than its absolute tolerance."""
    old, new, absolute = as_lanes(stepper.differences), as_lanes(stepper.solution), as_lanes(stepper.absolute)
    product = get_zero(old)
    for i in range(stepper.system.n_padded // WIDTH):
        shifted = new[i] + absolute[i]
        product += (abs(old[i]) + old[i]) * (abs(shifted) - shifted)
    return sum_lanes(product) > 0.0


@jit_inner
def is_sign_change_spurious(stepper: Stepper) -> bool:
    """Return whether a state that the step takes below zero has no negative rate at zero, and so cannot pass it.

    A saturated rate such as V S / (K + S) is the same on both sides of its pole, so error control misses a step over
    S = 0. This overwrites the variables and their linearization.
    """
    old, new, n = stepper.differences, stepper.solution, stepper.system.n
    for i in range(n):
        stepper.variables[i] = 0.0 if old[i] > 0.0 and new[i] < -stepper.absolute[i] else new[i]
    if linearize_rates(stepper):
        for i in range(n):
            if old[i] > 0.0 and new[i] < -stepper.absolute[i] and stepper.linear[i] >= 0.0:
                return True
    return False
