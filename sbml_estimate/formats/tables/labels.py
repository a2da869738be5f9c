"""Text columns that tell rows apart: experiment labels, units, and other labels, which are never dropped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.columns import ColumnRole
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.headers import get_keyword_rank, get_unit_subject, split_unit
from sbml_estimate.formats.tables.numbers import format_cell, is_missing
from sbml_estimate.formats.tables.units import parse_unit


def combine_labels(label_columns: Sequence[list[list[str]]]) -> list[list[str]]:
    """Return, for each table, each row's experiment name from the table's label columns.

    The first column's label is the name, unless another column splits an experiment. Then the labels are joined.
    """
    if all(len(columns) < 2 for columns in label_columns):
        return [columns[0] if columns else [] for columns in label_columns]
    keys = [list(zip(*columns, strict=True)) for columns in label_columns]
    qualified_keys = dict.fromkeys(key for table_keys in keys for key in table_keys if len(key) > 1)
    if len({key[0] for key in qualified_keys}) == len(qualified_keys):
        return [[key[0] for key in table_keys] for table_keys in keys]
    key_by_name: dict[str, tuple[str, ...]] = {}
    for key in dict.fromkeys(key for table_keys in keys for key in table_keys):
        if (other := key_by_name.setdefault("_".join(key), key)) != key:
            raise InputError(f"The labels {other} and {key} both name the experiment {'_'.join(key)!r}. Change one.")
    return [["_".join(key) for key in table_keys] for table_keys in keys]


def check_unused_labels(tables: Sequence[Table], specs: Sequence[list[ColumnRole]], points: np.ndarray) -> None:
    """Refuse an unused text column, such as a cell line, that splits the rows of one quantity in one experiment."""
    columns_by_header: dict[str, dict[int, int]] = defaultdict(dict)
    for table_index, table_specs in enumerate(specs):
        for column, spec in enumerate(table_specs):
            if spec.is_label:
                columns_by_header[spec.header.casefold() or str(column)][table_index] = column
    for header, columns in columns_by_header.items():
        selected = points[np.isin(points["table"], list(columns))]
        codes, labels = {"": 0}, np.zeros(len(selected), np.intp)
        for table_index, column in columns.items():
            in_table = selected["table"] == table_index
            by_row = np.array([codes.setdefault(text, len(codes)) for text in tables[table_index].get_labels(column)])
            labels[in_table] = by_row[selected["row"][in_table]]
        index = _find_splitting_point(selected, labels, get_keyword_rank(header, "identifier") is not None)
        if index is not None:
            table, column = tables[selected[index]["table"]], columns[selected[index]["table"]]
            row, name = int(selected[index]["row"]), table.headers[column] or "HEADER"
            raise InputError(
                f"{table.locate(row, column)}: {format_cell(table.columns[column][row])} distinguishes this row from "
                "others "
                "of the same experiment. If they are separate experiments, name the column 'condition' (--rename "
                f"'{name}=condition'). If they are replicates, name it 'replicate' (or --ignore '{name}'). "
                f"If a parameter k differs between them, estimate 'k@by({name})'."
            )


def _find_splitting_point(points: np.ndarray, labels: np.ndarray, is_identifier: bool) -> int | None:
    """Return the index of a point whose label splits its time series, if any. The label 0 is an empty cell.

    Args:
        is_identifier: The column is one such as `sample`, in which a label for each row is only a serial number.
    """
    series = points["experiment"] * (points["quantity"].max(initial=0) + 1) + points["quantity"]
    order = np.lexsort((labels, series))
    same_label = (np.diff(series[order]) == 0) & (np.diff(labels[order]) == 0)
    has_groups = bool((same_label & (points["row"][order][1:] != points["row"][order][:-1])).any())
    if is_identifier and not has_groups:
        return None
    # Labels that group rows split a series even where the groups share no time. A sparse remark does not.
    keys = [series] if has_groups and labels.all() else [points["time"], series]
    order = np.lexsort((labels, *keys))
    splits = np.diff(labels[order]) != 0
    for key in keys:
        splits &= key[order][1:] == key[order][:-1]
    return int(order[1:][splits].min()) if splits.any() else None


def apply_unit_columns(
    table: Table, specs: list[ColumnRole], points: np.ndarray, quantities: Mapping[str, int]
) -> list[ColumnRole]:
    """Return `specs` with the units that columns such as `time_unit` and `unit` state, as if in the headers."""
    specs = list(specs)
    for column in [column for column, spec in enumerate(specs) if spec.role == "unit"]:
        subject = (get_unit_subject(specs[column].name) or "").casefold()
        targets = [
            index
            for index, spec in enumerate(specs)
            if spec.role not in ("ignored", "unit", "experiment", "group", "observable")
            and subject
            and (
                subject in (split_unit(spec.header)[0].casefold(), spec.quantity.casefold())
                or (spec.role == "time" and get_keyword_rank(subject, "time") is not None)
            )
        ]
        if not subject or [specs[index].role for index in targets] == ["value"]:
            targets = [index for index, spec in enumerate(specs) if spec.role == "measured"]
        elif not targets:
            specs[column] = replace(specs[column], role="ignored", quantity="it names no column", is_label=True)
        texts = table.get_labels(column)
        for index in targets:
            spec = specs[index]
            is_measured = spec.role == "measured"
            rows = (points[points["quantity"] == quantities[spec.quantity]] if is_measured else points)["row"]
            unit_rows = {texts[row]: row for row in np.unique(rows).tolist()[::-1] if not is_missing(texts[row])}
            unit = spec.unit
            for text, row in sorted(unit_rows.items(), key=lambda item: item[1]):
                unit = unit or text
                if (parse_unit(text) or text) != (parse_unit(unit) or unit):
                    raise InputError(
                        f"{table.locate(row, column)}: the unit {format_cell(text)} differs from {format_cell(unit)}, "
                        "which is "
                        f"also given for {spec.header!r}. Units are never converted: convert the numbers to one unit."
                    )
            specs[index] = replace(spec, unit=unit)
    return specs
