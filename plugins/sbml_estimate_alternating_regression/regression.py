"""One equation fitted to slopes, by the published or the accelerated alternating regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sbml_estimate_alternating_regression import alternation
from sbml_estimate_alternating_regression.alternation import OUTCOMES, RESOLUTION, RegressionOperators, SlopeData
from sbml_estimate_alternating_regression.constraints import CoefficientConstraints
from sbml_estimate_alternating_regression.equation import Pattern, SSystemEquation
from sbml_estimate_alternating_regression.options import RegressionOptions
from sbml_estimate_alternating_regression.series import LogSeries, SlopeSamples

POOR_FIT_FRACTION = 0.5
"""A fit is poor if its misfit is more than this fraction of the signal, both as root mean squares."""


@dataclass(frozen=True, eq=False)
class RegressionResult:
    """The result of a regression.

    Attributes:
        theta: The coefficients for the centred logarithms.
        outcome: One of `OUTCOMES`.
        history: log10(SSE) after each iteration: of the logarithms if published, or else of the relative slopes.
    """

    theta: np.ndarray
    outcome: str
    history: np.ndarray


class SlopeEquation(SSystemEquation):
    """An equation scored on slopes."""

    def __init__(
        self,
        series: LogSeries,
        index: int,
        constraints: CoefficientConstraints,
        samples: SlopeSamples,
        options: RegressionOptions,
        seed: int = 0,
    ) -> None:
        super().__init__(series, index, constraints)
        self.options, self.seed, self.estimated = options, seed, series.slopes is None
        is_measured = np.isfinite(samples.slopes[:, index])
        self.count, self.slopes = int(is_measured.sum()), samples.slopes[is_measured, index]
        self.logs, centred = (
            a if is_measured.all() else a.compress(is_measured, axis=1) for a in (samples.logs, samples.centred)
        )
        scaled = self.slopes / np.exp(self.centre[index + 1])
        weights = np.exp(-centred[index + 1]) / np.sqrt(series.variances[is_measured, index].clip(1.0))
        weights /= np.sqrt(np.mean((weights * scaled) ** 2)) or 1.0
        self.points = SlopeData(centred, scaled, weights, self.prior)

    def with_regressors(self, extend: Callable[[np.ndarray], np.ndarray]) -> Self:
        equation, logs = self.copy(), np.ascontiguousarray(extend(self.points.logs.T).T)
        equation.points = self.points._replace(logs=logs, prior=np.zeros((2, 2 * len(logs))))
        return equation

    def get_starts(self, pattern: Pattern) -> list[np.ndarray]:
        return [self.prior[0] if self.options.variant == "published" else self.regress_pattern(pattern).theta]

    def fit_coefficients(self, pattern: Pattern, start: np.ndarray, max_iterations: int) -> tuple[float, np.ndarray]:
        free, bounds = np.array(pattern), self.constraints
        if self.options.variant == "published":
            result = self.regress_pattern(pattern)
            usable = result.outcome in OUTCOMES[:2]
            return self.linearize(result.theta, free)[0] if usable else np.inf, result.theta
        theta, history = self.project_coefficients(pattern, start), np.empty(max_iterations)
        return alternation.fit_slopes(self.points, theta, free, bounds.lower, bounds.upper, history)[0], theta

    def linearize(self, theta: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        negative_gradient, hessian = np.zeros(len(free)), np.zeros((len(free), len(free)))
        points = self.points
        if self.options.variant == "published":
            # It stops at its tolerance, so misfits below that level must not decide between structures.
            points = points._replace(weights=points.weights * RESOLUTION / 10 ** (self.options.tolerance / 2 + 1))
        value = alternation.compute_slope_deviance(points, theta, free, negative_gradient, hessian)
        return value, negative_gradient, hessian + np.tril(hessian, -1).T

    def regress_pattern(self, pattern: Pattern, guess: tuple[float, float] | None = None) -> RegressionResult:
        """Return the fit of `pattern` from the default starts, or from one `guess` of (beta, every h)."""
        if self.options.variant == "published":
            theta = self._build_guess(pattern, *(guess or (self.options.start_beta, self.options.start_h)))
            history = np.empty(self.options.max_iterations)
            data = self._build_operators(pattern, self.logs, self.slopes)
            outcome, iterations = alternation.alternate_regressions(data, theta, self.options.tolerance, history)
            return RegressionResult(self.centre_coefficients(theta), OUTCOMES[outcome], history[:iterations].copy())
        data = self._build_operators(pattern, self.points.logs, self.points.slopes)
        guess_theta = None if guess is None else self._build_guess(pattern, *guess)
        starts = self._draw_starts(pattern) if guess_theta is None else self.centre_coefficients(guess_theta)[None]
        histories, target_deviance = np.full((len(starts), 100), np.nan), 2 * self.count * np.log(100 * RESOLUTION)
        values = alternation.fit_from_starts(data, self.points, starts, np.array(pattern), histories, target_deviance)
        best = int(np.argmin(values))
        history = histories[best, np.isfinite(histories[best])] / self.count / np.log(10) + np.log10(self.count)
        return RegressionResult(starts[best], self.classify_outcome(starts[best]), history)

    def classify_outcome(self, theta: np.ndarray) -> str:
        """Return the entry of `OUTCOMES` for a fit that terminated at `theta`."""
        logs, slopes, weights, _ = self.points
        with np.errstate(over="ignore", invalid="ignore"):
            production, degradation = np.exp(theta.reshape(2, -1) @ logs)
            misfit = np.sqrt(np.mean((weights * (slopes - production + degradation)) ** 2))
        return OUTCOMES[int(misfit > POOR_FIT_FRACTION) if np.isfinite(misfit) else alternation.DIVERGED]

    def compute_error_surface(self, pattern: Pattern, betas: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Return log10(SSE) of the first regression from each guess, shaped (orders, betas); NaN if inadmissible."""
        data, response = self._build_operators(pattern, self.logs, self.slopes), np.empty(self.count)
        guesses = (self._build_guess(pattern, beta, order) for order in orders for beta in betas)
        errors = np.array([alternation.regress_term(data, theta, 0, 0.0, response) for theta in guesses])
        return np.log10(np.where(errors >= 0, np.maximum(errors, 1e-300), np.nan)).reshape(len(orders), -1)

    def compute_convergence_map(
        self, pattern: Pattern, betas: np.ndarray, orders: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcome and the iteration count from each guess, both shaped (orders, betas)."""
        results = [self.regress_pattern(pattern, (beta, order)) for order in orders for beta in betas]
        outcomes, counts = [result.outcome for result in results], [len(result.history) for result in results]
        return np.reshape(outcomes, (len(orders), -1)), np.reshape(counts, (len(orders), -1))

    def _build_guess(self, pattern: Pattern, beta: float, order: float) -> np.ndarray:
        theta = np.full(2 * self.width, order, float)
        theta[[0, self.width]] = np.log(beta)
        return self.project_coefficients(pattern, theta)

    def _draw_starts(self, pattern: Pattern) -> np.ndarray:
        """Return starts shaped (n_starts, 2 * width): the prior mean, then prior draws, scaled to the slopes."""
        rng, free = np.random.default_rng([self.seed, self.index]), list(pattern)
        deviates = rng.standard_normal((self.options.starts, len(free)))
        deviates[0] = 0.0
        starts = np.zeros((len(deviates), 2 * self.width))
        starts[:, free] = self.prior[0, free] + deviates / np.sqrt(self.prior[1, free])
        size = np.log(2 * np.abs(self.points.slopes).max() + 1e-300)
        starts[:, [0, self.width]] += size - self.prior[0, [0, self.width]]
        starts[:, free] = np.clip(starts[:, free], self.constraints.lower[free], self.constraints.upper[free])
        return starts

    def _build_operators(self, pattern: Pattern, logs: np.ndarray, slopes: np.ndarray) -> RegressionOperators:
        used = np.isin(np.arange(2 * self.width), pattern)
        lower, upper = self.constraints.lower * used, self.constraints.upper * used
        term_masks = used.reshape(2, -1)
        choices = {"own": term_masks, "union": term_masks | term_masks[::-1], "all": np.ones_like(term_masks)}
        means, operators = logs.mean(axis=1), np.zeros((2, *logs.shape))
        means[0] = 0.0
        partial = self.options.regression == "partial-least-squares"
        for operator, mask in zip(operators, choices[self.options.regressors], strict=True):
            columns = np.flatnonzero(mask)[1:]
            centred = logs[columns] - means[columns, None]
            operator[columns] = centred if partial else _compute_pseudo_inverse(centred, self.options)
            operator[0] = 0.0 if partial else 1 / self.count - means @ operator
        return RegressionOperators(logs, slopes, operators, means, self.options.components * partial, lower, upper)


def _compute_pseudo_inverse(centred: np.ndarray, options: RegressionOptions) -> np.ndarray:
    """Return the filtered pseudo-inverse of the regressors `centred`, in their shape."""
    left, values, right = np.linalg.svd(centred, full_matrices=False)
    max_value = values.max(initial=0.0)
    is_retained = values > 1e-10 * max_value
    if options.regression == "principal-components":
        is_retained[options.components :] = False
    shift = options.ridge * max_value**2 if options.regression == "ridge" else 0.0
    return (left[:, is_retained] * (values[is_retained] / (values[is_retained] ** 2 + shift))) @ right[is_retained]
