"""Gauss-Newton steps by conjugate gradients, for problems whose Jacobian would not fit in memory."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.problem.objective import Objective

Operator = Callable[[np.ndarray], np.ndarray]

_MAX_PRODUCTS = 60
_MAX_UPDATES = 8
_DECREASE_WINDOW, _MIN_DECREASE_FRACTION = 5, 0.15
"""A solve ends once this many iterations add less than this fraction to the predicted decrease."""


class _UpdatedPreconditioner:
    """An approximate inverse, made exact on the directions of earlier solves (Morales and Nocedal 2000)."""

    def __init__(self, initial: Operator) -> None:
        self._initial = initial
        self._updates: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MAX_UPDATES)

    def add_update(self, directions: np.ndarray, products: np.ndarray) -> None:
        """Add one block BFGS update, from `directions` and their `products` with the matrix, both as rows."""
        values, vectors = np.linalg.eigh(directions @ products.T)
        is_independent = values > 1e-8 * values[-1]
        basis = (vectors[:, is_independent] / np.sqrt(values[is_independent])).T
        self._updates.append((basis @ directions, basis @ products))

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        coefficients = []
        for directions, products in reversed(self._updates):
            coefficients.append(directions @ vector)
            vector = vector - coefficients[-1] @ products
        vector = self._initial(vector)
        for directions, products in self._updates:
            vector = vector + (coefficients.pop() - products @ vector) @ directions
        return vector


@limit_blas_threads()
def descend_matrix_free(
    objective: Objective,
    x: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_iterations: int,
    stop: CancellationToken,
    function_tolerance: float,
    preconditioner: Operator | None,
) -> Candidate:
    """Return the Levenberg-Marquardt fit from `x`. Each Fisher product is one forward and one reverse sweep."""
    metric, damping = objective.transform.units**-2.0, 1.0
    function_tolerance = max(function_tolerance, 1e-5 * len(x))  # Inexact steps never reach a zero decrease.
    value, gradient = objective.gradient(x, tolerance)
    if value == math.inf:
        return Candidate(x, value, "the start cannot be simulated")
    inverse = _UpdatedPreconditioner(preconditioner or np.copy)
    for iteration in range(max_iterations):
        if stop.is_set():
            return Candidate(x, value, "stopped", iteration)
        free = ((x > lower) & (gradient > 0)) | ((x < upper) & (gradient < 0))
        step = _solve_step(objective.build_fisher_product(), damping * metric, inverse, free, -gradient, stop)
        for fraction in (1.0, 0.3, 0.1, 0.01):
            trial = np.clip(x + fraction * step, lower, upper)
            trial_value, trial_gradient = objective.gradient(trial, tolerance)
            if trial_value < value:
                break
        else:
            return Candidate(x, value, "converged", iteration)
        decrease, x, value, gradient = value - trial_value, trial, trial_value, trial_gradient
        damping = damping / 3 if fraction == 1 else damping / fraction**2
        if decrease < function_tolerance and fraction == 1:
            return Candidate(x, value, "converged", iteration + 1)
    return Candidate(x, value, "ran out of iterations", max_iterations)


def _solve_step(
    fisher: Operator,
    damping: np.ndarray,
    preconditioner: _UpdatedPreconditioner,
    free: np.ndarray,
    negative_gradient: np.ndarray,
    stop: CancellationToken,
) -> np.ndarray:
    """Return the preconditioned conjugate-gradient solution for the `free` parameters, and update `preconditioner`."""
    step, residual = np.zeros(len(free)), free * negative_gradient
    direction, previous_norm, max_residual = step, math.inf, 0.02 * np.linalg.norm(residual)
    directions: list[np.ndarray] = []
    products, decreases = [], []
    while len(directions) < _MAX_PRODUCTS and np.linalg.norm(residual) > max_residual and not stop.is_set():
        preconditioned = free * preconditioner.multiply(residual)
        norm = residual @ preconditioned
        direction, previous_norm = preconditioned + norm / previous_norm * direction, norm
        product = fisher(direction) + damping * direction
        curvature = direction @ product
        if not 0 < curvature < math.inf:
            break
        step, residual = step + norm / curvature * direction, residual - norm / curvature * free * product
        directions.append(direction / math.sqrt(curvature))
        products.append(product / math.sqrt(curvature))
        decreases.append(0.5 * norm**2 / curvature)
        if sum(decreases[-_DECREASE_WINDOW:]) < _MIN_DECREASE_FRACTION * sum(decreases):
            break
    if directions:
        preconditioner.add_update(np.array(directions), np.array(products))
    return step
