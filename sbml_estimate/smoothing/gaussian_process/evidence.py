"""Choose each series' kernel and noise level by marginal likelihood, for many series on one grid at once.

The model is `y ~ N(0, s^2 (K + ratio * diag(variances)))`, with `s^2` at its best value (Rasmussen and Williams 2006,
chapter 5). One eigendecomposition of each K scores every series at every ratio, as long as all have the same weights.
A series with other weights or with gaps starts from that choice, and a local search uses its exact likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

NOISE_RATIOS = np.geomspace(1e-12, 1e2, 29)
JITTER = 1e-12
GAP_VARIANCE = 1e12
NOISE_PRIOR = 1.0
"""A weak prior, proportional to the noise SD. Without it a short noisy series is sometimes fitted as noise-free."""
LATTICE_STEPS = np.array(
    [(0, 0, 0, 1), (0, 0, 0, 3), (0, 0, 1, 0), (0, 0, 1, -1), (0, 1, 0, 0), (0, 1, 1, 0), (1, 0, -1, 0), (1, 0, -2, 1)]
)
"""Steps in (family, warp, length, ratio). The diagonal ones follow the ridges of the likelihood."""


@dataclass(frozen=True, eq=False)
class SeriesBatch:
    """Centred and scaled series on one grid, with replicates averaged.

    Attributes:
        values: Shaped (series, times). A gap holds an interpolated value.
        variances: The relative noise variance of each value, `inf` in a gap.
        replicate_squares: Per series, the weighted sum of squares of replicates about their means.
        replicate_dof: Per series, the degrees of freedom of `replicate_squares`.
    """

    values: np.ndarray
    variances: np.ndarray
    replicate_squares: np.ndarray
    replicate_dof: np.ndarray

    def take(self, rows: np.ndarray) -> SeriesBatch:
        return SeriesBatch(
            self.values[rows], self.variances[rows], self.replicate_squares[rows], self.replicate_dof[rows]
        )

    @property
    def counts(self) -> np.ndarray:
        """The number of measurements in each series."""
        return np.isfinite(self.variances).sum(axis=1) + self.replicate_dof


def compute_noise_variances(variances: np.ndarray, ratio: np.ndarray | float) -> np.ndarray:
    """Return the noise terms of the diagonal of a covariance matrix of unit signal variance."""
    return np.where(np.isfinite(variances), ratio * variances + JITTER, GAP_VARIANCE)


def choose_hyperparameters(covariances: np.ndarray, samples: SeriesBatch) -> np.ndarray:
    """Return the best (family, warp, length, ratio) of each series, as indices of `covariances` and `NOISE_RATIOS`."""
    measured = np.isfinite(samples.variances)
    logs = np.log(samples.variances, where=measured, out=np.zeros(measured.shape))
    mean_variances = np.exp(logs.sum(axis=0) / np.maximum(measured.sum(axis=0), 1))
    choice = _choose_with_weights(covariances, samples, mean_variances)
    reweighted = np.flatnonzero(~np.isclose(samples.variances, mean_variances, rtol=0.05, atol=0).all(axis=1))
    choice[reweighted] = _search_lattice(covariances, samples.take(reweighted), choice[reweighted])
    return choice


def _choose_with_weights(covariances: np.ndarray, samples: SeriesBatch, variances: np.ndarray) -> np.ndarray:
    weights = variances**-0.5
    whitened, rows = samples.values * weights, np.arange(len(samples.values))
    replicate_squares, dof = samples.replicate_squares[:, None] / NOISE_RATIOS + 1e-300, samples.replicate_dof[:, None]
    by_ratio = (dof - NOISE_PRIOR) * np.log(NOISE_RATIOS)
    best, choice = np.full(len(rows), np.inf), np.zeros((len(rows), 4), int)
    spectra, bases = np.linalg.eigh(covariances * weights * weights[:, None])
    for kernel in np.ndindex(covariances.shape[:3]):
        spectrum = np.maximum(spectra[kernel], JITTER)[:, None] + NOISE_RATIOS
        squares = (whitened @ bases[kernel]) ** 2 @ (1 / spectrum) + replicate_squares
        deviance = (len(weights) + dof) * np.log(squares) + np.log(spectrum).sum(axis=0) + by_ratio
        ratio = deviance.argmin(axis=1)
        is_better = deviance[rows, ratio] < best
        best[is_better] = deviance[rows, ratio][is_better]
        choice[is_better, :3], choice[is_better, 3] = kernel, ratio[is_better]
    return choice


def _search_lattice(covariances: np.ndarray, samples: SeriesBatch, choice: np.ndarray) -> np.ndarray:
    shape = np.array([*covariances.shape[:3], len(NOISE_RATIOS)])
    best = compute_deviance(covariances, samples, choice)
    active = np.arange(len(choice))
    while len(active):
        previous = best[active]
        for step in (*LATTICE_STEPS, *-LATTICE_STEPS):
            trial = choice[active] + step
            is_inside = ((trial >= 0) & (trial < shape)).all(axis=1)
            rows, trial = active[is_inside], trial[is_inside]
            deviance = compute_deviance(covariances, samples.take(rows), trial)
            is_better = deviance < best[rows]
            choice[rows[is_better]], best[rows[is_better]] = trial[is_better], deviance[is_better]
        active = active[best[active] < previous - 0.5]
    return choice


def compute_noisy_covariances(covariances: np.ndarray, samples: SeriesBatch, choice: np.ndarray) -> np.ndarray:
    """Return the covariance of each series' samples, shaped (series, times, times)."""
    matrices = covariances[choice[:, 0], choice[:, 1], choice[:, 2]]
    diagonal = np.arange(matrices.shape[-1])
    matrices[:, diagonal, diagonal] += compute_noise_variances(samples.variances, NOISE_RATIOS[choice[:, 3:]])
    return matrices


def compute_deviance(covariances: np.ndarray, samples: SeriesBatch, choice: np.ndarray) -> np.ndarray:
    """Return twice the negative log posterior of each row of `choice`, up to a constant."""
    n = covariances.shape[-1]
    # NumPy has no batched triangular solve. With the values as an extra row, the factor's last row is that solution.
    bordered = np.full((len(choice), n + 1, n + 1), 1e300)
    bordered[:, :n, :n] = compute_noisy_covariances(covariances, samples, choice)
    bordered[:, n, :n] = samples.values
    factor = np.linalg.cholesky(bordered)
    ratio = NOISE_RATIOS[choice[:, 3]]
    squares = (factor[:, n, :n] ** 2).sum(axis=1) + samples.replicate_squares / ratio + 1e-300
    log_determinant = 2 * np.log(np.diagonal(factor, axis1=1, axis2=2)[:, :n]).sum(axis=1)
    return samples.counts * np.log(squares) + log_determinant + (samples.replicate_dof - NOISE_PRIOR) * np.log(ratio)
