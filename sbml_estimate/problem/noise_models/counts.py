"""Poisson and negative binomial noise, for counts. The prediction is the mean."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from symengine import Max, Piecewise, log, loggamma, sqrt

from sbml_estimate.engine.expression_graph import log1p
from sbml_estimate.model.model import Expr
from sbml_estimate.problem.noise_models.interface import NoiseModel, build_deviance_residual
from sbml_estimate.problem.noise_models.normal import LOG_NORMALIZER

_MIN_VARIANCE = 1e-10  # Keeps the information finite at a prediction of 0.
_INFORMATION_TERM_COUNT = 30
_STIRLING_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


class _CountNoise(NoiseModel):
    """A count of 0 is scored by the prediction's magnitude, because an integrator may undershoot 0 slightly."""

    is_location_scale = False
    is_discrete = True

    @abstractmethod
    def _build_variance(self, mean: Expr, parameter: Expr) -> Expr: ...

    @abstractmethod
    def _build_half_deviance(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr: ...

    def build_scale(self, prediction: Expr, parameter: Expr) -> Expr:
        return sqrt(self._build_variance(Max(prediction, _MIN_VARIANCE), parameter))

    def build_residual(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        half_deviance = self._build_half_deviance(measurement, prediction, parameter)
        return build_deviance_residual(measurement, prediction, half_deviance)


class PoissonNoise(_CountNoise):
    """The variance equals the mean."""

    name = "poisson"
    parameter_name = None

    def _build_variance(self, mean: Expr, parameter: Expr) -> Expr:
        return mean

    def _build_half_deviance(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return _build_log_ratio_term(count, prediction) + _build_magnitude(prediction) - count

    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return self._build_half_deviance(measurement, prediction, parameter) + _build_saturated_nll(measurement)

    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        return self.build_scale(prediction, parameter) ** -2, 0

    def build_probability_ratio(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return prediction / (count + 1)

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        from scipy.special import pdtr

        return pdtr(measurement, np.abs(prediction))

    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(prediction)


class NegativeBinomialNoise(_CountNoise):
    """The variance is mean + dispersion * mean^2. The formulas stay accurate as the dispersion tends to 0."""

    name = "negative-binomial"
    parameter_name = "dispersion"
    min_parameter = 1e-8
    max_parameter = 100.0

    def _build_variance(self, mean: Expr, parameter: Expr) -> Expr:
        return mean * (1 + parameter * mean)

    def _build_half_deviance(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr:
        log_ratio = log1p(parameter * count) - log1p(parameter * _build_magnitude(prediction))
        return _build_log_ratio_term(count, prediction) - (count + 1 / parameter) * log_ratio

    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        size = 1 / parameter
        saturated = _build_saturated_nll(measurement) + log1p(parameter * measurement) / 2
        saturated += _build_stirling_error(size) - _build_stirling_error(size + measurement)
        return self._build_half_deviance(measurement, prediction, parameter) + saturated

    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        """The dispersion's information is the series of Fisher (1941), truncated: within 7% for a dispersion to 1."""
        mean = _build_magnitude(prediction)
        shrunk_mean, series = mean / (1 + parameter * mean), 0
        for n in range(_INFORMATION_TERM_COUNT + 1, 1, -1):
            series = 1 / n + series * shrunk_mean * n * parameter**2 / (1 + n * parameter)
        return self.build_scale(prediction, parameter) ** -2, shrunk_mean**2 * series / (1 + parameter)

    def build_probability_ratio(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return prediction * (1 + parameter * count) / ((count + 1) * (1 + parameter * prediction))

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        from scipy.special import betainc

        return betainc(1 / parameter, measurement + 1, 1 / (1 + parameter * np.abs(prediction)))

    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(rng.gamma(1 / parameter, parameter * prediction))


def _build_magnitude(prediction: Expr) -> Expr:
    """Return the absolute value, with the derivative 1 at 0."""
    return Piecewise((-prediction, prediction < 0), (prediction, True))


def _build_log_ratio_term(count: Expr, prediction: Expr) -> Expr:
    return Piecewise((count * log(count / prediction), count > 0), (0, True))


def _build_saturated_nll(count: Expr) -> Expr:
    """Return the Poisson NLL of `count` at a mean of `count`."""
    return Piecewise((LOG_NORMALIZER + log(count) / 2 + _build_stirling_error(count), count > 0), (0, True))


def _build_stirling_error(x: Expr) -> Expr:
    """Return loggamma(x) minus Stirling's approximation, without the cancellation of both at a large `x`."""
    series = sum(coefficient * (1 / x) ** (2 * k + 1) for k, coefficient in enumerate(_STIRLING_COEFFICIENTS))
    return Piecewise((loggamma(x) - (x - 0.5) * log(x) + x - LOG_NORMALIZER, x < 12), (series, True))
