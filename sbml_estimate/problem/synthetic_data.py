"""Draw a problem's data from its own noise models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.problem.likelihood_layout import LOG_FACTORS
from sbml_estimate.problem.objective import Objective, Prediction
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Measurements, Problem

_MAX_COUNT = 1e15
_COUNT_ROUNDING_ERROR = 1e-6
_NOISE_BOUND_MARGIN = 10
_MIN_DEFAULT_RANGE = 9e4  # Of upper / lower. Narrower bounds of a noise level were given by the user.


def draw_problem(problem: Problem, values: Mapping[str, float], seed: int, engine: str) -> Problem:
    """Return `problem` with data drawn at `values` (by id; default: the start values), censored at its limits."""
    problem = replace(problem, is_design=False)
    linear = {parameter.id: values.get(parameter.id, parameter.value) for parameter in problem.parameters}
    fixed = {id_: value for id_, value in values.items() if id_ not in linear}
    unbounded = tuple(replace(parameter, scale="lin", prior=None) for parameter in problem.parameters)
    objective = Objective(replace(problem, parameters=unbounded, fixed={**problem.fixed, **fixed}), engine)
    prediction = objective.predict(np.array(list(linear.values()), float))
    measurements = _censor_values(problem.measurements, _draw_values(problem, prediction, np.random.default_rng(seed)))
    parameters = tuple(_include_noise_level(parameter, linear[parameter.id]) for parameter in problem.parameters)
    notes = (*problem.notes, f"The measured values were replaced by simulated ones, with the seed {seed}.")
    return replace(problem, measurements=measurements, parameters=parameters, notes=notes)


def get_detection_limits(data: Measurements, side: int) -> np.ndarray:
    """Return each row's lower (`side` -1) or upper (1) limit, which is infinite if it has none.

    A row that is not censored takes the outermost limit of its time series, or else of its observable.
    """
    outward = np.where(data.censoring == side, side * data.value, np.nan)
    limits = outward
    for keys in (data.observable * (data.experiment.max(initial=0) + 1) + data.experiment, data.observable):
        _, groups = np.unique(keys, return_inverse=True)
        outermost = np.full(len(data), np.nan)
        np.fmax.at(outermost, groups, outward)
        limits = np.where(np.isnan(limits), outermost[groups], limits)
    return side * np.where(np.isnan(limits), np.inf, limits)


def _draw_values(problem: Problem, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
    data = problem.measurements
    values, has_lower_limit = np.empty(len(data)), np.isfinite(get_detection_limits(data, -1))
    for index, observable in enumerate(problem.observables):
        rows = np.flatnonzero(data.observable == index)
        model, factor = observable.noise_model, LOG_FACTORS[observable.transformation]
        mean, parameter = prediction.reported[rows], prediction.noise_parameter[rows]
        is_valid = np.isfinite(mean) & (parameter > 0) & np.isfinite(parameter)
        if model.is_discrete:
            is_valid &= (mean > -_COUNT_ROUNDING_ERROR) & (mean < _MAX_COUNT)
        elif factor:
            is_valid &= (mean > 0) | has_lower_limit[rows]
        for row in rows[~is_valid][:1]:
            raise InputError(
                f"'{observable.id}' at time {data.time[row]:g} of experiment "
                f"'{problem.experiments[data.experiment[row]].id}' cannot be drawn from its noise model: the "
                f"prediction is {prediction.reported[row]:g} and the noise parameter "
                f"{prediction.noise_parameter[row]:g}. Check `values`."
            )
        if factor:
            location = factor * np.log(np.maximum(mean, 1e-300))
            values[rows] = np.exp(model.draw_measurements(location, parameter, rng) / factor)
        else:
            values[rows] = model.draw_measurements(np.maximum(mean, 0) if model.is_discrete else mean, parameter, rng)
    return values


def _censor_values(data: Measurements, values: np.ndarray) -> Measurements:
    lower, upper = get_detection_limits(data, -1), get_detection_limits(data, 1)
    censoring = np.select([values < lower, values > upper], [-1, 1]).astype(np.int8)
    return replace(data, value=np.select([censoring < 0, censoring > 0], [lower, upper], values), censoring=censoring)


def _include_noise_level(parameter: Parameter, value: float) -> Parameter:
    """Widen the default bounds of a noise level around `value`, since they were derived from the replaced data."""
    if parameter.role != "noise" or value <= 0 or parameter.upper < _MIN_DEFAULT_RANGE * parameter.lower:
        return parameter
    lower, upper = min(parameter.lower, value / _NOISE_BOUND_MARGIN), max(parameter.upper, value * _NOISE_BOUND_MARGIN)
    return replace(parameter, lower=lower, upper=upper)
