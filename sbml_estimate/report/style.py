"""The style of all plots. They are `Figure` objects that need no display and do not change pyplot's state."""

from __future__ import annotations

import functools
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

__all__ = [
    "COLOURS",
    "FOREGROUND",
    "GREY",
    "WIDTH",
    "add_legend",
    "create_figure",
    "create_panels",
    "label_axes",
    "set_log_ticks",
    "shorten_label",
    "use_plot_style",
]

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
"""The Okabe-Ito colours, which most colour-blind readers can tell apart, without their pale yellow."""
GREY = "#8a929b"
FOREGROUND = "#222222"
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
WIDTH = 10.0
"""The width of the report's text, in inches."""

_SETTINGS: dict[Any, Any] = {
    # Users' names may hold dollar signs and backslashes.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    # A fixed height spares Matplotlib a second layout of every tick.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#333333",
    "ytick.labelcolor": "#333333",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
}


def use_plot_style(plot: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Run a function that makes or draws figures under the project's Matplotlib settings."""

    @functools.wraps(plot)
    def call_with_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        import matplotlib

        with matplotlib.rc_context(_SETTINGS):
            return plot(*arguments, **keywords)

    return call_with_style


def create_figure(height: float) -> Figure:
    """Return an empty figure of `WIDTH` by `height` inches, which a notebook can display."""
    from sbml_estimate.report.figure import DisplayableFigure

    return DisplayableFigure(figsize=(WIDTH, height))


def create_panels(
    count: int, columns: int = 4, height: float = 2.1, *, left: float = 0.7, header: float = 0.0
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `WIDTH` and its `count` axes. Sizes are in inches; `header` is the height of a legend.

    The margins are fixed, because Matplotlib's layout engines take longer than the drawing.
    """
    from matplotlib.ticker import MaxNLocator

    rows = max(1, math.ceil(count / columns))
    columns = max(1, math.ceil(count / rows))
    total_height = rows * height + header
    figure = create_figure(total_height)
    cell_width = (WIDTH - 0.1) / columns
    axes = []
    for index in range(count):
        row, column = divmod(index, columns)
        x, y = column * cell_width + left, total_height - header - (row + 1) * height + 0.48
        panel = figure.add_axes(
            (x / WIDTH, y / total_height, (cell_width - left - 0.08) / WIDTH, (height - 0.78) / total_height)
        )
        for axis, tick_count in ((panel.xaxis, 4 if columns > 1 else 8), (panel.yaxis, 4)):
            axis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10], min_n_ticks=3))
        axes.append(panel)
    return figure, axes


def label_axes(panel: Axes, x: str = "", y: str = "") -> None:
    """Label the axes of a panel from `create_panels`, at fixed offsets."""
    from matplotlib.transforms import offset_copy

    figure: Any = panel.get_figure()
    panel.set(xlabel=x, ylabel=y)
    panel.xaxis.set_label_coords(0.5, 0, offset_copy(panel.transAxes, figure, y=-0.26))
    panel.yaxis.set_label_coords(0, 0.5, offset_copy(panel.transAxes, figure, x=-0.5))


def add_legend(
    figure: Figure, entries: Sequence[tuple[str, str]], max_length: int = 24, marks: Sequence[tuple[str, str]] = ()
) -> None:
    """Add a one-row legend of (label, colour) `entries` and (label, marker) `marks` at the top of `figure`."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], color=colour, marker="o", linestyle="", markersize=5) for _, colour in entries]
    handles += [Line2D([], [], color=FOREGROUND, marker=marker, linestyle="", fillstyle="none") for _, marker in marks]
    entries = [*entries, *marks]
    # Matplotlib before 3.10 hides a label that starts with an underscore.
    names = [f" {shorten_label(name, min(max_length, 140 // len(entries) - 5))}" for name, _ in entries]
    figure.legend(handles, names, loc="upper right", ncols=len(entries), handletextpad=0, columnspacing=1, borderpad=0)


def set_log_ticks(axis: Axis, low: float, high: float, count: int = 4) -> None:
    """Set about `count` ticks on a log `axis` from `low` to `high`. The default labels would need mathtext."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    decades = math.log10(high) - math.log10(low)
    if decades < 1:
        axis.set_major_locator(MaxNLocator(count - 1, steps=[1, 2, 5, 10]))
    elif decades < count / 2:
        axis.set_major_locator(LogLocator(subs=(1, 3), numticks=99))
    else:
        axis.set_major_locator(LogLocator(numticks=count + 1))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.5g}"))


def set_tick_labels(axis: Axis, labels: Mapping[float, str]) -> None:
    """Set the ticks of `axis` to `labels` by location. Unlike `set_ticks`, this builds no artists."""
    from matplotlib.ticker import FixedFormatter, FixedLocator

    axis.set_major_locator(FixedLocator(list(labels)))
    axis.set_major_formatter(FixedFormatter(list(labels.values())))


def shorten_label(name: str, length: int = 28) -> str:
    """Return `name` on one line, with an ellipsis in the middle if it exceeds `length`."""
    name = "".join(char if char.isprintable() else " " for char in name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[-((length - 1) // 2) :]}"


@use_plot_style
def render_image(figure: Figure, suffix: str) -> bytes:
    """Return `figure` in the format of `suffix`, one of `IMAGE_SUFFIXES`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix[1:].lower(), dpi=150, facecolor="white")
    return buffer.getvalue()


@use_plot_style
def render_png(figure: Figure, dpi: int = 150) -> bytes:
    """Return `figure` as PNG bytes."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="png", dpi=dpi, facecolor="white", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def map_times_to_axis(times: np.ndarray, all_times: np.ndarray) -> np.ndarray:
    """Return `times`, with a steady state (inf) to the right of the last finite value of `all_times`."""
    finite = all_times[np.isfinite(all_times)]
    steady_state_x = finite.max() + 0.15 * (np.ptp(finite) or 1) if len(finite) else 0
    return np.where(np.isfinite(times), times, steady_state_x)
