"""Find the mode of the product of the likelihoods of subsystems that share parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from sbml_estimate.estimation.protocol import Run, Task
from sbml_estimate.plugin_api.analysis import compute_inverse_root
from sbml_estimate.plugin_api.problem import Objective, Problem
from sbml_estimate_subsystems.rounds import RoundResult
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

TOLERANCE = 1e-6
MAX_ITERATIONS = 100
MAX_OPTIMIZED_PARAMETERS = 300
"""With more parameters, the mode of the product of the normal approximations is not refined."""


@dataclass(frozen=True, eq=False)
class JointMode:
    """A group's mode and its Fisher matrix there, in which each prior counts once."""

    x: np.ndarray
    fisher: np.ndarray


@dataclass(frozen=True, eq=False)
class _JointModeJob:
    factors: list[Problem]
    indices: np.ndarray
    local_indices: list[np.ndarray]
    points: list[np.ndarray]
    precision: np.ndarray
    initial_mode: np.ndarray | None


def merge_indices(indices: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sorted union of the arrays in `indices`, and each array's indices into that union."""
    union = np.unique(np.concatenate(indices))
    return union, [np.searchsorted(union, subset) for subset in indices]


def find_joint_modes(
    run: Run, factory: SubproblemFactory, fitted: RoundResult, precision: np.ndarray
) -> Mapping[int, JointMode]:
    """Return the mode of each group with several fits. `precision` is the prior precision implied by the bounds."""
    groups = {g: group for g, group in fitted.select_groups(factory).items() if len(group) > 1}
    jobs = []
    for group in groups.values():
        indices, local_indices = merge_indices([factory.indices[i] for i in group])
        factors = [factory.build_factor(i, factory.build_subproblem(i, fitted.inputs)) for i in group]
        points = [fitted.fits[i].x for i in group]
        initial_mode = None if fitted.joint_estimate is None else fitted.joint_estimate[indices]
        jobs.append(_JointModeJob(factors, indices, local_indices, points, precision[indices], initial_mode))
    return dict(zip(groups, run.map("reconciliations", _find_joint_mode, jobs) if jobs else (), strict=False))


def _find_joint_mode(task: Task, job: _JointModeJob) -> JointMode:
    objectives = [Objective(problem, task.objective.engine) for problem in job.factors]

    def build_mode(x: np.ndarray) -> JointMode:
        points = [x[subset] for subset in job.local_indices]
        return JointMode(x, _sum_quadratics(objectives, job.local_indices, points, x)[0])

    if job.initial_mode is not None:
        return build_mode(job.initial_mode)
    bounds = task.objective.lower[job.indices], task.objective.upper[job.indices]
    flat_indices = np.concatenate(job.local_indices)
    centre = np.bincount(flat_indices, np.concatenate(job.points)) / np.bincount(flat_indices)
    fisher, negative_gradient = _sum_quadratics(objectives, job.local_indices, job.points, centre)
    root = compute_inverse_root(fisher + np.diag(job.precision))
    x = np.clip(centre + root @ (root.T @ negative_gradient), *bounds)
    if len(x) > MAX_OPTIMIZED_PARAMETERS:
        return JointMode(x, fisher)
    # A subsystem's estimate of an unidentified parameter is arbitrary, so its quadratic may be invalid at the mode.
    scale = (fisher.diagonal() + job.precision + 1) ** -0.5

    def evaluate_sum(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = 0.0, np.zeros(len(x))
        for objective, subset in zip(objectives, job.local_indices, strict=True):
            term, term_gradient = objective.gradient((scale * scaled)[subset], TOLERANCE)
            value, gradient[subset] = value + term, gradient[subset] + term_gradient
        return value, scale * gradient

    if math.isfinite(evaluate_sum(x / scale)[0]) and not task.stop.is_set():
        box, options = np.transpose(bounds / scale), {"maxiter": MAX_ITERATIONS, "ftol": 1e-7, "maxcor": 20}
        x = np.clip(
            scale * minimize(evaluate_sum, x / scale, jac=True, method="L-BFGS-B", bounds=box, options=options).x,
            *bounds,
        )
        return build_mode(x)
    return JointMode(x, fisher)


def _sum_quadratics(
    objectives: Sequence[Objective],
    local_indices: Sequence[np.ndarray],
    points: Sequence[np.ndarray],
    centre: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Fisher matrix and the negative gradient at `centre` of the sum of the expansions about `points`."""
    fisher, negative_gradient = np.zeros((len(centre), len(centre))), np.zeros(len(centre))
    for objective, subset, x in zip(objectives, local_indices, points, strict=True):
        expansion = objective.linearize(x, TOLERANCE)
        fisher[np.ix_(subset, subset)] += expansion.fisher
        negative_gradient[subset] += expansion.fisher @ (x - centre[subset]) - expansion.gradient
    return fisher, negative_gradient
