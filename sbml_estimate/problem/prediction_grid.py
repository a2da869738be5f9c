"""Build the (experiment, observable, time) rows at which a problem is simulated in place of its measurements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import list_symbols
from sbml_estimate.model.trajectory_functions import depends_on_time, has_trajectory_function
from sbml_estimate.problem.problem import Measurements, Observable, Problem

_MAX_RESOLVED_JUMPS = 100


class SeriesSpec(NamedTuple):
    """One curve: an observable in an experiment, with the values of the observable's placeholders."""

    experiment_index: int
    observable_index: int
    times: np.ndarray
    overrides: tuple = ()


def build_grid_rows(series: Sequence[SeriesSpec]) -> Measurements:
    """Return a row for each time of each series, in that order. The values are placeholders."""
    counts = [len(spec.times) for spec in series]
    return Measurements(
        np.repeat(np.array([spec.experiment_index for spec in series], int), counts),
        np.repeat(np.array([spec.observable_index for spec in series], int), counts),
        np.concatenate([np.zeros(0), *(spec.times for spec in series)]),
        np.ones(sum(counts)),
        np.repeat(np.fromiter((spec.overrides for spec in series), object, len(series)), counts),
    )


def build_grid_problem(problem: Problem, series: Sequence[SeriesSpec]) -> Problem:
    """Return `problem` with the rows of `series` in place of its data, for `Objective.predict`."""
    return replace(
        problem, measurements=build_grid_rows(series), relative_noise=False, constraints=(), formula_priors=()
    )


def select_series_times(
    problem: Problem, experiment: Experiment, observable: Observable, times: np.ndarray
) -> np.ndarray:
    """Return `times`, or the times that suit a trajectory function instead of a default grid.

    An increment is defined by its measured times, and a value that does not depend on time needs only one.
    """
    if not has_trajectory_function(observable.formula):
        return times
    if not depends_on_time(problem.model, observable.formula):
        return times[np.isfinite(times)][-1:]
    return np.array(experiment.sample_times.get(observable.id) or times)


def group_rows_by_series(problem: Problem, observable_index: int) -> list[np.ndarray]:
    """Return an observable's row indices, grouped by the curve that they lie on, and sorted by time in each group.

    Rows of one experiment lie on different curves if they have different scales or offsets.
    """
    data, observable = problem.measurements, problem.observables[observable_index]
    used = set(list_symbols(observable.formula))
    placeholder_indices = [index for index, name in enumerate(observable.placeholders) if name in used]
    rows = np.flatnonzero(data.observable == observable_index)
    groups: dict[tuple, list[int]] = {}
    for row in rows[np.lexsort((data.time[rows], data.experiment[rows]))].tolist():
        key = (data.experiment[row], *(data.overrides[row][index] for index in placeholder_indices))
        groups.setdefault(key, []).append(row)
    return [np.array(group) for group in groups.values()]


def get_start_time(experiment: Experiment) -> float:
    """Return the first time at which an experiment can be measured."""
    return next((period.start for period in experiment.periods if np.isfinite(period.start)), 0.0)


def build_curve_times(
    experiment: Experiment, measured_times: np.ndarray, count: int, action_times: ArrayLike = ()
) -> np.ndarray:
    """Return times for drawing a curve: evenly spread, and denser wherever the finite `measured_times` are.

    They include both sides of each period's start and of each of `action_times`, where the curve may jump.
    """
    knots = np.unique(np.append(measured_times[np.isfinite(measured_times)], get_start_time(experiment)))
    jumps = np.union1d(np.ravel(action_times), [period.start for period in experiment.periods])
    jumps = jumps[(knots[0] < jumps) & (jumps <= knots[-1])][:_MAX_RESOLVED_JUMPS]
    count += 12 * len(jumps)
    interpolated = np.interp(np.linspace(0, len(knots) - 1, count // 2), np.arange(len(knots)), knots)
    left_limits = np.maximum(jumps - 1e-6 * np.ptp(knots), knots[0])
    return np.unique(np.concatenate([interpolated, np.linspace(knots[0], knots[-1], count), jumps, left_limits]))
