"""Normal noise."""

from __future__ import annotations

import math

import numpy as np
from symengine import Piecewise, erfc, log

from sbml_estimate.model.model import Expr
from sbml_estimate.problem.noise_models.interface import SymmetricNoiseModel

LOG_NORMALIZER = 0.5 * math.log(2 * math.pi)
_ASYMPTOTIC_DISTANCE = 20  # erfc underflows at 38 standard deviations.


class NormalNoise(SymmetricNoiseModel):
    """The parameter is the standard deviation."""

    name = "normal"
    petab_name = "normal"
    is_least_squares = True

    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return ((measurement - prediction) / parameter) ** 2 / 2 + log(parameter) + LOG_NORMALIZER

    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        return 1 / parameter**2, 2 / parameter**2

    def build_standard_log_tail(self, distance: Expr) -> Expr:
        # SymEngine would rewrite erfc(-x) as 2 - erfc(x), which cancels. Piecewise hides the sign.
        distance = Piecewise((distance, distance >= 0), (0, True))
        inverse_mills_ratio = distance
        for depth in range(8, 0, -1):  # Laplace's continued fraction.
            inverse_mills_ratio = distance + depth / inverse_mills_ratio
        return Piecewise(
            (log(erfc(distance * math.sqrt(0.5)) / 2), distance < _ASYMPTOTIC_DISTANCE),
            (-(distance**2) / 2 - LOG_NORMALIZER - log(inverse_mills_ratio), True),
        )

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr((measurement - prediction) / parameter)

    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(prediction, parameter)
