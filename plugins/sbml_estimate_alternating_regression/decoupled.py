"""Equations that are integrated one at a time, each against the current curves of the other variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from sbml_estimate_alternating_regression import kalman_filter
from sbml_estimate_alternating_regression.equation import Pattern, SSystemEquation
from sbml_estimate_alternating_regression.kalman_filter import NODES, FilterData
from sbml_estimate_alternating_regression.regression import SlopeEquation
from sbml_estimate_alternating_regression.series import LogSeries
from sbml_estimate_alternating_regression.slopes import SlopeMethod, compute_curves_and_slopes

_DOMINANT_DRIFT = 1e6
"""The ratio of process to measurement noise at which the filter restarts at every sample."""
_EXTREME_DRIFTS = [(0.0, 0), *((_DOMINANT_DRIFT, power) for power in range(4))]
_MIXED_DRIFTS = [(size, power) for size in (0.03, 0.3, 3.0) for power in (0, 2)]
"""Process noises: the size beside measurement noise, and the power of the curves' activity that it grows with."""
_DRIFT_PENALTY = 12.0
"""The decrease in deviance that process noise must achieve, since it can mask a missing regulator."""
_MIN_STEP_COUNT = 200
"""A grid with fewer steps is refined, since few samples discriminate structures only at high accuracy."""


