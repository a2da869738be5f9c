"""Draw the pictures of docs/subsystems.md into docs/images.

python benchmarks/subsystems_pictures.py [cascade] [dream6]

The comparison on DREAM6 takes COPASI a minute, unless its run is kept in benchmarks/results.
"""

import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from subsystem_cases import PROTEINS, SYNTHETIC, Case
from subsystems_annealing import SECONDS, WEIGHTS, run_annealing

import sbml_estimate as se
from sbml_estimate.report.style import (
    COLOURS,
    GREY,
    add_legend,
    create_panels,
    label_axes,
    render_png,
    set_log_ticks,
    use_plot_style,
)

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
CORPUS_SEED = 1
PUBLISHED = {"variant": "published", "refine": False}


def save_figures(name: str, *figures: Figure) -> None:
    """Save one image of the figures, from top to bottom, in few colours to keep the file small."""
    rows = [np.asarray(Image.open(io.BytesIO(render_png(figure, dpi=90))).convert("RGB")) for figure in figures]
    image = Image.fromarray(np.concatenate(rows)).quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(IMAGES / f"subsystems-{name}.png", optimize=True)


def fit_subsystems(problem: se.Problem, options: Mapping[str, object]) -> se.Result:
    return se.fit(problem, "subsystems", options, workers=1, progress=False)


@use_plot_style
def plot_smoothing(case: Case, species: Sequence[str], sd: float) -> Figure:
    """Return the Gaussian processes of the true curves plus noise, with those curves dashed."""
    model, times = se.load_model(case.directory / "model.xml"), pd.read_csv(case.directory / "data.csv")["time"]
    data = model.simulate(times, case.truth, species)
    data[species] += sd * np.random.default_rng(0).standard_normal(data[species].shape)
    figure = se.graph(se.Problem(model, data)).plot_inputs()
    exact = model.simulate(np.linspace(0, times.max(), 400), case.truth, species)
    for panel in figure.axes:
        name = panel.get_title("left")
        panel.plot(exact["time"], exact[name], "--", color=COLOURS[1], linewidth=0.9)
        panel.set_title(f"{name}, SD {sd:g}")
    return figure


@use_plot_style
def plot_intervals(truth: Mapping[str, float], methods: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Return each method's low end, centre and high end for each parameter."""
    figure, axes = create_panels(len(truth), 3, 1.6, left=0.3, header=0.3)
    for panel, (name, value) in zip(axes, truth.items(), strict=True):
        panel.axvline(value, color=GREY, linestyle=":")
        for row, (result, color) in enumerate(zip(methods.values(), COLOURS, strict=False)):
            panel.plot(result[name], [-row] * 3, "o-", markevery=[1], color=color)
        panel.set(title=name, yticks=[], ylim=(0.5 - len(methods), 0.5))
        panel.spines["left"].set_visible(False)
    add_legend(figure, list(zip(methods, COLOURS, strict=False)), 40)
    return figure


@use_plot_style
def plot_errors(truth: Mapping[str, float], methods: Mapping[str, Mapping[str, float]]) -> Figure:
    """Return each method's estimates against the truth."""
    figure, axes = create_panels(len(methods), 3, 3.3)
    limits = (5e-4, 200)
    for panel, (method, result), color in zip(axes, methods.items(), COLOURS, strict=False):
        true, estimated = np.array([(value, result[name]) for name, value in truth.items()]).T
        panel.plot(limits, limits, ":", color=GREY)
        panel.plot(true, estimated, "o", color=color, markersize=4, alpha=0.7)
        panel.set(xscale="log", yscale="log", xlim=limits, ylim=limits, title=method)
        error = np.median(abs(estimated / true - 1))
        panel.text(0.04, 0.93, f"median error {error:.2f}", transform=panel.transAxes)
        for axis in (panel.xaxis, panel.yaxis):
            set_log_ticks(axis, *limits)
        label_axes(panel, "true value", "estimate")
    return figure


def draw_cascade() -> None:
    case = Case(SYNTHETIC / "cascade5")
    problem = case.table()
    save_figures(
        "cascade-smoothing", *(plot_smoothing(case, list(problem.model.species), sd) for sd in (0.01, 0.03, 0.1))
    )
    save_figures("cascade-graph", se.graph(problem).plot())
    published, sampled = fit_subsystems(problem, PUBLISHED), fit_subsystems(problem, {"variant": "sampled"})
    save_figures("cascade-densities", se.graph(sampled).plot_posteriors(list(case.truth)))
    methods = {
        label: {
            name: (entry["low"], entry["estimate"], entry["high"]) for name, entry in result.details["combined"].items()
        }
        for label, result in {"subsystems, published": published, "subsystems, sampled": sampled}.items()
    }
    whole_model = se.sample(sampled, workers=1, progress=False).posterior
    methods["whole-model MCMC"] = {name: np.quantile(whole_model[name], [0.025, 0.5, 0.975]) for name in case.truth}
    save_figures("cascade-comparison", plot_intervals(case.truth, methods))


def draw_dream6() -> None:
    case = Case(SYNTHETIC / "dream6")
    save_figures(
        "dream6-smoothing", *(plot_smoothing(case, ["p1", "p2", "p4", "p6", "p7"], sd) for sd in (0.1, 0.5, 2))
    )
    save_figures("dream6-graph", se.graph(case.table(PROTEINS)).plot())
    result = fit_subsystems(case.table(), {"variant": "published"})
    plotted = [
        name
        for entry in result.details["subsystems"]
        if entry["name"] in ("pp4_mrna", "p4")
        for name in entry["parameters"]
    ]
    save_figures("dream6-densities", se.graph(result).plot_posteriors(plotted))
    methods = {
        "Subsystems, published": result.details["rounds"][-1]["estimates"],
        "Subsystems, then joint refinement": result.estimates,
        f"COPASI's annealing, {SECONDS} s": run_annealing(WEIGHTS[0], CORPUS_SEED)["runs"][0]["estimates"],
    }
    save_figures("dream6-comparison", plot_errors(case.truth, methods))


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for part in sys.argv[1:] or ("cascade", "dream6"):
        {"cascade": draw_cascade, "dream6": draw_dream6}[part]()
