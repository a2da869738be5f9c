"""Limits on the step size that keep an integrator from stepping over a pulse. Both engines obey them.

Error control sees a rate only at the ends of steps. A pulse can fit between them only where an elementary function of
time changes quickly, so each step is limited to an interval over which interval arithmetic shows that:

- the argument of each exponential, sigmoid and high power, and the logarithm of each denominator, changes little;
- the phase of each periodic function changes by at most one radian, unless the function is switched off (`gates`);
- each condition on both time and states changes at most once;
- no input has an extremum.

A state with a constant rate is a clock, and counts as time. Other states are held at their current values. Conditions
on time alone are left to `modes`. The limits only choose step sizes, so derivatives are not affected.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import symengine

from sbml_estimate.engine.discontinuities.gates import build_gates
from sbml_estimate.engine.discontinuities.intervals import (
    IntervalGraph,
    IntervalProgram,
    add_time_derivatives,
    build_interval_program,
    compute_bounds,
    get_bounds,
    is_monotonic,
    load_constants,
)
from sbml_estimate.engine.discontinuities.modes import get_time_resolution
from sbml_estimate.engine.expression_graph import COMPARISONS, Node
from sbml_estimate.engine.jit import get_function_address, jit_entry, jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address
from sbml_estimate.model.model import TIME, Expr, OdeModel

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

    from sbml_estimate.engine.evaluation_plan import EvaluationPlan, Segment

# The kinds of term. A predictable condition reads no states but clocks and those that only events change.
_EXPONENT, _LOG_POWER, _PHASE, _CONDITION, _PREDICTABLE_CONDITION = range(5)
_FUNCTION_KINDS = dict.fromkeys(("exp", "sinh", "cosh", "tanh", "atan", "asinh"), _EXPONENT)
_FUNCTION_KINDS |= dict.fromkeys(("sin", "cos", "tan"), _PHASE)

_SATURATION = 100.0  # Beyond this magnitude of an exponent, its exponential is negligible or dominant.
_MAX_LOG_FLOAT = 710.0
_MAX_LOW_POWER = 16.0  # Up to this exponent, a power's peaks are nearly as wide as those of its base.
_MAX_LOG_POWER_CHANGE = 16.0  # For a power above 1, whose peak may have any height.

_CURRENT_TIME = symengine.Symbol("current_time()")


class StepLimiter(Struct):
    """One thread's terms. Term k has three outputs from `3 * k`: its value, then its gate or a level and slope."""

    search: int  # The function `_search_limit`, or 0 if there are no terms.
    program: IntervalProgram
    variables: Floats
    term_count: int
    kinds: Ints
    extremum_bounds: Ints  # Segment k has the `extremum_times` from `extremum_bounds[k]` to `extremum_bounds[k + 1]`.
    extremum_times: Floats
    start_time: float  # The arguments and result of `search`.
    initial_width: float
    limit: float


