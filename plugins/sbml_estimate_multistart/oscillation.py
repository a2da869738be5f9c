"""Start points at which the model oscillates like the data.

Between wide bounds few points oscillate, and from the others a local fit converges to a constant. One simulation on a
geometric time grid shows whether a point oscillates at any time scale. It also gives the solution for every rescaling
of time, so the period is matched without further simulation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.model import ONE, ZERO
from sbml_estimate.plugin_api.problem import Objective, Problem, list_series_rows
from sbml_estimate_multistart.starts import draw_start

MIN_TIME_COUNT, _MIN_SWING_COUNT = 15, 4
_MIN_DATA_SWING, _MIN_SWING_TO_NOISE = 0.25, 3.0
"""The minimum difference between consecutive extrema of the data, relative to their range and to their noise."""
_MIN_MODEL_SWING = 0.05
"""The same for a simulation, relative to the extrema's magnitude."""
_LOG_GRID_STEP, _MAX_SHIFT, _WINDOW_LENGTH = 0.02, 170, 200
"""Time is rescaled by up to `_MAX_SHIFT` grid steps either way. The data span `_WINDOW_LENGTH` steps."""
_TOLERANCE, _MAX_STEPS = 1e-4, 2000
_CENTRAL_FRACTION = 0.3
_CROSSOVER_FRACTION = 0.25
"""These draws take half of their values from a good fit. If that oscillates, they do so far more often."""
_MAX_FAILED_MUTATIONS, _MIN_CORRELATION_INCREASE = 400, 0.01
_OVERHEAD_OPERATIONS = 1e5
"""The cost of one draw outside the engine."""
_DIRECTION_POINT_COUNT, _DIRECTION_TIME_COUNT, _RELATIVE_TIME_STEP = 12, 30, 1e-3


@dataclass(frozen=True)
class OscillatingSeries:
    """One series, with replicates averaged. `times` count from `start_time`, and `row` is one of its measurements."""

    row: int
    start_time: float
    times: np.ndarray
    values: np.ndarray
    swing_count: int


def count_swings(values: np.ndarray, min_swing: float) -> int:
    """Return the number of alternating rises and falls by more than `min_swing`."""
    count, direction, low, high = 0, 0, values[0], values[0]
    for value in values.tolist():
        low, high = min(low, value), max(high, value)
        if direction <= 0 and value - low > min_swing:
            count, direction, high = count + 1, 1, value
        elif direction >= 0 and high - value > min_swing:
            count, direction, low = count + 1, -1, value
    return count


def find_oscillating_series(problem: Problem) -> OscillatingSeries | None:
    """Return the series with the most swings, among those of experiments without a protocol or input, if any."""
    data, best = problem.measurements, None
    for rows in list_series_rows(data):
        if len(rows) < MIN_TIME_COUNT:
            continue
        experiment = problem.experiments[data.experiment[rows[0]]]
        starts = [period.start for period in experiment.periods if math.isfinite(period.start)]
        times, indices = np.unique(data.time[rows], return_inverse=True)
        if len(times) < MIN_TIME_COUNT or len(starts) != 1 or experiment.actions or experiment.inputs:
            continue
        values = np.bincount(indices, data.value[rows]) / np.bincount(indices)
        noise = np.median(np.abs(np.diff(values, 2))) / 1.65  # The SD, for normal noise on a smooth curve.
        smoothed = np.convolve(values, [0.25, 0.5, 0.25], "valid")
        count = count_swings(smoothed, max(_MIN_DATA_SWING * np.ptp(smoothed), _MIN_SWING_TO_NOISE * noise))
        is_smooth = np.diff(values).var() < values.var()  # The lag-1 autocorrelation exceeds 0.5.
        if is_smooth and count >= (best.swing_count + 1 if best else _MIN_SWING_COUNT):
            best = OscillatingSeries(int(rows[0]), starts[0], times - starts[0], values, count)
    return best


