"""A network with one softplus layer, fitted to the values and derivatives of a function.

On a log scale, the effective rates of a reaction network are sums of terms such as log(1 + k_on / k_off). These are
softplus functions of linear combinations of the parameters, so few units approximate them over many decades.

The output weights are eliminated by variable projection (Golub and Pereyra 1973), and the input weights follow
Levenberg-Marquardt steps with Kaufman's (1975) Jacobian.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, solve_triangular
from scipy.special import expit

_INPUT_PENALTY = 0.03
_OUTPUT_PENALTY = 1e-4
"""The ridge penalties on the squared input and output weights."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Values and directional derivatives of a function.

    Attributes:
        inputs: Shaped (points, inputs + 1). The last column is 1.
        directions: The directions of the derivatives, shaped (inputs + 1, inputs). The last row is 0.
        targets: The value and then the derivatives, shaped (points, inputs + 1, outputs).
        weights: The factor on each point's residuals.
    """

    inputs: np.ndarray
    directions: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class NetworkFit(NamedTuple):
    """The network `[softplus(input_weights @ u), u] @ output_weights`, and its weighted least-squares terms."""

    input_weights: np.ndarray
    output_weights: np.ndarray
    loss: float
    features: np.ndarray
    gram_factor: np.ndarray
    residuals: np.ndarray


def fit_network(data: TrainingSet, input_weights: np.ndarray, iteration_count: int) -> NetworkFit:
    """Return the fit after `iteration_count` steps from `input_weights`, shaped (units, inputs + 1)."""
    fit = _solve_output_weights(data, input_weights)
    damping = 10 * fit.loss / input_weights.size
    for _ in range(iteration_count):
        hessian, negative_gradient = _linearize_loss(data, fit)
        for _ in range(12):
            try:
                factor = cho_factor(hessian + damping * np.eye(len(hessian)), check_finite=False)
                step = cho_solve(factor, negative_gradient, check_finite=False).reshape(input_weights.shape)
                trial = _solve_output_weights(data, fit.input_weights + step)
            except LinAlgError:
                trial = fit
            if trial.loss < fit.loss:
                fit, damping = trial, damping / 2
                break
            damping *= 4
        else:
            break
    return fit


def _solve_output_weights(data: TrainingSet, input_weights: np.ndarray) -> NetworkFit:
    (point_count, width), unit_count = data.inputs.shape, len(input_weights)
    activations = data.inputs @ input_weights.T
    features = np.empty((point_count, width, unit_count + width))
    features[:, 0] = np.hstack([np.logaddexp(0, activations), data.inputs])
    features[:, 1:, :unit_count] = expit(activations)[:, None] * (input_weights @ data.directions).T
    features[:, 1:, unit_count:] = data.directions.T
    features, targets = (
        (array * data.weights[:, None, None]).reshape(point_count * width, -1) for array in (features, data.targets)
    )
    gram = features.T @ features
    gram += np.diag(1e-13 * gram.diagonal() + np.repeat([_OUTPUT_PENALTY, 1e-12], [unit_count, width]))
    factor = np.linalg.cholesky(gram)
    output_weights = cho_solve((factor, True), features.T @ targets, check_finite=False)
    residuals = targets - features @ output_weights
    penalty = _OUTPUT_PENALTY * (output_weights[:unit_count] ** 2).sum() + _INPUT_PENALTY * (input_weights**2).sum()
    return NetworkFit(input_weights, output_weights, (residuals**2).sum() + penalty, features, factor, residuals)


def _linearize_loss(data: TrainingSet, fit: NetworkFit) -> tuple[np.ndarray, np.ndarray]:
    """Return half the Gauss-Newton Hessian and minus half the gradient of the loss, by the flattened input weights.

    The derivative of the features by the input weights is never formed. For unit h, its value rows are
    `first[:, h] * inputs`, and its rows for direction l are `second[:, h] * slopes[h, l] * inputs + first[:, h] *
    directions[:, l]`.
    """
    inputs, directions, (unit_count, width) = data.inputs, data.directions, fit.input_weights.shape
    sigmoids, slopes = expit(inputs @ fit.input_weights.T), fit.input_weights @ directions
    first = sigmoids * data.weights[:, None]
    second, size = first * (1 - sigmoids), unit_count * width
    first_rows, second_rows = ((part[:, :, None] * inputs[:, None]).reshape(-1, size) for part in (first, second))
    blocks = (unit_count, width, unit_count, width)
    cross = (second_rows.T @ first).reshape(unit_count, width, unit_count, 1) * (slopes @ directions.T)[:, None, None]
    gram = (second_rows.T @ second_rows).reshape(blocks) * (slopes @ slopes.T)[:, None, :, None]
    gram += (first_rows.T @ first_rows).reshape(blocks) + cross + cross.transpose(2, 3, 0, 1)
    gram += (first.T @ first)[:, None, :, None] * (directions @ directions.T)[:, None]

    columns = np.hstack([fit.features, fit.residuals]).reshape(len(inputs), width, -1)
    scaled = first[:, :, None] * columns[:, :1] + second[:, :, None] * (slopes @ columns[:, 1:])
    products = np.tensordot(inputs, scaled, (0, 0)).transpose(1, 0, 2)
    products = products + directions @ np.tensordot(first, columns[:, 1:], (0, 0))
    by_features, by_residuals = np.split(products, [fit.features.shape[1]], axis=2)
    projected = solve_triangular(fit.gram_factor, by_features.reshape(size, -1).T, lower=True, check_finite=False)
    unit_outputs = fit.output_weights[:unit_count]
    gram -= (projected.T @ projected).reshape(blocks)
    gram *= (unit_outputs @ unit_outputs.T)[:, None, :, None]
    negative_gradient = (by_residuals * unit_outputs[:, None]).sum(axis=2) - _INPUT_PENALTY * fit.input_weights
    return gram.reshape(size, size) + _INPUT_PENALTY * np.eye(size), negative_gradient.ravel()
