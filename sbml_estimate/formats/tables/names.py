"""The names that a table may use for a model's quantities, and the check of their units."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.columns import ColumnRole
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.headers import normalize_text
from sbml_estimate.formats.tables.units import DeclaredUnits, Unit, format_unit, is_same_unit, parse_unit
from sbml_estimate.model import names
from sbml_estimate.model.model import TIME, Expr, OdeModel, list_symbols
from sbml_estimate.text_formatting import format_list

_WRAPPED = re.compile(r"(amount\(|values\[|compartments\[|\[)(.+)([)\]])", re.IGNORECASE)


class ModelSymbolTable:
    """The symbol table of a model and of the user's observables, which take precedence.

    Attributes:
        formulas: The formula of each resolved quantity.
    """

    def __init__(self, model: OdeModel, observables: Mapping[str, Expr]) -> None:
        self.model, self.observables = model, observables
        self.formulas: dict[str, Expr] = dict(observables)
        self._spellings: dict[Expr, str] = {}

    def find(self, name: str, location: str, fuzzy: bool) -> tuple[str, str] | None:
        name = self._match_spelling(name, location) if fuzzy else name
        if name in self.observables:
            return "measured", name
        formula = None if re.search(r"\]\.Initial\w+$", name) else names.find_name(self.model, name, location)
        if formula is None:
            return None
        quantity = self._spellings.setdefault(formula, name)
        self.formulas[quantity] = formula
        return self._get_role(formula), quantity

    def format_hint(self, name: str) -> str:
        return (
            f"{names.suggest_names(self.model, name)} To use it under another name, define it by a formula or leave "
            "it out, see --rename, --observable and --ignore."
        )

    def get_species(self, quantity: str) -> str | None:
        """Return the species that a quantity is the amount or concentration of."""
        matches = [id_ for id_ in list_symbols(self.formulas[quantity]) if id_ in self.model.species]
        return matches[0] if len(matches) == 1 and quantity not in self.observables else None

    def is_amount(self, quantity: str, species: str) -> bool:
        return self.formulas[quantity] == names.find_name(self.model, f"amount({species})", quantity)

    def describe(self, quantity: str) -> str:
        """Return a description of `quantity` for the user."""
        formula = self.formulas[quantity]
        if species := self.get_species(quantity):
            return f"the {'amount' if self.is_amount(quantity, species) else 'concentration'} of {species}"
        return f"the rate of {formula}" if str(formula) in self.model.reactions else str(formula)

    def _get_role(self, formula: Expr) -> str:
        model = self.model
        if any(id_ in model.species for id_ in list_symbols(formula)):
            return (
                "measured"
                if any(id_ in model.rates or id_ in model.rules for id_ in list_symbols(formula))
                else "either"
            )
        reads_time = any(TIME in model.rules[id_].free_symbols for id_ in model.list_rules([formula]))
        varies = reads_time or any(id_ in model.rates or id_ in model.species for id_ in model.list_reads([formula]))
        return "measured" if varies or str(formula) in model.reactions else "constant"

    def _match_spelling(self, name: str, location: str) -> str:
        """Return the model's own spelling of a name that differs from it in case or spaces."""
        prefix, stem, suffix = match.groups() if (match := _WRAPPED.fullmatch(name)) else ("", name, "")
        prefix = prefix.lower() if prefix.endswith("(") else prefix.capitalize()
        spellings = [f"{prefix}{candidate}{suffix}" for candidate in self._names_by_key.get(_fold_name(stem), ())]
        hits = {self.observables.get(s) or names.find_name(self.model, s, location): s for s in reversed(spellings)}
        hits.pop(None, None)
        if len(hits) > 1:
            raise InputError(f"{location}: '{name}' could be {' or '.join(sorted(hits.values()))}. Spell it exactly.")
        return next(iter(hits.values()), name)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in dict.fromkeys([*self.observables, *self.model.initial, *self.model.rules, *self.model.aliases]):
            index[_fold_name(name)].append(name)
        return index


def _fold_name(name: str) -> str:
    return normalize_text(name.replace("_", " ")).casefold()


def check_units(data: TableData, symbols: ModelSymbolTable) -> list[str]:
    """Raise `InputError` if a header's unit contradicts the model or another header. Return notes on the rest."""
    unit_specs = [
        (f"{table.name}, {spec.header!r}", spec)
        for table, specs in zip(data.tables, data.specs, strict=True)
        for spec in specs
        if spec.unit and spec.role not in ("experiment", "observable", "ignored")
    ]
    if not unit_specs:
        return []
    declared, first = DeclaredUnits(symbols.model), dict[str, ColumnRole]()
    unchecked = []
    for location, spec in unit_specs:
        unit = parse_unit(spec.unit or "")
        other = first.setdefault(spec.quantity or ("time" if spec.role == "time" else ""), spec)
        other_unit = parse_unit(other.unit or "")
        if not (is_same_unit(unit, other_unit) if unit and other_unit else spec.unit == other.unit):
            raise InputError(f"{location}: the unit differs from that of {other.header!r}. Convert one to the other.")
        expected = [_get_expected_unit(declared, symbols, other) for other in _list_unit_targets(spec, data)]
        for model_unit in expected:
            if unit and model_unit and not is_same_unit(unit, model_unit):
                raise InputError(
                    f"{location}: the table's unit is {spec.unit}, but the model's unit is {format_unit(model_unit)}. "
                    "Convert the numbers. If they are already correct, remove the unit from the header."
                )
        if unit is None or None in expected:
            unchecked.append(spec.header)
    return [f"Taken to be in the model's own units, with no conversion: {format_list(unchecked)}."] if unchecked else []


def _list_unit_targets(spec: ColumnRole, data: TableData) -> list[ColumnRole]:
    """Return the specifications that a column's unit applies to: all observables, for a long table's values."""
    if spec.role != "value":
        return [spec]
    table = next(specs for specs in data.specs if any(other is spec for other in specs))
    return [other for other in table if other.role == "measured"]


def _get_expected_unit(declared: DeclaredUnits, symbols: ModelSymbolTable, spec: ColumnRole) -> Unit | None:
    if spec.role == "time":
        return declared.get_time_unit()
    species = symbols.get_species(spec.quantity) if spec.quantity else None
    return declared.get_species_unit(species, symbols.is_amount(spec.quantity, species)) if species else None
