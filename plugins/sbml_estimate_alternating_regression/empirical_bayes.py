"""Empirical Bayes priors that the equations of one network share.

Noisy data fix a turnover times an order far better than either, and hardly tell an activator of production from an
inhibitor of degradation. Where the equations turn out to be alike, the shared prior narrows.
Where they differ, the learned priors stay wide.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from sbml_estimate_alternating_regression.equation import LOG_RATE_SD, ORDER_SD, SELF_ORDER_SD, Pattern
from sbml_estimate_alternating_regression.structure_search import StructureSearch

_SD_FRACTIONS = np.geomspace(0.02, 1.0, 12)
"""The grid of SDs between equations, as fractions of the default prior's SD."""
_DEFAULT_PRIOR_WEIGHT = 2.0
"""The default priors count as this many equations, or orders."""
_MAX_PRECISION = 1e8


def update_degradation_prior(searches: Sequence[StructureSearch], fits: Sequence[tuple[Pattern, np.ndarray]]) -> None:
    """Set the prior mean and precision of log(beta) and the self-order h from `fits`, one per equation."""
    default_sd = np.array([LOG_RATE_SD, SELF_ORDER_SD])
    evidence = [_compute_degradation_likelihood(search, *fit) for search, fit in zip(searches, fits, strict=True)]
    precisions, informations = (np.array(part) for part in zip(*evidence, strict=True))
    default_mean = np.array([searches[0].equation.default_log_rate, 1.0])
    informations -= precisions @ default_mean
    sds = np.array(list(product(_SD_FRACTIONS, _SD_FRACTIONS))) * default_sd
    # Each equation's coefficients, and then their common mean, are integrated out in closed form.
    shrinkage = np.linalg.inv(np.eye(2) + precisions * sds[:, None, None] ** 2)
    shrunk_informations = np.einsum("seij,ej->sei", shrinkage, informations)
    precision = (shrinkage @ precisions).sum(axis=1) + np.diag(default_sd**-2)
    information = shrunk_informations.sum(axis=1)
    means = np.linalg.solve(precision, information[..., None])[..., 0]
    fit = np.einsum("ei,si,sei->s", informations, sds**2, shrunk_informations) + (information * means).sum(axis=1)
    fit += np.linalg.slogdet(shrinkage)[1].sum(axis=1) - np.linalg.slogdet(precision)[1]
    weights = np.exp((fit - fit.max()) / 2) * sds.prod(axis=1)  # The hyperprior on the SDs is uniform.
    mean, variance = default_mean + np.average(means, 0, weights), np.average(sds**2, 0, weights)
    # The evidence is linearised, so it says nothing beyond where the fits are.
    estimates = [theta[[s.width, s.self_order_index]] for s, (_, theta) in zip(searches, fits, strict=True)]
    mean = mean.clip(np.min(estimates, axis=0), np.max(estimates, axis=0))
    for search in searches:
        search.equation.prior[:, [search.width, search.self_order_index]] = mean, 1 / variance


def _compute_degradation_likelihood(
    search: StructureSearch, pattern: Pattern, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision (2, 2) and information vector (2,) of one equation's likelihood of log(beta) and h."""
    free, indices = np.array(pattern), [search.width, search.self_order_index]
    value, negative_gradient, hessian = search.equation.linearize(theta, free)
    if not (np.isfinite(value) and np.isfinite(hessian).all()):
        return np.zeros((2, 2)), np.zeros(2)
    covariance, free_indices = np.linalg.pinv(hessian, hermitian=True), np.searchsorted(free, indices)
    precision, prior = np.linalg.pinv(covariance[np.ix_(free_indices, free_indices)]), search.equation.prior[:, indices]
    information = precision @ (theta[indices] + (covariance @ negative_gradient)[free_indices]) - prior[1] * prior[0]
    # An ill-conditioned Hessian loses its prior to rounding, and subtracting that leaves negative eigenvalues.
    eigenvalues, vectors = np.linalg.eigh(precision - np.diag(prior[1]))
    factors = np.where(eigenvalues > 0, _MAX_PRECISION / np.maximum(eigenvalues, _MAX_PRECISION), 0.0)
    return (vectors * factors * eigenvalues) @ vectors.T, (vectors * factors) @ vectors.T @ information


def update_regulation_prior(searches: Sequence[StructureSearch]) -> None:
    """Set the expected counts of regulators of each kind, and the prior precision of their orders."""
    counts, squares = np.zeros(2), _DEFAULT_PRIOR_WEIGHT * ORDER_SD**2
    for search in searches:
        order_masks = search.equation.order_masks
        for structure, weight in search.compute_weights():
            counts += weight * order_masks[:, structure.pattern].sum(axis=1)
            squares += weight * order_masks.any(axis=0) @ structure.theta**2
    total_weight = len(searches) + _DEFAULT_PRIOR_WEIGHT
    expected = (counts + _DEFAULT_PRIOR_WEIGHT * searches[0].equation.default_counts) / total_weight
    precision = (counts.sum() + _DEFAULT_PRIOR_WEIGHT) / squares
    for search in searches:
        search.equation.set_expected_counts(expected)
        search.equation.prior[1, search.equation.order_masks.any(axis=0)] = precision
