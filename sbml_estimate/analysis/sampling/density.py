"""The posterior density on the search scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.engine.evaluation import ACCURATE

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

UNIFORM_SPREAD = 12**-0.5
"""The standard deviation of a uniform distribution, as a fraction of its range."""
_MAX_SHIFT = 0.01
"""Standard deviations by which the integrator's error may move the posterior."""


def choose_sampling_tolerance(objective: Objective, x: np.ndarray) -> float:
    """Return the integrator tolerance for sampling near `x`. Noisy data allow a looser one, which halves the time."""
    if not objective.capabilities.has_exact_derivatives:
        return ACCURATE  # Finite differences need all the digits.
    if any(constraint.is_simulated for constraint in objective.problem.constraints):
        return ACCURATE  # A draw must satisfy them at the tolerance of reported results.
    reference = objective.predict(x).residuals
    for tolerance in (1e-4, 1e-5, 1e-6, 1e-7):
        is_finite = math.isfinite(objective.value(x, tolerance))
        if is_finite and np.linalg.norm(objective.predict(x, tolerance=tolerance).residuals - reference) < _MAX_SHIFT:
            return tolerance
    return ACCURATE


class PosteriorDensity:
    """The logarithm of the posterior density of x, up to a constant, between the bounds.

    A parameter without a prior is uniform on its search scale. The objective holds every other prior as a density on
    the prior's own scale, so a Jacobian is added where that is not the search scale.

    Attributes:
        jacobian_slope: 1 for each parameter on a log scale whose prior is on the linear one, and else 0.
        log_prior_indices: The indices of the parameters on a linear scale whose prior is on a logarithm.
    """

    def __init__(self, objective: Objective, tolerance: float = ACCURATE) -> None:
        self.objective, self.tolerance = objective, tolerance
        scales = [(p.scale, p.prior.scale if p.prior else p.scale) for p in objective.problem.parameters]
        self.jacobian_slope = np.array([search == "log" and prior == "lin" for search, prior in scales], float)
        self.log_prior_indices = np.flatnonzero([search == "lin" and prior != "lin" for search, prior in scales])

    def value(self, x: np.ndarray) -> float:
        """Return the log density, or `-inf` where the model cannot be simulated."""
        return self._add_log_jacobian(self.objective.value(x, self.tolerance), x)

    def gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient."""
        value, gradient = self.objective.gradient(x, self.tolerance)
        gradient = self.jacobian_slope - gradient
        if len(self.log_prior_indices):
            gradient[self.log_prior_indices] -= 1 / x[self.log_prior_indices]
        return self._add_log_jacobian(value, x), gradient

    def _add_log_jacobian(self, objective: float, x: np.ndarray) -> float:
        if not math.isfinite(objective):
            return -math.inf
        return float(
            self.jacobian_slope @ x
            - objective
            - (np.log(x[self.log_prior_indices]).sum() if len(self.log_prior_indices) else 0)
        )
