"""A bounded Gauss-Newton trust-region search, compiled, for either engine.

Steps solve `(H + damping M) step = -gradient` for the damping that reaches the trust radius (More and Sorensen
1983), where M measures a step in the parameters' units. H is the Fisher matrix. Where that has stopped predicting well,
as it does when residuals are large, a secant estimate of the rest of the Hessian is added (Dennis et al. 1981).
"""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address, offset_pointer
from sbml_estimate.estimation.optimizers.second_order_correction import (
    StepCorrection,
    compute_corrected_gradient,
    save_linearization,
)
from sbml_estimate.problem.likelihood import Likelihood, compute_nll, run_simulation, set_point
from sbml_estimate.problem.nuisance import Nuisance, optimize_nuisance

CONVERGED, MAX_ITERATIONS, STOPPED, PRUNED, FAILED = range(5)
HISTORY_LENGTH = 8
"""The number of steps over which the recent decrease is measured."""

_EXTRAPOLATION_FACTOR = 20.0  # Prune if value - factor * recent_decrease > pruning_threshold.
_SECANT_THRESHOLD = 10.0  # The secant term is used only near convergence, where a step's decrease is below this.
_MAX_RADIUS = 10.0
_GOOD_GAIN_RATIO = 0.7  # Of the actual to the expected decrease. Above it the radius grows.


class Lapack(Struct):
    """The addresses of Fortran routines, and their by-reference arguments."""

    dpotrf: int
    dtrsv: int
    arguments: Ints  # The order, the `info` flag, 1, and then the letters U, T and N.


class TrustRegionState(Struct):
    likelihood: Likelihood
    nuisance: Nuisance
    lapack: Lapack
    correction: StepCorrection
    max_corrections: int
    fisher_function: int
    n: int
    tolerance: float
    function_tolerance: float  # The minimum significant decrease, for residuals of size 1.
    pruning_threshold: float  # The search stops if its extrapolated value stays above this.
    max_iterations: int
    max_operation_count: float  # The search stops once the evaluation's cumulative count exceeds this.
    stop: Ints
    x: Floats
    lower: Floats
    upper: Floats
    metric: Floats
    value: float
    iterations: int
    radius: float
    damping: float
    use_secant: int
    gradient: Floats
    fisher: Floats
    secant: Floats
    step: Floats
    trial: Floats
    free: Ints
    matrix: Floats
    vector: Floats
    history: Floats
    scratch: Floats


@jit_inner
def _evaluate_trial(state: TrustRegionState, x: Floats) -> float:
    """Return the objective at `x` after optimizing its nuisance parameters in place, or infinity."""
    likelihood = state.likelihood
    set_point(likelihood, x)
    is_simulated = run_simulation(likelihood, state.tolerance, likelihood.evaluation.differentiable)
    if not is_simulated or compute_nll(likelihood) == math.inf:
        return math.inf
    return optimize_nuisance(likelihood, state.nuisance, x, state.lower, state.upper, state.scratch)


@jit_inner
def evaluate_start(state: TrustRegionState) -> int:
    """Set `value` to the objective at `state.x`, whose nuisance parameters are optimized, without derivatives."""
    state.likelihood.evaluation.differentiable = 0
    state.value = _evaluate_trial(state, state.x)
    return 0


@jit_inner
def _solve_triangular(state: TrustRegionState, transpose_index: int) -> None:
    arguments = state.lapack.arguments
    upper, unit_stride = offset_pointer(arguments, 3), offset_pointer(arguments, 2)
    transpose, non_unit = offset_pointer(arguments, transpose_index), offset_pointer(arguments, 5)
    call_address(
        state.lapack.dtrsv, (upper, transpose, non_unit, arguments, state.matrix, arguments, state.vector, unit_stride)
    )


@jit_inner
def _solve_step(state: TrustRegionState, count: int) -> bool:
    """Solve for the damped step of `count` free parameters. Return False if the matrix is not positive definite."""
    n, arguments = state.n, state.lapack.arguments
    for a in range(count):
        state.step[state.free[a]] = 0.0
    for a in range(count):
        i = state.free[a]
        fisher, secant = offset_pointer(state.fisher, i * n), offset_pointer(state.secant, i * n)
        row = offset_pointer(state.matrix, a * count)
        for b in range(a + 1):
            row[b] = fisher[state.free[b]] + state.use_secant * secant[state.free[b]]
        row[a] += state.damping * state.metric[i] + 1e-13 * fisher[i]
        rhs = -state.gradient[i]
        for j in range(n):
            rhs -= (fisher[j] + state.use_secant * secant[j]) * state.step[j]
        state.vector[a] = rhs
    arguments[0], arguments[1] = count, 0
    if count:
        upper, info = offset_pointer(arguments, 3), offset_pointer(arguments, 1)
        call_address(state.lapack.dpotrf, (upper, arguments, state.matrix, arguments, info))
        if arguments[1]:
            return False
        _solve_triangular(state, arguments[2] + 3)
        _solve_triangular(state, arguments[2] + 4)
    for a in range(count):
        state.step[state.free[a]] = state.vector[a]
    return True


