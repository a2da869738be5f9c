"""Propagate the uncertainty of a subsystem's inputs to its fit, to first order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.protocol import Run, Task
from sbml_estimate.plugin_api.problem import Objective, Problem
from sbml_estimate.plugin_api.utilities import SimulationError
from sbml_estimate_subsystems.search import TOLERANCE
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

BATCH_SIZE = 64
"""The number of subsystems whose perturbed problems are in memory at once."""


@dataclass(frozen=True, eq=False)
class InputNoise:
    """A subsystem's response, at one point, to draws of its inputs. All subsystems get the same draws.

    Attributes:
        gradient_shifts: The change in the log-likelihood's gradient under each draw, shaped (draws, parameters).
        input_variance: For each observable, the mean increase in the sum of squares under the draws.
    """

    gradient_shifts: np.ndarray
    input_variance: np.ndarray


def propagate_input_noise(
    run: Run, factory: SubproblemFactory, points: Mapping[int, Sequence[np.ndarray]], count: int
) -> Mapping[int, list[InputNoise]]:
    """Return by subsystem index the response to `count` draws at each of its `points`, if it has inputs."""
    indices = [i for i in points if factory.subsystems[i].spec.inputs]
    if not indices or run.stop.is_set():
        return {}
    # To first order an antithetic draw adds nothing, so only the first half is used.
    smoothed, keys = factory.smoothed, factory.list_input_keys(indices)
    draws = [smoothed.build_mean_curves(), *smoothed.draw_curves(keys, 2 * count, run.rng)[:count]]
    responses: dict[int, list[InputNoise]] = {}
    for first in range(0, len(indices), BATCH_SIZE):
        batch = indices[first : first + BATCH_SIZE]
        jobs = [(list(points[i]), [factory.build_subproblem(i, curves) for curves in draws]) for i in batch]
        responses |= {i: r for i, r in zip(batch, run.map("input draws", _compute_responses, jobs), strict=False) if r}
        if run.stop.is_set():
            break
    return responses


def _compute_responses(task: Task, job: tuple[list[np.ndarray], list[Problem]]) -> list[InputNoise]:
    points, problems = job
    central, drawn = (
        Objective(problems[0], task.objective.engine),
        Objective(_concatenate_problems(problems[1:]), task.objective.engine),
    )
    responses = []
    for x in points:
        try:
            fit = central.predict(x, jacobian=True, tolerance=TOLERANCE)
            shifts = drawn.predict(x, tolerance=TOLERANCE).residuals.reshape(-1, len(fit.sd)) - fit.residuals
        except SimulationError:
            return []
        input_variance = np.bincount(problems[0].measurements.observable, np.mean(shifts**2, axis=0))
        responses.append(InputNoise((shifts / fit.sd) @ fit.d_mean, input_variance))
    return responses if all(np.isfinite(response.gradient_shifts).all() for response in responses) else []


def _concatenate_problems(problems: Sequence[Problem]) -> Problem:
    """Return one problem with the experiments and rows of all `problems`, which differ only in their inputs."""
    first = problems[0]
    rows = first.measurements.take(np.tile(np.arange(len(first.measurements)), len(problems)))
    shift = np.repeat(np.arange(len(problems)) * len(first.experiments), len(first.measurements))
    experiments = tuple(experiment for problem in problems for experiment in problem.experiments)
    return replace(first, experiments=experiments, measurements=replace(rows, experiment=rows.experiment + shift))
