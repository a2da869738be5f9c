"""Keeping modes up to date, and finding the times at which inputs switch. Both engines restart at those times."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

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
from sbml_estimate.engine.discontinuities.switches import FixedModeModel
from sbml_estimate.engine.expression_graph import ExpressionGraph, Node
from sbml_estimate.engine.jit import get_function_address, jit_entry, jit_inner
from sbml_estimate.engine.numba_types import Floats, Struct, call_address, offset_pointer
from sbml_estimate.model.model import TIME

HORIZON = 1e18
"""The maximum time of a run to a steady state."""

MAX_SWITCHES = 100_000
"""In one period of one experiment."""

BISECTIONS = 200

_MAX_INTERVAL_COUNT = 1000  # In one search, so that a search up to `HORIZON` ends.
_ROUNDING = 1e-15  # Where the terms of a level cancel, a change of its sign within this relative error is no switch.


class Modes(Struct):
    """The switches of a model, the timed ones first."""

    count: int
    timed: int
    mode_kernel: int  # A kernel from `variables` to `proposed`.
    variables: Floats
    time_index: int
    mode_offset: int
    proposed: Floats  # Each mode's new value, then whether each event's trigger holds.
    bracket: int  # The function `_bracket_switch`, or 0 if all timed switches are linear in time.
    program: IntervalProgram  # The timed switches' values, then each one's level and its time derivative.
    low: float  # The arguments and results of `bracket`.
    high: float


@jit_inner
def find_changed_mode(modes: Modes, first: int, last: int) -> int:
    """Return the first mode in a range that is stale, or -1."""
    call_address(modes.mode_kernel, (modes.variables, modes.proposed))
    current, proposed = offset_pointer(modes.variables, modes.mode_offset), modes.proposed
    for k in range(first, last):
        if proposed[k] != current[k] and proposed[k] == proposed[k]:
            return k
    return -1


@jit_inner
def update_modes(modes: Modes) -> None:
    """Bring every mode up to date. Each pass resolves one more level of nesting."""
    for _ in range(modes.count + 1):
        if find_changed_mode(modes, 0, modes.count) < 0:
            return
        for k in range(modes.count):
            modes.variables[modes.mode_offset + k] = modes.proposed[k]


@jit_inner
def _has_mode_changed(modes: Modes, time: float) -> bool:
    modes.variables[modes.time_index] = time
    return find_changed_mode(modes, 0, modes.timed) >= 0


@jit_inner
def get_time_resolution(time: float) -> float:
    """Return the width below which an interval at `time` is not subdivided: some tens of units in the last place."""
    return max(1e-14 * abs(time), 1e-20)


@jit_inner
def _may_hide_switch(modes: Modes, low: float, high: float) -> bool:
    """Return whether a timed mode may change between `low` and `high` and change back."""
    compute_bounds(modes.program, low, high)
    for k in range(modes.timed):
        lower, upper = get_bounds(modes.program, k)
        if lower < upper and not is_monotonic(modes.program, modes.timed + 2 * k):
            return True
    return False


@jit_inner
def _differs_beyond_rounding(modes: Modes, time: float) -> bool:
    compute_bounds(modes.program, time, time)
    for k in range(modes.timed):
        lower, upper = get_bounds(modes.program, k)
        if modes.variables[modes.mode_offset + k] < lower or modes.variables[modes.mode_offset + k] > upper:
            return True
    return False


@jit_inner
def _bracket_switch(modes: Modes) -> int:
    """Narrow `low` and `high` to an interval with the first change, in which no mode changes twice.

    Without a change, or after `_MAX_INTERVAL_COUNT` intervals, `high` is the time up to which the modes hold.
    """
    load_constants(modes.program, modes.variables)
    time, end, width = modes.low, modes.high, modes.high - modes.low
    for _ in range(_MAX_INTERVAL_COUNT):
        min_width = get_time_resolution(time)
        while width > min_width and _may_hide_switch(modes, time, min(end, time + width)):
            width *= 0.5
        width = max(width, min_width)
        time = modes.high = end if width >= end - time else time + width
        if not _has_mode_changed(modes, time):
            modes.low = time
        elif _differs_beyond_rounding(modes, time):
            break
        if time == end:
            break
        width *= 2.0
    return 0


@jit_inner
def find_next_switch(modes: Modes, now: float, end: float) -> float:
    """Return the first float after `now` at which a timed mode is stale, or else a time up to which all hold.

    That time is `end`, unless the search for a change of a nonlinear condition has to be continued from there.
    """
    if not modes.timed or now >= end:
        return end
    modes.low, modes.high = now, end
    if modes.bracket:
        call_address(modes.bracket, (modes,))
    low, high = modes.low, modes.high
    if _has_mode_changed(modes, high):
        for _ in range(BISECTIONS):
            middle = 0.0 if low < 0.0 < high else low + 0.5 * (high - low)  # Halving would never reach zero.
            if not low < middle < high:
                break
            if _has_mode_changed(modes, middle):
                high = middle
            else:
                low = middle
    return high


def prepare_switch_search(modes: Modes, mode_model: FixedModeModel, variable_indices: Mapping[str, int]) -> Modes:
    """Give `modes` the interval bounds that its conditions need, if any is nonlinear in time. Return `modes`."""
    switches = [switch for switch in mode_model.switches if switch.timed]
    if any(switch.is_nonlinear for switch in switches):
        graph = IntervalGraph(mode_model.rules, {})
        values = graph.lower(switch.value for switch in switches)
        levels = add_time_derivatives(graph, graph.lower(switch.level for switch in switches))
        modes.program = build_interval_program(graph, values + levels, variable_indices, _ROUNDING)
        modes.bracket = get_function_address(_bracket_switch, Modes)
    return modes


@jit_entry
def update_timed_modes(modes: Modes, now: float, end: float) -> float:
    """Set the timed modes for `now`, and return the time until which they hold."""
    modes.variables[modes.time_index] = now
    update_modes(modes)
    return find_next_switch(modes, now, end)


def build_mode_nodes(graph: ExpressionGraph, mode_model: FixedModeModel) -> list[Node]:
    """Return the output nodes of `Modes.mode_kernel`."""
    nodes = graph.lower([*(switch.value for switch in mode_model.switches), *mode_model.triggers])
    count = len(mode_model.switches)
    return nodes[:count] + [graph.emit("select", node, graph.one, graph.zero) for node in nodes[count:]]


def create_modes(
    mode_model: FixedModeModel, mode_kernel: int, variables: np.ndarray, variable_indices: Mapping[str, int]
) -> Modes:
    """Return one thread's modes, held in `variables`."""
    switches = mode_model.switches
    modes = Modes(
        count=len(switches),
        timed=sum(switch.timed for switch in switches),
        mode_kernel=mode_kernel,
        variables=variables,
        time_index=variable_indices[TIME.name],
        mode_offset=variable_indices[switches[0].id] if switches else 0,
        proposed=np.zeros(len(switches) + len(mode_model.triggers)),
    )
    return prepare_switch_search(modes, mode_model, variable_indices)
