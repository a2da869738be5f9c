"""Start points for searches."""

from __future__ import annotations

import numpy as np

from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet
from sbml_estimate.problem.objective import Objective

__all__ = ["random_start"]

_MAX_DRAWS = 5
_COARSE_TOLERANCE, _MAX_STEPS = 1e-6, 20_000


def random_start(objective: Objective, rng: np.random.Generator) -> np.ndarray:
    """Return a uniform draw between the bounds, on the search scale. An infinite bound becomes start +- 5 units.

    A draw that violates a constraint is repeated a few times, and the last one is projected onto the feasible set.
    """
    half_width = 5 * objective.transform.units
    lower = np.where(np.isfinite(objective.lower), objective.lower, objective.start - half_width)
    upper = np.where(np.isfinite(objective.upper), objective.upper, objective.start + half_width)
    if not objective.enforces_constraints:
        return rng.uniform(lower, upper)
    feasible_set = FeasibleSet(objective, objective.lower, objective.upper, _COARSE_TOLERANCE, _MAX_STEPS)
    for _ in range(_MAX_DRAWS):
        point = feasible_set.linearize(x := rng.uniform(lower, upper))
        if point is not None and point.is_feasible:
            return x
    return x if point is None else feasible_set.project(point).x
