"""The condition and experiment tables of PEtab as experiments."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.formats.petab.files import MISSING, PetabTable, format_name_hint
from sbml_estimate.formats.petab.math import read_formula
from sbml_estimate.formats.petab.scope import Scope, list_condition_targets
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.model import Expr, OdeModel, substitute_symbols

_NEW_VALUE = symengine.Symbol("new value()")


def read_experiments(scope: Scope, rows: Sequence[int]) -> tuple[tuple[Experiment, ...], np.ndarray]:
    """Return the experiments of the measurement `rows`, and the experiment index of each row."""
    data = scope.files.sheets["measurement"]
    reader = _V1ExperimentReader(scope) if scope.files.version == 1 else _V2ExperimentReader(scope)
    keys = reader.list_keys(data)
    indices: dict[tuple[str, ...], int] = {}
    experiments: list[Experiment] = []
    for row in rows:
        if keys[row] not in indices:
            indices[keys[row]] = len(experiments)
            experiments.append(reader.build_experiment(keys[row], data.locate(row)))
    return tuple(experiments), np.array([indices[keys[row]] for row in rows], dtype=np.int64)


class _ConditionReader:
    """Turns conditions into periods.

    Attributes:
        cells: For each condition, its targets, each with the row and the column of its value.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.sheet = scope.files.sheets["condition"]
        self.cells: dict[str, list[tuple[str, int, str]]] = {}

    def read_changes(self, conditions: Iterable[tuple[str, str]], is_first: bool) -> dict[str, Expr]:
        """Return the combined assignments of `conditions`, which are (id, error location) pairs."""
        values: dict[str, Expr] = {}
        conversions: dict[str, Expr] = {}
        for condition, reference in conditions:
            if condition not in self.cells:
                raise InputError(
                    f"{reference}: {format_cell(condition)} is not in the condition table. "
                    f"{format_name_hint(condition, self.cells)}"
                )
            for name, row, column in self.cells[condition]:
                location = self.sheet.locate(row, column)
                target, conversion = self.scope.resolve_assignment(name, _NEW_VALUE, location)
                if target in values:
                    raise InputError(f"{location}: {format_cell(name)} is set twice at the same time. Keep one value.")
                conversions[target] = conversion
                values[target] = self._read_value(name, self.sheet[column][row], location, is_first)
        if not is_first:
            _preserve_concentrations(self.scope.model, values, conversions)
        return {
            target: substitute_symbols(conversions[target], {_NEW_VALUE: value}) for target, value in values.items()
        }

    def _read_value(self, name: str, text: str, location: str, is_first: bool) -> Expr:
        value = read_formula(text, partial(self.scope.resolve, location=location), location)
        if is_first and name not in self.scope.parameters and self.scope.resolve(name, location) in value.free_symbols:
            raise InputError(
                f"{location}: {format_cell(text)} starts {name} from itself, and at the start it has no value yet. "
                "Use numbers and the parameter table's ids."
            )
        return value


def _preserve_concentrations(model: OdeModel, values: dict[str, Expr], conversions: dict[str, Expr]) -> None:
    """Convert concentrations to amounts with the new sizes: in PEtab, unlike SBML, resizing keeps concentrations."""
    if not values.keys().isdisjoint(model.compartments):
        for id_, species in model.species.items():
            amount = f"amount({id_})"
            if species.compartment in values and amount in model.initial and amount not in values:
                values[amount] = symengine.Symbol(id_)
                conversions[amount] = _NEW_VALUE * symengine.Symbol(species.compartment)
    new_values = {symengine.Symbol(target): values[target] for target in values if conversions[target] == _NEW_VALUE}
    for target, conversion in conversions.items():
        conversions[target] = substitute_symbols(model.inline_rules(conversion), new_values)


class _V1ExperimentReader(_ConditionReader):
    """A condition is a row with a column per target, and an experiment is one, or one after another's steady state."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        targets = list_condition_targets(scope.files)
        for condition, row in self.sheet.index_rows("conditionId").items():
            self.cells[condition] = [(name, row, name) for name in targets if self.sheet.get_cell(name, row)]

    def list_keys(self, data: PetabTable) -> list[tuple[str, ...]]:
        steady_id = [
            id_ if id_ in self.cells or id_ not in MISSING else "" for id_ in data["preequilibrationConditionId"]
        ]
        return list(zip(steady_id, data["simulationConditionId"], strict=True))

    def build_experiment(self, key: tuple[str, ...], location: str) -> Experiment:
        steady_id, condition = key
        changes = self.read_changes([(condition, f"{location}, column simulationConditionId")], is_first=not steady_id)
        if not steady_id:
            return Experiment(condition, (Period(0.0, changes),))
        steady = self.read_changes([(steady_id, f"{location}, column preequilibrationConditionId")], is_first=True)
        # A species retains its value from the first condition, even if no reaction changes it.
        model = self.scope.model
        carried_over = {id_: value for id_, value in steady.items() if id_ in model.species and id_ not in model.rates}
        periods = Period(-math.inf, steady), Period(0.0, carried_over | changes, resets_constants=True)
        return Experiment(f"{condition} after {steady_id}", periods)


class _V2ExperimentReader(_ConditionReader):
    """A condition has a row per target, and an experiment a row per condition and time."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        for row, condition in enumerate(self.sheet["conditionId"]):
            self.cells.setdefault(condition, []).append((self.sheet["targetId"][row], row, "targetValue"))
        self.table = scope.files.sheets["experiment"]
        self.schedules: dict[str, dict[float, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, time in enumerate(self.table.parse_numbers("time").tolist()):
            if not time < math.inf or not self.table["experimentId"][row]:
                raise InputError(f"{self.table.locate(row)} needs an experimentId, and a time that is finite or -inf.")
            self.schedules[self.table["experimentId"][row]][time].append(row)

    def list_keys(self, data: PetabTable) -> list[tuple[str, ...]]:
        return [(id_ if id_ in self.schedules or id_ not in MISSING else "",) for id_ in data["experimentId"]]

    def build_experiment(self, key: tuple[str, ...], location: str) -> Experiment:
        (id_,) = key
        if not id_:
            return Experiment("unchanged model" if self.schedules else "experiment")
        if id_ not in self.schedules:
            raise InputError(
                f"{location}: {format_cell(id_)} is not in the experiment table. "
                f"{format_name_hint(id_, self.schedules)}"
            )
        periods: list[Period] = []
        for time, rows in sorted(self.schedules[id_].items()):
            conditions = [
                (self.table["conditionId"][row], self.table.locate(row, "conditionId"))
                for row in rows
                if self.table.get_cell("conditionId", row)
            ]
            periods.append(Period(time, self.read_changes(conditions, is_first=not periods)))
        if periods[-1].start == -math.inf:
            periods.append(Period(0.0))
        return Experiment(id_, tuple(periods))
