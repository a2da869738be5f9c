"""The likelihood of one integrated equation, while the other variables follow given curves.

The logarithm z of the variable obeys z' = exp(theta[0] . u - z) - exp(theta[1] . u - z), where u holds a one and
the logarithms of all variables. A scalar Kalman filter carries z from sample to sample. With process noise alone
it restarts at each sample, which suits exact data and imperfect curves; with measurement noise alone it follows
one solution whose initial value it learns, which suits noisy data. Gaps need no special care.
"""

from typing import NamedTuple

import numpy as np

from sbml_estimate.plugin_api.jit import jit
from sbml_estimate_alternating_regression.levenberg_marquardt import add_prior, minimize_deviance

_ROOT6 = np.sqrt(6.0)
NODES = np.array([(4 - _ROOT6) / 10, (4 + _ROOT6) / 10, 1.0])
"""The nodes of Radau IIA (order 5, L-stable), as fractions of a step."""
_POWERS = np.arange(3)
_RADAU = (NODES[:, None] ** (_POWERS + 1) / (_POWERS + 1)) @ np.linalg.inv(NODES[:, None] ** _POWERS)


class FilterData(NamedTuple):
    """One equation's data on the steps of all experiments, each of which opens with a step of length zero.

    Attributes:
        logs: u at each step's nodes, shaped (n_steps, 3, 1 + n_variables).
        equation_column: The column of `logs` that the equation describes.
        lengths: The step sizes.
        samples: The measured z at each step's end, or NaN.
        noise: The variance of each sample, up to a common factor.
        drift: The process variance that each step adds, up to the same factor.
        prior: As in `SSystemEquation`.
        resolution: The relative misfit below which fits count as equally good: about the integration's error.
        trace: Filled in at each step, shaped (n_steps, 6): z at the nodes, then at a sample the derivative of z by
            its value at the sample before, its variance after the update, and the residual's variance.
    """

    logs: np.ndarray
    equation_column: int
    lengths: np.ndarray
    samples: np.ndarray
    noise: np.ndarray
    drift: np.ndarray
    prior: np.ndarray
    resolution: float
    trace: np.ndarray


@jit
def compute_deviance(
    data: FilterData, theta: np.ndarray, free: np.ndarray, negative_gradient: np.ndarray, hessian: np.ndarray
) -> float:
    """Return -2 log(likelihood x prior) up to a constant, with the variances' common factor profiled out.

    `theta` is the two terms' coefficients end to end, zero outside `free`. The derivatives are as `minimize_deviance`
    defines them, with the lower triangle only. They treat the Kalman gains as constants.
    """
    logs, equation_column, lengths, samples, noise, drift, prior, resolution, trace = data
    size, width = len(free), logs.shape[2]
    term, column = np.empty(size, np.int64), np.empty(size, np.int64)
    for k in range(size):
        term[k], column[k] = divmod(free[k], width)
    workspace, sensitivities = np.empty((7, 3)), np.zeros(size)
    negative_gradient[:] = 0.0
    hessian[:] = 0.0
    tolerance = np.sqrt(resolution / 10)  # Newton's method squares its last update.
    z = variance = np.nan
    transition, process_variance, squared_sum, log_determinant, count = 1.0, 0.0, 0.0, 0.0, 0
    for step in range(len(lengths)):
        if lengths[step] == 0.0:
            z = np.nan
        if np.isnan(z):
            z, variance, transition, process_variance = samples[step], noise[step], 1.0, 0.0
            sensitivities[:] = 0.0
            trace[step, 4] = variance
            continue
        for node in range(3):
            workspace[0, node] = workspace[1, node] = 0.0
        for k in range(size):
            if column[k] != equation_column:
                for node in range(3):
                    workspace[term[k], node] += theta[free[k]] * logs[step, node, column[k]]
        factor = _take_radau_step(
            z, lengths[step], theta[equation_column] - 1, theta[width + equation_column] - 1, tolerance, workspace
        )
        if not np.isfinite(factor):
            return np.inf
        for k in range(size):
            total = factor * sensitivities[k]
            for node in range(3):
                total += workspace[3 + term[k], node] * (
                    workspace[2, node] if column[k] == equation_column else logs[step, node, column[k]]
                )
            sensitivities[k] = total
        z, transition, process_variance = workspace[2, 2], transition * factor, process_variance + drift[step]
        for node in range(3):
            trace[step, node] = workspace[2, node]
        if np.isnan(samples[step]):
            continue
        predicted_variance = transition * transition * variance + process_variance
        innovation_variance, residual = predicted_variance + noise[step], samples[step] - z
        squared_sum += residual * residual / innovation_variance
        log_determinant += np.log(innovation_variance)
        count += 1
        for k in range(size):
            scaled_sensitivity = sensitivities[k] / innovation_variance
            negative_gradient[k] += scaled_sensitivity * residual
            for j in range(k + 1):
                hessian[k, j] += scaled_sensitivity * sensitivities[j]
        noise_fraction = noise[step] / innovation_variance
        z, variance = samples[step] - noise_fraction * residual, noise_fraction * predicted_variance
        for k in range(size):
            sensitivities[k] *= noise_fraction
        trace[step, 3], trace[step, 4], trace[step, 5] = transition, variance, innovation_variance
        transition, process_variance = 1.0, 0.0
    scale = squared_sum / count + resolution**2 * np.exp(-log_determinant / count)
    return add_prior(count * np.log(scale) + log_determinant, scale, prior, theta, free, negative_gradient, hessian)


