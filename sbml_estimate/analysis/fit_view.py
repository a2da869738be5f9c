"""The fields of a `FitRecord` that analyses read. `fitting` imports `analysis`, so the reverse import is forbidden."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from sbml_estimate.analysis.identifiability.summary import Summary
    from sbml_estimate.problem.problem import Problem


class FitView(Protocol):
    """A finished fit; see `FitRecord` for the attributes."""

    @property
    def problem(self) -> Problem: ...
    @property
    def engine(self) -> str: ...
    @property
    def estimates(self) -> Mapping[str, float]: ...
    @property
    def predictions(self) -> np.ndarray: ...
    @property
    def noise(self) -> np.ndarray: ...
    @property
    def summary(self) -> Summary: ...
