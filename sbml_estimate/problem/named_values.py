"""Resolve the names in user-supplied values to ids."""

from __future__ import annotations

from collections.abc import Mapping

from sbml_estimate.errors import InputError
from sbml_estimate.model import names
from sbml_estimate.model.formula import compute_initial_values, evaluate_formula
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.group_copies import GroupCopies
from sbml_estimate.problem.parameter_spec import normalize_mapping, parse_finite
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_list


def resolve_value_names(problem: Problem, values: Mapping[str, float]) -> dict[str, float]:
    """Return `values` keyed by parameter id where one exists, and otherwise by model id."""
    problem_ids = {parameter.id for parameter in problem.parameters} | problem.fixed.keys()
    ids_by_target = {parameter.target: parameter.id for parameter in problem.parameters}
    resolved: dict[str, float] = {}
    converted: dict[str, Expr] = {}
    for name, raw_value in normalize_mapping(values, "values").items():
        value = parse_finite(raw_value, f"The value of {name}")
        target, formula = (
            (name, None) if name in problem_ids else resolve_target(problem, name, make_number(value), "values")
        )
        id_ = target if formula is None else ids_by_target.get(target, target)
        if id_ in resolved:
            raise InputError(f"values: {name} and another name both set {id_}. Keep one of them.")
        resolved[id_] = value
        if formula is not None and formula != make_number(value):
            converted[id_] = formula
    for name in GroupCopies(problem).list_placeholders(resolved)[:1]:
        raise InputError(f"values: {name} differs between experiments. Set its copies, such as {name}@GROUP.")
    if converted:
        initial_values = compute_model_start(problem, resolved)
        resolved |= {id_: evaluate_formula(formula, initial_values) for id_, formula in converted.items()}
    return resolved


def resolve_target(problem: Problem, name: str, value: Expr, error_context: str) -> tuple[str, Expr]:
    """Return `names.resolve_assignment` of `name`. Its error also lists the parameters outside the model."""
    try:
        return names.resolve_assignment(problem.model, name, value, error_context)
    except InputError as error:
        if "," in name:
            raise InputError(f"{error_context}: '{name}' is not in the model. Pass each name separately.") from None
        extra_ids = [parameter.id for parameter in problem.parameters if parameter.id not in problem.model]
        raise InputError(
            f"{error} The problem also has: {format_list(extra_ids)}." if extra_ids else str(error)
        ) from None


def compute_model_start(problem: Problem, values: Mapping[str, float]) -> dict[str, float]:
    """Return the initial value of each state and constant under `values`, before any experiment's changes."""
    overrides = {id_: value for id_, value in {**problem.fixed, **values}.items() if id_ in problem.model.initial}
    overrides |= {p.target: values.get(p.id, p.value) for p in problem.parameters if p.target is not None}
    return compute_initial_values(problem.model, overrides)
