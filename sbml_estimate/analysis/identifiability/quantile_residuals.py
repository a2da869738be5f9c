"""Randomised quantile residuals (Dunn and Smyth 1996), which are standard normal under any correct noise model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.problem.likelihood_layout import LOG_FACTORS
from sbml_estimate.problem.row_kernels import get_kernel_measurements, group_rows_by_noise_model

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Prediction
    from sbml_estimate.problem.problem import Problem

_MAX_QUANTILE = 7.0
"""Beyond it a distribution function has too few digits, and the model's own residual applies."""


def has_normal_residuals(problem: Problem) -> bool:
    """Return whether the standardised residuals of `problem` are its quantile residuals."""
    is_normal = all(observable.noise_model.is_least_squares for observable in problem.observables)
    return is_normal and not problem.measurements.censoring.any()


def compute_quantile_residuals(problem: Problem, prediction: Prediction) -> np.ndarray:
    """Return the normal quantile of each row's probability level.

    A count or a censored value spans an interval of levels, from which one is drawn with a fixed seed.
    """
    if has_normal_residuals(problem):
        return prediction.residuals
    from scipy.special import ndtri

    data, residuals = problem.measurements, prediction.residuals.copy()
    factors = np.array([LOG_FACTORS[o.transformation] for o in problem.observables])[data.observable]
    with np.errstate(all="ignore"):
        values, means = (
            np.where(factors != 0, factors * np.log(np.maximum(linear, 1e-300)), linear)
            for linear in (get_kernel_measurements(problem), prediction.mean)
        )
    fractions = np.random.default_rng(0).random(len(data))
    for model, rows in group_rows_by_noise_model(problem):
        residuals[rows] /= np.where(data.censoring[rows], 1.0, model.residual_sd)
        arguments = means[rows], prediction.noise_parameter[rows]
        lower = upper = model.compute_cdf(values[rows], *arguments)
        if lower is None or upper is None:
            continue
        if model.is_discrete:
            lower = np.where(values[rows] > 0, np.asarray(model.compute_cdf(values[rows] - 1, *arguments)), 0.0)
        sides = data.censoring[rows]
        lower, upper = np.where(sides < 0, 0.0, lower), np.select([sides < 0, sides > 0], [lower, 1.0], upper)
        quantiles = ndtri(lower + fractions[rows] * (upper - lower))
        far_tail = np.copysign(np.maximum(np.abs(residuals[rows]), _MAX_QUANTILE), quantiles)
        residuals[rows] = np.where(np.abs(quantiles) < _MAX_QUANTILE, quantiles, far_tail)
    return residuals
