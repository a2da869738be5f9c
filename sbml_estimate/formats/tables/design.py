"""Design tables, whose measurement cells are all empty. They state what `simulate_data` draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sbml_estimate.formats.tables.columns import HeaderParser
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.numbers import is_missing

_PLACEHOLDER = 1.0


def fill_design_tables(tables: Sequence[Table], parser: HeaderParser) -> list[Table]:
    """Return `tables` with a placeholder in each cell of the empty columns that name a measurement."""
    filled = []
    for table in tables:
        columns = [
            [_PLACEHOLDER] * len(cells) if all(map(is_missing, cells)) and parser.is_measured(table, index) else cells
            for index, cells in enumerate(table.columns)
        ]
        filled.append(replace(table, columns=columns))
    return filled
