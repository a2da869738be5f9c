"""Gaussian-process smoothing of many time series at once, with the noise level estimated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sbml_estimate.errors import InputError
from sbml_estimate.smoothing.gaussian_process.evidence import (
    NOISE_RATIOS,
    SeriesBatch,
    choose_hyperparameters,
    compute_noise_variances,
    compute_noisy_covariances,
)
from sbml_estimate.smoothing.gaussian_process.kernels import Kernel, KernelLattice
from sbml_estimate.smoothing.gaussian_process.user_kernels import UserKernel, build_kernel, fit_user_kernel

MAX_TIME_COUNT = 160
"""A longer series is averaged in this many bins, because the cost grows with the cube of its length."""
BATCH_ENTRIES = 500_000
"""The number of matrix entries per batch of factorisations, chosen to fit in the processor's cache."""


@dataclass(frozen=True, eq=False)
class NoisySeries:
    """Noisy samples of one curve, in any order and with replicates. A NaN value is a gap.

    Attributes:
        sd: Weights only: their ratios count, and the noise level itself is estimated. Zero marks an exact value.
        jumps: Times at which the value may jump. A sample at such a time is taken after the jump.
        kinks: Times at which only the slope may.
    """

    times: np.ndarray
    values: np.ndarray
    sd: np.ndarray | None = None
    jumps: tuple[float, ...] = ()
    kinks: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The posterior of one series' noise-free curve.

    Attributes:
        noise: The estimated standard deviation of a sample of median weight.
        times: The sample times.
        level: The prior mean.
        amplitude: The prior standard deviation.
        coefficients: The mean is `level + kernel(t, times) @ coefficients`.
        nugget: The noise variance at each of `times`, in units of `amplitude` squared.
    """

    noise: float
    kernel: Kernel | UserKernel
    times: np.ndarray
    level: float
    amplitude: float
    coefficients: np.ndarray
    nugget: np.ndarray

    def mean(self, times: ArrayLike) -> np.ndarray:
        """Return the posterior mean at `times`."""
        return self.level + self.kernel(_to_vector(times), self.times) @ self.coefficients

    def slope(self, times: ArrayLike) -> np.ndarray:
        """Return the time derivative of the posterior mean at `times`."""
        return self.kernel.compute_slope(_to_vector(times), self.times) @ self.coefficients

    def covariance(self, times: ArrayLike) -> np.ndarray:
        """Return the posterior covariance of the noise-free curve, shaped (times, times)."""
        times = _to_vector(times)
        factor = np.linalg.cholesky(self.kernel(self.times, self.times) + np.diag(self.nugget))
        explained = np.linalg.solve(factor, self.kernel(self.times, times))
        return self.amplitude**2 * (self.kernel(times, times) - explained.T @ explained)

    def sd(self, times: ArrayLike) -> np.ndarray:
        """Return the posterior standard deviation of the noise-free curve at `times`."""
        return np.sqrt(np.maximum(np.diag(self.covariance(times)), 0.0))

    def draw_values(self, times: ArrayLike, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return posterior draws at `times`, shaped (count, times)."""
        covariance = self.covariance(times)
        return rng.multivariate_normal(self.mean(times), covariance, count, check_valid="ignore", method="eigh")


def smooth_series(series: Sequence[NoisySeries], kernel: Any = None) -> list[GaussianProcess]:
    """Return a Gaussian process for each of `series`. Series on the same times share their factorisations.

    `kernel` is a scikit-learn kernel or its description, to use in place of the built-in families.
    """
    kernel = None if kernel is None else build_kernel(kernel)
    series = [_drop_gaps(item) for item in series]
    fitted: dict[int, GaussianProcess] = {}
    for grid, members in _group_by_grid(series):
        fitted.update(zip(members, _smooth_on_grid(grid, [series[i] for i in members], kernel), strict=True))
    return [fitted[i] for i in range(len(series))]


