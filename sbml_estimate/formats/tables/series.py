"""Time series from a table alone, for methods that need no model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.formats.tables.columns import HeaderParser, is_numeric
from sbml_estimate.formats.tables.data import read_data
from sbml_estimate.formats.tables.file import Table, TableSource, read_table
from sbml_estimate.formats.tables.headers import get_keyword_rank, split_suffix, split_unit
from sbml_estimate.formats.tables.units import is_unit

if TYPE_CHECKING:
    import pandas as pd


def read_series(source: TableSource, sheet: str | None = None) -> pd.DataFrame:
    """Return a table as the columns `experiment`, `time`, `observable`, `value` and `sd` (NaN if none).

    Every numeric column is a variable, apart from a variable's `_sd` and `_0`. Rows are in the order of the table's
    experiments, then its variables, then time. The further numeric columns of a long table follow, with a row at each
    experiment's first time. `attrs["notes"]` says what was skipped, and `attrs["initial"]` has each experiment's `_0`
    values by variable.
    """
    import pandas as pd

    table = read_table(source, sheet)
    data = read_data([table], HeaderParser(_HeaderSymbolTable(table), {}, ()), split_restarts=True)
    for point in data.points[data.points["censoring"] != 0][:1]:
        raise UnsupportedError(
            f"{data.locate(point)}: a censored value needs a model and its noise. Leave the cell empty, or use `fit`."
        )
    points = np.sort(data.points, order=["experiment", "quantity", "time"], kind="stable")
    frame = pd.DataFrame({name: points[name] for name in ("experiment", "time", "quantity", "value", "sd")})
    frame["experiment"] = np.array(list(data.experiments))[points["experiment"]]
    frame["quantity"] = np.array(data.quantities)[points["quantity"]]
    frame = frame.rename(columns={"quantity": "observable"})
    first_times = frame.groupby("experiment")["time"].min()
    if constants := [
        (name, first_times[name], quantity, value, np.nan)
        for name, settings in data.experiments.items()
        for (role, quantity), value in settings.items()
        if role == "constant"
    ]:
        frame = pd.concat([frame, pd.DataFrame(constants, columns=frame.columns)], ignore_index=True)
    frame.attrs["notes"] = tuple(data.notes)
    frame.attrs["initial"] = {
        name: {quantity: value for (role, quantity), value in settings.items() if role == "initial"}
        for name, settings in data.experiments.items()
    }
    return frame


class _HeaderSymbolTable:
    """The symbol table that a table's headers define, without a model."""

    def __init__(self, table: Table) -> None:
        time, observable, value = (_find_keyword_column(table, word) for word in ("time", "observable", "value"))
        numeric = {
            column: _strip_unit(header)
            for column, header in enumerate(table.headers)
            if header and column != time and not _is_keyword(header) and is_numeric(table, column)
        }
        if observable is None or value is None:
            variables, settings = _list_variables(numeric.values()), []
            if len(variables) == 2:  # A single variable's SD needs no prefix.
                variables = [name for name in variables if name not in ("sd", "SD")]
        else:
            variables = _list_variables(map(_strip_unit, dict.fromkeys(table.get_labels(observable))))
            settings = [name for name in numeric.values() if get_keyword_rank(name, "value") is None]
        self._by_key = {name.casefold(): name for name in variables}
        self._roles = {name: "constant" for name in settings if _split_stem(name)[0].casefold() not in self._by_key}
        self._roles |= dict.fromkeys(variables, "measured")

    def find(self, name: str, location: str, fuzzy: bool) -> tuple[str, str] | None:
        name = self._by_key.get(name.casefold(), name) if fuzzy else name
        return (self._roles[name], name) if name in self._roles else None

    def format_hint(self, name: str) -> str:
        return "Name the column after the variable that it holds."


def _find_keyword_column(table: Table, keyword: str) -> int | None:
    ranks = {
        c: rank for c, header in enumerate(table.headers) if (rank := get_keyword_rank(header, keyword)) is not None
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _list_variables(names: Iterable[str]) -> list[str]:
    """Return the variables in `names`, with replicates merged and `_sd` and `_0` columns excluded."""
    stems = {name: _split_stem(name) for name in names}
    variables = {name: stem if role == "measured" else name for name, (stem, role) in stems.items()}
    keys = {name.casefold() for name in (*variables, *variables.values())}
    derived = {name for name, (stem, role) in stems.items() if role in ("sd", "initial") and stem.casefold() in keys}
    return list(dict.fromkeys(variable for name, variable in variables.items() if name not in derived))


def _split_stem(name: str) -> tuple[str, str]:
    return split_suffix(name) or (name, "")


def _strip_unit(name: str) -> str:
    stem, unit = split_unit(name)
    return stem if unit and is_unit(unit) else name


def _is_keyword(header: str) -> bool:
    return any(get_keyword_rank(header, word) is not None for word in ("experiment", "bookkeeping"))
