"""Whether a parameter belongs to the dynamics, to an observable or to the noise, for formats that do not say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import symengine

from sbml_estimate.model.model import Expr, OdeModel, list_symbols
from sbml_estimate.problem.parameter import Parameter, Role
from sbml_estimate.problem.problem import Problem


def assign_roles(problem: Problem) -> tuple[Parameter, ...]:
    """Return the parameters, each with the first role (model, observation, noise) that depends on it."""
    model, dependencies = problem.model, _find_dependencies(problem)
    roots: dict[Role, Iterable[Expr]] = {
        "model": _iterate_dynamics(model),
        "observation": [observable.formula for observable in problem.observables],
        "noise": [observable.noise for observable in problem.observables],
    }
    roles: dict[str, Role] = {}
    for role, formulas in roots.items():
        pending = [id_ for formula in formulas for id_ in list_symbols(formula)]
        while pending:
            if (id_ := pending.pop()) not in roles:
                roles[id_] = role
                pending += dependencies.get(id_, ())
                if (definition := model.rules.get(id_, model.initial.get(id_))) is not None:
                    pending += list_symbols(definition)
    return tuple(replace(parameter, role=roles.get(parameter.id, "model")) for parameter in problem.parameters)


def _iterate_dynamics(model: OdeModel) -> Iterator[Expr]:
    yield from map(symengine.Symbol, model.states)
    yield from model.rates.values()
    for event in model.events:
        formulas = event.trigger, event.delay, event.priority, *event.assignments.values()
        yield from (formula for formula in formulas if formula is not None)


def _find_dependencies(problem: Problem) -> dict[str, set[str]]:
    """Return each id's dependencies through parameter targets, period changes and placeholder overrides."""
    dependencies: dict[str, set[str]] = defaultdict(set)
    for parameter in problem.parameters:
        dependencies[parameter.target or parameter.id].add(parameter.id)
    for period in (period for experiment in problem.experiments for period in experiment.periods):
        for id_, value in period.changes.items():
            dependencies[id_].update(list_symbols(value))
    for observable, overrides in zip(problem.measurements.observable, problem.measurements.overrides, strict=True):
        for placeholder, value in zip(problem.observables[observable].placeholders, overrides, strict=True):
            if not isinstance(value, float):
                dependencies[placeholder].update(list_symbols(value))
    return dependencies
