"""Wide and long tables as one list of measurements, with what each experiment sets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.censoring import (
    UNSTATED_LIMIT,
    UNSTATED_LIMIT_REASON,
    apply_censoring_column,
    check_no_flag_column,
    read_censored_numbers,
)
from sbml_estimate.formats.tables.columns import SETTINGS, ColumnRole, HeaderParser
from sbml_estimate.formats.tables.experiments import (
    check_constant_setting,
    check_no_summary_row,
    find_time_restarts,
    get_experiment_values,
    infer_experiments,
    read_experiment_labels,
    split_experiments,
)
from sbml_estimate.formats.tables.file import MISSING_TIME_HINT, Table
from sbml_estimate.formats.tables.headers import get_keyword_rank
from sbml_estimate.formats.tables.labels import apply_unit_columns, check_unused_labels, combine_labels
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.formats.tables.replicates import compute_replicate_sds
from sbml_estimate.formats.tables.times import DateColumn, TimeOptions, convert_dates, fill_missing_times, read_dates
from sbml_estimate.text_formatting import format_count, format_list

_POINT = np.dtype(
    [(name, np.intp) for name in ("experiment", "quantity", "table", "row", "column")]
    + [(name, float) for name in ("time", "value", "sd")]
    + [("censoring", np.int8)]
)


class NoMeasurementsError(InputError):
    """The tables hold no measured value."""


@dataclass(eq=False)
class TableData:
    """The parsed content of one or more tables.

    Attributes:
        points: A record per measured value: its `time`, `value`, `sd` (NaN if none) and `censoring`, the indices
            of its `experiment` and `quantity`, and its cell's `table`, `row` and `column`.
        experiments: For each experiment's name, the value of each (role, quantity) that it sets.
        specs: The specifications of each table's columns, followed by those of its long-form observables.
        labels: Each row's label in the experiment and group columns, by the indices of the table and the column.
        time_unit: The unit that dates were converted to, if there are any.
        time_origin: The date of the start time, likewise.
    """

    tables: Sequence[Table]
    points: np.ndarray = field(default_factory=lambda: np.empty(0, _POINT))
    quantities: list[str] = field(default_factory=list)
    experiments: dict[str, dict[tuple[str, str], float]] = field(default_factory=dict)
    specs: list[list[ColumnRole]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    time_unit: str = ""
    time_origin: str = ""

    def locate(self, point: np.void) -> str:
        """Return the location of the cell that contains `point`."""
        return self.tables[point["table"]].locate(point["row"], point["column"])


def read_data(
    tables: Sequence[Table], parser: HeaderParser, split_restarts: bool = False, times: TimeOptions | None = None
) -> TableData:
    """Read tables together. Experiments with one name are one experiment, in whichever table they are.

    Args:
        split_restarts: In a wide table with no experiment column, start an experiment wherever time starts again.
    """
    data, times = TableData(tables), times or TimeOptions()
    quantities: dict[str, int] = {}
    indices: dict[str, int] = {}
    parts = []
    readers = [_TableReader(table, parser, times) for table in tables]
    labels = combine_labels([reader.read_labels() for reader in readers])
    assignments = [
        reader.assign_experiments(labels[index], split_restarts, _get_experiment_prefix(tables, index))
        for index, reader in enumerate(readers)
    ]
    _apply_time_options(data, readers, assignments, times)
    for index, (reader, (names, groups)) in enumerate(zip(readers, assignments, strict=True)):
        points = reader.read_points(quantities)
        data.labels |= {(index, column): labels for column, labels in reader.labels.items()}
        _merge_settings(data, reader, names, groups)
        numbers = np.array([indices.setdefault(name, len(indices)) for name in names])
        points["experiment"], points["table"] = numbers[groups[points["row"]]], index
        reader.convert_sems(points, quantities)
        parts.append(points)
        data.specs.append(reader.specs)
        data.notes += reader.notes
    parser.check_unused()
    data.points, data.quantities = np.concatenate(parts), list(quantities)
    if not len(data.points):
        raise NoMeasurementsError(
            f"{tables[0].name} holds no measured value. Add a column named after a species of the model."
        )
    fill_missing_times(data.points, times.start_time)
    check_unused_labels(tables, data.specs, data.points)
    _drop_unmeasured(data)
    return data


def _apply_time_options(
    data: TableData, readers: list[_TableReader], assignments: list[tuple[list[str], np.ndarray]], times: TimeOptions
) -> None:
    """Convert dates to model times, and refuse an option that applies to no table."""
    columns = [reader.get_dates(*assignment) for reader, assignment in zip(readers, assignments, strict=True)]
    if dated := [column for column in columns if column]:
        data.time_unit, data.time_origin, note = convert_dates(dated, times)
        data.notes.append(note)
    elif times.origin is not None:
        raise InputError(f"time_origin is {times.origin!r}, but no table has dates as its times. Leave it out.")
    if times.time is not None and all(reader.time_column is not None for reader in readers):
        raise InputError(
            f"{readers[0].table.locate(column=readers[0].time_column)} holds the times, but `time` (--time) is for "
            "tables without such a column. Leave it out, or ignore the column."
        )


def _get_experiment_prefix(tables: Sequence[Table], index: int) -> str | None:
    """Return the name prefix for the unlabelled experiments of table `index`, or None if it is the only table."""
    if len(tables) == 1:
        return None
    label = tables[index].label
    return label if label != "e" and sum(t.label == label for t in tables) == 1 else f"{label}{index + 1}"


def _merge_settings(data: TableData, reader: _TableReader, names: list[str], groups: np.ndarray) -> None:
    settings = [data.experiments.setdefault(name, {}) for name in names]
    for column, values in reader.settings.items():
        key = reader.specs[column].role, reader.specs[column].quantity
        by_group = get_experiment_values(reader.table, column, values, groups)
        if unset := [names[group] for group in np.flatnonzero(np.isnan(by_group))]:
            reader.notes.append(
                f"{reader.table.locate(column=column)} is empty, and sets nothing, in: {format_list(unset)}."
            )
        for group, value in enumerate(by_group.tolist()):
            if value == value and settings[group].setdefault(key, value) != value:
                raise InputError(
                    f"{reader.table.locate(column=column)}: experiment {names[group]!r} has {value:g} here, and "
                    f"{settings[group][key]:g} in another table. If they are two experiments, name them differently."
                )


def _drop_unmeasured(data: TableData) -> None:
    """Keep only the experiments and quantities that have a value."""
    used, data.points["experiment"] = np.unique(data.points["experiment"], return_inverse=True)
    names = list(data.experiments)
    data.experiments = {names[index]: data.experiments[names[index]] for index in used}
    if empty := [name for name in names if name not in data.experiments]:
        data.notes.append(f"Left out, as they have no measured value: experiments {format_list(empty)}.")
    used, data.points["quantity"] = np.unique(data.points["quantity"], return_inverse=True)
    data.quantities = [data.quantities[index] for index in used]


class _TableReader:
    """One table, with its headers and numbers parsed and validated."""

    def __init__(self, table: Table, parser: HeaderParser, times: TimeOptions) -> None:
        self.table, self._parser, self._times = table, parser, times
        self.specs = parser.parse_columns(table)
        self.notes = [*table.notes, *self._describe_ignored(self.specs, "column")]
        self._check_duplicates()
        for column in self._find_columns("experiment", "group", "ignored"):
            check_no_summary_row(table, column)
        self.time_column = next(iter(self._find_columns("time")), None)
        self._dates = next((read_dates(table, c, self.specs[c].name) for c in self._find_columns("time")), None)
        numeric = self._find_columns("value", "measured", "sd", *SETTINGS)
        numeric = sorted(numeric + self._find_columns("time")) if self._dates is None else numeric
        self._numbers, self._censoring = read_censored_numbers(table, numeric, self._find_columns("value", "measured"))
        for column in self._find_columns("censoring"):
            self.notes += apply_censoring_column(table, column, self._numbers, self._censoring)
        for column in self._find_columns("ignored"):
            if self.specs[column].quantity != "as asked":
                check_no_flag_column(table, column)
        self._time = self._read_times()
        self.labels = {
            column: read_experiment_labels(table, column, self._time)
            for column in self._find_columns("experiment", "group")
            if any(table.get_labels(column))
        }
        self.settings = {column: self._numbers[column] for column in self._find_columns(*SETTINGS)}
        self._is_long = bool(self._find_columns("value"))
        for column in numeric:
            if column != self.time_column:
                self._reject(np.isinf(self._numbers[column]), column, "is not finite. Leave the cell empty.")

    def get_dates(self, names: list[str], groups: np.ndarray) -> DateColumn | None:
        """Return the time column if it holds dates. Converting it in place converts the rows' times."""
        if self._dates is None or self.time_column is None:
            return None
        location, unit = self.table.locate(column=self.time_column), self.specs[self.time_column].unit
        return DateColumn(location, self._dates, np.array(names)[groups], unit)

    def read_points(self, quantities: dict[str, int]) -> np.ndarray:
        """Return the measured points, and add an index for each new quantity to `quantities`."""
        parts, empty = [np.empty(0, _POINT)], Counter[str]()
        sds = {self.specs[column].quantity: column for column in self._find_columns("sd")}
        for column, quantity, rows in self._list_series():
            values, sd_column = self._numbers[column], sds.get("" if self._is_long else quantity)
            self._reject(self._censoring[column][rows] == UNSTATED_LIMIT, column, UNSTATED_LIMIT_REASON, rows)
            present = rows[~np.isnan(values[rows])]
            empty[quantity] += len(rows) - len(present)
            part = np.zeros(len(present), _POINT)
            part["quantity"], part["row"], part["column"] = (
                quantities.setdefault(quantity, len(quantities)),
                present,
                column,
            )
            part["time"], part["value"] = self._time[present], values[present]
            part["censoring"] = self._censoring[column][present]
            part["sd"] = np.nan if sd_column is None else self._numbers[sd_column][present]
            if sd_column is not None:
                kind = "variance" if self.specs[sd_column].is_variance else "standard deviation"
                self._reject(part["sd"] <= 0, sd_column, f"cannot be a {kind}. Leave the cell empty.", present)
                part["sd"] = np.sqrt(part["sd"]) if self.specs[sd_column].is_variance else part["sd"]
            self._check_times(quantity, present)
            parts.append(part)
        points = np.concatenate(parts)
        self.specs = apply_unit_columns(self.table, self.specs, points, quantities)
        if empty.total():
            counts = format_list(f"{count} of {quantity}" for quantity, count in sorted(empty.items()) if count)
            self.notes.append(f"{self.table.name}: {format_count(empty.total(), 'empty cell')} dropped: {counts}.")
        return points

    def convert_sems(self, points: np.ndarray, quantities: dict[str, int]) -> None:
        """Turn each SEM beside replicates into the standard deviation of one replicate, in place."""
        for spec in (spec for spec in self.specs if spec.is_sem):
            for quantity in [spec.quantity] if spec.quantity else quantities:
                rows = np.flatnonzero(points["quantity"] == quantities.get(quantity, -1))
                sds = compute_replicate_sds(points[rows])
                if not np.array_equal(sds, points["sd"][rows], equal_nan=True):
                    points["sd"][rows] = sds
                    self.notes.append(
                        f"{self.table.name}: {spec.header!r} is the error of the mean of the n replicates of "
                        f"{quantity}, so each has the standard deviation sqrt(n) * SEM."
                    )

    def read_labels(self) -> list[list[str]]:
        """Return each row's label in each experiment column, with `experiment` before `condition`, then groups."""
        columns = [column for column in self.labels if self.specs[column].role == "experiment"]
        columns.sort(key=lambda column: get_keyword_rank(self.specs[column].name, "experiment") or 0)
        groups = [column for column in self.labels if columns and column not in columns]
        return [self.labels[column] for column in columns + groups]

    def assign_experiments(
        self, labels: list[str], split_restarts: bool, prefix: str | None
    ) -> tuple[list[str], np.ndarray]:
        """Return the experiment names and each row's index into them. `labels` is empty without a label column."""
        if labels and (self.time_column is not None or not self.settings):
            return split_experiments(labels, np.zeros(len(labels), int))
        if self.time_column is None:
            for column, values in self.settings.items():
                message = "is no value. Without a time column, each row states all of its settings."
                self._reject(np.isnan(values), column, message)
        for column in self._find_columns("constant"):
            check_constant_setting(self.table, column, self.settings[column], self._time)
        initial = any(np.nanmin(v) < np.nanmax(v) for c, v in self.settings.items() if self.specs[c].role != "constant")
        starts = (
            np.zeros(len(self._time), bool)
            if self._is_long
            else find_time_restarts(self.table, self._time, split_restarts)
        )
        groups = infer_experiments(self.table, self._time, self.settings, initial, starts)
        if self.labels:
            # Group labels extend the prefix, since tables without an experiment column share no experiment.
            keys = zip(*self.labels.values(), strict=True)
            labels = labels or ["_".join([prefix, *key] if prefix else key) for key in keys]
            return split_experiments(labels, groups)
        count = int(groups.max()) + 1
        if count == 1:
            return [prefix or "e1"], groups
        ids = [f"{prefix}_{n}" if prefix else f"e{n}" for n in range(1, count + 1)]
        self.notes.append(
            f"{self.table.name} has no 'experiment' column, and was read as {count} experiments, {ids[0]} to "
            f"{ids[-1]}, by the values that its rows set and by where time starts again."
        )
        return ids, groups

    def _read_times(self) -> np.ndarray:
        if self.time_column is not None:
            return self._numbers[self.time_column] if self._dates is None else self._dates
        if (time := self._times.time) is None:
            return np.full(len(self.table.rows), np.nan)
        description = "a steady state" if time == np.inf else f"measured at time {time:g}"
        self.notes.append(f"{self.table.name} has no time column. As stated, each row is {description}.")
        return np.full(len(self.table.rows), time)

    def _check_times(self, quantity: str, rows: np.ndarray) -> None:
        """Refuse `rows` of `quantity` without a time, unless it does not depend on time."""
        times = self._time[rows]
        is_invalid = np.isneginf(times) | (np.isnan(times) & (quantity not in self._times.time_independent))
        if self.time_column is not None:
            message = "is no time, yet the row has data. Give a time, or inf for a steady state, or remove the row."
            self._reject(is_invalid, self.time_column, message, rows)
        elif is_invalid.any():
            raise InputError(
                f"{self.table.name}: no column holds the times of {quantity}. Name it 'time'. {MISSING_TIME_HINT}"
            )

    def _list_series(self) -> list[tuple[int, str, np.ndarray]]:
        """Return (column, quantity, row indices) for each measured series."""
        if not self._is_long:
            rows = np.arange(len(self._time))
            return [(column, self.specs[column].quantity, rows) for column in self._find_columns("measured")]
        (column,), (values,) = self._find_columns("observable"), self._find_columns("value")
        if extra := self._find_columns("measured") + [c for c in self._find_columns("sd") if self.specs[c].quantity]:
            raise InputError(
                f"{self.table.locate(column=extra[0])}: in a table with 'observable' and 'value' columns, measurements "
                f"are rows. If this is an initial value, name it '{self.specs[extra[0]].quantity}_0'."
            )
        labelled: dict[str, list[int]] = {}
        for row, label in enumerate(self.table.get_labels(column)):
            if label or not np.isnan(self._numbers[values][row]):
                labelled.setdefault(label, []).append(row)
        parsed = [
            self._parser.parse_observable(name, self.table.locate(rows[0], column)) for name, rows in labelled.items()
        ]
        self.notes += self._describe_ignored(parsed, "observable")
        self.specs = self.specs + parsed
        return [(values, m.quantity, np.array(labelled[m.header])) for m in parsed if m.role == "measured"]

    def _find_columns(self, *roles: str) -> list[int]:
        return [column for column in range(len(self.table.headers)) if self.specs[column].role in roles]

    def _describe_ignored(self, specs: list[ColumnRole], kind: str) -> list[str]:
        reasons: dict[str, list[str]] = {}
        for spec in specs:
            if spec.role == "ignored" and spec.header:
                reasons.setdefault(spec.quantity, []).append(spec.header)
        return [
            f"{self.table.name}: {kind} not used ({reason}): {format_list(names)}." for reason, names in reasons.items()
        ]

    def _check_duplicates(self) -> None:
        seen: dict[tuple[str, str], int] = {}
        for column in self._find_columns("measured", "sd", *SETTINGS):
            spec = self.specs[column]
            key = spec.role, spec.quantity
            if key in seen and not (spec.replicate and self.specs[seen[key]].replicate):
                raise InputError(
                    f"{self.table.locate(column=column)}: columns {seen[key] + 1} and {column + 1} mean the same. Put "
                    "experiments one below the other, with an 'experiment' column. Replicates may be side by side "
                    f"as '{spec.quantity}_rep1' and '{spec.quantity}_rep2'."
                )
            seen[key] = column

    def _reject(self, invalid: np.ndarray, column: int, reason: str, rows: np.ndarray | None = None) -> None:
        """Raise `InputError` for the first of `rows` (default: all rows) at which `invalid` is true."""
        if invalid.any():
            row = int((np.flatnonzero(invalid) if rows is None else rows[invalid]).min())
            raise InputError(
                f"{self.table.locate(row, column)}: {format_cell(self.table.columns[column][row])} {reason}"
            )
