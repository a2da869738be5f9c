"""The objective, its gradient and its Fisher matrix, from noise models and priors, on any engine."""

from __future__ import annotations

import math

from sbml_estimate.engine import status
from sbml_estimate.engine.evaluation import Evaluation
from sbml_estimate.engine.jit import jit_entry, jit_inner
from sbml_estimate.engine.log_accuracy import run_with_log_accuracy
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    Ints,
    Struct,
    as_lanes,
    call_address,
    get_zero,
    offset_pointer,
    sum_lanes,
)
from sbml_estimate.problem.penalties import PenaltyTerms, add_penalty_weights, compute_penalty

ROW_BLOCK_SIZE = 128
_MIN_CENSORED_PREDICTION = 1e-100  # Under a logarithm, so that a prediction of 0 is below any detection limit.

# The outputs of a noise model's kernel, in the order of `noise_models.codegen`.
NLL, RESIDUAL, SCALE, STEP_WEIGHT, MEAN_INFORMATION, NOISE_INFORMATION, MEAN_DERIVATIVE, NOISE_DERIVATIVE = range(8)
TERM_COUNT = 8
KERNEL_INPUT_SIZE = 6  # The measurement, the prediction and the noise parameter, and the outputs of a ratio kernel.


class LikelihoodLayout(Struct):
    """The memory slots of the measurements and priors, and their indices among the evaluation's outputs.

    A slot that is not an output has the index `output_count`.
    """

    count: int
    data: Floats  # Transformed.
    log_factors: Floats  # The transformation is this times the logarithm, or none where this is zero.
    kernels: Ints  # The address of each row's noise kernel, or 0 for a least-squares row, which is computed inline.
    kernel_row_count: int
    censoring: Ints  # As in `Measurements`.
    ratio_kernels: Ints  # Of the rows that are censored counts, or 0. See `count_censoring`.
    count_censoring_function: int  # The address of `sum_count_tail`, or 0 if no row needs it.
    mean_slots: Ints
    mean_indices: Ints
    sd_slots: Ints  # Of the noise parameter.
    sd_indices: Ints
    constant: float  # The normalising terms that no parameter changes.
    min_variance: float  # Of the common factor of relative noise levels. Zero if they are absolute.
    prior_count: int
    prior_parameters: Ints
    penalty_slots: Ints
    penalty_indices: Ints
    information_slots: Ints
    signs: Floats  # As in `ParameterTransform`.
    units: Floats


class FisherPart(Struct):
    """Every `stride`-th row of blocks of the Fisher matrix from `first_block`, with scratch memory for their sums."""

    evaluation: Evaluation
    weights: Floats
    totals: Floats  # In the order of the Jacobian's columns, padded. The last row is the gradient.
    first_block: int
    stride: int
    weighted_rows: Floats
    nonzero_blocks: Ints


class Likelihood(Struct):
    """One thread's likelihood state, which describes the point that was last evaluated."""

    evaluation: Evaluation
    rows: LikelihoodLayout
    penalties: PenaltyTerms
    status: int
    failed_row: int
    nll: float
    chi2: float
    objective: float
    variance: float  # The common factor of relative noise levels, or 1.
    is_compressed: int  # Whether the surrogate of `compression` is evaluated.
    is_logarithmic: int  # Whether that surrogate is logarithmic down to zero.
    compression_scales: Floats
    compression_gains: Floats
    residuals: Floats  # Standardised.
    kernel_inputs: Floats
    terms: Floats  # The outputs of each row's noise kernel, shaped (rows, TERM_COUNT).
    mean_weight_term: int  # STEP_WEIGHT or MEAN_INFORMATION.
    weights: Floats  # The Fisher information about each output.
    fisher: Floats  # In the order of the parameters.
    fisher_sum: FisherPart  # The whole matrix.
    parallel_sum_function: int  # If not 0, the address of a function that replaces `sum_fisher_part`.


