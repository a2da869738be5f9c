"""Student-t noise with 4 degrees of freedom, which is robust to outliers."""

from __future__ import annotations

import math

import numpy as np
from symengine import log, sqrt

from sbml_estimate.engine.expression_graph import log1p
from sbml_estimate.model.model import Expr
from sbml_estimate.problem.noise_models.interface import SymmetricNoiseModel, build_deviance_residual


class StudentTNoise(SymmetricNoiseModel):
    """The parameter is the scale. The standard deviation is sqrt(2) times that."""

    name = "student-t"
    is_robust = True
    residual_sd = math.sqrt(5 * (5 / 3 - 2 * math.log(2)))  # The mean deviance is 5 * (digamma(5 / 2) - digamma(2)).

    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return _build_half_deviance(measurement, prediction, parameter) + log(parameter) + math.log(8 / 3)

    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        return 5 / (7 * parameter**2), 8 / (7 * parameter**2)

    def build_residual(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return build_deviance_residual(
            measurement, prediction, _build_half_deviance(measurement, prediction, parameter)
        )

    def build_step_weight(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return the weight of iteratively reweighted least squares."""
        return 5 / (4 * parameter**2 + (measurement - prediction) ** 2)

    def build_standard_log_tail(self, distance: Expr) -> Expr:
        """The tail is v^2 (3 - v) / 4 with v = 1 - distance / sqrt(4 + distance^2), written without cancellation."""
        root = sqrt(4 + distance**2)
        v = 4 / (root * (root + distance))
        return 2 * log(v) + log((3 - v) / 4)

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        from scipy.special import stdtr

        return stdtr(4, (measurement - prediction) / parameter)

    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return prediction + parameter * rng.standard_t(4, len(prediction))


def _build_half_deviance(measurement: Expr, prediction: Expr, scale: Expr) -> Expr:
    return 2.5 * log1p(((measurement - prediction) / scale) ** 2 / 4)
