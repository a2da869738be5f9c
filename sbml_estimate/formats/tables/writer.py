"""A problem's measurements as a CSV table, in the layout that they were read from."""

from __future__ import annotations

import numpy as np

from sbml_estimate.formats.csv_text import format_csv
from sbml_estimate.formats.tables.censoring import read_censored_numbers
from sbml_estimate.formats.tables.columns import is_numeric
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.numbers import Cell
from sbml_estimate.problem.problem import Problem

_LABEL_ROLES = ("experiment", "group", "observable", "unit", "ignored", "censoring")


def format_data_table(problem: Problem, source: TableData | None, delimiter: str = ",") -> str:
    """Return the one table of `source` with the values of `problem` in its cells, or else a long table of them."""
    data = problem.measurements
    cells: list[Cell] = [
        f"{'<' if side < 0 else '>'}{value!r}".removesuffix(".0") if side else int(value) if value % 1 == 0 else value
        for value, side in zip(data.value.tolist(), data.censoring.tolist(), strict=True)
    ]
    if source is None or len(source.tables) > 1:
        experiments = (problem.experiments[index].id for index in data.experiment)
        observables = (problem.observables[index].id for index in data.observable)
        rows = zip(experiments, data.time.tolist(), observables, cells, strict=True)
        return format_csv(["experiment", "time", "observable", "value"], rows, delimiter)
    (table,), (specs,) = source.tables, source.specs
    rows_by_point, columns_by_point = source.points["row"], source.points["column"]
    if table.records is not None:
        records, dv_column = table.records
        rows_by_point = np.searchsorted(records.rows, table.rows[rows_by_point])
        table, specs, columns_by_point = records, [], np.full(len(cells), dv_column)
    columns = _normalize_columns(table, [spec.role for spec in specs[: len(table.headers)]])
    for row, column, cell in zip(rows_by_point, columns_by_point, cells, strict=True):
        columns[column][row] = cell
    return format_csv(table.headers, zip(*columns, strict=True), delimiter)


def _normalize_columns(table: Table, roles: list[str]) -> list[list[Cell]]:
    """Return the columns of `table` with its numbers parsed, so that all have the decimal mark of the new values."""
    columns = [["" if cell != cell else cell for cell in column] for column in table.columns]
    numeric = [index for index, role in enumerate(roles) if role not in _LABEL_ROLES and is_numeric(table, index)]
    numbers, codes = read_censored_numbers(table, numeric, numeric)
    for index, values in numbers.items():
        for row in np.flatnonzero(~np.isnan(values) & (codes[index] == 0)):
            columns[index][row] = float(values[row])
    return [[""] * len(column) if roles[c : c + 1] == ["censoring"] else column for c, column in enumerate(columns)]
