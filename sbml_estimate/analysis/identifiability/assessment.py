"""Practical identifiability from the Fisher matrix, the other starts, and coarse profiles within a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from sbml_estimate.analysis.active_constraints import find_active_constraints
from sbml_estimate.analysis.classification import (
    DIFFERS_BETWEEN_OPTIMA,
    Identifiability,
    classify_interval,
    get_open_interval,
    is_narrow,
)
from sbml_estimate.analysis.covariance import (
    compute_critical_values,
    count_noise_degrees_of_freedom,
    get_bound_sides,
)
from sbml_estimate.analysis.identifiability.combinations import Product, find_correlated_parameters, find_exact_products
from sbml_estimate.analysis.identifiability.plateaus import predict_plateau_exits
from sbml_estimate.analysis.profile.bound_effects import find_displacing_bounds, is_truncated_by_user_bound
from sbml_estimate.analysis.profile.profile_path import ProfileBranch, ProfileOptions, ProfileTracer
from sbml_estimate.analysis.profile.profile_start import ProfileStart
from sbml_estimate.analysis.profile.profiles import build_profile_start, join_branches
from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.engine.parallel import map_in_parallel
from sbml_estimate.estimation.operation_budget import limit_operations

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.problem.objective import Objective
    from sbml_estimate.problem.parameter import Parameter
    from sbml_estimate.problem.problem import Problem

FITS_BETTER = "another value fits better"

COARSE_PROFILE_OPTIONS = ProfileOptions(
    root_step=2.0, max_step=1.0, accuracy=0.15, iterations=10, tolerance=1e-6, restarts=0, min_improvement=math.inf
)
_MIN_OBJECTIVE_DECREASE = 0.5
_END_TOLERANCE = 0.15
"""The fraction of its distance from the estimate by which an approximate end may be short."""
_MIN_ITERATIONS = 20
"""The minimum cost of a coarse profile."""
_TYPICAL_ITERATIONS = 50
"""Its typical cost, which sets the batch size."""
_MAX_SHARED_DIFFERENCE = 0.25
"""Optima share a value if it differs by less than its standard error, and than this many transform units."""
MAX_LINEAR_SPAN = 2.25
"""The linear approximation needs no check where its interval's ends differ by less than this factor."""


def get_active_bound_names(objective: Objective, x: np.ndarray) -> list[Literal["lower", "upper"] | None]:
    """Return, for each parameter, which of its linear bounds it is at, or None."""
    sides = get_bound_sides(objective, x) * np.sign(objective.transform.get_slopes(x))
    return ["lower" if side < 0 else "upper" if side > 0 else None for side in sides]


