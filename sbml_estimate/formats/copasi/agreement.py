"""Agreement with COPASI: its events at the initial time, and a comparison of the two objectives at the start values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import symengine

from sbml_estimate.errors import SimulationError, UnsupportedError
from sbml_estimate.model.model import TIME, OdeModel
from sbml_estimate.problem.problem import Problem

_RESIDUAL_TOLERANCE = 1e-3
_DATA_TOLERANCE = 1e-5
"""The norms of the two weighted residual vectors may differ by these fractions of COPASI's norm and the data's."""


def defer_initial_events(model: OdeModel) -> OdeModel:
    """Return the model with COPASI's rule for events that may fire at the initial time.

    COPASI tests their triggers on the initial values, even if a time course starts in a steady state. It executes them
    when integration begins, so data at the initial time are compared with the state before them.
    """
    initial, events = dict(model.initial), []
    for event in model.events:
        events.append(replace(event, initial_value=True))
        if not event.initial_value:
            flag = f"triggered_at_start({event.id})"
            initial[flag] = symengine.Piecewise((1, event.trigger), (0, True))
            trigger = symengine.And(symengine.Lt(model.initial_time, TIME), symengine.Lt(0, symengine.Symbol(flag)))
            events.append(replace(event, id=f"{event.id}_at_start", trigger=trigger, initial_value=True))
    return replace(model, initial=initial, events=tuple(events))


def check_objective(problem: Problem, expected: Mapping[str, float], names: Sequence[str], path: Path) -> None:
    """Raise UnsupportedError unless each experiment's weighted sum of squares at the start values is COPASI's.

    Args:
        expected: COPASI's sum for each of its experiments, by name.
        names: For each of `problem.experiments`, the name of COPASI's experiment.
    """
    from sbml_estimate.problem.objective import Objective

    objective, rows = Objective(problem), problem.measurements
    try:
        predictions = objective.predict(objective.start).mean
    except SimulationError as error:
        raise UnsupportedError(
            f"{path}: COPASI's objective at the start values is {sum(expected.values()):.6g}, but the simulation fails "
            f"here. {error}"
        ) from None
    weights = 1 / np.array([noise for (noise,) in rows.overrides])
    row_names = np.array(names, object)[rows.experiment]
    for name in dict.fromkeys(names):
        selected = row_names == name
        actual = float(np.linalg.norm((weights * (predictions - rows.value))[selected]))
        data_norm, expected_norm = np.linalg.norm((weights * rows.value)[selected]), math.sqrt(expected[name])
        if not abs(actual - expected_norm) <= _RESIDUAL_TOLERANCE * expected_norm + _DATA_TOLERANCE * data_norm:
            raise UnsupportedError(
                f"{path}: at the start values, the objective of experiment '{name}' is {actual**2:.6g} here and "
                f"{expected[name]:.6g} in COPASI, so a fit would not be that of the task. Usual causes are several "
                "steady states, simultaneous events, or a pulse that COPASI steps over. Check the experiment in "
                "COPASI, or give the model with a data table."
            )
