"""What a noise model supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from symengine import Max, Piecewise, exp, sign, sqrt

from sbml_estimate.engine.expression_graph import log1p
from sbml_estimate.model.model import Expr


class NoiseModel(ABC):
    """The distribution of a measurement, given its prediction and at most one noise parameter.

    The `build_*` methods take SymEngine symbols and return formulas, which are differentiated and compiled.
    `measurement` and `prediction` are on the observable's transformed scale, and the caller adds the transformation's
    Jacobian. `parameter` is the value of the observable's noise formula.

    Attributes:
        name: The name in `noise=` and in stored results.
        petab_name: The `noiseDistribution` of PEtab, or None if PEtab has no such distribution.
        parameter_name: The prefix of the parameter's id in a table's problem, or None if there is no parameter.
        is_location_scale: The prediction is a location and the parameter a scale in the same unit. Only then do log
            transformations and a table's SD columns apply. Any other parameter is taken as dimensionless.
        parameter_per_level: The parameter, per unit of the noise level that a table states or estimates.
        residual_sd: The standard deviation of the standardised residual.
        is_least_squares: The formulas are those of normal noise, for which the objective has inlined code.
        is_discrete: Measurements are non-negative integers with a unimodal distribution, and `build_nll` is that of
            a probability. A censored row is scored by summing these.
        is_robust: The model is meant for data with gross outliers, which then set no bound and fail no diagnostic.
        min_parameter, max_parameter: The default bounds of an estimated dimensionless parameter.
    """

    name: str
    petab_name: str | None = None
    parameter_name: str | None = "sd"
    is_location_scale: bool = True
    parameter_per_level: float = 1.0
    residual_sd: float = 1.0
    is_least_squares: bool = False
    is_discrete: bool = False
    is_robust: bool = False
    min_parameter: float = 1e-4
    max_parameter: float = 10.0

    @abstractmethod
    def build_nll(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return the negative log density, with its normalising terms. A value that is not finite rejects the point."""

    @abstractmethod
    def build_fisher_information(self, prediction: Expr, parameter: Expr) -> tuple[Expr, Expr]:
        """Return the expected information about the prediction and about the parameter, which must be orthogonal."""

    @abstractmethod
    def draw_measurements(self, prediction: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one random measurement for each entry of `prediction`, on the transformed scale."""

    def build_scale(self, prediction: Expr, parameter: Expr) -> Expr:
        """Return the noise level that is reported and plotted, in the unit of the measurement."""
        return parameter

    def build_residual(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return the standardised residual, whose squares sum to `chi2`."""
        return (measurement - prediction) / self.build_scale(prediction, parameter)

    def build_step_weight(self, measurement: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return the non-negative curvature in the prediction that a Gauss-Newton step uses."""
        return self.build_fisher_information(prediction, parameter)[0]

    def build_log_tail(self, limit: Expr, prediction: Expr, parameter: Expr, side: int) -> Expr | None:
        """Return the log probability of a measurement below (`side` -1) or above (1) `limit`.

        It scores the censored rows of a continuous model. With None, those are refused.
        """
        return None

    def build_probability_ratio(self, count: Expr, prediction: Expr, parameter: Expr) -> Expr:
        """Return P(count + 1) / P(count) of a discrete model. A closed form makes censored rows faster."""
        return exp(self.build_nll(count, prediction, parameter) - self.build_nll(count + 1, prediction, parameter))

    def compute_cdf(self, measurement: np.ndarray, prediction: np.ndarray, parameter: np.ndarray) -> np.ndarray | None:
        """Return the probability of a value up to and including `measurement`, for quantile residuals, or None."""
        return None


class SymmetricNoiseModel(NoiseModel):
    """A location-scale model that is symmetric about the prediction, so that one tail defines both."""

    @abstractmethod
    def build_standard_log_tail(self, distance: Expr) -> Expr:
        """Return the log probability of exceeding the prediction by `distance` >= 0 times the parameter."""

    def build_log_tail(self, limit: Expr, prediction: Expr, parameter: Expr, side: int) -> Expr:
        distance = side * (limit - prediction) / parameter
        complement = log1p(-exp(self.build_standard_log_tail(-distance)))
        return Piecewise((self.build_standard_log_tail(distance), distance >= 0), (complement, True))


def build_deviance_residual(measurement: Expr, prediction: Expr, half_deviance: Expr) -> Expr:
    """Return the signed root of twice `half_deviance`, the excess of the NLL over that of a perfect prediction."""
    return sign(measurement - prediction) * sqrt(2 * Max(half_deviance, 0))
