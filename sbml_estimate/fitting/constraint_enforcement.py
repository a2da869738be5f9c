"""Refuse infeasible constraints before a search, and make any estimator's candidates satisfy them after it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sbml_estimate.analysis.profile.bound_effects import get_relaxed_bounds
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.local import continue_fit, descend
from sbml_estimate.estimation.operation_budget import compute_stage_operations, limit_operations
from sbml_estimate.estimation.optimizers.augmented_lagrangian import INFEASIBLE
from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet
from sbml_estimate.estimation.protocol import Candidate, Outcome
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_list

_MAX_STARTS = 20
_MARGIN = math.log(100)  # In `ParameterTransform.units`.


def cover_feasible_set(objective: Objective) -> Problem | None:
    """Return the problem with its assumed bounds extended to a feasible point, if that is needed and possible."""
    problem, transform = objective.problem, objective.transform
    feasible_set = FeasibleSet(objective, objective.lower, objective.upper)
    if not problem.constraints or (point := feasible_set.linearize(objective.start)) is None:
        return None
    if (point := feasible_set.project(point)).is_feasible:
        return None
    is_assumed = np.array(
        [p.assumed[::-1] if p.upper < 0 and p.scale == "log" else p.assumed for p in problem.parameters]
    )
    lower, upper = np.where(is_assumed.T, get_relaxed_bounds(objective), [objective.lower, objective.upper])
    if not (point := FeasibleSet(objective, lower, upper).project(point)).is_feasible:
        return None
    # Keep room on both sides of the point, so that the search is not confined to a corner.
    ends = [
        np.where(point.x < objective.lower, np.maximum(point.x - _MARGIN * transform.units, lower), objective.lower),
        np.where(point.x > objective.upper, np.minimum(point.x + _MARGIN * transform.units, upper), objective.upper),
    ]
    bounds = np.sort([transform.to_linear(end) for end in ends], axis=0).T.tolist()
    is_moved = (point.x < objective.lower) | (point.x > objective.upper)
    parameters = tuple(
        replace(p, lower=low, upper=high) if moved else p
        for p, (low, high), moved in zip(problem.parameters, bounds, is_moved, strict=True)
    )
    moved_ids = format_list(np.array(transform.ids)[is_moved].tolist())
    note = f"Assumed bounds were widened to satisfy the constraints: {moved_ids}."
    return replace(problem, parameters=parameters, notes=(*problem.notes, note)) if is_moved.any() else None


def find_feasible_point(objective: Objective, stop: CancellationToken) -> np.ndarray | None:
    """Return a feasible point, or None if there are no constraints or no start can be simulated.

    Raises:
        InputError: If no local search finds a feasible point.
    """
    feasible_set, rng = FeasibleSet(objective, objective.lower, objective.upper), np.random.default_rng(0)
    violated: dict[str, None] = {}
    for index in range(_MAX_STARTS if objective.problem.constraints else 0):
        x = random_start(objective, rng) if index else objective.start
        if (point := feasible_set.linearize(x)) is not None:
            point = feasible_set.project(point)
            if point.is_feasible:
                return point.x
            # A constraint without a gradient here may hold where the data are fitted.
            fit = descend(objective, point.x, max_iterations=30, stop=stop)
            if fit.value < math.inf:
                return fit.x
            violated |= dict.fromkeys(objective.get_constraint_texts(point.violations > -1e3 * point.margins))
        if stop.is_set():
            return None
    if not violated:
        return None
    raise InputError(
        f"The constraints are infeasible: {_MAX_STARTS} local searches found no values within the bounds that satisfy "
        f"{format_list(map(repr, violated))}. Relax a constraint, widen the bounds, or give feasible start values."
    )


def enforce_constraints(
    objective: Objective, outcome: Outcome, stop: CancellationToken, feasible_x: np.ndarray | None
) -> Outcome:
    """Return `outcome` with each candidate projected onto the feasible set, and the best refined if it is refinable.

    An estimator that sees only an infinite objective outside the set stalls at its boundary, or never enters it.
    """
    if not objective.problem.constraints:
        return outcome
    candidates = sorted((_project_candidate(objective, c) for c in outcome.candidates), key=lambda c: c.value)
    if not (candidates and candidates[0].value < math.inf):
        if feasible_x is None:
            return outcome
        candidates.insert(0, descend(objective, feasible_x, stop=stop))
        note = "The method found no point that satisfies the constraints, so this is a local fit from one that does."
        outcome = replace(outcome, notes=[*outcome.notes, note])
    elif outcome.refinable:
        with limit_operations(compute_stage_operations(outcome.details)):
            candidates[0] = continue_fit(objective, candidates[0], stop)
    return replace(outcome, candidates=candidates)


def _project_candidate(objective: Objective, candidate: Candidate) -> Candidate:
    if not math.isfinite(candidate.value):
        return replace(candidate, value=math.inf)
    x = np.asarray(candidate.x, float)
    if objective.value(x) < math.inf:
        return candidate
    projected = descend(objective, x, max_iterations=0)
    status = candidate.status if projected.value < math.inf else INFEASIBLE
    return replace(candidate, x=projected.x, value=projected.value, status=status)
