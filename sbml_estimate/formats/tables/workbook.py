"""The cells of an Excel workbook."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.numbers import Cell
from sbml_estimate.formats.tables.text import check_bytes

Row = tuple[int, Sequence[Cell]]
"""A row's number as its program shows it, and its cells."""


def read_first_rows(path: Path, row_count: int) -> dict[str, list[Row]]:
    """Return the first rows of every worksheet, by its name."""
    with _open_workbook(path, data_only=True) as workbook:
        return {sheet.title: list(islice(_iter_rows(sheet), row_count)) for sheet in workbook.worksheets}


def read_sheet_rows(path: Path, name: str) -> Iterator[Row]:
    """Yield the rows of worksheet `name`, with each formula's cached value, or the formula if it has none."""
    with _open_workbook(path, data_only=True) as results, _open_workbook(path, data_only=False) as formulas:
        saved, last_row = _iter_cells(results[name]), 0
        for number, row in enumerate(_iter_cells(formulas[name]), start=1):
            cells = [convert_cell(cell.value) for cell in row]
            if any(cell.data_type == "f" for cell in row):
                # Parsing dominates the cost, so cached results are read only up to the last formula.
                computed, last_row = next(islice(saved, number - last_row - 1, None)), number
                cells = [_get_cached_value(cell, formula) for cell, formula in zip(computed, cells, strict=True)]
            while cells and cells[-1] == "":  # Formatting alone can extend a row to thousands of cells.
                cells.pop()
            yield number, cells


def convert_cell(value: object) -> Cell:
    """Return a number as a float, and any other `value`, including dates and booleans, as text."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308:
        return float(value)
    return "" if value is None else str(value)


def _get_cached_value(cell: Any, formula: Cell) -> Cell:
    return formula if cell.value is None and cell.data_type != "str" else convert_cell(cell.value)


def _iter_cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs declare a wrong extent, and openpyxl would stop there.
    yield from sheet.iter_rows()


def _iter_rows(sheet: Any) -> Iterator[Row]:
    for number, row in enumerate(_iter_cells(sheet), start=1):
        yield number, [convert_cell(cell.value) for cell in row]


@contextmanager
def _open_workbook(path: Path, data_only: bool) -> Iterator[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # The warnings concern styles, which are never read.
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only)) as workbook:
                yield workbook
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises arbitrary exception types for a corrupt file.
        raise InputError(f"{path} is not a readable Excel workbook ({error}). Save it again as .xlsx or CSV.") from None
