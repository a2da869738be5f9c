"""CSV output, escaped against spreadsheet formula injection."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def get_delimiter(path: Path | None) -> str:
    """Return the delimiter that the suffix of the output file `path` promises. None is the standard output."""
    return "\t" if path and path.suffix.lower() == ".tsv" else ","


def format_csv(header: Sequence[str], rows: Iterable[Iterable[Any]], delimiter: str = ",") -> str:
    """Return CSV text at full precision. None is an empty cell, and formula-like text gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_escape_text, header))
    escape_text = cache(_escape_text)
    writer.writerows([escape_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def unescape_text(text: str) -> str:
    """Return `text` without the apostrophe that `format_csv` puts before a name such as `+EGF`."""
    return text[1:] if text.startswith("'") and _escape_text(text[1:]) == text else text


def _escape_text(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text
