"""The start point of a profile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sbml_estimate.estimation.protocol import Candidate


@dataclass(frozen=True, eq=False)
class ProfileStart:
    """The optimum from which all branches start. Arrays are on the search scale.

    Attributes:
        critical_root: The likelihood root at the interval's ends: 1.96 for 95%.
        errors: The linear approximation's standard errors.
        widths: The range of each parameter.
        alternatives: Other fits below the threshold, shaped (fits, parameters).
        relaxed_optimum: The optimum without the bounds, if one is active.
        plateau_exits: Points that are predicted to be at the threshold, where a parameter has left a plateau.
    """

    x: np.ndarray
    value: float
    critical_root: float
    errors: np.ndarray
    widths: np.ndarray
    alternatives: np.ndarray
    relaxed_optimum: Candidate | None = None
    plateau_exits: tuple[np.ndarray, ...] = ()
