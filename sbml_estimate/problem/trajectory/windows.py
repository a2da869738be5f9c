"""The times that trajectory functions take from the data: each experiment's horizon, and each row's previous time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sbml_estimate.model.trajectory_functions import has_trajectory_function
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.problem import Observable, Problem


def uses_trajectory_functions(problem: Problem) -> bool:
    """Return whether an observable, its noise or a constraint calls a trajectory function."""
    return any(map(is_trajectory_observable, problem.observables)) or any(
        map(has_trajectory_function, problem.list_relation_formulas())
    )


def is_trajectory_observable(observable: Observable, *names: str) -> bool:
    """Return whether its formula or noise calls one of the functions `names`, or by default any."""
    return has_trajectory_function(observable.formula, *names) or has_trajectory_function(observable.noise, *names)


def fix_time_windows(problem: Problem) -> Problem:
    """Return `problem` with each experiment's `horizon` and `sample_times` set from its rows, where they are unset."""
    data = problem.measurements
    incremental = [(k, o.id) for k, o in enumerate(problem.observables) if is_trajectory_observable(o, "increment")]
    constraints = [c for c in problem.constraints if has_trajectory_function(c.smaller - c.larger, "increment")]
    experiments = []
    for experiment_index, experiment in enumerate(problem.experiments):
        rows = np.flatnonzero((data.experiment == experiment_index) & np.isfinite(data.time))
        times, observables = data.time[rows], data.observable[rows]
        horizon = float(times.max(initial=get_start_time(experiment)))
        sample_times = {id_: tuple(np.unique(times[observables == index]).tolist()) for index, id_ in incremental}
        sample_times |= {c.text: c.times.get(experiment.id, ()) for c in constraints}
        experiments.append(
            replace(
                experiment,
                horizon=horizon if experiment.horizon is None else experiment.horizon,
                sample_times=sample_times | dict(experiment.sample_times),
            )
        )
    return replace(problem, experiments=tuple(experiments))
