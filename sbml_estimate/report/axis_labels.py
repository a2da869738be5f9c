"""Axis labels with the units that the tables state or the model declares."""

from __future__ import annotations

import re
from functools import cached_property

from sbml_estimate.formats.tables.units import DeclaredUnits, Unit, format_unit
from sbml_estimate.model import names
from sbml_estimate.model.model import Expr, list_symbols
from sbml_estimate.problem.problem import Problem


def append_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


class AxisLabels:
    """The labels and units of one problem. A table's unit precedes the model's."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._annotations = problem, problem.annotations

    @cached_property
    def time_unit(self) -> str:
        if self._annotations.time_unit or self._declared is None:
            return self._annotations.time_unit
        return _format_declared(self._declared.get_time_unit())

    def format_time_label(self) -> str:
        origin = self._annotations.time_origin
        if origin[:1].isdigit() and not self._problem.model.initial_time:
            return f"{self.time_unit} since {origin}"
        return append_unit("time", self.time_unit)

    def format_time(self, time: float) -> str:
        unit = "d" if self.time_unit == "days" else self.time_unit
        return "steady state" if time == float("inf") else f"time {time:g} {unit}".strip()

    def get_observable_unit(self, index: int) -> str:
        observable = self._problem.observables[index]
        return self._annotations.units.get(observable.id) or self.get_declared_unit(observable.formula)

    def get_declared_unit(self, formula: Expr) -> str:
        """Return the model's unit if `formula` is a parameter, or a species' amount or concentration, or else ""."""
        model = self._problem.model
        if self._declared is None:
            return ""
        for id_ in (id_ for id_ in list_symbols(formula) if id_ in model.species):
            for name, as_amount in ((f"[{id_}]", False), (f"amount({id_})", True)):
                if formula == names.find_name(model, name, "plot_fit"):
                    return _format_declared(self._declared.get_species_unit(id_, as_amount))
        return _format_declared(self._declared.get_parameter_unit(str(formula))) if formula.is_Symbol else ""

    @cached_property
    def _declared(self) -> DeclaredUnits | None:
        """None for a model that mentions no unit, which saves parsing its SBML."""
        sbml = self._problem.model.sbml or ""
        return DeclaredUnits(self._problem.model) if re.search(r'nits="|<unitDefinition', sbml) else None


def _format_declared(unit: Unit | None) -> str:
    text = "" if unit is None else format_unit(unit).removeprefix("1 ")
    return "days" if text == "d" else re.sub("^u", "\N{MICRO SIGN}", text)
