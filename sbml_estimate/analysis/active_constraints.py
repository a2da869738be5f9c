"""The constraints that are active at a fit, and the parameters that they hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

_MAX_DISTANCE = 0.05
"""In standard errors of a constraint's formula: the distance within which a fit that presses against it is on it."""
_MIN_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class ActiveConstraint:
    """A constraint that holds with equality.

    Attributes:
        gradient: The part of the objective's negative gradient that it balances, on the search scale.
        is_held: A mask of the parameters whose estimates it sets.
    """

    text: str
    gradient: np.ndarray
    is_held: np.ndarray


def find_active_constraints(objective: Objective, x: np.ndarray) -> list[ActiveConstraint]:
    """Return the constraints that are active at the fit `x`.

    One holds the parameters that would move by a standard error without it. A constraint on constants also holds every
    parameter in it, and one on a simulated quantity those that correlate with that quantity.
    """
    feasible_set = FeasibleSet(objective, objective.lower, objective.upper)
    if not objective.problem.constraints or (point := feasible_set.linearize(x)) is None:
        return []
    program, multipliers = feasible_set.build_program(point), feasible_set.estimate_multipliers(point)
    max_distances = 3 * point.margins + (multipliers > 0) * _MAX_DISTANCE * program.deviations
    covariance = program.root @ program.root.T
    errors = np.sqrt(covariance.diagonal())
    simulated = {constraint.text for constraint in objective.problem.constraints if constraint.is_simulated}
    active: dict[str, ActiveConstraint] = {}
    for row in np.flatnonzero((-point.violations <= max_distances) & (program.deviations > 0)).tolist():
        (text,) = objective.get_constraint_texts(np.arange(len(multipliers)) == row)
        normal = point.jacobian[row]
        covariances = np.abs(covariance @ normal)
        is_correlated = covariances > _MIN_CORRELATION * errors * program.deviations[row]
        is_held = (multipliers[row] * covariances > errors) | (is_correlated if text in simulated else normal != 0)
        previous = active.get(text) or ActiveConstraint(text, np.zeros(len(x)), is_held)
        active[text] = ActiveConstraint(text, previous.gradient + multipliers[row] * normal, previous.is_held | is_held)
    return list(active.values())


def is_near_constraint(objective: Objective, x: np.ndarray, max_distance: float) -> bool:
    """Return whether a constraint lies within `max_distance` standard errors of the fit `x`."""
    feasible_set = FeasibleSet(objective, objective.lower, objective.upper)
    if not objective.problem.constraints or (point := feasible_set.linearize(x)) is None:
        return False
    return bool((-point.violations < max_distance * feasible_set.build_program(point).deviations).any())
