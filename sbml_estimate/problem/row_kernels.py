"""Which noise kernel scores each measurement, and the values that its noise model accepts."""

from __future__ import annotations

import numpy as np

from sbml_estimate.engine.codegen import KernelLibrary
from sbml_estimate.errors import InputError
from sbml_estimate.limits import MAX_COUNT_LIMIT
from sbml_estimate.problem.noise_models import NoiseModel
from sbml_estimate.problem.noise_models.codegen import (
    compile_censored_model,
    compile_noise_model,
    compile_probability_ratio,
    supports_censoring,
)
from sbml_estimate.problem.problem import Problem


def find_invalid_value(model: NoiseModel, values: np.ndarray, censoring: np.ndarray) -> tuple[int, str] | None:
    """Return the index of the first value that `model` cannot score, and the reason with its remedy."""
    checks = []
    if censoring.any() and not supports_censoring(model):
        checks.append((censoring != 0, f"is censored, which {model.name} noise cannot score. Choose another noise."))
    if model.is_discrete:
        is_count = (values >= 0) & ((values % 1 == 0) | (censoring != 0)) & ((values > 0) | (censoring >= 0))
        reason = f"is not a count (a non-negative integer), which {model.name} noise needs."
        checks.append((~is_count, f"{reason} Give the raw counts, with `scale` for a factor, or choose another noise."))
        reason = f"is above {MAX_COUNT_LIMIT:,}, the maximum limit of a censored count. Choose log-normal noise."
        checks.append(((censoring != 0) & (values > MAX_COUNT_LIMIT), reason))
    return next(((int(is_invalid.argmax()), reason) for is_invalid, reason in checks if is_invalid.any()), None)


def compile_row_kernels(problem: Problem) -> tuple[np.ndarray, np.ndarray, list[KernelLibrary]]:
    """Return `kernels` and `ratio_kernels` of a `LikelihoodLayout`, and the libraries that must outlive them."""
    data = problem.measurements
    kernels, ratio_kernels = np.zeros((2, len(data)), np.int64)
    libraries = []
    for model, rows in group_rows_by_noise_model(problem):
        if invalid := find_invalid_value(model, data.value[rows], data.censoring[rows]):
            row = rows[invalid[0]]
            raise InputError(
                f"'{problem.observables[data.observable[row]].id}' at time {data.time[row]:g} of experiment "
                f"'{problem.experiments[data.experiment[row]].id}': {data.value[row]:g} {invalid[1]}"
            )
        for side in (-1, 0, 1):
            selected = rows[data.censoring[rows] == side]
            if not len(selected) or (model.is_least_squares and not side):
                continue
            if side and model.is_discrete:
                libraries.append(compile_probability_ratio(model))
                ratio_kernels[selected] = libraries[-1].addresses[0]
            is_density = model.is_discrete or not side
            libraries.append(compile_noise_model(model) if is_density else compile_censored_model(model, side))
            kernels[selected] = libraries[-1].addresses[0]
    return kernels, ratio_kernels, libraries


def group_rows_by_noise_model(problem: Problem) -> list[tuple[NoiseModel, np.ndarray]]:
    """Return each noise model of `problem` with the indices of its measurements."""
    models = [observable.noise_model for observable in problem.observables]
    return [
        (model, np.flatnonzero(np.array([other is model for other in models])[problem.measurements.observable]))
        for model in dict.fromkeys(models)
    ]


def get_kernel_measurements(problem: Problem) -> np.ndarray:
    """Return the linear values, with the limit of a censored count as the smallest count of the upper side."""
    data = problem.measurements
    thresholds = np.where(data.censoring < 0, np.ceil(data.value), np.floor(data.value) + 1)
    return np.where(_find_count_rows(problem) & (data.censoring != 0), thresholds, data.value)


def find_logarithmic_rows(problem: Problem) -> np.ndarray:
    """Return a mask of the rows whose likelihood needs relative accuracy, however small the prediction is."""
    data = problem.measurements
    is_log = np.array([o.transformation != "lin" for o in problem.observables], bool)[data.observable]
    return (is_log | (_find_count_rows(problem) & ((data.value > 0) | (data.censoring > 0)))) & (data.censoring >= 0)


def _find_count_rows(problem: Problem) -> np.ndarray:
    return np.array([o.noise_model.is_discrete for o in problem.observables], bool)[problem.measurements.observable]
