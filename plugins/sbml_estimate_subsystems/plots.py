"""Plots of a fit by subsystems: the smoothing, the posteriors and the rounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.report.sections import Section
from sbml_estimate.report.style import (
    COLOURS,
    FOREGROUND,
    GREY,
    create_panels,
    label_axes,
    set_log_ticks,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sbml_estimate.plugin_api.decomposition import SmoothedData
    from sbml_estimate.plugin_api.estimation import FitRecord
    from sbml_estimate.plugin_api.problem import Parameter, Problem

MAX_PANELS = 16
MAX_CURVES = 6


def build_sections(result: FitRecord) -> Iterator[Section]:
    """Yield the report sections that apply to `result`. One that was fitted as a whole has none."""
    marginals = group_marginals(result)
    if result.details.get("variant", "optimised") != "optimised" or any(len(m) > 1 for m in marginals.values()):
        caption = (
            "Each subsystem's posterior, and their combination. Posteriors that do not overlap point to a fault in "
            "the model. The intervals in the table of estimates come from the whole model."
        )
        yield Section("Posteriors by subsystem", caption, plot_posteriors(result))
    if len(result.details.get("rounds", ())) > 1:
        caption = "Each round takes the curves fitted in the one before as its inputs."
        yield Section("Rounds", caption, plot_rounds(result))


@use_plot_style
def plot_smoothing(problem: Problem, smoothed: SmoothedData) -> Figure:
    """Plot the data with the mean and 95% band of each Gaussian process, coloured by experiment."""
    by_observable = defaultdict(list)
    for (experiment, observable), process in smoothed.processes.items():
        by_observable[observable].append((experiment, process))
    selected, data = sorted(by_observable)[:MAX_PANELS], problem.measurements
    figure, axes = create_panels(
        len(selected), 5 if len(selected) % 5 in (0, 4) and len(selected) != 4 else 4, left=0.5
    )
    for panel, observable in zip(axes, selected, strict=True):
        for experiment, process in by_observable[observable][:MAX_CURVES]:
            colour = COLOURS[experiment % len(COLOURS)]
            times = np.union1d(np.linspace(process.times[0], process.times[-1], 200), process.times)
            mean, half_width = process.mean(times), 1.96 * process.sd(times)
            panel.fill_between(times, mean - half_width, mean + half_width, color=colour, alpha=0.2, linewidth=0)
            panel.plot(times, mean, color=colour, linewidth=1.2)
            rows = (data.experiment == experiment) & (data.observable == observable)
            panel.plot(data.time[rows], data.value[rows], ".", color=colour, markersize=3.5)
        panel.set_title(shorten_label(problem.observables[observable].id, 22))
        label_axes(panel, "time")
    return figure


@use_plot_style
def plot_posteriors(result: FitRecord, names: Sequence[str] = ()) -> Figure:
    """Plot each parameter's subsystem and combined densities. Conflicting and shared parameters come first."""
    marginals, details = group_marginals(result), result.details
    parameters = {parameter.id: parameter for parameter in result.problem.parameters}
    conflicts = {conflict["parameter"] for conflict in details["conflicts"]}
    ranked = sorted(
        (id_ for id_ in parameters if id_ in marginals), key=lambda id_: (id_ not in conflicts, len(marginals[id_]) < 2)
    )
    if details["variant"] == "optimised" and any(len(entries) > 1 for entries in marginals.values()):
        ranked = [id_ for id_ in ranked if len(marginals[id_]) > 1]
    selected = list(names or ranked[:MAX_PANELS])
    figure, axes = create_panels(len(selected), 3 if len(selected) in (5, 6, 9) else 4, left=0.3, header=0.3)
    for panel, id_ in zip(axes, selected, strict=True):
        curves = [
            (
                shorten_label(details["subsystems"][i]["name"], 16),
                COLOURS[i % len(COLOURS)],
                entry,
                f"subsystem {i + 1}",
            )
            for i, entry in marginals[id_][:MAX_CURVES]
        ]
        if len(curves) > 1 and id_ in details["combined"]:
            curves.append(("combined", FOREGROUND, details["combined"][id_], "combined"))
        _draw_densities(panel, parameters[id_], curves, result)
        panel.set_title(shorten_label(id_) + (": conflict" if id_ in conflicts else ""))
    figure.text(
        0.03, 1 - 0.2 / figure.get_figheight(), "Densities, scaled to a maximum of 1. Dotted: the final estimate."
    )
    return figure


