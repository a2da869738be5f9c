"""Parsing of column headers, and of a long table's observable labels, into roles and quantities."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Protocol

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.dates import is_date_format
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.headers import (
    get_keyword_rank,
    get_unit_subject,
    is_sem_header,
    is_variance_header,
    split_suffix,
    split_unit,
)
from sbml_estimate.formats.tables.numbers import format_cell, is_censoring_flag, is_missing, is_number, split_limit
from sbml_estimate.formats.tables.units import is_unit

SETTINGS = ("initial", "constant", "before")
"""The roles of columns that describe an experiment, rather than what was measured in it."""
_CENSORING_HEADERS = ("censored", "censoring", "cens", "blq", "bql", "bloq")
_NUMBER_LIKE = re.compile(r"[<>~]? ?-?[\d.,]+ ?(?:[^\d\s]{0,6}|(?:±|\+/-) ?[\d.,]+)")


@dataclass(frozen=True)
class ColumnRole:
    """The role and quantity that a header or label was parsed to.

    Attributes:
        role: `measured`, `sd`, one of `SETTINGS`, one of the keywords `time`, `experiment`, `observable` and `value`,
            `group` for labels that parameters are grouped by, `censoring`, `unit` or `ignored`.
        quantity: What is measured or set, in one spelling for each. For an ignored column, the reason.
        replicate: Whether the name says that it is one of several columns of its quantity.
        is_sem: Whether an `sd` column holds standard errors of the mean.
        is_variance: Whether an `sd` column holds variances.
        is_label: Whether an ignored column holds labels that might tell experiments apart.
        name: The header after the user's renaming.
    """

    header: str
    role: str
    quantity: str = ""
    unit: str | None = None
    replicate: bool = False
    is_sem: bool = False
    is_variance: bool = False
    is_label: bool = False
    name: str = ""


class SymbolTable(Protocol):
    """The quantities that a table may refer to."""

    def find(self, name: str, location: str, fuzzy: bool) -> tuple[str, str] | None:
        """Return the role and quantity of `name`, or None. `fuzzy` ignores case and spaces.

        The role is `measured`, `constant`, or `either` for a species that the model holds constant.
        """

    def format_hint(self, name: str) -> str:
        """Return the hint for the error message about an unknown `name`."""


class HeaderParser:
    """Parses headers and labels, after applying `rename` and `ignore`. `groups` are the columns in `@by(...)`."""

    def __init__(
        self, symbols: SymbolTable, rename: Mapping[str, str], ignore: Sequence[str], groups: Sequence[str] = ()
    ) -> None:
        self._symbols, self._rename = symbols, rename
        self._groups = {name.casefold() for name in groups}
        self._ignore = {name: re.compile(".*".join(map(re.escape, name.split("*")))) for name in ignore}
        self._unused = {*rename, *ignore}

    def parse_columns(self, table: Table) -> list[ColumnRole]:
        """Return the specification of each column of `table`."""
        names = [self._apply_overrides(header) for header in table.headers]
        keywords = self._find_keyword_columns(table, names)
        specs = [
            ColumnRole(table.headers[c], keywords[c], unit=_get_keyword_unit(name or ""))
            if c in keywords
            else self._parse_column(table, c, name)
            for c, name in enumerate(names)
        ]
        specs = [
            replace(spec, name=name or "", is_sem=spec.role == "sd" and is_sem_header(name or ""))
            for spec, name in zip(specs, names, strict=True)
        ]
        specs = [replace(spec, is_variance=spec.role == "sd" and is_variance_header(spec.name)) for spec in specs]
        specs = _classify_constant_species(table, specs)
        return specs if "value" in keywords.values() else self._assign_bare_sd(table, specs)

    def parse_observable(self, label: str, location: str) -> ColumnRole:
        """Return the specification of `label` in a long table's observable column."""
        name = self._apply_overrides(label)
        if name is None:
            return ColumnRole(label, "ignored", "as asked")
        spec = self._parse_name(name, location) if name else None
        if spec is None:
            reason = f"{format_cell(label)} is not in the model. {self._symbols.format_hint(name)}"
            raise InputError(f"{location}: {reason if name else 'the cell is empty. Say what the row measures.'}")
        if spec.role not in ("measured", "either"):
            raise InputError(
                f"{location}: {format_cell(label)} is not a quantity that changes over time. "
                "Standard deviations go in the column 'sd', and each experimental setting in a separate column."
            )
        return replace(spec, header=label, role="measured")

    def is_measured(self, table: Table, column: int) -> bool:
        """Return whether the header of `column` names a quantity that changes, or a long table's values."""
        if not (name := self._apply_overrides(table.headers[column])):
            return False
        spec = self._parse_name(name, table.locate(column=column), fuzzy=False)
        return get_keyword_rank(name, "value") is not None if spec is None else spec.role == "measured"

    def check_unused(self) -> None:
        """Raise `InputError` if an entry of `rename` or `ignore` matched no column or observable."""
        if self._unused:
            raise InputError(f"The data have no column or observable {min(self._unused)!r} to rename or ignore.")

    def _apply_overrides(self, name: str) -> str | None:
        patterns = [text for text, pattern in self._ignore.items() if pattern.fullmatch(name)]
        self._unused.difference_update([name, *patterns])
        return None if patterns else self._rename.get(name, name)

    def _find_keyword_columns(self, table: Table, names: list[str | None]) -> dict[int, str]:
        """Return each keyword column's keyword. A model symbol, such as `T`, takes precedence over a synonym."""
        columns: dict[str, int] = {}
        for keyword in ("time", "date", "experiment", "value", "observable", "sd"):
            if keyword == "date" and "time" in columns:
                continue
            ranks = {
                c: rank
                for c, name in enumerate(names)
                if name and (rank := get_keyword_rank(name, keyword)) is not None
            }
            if keyword == "sd" and "value" in columns and "observable" in columns:
                best = list(ranks)
            else:
                ranks = {c: rank for c, rank in ranks.items() if rank == 0 or not self._is_symbol(table, c, names[c])}
                best = [c for c, rank in ranks.items() if rank == min(ranks.values()) and keyword != "sd"]
            if keyword == "experiment":
                label_columns = sorted(ranks, key=ranks.__getitem__)
                continue
            if len(best) > 1:
                hint = " Or name each column for its quantity in one header row, as in 'A', 'A_sd', 'B', 'B_sd'."
                raise InputError(
                    f"{table.locate(column=best[1])}: this is a second {keyword} column. Put the tables one below the "
                    f"other, with an 'experiment' column to distinguish them.{hint * (keyword == 'value')}"
                )
            columns.update(dict.fromkeys([keyword], best[0]) if best else {})
        if "date" in columns:
            columns["time"] = columns.pop("date")
        if "value" not in columns or "observable" not in columns:
            columns = {keyword: column for keyword, column in columns.items() if keyword == "time"}
        return {column: keyword for keyword, column in columns.items()} | dict.fromkeys(label_columns, "experiment")

    def _is_symbol(self, table: Table, column: int, name: str | None) -> bool:
        return is_numeric(table, column) and bool(self._symbols.find(name or "", table.locate(column=column), False))

    def _parse_column(self, table: Table, column: int, name: str | None) -> ColumnRole:
        header, location = table.headers[column], table.locate(column=column)
        if name is None or all(map(is_missing, table.columns[column])):
            return ColumnRole(header, "ignored", "as asked" if name is None else "it is empty")
        is_metadata = get_keyword_rank(name, "bookkeeping") is not None or (not name and _is_index(table, column))
        has_numbers = is_numeric(table, column)
        spec = self._parse_name(name, location, fuzzy=has_numbers and not is_metadata) if name else None
        if spec is not None:
            return replace(spec, header=header)
        if name.casefold() in _CENSORING_HEADERS:
            return ColumnRole(header, "censoring")
        if self._groups & {text.casefold() for text in (name, split_unit(name)[0], header)}:
            return ColumnRole(header, "group")
        if not has_numbers and get_unit_subject(name) is not None:
            return ColumnRole(header, "unit")
        if is_metadata or not has_numbers:
            is_label = not is_metadata or get_keyword_rank(name, "identifier") is not None
            return ColumnRole(header, "ignored", "it holds text or labels", is_label=is_label)
        if get_keyword_rank(name, "sd") is not None:
            return ColumnRole(header, "sd")
        if not name:
            raise InputError(f"{location} holds numbers but has no header. Name it, or remove it.")
        raise InputError(f"{location} is not in the model. {self._symbols.format_hint(name)}")

    def _parse_name(self, name: str, location: str, fuzzy: bool = True) -> ColumnRole | None:
        """Return the first match: exact before fuzzy, and the full `name` before a stem with a suffix or unit."""
        for is_fuzzy in (False, True) if fuzzy else (False,):
            for text, unit in dict.fromkeys([(name, None), split_unit(name)]):
                spec = self._parse_suffix(text, location, is_fuzzy)
                if spec is None:
                    continue
                if unit is not None and not is_unit(unit):
                    raise InputError(
                        f"{location}: {format_cell(unit)} is not a unit of the model's quantities. "
                        f"If the numbers are {format_cell(text)} as the model has it, name it so; otherwise convert "
                        "them."
                    )
                return replace(spec, unit=unit)
        return None

    def _parse_suffix(self, name: str, location: str, fuzzy: bool) -> ColumnRole | None:
        if match := self._symbols.find(name, location, fuzzy):
            return ColumnRole(name, *match)
        stem, role = split_suffix(name) or ("", "")
        if not stem or not (match := self._symbols.find(stem, location, fuzzy)):
            return None
        if match[0] == "constant" and role in ("sd", "measured"):
            raise InputError(
                f"{location}: {format_cell(stem)} is a constant of the model, so it is set and never measured."
            )
        is_constant = match[0] == "constant" and role == "initial"
        is_replicate = role == "measured" and name[-1].isdigit()
        return ColumnRole(name, "constant" if is_constant else role, match[1], replicate=is_replicate)

    def _assign_bare_sd(self, table: Table, specs: list[ColumnRole]) -> list[ColumnRole]:
        """Return `specs` with a wide table's bare `SD` column assigned to the only measured quantity."""
        for column, spec in enumerate(specs):
            name = split_unit(spec.header)[0]
            if spec.role == "ignored" or get_keyword_rank(name, "sd") is None or spec.header in self._rename:
                continue
            if self._is_symbol(table, column, name):
                continue
            others = {m.quantity for m in specs if m.role == "measured" and m is not spec}
            if spec.role == "sd" and len(others) == 1:
                specs[column] = replace(spec, quantity=others.pop(), unit=split_unit(spec.header)[1])
            elif spec.role == "sd" or len(others) == 1:
                other = f", or {spec.quantity!r} if it is that quantity" if spec.quantity else ""
                raise InputError(
                    f"{table.locate(column=column)}: it is unclear what this is. "
                    f"Name it like '{min(others, default='A')}_sd' if it holds standard deviations{other}."
                )
        return specs


