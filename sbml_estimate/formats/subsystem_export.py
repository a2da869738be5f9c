"""Export subsystems as standalone SBML files, with their inputs written as piecewise rules."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import symengine
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.inputs import inline_inputs
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel, substitute_symbols
from sbml_estimate.model.operators import ZERO, make_number
from sbml_estimate.model.sbml.writer import write_sbml
from sbml_estimate.problem.curves import simulate_curves
from sbml_estimate.problem.decomposition.split import Decomposition
from sbml_estimate.problem.decomposition.subproblems import Curves
from sbml_estimate.problem.problem import Problem


def write_subsystem_sbml(
    decomposition: Decomposition, inputs: Curves, values: Mapping[str, float]
) -> Iterator[tuple[str, str]]:
    """Yield (file name, SBML) for each subsystem in each of its experiments, at the parameter `values`."""
    experiments = decomposition.problem.experiments
    for ordinal, subsystem in enumerate(decomposition.subsystems, 1):
        problem = decomposition.builder.build_problem(subsystem.spec, inputs)
        for index, model in zip(subsystem.spec.experiments, _build_standalone_models(problem, values), strict=True):
            name = f"{ordinal}_{_sanitize_name('_'.join(subsystem.species[:2]))}"
            if len(experiments) > 1:
                name += f"_in_{index + 1}_{_sanitize_name(experiments[index].id)}"
            yield f"{name}.xml", write_sbml(model)


def _sanitize_name(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:40]


def _build_standalone_models(problem: Problem, values: Mapping[str, float]) -> Iterator[OdeModel]:
    """Yield the model of each experiment, with the initial values after any pre-equilibration."""
    estimates = {parameter.id: values.get(parameter.id, parameter.value) for parameter in problem.parameters}
    numbers = {Symbol(id_): make_number(value) for id_, value in estimates.items()}
    ids = list(problem.model.initial)
    for experiment in problem.experiments:
        start = next(period.start for period in experiment.periods if math.isfinite(period.start))
        initial_values = simulate_curves(problem, estimates, list(map(Symbol, ids)), [start], [experiment], "auto")[
            0, 0
        ]
        model = replace(problem.model, initial=dict(zip(ids, map(make_number, initial_values), strict=True)))
        yield _shift_origin(inline_inputs(_add_periods(model, experiment, start, numbers), experiment.inputs), start)


def _add_periods(model: OdeModel, experiment: Experiment, start: float, numbers: Mapping[Expr, Expr]) -> OdeModel:
    """Return `model` with an event for each period of `experiment` after `start`."""
    events = tuple(
        Event(
            f"period_{ordinal}",
            symengine.Ge(TIME, period.start),
            {id_: substitute_symbols(change, numbers) for id_, change in period.changes.items()},
        )
        for ordinal, period in enumerate(experiment.periods, 1)
        if period.start > start and period.changes
    )
    changed = {id_: ZERO for event in events for id_ in event.assignments}
    return replace(model, rates=changed | dict(model.rates), events=(*model.events, *events))


def _shift_origin(model: OdeModel, start: float) -> OdeModel:
    """Return `model` with time counted from `start`, because an SBML simulation begins at 0."""
    if start == 0:
        return model

    def shift_time(formula: Expr) -> Expr:
        return substitute_symbols(formula, {TIME: TIME + start})

    def shift_formulas(formulas: Mapping[str, Expr]) -> dict[str, Expr]:
        return {id_: shift_time(formula) for id_, formula in formulas.items()}

    events = tuple(
        replace(
            event,
            trigger=shift_time(event.trigger),
            assignments=shift_formulas(event.assignments),
            delay=None if event.delay is None else shift_time(event.delay),
            priority=None if event.priority is None else shift_time(event.priority),
        )
        for event in model.events
    )
    return replace(model, rates=shift_formulas(model.rates), rules=shift_formulas(model.rules), events=events)
