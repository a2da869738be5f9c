"""A result's CSV tables. They are for people and spreadsheets, and are never read back."""

from __future__ import annotations

import math

from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.csv_text import format_csv
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.problem.ties import compute_tied_values


def format_estimates(result: FitRecord) -> str:
    """Return CSV text with a row per parameter, including tied and inactive ones."""
    assessments = result.summary.parameters
    rows: list[tuple[object, ...]] = []
    for p in result.problem.parameters:
        entry = assessments[p.id]
        errors = (None if math.isnan(number) else number for number in (entry.standard_error, entry.low, entry.high))
        rows.append((p.id, result.estimates[p.id], *errors, entry.text, p.value, p.lower, p.upper, p.scale))
    for tie, value in compute_tied_values(result.problem, result.estimates):
        rows.append((tie.name, None if math.isnan(value) else value, *[None] * 3, f"tied: {tie.text}", *[None] * 4))
    rows += [(name, *[None] * 4, "no effect on the data", *[None] * 4) for name in result.without_effect]
    header = "parameter estimate standard_error low_95 high_95 verdict start lower_bound upper_bound scale"
    return format_csv(header.split(), rows)


def format_measurements(result: FitRecord) -> str:
    """Return CSV text with a row per measurement, with its prediction and residual."""
    problem, data = result.problem, result.problem.measurements
    experiments = (problem.experiments[index].id for index in data.experiment.tolist())
    observables = (problem.observables[index].id for index in data.observable.tolist())
    columns = (data.time, data.value, result.predictions, result.noise, result.residuals)
    table = dict(zip(("time", "measured", "predicted", "sd", "residual"), columns, strict=True))
    table |= data.get_censoring_column()
    rows = zip(experiments, observables, *(column.tolist() for column in table.values()), strict=True)
    return format_csv(["experiment", "observable", *table], rows)


def format_starts(result: FitRecord) -> str:
    """Return CSV text with a row per candidate, best first, with parameters on the linear scale."""
    space = ParameterTransform(result.problem.parameters)
    rows = ((c.value, c.status, c.iterations, *space.to_linear(c.x).tolist()) for c in result.candidates)
    return format_csv(["objective", "status", "iterations", *space.ids], rows)
