"""The compiled loops that fit one equation to slopes: plain alternation, and its accelerated form."""

from typing import NamedTuple

import numpy as np

from sbml_estimate.plugin_api.jit import jit
from sbml_estimate_alternating_regression.levenberg_marquardt import add_prior, minimize_deviance

OUTCOMES = ("converged", "stalled at a poor fit", "diverged", "inadmissible")
CONVERGED, STALLED, DIVERGED, INADMISSIBLE = range(4)

_MAX_DOUBLINGS = 40
_LOG_DIVERGENCE_RATIO = np.log(10.0)
"""A growing term diverges once its logarithm exceeds that of the largest slope by this much."""
_SWEEP_COUNT = 4
"""Alternations before the Gauss-Newton steps. They bring any start to the right orders of magnitude."""
RESOLUTION = 1e-8
"""The relative misfit below which fits to slopes count as equally good."""


class RegressionOperators(NamedTuple):
    """The two linear regressions of an equation, factorized once.

    Attributes:
        logs: A row of ones, then each variable's logarithms, shaped (width, n_points).
        slopes: The time derivatives, shaped (n_points,).
        operators: For each term the matrix that turns a response into coefficients, shaped (2, width, n_points).
            For partial least squares it holds the centred regressors, and their means are in `means`.
        components: The number of partial least squares components, or 0.
        lower, upper: The limits of `theta`, both zero outside the pattern.
    """

    logs: np.ndarray
    slopes: np.ndarray
    operators: np.ndarray
    means: np.ndarray
    components: int
    lower: np.ndarray
    upper: np.ndarray


class SlopeData(NamedTuple):
    """The inputs of `compute_slope_deviance`. `weights` convert the residual of a slope into a relative residual."""

    logs: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    prior: np.ndarray


@jit
def regress_term(data: RegressionOperators, theta: np.ndarray, term: int, floor: float, response: np.ndarray) -> float:
    """Regress `term` (0 or 1) on the other term and the slopes, in place in `theta`. Return the SSE after clipping.

    An argument of a logarithm is raised to `floor` times the other term. If one is not positive, the result is -1.
    """
    logs, slopes, operators, means, components, lower, upper = data
    width, count = logs.shape
    offset, other_offset = term * width, (1 - term) * width
    if lower[offset] == upper[offset]:
        return 0.0
    response[:] = 0.0
    _add_term(logs, theta, other_offset, 1.0, response)
    for i in range(count):
        flux = np.exp(response[i])
        argument = max(flux + (1 - 2 * term) * slopes[i], floor * (flux + abs(slopes[i])))
        if not argument > 0:
            return -1.0
        response[i] = np.log(argument)
    if components:
        _fit_partial_least_squares(operators[term], means, response, components, theta[offset : offset + width])
    else:
        for j in range(width):
            if lower[offset + j] < upper[offset + j]:
                theta[offset + j] = _dot(operators[term, j], response)
    for k in range(offset, offset + width):
        theta[k] = min(max(theta[k], lower[k]), upper[k])
    _add_term(logs, theta, offset, -1.0, response)
    return _dot(response, response)


@jit
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit
def _add_term(logs: np.ndarray, theta: np.ndarray, offset: int, sign: float, total: np.ndarray) -> None:
    for j in range(len(logs)):
        if theta[offset + j] != 0.0:
            for i in range(len(total)):
                total[i] += sign * theta[offset + j] * logs[j, i]


@jit
def _fit_partial_least_squares(
    centred: np.ndarray, means: np.ndarray, response: np.ndarray, components: int, coefficients: np.ndarray
) -> None:
    """PLS1 with k components is k conjugate-gradient steps on the normal equations (Phatak and de Hoog 2002)."""
    width, count = centred.shape
    residuals, scores, direction, gradient = response.copy(), np.empty(count), np.zeros(width), np.empty(width)
    coefficients[:] = 0.0
    previous = np.inf
    for component in range(components):
        for j in range(width):
            gradient[j] = _dot(centred[j], residuals)
        size = _dot(gradient, gradient)
        if size <= (1e-24 * previous if component else 0.0):
            break
        for j in range(width):
            direction[j] = gradient[j] + size / previous * direction[j]
        scores[:] = 0.0
        _add_term(centred, direction, 0, 1.0, scores)
        step_length, previous = size / _dot(scores, scores), size
        for j in range(width):
            coefficients[j] += step_length * direction[j]
        for i in range(count):
            residuals[i] -= step_length * scores[i]
    coefficients[0] = response.sum() / count - _dot(means, coefficients)