@jit_inner
def set_point(likelihood: Likelihood, x: Floats) -> None:
    evaluation, signs = likelihood.evaluation, likelihood.rows.signs
    for k in range(evaluation.n_parameters):
        value = evaluation.memory[k] = signs[k] * math.exp(x[k]) if signs[k] else x[k]
        evaluation.slopes[k] = value if signs[k] else 1.0


@jit_inner
def run_simulation(likelihood: Likelihood, tolerance: float, differentiable: int) -> bool:
    """Simulate at the linear parameter values in the memory, and return whether that succeeded."""
    evaluation, rows = likelihood.evaluation, likelihood.rows
    for k in range(evaluation.n_parameters):
        size = abs(evaluation.memory[k])
        evaluation.sizes[k] = size if size > 0.0 and rows.signs[k] else max(size, 1e-3 * min(rows.units[k], 1.0))
    evaluation.tolerance, evaluation.differentiable = tolerance, differentiable
    likelihood.status = run_with_log_accuracy(evaluation)
    return likelihood.status == status.OK


@jit_inner
def _call_noise_kernels(likelihood: Likelihood) -> float:
    """Fill `terms` and `residuals` of the rows that have a kernel, and return the sum of their `NLL` terms."""
    rows, memory, inputs, nll = likelihood.rows, likelihood.evaluation.memory, likelihood.kernel_inputs, 0.0
    for r in range(rows.count):
        if rows.kernels[r]:
            mean, terms = memory[rows.mean_slots[r]], offset_pointer(likelihood.terms, r * TERM_COUNT)
            inputs[0], inputs[2] = rows.data[r], memory[rows.sd_slots[r]]
            if rows.log_factors[r] and rows.censoring[r] < 0 and mean < _MIN_CENSORED_PREDICTION:
                mean = _MIN_CENSORED_PREDICTION
            inputs[1] = rows.log_factors[r] * math.log(mean) if rows.log_factors[r] else mean
            call_address(rows.kernels[r], (inputs, terms))
            if rows.ratio_kernels[r]:
                call_address(rows.count_censoring_function, (rows.ratio_kernels[r], rows.censoring[r], inputs, terms))
            likelihood.residuals[r] = terms[RESIDUAL]
            nll += terms[NLL]
    return nll


@jit_inner
def compute_nll(likelihood: Likelihood) -> float:
    """Return the objective of the last simulation, or infinity."""
    rows, memory = likelihood.rows, likelihood.evaluation.memory
    nll = _call_noise_kernels(likelihood) if rows.kernel_row_count else 0.0
    chi2 = squares = log_sd = 0.0
    last_sd = 1.0
    for r in range(rows.count):
        if rows.kernels[r]:
            z = likelihood.residuals[r]
            magnitude = abs(z) + abs(likelihood.terms[r * TERM_COUNT + NLL])
        else:
            mean, sd = memory[rows.mean_slots[r]], memory[rows.sd_slots[r]]
            if rows.log_factors[r]:
                mean = rows.log_factors[r] * math.log(mean)
            elif likelihood.is_compressed and likelihood.compression_scales[r]:
                scale, value = likelihood.compression_scales[r], rows.data[r]
                difference = math.asinh(mean / scale) - math.asinh(value / scale)
                mean = value + likelihood.compression_gains[r] * difference
            if sd != last_sd:
                last_sd, log_sd = sd, math.log(sd)
            z = likelihood.residuals[r] = (rows.data[r] - mean) / sd
            magnitude = abs(z + log_sd)
            squares += z * z
            nll += log_sd
        if not magnitude < 1e150:
            likelihood.status, likelihood.failed_row = status.NO_LIKELIHOOD, r
            return math.inf
        chi2 += z * z
    variance = max(squares / rows.count, rows.min_variance) if rows.min_variance else 1.0
    likelihood.nll = nll + rows.constant + 0.5 * (squares / variance + rows.count * math.log(variance))
    likelihood.variance, likelihood.chi2, likelihood.objective = variance, chi2, likelihood.nll
    for k in range(rows.prior_count):
        likelihood.objective += memory[rows.penalty_slots[k]]
    likelihood.objective += compute_penalty(likelihood.penalties, memory)
    if not likelihood.objective < math.inf:
        likelihood.objective = math.inf
    return likelihood.objective


