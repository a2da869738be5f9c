"""Expand the assumed bounds that are active at a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sbml_estimate.estimation.local import continue_fit
from sbml_estimate.estimation.operation_budget import compute_stage_operations, limit_operations
from sbml_estimate.estimation.optima import NEGLIGIBLE_DELTA_NLL, SIGNIFICANT_DELTA_NLL
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run
from sbml_estimate.problem.defaults import cover_prior_tails, expand_bounds
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.problem.problem import Problem

_MAX_EXPANSIONS = 8
_MAX_NEW_SEARCHES = 2
_MIN_TAIL_FRACTION = 0.6
"""Of the distance from an estimate to its prior's tail limit. For a normal prior that is 2.85 standard deviations."""


def expand_active_bounds(run: Run, objective: Objective, best: Candidate) -> tuple[Objective, Candidate]:
    """Expand the assumed bounds that are active at `best` and refit while that improves it. Return the new pair."""
    for _ in range(_MAX_EXPANSIONS):
        expanded = expand_bounds(objective.problem, objective.transform.to_dict(best.x))
        if expanded is None or run.stop.is_set():
            break
        expanded_objective = Objective(expanded, run.engine)
        candidate = continue_fit(expanded_objective, best, run.stop)
        # A non-identifiable parameter would drift outwards indefinitely without decreasing the objective.
        if candidate.value > best.value - NEGLIGIBLE_DELTA_NLL:
            break
        objective, best = expanded_objective, candidate
    return objective, best


def _cover_truncated_tails(objective: Objective, x: np.ndarray) -> Problem | None:
    """Return the problem of `cover_prior_tails` if a present bound is much closer to `x` than it should be."""
    covered = cover_prior_tails(objective.problem, objective.transform.to_dict(x))
    if covered is None:
        return None
    transform = ParameterTransform(covered.parameters)
    current, required = (
        np.abs([objective.lower - x, objective.upper - x]),
        np.abs([transform.lower - x, transform.upper - x]),
    )
    return covered if (current < _MIN_TAIL_FRACTION * required).any() else None


def search_expanded_bounds(
    run: Run, outcome: Outcome, search: Callable[[Problem], Outcome]
) -> tuple[Objective, Outcome]:
    """Return the objective with the final bounds, and `outcome` refitted within them.

    If expansion decreases the objective significantly, `search` is called on the expanded problem. It is also called
    if a bound truncates a prior's tail near the estimate, since an estimator may have sampled there.
    """
    objective = run.objective
    for search_count in range(_MAX_NEW_SEARCHES + 1):
        if (incumbent := outcome.best) is None:
            break
        with limit_operations(compute_stage_operations(outcome.details)):
            objective, best = expand_active_bounds(run, objective, incumbent)
        outcome = replace(outcome, candidates=[best if c is incumbent else c for c in outcome.candidates])
        covered = _cover_truncated_tails(objective, best.x)
        is_final = covered is None and incumbent.value - best.value < SIGNIFICANT_DELTA_NLL
        if is_final or search_count == _MAX_NEW_SEARCHES or run.stop.is_set():
            break
        objective = Objective(covered, run.engine) if covered else objective
        run.say("Searching again within the wider bounds.")
        new_outcome = search(objective.problem)
        outcome = replace(new_outcome if new_outcome.best else outcome, candidates=[*new_outcome.candidates, best])
    return objective, outcome
