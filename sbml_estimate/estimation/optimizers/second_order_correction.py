"""Correct a Gauss-Newton step for the curvature of the predictions along it.

In a narrow, curved valley a straight step leaves the valley floor, and the trust region then shrinks. The rejected
trial has measured `q = r(x + s) - r(x) - J s`, the part of the residuals that is not linear in the step `s`. A step for
the residuals `r(x) + q` follows the valley, at the cost of one simulation and no new Jacobian. This is geodesic
acceleration (Transtrum and Sethna 2012) with a finite difference over the whole step.
"""

from __future__ import annotations

import math

from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import WIDTH, Floats, Struct, as_lanes, get_zero, offset_pointer, sum_lanes
from sbml_estimate.problem.likelihood import Likelihood, compute_weights


class StepCorrection(Struct):
    """The `cotangents`, `weights` and `gradient` at the last linearized point, and scratch space."""

    cotangents: Floats
    weights: Floats
    gradient: Floats
    best_trial: Floats
    output_scratch: Floats
    column_scratch: Floats  # Aligned, with a multiple of `WIDTH` entries.


@jit_inner
def save_linearization(correction: StepCorrection, likelihood: Likelihood) -> None:
    """After `compute_fisher`, copy the values that later trials overwrite."""
    evaluation = likelihood.evaluation
    for k in range(evaluation.output_count):
        correction.cotangents[k], correction.weights[k] = evaluation.cotangents[k], likelihood.weights[k]
    for i in range(evaluation.n_parameters):
        correction.gradient[i] = evaluation.gradient[i]


@jit_inner
def compute_corrected_gradient(
    correction: StepCorrection, likelihood: Likelihood, x: Floats, trial: Floats, gradient: Floats
) -> bool:
    """Write `J' (r(x) + q)` to `gradient`, given that `trial` was evaluated last. Return whether it is finite."""
    evaluation, n = likelihood.evaluation, likelihood.evaluation.n_parameters
    output_count, block_count = evaluation.output_count, (n + WIDTH - 1) // WIDTH
    jacobian, columns = as_lanes(evaluation.jacobian), as_lanes(correction.column_scratch)
    compute_weights(likelihood)
    for i in range(block_count * WIDTH):
        correction.column_scratch[i] = trial[evaluation.columns[i]] - x[evaluation.columns[i]] if i < n else 0.0
    for k in range(output_count):
        weight, correction.output_scratch[k] = correction.weights[k], 0.0
        if weight > 0.0 and likelihood.weights[k] > 0.0:
            linear_change = get_zero(columns)
            for block in range(block_count):
                linear_change += jacobian[block * output_count + k] * columns[block]
            # The square root replaces the trial's slope of the residual by the iterate's.
            cotangent = evaluation.cotangents[k] * math.sqrt(weight / likelihood.weights[k])
            correction.output_scratch[k] = cotangent - correction.cotangents[k] - weight * sum_lanes(linear_change)
    for block in range(block_count):
        total, rows = get_zero(columns), offset_pointer(jacobian, block * output_count)
        for k in range(output_count):
            total += correction.output_scratch[k] * rows[k]
        columns[block] = total
    squares = 0.0
    for i in range(n):
        gradient[evaluation.columns[i]] = correction.gradient[evaluation.columns[i]] + correction.column_scratch[i]
        squares += correction.column_scratch[i] ** 2
    return squares < math.inf
