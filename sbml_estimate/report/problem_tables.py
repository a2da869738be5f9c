"""A problem's experiments, observables, parameters and relations as tables of text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sbml_estimate.model.experiment import Action
from sbml_estimate.model.model import Expr
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_count, format_list

Row = tuple[str, ...]


class TextTable(NamedTuple):
    headers: Row
    rows: Sequence[Row]


def format_problem_size(problem: Problem) -> str:
    """Return the model's id with the numbers of states, measurements, experiments and parameters."""
    return (
        f"{problem.model.id}: {format_count(len(problem.model.states), 'state')}, "
        f"{format_count(len(problem.measurements), 'measurement')} in "
        f"{format_count(len(problem.experiments), 'experiment')}, "
        f"{format_count(len(problem.parameters), 'parameter')} to estimate"
    )


def build_problem_tables(problem: Problem) -> dict[str, TextTable]:
    """Return the tables by title. A table may have no rows."""
    parameter_rows = [*map(_format_parameter, problem.parameters)]
    return {
        "Experiments": TextTable(("name", "data", "times", "settings"), [*_format_experiments(problem)]),
        "Observables": TextTable(("name", "formula", "data", "noise"), [*_format_observables(problem)]),
        "Parameters": TextTable(("name", "start", "lower", "upper", "scale", ""), parameter_rows),
        "Ties, constraints and priors on formulas": TextTable(("kind", "formula"), [*_format_relations(problem)]),
    }


def _format_relations(problem: Problem) -> Iterator[Row]:
    yield from (("tie", f"{tie.name} = {tie.text}") for tie in problem.ties)
    yield from (("constraint", text) for text in dict.fromkeys(constraint.text for constraint in problem.constraints))
    yield from (("prior", f"{entry.text}: {entry.prior}") for entry in problem.formula_priors)


def _format_experiments(problem: Problem) -> Iterator[Row]:
    rows = problem.measurements
    order = np.argsort(rows.experiment, kind="stable")
    ends = np.searchsorted(rows.experiment[order], np.arange(1, len(problem.experiments)))
    for experiment, times in zip(problem.experiments, np.split(rows.time[order], ends), strict=True):
        finite = times[np.isfinite(times)]
        span = [f"times {finite.min():g} to {finite.max():g}"] if finite.size else []
        span += ["steady state"] if finite.size < times.size else []
        periods = (
            _format_period(period.start, period.changes, len(experiment.periods) > 1) for period in experiment.periods
        )
        settings = filter(
            None, [*periods, format_list([*map(_format_action, experiment.actions)], 3) if experiment.actions else ""]
        )
        yield experiment.id, format_count(times.size, "value"), " and ".join(span), "; ".join(settings)


def _format_observables(problem: Problem) -> Iterator[Row]:
    data, size = problem.measurements, len(problem.observables)
    counts = np.bincount(data.observable, minlength=size).tolist()
    censored_counts = np.bincount(data.observable[data.censoring != 0], minlength=size).tolist()
    for observable, count, censored_count in zip(problem.observables, counts, censored_counts, strict=True):
        values = format_count(count, "value") + (f", {censored_count} censored" if censored_count else "")
        scale = "" if observable.transformation == "lin" else f"{observable.transformation}-"
        level = (
            "given in each row"
            if str(observable.noise) in observable.placeholders
            else _format_formula(observable.noise)
        )
        noise = f"{scale}{observable.distribution} noise"
        noise += f": {level}" if observable.noise_model.parameter_name else ""
        yield observable.id, f"= {_format_formula(observable.formula)}", values, noise


def _format_parameter(parameter: Parameter) -> Row:
    ends = [end for end, assumed in zip(("lower", "upper"), parameter.assumed, strict=True) if assumed]
    remarks = ["bounds assumed" if len(ends) == 2 else f"{ends[0]} bound assumed"] if ends else []
    remarks += [] if parameter.role == "model" else [parameter.role]
    remarks += [] if parameter.prior is None else [f"prior {parameter.prior}"]
    remarks += [] if parameter.lower <= parameter.value <= parameter.upper else ["starts outside its bounds"]
    numbers = (f"{number:.4g}" for number in (parameter.value, parameter.lower, parameter.upper))
    return parameter.id, *numbers, parameter.scale, ", ".join(remarks)


def _format_period(start: float, changes: Mapping[str, Expr], show_start: bool) -> str:
    values = format_list([f"{id_} = {_format_formula(value)}" for id_, value in sorted(changes.items())], 6)
    start_label = "steady state" if start == -np.inf else f"from {start:g}"
    return f"{start_label}: {values or 'as in the model'}" if show_start or start else values


def _format_action(action: Action) -> str:
    value = _format_formula(action.value * action.factor)
    text = f"{action.target} {'=' if action.kind == 'set' else '+='} {value} at {_format_formula(action.time)}"
    text += f" over {_format_formula(action.duration)}" if action.duration != 0 else ""
    return f"{text} ({action.count} times, every {action.interval:g})" if action.count > 1 else text


def _format_formula(formula: Expr) -> str:
    text = re.sub(r"(?<![\w.])\d+\.\d{7,}", lambda digits: f"{float(digits[0]):g}", str(formula))
    return text if len(text) <= 60 else f"{text[:57]}..."
