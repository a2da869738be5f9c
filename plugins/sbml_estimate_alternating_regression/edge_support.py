"""The probability of each edge if the true rates need not be power laws.

Within S-systems, a false regulator is favoured whenever it absorbs the error of a power law. So an edge is also tested
in two families of rates that absorb that error instead. In both, every set of candidate regulators has a marginal
likelihood in closed form.

- Multiplicative: the logarithm of each term also gets saturating and second-order functions of its regulators, and the
  fit is linearized at the best structure. That errs towards low support, since a larger rate constant or a function of
  the target's own curve can offset part of a regulator's effect. Refitting each set passes far more false edges.
- Additive: the rate is any sum of mass-action and saturating terms of up to two variables. A balance of three or more
  fluxes is not near any pair of power laws, so the first family still needs a false regulator for it. This family is
  linear in its coefficients, and takes only the residuals' weights from the best structure.

Between samples, a curve that a fitted equation has drawn carries the effect of that equation's regulators, real or
not. So the additive test is repeated on the smoother's curves. If the results differ, the samples do not decide them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg.lapack import dtrtrs
from scipy.special import gammaln, logsumexp, softmax

from sbml_estimate.estimation.protocol import Task
from sbml_estimate_alternating_regression.decoupled import IntegratedEquation
from sbml_estimate_alternating_regression.equation import SSystemEquation
from sbml_estimate_alternating_regression.ranking import FittedStructure

UNTESTED_SUPPORT = 0.5
"""The maximum support of an edge that was not tested here."""
_MAX_CANDIDATES = 8
_DISCREPANCY_SDS = np.array([1e-3, 0.03, 0.1, 0.3])
"""The equally probable prior SDs of the extra coefficients. With the first, the equation is an S-system's."""
_FLUX_SDS = np.array([0.03, 0.3, 3.0])
"""The equally probable prior SDs of an additive term, relative to the root-mean-square net rate."""
_MIN_MULTIPLICATIVE_VARIANCE, _MIN_ADDITIVE_VARIANCE = 2 / 3, 0.01
"""The lowest residual variance relative to the best structure's, since the errors of the curves remain."""
_MAX_SYSTEMATIC_MISFIT = 0.15
"""As a fraction of the target's SD. Beyond it, the best structure is too far from the truth to test edges near it."""
_SAMPLES_PER_EXPERIMENT = 5
"""Errors of the model are correlated along a trajectory, so an experiment counts as at most this many samples."""


def _merge_terms(mask: np.ndarray) -> np.ndarray:
    """Return, for each column, whether `mask` over `theta` is set in either term."""
    return np.asarray(mask.reshape(2, -1).any(axis=0))


def list_optional_columns(equation: SSystemEquation) -> list[int]:
    """Return the columns, counted from 1, of the other variables that a structure may have or lack."""
    constraints = equation.constraints
    is_optional = _merge_terms(constraints.allowed) & ~_merge_terms(constraints.required)
    is_optional[[0, equation.index + 1, *constraints.edges]] = False
    return np.flatnonzero(is_optional).tolist()


def sort_candidates(columns: list[int], support: np.ndarray, centred_logs: np.ndarray) -> list[int]:
    """Return `columns` with the supported regulators first, and then the variables most correlated with these."""
    logs = centred_logs[1:] / np.linalg.norm(centred_logs[1:], axis=1, keepdims=True).clip(1e-300)
    scores = support + 0.01 * support[support > 0] @ np.abs(logs[support > 0] @ logs.T)
    return sorted(columns, key=lambda column: -scores[column - 1])