@jit_inner
def compute_objective(likelihood: Likelihood, x: Floats, tolerance: float) -> float:
    """Return the objective at `x` on the search scale, or infinity. For compiled loops, such as samplers."""
    set_point(likelihood, x)
    return compute_nll(likelihood) if run_simulation(likelihood, tolerance, 0) else math.inf


@jit_inner
def get_transformation_slope(likelihood: Likelihood, row: int) -> float:
    """Return the derivative of the transformed prediction of `row` by the linear one."""
    rows = likelihood.rows
    mean = likelihood.evaluation.memory[rows.mean_slots[row]]
    if likelihood.is_compressed and likelihood.compression_scales[row]:
        scale = likelihood.compression_scales[row]
        return likelihood.compression_gains[row] / math.sqrt(scale * scale + mean * mean)
    if not rows.log_factors[row]:
        return 1.0
    return 0.0 if rows.censoring[row] < 0 and mean < _MIN_CENSORED_PREDICTION else rows.log_factors[row] / mean


@jit_inner
def compute_weights(likelihood: Likelihood) -> None:
    """Fill `cotangents` and `weights`: the objective's derivative by each output, and its Fisher information."""
    evaluation, rows, weight = likelihood.evaluation, likelihood.rows, 1.0 / likelihood.variance
    for k in range(evaluation.output_count + 1):
        evaluation.cotangents[k] = likelihood.weights[k] = 0.0
    for r in range(rows.count):
        slope = get_transformation_slope(likelihood, r)
        if rows.kernels[r]:
            terms = offset_pointer(likelihood.terms, r * TERM_COUNT)
            evaluation.cotangents[rows.mean_indices[r]] += terms[MEAN_DERIVATIVE] * slope
            likelihood.weights[rows.mean_indices[r]] += terms[likelihood.mean_weight_term] * slope * slope
            evaluation.cotangents[rows.sd_indices[r]] += terms[NOISE_DERIVATIVE]
            likelihood.weights[rows.sd_indices[r]] += terms[NOISE_INFORMATION]
        else:
            z, precision = likelihood.residuals[r], 1.0 / evaluation.memory[rows.sd_slots[r]]
            slope *= precision
            evaluation.cotangents[rows.mean_indices[r]] -= z * weight * slope
            likelihood.weights[rows.mean_indices[r]] += weight * slope * slope
            evaluation.cotangents[rows.sd_indices[r]] += (1.0 - z * weight * z) * precision
            likelihood.weights[rows.sd_indices[r]] += 2.0 * precision * precision
    for k in range(rows.prior_count):
        evaluation.cotangents[rows.penalty_indices[k]] += 1.0
    add_penalty_weights(likelihood.penalties, evaluation.memory, evaluation.cotangents, likelihood.weights)


