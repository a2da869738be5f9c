"""Detect a simulation in which integration error has taken a state below zero."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np
import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.model.model import Expr, OdeModel, substitute_symbols
from sbml_estimate.problem.curves import simulate_curves
from sbml_estimate.problem.objective import Prediction
from sbml_estimate.problem.problem import Problem

_MAX_NEGATIVE_FRACTION = 1e-3
"""A value below minus this fraction of its series' maximum is more than an overshoot of zero."""
_MIN_MAGNITUDE = 1e-6  # Of the largest state. Smaller values may be rounding errors of a state that stays at zero.
_MAX_TIME_COUNT = 50


def has_negative_prediction(problem: Problem, prediction: Prediction) -> bool:
    """Return whether an observable's prediction is substantially negative."""
    observable, maxima = problem.measurements.observable, np.zeros(len(problem.observables))
    np.maximum.at(maxima, observable, prediction.mean)
    return bool((prediction.mean < -_MAX_NEGATIVE_FRACTION * maxima[observable]).any())


def compute_sign(formula: Expr, non_negative: Collection[str]) -> int | None:
    """Return 1 if `formula` is never negative, -1 if it is never positive, or None if neither is evident."""
    if formula.is_Number:
        return -1 if formula.is_negative else 1
    if formula.is_Symbol:
        return 1 if formula.name in non_negative else None
    if formula.is_Pow:
        base_sign, exponent = compute_sign(formula.args[0], non_negative), formula.args[1]
        return 1 if base_sign == 1 or formula.args[0] == symengine.E or exponent == 2 else None
    if not (formula.is_Add or formula.is_Mul):
        return None
    signs = [sign for argument in formula.args if (sign := compute_sign(argument, non_negative))]
    if len(signs) < len(formula.args):
        return None
    return math.prod(signs) if formula.is_Mul else signs[0] if len(set(signs)) == 1 else None


def find_non_negative_states(model: OdeModel, candidates: Collection[str]) -> list[str]:
    """Return the states whose rate at zero is never negative, given that the ids `candidates` start non-negative."""
    non_negative = set(candidates) - {id_ for event in model.events for id_ in event.assignments}
    rates_at_zero = {
        state: substitute_symbols(model.inline_rules(rate), {symengine.Symbol(state): symengine.S.Zero})
        for state, rate in model.rates.items()
        if state in non_negative
    }
    while signed := [s for s, r in rates_at_zero.items() if s in non_negative and compute_sign(r, non_negative) != 1]:
        non_negative -= set(signed)
    return [state for state in rates_at_zero if state in non_negative]


def describe_negative_state(problem: Problem, values: Mapping[str, float], engine: str, tolerance: float) -> str | None:
    """Return where `engine` makes a state negative that the model keeps non-negative, or None if it makes none so."""
    model, data = problem.model, problem.measurements
    ids = [*model.states, *model.constants]
    for index, experiment in enumerate(problem.experiments):
        times = np.unique(data.time[data.experiment == index])
        start_time = next((period.start for period in experiment.periods if math.isfinite(period.start)), None)
        if start_time is None or not len(times):
            continue
        times = np.unique([start_time, *times[:: -1 - len(times) // _MAX_TIME_COUNT]])
        formulas = [symengine.Symbol(id_) for id_ in ids]
        try:
            curves = simulate_curves(problem, values, formulas, times, [experiment], engine, tolerance)[0]
        except InputError:  # The fit itself has been simulated, so this is no evidence against it.
            continue
        changes = [(action.target, action.value) for action in experiment.actions]
        changes += [
            item for period in experiment.periods if period.start > start_time for item in period.changes.items()
        ]
        candidates = {id_ for id_, value in zip(ids, curves[0], strict=True) if value >= 0}
        constants = candidates - set(model.states)
        candidates -= {id_ for id_, value in changes if compute_sign(value, constants) != 1}
        min_magnitude = _MIN_MAGNITUDE * np.abs(curves[:, : len(model.states)]).max(initial=0.0)
        for state in find_non_negative_states(model, candidates):
            curve = curves[:, ids.index(state)]
            if curve.min() < -max(_MAX_NEGATIVE_FRACTION * curve.max(), min_magnitude):
                return (
                    f"integration error takes '{state}' to {curve.min():.3g} at time {times[curve.argmin()]:g} of "
                    f"experiment '{experiment.id}', although the model keeps it non-negative."
                )
    return None
