"""Protocols and measured inputs as the periods of PEtab version 2."""

from __future__ import annotations

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.operators import to_float
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import expand_protocols, substitute_settings


def convert_protocols(problem: Problem) -> Problem:
    """Return an equivalent problem whose actions and step inputs are periods, or raise `UnsupportedError`."""
    for experiment in problem.experiments:
        for action in substitute_settings(experiment):
            if not action.has_numeric_times:
                name, formula = ("duration", action.duration) if action.time.is_Number else ("time", action.time)
                raise UnsupportedError(
                    f"PEtab cannot state the {name} '{formula}' of the protocol's action on {action.target} in "
                    f"experiment {experiment.id!r}: its periods start at numbers. Replace the formula by a number."
                )
    start_events = [event.id for event in problem.model.events if not event.initial_value]
    for experiment in problem.experiments if start_events else ():
        if any(to_float(action.time) == get_start_time(experiment) for action in substitute_settings(experiment)):
            raise UnsupportedError(
                f"PEtab cannot state that the event {start_events[0]} precedes the protocol's action at the start of "
                f"experiment {experiment.id!r}. Give that value as an initial value, in a column of the data."
            )
    expanded = expand_protocols(problem)
    if inputs := [id_ for id_ in expanded.model.inputs if id_ not in problem.model.inputs]:
        raise UnsupportedError(
            f"PEtab cannot state the interpolated input {inputs[0]}. Make it a 'step' input, or a rule of the model."
        )
    return expanded
