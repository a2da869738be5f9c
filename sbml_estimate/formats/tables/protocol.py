"""A protocol table as the actions of each experiment."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from symengine import Symbol

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.columns import ColumnRole
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.file import Table, TableSource, read_table
from sbml_estimate.formats.tables.headers import get_keyword_rank, split_unit
from sbml_estimate.formats.tables.names import ModelSymbolTable, check_units
from sbml_estimate.formats.tables.numbers import Cell, format_cell, is_missing, is_number, parse_numbers
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Action, Experiment, add_times
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.model import TIME, Expr, OdeModel
from sbml_estimate.model.operators import ONE, ZERO, make_number, to_float
from sbml_estimate.model.trajectory_functions import has_trajectory_function
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.value_overrides import DataFlow
from sbml_estimate.text_formatting import format_list

_REQUIRED = ("time", "target", "action", "value")
_OPTIONAL = ("experiment", "duration", "interval", "count")
_NUMERIC = ("time", "value", "duration", "interval", "count")
_DATE_OR_RANGE = re.compile(r"\d+(?:[.,]\d+)?(?:-\d+(?:[.,]\d+)?)+|\d+/\d+/\d+")

FormulaParser = Callable[[str, str], Expr]
"""Returns the formula for a text. The second argument is the prefix of error messages."""


@dataclass(frozen=True)
class ProtocolRow:
    """An action, the label of its experiment (empty for all), and its location for error messages."""

    action: Action
    experiment: str
    location: str


def read_protocol(model: OdeModel, source: TableSource, parameter_ids: Collection[str] = ()) -> list[ProtocolRow]:
    """Return the rows of a protocol, whose formulas may read the model's names and `parameter_ids`."""

    def parse_text(text: str, location: str) -> Expr:
        def resolve(name: str) -> Expr:
            if (initial_value := names.find_initial_value(model, name, location)) is not None:
                return initial_value
            if (match := names.find_name(model, name, location)) is not None:
                return match
            if copies := sorted(id_ for id_ in parameter_ids if id_.startswith(f"{name}@")):
                raise InputError(
                    f"{location}: {name} differs between experiments. Write one such as '{copies[0]}', in quotes."
                )
            return Symbol(name) if name in parameter_ids else names.resolve_name(model, name, location)

        return parse_formula(text, resolve, location)

    reader, symbols = ProtocolReader(model, source, parse_text), ModelSymbolTable(model, {})
    rows = reader.read_rows()
    check_units(TableData([reader.table], specs=[reader.list_unit_specs(symbols.find)]), symbols)
    return rows


