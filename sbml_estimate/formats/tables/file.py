"""A CSV, TSV or Excel file, or a DataFrame, as a header and tidy cells."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, product, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.csv_text import unescape_text
from sbml_estimate.formats.tables.dates import is_date, is_timestamp
from sbml_estimate.formats.tables.headers import get_keyword_rank, normalize_text
from sbml_estimate.formats.tables.numbers import Cell, format_cell, is_missing, is_number, parse_numbers
from sbml_estimate.formats.tables.text import check_size, read_csv_rows, read_text
from sbml_estimate.formats.tables.workbook import Row, convert_cell, read_first_rows, read_sheet_rows

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]"

_HEADER_SEARCH_ROWS = 100
"""The header is looked for in this many rows."""
_SEPARATORS = "\t;,| "
_HeaderFinder = Callable[[Sequence[Row]], int | None]
"""Returns the number of the header row among the first rows of a table, or None."""
MISSING_TIME_HINT = (
    "If all rows were measured at one time, state it: --time 0 (time=0 in Python) for initial rates, or "
    "--time steady-state (time='steady-state') for steady states."
)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells by column, without title rows, empty rows and comments.

    Attributes:
        name: The name in error messages.
        label: A short name for its experiment, among several tables.
        rows: Each row's number in the file.
        after_gap: Whether an empty row, a comment or the header again came before each row.
        notes: What was skipped.
    """

    name: str
    label: str
    headers: list[str]
    columns: Sequence[Sequence[Cell]]
    rows: np.ndarray
    after_gap: np.ndarray
    notes: tuple[str, ...] = ()
    records: tuple[Table, int] | None = None  # The NONMEM records that this was derived from, and their DV column.

    def locate(self, row: int | None = None, column: int | None = None) -> str:
        """Return the location of a row, a column or a cell, for error messages."""
        location = self.name if row is None else f"{self.name}, row {self.rows[row]}"
        if column is None:
            return location
        return f"{location}, column {format_cell(self.headers[column]) if self.headers[column] else column + 1}"

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return values shaped (columns, rows), with NaN if missing. Pass all numeric `columns` in one call."""
        return parse_numbers([self.columns[c] for c in columns], lambda c, row: self.locate(row, columns[c]))

    def get_labels(self, column: int) -> list[str]:
        """Return the cells of `column` as labels. `NA` is an ordinary label."""
        labels = {cell: _to_text(cell) for cell in set(self.columns[column])}
        return [labels[cell] for cell in self.columns[column]]


def read_table(source: TableSource, sheet: str | None = None, time: str = "time", requires_time: bool = True) -> Table:
    """Read a table, whose header is the row that names the time column.

    Args:
        sheet: Chooses in a workbook that holds several tables.
        time: The time column's header, if it is none of the usual ones.
        requires_time: If false, a table without a time column is read too, and its header is the row above the data.
    """
    finders: list[_HeaderFinder] = [partial(_find_header_row, time=time, keyword=word) for word in ("time", "date")]
    finders += [] if requires_time else [_find_row_above_data]
    path = _validate_path(as_path(source)) if isinstance(source, str | os.PathLike) else None
    if path is not None and path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(path, sheet, finders)
    if sheet is not None:
        raise InputError(f"Sheet {sheet!r} was asked for, but {path or 'the data'} is no .xlsx workbook. Leave it out.")
    return _read_frame(source, finders) if path is None else _read_text(path, finders)


def _validate_path(path: Path) -> Path:
    if os.path.isdir(path) or not os.path.exists(path):
        raise InputError(f"{path}: there is no such file. Give the path of a CSV, TSV or Excel table.")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: {path.suffix} workbooks cannot be read. Save it as .xlsx or CSV.")
    return path


def _read_text(path: Path, finders: Sequence[_HeaderFinder]) -> Table:
    """Return the table in a text file, using the first separator that yields a header."""
    lines = io.StringIO(read_text(path))
    head = list(islice(lines, _HEADER_SEARCH_ROWS))
    for find_header, separator in product(finders, _SEPARATORS):
        header = find_header(list(enumerate((_split_line(line, separator) for line in head), start=1)))
        if header is not None:
            body = chain(head[header - 1 :], lines)
            rows = _split_rows(path, body, header) if separator == " " else read_csv_rows(path, body, separator, header)
            return _build_table(str(path), path.stem, _validate_row_widths(path, rows), header > 1)
    raise _build_header_error(str(path), next((line for line in head if line.strip()), ""))


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.removeprefix("#").split()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _split_rows(path: Path, lines: Iterator[str], header: int) -> Iterator[Row]:
    headers = _split_line(next(lines), " ")
    yield header, headers
    for number, line in enumerate(lines, start=header + 1):
        cells = [] if line.startswith("#") else line.split()
        if 0 < len(cells) < len(headers):
            raise InputError(
                f"{path}, row {number}: {len(cells)} values are under {len(headers)} headers, and spaces do not "
                "show which are missing. Write NA in the gaps, or separate the columns by tabs or commas."
            )
        yield number, cells


def _validate_row_widths(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the header and the rows. Raise `InputError` for a row with extra cells or a different separator."""
    yield (header := next(rows))
    width = len(header[1])
    for number, cells in rows:
        if len(cells) != width and not _is_blank(cells):
            location = f"{path}, row {number}"
            if len(cells) == 1 and re.search(r"[\t;|,] ?-?\d", str(cells[0])):
                raise InputError(
                    f"{location}: {format_cell(cells[0])} has another separator than the header. Use only one."
                )
            if (extra := [cell for cell in cells[width:] if _to_text(cell)]) and not _is_footnote(cells):
                raise InputError(
                    f"{location}: {format_cell(extra[0])} lies beyond the last of the {width} headers. Add a header "
                    "for it, "
                    "or, if a comma inside a number or a label has split a cell, put that cell in quotation marks."
                )
        yield number, cells


