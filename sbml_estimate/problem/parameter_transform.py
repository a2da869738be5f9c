"""The scales on which parameters are searched. A point on them is called `x`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sbml_estimate.problem.parameter import Parameter


class ParameterTransform:
    """Converts between linear values and `x`, which is the value itself or the logarithm of its magnitude.

    Attributes:
        signs: 0 for a linear scale, and else the sign of the values.
        start: The start values, moved inside the bounds.
        units: For each `x`, its characteristic step size.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.ids = tuple(p.id for p in parameters)
        self.signs = np.array([0.0 if p.scale == "lin" else -1.0 if p.lower < 0 else 1.0 for p in parameters])
        columns = np.array([(p.lower, p.upper, p.value) for p in parameters], float).reshape(-1, 3)
        self._linear_lower, self._linear_upper, self.values = columns.T.copy()
        bounds = self.to_search(self._linear_lower), self.to_search(self._linear_upper)
        self.lower, self.upper = np.minimum(*bounds), np.maximum(*bounds)
        self.start = self.to_search(np.clip(self.values, self._linear_lower, self._linear_upper))
        widths = self.upper - self.lower
        linear = np.where((widths > 0) & (widths < np.inf), widths / 6, np.maximum(np.abs(self.values), 1.0))
        self.units = np.where(self.signs == 0, linear, 1.0)

    def to_search(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.signs == 0, values, np.log(values * self.signs))

    def to_linear(self, x: np.ndarray) -> np.ndarray:
        """Return the linear values of `x`. A point on a bound gives that bound exactly."""
        values = np.where(self.signs == 0, x, self.signs * np.exp(np.where(self.signs == 0, 0.0, x)))
        inside = (x >= self.lower) & (x <= self.upper)
        return np.where(inside, np.clip(values, self._linear_lower, self._linear_upper), values)

    def get_slopes(self, x: np.ndarray) -> np.ndarray:
        """Return the derivative of each linear value by its `x`."""
        return np.where(self.signs == 0, 1.0, self.to_linear(x))

    def to_dict(self, x: np.ndarray) -> dict[str, float]:
        return dict(zip(self.ids, self.to_linear(x).tolist(), strict=True))
