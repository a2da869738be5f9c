"""Optimize scales, offsets and noise levels for a fixed simulation.

They do not enter the ODEs, so this costs no integration. A scale or offset takes a Gauss-Newton step, which is exact
where predictions are linear in it, or on a log scale proportional to it. A scale that divides its predictions takes
that step in its reciprocal. A noise parameter is multiplied by (1 - g)^(1 / i), with g the mean derivative and i the
mean information by its logarithm. That is a scoring step to first order, and exact for a factor of a normal or Laplace
scale. An uphill step is reverted.
"""

from __future__ import annotations

import math

import numpy as np

from sbml_estimate.engine.calls import execute_calls
from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, offset_pointer
from sbml_estimate.problem.likelihood import (
    MEAN_DERIVATIVE,
    NOISE_DERIVATIVE,
    NOISE_INFORMATION,
    STEP_WEIGHT,
    TERM_COUNT,
    Likelihood,
    LikelihoodLayout,
    compute_nll,
    get_transformation_slope,
)
from sbml_estimate.problem.problem import Problem

_MAX_LINEAR = 400  # Their normal equations are solved as one dense system.


class NuisanceIndex(Struct):
    """The direct uses of some parameters in the rows. Row r has the entries from `offsets[r]` to `offsets[r + 1]`."""

    count: int
    parameters: Ints
    offsets: Ints
    members: Ints  # Indices into `parameters`.
    partials: Ints  # Indices into the calls' partials, or -1 where the slot is the parameter itself.
    logarithmic: Ints  # For each parameter: whether it is updated on a log scale here.


class Nuisance(Struct):
    linear: NuisanceIndex
    noise: NuisanceIndex
    first_call: int  # The calls from here on need no integration after them.


def find_nuisance(problem: Problem, plan: EvaluationPlan, rows: LikelihoodLayout, excluded_mask: int) -> Nuisance:
    """Return the index of the nuisance parameters, without those whose bit is set in `excluded_mask`."""
    dynamic = excluded_mask
    for segment in plan.segments:
        dynamic |= segment.dependency_mask
    first_call = max((segment.calls_before for segment in plan.segments), default=0)
    dynamic |= sum({1 << slot for _, _, slots in plan.calls[:first_call] for slot in slots if slot < plan.n_parameters})
    free = {k for k, p in enumerate(problem.parameters) if not dynamic >> k & 1 and p.prior is None}
    direct: dict[int, list[tuple[int, int]]] = {k: [(k, -1)] for k in free}
    offset = 0
    for _, result, arguments in plan.calls if free else ():
        direct[result] = [(slot, offset + j) for j, slot in enumerate(arguments) if slot in free]
        offset += len(arguments)

    def build_index(slots: np.ndarray, excluded: set[int]) -> NuisanceIndex:
        row_slots = slots.tolist() if free else []
        entries = [[entry for entry in direct.get(slot, ()) if entry[0] not in excluded] for slot in row_slots]
        parameters = sorted({k for row in entries for k, _ in row})
        member = {k: m for m, k in enumerate(parameters)}
        on_lin = {k for row, factor in zip(entries, rows.log_factors, strict=False) if not factor for k, _ in row}
        return NuisanceIndex(
            count=len(parameters),
            parameters=parameters,
            offsets=np.cumsum([0, *map(len, entries)]),
            members=[member[k] for row in entries for k, _ in row],
            partials=[partial for row in entries for _, partial in row],
            logarithmic=[k not in on_lin and rows.signs[k] != 0 for k in parameters],
        )

    linear = build_index(rows.mean_slots, set())
    noise = build_index(rows.sd_slots, set(linear.parameters.tolist()))
    linear.count *= linear.count <= _MAX_LINEAR
    return Nuisance(linear=linear, noise=noise, first_call=first_call)


@jit_inner
def _get_partial(likelihood: Likelihood, index: NuisanceIndex, entry: int) -> float:
    return likelihood.evaluation.calls.partials[index.partials[entry]] if index.partials[entry] >= 0 else 1.0


@jit_inner
def _set_parameter(likelihood: Likelihood, k: int, value: float, x: Floats, lower: Floats, upper: Floats) -> None:
    """Set parameter `k` to the linear `value`, clipped to its bounds."""
    evaluation, sign = likelihood.evaluation, likelihood.rows.signs[k]
    x[k] = min(max(math.log(max(sign * value, 1e-300)) if sign else value, lower[k]), upper[k])
    evaluation.memory[k] = sign * math.exp(x[k]) if sign else x[k]
    evaluation.slopes[k] = evaluation.memory[k] if sign else 1.0