def _get_keyword_unit(name: str) -> str | None:
    unit = split_unit(name)[1]
    return None if unit is None or is_date_format(unit) else unit


def _classify_constant_species(table: Table, specs: list[ColumnRole]) -> list[ColumnRole]:
    """Return `specs` with each constant species classified as a setting or, if it is noisy, a measurement."""
    roles = {spec.role: column for column, spec in enumerate(specs)}
    if "either" not in roles:
        return specs
    annotated = {spec.quantity for spec in specs if spec.role in ("sd", "initial")}
    labels = [table.columns[column] for column, spec in enumerate(specs) if spec.role == "experiment"]
    experiment_count = len(set(zip(*labels, strict=True))) or 1
    is_time_series = "time" in roles and len(set(table.columns[roles["time"]])) > 2

    def infer_role(column: int) -> str:
        if any(split_limit(cell) or is_censoring_flag(cell, unambiguous=True) for cell in table.columns[column]):
            return "measured"
        values = np.unique(table.numbers([column]))
        values = values[np.isfinite(values)]
        is_scattered = is_time_series and len(values) > max(experiment_count, len(table.rows) / 2)
        # Noise does not span a factor of five, as a series of doses or a changing input does.
        is_noise = is_scattered and not 0 <= 5 * values[0] < values[-1]
        return "measured" if is_noise or specs[column].quantity in annotated else "constant"

    return [replace(m, role=infer_role(column)) if m.role == "either" else m for column, m in enumerate(specs)]


def is_numeric(table: Table, column: int) -> bool:
    """Return whether at least half of the filled cells resemble numbers, including `5 mM` and `<0.1`."""
    cells = list(islice(filterfalse(is_missing, table.columns[column]), 100))
    return 2 * sum(
        is_number(cell) or is_censoring_flag(cell) or bool(_NUMBER_LIKE.fullmatch(str(cell))) for cell in cells
    ) >= len(cells)


def _is_index(table: Table, column: int) -> bool:
    """Return whether this is the row numbering that pandas and R write under an empty first header."""
    return column == 0 and all(text.isdigit() for text in table.get_labels(column))