def assess_identifiability(
    objective: Objective,
    x: np.ndarray,
    information: np.ndarray,
    covariance: np.ndarray,
    candidates: Sequence[Candidate],
    optima: Sequence[Candidate],
    iterations: int,
    relax_bounds: bool,
) -> dict[str, Identifiability]:
    """Return each parameter's identifiability. Coarse profiles of the uncertain ones take about `iterations`.

    With `relax_bounds`, a short refit without the bounds shows which intervals they limit.
    """
    half_width, critical_root = compute_critical_values(objective.problem, 0.95)
    start = build_profile_start(
        objective, x, covariance, critical_root, [*candidates, *optima], min(max(iterations, 4), 40) * relax_bounds
    )
    start = replace(start, plateau_exits=predict_plateau_exits(objective, start, covariance))
    parameters, estimates = objective.problem.parameters, objective.transform.to_linear(x)
    assessments = _assess_linearly(objective, start, half_width)
    for constraint in find_active_constraints(objective, x):
        for index in np.flatnonzero(constraint.is_held).tolist():
            assessments[index] = replace(
                assessments[index].with_constraints([constraint.text]), standard_error=math.nan
            )
    products = {index: product for product in find_exact_products(objective, x, information) for index in product}
    differences = np.abs([optimum.x - x for optimum in optima]).max(axis=0)
    is_ambiguous = differences > np.minimum(start.errors, _MAX_SHARED_DIFFERENCE * objective.transform.units)
    uncertain = []
    for index, (parameter, linear) in enumerate(zip(parameters, assessments, strict=True)):
        # Optima differ arbitrarily in a non-identifiable parameter, whose partners are more informative.
        if is_ambiguous[index] and not math.isnan(linear.standard_error):
            assessments[index] = replace(linear, verdict="undetermined", detail=DIFFERS_BETWEEN_OPTIMA)
        elif linear.verdict != "determined":
            partners = find_correlated_parameters(index, covariance, start.errors, start.widths)
            assessments[index] = _add_partners(
                linear, index, partners, products.get(index, {}), objective.transform.ids
            )
        elif is_narrow(parameter, estimates[index], linear.low, linear.high, MAX_LINEAR_SPAN):
            continue
        uncertain.append(index)
    # A value wrongly called determined does the most harm, so those are checked first.
    uncertain.sort(key=lambda index: (assessments[index].verdict != "determined", -start.errors[index]))
    path = []
    for index, branches in _trace_coarse_profiles(objective, start, covariance, uncertain, iterations).items():
        assessments[index] = _apply_profile(objective, start, index, branches, assessments[index])
        path += [point for branch in branches for point in branch.path]
    # A parameter on a plateau has no derivative, so only its profile shows which others change when it leaves it.
    start = replace(start, alternatives=np.vstack([start.alternatives, *path]))
    refuted = _extend_refuted_intervals(objective, start, assessments)
    for index, branches in _trace_coarse_profiles(objective, start, covariance, refuted, iterations // 2).items():
        assessments[index] = _apply_profile(objective, start, index, branches, assessments[index])
    for index in np.flatnonzero(is_ambiguous).tolist():
        if assessments[index].verdict == "determined":
            assessments[index] = replace(assessments[index], verdict="undetermined", detail=DIFFERS_BETWEEN_OPTIMA)
    return {
        parameter.id: _correct_noise_bias(objective.problem, parameter, assessment)
        for parameter, assessment in zip(parameters, assessments, strict=True)
    }


def _extend_refuted_intervals(
    objective: Objective, start: ProfileStart, assessments: list[Identifiability]
) -> list[int]:
    """Extend each "determined" interval that clearly excludes one of `start.alternatives`, and return their indices."""
    estimates, values = (
        objective.transform.to_linear(start.x),
        objective.transform.to_linear(np.vstack([start.x, start.alternatives])),
    )
    indices = []
    for index, (parameter, assessment) in enumerate(zip(objective.problem.parameters, assessments, strict=True)):
        estimate, low, high = estimates[index], assessment.low, assessment.high
        minimum, maximum = float(values[:, index].min()), float(values[:, index].max())
        is_refuted = minimum < low - _END_TOLERANCE * (estimate - low) or maximum > high + _END_TOLERANCE * (
            high - estimate
        )
        if assessment.verdict == "determined" and is_refuted:
            open_low, open_high = get_open_interval(parameter)
            low = open_low if minimum <= parameter.lower else min(low, minimum)
            high = open_high if maximum >= parameter.upper else max(high, maximum)
            assessments[index] = assessment.with_interval(parameter, estimate, low, high)
            indices.append(index)
    return indices


def _correct_noise_bias(problem: Problem, parameter: Parameter, assessment: Identifiability) -> Identifiability:
    """Raise a noise level's upper end by Bessel's correction, since its maximum-likelihood estimate is too low."""
    if parameter.role != "noise" or assessment.verdict != "determined" or parameter.lower <= 0:
        return assessment
    row_count, degrees_of_freedom = count_noise_degrees_of_freedom(problem) or (1, 1)
    return replace(assessment, high=assessment.high * math.sqrt(row_count / degrees_of_freedom))


def _trace_coarse_profiles(
    objective: Objective,
    start: ProfileStart,
    covariance: np.ndarray,
    indices: list[int],
    iterations: int,
) -> dict[int, list[ProfileBranch]]:
    """Return both branches for as many of `indices`, in order, as `iterations` allows."""
    branches: dict[int, list[ProfileBranch]] = {}
    with limit_blas_threads():
        while iterations >= _MIN_ITERATIONS and (pending := indices[len(branches) :]):
            tracers = [
                ProfileTracer(
                    objective,
                    start,
                    index,
                    direction,
                    covariance[index] / covariance[index, index],
                    COARSE_PROFILE_OPTIONS,
                    np.random.default_rng(0),
                )
                for index in pending[: max(1, iterations // _TYPICAL_ITERATIONS)]
                for direction in (-1, 1)
            ]
            for tracer, branch in zip(tracers, map_in_parallel(_trace_branch, tracers), strict=True):
                branches.setdefault(tracer.index, []).append(branch)
                iterations -= tracer.iterations
    return branches


def _trace_branch(tracer: ProfileTracer) -> ProfileBranch:
    with limit_operations(math.inf):  # The calling thread's budget would apply to whichever branches it happens to run.
        return tracer.run()


def _add_partners(
    linear: Identifiability, index: int, partners: list[int], product: Product, ids: Sequence[str]
) -> Identifiability:
    """Return `linear` with its correlated `partners`, and the `product` of which it is a factor."""
    formula = "".join(f" {'*' if exponent > 0 else '/'} {ids[other]}" for other, exponent in product.items())[3:]
    if not partners:
        return replace(linear, product=formula)
    partner_ids = tuple(ids[other] for other in dict.fromkeys([*product, *partners]) if other != index)
    detail = linear.detail if "bound" in linear.detail else ""
    return replace(
        linear, verdict="determined only in combination", partners=partner_ids, product=formula, detail=detail
    )


def _assess_linearly(objective: Objective, start: ProfileStart, half_width: float) -> list[Identifiability]:
    """Return Wald intervals and verdicts. Each includes every start below the threshold, and every plateau exit."""
    x, transform = start.x, objective.transform
    below, above = x - half_width * start.errors, x + half_width * start.errors
    points = np.vstack([below, above, start.alternatives])
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    is_extended = np.maximum(below - ends[0], ends[1] - above) > 2 * start.errors
    points = np.vstack([ends, *start.plateau_exits])
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    is_open = np.array([ends[0] <= objective.lower, ends[1] >= objective.upper]) | (start.errors > start.widths)
    values = np.array([transform.to_linear(np.clip(end, objective.lower, objective.upper)) for end in ends])
    slopes, estimates, at_bounds = transform.get_slopes(x), transform.to_linear(x), get_active_bound_names(objective, x)
    assessments = []
    for index, parameter in enumerate(objective.problem.parameters):
        sides = (0, 1) if slopes[index] > 0 else (1, 0)
        interval, limiting_ids = [], []
        for side, bound, open_end in zip(
            sides, (parameter.lower, parameter.upper), get_open_interval(parameter), strict=True
        ):
            if is_open[side, index]:
                interval.append(
                    bound if is_truncated_by_user_bound(objective, start, index, 2 * side - 1) else open_end
                )
            else:
                displacing = find_displacing_bounds(objective, start, index, ends[side, index])
                interval.append(open_end if displacing else float(values[side, index]))
                limiting_ids += [transform.ids[other] for other in displacing]
        low, high = interval
        verdict, detail = classify_interval(parameter, estimates[index], low, high, limiting_ids)
        is_flat = start.errors[index] > start.widths[index] / 4
        if verdict == "bounded on one side" and is_flat and low != parameter.lower and high != parameter.upper:
            verdict, detail, (low, high) = "undetermined", "", get_open_interval(parameter)
        if is_extended[index]:
            verdict, detail = "undetermined", "another value fits as well"
        error = (
            math.nan if is_flat or limiting_ids or at_bounds[index] else float(abs(slopes[index]) * start.errors[index])
        )
        assessments.append(Identifiability(verdict, error, low, high, at_bounds[index], detail=detail))
    return assessments


def _apply_profile(
    objective: Objective, start: ProfileStart, index: int, branches: list[ProfileBranch], linear: Identifiability
) -> Identifiability:
    """Return `linear` corrected by a profile, which detects plateaus and their ends, unlike the Fisher matrix."""
    profile = join_branches(objective, start, index, branches)
    parameter = objective.problem.parameters[index]
    updated = linear.with_interval(parameter, profile.estimate, profile.low, profile.high, profile.limiting_ids)
    updated = updated.with_constraints(profile.constraints)
    if profile.rises.min() < -_MIN_OBJECTIVE_DECREASE:
        return replace(updated, verdict="undetermined", partners=(), detail=FITS_BETTER)
    error = (branches[1].x[index] - branches[0].x[index]) / (2 * start.critical_root)
    if updated.verdict == "determined" and start.errors[index] > 2 * error:
        # Where two rates could swap roles the Fisher matrix is nearly singular, though the likelihood is not flat.
        return replace(updated, standard_error=float(abs(objective.transform.get_slopes(start.x)[index]) * error))
    return updated
