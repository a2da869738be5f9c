"""Plots of the fit against the data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.prediction.query import get_measured_observables
from sbml_estimate.errors import InputError
from sbml_estimate.problem.likelihood_layout import LOG_FACTORS
from sbml_estimate.report.drawing.fit import MAX_SERIES, FitPanel, FitRows, draw_fit
from sbml_estimate.report.fit_curves import list_dose_times, simulate_curves
from sbml_estimate.report.fit_layout import FitLayout, Panel, select_by_misfit
from sbml_estimate.report.style import (
    COLOURS,
)
from sbml_estimate.text_formatting import format_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.problem.problem import Problem
    from sbml_estimate.report.rendering import Plot

MAX_GROUP_PANELS = 100


def build_fit_plot(
    result: FitRecord,
    observables: Sequence[str] | None = None,
    x: str | None = None,
    by: str | None = None,
    max_panels: int = MAX_GROUP_PANELS,
) -> Plot:
    """Return the plot of the data as points and libRoadRunner's curves as lines.

    Args:
        x: "time", or a column or model quantity that differs between experiments. None chooses by the data.
        by: A column with a panel for each of its labels, up to about `max_panels`. None chooses by the data.
    """
    problem = result.problem
    selected = (
        select_by_misfit(problem.measurements.observable, result.residuals)
        if observables is None
        else _get_observable_indices(problem, observables)
    )
    layout, note = FitLayout(problem, selected, x), ""
    if by is None:
        panels = layout.build_panels()
        if x is None and _prefers_experiment_panels(result, panels):
            separate = [panel for group in layout.build_group_panels("experiment") for panel in group]
            panels, by = (separate, "experiment") if len(separate) <= MAX_SERIES else (panels, None)
    else:
        panels, note = _select_groups(layout.build_group_panels(by), result.residuals, max_panels)
    simulate_curves(result, panels)
    return partial(draw_fit, _collect_rows(problem, result, panels), _convert_panels(panels), by is not None, note)


def plot_data(problem: Problem) -> Figure:
    """Plot the data alone, for a failed fit."""
    panels = FitLayout(problem, select_by_misfit(problem.measurements.observable, None)).build_panels()
    for index, panel in enumerate(panels):
        if panel.kind == "prediction":
            panels[index] = Panel("time", panel.series[:MAX_SERIES], None, panel.title, "time", panel.y_label)
    return draw_fit(_collect_rows(problem, None, panels), _convert_panels(panels))


def has_hidden_time_courses(result: FitRecord) -> bool:
    """Return whether every observable has too many series for the default plot to show them over time."""
    data = result.problem.measurements
    if len(result.problem.experiments) <= MAX_SERIES or len(observables := np.unique(data.observable)) > 4:
        return False
    return all(panel.kind == "prediction" for panel in FitLayout(result.problem, observables.tolist()).build_panels())


def _get_observable_indices(problem: Problem, names: Sequence[str]) -> list[int]:
    measured = get_measured_observables(problem)
    if unknown := [name for name in names if name not in measured]:
        raise InputError(f"'{unknown[0]}' is not a measured observable. Choose from: {format_list(measured)}.")
    return [measured[name] for name in dict.fromkeys(names)]


def _prefers_experiment_panels(result: FitRecord, panels: Sequence[Panel]) -> bool:
    """Return whether the time courses are too many for a legend, or have different dose times."""
    if any(panel.kind != "time" for panel in panels):
        return False
    indices = np.unique(result.problem.measurements.experiment[np.concatenate([panel.rows for panel in panels])])
    if len(indices) > len(COLOURS):
        return any(len(panel.series) > len(COLOURS) for panel in panels)
    return len({times.tobytes() for index in indices if len(times := list_dose_times(result, index))}) > 1


def _select_groups(groups: list[list[Panel]], residuals: np.ndarray, max_panels: int) -> tuple[list[Panel], str]:
    """Return the panels of as many `groups` as `max_panels` allows, and a note if some are omitted."""
    rows = [np.concatenate([panel.rows for panel in group]) for group in groups]
    max_count = max(1, max_panels // max(map(len, groups)))
    indices = np.repeat(np.arange(len(groups)), [len(group) for group in rows])
    selected = select_by_misfit(indices, residuals[np.concatenate(rows)], max_count)
    note = f"{len(selected)} of {len(groups)}, from the worst fitted to the best" if len(groups) > max_count else ""
    return [panel for index in selected for panel in groups[index]], note


def _collect_rows(problem: Problem, result: FitRecord | None, panels: Sequence[Panel]) -> FitRows:
    data = problem.measurements
    log_factors = np.array([LOG_FACTORS[item.transformation] for item in problem.observables], float)[data.observable]
    rows = FitRows(
        data.time,
        data.value,
        data.censoring,
        data.experiment,
        log_factors != 0,
        experiment_ids=[experiment.id for experiment in problem.experiments],
        has_actions=any(experiment.actions for experiment in problem.experiments),
    )
    if result is not None:
        value, sd, factor = data.value[:, None], result.noise[:, None] * [-1, 1], log_factors[:, None]
        with np.errstate(all="ignore"):
            rows.error_bars = np.where(factor, value * np.exp(sd / factor), value + sd)
        rows.predictions = result.predictions
        indices = {i for panel in panels if panel.kind == "time" for i in data.experiment[panel.rows].tolist()}
        rows.dose_times = {index: list_dose_times(result, index) for index in indices}
    return rows


def _convert_panels(panels: Sequence[Panel]) -> list[FitPanel]:
    return [
        FitPanel(p.kind, p.series, p.rows, p.axis.values if p.axis else None, p.title, p.x_label, p.y_label)
        for p in panels
    ]
