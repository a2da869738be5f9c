"""Test whether a fit's residuals are noise.

A local optimum or a wrong model leaves residuals that are too large, or that follow a curve. The second test needs no
noise level, so it also applies where that is estimated or overstated.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from sbml_estimate.errors import SimulationError

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

Adequacy = Literal["adequate", "inadequate", "undecided"]

_MAX_Z_SCORE = 2.5
_MIN_PAIR_COUNT = 100
"""With fewer pairs of consecutive residuals, local optima pass the tests too."""
_NEGLIGIBLE_CHI2 = 0.1
"""No fit can be distinguishably better than one with this `chi2`, although its residuals are smooth."""


def assess_adequacy(objective: Objective, x: np.ndarray) -> Adequacy:
    """Return the outcome of a chi-square test and a test of lag-1 autocorrelation of the residuals at `x`."""
    try:
        residuals = objective.predict(x, tolerance=1e-6).residuals
    except SimulationError:
        return "undecided"
    problem, data, chi2 = objective.problem, objective.problem.measurements, float(residuals @ residuals)
    if not math.isfinite(chi2) or (chi2 < _NEGLIGIBLE_CHI2 and not problem.relative_noise):
        return "undecided"
    if chi2 > len(data) + _MAX_Z_SCORE * math.sqrt(2 * len(data)):
        return "inadequate"
    order = np.lexsort((data.time, data.observable, data.experiment))
    is_pair = (np.diff(data.experiment[order]) == 0) & (np.diff(data.observable[order]) == 0)
    pair_count = int(is_pair.sum())
    if not (pair_count and chi2):
        return "undecided"
    correlation = (residuals[order][1:] * residuals[order][:-1])[is_pair].mean() * len(data) / chi2
    if correlation * math.sqrt(pair_count) > _MAX_Z_SCORE:
        return "inadequate"
    return "adequate" if pair_count >= _MIN_PAIR_COUNT else "undecided"
