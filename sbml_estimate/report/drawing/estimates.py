"""The figures of the estimates with their intervals, and of the starts' final objectives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.report.style import (
    COLOURS,
    GREY,
    add_legend,
    create_panels,
    label_axes,
    set_log_ticks,
    set_tick_labels,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_COLUMN_SIZE = 24

VERDICT_COLOURS = {
    "undetermined": COLOURS[1],
    "bounded on one side": COLOURS[4],
    "determined only in combination": COLOURS[6],
    "not assessed": GREY,
    "determined": COLOURS[0],
}
"""In order of increasing identifiability."""


@dataclass(frozen=True)
class EstimateRow:
    """A parameter's estimate, with the lower and upper end of its interval."""

    name: str
    value: float
    ends: tuple[float, float]
    is_open: tuple[bool, bool]
    verdict: str
    is_logarithmic: bool


@use_plot_style
def draw_estimates(rows: Sequence[EstimateRow]) -> Figure:
    """Draw `rows` in columns that have a log or a linear axis."""
    columns = []
    for is_log in (True, False):
        if group := [row for row in rows if row.is_logarithmic == is_log]:
            column_size = math.ceil(len(group) / math.ceil(len(group) / _MAX_COLUMN_SIZE))
            columns += [group[i : i + column_size] for i in range(0, len(group), column_size)]
    row_count = max(map(len, columns))
    max_length = 28 if len(columns) < 3 else 16
    left = 0.35 + 0.07 * min(max_length, max(len(row.name) for row in rows))
    figure, axes = create_panels(
        len(columns), 3 if len(columns) != 4 else 2, 0.9 + 0.19 * row_count, left=left, header=0.1
    )
    for panel, column in zip(axes, columns, strict=True):
        _draw_intervals(panel, column)
        set_tick_labels(panel.yaxis, dict(enumerate(shorten_label(row.name, max_length) for row in column)))
        panel.set_ylim(row_count - 0.4, -0.6)
        panel.tick_params(axis="y", length=0)
    verdicts = {row.verdict for row in rows}
    add_legend(figure, [(verdict, colour) for verdict, colour in VERDICT_COLOURS.items() if verdict in verdicts], 40)
    return figure


def _draw_intervals(panel: Axes, column: Sequence[EstimateRow]) -> None:
    """Draw the intervals of `column`, with an arrow at the axis limit for an open end."""
    values, ends = np.array([row.value for row in column]), np.array([row.ends for row in column])
    is_open, is_log = np.array([row.is_open for row in column]), column[0].is_logarithmic
    finite_values = np.concatenate([values, ends[~is_open & np.isfinite(ends)]])
    finite_values = np.log(finite_values) if is_log else finite_values
    limits = np.array([finite_values.min(), finite_values.max()]) + np.array([-0.08, 0.08]) * (
        np.ptp(finite_values) or 1
    )
    limits = np.exp(limits) if is_log else limits
    ends, rows = np.where(is_open, limits, ends), np.arange(len(column))
    for verdict, colour in VERDICT_COLOURS.items():
        mask = np.array([row.verdict == verdict for row in column])
        if not mask.any():
            continue
        segments = np.column_stack([ends[mask], np.full(mask.sum(), np.nan)])
        panel.plot(segments.ravel(), np.repeat(rows[mask], 3), color=colour, linewidth=2, alpha=0.6)
        panel.plot(values[mask], rows[mask], "o", color=colour, markersize=4)
        for side, arrow in enumerate("<>"):
            if (has_arrow := mask & is_open[:, side]).any():
                panel.plot(
                    ends[has_arrow, side], rows[has_arrow], arrow, color=colour, markersize=5, alpha=0.8, clip_on=False
                )
    panel.set_xlim(*limits)
    if is_log:
        panel.set_xscale("log")
        set_log_ticks(panel.xaxis, *limits)
    panel.grid(color="#eceef0", linewidth=0.7)
    label_axes(panel, "value")


@use_plot_style
def draw_starts(values: np.ndarray, start_count: int, tolerance: float) -> Figure:
    """Draw the sorted finite objectives `values` (a waterfall plot). Those within `tolerance` reached the best."""
    figure, (panel,) = create_panels(1, 1, 2.2, header=0.1)
    ranks, deltas = np.arange(1, len(values) + 1), np.minimum(values - values[:1], 1e100)
    is_best = deltas < tolerance
    for mask, colour in ((~is_best, GREY), (is_best, COLOURS[0])):
        panel.plot(ranks[mask], 1 + deltas[mask], "o", color=colour, markersize=4, markeredgewidth=0)
    y_max = max(10.0, 1 + deltas.max(initial=0))
    legend = [("reached the best value", COLOURS[0]), *([] if is_best.all() else [("ended elsewhere", GREY)])]
    if len(values) < start_count:
        panel.axvspan(len(values) + 0.5, start_count + 0.5, color=COLOURS[1], alpha=0.2, linewidth=0)
        legend.append(("failed", COLOURS[1]))
    panel.set(yscale="log", ylim=(y_max**-0.08, y_max**1.08), xlim=(0.5, max(start_count, 1) + 0.5))
    panel.locator_params(axis="x", integer=True)
    set_log_ticks(panel.yaxis, 1, y_max)
    label_axes(panel, "starts, ranked", "1 + objective - best")
    add_legend(figure, legend)
    return figure