class TimeTerms:
    """The terms of a plan's rates and triggers that limit the step size."""

    def __init__(self, plan: EvaluationPlan) -> None:
        self._plan, self._local = plan, threading.local()
        self._segment_indices = {segment: index for index, segment in enumerate(plan.segments)}
        self._kinds: list[int] = []
        self._outputs: list[Node] = []
        self._graph = IntervalGraph({}, {})
        self._collect_terms(plan.model)
        self._extrema = [_find_extrema(segment.experiment.inputs) for segment in plan.segments]

    def bind(self, segment: Segment, values: np.ndarray) -> Callable[[np.ndarray, float, float, float], float] | None:
        """`find_step_limit` for Python, as a function of the states, `now`, `stop` and `initial_width`.

        `values` are the segment's states and then the plan's constants. Returns None if nothing limits its steps.
        """
        index = self._segment_indices[segment]
        if not self._kinds and not len(self._extrema[index]):
            return None
        if not hasattr(self._local, "limiter"):
            ids = [TIME.name, *self._plan.model.states, *self._plan.constants]
            self._local.variables = np.zeros(len(ids))
            self._local.limiter = self.create_limiter(self._local.variables, {id_: k for k, id_ in enumerate(ids)})
        limiter, variables = self._local.limiter, self._local.variables
        variables[1:] = values

        def find_limit(states: np.ndarray, now: float, stop: float, initial_width: float) -> float:
            variables[0], variables[1 : 1 + len(states)] = now, states
            return float(_query_step_limit(limiter, index, now, stop, initial_width))

        return find_limit

    def create_limiter(
        self, variables: np.ndarray, variable_indices: Mapping[str, int], include_periodic: bool = True
    ) -> StepLimiter:
        """Return a limiter that reads the time, states and constants from `variables`, at their `positions`."""
        limiter = StepLimiter(
            extremum_bounds=np.cumsum([0, *map(len, self._extrema)]),
            extremum_times=np.concatenate([np.zeros(0), *self._extrema]),
        )
        terms = [term for term, kind in enumerate(self._kinds) if include_periodic or kind != _PHASE]
        if terms:
            outputs = [node for term in terms for node in self._outputs[3 * term : 3 * term + 3]]
            variable_indices = {**variable_indices, _CURRENT_TIME.name: variable_indices[TIME.name]}
            limiter.program = build_interval_program(self._graph, outputs, variable_indices)
            limiter.variables, limiter.term_count = variables, len(terms)
            limiter.kinds = [self._kinds[term] for term in terms]
            limiter.search = get_function_address(_search_limit, StepLimiter)
        return limiter

    def _collect_terms(self, model: OdeModel) -> None:
        continuous = {id_ for id_, rate in model.rates.items() if rate != 0} | set(model.inputs)
        varying = _add_dependent_rules(model, continuous | {TIME.name})
        clocks = [id_ for id_, rate in model.rates.items() if rate != 0 and not _reads_any(rate, varying)]
        time_ids = _add_dependent_rules(model, {TIME.name, *clocks})
        formulas = [*model.rates.values(), *(event.trigger for event in model.events)]
        formulas = [formula for formula in formulas if _reads_any(formula, time_ids)]
        if not formulas:
            return
        self._graph = graph = IntervalGraph(model.rules, {})
        for id_ in clocks:
            elapsed, rate = graph.lower([TIME - _CURRENT_TIME, model.rates[id_]])
            graph.define(id_, graph.sum([graph.emit("read", id_), graph.multiply(rate, elapsed)]))
        roots = graph.lower(formulas)
        time_dependent = graph.find_dependents({TIME.name})
        state_dependent = graph.find_dependents({*model.rates, *model.inputs})
        unpredictable = graph.find_dependents(continuous.difference(clocks))
        steps = (*COMPARISONS.values(), "floor", "ceil")
        timed_modes = {node for node in time_dependent - state_dependent if graph.operations[node][0] in steps}
        gates = build_gates(graph, roots, timed_modes)
        compared: set[frozenset[Node]] = set()
        for node in graph.list_dependencies(roots, timed_modes):
            name, *arguments = graph.operations[node]
            if node not in time_dependent or node in timed_modes:
                continue
            if name in _FUNCTION_KINDS:
                self._add_term(_FUNCTION_KINDS[name], arguments[0], gates[node])
            elif name == "power":
                self._add_power(arguments[0], arguments[1], time_dependent)
            elif name == "fdiv" and arguments[1] in time_dependent:
                self._add_power(arguments[1], graph.add_constant(-1.0), time_dependent)
            elif name in COMPARISONS.values() and frozenset(arguments) not in compared:
                compared.add(frozenset(arguments))
                level = graph.sum([arguments[0], graph.negate(arguments[1])])
                self._kinds.append(_CONDITION if node in unpredictable else _PREDICTABLE_CONDITION)
                self._outputs += [node, *add_time_derivatives(graph, [level])]

    def _add_term(self, kind: int, node: Node, gate: Node | None = None) -> None:
        self._kinds.append(kind)
        self._outputs += [node, self._graph.one if gate is None else gate, node]

    def _add_power(self, base: Node, exponent: Node, time_dependent: set[Node]) -> None:
        """Add the logarithm of a power. A denominator is taken relative to its constant summands, as `K^n + t^n` is."""
        graph = self._graph
        name, *arguments = graph.operations[exponent]
        if name == "number" and 0 <= float(arguments[0]) <= _MAX_LOW_POWER:
            return
        if exponent in time_dependent:
            self._add_term(_EXPONENT, graph.multiply(exponent, graph.emit("log", graph.emit("fabs", base))))
            return

        def select_below(a: Node, b: Node, if_below: Node, otherwise: Node) -> Node:
            return graph.emit("select", graph.emit("olt", a, b), if_below, otherwise)

        name, *summands = graph.operations[base]
        offset = graph.sum(node for node in summands if name == "sum" and node not in time_dependent)
        scale = select_below(graph.zero, graph.emit("fabs", offset), offset, graph.one)
        scale = select_below(exponent, graph.zero, scale, graph.one)
        minus_one = graph.add_constant(-1.0)
        weight = select_below(graph.add_constant(_MAX_LOW_POWER), exponent, exponent, graph.zero)
        weight = select_below(exponent, minus_one, exponent, select_below(exponent, graph.zero, minus_one, weight))
        logarithm = graph.emit("log", graph.emit("fabs", graph.emit("fdiv", base, scale)))
        self._add_term(_LOG_POWER, graph.multiply(weight, logarithm))