def compute_support_limits(
    equations: Sequence[SSystemEquation],
    experiment_count: int,
    fits_within_noise: bool,
    _: Task,
    item: tuple[int, FittedStructure, list[int]],
) -> np.ndarray:
    """Return the maximum support of each optional edge of an equation.

    Args:
        fits_within_noise: Whether the residuals are measurement noise. Then all samples count, and power laws need no
            correction, but a sum of fluxes with other regulators may still fit as well.
        item: The equation's index, its best structure, and its optional columns, the most plausible first.
    """
    equation, best, optional = equations[item[0]].copy(), item[1], item[2]
    candidates, limits = optional[:_MAX_CANDIDATES], np.full(len(optional), UNTESTED_SUPPORT)
    is_allowed = _merge_terms(equation.constraints.allowed)
    is_allowed[[0, equation.index + 1]] = True
    columns = np.array([*np.setdiff1d(np.flatnonzero(is_allowed), optional), *candidates])
    subsets = np.array(list(product([False, True], repeat=len(candidates))))
    masks = np.column_stack([np.ones((len(subsets), len(columns) - len(candidates)), bool), subsets])
    temperature = 1 if fits_within_noise else max(equation.count / experiment_count / _SAMPLES_PER_EXPERIMENT, 1)
    sizes = subsets.sum(axis=1)
    # Every number of regulators has the same prior probability.
    log_prior = gammaln(sizes + 1) + gammaln(len(optional) - sizes + 1)

    def compute_probabilities(deviances: np.ndarray) -> np.ndarray:
        if not np.isfinite(deviances).any():
            return np.full(len(candidates), UNTESTED_SUPPORT)
        return np.asarray(softmax(logsumexp(-deviances / (2 * temperature), axis=1) + log_prior) @ subsets)

    if not np.isfinite(best.criterion):
        return limits
    tested = limits[: len(candidates)]
    if fits_within_noise:
        tested[:] = 1.0
    else:
        tested[:] = compute_probabilities(_compute_multiplicative_deviances(equation, best, columns, masks))
    if _has_systematic_misfit(equation, best):
        return limits.clip(max=UNTESTED_SUPPORT)
    for variant, structure in _generate_curve_variants(equation, best):
        if tested.max() <= UNTESTED_SUPPORT:
            break
        # The slopes of a fast variable say little, so this family can withhold support but not refute an edge.
        additive = compute_probabilities(_compute_additive_deviances(variant, structure, columns, masks))
        np.minimum(tested, additive.clip(UNTESTED_SUPPORT), out=tested)
    return limits


def _has_systematic_misfit(equation: SSystemEquation, best: FittedStructure) -> bool:
    if not (isinstance(equation, IntegratedEquation) and equation.restarts):
        return False
    sd = equation.curves.logs[..., equation.index + 1].std()
    return bool(equation.compute_misfit(best.pattern, best.theta) > _MAX_SYSTEMATIC_MISFIT * sd)


def _generate_curve_variants(
    equation: SSystemEquation, best: FittedStructure
) -> Iterator[tuple[SSystemEquation, FittedStructure]]:
    """Yield `equation` with `best`, and if it is integrated, the same refitted on the smoother's curves."""
    yield equation, best
    if isinstance(equation, IntegratedEquation):
        smoothed = equation.with_smoothed_curves()
        yield smoothed, replace(best, theta=smoothed.fit_coefficients(best.pattern, best.theta, 20)[1])


def _list_pairs(column_count: int) -> np.ndarray:
    """Return the first and the second index of each unordered pair of columns, except (0, 0)."""
    return np.array(np.triu_indices(column_count))[:, 1:]


