"""The best structures of each equation, ranked again by the likelihood of the whole system.

An equation that is scored alone takes the other variables' curves as exact. With much noise they are not: a
regulator that one equation lacks is then picked up by its targets, and their evidence for it is lost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbml_estimate.estimation.local import MAX_FOR_MATRIX, descend
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate_alternating_regression.joint_fit import EXACT_NOISE_LEVEL, CoefficientPriors, build_joint_objective
from sbml_estimate_alternating_regression.power_laws import build_s_system
from sbml_estimate_alternating_regression.ranking import FittedStructure, StructureRanking, Structures
from sbml_estimate_alternating_regression.series import LogSeries

_MAX_CANDIDATES, _MAX_CRITERION_GAP = 30, 14.0
"""The maximum number of candidates per equation, and of their criterion's excess over the best."""
_SWEEP_COUNT = 40


def rescore_structures(
    rankings: Sequence[StructureRanking],
    series: LogSeries,
    noise: np.ndarray,
    starts: np.ndarray,
    seed: int,
    stop: CancellationToken,
) -> list[Structures]:
    """Return each ranking's candidates with joint criteria, or []. See `fit_jointly` for `noise` and `starts`."""
    candidates = [
        [s for s in r.sort_structures()[:_MAX_CANDIDATES] if s.criterion < r.best.criterion + _MAX_CRITERION_GAP]
        for r in rankings
    ]
    is_noisy = np.all((noise > EXACT_NOISE_LEVEL) & (noise < np.inf))
    if not (is_noisy and all(candidates)) or all(len(structures) == 1 for structures in candidates):
        return []
    if (quadratic := _approximate_deviance(rankings, candidates, series, noise, starts, stop)) is None:
        return []
    indices, hessian, information = quadratic
    index_sets, penalties = [], []
    for i, (ranking, structures) in enumerate(zip(rankings, candidates, strict=True)):
        mean, precision = ranking.equation.prior
        coefficient_penalties = ranking.penalties + precision * mean**2 - np.log(precision)
        free = [[k for k in structure.pattern if (i, k) in indices] for structure in structures]
        index_sets.append([np.array([indices[i, k] for k in pattern], np.int64) for pattern in free])
        penalties.append(np.array([coefficient_penalties[pattern].sum() for pattern in free]))
    weights = _sample_structures(hessian, information, index_sets, penalties, np.random.default_rng(seed))
    return [
        {s.pattern: replace(s, criterion=c) for s, c in zip(structures, -2 * np.log(weight + 1e-300), strict=True)}
        for structures, weight in zip(candidates, weights, strict=True)
    ]


def _approximate_deviance(
    rankings: Sequence[StructureRanking],
    candidates: Sequence[Sequence[FittedStructure]],
    series: LogSeries,
    noise: np.ndarray,
    starts: np.ndarray,
    stop: CancellationToken,
) -> tuple[dict[tuple[int, int], int], np.ndarray, np.ndarray] | None:
    """Approximate the deviance as x' A x - 2 b' x in all candidates' coefficients, at the joint fit of the best.

    Returns the index in x of each (equation, coefficient), then A and b. Initial values are integrated out.
    """
    count, centre = len(rankings), series.centre[1:]
    terms = np.array([structures[0].theta for structures in candidates])
    for theta, structures in zip(terms, candidates, strict=True):
        absent = [k for structure in structures for k in structure.pattern if theta[k] == 0]
        theta[absent] = 1e-12  # An order of zero would not be a parameter.
    terms, centred = terms.reshape(2 * count, -1), replace(series, logs=series.logs - centre)
    initial = np.exp(centred.initial[0])
    laws = build_s_system(series.variables, series.independent, initial, np.exp(terms[:, 0]), terms[:, 1:])
    priors = CoefficientPriors.from_equations([ranking.equation for ranking in rankings], with_rates=True)
    objective = build_joint_objective(laws, centred, noise, starts - centre, priors)
    if len(objective.start) > MAX_FOR_MATRIX:
        return None
    parameter_indices = {id_: k for k, id_ in enumerate(objective.transform.ids)}
    indices = {
        (flux // 2, flux % 2 * terms.shape[1] + column + 1): parameter_indices[id_]
        for (flux, column), id_ in laws.build_parameter_ids().items()
        if id_ in parameter_indices
    }
    fixed_indices = [index for (i, k), index in indices.items() if k not in candidates[i][0].pattern]
    start, lower, upper = objective.start, objective.lower.copy(), objective.upper.copy()
    lower[fixed_indices] = upper[fixed_indices] = start[fixed_indices]
    fit = descend(
        objective,
        start,
        lower=lower,
        upper=upper,
        tolerance=1e-5,
        max_iterations=20,
        stop=stop,
        function_tolerance=0.05,
    )
    if not np.isfinite(fit.value) or stop.is_set():
        return None
    linearization, size = objective.linearize(fit.x), len(indices)
    is_at_bound = np.where(linearization.gradient > 0, fit.x - objective.lower, objective.upper - fit.x) < 1e-9
    information = linearization.fisher @ fit.x - np.where(is_at_bound, 0.0, linearization.gradient)
    return indices, *_marginalize_quadratic(linearization.fisher, information, *np.split(np.arange(len(fit.x)), [size]))


def _marginalize_quadratic(
    hessian: np.ndarray, information: np.ndarray, retained: np.ndarray, eliminated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (A, b) over the `retained` coefficients, with the `eliminated` integrated out and the rest at zero."""
    cross = hessian[np.ix_(eliminated, retained)]
    coupling = np.linalg.solve(hessian[np.ix_(eliminated, eliminated)], cross)
    marginal_hessian = hessian[np.ix_(retained, retained)] - cross.T @ coupling
    return marginal_hessian, information[retained] - information[eliminated] @ coupling


def _sample_structures(
    hessian: np.ndarray,
    information: np.ndarray,
    index_sets: Sequence[Sequence[np.ndarray]],
    penalties: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the probability of each equation's `index_sets`, by Gibbs sampling over the equations."""
    current, weights = [patterns[0] for patterns in index_sets], [np.zeros(len(cost)) for cost in penalties]
    unions = [np.unique(np.concatenate(patterns)) for patterns in index_sets]
    masks = [
        np.array([np.isin(union, p) for p in patterns]) for union, patterns in zip(unions, index_sets, strict=True)
    ]
    for _ in range(_SWEEP_COUNT):
        for i, (union, mask) in enumerate(zip(unions, masks, strict=True)):
            eliminated = np.concatenate([np.empty(0, np.int64), *current[:i], *current[i + 1 :]])
            marginal_hessian, marginal_information = _marginalize_quadratic(hessian, information, union, eliminated)
            matrices = np.where(mask[:, None] & mask[:, :, None], marginal_hessian, np.eye(len(union)))
            informations = mask * marginal_information
            decreases = (informations * np.linalg.solve(matrices, informations[..., None])[..., 0]).sum(axis=1)
            criteria = penalties[i] + np.linalg.slogdet(matrices)[1] - decreases
            odds = np.exp((criteria.min() - criteria) / 2)
            weights[i] += odds / odds.sum() / _SWEEP_COUNT
            current[i] = index_sets[i][rng.choice(len(odds), p=odds / odds.sum())]
    return weights
