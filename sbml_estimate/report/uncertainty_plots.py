"""Profiles, posterior densities and prediction bands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.report.estimate_plots import get_named_parameters, is_logarithmic
from sbml_estimate.report.style import (
    COLOURS,
    GREY,
    add_legend,
    create_panels,
    label_axes,
    set_log_ticks,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sbml_estimate.analysis.profile.profiles import Profiles
    from sbml_estimate.problem.parameter import Parameter
    from sbml_estimate.problem.problem import Problem

MAX_PANELS = 50


@use_plot_style
def plot_profiles(problem: Problem, profiles: Profiles, names: Sequence[str] | None = None) -> Figure:
    """Plot the objective increase along each profile, with the dashed threshold that defines the interval."""
    parameters = get_named_parameters(problem, list(profiles.curves)[:MAX_PANELS] if names is None else names)
    figure, axes = _create_parameter_panels(parameters)
    for panel, parameter in zip(axes, parameters, strict=True):
        if (curve := profiles.curves.get(parameter.id)) is None:
            raise InputError(f"'{parameter.id}' has not been profiled. Name it in profile's `parameters`.")
        colour = COLOURS[0] if set(curve.endings) == {"closed"} else COLOURS[1]
        # The increase is nearly quadratic, so its signed square root is interpolated linearly.
        signed_roots = np.sign(curve.values - curve.estimate) * np.sqrt(np.maximum(curve.rises, 0))
        steps, knots = np.linspace(0, len(signed_roots) - 1, 8 * len(signed_roots) - 7), np.arange(len(signed_roots))
        panel.plot(np.interp(steps, knots, curve.values), np.interp(steps, knots, signed_roots) ** 2, color=colour)
        panel.plot(curve.estimate, 0, "o", color=colour, markersize=4)
        panel.axhline(profiles.threshold, color=GREY, linestyle="--", linewidth=0.9)
        panel.set_ylim(-0.08 * profiles.threshold, 1.25 * profiles.threshold)
        visible_indices = np.flatnonzero(curve.rises <= 1.3 * profiles.threshold)
        _set_value_axis(panel, parameter, curve.values[visible_indices[0]], curve.values[visible_indices[-1]])
    label_axes(axes[0], y="objective increase")
    return figure


@use_plot_style
def plot_posterior(
    problem: Problem, estimates: Mapping[str, float], draws: np.ndarray, names: Sequence[str] | None = None
) -> Figure:
    """Plot the marginal densities of `draws`, shaped (chains, draws, estimates), with a line for each chain."""
    parameters = get_named_parameters(problem, list(estimates)[:MAX_PANELS] if names is None else names)
    figure, axes = _create_parameter_panels(parameters)
    for panel, parameter in zip(axes, parameters, strict=True):
        chains = draws[..., list(estimates).index(parameter.id)]
        is_log = is_logarithmic(parameter)
        scaled = np.log(chains) if is_log else chains
        counts, edges = np.histogram(scaled, 28, tuple(np.quantile(scaled, [0.001, 0.999])))
        values = np.exp(edges) if is_log else edges
        panel.stairs(counts / len(chains), values, fill=True, color=COLOURS[0], alpha=0.35)
        for chain in scaled[:8]:
            bin_centres = (values[1:] + values[:-1]) / 2
            panel.plot(bin_centres, np.histogram(chain, edges)[0], color=COLOURS[0], linewidth=0.6)
        estimate = estimates[parameter.id]
        panel.axvline(estimate, color="#333333", linestyle="--", linewidth=0.9)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
        _set_value_axis(panel, parameter, min(values[0], estimate), max(values[-1], estimate))
    return figure


@use_plot_style
def plot_bands(bands: pd.DataFrame) -> Figure:
    """Plot the table that `predict` returns: a panel per quantity, with a curve and its band for each experiment."""
    quantities = list(bands.groupby("quantity", sort=False))[:MAX_PANELS]
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(bands["experiment"].unique())}
    has_legend = 1 < len(colours) <= len(COLOURS)
    figure, axes = create_panels(len(quantities), 3, 2.4, header=0.3 * has_legend)
    for panel, (quantity, table) in zip(axes, quantities, strict=True):
        draw = _draw_band_curves if table["time"].nunique() > 1 else _draw_band_intervals
        draw(panel, table, colours)
        panel.set_title(shorten_label(str(quantity)))
    if has_legend:
        add_legend(figure, [(str(name), colour) for name, colour in colours.items()])
    return figure


def _draw_band_curves(panel: Axes, table: pd.DataFrame, colours: Mapping[str, str]) -> None:
    """Draw each experiment over time. A lone time is a point with a bar, as is the steady state, at the right edge."""
    for experiment, all_rows in table.sort_values("time").groupby("experiment", sort=False):
        colour, rows = colours[experiment], all_rows[all_rows["time"] < np.inf]
        panel.fill_between(rows["time"], rows["low"], rows["high"], color=colour, alpha=0.25, linewidth=0)
        panel.plot(rows["time"], rows["value"], color=colour, linewidth=1.3)
        if len(rows) == 1:
            _draw_interval(panel, rows["time"].iloc[0], rows.iloc[0], color=colour)
        if len(rows) < len(all_rows):
            edge = {"transform": panel.get_yaxis_transform(), "clip_on": False}
            _draw_interval(panel, 1.0, all_rows.iloc[-1], color=colour, **edge)
    label_axes(panel, "time (at the right edge: steady state)" if table["time"].max() == np.inf else "time")


def _draw_band_intervals(panel: Axes, table: pd.DataFrame, colours: Mapping[str, str]) -> None:
    """Draw the experiments side by side, for a quantity that has one time."""
    for index, (_, row) in enumerate(table.iterrows()):
        _draw_interval(panel, index, row, color=colours[row["experiment"]])
    labels = [shorten_label(str(name), 14) for name in table["experiment"]]
    panel.set_xticks(range(len(table)), labels, rotation=90 if len(table) > 4 else 0)
    panel.set_xlim(-0.5, len(table) - 0.5)
    time = table["time"].iloc[0]
    label_axes(panel, "steady state" if time == np.inf else f"time {time:g}")


def _draw_interval(panel: Axes, x: float, row: pd.Series, **style: Any) -> None:
    panel.plot([x, x], [row["low"], row["high"]], linewidth=1.3, **style)
    panel.plot(x, row["value"], "o", markersize=4, **style)


def _create_parameter_panels(parameters: Sequence[Parameter]) -> tuple[Figure, list[Axes]]:
    is_compact = len(parameters) > 12
    figure, axes = create_panels(
        len(parameters), 5 if is_compact else 3 if len(parameters) in (5, 6, 9) else 4, 1.8 - 0.3 * is_compact
    )
    for panel, parameter in zip(axes, parameters, strict=True):
        panel.set_title(shorten_label(parameter.id, 18 if is_compact else 24))
    return figure, axes


def _set_value_axis(panel: Axes, parameter: Parameter, low: float, high: float) -> None:
    if low == high:
        return
    if is_logarithmic(parameter):
        margin = (high / low) ** 0.04
        panel.set(xlim=(low / margin, high * margin), xscale="log")
        set_log_ticks(panel.xaxis, low, high, 3)
    else:
        panel.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low))
        panel.locator_params(axis="x", nbins=3, min_n_ticks=2)
