"""Queries on formulas that call trajectory functions, such as `max_over_time(A)`."""

from __future__ import annotations

import symengine
from symengine.lib.symengine_wrapper import Gamma

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.model import TIME, Expr, OdeModel
from sbml_estimate.model.operators import get_operands, get_operator_name

EXTREMUM_FUNCTIONS = ("max_over_time", "min_over_time", "time_of_max")


def list_trajectory_calls(formula: Expr) -> list[Expr]:
    """Return the distinct outermost calls of trajectory functions in `formula`, in a reproducible order."""
    if isinstance(formula, symengine.FunctionSymbol):
        return [formula]
    if not has_trajectory_function(formula):
        return []
    return list(dict.fromkeys(call for operand in get_operands(formula) for call in list_trajectory_calls(operand)))


def has_trajectory_function(formula: Expr, *names: str) -> bool:
    """Return whether `formula` calls one of the functions `names`, or by default any, at any depth."""
    calls = () if formula.is_Symbol else formula.atoms(symengine.FunctionSymbol)
    return any(not names or get_operator_name(call) in names for call in calls)


def depends_on_time(model: OdeModel, formula: Expr) -> bool:
    """Return whether the value of `formula` may differ between two times of one experiment."""
    calls = list_trajectory_calls(formula)
    for call in calls:
        name = get_operator_name(call)
        if name in ("integral", "increment") or (name == "value_at" and depends_on_time(model, call.args[1])):
            return True
    return bool(_list_varying_ids(model, formula, calls))


def _list_varying_ids(model: OdeModel, formula: Expr, calls: list[Expr]) -> list[str]:
    """Return the states, inputs and time that `formula` reads outside `calls`, directly or through rules."""
    outer = formula.xreplace({call: symengine.Symbol(f"call({k})") for k, call in enumerate(calls)})
    parts = [outer, *(model.rules[id_] for id_ in model.list_rules([outer]))]
    ids = {symbol.name for part in parts for symbol in part.free_symbols}
    return sorted(id_ for id_ in ids if id_ == TIME.name or id_ in model.rates or id_ in model.inputs)


def validate_trajectory_calls(model: OdeModel, formula: Expr, location: str, outer_name: str | None = None) -> None:
    """Refuse the calls in `formula` that have no meaning. `outer_name` is the enclosing function, if any."""
    for call in list_trajectory_calls(formula):
        name, argument = get_operator_name(call), call.args[-1]
        is_row_dependent = name == "increment" or (name == "value_at" and depends_on_time(model, argument))
        if outer_name and is_row_dependent:
            raise InputError(
                f"{location}: {name}() depends on the row's time here, so it cannot be inside {outer_name}(). "
                f"Move it outside {outer_name}()."
            )
        if name == "value_at":
            varying_ids = set(_list_varying_ids(model, argument, list_trajectory_calls(argument))) - {TIME.name}
            if varying_ids:
                raise InputError(
                    f"{location}: the time t in value_at(f, t) reads '{min(varying_ids)}', which changes with time. "
                    "Give a number, a formula of constants, or a time such as time_of_max(A)."
                )
        if name in (*EXTREMUM_FUNCTIONS, "time_to"):
            _validate_differentiable(model, call, location)
        for operand in call.args:
            validate_trajectory_calls(model, operand, location, outer_name if name == "increment" else name)


def _validate_differentiable(model: OdeModel, call: Expr, location: str) -> None:
    """Refuse an argument without a symbolic time derivative, whose roots are the extrema."""
    name = get_operator_name(call)
    for operand in map(model.inline_rules, call.args):
        for node in operand.atoms(symengine.floor, symengine.ceiling, Gamma):
            if depends_on_time(model, node):
                raise UnsupportedError(
                    f"{location}: {name}() cannot be applied to {get_operator_name(node)}() of a quantity that "
                    f"changes with time. Apply {get_operator_name(node)}() to the result, or use piecewise()."
                )
