"""Cells as numbers, with a decimal point or a decimal comma, and never by a guess."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from sbml_estimate.errors import InputError

Cell = str | float
"""Text as it was typed, or a number that a workbook or a DataFrame holds as one."""

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing"}
_MISSING |= {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "?"}
_INFINITE = {"inf", "+inf", "infinity", "\N{INFINITY}", "steady state", "steady-state", "steady_state"}
_NOT_DETERMINED = {"nd", "n.d."}
"""In a column of measurements these may mean "not detected". In any other they are missing values."""

INCLUSIVE = 2
_SIDES = {"<": -1, "\N{FULLWIDTH LESS-THAN SIGN}": -1, ">": 1, "\N{FULLWIDTH GREATER-THAN SIGN}": 1}
_SIDES |= dict.fromkeys(("<=", "=<", "≤", "≦", "⩽"), -INCLUSIVE) | dict.fromkeys((">=", "=>", "≥", "≧", "⩾"), INCLUSIVE)
_OPERATOR = "|".join(sorted(_SIDES, key=len, reverse=True))
_FLAG = r"[ab]?[lu]?lo[dq]|[ab]l[dq]|[ab][dq]l|[mr]?dl|ool|oor|tntc"
_FLAG += r"|(?:not ?|non-?|un)detect(?:ed|able)?|(?:below|above) [a-z ]+"
_AMBIGUOUS_FLAG = r"n[./]? ?[dq]\.?|undetermined|no ?c[tq]"
_LABEL = rf"(?:{_FLAG}|{_AMBIGUOUS_FLAG})"
_LIMIT = re.compile(
    rf"(?:{_LABEL} ?[(:]? ?)?(?P<operator>{_OPERATOR}) ?(?:{_LABEL} ?[(:=]? ?)?"
    rf"(?P<number>[-+\N{{MINUS SIGN}}]?[.,]?\d[\d.,' e+\N{{MINUS SIGN}}-]*?) ?\)?(?: ?\({_LABEL}\))?"
)


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?")


_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def is_missing(cell: Cell) -> bool:
    """Return whether a cell is empty, or says that there is no value."""
    return cell.strip().casefold() in _MISSING if isinstance(cell, str) else math.isnan(cell)


def is_number(cell: Cell) -> bool:
    """Return whether a cell holds a number or a limit, in any spelling."""
    if not isinstance(cell, str) or is_missing(cell):
        return not is_missing(cell)
    return _normalize_text(cell) not in _NOT_DETERMINED and bool(_parse_candidates(cell) or split_limit(cell))


def split_limit(cell: Cell) -> tuple[int, str] | None:
    """Return the side and the number's text of a cell such as `<0.5` or `BLQ (<0.5)`, or None for any other cell.

    The side is -1 for below and 1 for above, times `INCLUSIVE` if the limit itself is included.
    """
    match = _LIMIT.fullmatch(_normalize_text(cell)) if isinstance(cell, str) else None
    return (_SIDES[match["operator"]], match["number"]) if match and _parse_candidates(match["number"]) else None


def is_censoring_flag(cell: Cell, unambiguous: bool = False) -> bool:
    """Return whether a cell, such as `BLQ` or `<LOD`, marks a value as censored without stating the limit.

    With `unambiguous`, those like `ND`, which may also mean "not determined", do not count.
    """
    if not isinstance(cell, str):
        return False
    label = _FLAG if unambiguous else _LABEL
    text = _normalize_text(cell).replace(".", "")
    return bool(re.fullmatch(rf"{_OPERATOR}|(?:{_OPERATOR})? ?(?:{label})(?: ?\(.*\))?", text))


def _normalize_text(cell: str) -> str:
    return " ".join(cell.split()).casefold()


def parse_numbers(columns: Sequence[Sequence[Cell]], locate: Callable[[int, int], str]) -> np.ndarray:
    """Return the numeric `columns` of one table, shaped (columns, rows), with NaN for a missing value.

    They are read together because one cell such as `0,5` determines what `1,234` means in all of them.
    `locate(column, row)` names a cell.
    """
    parsed = [_parse_floats(column) for column in columns]
    if all(column is not None for column in parsed):
        return np.array(parsed)
    candidates: dict[str, dict[str, float]] = {}
    indices: dict[str, tuple[int, int]] = {}
    for index, column in enumerate(columns):
        for row, cell in enumerate(column):
            if isinstance(cell, str) and cell not in candidates:
                candidates[cell], indices[cell] = _parse_candidates(cell), (index, row)
    values = _resolve_decimal_mark(candidates, lambda cell: locate(*indices[cell]))
    return np.array([[values[cell] if isinstance(cell, str) else cell for cell in column] for column in columns])


def _parse_floats(column: Sequence[Cell]) -> list[float] | None:
    """Return `column` parsed by `float`, or None if that fails or it has an underscore (`1_0` would be ten)."""
    try:
        values = [float(cell) if cell != "" else math.nan for cell in column]
    except ValueError:
        return None
    return None if "_" in "".join(cell for cell in column if isinstance(cell, str)) else values


def _parse_candidates(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number."""
    text = _normalize_text(cell).replace("\N{MINUS SIGN}", "-")
    if text in _MISSING or text in _NOT_DETERMINED or text in _INFINITE:
        return dict.fromkeys(_PATTERNS, math.inf if text in _INFINITE else math.nan)
    return {
        mark: float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }


def _resolve_decimal_mark(candidates: dict[str, dict[str, float]], locate: Callable[[str], str]) -> dict[str, float]:
    """Return each text's value under the one decimal mark that the table uses."""
    examples: dict[str, str] = {}
    for cell, values in candidates.items():
        if not values:
            hint = "Write only a number, leave the cell empty, or remove the row if it holds no data."
            if "±" in cell or "+/-" in cell:
                hint = "Put the error in a column of its own: 'A_sd' or 'A_sem' beside 'A'."
            raise InputError(f"{locate(cell)}: {format_cell(cell)} is not a number. {hint}")
        if len(values) == 1:
            examples.setdefault(next(iter(values)), cell)
    if len(examples) == 2:
        raise InputError(
            f"{locate(examples[','])}: {format_cell(examples[','])} has a decimal comma, but the table also holds "
            f"{format_cell(examples['.'])}. Use one decimal mark throughout."
        )
    mark, thousands = (",", ".") if "," in examples else (".", ",")
    grouped = [cell for cell in candidates if thousands in cell and not math.isnan(candidates[cell][mark])]
    if grouped and not any(len(candidates[cell]) == 1 for cell in grouped):
        values = candidates[grouped[0]]
        raise InputError(
            f"{locate(grouped[0])}: {format_cell(grouped[0])} could mean {values[thousands]:g} or {values[mark]:g}. "
            "Write numbers with a decimal point and no thousands separator."
        )
    return {cell: values[mark] for cell, values in candidates.items()}


def format_cell(cell: Cell) -> str:
    """Return `cell` for an error message: quoted, escaped and truncated to 60 characters."""
    text = cell.strip() if isinstance(cell, str) else f"{cell:g}"
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
