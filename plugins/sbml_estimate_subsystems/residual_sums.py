"""Compare a fit's residuals with those of the smoothed series.

Their ratio is about 1 for a good fit whatever the stated noise, and an estimated noise level cannot grow to hide a bad
one. It detects a stagnated search, and locates errors in the model.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sbml_estimate.plugin_api.problem import Prediction, Problem

_LOG_SLOPES = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}


@dataclass(frozen=True, eq=False)
class ResidualSums:
    """For each observable, sums of squares in units of the problem's own noise.

    Attributes:
        observed: Of the residuals about the fit.
        expected: Of the residuals about the smoothed series. A row that has none counts 1.
        counts: The number of rows.
        is_stated: Whether the noise levels are fixed rather than estimated.
    """

    observed: np.ndarray
    expected: np.ndarray
    counts: np.ndarray
    is_stated: bool

    @classmethod
    def from_prediction(cls, problem: Problem, prediction: Prediction, noise: np.ndarray) -> ResidualSums:
        """Return the sums for `prediction`. `noise` is each row's linear SD about its smoothed series, or NaN."""
        data, size = problem.measurements, len(problem.observables)
        slopes = np.array([_LOG_SLOPES[o.transformation] for o in problem.observables])[data.observable]
        linear_sd = prediction.sd * np.where(slopes > 0, slopes * data.value, 1.0)
        expected = np.where(np.isnan(noise), 1.0, noise / linear_sd) ** 2
        sum_rows = partial(np.bincount, data.observable, minlength=size)
        is_stated = not (problem.relative_noise or any(parameter.role == "noise" for parameter in problem.parameters))
        return cls(sum_rows(prediction.residuals**2), sum_rows(expected), sum_rows(), is_stated)

    @property
    def objective_unit(self) -> float:
        """The scale of objective tolerances: 1, or less where the stated noise exceeds the data's."""
        return float(np.clip(self.expected.sum() / self.counts.sum(), 1e-8, 1.0)) if self.is_stated else 1.0

    def compute_misfits(self, input_variance: np.ndarray | float = 0.0) -> np.ndarray:
        """Return each observable's ratio of RMS residuals. `input_variance` is added to the expected sum of squares."""
        return np.sqrt(self.observed / np.maximum(self.expected + input_variance, 1e-300))

    @property
    def is_poor(self) -> bool:
        """Whether any observable fits poorly, or all together exceed both the stated and the smoothed noise."""
        count = self.counts.sum()
        limit = (1 + 4 * math.sqrt(2 / count)) * max(count, self.expected.sum())
        return bool(self.flag_poor().any() or (self.is_stated and self.observed.sum() > limit))

    def flag_poor(self, input_variance: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a mask of the observables whose misfit is significant and whose residuals exceed any stated noise."""
        limits = np.maximum(1 + 4 / np.sqrt(np.maximum(self.counts, 1)), 1.3)
        is_outside = self.observed > limits * (self.counts + input_variance) if self.is_stated else True
        return (self.compute_misfits(input_variance) > limits) & is_outside