def _read_workbook(path: Path, sheet: str | None, finders: Sequence[_HeaderFinder]) -> Table:
    heads = read_first_rows(path, _HEADER_SEARCH_ROWS)
    if sheet is not None and sheet not in heads:
        raise InputError(f"{path} has no sheet {sheet!r}. Choose from: {', '.join(heads)}.")
    heads = heads if sheet is None else {sheet: heads[sheet]}
    matches = ({name: row for name, head in heads.items() if (row := find(head)) is not None} for find in finders)
    headers = next(filter(None, matches), {})
    if not headers:
        first = next((cells for head in heads.values() for _, cells in head if any(cells)), [])
        raise _build_header_error(str(path), ", ".join(map(_to_text, first)))
    filled = [name for name in headers if any(is_number(c) for _, row in heads[name][headers[name] :] for c in row)]
    if len(filled) > 1:
        raise InputError(f"{path} has data on the sheets {', '.join(filled)}. Name those to use (--sheet NAME).")
    name = (filled or list(headers))[0]
    rows = islice(read_sheet_rows(path, name), headers[name] - 1, None)
    return _build_table(f"{path}, sheet {name!r}", name, rows, headers[name] > 1)


def _read_frame(frame: Any, finders: Sequence[_HeaderFinder]) -> Table:
    import pandas as pd

    if isinstance(frame, Mapping):
        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError) as error:
            raise InputError(f"The dict of data is no table ({error}). Give each column a value per row.") from None
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The data are a {type(frame).__name__}. Give the path of a table, or a pandas DataFrame.")
    check_size("the DataFrame", len(frame), frame.size)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    frame = frame.reset_index([n for n in frame.index.names if n is not None and n not in frame.columns])
    # This is pandas' default name for an empty header.
    headers = ["" if str(name).startswith("Unnamed: ") else str(name) for name in frame.columns]
    if _find_row_above_data not in finders and all(find([(0, headers)]) is None for find in finders):
        raise _build_header_error("the DataFrame", ", ".join(map(str, frame.columns)))
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = ((row, [convert_cell(cell) for cell in values]) for row, values in enumerate(cells))
    return _build_table("the DataFrame", "e", [(-1, headers), *rows], False)


def _find_header_row(rows: Iterable[Row], time: str, keyword: str) -> int | None:
    """Return the number of the row that names the time column, as `time` or by a synonym of `keyword`.

    A preamble may name it too, so the widest such row above the first data counts, unless it is like `Time,10:31`.
    """
    header_row, max_width = None, 0
    for number, cells in rows:
        filled = [cell for cell in cells if not is_missing(cell)]
        numbers = sum(map(is_number, filled))
        if header_row is not None and numbers >= 2:
            break
        has_time = any(text == time or get_keyword_rank(text, keyword) is not None for text in map(_to_text, filled))
        width = len(filled) + _count_marker_names(cells)
        if has_time and width - numbers >= 2 and width >= max_width and not any(map(is_timestamp, filled)):
            header_row, max_width = number, width
    return header_row


