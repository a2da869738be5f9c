"""The linear approximation of the uncertainty at an optimum."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.active_constraints import find_active_constraints
from sbml_estimate.errors import InputError, SimulationError
from sbml_estimate.estimation.lapack import invert_cholesky_factor
from sbml_estimate.limits import MAX_COVARIANCE_PARAMETERS

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective
    from sbml_estimate.problem.problem import Problem

PRIOR_SCALE = 3.0
"""The standard deviation of the regularising prior, in ranges of the parameter."""
_MAX_ACCURATE_SENSITIVITIES, _COARSE_TOLERANCE = 1e6, 1e-6
"""With more states x experiments x parameters, the Fisher matrix is integrated at this tolerance, in half the steps."""
_BOUND_TOLERANCE = 1e-4
"""The fraction of its range, or of its magnitude, within which a value is at a bound."""


def compute_normal_quantile(level: float) -> float:
    """Return the half-width, in standard deviations, of the central normal interval of probability `level`."""
    from statistics import NormalDist

    if not 0 < level < 1:
        raise InputError(f"level is {level}, but must lie between 0 and 1. Use 0.95 for 95%.")
    return NormalDist().inv_cdf(0.5 + level / 2)


def count_noise_degrees_of_freedom(problem: Problem) -> tuple[float, float] | None:
    """Return the rows and the residual degrees of freedom per estimated noise level, or None if the noise is known."""
    noise_count = sum(parameter.role == "noise" for parameter in problem.parameters)
    if not (group_count := noise_count + problem.relative_noise):
        return None
    row_count = max(len(problem.measurements) / group_count, 2)
    return row_count, max(row_count - (len(problem.parameters) - noise_count) / group_count, row_count / 4, 1)


def compute_critical_values(problem: Problem, level: float) -> tuple[float, float]:
    """Return an interval's half-width in standard errors, and sqrt(2 * delta_nll) at its ends.

    Both are the normal quantile if the noise is known. If it is estimated, they are those that give Student's interval
    in linear regression (Bates and Watts 1988, section 6.1).
    """
    quantile = compute_normal_quantile(level)
    if (counts := count_noise_degrees_of_freedom(problem)) is None:
        return quantile, quantile
    from scipy.special import stdtrit

    row_count, degrees_of_freedom = counts
    ratio = stdtrit(degrees_of_freedom, 0.5 + level / 2) ** 2 / degrees_of_freedom
    return float(np.sqrt(row_count * ratio)), max(float(np.sqrt(row_count * np.log1p(ratio))), quantile)


def get_log_scale_mask(objective: Objective) -> np.ndarray:
    """Return a mask of the parameters that are searched on a log scale."""
    return np.array([parameter.scale == "log" for parameter in objective.problem.parameters], bool)


def compute_bound_widths(objective: Objective) -> np.ndarray:
    """Return the range of each parameter on the search scale, never zero."""
    return np.maximum(objective.upper - objective.lower, 1e-50)


def get_bound_sides(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Return -1 for each parameter at its lower bound on the search scale, 1 at its upper bound, and else 0."""
    tolerance = _BOUND_TOLERANCE * np.minimum(
        compute_bound_widths(objective), np.where(get_log_scale_mask(objective), 10, np.abs(x) + 1e-8)
    )
    return np.where(x - objective.lower <= tolerance, -1, np.where(objective.upper - x <= tolerance, 1, 0))


def compute_information(objective: Objective, x: np.ndarray, prior_scale: float = PRIOR_SCALE) -> np.ndarray:
    """Return the Fisher matrix on the search scale, regularised by the bounds to be positive definite.

    Each parameter gets a normal prior whose standard deviation is `prior_scale` times its range. At the default that is
    too wide to change a standard error, and it gives a non-identifiable direction a large, finite variance.
    A parameter at an active bound gets a standard deviation of about 1 / gradient. It is not fixed there,
    as that would make the other factor of a product look determined. The same holds across an active constraint.
    """
    if len(x) > MAX_COVARIANCE_PARAMETERS:
        raise InputError(
            f"The problem has {len(x):,} parameters, and a covariance matrix is limited to "
            f"{MAX_COVARIANCE_PARAMETERS:,}. Fix some parameters, or study a part of the model."
        )
    linearization = objective.linearize(x, _COARSE_TOLERANCE) if _is_costly(objective) else objective.linearize(x)
    matrix = np.array(linearization.fisher, float)
    if not (np.isfinite(linearization.value) and np.isfinite(matrix).all()):
        raise SimulationError("The model's sensitivities cannot be computed at the estimates.")
    gradient = linearization.gradient
    for constraint in find_active_constraints(objective, x):
        matrix += np.outer(constraint.gradient, constraint.gradient)
        gradient = gradient + constraint.gradient
    bound_gradient = np.where(get_bound_sides(objective, x) * gradient < 0, gradient, 0)
    matrix[np.diag_indices(len(x))] += bound_gradient**2 + (prior_scale * compute_bound_widths(objective)) ** -2
    return matrix


def _is_costly(objective: Objective) -> bool:
    problem = objective.problem
    sensitivity_count = len(problem.model.states) * len(problem.experiments) * len(problem.parameters)
    return sensitivity_count > _MAX_ACCURATE_SENSITIVITIES and objective.capabilities.has_exact_derivatives


def compute_inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return an upper triangular R with `R @ R.T` the inverse of `matrix`, positive definite up to rounding."""
    scale = matrix.diagonal() ** -0.5
    for jitter in 10.0 ** np.arange(-14, 3, 2):
        scaled = matrix * scale
        scaled *= scale[:, None]
        scaled[np.diag_indices(len(scale))] += jitter
        if (root := invert_cholesky_factor(scaled.T)) is not None:
            root *= scale[:, None]
            return root
    return np.full_like(matrix, np.nan)


def invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of `matrix`, which is positive definite up to rounding."""
    root = compute_inverse_root(matrix)
    return root @ root.T
