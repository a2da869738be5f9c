"""Name resolution: ids, display names, amounts and concentrations, and COPASI's notation."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable

from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.initial_values import to_initial_value
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.network import get_amount_factor, get_amount_id, get_volume
from sbml_estimate.model.operators import ONE
from sbml_estimate.model.species_patterns import find_species_by_pattern
from sbml_estimate.model.trajectory_functions import validate_trajectory_calls
from sbml_estimate.text_formatting import format_list

_CONCENTRATION = re.compile(r"\[(.+)\]")
_AMOUNT = re.compile(r"amount\((.+)\)")
_COPASI_VALUE = re.compile(r"(Values|Compartments)\[(.+)\](?:\.(?:Initial)?(?:Value|Volume))?")
_IN_COMPARTMENT = re.compile(r"(.+)\{(.+)\}")
_IN_REACTION = re.compile(r"\((.+)\)\.(.+)|(.+)\.(.+)")
_COPASI_ALIAS = re.compile(r"(ModelValue|Metabolite|Compartment)_\d+(_\d+)?")

ScaledId = tuple[str, Expr]
"""An id, and the factor that turns its symbol into the quantity that was named."""


def resolve_name(model: OdeModel, name: str, location: str) -> Expr:
    """Return the formula for `A`, `[A]`, `amount(A)`, a display name, `R1.k1`, `(R1).k1`, `Values[k]` and the like.

    Raises:
        InputError: If `name` has no match or several. The message starts with `location`.
    """
    id_, factor = _find_unique_match(model, name, location)
    return Symbol(id_) * factor


def find_name(model: OdeModel, name: str, location: str) -> Expr | None:
    """Return the result of `resolve`, or None if `name` has no match."""
    return resolve_name(model, name, location) if _find_matches(model, name) else None


def resolve_formula(model: OdeModel, text: str, location: str) -> Expr:
    """Return the formula for `text`, which is resolved as a single name if possible and parsed otherwise."""

    def resolve_symbol(name: str) -> Expr:
        initial_value = find_initial_value(model, name, location)
        return resolve_name(model, name, location) if initial_value is None else initial_value

    is_name = _find_matches(model, text) or find_initial_value(model, text, location) is not None
    formula = resolve_symbol(text) if is_name else parse_formula(text, resolve_symbol, location, allow_trajectory=True)
    validate_trajectory_calls(model, formula, location)
    return formula


def find_initial_value(model: OdeModel, name: str, location: str) -> Expr | None:
    """Return the formula for `A_0` as an experiment's initial value of `A`, or None if `name` is not of that form."""
    if not name.endswith("_0") or _find_matches(model, name) or (stem := find_name(model, name[:-2], location)) is None:
        return None
    return to_initial_value(stem)


def resolve_assignment(model: OdeModel, name: str, value: Expr, location: str) -> tuple[str, Expr]:
    """Return the state or constant, and its value, that make `name` equal `value`. `A_0` means `A` here."""
    if name.endswith("_0") and not _find_matches(model, name) and _find_matches(model, name[:-2]):
        name = name[:-2]
    id_, factor = _find_unique_match(model, name, location)
    id_ = get_copasi_parent(model, id_) or _get_observed_species(model, id_) or id_
    if id_ in model.species and get_amount_id(id_) in model.initial:
        id_, factor = get_amount_id(id_), factor / get_volume(model, id_)
    if id_ not in model.initial:
        sources = format_list(source for source in model.list_reads([Symbol(id_)]) if source in model.constants)
        hint = f"Use what it is computed from: {sources}." if sources else "Remove its rule from the model first."
        raise InputError(f"{location}: '{name}' is computed by a formula at all times, so it cannot be set. {hint}")
    return id_, value / factor


def get_copasi_parent(model: OdeModel, id_: str) -> str | None:
    """Return the quantity whose initial value `id_` merely copies, if it is one of the aliases that COPASI exports."""
    value = model.initial.get(id_)
    if value is None or not value.is_Symbol or id_ in model.rates or not _COPASI_ALIAS.fullmatch(id_):
        return None
    return value.name if value.name in model.initial or get_amount_id(value.name) in model.initial else None


