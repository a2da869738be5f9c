"""Step size and order control of a variable-order BDF (Hairer, Norsett and Wanner, Solving ODEs I, III.5).

For derivatives, one sensitivity, the probe, is integrated with the states and shares in the error control.
Its direction mixes all parameters, so the steps also resolve motion that only the sensitivities have, as when the
states rest at an equilibrium.
"""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.compiled.corrector import correct_solution, has_sign_change, is_sign_change_spurious
from sbml_estimate.engine.compiled.history import accept_step, predict_solution, record_step
from sbml_estimate.engine.compiled.stepper import (
    Stepper,
    compute_squared_norm,
    linearize_rates,
    set_time,
)
from sbml_estimate.engine.compiled.tape import (
    MAX_ORDER,
    get_step_length,
    reserve_record,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    as_lanes,
    get_float_bits,
    offset_pointer,
)
from sbml_estimate.engine.sparse_lu import solve_factored

_TARGET_ERROR = 0.25  # The error that a step targets, as a fraction of the tolerance.
_LOG_PER_BIT = math.log(2.0) / 2**52
_MAX_GROWTH = (0.0, 20.0, 4.0, 2.5, 1.8, 1.5, 1.3)  # By order. Faster growth would make the formulas unstable.
_UNSTABLE_ERROR_RATIO = 0.2  # Of the squared errors at the current order and at the one below it.
_MAX_INSTABILITY_COUNT = 50
_DAMPING_ORDER, _DAMPING_STEP_COUNT = 2, 50  # The highest A-stable order, and the steps for which it is held.
_ORDER_INTERVAL = 2  # Steps from one selection of the order to the next.


@jit_inner
def _add_jacobian_product(stepper: Stepper, vector: Floats, result: Floats) -> None:
    system = stepper.system
    for k in range(system.pattern.n_jacobian):
        result[system.jacobian_rows[k]] += stepper.linear[system.n_padded + k] * vector[system.jacobian_columns[k]]


@jit_inner
def _initialize_history(stepper: Stepper, stop: float) -> bool:
    """Compute the first derivatives and the initial step size. Return False if a rate is not finite."""
    n_padded, slopes = stepper.system.n_padded, offset_pointer(stepper.differences, stepper.size)
    set_time(stepper, stepper.origin)
    if not linearize_rates(stepper):
        return False
    for i in range(stepper.size):
        slopes[i] = stepper.linear[i] if i < n_padded else 0.0
        stepper.base[i] = 0.0
    _add_jacobian_product(stepper, slopes, stepper.base)
    if stepper.size > n_padded:
        forcing = offset_pointer(stepper.linear, n_padded + stepper.system.pattern.n_jacobian)
        for i in range(n_padded):
            stepper.change[i] = 0.0
        solve_factored(stepper.system.forcing, forcing, stepper.change)
        for i in range(n_padded):
            slopes[n_padded + i] = -stepper.change[i]
        _add_jacobian_product(stepper, offset_pointer(stepper.differences, n_padded), offset_pointer(slopes, n_padded))
        _add_jacobian_product(stepper, offset_pointer(slopes, n_padded), offset_pointer(stepper.base, n_padded))
    span = min(stop - stepper.origin, 1e3 + abs(stepper.origin))
    stepper.h = max(
        min(math.sqrt(_TARGET_ERROR / (math.sqrt(compute_squared_norm(stepper, stepper.base)) + 1e-300)), 1e-2 * span),
        1e-40,
    )
    return True


@jit_inner
def _estimate_log_growth(squared_error: float, order: int) -> float:
    """Return the logarithm of the step size factor that gives the target error at `order`.

    A float's bits are a piecewise linear approximation of its binary logarithm, which is within 0.09 of it.
    """
    bit_difference = get_float_bits(_TARGET_ERROR * _TARGET_ERROR) - get_float_bits(abs(squared_error) + 1e-60)
    return bit_difference * (_LOG_PER_BIT / (2 * order + 2))


