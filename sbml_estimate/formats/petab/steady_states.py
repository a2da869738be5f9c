"""A problem whose steady states are all limits in time, which is the only kind that PEtab has."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sbml_estimate.errors import SimulationError, UnsupportedError
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.freezing import FreezableModel
from sbml_estimate.problem.problem import Problem


def convert_steady_states(problem: Problem) -> Problem:
    """Return an equivalent problem, in which conditions freeze time and events through constants of the model.

    Raises UnsupportedError if integration does not reach the root that Newton's method finds at the start values.
    """
    methods = {period.steady_state for experiment in problem.experiments for period in experiment.periods}
    if methods <= {"limit"}:
        return problem
    freezable = FreezableModel(problem.model, problem.experiments, with_rate_factor=False)

    def convert_experiment(experiment: Experiment) -> Experiment:
        # A finite period sets `steady_state` only for steady-state data, so the whole period is frozen.
        periods = (freezable.add_changes(experiment, period, is_steady_state=True) for period in experiment.periods)
        return replace(experiment, periods=tuple(replace(period, steady_state="limit") for period in periods))

    converted = replace(problem, model=freezable.model, experiments=tuple(map(convert_experiment, problem.experiments)))
    if methods - {"limit", "frozen_time"} or problem.model.initial_time != 0:
        _check_predictions(problem, converted)
    return converted


def _check_predictions(problem: Problem, converted: Problem) -> None:
    from sbml_estimate.problem.objective import Objective

    original, rows = Objective(problem), problem.measurements
    expected = original.predict(original.start).mean
    try:
        actual = Objective(converted).predict(original.start).mean
    except SimulationError as error:
        cause = str(error)
    else:
        scales = np.zeros(len(problem.observables))
        np.maximum.at(scales, rows.observable, np.abs(rows.value))
        differs = np.abs(actual - expected) > 1e-5 * (np.abs(expected) + scales[rows.observable])
        if not differs.any():
            return
        row = int(differs.argmax())
        time = "the steady state" if rows.time[row] == math.inf else f"time {rows.time[row]:g}"
        cause = (
            f"At {time} of experiment '{problem.experiments[rows.experiment[row]].id}', "
            f"{problem.observables[rows.observable[row]].id} would be {actual[row]:.6g} instead of {expected[row]:.6g}."
        )
    raise UnsupportedError(
        "PEtab cannot state this problem's steady states: it defines them by integration from time 0, and COPASI by "
        f"Newton's method at the initial time. {cause} Keep the problem in its original format."
    )
