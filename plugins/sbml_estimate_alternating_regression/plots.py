"""Plots of power-law systems: the signed network, trajectories, and the convergence of alternating regression."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.report.sections import Section
from sbml_estimate.report.style import (
    COLOURS,
    GREY,
    add_legend,
    create_figure,
    create_panels,
    label_axes,
    set_log_ticks,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sbml_estimate_alternating_regression.record import ExperimentCurves

MAX_NODES, MAX_EDGES = 30, 70
"""A larger network is drawn as a matrix, because its arrows could not be followed."""
MAX_PANELS = 16
MIN_SUPPORT = 0.95
"""An edge with less support than this is drawn dashed."""
_ACTIVATION_COLOUR, _INHIBITION_COLOUR = COLOURS[0], COLOURS[1]
NETWORK_CAPTION = "Blue raises its target's rate of change, and orange lowers it. Self-regulation is left out."


@use_plot_style
def plot_network(names: Sequence[str], effects: np.ndarray, support: np.ndarray | None = None) -> Figure:
    """Return a figure of `effects[target, regulator]`. The targets are the first of `names`."""
    effects = effects * (1 - np.eye(*effects.shape))
    height = float(np.clip(2.2 + 0.3 * len(names), 3.6, 8.0))
    figure = create_figure(height)
    if len(names) > MAX_NODES or np.count_nonzero(effects) > MAX_EDGES:
        _draw_matrix(figure.add_axes((0.17, 0.16, 0.72, 0.78)), names, effects)
    else:
        is_supported = np.ones(effects.shape, bool) if support is None else support >= MIN_SUPPORT
        _draw_circle(figure.add_axes((0.1, 0.02, 0.8, 0.92)), names, effects, is_supported)
        if not is_supported[effects != 0].all():
            figure.text(0.99, 0.02, f"Dashed: support below {MIN_SUPPORT:.0%}", ha="right", color="#555555")
    add_legend(figure, [("raises", _ACTIVATION_COLOUR), ("lowers", _INHIBITION_COLOUR)])
    return figure


def _draw_circle(panel: Axes, names: Sequence[str], effects: np.ndarray, is_supported: np.ndarray) -> None:
    from matplotlib.patches import FancyArrowPatch

    panel.set(xlim=(-1.3, 1.3), ylim=(-1.12, 1.12))
    panel.set_axis_off()
    angles = 2 * np.pi * np.arange(len(names)) / len(names)
    coordinates, boxes = np.column_stack([np.sin(angles), np.cos(angles)]).tolist(), []
    for k, (name, point) in enumerate(zip(names, coordinates, strict=True)):
        shape = "round" if k < len(effects) else "square"
        box = {"boxstyle": f"{shape},pad=0.4", "facecolor": "#f2f4f6", "edgecolor": GREY}
        label = panel.text(point[0], point[1], shorten_label(name, 20), ha="center", va="center", bbox=box, zorder=1)
        boxes.append(label.get_bbox_patch())
    for target, source in zip(*np.nonzero(effects), strict=True):
        activates = effects[target, source] > 0
        # Arrows come after the labels, whose boxes have a size only once they are drawn.
        arrow = FancyArrowPatch(
            coordinates[source],
            coordinates[target],
            patchA=boxes[source],
            patchB=boxes[target],
            shrinkB=4,
            arrowstyle="-|>" if activates else "|-|,widthA=0,widthB=0.4",
            mutation_scale=13,
            connectionstyle="arc3,rad=0.12",
            color=_ACTIVATION_COLOUR if activates else _INHIBITION_COLOUR,
            linewidth=0.8 + min(abs(effects[target, source]), 2.0) * 0.6,
            linestyle="-" if is_supported[target, source] else (0, (4, 2)),
            zorder=2,
        )
        panel.add_artist(arrow)


def _draw_matrix(panel: Axes, names: Sequence[str], effects: np.ndarray) -> None:
    from matplotlib.colors import ListedColormap

    colours = ListedColormap([_INHIBITION_COLOUR, "white", _ACTIVATION_COLOUR])
    panel.imshow(np.sign(effects), cmap=colours, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    for axis, count, title in ((panel.xaxis, len(names), "regulator"), (panel.yaxis, len(effects), "target")):
        ticks = range(0, count, -(-count // 40))
        axis.set_ticks(ticks, [shorten_label(names[k], 16) for k in ticks])
        axis.set_label_text(title)
    panel.tick_params(axis="x", rotation=90)


@use_plot_style
def plot_runs(variables: Sequence[str], runs: Sequence[ExperimentCurves]) -> Figure:
    """Return a panel for each of the first `variables`, with data as points and simulations as lines."""
    runs = runs[: len(COLOURS)]
    figure, axes = create_panels(min(len(variables), MAX_PANELS), header=0.25)
    for k, panel in enumerate(axes):
        for run, colour in zip(runs, COLOURS, strict=False):
            is_simulated = np.isfinite(run.simulated[:, k])
            panel.plot(run.times, run.data[:, k], ".", color=colour, markersize=3.5)
            panel.plot(run.times[is_simulated], run.simulated[is_simulated, k], color=colour, linewidth=1)
        panel.set_title(shorten_label(variables[k]))
        label_axes(panel, "time")
    add_legend(figure, [(run.name, colour) for run, colour in zip(runs, COLOURS, strict=False)])
    return figure


@use_plot_style
def plot_history(variable: str, history: np.ndarray, outcome: str) -> Figure:
    """Return a figure of `history`, the log10(SSE) after each iteration of one equation's regression."""
    figure, (panel,) = create_panels(1, height=3.2)
    panel.plot(np.arange(1, len(history) + 1), history, ".-" if len(history) < 100 else "-", color=COLOURS[0])
    panel.set_title(f"{shorten_label(variable)}: {outcome}")
    label_axes(panel, "iteration", "log10(SSE)")
    return figure


