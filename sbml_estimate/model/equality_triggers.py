"""Triggers such as `time == next_dose`, which hold for an instant only."""

from __future__ import annotations

from dataclasses import replace

import symengine

from sbml_estimate.model.model import TIME, Event, Expr, OdeModel
from sbml_estimate.model.operators import ZERO

_RELATIVE_WIDTH = 1e-10
"""Relative to the two sides. It is far wider than a root finder's error, and far narrower than a step."""


def rewrite_equality_triggers(model: OdeModel) -> OdeModel:
    """Return an equivalent model for solvers that test triggers only between steps and would miss an equality.

    Each equality becomes a narrow window, and two empty events stop the solver where its sides cross.
    """
    equalities = {equality for event in model.events for equality in event.trigger.atoms(symengine.Equality)}
    instants = sorted((equality for equality in equalities if _is_instantaneous(model, equality)), key=hash)
    if not instants:
        return model
    windows = {instant: _build_window(*instant.args) for instant in instants}
    events = [replace(event, trigger=event.trigger.xreplace(windows)) for event in model.events]
    crossings = [symengine.Le(*instant.args[::order]) for instant in instants for order in (1, -1)]
    stop_events = [Event(f"crossing {k}", crossed, {}) for k, crossed in enumerate(crossings, start=1)]
    return replace(model, events=(*events, *stop_events))


def _build_window(a: Expr, b: Expr) -> Expr:
    width = _RELATIVE_WIDTH * (abs(a) + abs(b))
    return symengine.And(a - b <= width, b - a <= width)


def _is_instantaneous(model: OdeModel, equality: Expr) -> bool:
    """Return whether `equality` varies continuously and reads a state. Other switching times are precomputed."""
    rates = [model.rates[id_] for id_ in model.list_reads([equality]) if id_ in model.rates]
    reads_time = TIME in model.inline_rules(equality).free_symbols
    return bool(rates) and (reads_time or any(rate != ZERO for rate in rates))