@jit
def alternate_regressions(
    data: RegressionOperators, theta: np.ndarray, tolerance: float, history: np.ndarray
) -> tuple[int, int]:
    """Alternating regression as published (Chou, Martens and Voit 2006), from the degradation term in `theta`.

    `history` receives log10 of the larger SSE of each iteration, and its length limits them. Returns the outcome
    and the number of iterations since the last restart.
    """
    width, count = data.logs.shape
    response, start, max_slope = np.empty(count), theta.copy(), 0.0
    for slope in data.slopes:
        max_slope = max(max_slope, abs(slope))
    for doubling in range(_MAX_DOUBLINGS):
        for k in range(2 * width):
            theta[k] = start[k] + (doubling * np.log(2.0) if k == width else 0.0)
        halfway_size = np.inf
        for iteration in range(len(history)):
            previous_log_beta = theta[width]
            production = regress_term(data, theta, 0, 0.0, response)
            degradation = regress_term(data, theta, 1, 0.0, response) if production >= 0 else production
            if degradation < 0:
                break
            history[iteration] = np.log10(max(production, degradation))
            size = theta[width] + _dot(data.means, theta[width:])
            if iteration == len(history) // 2:
                halfway_size = size
            if not abs(size) < 100:
                return DIVERGED, iteration + 1
            if history[iteration] < tolerance:
                return CONVERGED, iteration + 1
            if iteration and theta[width] == previous_log_beta and history[iteration] == history[iteration - 1]:
                return STALLED, iteration + 1
        else:
            is_diverging = size > max(halfway_size + 0.02, np.log(max_slope) + _LOG_DIVERGENCE_RATIO)
            return DIVERGED if is_diverging else STALLED, len(history)
    return INADMISSIBLE, 0


@jit
def compute_slope_deviance(
    points: SlopeData, theta: np.ndarray, free: np.ndarray, negative_gradient: np.ndarray, hessian: np.ndarray
) -> float:
    """Return n log(mean squared residual) plus the prior term, and fill the derivatives for `minimize_deviance`."""
    logs, slopes, weights, prior = points
    width, count = logs.shape
    rows = np.zeros((3 + len(free), count))
    production, degradation, residuals = rows[-3], rows[-2], rows[-1]
    _add_term(logs, theta, 0, 1.0, production)
    _add_term(logs, theta, width, 1.0, degradation)
    for i in range(count):
        production[i], degradation[i] = weights[i] * np.exp(production[i]), -weights[i] * np.exp(degradation[i])
        residuals[i] = weights[i] * slopes[i] - production[i] - degradation[i]
    for k in range(len(free)):
        flux, column = (production, free[k]) if free[k] < width else (degradation, free[k] - width)
        for i in range(count):
            rows[k, i] = flux[i] * logs[column, i]
        negative_gradient[k] = _dot(rows[k], residuals)
        for j in range(k + 1):
            hessian[k, j] = _dot(rows[k], rows[j])
    scale = _dot(residuals, residuals) / count + RESOLUTION**2
    return add_prior(count * np.log(scale), scale, prior, theta, free, negative_gradient, hessian)


@jit
def fit_slopes(
    points: SlopeData, theta: np.ndarray, free: np.ndarray, lower: np.ndarray, upper: np.ndarray, history: np.ndarray
) -> tuple[float, int]:
    """Take up to len(`history`) Gauss-Newton steps in place. Return the deviance and the iteration count."""
    return minimize_deviance(compute_slope_deviance, points, theta, free, lower, upper, len(history), 0.01, history)


@jit
def fit_from_starts(
    data: RegressionOperators,
    points: SlopeData,
    starts: np.ndarray,
    free: np.ndarray,
    histories: np.ndarray,
    target_deviance: float,
) -> np.ndarray:
    """Fit each row of `starts` in place, until one's deviance is below `target_deviance`. Return the deviances."""
    values, response = np.full(len(starts), np.inf), np.empty(len(data.slopes))
    for k in range(len(starts)):
        for sweep in range(2 * _SWEEP_COUNT):
            regress_term(data, starts[k], sweep % 2, 0.05, response)
        values[k] = fit_slopes(points, starts[k], free, data.lower, data.upper, histories[k])[0]
        if values[k] < target_deviance:
            break
    return values