class OscillationScreen:
    """The search for oscillating points of one objective, in one thread. It requires an oscillating series."""

    def __init__(self, objective: Objective) -> None:
        series = find_oscillating_series(objective.problem)
        assert series is not None
        self._objective, self._series = objective, series
        self._unit_point = _compute_unit_point(objective)
        self.is_model_parameter = np.array([parameter.role == "model" for parameter in objective.problem.parameters])
        self._time_direction = compute_time_direction(objective, series)
        exponents = np.arange(-_MAX_SHIFT - _WINDOW_LENGTH, _MAX_SHIFT + 1)
        self.probe = _build_probe(objective, series, series.times[-1] * np.exp(_LOG_GRID_STEP * exponents))
        offsets = np.log(np.maximum(series.times / series.times[-1], 1e-300)) / _LOG_GRID_STEP
        offsets = np.maximum(np.round(offsets).astype(int) + _WINDOW_LENGTH, 0)
        self._grid_indices = np.arange(2 * _MAX_SHIFT + 1)[:, None] + offsets
        self._pattern = (series.values - series.values.mean()) / (series.values.std() * len(series.values))

    def find_start(
        self,
        centre: np.ndarray,
        elite: Sequence[np.ndarray],
        rng: np.random.Generator,
        stop: CancellationToken,
        max_operations: float,
    ) -> np.ndarray | None:
        """Return the first oscillating draw, improved by mutation, or None if `max_operations` give no such draw."""
        evaluation, units = self.probe.get_native_state().evaluation, self._objective.transform.units
        final_count, correlation, best, failure_count = evaluation.operation_count + max_operations, -math.inf, None, 0
        while failure_count < _MAX_FAILED_MUTATIONS and evaluation.operation_count < final_count and not stop.is_set():
            if best is None:
                x = self._draw_point(centre, rng)
                if elite and rng.random() < _CROSSOVER_FRACTION:
                    x = np.where(rng.random(len(x)) < 0.5, x, elite[int(rng.integers(len(elite)))])
            else:
                is_mutated = rng.random(len(best)) < rng.uniform(0.1, 0.6)
                x = best + is_mutated * units * rng.uniform(0.2, 1.5) * rng.standard_normal(len(best))
                failure_count += 1
            if (match := self._match_period(x)) and match[0] > correlation:
                failure_count = 0 if match[0] > correlation + _MIN_CORRELATION_INCREASE else failure_count
                correlation, best = match
        return None if best is None else np.where(self.is_model_parameter, best, self._unit_point)

    def _draw_point(self, centre: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a draw around `centre` or around 1. Feedback needs constants of similar size, and exponents near 1."""
        if rng.random() < _CENTRAL_FRACTION:
            return draw_start(self._objective, "central", centre, (), rng)
        return self._unit_point + rng.uniform(1, 3) * self._objective.transform.units * rng.standard_normal(len(centre))

    def _match_period(self, x: np.ndarray) -> tuple[float, np.ndarray] | None:
        """Return the highest correlation with the data over rescalings of time, and its point, if `x` oscillates."""
        x = np.clip(x, self._objective.lower, self._objective.upper)
        if (curve := self._simulate(x)) is None:  # A fast oscillator exceeds the step limit.
            x = x - _MAX_SHIFT * _LOG_GRID_STEP * self._time_direction
            if (curve := self._simulate(x)) is None:
                return None
        is_rising = curve[1:] > curve[:-1]
        extrema = np.flatnonzero(is_rising[1:] != is_rising[:-1]) + 1
        if len(extrema) < _MIN_SWING_COUNT:
            return None
        swings = np.abs(np.diff(curve[extrema]))
        swing_ends = extrema[1:][swings > _MIN_MODEL_SWING * np.abs(curve[extrema[1:]]) + 1e-3 * np.ptp(curve)]
        if len(swing_ends) < _MIN_SWING_COUNT:
            return None
        # A window with too few swings would correlate by its trend, and one with too many by aliasing.
        counts = np.searchsorted(swing_ends, self._grid_indices[:, -1])
        shifts = np.flatnonzero((counts >= _MIN_SWING_COUNT - 1) & (counts <= 2 * self._series.swing_count))
        if not len(shifts):
            return None
        windows = curve[self._grid_indices[shifts]]
        correlations = windows @ self._pattern / (windows.std(axis=1) + 1e-6 * np.abs(windows).max(axis=1) + 1e-300)
        x = x + (shifts[correlations.argmax()] - _MAX_SHIFT) * _LOG_GRID_STEP * self._time_direction
        return float(correlations.max()), x

    def _simulate(self, x: np.ndarray) -> np.ndarray | None:
        likelihood = self.probe.get_native_state()
        likelihood.evaluation.max_steps = _MAX_STEPS
        likelihood.evaluation.operation_count += _OVERHEAD_OPERATIONS
        if self.probe.value(x, _TOLERANCE) == math.inf:
            return None
        return likelihood.evaluation.memory[likelihood.rows.mean_slots]


def compute_time_direction(objective: Objective, series: OscillatingSeries) -> np.ndarray:
    """Return `d` such that the solution at `x + s * d` is that at `x` with time multiplied by `exp(s)`.

    It solves `dy/dx @ d = t * dy/dt` at several points, by least squares in case some rates are not estimated.
    """
    times = series.times[-1] * np.geomspace(1e-3, 1, _DIRECTION_TIME_COUNT)
    probe = _build_probe(objective, series, np.outer(np.exp([0, -_RELATIVE_TIME_STEP, _RELATIVE_TIME_STEP]), times))
    is_free = np.array([p.role == "model" for p in objective.problem.parameters]) & (objective.transform.signs != 0)
    rng, centre, blocks = np.random.default_rng(0), _compute_unit_point(objective), []
    probe.get_native_state().evaluation.max_steps = 10 * _MAX_STEPS
    for _ in range(_DIRECTION_POINT_COUNT):
        x = np.clip(centre + is_free * rng.standard_normal(len(centre)), objective.lower, objective.upper)
        if probe.value(x) < math.inf:
            prediction = probe.predict(x, jacobian=True)
            _, before, after = prediction.mean.reshape(3, -1)
            assert prediction.d_mean is not None
            block = np.column_stack(
                [prediction.d_mean[: len(times), is_free], (after - before) / 2 / _RELATIVE_TIME_STEP]
            )
            if 0 < (norm := np.linalg.norm(block)) < math.inf:
                blocks.append(block / norm)
    direction = np.zeros(len(is_free))
    if blocks:
        system = np.vstack(blocks)
        direction[is_free] = np.linalg.lstsq(system[:, :-1], system[:, -1], rcond=1e-4)[0]
    return direction


def _compute_unit_point(objective: Objective) -> np.ndarray:
    """Return the point whose log-scaled values are nearest to 1, and whose others are halfway between their bounds."""
    lower, upper = np.nan_to_num(objective.lower) / 2, np.nan_to_num(objective.upper) / 2
    midpoint = np.where(np.isfinite(objective.upper - objective.lower), lower + upper, objective.start)
    return np.where(objective.transform.signs != 0, np.clip(0.0, objective.lower, objective.upper), midpoint)


def _build_probe(objective: Objective, series: OscillatingSeries, times: np.ndarray) -> Objective:
    """Return an objective that predicts the series at `times`, without its offset and without constraints."""
    problem = objective.problem
    model, data = problem.model, problem.measurements.take(np.full(times.size, series.row))
    observable = problem.observables[data.observable[0]]
    terms = observable.formula.args if observable.formula.is_Add else [observable.formula]
    formula = sum((term for term in terms if set(model.list_reads([term])) & set(model.states)), ZERO)
    data = replace(
        data, time=series.start_time + times.ravel(), observable=0 * data.observable, censoring=0 * data.censoring
    )
    observable = replace(observable, formula=formula, noise=ONE, transformation="lin", distribution="normal")
    probe = replace(problem, observables=(observable,), measurements=data, constraints=(), formula_priors=())
    return Objective(probe, objective.engine)