def _append_features(columns: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return `logs`, with variables on the last axis, followed by the product of each pair of saturated `columns`.

    Column 0 is the constant, so its products are the saturated variables themselves.
    """
    selected = logs[..., columns]
    sds = selected.reshape(-1, len(columns)).std(axis=0).clip(1e-9)
    saturated = np.where(columns == 0, 1.0, 2 * np.tanh(selected / (2 * sds)))
    first, second = _list_pairs(len(columns))
    return np.concatenate([logs, saturated[..., first] * saturated[..., second]], axis=-1)


def _compute_multiplicative_deviances(
    equation: SSystemEquation, best: FittedStructure, columns: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Return -2 log(marginal likelihood), or inf, by row of `masks` over `columns` and by discrepancy SD."""
    first, second = _list_pairs(len(columns))

    def extend_terms(linear: np.ndarray, extra: float) -> np.ndarray:
        return np.hstack([linear.reshape(2, -1), np.full((2, len(first)), extra)]).ravel()

    has_column = np.zeros((len(masks), equation.width), bool)
    has_column[:, columns] = masks
    inclusions = np.tile(np.hstack([has_column, masks[:, first] & masks[:, second]]), 2)
    inclusions &= extend_terms(equation.constraints.allowed, 1) > 0
    prior_mean = extend_terms(equation.prior[0], 0)
    prior_sds = np.array([extend_terms(equation.prior[1] ** -0.5, sd) for sd in _DISCREPANCY_SDS])
    theta, free = (
        extend_terms(best.theta, 0),
        np.flatnonzero(inclusions.any(axis=0) | (extend_terms(best.theta, 0) != 0)),
    )
    value, negative_gradient, hessian = equation.with_regressors(partial(_append_features, columns)).linearize(
        theta, free
    )
    deviances = np.full((len(masks), len(prior_sds)), np.inf)
    if not (np.isfinite(value) and np.isfinite(hessian).all()):
        return deviances
    for deviance, is_included in zip(deviances, inclusions[:, free], strict=True):
        # The step to the prior mean, at which excluded coefficients are zero. Residuals are in units of their SD.
        step = (prior_mean[free] * is_included) - theta[free]
        gradient = negative_gradient - hessian @ step
        deviance[:] = _marginalize_coefficients(
            equation.count - step @ (negative_gradient + gradient),
            gradient[is_included],
            hessian[np.ix_(is_included, is_included)],
            prior_sds[:, free[is_included]],
            equation.count,
            _MIN_MULTIPLICATIVE_VARIANCE,
        )
    return deviances


def _append_fluxes(theta: np.ndarray, columns: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return `logs` followed by the net rate at `theta` and the additive terms, as fractions of the production term.

    To first order, a coefficient of such a regressor in the production term adds that multiple of it to the rate.
    """
    production, degradation = (np.exp(logs @ term)[..., None] for term in theta.reshape(2, -1))
    values = np.exp(logs[..., columns])
    values /= values.reshape(-1, len(columns)).mean(axis=0)
    factors = np.concatenate([values, (2 * values / (1 + values))[..., 1:]], axis=-1)
    first, second = np.triu_indices(factors.shape[-1])
    net_rate = production - degradation
    fluxes = factors[..., first] * factors[..., second] * np.sqrt(np.mean(net_rate**2))
    return np.concatenate([logs, net_rate / production, fluxes / production], axis=-1)


def _compute_additive_deviances(
    equation: SSystemEquation, best: FittedStructure, columns: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Return -2 log(marginal likelihood), or inf, by row of `masks` over `columns` and by flux SD."""
    factor_masks = np.hstack([masks, masks[:, 1:]])
    first, second = np.triu_indices(factor_masks.shape[1])
    theta = np.hstack([best.theta.reshape(2, -1), np.zeros((2, 1 + len(first)))]).ravel()
    added = equation.width + np.arange(1 + len(first))
    with np.errstate(all="ignore"):
        extended = equation.with_regressors(partial(_append_fluxes, best.theta, columns))
        value, negative_gradient, hessian = extended.linearize(theta, np.append(added, np.flatnonzero(theta)))
    deviances = np.full((len(masks), len(_FLUX_SDS)), np.inf)
    if not (np.isfinite(value) and np.isfinite(hessian).all()):
        return deviances
    # A coefficient of -1 on the net rate removes both power laws.
    squared_sum, gradient = equation.count + 2 * negative_gradient[0] + hessian[0, 0], negative_gradient + hessian[0]
    for deviance, is_included in zip(deviances, factor_masks[:, first] & factor_masks[:, second], strict=True):
        free = 1 + np.flatnonzero(is_included)
        prior_sds = np.outer(_FLUX_SDS, np.ones(len(free)))
        deviance[:] = _marginalize_coefficients(
            squared_sum, gradient[free], hessian[np.ix_(free, free)], prior_sds, equation.count, _MIN_ADDITIVE_VARIANCE
        )
    return deviances


def _marginalize_coefficients(
    squared_sum: float,
    negative_gradient: np.ndarray,
    hessian: np.ndarray,
    prior_sds: np.ndarray,
    count: int,
    min_variance: float,
) -> np.ndarray:
    """Return -2 log(marginal likelihood) of `count` linear residuals with the best variance, per row of `prior_sds`."""
    matrices = hessian * prior_sds[:, None] * prior_sds[:, :, None]
    diagonal = np.einsum("kii->ki", matrices)
    diagonal += 1 + 1e-10 * diagonal  # The margin exceeds the rounding errors of a singular `hessian`.
    factors = np.linalg.cholesky(matrices)
    pairs = zip(factors, prior_sds * negative_gradient, strict=True)
    whitened = np.array([dtrtrs(factor, vector, lower=1)[0] for factor, vector in pairs])
    squared_sums = (squared_sum - (whitened**2).sum(axis=1)).clip(0)
    variances = np.maximum(squared_sums / count, min_variance)
    log_determinants = 2 * np.log(np.einsum("kii->ki", factors)).sum(axis=1)
    return np.asarray(squared_sums / variances + count * np.log(variances) + log_determinants)
