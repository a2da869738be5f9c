"""Posteriors by Metropolis sampling: of each subsystem, and of the product of those that share parameters.

Given several draws of the inputs, a posterior is the even mixture of those given each draw. All subsystems get the same
draws, and the product is taken within a draw, so an error that one smoothed series passes to many counts once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.protocol import Run, Task
from sbml_estimate.plugin_api.analysis import compute_diagnostics
from sbml_estimate.plugin_api.decomposition import Curves
from sbml_estimate.plugin_api.problem import Objective, Problem
from sbml_estimate_subsystems.joint_mode import merge_indices
from sbml_estimate_subsystems.laplace_approximation import CREDIBLE_LEVEL, MarginalPosterior, RoundPosteriors
from sbml_estimate_subsystems.metropolis import MetropolisSampler
from sbml_estimate_subsystems.search import refine_subsystem_fit
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

CHAIN_COUNT = 4
MAX_PARAMETERS = 40
"""With more parameters a random walk mixes too slowly, so the normal approximation is kept."""
MAX_STORED_DRAWS = 1000
"""The maximum number of draws that are stored for each posterior."""
BATCH_SIZE = 64
"""The number of posteriors whose chains are in memory at once."""


@dataclass(frozen=True, eq=False)
class _ChainJob:
    """The chains to run on one product, given one set of inputs."""

    factors: list[Problem]
    local_indices: list[np.ndarray]
    mode: np.ndarray
    covariance: np.ndarray
    count: int
    length: int


@dataclass(frozen=True)
class SubsystemSampler:
    """Replaces normal approximations by samples. The optimiser's mode is kept, as no draw has a higher density.

    Attributes:
        inputs: The curves to condition on: one set, or a set for each draw from the Gaussian processes.
        draws: The number of steps for each posterior after the warm-up.
    """

    run: Run
    factory: SubproblemFactory
    inputs: Sequence[Curves]
    draws: int

    def sample_subsystems(self, normal: RoundPosteriors) -> RoundPosteriors:
        """Return `normal` with each subsystem's posterior sampled."""
        groups = {i: [i] for i, posterior in normal.by_subsystem.items() if len(posterior.mode)}
        sampled = {**normal.by_subsystem, **self._sample_products("subsystem chains", groups, normal.by_subsystem)}
        singletons = {i: sampled[group[0]] for i, group in normal.groups.items() if len(group) == 1}
        return replace(normal, by_subsystem=sampled, combined={**normal.combined, **singletons})

    def sample_groups(self, posteriors: RoundPosteriors) -> RoundPosteriors:
        """Return `posteriors` with the product of each group of subsystems that share parameters sampled."""
        groups = {
            i: group
            for i, group in posteriors.groups.items()
            if len(group) > 1 and len(posteriors.combined[i].mode) <= MAX_PARAMETERS
        }
        sampled = self._sample_products("combined chains", groups, posteriors.combined)
        return replace(posteriors, combined={**posteriors.combined, **sampled})

    def _sample_products(
        self, label: str, groups: Mapping[int, list[int]], normal: Mapping[int, MarginalPosterior]
    ) -> dict[int, MarginalPosterior]:
        keys, sampled, per_key = list(groups), {}, len(self.inputs)
        for first in range(0, len(keys), BATCH_SIZE):
            batch = keys[first : first + BATCH_SIZE]
            jobs = [self._build_job(groups[key], normal[key], curves) for key in batch for curves in self.inputs]
            chains = self.run.map(label, _run_chains, jobs)
            if self.run.stop.is_set():
                break
            for i, key in enumerate(batch):
                finite = [chain for chain in chains[i * per_key : (i + 1) * per_key] if np.isfinite(chain).all()]
                if finite:
                    sampled[key] = _summarize_chains(normal[key], np.array(finite)[..., :-1])
        return sampled

    def _build_job(self, group: list[int], normal: MarginalPosterior, curves: Curves) -> _ChainJob:
        factory = self.factory
        factors = [factory.build_subproblem(i, curves) for i in group]
        if len(group) > 1:
            factors = [factory.build_factor(i, problem) for i, problem in zip(group, factors, strict=True)]
        count = CHAIN_COUNT if len(self.inputs) == 1 else 2
        length = max(math.ceil(self.draws / (count * len(self.inputs))), 25 * len(normal.mode))
        local_indices = merge_indices([factory.indices[i] for i in group])[1]
        return _ChainJob(factors, local_indices, normal.mode, normal.covariance, count, length)


def _run_chains(task: Task, job: _ChainJob) -> np.ndarray:
    objectives = [Objective(problem, task.objective.engine) for problem in job.factors]
    mode = refine_subsystem_fit(task, objectives[0], job.mode).x if len(objectives) == 1 else job.mode
    return MetropolisSampler(objectives, job.local_indices, task.stop).sample_chains(
        mode, job.covariance, job.count, job.length, task.rng
    )


def _summarize_chains(normal: MarginalPosterior, points: np.ndarray) -> MarginalPosterior:
    """Return the posterior of `points`, shaped (sets of inputs, chains, steps, parameters)."""
    # Chains on different inputs have different means, so each set is centred before computing R-hat.
    rhat, ess = compute_diagnostics((points - points.mean(axis=(1, 2), keepdims=True)).reshape(-1, *points.shape[2:]))
    draws = points.reshape(-1, points.shape[-1])
    low, high = np.quantile(draws, [0.5 - CREDIBLE_LEVEL / 2, 0.5 + CREDIBLE_LEVEL / 2], axis=0)
    thinned = draws[:: math.ceil(len(draws) / MAX_STORED_DRAWS)].copy()
    covariance = np.atleast_2d(np.cov(draws, rowvar=False))
    return MarginalPosterior(normal.indices, normal.mode, covariance, draws.std(axis=0), low, high, thinned, rhat, ess)
