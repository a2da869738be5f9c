"""Fitted models compared by information criteria (Burnham and Anderson 2002)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.errors import InputError

if TYPE_CHECKING:
    from sbml_estimate.analysis.fit_view import FitView

CRITERIA = ("aic", "aicc", "bic")


def compare_results(results: Mapping[str, FitView], criterion: str) -> list[dict[str, Any]]:
    """Return a row for each fit, the best first, with its difference in `criterion` and its Akaike weight."""
    if criterion not in CRITERIA:
        raise InputError(f"There is no criterion {criterion!r}. Choose from: {', '.join(CRITERIA)}.")
    if len(results) < 2:
        raise InputError("A comparison needs two results or more.")
    _require_same_data(results)
    rows: list[dict[str, Any]] = []
    for name, result in results.items():
        summary = result.summary
        criteria = {key: getattr(summary, key) for key in CRITERIA}
        rows.append({"model": name, "parameters": summary.unknowns, "nll": summary.nll, **criteria})
    rows.sort(key=lambda row: row[criterion])
    scores = np.array([row[criterion] for row in rows])
    if not np.isfinite(scores[0]):
        raise InputError(f"There are too few measurements for {criterion}. Use aic or bic.")
    weights = np.exp((scores[0] - scores) / 2)
    for row, score, weight in zip(rows, scores, weights / weights.sum(), strict=True):
        row.update(difference=float(score - scores[0]), weight=float(weight))
    return rows


def _require_same_data(results: Mapping[str, FitView]) -> None:
    """Raise `InputError` unless `results` have the same measurements, in any row order and under any names."""
    tables = {}
    for name, result in results.items():
        data = result.problem.measurements
        tables[name] = np.array([np.sort(data.time), np.sort(data.value), np.sort(data.censoring)])
    (first, expected), *others = tables.items()
    for name, table in others:
        if table.shape != expected.shape or not np.allclose(table, expected, rtol=1e-9, atol=0):
            raise InputError(
                f"'{first}' and '{name}' were fitted to different data ({expected.shape[1]:,} and {table.shape[1]:,} "
                "measurements), so their likelihoods cannot be compared. Fit each model to the same measurements."
            )
