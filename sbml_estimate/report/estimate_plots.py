"""Plots of the estimates with their intervals, and of the starts' final objectives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.classification import get_open_interval
from sbml_estimate.analysis.identifiability.summary import Summary
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.optima import get_value_tolerance
from sbml_estimate.report.drawing.estimates import VERDICT_COLOURS, EstimateRow, draw_estimates, draw_starts
from sbml_estimate.text_formatting import format_list

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.problem.parameter import Parameter
    from sbml_estimate.problem.problem import Problem
    from sbml_estimate.report.rendering import Plot

MAX_ESTIMATES = 60


def sort_by_identifiability(summary: Summary, estimates: Mapping[str, float]) -> list[str]:
    """Return the parameter names sorted by verdict, then by decreasing relative standard error."""
    verdicts = list(VERDICT_COLOURS)

    def get_sort_key(name: str) -> tuple[int, float]:
        assessment = summary.parameters[name]
        error = assessment.standard_error / (abs(estimates[name]) or 1e-300)
        return verdicts.index(assessment.verdict), -math.inf if math.isnan(error) else -error

    return sorted(summary.parameters, key=get_sort_key)


def get_named_parameters(problem: Problem, names: Sequence[str]) -> list[Parameter]:
    """Return the estimated parameters `names`."""
    parameters = {parameter.id: parameter for parameter in problem.parameters}
    if unknown := [name for name in names if name not in parameters]:
        raise InputError(f"'{unknown[0]}' was not estimated. Choose from: {format_list(parameters)}.")
    return [parameters[name] for name in names]


def is_logarithmic(parameter: Parameter) -> bool:
    """Return whether `parameter` is plotted on a log axis."""
    return parameter.scale == "log" and parameter.lower > 0


def build_estimates_plot(
    problem: Problem, estimates: Mapping[str, float], summary: Summary, names: Sequence[str] | None = None
) -> Plot:
    """Return the plot of the 95% intervals of `names`, by default of the `MAX_ESTIMATES` least identifiable."""
    if names is None:
        names = list(estimates) if len(estimates) <= MAX_ESTIMATES else sort_by_identifiability(summary, estimates)
        names = names[:MAX_ESTIMATES]
    rows = []
    for parameter in get_named_parameters(problem, names):
        assessment = summary.parameters[parameter.id]
        ends, open_ends = (assessment.low, assessment.high), get_open_interval(parameter)
        is_open = (ends[0] == open_ends[0], ends[1] == open_ends[1])
        value, is_log = estimates[parameter.id], is_logarithmic(parameter)
        rows.append(EstimateRow(parameter.id, value, ends, is_open, assessment.verdict, is_log))
    return partial(draw_estimates, rows)


def build_starts_plot(candidates: Sequence[Candidate]) -> Plot:
    """Return the plot of the sorted final objectives of `candidates`."""
    values = np.sort([candidate.value for candidate in candidates if math.isfinite(candidate.value)])
    tolerance = get_value_tolerance(min(candidate.value for candidate in candidates))
    return partial(draw_starts, values, len(candidates), tolerance)
