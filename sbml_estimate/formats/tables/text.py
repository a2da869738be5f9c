"""Delimited text as rows of cells, within the limits on size, for data tables and PEtab alike."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from sbml_estimate import limits
from sbml_estimate.deferred_imports import defer_import
from sbml_estimate.errors import InputError


def read_text(path: Path) -> str:
    """Decode a file by its byte-order mark, or else as UTF-8 or cp1252, with universal newlines."""
    # Unlike a statistical detector, it tries the encodings in order, so a short file with one `µ` is never misread.
    with defer_import("soupsieve"), defer_import("charset_normalizer"):
        from bs4.dammit import UnicodeDammit

    try:
        check_bytes(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name and permissions.") from None
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Counting is much faster than splitting, and rejects most oversized files.
    check_size(path, text.count("\n") - 1, max(map(text.count, "\t;,|")))
    return text


def read_csv_rows(
    path: Path, lines: Iterable[str], separator: str, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's starting line number, counted from `first_line`, and its cells."""
    reader, line_number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), first_line
    try:
        for cells in reader:
            yield line_number, cells
            line_number = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, row {line_number}: {error}. Look for a stray quotation mark.") from None


def check_bytes(path: Path, size: int) -> None:
    """Raise `InputError` if `size` exceeds `MAX_TABLE_BYTES`."""
    if size > limits.MAX_TABLE_BYTES:
        raise InputError(f"{path} holds {size:,} bytes; the limit is {limits.MAX_TABLE_BYTES:,}. Subsample the data.")


def check_size(name: str | Path, row_count: int, cell_count: int) -> None:
    """Raise `InputError` if `row_count` or `cell_count` exceeds its limit."""
    if row_count > limits.MAX_TABLE_ROWS or cell_count > limits.MAX_TABLE_CELLS:
        raise InputError(
            f"{name} exceeds the limit of {limits.MAX_TABLE_ROWS:,} rows or {limits.MAX_TABLE_CELLS:,} cells. "
            "Subsample the data, or average the replicates."
        )
