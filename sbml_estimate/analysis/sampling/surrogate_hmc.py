"""Hamiltonian Monte Carlo on a surrogate density, compiled so that a step takes microseconds."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sbml_estimate.analysis.sampling.pymc_internals import advance_position
from sbml_estimate.engine.jit import jit

_MAX_ENERGY_ERROR = 100.0
_MIN_STEP_FRACTION = 0.15
"""Step sizes are log-uniform from this fraction of `step_size`, since the curvature varies along a ridge."""
MEAN_STEP_FACTOR = (1 - 1 / _MIN_STEP_FRACTION) / math.log(_MIN_STEP_FRACTION)
"""The mean number of steps over `step_count`. A trajectory with smaller steps takes more of them."""


@dataclass(frozen=True, eq=False)
class Surrogate:
    """An approximation of minus the log density: `outputs[0] + |outputs[1:]|^2 / 2`, for the outputs of a network.

    Attributes:
        input_weights: From `[x, 1]` to the softplus units, shaped (units, parameters + 1).
        output_weights: From `[units, x, 1]` to the outputs, shaped (units + parameters + 1, outputs).
    """

    input_weights: np.ndarray
    output_weights: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def compute_potential(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the log density and its gradient."""
        gradient = np.empty(len(x))
        return _compute_potential(self.input_weights, self.output_weights, x, gradient, self._allocate()), gradient

    def run_trajectories(
        self, x: np.ndarray, kernel: HmcKernel, count: int, rng: np.random.Generator, temperature: float = 1.0
    ) -> tuple[np.ndarray, float]:
        """Return the point after `count` trajectories from `x`, and the accepted fraction.

        Each trajectory is reversible and their settings are independent and identically distributed, so the whole
        move is reversible with respect to the surrogate density at `temperature`.
        """
        x, momenta = x.copy(), rng.standard_normal((count, len(x)))
        fractions = _MIN_STEP_FRACTION ** rng.random(count)
        step_sizes = kernel.step_size * temperature**0.5 * fractions
        step_counts = np.ceil(kernel.step_count * rng.uniform(0.5, 1.5, count) / fractions).astype(np.int64)
        network = self.input_weights, self.output_weights, self.lower, self.upper
        settings = momenta, step_sizes, step_counts, rng.standard_exponential(count), 1 / temperature
        scratch = np.empty((3, len(x))), self._allocate()
        return x, _run_trajectories(*network, np.ascontiguousarray(kernel.root), x, *settings, *scratch) / count

    def _allocate(self) -> np.ndarray:
        return np.empty((2, max(self.output_weights.shape)))


@dataclass(frozen=True, eq=False)
class HmcKernel:
    """A square root of the covariance that scales the moves, the maximum step size, and the step count at that size."""

    root: np.ndarray
    step_size: float
    step_count: int


@jit
def _compute_potential(
    input_weights: np.ndarray, output_weights: np.ndarray, x: np.ndarray, gradient: np.ndarray, scratch: np.ndarray
) -> float:
    size, unit_count, output_count = len(x), len(input_weights), output_weights.shape[1]
    outputs, slopes = scratch[0], scratch[1]
    for k in range(output_count):
        outputs[k] = output_weights[unit_count + size, k]
    for h in range(unit_count + size):
        if h < unit_count:
            activation = input_weights[h, size]
            for j in range(size):
                activation += input_weights[h, j] * x[j]
            exponential = math.exp(-abs(activation))
            feature = max(activation, 0.0) + math.log(1 + exponential)
            slopes[h] = (1.0 if activation > 0 else exponential) / (1 + exponential)
        else:
            feature = x[h - unit_count]
        for k in range(output_count):
            outputs[k] += feature * output_weights[h, k]
    potential, outputs[0] = outputs[0], 1.0
    for k in range(1, output_count):
        potential += 0.5 * outputs[k] ** 2
    for h in range(unit_count + size - 1, -1, -1):
        cotangent = 0.0
        for k in range(output_count):
            cotangent += output_weights[h, k] * outputs[k]
        if h < unit_count:
            cotangent *= slopes[h]
            for j in range(size):
                gradient[j] += cotangent * input_weights[h, j]
        else:
            gradient[h - unit_count] = cotangent
    return float(potential)


@jit
def _run_trajectories(
    input_weights: np.ndarray,
    output_weights: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    root: np.ndarray,
    x: np.ndarray,
    momenta: np.ndarray,
    step_sizes: np.ndarray,
    step_counts: np.ndarray,
    thresholds: np.ndarray,
    beta: float,
    vectors: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Advance `x` in place. Accept a trajectory if its energy error is below its threshold, and return their count."""
    size, accepted_count, position, gradient = len(x), 0, vectors[0], vectors[1]
    for index in range(len(momenta)):
        p, step_size, initial_energy, error = momenta[index], step_sizes[index], 0.0, 0.0
        for j in range(size):
            position[j] = x[j]
        for step in range(step_counts[index] + 1):
            if step and not advance_position(position, p, root, step_size, lower, upper, position):
                error = math.inf
                break
            energy = beta * _compute_potential(input_weights, output_weights, position, gradient, scratch)
            for j in range(size):
                kick = 0.0
                for i in range(size):
                    kick -= 0.5 * step_size * beta * gradient[i] * root[i, j]
                p[j] += kick if step else 0.0
                energy += 0.5 * p[j] ** 2
                p[j] += kick
            initial_energy = initial_energy if step else energy
            error = energy - initial_energy
            if not abs(error) < _MAX_ENERGY_ERROR:
                error = math.inf
                break
        if error < thresholds[index]:
            accepted_count += 1
            for j in range(size):
                x[j] = position[j]
    return accepted_count