class ProtocolReader:
    """One protocol table, with its headers and numbers parsed."""

    def __init__(self, model: OdeModel, source: TableSource, parse_text: FormulaParser) -> None:
        self._model, self._parse_text = model, parse_text
        if isinstance(source, Mapping) and all(map(np.isscalar, source.values())):
            source = {header: [cell] for header, cell in source.items()}
        table = read_table(source)
        self.table = table = replace(table, name="the protocol") if table.name == "the DataFrame" else table
        self._columns = _find_columns(table)
        fields = [field for field in _NUMERIC if field in self._columns]
        cells = [[cell if is_number(cell) else "" for cell in table.columns[self._columns[field]]] for field in fields]
        numbers = parse_numbers(cells, lambda index, row: self._locate(row, fields[index]))
        self._numbers = dict(zip(fields, numbers.tolist(), strict=True))
        self._labels = {field: table.get_labels(column) for field, column in self._columns.items()}
        self._formulas: dict[str, Expr] = {}
        self._targets: dict[str, list[tuple[str, Expr]]] = {}

    def read_rows(self) -> list[ProtocolRow]:
        return [entry for row in range(len(self.table.rows)) for entry in self._read_row(row)]

    def list_unit_specs(self, find_symbol: Callable[[str, str, bool], tuple[str, str] | None]) -> list[ColumnRole]:
        """Return the columns that have units, as `check_units` takes them. `find_symbol` is `SymbolTable.find`."""
        specs = []
        for field in ("time", "duration", "interval", "value"):
            header = self.table.headers[self._columns[field]] if field in self._columns else ""
            if (unit := split_unit(header)[1]) and field != "value":
                specs.append(ColumnRole(header, "time", unit=unit))
            elif unit:
                matches = (find_symbol(name, self.table.name, False) for name in self._targets)
                specs += [ColumnRole(header, "initial", match[1], unit) for match in matches if match]
        return specs

    def _locate(self, row: int, field: str) -> str:
        return self.table.locate(row, self._columns[field]) if field in self._columns else self.table.locate(row)

    def _build_error(self, row: int, field: str, reason: str) -> InputError:
        cell = self._get_cell(row, field)
        subject = format_cell(cell) if cell != "" and cell == cell else f"an empty {field}"
        return InputError(f"{self._locate(row, field)}: {subject} {reason}")

    def _get_cell(self, row: int, field: str) -> Cell:
        return self.table.columns[self._columns[field]][row] if field in self._columns else ""

    def _read_row(self, row: int) -> list[ProtocolRow]:
        kind = self._labels["action"][row].casefold()
        if kind not in ("set", "add"):
            raise self._build_error(
                row, "action", "is no action. Write 'set' or 'add'; an infusion adds over a duration."
            )
        time, value, duration = (self._read_formula(row, field) for field in ("time", "value", "duration"))
        if time is None or value is None:
            raise self._build_error(row, "time" if time is None else "value", "is no number or formula. Enter one.")
        duration = ZERO if duration is None else duration
        if duration.is_Number and to_float(duration) < 0:
            raise self._build_error(row, "duration", "is negative. Give a positive duration, or none.")
        if kind == "set" and duration != ZERO:
            raise self._build_error(row, "duration", "cannot go with 'set'. Add a row that sets the value back.")
        interval, count = self._read_repeats(row)
        name = self._labels["target"][row]
        if not name:
            raise self._build_error(row, "target", "names nothing. Enter a species or parameter.")
        if name not in self._targets:
            self._targets[name] = resolve_targets(self._model, name, self._locate(row, "target"))
        label = self._labels["experiment"][row] if "experiment" in self._labels else ""
        return [
            ProtocolRow(
                Action(time, id_, "set" if kind == "set" else "add", value, duration, interval, count, factor),
                label,
                self.table.locate(row),
            )
            for id_, factor in self._targets[name]
        ]

    def _read_repeats(self, row: int) -> tuple[float, int]:
        interval, count = (self._read_number(row, field) for field in ("interval", "count"))
        if count is None and interval:
            raise self._build_error(row, "interval", "has no count. Enter the total number of times in 'count'.")
        if count is not None and not (count >= 1 and count.is_integer()):
            raise self._build_error(row, "count", "is not a positive integer. Enter the total number of times.")
        if count is None or count == 1:
            return 0.0, 1
        if not (interval and interval > 0):
            raise self._build_error(row, "interval", f"cannot separate {count:g} repeats. Give a positive interval.")
        return interval, int(count)

    def _read_number(self, row: int, field: str) -> float | None:
        formula = self._read_formula(row, field)
        if formula is not None and not formula.is_Number:
            raise self._build_error(row, field, "is a formula. Give a number, or write a row for each time.")
        return None if formula is None else to_float(formula)

    def _read_formula(self, row: int, field: str) -> Expr | None:
        """Return the cell as a finite number or a formula of constants, or None if it is empty."""
        if field not in self._columns:
            return None
        text, number = self._labels[field][row], self._numbers[field][row]
        if not math.isnan(number):
            formula = make_number(number)
        elif is_missing(self._get_cell(row, field)) and text not in self._model:
            return None
        elif _DATE_OR_RANGE.fullmatch(text):
            raise self._build_error(row, field, "looks like a date or a range. Give one number, in the model's unit.")
        elif text in self._formulas:
            return self._formulas[text]
        else:
            formula = self._formulas[text] = self._parse_text(text, self._locate(row, field))
            if has_trajectory_function(formula):
                raise self._build_error(row, field, "is not a formula of constants. Remove the trajectory function.")
            if varying := _find_varying_ids(self._model, formula):
                reason = f"is not a formula of constants: {varying[0]} changes. An initial value is written like A_0."
                raise self._build_error(row, field, reason)
        if formula.free_symbols:
            return formula
        if not math.isfinite(to_float(formula)):
            raise self._build_error(row, field, "is not finite. Give a finite number.")
        return make_number(to_float(formula))


def _find_columns(table: Table) -> dict[str, int]:
    columns: dict[str, int] = {}
    for column, header in enumerate(table.headers):
        keyword = next((key for key in ("time", "experiment") if get_keyword_rank(header, key) is not None), None)
        field = keyword or split_unit(header)[0].casefold()
        if field in columns:
            raise InputError(f"{table.locate(column=column)}: this is a second {field} column. Keep one.")
        is_index = not header and column == 0 and all(map(str.isdigit, table.get_labels(column)))
        is_comment = is_index or field.removesuffix("s") in ("note", "comment", "remark", "description", "index")
        if field in (*_REQUIRED, *_OPTIONAL):
            columns[field] = column
        elif not is_comment and not all(map(is_missing, table.columns[column])):
            raise InputError(
                f"{table.locate(column=column)} is no column of a protocol. Remove it, or name it one of: "
                f"{', '.join((*_REQUIRED, *_OPTIONAL))}, comment."
            )
    if missing := [field for field in _REQUIRED if field not in columns]:
        raise InputError(f"{table.name} has no column {missing[0]!r}. A protocol needs: {', '.join(_REQUIRED)}.")
    return columns


