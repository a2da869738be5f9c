"""A surrogate objective for the first iterations of a fit, in which predictions are compared on an asinh scale.

Far from the optimum, predictions are wrong by orders of magnitude. In a sum of squares those that are too high then
dominate, and those that are too low have almost no gradient, so a fit tends to switch reactions off. The asinh scale is
logarithmic above a small fraction of each observable's maximum, and treats both alike. It is scaled to have slope 1 at
each measurement, so the surrogate agrees with the objective to second order where the residuals vanish.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sbml_estimate.problem.objective import Objective

_LINEAR_FRACTION = 0.02
"""The scale is linear below this fraction of an observable's maximum."""
_LOGARITHMIC_SCALE_FACTOR = 1e-18
_MAX_NEGATIVE_FRACTION = 0.2
"""An observable with data below minus this fraction of its maximum is signed, and is not compressed."""


def compute_compression_scales(objective: Objective) -> np.ndarray:
    """Return each row's asinh scale, or 0 unless it is a least-squares row of a non-negative observable."""
    data, rows = objective.problem.measurements, objective.get_native_state().rows
    maxima, minima = np.zeros((2, len(objective.problem.observables)))
    np.maximum.at(maxima, data.observable, data.value)
    np.minimum.at(minima, data.observable, data.value)
    scales = np.where(minima >= -_MAX_NEGATIVE_FRACTION * maxima, _LINEAR_FRACTION * maxima, 0.0)
    return np.where((rows.kernels == 0) & (rows.log_factors == 0), scales[data.observable], 0.0)


@contextmanager
def compress_predictions(objective: Objective, min_error: float = 0.0, is_logarithmic: bool = False) -> Iterator[None]:
    """Make `objective` evaluate the surrogate, in this thread only.

    Args:
        min_error: A relative error that is added in quadrature to each constant noise level, so that the most precise
            measurements do not dominate.
        is_logarithmic: Keep the scale logarithmic down to zero for measurements above its linear range. A prediction
            that is too low by many orders of magnitude then still has a gradient.
    """
    likelihood, scales = objective.get_native_state(), objective.get_thread_local(compute_compression_scales)
    rows, evaluation = likelihood.rows, likelihood.evaluation
    if is_logarithmic:
        scales = np.where(rows.data > scales, _LOGARITHMIC_SCALE_FACTOR * scales, scales)
    gains = np.hypot(scales, rows.data)
    if min_error and not objective.problem.relative_noise:
        is_constant = (rows.sd_indices == evaluation.output_count) & ~np.isin(rows.sd_slots, evaluation.calls.results)
        sds = np.where(is_constant, evaluation.memory[rows.sd_slots], 0.0)
        gains /= np.hypot(1.0, np.divide(min_error * gains, sds, out=np.zeros(len(sds)), where=sds > 0))
    likelihood.compression_scales, likelihood.compression_gains = scales, gains
    likelihood.is_compressed, likelihood.is_logarithmic = 1, int(is_logarithmic)
    try:
        yield
    finally:
        likelihood.is_compressed = likelihood.is_logarithmic = 0