@jit_inner
def _compute_step_norm(state: TrustRegionState) -> float:
    squares = 0.0
    for i in range(state.n):
        squares += state.metric[i] * state.step[i] ** 2
    return math.sqrt(squares)


@jit_inner
def _propose_step(state: TrustRegionState) -> bool:
    """Compute a step within the trust region and the bounds. Return whether the radius limited it."""
    count, gradient_squares, radius = 0, 0.0, state.radius
    for i in range(state.n):
        state.step[i], slope = 0.0, state.gradient[i]
        if (state.x[i] > state.lower[i] and slope > 0.0) or (state.x[i] < state.upper[i] and slope < 0.0):
            state.free[count] = i
            count += 1
            gradient_squares += slope**2 / state.metric[i]
    max_damping = math.sqrt(gradient_squares) / state.radius + 1e-300
    min_damping, length = 1e-9 * max_damping, 0.0
    state.damping = max(min_damping, min(state.damping, max_damping))
    for _ in range(30):
        if not _solve_step(state, count):
            min_damping = state.damping = 4.0 * state.damping + 1e-3 * max_damping
            continue
        length = _compute_step_norm(state)
        if count == 0 or (length < 1.25 * radius and (length > 0.8 * radius or state.damping <= min_damping)):
            break
        for a in range(count):
            state.vector[a] = state.metric[state.free[a]] * state.step[state.free[a]]
        _solve_triangular(state, state.lapack.arguments[2] + 3)
        squared_norm = 1e-300
        for a in range(count):
            squared_norm += state.vector[a] ** 2
        state.damping = max(min_damping, state.damping + length**2 / squared_norm * (length - radius) / radius)
    for sweep in range(5):
        free_count = 0
        for a in range(count):
            i = state.free[a]
            clipped = min(max(state.x[i] + state.step[i], state.lower[i]), state.upper[i])
            if clipped == state.x[i] + state.step[i]:
                state.free[free_count] = i
                free_count += 1
            else:
                state.step[i] = clipped - state.x[i]
        if free_count == count or sweep == 4 or not _solve_step(state, free_count):
            break
        count = free_count
    return length > 0.8 * state.radius


@jit_inner
def _compute_quadratic(state: TrustRegionState, matrix: Floats, product: Floats) -> float:
    """Return `step' matrix step`, and write `matrix step` to `product`."""
    result = 0.0
    for i in range(state.n):
        row, entry = offset_pointer(matrix, i * state.n), 0.0
        for j in range(state.n):
            entry += row[j] * state.step[j]
        product[i] = entry
        result += entry * state.step[i]
    return result


@jit_inner
def _update_secant(state: TrustRegionState) -> None:
    """Update `secant` so that its sum with the Fisher matrix satisfies the secant equation of the last step."""
    n, likelihood, residual, direction = state.n, state.likelihood, state.vector, state.trial
    _compute_quadratic(state, likelihood.fisher, residual)
    secant_curvature = _compute_quadratic(state, state.secant, direction)
    target_curvature = curvature = 0.0
    for i in range(n):
        change = likelihood.evaluation.gradient[i] - state.gradient[i]
        residual[i] = change - residual[i]
        target_curvature += residual[i] * state.step[i]
        curvature += change * state.step[i]
    sizing = min(1.0, abs(target_curvature) / (abs(secant_curvature) + 1e-300))
    for i in range(n):
        residual[i] -= sizing * direction[i]
        direction[i] = (likelihood.evaluation.gradient[i] - state.gradient[i]) / curvature if curvature > 0.0 else 0.0
    excess = target_curvature - sizing * secant_curvature
    for i in range(n):
        row, a, b = offset_pointer(state.secant, i * n), direction[i], residual[i] - excess * direction[i]
        for j in range(n):
            row[j] = sizing * row[j] + a * residual[j] + b * direction[j]


@jit_inner
def _accept_point(state: TrustRegionState, value: float) -> None:
    """Make the last linearized point, with objective `value`, the current iterate."""
    likelihood = state.likelihood
    state.value = state.history[state.iterations % HISTORY_LENGTH] = value
    for i in range(state.n):
        state.gradient[i] = likelihood.evaluation.gradient[i]
    for k in range(state.n * state.n):
        state.fisher[k] = likelihood.fisher[k]
    save_linearization(state.correction, likelihood)


