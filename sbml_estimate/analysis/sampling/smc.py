"""Sequential Monte Carlo with tempering, which weighs separate modes against each other as chains cannot.

Particles move from a reference distribution q to the posterior p through q^(1 - beta) * p^beta (Del Moral, Doucet
and Jasra 2006). PyMC's version starts from the prior alone, proposes from one normal distribution over all modes, and
cannot be saved between stages. In benchmarks/uncertainty_samplers.py it loses a mode that holds a quarter of the mass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import compute_bound_widths, compute_inverse_root
from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.errors import SimulationError

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Run, Task
    from sbml_estimate.problem.objective import Objective

_DEGREES_OF_FREEDOM = 7.0
_TARGET_MOVES = 6.0
"""The mean number of accepted moves per particle in a stage."""
_MAX_SWEEPS = 60
_MAX_STAGES = 200


@dataclass(frozen=True, eq=False)
class Population:
    """Equally weighted particles on the search scale, one to a row, with their log posterior densities."""

    x: np.ndarray
    densities: np.ndarray
    beta: float


class ReferenceDistribution:
    """An equal mixture of Student's t, one per chain, truncated at the bounds. Uniform without `chain_draws`."""

    def __init__(self, objective: Objective, chain_draws: Sequence[np.ndarray] = ()) -> None:
        self.lower, self.upper = objective.lower, objective.upper
        self._centres = [draws.mean(axis=0) for draws in chain_draws]
        floor = np.diag((1e-9 * compute_bound_widths(objective)) ** 2)
        self._whiteners = [compute_inverse_root(np.atleast_2d(np.cov(draws.T)) + floor) for draws in chain_draws]

    def is_within_bounds(self, x: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `x` that lie within the bounds."""
        return ((self.lower <= x) & (x <= self.upper)).all(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` draws of the untruncated distribution, so some may lie outside the bounds."""
        shape = (count, len(self.lower))
        if not self._centres:
            return rng.uniform(self.lower, self.upper, shape)
        x = rng.standard_normal(shape) / np.sqrt(rng.chisquare(_DEGREES_OF_FREEDOM, (count, 1)) / _DEGREES_OF_FREEDOM)
        components = rng.integers(len(self._centres), size=count)
        for component, (centre, whitener) in enumerate(zip(self._centres, self._whiteners, strict=True)):
            x[components == component] = centre + np.linalg.solve(whitener.T, x[components == component].T).T
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density, up to a constant, of each row of `x` within the bounds."""
        components = [
            np.log(whitener.diagonal()).sum()
            - (_DEGREES_OF_FREEDOM + x.shape[1])
            / 2
            * np.log1p((((x - centre) @ whitener) ** 2).sum(axis=1) / _DEGREES_OF_FREEDOM)
            for centre, whitener in zip(self._centres, self._whiteners, strict=True)
        ]
        return np.logaddexp.reduce(components, axis=0) if components else np.zeros(len(x))


def run_tempering(
    run: Run, reference: ReferenceDistribution, population_count: int, particle_count: int, tolerance: float
) -> list[Population]:
    """Return independent populations. One whose `beta` is below 1 is unfinished, and does not follow the posterior."""
    states = run.map(
        "populations", partial(_draw_population, reference, tolerance), [particle_count] * population_count
    )
    for _ in range(_MAX_STAGES):
        pending = [index for index, population in enumerate(states) if population.beta < 1]
        if not pending or run.stop.is_set():
            break
        advanced = run.map(
            "tempering stages", partial(_advance_stage, reference, tolerance), [states[index] for index in pending]
        )
        for index, population in zip(pending, advanced, strict=False):
            states[index] = population
    return states


def _draw_population(reference: ReferenceDistribution, tolerance: float, task: Task, count: int) -> Population:
    batches: list[np.ndarray] = []
    while sum(map(len, batches)) < count and len(batches) < 1000:
        batch = reference.draw(count, task.rng)
        batches.append(batch[reference.is_within_bounds(batch)])
    x = np.vstack(batches)[:count]
    densities = _compute_densities(task, tolerance, x, np.ones(len(x), bool))
    if len(x) < count or not (np.isfinite(densities).any() or task.stop.is_set()):
        raise SimulationError("Tempering found no points to start from. Narrow the bounds, or use the sampler nuts.")
    return Population(x, densities, 0.0)


def _advance_stage(
    reference: ReferenceDistribution, tolerance: float, task: Task, population: Population
) -> Population:
    """Return the population after increasing beta until the effective size halves, resampling and moving."""
    log_ratios = population.densities - reference.log_density(population.x)
    log_ratios -= log_ratios.max()
    beta_step = _find_beta_step(log_ratios[np.isfinite(log_ratios)], 1 - population.beta)
    weights = np.cumsum(np.exp(beta_step * log_ratios))
    count = len(log_ratios)
    ancestors = np.searchsorted(weights, (np.arange(count) + task.rng.random()) / count * weights[-1], side="right")
    beta = 1.0 if beta_step == 1 - population.beta else population.beta + beta_step
    # Copies of one particle stay neighbours, so a failure to move them apart shows in the effective sample size.
    moved = _move_particles(
        reference, tolerance, task, Population(population.x[ancestors], population.densities[ancestors], beta)
    )
    return population if task.stop.is_set() else moved


def _find_beta_step(log_ratios: np.ndarray, max_step: float) -> float:
    beta_step = max_step
    while (weights := np.exp(beta_step * log_ratios)).sum() ** 2 < 0.5 * len(log_ratios) * (weights @ weights):
        beta_step *= 0.8
    return beta_step


def _move_particles(
    reference: ReferenceDistribution, tolerance: float, task: Task, population: Population
) -> Population:
    """Return `population` after Metropolis sweeps.

    Most proposals add the scaled difference of two particles (ter Braak 2006), which suits ridges and, at scale 1,
    jumps between modes. Every third is an independent draw from `reference`.
    """
    x, densities, beta, rng = population.x.copy(), population.densities.copy(), population.beta, task.rng
    count, size = x.shape
    references, moves, scale = reference.log_density(x), 0.0, 1.7 / np.sqrt(size)
    for sweep in range(_MAX_SWEEPS):
        is_independent = sweep % 3 == 2
        if is_independent:
            proposed = reference.draw(count, rng)
        else:
            scales = np.where(rng.random((count, 1)) < 0.1, 1, scale * rng.lognormal(0, 0.5, (count, 1)))
            proposed = x + scales * (x[rng.permutation(count)] - x[rng.permutation(count)])
        proposed_references = reference.log_density(proposed)
        proposed_densities = _compute_densities(task, tolerance, proposed, reference.is_within_bounds(proposed))
        log_ratios = beta * (proposed_densities - densities) + ((not is_independent) - beta) * (
            proposed_references - references
        )
        accepted = -rng.standard_exponential(count) < log_ratios
        for current, proposal in ((x, proposed), (densities, proposed_densities), (references, proposed_references)):
            current[accepted] = proposal[accepted]
        moves += accepted.mean()
        scale *= 1 if is_independent else np.exp(2 * (accepted.mean() - 0.25))
        if moves >= _TARGET_MOVES or task.stop.is_set():
            break
    return Population(x, densities, beta)


def _compute_densities(task: Task, tolerance: float, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    density, values = PosteriorDensity(task.objective, tolerance), np.full(len(x), -np.inf)
    for row in np.flatnonzero(mask):
        if task.stop.is_set():
            break
        values[row] = density.value(x[row])
    return values
