"""Measured inputs: columns of the data that drive a constant of the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from symengine import Symbol

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.protocol import resolve_targets
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.operators import to_float
from sbml_estimate.text_formatting import format_list

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

INTERPOLATIONS = ("step", "linear", "spline")


def build_curve(times: np.ndarray, values: np.ndarray, interpolation: str) -> PPoly:
    """Return the curve through `values` at the increasing `times`. A step holds each value until the next time."""
    from scipy.interpolate import CubicSpline, PPoly

    if interpolation == "step" or len(times) == 1:
        return PPoly(values[None], np.append(times, times[-1] + max(1.0, abs(times[-1]))))
    if interpolation == "linear":
        return PPoly(np.array([np.diff(values) / np.diff(times), values[:-1]]), times)
    return PPoly(CubicSpline(times, values).c, times)


class InputReader:
    """Takes the inputs out of data in which they were read like measured quantities.

    Attributes:
        formulas: The quantity that each input's name means, for the symbol table.
        curves: After `extract_curves`, the curves of each experiment, by the id of the constant.
    """

    def __init__(self, model: OdeModel, interpolations: Mapping[str, str]) -> None:
        self._model = model
        self.interpolations = {name: text.strip().casefold() for name, text in interpolations.items()}
        self._targets = {name: self._resolve_target(name) for name in interpolations}
        if len(set(self.ids)) < len(self.ids):
            raise InputError(f"inputs: two of {format_list(interpolations)} are the same quantity. Keep one.")
        self.formulas = {name: Symbol(id_) / factor for name, (id_, factor) in self._targets.items()}
        self.curves: dict[str, dict[str, PPoly]] = {}

    @property
    def ids(self) -> list[str]:
        return [id_ for id_, _ in self._targets.values()]

    def _resolve_target(self, name: str) -> tuple[str, Expr]:
        if self.interpolations[name] not in INTERPOLATIONS:
            raise InputError(
                f"inputs: {self.interpolations[name]!r} is no interpolation for {name}. "
                f"Choose from: {', '.join(INTERPOLATIONS)}."
            )
        (id_, factor), *others = resolve_targets(self._model, name, "inputs")
        if others or not factor.is_Number:
            raise InputError(f"inputs: {name} is converted to {id_} by a formula. Give the values of {id_} itself.")
        if id_ in self._model.rates:
            raise InputError(
                f"inputs: {name} is changed by the model's reactions, rate rules or events. An input "
                "drives a parameter or a boundary species: make it one in the model."
            )
        return id_, factor

    def extract_curves(self, data: TableData) -> None:
        """Move the inputs' points from `data` into `curves`.

        A table that has only inputs and no experiment labels applies to every experiment.
        """
        if not self._targets:
            return
        if missing := [name for name in self._targets if name not in data.quantities]:
            raise InputError(f"inputs: the data have no values of {missing[0]!r}. Add that column, or use `rename`.")
        points, labels = data.points, list(data.experiments)
        is_input = np.isin(points["quantity"], [data.quantities.index(name) for name in self._targets])
        if is_input.all():
            raise InputError(f"{data.tables[0].name} holds only inputs. Add a column that is measured.")
        if is_input.sum() > limits.MAX_INPUT_KNOTS:
            raise InputError(f"inputs: they have over {limits.MAX_INPUT_KNOTS:,} values. Resample them more coarsely.")
        measured = np.unique(points["experiment"][~is_input]).tolist()
        self.curves = {labels[index]: {} for index in measured}
        for name, (id_, _) in self._targets.items():
            curves, shared = self._build_curves(data, name, measured)
            for index in measured:
                if not (curve := curves.get(index, shared)):
                    raise InputError(
                        f"inputs: experiment {labels[index]!r} has no value of {name}. Give it at least one, and use "
                        "the same experiment labels in every table."
                    )
                self.curves[labels[index]][id_] = curve
        data.points = points[~is_input]
        data.experiments = {label: data.experiments[label] for label in self.curves}
        data.points["experiment"] = np.searchsorted(measured, data.points["experiment"])
        used, data.points["quantity"] = np.unique(data.points["quantity"], return_inverse=True)
        data.quantities = [data.quantities[index] for index in used]

    def _build_curves(self, data: TableData, name: str, measured: list[int]) -> tuple[dict[int, PPoly], PPoly | None]:
        """Return an input's curve by experiment index, and the curve of a table without experiments, if any."""
        points = data.points[data.points["quantity"] == data.quantities.index(name)]
        if (infinite := points[np.isinf(points["time"])]).size:
            raise InputError(f"{data.locate(infinite[0])}: an input keeps its last value at time inf. Empty this cell.")
        if (censored := points[points["censoring"] != 0]).size:
            raise InputError(f"{data.locate(censored[0])}: an input cannot be censored. Enter the value to assume.")
        points = points[np.lexsort((points["time"], points["experiment"]))]
        is_repeat = (np.diff(points["experiment"]) == 0) & (np.diff(points["time"]) == 0)
        if (conflicts := points[1:][is_repeat & (np.diff(points["value"]) != 0)]).size:
            raise InputError(
                f"{data.locate(conflicts[0])}: the input {name} has two values at time {conflicts[0]['time']:g}. "
                "Keep one, or give the rows separate labels in an 'experiment' column."
            )
        points = points[np.append(True, ~is_repeat)]
        scale = to_float(self._targets[name][1])
        curves, shared = {}, []
        for series in np.split(points, 1 + np.flatnonzero(np.diff(points["experiment"]))):
            index, specs = int(series[0]["experiment"]), data.specs[series[0]["table"]]
            curves[index] = build_curve(series["time"].copy(), scale * series["value"], self.interpolations[name])
            if index not in measured and all(spec.role != "experiment" for spec in specs):
                shared.append(curves[index])
        return curves, shared[0] if len(shared) == 1 else None
