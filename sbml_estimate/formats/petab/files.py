"""The files of a PEtab problem: its YAML index, and its tables as text with source locations."""

from __future__ import annotations

import difflib
import io
import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.formats.tables.text import check_size, read_csv_rows, read_text

MISSING = frozenset({"", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"})
"""The cell values that the petab library, through pandas, reads as missing."""

_REQUIRED_COLUMNS = {
    1: {
        "parameter": ("parameterId", "parameterScale", "estimate"),
        "condition": ("conditionId",),
        "observable": ("observableId", "observableFormula", "noiseFormula"),
        "measurement": ("observableId", "simulationConditionId", "time", "measurement"),
    },
    2: {
        "parameter": ("parameterId", "estimate"),
        "condition": ("conditionId", "targetId", "targetValue"),
        "experiment": ("experimentId", "time", "conditionId"),
        "observable": ("observableId", "observableFormula", "noiseFormula"),
        "measurement": ("observableId", "time", "measurement"),
        "mapping": ("petabEntityId", "modelEntityId"),
    },
}
# A misspelt optional column would be ignored as a user-defined column, and silently change the likelihood.
_OPTIONAL_COLUMNS = {
    1: {
        "parameter": ("objectivePriorType", "objectivePriorParameters", "nominalValue"),
        "observable": ("observableTransformation", "noiseDistribution"),
        "measurement": ("preequilibrationConditionId",),
    },
    2: {
        "parameter": ("priorDistribution", "priorParameters", "nominalValue"),
        "observable": ("noiseDistribution",),
        "measurement": ("experimentId", "modelId"),
    },
}
_V1_ONLY_COLUMNS = ("objectivePriorType", "observableTransformation", "simulationConditionId")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@dataclass(eq=False)
class PetabTable:
    """The concatenated files of one table kind. Cells are stripped, and a missing column is empty."""

    kind: str
    columns: dict[str, list[str]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, column: str) -> list[str]:
        if column not in self.columns:
            self.columns[column] = [""] * len(self)
        return self.columns[column]

    def locate(self, row: int, column: str | None = None) -> str:
        """Return the file, line number and column of `row`, for error messages."""
        return f"{self.files[row]}, row {self.lines[row]}" + (f", column {column}" if column else "")

    def get_cell(self, column: str, row: int) -> str:
        """Return the cell at `column` and `row`, or an empty string if it is in `MISSING`."""
        return "" if self[column][row] in MISSING else self[column][row]

    def get_choice(self, column: str, row: int, choices: Collection[str], default: str | None = None) -> Any:
        """Return the cell, or `default` if it is empty. Raise InputError unless it is in `choices`."""
        value = self.get_cell(column, row) or default or ""
        if value not in choices:
            raise InputError(f"{self.locate(row, column)}: {format_cell(value)} is not one of {', '.join(choices)}.")
        return value

    def parse_numbers(self, column: str) -> np.ndarray:
        """Return `column` as floats, with NaN for an empty cell."""
        values = [parse_cell(cell) for cell in self[column]]
        if None in values:
            row = values.index(None)
            raise InputError(
                f"{self.locate(row, column)}: {format_cell(self[column][row])} is not a number. Write it like 0.5 or "
                "1e-3."
            )
        return np.array(values, dtype=float)

    def index_rows(self, column: str) -> dict[str, int]:
        """Return the row index of each id in `column`. Exact duplicate rows are allowed."""
        rows: dict[str, int] = {}
        for row, id_ in enumerate(self[column]):
            if not id_:
                raise InputError(f"{self.locate(row, column)} is empty. Give the {self.kind} an id.")
            first = rows.setdefault(id_, row)
            if first != row and any(cells[row] != cells[first] for cells in self.columns.values()):
                raise InputError(
                    f"{self.locate(row)}: {format_cell(id_)} is already defined at {self.locate(first)}. Remove one "
                    "row."
                )
        return rows


@dataclass(frozen=True, eq=False)
class PetabIndex:
    """The YAML file of a problem.

    Attributes:
        version: 1 or 2.
        models: The path and the language of each model, by its id.
        tables: The paths of each kind of table.
    """

    version: int
    models: dict[str, tuple[Path, str]]
    tables: dict[str, list[Path]]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class PetabFiles(PetabIndex):
    """An index, and its tables by kind. One that has no file is empty."""

    sheets: dict[str, PetabTable]


def parse_cell(cell: str) -> float | None:
    """Return `cell` as a float, NaN if it is missing, and None if it is not a number."""
    if cell in MISSING:
        return math.nan
    try:
        return None if "_" in cell else float(cell)
    except ValueError:
        return None


def format_name_hint(name: str, candidates: Collection[str]) -> str:
    """Return an error hint that suggests `candidates` for the undefined `name`."""
    matches = difflib.get_close_matches(name[:100], candidates, n=3)
    if matches:
        return f"Did you mean {' or '.join(matches)}?"
    return f"Choose from: {', '.join(candidates)}." if 0 < len(candidates) <= 12 else "Define it, or correct the name."


def read_index(path: Path) -> PetabIndex:
    """Read the YAML file alone. It may name local files only."""
    index = _read_yaml(path)
    version = str(index.get("format_version") if isinstance(index.get("format_version"), str | int | float) else "")
    if version.split(".")[0] not in ("1", "2"):
        raise InputError(f"{path}: format_version is {format_cell(version)}. A PEtab problem states 1 or 2.0.0 there.")
    major = int(version[0])
    if major == 1:
        index = _flatten_v1_index(index, path)
    _check_keys(index, major, path)
    tables = {
        kind: _parse_paths(index.get(f"{kind}_files"), f"{kind}_files", path) for kind in _REQUIRED_COLUMNS[major]
    }
    return PetabIndex(major, _parse_models(index, major, path), tables, _check_extensions(index, path))


def read_parameter_columns(path: Path) -> dict[str, list[str]]:
    """Return the cells of each column of the parameter table that the YAML file at `path` names."""
    index, sheet = read_index(path), PetabTable("parameter")
    for file in index.tables["parameter"]:
        _append_file(sheet, file, index.version)
    return sheet.columns


def read_files(path: Path) -> PetabFiles:
    """Read the YAML file at `path`, and every table that it names."""
    index = read_index(path)
    sheets = {kind: PetabTable(kind) for kind in _REQUIRED_COLUMNS[2]}
    for kind, files in index.tables.items():
        for file in files:
            _append_file(sheets[kind], file, index.version)
    if not len(sheets["measurement"]):
        raise InputError(f"{path}: there are no measurements. List a table with some under measurement_files.")
    return PetabFiles(index.version, index.models, index.tables, index.notes, sheets)


def _read_text(path: Path) -> str:
    if not os.path.isfile(path):
        raise InputError(f"{path}: there is no such file. Paths in a PEtab problem start at its YAML file.")
    return read_text(path)


def _read_yaml(path: Path) -> dict[Any, Any]:
    import yaml

    text = _read_text(path)
    if len(text) > limits.MAX_PETAB_INDEX_CHARACTERS:
        raise InputError(f"{path} is longer than {limits.MAX_PETAB_INDEX_CHARACTERS:,} characters. Is it the index?")
    try:
        index = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(index, dict):
        raise InputError(f"{path} is no PEtab index. Give the YAML file that lists the problem's model and tables.")
    return index


def _flatten_v1_index(index: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """Return a v1 `index` with the keys of its single problem at the top level, as in v2."""
    problems = index.get("problems")
    if not isinstance(problems, list) or not problems or not all(isinstance(problem, dict) for problem in problems):
        raise InputError(f"{path}: 'problems' must be a list with an entry that names the model and the tables.")
    if len(problems) > 1:
        raise UnsupportedError(
            f"{path} lists {len(problems)} problems. Composite problems are not supported in PEtab v1; "
            "state several models in PEtab v2."
        )
    flat = {**index, **problems[0], "parameter_files": index.get("parameter_file")}
    return {key: value for key, value in flat.items() if key not in ("problems", "parameter_file")}


def _check_keys(index: dict[Any, Any], version: int, path: Path) -> None:
    keys = [f"{kind}_files" for kind in _REQUIRED_COLUMNS[version]]
    keys += ["format_version", "visualization_files", "extensions", "sbml_files" if version == 1 else "model_files"]
    for key, value in index.items():
        if key not in keys and value and ("file" in str(key) or key == "problems"):
            raise InputError(
                f"{path}: {format_cell(str(key))} is no key of PEtab v{version}. {format_name_hint(str(key), keys)}"
            )


def _parse_paths(entry: Any, key: str, index: Path) -> list[Path]:
    names = [entry] if isinstance(entry, str) else entry or []
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isprintable() for name in names):
        raise InputError(f"{index}: {key} must be a list of file names.")
    for name in names:
        if _URL.match(name):
            raise InputError(
                f"{index}: {format_cell(name)} is a URL, and nothing is fetched. Download it and give its path."
            )
    if len(set(names)) < len(names):
        raise InputError(f"{index}: {key} names a file twice. List each once.")
    return [index.parent / name for name in names]


def _parse_models(index: dict[Any, Any], version: int, path: Path) -> dict[str, tuple[Path, str]]:
    if version == 1:
        files = _parse_paths(index.get("sbml_files"), "sbml_files", path)
        if len(files) != 1:
            raise InputError(f"{path}: sbml_files names {len(files)} models. A PEtab v1 problem has exactly one.")
        return {"": (files[0], "sbml")}
    entries, models = index.get("model_files"), {}
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{path}: model_files must give each model's id, with its location and language.")
    for id_, entry in entries.items():
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("location", "language")):
            raise InputError(f"{path}: the model {format_cell(str(id_))} needs a location and a language.")
        models[str(id_)] = (_parse_paths(entry["location"], "location", path)[0], entry["language"].lower())
    return models


def _check_extensions(index: dict[Any, Any], path: Path) -> tuple[str, ...]:
    extensions = index.get("extensions") or {}
    if not isinstance(extensions, dict):
        raise InputError(f"{path}: 'extensions' must give each extension's name, with its version and 'required'.")
    for name, entry in extensions.items():
        if not isinstance(entry, dict) or entry.get("required") is not False:
            raise UnsupportedError(
                f"{path} requires the PEtab extension {format_cell(str(name))}, which is not supported."
            )
    return tuple(f"The optional PEtab extension {format_cell(str(name))} was not used." for name in extensions)


def _append_file(sheet: PetabTable, path: Path, version: int) -> None:
    lines, rows = _read_rows(path)
    if not rows:
        return
    header, body = rows[0], rows[1:]
    _check_header(header, sheet.kind, version, path)
    for line, cells in zip(lines[1:], body, strict=True):
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {line} has more cells than the header's {len(header)}. Remove a tab.")
        cells.extend([""] * (len(header) - len(cells)))
    columns = dict(zip(header, zip(*body, strict=False), strict=False))
    for name in filter(None, dict.fromkeys([*sheet.columns, *columns])):
        sheet[name].extend(columns.get(name, [""] * len(body)))
    sheet.files += [path] * len(body)
    sheet.lines += lines[1:]


def _read_rows(path: Path) -> tuple[list[int], list[list[str]]]:
    """Return the line numbers and the stripped cells of the non-empty rows."""
    lines: list[int] = []
    rows: list[list[str]] = []
    for line, cells in read_csv_rows(path, io.StringIO(_read_text(path)), "\t"):
        if any(stripped := [cell.strip() for cell in cells]):
            lines.append(line)
            rows.append(stripped)
            check_size(path, len(rows), len(rows) * len(rows[0]))
    return lines, rows


def _check_header(header: Sequence[str], kind: str, version: int, path: Path) -> None:
    seen = {""}
    for name in filter(None, header):
        if name in seen:
            raise InputError(f"{path}: the column {format_cell(name)} appears twice. Keep one.")
        seen.add(name)
        if version == 2 and name in _V1_ONLY_COLUMNS:
            raise InputError(f"{path}: the column {name} belongs to PEtab v1, but format_version is 2. Convert it.")
    for name in _REQUIRED_COLUMNS[version][kind]:
        if name not in seen:
            raise InputError(
                f"{path} has no column {name}; its header starts with {format_cell(header[0])}. A PEtab v{version} "
                f"{kind} table is separated by tabs, and has the columns {', '.join(_REQUIRED_COLUMNS[version][kind])}."
            )
    extra = {name.lower(): name for name in seen.difference(_REQUIRED_COLUMNS[version][kind])}
    for name in _OPTIONAL_COLUMNS[version].get(kind, ()):
        if name not in seen and (matches := difflib.get_close_matches(name.lower(), extra, n=1, cutoff=0.92)):
            raise InputError(
                f"{path}: the column {format_cell(extra[matches[0]])} looks like {name}. Spell it so, or rename it."
            )
