"""A surrogate problem, in which each measurement is compared with the model's mean over an interval around its time.

A spike or a sharp edge that lies between two sample times changes no residual when it moves, so a fit cannot move it.
The intervals cover the time axis, and a mean therefore has a gradient wherever the edge lies.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sbml_estimate.model.model import TIME, Expr, OdeModel, list_symbols
from sbml_estimate.model.operators import apply_operator, get_operands
from sbml_estimate.problem.problem import Measurements, Problem
from sbml_estimate.problem.trajectory.windows import is_trajectory_observable


def list_series_rows(data: Measurements) -> list[np.ndarray]:
    """Return the rows with a finite time, for each pair of an experiment and an observable."""
    keys = data.experiment * (data.observable.max(initial=0) + 1) + data.observable
    order = np.flatnonzero(np.isfinite(data.time))
    order = order[np.argsort(keys[order], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def average_over_time(problem: Problem, interval_size: int, min_time_count: int) -> Problem:
    """Return the surrogate whose intervals each hold `interval_size` consecutive sample times of a series.

    Series with fewer than `min_time_count` times, and observables with trajectory functions, stay as they are.
    """
    data, observables = problem.measurements, list(problem.observables)
    times, observable_indices, averaged_indices = data.time.copy(), data.observable.copy(), dict[int, int]()
    for rows in list_series_rows(data):
        sample_times, time_indices = np.unique(data.time[rows], return_inverse=True)
        if len(sample_times) < min_time_count or is_trajectory_observable(observables[data.observable[rows[0]]]):
            continue
        if (index := data.observable[rows[0]]) not in averaged_indices:
            observable, averaged_indices[index] = observables[index], len(observables)
            means = {part: _build_mean(part) for part in _list_dynamic_parts(problem.model, observable.formula)}
            observables.append(
                replace(observable, id=f"mean({observable.id})", formula=observable.formula.xreplace(means))
            )
        ends = np.append((sample_times[:-1] + sample_times[1:]) / 2, sample_times[-1])
        times[rows] = ends[np.minimum((time_indices // interval_size + 1) * interval_size, len(ends)) - 1]
        observable_indices[rows] = averaged_indices[index]
    measurements = replace(data, time=times, observable=observable_indices)
    return replace(problem, observables=tuple(observables), measurements=measurements)


def _build_mean(formula: Expr) -> Expr:
    """Return the mean of `formula` since the previous time of the row's series."""
    return apply_operator("increment", [apply_operator("integral", [formula])]) / apply_operator("increment", [TIME])


def _list_dynamic_parts(model: OdeModel, formula: Expr) -> list[Expr]:
    """Return the largest parts of `formula` that read a state and only the model's ids. Scales stay outside them."""
    if model.rates.keys().isdisjoint(model.list_reads([formula])):
        return []
    if not formula.is_Boolean and all(id_ in model for id_ in list_symbols(formula)):
        return [formula]
    return [part for operand in get_operands(formula) for part in _list_dynamic_parts(model, operand)]
