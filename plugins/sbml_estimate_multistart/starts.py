"""The strategies that choose a start point."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.problem import Objective

_WINDOW_FRACTIONS = (0.1, 0.25, 0.5)
_MIN_TIMES_FOR_WINDOWS = 15


def draw_start(
    objective: Objective, strategy: str, centre: np.ndarray, elite: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Return a point of `strategy`, which may lie outside the bounds. Hops perturb a point of `elite`."""
    if strategy == "uniform":
        return random_start(objective, rng)
    # The draw is moved below, so projecting it onto the feasible set would be wasted.
    with objective.relax_constraints() if objective.enforces_constraints else nullcontext():
        random_point, units = random_start(objective, rng), objective.transform.units
    if strategy in ("central", "graduated", "window"):
        return centre + rng.uniform(0.1, 0.7) * (random_point - centre)
    parent = select_parent(elite, rng)
    if strategy == "gaussian_mutation":
        return parent + units * rng.uniform(0.2, 2.0) * rng.standard_normal(len(parent))
    if strategy == "crossover":
        mate = elite[int(rng.integers(len(elite)))]
        return np.where(rng.random(len(parent)) < 0.5, parent, mate) + 0.2 * units * rng.standard_normal(len(parent))
    # A parameter on a bound has often only drifted there, and no gradient brings it back.
    is_at_bound = (parent <= objective.lower) | (parent >= objective.upper)
    probability = np.where(is_at_bound, 0.5, rng.uniform(0.05, 0.3))
    is_resampled = rng.random(len(parent)) < probability
    is_resampled[rng.integers(len(parent))] = True
    return np.where(is_resampled, centre + rng.uniform(0.3, 1.0) * (random_point - centre), parent)


def mutate_locally(objective: Objective, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `x` with small Gaussian noise on all parameters, or larger noise on a few."""
    sizes = rng.uniform(0.05, 0.5) if rng.random() < 0.5 else rng.uniform(0.5, 3) * (rng.random(len(x)) < 0.15)
    return x + sizes * objective.transform.units * rng.standard_normal(len(x))


def select_parent(elite: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return a random point of `elite`, with a bias towards its first."""
    return elite[int(len(elite) * rng.random() ** 3)]


def has_windows(objective: Objective) -> bool:
    """Return whether the series are long enough that fitting initial time windows first may help."""
    return len(np.unique(objective.problem.measurements.time)) >= _MIN_TIMES_FOR_WINDOWS


def build_window_objectives(objective: Objective) -> list[Objective]:
    """Return the objectives of the measurements in initial time windows of increasing length."""
    problem = objective.problem
    data, times = problem.measurements, np.unique(problem.measurements.time)
    ends = [times[max(2, int(fraction * len(times)))] for fraction in _WINDOW_FRACTIONS]
    truncated = [dataclasses.replace(problem, measurements=data.take(data.time <= end)) for end in ends]
    return [Objective(each, objective.engine) for each in truncated]
