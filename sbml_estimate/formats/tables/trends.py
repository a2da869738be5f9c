"""The test that tells a time-varying input from noisy measurements of a constant species."""

from __future__ import annotations

import math

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.model.model import TIME, Expr, OdeModel

_SIGNIFICANCE = 0.002
"""For each test, divided among the experiments. About 1 in 200 columns of white noise is refused."""


def is_time_invariant(model: OdeModel, formula: Expr) -> bool:
    """Return whether `formula` reads neither time nor a state, directly or through rules."""
    formulas = [formula, *(model.rules[id_] for id_ in model.list_rules([formula]))]
    return not any(symbol == TIME or symbol.name in model.rates for f in formulas for symbol in f.free_symbols)


def check_no_trend(data: TableData, quantity: str, points: np.ndarray) -> None:
    """Refuse the points of a constant quantity, sorted by experiment and time, if they depend on time."""
    points = points[np.isfinite(points["time"])]
    time_series = np.split(points, 1 + np.flatnonzero(np.diff(points["experiment"])))
    for series in time_series:
        if compute_trend_p_value(series["time"], series["value"]) < _SIGNIFICANCE / len(time_series):
            raise InputError(
                f"{data.locate(series[0])}: the values change systematically with time, but the model holds {quantity} "
                "constant, so this is probably an input. Let the column drive the model with "
                f"inputs={{{quantity!r}: 'linear'}} (--input {quantity}=linear), or leave it out (--ignore)."
            )


def compute_trend_p_value(times: np.ndarray, values: np.ndarray) -> float:
    """Return the smallest p-value of several tests against white noise around a constant. `times` is sorted."""
    from scipy.special import fdtrc, ndtr

    distinct_times, ranks = np.unique(times, return_inverse=True)
    if len(distinct_times) < 2 or len(values) < 3 or np.ptp(values) == 0:
        return 1.0
    deviations = (values - values.mean()) / np.ptp(values)
    total = float(deviations @ deviations)
    p_values = []
    # F tests of a line and a parabola, in time and in its rank, which suits logarithmic sampling.
    for abscissa in (times - times[0], ranks):
        for degree in (1, 2):
            if (dof := len(values) - degree - 1) >= degree and len(distinct_times) > degree:
                design = np.vander(abscissa / abscissa[-1], degree + 1)
                residuals = deviations - design @ np.linalg.lstsq(design, deviations)[0]
                unexplained = max(float(residuals @ residuals), 1e-30)
                p_values.append(fdtrc(degree, dof, max(total / unexplained - 1, 0) * dof / degree))
    # The von Neumann ratio of successive differences detects steps, pulses and oscillations.
    means = np.bincount(ranks, deviations) / np.bincount(ranks)
    if (count := len(means)) > 3 and np.ptp(means) > 0:
        ratio = np.sum(np.diff(means) ** 2) / (count * means.var())
        p_values.append(ndtr((ratio - 2) / math.sqrt(4 * (count - 2) / (count**2 - 1))))
    # Noise does not repeat a value exactly from one time to the next at most times, as a step input does.
    if count > 3 and 0 < np.count_nonzero(np.diff(means)) <= (count - 1) / 3:
        p_values.append(0.0)
    return float(min(p_values))
