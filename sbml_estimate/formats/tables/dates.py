"""Calendar dates in table cells. The order of day and month is never guessed."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.numbers import Cell, format_cell, is_missing, is_number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK = re.compile(r"(.+?)(?:,? |T)(\d{1,2}:\d\d.*)")
_NUMERIC_DATE = re.compile(r"\d\d?([/.-])\d\d?\1(?:\d{4}|\d\d)")
_ORDER_HINT = re.compile(r"([dm])\1?[/.-]?[dm]{1,2}[/.-]?y+|y+[/.-]?m{1,2}[/.-]?d{1,2}", re.IGNORECASE)
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    *(layout.replace("MONTH", month) for month in ("%b", "%B") for layout in ("%d MONTH %Y", "MONTH %d %Y")),
    "%d %b %y",
    "%Y %b %d",
)
_FORMATS_BY_ORDER = {"d": ("%d %m %Y", "%d %m %y"), "m": ("%m %d %Y", "%m %d %y")}
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")


def is_date(cell: Cell) -> bool:
    """Return whether `cell` is a date under some order of day and month, and is not a number."""
    if not isinstance(cell, str) or not re.search(r"\d\D+\d\d", cell) or is_number(cell):
        return False
    return any(_parse_date(_to_text(cell), order) for order in "dm")


def is_timestamp(cell: Cell) -> bool:
    """Return whether `cell` is a date or a time of day."""
    return is_date(cell) or bool(re.match(r"\s*\d\d?:\d\d", str(cell)))


def is_date_format(text: str) -> bool:
    """Return whether the bracketed `text` of a header is a date format such as `dd/mm/yyyy`, rather than a unit."""
    return bool(_ORDER_HINT.fullmatch(text))


def parse_dates(cells: Sequence[Cell], date_format: str | None, locate: Callable[[int], str]) -> np.ndarray:
    """Return `cells` as seconds since 1970, with NaN for a missing cell and inf for a steady state.

    Args:
        date_format: The format that the header states, which settles the order of day and month.
        locate: Returns the location of a row.
    """
    first_rows = {cell: row for row, cell in reversed(list(enumerate(cells)))}
    seconds = {cell: math.nan for cell in first_rows if is_missing(cell)}
    seconds |= {cell: math.inf for cell in first_rows if str(cell).strip().casefold() == "inf"}
    texts = {cell: _to_text(cell) for cell in sorted(first_rows, key=first_rows.__getitem__) if cell not in seconds}

    def build_error(cell: Cell, reason: str) -> InputError:
        return InputError(f"{locate(first_rows[cell])}: {format_cell(texts[cell])} {reason}")

    dates = _resolve_order(texts, (date_format or "")[:1].lower(), build_error)
    has_zones = {date.tzinfo is not None: cell for cell, date in dates.items()}
    if len(has_zones) > 1:
        raise build_error(has_zones[False], "has no time zone, but other dates have. Give one in all rows, or none.")
    seconds |= {cell: date.replace(tzinfo=date.tzinfo or UTC).timestamp() for cell, date in dates.items()}
    return np.array([seconds[cell] for cell in cells])


def format_date(seconds: float) -> str:
    """Return `seconds` since 1970 as an ISO date, with the time of day unless it is midnight."""
    return (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")


def _resolve_order(
    texts: dict[Cell, str], stated_order: str, build_error: Callable[[Cell, str], InputError]
) -> dict[Cell, datetime]:
    """Return the dates under the one order of day and month that all of `texts` allow."""
    numeric = [cell for cell, text in texts.items() if _NUMERIC_DATE.match(text)]
    orders = [stated_order] if stated_order in _FORMATS_BY_ORDER else list(_FORMATS_BY_ORDER)
    # Dates with dots have the day first in every locale.
    orders = orders[:1] if all(re.match(r"\d+\.", texts[cell]) for cell in numeric) else orders
    readings = [{cell: _parse_date(text, order) for cell, text in texts.items()} for order in orders]
    for cell in texts:
        if not any(reading[cell] for reading in readings):
            raise build_error(cell, "is not a valid date. Write it as YYYY-MM-DD, optionally followed by HH:MM.")
    if numeric and len(numeric) < len(texts):
        # A spreadsheet converts only the cells that are valid in its locale, and swaps their day and month.
        raise build_error(numeric[0], "is spelled unlike other dates in its column. Write all as YYYY-MM-DD.")
    complete = [{c: date for c, date in reading.items() if date} for reading in readings if all(reading.values())]
    if not complete:
        month_first, day_first = (next(cell for cell in texts if not reading[cell]) for reading in readings)
        raise build_error(
            month_first, f"has the month first, but {texts[day_first]!r} has the day first. Write all as YYYY-MM-DD."
        )
    for cell in texts:
        if complete[0][cell] != complete[-1][cell]:
            first, second = (f"{reading[cell].day} {reading[cell]:%B %Y}" for reading in complete)
            raise build_error(
                cell,
                f"is ambiguous: it could mean {first} or {second}. Write the dates as YYYY-MM-DD, or state the order "
                "in the header, as in 'date (dd/mm/yyyy)' or 'date (mm/dd/yyyy)'.",
            )
    return complete[0]


def _to_text(cell: Cell) -> str:
    return " ".join(cell.split()) if isinstance(cell, str) else f"{cell:.15g}"


def _parse_date(text: str, order: str) -> datetime | None:
    """Return the date in `text`, or None. `order` is "d" or "m", for the first field of an all-numeric date."""
    try:
        return datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
    except ValueError:
        pass
    day, clock = match.groups() if (match := _CLOCK.fullmatch(text.strip())) else (text.strip(), "00:00")
    formats = _FORMATS_BY_ORDER[order] if _NUMERIC_DATE.fullmatch(day) else _UNAMBIGUOUS_FORMATS
    words = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=[Ss]ep)t\b", "", day)
    date, time = _parse_any(" ".join(re.split(r"[ ,/.-]+", words)), formats), _parse_any(clock, _CLOCK_FORMATS)
    return date and time and datetime.combine(date.date(), time.time())


def _parse_any(text: str, formats: Sequence[str]) -> datetime | None:
    for date_format in formats:
        try:
            return datetime.strptime(text, date_format)
        except ValueError:
            continue
    return None