@jit_inner
def _add_products(left: Floats, right: Floats, count: int, totals: Floats, stride: int) -> None:
    """Add `left.T @ right` for two blocks of rows of lanes, keeping the 8 x 8 sums in registers."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = get_zero(right)
    for k in range(count):
        a, b = offset_pointer(left, k * WIDTH), right[k]
        s0, s1, s2, s3 = s0 + a[0] * b, s1 + a[1] * b, s2 + a[2] * b, s3 + a[3] * b
        s4, s5, s6, s7 = s4 + a[4] * b, s5 + a[5] * b, s6 + a[6] * b, s7 + a[7] * b
    products = (s0, s1, s2, s3, s4, s5, s6, s7)
    for i in range(WIDTH):
        totals[i * stride] += products[i]


@jit_inner
def sum_fisher_part(part: FisherPart) -> int:
    """Fill the part's rows of `totals` up to the diagonal, and their gradient. Zero Jacobian blocks are skipped."""
    evaluation, nonzero_blocks = part.evaluation, part.nonzero_blocks
    blocks, jacobian = (evaluation.n_parameters + WIDTH - 1) // WIDTH, as_lanes(evaluation.jacobian)
    totals, weighted = as_lanes(part.totals), as_lanes(part.weighted_rows)
    gradient = offset_pointer(totals, blocks * WIDTH * blocks)
    for a in range(part.first_block, blocks, part.stride):
        gradient[a] = get_zero(totals)
        for k in range(a * WIDTH * blocks, (a + 1) * WIDTH * blocks):
            totals[k] = get_zero(totals)
    for first in range(0, evaluation.output_count, ROW_BLOCK_SIZE):
        if first and evaluation.deadline_flag[0]:
            return status.DEADLINE_EXPIRED
        count, next_block = min(ROW_BLOCK_SIZE, evaluation.output_count - first), part.first_block
        for a in range(blocks):
            block, size = offset_pointer(jacobian, a * evaluation.output_count + first), get_zero(totals)
            slope = size
            for k in range(count):
                weighted[k] = part.weights[first + k] * block[k]
                slope += evaluation.cotangents[first + k] * block[k]
                size += abs(block[k])
            nonzero_blocks[a] = sum_lanes(size) != 0.0
            if a == next_block:
                gradient[a] += slope
                next_block += part.stride
                for b in range(a + 1 if nonzero_blocks[a] else 0):
                    if nonzero_blocks[b]:
                        other = offset_pointer(jacobian, b * evaluation.output_count + first)
                        target = offset_pointer(totals, a * WIDTH * blocks + b)
                        _add_products(part.weighted_rows, other, count, target, blocks)
    return status.OK


@jit_inner
def compute_fisher(likelihood: Likelihood) -> int:
    """After `compute_nll`, fill the gradient and `fisher`, and return a status."""
    evaluation, rows, n = likelihood.evaluation, likelihood.rows, likelihood.evaluation.n_parameters
    compute_weights(likelihood)
    call_address(evaluation.tangents, (evaluation.engine,))
    function = likelihood.parallel_sum_function
    if (call_address(function, (0,)) if function else sum_fisher_part(likelihood.fisher_sum)) != status.OK:
        return status.NOT_FINITE
    blocks, totals = (n + WIDTH - 1) // WIDTH, likelihood.fisher_sum.totals
    nan_probe = 0.0
    for i in range(n):
        p = evaluation.columns[i]
        evaluation.gradient[p] = totals[blocks * WIDTH * blocks * WIDTH + i]
        for j in range(i + 1):
            q, entry = evaluation.columns[j], totals[i * blocks * WIDTH + j]
            likelihood.fisher[p * n + q] = likelihood.fisher[q * n + p] = entry
        nan_probe += 0.0 * (evaluation.gradient[p] + likelihood.fisher[p * n + p])
    for k in range(rows.prior_count):
        p = rows.prior_parameters[k]
        likelihood.fisher[p * n + p] += evaluation.memory[rows.information_slots[k]] * evaluation.slopes[p] ** 2
    return status.OK if nan_probe == 0.0 else status.NOT_FINITE


@jit_entry
def evaluate_point(
    likelihood: Likelihood, x: Floats, on_search_scale: bool, tolerance: float, differentiable: int
) -> float:
    evaluation = likelihood.evaluation
    for k in range(evaluation.n_parameters):
        evaluation.memory[k], evaluation.slopes[k] = x[k], 1.0
    if on_search_scale:
        set_point(likelihood, evaluation.memory)
    return compute_nll(likelihood) if run_simulation(likelihood, tolerance, differentiable) else math.inf


@jit_entry
def compute_gradient(likelihood: Likelihood, update_weights: bool) -> None:
    """After `evaluate_point`, fill the gradient by the adjoint. Without `update_weights`, reuse the cotangents."""
    if update_weights:
        compute_weights(likelihood)
    call_address(likelihood.evaluation.adjoint, (likelihood.evaluation.engine,))


@jit_entry
def call_without_gil(function: int, record: int) -> int:
    """Call `function`, an address from `get_function_address`, on the address `record`, without the GIL."""
    return call_address(function, (record,))
