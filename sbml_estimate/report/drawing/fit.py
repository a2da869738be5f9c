"""The figure of a fit against its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sbml_estimate.report.style import (
    COLOURS,
    FOREGROUND,
    add_legend,
    create_panels,
    label_axes,
    map_times_to_axis,
    set_log_ticks,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

MAX_SERIES = 24
"""The maximum per panel. More series are drawn as measured against predicted values."""
_MIN_LOG_RATIO = 100
"""Positive doses that span this factor get a logarithmic axis."""
_MAX_BARS = 150
_MAX_PANELS_WITH_LEGENDS = 12
"""With more, a legend inside a panel would hide its data."""
_CENSORING_MARKS = {-1: ("< limit", "v"), 1: ("> limit", "^")}
_DOSE_MARK = ("dose", "|")

PanelKind = Literal["time", "dose", "experiment", "prediction"]


@dataclass(eq=False)
class Series:
    """Rows of one observable that lie on one curve, sorted by x.

    Attributes:
        label: The legend's text.
        curve: The simulated x and y values, if there are any.
    """

    rows: np.ndarray
    label: str = ""
    curve: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(eq=False)
class FitPanel:
    """One pair of axes. `kind` says what the x axis shows, and `doses` holds each experiment's dose."""

    kind: PanelKind
    series: list[Series]
    rows: np.ndarray
    doses: np.ndarray | None
    title: str
    x_label: str
    y_label: str


@dataclass(eq=False)
class FitRows:
    """The columns of the measurements, and of the fit if there is one.

    Attributes:
        error_bars: One noise level below and above each value, shaped (rows, 2).
        dose_times: The start and end times of the actions, by experiment index.
    """

    time: np.ndarray
    value: np.ndarray
    censoring: np.ndarray
    experiment: np.ndarray
    is_logarithmic: np.ndarray
    experiment_ids: list[str]
    has_actions: bool
    predictions: np.ndarray | None = None
    error_bars: np.ndarray | None = None
    dose_times: dict[int, np.ndarray] = field(default_factory=dict)


@use_plot_style
def draw_fit(data: FitRows, panels: Sequence[FitPanel], shares_axes: bool = False, note: str = "") -> Figure:
    """Draw `panels`. With `shares_axes`, those with the same labels have the same limits."""
    return _FitFigure(data, panels).draw(shares_axes, note)


def is_log_spaced(doses: np.ndarray) -> bool:
    positive = doses[doses > 0]
    return bool(doses.min() >= 0 and len(positive) and positive.max() >= _MIN_LOG_RATIO * positive.min())


