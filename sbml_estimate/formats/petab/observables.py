"""The observable and measurement tables of PEtab."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.formats.petab.files import MISSING, format_name_hint, parse_cell
from sbml_estimate.formats.petab.math import IDENTIFIER, read_formula
from sbml_estimate.formats.petab.scope import Scope
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model.model import Expr, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.model.operators import to_float
from sbml_estimate.problem.noise_models import DEFAULT_NOISE_MODEL, list_noise_models
from sbml_estimate.problem.problem import Observable

_KINDS = ("observable", "noise")


class ObservableReader:
    """Reads the observables and the placeholder overrides of the measurement `rows`."""

    def __init__(self, scope: Scope, rows: Sequence[int]) -> None:
        self._scope, self._rows = scope, rows
        self._sheet, self._data = scope.files.sheets["observable"], scope.files.sheets["measurement"]
        self._definitions = self._sheet.index_rows("observableId")
        self._placeholders = {id_: self._list_placeholders(id_, row) for id_, row in self._definitions.items()}
        self._formulas: dict[str, Expr] = {}
        measured = {self._data["observableId"][row]: row for row in reversed(rows)}
        for id_, row in measured.items():
            if id_ not in self._definitions:
                hint = format_name_hint(id_, self._definitions)
                raise InputError(f"{self._data.locate(row)}: {format_cell(id_)} is not in the observable table. {hint}")
        self.observables = tuple(self._build_observable(id_) for id_ in self._definitions if id_ in measured)

    def get_indices(self) -> np.ndarray:
        """Return the observable index of each row."""
        indices = {observable.id: index for index, observable in enumerate(self.observables)}
        ids = self._data["observableId"]
        return np.array([indices[ids[row]] for row in self._rows], dtype=np.int64)

    def read_overrides(self) -> np.ndarray:
        """Return each row's tuple of placeholder values."""
        columns = self._data["observableId"], self._data["observableParameters"], self._data["noiseParameters"]
        cells = list(zip(*columns, strict=True))
        cache: dict[tuple[str, ...], tuple[float | Expr, ...]] = {}
        overrides = np.empty(len(self._rows), dtype=object)
        for index, row in enumerate(self._rows):
            if (values := cache.get(cells[row])) is None:
                id_, observable_cell, noise_cell = cells[row]
                values = cache[cells[row]] = (
                    *self._parse_overrides(row, id_, "observable", observable_cell),
                    *self._parse_overrides(row, id_, "noise", noise_cell),
                )
            overrides[index] = values
        return overrides

    def _list_placeholders(self, id_: str, row: int) -> dict[str, list[str]]:
        """Return the placeholders of `id_` by kind, in override order."""
        if self._scope.files.version == 2:
            declared = {kind: _split_cell(self._sheet[f"{kind}Placeholders"][row]) for kind in _KINDS}
            all_ids = declared["observable"] + declared["noise"]
            if len(set(all_ids)) < len(all_ids):
                raise InputError(f"{self._sheet.locate(row)}: a placeholder is declared twice. Give each a unique id.")
            return declared
        used = set(IDENTIFIER.findall(f"{self._sheet['observableFormula'][row]} {self._sheet['noiseFormula'][row]}"))
        numbered = [match for name in used if (match := re.fullmatch(r"(observable|noise)Parameter\d+_(\w+)", name))]
        declared = {}
        for kind in _KINDS:
            used_ids = {match[0] for match in numbered if match.groups() == (kind, id_)}
            declared[kind] = [f"{kind}Parameter{number + 1}_{id_}" for number in range(len(used_ids))]
            if gaps := used_ids.difference(declared[kind]):
                raise InputError(f"{self._sheet.locate(row)}: {min(gaps)} leaves a gap. Number placeholders from 1.")
        return declared

    def _get_placeholder_ids(self, id_: str) -> dict[str, str]:
        """Return the symbol name of each placeholder, suffixed if it would shadow a model or parameter id."""
        names = [name for kind in _KINDS for name in self._placeholders[id_][kind]]
        conflicts = [name for name in names if name in self._scope.model or name in self._scope.parameters]
        return {name: f"{name} of {id_}" if name in conflicts else name for name in names}

    def _build_observable(self, id_: str) -> Observable:
        row = self._definitions[id_]
        models = {model.petab_name: model for model in reversed(list_noise_models()) if model.petab_name}
        names, default = list(reversed(models)), DEFAULT_NOISE_MODEL.petab_name
        if self._scope.files.version == 1:
            transformation = self._sheet.get_choice("observableTransformation", row, ("lin", "log", "log10"), "lin")
            distribution = self._sheet.get_choice("noiseDistribution", row, names, default)
        else:
            choices = {name: ("lin", name) for name in names}
            choices |= {f"{log}-{name}": (log, name) for log in ("log", "log10") for name in names}
            transformation, distribution = choices[self._sheet.get_choice("noiseDistribution", row, choices, default)]
        if transformation != "lin" and not models[distribution].is_location_scale:
            raise InputError(f"{self._sheet.locate(row)}: {distribution} noise has no {transformation} form. Use lin.")
        formula, noise = (self._expand_formula(id_, column) for column in ("observableFormula", "noiseFormula"))
        if not formula.free_symbols and not math.isfinite(to_float(formula)):
            raise InputError(f"{self._sheet.locate(row, 'observableFormula')}: it has no finite value. Correct it.")
        if not noise.free_symbols and not 0 < to_float(noise) < math.inf:
            raise InputError(
                f"{self._sheet.locate(row, 'noiseFormula')}: the noise is {noise}. Make it a positive number."
            )
        placeholders = tuple(self._get_placeholder_ids(id_).values())
        return Observable(id_, formula, noise, transformation, models[distribution].name, placeholders)

    def _expand_formula(self, id_: str, column: str) -> Expr:
        """Return the formula in `column`, with references to other observables inlined."""
        formula = self._parse_formula(id_, column)
        pending = _list_references(formula)
        if not pending:
            return formula
        definitions: dict[str, Expr] = {}
        while pending:
            reference = pending.pop()
            if reference not in definitions:
                definitions[reference] = self._resolve_reference(reference.removeprefix("observable "), id_, column)
                pending += _list_references(definitions[reference])
        try:
            order = sort_definitions(definitions, definitions)
        except InputError as error:
            raise InputError(f"{self._sheet.locate(self._definitions[id_], column)}: {error}") from None
        expanded: dict[Expr, Expr] = {}
        for reference in order:
            expanded[symengine.Symbol(reference)] = substitute_symbols(definitions[reference], expanded)
        return substitute_symbols(formula, expanded)

    def _resolve_reference(self, other: str, id_: str, column: str) -> Expr:
        if other not in self._formulas:
            self._formulas[other] = self._parse_formula(other, "observableFormula")
        filled = self._get_placeholder_ids(id_).values()
        unfilled = [name for name in self._get_placeholder_ids(other).values() if name not in filled]
        if not set(unfilled).isdisjoint(list_symbols(self._formulas[other])):
            raise InputError(
                f"{self._sheet.locate(self._definitions[id_], column)}: {other} has placeholders, which measurements "
                f"of {id_} do not fill. Write its formula out."
            )
        return self._formulas[other]

    def _parse_formula(self, id_: str, column: str) -> Expr:
        row, placeholders, scope = self._definitions[id_], self._get_placeholder_ids(id_), self._scope
        location = self._sheet.locate(row, column)

        def resolve(name: str) -> Expr:
            if name in placeholders:
                return symengine.Symbol(placeholders[name])
            if name in self._definitions and not scope.has_entity(name) and name not in scope.parameters:
                return symengine.Symbol(f"observable {name}")
            return scope.resolve(name, location)

        return read_formula(self._sheet[column][row], resolve, location)

    def _parse_overrides(self, row: int, id_: str, kind: str, cell: str) -> list[float | Expr]:
        placeholders = self._placeholders[id_][kind]
        if not (cell or placeholders):
            return []
        entries, column = _split_cell(cell), f"{kind}Parameters"
        if len(entries) != len(placeholders):
            raise InputError(
                f"{self._data.locate(row, column)}: {format_cell(cell)} gives {len(entries)} values, but "
                f"{id_} has {len(placeholders)} {kind} placeholders. Give one for each, separated by semicolons."
            )
        return [self._parse_override(entry, row, column) for entry in entries]

    def _parse_override(self, entry: str, row: int, column: str) -> float | Expr:
        if entry in self._scope.parameters:
            return symengine.Symbol(entry)
        value = parse_cell(entry)
        if value is None or not math.isfinite(value):
            raise InputError(
                f"{self._data.locate(row, column)}: {format_cell(entry)} is neither a finite number nor in the "
                f"parameter table. {format_name_hint(entry, self._scope.parameters)}"
            )
        return value


def _split_cell(cell: str) -> list[str]:
    return [] if cell in MISSING else [entry.strip() for entry in cell.split(";")]


def _list_references(formula: Expr) -> list[str]:
    return [id_ for id_ in list_symbols(formula) if id_.startswith("observable ")]
