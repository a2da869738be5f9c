"""Apply estimates to the user's model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.formula import compute_initial_values, evaluate_formula
from sbml_estimate.model.model import Expr, list_symbols, substitute_symbols
from sbml_estimate.model.operators import make_number
from sbml_estimate.model.sbml.writer import write_sbml_with_values
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.ties import compute_tied_values
from sbml_estimate.text_formatting import format_list


def get_model_values(
    problem: Problem, estimates: Mapping[str, float], experiment_id: str | None = None
) -> dict[str, float]:
    """Return the initial values that `estimates`, and the experiment if one is named, give the model."""
    values = {id_: value for id_, value in problem.fixed.items() if id_ in problem.model.initial}
    values |= {p.target: estimates[p.id] for p in problem.parameters if p.target is not None}
    if experiment_id is not None:
        return values | _compute_experiment_values(problem, estimates, values, experiment_id)
    if changes := _find_shared_changes(problem):
        available = {**compute_initial_values(problem.model, values), **problem.fixed, **estimates}
        values |= {id_: evaluate_formula(formula, available) for id_, formula in changes.items()}
    for tie, value in compute_tied_values(problem, estimates):
        if tie.target is not None and not tie.experiments and math.isfinite(value):
            values[tie.target] = value
    return values


def _compute_experiment_values(
    problem: Problem, estimates: Mapping[str, float], shared_values: Mapping[str, float], experiment_id: str
) -> dict[str, float]:
    """Return the values that an experiment sets. Raise InputError if initial values alone do not reproduce it."""
    experiments = {experiment.id: experiment for experiment in problem.experiments}
    if (experiment := experiments.get(experiment_id)) is None:
        raise InputError(f"There is no experiment {experiment_id!r}. Choose from: {format_list(experiments)}.")
    model, (first, *later) = problem.model, experiment.periods
    features = {
        "a pre-equilibration": first.start == -math.inf,
        "several periods, or another start time than the model's": later or first.start != model.initial_time,
        "a protocol": experiment.actions,
        "a measured input": experiment.inputs,
    }
    for feature in (name for name, is_used in features.items() if is_used):
        raise InputError(
            f"Experiment {experiment_id!r} has {feature}, which a model's values cannot state. Use predict for its "
            "curves, to_petab for the whole problem, or leave `experiment` out."
        )
    added_values = {id_: value for id_, value in problem.fixed.items() if id_ not in model.initial}
    numbers = {Symbol(id_): make_number(value) for id_, value in (added_values | dict(estimates)).items()}
    initial = {**model.initial, **{id_: make_number(value) for id_, value in shared_values.items()}}
    # The id of a fixed constant means its fixed value in the constant's own change.
    initial |= {
        id_: substitute_symbols(formula, {Symbol(id_): initial[id_]} | numbers)
        for id_, formula in first.changes.items()
    }
    values = compute_initial_values(replace(model, initial=initial))
    return {id_: values[id_] for id_ in first.changes}


def find_experiment_specific_parameters(problem: Problem) -> list[str]:
    """Return the ids of parameters that set a value in only some experiments or periods."""
    changes = (formula for e in problem.experiments for period in e.periods for formula in period.changes.values())
    referenced = {id_ for formula in set(changes) for id_ in list_symbols(formula)}
    shared = {id_ for formula in _find_shared_changes(problem).values() for id_ in list_symbols(formula)}
    shared |= {id_ for tie in problem.ties if not tie.experiments for id_ in list_symbols(tie.formula)}
    return [p.id for p in problem.parameters if p.target is None and p.id in referenced and p.id not in shared]


def write_fitted_sbml(problem: Problem, estimates: Mapping[str, float], experiment_id: str | None = None) -> str:
    """Return the model as SBML text, with `estimates` and the values of the experiment `experiment_id` applied."""
    return write_sbml_with_values(problem.model, get_model_values(problem, estimates, experiment_id))


def get_pysb_values(
    problem: Problem, estimates: Mapping[str, float], model: Any, experiment_id: str | None = None
) -> dict[str, float]:
    """Return the fitted initial values. Raise InputError if a `pysb.Model` lacks one of the parameters."""
    import pysb

    values = get_model_values(problem, estimates, experiment_id)
    if isinstance(model, pysb.Model):
        available = {*problem.fixed.keys() - problem.model.species.keys(), *model.parameters.keys()}
        if missing := [name for name in values if name not in available]:
            raise InputError(
                f"The PySB model {model.name} has no parameter {format_list(missing)}, so it was left as it is. Give "
                "the model that was fitted, set a species through the parameter of its Initial, or use to_sbml."
            )
    return values


def _find_shared_changes(problem: Problem) -> dict[str, Expr]:
    """Return the initial changes that depend on estimated parameters and are equal in all experiments."""
    estimated = {parameter.id for parameter in problem.parameters}
    first, *others = (experiment.periods[0].changes for experiment in problem.experiments)
    return {
        id_: formula
        for id_, formula in first.items()
        if not estimated.isdisjoint(list_symbols(formula))
        and all((id_, formula) in changes.items() for changes in others)
    }
