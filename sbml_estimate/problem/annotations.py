"""What a problem's tables state about its experiments and units, beyond what the objective needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sbml_estimate.stored_keys import stored_as


@dataclass(frozen=True)
class ExperimentColumn:
    """A table column with one value for each experiment, such as a cell line or a dose.

    Attributes:
        names: The header without its unit, followed by the name that `rename` gave it, if any.
        labels: The value as text, by experiment id. An experiment without a value is absent.
        quantity: The name of the model quantity that the column sets, or "" for a column of labels.
        is_preequilibration: Whether it sets `quantity` during the pre-equilibration.
    """

    names: tuple[str, ...] = field(metadata=stored_as("names"))
    labels: Mapping[str, str] = field(metadata=stored_as("labels"))
    quantity: str = field(default="", metadata=stored_as("quantity"))
    is_preequilibration: bool = field(default=False, metadata=stored_as("preequilibration"))
    unit: str = field(default="", metadata=stored_as("unit"))


@dataclass(frozen=True)
class Annotations:
    """Labels and units for parameter groups and plots.

    Attributes:
        units: The unit that the tables state for each observable, by its id.
        time_origin: If the times were dates, the date of the start time, or a description of it.
    """

    columns: tuple[ExperimentColumn, ...] = field(default=(), metadata=stored_as("columns"))
    units: Mapping[str, str] = field(default_factory=dict, metadata=stored_as("units"))
    time_unit: str = field(default="", metadata=stored_as("time_unit"))
    time_origin: str = field(default="", metadata=stored_as("time_origin"))

    def find_column(self, name: str) -> ExperimentColumn | None:
        """Return the column called `name`. An exact match precedes one that differs in case."""
        exact = (column for column in self.columns if name in column.names)
        folded = (column for column in self.columns if name.casefold() in map(str.casefold, column.names))
        return next(exact, None) or next(folded, None)