@jit
def _take_radau_step(
    z: float, length: float, production_order: float, degradation_order: float, tolerance: float, workspace: np.ndarray
) -> float:
    """Take one Radau step by Newton's method. Return the derivative of its end by `z`, or NaN on failure.

    Rows 0 and 1 of `workspace` hold each term's exponent at the nodes, without z's part. Row 2 receives z at the nodes,
    and rows 3 and 4 the derivative of the step's end by those exponents.
    """
    for node in range(3):
        workspace[2, node] = z
    for _ in range(25):
        for node in range(3):
            production = length * np.exp(workspace[0, node] + production_order * workspace[2, node])
            degradation = length * np.exp(workspace[1, node] + degradation_order * workspace[2, node])
            workspace[3, node] = production
            workspace[4, node] = -degradation
            workspace[5, node] = production_order * production - degradation_order * degradation
        for node in range(3):
            workspace[6, node] = z - workspace[2, node]
            for j in range(3):
                workspace[6, node] += _RADAU[node, j] * (workspace[3, j] + workspace[4, j])
        # The inverse of I - A diag(J), by cofactors.
        a, b, c = 1 - _RADAU[0, 0] * workspace[5, 0], -_RADAU[0, 1] * workspace[5, 1], -_RADAU[0, 2] * workspace[5, 2]
        d, e, f = -_RADAU[1, 0] * workspace[5, 0], 1 - _RADAU[1, 1] * workspace[5, 1], -_RADAU[1, 2] * workspace[5, 2]
        g, h, i = -_RADAU[2, 0] * workspace[5, 0], -_RADAU[2, 1] * workspace[5, 1], 1 - _RADAU[2, 2] * workspace[5, 2]
        last = (d * h - e * g, b * g - a * h, a * e - b * d)
        inverse = 1 / (c * last[0] + f * last[1] + i * last[2])
        r0, r1, r2 = workspace[6, 0] * inverse, workspace[6, 1] * inverse, workspace[6, 2] * inverse
        updates = (
            (e * i - f * h) * r0 + (c * h - b * i) * r1 + (b * f - c * e) * r2,
            (f * g - d * i) * r0 + (a * i - c * g) * r1 + (c * d - a * f) * r2,
            last[0] * r0 + last[1] * r1 + last[2] * r2,
        )
        max_update = max(abs(updates[0]), abs(updates[1]), abs(updates[2]))
        for node in range(3):
            workspace[2, node] += updates[node] / max(1.0, max_update)
        if max_update < tolerance:
            for node in range(3):
                weight = inverse * (last[0] * _RADAU[0, node] + last[1] * _RADAU[1, node] + last[2] * _RADAU[2, node])
                workspace[3, node] *= weight * (1 + production_order * updates[node])
                workspace[4, node] *= weight * (1 + degradation_order * updates[node])
            return inverse * (last[0] + last[1] + last[2])
    return np.nan


@jit
def fit_filter(
    data: FilterData, theta: np.ndarray, free: np.ndarray, lower: np.ndarray, upper: np.ndarray, max_iterations: int
) -> float:
    """Minimize the deviance over `theta[free]` in place, and return it."""
    return minimize_deviance(compute_deviance, data, theta, free, lower, upper, max_iterations, 0.05, np.empty(0))[0]


@jit
def smooth_samples(data: FilterData) -> np.ndarray:
    """Return the posterior mean of z at each sample, shaped (n_steps,), from the trace of `compute_deviance`.

    This is Bryson and Frazier's adjoint form. Rauch's divides by the derivative from sample to sample, which
    magnifies rounding errors without limit where that derivative vanishes, as in a fast equation.
    """
    _, _, lengths, samples, noise, _, _, _, trace = data
    smooth, adjoint = samples.copy(), 0.0
    for step in range(len(lengths) - 1, -1, -1):
        if not np.isnan(samples[step]):
            smooth[step] += trace[step, 4] * adjoint
            if trace[step, 5] > 0:
                scaled_innovation = (samples[step] - trace[step, 2]) / trace[step, 5]
                smooth[step] -= noise[step] * scaled_innovation
                adjoint = trace[step, 3] * (scaled_innovation + noise[step] / trace[step, 5] * adjoint)
        if lengths[step] == 0.0:
            adjoint = 0.0
    return smooth
