"""A model with constants that freeze its time, inputs, events or rates, so that one ODE system serves all periods."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import symengine
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO, make_number

RATE_FACTOR = "rate_factor()"
"""A factor of all rates. It is 0 at a root from Newton's method, which integration would leave if it is unstable."""

_TIME_RUNS, _EVENTS_RUN = "time_runs()", "events_run()"


def get_dynamics(model: OdeModel) -> list[Expr]:
    """Return the formulas of the rates and the events."""
    events = [(event.trigger, event.delay, event.priority, *event.assignments.values()) for event in model.events]
    return [*model.rates.values(), *(part for parts in events for part in parts if part is not None)]


def get_start_time(experiment: Experiment, period: Period) -> float:
    """Return the model time at which `period` starts. A frozen pre-equilibration has that of the next period."""
    if period.start > -math.inf:
        return period.start
    later_starts = (other.start for other in experiment.periods if other.start > -math.inf)
    return 0.0 if period.steady_state == "limit" else next(later_starts, 0.0)


class FreezableModel:
    """The rewritten `model`, and the values of its added constants in each period.

    Only the constants that the experiments need are added, so `model` is usually the original.
    """

    def __init__(self, model: OdeModel, experiments: Iterable[Experiment], with_rate_factor: bool = True) -> None:
        methods = {period.steady_state for experiment in experiments for period in experiment.periods} - {"limit"}
        self._original = self.model = model
        self._signals = self._find_signals(get_dynamics(model)) if methods else []
        self._defaults = {_name_frozen_value(id_): ZERO for id_ in self._signals}
        if self._signals:
            self._defaults[_TIME_RUNS] = ONE
        if model.events and methods - {"frozen_time"}:
            self._defaults[_EVENTS_RUN] = ONE
        if with_rate_factor and methods & {"newton", "newton_signed"}:
            self._defaults[RATE_FACTOR] = ONE
        if self._defaults:
            self.model = self._rewrite_model()

    def add_changes(self, experiment: Experiment, period: Period, is_steady_state: bool) -> Period:
        """Return `period` with the added constants set, for its steady state or else for its time course."""
        changes = dict(self._defaults)
        if changes and is_steady_state and period.steady_state != "limit":
            time = get_start_time(experiment, period)
            flags = [_TIME_RUNS] if period.steady_state == "frozen_time" else [_TIME_RUNS, _EVENTS_RUN]
            changes |= {flag: ZERO for flag in flags if flag in changes}
            for id_ in self._signals:
                value = time if id_ == TIME.name else experiment.evaluate_input(id_, time)
                changes[_name_frozen_value(id_)] = make_number(value)
        return replace(period, changes={**period.changes, **changes}) if changes else period

    def _find_signals(self, formulas: list[Expr]) -> list[str]:
        """Return the inputs that the formulas read, and the name of `TIME` if they read it."""
        model = self._original
        formulas = formulas + [model.rules[id_] for id_ in model.list_rules(formulas)]
        symbols = {symbol.name for formula in formulas for symbol in formula.free_symbols}
        return [id_ for id_ in (TIME.name, *model.inputs) if id_ in symbols]

    def _rewrite_model(self) -> OdeModel:
        model = self._original
        signals = {
            Symbol(id_): Symbol(_TIME_RUNS) * Symbol(id_) + Symbol(_name_frozen_value(id_)) for id_ in self._signals
        }
        factor = Symbol(RATE_FACTOR) if RATE_FACTOR in self._defaults else ONE

        def rewrite_event(event: Event) -> Event:
            return replace(
                event,
                trigger=self._gate_trigger(event, substitute_symbols(event.trigger, signals)),
                assignments={id_: substitute_symbols(value, signals) for id_, value in event.assignments.items()},
                delay=None if event.delay is None else substitute_symbols(event.delay, signals),
                priority=None if event.priority is None else substitute_symbols(event.priority, signals),
            )

        return replace(
            model,
            initial={**model.initial, **self._defaults},
            rates={
                id_: rate if rate == ZERO else factor * substitute_symbols(rate, signals)
                for id_, rate in model.rates.items()
            },
            rules={id_: substitute_symbols(rule, signals) for id_, rule in model.rules.items()},
            events=tuple(map(rewrite_event, model.events)),
            sbml=None,
        )

    def _gate_trigger(self, event: Event, trigger: Expr) -> Expr:
        """Keep a frozen trigger at its initial value, so that an event at the start time fires when time starts."""
        model = self._original
        reads_ode_state = any(model.rates.get(id_, ZERO) != ZERO for id_ in model.list_reads([event.trigger]))
        flag = _TIME_RUNS if self._find_signals([event.trigger]) and not reads_ode_state else _EVENTS_RUN
        if flag not in self._defaults:
            return trigger
        if event.initial_value:
            return symengine.Or(symengine.Le(Symbol(flag), 0), trigger)
        return symengine.And(symengine.Lt(0, Symbol(flag)), trigger)


def _name_frozen_value(signal: str) -> str:
    return f"frozen({signal})"
