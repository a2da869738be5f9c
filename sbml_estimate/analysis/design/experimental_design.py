"""Greedy experimental design: rank measurements by the reduction of the linearised parameter variances."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from symengine import Symbol

from sbml_estimate.analysis.covariance import compute_information, invert_positive_definite
from sbml_estimate.analysis.prediction.bands import BOUNDED_PRIOR_SCALE
from sbml_estimate.analysis.prediction.query import PredictionGrid, get_measured_observables
from sbml_estimate.model.operators import ONE
from sbml_estimate.model.trajectory_functions import has_trajectory_function
from sbml_estimate.problem.likelihood_layout import LOG_FACTORS
from sbml_estimate.problem.objective import Objective, Prediction
from sbml_estimate.problem.synthetic_data import get_detection_limits

if TYPE_CHECKING:
    from sbml_estimate.analysis.fit_view import FitView
    from sbml_estimate.problem.problem import Problem

_MEDIAN_WINDOW = 5
_MIN_RELATIVE_NARROWING = 0.01
"""A suggestion must narrow the intervals by this over the number of measurements. An average replicate has 0.5."""


@dataclass(frozen=True)
class RankedMeasurement:
    """One measurement, given that those before it are made too.

    Attributes:
        row: Its row in the prediction grid.
        sd: The noise level that was assumed, on the observable's transformed scale.
        narrowing: The fraction by which it shortens the targets' intervals, as a geometric mean.
        helps: The targets whose intervals it shortens most.
    """

    row: int
    sd: float
    narrowing: float
    helps: tuple[str, ...]


def list_measurable_quantities(problem: Problem) -> list[str]:
    """Return the measured observables, and the dynamic species that none of them observes alone."""
    model, measured = problem.model, get_measured_observables(problem)
    observed = set(measured)
    for index in measured.values():
        formula = problem.observables[index].formula
        species = [id_ for id_ in model.list_reads([formula]) if id_ in model.rates]
        if len(species) != 1 or has_trajectory_function(formula):
            continue
        # A PySB observable is a rule that sums species.
        if set(model.list_reads([formula])) <= {*species, *model.list_reads(map(Symbol, model.compartments))}:
            observed.update(species)
    dynamic = [id_ for id_ in model.species or model.rates if id_ not in model.constants]
    return [*measured, *(id_ for id_ in dynamic if id_ not in observed)]


def rank_measurements(
    result: FitView, grid: PredictionGrid, targets: Sequence[int], count: int, noise: Mapping[str, float]
) -> list[RankedMeasurement]:
    """Return up to `count` rows of `grid`, each chosen to minimise the summed log variance of `targets`.

    The choice is sequential, because the individually best rows are mostly adjacent in time and redundant.
    """
    fitted = Objective(result.problem, result.engine)
    x = fitted.transform.to_search(np.array(list(result.estimates.values())))
    covariance = invert_positive_definite(compute_information(fitted, x, BOUNDED_PRIOR_SCALE))
    prediction = Objective(grid.problem, result.engine).predict(x, jacobian=True)
    sd = _predict_noise(result, grid, prediction, noise)
    with np.errstate(all="ignore"):
        slopes = prediction.d_mean * (np.sqrt(_compute_efficiencies(result, grid, prediction, sd)) / sd)[:, None]
    slopes[~np.isfinite(slopes).all(axis=1) | (prediction.reported != prediction.mean)] = 0
    cross_covariance = slopes @ covariance
    variances, suggestions = covariance.diagonal()[targets], list[RankedMeasurement]()
    for _ in range(count):
        innovation_variance = 1 + np.maximum(np.einsum("ij,ij->i", cross_covariance, slopes), 0)
        variance_ratios = np.maximum(
            1 - cross_covariance[:, targets] ** 2 / (innovation_variance[:, None] * variances), 1e-12
        )
        log_reductions = -np.log(variance_ratios).mean(axis=1) / 2
        row = int(log_reductions.argmax())
        if log_reductions[row] < _MIN_RELATIVE_NARROWING / (len(result.problem.measurements) + len(suggestions)):
            break
        improved = [
            index
            for index in np.argsort(variance_ratios[row])[:4]
            if variance_ratios[row, index] <= variance_ratios[row].min() ** 0.3
        ]
        helps = tuple(fitted.transform.ids[targets[index]] for index in improved)
        suggestions.append(RankedMeasurement(row, float(sd[row]), float(-np.expm1(-log_reductions[row])), helps))
        variances = variances * variance_ratios[row]
        cross_covariance -= np.outer(cross_covariance @ slopes[row] / innovation_variance[row], cross_covariance[row])
    return suggestions


def _compute_efficiencies(result: FitView, grid: PredictionGrid, prediction: Prediction, sd: np.ndarray) -> np.ndarray:
    """Return each row's information relative to that of an uncensored measurement with normal noise of `sd`.

    A value beyond its observable's detection limits counts as uninformative.
    """
    data, efficiencies = result.problem.measurements, np.ones(len(sd))
    for index, (quantity, source) in enumerate(zip(grid.problem.observables, grid.sources, strict=True)):
        rows, model = grid.problem.measurements.observable == index, quantity.noise_model
        if model.is_location_scale:
            efficiencies[rows] = float(model.build_fisher_information(ONE, ONE)[0])
        is_selected = data.observable == source
        if not data.censoring[is_selected].any():
            continue
        lower = get_detection_limits(data, -1)[is_selected].min()
        upper = get_detection_limits(data, 1)[is_selected].max()
        limits = np.array([np.ceil(lower) - 1, np.floor(upper)] if model.is_discrete else [lower, upper])
        mean, parameter = prediction.mean[rows], (sd if model.is_location_scale else prediction.noise_parameter)[rows]
        if factor := LOG_FACTORS[quantity.transformation]:
            limits, mean = (factor * np.log(np.maximum(values, 1e-300)) for values in (limits, mean))
        below, up_to = (model.compute_cdf(np.full(len(mean), limit), mean, parameter) for limit in limits)
        if below is not None and up_to is not None:
            efficiencies[rows] *= (up_to if np.isfinite(upper) else 1.0) - (below if np.isfinite(lower) else 0.0)
    return efficiencies


def _predict_noise(
    result: FitView, grid: PredictionGrid, prediction: Prediction, specified: Mapping[str, float]
) -> np.ndarray:
    """Return each row's noise level: `specified`, else its observable's at a similar value, else the typical one."""
    data, mean, sd = result.problem.measurements, prediction.mean, np.empty(len(prediction.mean))
    typical = _estimate_relative_noise(result)
    for index, (quantity, source) in enumerate(zip(grid.problem.observables, grid.sources, strict=True)):
        rows = grid.problem.measurements.observable == index
        if quantity.id in specified:
            sd[rows] = specified[quantity.id]
        elif source is None:
            sd[rows] = typical * np.max(np.abs(mean[rows]), initial=0, where=np.isfinite(mean[rows]))
        elif not quantity.noise_model.is_location_scale:
            sd[rows] = prediction.sd[rows]
        else:
            is_selected = data.observable == source
            sd[rows] = _interpolate_noise(
                mean[rows], result.predictions[is_selected], result.noise[is_selected], quantity.transformation
            )
    return sd


def _interpolate_noise(
    query_values: np.ndarray, values: np.ndarray, noise: np.ndarray, transformation: str
) -> np.ndarray:
    # A running median, so that a point whose stated noise is small by chance does not dominate the ranking.
    if not (is_finite := np.isfinite(values)).all():  # A level of `time_to` is not reached.
        values = np.where(is_finite, values, values.max(initial=0, where=is_finite))
    order = np.argsort(values)
    padded = np.pad(noise[order], _MEDIAN_WINDOW // 2, mode="edge")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_WINDOW), axis=1)
    sd = np.interp(query_values, values[order], medians)
    is_increasing = transformation == "lin" and medians[-1] > 1.5 * medians[0] and values.max() > 0
    return sd * np.maximum(query_values / values.max(), 1) if is_increasing else sd


def _estimate_relative_noise(result: FitView) -> float:
    """Return the median over the observables of the noise level, as a fraction of the largest value."""
    fractions = []
    for index in get_measured_observables(result.problem).values():
        is_selected, observable = result.problem.measurements.observable == index, result.problem.observables[index]
        is_linear = observable.transformation == "lin"
        magnitudes = np.nan_to_num(np.abs(result.predictions[is_selected]), posinf=0)
        size = magnitudes.max() if is_linear else LOG_FACTORS[observable.transformation]
        fractions.append(np.median(result.noise[is_selected]) / size if size > 0 else np.inf)
    return float(np.median(fractions))
