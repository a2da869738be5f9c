"""Resolve the ids in the tables of a PEtab problem against one of its models."""

from __future__ import annotations

import dataclasses

import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.formats.petab.files import PetabFiles, format_name_hint
from sbml_estimate.formats.petab.math import IDENTIFIER
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model import names
from sbml_estimate.model.model import TIME, Expr, OdeModel

_NON_TARGET_COLUMNS = ("conditionId", "conditionName")


class Scope:
    """The ids of the model, of the mapping table and of the parameter table.

    Attributes:
        model: The model, with a constant added for each of `outputs`.
        parameters: The row of each id in the parameter table.
        outputs: Ids that conditions set and observables read, but that the model lacks.
    """

    def __init__(self, files: PetabFiles, model: OdeModel) -> None:
        self.files = files
        self.parameters = files.sheets["parameter"].index_rows("parameterId")
        mapping = files.sheets["mapping"]
        self._mapped = {
            id_: (mapping["modelEntityId"][row], mapping.locate(row, "modelEntityId"))
            for id_, row in mapping.index_rows("petabEntityId").items()
            if mapping["modelEntityId"][row]
        }
        observables = files.sheets["observable"]
        observed = set(IDENTIFIER.findall(" ".join(observables["observableFormula"] + observables["noiseFormula"])))
        self.outputs = {
            id_
            for id_ in list_condition_targets(files)
            if id_ in observed and id_ not in model and id_ not in self._mapped
        }
        added = dict.fromkeys(sorted(self.outputs), symengine.Integer(0))
        self.model = dataclasses.replace(model, initial={**model.initial, **added}) if added else model

    def has_entity(self, id_: str) -> bool:
        """Return whether `id_` denotes a model entity."""
        return id_ in self._mapped or id_ in self.model

    def resolve(self, id_: str, location: str) -> Expr:
        """Return the expression that `id_` denotes in a formula."""
        if id_ == "time":
            return TIME
        if id_ in self._mapped:
            return names.resolve_name(self.model, *self._mapped[id_])
        if id_ in self.model or id_ in self.parameters:
            return symengine.Symbol(id_)
        candidates = [*self.parameters, *self._mapped, *self.model.initial, *self.model.rules]
        raise InputError(
            f"{location}: {format_cell(id_)} is in neither the model nor the parameter table. "
            f"{format_name_hint(id_, candidates)}"
        )

    def resolve_assignment(self, id_: str, value: Expr, location: str) -> tuple[str, Expr]:
        """Return the (target, expression) assignment that sets `id_` to `value`."""
        if not self.has_entity(id_):
            candidates = [*self._mapped, *self.model.initial]
            raise InputError(f"{location}: {format_cell(id_)} is not in the model. {format_name_hint(id_, candidates)}")
        if id_ in self.model.initial and id_ not in self._mapped:
            return id_, value
        name, origin = self._mapped.get(id_, (id_, None))
        return names.resolve_assignment(
            self.model, name, value, f"{location}, through {origin}" if origin else location
        )

    def find_target(self, parameter: str) -> str | None:
        """Return the state or constant that `parameter` sets, or None."""
        if not self.has_entity(parameter):
            return None
        location = self.files.sheets["parameter"].locate(self.parameters[parameter], "parameterId")
        symbol = symengine.Symbol(parameter)
        target, value = self.resolve_assignment(parameter, symbol, location)
        if value != symbol:
            raise InputError(
                f"{location}: {format_cell(parameter)} is a species, not a parameter. Set it from a parameter in a "
                "condition."
            )
        return target


def list_condition_targets(files: PetabFiles) -> list[str]:
    """Return the ids that any condition may set."""
    conditions = files.sheets["condition"]
    if files.version == 2:
        return list(dict.fromkeys(conditions["targetId"]))
    return [column for column in conditions.columns if column not in _NON_TARGET_COLUMNS]
