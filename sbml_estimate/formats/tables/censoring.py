"""Cells that state a limit in place of a value, such as `<0.5`, and those that lack the limit, such as `BLQ`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.numbers import INCLUSIVE, format_cell, is_censoring_flag, is_missing, split_limit

if TYPE_CHECKING:
    from sbml_estimate.formats.tables.file import Table

UNSTATED_LIMIT = 3
UNSTATED_LIMIT_REASON = (
    "states no limit, and dropping it would bias the fit. Write the assay's limit, as in '<0.5' or '>100', or leave "
    "the cell empty if nothing was measured."
)
_SIDES_BY_LABEL = {"below": -1, "above": 1}
_SIDES_BY_CENS_CODE = {"1": -1, "-1": 1}
"""The codes of the column CENS in Monolix and nlmixr2, where the value beside a code is the limit."""
_UNCENSORED_LABELS = ("0", "false", "no", "n", "=")
_ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0*(?:e\+?0+)?$")


def read_censored_numbers(
    table: Table, numeric: Sequence[int], measured: Sequence[int]
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """Return by column the numbers of the `numeric` columns, and the censoring codes of the `measured` ones.

    A code is 0, a side from `split_limit`, or `UNSTATED_LIMIT` for a flag, whose number is NaN.
    """
    columns, codes = list(table.columns), {}
    for column in measured:
        codes[column] = np.zeros(len(table.rows), np.int8)
        texts = {cell for cell in columns[column] if isinstance(cell, str)}
        if not re.search(r"[^\d\s.,eE+-]", "".join(texts)):
            continue
        cells = list(columns[column])
        for row, cell in enumerate(cells):
            if limit := split_limit(cell):
                codes[column][row], cells[row] = limit
            elif is_censoring_flag(cell):
                codes[column][row], cells[row] = UNSTATED_LIMIT, math.nan
        columns[column] = cells
    return dict(zip(numeric, replace(table, columns=columns).numbers(numeric), strict=True)), codes


def check_no_flag_column(table: Table, column: int) -> None:
    """Refuse an unused column that marks the values beside it as censored, since they would be read as measured."""
    flags = {cell for cell in set(table.columns[column]) if is_censoring_flag(cell, unambiguous=True)}
    if flags:
        row = next(row for row, cell in enumerate(table.columns[column]) if cell in flags)
        raise _build_flag_error(table, row, column)


def apply_censoring_column(
    table: Table, column: int, numbers: dict[int, np.ndarray], codes: dict[int, np.ndarray]
) -> list[str]:
    """Add a column of censoring sides to the `codes` of the one measured column, and return notes on its reading.

    It holds `below` and `above`, as in `Problem.measurements`, or is named CENS and holds 1 and -1. Any other flag is
    refused: it says neither the side, nor that the value beside it is the limit.
    """
    is_cens = table.headers[column].strip().casefold() == "cens"
    is_coded, measured = np.zeros(len(table.rows), bool), next(iter(codes), -1)
    for row, cell in enumerate(table.columns[column]):
        label = _ZERO_DECIMALS.sub("", str(cell).strip().casefold())
        if is_missing(cell) or label in _UNCENSORED_LABELS:
            continue
        is_coded[row] = is_cens and label in _SIDES_BY_CENS_CODE
        side = (_SIDES_BY_CENS_CODE if is_coded[row] else _SIDES_BY_LABEL).get(label, 0)
        if not side or len(codes) != 1 or codes[measured][row] * side < 0 or math.isnan(numbers[measured][row]):
            raise _build_flag_error(table, row, column)
        is_coded[row] &= not codes[measured][row]
        codes[measured][row] = codes[measured][row] or side
    if not is_coded.any():
        return []
    _check_cens_limits(table, column, numbers[measured], codes[measured], is_coded)
    return [f"{table.name}: as in Monolix, CENS is 1 where the value is below the given limit, and -1 where above."]


def _check_cens_limits(table: Table, column: int, values: np.ndarray, codes: np.ndarray, is_coded: np.ndarray) -> None:
    """Refuse a column CENS of another convention: 1 for right-censored, or 0 as a placeholder for the limit."""
    uncensored = values[(codes == 0) & ~np.isnan(values)]
    is_invalid = is_coded & (values == 0) & (uncensored >= 0).all()
    for side in (-1, 1) if len(uncensored) else ():
        is_on_side = is_coded & (codes == side)
        is_invalid |= is_on_side & ((side * values[is_on_side]) <= (side * uncensored).min()).all()
    if is_invalid.any():
        raise _build_flag_error(table, int(is_invalid.argmax()), column)


def _build_flag_error(table: Table, row: int, column: int) -> InputError:
    return InputError(
        f"{table.locate(row, column)}: {format_cell(table.columns[column][row])} marks a censored value. Write the "
        "limit in the value's own cell, as in '<0.5' or '>100', and then remove or ignore this column (--ignore)."
    )


def make_limits_strict(points: np.ndarray, is_count: np.ndarray) -> None:
    """Reduce the censoring codes of `points` to -1, 0 and 1, in place. For a count, `<=4` becomes `<5`."""
    sides = np.sign(points["censoring"])
    is_shifted = is_count & (np.abs(points["censoring"]) == INCLUSIVE) & (points["value"] % 1 == 0)
    points["value"] -= sides * is_shifted
    points["censoring"] = sides
