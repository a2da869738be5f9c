"""The model time of each row, where a table has dates, empty times or no time column."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.dates import format_date, is_date, is_date_format, parse_dates
from sbml_estimate.formats.tables.file import MISSING_TIME_HINT, Table
from sbml_estimate.formats.tables.headers import get_keyword_rank, split_unit
from sbml_estimate.formats.tables.numbers import format_cell, is_missing, is_number, parse_numbers
from sbml_estimate.formats.tables.units import Unit, format_unit, parse_unit

_DAY: Unit = ("time", 86400.0)
_PER_EXPERIMENT = "experiment"


@dataclass(frozen=True)
class TimeOptions:
    """How rows get their model time.

    Attributes:
        time: The time of all rows of a table without a time column.
        origin: The date of the start time, or "experiment" for the first date of each experiment.
        time_independent: The quantities whose rows need no time.
        get_model_unit: Returns the model's declared time unit. It parses the SBML, so only dates call it.
    """

    time: float | None = None
    origin: str | None = None
    start_time: float = 0.0
    time_independent: Collection[str] = ()
    get_model_unit: Callable[[], Unit | None] = lambda: None


def parse_time_option(value: str | float | None) -> float | None:
    """Return the argument `time` as a number, which is inf for a steady state."""
    if value is None:
        return None
    if not is_number(text := str(value)):
        raise InputError(f"time: {value!r} is not a time. Give 0 for initial rates, a later time, or 'steady-state'.")
    return float(parse_numbers([[text]], lambda *_: "time")[0, 0])


def read_dates(table: Table, column: int, name: str) -> np.ndarray | None:
    """Return the time column `name` as seconds since 1970, or None if it holds model times."""
    cells = table.columns[column]
    first = next((cell for cell in cells if not is_missing(cell) and str(cell).casefold() != "inf"), "")
    if not is_date(first) and get_keyword_rank(name, "date") is None:
        return None
    bracketed = split_unit(name)[1] or ""
    return parse_dates(cells, bracketed if is_date_format(bracketed) else None, lambda row: table.locate(row, column))


@dataclass(frozen=True, eq=False)
class DateColumn:
    """The dates of one table.

    Attributes:
        seconds: Each row's seconds since 1970.
        experiments: Each row's experiment name.
        unit: The unit in the header.
    """

    location: str
    seconds: np.ndarray
    experiments: np.ndarray
    unit: str | None


def convert_dates(columns: Sequence[DateColumn], options: TimeOptions) -> tuple[str, str, str]:
    """Convert the `seconds` of `columns` to model times, in place. Return the unit, the origin and a note on both."""
    header_units = [(column, parse_unit(column.unit)) for column in columns if column.unit]
    for column, unit in header_units:
        if unit is None or unit[0] != "time":
            raise InputError(f"{column.location}: {format_cell(column.unit or '')} is no time unit. Use h or days.")
    model_unit = options.get_model_unit()
    unit = model_unit or next((unit for _, unit in header_units), None) or _DAY
    origins = _find_origins(columns, options.origin)
    for column in columns:
        offsets = np.array([origins.get(name, 0.0) for name in column.experiments.tolist()])
        column.seconds[:] = (column.seconds - offsets) / unit[1] + options.start_time
    if options.origin is None and all((column.seconds == options.start_time).all() for column in columns):
        raise InputError(
            f"{columns[0].location}: all rows have one date. If it is the time of measurement, give the date of time 0 "
            f"(--time-origin). Otherwise ignore the column. {MISSING_TIME_HINT}"
        )
    distinct = set(origins.values())
    origin = format_date(distinct.pop()) if len(distinct) == 1 else "each experiment's first date"
    name = "days" if unit == _DAY else format_unit(unit)
    source = "as the model declares" if model_unit else "as in the header" if header_units else "by default"
    note = f"Dates were converted to times in {name} ({source}), with time {options.start_time:g} at {origin}."
    return name, origin, note


def _find_origins(columns: Sequence[DateColumn], origin: str | None) -> dict[str, float]:
    """Return the date of the start time in each experiment, as seconds since 1970."""
    first_dates: dict[str, float] = {}
    for column in columns:
        for name, seconds in zip(column.experiments.tolist(), column.seconds.tolist(), strict=True):
            if seconds < first_dates.get(name, math.inf):
                first_dates[name] = seconds
    if origin is not None and origin != _PER_EXPERIMENT:
        if is_missing(origin) or is_number(origin):
            raise InputError(f"time_origin: {origin!r} is not a date. Write YYYY-MM-DD, or {_PER_EXPERIMENT!r}.")
        return dict.fromkeys(first_dates, float(parse_dates([origin], None, lambda _: "time_origin")[0]))
    if origin is None and len(set(first_dates.values())) > 1:
        early, late = (select(first_dates, key=first_dates.__getitem__) for select in (min, max))
        raise InputError(
            f"{columns[0].location}: experiment {early!r} starts on {format_date(first_dates[early])} and {late!r} on "
            f"{format_date(first_dates[late])}, so the date of time 0 is ambiguous. Give a common date (--time-origin "
            f"YYYY-MM-DD, or time_origin= in Python), or {_PER_EXPERIMENT!r} to start each at its own first date."
        )
    return first_dates


def fill_missing_times(points: np.ndarray, start_time: float) -> None:
    """Give each point without a time the last finite time of its experiment, or `start_time`, in place."""
    is_missing_time, is_finite = np.isnan(points["time"]), np.isfinite(points["time"])
    if is_missing_time.any():
        last_times = np.full(points["experiment"].max() + 1, start_time)
        np.maximum.at(last_times, points["experiment"][is_finite], points["time"][is_finite])
        points["time"][is_missing_time] = last_times[points["experiment"][is_missing_time]]
