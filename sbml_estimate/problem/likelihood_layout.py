"""A problem's measurements and priors as slots in an engine's plan."""

from __future__ import annotations

import math

import numpy as np
import symengine

from sbml_estimate.engine.codegen import KernelLibrary
from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.engine.program import Program
from sbml_estimate.errors import InputError
from sbml_estimate.problem.count_censoring import get_count_censoring_address
from sbml_estimate.problem.likelihood import LikelihoodLayout
from sbml_estimate.problem.noise_models.normal import LOG_NORMALIZER
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.problem.penalty_layout import PenaltyLayout
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import expand_protocols
from sbml_estimate.problem.row_kernels import compile_row_kernels, find_logarithmic_rows, get_kernel_measurements
from sbml_estimate.problem.trajectory.observer import Observer

LOG_FACTORS = {"lin": 0.0, "log": 1.0, "log10": 1 / math.log(10)}
_MIN_RELATIVE_NOISE = 1e-6  # As a fraction of the data, so that noise-free data have a finite likelihood.

LayoutParts = tuple[Program, LikelihoodLayout, PenaltyLayout, list[KernelLibrary]]


def build_likelihood_layout(problem: Problem, transform: ParameterTransform) -> LayoutParts:
    """Return the program, its rows and penalties, and the libraries that must outlive the rows' kernel addresses."""
    problem.require_data()
    problem = expand_protocols(problem)
    observer = Observer(problem, _create_plan)
    plan = observer.plan
    means, sds = _add_observations(problem, observer)
    priors, penalties, informations = [], [], []
    for k, p in enumerate(problem.parameters):
        if p.prior is not None:
            value = symengine.Symbol("value()")
            priors.append(k)
            penalties.append(plan.compute(p.prior.penalty(value), {value.name: k}))
            informations.append(plan.compute(p.prior.information(value), {value.name: k}))
    penalty_layout = PenaltyLayout(problem, observer)
    differentiated = dict.fromkeys(means + sds + penalties + penalty_layout.output_slots)
    outputs = [slot for slot in differentiated if plan.dependency_masks[slot]]
    output_indices = np.full(len(plan.initial), len(outputs))
    output_indices[outputs] = np.arange(len(outputs))

    data = problem.measurements
    factors = np.array([LOG_FACTORS[o.transformation] for o in problem.observables])[data.observable]
    kernels, ratio_kernels, libraries = compile_row_kernels(problem)
    is_log = factors != 0
    _check_positive(problem, is_log)
    transformed = get_kernel_measurements(problem)
    transformed[is_log] = factors[is_log] * np.log(data.value[is_log])
    constant = LOG_NORMALIZER * np.count_nonzero(kernels == 0)
    has_jacobian = is_log & (data.censoring == 0)
    min_variance = 0.0
    if problem.relative_noise:
        initial_sds = np.nan_to_num(np.array(plan.initial)[sds], nan=1.0)
        min_variance = max(float(np.mean((_MIN_RELATIVE_NOISE * transformed / initial_sds) ** 2)), 1e-200)
    rows = LikelihoodLayout(
        count=len(data),
        data=transformed,
        log_factors=factors,
        kernels=kernels,
        kernel_row_count=int(np.count_nonzero(kernels)),
        censoring=data.censoring,
        ratio_kernels=ratio_kernels,
        count_censoring_function=get_count_censoring_address() if ratio_kernels.any() else 0,
        mean_slots=means,
        mean_indices=output_indices[means],
        sd_slots=sds,
        sd_indices=output_indices[sds],
        constant=constant + np.log(data.value[has_jacobian] / factors[has_jacobian]).sum(),
        min_variance=min_variance,
        prior_count=len(priors),
        prior_parameters=priors,
        penalty_slots=penalties,
        penalty_indices=output_indices[penalties],
        information_slots=informations,
        signs=transform.signs,
        units=transform.units,
    )
    return Program(plan, outputs), rows, penalty_layout, libraries


def _create_plan(problem: Problem) -> EvaluationPlan:
    targets = {parameter.id: parameter.target for parameter in problem.parameters}
    return EvaluationPlan(problem.model, problem.experiments, targets, problem.fixed)


def _add_observations(problem: Problem, observer: Observer) -> tuple[list[int], list[int]]:
    """Return the slots of each row's prediction and noise level."""
    data, compute_slot, means, sds = problem.measurements, observer.plan.compute, [], []
    # A noise level that is a number or a placeholder is the same at all times.
    constant_sds = [compute_slot(o.noise) if o.noise.is_Number else None for o in problem.observables]
    noise_ids = [o.noise.name if o.noise.is_Symbol else "" for o in problem.observables]
    columns = (data.experiment, data.observable, data.time, data.overrides, find_logarithmic_rows(problem))
    for experiment, index, time, overrides, log_scale in zip(*(column.tolist() for column in columns), strict=True):
        observable = problem.observables[index]
        bindings = dict(zip(observable.placeholders, map(compute_slot, overrides), strict=True))
        sd = bindings.get(noise_ids[index], constant_sds[index])
        means.append(observer.observe(observable.formula, experiment, time, bindings, log_scale, observable.id))
        if sd is None:
            sd = observer.observe(observable.noise, experiment, time, bindings, observable=observable.id)
        sds.append(sd)
    return means, sds


def _check_positive(problem: Problem, is_log: np.ndarray) -> None:
    data = problem.measurements
    for row in np.flatnonzero(is_log & (data.value <= 0))[:1]:
        raise InputError(
            f"'{problem.observables[data.observable[row]].id}' is measured on a log scale, but is {data.value[row]:g} "
            f"at time {data.time[row]:g} of experiment '{problem.experiments[data.experiment[row]].id}'. "
            "Remove that value or use a linear scale."
        )
