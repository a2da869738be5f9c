"""Goodness-of-fit tests of the residuals. If one fails, the confidence intervals are invalid."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.identifiability.quantile_residuals import compute_quantile_residuals
from sbml_estimate.text_formatting import format_list

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Prediction
    from sbml_estimate.problem.problem import Problem

_CRITICAL_Z = 4.0
"""The z-score above which a test fails. It is high, so that false alarms are rare."""
_MAX_ROBUST_RESIDUAL = 3.0


def diagnose_residuals(problem: Problem, prediction: Prediction) -> list[str]:
    """Return a message for each test that the quantile residuals of `prediction` fail."""
    residuals = compute_quantile_residuals(problem, prediction)
    messages = [*_check_chi_square(problem, residuals), *_check_sign_runs(problem, residuals)]
    if messages or not prediction.reported.any():
        messages = _check_zero_predictions(problem, prediction) + messages
    return messages


def _check_zero_predictions(problem: Problem, prediction: Prediction) -> list[str]:
    """Name the observables that are predicted to be 0 throughout, unlike their data."""
    data = problem.measurements
    indices = np.setdiff1d(data.observable[data.value != 0], data.observable[prediction.reported != 0])
    if not len(indices):
        return []
    return [
        f"The model predicts 0 for every measurement of {format_list(problem.observables[i].id for i in indices)}. "
        "It may lack an initial value, a dose or a protocol."
    ]


def _check_chi_square(problem: Problem, residuals: np.ndarray) -> list[str]:
    count = len(residuals)
    is_robust = np.array([o.noise_model.is_robust for o in problem.observables])[problem.measurements.observable]
    mean_square = float(
        np.mean(np.where(is_robust, np.minimum(np.abs(residuals), _MAX_ROBUST_RESIDUAL), residuals) ** 2)
    )
    # The cube root of a chi-square variable is nearly normal (Wilson and Hilferty 1931).
    z_score = (mean_square ** (1 / 3) - 1 + 2 / (9 * count)) / math.sqrt(2 / (9 * count))
    if problem.relative_noise or z_score < _CRITICAL_Z or mean_square < 1.5:
        return []
    squares = np.bincount(problem.measurements.observable, residuals**2)
    worst_ids = [
        problem.observables[index].id for index in np.argsort(-squares)[:3] if squares[index] > squares.max() / 3
    ]
    worst_models = [observable.noise_model for observable in problem.observables if observable.id in worst_ids]
    lacks_dispersion = any(model.is_discrete and not model.parameter_name for model in worst_models)
    return [
        f"The fit misses the data by {math.sqrt(np.mean(residuals**2)):.3g} times their stated noise, above all for "
        f"{format_list(worst_ids)}. The model may be wrong, the search may have missed the optimum, or the noise is "
        "understated." + (" For overdispersed counts, choose negative-binomial noise." if lacks_dispersion else "")
    ]


def _check_sign_runs(problem: Problem, residuals: np.ndarray) -> list[str]:
    """Test for runs of equal sign in time, which reveal a misfit even if an estimated noise level absorbs it."""
    data = problem.measurements
    order = np.lexsort((data.time, data.experiment, data.observable))
    first, second = order[:-1], order[1:]
    is_adjacent = (data.observable[first] == data.observable[second]) & (
        data.experiment[first] == data.experiment[second]
    )
    # Residuals far below the noise level, as on noise-free data, show only the integrator's error.
    is_adjacent &= np.maximum(np.abs(residuals[first]), np.abs(residuals[second])) > 0.3
    pair_count = int(is_adjacent.sum())
    same_sign_count = int(np.sum(is_adjacent & (residuals[first] * residuals[second] > 0)))
    if same_sign_count < 0.75 * pair_count or 2 * same_sign_count - pair_count <= _CRITICAL_Z * math.sqrt(pair_count):
        return []
    return [
        f"The fit misses the data systematically: {same_sign_count / pair_count:.0%} of neighbouring points lie on the "
        "same side of the curve, where noise would give half. The model may be wrong, or the search may have missed "
        "the optimum."
    ]
