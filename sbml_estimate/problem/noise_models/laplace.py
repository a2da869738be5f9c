"""Laplace noise."""

from __future__ import annotations

import math

import numpy as np
from symengine import Abs, Max, log

from sbml_estimate.model.model import Expr
from sbml_estimate.problem.noise_models.interface import SymmetricNoiseModel

_MIN_WEIGHTED_RESIDUAL = 0.1


class LaplaceNoise(SymmetricNoiseModel):
    """The parameter is the scale, as in PEtab. A table's noise level is the standard deviation."""

    name = "laplace"
    petab_name = "laplace"
    parameter_per_level = math.sqrt(0.5)
    residual_sd = math.sqrt(2)

    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        return Abs(measurement - prediction) / parameter + log(2 * parameter)

    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        return 1 / parameter**2, 1 / parameter**2

    def build_step_weight(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return the weight of iteratively reweighted least squares."""
        return 1 / (parameter * Max(Abs(measurement - prediction), _MIN_WEIGHTED_RESIDUAL * parameter))

    def build_standard_log_tail(self, distance: Expr) -> Expr:
        return -distance - math.log(2)

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        tail = np.exp(-np.abs(measurement - prediction) / parameter) / 2
        return np.where(measurement < prediction, tail, 1 - tail)

    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(prediction, parameter)