@jit_inner
def _update_linear(
    likelihood: Likelihood, index: NuisanceIndex, x: Floats, lower: Floats, upper: Floats, scratch: Floats
) -> None:
    """Update scales and offsets by projected Gauss-Seidel sweeps over the normal equations."""
    m, rows, memory = index.count, likelihood.rows, likelihood.evaluation.memory
    is_divisor = offset_pointer(scratch, m * m + m + likelihood.evaluation.n_parameters)
    for k in range(m * m + m):
        scratch[k] = 0.0
    for a in range(m):
        is_divisor[a] = memory[index.parameters[a]] != 0.0
    for r in range(rows.count):
        if rows.kernels[r]:
            terms = offset_pointer(likelihood.terms, r * TERM_COUNT)
            weight, negative_gradient = terms[STEP_WEIGHT], -terms[MEAN_DERIVATIVE]
        else:
            precision = 1.0 / memory[rows.sd_slots[r]]
            weight, negative_gradient = precision * precision, precision * likelihood.residuals[r]
        slope, mean = get_transformation_slope(likelihood, r), memory[rows.mean_slots[r]]
        for a in range(index.offsets[r], index.offsets[r + 1]):
            partial = _get_partial(likelihood, index, a)
            if not abs(partial * memory[index.parameters[index.members[a]]] + mean) <= 1e-9 * abs(mean) + 1e-200:
                is_divisor[index.members[a]] = 0.0
            column = slope * partial
            scratch[m * m + index.members[a]] += column * negative_gradient
            for b in range(index.offsets[r], index.offsets[r + 1]):
                product = column * weight * slope * _get_partial(likelihood, index, b)
                scratch[index.members[a] * m + index.members[b]] += product
    for _ in range(20):
        decrease = 0.0
        for a in range(m):
            k, diagonal = index.parameters[a], scratch[a * m + a]
            if 0.0 < diagonal < math.inf:
                old, step, scale = memory[k], scratch[m * m + a] / diagonal, scratch[m * m + m + k]
                if index.logarithmic[a] or (likelihood.is_logarithmic and rows.signs[k]):
                    _set_parameter(likelihood, k, old * math.exp(min(step / scale, 50.0)), x, lower, upper)
                    step = scale * math.log(memory[k] / old)
                elif is_divisor[a]:
                    _set_parameter(likelihood, k, scale / max(scale / old - step / scale, 1e-12), x, lower, upper)
                    step = scale * (scale / old - scale / memory[k])
                else:
                    _set_parameter(likelihood, k, old + step, x, lower, upper)
                    step = memory[k] - old
                decrease += diagonal * step * step
                for b in range(m):
                    scratch[m * m + b] -= scratch[a * m + b] * step
        if decrease < 1e-4:
            break


@jit_inner
def _update_noise(
    likelihood: Likelihood, index: NuisanceIndex, x: Floats, lower: Floats, upper: Floats, scratch: Floats
) -> None:
    rows, memory = likelihood.rows, likelihood.evaluation.memory
    for k in range(3 * index.count):
        scratch[k] = 0.0
    for r in range(rows.count):
        for a in range(index.offsets[r], index.offsets[r + 1]):
            m, level = index.members[a], memory[rows.sd_slots[r]]
            ratio, information = likelihood.residuals[r] * likelihood.residuals[r], 2.0
            if rows.kernels[r]:
                terms = offset_pointer(likelihood.terms, r * TERM_COUNT)
                ratio, information = 1.0 - level * terms[NOISE_DERIVATIVE], level * level * terms[NOISE_INFORMATION]
            elasticity = abs(_get_partial(likelihood, index, a) * memory[index.parameters[m]] / level)
            scratch[3 * m] += elasticity * ratio
            scratch[3 * m + 1] += elasticity
            scratch[3 * m + 2] += elasticity * information
    for m in range(index.count):
        if scratch[3 * m + 2] > 0.0 and scratch[3 * m] >= 0.0:
            k, exponent = index.parameters[m], scratch[3 * m + 1] / scratch[3 * m + 2]
            factor = (scratch[3 * m] / scratch[3 * m + 1]) ** exponent
            _set_parameter(likelihood, k, memory[k] * factor, x, lower, upper)


@jit_inner
def optimize_nuisance(
    likelihood: Likelihood, nuisance: Nuisance, x: Floats, lower: Floats, upper: Floats, scratch: Floats
) -> float:
    """After a finite `compute_nll`, update the nuisance parameters in `x` and the memory, and return the objective.

    `scratch` holds `m * m + m + 4 * n` numbers, with m linear parameters and n in all.
    """
    evaluation, best = likelihood.evaluation, likelihood.objective
    backup_start = nuisance.linear.count * (nuisance.linear.count + 1)
    for sweep in range(8):
        index = nuisance.noise if sweep % 2 else nuisance.linear
        if index.count:
            backup = offset_pointer(scratch, backup_start + (3 * evaluation.n_parameters if sweep % 2 else 0))
            for m in range(index.count):
                backup[index.parameters[m]] = evaluation.memory[index.parameters[m]]
            if sweep % 2:
                _update_noise(likelihood, index, x, lower, upper, scratch)
            else:
                _update_linear(likelihood, index, x, lower, upper, scratch)
            execute_calls(evaluation.calls, evaluation.memory, nuisance.first_call, evaluation.calls.count)
            previous = likelihood.objective
            if not compute_nll(likelihood) <= previous:
                for m in range(index.count):
                    _set_parameter(likelihood, index.parameters[m], backup[index.parameters[m]], x, lower, upper)
                execute_calls(evaluation.calls, evaluation.memory, nuisance.first_call, evaluation.calls.count)
                likelihood.objective = previous
                compute_nll(likelihood)
        if sweep % 2:
            if best - likelihood.objective < 1.0:
                break
            best = likelihood.objective
    return likelihood.objective
