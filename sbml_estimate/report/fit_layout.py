"""Arrange a problem's measurements in panels and series, as `plot_fit` draws them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from sbml_estimate.model import names
from sbml_estimate.model.model import list_symbols
from sbml_estimate.model.trajectory_functions import depends_on_time
from sbml_estimate.problem.per_experiment import get_labels
from sbml_estimate.problem.prediction_grid import get_start_time, group_rows_by_series
from sbml_estimate.problem.problem import Problem
from sbml_estimate.report.axis_labels import AxisLabels, append_unit
from sbml_estimate.report.dose_response import DoseAxis, generate_dose_axes, resolve_dose_axis
from sbml_estimate.report.drawing.fit import MAX_SERIES, PanelKind, Series
from sbml_estimate.report.style import COLOURS

MAX_PANELS = 20
_MIN_DOSES = 4
"""The number of doses per series from which a dose response is chosen automatically."""
_MAX_OVERLAY_RATIO = 10
"""Observables share a panel if their largest values differ by at most this factor."""


@dataclass(eq=False)
class Panel:
    """One pair of axes. `kind` says what the x axis shows, and `axis` holds the doses."""

    kind: PanelKind
    series: list[Series]
    axis: DoseAxis | None = None
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    rows: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.rows = np.concatenate([series.rows for series in self.series])


def select_by_misfit(groups: np.ndarray, residuals: np.ndarray | None, max_count: int = MAX_PANELS) -> list[int]:
    """Return at most `max_count` of `groups`: all, or the worst fitted and evenly spaced ranks of the rest."""
    counts = np.bincount(groups)
    measured = np.flatnonzero(counts)
    if len(measured) <= max_count or residuals is None:
        return measured[:max_count].tolist()
    misfit = np.bincount(groups, residuals**2)[measured] / counts[measured]
    ranked, worst_count = measured[np.argsort(-misfit, kind="stable")], max_count * 2 // 5
    spaced = np.linspace(worst_count, len(ranked) - 1, max_count - worst_count).astype(int)
    return [*ranked[:worst_count].tolist(), *ranked[spaced].tolist()]


class FitLayout:
    """Builds the panels of some observables. `x` is "time", the name of a dose, or None to choose by the data."""

    def __init__(self, problem: Problem, observables: Sequence[int], x: str | None = None) -> None:
        self.problem, self._data, self.labels = problem, problem.measurements, AxisLabels(problem)
        self._series = {observable: group_rows_by_series(problem, observable) for observable in observables}
        self._is_automatic = x is None
        self._axis = None if x is None or x.casefold() == "time" else resolve_dose_axis(problem, x)

    def build_panels(self) -> list[Panel]:
        """Return a panel for each observable."""
        panels = []
        for observable, groups in self._series.items():
            for panel in self._build_observable_panels(groups):
                panel.title = self.problem.observables[observable].id
                panel.y_label = self.labels.get_observable_unit(observable)
                panels.append(panel)
        return panels

    def build_group_panels(self, by: str) -> list[list[Panel]]:
        """Return the panels of each label in the column `by`."""
        indices = np.unique([self._data.experiment[rows[0]] for groups in self._series.values() for rows in groups])
        labels = get_labels(self.problem, by, [self.problem.experiments[index].id for index in indices], "by")
        label_by_index = dict(zip(indices.tolist(), labels, strict=True))
        members: dict[str, dict[int, list[np.ndarray]]] = {label: {} for label in labels}
        for observable, groups in self._series.items():
            for rows in groups:
                members[label_by_index[self._data.experiment[rows[0]]]].setdefault(observable, []).append(rows)
        panel_groups = []
        for label, series in members.items():
            panels = []
            for observable, groups in series.items():
                name, unit = self.problem.observables[observable].id, self.labels.get_observable_unit(observable)
                for panel in self._build_observable_panels(groups):
                    panel.title = label if by.casefold() == "experiment" else f"{by} = {label}"
                    panel.y_label = append_unit(name, unit)
                    panels.append(panel)
            panel_groups.append(panels)
        if any(len(panel.series) > 1 for panels in panel_groups for panel in panels):
            return panel_groups
        for panel in chain.from_iterable(panel_groups):
            name = self.problem.observables[self._data.observable[panel.rows[0]]].id
            panel.series[0].label = name if len(self._series) > 1 else panel.title
        return [self._overlay_observables(panels) for panels in panel_groups]

    def _overlay_observables(self, panels: list[Panel]) -> list[Panel]:
        """Merge `panels`, which have one series each, if they are time courses that can share a y axis."""
        if len(panels) < 2 or not self._is_comparable or any(panel.kind != "time" for panel in panels):
            return panels
        unit = self.labels.get_observable_unit(next(iter(self._series)))
        return [Panel("time", [p.series[0] for p in panels], None, panels[0].title, panels[0].x_label, unit)]

    @cached_property
    def _is_comparable(self) -> bool:
        sizes = [np.abs(self._data.value[np.concatenate(groups)]).max() for groups in self._series.values()]
        scales = {
            (self.labels.get_observable_unit(i), self.problem.observables[i].transformation) for i in self._series
        }
        return len(sizes) <= len(COLOURS) and len(scales) == 1 and max(sizes) <= _MAX_OVERLAY_RATIO * min(sizes)

    def _build_observable_panels(self, groups: list[np.ndarray]) -> list[Panel]:
        """Return the panel of one observable's `groups`, and a second one for rows without the requested dose."""
        if (axis := self._axis) is None:
            return [(self._is_automatic and self._find_dose_panel(groups)) or self._build_time_panel(groups)]
        has_dose = [not np.isnan(axis.values[self._data.experiment[rows[0]]]) for rows in groups]
        dosed, others = (
            [g for g, flag in zip(groups, has_dose, strict=True) if flag == kind] for kind in (True, False)
        )
        panels = [self._build_dose_panel(dosed, axis)] if dosed else []
        return [*panels, self._build_time_panel(others)] if others else panels

    def _build_time_panel(self, groups: list[np.ndarray]) -> Panel:
        experiments = [self.problem.experiments[self._data.experiment[rows[0]]] for rows in groups]
        series = [Series(rows, experiment.id) for rows, experiment in zip(groups, experiments, strict=True)]
        times = np.unique(self._data.time[np.concatenate(groups)])
        if not self._depends_on_time(groups[0][0]) and not self._is_constant_series(groups):
            return Panel("experiment", series, x_label="experiment")
        if len(times) > 1 and len(groups) > MAX_SERIES:
            return Panel("prediction", series, x_label="fitted value")
        if len(times) > 1 or (len(groups) == 1 and get_start_time(experiments[0]) < times[0] < np.inf):
            suffix = "" if np.isfinite(times[-1]) else " (steady state at right)"
            return Panel("time", series, x_label=self.labels.format_time_label() + suffix)
        return Panel("experiment", series, x_label=f"experiment, at {self.labels.format_time(times[0])}")

    def _depends_on_time(self, row: int) -> bool:
        return depends_on_time(self.problem.model, self.problem.observables[self._data.observable[row]].formula)

    def _is_constant_series(self, groups: list[np.ndarray]) -> bool:
        """Return whether a quantity that does not depend on time was nevertheless measured at several times."""
        return any(self._data.time[rows[0]] != self._data.time[rows[-1]] for rows in groups)

    @cached_property
    def _candidate_axes(self) -> list[DoseAxis]:
        return list(generate_dose_axes(self.problem))

    def _find_dose_panel(self, groups: list[np.ndarray]) -> Panel | None:
        """Return a dose response if each experiment has one time, and few series cover several doses each."""
        if len(groups) < _MIN_DOSES or self._is_constant_series(groups):
            return None
        experiments = self._data.experiment[[rows[0] for rows in groups]]
        doses = {axis: np.unique(axis.values[experiments]) for axis in self._candidate_axes}
        for axis in sorted(doses, key=lambda axis: -len(doses[axis])):
            if len(doses[axis]) >= _MIN_DOSES and not np.isnan(doses[axis]).any():
                panel = self._build_dose_panel(groups, axis)
                if len(panel.series) <= min(len(COLOURS), len(groups) / (_MIN_DOSES - 1)):
                    return panel
        return None

    def _build_dose_panel(self, groups: list[np.ndarray], axis: DoseAxis) -> Panel:
        data, rows = self._data, np.concatenate(groups)
        observable = self.problem.observables[data.observable[rows[0]]]
        used = [index for index, id_ in enumerate(observable.placeholders) if id_ in list_symbols(observable.formula)]
        times = data.time if self._depends_on_time(rows[0]) else np.zeros(len(data))
        keys = {i: axis.get_curve_key(self.problem.experiments[i]) for i in np.unique(data.experiment[rows]).tolist()}
        curves: dict[tuple, list[int]] = {}
        for row in rows.tolist():
            key = (times[row], keys[data.experiment[row]], *(data.overrides[row][index] for index in used))
            curves.setdefault(key, []).append(row)
        members = [np.array(curve) for _, curve in sorted(curves.items(), key=lambda item: item[0][0])]
        if all(np.ptp(axis.values[data.experiment[curve]]) == 0 for curve in members):
            # No two doses share their other conditions, as with a parameter for each experiment.
            members = self._group_by_labels(rows, times, axis)
        members = [curve[np.argsort(axis.values[data.experiment[curve]], kind="stable")] for curve in members]
        series = [Series(*pair) for pair in zip(members, self._name_curves(members, times), strict=True)]
        return Panel("dose", series, axis, x_label=self._format_dose_label(axis, rows))

    def _group_by_labels(self, rows: np.ndarray, times: np.ndarray, axis: DoseAxis) -> list[np.ndarray]:
        """Group `rows` by their time, and by each column in which a label covers several doses."""
        ids = [self.problem.experiments[index].id for index in self._data.experiment[rows]]
        doses = axis.values[self._data.experiment[rows]].tolist()
        columns = [[column.labels.get(id_) for id_ in ids] for column in self.problem.annotations.columns]
        columns = [labels for labels in columns if len(set(zip(labels, doses, strict=True))) > len(set(labels))]
        groups: dict[tuple, list[int]] = {}
        for row, *key in zip(rows.tolist(), times[rows].tolist(), *columns, strict=True):
            groups.setdefault(tuple(key), []).append(row)
        return [np.array(group) for group in groups.values()]

    def _format_dose_label(self, axis: DoseAxis, rows: np.ndarray) -> str:
        model, times = self.problem.model, np.unique(self._data.time[rows])
        formula = names.find_name(model, axis.quantity.removesuffix("_0"), "x") if axis.quantity else None
        label = append_unit(axis.name, axis.unit or ("" if formula is None else self.labels.get_declared_unit(formula)))
        is_one_time = len(times) == 1 and self._depends_on_time(rows[0]) and times[0] != model.initial_time
        return f"{label}, at {self.labels.format_time(times[0])}" if is_one_time else label

    def _name_curves(self, members: list[np.ndarray], times: np.ndarray) -> list[str]:
        """Return a label for each curve, from the time and those columns that tell the curves apart."""
        ids = [{self.problem.experiments[i].id for i in self._data.experiment[rows].tolist()} for rows in members]
        candidates = [[self.labels.format_time(times[rows[0]]) for rows in members]]
        for column in self.problem.annotations.columns:
            labels = [{column.labels.get(id_, "") for id_ in curve} for curve in ids]
            if all(len(label) == 1 for label in labels):
                texts = [label.pop() for label in labels]
                has_name = column.quantity or all(text.isdigit() for text in texts)
                candidates.append([f"{column.names[0]} = {text}" if has_name and text else text for text in texts])
        parts: list[tuple[str, ...]] = [()] * len(members)
        for texts in [*candidates, [f"curve {number}" for number in range(1, len(members) + 1)]]:
            extended = [(*part, text) for part, text in zip(parts, texts, strict=True)]
            parts = extended if len(set(extended)) > len(set(parts)) else parts
        return [", ".join(filter(None, part)) for part in parts]
