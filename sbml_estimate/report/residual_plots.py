"""Plots of a fit's residuals."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.identifiability.quantile_residuals import compute_quantile_residuals, has_normal_residuals
from sbml_estimate.problem.objective import Objective
from sbml_estimate.report.axis_labels import AxisLabels
from sbml_estimate.report.drawing.residuals import draw_residuals
from sbml_estimate.report.style import (
    map_times_to_axis,
)

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.problem.problem import Problem
    from sbml_estimate.report.rendering import Plot


def format_residuals_caption(problem: Problem) -> str:
    """Return the caption of `build_residuals_plot`."""
    caption = (
        "If the model and its noise are right, 95% of the points lie in the grey band with no trend, and the "
        "histogram follows the curve."
    )
    if not has_normal_residuals(problem):
        caption += " These are quantile residuals, which put any noise model on the scale of a normal one."
    if problem.measurements.censoring.any():
        caption += " A triangle is a censored value, drawn at random from the range beyond its limit."
    return caption


def build_residuals_plot(result: FitRecord) -> Plot:
    """Return the plot of the quantile residuals."""
    problem, residuals, label = result.problem, result.residuals, "(data - fit) / noise"
    if not has_normal_residuals(problem):
        objective = Objective(problem, result.score_engine)
        prediction = objective.predict(objective.transform.to_search(np.array(list(result.estimates.values()))))
        residuals, label = compute_quantile_residuals(problem, prediction), "quantile residual"
    data = problem.measurements
    if len(np.unique(data.time)) > 1:
        x, x_label = map_times_to_axis(data.time, data.time), AxisLabels(problem).format_time_label()
    else:
        x, x_label = result.predictions, "fitted value"
    names = [observable.id for observable in problem.observables]
    return partial(draw_residuals, residuals, label, x, x_label, data.censoring, data.observable, names)