class LogCurves:
    """All variables' logarithms at the nodes of fixed integration steps, which end on the samples.

    Attributes:
        logs: As in `FilterData`. Fitted equations update them.
        smoothed_logs: Their initial values, which depend on no equation.
        times: The times of the nodes, shaped (n_steps, 3).
        row_steps: The step that ends at each row of the series.
        activity: For each step, how much the curves move between the samples around it. Their errors grow with it.
        resolution: As in `FilterData`.
    """

    def __init__(self, series: LogSeries, method: SlopeMethod) -> None:
        self.series = series
        refinement = int(np.clip(_MIN_STEP_COUNT // (2 * len(series.time)), 1, 6))
        self.resolution = 1e-5 / refinement**2.5
        parts = [
            self._build_steps(series.time[rows], series.logs[rows], method, refinement) for rows in series.row_slices
        ]
        self.lengths, self.times, logs, counts, changes = (np.concatenate(part) for part in zip(*parts, strict=True))
        self.logs = np.concatenate([np.ones((len(logs), 3, 1)), logs], axis=2) - series.centre
        self.smoothed_logs = self.logs.copy()
        self.row_steps = np.cumsum(counts) - 1
        self.fractions = np.repeat(1 / counts, counts)
        changes = changes + 0.02 * changes.mean() + 1e-12
        self.activity = np.repeat(changes / np.exp(np.log(changes[self.lengths[self.row_steps] > 0]).mean()), counts)

    @staticmethod
    def _build_steps(
        times: np.ndarray, logs: np.ndarray, method: SlopeMethod, refinement: int
    ) -> tuple[np.ndarray, ...]:
        changes = np.abs(np.diff(compute_curves_and_slopes(times, logs, times, method)[0], axis=0))
        counts = np.clip(np.ceil(changes.max(axis=1) / 0.15), 1, 8).astype(np.int64)
        counts[:1] += 3
        counts *= refinement
        edges = [times[:1], times[:1]]
        for k, count in enumerate(counts):
            # The fastest transients follow the start, so the first steps are the shortest.
            fractions = (np.arange(1, count + 1) / count) ** (2 if k == 0 else 1)
            edges.append(times[k + 1] - (1 - fractions) * (times[k + 1] - times[k]))
        grid = np.concatenate(edges)
        lengths = np.diff(grid)
        nodes = grid[1:, None] - lengths[:, None] * (1 - NODES)
        curves = compute_curves_and_slopes(times, logs, nodes.ravel(), method)[0].reshape(len(nodes), 3, -1)
        return lengths, nodes, curves, np.append(1, counts), np.append(0.0, np.sqrt((changes**2).mean(axis=1)))


class IntegratedEquation(SSystemEquation):
    """An equation scored on its samples by integration, with start values from a regression on slopes.

    Attributes:
        restarts: Whether errors of the model or of the curves outweigh those of the samples.
    """

    def __init__(self, curves: LogCurves, regression: SlopeEquation) -> None:
        series, index = curves.series, regression.index
        super().__init__(series, index, regression.constraints)
        self.curves, self.regression, self.restarts = curves, regression, False
        samples, noise = np.full((2, len(curves.lengths)), np.nan)
        samples[curves.row_steps] = series.logs[:, index] - self.centre[index + 1]
        noise[curves.row_steps] = series.variances[:, index]
        drift, trace = curves.fractions.copy(), np.zeros((len(samples), 6))
        self.filter_data = FilterData(
            curves.logs, index + 1, curves.lengths, samples, noise, drift, self.prior, curves.resolution, trace
        )
        self.count = int(np.isfinite(samples).sum()) - len(series.experiments)

    def copy(self) -> Self:
        equation = super().copy()
        equation.filter_data = self.filter_data._replace(trace=np.zeros_like(self.filter_data.trace))
        return equation

    def with_regressors(self, extend: Callable[[np.ndarray], np.ndarray]) -> Self:
        equation, logs = self.copy(), np.ascontiguousarray(extend(self.filter_data.logs))
        equation.filter_data = equation.filter_data._replace(logs=logs, prior=np.zeros((2, 2 * logs.shape[2])))
        return equation

    def with_smoothed_curves(self) -> Self:
        """Return a copy that reads the smoother's curves, not those of the fitted equations."""
        equation = self.copy()
        equation.filter_data = equation.filter_data._replace(logs=self.curves.smoothed_logs)
        return equation

    def get_starts(self, pattern: Pattern) -> list[np.ndarray]:
        return [self.prior[0], *self.regression.get_starts(pattern)]

    def fit_coefficients(self, pattern: Pattern, start: np.ndarray, max_iterations: int) -> tuple[float, np.ndarray]:
        return self._fit_filter(self.filter_data, pattern, start, max_iterations)

    def _fit_filter(
        self, data: FilterData, pattern: Pattern, start: np.ndarray, max_iterations: int
    ) -> tuple[float, np.ndarray]:
        theta, bounds = self.project_coefficients(pattern, start), self.constraints
        return kalman_filter.fit_filter(
            data, theta, np.array(pattern), bounds.lower, bounds.upper, max_iterations
        ), theta

    def linearize(self, theta: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        negative_gradient, hessian = np.empty(len(free)), np.empty((len(free), len(free)))
        value = kalman_filter.compute_deviance(self.filter_data, theta, free, negative_gradient, hessian)
        return value, negative_gradient, hessian + np.tril(hessian, -1).T

    def select_process_noise(self, pattern: Pattern, theta: np.ndarray, mixed: bool) -> None:
        """Set the most likely process noise: zero or dominant, or with `mixed` also intermediate."""
        best_deviance = np.inf
        for size, power in _EXTREME_DRIFTS + _MIXED_DRIFTS * mixed:
            data = self.filter_data._replace(drift=size * self.curves.fractions * self.curves.activity**power)
            value = self._fit_filter(data, pattern, theta, 3)[0] + _DRIFT_PENALTY * (size > 0)
            if value < best_deviance:
                best_deviance, self.filter_data, self.restarts = value, data, size > 1

    def compute_misfit(self, pattern: Pattern, theta: np.ndarray) -> float:
        """Return the RMS relative error of the one-step predictions, or inf if the integration fails."""
        self.filter_data.trace[:] = 0.0
        if not np.isfinite(self.fit_coefficients(pattern, theta, 1)[0]):
            return np.inf
        scored = self.filter_data.trace[:, 5] > 0
        errors = (self.filter_data.samples - self.filter_data.trace[:, 2])[scored]
        noise = self.filter_data.noise[scored]
        return float(np.sqrt(np.average(errors**2, weights=1 / noise.clip(1.0))))

    def compute_curve(self, pattern: Pattern, theta: np.ndarray) -> np.ndarray:
        """Return the centred log solution, shaped (n_steps, 3), corrected to interpolate the smoothed samples."""
        data, times = self.filter_data, self.curves.times
        curve = data.logs[:, :, data.equation_column].copy()
        data.trace[:] = 0.0
        if not np.isfinite(self.fit_coefficients(pattern, theta, 1)[0]):
            return curve
        smooth = kalman_filter.smooth_samples(data)
        restarted = data._replace(samples=smooth, noise=np.zeros_like(smooth), drift=np.ones_like(smooth))
        if not np.isfinite(self._fit_filter(restarted, pattern, theta, 1)[0]):
            return curve
        sample_steps = np.flatnonzero(np.isfinite(smooth))
        steps = np.arange(sample_steps[0] + 1, sample_steps[-1] + 1)
        after = np.searchsorted(sample_steps, steps)
        before, after = sample_steps[after - 1], sample_steps[after]
        experiment = np.cumsum(data.lengths == 0)
        steps, before, after = (part[experiment[before] == experiment[after]] for part in (steps, before, after))
        fraction = (times[steps] - times[before, 2:]) / (times[after, 2:] - times[before, 2:])
        curve[steps] = data.trace[steps, :3] + fraction * (smooth[after] - data.trace[after, 2])[:, None]
        curve[sample_steps, 2] = smooth[sample_steps]
        return curve
