"""Fit one subsystem, with restarts until enough of them reach the best optimum."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Task
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.estimation import VALUE_TOLERANCE
from sbml_estimate.plugin_api.problem import Objective, Problem
from sbml_estimate.plugin_api.utilities import SimulationError
from sbml_estimate_subsystems.residual_sums import ResidualSums

TOLERANCE = 1e-4
"""The integrator's tolerance. Smoothed inputs are less accurate than this."""
FUNCTION_TOLERANCE = 1e-3
MAX_ITERATIONS = 100
MAX_STEPS = 20_000
DISTINCT_DELTA = 0.3
"""An optimum is kept as an alternative start if its log-likelihood differs by more from those already kept."""
MAX_ALTERNATIVES = 2
STAGNATION_MISFIT = 1.5
"""The misfit above which a subsystem's search counts as stagnated."""
REQUIRED_HITS, STAGNATION_HITS = 3, 8
"""The number of starts that must reach the best optimum before the search ends."""


@dataclass(frozen=True, eq=False)
class SubsystemJob:
    """One subsystem to fit.

    Attributes:
        noise: For each row, the SD of the data about their smoothed series, or NaN.
        start: The point to try first.
        max_restarts: The maximum number of further starts.
        outputs: A problem with a row at each time at which to predict the fitted curves, or None.
    """

    problem: Problem
    noise: np.ndarray
    start: np.ndarray
    max_restarts: int
    outputs: Problem | None = None
    required_hits: int = REQUIRED_HITS


@dataclass(frozen=True, eq=False)
class SubsystemFit:
    """A subsystem's best point.

    Attributes:
        starts: The number of local fits.
        alternatives: The best optima other than the first start's, as (objective decrease from that one, x).
        outputs: The predictions for `Job.outputs`, or None if there are none.
    """

    x: np.ndarray
    value: float
    fisher: np.ndarray
    sums: ResidualSums
    starts: int
    alternatives: list[tuple[float, np.ndarray]]
    outputs: np.ndarray | None


def fit_subsystem(task: Task, job: SubsystemJob) -> SubsystemFit | None:
    """Return the best fit of `job`, or None if the subsystem cannot be simulated."""
    objective = Objective(job.problem, task.objective.engine)
    optima = [best := refine_subsystem_fit(task, objective, job.start)]
    sums = _compute_residual_sums(objective, best, job.noise)
    unit = sums.objective_unit if sums else 1.0
    if unit < 0.1:
        optima = [best := refine_subsystem_fit(task, objective, best.x, unit)]
    for attempt in range(job.max_restarts if len(best.x) else 0):
        is_stagnated = sums is None or sums.compute_misfits().max() > STAGNATION_MISFIT
        hit_count = sum(optimum.value < best.value + VALUE_TOLERANCE * unit for optimum in optima)
        if task.stop.is_set() or hit_count >= (STAGNATION_HITS if is_stagnated else job.required_hits):
            break
        optima.append(refine_subsystem_fit(task, objective, draw_start(objective, task.rng, attempt), unit))
        if optima[-1].value < best.value:
            best, sums = optima[-1], _compute_residual_sums(objective, optima[-1], job.noise)
    if sums is None:
        return None
    fisher = objective.linearize(best.x, TOLERANCE).fisher
    outputs = None if job.outputs is None else predict_rows(Objective(job.outputs, task.objective.engine), best.x)
    return SubsystemFit(best.x, best.value, fisher, sums, len(optima), _select_alternatives(optima, unit), outputs)


def refine_subsystem_fit(task: Task, objective: Objective, x: np.ndarray, unit: float = 1.0) -> Candidate:
    """Return the local optimum from `x`. `unit` scales the function tolerance."""
    if not len(x):
        return Candidate(x, objective.value(x, TOLERANCE))
    return descend(
        objective,
        x,
        tolerance=TOLERANCE,
        max_iterations=MAX_ITERATIONS,
        stop=task.stop,
        function_tolerance=FUNCTION_TOLERANCE * unit,
        max_steps=MAX_STEPS,
    )


def draw_start(objective: Objective, rng: np.random.Generator, attempt: int) -> np.ndarray:
    """Return a random start. Even attempts avoid the bounds, where saturating rate laws are flat."""
    x = random_start(objective, rng)
    return x if attempt % 2 else (x + random_start(objective, rng) + random_start(objective, rng)) / 3


def _select_alternatives(optima: list[Candidate], unit: float) -> list[tuple[float, np.ndarray]]:
    distinct = optima[:1]
    for optimum in sorted(optima, key=lambda optimum: optimum.value):
        if all(abs(optimum.value - other.value) > DISTINCT_DELTA * unit for other in distinct):
            distinct.append(optimum)
    return [((optima[0].value - optimum.value) / unit, optimum.x) for optimum in distinct[1 : 1 + MAX_ALTERNATIVES]]


def _compute_residual_sums(objective: Objective, optimum: Candidate, noise: np.ndarray) -> ResidualSums | None:
    if not math.isfinite(optimum.value):
        return None
    try:
        return ResidualSums.from_prediction(objective.problem, objective.predict(optimum.x, tolerance=TOLERANCE), noise)
    except SimulationError:
        return None


def predict_rows(objective: Objective, x: np.ndarray) -> np.ndarray | None:
    """Return the prediction for each row at `x`, or None if the simulation fails or any is not finite."""
    try:
        mean = objective.predict(x, tolerance=1e-6).mean
    except SimulationError:
        return None
    return mean if np.isfinite(mean).all() else None
