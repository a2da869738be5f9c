"""Constrained local search by the method of multipliers (Nocedal and Wright 2006, section 17.4).

Each subproblem is solved by the bounded search, and its solution is projected onto the feasible set. The subproblem's
value is a local lower bound of the constrained optimum and the projection's is an upper one, so the search has
converged when their gap is small. Only projected points are returned, even after a timeout.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet
from sbml_estimate.estimation.protocol import Candidate

INFEASIBLE = "violates the constraints"

_MAX_SUBPROBLEMS = 10
_INITIAL_STIFFNESS = 30.0
"""A penalty's curvature relative to the objective's. Each subproblem divides the violation by about this factor."""


def descend_constrained(
    feasible_set: FeasibleSet,
    x: np.ndarray,
    minimize: Callable[..., Candidate],
    max_iterations: int,
    function_tolerance: float,
    pruning_threshold: float,
) -> Candidate:
    """Return the constrained local optimum from `x`. `minimize` is `descend` with its other arguments bound."""
    objective = feasible_set.objective
    if (point := feasible_set.linearize(x)) is None:
        return Candidate(x, math.inf, objective.describe_failure_cause())
    point = feasible_set.project(point)
    best = point if point.is_feasible else None
    multipliers = feasible_set.estimate_multipliers(point)
    stiffness, previous_gap, iterations, status = _INITIAL_STIFFNESS, math.inf, 0, "converged"
    for _ in range(_MAX_SUBPROBLEMS):
        # Without a gradient, a row's own size is its scale.
        deviations = feasible_set.build_program(point).deviations
        deviations = np.where(deviations > 0, deviations, np.abs(point.violations) + point.margins)
        weights = stiffness / np.clip(deviations, 1e-100, 1e100) ** 2
        shifts, offset = point.margins + multipliers / weights, float(multipliers @ (multipliers / weights)) / 2
        with objective.relax_constraints(weights, shifts):
            fit = minimize(
                point.x, max_iterations=max_iterations - iterations, pruning_threshold=pruning_threshold + offset
            )
        iterations += fit.iterations
        if fit.value == math.inf or (relaxed := feasible_set.linearize(fit.x)) is None:
            break
        projected, status = feasible_set.project(relaxed), fit.status
        if projected.is_feasible and (best is None or projected.value < best.value):
            best = projected
        if best is None or status != "converged":
            break
        if not projected.is_feasible:
            point, stiffness = best, 100 * stiffness
            continue
        gap = projected.value - (fit.value - offset)
        if gap < function_tolerance + feasible_set.tolerance * abs(projected.value):
            break
        multipliers = weights * np.maximum(relaxed.violations + shifts, 0)
        point, stiffness, previous_gap = relaxed, stiffness * (10 if gap > previous_gap / 10 else 1), gap
    if best is None:
        return Candidate(point.x, math.inf, INFEASIBLE, iterations)
    return Candidate(best.x, best.value, status, iterations)