class _FitFigure:
    """Draws panels. Without predictions it draws only the data."""

    def __init__(self, data: FitRows, panels: Sequence[FitPanel]) -> None:
        self._data, self._predictions, self._panels = data, data.predictions, panels
        curves = [series for panel in panels if panel.kind in ("time", "dose") for series in panel.series]
        ranks = {id_: index for index, id_ in enumerate(data.experiment_ids)}
        labels = sorted(dict.fromkeys(s.label for s in curves if s.label), key=lambda label: ranks.get(label, -1))
        self._colours = dict(zip(labels, COLOURS, strict=False)) if 1 < len(labels) <= len(COLOURS) else {}
        self._marks: dict[tuple[str, str], None] = {}

    def draw(self, shares_axes: bool, note: str) -> Figure:
        count = len(self._panels)
        has_header = bool(self._colours or note or self._data.has_actions or self._data.censoring.any())
        columns = 3 if count in (3, 5, 6, 9) else 5 if count > MAX_SERIES else 4
        figure, axes = create_panels(count, columns, 2.1 if count > 3 else 2.8, header=0.3 * has_header)
        groups: dict[object, list[tuple[Axes, FitPanel]]] = {}
        for axis, panel in zip(axes, self._panels, strict=True):
            axis.set_title(shorten_label(panel.title, 24 if count <= MAX_SERIES else 18))
            if panel.kind == "experiment":
                self._draw_by_experiment(axis, panel.rows)
            elif panel.kind == "prediction":
                self._draw_against_prediction(axis, panel.rows)
            else:
                self._draw_series(axis, panel)
            label_axes(axis, shorten_label(panel.x_label, 150 // min(count, columns)), shorten_label(panel.y_label, 24))
            groups.setdefault((panel.kind, panel.y_label) if shares_axes else panel, []).append((axis, panel))
        for group in groups.values():
            self._set_value_scale([axis for axis, _ in group], np.concatenate([panel.rows for _, panel in group]))
        if self._colours or self._marks:
            add_legend(figure, list(self._colours.items()), marks=list(self._marks))
        if note:
            figure.text(0.005, 1 - 0.05 / figure.get_figheight(), note, va="top", color=FOREGROUND)
        return figure

    def _draw_series(self, axis: Axes, panel: FitPanel) -> None:
        data, all_times = self._data, self._data.time[panel.rows]
        lines = []
        for index, series in enumerate(panel.series):
            colour, rows = self._colours.get(series.label, COLOURS[index % len(COLOURS)]), series.rows
            doses = None if panel.doses is None else panel.doses[data.experiment[rows]]
            x = map_times_to_axis(data.time[rows], all_times) if doses is None else doses
            self._draw_points(
                axis, rows, x, colour, 3.8 if len(panel.rows) <= 60 else 2.4, len(panel.rows) <= _MAX_BARS
            )
            if self._predictions is not None:
                lines.append(
                    self._draw_curve(axis, series, x, np.isfinite(data.time[rows]) | (doses is not None), colour)
                )
        if self._predictions is not None and panel.kind == "time":
            self._draw_dose_marks(axis, panel.rows)
        if panel.doses is not None:
            _set_dose_scale(axis, panel.doses[data.experiment[panel.rows]])
        has_legend = not self._colours and len(self._panels) <= _MAX_PANELS_WITH_LEGENDS
        if has_legend and 1 < len(lines) <= len(COLOURS) and len({s.label for s in panel.series}) > 1:
            labels = [f" {shorten_label(series.label, 16)}" for series in panel.series]
            axis.legend(lines, labels, fontsize=6.5, handlelength=1, handletextpad=0.1, labelspacing=0.15)

    def _draw_points(self, axis: Axes, rows: np.ndarray, x: np.ndarray, colour: str, size: float, bars: bool) -> None:
        """Draw measured values as dots, and the limits of censored ones as open triangles."""
        values, censoring = self._data.value[rows], self._data.censoring[rows]
        is_measured = censoring == 0
        axis.plot(x[is_measured], values[is_measured], "o", color=colour, markersize=size, markeredgewidth=0, alpha=0.8)
        if bars and self._data.error_bars is not None and is_measured.any():
            # One NaN-separated line renders faster than many lines.
            y = np.column_stack([self._data.error_bars[rows[is_measured]], np.full(is_measured.sum(), np.nan)])
            axis.plot(np.repeat(x[is_measured], 3), y.ravel(), color=colour, linewidth=0.7, alpha=0.5)
        for side, mark in _CENSORING_MARKS.items():
            if (mask := censoring == side).any():
                axis.plot(x[mask], values[mask], mark[1], color=colour, markerfacecolor="none", markersize=size + 1.5)
                self._marks[mark] = None

    def _draw_curve(self, axis: Axes, series: Series, x: np.ndarray, is_joined: np.ndarray, colour: str) -> Line2D:
        """Draw the smooth curve, or else join the fitted values. Those outside `is_joined` are dashes."""
        assert self._predictions is not None
        predictions = self._predictions[series.rows]
        (line,) = axis.plot(*(series.curve or (x[is_joined], predictions[is_joined])), color=colour, linewidth=1.3)
        is_dash = ~is_joined | (series.curve is None and len(np.unique(x[is_joined])) == 1)
        if is_dash.any():
            axis.plot(x[is_dash], predictions[is_dash], "_", color=colour, markersize=12)
        return line

    def _draw_dose_marks(self, axis: Axes, rows: np.ndarray) -> None:
        times = self._data.time[rows]
        doses = np.concatenate([self._data.dose_times[index] for index in np.unique(self._data.experiment[rows])])
        end_time = times[np.isfinite(times)].max(initial=-np.inf)
        if len(doses := np.unique(np.minimum(doses[doses[:, 0] <= end_time], end_time), axis=0)):
            # One NaN-separated line has a tick at each start, and a bar for each infusion.
            x = np.column_stack([doses, np.full(len(doses), np.nan)]).ravel()
            style: dict[str, Any] = {"color": FOREGROUND, "marker": _DOSE_MARK[1], "markevery": 3, "linewidth": 2}
            axis.plot(x, np.full(len(x), 0.025), solid_capstyle="butt", transform=axis.get_xaxis_transform(), **style)
            self._marks[_DOSE_MARK] = None

    def _draw_by_experiment(self, axis: Axes, rows: np.ndarray) -> None:
        experiments, x = np.unique(self._data.experiment[rows], return_inverse=True)
        self._draw_points(axis, rows, x + 1, COLOURS[0], 3.8, bars=True)
        if self._predictions is not None:
            axis.plot(x + 1, self._predictions[rows], "_", color="#333333", markersize=9, markeredgewidth=1.3)
        axis.set_xlim(0.4, len(experiments) + 0.6)
        if len(experiments) <= 4:
            names = [shorten_label(self._data.experiment_ids[i], 28 // len(experiments)) for i in experiments]
            axis.set_xticks(range(1, len(names) + 1), names)
        else:
            axis.locator_params(axis="x", integer=True)

    def _draw_against_prediction(self, axis: Axes, rows: np.ndarray) -> None:
        assert self._predictions is not None
        predicted = self._predictions[rows]
        self._draw_points(axis, rows, predicted, COLOURS[0], 2.4, bars=False)
        axis.plot(np.sort(predicted), np.sort(predicted), color="#333333", linewidth=1)
        if self._is_logarithmic(rows) and predicted.min() > 0:
            axis.set_xscale("log")
            set_log_ticks(axis.xaxis, predicted.min(), predicted.max())

    def _is_logarithmic(self, rows: np.ndarray) -> bool:
        return bool(self._data.is_logarithmic[rows].all())

    def _set_value_scale(self, axes: Sequence[Axes], rows: np.ndarray) -> None:
        """Give `axes` one y range. That of log-scale noise comes from the data, since a curve may start at zero."""
        if self._is_logarithmic(rows):
            values = self._data.value[rows]
            margin = max(1.5, (values.max() / values.min()) ** 0.15)
            low, high = values.min() / margin, values.max() * margin
            for axis in axes:
                axis.set(ylim=(low, high), yscale="log")
                set_log_ticks(axis.yaxis, low, high)
        elif len(axes) > 1:
            limits = np.array([axis.get_ylim() for axis in axes])
            for axis in axes:
                axis.set_ylim(limits.min(), limits.max())


def _set_dose_scale(axis: Axes, doses: np.ndarray) -> None:
    """Use a log axis for log-spaced `doses`, with a linear segment at the left if they include zero."""
    if not is_log_spaced(doses):
        return
    low, high = doses[doses > 0].min(), doses.max()
    if doses.min() > 0:
        axis.set_xscale("log")
        set_log_ticks(axis.xaxis, low, high)
        return
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    step = math.ceil(len(exponents) / 4)
    axis.set_xscale("symlog", linthresh=10.0 ** exponents[0], linscale=0.7 * step)
    ticks = [0.0, *(10.0**exponent for exponent in exponents[::step])]
    axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_xticks([], minor=True)
    axis.set_xlim(-0.3 * ticks[1] / step, high * 1.5)
