"""The slots of formulas that call trajectory functions.

A tracker without arguments runs in the experiment itself. One with arguments runs in a further pass: a copy of the
experiment whose constants come from slots. Trackers of equal depth share a pass, unless an argument differs by row.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import symengine
from symengine import And, Le, Lt, Or, Symbol

from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.model import TIME, Expr, list_symbols
from sbml_estimate.model.operators import ONE, get_operator_name
from sbml_estimate.model.trajectory_functions import has_trajectory_function, list_trajectory_calls
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.trajectory.increments import clamp_increments
from sbml_estimate.problem.trajectory.trackers import RESOLUTION, Tracker, TrackerBuilder, is_set, select_value
from sbml_estimate.problem.trajectory.windows import fix_time_windows, uses_trajectory_functions

PlanFactory = Callable[[Problem], EvaluationPlan]

_A, _B, _A_TIME, _B_TIME = map(Symbol, ("a()", "b()", "a_time()", "b_time()"))
_MARGIN = RESOLUTION * (abs(_A) + abs(_B))
_DIFFERENCE, _MAXIMUM, _MINIMUM = _A - _B, select_value(Lt(_A, _B), _B, _A), select_value(Lt(_B, _A), _B, _A)
_FIRST_TIME_OF_MAXIMUM = select_value(
    Or(Lt(_A + _MARGIN, _B), And(Le(_A - _MARGIN, _B), Lt(_B_TIME, _A_TIME))), _B_TIME, _A_TIME
)


class _Row(NamedTuple):
    """Where a formula is evaluated. `bindings` has the slots of its placeholders."""

    experiment: int
    time: float
    bindings: Mapping[str, int]
    observable: str | None


class _Extrema(NamedTuple):
    max: int
    min: int
    max_time: int


class Observer:
    """A problem's plan, to which it adds formulas that may call trajectory functions.

    In the plan's `reported_slots`, a level that is never reached has the time `inf`, and a function of it is NaN.
    """

    def __init__(self, problem: Problem, create_plan: PlanFactory) -> None:
        self._is_active = uses_trajectory_functions(problem)
        if not self._is_active:
            self.plan = create_plan(problem)
            return
        problem = fix_time_windows(problem)
        self._builder = TrackerBuilder(problem.model)
        self._placeholders = {id_ for observable in problem.observables for id_ in observable.placeholders}
        self._shared: dict[tuple[int, int], dict[Tracker, None]] = defaultdict(dict)
        self._passes: dict[tuple, int] = {}
        self._extrema: dict[tuple[int, Tracker], _Extrema] = {}
        self._split_formulas: dict[Expr, tuple[Expr, dict[str, Expr]]] = {}
        self._assign_shared_passes(problem)
        self._experiments = tuple(map(self._builder.add_input_slopes, problem.experiments))
        # A tracker may keep a steady state from being reached, so there it runs in a copy without one.
        data = problem.measurements
        self._steady = set(data.experiment[data.time == math.inf].tolist())
        self._steady |= {k for k, e in enumerate(self._experiments) if any(map(_has_steady_state_method, e.periods))}
        experiments = tuple(
            experiment if k in self._steady else _enable_trackers(experiment, self._shared[k, 0], {})
            for k, experiment in enumerate(self._experiments)
        )
        self.plan = create_plan(replace(problem, model=self._builder.build_model(), experiments=experiments))

    def observe(
        self,
        formula: Expr,
        experiment: int,
        time: float,
        bindings: Mapping[str, int],
        log_scale: bool = False,
        observable: str | None = None,
    ) -> int:
        """Return the slot of a formula, as `EvaluationPlan.observe` does. `observable` is its key in `sample_times`."""
        if not self._is_active:
            return self.plan.observe(formula, experiment, time, bindings, log_scale)
        if log_scale and time > (start_time := get_start_time(self._experiments[experiment])):
            formula = clamp_increments(formula, start_time)
        return self._observe_row(formula, _Row(experiment, time, bindings, observable), log_scale)

    def _assign_shared_passes(self, problem: Problem) -> None:
        def list_shared(formulas: Iterable[Expr]) -> list[Tracker]:
            return [t for formula in formulas for t in self._builder.list_trackers(formula) if self._is_shareable(t)]

        data, extra = problem.measurements, list_shared(problem.list_relation_formulas())
        by_observable = [list_shared([o.formula, o.noise]) for o in problem.observables]
        pairs = sorted(set(zip(data.experiment.tolist(), data.observable.tolist(), strict=True)))
        requests = [(experiment, by_observable[observable]) for experiment, observable in pairs]
        for experiment, trackers in requests + [(k, extra) for k in range(len(problem.experiments))]:
            for tracker in trackers:
                self._shared[experiment, tracker.depth][tracker] = None

    def _is_shareable(self, tracker: Tracker) -> bool:
        """Return whether the arguments of `tracker` are the same in all rows of an experiment."""
        return not any(
            TIME in formula.free_symbols
            or has_trajectory_function(formula, "integral")
            or self._placeholders.intersection(list_symbols(formula))
            for formula in tracker.arguments.values()
        )

    def _get_horizon(self, experiment: int) -> float:
        horizon = self._experiments[experiment].horizon
        assert horizon is not None
        return horizon

    def _get_pass(self, tracker: Tracker, row: _Row) -> int:
        """Return the index of the plan's experiment in which `tracker` runs for `row`."""
        trackers: Iterable[Tracker] = self._shared[row.experiment, tracker.depth]
        if tracker not in trackers or (row.time == math.inf and tracker["integral"].name in self.plan.model):
            trackers = [tracker]
        elif tracker.depth == 0 and row.experiment not in self._steady:
            return row.experiment
        formulas = {id_: formula for member in trackers for id_, formula in member.arguments.items()}
        arguments = {id_: self._observe_row(formula, row) for id_, formula in formulas.items()}
        key = row.experiment, tuple(trackers), tuple(arguments.values())
        if key not in self._passes:
            experiment = self._experiments[row.experiment]
            periods = [
                replace(p, steady_state="limit") if _has_steady_state_method(p) else p for p in experiment.periods
            ]
            changes = {id_: Symbol(f"slot({slot})") for id_, slot in arguments.items()}
            self._passes[key] = self.plan.add_experiment(
                _enable_trackers(replace(experiment, periods=tuple(periods)), trackers, changes),
                {f"slot({slot})": slot for slot in arguments.values()},
            )
        return self._passes[key]

    def _observe_row(self, formula: Expr, row: _Row, log_scale: bool = False) -> int:
        if formula not in self._split_formulas:
            calls = {f"call({k})": call for k, call in enumerate(list_trajectory_calls(formula))}
            self._split_formulas[formula] = formula.xreplace({c: Symbol(id_) for id_, c in calls.items()}), calls
        outer, calls = self._split_formulas[formula]
        slots = {id_: self._observe_call(call, row, log_scale) for id_, call in calls.items()}
        return self._compute_with_report(
            slots,
            lambda bound: self.plan.observe(outer, row.experiment, row.time, {**row.bindings, **bound}, log_scale),
        )

    def _compute_with_report(self, slots: Mapping[str, int], compute_slot: Callable[[Mapping[str, int]], int]) -> int:
        """Return `compute_slot(slots)`, and register the same function of the reported values as its own."""
        slot = compute_slot(slots)
        reported = {id_: self.plan.reported_slots.get(source, source) for id_, source in slots.items()}
        if reported != slots:
            self.plan.reported_slots[slot] = compute_slot(reported)
        return slot

    def _observe_call(self, call: Expr, row: _Row, log_scale: bool) -> int:
        name, tracker = get_operator_name(call), self._builder.get_tracker(call)
        if name == "increment":
            return self._observe_increment(call.args[0], row)
        if tracker is None:
            return self._observe_row(call.args[0], row._replace(time=self._get_fixed_time(call, row)), log_scale)
        index, horizon = self._get_pass(tracker, row), self._get_horizon(row.experiment)
        if name == "integral":
            slot = reported = self.plan.observe(tracker["integral"], index, row.time, {}, log_scale)
        elif name == "value_at":
            value = select_value(is_set(tracker["done"]), tracker["sample"], tracker.operands[0])
            end = max(horizon, row.time) if row.time < math.inf and TIME in call.args[1].free_symbols else horizon
            slot = self.plan.observe(value, index, end, {})
            reported = self.plan.observe(
                select_value(Le(tracker.operands[1], TIME), value, symengine.nan), index, end, {}
            )
        elif horizon <= get_start_time(self._experiments[row.experiment]):
            raise InputError(
                f"{name}() searches up to the last measured time, but experiment "
                f"'{self._experiments[row.experiment].id}' has no finite time after its start. Give one of its rows "
                "the time at which the observation ended."
            )
        elif name != "time_to":
            extrema = self._observe_extrema(tracker, index, horizon)
            slot = reported = extrema[("max_over_time", "min_over_time", "time_of_max").index(name)]
        elif call.args[1] == symengine.Function("max_over_time")(call.args[0]):  # A tangent has no sign change.
            slot = reported = self._observe_extrema(tracker.dependencies[0], index, horizon).max_time
        else:
            slot, reported = self._observe_crossing(tracker, index, horizon)
        for formula in tracker.arguments.values():
            if (argument := self._observe_row(formula, row)) in self.plan.reported_slots:
                bindings = {_A.name: argument, _B.name: self.plan.reported_slots[argument], "value()": reported}
                reported = self.plan.compute(
                    select_value(symengine.Eq(_A, _B), Symbol("value()"), symengine.nan), bindings
                )
        if reported != slot:
            self.plan.reported_slots[slot] = reported
        return slot

    def _get_fixed_time(self, call: Expr, row: _Row) -> float:
        """Return the time of a `value_at` without a tracker. A lag before the start reads the initial value."""
        experiment, time = self._experiments[row.experiment], evaluate_formula(call.args[1], {TIME.name: row.time})
        start = get_start_time(experiment)
        if math.isnan(time) or (time < start and call.args[1].is_Number):
            raise InputError(f"{call}: experiment '{experiment.id}' starts at {start:g}. Give a time from then on.")
        if time == math.inf and row.experiment not in self._steady and self._shared[row.experiment, 0]:
            raise InputError(f"{call}: the time must be finite. Give a steady state its own row, with the time inf.")
        return max(time, start)

    def _observe_increment(self, function: Expr, row: _Row) -> int:
        experiment = self._experiments[row.experiment]
        times = experiment.sample_times.get(row.observable or "", ())
        index = bisect.bisect_left(times, row.time)
        previous = row._replace(time=times[index - 1] if index else get_start_time(experiment))
        slots = {_A.name: self._observe_row(function, row), _B.name: self._observe_row(function, previous)}
        return self._compute_with_report(slots, lambda bound: self.plan.compute(_DIFFERENCE, bound))

    def _observe_extrema(self, tracker: Tracker, index: int, horizon: float) -> _Extrema:
        """Return the extrema of what the events recorded, and of the values at both ends of each segment."""
        if (index, tracker) not in self._extrema:
            plan = self.plan
            high, low, high_time = (plan.observe(tracker[n], index, horizon, {}) for n in ("max", "min", "max_time"))
            for segment in plan.list_segments(index):
                end = horizon if segment.end is None else min(segment.end, horizon)
                for time in () if segment.start > horizon or segment.start == segment.end else (segment.start, end):
                    value = plan.observe_segment(tracker.operands[0], index, segment, time, {})
                    bindings = {_A.name: high, _B.name: value}
                    times = {_A_TIME.name: high_time, _B_TIME.name: plan.get_constant_slot(time)}
                    high, high_time = (
                        plan.compute(_MAXIMUM, bindings),
                        plan.compute(_FIRST_TIME_OF_MAXIMUM, bindings | times),
                    )
                    low = plan.compute(_MINIMUM, {_A.name: low, _B.name: value})
            self._extrema[index, tracker] = _Extrema(high, low, high_time)
        return self._extrema[index, tracker]

    def _observe_crossing(self, tracker: Tracker, index: int, horizon: float) -> tuple[int, int]:
        """Return the slots of `time_to` for the search and for reports.

        If the level is not reached, the search gets the horizon plus a fraction of the experiment's duration: the mean
        of the smallest and the last distance to the level, relative to the first. So its gradient leads to the level.
        """
        (function, level), plan = tracker.operands, self.plan
        extrema = self._observe_extrema(tracker.dependencies[0], index, horizon)
        start = plan.list_segments(index)[0].start
        high, low, first, start_time = map(Symbol, ("high()", "low()", "first()", "start()"))
        bindings = {
            high.name: extrema.max,
            low.name: extrema.min,
            first.name: plan.observe(function, index, start, {}),
            start_time.name: plan.get_constant_slot(start),
        }
        closest = select_value(Lt(0, tracker["side"]), high, low)
        surrogate = TIME + (TIME - start_time) * (level - (closest + function) / 2) / (level - first)
        search, reported = (
            plan.observe(
                select_value(is_set(tracker["done"]), tracker["crossing_time"], value), index, horizon, bindings
            )
            for value in (surrogate, symengine.oo)
        )
        return search, reported


def _has_steady_state_method(period: Period) -> bool:
    return period.start > -math.inf and period.steady_state != "limit"


def _enable_trackers(experiment: Experiment, trackers: Iterable[Tracker], arguments: Mapping[str, Expr]) -> Experiment:
    """Return `experiment` with `trackers` enabled, and `arguments` set, after the changes at its start."""
    changes = {member["enabled"].name: ONE for tracker in trackers for member in (tracker, *tracker.dependencies)}
    changes |= arguments
    periods, start = list(experiment.periods), get_start_time(experiment)
    if not periods or periods[-1].start == -math.inf:
        periods.append(Period())
    first = max(index for index, period in enumerate(periods) if period.start == start)
    for index, period in enumerate(periods):
        if index == first or (index > first and period.resets_constants):
            periods[index] = replace(period, changes={**period.changes, **changes})
    return replace(experiment, periods=tuple(periods))
