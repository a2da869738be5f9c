"""PyMC's No-U-Turn sampler on an objective, in segments that can be checkpointed and resumed.

The usual way to respect bounds is a logit transform. That bends the straight, narrow ridges which products of rates
make on a log scale, and trajectories then need hundreds of steps. So PyMC gets an integrator that reflects at the
bounds instead (Neal 2011, Handbook of Markov Chain Monte Carlo, section 5.5.1). It calls the compiled gradient
directly, so PyTensor compiles nothing and no C compiler is needed. See benchmarks/uncertainty_samplers.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import compute_bound_widths, compute_information, compute_inverse_root
from sbml_estimate.analysis.sampling.density import UNIFORM_SPREAD, PosteriorDensity
from sbml_estimate.analysis.sampling.pymc_internals import advance_position, build_sampler

if TYPE_CHECKING:
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.problem.objective import Objective

TARGET_ACCEPTANCE = 0.8


@dataclass(frozen=True, eq=False)
class ChainSegment:
    """Consecutive draws of one chain, on the search scale. The last draw and `step_size` resume the chain.

    Attributes:
        draws: Shaped (draws, parameters).
        gradients: Those of the log density at each draw, kept while tuning only.
        densities: The log density at each draw.
        diverging: Whether the trajectory that led to each draw diverged.
    """

    draws: np.ndarray
    gradients: np.ndarray
    densities: np.ndarray
    diverging: np.ndarray
    step_size: float


def compute_initial_root(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Return a square root R of the covariance `R @ R.T` at the optimum `x`, from the Fisher matrix and bounds."""
    return compute_inverse_root(compute_information(objective, x, UNIFORM_SPREAD))


def draw_initial_point(objective: Objective, x: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a draw from the linear approximation, shrunk towards `x` until its objective is plausible."""
    momentum, max_value = rng.standard_normal(len(x)), objective.value(x) + 2 * len(x) + 5
    root, start = np.ascontiguousarray(root), np.empty_like(x)
    for time in 0.5 ** np.arange(12):
        is_valid = advance_position(x, momentum.copy(), root, time, objective.lower, objective.upper, start)
        if is_valid and objective.value(start) < max_value:
            return start
    return x


def advance_chain(
    density: PosteriorDensity,
    x: np.ndarray,
    root: np.ndarray,
    step_size: float,
    count: int,
    rng: np.random.Generator,
    *,
    tune: bool = False,
    target: float = TARGET_ACCEPTANCE,
    stop: CancellationToken | None = None,
) -> ChainSegment:
    """Return a segment of `count` draws from `x`, or fewer but at least one if `stop` is set.

    Args:
        root: A square root of the covariance that scales the moves.
        step_size: In units of that covariance. With `tune` it is adapted, so that `target` of the steps are accepted.
    """
    sampler = build_sampler(density, root, step_size, tune, target, rng)
    point, draws, gradients, densities, diverging = {"x": x}, [], [], [], []
    for _ in range(count):
        point, (statistics,) = sampler.step(point)
        draws.append(point["x"])
        densities.append(statistics["model_logp"])
        diverging.append(statistics["diverging"])
        if tune:
            gradients.append(sampler.integrator.evaluate_density(point["x"])[1])
        if stop is not None and stop.is_set():
            break
    step_size = float(statistics["step_size_bar"])
    return ChainSegment(np.array(draws), np.array(gradients), np.array(densities), np.array(diverging), step_size)


def retune_root(objective: Objective, root: np.ndarray, segments: Sequence[ChainSegment]) -> np.ndarray:
    """Return `root` updated from the tuning `segments` of one mode.

    The new covariance is the geometric mean of the draws' covariance and the inverse of their gradients', which is
    exact for a normal distribution from very few draws (Seyboldt et al., nutpie). Both are shrunk towards the old one.
    """
    size = len(root)
    draws = np.vstack([segment.draws - segment.draws.mean(axis=0) for segment in segments])
    gradients = np.vstack([segment.gradients for segment in segments])
    whitened_draws, whitened_gradients = np.linalg.solve(root, draws.T), root.T @ gradients.T
    # A flat direction has no gradient but at its ends, so the bounds supply its precision.
    bound_terms = root / (UNIFORM_SPREAD * compute_bound_widths(objective))[:, None]
    weight = 10 + size / 4
    shrinkage = weight / (len(draws) + weight)
    draw_covariance = (1 - shrinkage) * whitened_draws @ whitened_draws.T / len(draws) + shrinkage * np.eye(size)
    gradient_covariance = (1 - shrinkage) * (
        whitened_gradients @ whitened_gradients.T / len(draws) + bound_terms.T @ bound_terms
    ) + shrinkage * np.eye(size)
    factor = np.linalg.cholesky(draw_covariance)
    values, vectors = np.linalg.eigh(factor.T @ gradient_covariance @ factor)
    return root @ factor @ (vectors * np.maximum(values, 1e-8) ** -0.25)