def _reads_any(formula: Expr, ids: set[str]) -> bool:
    return any(symbol.name in ids for symbol in formula.free_symbols)


def _add_dependent_rules(model: OdeModel, ids: set[str]) -> set[str]:
    """Return the ids, and those of the rules that depend on them."""
    dependents = set(ids)
    for id_ in model.list_rules(map(symengine.Symbol, model.rules)):
        if _reads_any(model.rules[id_], dependents):
            dependents.add(id_)
    return dependents


def _find_extrema(curves: Mapping[str, PPoly]) -> np.ndarray:
    """Return the sorted knots at which any input starts or stops rising or falling."""
    times = [np.zeros(0)]
    for curve in curves.values():
        knots = curve.x
        values, directions = curve(knots), np.zeros(len(knots) + 1)
        directions[1:-1] = np.sign(values[1:] - values[:-1])
        times.append(knots[directions[1:] != directions[:-1]])
    return np.unique(np.concatenate(times))


@jit_inner
def _is_resolved(limiter: StepLimiter, end_time: float) -> bool:
    """Return whether a step from `start_time` to `end_time` resolves every term."""
    program, crossing_count = limiter.program, 0
    compute_bounds(program, limiter.start_time, end_time)
    for term in range(limiter.term_count):
        kind = limiter.kinds[term]
        lower, upper = get_bounds(program, 3 * term)
        if not lower < upper:
            continue
        if kind >= _CONDITION:
            crossing_count += kind == _PREDICTABLE_CONDITION
            if crossing_count > 1 or not is_monotonic(program, 3 * term + 1):
                return False
            continue
        if get_bounds(program, 3 * term + 1)[1] == 0.0:
            continue
        max_change = 1.0
        if kind != _PHASE:
            lower, upper = max(lower, -_SATURATION), min(upper, _SATURATION if kind == _EXPONENT else _MAX_LOG_FLOAT)
            max_change += 0.5 * max(0.0, max(lower, -upper))
            if kind == _LOG_POWER and lower > 0.0:
                max_change = min(max_change, _MAX_LOG_POWER_CHANGE)
        if upper - lower > max_change:
            return False
    return True


@jit_inner
def _search_limit(limiter: StepLimiter) -> int:
    """Reduce `limit` until the interval from `start_time` is resolved, to within a factor of 2 in width."""
    start_time = limiter.start_time
    load_constants(limiter.program, limiter.variables)
    min_width = get_time_resolution(start_time)
    max_width = limiter.limit - start_time - get_time_resolution(limiter.limit)  # A mode may change at `limit`.
    if max_width <= min_width or _is_resolved(limiter, start_time + max_width):
        return 0
    width = max(limiter.initial_width, min_width) if 0.0 < limiter.initial_width < max_width else 0.5 * max_width
    if _is_resolved(limiter, start_time + width):
        while 2.0 * width < max_width and _is_resolved(limiter, start_time + 2.0 * width):
            width *= 2.0
    else:
        width *= 0.5
        while width > min_width and not _is_resolved(limiter, start_time + width):
            width *= 0.5
    limiter.limit = start_time + max(width, min_width)
    return 0


@jit_inner
def find_step_limit(limiter: StepLimiter, segment_index: int, now: float, stop: float, initial_width: float) -> float:
    """Return a time after `now` and at most `stop`, such that no step between `now` and it can skip a pulse.

    The limiter's variables must hold the time `now` and its states. `initial_width` is a guess at the step, or 0.
    """
    low, last = limiter.extremum_bounds[segment_index], limiter.extremum_bounds[segment_index + 1]
    high = last
    while low < high:
        middle = (low + high) // 2
        if limiter.extremum_times[middle] > now + get_time_resolution(now):
            high = middle
        else:
            low = middle + 1
    limiter.start_time, limiter.initial_width = now, initial_width
    limiter.limit = min(stop, limiter.extremum_times[low]) if low < last else stop
    if limiter.search:
        call_address(limiter.search, (limiter,))
    return limiter.limit


@jit_entry
def _query_step_limit(limiter: StepLimiter, segment_index: int, now: float, stop: float, initial_width: float) -> float:
    return float(find_step_limit(limiter, segment_index, now, stop, initial_width))