def group_marginals(result: FitRecord) -> Mapping[str, list[tuple[int, Mapping[str, float]]]]:
    """Return (subsystem index, posterior summary) pairs by parameter id, without noise parameters."""
    noise, marginals = {p.id for p in result.problem.parameters if p.role == "noise"}, defaultdict(list)
    for index, subsystem in enumerate(result.details.get("subsystems", ())):
        for id_, entry in subsystem["parameters"].items():
            if id_ not in noise:
                marginals[id_].append((index, entry))
    return marginals


def _draw_densities(panel: Axes, parameter: Parameter, curves: Sequence[tuple[Any, ...]], result: FitRecord) -> None:
    """Draw `curves`: each is (label, colour, entry of `result.details`, key prefix in `result.arrays`)."""
    is_log = parameter.scale == "log"

    def transform(values: Any) -> np.ndarray:
        return np.log(np.abs(values)) if is_log else np.asarray(values, float)

    final = float(transform(result.estimates[parameter.id]))
    intervals = np.sort([transform([entry["low"], entry["high"]]) for _, _, entry, _ in curves])
    # Limit the axis range: a nearly flat posterior would compress the others to a line.
    max_width = 6 * np.ptp(intervals, axis=1).min()
    centres = [final, *(interval.mean() for interval in intervals if np.ptp(interval) < max_width)]
    low, high = max(intervals.min(), min(centres) - max_width), min(intervals.max(), max(centres) + max_width)
    margin = 0.3 * (high - low) + 1e-9
    bounds = np.sort(transform([parameter.lower, parameter.upper]))
    grid = np.linspace(max(min(low, final) - margin, bounds[0]), min(max(high, final) + margin, bounds[1]), 300)
    values = np.exp(grid) if is_log else grid
    for label, colour, entry, prefix in curves:
        draws = result.arrays.get(f"{prefix}/{parameter.id}")
        density = _compute_density(
            grid, transform(entry["estimate"]), entry["sd"], None if draws is None else transform(draws), bounds
        )
        panel.plot(values, density, color=colour, linewidth=2.0 if colour == FOREGROUND else 1.2, label=label)
    panel.axvline(np.exp(final) if is_log else final, color=GREY, linestyle=":", ymax=0.72)
    panel.set(xscale="log" if is_log else "linear", xlim=values[[0, -1]], ylim=(0, 1.4), yticks=[])
    if is_log:
        set_log_ticks(panel.xaxis, values[0], values[-1])
    panel.spines["left"].set_visible(False)
    panel.legend(
        loc="upper left", ncols=4, fontsize=7, handlelength=0.9, columnspacing=0.8, handletextpad=0.4, borderpad=0
    )
    label_axes(panel, "magnitude" if is_log and parameter.lower < 0 else "")


def _compute_density(
    grid: np.ndarray, peak: np.ndarray, sd: float, draws: np.ndarray | None, bounds: np.ndarray
) -> np.ndarray:
    """Return a normal density on `grid`, or a kernel estimate of `draws` reflected at `bounds`, with maximum 1."""
    if draws is None or np.ptp(draws) == 0:
        return np.exp(-0.5 * ((grid - peak) / max(sd, 1e-12)) ** 2)
    from scipy.stats import gaussian_kde

    kernel = gaussian_kde(draws)
    density = kernel(grid) + sum(kernel(2 * bound - grid) for bound in bounds if np.isfinite(bound))
    return density / max(density.max(), kernel(draws[::20]).max())


@use_plot_style
def plot_rounds(result: FitRecord) -> Figure:
    """Plot each round's objective, and each estimate's log ratio to the final one."""
    from matplotlib.ticker import MaxNLocator

    rounds = result.details["rounds"]
    numbers = np.arange(1, len(rounds) + 1)
    figure, (left, right) = create_panels(2, 2, 2.8, left=0.8)
    left.plot(numbers, [entry["objective"] for entry in rounds], "o-", color=COLOURS[0], label="subsystems' estimate")
    left.axhline(result.objective, color=GREY, linestyle=":", label="final")
    left.legend()
    left.set_title("Objective of the whole model")
    ids = [p.id for p in result.problem.parameters if p.scale == "log" and p.role != "noise"][:500]
    ratios = [[np.log10(entry["estimates"][id_] / result.estimates[id_]) for id_ in ids] for entry in rounds]
    right.plot(numbers, np.reshape(ratios, (len(rounds), -1)), ".-", color=COLOURS[0], alpha=0.4, linewidth=0.8)
    right.set_title("Ratio of each estimate to its final value")
    for panel, unit in ((left, ""), (right, "log10(ratio)")):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        label_axes(panel, "round", unit)
    return figure