def _find_row_above_data(rows: Sequence[Row]) -> int | None:
    """Return the number of the widest row of text above the first row that has a number and is about as wide."""
    header_row, max_width = None, 1
    for number, cells in rows:
        filled = [cell for cell in cells if not is_missing(cell)]
        if not any(map(is_number, filled)):
            width = len(filled) + _count_marker_names(cells) if filled else 0
            if width > max_width and not _is_blank(cells) and not any(map(is_timestamp, filled)):
                header_row, max_width = number, width
        elif header_row is not None and len(cells) >= 2:
            return header_row
    return None


def _count_marker_names(cells: Iterable[Cell]) -> int:
    """Return the number of missing-value markers that are names in a header, such as `Na` for sodium."""
    return sum(isinstance(cell, str) and cell.strip().isalpha() and is_missing(cell) for cell in cells)


def _build_header_error(name: str, first_row: str) -> InputError:
    if not first_row:
        return InputError(f"{name} is empty. A table needs a header, with 'time' and what was measured, and data.")
    if all(map(is_number, re.findall(r"[^\s,;|]+", first_row))):
        return InputError(f"{name} starts with numbers. Add a header row above them: 'time', and what was measured.")
    return InputError(
        f"{name}: no header row has a 'time' column beside others; the table starts with {format_cell(first_row)}. "
        "Name the column of times 'time' (or --rename HEADER=time), or transpose the table if they run along a row. "
        f"{MISSING_TIME_HINT}"
    )


def _build_table(name: str, label: str, source: Iterable[Row], has_preamble: bool) -> Table:
    """Return the table for the rows in `source`, of which the first is the header."""
    rows = iter(source)
    first, header = next(rows)
    headers = [_to_text(cell) for cell in header]
    notes = [f"{name}: the header is in row {first}; what stands above it was skipped."] if has_preamble else []
    body: list[Sequence[Cell]] = []
    numbers, after_gap, gap, width = [], [], False, len(headers)
    for count, (number, cells) in enumerate(rows, start=1):
        check_size(name, count, len(body) * width)
        skipped = cells == header or _is_blank(cells)
        if not skipped:
            body.append(cells)
            numbers.append(number)
            after_gap.append(gap)
            width = max(width, len(cells))
        gap = skipped
    while body and _is_footnote(body[-1]) and not _is_action(body[-1]):
        notes.append(f"{name}: row {numbers[-1]} is text below the data, and was skipped.")
        del body[-1], numbers[-1], after_gap[-1]
    if body and not _is_action(body[0]) and not any(map(is_date, body[0])) and not any(map(is_number, body[0])):
        notes.append(f"{name}: row {numbers[0]} holds no numbers, and was read as the columns' units.")
        headers = [_append_unit(*pair) for pair in zip_longest(headers, body[0], fillvalue="")]
        del body[0], numbers[0], after_gap[0]
    if not body:
        raise InputError(f"{name} has a header but no data. Add a row for each time.")
    check_size(name, len(body), len(body) * width)
    padded = list(zip_longest(headers, *body, fillvalue=""))
    headers, columns = [str(column[0]) for column in padded], [column[1:] for column in padded]
    return Table(name, label, headers, columns, np.array(numbers), np.array(after_gap), (*notes,))


def _is_blank(cells: Sequence[Cell]) -> bool:
    """Return whether a row is empty, or a comment. A label such as `#1` with numbers beside it is data."""
    if cells and isinstance(cells[0], str) and cells[0].startswith(("#", "```")):
        return not any(map(is_number, cells[1:]))
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def _is_footnote(cells: Sequence[Cell]) -> bool:
    """Return whether a row holds words alone: no number, formula or date."""
    return not any(is_number(cell) or re.match(r"\s*[-+=\d]", str(cell)) for cell in cells if not is_missing(cell))


def _is_action(cells: Sequence[Cell]) -> bool:
    """Return whether this is a row of a protocol, which may have formulas in place of all its numbers."""
    return any(_to_text(cell).casefold() in ("set", "add") for cell in cells)


def _append_unit(header: str, unit: Cell) -> str:
    return header if is_missing(unit) or not header else f"{header} ({_to_text(unit).strip('()[]')})"


def _to_text(cell: Cell) -> str:
    return unescape_text(normalize_text(cell)) if isinstance(cell, str) else f"{cell:.15g}"
