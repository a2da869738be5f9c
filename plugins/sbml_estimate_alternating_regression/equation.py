"""The interface of one equation for a structure search, whether it is scored on slopes or integrated."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from sbml_estimate_alternating_regression.constraints import CoefficientConstraints
from sbml_estimate_alternating_regression.series import LogSeries

Pattern = tuple[int, ...]
"""The indices in `theta` that are not fixed at zero, sorted."""

ORDER_SD, SELF_ORDER_SD, LOG_RATE_SD = 1.0, 0.7, 2.0
"""The priors: orders near 0, a variable's own in its degradation near 1, and a few turnovers per experiment.

Exact data override them. With noisy data they keep the terms from growing into two huge ones that nearly cancel.
"""
EXPECTED_REGULATORS = 1.5
"""The expected number of other variables in a production term."""
RARE_ORDER_RATIO = 1 / 7
"""The frequency of regulated degradation and self-regulated production, relative to those regulators."""


class SSystemEquation(ABC):
    """z' = exp(theta[0] . u - z) - exp(theta[1] . u - z), where u is a one and the centred logarithms, z among them.

    Centring makes fits and priors independent of the data's units.

    Attributes:
        index: The variable's index.
        count: The number of residuals.
        centre: The offset subtracted from each entry of u.
        prior: The mean and the precision of a normal prior on each entry of `theta`, shaped (2, n_entries).
        order_masks: Which entries are regulators of production, and which are the unusual orders, in the same shape.
        penalties: -2 log(prior odds) of having each entry in a structure.
    """

    count: int

    def __init__(self, series: LogSeries, index: int, constraints: CoefficientConstraints) -> None:
        self.index, self.constraints, self.centre = index, constraints, series.centre
        self.width = width = len(self.centre)
        self.prior = np.array([np.zeros(2 * width), np.full(2 * width, ORDER_SD**-2)])
        self.default_log_rate = np.log(5 / series.duration)
        self.prior[:, [0, width]] = [[self.default_log_rate], [LOG_RATE_SD**-2]]
        self.prior[:, width + index + 1] = 1.0, SELF_ORDER_SD**-2
        self.prior[0] = np.clip(self.prior[0], constraints.lower, constraints.upper)
        self.order_masks = np.zeros((2, 2 * width), bool)
        self.order_masks[0, 1:width] = self.order_masks[1, width + 1 :] = True
        self.order_masks[:, [index + 1, width + index + 1]] = [[False, False], [True, False]]
        self.default_counts = min(EXPECTED_REGULATORS, max(width - 2, 1) / 2) * np.array([1.0, RARE_ORDER_RATIO])
        self.set_expected_counts(self.default_counts)

    def copy(self) -> Self:
        """Return a copy that another thread can fit. Arrays that a fit only reads are shared."""
        return copy.copy(self)

    def set_expected_counts(self, counts: np.ndarray) -> None:
        """Set `penalties` for the expected `counts` of orders in each of the two `order_masks`."""
        self.penalties = 2 * np.log(np.maximum(self.order_masks.sum(axis=1) / counts - 1, 1)) @ self.order_masks

    @abstractmethod
    def get_starts(self, pattern: Pattern) -> list[np.ndarray]:
        """Return start values of `theta` for `pattern`, for use when no similar pattern has been fitted."""

    @abstractmethod
    def fit_coefficients(self, pattern: Pattern, start: np.ndarray, max_iterations: int) -> tuple[float, np.ndarray]:
        """Return the minimum deviance over the coefficients in `pattern`, and `theta` at that minimum."""

    @abstractmethod
    def linearize(self, theta: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the deviance, minus half its gradient and half its Hessian, with respect to `theta[free]`."""

    @abstractmethod
    def with_regressors(self, extend: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return a copy for `linearize` alone, with no prior, and with `extend` applied to u along its last axis."""

    def project_coefficients(self, pattern: Pattern, theta: np.ndarray) -> np.ndarray:
        """Return a copy of `theta` that is clipped to the bounds, and zero outside `pattern`."""
        free, projected, bounds = list(pattern), np.zeros_like(theta), self.constraints
        projected[free] = np.minimum(np.maximum(theta[free], bounds.lower[free]), bounds.upper[free])
        return projected

    def uncentre_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Return `theta` converted from centred logarithms to the data's units."""
        return self._shift_coefficients(theta, 1.0)

    def centre_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Return `theta` converted from the data's units to centred logarithms."""
        return self._shift_coefficients(theta, -1.0)

    def _shift_coefficients(self, theta: np.ndarray, direction: float) -> np.ndarray:
        terms = theta.reshape(2, -1).copy()
        terms[:, 0] += direction * (self.centre[self.index + 1] - terms @ self.centre)
        return terms.ravel()
