"""NONMEM-style event records as a data table and a protocol."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.censoring import UNSTATED_LIMIT_REASON, apply_censoring_column, read_censored_numbers
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.headers import get_keyword_rank, split_unit
from sbml_estimate.formats.tables.numbers import Cell, format_cell, is_missing, is_number, split_limit
from sbml_estimate.formats.tables.protocol import ProtocolRow, resolve_targets
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Action
from sbml_estimate.model.model import OdeModel
from sbml_estimate.model.operators import make_number
from sbml_estimate.text_formatting import format_count, format_list

_NUMERIC = ("TIME", "AMT", "EVID", "MDV", "RATE", "II", "ADDL")
_UNSUPPORTED = (
    "SS",
    "DATE",
    "DAT1",
    "DAT2",
    "DAT3",
    "PCMT",
    "CALL",
    "CONT",
    "DUR",
    "TINF",
    "LIMIT",
    "BLQ",
    "BQL",
)
_ITEMS = ("C", "ID", "DV", "CMT", "CENS", *_NUMERIC, *_UNSUPPORTED)
_TOO_MANY_DOSES = f"makes over {limits.MAX_PROTOCOL_ACTIONS:,} doses. Reduce it, or state them as one infusion."
_START_OFFSET = 1e-12
"""The delay of a dose at the start time that follows an observation at that time."""


def is_nonmem_table(table: Table, model: OdeModel, ignore: Collection[str]) -> bool:
    """Return whether `table` has the columns AMT and DV, and they are not both names in `model`."""
    headers = {_get_item(header): header for header in table.headers if header not in ignore}
    return {"AMT", "DV"} <= headers.keys() and not (headers["AMT"] in model and headers["DV"] in model)


def _get_item(header: str) -> str:
    if get_keyword_rank(header, "time") == 0:
        return "TIME"
    item = split_unit(header)[0].lstrip("#@ ").upper()
    return "ID" if item == "EXPERIMENT" else item


def _normalize_label(label: str) -> str:
    """Return `1` for `1.0` and `1.0000E+00`, which NONMEM's tables and data frames write for an ID or a CMT."""
    is_float = re.fullmatch(r"\d+\.\d*(?:[eE][+-]?\d+)?", label)
    return str(int(float(label))) if is_float and float(label).is_integer() else label


