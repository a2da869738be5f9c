"""The smoothed series of a decomposed problem, and the curves that subsystems take as inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline, PPoly
from symengine import Symbol

from sbml_estimate.model.model import list_symbols
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.decomposition.cuts import MeasurementIndex, TimeSeries
from sbml_estimate.problem.decomposition.fixed_values import evaluate_if_known
from sbml_estimate.problem.decomposition.split import Decomposition
from sbml_estimate.smoothing.gaussian_process.regression import NoisySeries, compute_means, smooth_series

Key = tuple[int, int]
"""(experiment index, observable index)."""

MAX_REFINED_SAMPLES = 100
"""With this many sample times or more, no knots are inserted at their midpoints."""
EARLY_KNOT_FRACTIONS = np.array([1 / 8, 1 / 4, 3 / 4])
"""Extra knots, as fractions of each segment's first interval, where change is fastest."""
FLOOR = 1e-3
"""The lower bound of a positive curve, in noise SDs."""


class SmoothedData:
    """A Gaussian process for each series that a subsystem is fitted to or takes as an input.

    Args:
        kernel: A scikit-learn kernel or its description, or None for the built-in families.

    Attributes:
        processes: By experiment and observable.
        noise: For each row of the measurements, the SD that its Gaussian process estimated, or NaN if it has none.
        knots: For each input, the times that its curve is built on. One that occurs twice is a jump or a kink.
    """

    def __init__(self, decomposition: Decomposition, kernel: Any = None) -> None:
        data_index = self._data_index = decomposition.data_index
        specs = [subsystem.spec for subsystem in decomposition.subsystems]
        inputs = {(i, observable): None for spec in specs for i in spec.experiments for observable in spec.inputs}
        scored = {(series.experiment, series.observable): None for spec in specs for series in spec.time_series}
        time_series = {
            key: data_index.time_series[key]
            for key in scored | inputs
            if not data_index.time_series[key].rejection_reason
        }
        weights = {key: _compute_relative_sds(data_index, series) for key, series in time_series.items()}
        samples = [_build_noisy_series(data_index, series, weights[key]) for key, series in time_series.items()]
        self.processes = dict(zip(time_series, smooth_series(samples, kernel), strict=True))
        self.noise = np.full(len(data_index.problem.measurements), np.nan)
        for key, series in time_series.items():
            self.noise[series.smoothable_rows] = self.processes[key].noise * weights[key]
        self._grids: dict[tuple, np.ndarray] = {}
        self.knots = {key: self._build_knots(key) for key in inputs}
        means = compute_means([self.processes[key] for key in inputs], [self.get_knot_times(key) for key in inputs])
        self._means = dict(zip(inputs, means, strict=True))

    def get_knot_times(self, key: Key) -> np.ndarray:
        """Return the evaluation times for `build_splines`: the knots, with the first of two equal ones shifted left."""
        knots = self.knots[key]
        return knots - 1e-9 * (knots[-1] - knots[0]) * np.append(knots[1:] == knots[:-1], False)

    def build_mean_curves(self) -> dict[Key, PPoly]:
        """Return the posterior mean curve of each input."""
        return self.build_splines(self._means)

    def draw_curves(self, keys: Iterable[Key], count: int, rng: np.random.Generator) -> list[dict[Key, PPoly]]:
        """Return `count` (even) posterior draws of the curves of `keys`, in antithetic pairs: their mean is exact."""
        drawn = {key: self.processes[key].draw_values(self.get_knot_times(key), count // 2, rng) for key in keys}
        paired = {key: np.concatenate([values, 2 * self._means[key] - values]) for key, values in drawn.items()}
        return [self.build_splines({key: values[draw] for key, values in paired.items()}) for draw in range(count)]

    def build_splines(self, values: Mapping[Key, np.ndarray]) -> dict[Key, PPoly]:
        """Return cubic splines through `values` at the knot times. A series positive up to noise stays positive."""
        by_grid = defaultdict(list)
        for key in values:
            by_grid[id(self.knots[key])].append(key)
        curves: dict[Key, PPoly] = {}
        for keys in by_grid.values():
            knots, floors = self.knots[keys[0]], np.array([self._compute_floor(key) for key in keys])
            coefficients = _compute_cubics(knots, np.array([values[key] for key in keys]), floors[:, None])
            curves |= {key: PPoly.construct_fast(row, knots) for key, row in zip(keys, coefficients, strict=True)}
        return curves

    def compute_smoothed_values(self) -> np.ndarray:
        """Return the measured values, each replaced by its Gaussian process's mean if it has one."""
        measurements = self._data_index.problem.measurements
        values = measurements.value.copy()
        for key, process in self.processes.items():
            rows = self._data_index.time_series[key].smoothable_rows
            values[rows] = process.mean(measurements.time[rows])
        return values

    def _compute_floor(self, key: Key) -> float:
        noise, rows = self.processes[key].noise, self._data_index.time_series[key].smoothable_rows
        is_signed = (self._data_index.problem.measurements.value[rows] < -5 * self.noise[rows]).any()
        return -np.inf if is_signed else FLOOR * noise

    def _build_knots(self, key: Key) -> np.ndarray:
        (start, end), samples = self._data_index.spans[key[0]], self.processes[key].times
        breaks = [time for times in self._data_index.time_series[key].breaks for time in times if start < time < end]
        edges = (start, *sorted(breaks), end)
        if (shape := (edges, samples.tobytes())) not in self._grids:
            segments = [_build_segment_knots(samples, *ends) for ends in pairwise(edges)]
            self._grids[shape] = np.concatenate(segments)
        return self._grids[shape]


def _build_segment_knots(samples: np.ndarray, start: float, end: float) -> np.ndarray:
    margin = 1e-6 * (end - start)
    knots = np.array([start, *samples[(samples > start + margin) & (samples < end - margin)], end])
    midpoints = (knots[1:] + knots[:-1]) / 2 if len(samples) < MAX_REFINED_SAMPLES else []
    return np.unique([*knots, *midpoints, *(start + EARLY_KNOT_FRACTIONS * (knots[1] - start))])


def _compute_cubics(knots: np.ndarray, values: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return spline coefficients, shaped (series, 4, intervals), for `values` shaped (series, knots)."""
    values, widths = np.maximum(values, floors), np.diff(knots)
    slopes = np.empty_like(values)
    for segment in np.split(np.arange(len(knots)), np.flatnonzero(widths == 0) + 1):
        slopes[:, segment] = CubicSpline(knots[segment], values[:, segment], axis=1)(knots[segment], 1)
    # A cubic stays above the floor if its Bernstein coefficients do, and that limits the slopes at its ends.
    inverse = np.divide(1.0, widths, out=np.zeros(len(widths)), where=widths > 0)
    headroom, slack = 3 * (values - floors), np.where(widths > 0, 0.0, np.inf)
    with np.errstate(invalid="ignore"):
        slopes[:, :-1] = np.fmax(slopes[:, :-1], -headroom[:, :-1] * inverse - slack)
        slopes[:, 1:] = np.fmin(slopes[:, 1:], headroom[:, 1:] * inverse + slack)
    secants, left, right = np.diff(values) * inverse, slopes[:, :-1], slopes[:, 1:]
    cubic, square = (left + right - 2 * secants) * inverse**2, (3 * secants - 2 * left - right) * inverse
    return np.stack([cubic, square, left, values[:, :-1]], axis=1)


def _compute_relative_sds(data_index: MeasurementIndex, series: TimeSeries) -> np.ndarray:
    """Return the SDs of the samples of `series` relative to their median, or ones if the problem states none."""
    measurements, observable = data_index.problem.measurements, data_index.problem.observables[series.observable]
    rows, sd = series.smoothable_rows, np.ones(len(series.smoothable_rows))
    noise_indices = [
        observable.placeholders.index(id_) for id_ in list_symbols(observable.noise) if id_ in observable.placeholders
    ]
    if len(noise_indices) == 1:
        overrides = [row[noise_indices[0]] for row in measurements.overrides[rows]]
        sd = np.array(overrides) if all(isinstance(value, float) and value > 0 for value in overrides) else sd
    if observable.transformation != "lin":
        sd = sd * measurements.value[rows]
    return sd / np.sort(sd)[len(sd) // 2]


def _build_noisy_series(data_index: MeasurementIndex, series: TimeSeries, sd: np.ndarray) -> NoisySeries:
    """Return the samples of `series`, with its exact initial value if that is independent of the estimates."""
    measurements, rows = data_index.problem.measurements, series.smoothable_rows
    times, values = measurements.time[rows], measurements.value[rows]
    start, initial_value = data_index.spans[series.experiment][0], _evaluate_initial_value(data_index, series)
    if initial_value is not None and start not in series.breaks.jumps:
        times, values, sd = np.append(start, times), np.append(initial_value, values), np.append(0.0, sd)
    return NoisySeries(times, values, sd, *series.breaks)


def _evaluate_initial_value(data_index: MeasurementIndex, series: TimeSeries) -> float | None:
    if data_index.has_preequilibration(series.experiment):
        return None
    observable, row = data_index.problem.observables[series.observable], series.smoothable_rows[0]
    formula = data_index.problem.model.inline_rules(observable.formula)
    if not formula.is_Symbol:
        overrides = zip(observable.placeholders, data_index.problem.measurements.overrides[row], strict=True)
        formula = formula.xreplace({Symbol(id_): make_number(v) if isinstance(v, float) else v for id_, v in overrides})
    return evaluate_if_known(formula, data_index.fixed.get_start_values(series.experiment))
