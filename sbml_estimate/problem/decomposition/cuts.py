"""Find the states that the data determine, and their formulas.

A series that is linear in the states is one equation for them, and a conservation law is another. A state that these
equations determine cuts the dependency graph.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.model.conservation import Elimination, find_conservation_laws
from sbml_estimate.model.graph import ReadGraph
from sbml_estimate.model.initial_values import get_initial_value_target, list_observed_ids
from sbml_estimate.model.model import TIME, Expr, list_symbols, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO, make_number
from sbml_estimate.problem.decomposition.fixed_values import Breakpoints, FixedValues, evaluate_if_known
from sbml_estimate.problem.problem import Observable, Problem
from sbml_estimate.problem.trajectory.windows import is_trajectory_observable

MIN_TIME_COUNT = 6
"""With fewer distinct times a Gaussian process cannot tell a curve from its noise."""
MIN_SEGMENT_SAMPLES = 3
MAX_END_GAP = 0.2
MAX_GAP = 0.6
"""Fractions of an experiment's duration that may be unsampled: at either end, and between two samples."""


@dataclass(frozen=True, eq=False)
class CutEquation:
    """A linear equation: a weighted sum of states equals `rhs`.

    Attributes:
        rhs: A formula over constants and one input (a smoothed series) or one conserved total.
        observable: The index of that input's observable, or None for a conservation law.
        id: The id of that input or total.
    """

    weights: Mapping[str, float]
    rhs: Expr
    id: str
    observable: int | None = None

    @property
    def lhs(self) -> Expr:
        """The weighted sum of states."""
        return symengine.Add(*(make_number(weight) * Symbol(state) for state, weight in self.weights.items()))