@use_plot_style
def plot_error_surface(variable: str, betas: np.ndarray, orders: np.ndarray, errors: np.ndarray) -> Figure:
    """Return a figure of `errors`: the first regression's log10(SSE), shaped (orders, betas), or NaN."""
    figure, (panel,) = _create_guess_panels(1, betas)
    figure.colorbar(panel.pcolormesh(betas, orders, errors, cmap="viridis"), label="log10(SSE)", pad=0.02)
    panel.set_title(
        f"{shorten_label(variable)}: error of the first regression (white: a logarithm's argument is negative)"
    )
    return figure


@use_plot_style
def plot_convergence(
    variable: str,
    betas: np.ndarray,
    orders: np.ndarray,
    results: tuple[np.ndarray, np.ndarray],
    outcomes: Sequence[str],
) -> Figure:
    """Return a figure of `results`: each guess's outcome and iteration count, both shaped (orders, betas)."""
    from matplotlib.colors import ListedColormap

    figure, (left, right) = _create_guess_panels(2, betas)
    colours = [COLOURS[2], COLOURS[4], COLOURS[1], GREY]
    codes = np.vectorize(list(outcomes).index)(results[0])
    left.pcolormesh(betas, orders, codes, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5)
    left.set_title(f"{shorten_label(variable)}: outcome")
    mesh = right.pcolormesh(betas, orders, np.log10(np.maximum(results[1], 1)), cmap="viridis")
    figure.colorbar(mesh, pad=0.02, fraction=0.12)
    right.set_title("log10(iterations)")
    add_legend(figure, list(zip(outcomes, colours, strict=True)))
    return figure


def _create_guess_panels(count: int, betas: np.ndarray) -> tuple[Figure, list[Axes]]:
    figure, axes = create_panels(count, height=4.0, header=0.25)
    for panel in axes:
        panel.set_xscale("log")
        panel.set_xlim(betas.min(), betas.max())
        set_log_ticks(panel.xaxis, betas.min(), betas.max())
        label_axes(panel, "first guess of beta", "first guess of each h")
    return figure, axes


def build_sections(details: Mapping[str, Any]) -> Iterator[Section]:
    """Yield the report section of the power laws in a fit's `details`."""
    if system := details.get("s_system"):
        names, effects = [*system["variables"], *system["independent"]], np.subtract(system["g"], system["h"])
        yield Section("The fitted power laws", NETWORK_CAPTION, plot_network(names, effects))