@jit_inner
def _correct_trial(state: TrustRegionState, value: float, target_value: float) -> float:
    """Apply second-order corrections to `trial`, whose objective is `value`, until that is below `target_value`.

    Return the lowest value. If it is below the iterate's, its point is `trial` and was evaluated last.
    """
    correction, n = state.correction, state.n
    for _ in range(state.max_corrections):
        if not target_value < value < math.inf or not compute_corrected_gradient(
            correction, state.likelihood, state.x, state.trial, state.gradient
        ):
            break
        _propose_step(state)
        for i in range(n):
            correction.best_trial[i] = state.trial[i]
            state.trial[i] = min(max(state.x[i] + state.step[i], state.lower[i]), state.upper[i])
        corrected_value = _evaluate_trial(state, state.trial)
        if not corrected_value < value:
            if value < state.value:
                for i in range(n):
                    state.trial[i] = correction.best_trial[i]
                value = _evaluate_trial(state, state.trial)
            break
        # Stop unless this correction has removed a substantial part of the excess.
        is_slow, value = corrected_value - target_value > 0.6 * (value - target_value), corrected_value
        if is_slow:
            break
    for i in range(n):
        state.gradient[i] = correction.gradient[i]
    return value


@jit_inner
def run_trust_region(state: TrustRegionState) -> int:
    """Optimize `state.x` in place, and return the termination reason."""
    likelihood, evaluation, n = state.likelihood, state.likelihood.evaluation, state.n
    evaluation.differentiable, state.iterations, state.use_secant, state.damping, state.value = 1, 0, 0, 0.0, math.inf
    state.radius = 1.0
    for k in range(n * n):
        state.secant[k] = 0.0
    value, max_steps = _evaluate_trial(state, state.x), evaluation.max_steps
    if value == math.inf or call_address(state.fisher_function, (likelihood,)) != status.OK:
        state.value = value
        return FAILED
    _accept_point(state, value)
    failures, row_count = 0, max(1, likelihood.rows.count)
    min_decrease = state.function_tolerance * likelihood.chi2 / likelihood.variance / row_count
    while state.iterations < state.max_iterations and evaluation.operation_count < state.max_operation_count:
        if state.stop[0]:
            return STOPPED
        if evaluation.steps and not failures:  # Abort trials that take far more integration steps.
            evaluation.max_steps = min(max_steps, 500 + 4 * evaluation.steps)
        limited = _propose_step(state)
        length, slope = _compute_step_norm(state), 0.0
        for i in range(n):
            state.trial[i] = min(max(state.x[i] + state.step[i], state.lower[i]), state.upper[i])
            slope += state.gradient[i] * state.step[i]
        fisher_decrease = -slope - 0.5 * _compute_quadratic(state, state.fisher, state.vector)
        secant_decrease = -0.5 * _compute_quadratic(state, state.secant, state.vector)
        expected = fisher_decrease + state.use_secant * secant_decrease
        if not length > 1e-10 or (0.0 <= expected < 0.1 * min_decrease and (failures or not limited)) or failures > 20:
            return CONVERGED
        value = _evaluate_trial(state, state.trial) if expected > 0.0 else math.inf
        decrease = state.value - value
        if value < math.inf:
            is_small = abs(decrease) < _SECANT_THRESHOLD * min_decrease / state.function_tolerance
            state.use_secant = is_small and abs(fisher_decrease + secant_decrease - decrease) < abs(
                fisher_decrease - decrease
            )
        if decrease < 0.25 * expected and expected > min_decrease:
            value = _correct_trial(state, value, state.value - _GOOD_GAIN_RATIO * expected)
            decrease = state.value - value
        if not decrease > 0.25 * expected:
            state.radius = min(state.radius, length) * (0.5 if decrease > 0.0 else 0.25)
        elif decrease > _GOOD_GAIN_RATIO * expected:
            state.radius = min(max(state.radius, 2.0 * length), _MAX_RADIUS)
        if not decrease > 0.0 or call_address(state.fisher_function, (likelihood,)) != status.OK:
            state.radius, failures = min(state.radius, 0.5 * length), failures + 1
            continue
        for i in range(n):
            state.step[i], state.x[i] = state.trial[i] - state.x[i], state.trial[i]
        _update_secant(state)
        state.iterations, failures = state.iterations + 1, 0
        oldest_value = state.history[state.iterations % HISTORY_LENGTH]
        recent_decrease = oldest_value - value if state.iterations >= HISTORY_LENGTH else math.inf
        _accept_point(state, value)
        min_decrease = state.function_tolerance * likelihood.chi2 / likelihood.variance / row_count
        if recent_decrease < min_decrease:
            return CONVERGED
        if _EXTRAPOLATION_FACTOR * recent_decrease < value - state.pruning_threshold:
            return PRUNED
    return MAX_ITERATIONS