@jit_inner
def _approximate_exp(x: float) -> float:
    """Return exp(x), within 1% for |x| < 1. It increases with `x`, and is at least 1 / 16."""
    shifted = max(4.0 + x, 0.0)
    root = 0.5 + (1.0 / 32.0) * shifted * shifted  # The quadratic Taylor polynomial of exp(x / 4).
    return (root * root) * (root * root)


@jit_inner
def _select_next_step(stepper: Stepper, squared_error: float) -> None:
    """Set the order and size of the next step.

    Above order 2, a stiff oscillatory mode can stay at the size of the tolerance, and hold the step size at the limit
    of stability. The error then hardly falls with the order. If that persists, A-stable steps damp the mode.
    """
    best, order = _estimate_log_growth(squared_error, stepper.order), stepper.order
    if stepper.order_step_count >= _ORDER_INTERVAL and stepper.step_count > order:
        stepper.order_step_count = 0
        for trial_order in range(order - 1, order + 2, 2):
            if 1 <= trial_order <= MAX_ORDER:
                product = stepper.spans[0]
                for j in range(trial_order):
                    product *= stepper.spans[j]
                row = offset_pointer(stepper.differences, (trial_order + 1) * stepper.size)
                trial_error = compute_squared_norm(stepper, row) * product * product
                growth = _estimate_log_growth(trial_error, trial_order)
                if _DAMPING_ORDER <= trial_order < order:
                    is_unstable = squared_error > _UNSTABLE_ERROR_RATIO * trial_error
                    stepper.instability_count = max(stepper.instability_count + (1 if is_unstable else -1), 0)
                if growth > best:
                    best, stepper.order = growth, trial_order
        if stepper.instability_count > _MAX_INSTABILITY_COUNT:
            stepper.order, stepper.order_step_count, stepper.instability_count = _DAMPING_ORDER, -_DAMPING_STEP_COUNT, 0
    stepper.h = stepper.spans[0] * min(_approximate_exp(best), _MAX_GROWTH[stepper.order])


@jit_inner
def take_step(stepper: Stepper, stop: float) -> int:
    """Take one step, which ends at `stop` or before, and record it."""
    if not reserve_record(stepper.tape, get_step_length(stepper.system)):
        return status.OUT_OF_MEMORY
    if stepper.step_count == 0 and not _initialize_history(stepper, stop):
        return status.NOT_FINITE
    record, cause = offset_pointer(stepper.tape.data, stepper.tape.used), status.STEP_UNDERFLOW
    last, final = stepper.times[0], stop - stepper.origin
    for attempt in range(60):
        time = final if last + 1.1 * stepper.h >= final else last + stepper.h
        now = stop if time == final else min(stepper.origin + time, stop)
        if time == last:
            break
        c = predict_solution(stepper, time)
        cause, shrink = correct_solution(stepper, now, c, record), 0.25
        if cause == status.OK and has_sign_change(stepper):
            if is_sign_change_spurious(stepper):
                cause, shrink = status.STEP_UNDERFLOW, 0.5
            else:
                cause = correct_solution(stepper, now, c, record)
        if cause == status.OK:
            ratio = stepper.spans[0] * stepper.inverse_spans[stepper.order]
            errors, solution = as_lanes(stepper.predicted), as_lanes(stepper.solution)
            for i in range(stepper.size // WIDTH):
                errors[i] = ratio * (solution[i] - errors[i])
            squared_error = compute_squared_norm(stepper, stepper.predicted)
            if squared_error <= 1.0:
                if stepper.tape.is_recording:
                    record_step(stepper, time, c, record)
                stepper.now = now
                accept_step(stepper, time)
                _select_next_step(stepper, squared_error)
                return status.OK
            cause = status.STEP_UNDERFLOW
            if squared_error < math.inf:
                shrink = max(
                    math.exp(_estimate_log_growth(squared_error, stepper.order)),
                    0.2 if stepper.step_count else 1e-3,
                )
        stepper.factored_c = 0.0
        if attempt and stepper.order > 1:
            stepper.order -= 1
            stepper.order_step_count = min(stepper.order_step_count, 0)
        stepper.h = stepper.spans[0] * (min(shrink, 0.3) if attempt else shrink)
    return cause
