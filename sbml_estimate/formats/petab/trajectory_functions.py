"""Trajectory functions in observables, of which PEtab can state only an integral, as a further state."""

from __future__ import annotations

from dataclasses import replace

from symengine import Symbol

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.model import Expr, list_symbols
from sbml_estimate.model.operators import ZERO, get_operator_name
from sbml_estimate.model.trajectory_functions import list_trajectory_calls
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.trajectory.windows import uses_trajectory_functions


def convert_integrals(problem: Problem) -> Problem:
    """Return `problem` with a state for each integral. Raises UnsupportedError for any other trajectory function."""
    if not uses_trajectory_functions(problem):
        return problem
    model, rates = problem.model, dict[str, Expr]()
    has_steady_state = problem.measurements.time.max() == float("inf") or any(
        period.start == -float("inf") for experiment in problem.experiments for period in experiment.periods
    )

    def convert_formula(formula: Expr, observable: str) -> Expr:
        states = {}
        for call in list_trajectory_calls(formula):
            name, function = get_operator_name(call), call.args[0]
            context, hint = (
                f"PEtab cannot state {name}() in the observable {observable}",
                "Export a problem without it.",
            )
            if name != "integral":
                raise UnsupportedError(f"{context}. {hint}")
            if has_steady_state:
                raise UnsupportedError(f"{context} beside a steady state, which the integral would not reach. {hint}")
            if foreign_ids := [id_ for id_ in list_symbols(function) if id_ not in model]:
                raise UnsupportedError(f"{context} with '{foreign_ids[0]}' inside it. Move that outside integral().")
            states[call] = Symbol(str(call))
            rates[str(call)] = convert_formula(function, observable)
        return formula.xreplace(states)

    observables = tuple(
        replace(o, formula=convert_formula(o.formula, o.id), noise=convert_formula(o.noise, o.id))
        for o in problem.observables
    )
    initial = {**model.initial, **dict.fromkeys(rates, ZERO)}
    return replace(
        problem,
        model=replace(model, initial=initial, rates={**model.rates, **rates}, sbml=None),
        observables=observables,
    )


def strip_trajectory_functions(problem: Problem) -> Problem:
    """Return `problem` with each call replaced by the sum of its arguments, which suffices for a parameter table."""

    def strip_calls(formula: Expr) -> Expr:
        return formula.xreplace({call: strip_calls(sum(call.args)) for call in list_trajectory_calls(formula)})

    observables = (replace(o, formula=strip_calls(o.formula), noise=strip_calls(o.noise)) for o in problem.observables)
    return replace(problem, observables=tuple(observables))
