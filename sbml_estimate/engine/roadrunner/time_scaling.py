"""A change of the time unit, without which libRoadRunner drops events that closely follow other roots.

Within one call it ignores a third root that is less than the relative tolerance, taken as a time, after the previous
one. Each `piecewise` has roots too. In a much smaller time unit no two roots are that close.
"""

from __future__ import annotations

from dataclasses import replace

import symengine

from sbml_estimate.engine.discontinuities.modes import MAX_SWITCHES
from sbml_estimate.model.model import TIME, Expr, OdeModel, substitute_symbols
from sbml_estimate.model.operators import ZERO, make_number

TIME_SCALE = 2.0**49
"""Solver time per model time. A power of two adds no rounding error, and this one has only 15 digits in SBML."""
EVENT_COUNT = "event_count()"
_SCALE_ID, _MODEL_TIME_ID = "time_scale()", "model_time()"


def scale_time(model: OdeModel) -> OdeModel:
    """Return `model`, which has no delays, in solver time.

    The rule on close roots also ended unlimited sequences of events. Instead, a rate is NaN after `MAX_SWITCHES`.
    """
    scale, count = symengine.Symbol(_SCALE_ID), symengine.Symbol(EVENT_COUNT)

    def convert(formula: Expr) -> Expr:
        return substitute_symbols(formula, {TIME: symengine.Symbol(_MODEL_TIME_ID)})

    rules = {id_: convert(formula) for id_, formula in model.rules.items()} | {_MODEL_TIME_ID: TIME / scale}
    rates = {id_: convert(rate) / scale for id_, rate in model.rates.items()}
    rates[model.states[0]] = symengine.Piecewise((symengine.nan, count > MAX_SWITCHES), (rates[model.states[0]], True))
    events = tuple(
        replace(
            event,
            trigger=convert(event.trigger),
            assignments={id_: convert(value) for id_, value in event.assignments.items()} | {EVENT_COUNT: count + 1},
        )
        for event in model.events
    )
    initial = {**model.initial, _SCALE_ID: make_number(TIME_SCALE), EVENT_COUNT: ZERO}
    return replace(model, initial=initial, rates=rates, rules=rules, events=events)
