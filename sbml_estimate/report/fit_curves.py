"""Simulate the smooth curves of a fit's panels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.engine.deadline import apply_deadline, get_deadline
from sbml_estimate.errors import InputError
from sbml_estimate.model.trajectory_functions import has_trajectory_function
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.prediction_grid import SeriesSpec, build_curve_times, build_grid_problem
from sbml_estimate.problem.protocols import list_action_times
from sbml_estimate.report.dose_response import build_dose_grid
from sbml_estimate.report.drawing.fit import Series, is_log_spaced
from sbml_estimate.report.fit_layout import Panel

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord

_MAX_DOSE_SIMULATIONS = 120
"""The approximate total over all dose-response curves."""
_DRAWING_SECONDS = 1.3
_CURVE_TOLERANCE = 0.01
"""The largest difference between a curve and the fit's own predictions, relative to the largest of them."""


def list_dose_times(result: FitRecord, experiment_index: int) -> np.ndarray:
    """Return the start and end times of the actions of an experiment's protocol, shaped (actions, 2)."""
    experiment = result.problem.experiments[experiment_index]
    actions = list_action_times(result.problem, experiment, result.estimates) if experiment.actions else []
    return np.array([(time, time + duration) for time, duration, _ in actions]).reshape(-1, 2)


def simulate_curves(result: FitRecord, panels: Sequence[Panel]) -> None:
    """Set the `curve` of each series. It stays None if it cannot be simulated, or misses the fit's predictions."""
    grid = _CurveGrid(result, sum(len(panel.series) for panel in panels if panel.kind == "dose"))
    for panel in panels:
        for series in panel.series if panel.kind in ("time", "dose") else ():
            if panel.kind == "time":
                grid.add_time_course(series)
            else:
                grid.add_dose_response(panel, series)
    if not grid.specs:
        return
    try:
        problem = build_grid_problem(replace(result.problem, experiments=tuple(grid.experiments)), grid.specs)
        with apply_deadline(get_deadline().reserve_seconds(_DRAWING_SECONDS)):
            objective = Objective(problem, result.score_engine)
            mean = objective.predict(objective.transform.to_search(np.array(list(result.estimates.values())))).reported
    except InputError:
        return
    offsets = np.cumsum([len(x) for _, x, _ in grid.curves])[:-1]
    for (series, x, measured_x), y in zip(grid.curves, np.split(mean, offsets), strict=True):
        is_on_grid, predictions = np.isin(measured_x, x), result.predictions[series.rows]
        is_on_grid &= np.isfinite(predictions)
        errors = np.abs(np.interp(measured_x[is_on_grid], x, y) - predictions[is_on_grid])
        if (errors <= _CURVE_TOLERANCE * np.abs(predictions).max()).all() or not predictions.any():
            series.curve = x, y


class _CurveGrid:
    """The experiments and rows that one simulation of all curves needs.

    Attributes:
        curves: Each series, with the x values of its curve and of its rows, in the order of `specs`.
    """

    def __init__(self, result: FitRecord, dose_curve_count: int) -> None:
        self._result, self._data = result, result.problem.measurements
        self.experiments = list(result.problem.experiments)
        self.specs: list[SeriesSpec] = []
        self.curves: list[tuple[Series, np.ndarray, np.ndarray]] = []
        self._dose_count = int(np.clip(_MAX_DOSE_SIMULATIONS / max(dose_curve_count, 1), 20, 60))
        self._time_grids: dict[tuple[int, float], np.ndarray] = {}
        self._dosed_indices: dict[tuple[int, str, float], int] = {}

    def add_time_course(self, series: Series) -> None:
        row, times = series.rows[0], self._data.time[series.rows]
        if not len(finite := times[np.isfinite(times)]):
            return
        # Series with the same end time reuse one grid, which minimises the output times.
        index, observable = int(self._data.experiment[row]), int(self._data.observable[row])
        if (key := (index, float(finite[-1]))) not in self._time_grids:
            dose_times = list_dose_times(self._result, index)
            self._time_grids[key] = build_curve_times(self.experiments[index], finite, 120, dose_times)
        grid = self._time_grids[key]
        if has_trajectory_function(formula := self._result.problem.observables[observable].formula, "increment"):
            grid = np.unique(finite)  # Between its rows, an increment would fall back to 0 after each one.
        elif has_trajectory_function(formula):
            grid = np.union1d(grid, finite)
        self.specs.append(SeriesSpec(index, observable, grid, self._data.overrides[row]))
        self.curves.append((series, grid, times))

    def add_dose_response(self, panel: Panel, series: Series) -> None:
        axis, row = panel.axis, series.rows[-1]
        if axis is None or not axis.quantity:
            return
        doses, base = axis.values[self._data.experiment[series.rows]], int(self._data.experiment[row])
        if doses[0] == doses[-1]:
            return
        grid = build_dose_grid(doses, self._dose_count, is_log_spaced(axis.values[self._data.experiment[panel.rows]]))
        for dose in grid.tolist():
            index = self._dosed_indices.setdefault((base, axis.name, dose), len(self.experiments))
            if index == len(self.experiments):
                self.experiments.append(replace(axis.set_dose(self.experiments[base], dose), id=f"curve point {index}"))
            observable = int(self._data.observable[row])
            self.specs.append(SeriesSpec(index, observable, self._data.time[[row]], self._data.overrides[row]))
        self.curves.append((series, grid, doses))
