"""Identification of an S-system from time series: its structure, its parameters, and their probabilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sbml_estimate.estimation.protocol import Run
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.utilities import InputError, format_count, format_list, limits, stored_as
from sbml_estimate_alternating_regression.alternation import OUTCOMES
from sbml_estimate_alternating_regression.constraints import CoefficientConstraints, format_order_name
from sbml_estimate_alternating_regression.decoupled import IntegratedEquation, LogCurves
from sbml_estimate_alternating_regression.edge_support import (
    UNTESTED_SUPPORT,
    compute_support_limits,
    list_optional_columns,
    sort_candidates,
)
from sbml_estimate_alternating_regression.equation import Pattern, SSystemEquation
from sbml_estimate_alternating_regression.joint_fit import CoefficientPriors, fit_jointly
from sbml_estimate_alternating_regression.options import IdentifyOptions
from sbml_estimate_alternating_regression.power_laws import PowerLaws, build_s_system
from sbml_estimate_alternating_regression.regression import POOR_FIT_FRACTION, SlopeEquation
from sbml_estimate_alternating_regression.rescoring import rescore_structures
from sbml_estimate_alternating_regression.search_rounds import search_in_rounds, search_once
from sbml_estimate_alternating_regression.series import LogSeries, SlopeSamples
from sbml_estimate_alternating_regression.structure_search import StructureSearch

_MIN_PROBABILITY_RATIO = 1 / 20
"""A structure fits equally well if its probability is at least this fraction of the best one's."""
_MAX_ALTERNATIVES = 20
_MIN_SELF_ORDER = 1e-3
"""A variable's order in its own degradation costs nothing in the search, so it is dropped below this."""
_MIN_POINT_COUNT = 5
_EXACT_SAMPLES_PER_COEFFICIENT = 5
"""With fewer, a wrong structure may fit within the integration error."""


@dataclass(frozen=True, eq=False)
class EquationFit:
    """One equation's result. Coefficients are laid out as in `CoefficientConstraints`, in the data's units.

    Attributes:
        outcome: One of `OUTCOMES`.
        history: log10(SSE) after each iteration of the regression on slopes, for the chosen structure.
        edge_support: For each variable, the probability that it acts on either term; see `_summarize_searches`.
        alternatives: The probability and the coefficients of other structures that fit about as well.
        misfit: The root-mean-square relative error of the simulated system, or NaN if it was not simulated.
    """

    pattern: Pattern = field(metadata=stored_as("pattern"))
    theta: np.ndarray = field(metadata=stored_as("theta"))
    outcome: str = field(metadata=stored_as("outcome"))
    history: np.ndarray = field(metadata=stored_as("history"))
    probability: float = field(metadata=stored_as("probability"))
    edge_support: np.ndarray = field(metadata=stored_as("edge_support"))
    alternatives: list[tuple[float, np.ndarray]] = field(metadata=stored_as("alternatives"))
    misfit: float = field(metadata=stored_as("misfit"))


@dataclass(frozen=True, eq=False)
class IdentificationSpec:
    """All that determines an identification. `constraints` has one entry per equation."""

    series: LogSeries = field(metadata=stored_as("series"))
    constraints: list[CoefficientConstraints] = field(metadata=stored_as("constraints"))
    options: IdentifyOptions = field(metadata=stored_as("options"))
    seed: int = field(metadata=stored_as("seed"))

    def __post_init__(self) -> None:
        series = self.series
        if len(series.names) > limits.MAX_POWER_LAW_VARIABLES:
            raise InputError(
                f"There are {len(series.names):,} variables, and the limit is {limits.MAX_POWER_LAW_VARIABLES:,}. "
                "Choose fewer, or cluster them."
            )
        is_estimated = series.slopes is None
        counts = np.isfinite(series.logs if series.slopes is None else series.slopes).sum(axis=0)
        for name, count in zip(series.variables, counts - len(series.experiments) * is_estimated, strict=False):
            if count < _MIN_POINT_COUNT:
                raise InputError(
                    f"{name} has {format_count(max(count, 0), 'usable value')} after the experiments' first ones, "
                    f"and an equation needs at least {_MIN_POINT_COUNT}. Measure it at more times, or in more "
                    "experiments."
                )

    @cached_property
    def samples(self) -> SlopeSamples:
        return self.series.compute_slopes(self.options.slopes)

    @cached_property
    def regressions(self) -> list[SlopeEquation]:
        """Each variable's regression on slopes."""
        arguments = self.samples, self.options, self.seed
        return [SlopeEquation(self.series, i, bounds, *arguments) for i, bounds in enumerate(self.constraints)]