Cut = Mapping[CutEquation, float]
"""A state as a linear combination of the equations' right-hand sides."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """One observable's measurements in one experiment.

    Attributes:
        rows: Indices into the problem's measurements.
        smoothable_rows: The rows on one curve over time. Empty if there is a `rejection_reason`.
    """

    experiment: int
    observable: int
    rows: np.ndarray
    smoothable_rows: np.ndarray
    breaks: Breakpoints
    rejection_reason: str | None


class MeasurementIndex:
    """A problem's measurements grouped into time series, with the linear equations that they give for the states.

    Attributes:
        observed_states: For each observable, the states in its formula.
        scored: For each observable, the states in its formula or its noise formula.
        equations: For each observable, its equation, or None unless it is linear in the states.
        time_series: By (experiment index, observable index).
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        changes = [change for e in problem.experiments for period in e.periods[1:] for change in period.changes.items()]
        self.graph = ReadGraph(problem.model, changes)
        self.fixed = FixedValues(problem, self.graph)
        self._assigned = {id_ for id_, _ in changes} | {id_ for e in problem.model.events for id_ in e.assignments}
        self.observed_states = [self._find_states(o, [o.formula]) for o in problem.observables]
        self.scored = [self._find_states(o, [o.formula, o.noise]) for o in problem.observables]
        self.equations = [self._build_equation(i) for i in range(len(problem.observables))]
        self._formula_placeholders = [_find_formula_placeholders(observable) for observable in problem.observables]
        self.spans = self._compute_spans()
        self.time_series = {(series.experiment, series.observable): series for series in self._split_series()}

    def _find_states(self, observable: Observable, formulas: list[Expr]) -> tuple[str, ...]:
        """A trajectory function has none here: it reads the whole solution, so only the joint refinement fits it."""
        return () if is_trajectory_observable(observable) else self.graph.find_states(list_observed_ids(formulas))

    def get_input_equation(self, series: TimeSeries) -> CutEquation | None:
        """Return the equation of `series`, or None if it cannot be an input, also during any pre-equilibration."""
        is_reset = (
            self.has_preequilibration(series.experiment) and self.spans[series.experiment][0] in series.breaks.jumps
        )
        return None if series.rejection_reason or is_reset else self.equations[series.observable]

    def has_preequilibration(self, experiment: int) -> bool:
        """Return whether `experiment` starts with a pre-equilibration."""
        return not math.isfinite(self.problem.experiments[experiment].periods[0].start)

    def find_cuts(self, measured: Collection[CutEquation]) -> dict[str, Cut]:
        """Return the cut of each state that the `measured` equations and the conservation laws determine."""
        elimination = Elimination(may_pivot=lambda unknown: isinstance(unknown, str))

        def solve_states(equations: Sequence[CutEquation]) -> dict[str, Cut]:
            for equation in equations:
                elimination.add({**equation.weights, equation: -1.0})
            solved = elimination.solved.items()
            return {state: cut for state, cut in solved if not any(isinstance(unknown, str) for unknown in cut)}

        cuts = solve_states(sorted(measured, key=lambda eq: (len(eq.weights), len(eq.rhs.free_symbols))))
        return solve_states(self._laws) if measured and len(cuts) < len(self.problem.model.states) else cuts

    @cached_property
    def _laws(self) -> list[CutEquation]:
        rates = self.problem.model.rates.items()
        laws = find_conservation_laws(
            {s: substitute_symbols(r, self.fixed.constants) for s, r in rates if s not in self._assigned}
        )
        ids = [f"total({next(iter(law))})" for law in laws]
        return [CutEquation(law, Symbol(id_), id_) for law, id_ in zip(laws, ids, strict=True)]

    def _build_equation(self, index: int) -> CutEquation | None:
        """Return observable `index` as `offset + scale * weighted sum` solved for the sum, or None if nonlinear."""
        observable, states = self.problem.observables[index], self.observed_states[index]
        id_ = f"measured({observable.id})"
        if any(map(get_initial_value_target, list_symbols(observable.formula))):
            return None
        if observable.formula.is_Symbol and observable.formula.name in states:
            return CutEquation({observable.formula.name: 1.0}, Symbol(id_), id_, index)
        formula = substitute_symbols(self.problem.model.inline_rules(observable.formula), self.fixed.constants)
        variables = {TIME, *map(Symbol, (*states, *self.problem.model.inputs))}
        slopes = {state: formula.diff(Symbol(state)) for state in states}
        if not slopes or any(slope == ZERO or slope.free_symbols & variables for slope in slopes.values()):
            return None
        first = slopes[states[0]]
        scale = ONE if first.is_Number else first
        weights = {state: evaluate_if_known(slope / scale, {}) for state, slope in slopes.items()}
        offset = substitute_symbols(formula, {Symbol(state): ZERO for state in states})
        if offset.free_symbols & variables or not all(weights.values()):
            return None
        return CutEquation(weights, (Symbol(id_) - offset) / scale, id_, index)  # type: ignore[arg-type]

    def _compute_spans(self) -> list[tuple[float, float]]:
        """Return each experiment's start time, after any pre-equilibration, and its last finite sample time."""
        measurements, experiments = self.problem.measurements, self.problem.experiments
        starts = [next((p.start for p in e.periods if math.isfinite(p.start)), 0.0) for e in experiments]
        ends, is_finite = np.array(starts, float), np.isfinite(measurements.time)
        np.maximum.at(ends, measurements.experiment[is_finite], measurements.time[is_finite])
        return list(zip(starts, ends.tolist(), strict=True))

    def _split_series(self) -> Iterator[TimeSeries]:
        measurements = self.problem.measurements
        keys = measurements.experiment.astype(np.int64) * len(self.problem.observables) + measurements.observable
        order = np.lexsort((measurements.time, keys))
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
            experiment, observable = int(measurements.experiment[rows[0]]), int(measurements.observable[rows[0]])
            curve, breaks = (self._select_curve_rows(rows, observable), self._find_breakpoints(experiment, observable))
            if breaks is None:
                reason: str | None = "its jump times depend on the estimates"
            elif measurements.censoring[rows].any():
                reason = "some of its values are censored"
            else:
                reason = _check_sampling(measurements.time[curve], breaks, *self.spans[experiment])
            yield TimeSeries(
                experiment, observable, rows, rows[:0] if reason else curve, breaks or Breakpoints(), reason
            )

    def _select_curve_rows(self, rows: np.ndarray, observable: int) -> np.ndarray:
        """Return the largest subset of `rows` with finite times and equal overrides of the formula's placeholders."""
        measurements = self.problem.measurements
        rows = rows[np.isfinite(measurements.time[rows])]
        if not (indices := self._formula_placeholders[observable]):
            return rows
        curves: dict[tuple, list[int]] = {}
        for row in rows:
            curves.setdefault(tuple(measurements.overrides[row][i] for i in indices), []).append(row)
        return np.array(max(curves.values(), key=len, default=[]), int)

    def _find_breakpoints(self, experiment: int, observable: int) -> Breakpoints | None:
        per_state = [self.fixed.find_breakpoints(experiment, s) for s in self.observed_states[observable]]
        if None in per_state:
            return None
        jumps = {time for breaks in per_state if breaks for time in breaks.jumps}
        kinks = {time for breaks in per_state if breaks for time in breaks.kinks}
        start, end = self.spans[experiment]
        return Breakpoints(*(tuple(sorted(t for t in times if start <= t <= end)) for times in (jumps, kinks - jumps)))


def _find_formula_placeholders(observable: Observable) -> list[int]:
    formula_ids = list_symbols(observable.formula)
    return [i for i, placeholder in enumerate(observable.placeholders) if placeholder in formula_ids]


def _check_sampling(times: np.ndarray, breaks: Breakpoints, start: float, end: float) -> str | None:
    """Return why the sorted `times` are too sparse to smooth over [`start`, `end`], or None if they suffice."""
    gaps = times[1:] - times[:-1]
    if np.count_nonzero(gaps) + 1 < MIN_TIME_COUNT:
        return f"it is too sparse to smooth (fewer than {MIN_TIME_COUNT} times in an experiment)"
    duration = end - start
    if max(times[0] - start, end - times[-1]) > MAX_END_GAP * duration or gaps.max() > MAX_GAP * duration:
        return "its samples leave much of the experiment uncovered"
    if inner_jumps := [time for time in breaks.jumps if start < time < times[-1]]:
        segments = np.searchsorted(inner_jumps, np.unique(times), side="right")
        if np.bincount(segments, minlength=len(inner_jumps) + 1).min() < MIN_SEGMENT_SAMPLES:
            return f"it has fewer than {MIN_SEGMENT_SAMPLES} samples between two of its jumps"
    return None
