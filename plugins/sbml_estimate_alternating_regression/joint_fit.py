"""The last step: all parameters fitted together, on the integrated system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.interpolate import PchipInterpolator
from symengine import Symbol

from sbml_estimate.estimation.local import descend
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.model import Experiment, OdeModel, Period, make_number
from sbml_estimate.plugin_api.problem import Measurements, Objective, Observable, Parameter, Prior, Problem
from sbml_estimate_alternating_regression.equation import SSystemEquation
from sbml_estimate_alternating_regression.power_laws import PowerLaws
from sbml_estimate_alternating_regression.series import LogSeries

EXACT_NOISE_LEVEL = 1e-3
"""Data whose relative noise is below this have their first samples taken as the initial values."""
_NOISE = Symbol("noise()")


@dataclass(frozen=True, eq=False)
class CoefficientPriors:
    """The bounds of the coefficients, and the means and SDs of their normal priors. An infinite SD is no prior.

    Each has a row per flux, with its orders and then the logarithm of its rate constant, which has no limits.
    """

    lower: np.ndarray
    upper: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def from_equations(cls, equations: Sequence[SSystemEquation], with_rates: bool) -> CoefficientPriors:
        """Return the priors of `equations`. Those of rate constants (`with_rates`) hold for centred logarithms only."""
        rows = [(e.constraints.lower, e.constraints.upper, e.prior[0], e.prior[1] ** -0.5) for e in equations]
        parts = np.array(rows)
        is_measured = cls(*(np.roll(parts[:, k].reshape(2 * len(equations), -1), -1, axis=1) for k in range(4)))
        if not with_rates:
            is_measured.sd[:, -1] = np.inf
        return is_measured


@dataclass(frozen=True, eq=False)
class JointFit:
    """The fitted system, each variable's root-mean-square misfit of the logarithms, and its values at the samples."""

    laws: PowerLaws
    misfits: np.ndarray
    fitted: np.ndarray


def fit_jointly(
    laws: PowerLaws,
    series: LogSeries,
    noise: np.ndarray,
    starts: np.ndarray,
    priors: CoefficientPriors,
    stop: CancellationToken | None = None,
) -> JointFit | None:
    """Return the posterior mode under log-normal noise, or None if the start cannot be simulated.

    Args:
        noise: Each variable's relative SD.
        starts: Guesses of the initial values' logarithms, shaped (n_experiments, n_variables).
    """
    objective = build_joint_objective(laws, series, noise, starts, priors)
    measurements, is_measured = objective.problem.measurements, np.isfinite(series.logs[:, : len(laws.variables)])
    fit = descend(objective, objective.start, max_iterations=50, stop=stop, function_tolerance=1e-3)
    if not np.isfinite(fit.value):
        return None
    values = objective.transform.to_dict(fit.x)
    start_ids = {name: _format_start_id(name, 0) for name in laws.variables}
    values |= {name: values[id_] for name, id_ in start_ids.items() if id_ in values}
    predicted = objective.predict(fit.x).mean.clip(1e-300)  # The integrator may leave a vanishing value negative.
    fitted = np.full(is_measured.shape, np.nan)
    fitted[is_measured] = predicted
    errors = np.log(predicted) - series.logs[np.nonzero(is_measured)]
    weights = 1 / series.variances[np.nonzero(is_measured)].clip(1.0)
    totals = (np.bincount(measurements.observable, part) for part in (weights * errors**2, weights))
    return JointFit(laws.with_values(values), np.sqrt(np.divide(*totals)), fitted)


def build_joint_objective(
    laws: PowerLaws, series: LogSeries, noise: np.ndarray, starts: np.ndarray, priors: CoefficientPriors
) -> Objective:
    """Return the objective of `fit_jointly`. Its parameters are those of `laws`, then the unknown initial values."""
    model, parameters = _build_model(laws, series), _build_parameters(laws, priors)
    experiments = []
    for rows, start in zip(series.row_slices, starts, strict=True):
        experiment, start_parameters = _build_experiment(series, rows, start, noise, model)
        experiments.append(experiment)
        parameters += start_parameters
    observables = tuple(
        Observable(name, Symbol(name), _NOISE, "log", "normal", (_NOISE.name,)) for name in laws.variables
    )
    measurements = _build_measurements(series, noise)
    return Objective(Problem(model, tuple(experiments), observables, measurements, tuple(parameters)))


def _format_start_id(name: str, first_row: int) -> str:
    return f"start({name}, {first_row})"


def _build_model(laws: PowerLaws, series: LogSeries) -> OdeModel:
    """Return the model of `laws`, with the independent variables that vary within an experiment as inputs."""
    model, count = laws.to_model("power_laws"), len(laws.variables)
    ranges = [np.nanmax(series.logs[rows], axis=0) - np.nanmin(series.logs[rows], axis=0) for rows in series.row_slices]
    inputs = tuple(compress(laws.independent, np.any(ranges, axis=0)[count:]))
    return replace(model, initial={id_: v for id_, v in model.initial.items() if id_ not in inputs}, inputs=inputs)


def _build_parameters(laws: PowerLaws, priors: CoefficientPriors) -> list[Parameter]:
    parameters = []
    for index, id_ in laws.build_parameter_ids().items():
        value, normal = laws.get_value(index), (float(priors.mean[index]), float(priors.sd[index]))
        prior = Prior("normal", normal, "log" if index[1] < 0 else "lin") if normal[1] < np.inf else None
        if index[1] < 0:
            parameters.append(Parameter(id_, value, value / 1e30, value * 1e30, "log", id_, prior=prior))
        elif priors.lower[index] < priors.upper[index]:
            low, high = float(priors.lower[index]), float(priors.upper[index])
            parameters.append(Parameter(id_, value, low, high, "lin", id_, prior=prior))
    return parameters


def _build_experiment(
    series: LogSeries, rows: slice, starts: np.ndarray, noise: np.ndarray, model: OdeModel
) -> tuple[Experiment, list[Parameter]]:
    """Return the experiment of `rows`, with time 0 at its first sample, and its estimated initial values."""
    times, changes, inputs, start_parameters = series.time[rows] - series.time[rows.start], {}, {}, []
    for k, name in enumerate(series.names):
        logs = series.logs[rows, k]
        is_measured = np.isfinite(logs)
        if name in model.inputs:
            knots = times[is_measured] if is_measured.sum() > 1 else np.array([0.0, 1.0])
            inputs[name] = PchipInterpolator(knots, np.exp(np.resize(logs[is_measured], len(knots))))
        elif name in series.independent or (
            is_measured[0] and noise[k] * series.variances[rows.start, k] ** 0.5 < EXACT_NOISE_LEVEL
        ):
            changes[name] = make_number(np.exp(logs[is_measured][0]))
        else:
            guess, id_ = float(np.exp(starts[k])), _format_start_id(name, rows.start)
            start_parameters.append(Parameter(id_, guess, guess / 1e3, guess * 1e3))
            changes[name] = Symbol(id_)
    return Experiment(f"from row {rows.start}", (Period(changes=changes),), inputs), start_parameters


def _build_measurements(series: LogSeries, noise: np.ndarray) -> Measurements:
    rows, columns = np.nonzero(np.isfinite(series.logs[:, : len(series.variables)]))
    variances, experiment = series.variances[rows, columns], series.experiment[rows]
    overrides = np.fromiter(((sd,) for sd in (noise[columns] * np.sqrt(variances)).tolist()), object)
    times = series.time[rows] - series.time[series.first_rows][experiment]
    return Measurements(experiment, columns, times, np.exp(series.logs[rows, columns]), overrides)
