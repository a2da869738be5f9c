"""Detect parameters that are identifiable only in combination."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import get_log_scale_mask
from sbml_estimate.errors import SimulationError

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

_MIN_CORRELATION = 0.1
_MAX_ROUNDS = 3
_MAX_TIED = 12
_MIN_REDUCTION = 4.0
"""The factor by which fixing the partners must reduce a standard error."""
_MAX_RANGE_FRACTION = 0.15
"""The largest conditional standard error, as a fraction of the range, unless the reduction is sufficient."""
_SUFFICIENT_REDUCTION = 10.0
_MIN_COLLINEARITY = 0.999
_MAX_RESIDUAL_EFFECT = 1e-4
"""The fraction of one factor's effect that may remain when another compensates for it."""

Product = dict[int, int]
"""The exponent, 1 or -1, of each factor by parameter index."""


def find_exact_products(objective: Objective, x: np.ndarray, information: np.ndarray) -> list[Product]:
    """Return the sets of parameters that affect the data only as their product or ratio, identifiable or not.

    Their rows of the Fisher matrix are equal but for the sign. So are those of two equal rates that could swap roles,
    and a simulation at a finite distance distinguishes the cases.
    """
    diagonal, is_unassigned, products = information.diagonal(), get_log_scale_mask(objective), []

    @cache
    def compute_residuals() -> np.ndarray:
        return objective.predict(x).residuals

    def is_compensated(first: int, second: int, exponent: int) -> bool:
        shifted, residuals = x.copy(), compute_residuals()
        shifted[[first, second]] += (1, -exponent)
        try:
            change = np.linalg.norm(objective.predict(shifted).residuals - residuals)
        except SimulationError:
            return False
        return bool(change < _MAX_RESIDUAL_EFFECT * np.sqrt(diagonal[first]))

    for first in np.flatnonzero(is_unassigned).tolist():
        if not is_unassigned[first]:
            continue
        is_unassigned[first], row = False, information[first]
        collinear = np.flatnonzero(
            is_unassigned & (np.abs(row) > _MIN_COLLINEARITY * np.maximum(diagonal, diagonal[first]))
        )
        exponents = {other: int(np.sign(row[other])) for other in collinear[:_MAX_TIED].tolist()}
        if factors := {
            other: exponent for other, exponent in exponents.items() if is_compensated(first, other, exponent)
        }:
            is_unassigned[list(factors)] = False
            products.append({first: 1, **factors})
    return products


def find_correlated_parameters(index: int, covariance: np.ndarray, errors: np.ndarray, widths: np.ndarray) -> list[int]:
    """Return the few parameters, often none, that make the one at `index` identifiable if they are fixed.

    Each round fixes the parameter that correlates most with this one, and any that tie with it, as the other factors
    of a product do. A non-identifiable direction dominates the covariance, so its members come first.
    """
    target_ratio = np.clip(
        _MAX_RANGE_FRACTION * widths[index] / errors[index], 1 / _SUFFICIENT_REDUCTION, 1 / _MIN_REDUCTION
    )
    # A well-determined parameter may follow a free direction closely, but by too little to be part of it.
    is_eligible = errors / widths > errors[index] / widths[index] / 100
    is_eligible[index] = False
    correlations = covariance[index] / (errors * errors[index])
    partners: list[int] = []
    covariances, variances = correlations, np.ones(len(correlations))
    for _ in range(_MAX_ROUNDS):
        partial_correlations = np.where(
            is_eligible, np.abs(covariances) / np.sqrt(np.maximum(variances * variances[index], 1e-24)), 0
        )
        if partial_correlations.max() < _MIN_CORRELATION:
            break
        tied = np.flatnonzero(partial_correlations >= 0.98 * partial_correlations.max())
        partners += tied[np.argsort(-partial_correlations[tied].round(6), kind="stable")[:_MAX_TIED]].tolist()
        rows = covariance[partners] / np.outer(errors[partners], errors)
        weights = np.linalg.lstsq(rows[:, partners], rows, rcond=1e-12)[0]
        covariances, variances = correlations - correlations[partners] @ weights, 1 - (rows * weights).sum(axis=0)
        if variances[index] < target_ratio**2:
            return partners
        is_eligible &= variances > 1e-9
    return []
