"""The terms that constraints and priors on formulas add to the objective.

A violated constraint makes the objective infinite. While `is_relaxed` is set, it adds the augmented Lagrangian's
`weight / 2 * max(violation + shift, 0)^2` instead.
"""

from __future__ import annotations

import math

from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct


class PenaltyTerms(Struct):
    """One thread's terms. A `_slots` field indexes the memory, and an `_indices` field the evaluation's outputs."""

    constraint_count: int
    violation_slots: Ints  # A positive value is a violation.
    violation_indices: Ints
    is_relaxed: int
    weights: Floats
    shifts: Floats
    prior_count: int
    prior_slots: Ints  # The negative log density.
    prior_indices: Ints
    argument_indices: Ints  # The formula that the prior describes.
    information_slots: Ints


@jit_inner
def compute_penalty(terms: PenaltyTerms, memory: Floats) -> float:
    """Return the sum of the terms, which is NaN if one is undefined."""
    total = 0.0
    for k in range(terms.prior_count):
        total += memory[terms.prior_slots[k]]
    for k in range(terms.constraint_count):
        violation = memory[terms.violation_slots[k]]
        if not terms.is_relaxed:
            total += 0.0 if violation <= 0.0 else math.inf
        elif terms.weights[k] > 0.0 and not violation + terms.shifts[k] <= 0.0:
            total += 0.5 * terms.weights[k] * (violation + terms.shifts[k]) ** 2
    return total


@jit_inner
def add_penalty_weights(terms: PenaltyTerms, memory: Floats, cotangents: Floats, weights: Floats) -> None:
    """Add the terms' derivative by each output to `cotangents`, and their Gauss-Newton curvature to `weights`."""
    for k in range(terms.prior_count):
        cotangents[terms.prior_indices[k]] += 1.0
        weights[terms.argument_indices[k]] += memory[terms.information_slots[k]]
    for k in range(terms.constraint_count if terms.is_relaxed else 0):
        excess = memory[terms.violation_slots[k]] + terms.shifts[k]
        if terms.weights[k] > 0.0 and excess > 0.0:
            cotangents[terms.violation_indices[k]] += terms.weights[k] * excess
            weights[terms.violation_indices[k]] += terms.weights[k]
