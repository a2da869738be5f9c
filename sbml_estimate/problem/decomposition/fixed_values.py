"""The initial values, jump times and switch times of an experiment that are independent of the estimates."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import symengine
from symengine import Symbol

from sbml_estimate.model.graph import ReadGraph, find_reachable
from sbml_estimate.model.model import TIME, Event, Expr, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.model.operators import ZERO, make_number
from sbml_estimate.problem.problem import Problem

Numbers = Mapping[Expr, Expr]
"""Symbols and their numerical values."""


class Breakpoints(NamedTuple):
    """The times at which a curve jumps, and those at which only its slope does."""

    jumps: tuple[float, ...] = ()
    kinks: tuple[float, ...] = ()


def evaluate_if_known(formula: Expr, numbers: Numbers) -> float | None:
    """Return the value of `formula` at `numbers`, or None unless it is a finite number."""
    try:
        value = float(substitute_symbols(formula, numbers))
    except (RuntimeError, TypeError):
        return None
    return value if math.isfinite(value) else None


class FixedValues:
    """The values and times that do not depend on any estimated parameter."""

    def __init__(self, problem: Problem, graph: ReadGraph) -> None:
        self._problem, self._model, self._graph = problem, problem.model, graph
        self._estimated = {parameter.id for parameter in problem.parameters}
        self._starts: dict[int, Numbers] = {}
        self._jumps: dict[int, Mapping[str, list[float | None]]] = {}
        self._switches: dict[tuple[int, str], list[float | None]] = {}

    @cached_property
    def constants(self) -> Numbers:
        """The constants that have the same fixed value in all experiments."""
        changed = {id_ for e in self._problem.experiments for period in e.periods for id_ in period.changes}
        values = self._evaluate_initial(dict.fromkeys(changed), None)
        return {symbol: value for symbol, value in values.items() if symbol.name not in self._model.rates}

    def get_start_values(self, experiment: int) -> Numbers:
        """Return the fixed values of states, constants, rules and time at the start of `experiment`'s first period."""
        if experiment not in self._starts:
            period = self._problem.experiments[experiment].periods[0]
            changes = {
                id_: formula if self._estimated.isdisjoint(list_symbols(formula)) else None
                for id_, formula in period.changes.items()
            }
            self._starts[experiment] = self._evaluate_initial(
                changes, period.start if math.isfinite(period.start) else 0.0
            )
        return self._starts[experiment]

    def find_breakpoints(self, experiment: int, state: str) -> Breakpoints | None:
        """Return the jumps and kinks of `state` in `experiment`, or None if a jump time depends on the estimates."""
        jumps = self._find_jump_times(experiment)
        if None in jumps.get(state, ()):
            return None
        if not (jumps or self._time_switches):
            return Breakpoints()
        states = self._model.rates
        upstream = find_reachable(
            [state], lambda id_: () if id_ in states and id_ != state else self._graph.get_reads(id_)
        )
        kinks = {time for id_ in upstream for time in jumps.get(id_, ())}
        switching = (id_ for id_ in upstream if id_ in self._time_switches and (id_ == state or id_ not in states))
        kinks.update(time for id_ in switching for time in self._find_switch_times(experiment, id_))
        jump_times = {time for time in jumps.get(state, ()) if time is not None}
        return Breakpoints(
            tuple(sorted(jump_times)), tuple(sorted(time for time in kinks - jump_times if time is not None))
        )

    def _evaluate_initial(self, changes: Mapping[str, Expr | None], time: float | None) -> Numbers:
        """Return the initial values at `time` under `changes`, in which None marks an undetermined value."""
        problem, model = self._problem, self._model
        initial: dict[str, Expr | None] = {**model.initial, **{id_: make_number(v) for id_, v in problem.fixed.items()}}
        initial |= {parameter.target: None for parameter in problem.parameters if parameter.target} | dict(changes)
        definitions = {id_: formula for id_, formula in initial.items() if formula is not None}
        values = {Symbol(id_): formula for id_, formula in definitions.items() if formula.is_Number}
        unevaluated = [id_ for id_, formula in definitions.items() if not formula.is_Number]
        formulas = {**model.rules, **{id_: definitions[id_] for id_ in unevaluated}}
        if time is not None:
            values[TIME] = make_number(time)
        for id_ in sort_definitions(formulas, unevaluated):
            if (value := evaluate_if_known(formulas[id_], values)) is not None:
                values[Symbol(id_)] = make_number(value)
        return values

    @cached_property
    def _time_switches(self) -> Mapping[str, Expr]:
        """The rules and rates that contain a condition on time."""
        formulas = {**self._model.rules, **self._model.rates}
        time_symbols = {TIME} | {Symbol(id_) for id_, rule in self._model.rules.items() if TIME in rule.free_symbols}
        timed = {id_: formula for id_, formula in formulas.items() if not time_symbols.isdisjoint(formula.free_symbols)}
        return {id_: formula for id_, formula in timed.items() if any(True for _ in _find_comparisons(formula))}

    def _find_switch_times(self, experiment: int, id_: str) -> list[float | None]:
        if (experiment, id_) not in self._switches:
            self._switches[experiment, id_] = self._find_roots(experiment, self._time_switches[id_])
        return self._switches[experiment, id_]

    def _find_jump_times(self, experiment: int) -> Mapping[str, list[float | None]]:
        """Return the times at which each id is assigned after the start of `experiment`'s first period."""
        if experiment not in self._jumps:
            times = self._jumps[experiment] = defaultdict(list)
            for period in self._problem.experiments[experiment].periods[1:]:
                for id_ in period.changes:
                    times[id_].append(period.start)
            for event in self._model.events:
                for id_ in event.assignments:
                    times[id_] += self._find_event_times(experiment, event)
        return self._jumps[experiment]

    def _find_event_times(self, experiment: int, event: Event) -> list[float | None]:
        delay = evaluate_if_known(
            self._substitute_constants(experiment, ZERO if event.delay is None else event.delay), {}
        )
        roots = self._find_roots(experiment, event.trigger)
        return [None if root is None or delay is None else root + delay for root in roots]

    def _find_roots(self, experiment: int, formula: Expr) -> list[float | None]:
        """Return the root of each comparison in `formula`: None unless it is linear in time with fixed coefficients."""
        roots = []
        for comparison in _find_comparisons(formula):
            difference = self._substitute_constants(experiment, comparison.args[0] - comparison.args[1])
            if difference.free_symbols:
                slope, offset = (
                    evaluate_if_known(difference.diff(TIME), {}),
                    evaluate_if_known(difference, {TIME: ZERO}),
                )
                roots.append(-offset / slope if slope and offset is not None else None)
        return roots

    def _substitute_constants(self, experiment: int, formula: Expr) -> Expr:
        """Return `formula` with values substituted for the fixed constants that no later period changes."""
        formula, start = self._model.inline_rules(formula), self.get_start_values(experiment)
        later_periods = self._problem.experiments[experiment].periods[1:]
        variables = [
            symbol
            for symbol in formula.free_symbols
            if symbol == TIME
            or symbol.name in self._model.rates
            or any(symbol.name in p.changes for p in later_periods)
        ]
        return substitute_symbols(
            formula, {s: start[s] for s in formula.free_symbols if s in start and s not in variables}
        )


def _find_comparisons(formula: Expr) -> Iterator[Expr]:
    relation_types = symengine.LessThan, symengine.StrictLessThan, symengine.Equality, symengine.Unequality
    return (node for node in find_reachable([formula], lambda node: node.args) if isinstance(node, relation_types))
