"""Initial values: as symbols in observables, and as changes that initialize a state again in a later period."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from symengine import Symbol

from sbml_estimate.model.model import Expr, OdeModel, list_symbols, substitute_symbols

_PREFIX = "initial_value("


def to_initial_value(formula: Expr) -> Expr:
    """Return a formula for the value of `formula` where its experiment starts, after any pre-equilibration."""
    return substitute_symbols(formula, {Symbol(id_): Symbol(f"{_PREFIX}{id_})") for id_ in list_symbols(formula)})


def get_initial_value_target(id_: str) -> str | None:
    """Return `A` for the id `initial_value(A)`, and None for any other id."""
    return id_[len(_PREFIX) : -1] if id_.startswith(_PREFIX) else None


def list_observed_ids(formulas: Iterable[Expr]) -> list[str]:
    """Return the sorted ids in observable or noise formulas, with `A` in place of each `initial_value(A)`."""
    return sorted({get_initial_value_target(id_) or id_ for formula in formulas for id_ in list_symbols(formula)})


def build_initial_changes(model: OdeModel, states: Iterable[str], changes: Mapping[str, Expr]) -> dict[str, Expr]:
    """Return changes that give `states` their initial values under the other `changes` of the same period.

    Numbers in `changes` are substituted, because in a change the id of an estimated parameter means its estimate.
    """
    numbers = {Symbol(id_): value for id_, value in changes.items() if value.is_Number}
    return {id_: substitute_symbols(model.inline_rules(model.initial[id_]), numbers) for id_ in states}


def find_initialized_species(model: OdeModel, constants: Collection[str]) -> list[str]:
    """Return the dynamic species of a PySB model whose `Initial` reads one of `constants`.

    In PySB that parameter is the name of the species' amount. An SBML initial assignment applies only once.
    """
    if model.sbml is not None or not constants:
        return []
    return [
        id_
        for id_ in model.states
        if id_ in model.species
        and not model.initial[id_].is_Number
        and any(source in constants and source not in model.rates for source in model.list_reads([model.initial[id_]]))
    ]


def follows_initial_formula(model: OdeModel, id_: str, changes: Mapping[str, Expr]) -> bool:
    """Return whether `changes` sets the state `id_` to what `build_initial_changes` gives it."""
    if id_ not in model.rates or id_ not in changes or model.initial[id_].is_Number:
        return False
    return changes[id_] == build_initial_changes(model, [id_], changes)[id_]
