"""Merge the models of a PEtab problem into one. Each experiment activates one model and freezes the others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import Event, Expr, OdeModel, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO, make_number
from sbml_estimate.problem.problem import Measurements, Problem


@dataclass(frozen=True)
class ModelProblem:
    """The problem of one model.

    Attributes:
        rows: The indices of its measurements in the measurement table.
        targets: The model's id for each row of the parameter table that has one.
    """

    problem: Problem
    rows: list[int]
    targets: Mapping[str, str]


def merge_model_problems(parts: Mapping[str, ModelProblem], values: Mapping[str, float]) -> Problem:
    """Return the merged problem, in which each model's ids have the prefix `<model id>:`.

    Args:
        values: The nominal value of each row of the parameter table, which all models share.
    """
    problems = [_prefix_ids(name, part, values.keys()) for name, part in parts.items()]
    shared = {id_: make_number(values[id_]) for part in parts.values() for id_ in part.targets}
    model = OdeModel(
        id="_and_".join(parts),
        initial=shared | {id_: value for p in problems for id_, value in p.model.initial.items()},
        rates={id_: rate for p in problems for id_, rate in p.model.rates.items()},
        rules={id_: rule for p in problems for id_, rule in p.model.rules.items()},
        events=tuple(event for p in problems for event in p.model.events),
    )
    parameters = tuple(replace(p, target=p.id if p.id in shared else None) for p in problems[0].parameters)
    estimated = {parameter.id for parameter in parameters}
    return Problem(
        model,
        tuple(experiment for p in problems for experiment in p.experiments),
        tuple(observable for p in problems for observable in p.observables),
        _concatenate_measurements(problems).take(np.argsort(np.concatenate([part.rows for part in parts.values()]))),
        parameters,
        {id_: value for id_, value in values.items() if id_ not in estimated},
    )


def _concatenate_measurements(problems: list[Problem]) -> Measurements:
    columns, experiments, observables = [], 0, 0
    for problem in problems:
        data = problem.measurements
        columns.append(
            (data.experiment + experiments, data.observable + observables, data.time, data.value, data.overrides)
        )
        experiments, observables = experiments + len(problem.experiments), observables + len(problem.observables)
    return Measurements(*map(np.concatenate, zip(*columns, strict=True)))


def _prefix_ids(name: str, part: ModelProblem, parameters: Collection[str]) -> Problem:
    problem, model = part.problem, part.problem.model
    renaming = {Symbol(id_): Symbol(f"{name}:{id_}") for id_ in (*model.initial, *model.rules)}
    in_periods = {source: new for source, new in renaming.items() if source.name not in parameters}
    switch = f"{name} runs"
    active = Symbol(switch) > 0.5

    def rename_all(formulas: Mapping[str, Expr], symbols: Mapping[Expr, Expr] = renaming) -> dict[str, Expr]:
        return {f"{name}:{id_}": substitute_symbols(formula, symbols) for id_, formula in formulas.items()}

    def rename_event(source: Event) -> Event:
        delay, priority = (
            None if f is None else substitute_symbols(f, renaming) for f in (source.delay, source.priority)
        )
        trigger, assignments = (
            symengine.And(active, substitute_symbols(source.trigger, renaming)),
            rename_all(source.assignments),
        )
        return replace(
            source, id=f"{name}:{source.id}", trigger=trigger, assignments=assignments, delay=delay, priority=priority
        )

    def rename_experiment(source: Experiment) -> Experiment:
        first, *later = (replace(period, changes=rename_all(period.changes, in_periods)) for period in source.periods)
        return Experiment(f"{name}:{source.id}", (replace(first, changes={**first.changes, switch: ONE}), *later))

    links = {f"{name}:{target}": Symbol(id_) for id_, target in part.targets.items()}
    rates = {id_: symengine.Piecewise((rate, active), (ZERO, True)) for id_, rate in rename_all(model.rates).items()}
    initial = rename_all(model.initial) | links | {switch: ZERO}
    observables = tuple(
        replace(
            o,
            id=f"{name}:{o.id}",
            formula=substitute_symbols(o.formula, renaming),
            noise=substitute_symbols(o.noise, renaming),
        )
        for o in problem.observables
    )
    return replace(
        problem,
        model=OdeModel(name, initial, rates, rename_all(model.rules), tuple(map(rename_event, model.events))),
        experiments=tuple(map(rename_experiment, problem.experiments)),
        observables=observables,
    )