class Identification(NamedTuple):
    """The system and each equation's fit. `fitted` (n_rows, n_variables) is the joint fit's simulation, or None."""

    laws: PowerLaws
    fits: list[EquationFit]
    fitted: np.ndarray | None


def identify_system(spec: IdentificationSpec, run: Run) -> Identification:
    """Return the S-system for `spec`: each equation's structure and fit, then a joint fit if that can be simulated."""
    series, (fits, logs) = spec.series, fit_equations(spec, run)
    terms = np.array([fit.theta for fit in fits]).reshape(2 * len(fits), -1)
    with np.errstate(over="ignore"):
        constants = np.exp(terms[:, 0])
    laws = build_s_system(series.variables, series.independent, np.exp(series.initial[0]), constants, terms[:, 1:])
    if not (spec.options.refines and np.isfinite(constants).all() and np.isfinite(laws.orders).all()):
        return Identification(laws, fits, None)
    priors = CoefficientPriors.from_equations(spec.regressions, with_rates=False)
    noise = np.nan_to_num([fit.misfit for fit in fits], nan=0.01).clip(1e-5, 10.0)
    joint_fit = _run_task(run, "joint fits", partial(fit_jointly, laws, series, noise, logs[series.first_rows], priors))
    if joint_fit is None:
        return Identification(laws, fits, None)
    with np.errstate(divide="ignore"):
        thetas = np.column_stack([np.log(joint_fit.laws.rate_constants), joint_fit.laws.orders]).reshape(len(fits), -1)
    for i, (theta, misfit) in enumerate(zip(thetas, joint_fit.misfits.tolist(), strict=True)):
        fits[i] = replace(fits[i], theta=theta)
        if fits[i].probability:  # Zero means that no structure could be scored, so the outcome stands.
            fits[i] = replace(fits[i], misfit=misfit, outcome=_classify_misfit(misfit, series, i))
    return Identification(joint_fit.laws, fits, joint_fit.fitted)


def fit_equations(spec: IdentificationSpec, run: Run) -> tuple[list[EquationFit], np.ndarray]:
    """Return each equation's separate fit, and the smoothed logarithms, shaped (n_rows, n_columns)."""
    series, options = spec.series, spec.options
    if options.variant == "published" or not options.refines or series.slopes is not None:
        searches = search_once(run, spec.regressions, options)
        return _summarize_searches(spec, searches, run), spec.samples.logs[1:].T
    curves = LogCurves(series, options.slopes)
    equations = [IntegratedEquation(curves, regression) for regression in spec.regressions]
    searches = search_in_rounds(run, equations, options)
    logs = curves.logs[curves.row_steps, 2, 1:] + series.centre[1:]
    if not any(equation.restarts for equation in equations) and not run.stop.is_set():
        noise = np.array(
            [e.compute_misfit(s.best.pattern, s.best.theta) for e, s in zip(equations, searches, strict=True)]
        )
        rescore = partial(rescore_structures, searches, series, noise, logs[series.first_rows], spec.seed)
        for search, structures in zip(searches, _run_task(run, "rankings", rescore), strict=False):
            search.structures = structures
    return _summarize_searches(spec, searches, run), logs


def _run_task(run: Run, label: str, function: Callable[[CancellationToken], Any]) -> Any:
    """Return `function(stop)`, computed as one checkpointed task."""
    return run.map(label, lambda task, _: function(task.stop), [None])[0]


def _summarize_searches(spec: IdentificationSpec, searches: Sequence[StructureSearch], run: Run) -> list[EquationFit]:
    """Return each equation's fit. Unless it is exact, its edges' support allows for other rates."""
    fits, items = list(map(_summarize_search, searches, spec.regressions)), []
    # An error of the model shows as process noise, but only if the experiments can span the state space.
    fits_within_noise = len(spec.series.experiments) > len(spec.series.names) and all(
        isinstance(search.equation, IntegratedEquation) and not search.equation.restarts and fit.outcome == "converged"
        for search, fit in zip(searches, fits, strict=True)
    )
    for index, (search, fit) in enumerate(zip(searches, fits, strict=True)):
        if (optional := list_optional_columns(search.equation)) and not _is_exact(search.equation, fit):
            items.append((index, search.best, sort_candidates(optional, fit.edge_support, spec.samples.centred)))
    equations = [search.equation for search in searches]
    function = partial(compute_support_limits, equations, len(spec.series.experiments), fits_within_noise)
    results = run.map("edge tests", function, items) if items else []
    results += [np.array(UNTESTED_SUPPORT)] * (len(items) - len(results))
    for (index, _, columns), support_limits in zip(items, results, strict=True):
        np.minimum.at(fits[index].edge_support, np.array(columns) - 1, support_limits)
    return fits