class RecordReader:
    """Splits records into observations and doses.

    Attributes:
        renamed: The keys of `rename` that were applied here.
    """

    def __init__(
        self,
        model: OdeModel,
        table: Table,
        observables: Collection[str],
        rename: Mapping[str, str],
        ignore: Collection[str],
    ) -> None:
        self._model, self._observables, self._rename = model, observables, rename
        self._columns: dict[str, int] = {}
        for column, header in enumerate(table.headers):
            item = _get_item(header)
            item = item if item in ("AMT", "DV") else _get_item(rename.get(header, header))
            is_item = item in _ITEMS and header not in ignore and (item != "C" or column == 0)
            if is_item and self._columns.setdefault(item, column) != column:
                raise InputError(f"{table.locate(column=column)}: this is a second {item} column. Keep one.")
        if missing := [item for item in ("TIME", "AMT", "DV") if item not in self._columns]:
            raise InputError(f"{table.name}: NONMEM records need the column {missing[0]}. Add it, or do not ignore it.")
        if "C" in self._columns:
            table = _select_rows(table, np.array([label.upper() != "C" for label in table.get_labels(0)]))
        self._table, self.renamed = table, {table.headers[column] for column in self._columns.values()}
        self._check_unsupported()
        items = [item for item in _NUMERIC if item in self._columns]
        self._values = dict.fromkeys(_NUMERIC, np.zeros(len(table.rows)))
        self._values |= dict(zip(items, table.numbers([self._columns[item] for item in items]), strict=True))
        self._reject(np.isnan(self._values["TIME"]), "TIME", "is no time. Give every record one.")
        for item in items:
            self._reject(np.isinf(self._values[item]), item, "is not finite. Give a finite number.")
            self._values[item] = np.nan_to_num(self._values[item])
        self._subjects = [*map(_normalize_label, self._get_labels("ID"))] or ["e1"] * len(table.rows)
        self._compartments = [*map(_normalize_label, self._get_labels("CMT"))] or [""] * len(table.rows)
        self._species: dict[tuple[str, str], str] = {}

    def split_records(self) -> tuple[Table, list[ProtocolRow]]:
        """Return a wide table of the observations and covariates, and the doses of the subjects that have any."""
        is_dose, is_observed = self._classify_records()
        times = self._order_simultaneous_records(is_dose, is_observed)
        observed_subjects = {self._subjects[row] for row in np.flatnonzero(is_observed)}
        doses = [
            dose
            for row in np.flatnonzero(is_dose).tolist()
            if self._subjects[row] in observed_subjects
            for dose in self._read_dose(row, float(times[row]))
        ]
        return self._build_table(times, is_observed, int(is_dose.sum())), doses

    def _get_labels(self, item: str) -> list[str]:
        return self._table.get_labels(self._columns[item]) if item in self._columns else []

    def _reject(self, invalid: np.ndarray, item: str, reason: str) -> None:
        if invalid.any():
            row, column = int(invalid.argmax()), self._columns.get(item)
            subject = f"no {item}" if column is None else format_cell(self._table.columns[column][row])
            raise InputError(f"{self._table.locate(row, column)}: {subject} {reason}")

    def _is_set(self, item: str) -> np.ndarray:
        """Return a mask of the records in which `item` is neither empty nor zero."""
        labels = map(_normalize_label, self._get_labels(item))
        return np.array([not is_missing(label) and bool(label.strip("0.,")) for label in labels], bool)

    def _check_unsupported(self) -> None:
        for item in _UNSUPPORTED:
            hint = "Write out the earlier doses with ADDL and II" if item == "SS" else "Restate those records"
            if item in ("LIMIT", "BLQ", "BQL"):
                hint = "Write a censored DV with its limit, as in '<0.5' or with CENS"
            reason = f"uses NONMEM's {item}, which is not supported. {hint}, and remove the column."
            self._reject(self._is_set(item), item, reason)

    def _classify_records(self) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the dose records and of the observation records."""
        evid, amount, rate, mdv, addl = (self._values[item] for item in ("EVID", "AMT", "RATE", "MDV", "ADDL"))
        self._reject(
            np.array([is_missing(label) for label in self._subjects]), "ID", "is no ID. Give every record one."
        )
        self._reject(~np.isin(evid, (0, 1, 2)), "EVID", "is not supported: only 0, 1 and 2. For a reset, use a new ID.")
        self._reject(~np.isin(mdv, (0, 1)), "MDV", "is not supported. Write 0 or 1.")
        is_dose = evid == 1 if "EVID" in self._columns else amount != 0
        self._reject(amount < 0, "AMT", "is negative. To remove an amount, use a protocol.")
        for item in ("AMT", "RATE", "ADDL"):
            self._reject(~is_dose & (self._values[item] != 0), item, "is not in a dose record. Set EVID=1 and AMT.")
        has_amount = np.array([not is_missing(label) for label in self._get_labels("AMT")])
        self._reject(is_dose & ~has_amount, "AMT", "is no amount, but the record is a dose. Enter one.")
        self._reject(rate < 0, "RATE", "(a modelled RATE) is not supported. Use a protocol with a formula as duration.")
        self._reject((addl < 0) | (addl % 1 != 0), "ADDL", "is no number of additional doses. Give an integer.")
        self._reject(np.cumsum(addl) > limits.MAX_PROTOCOL_ACTIONS, "ADDL", _TOO_MANY_DOSES)
        self._reject((addl > 0) & (self._values["II"] <= 0), "II", "is no interval for ADDL. Give a positive II.")
        has_value = np.array([not is_missing(label) for label in self._get_labels("DV")])
        is_scored = ~is_dose & (evid == 0) & (mdv == 0)
        if "CENS" in self._columns:
            self._reject(is_scored & ~has_value & self._is_set("CENS"), "DV", UNSTATED_LIMIT_REASON)
            reason = "drops a censored record, which biases the fit. Set MDV=0, or ignore the column CENS."
            self._reject(~is_dose & (mdv == 1) & self._is_set("CENS"), "MDV", reason)
        return is_dose, is_scored & has_value

    def _order_simultaneous_records(self, is_dose: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
        """Return the times, shifted so that an observation sees only the doses of the records above it.

        An additional (ADDL) dose follows the observations at its time, as in NONMEM.
        """
        original, times = self._values["TIME"], self._values["TIME"].copy()
        dosed: set[tuple[str, float]] = set()
        last_times: dict[str, float] = {}
        observed_at_start: set[str] = set()
        for row, (subject, time) in enumerate(zip(self._subjects, original.tolist(), strict=True)):
            if time < last_times.get(subject, -math.inf):
                reason = "is earlier than the subject's previous record. Sort them by time, or use a new ID."
                self._reject(np.arange(len(times)) == row, "TIME", reason)
            last_times[subject] = time
            if is_dose[row]:
                dosed.add((subject, time))
            if time == self._model.initial_time:
                if is_observed[row] and (subject, time) not in dosed:
                    observed_at_start.add(subject)
                elif subject in observed_at_start and (subject, time) in dosed:
                    times[row] += _START_OFFSET * max(1.0, abs(time))
        bolus_times = {
            (self._subjects[row], time)
            for row in np.flatnonzero(is_dose & (self._values["RATE"] == 0)).tolist()
            for time in self._build_action(row, "").list_start_times(original[row])
        }
        dosed.clear()
        for row, key in enumerate(zip(self._subjects, original.tolist(), strict=True)):
            if is_dose[row]:
                dosed.add(key)
            elif is_observed[row] and key in bolus_times and key not in dosed and key[1] > self._model.initial_time:
                times[row] = math.nextafter(key[1], -math.inf)
        return times

    def _build_action(self, row: int, target: str) -> Action:
        time, amount, rate, interval, addl = (
            float(self._values[i][row]) for i in ("TIME", "AMT", "RATE", "II", "ADDL")
        )
        duration = make_number(amount / rate if rate else 0.0)
        return Action(make_number(time), target, "add", make_number(amount), duration, interval, int(addl) + 1)

    def _read_dose(self, row: int, time: float) -> list[ProtocolRow]:
        """Return the record's actions. If `time` is not the record's own, only its first dose is moved there."""
        location, actions = self._table.locate(row), []
        for id_, factor in resolve_targets(self._model, self._get_quantity(row, "AMT"), location):
            action = replace(self._build_action(row, id_), factor=factor)
            if time != self._values["TIME"][row]:
                actions.append(replace(action, time=make_number(time), count=1))
                action = replace(action, time=action.time + make_number(action.interval), count=action.count - 1)
            actions += [action] if action.count else []
        return [ProtocolRow(action, self._subjects[row], location) for action in actions]

    def _get_quantity(self, row: int, item: str) -> str:
        """Return the name of what the record doses (`item` is AMT) or observes (DV)."""
        key = item, self._compartments[row]
        if key not in self._species:
            self._species[key] = self._resolve_quantity(row, item)
        return self._species[key]

    def _resolve_quantity(self, row: int, item: str) -> str:
        model, header, label = self._model, self._table.headers[self._columns[item]], self._compartments[row]
        location = self._table.locate(row, self._columns.get("CMT"))
        name = self._rename.get(header, "DV" if item == "DV" and "DV" in self._observables else None)
        if name is not None:
            if any(other_item == item for other_item, _ in self._species):
                raise InputError(
                    f"{location}: {item} is {name!r} in every record, but the records differ in CMT. "
                    "Write the names in the column CMT instead."
                )
            if item == "DV":
                return name
        elif label and not is_missing(label) and not is_number(label):
            name = label
        else:
            species = [id_ for id_ in model.species if id_ in model.rates or f"amount({id_})" in model.rates]
            species = species or list(model.states)
            number = int(label) if label.isdecimal() else int(len(species) == 1 and is_missing(label))
            if not 1 <= number <= len(species):
                raise InputError(
                    f"{location}: it is unknown which species {item} refers to. Name it (--rename {header}=NAME), or "
                    f"give its name or position in a column CMT: {format_list(species)}."
                )
            name = species[number - 1]
        if item == "AMT":
            return f"amount({name})" if names.find_name(model, f"amount({name})", location) is not None else name
        return f"[{name}]" if name in model.species and model.species[name].is_amount and model.compartments else name

    def _read_censored_cells(self, is_observed: np.ndarray) -> tuple[list[Cell], list[str]]:
        """Return the column DV, with each observation that CENS marks written like `<0.5`, and notes on that."""
        dv_column = self._columns["DV"]
        cells = list(self._table.columns[dv_column])
        if "CENS" not in self._columns:
            return cells, []
        observations = _select_rows(self._table, is_observed)
        numbers, codes = read_censored_numbers(observations, [dv_column], [dv_column])
        notes = apply_censoring_column(observations, self._columns["CENS"], numbers, codes)
        for row, side in zip(np.flatnonzero(is_observed).tolist(), codes[dv_column].tolist(), strict=True):
            if abs(side) == 1 and not split_limit(cells[row]):
                cells[row] = f"{'<' if side < 0 else '>'}{cells[row]}"
        return cells, notes

    def _build_table(self, times: np.ndarray, is_observed: np.ndarray, dose_count: int) -> Table:
        table = self._table
        time_header, dv_header = (table.headers[self._columns[item]] for item in ("TIME", "DV"))
        units = [f" ({unit})" if (unit := split_unit(header)[1]) else "" for header in (time_header, dv_header)]
        columns: dict[str, list[Cell]] = {"experiment": [*self._subjects], f"time{units[0]}": times.tolist()}
        dv_cells, cens_notes = self._read_censored_cells(is_observed)
        for row in np.flatnonzero(is_observed).tolist():
            header = self._get_quantity(row, "DV") + units[1]
            if header not in columns:
                columns[header] = [""] * len(times)
            columns[header][row] = dv_cells[row]
        others = [column for column in range(len(table.headers)) if column not in self._columns.values()]
        meanings = [
            f"{item}{f' in CMT {label}' * bool(label)} is {name}" for (item, label), name in self._species.items()
        ]
        note = f"{table.name}: NONMEM records, with {format_count(dose_count, 'dose record')}: {format_list(meanings)}."
        wide = replace(
            table,
            headers=[*columns, *(table.headers[column] for column in others)],
            columns=[*columns.values(), *(table.columns[column] for column in others)],
            notes=(*table.notes, note, *cens_notes),
            records=(table, self._columns["DV"]),
        )
        if not is_observed.any():
            raise InputError(f"{table.name} has no observation record. Add one with EVID=0 and a value in DV.")
        return wide if others else _select_rows(wide, is_observed)


def _select_rows(table: Table, mask: np.ndarray) -> Table:
    rows = np.flatnonzero(mask).tolist()
    columns = [[column[row] for row in rows] for column in table.columns]
    return replace(table, columns=columns, rows=table.rows[mask], after_gap=table.after_gap[mask])
