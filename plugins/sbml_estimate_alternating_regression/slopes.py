"""Curves and slopes from samples, with the amount of smoothing chosen from the data."""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.linalg import cho_solve_banded, cholesky_banded

from sbml_estimate.plugin_api.utilities import InputError

SlopeMethod = Literal["spline", "three-point", "whittaker", "gaussian-process"]

_PENALTY_WEIGHTS = np.logspace(-6, 8, 29)
"""The weights of roughness that are tried, for samples one time unit apart. The first all but interpolates."""


def compute_curves_and_slopes(
    times: np.ndarray, values: np.ndarray, query_times: np.ndarray, method: SlopeMethod = "spline"
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth each series, and return its values and slopes at the times `query_times`, both shaped (len(at), n_series).

    Args:
        times: Strictly increasing.
        values: Shaped (len(times), n_series), with NaN for a gap. Outside its samples a series keeps the value at
            the nearer end. One with no samples stays NaN.
    """
    if method not in get_args(SlopeMethod):
        raise InputError(f"There is no slope method '{method}'. Choose from: {', '.join(get_args(SlopeMethod))}.")
    curves = np.full((len(query_times), values.shape[1]), np.nan)
    slopes = curves.copy()
    masks, groups = np.unique(np.isfinite(values).T, axis=0, return_inverse=True)
    for group, mask in enumerate(masks):
        columns = groups.ravel() == group
        sample_times, samples = times[mask], values[np.ix_(mask, columns)]
        if len(sample_times) == 1:
            curves[:, columns], slopes[:, columns] = samples, 0.0
        elif len(sample_times) > 1:
            curve = _fit_curve(sample_times, samples, method)
            inside = np.clip(query_times, sample_times[0], sample_times[-1])
            curves[:, columns], slopes[:, columns] = curve(inside), curve(inside, 1) * (inside == query_times)[:, None]
    return curves, slopes


def _fit_curve(times: np.ndarray, values: np.ndarray, method: SlopeMethod) -> CubicHermiteSpline:
    if method == "three-point" or len(times) < 5:
        slopes = np.gradient(values, times, axis=0, edge_order=2 if len(times) > 2 else 1)
        return CubicHermiteSpline(times, values, slopes)
    if method == "gaussian-process":
        return _fit_gaussian_process(times, values)
    return CubicSpline(times, _smooth_penalized(times / np.median(np.diff(times)), values, method))


def _fit_gaussian_process(times: np.ndarray, values: np.ndarray) -> CubicHermiteSpline:
    from sbml_estimate.plugin_api.decomposition import NoisySeries, smooth_series

    processes = smooth_series([NoisySeries(times, column) for column in values.T])
    means, slopes = np.array([(process.mean(times), process.slope(times)) for process in processes]).transpose(1, 2, 0)
    return CubicHermiteSpline(times, means, slopes)


def _smooth_penalized(times: np.ndarray, values: np.ndarray, method: SlopeMethod) -> np.ndarray:
    """Return the f that minimizes |y - f|^2 + weight (Df)' R^-1 (Df) for each column, in Reinsch's banded form.

    A cubic smoothing spline penalises second differences with a tridiagonal R, and Whittaker's filter third
    differences with the identity. The weight maximises the restricted likelihood (Wahba 1985), which
    undersmooths short series far less often than cross-validation does.
    """
    order = 2 if method == "spline" else 3
    stencil = _build_difference_stencil(times, order)
    count = len(stencil)
    gram, metric = np.zeros((2, order + 1, count))
    for lag in range(min(order + 1, count)):
        gram[lag, : count - lag] = (stencil[: count - lag, lag:] * stencil[lag:, : order + 1 - lag]).sum(axis=1)
    if method == "spline":
        span = times[2:] - times[:-2]
        metric[0], metric[1, :-1] = 4 / (3 * span), 2 * np.diff(times)[1:-1] / (3 * span[:-1] * span[1:])
    else:
        metric[0] = 1.0
    differences = sum(stencil[:, [k]] * values[k : k + count] for k in range(order + 1))
    best_score, multipliers = np.full(values.shape[1], np.inf), np.zeros_like(differences)
    for penalty_weight in _PENALTY_WEIGHTS:
        try:
            factor = cholesky_banded(metric + penalty_weight * gram, lower=True, check_finite=False)
        except np.linalg.LinAlgError:  # Nearly coincident times leave no precision for stiffer curves.
            break
        solved = cho_solve_banded((factor, True), differences, check_finite=False)
        misfit = np.maximum((differences * solved).sum(axis=0), np.finfo(float).tiny)
        score = count * np.log(misfit) + 2 * np.log(factor[0]).sum()
        is_better = score < best_score
        best_score[is_better], multipliers[:, is_better] = score[is_better], penalty_weight * solved[:, is_better]
    smooth = values.copy()
    for k in range(order + 1):
        smooth[k : k + count] -= stencil[:, [k]] * multipliers
    return smooth


def _build_difference_stencil(times: np.ndarray, order: int) -> np.ndarray:
    """Return a matrix whose row k weights samples k to k + `order` to estimate that derivative."""
    stencil = np.ones((len(times), 1))
    for k in range(1, order + 1):
        later, earlier = np.pad(stencil[1:], ((0, 0), (1, 0))), np.pad(stencil[:-1], ((0, 0), (0, 1)))
        stencil = k * (later - earlier) / (times[k:] - times[:-k])[:, None]
    return stencil