def _find_varying_ids(model: OdeModel, formula: Expr) -> list[str]:
    """Return the states that `formula` reads, and `time` if it reads that."""
    formulas = [formula, *(model.rules[id_] for id_ in model.list_rules([formula]))]
    varying = [id_ for id_ in model.list_reads([formula]) if id_ in model.rates]
    return varying + ["time"] * any(TIME in part.free_symbols for part in formulas)


def resolve_targets(model: OdeModel, name: str, location: str) -> list[tuple[str, Expr]]:
    """Return the ids that an action on `name` changes, each with the factor that converts the action's value.

    The parameter of a PySB `Initial` is a name for the amount of its species.
    """
    id_, factor = names.resolve_assignment(model, name, ONE, location)
    if id_ in model.compartments and id_ not in model.rates:
        raise InputError(f"{location}: {name!r} is a constant volume. Change it by an event in the model.")
    if model.sbml is not None or id_ in model.species or id_ in model.rates:
        return [(id_, factor)]
    targets = []
    for species in model.species:
        initial = model.inline_rules(model.initial.get(species, ZERO))
        if Symbol(id_) in initial.free_symbols:
            slope = initial / Symbol(id_)
            if Symbol(id_) in slope.free_symbols:
                raise InputError(f"{location}: {species} is not proportional to {name!r}. Use the species as target.")
            targets.append((species, factor * slope))
    is_read = id_ in model.list_reads(model.rates.values())
    return [*targets, (id_, factor)] if is_read or not targets else targets


def attach_protocol(experiments: Sequence[Experiment], rows: Sequence[ProtocolRow]) -> tuple[Experiment, ...]:
    """Return `experiments` with the actions of `rows` in place of their own."""
    actions: dict[str, list[Action]] = {experiment.id: [] for experiment in experiments}
    by_id = {experiment.id: experiment for experiment in experiments}
    total, event_counts = 0, Counter[str]()
    for row in rows:
        if row.experiment and row.experiment not in by_id:
            raise InputError(
                f"{row.location}: there is no experiment {row.experiment!r}. Leave the cell empty for all, or choose "
                f"from: {format_list(by_id)}."
            )
        for id_ in [row.experiment] if row.experiment else by_id:
            action = row.action
            total += action.count
            if total > limits.MAX_PROTOCOL_ACTIONS:
                raise InputError(
                    f"{row.location}: the protocol has over {limits.MAX_PROTOCOL_ACTIONS:,} actions, counting repeats "
                    "and experiments. Reduce `count`, or state frequent doses as one infusion."
                )
            event_counts[id_] += not action.has_numeric_times
            if event_counts[id_] > limits.MAX_FORMULA_TIME_ROWS:
                raise InputError(
                    f"{row.location}: experiment {id_!r} has over {limits.MAX_FORMULA_TIME_ROWS:,} rows whose time or "
                    "duration is a formula. Combine rows with `interval` and `count`."
                )
            _check_action(action, by_id[id_], row.location)
            actions[id_].append(action)
    return tuple(replace(experiment, actions=tuple(actions[experiment.id])) for experiment in experiments)


def _check_action(action: Action, experiment: Experiment, location: str) -> None:
    start = get_start_time(experiment)
    if action.time.is_Number and to_float(action.time) < start:
        raise InputError(
            f"{location}: the time {to_float(action.time):g} is before experiment {experiment.id!r} starts, at "
            f"{start:g}. Shift the times of the protocol and the data."
        )
    if action.target in experiment.inputs:
        raise InputError(f"{location}: {action.target} is a measured input. Remove the row, or the input.")
    if action.has_numeric_times and (duration := to_float(action.duration)):
        last_start = to_float(action.time) + (action.count - 1) * action.interval
        if duration < 1e-12 * abs(last_start) or add_times(last_start, duration) <= last_start:
            raise InputError(f"{location}: the duration {duration:g} is too short to resolve. Leave it empty.")


def check_protocol_effects(data_flow: DataFlow, rows: Sequence[ProtocolRow]) -> None:
    """Refuse a row whose target nothing reads after the start, such as a parameter that only gives an initial value."""
    for row in rows:
        data_flow.check_dynamic_effect(row.action.target, row.location)
