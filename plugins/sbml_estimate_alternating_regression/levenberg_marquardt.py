"""Bounded Levenberg-Marquardt for the few parameters of one equation.

A structure search makes many thousands of such fits, each over in a fraction of a millisecond, so they bypass the
general objective and its local search.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from sbml_estimate.plugin_api.jit import jit


@numba.njit(inline="always")  # Numba cannot cache a function that takes another as an argument, unless it is inlined.
def minimize_deviance(
    linearize: Callable[..., float],
    data: Any,
    theta: np.ndarray,
    free: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    max_iterations: int,
    tolerance: float,
    history: np.ndarray,
) -> tuple[float, int]:
    """Minimize over `theta[free]` in place, and return the last value and the number of iterations.

    `linearize(data, theta, free, negative_gradient, hessian)` returns the value, or inf, and fills in minus half its
    gradient and half its Gauss-Newton Hessian. The search ends when the predicted decrease is below `tolerance`.
    `history` receives the value after each iteration, up to its length.
    """
    size = len(free)
    negative_gradient, hessian = np.empty(size), np.empty((size, size))
    trial_gradient, trial_hessian = np.empty(size), np.empty((size, size))
    trial = theta.copy()
    value, damping, iteration = np.inf, 1e-4, 0
    while iteration < max_iterations:
        trial_value = linearize(data, trial, free, trial_gradient, trial_hessian)
        improved = trial_value < value
        if improved:
            value, damping = trial_value, max(damping / 8, 1e-13)
            negative_gradient, trial_gradient = trial_gradient, negative_gradient
            hessian, trial_hessian = trial_hessian, hessian
            for k in free:
                theta[k] = trial[k]
        else:
            damping = max(damping * 6, 1e-7)
        if iteration < len(history):
            history[iteration] = value
        iteration += 1
        if value == np.inf or damping > 1e4:
            break
        predicted_decrease = _propose_step(theta, free, lower, upper, negative_gradient, hessian, damping, trial)
        if predicted_decrease < tolerance and (damping < 1e-6 or not improved):
            break
    return value, iteration


@jit
def add_prior(
    value: float,
    scale: float,
    prior: np.ndarray,
    theta: np.ndarray,
    free: np.ndarray,
    negative_gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """Divide the derivatives by the variance `scale` and add the prior to them. Return `value` plus the prior."""
    for k in range(len(free)):
        offset, precision = theta[free[k]] - prior[0, free[k]], prior[1, free[k]]
        value += precision * offset**2
        negative_gradient[k] = negative_gradient[k] / scale - precision * offset
        for j in range(k + 1):
            hessian[k, j] /= scale
        hessian[k, k] += precision
    return value if np.isfinite(value) else np.inf


@jit
def _propose_step(
    theta: np.ndarray,
    free: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    negative_gradient: np.ndarray,
    hessian: np.ndarray,
    damping: float,
    trial: np.ndarray,
) -> float:
    """Write `theta` plus the damped step into `trial`, by a Cholesky solve. Return the predicted decrease."""
    size = len(free)
    factor, step = np.empty((size, size)), np.empty(size)
    predicted_decrease = 0.0
    for i in range(size):
        k = free[i]
        is_fixed = lower[k] == upper[k] or (theta[k] <= lower[k] if negative_gradient[i] < 0 else theta[k] >= upper[k])
        pivot, remainder = hessian[i, i] * (1 + damping), negative_gradient[i]
        for j in range(i):
            entry = hessian[i, j]
            for m in range(j):
                entry -= factor[i, m] * factor[j, m]
            factor[i, j] = entry / factor[j, j]
            pivot -= factor[i, j] ** 2
            remainder -= factor[i, j] * step[j]
        # An infinite pivot takes the parameter out of this step.
        factor[i, i] = np.sqrt(pivot) if pivot > 0 and not is_fixed else np.inf
        step[i] = remainder / factor[i, i]
        predicted_decrease += step[i] ** 2
    max_step = 1.0
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            step[i] -= factor[j, i] * step[j]
        step[i] /= factor[i, i]
        max_step = max(max_step, abs(step[i]))
    for i in range(size):
        # Every parameter is an exponent, so the linearisation says little beyond a step of 1.
        trial[free[i]] = theta[free[i]] + step[i] / max_step
    _correct_step(theta, trial)
    for k in free:
        trial[k] = min(max(trial[k], lower[k]), upper[k])
    return predicted_decrease


@jit
def _correct_step(theta: np.ndarray, trial: np.ndarray) -> None:
    """Correct `trial` at second order, so that the step is linear in turnover x (g - h) instead of in g and h.

    Data fix that product far better than its factors. Linear steps leave the resulting curved valley, which
    is also why plain alternation converges slowly.
    """
    width = len(theta) // 2
    if trial[0] == theta[0] or trial[width] == theta[width]:
        return
    log_rate_change = (trial[0] - theta[0] + trial[width] - theta[width]) / 2
    shrink = np.exp(-log_rate_change)
    for k in range(width):
        old, new = theta[k] - theta[width + k], trial[k] - trial[width + k]
        correction = shrink * (new + log_rate_change * old) - new
        production_changed, degradation_changed = trial[k] != theta[k], trial[width + k] != theta[width + k]
        if production_changed or degradation_changed:
            trial[k] += correction * production_changed / (production_changed + degradation_changed)
            trial[width + k] -= correction * degradation_changed / (production_changed + degradation_changed)