def compute_means(processes: Sequence[GaussianProcess], times: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each process's mean at its `times`. Processes with the same kernel and times share one kernel matrix."""
    groups = defaultdict(list)
    for index, process in enumerate(processes):
        groups[process.kernel, process.times.tobytes(), times[index].tobytes()].append(index)
    means: dict[int, np.ndarray] = {}
    for (kernel, *_), indices in groups.items():
        matrix = kernel(times[indices[0]], processes[indices[0]].times)
        means |= {index: processes[index].level + matrix @ processes[index].coefficients for index in indices}
    return [means[index] for index in range(len(processes))]


def _to_vector(times: ArrayLike) -> np.ndarray:
    return np.atleast_1d(np.asarray(times, float))


def _drop_gaps(series: NoisySeries) -> NoisySeries:
    times, values = _to_vector(series.times), _to_vector(series.values)
    is_finite = np.isfinite(times) & np.isfinite(values)
    if not is_finite.any() or np.ptp(times[is_finite]) == 0:
        raise InputError("A series needs values at two or more times to be smoothed. Measure it at more times.")
    sd = None if series.sd is None else _to_vector(series.sd)[is_finite]
    return NoisySeries(
        times[is_finite], values[is_finite], sd, tuple(sorted(series.jumps)), tuple(sorted(series.kinks))
    )


def _group_by_grid(series: Sequence[NoisySeries]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yield each grid and the indices of its series. A series that lacks a few inner points joins the longer grid."""
    families: dict[tuple, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
    for i, item in enumerate(series):
        grid = np.unique(item.times)
        families[grid[0], grid[-1], item.jumps, item.kinks][grid.tobytes()].append(i)
    for family in families.values():
        union = np.unique(np.frombuffer(b"".join(family)))
        joined = []
        for key, members in family.items():
            if len(grid := np.frombuffer(key)) >= 0.6 * len(union):
                joined += members
            else:
                yield grid, members
        if joined:
            yield union, joined


def _smooth_on_grid(grid: np.ndarray, series: Sequence[NoisySeries], kernel: Any) -> Iterator[GaussianProcess]:
    jumps, kinks = series[0].jumps, series[0].kinks
    breaks = np.unique([time for time in (*jumps, *kinks) if grid[0] < time <= grid[-1]])
    edges = np.concatenate([grid[:1], breaks, grid[-1:]])
    bins = _assign_bins(grid, breaks)
    times = np.bincount(bins, grid) / np.bincount(bins)
    lattice = KernelLattice(times, edges, np.isin(edges[:-1], jumps)) if kernel is None else None
    size = max(BATCH_ENTRIES // len(times) ** 2, 64) if lattice else 1
    for first in range(0, len(series), size):
        summaries = [_summarize_series(item, grid, bins) for item in series[first : first + size]]
        levels, scales, *columns = map(np.array, zip(*summaries, strict=True))
        samples = SeriesBatch(*columns)
        if lattice:
            yield from _fit_processes(lattice.covariances, lattice.get_kernel, times, samples, levels, scales)
        else:
            yield from _fit_with_user_kernel(kernel, np.array(jumps), times, samples, levels, scales)


def _assign_bins(grid: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """Return the bin index of each time. No bin spans a break, and the first times, with fast change, are unbinned."""
    if len(grid) <= MAX_TIME_COUNT:
        return np.arange(len(grid))
    is_bin_start = np.zeros(len(grid), bool)
    is_bin_start[np.linspace(0, len(grid) - 1, MAX_TIME_COUNT).astype(int)] = True
    is_bin_start[:8] = is_bin_start[np.searchsorted(grid, breaks)] = True
    return np.cumsum(is_bin_start) - 1


def _summarize_series(series: NoisySeries, grid: np.ndarray, bins: np.ndarray) -> tuple:
    """Return the mean and scale of `series`, then its row of each field of `SeriesBatch`."""
    level = series.values.mean()
    scale = np.abs(series.values - level).max() or 1.0
    values, weights = (series.values - level) / scale, _compute_weights(series)
    bin_of, size = bins[np.searchsorted(grid, series.times)], bins[-1] + 1
    total = np.bincount(bin_of, weights, size)
    measured = np.flatnonzero(total)
    means = np.interp(
        np.arange(size), measured, np.bincount(bin_of, weights * values, size)[measured] / total[measured]
    )
    variances = np.divide(1.0, total, out=np.full(size, np.inf), where=total > 0)
    if size < len(grid):  # the variance within a bin includes the curve's change as well as noise
        return level, scale, means, variances, 0.0, 0
    return level, scale, means, variances, weights @ (values - means[bin_of]) ** 2, len(values) - len(measured)


def _compute_weights(series: NoisySeries) -> np.ndarray:
    """Return inverse variances with a median of 1. A missing SD counts as the median."""
    if series.sd is None or not (usable := np.sort(series.sd[(series.sd > 0) & np.isfinite(series.sd)])).size:
        return np.ones(len(series.values))
    relative = series.sd / usable[len(usable) // 2]
    return np.where(np.isnan(relative), 1.0, relative).clip(1e-2, 1e3) ** -2


def _fit_with_user_kernel(
    kernel: Any, jumps: np.ndarray, times: np.ndarray, samples: SeriesBatch, levels: np.ndarray, scales: np.ndarray
) -> Iterator[GaussianProcess]:
    fitted = fit_user_kernel(kernel, times, jumps, samples)
    return _fit_processes(fitted(times, times)[None, None, None], lambda *_: fitted, times, samples, levels, scales)


def _fit_processes(
    covariances: np.ndarray,
    get_kernel: Callable[[int, int, int], Kernel | UserKernel],
    times: np.ndarray,
    samples: SeriesBatch,
    levels: np.ndarray,
    scales: np.ndarray,
) -> Iterator[GaussianProcess]:
    choice = choose_hyperparameters(covariances, samples)
    ratios = NOISE_RATIOS[choice[:, 3]]
    solved = np.linalg.solve(compute_noisy_covariances(covariances, samples, choice), samples.values[..., None])[..., 0]
    squares = np.maximum((solved * samples.values).sum(axis=1), 0.0) + samples.replicate_squares / ratios
    amplitudes = scales * np.sqrt(squares / samples.counts)
    nuggets = compute_noise_variances(samples.variances, ratios[:, None])
    for i, (family, warp, length, _) in enumerate(choice):
        noise = float(amplitudes[i] * np.sqrt(ratios[i]))
        kernel = get_kernel(family, warp, length)
        yield GaussianProcess(noise, kernel, times, levels[i], amplitudes[i], scales[i] * solved[i], nuggets[i])