def _is_exact(equation: SSystemEquation, fit: EquationFit) -> bool:
    """Return whether `fit` matches many more samples than it has coefficients, within the integration error."""
    has_sufficient_samples = equation.count >= _EXACT_SAMPLES_PER_COEFFICIENT * len(fit.pattern)
    return (
        has_sufficient_samples
        and isinstance(equation, IntegratedEquation)
        and fit.misfit <= 10 * equation.curves.resolution
    )


def _summarize_search(search: StructureSearch, regression: SlopeEquation) -> EquationFit:
    equation, best, self_order = search.equation, search.best, search.self_order_index
    slope_fit, misfit = regression.regress_pattern(best.pattern), np.nan
    if isinstance(equation, IntegratedEquation):
        misfit = equation.compute_misfit(best.pattern, best.theta)
        outcome = _classify_misfit(misfit, equation.curves.series, equation.index)
    else:
        is_published = regression.options.variant == "published"
        outcome = slope_fit.outcome if is_published else regression.classify_outcome(best.theta)
    weights, edge_support = search.compute_weights(_compute_temperature(equation, misfit)), np.zeros(equation.width)
    for structure, weight in weights:
        edge_support[list({k % equation.width for k in structure.pattern})] += weight
    alternatives = [
        (weight, equation.uncentre_coefficients(structure.theta))
        for structure, weight in weights[1 : 1 + _MAX_ALTERNATIVES]
        if weight >= _MIN_PROBABILITY_RATIO * weights[0][1]
    ]
    theta = best.theta.copy()
    if abs(theta[self_order]) < _MIN_SELF_ORDER and not equation.constraints.required[self_order]:
        theta[self_order] = 0.0
    theta, support = equation.uncentre_coefficients(theta), edge_support[1:].clip(max=1.0)
    return EquationFit(best.pattern, theta, outcome, slope_fit.history, weights[0][1], support, alternatives, misfit)


def _classify_misfit(misfit: float, series: LogSeries, index: int) -> str:
    """Return the outcome of variable `index`: a poor fit if `misfit` is large beside its SD and its noise."""
    is_measured = np.isfinite(series.logs[:, index])
    logs, weights = series.logs[is_measured, index], 1 / series.variances[is_measured, index].clip(1.0)
    variance = np.cov(logs, aweights=weights, bias=True)
    tolerance = max(POOR_FIT_FRACTION * float(variance) ** 0.5, 1.5 * series.noise_estimates[index])
    return OUTCOMES[int(misfit > tolerance)] if np.isfinite(misfit) else "diverged"


def _compute_temperature(equation: SSystemEquation, misfit: float) -> float:
    """Return the divisor of criterion differences, above 1 where residuals are systematic errors and not noise.

    Such errors do not average out. They are taken to be worth 3 independent samples, so that a misfit must be
    nearly three times the best one for its structure to be ruled out.
    """
    if isinstance(equation, IntegratedEquation):
        systematic = equation.restarts and misfit > 10 * equation.curves.resolution
    else:
        systematic = isinstance(equation, SlopeEquation) and equation.estimated
    return max(equation.count / 3, 1.0) if systematic else 1.0


def build_notes(spec: IdentificationSpec, fits: Sequence[EquationFit]) -> list[str]:
    """Return the notes on the data, on active bounds, and on unreliable or ambiguous equations."""
    series = spec.series
    notes = list(series.notes) + [
        f"{format_order_name(series.names, i, k)} ended on its limit, {fit.theta[k]:g}."
        for i, fit in enumerate(fits)
        for k in spec.constraints[i].find_active_bounds(fit.theta, fit.pattern)
    ]
    for outcome in OUTCOMES[1:]:
        if names := [name for name, fit in zip(series.variables, fits, strict=True) if fit.outcome == outcome]:
            notes.append(f"Do not rely on the equations of {format_list(names)} ({outcome}).")
    if names := [name for name, fit in zip(series.variables, fits, strict=True) if fit.alternatives]:
        notes.append(
            f"The data do not settle the structure of {format_list(names)}: others fit about as well (see the "
            "alternatives). Experiments from more varied initial values would tell them apart."
        )
    return notes