def _get_observed_species(model: OdeModel, id_: str) -> str | None:
    """Return the species of the PySB observable `id_` if it sums exactly one species, or else None."""
    total = model.rules.get(id_)
    is_species = total is not None and total.is_Symbol and total.name in model.species
    return str(total) if is_species and model.sbml is None and id_ not in model.species else None


def _find_unique_match(model: OdeModel, name: str, location: str) -> ScaledId:
    matches = _find_matches(model, name)
    if len(matches) > 1:
        ids = format_list(id_ for id_, _ in matches)
        raise InputError(f"{location}: '{name}' fits several things in the model. Use one of their ids: {ids}.")
    if not matches:
        raise InputError(f"{location}: '{name}' is not in the model. {suggest_names(model, name)}")
    return matches[0]


def _find_matches(model: OdeModel, name: str) -> list[ScaledId]:
    name = name.strip()
    if name in model:
        return [(name, ONE)]
    if match := _CONCENTRATION.fullmatch(name):
        matches = [
            (id_, get_amount_factor(model, id_) / get_volume(model, id_)) for id_ in _find_species(model, match[1])
        ]
    elif match := _AMOUNT.fullmatch(name):
        matches = [(id_, get_amount_factor(model, id_)) for id_ in _find_species(model, match[1])]
    else:
        matches = []
    return matches or [(id_, ONE) for id_ in _find_ids(model, name, model.__contains__) or _find_qualified(model, name)]


def _find_ids(model: OdeModel, name: str, accepts: Callable[[str], bool]) -> list[str]:
    """Return the ids for `name` that satisfy `accepts`. An id takes precedence over a display name."""
    name = name.strip()
    return [name] if accepts(name) else [id_ for id_ in model.aliases.get(name, ()) if accepts(id_)]


def _find_species(model: OdeModel, name: str) -> list[str]:
    ids = _find_ids(model, name, model.species.__contains__)
    if not ids and (match := _IN_COMPARTMENT.fullmatch(name)):
        compartments = _find_ids(model, match[2], model.compartments.__contains__)
        candidates = dict.fromkeys([match[1], *model.aliases.get(match[1], ())])
        return [id_ for id_ in candidates if id_ in model.species and model.species[id_].compartment in compartments]
    return ids or find_species_by_pattern(model.species, name.strip())


def _find_qualified(model: OdeModel, name: str) -> list[str]:
    """Return the ids for a `name` that is qualified by its type, reaction or compartment."""
    if match := _COPASI_VALUE.fullmatch(name):
        is_compartment = match[1] == "Compartments"

        def accepts(id_: str) -> bool:
            is_other = id_ not in model or id_ in model.species or id_ in model.reactions or "." in id_
            return not is_other and (id_ in model.compartments) == is_compartment

        # COPASI has only display names, so here they take precedence over ids.
        return [id_ for id_ in model.aliases.get(match[2], ()) if accepts(id_)] or _find_ids(model, match[2], accepts)
    if match := _IN_REACTION.fullmatch(name):
        reactions = _find_ids(model, match[1] or match[3], model.reactions.__contains__)
        part = match[2] or match[4]
        local = [
            id_
            for reaction in reactions
            for id_ in _find_ids(model, f"{reaction}.{part}", model.__contains__)
            or [id_ for id_ in model.aliases.get(part, ()) if id_.startswith(f"{reaction}.")]
        ]
        if local or (reactions and part == "Flux"):
            return local or reactions
    return _find_species(model, name)


def suggest_names(model: OdeModel, name: str) -> str:
    """Return a hint that lists the valid names closest to `name`."""
    names = list(dict.fromkeys([*model.initial, *model.rules, *model.aliases]))
    match = _CONCENTRATION.fullmatch(name) or _AMOUNT.fullmatch(name)
    if match and _find_matches(model, match[1]):
        return f"Only a species has a concentration and an amount: write '{match[1]}'."
    query = (match[1] if match else name)[:100]
    similar = [other for other in names if other.lower() == query.lower()] or difflib.get_close_matches(query, names)
    return f"Did you mean {' or '.join(map(repr, similar))}?" if similar else f"Choose from: {format_list(names)}."
