"""The comparison as a picture: a row for each problem, and a mark for each tool."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from comparison import metrics
from comparison.measurements import OURS, SEARCHERS
from comparison.metrics import Time

_STYLES = {
    OURS: ("o", "#0072b2"),
    "AMICI forward": ("s", "#d55e00"),
    "AMICI adjoint": ("D", "#e69f00"),
    **dict(
        zip(SEARCHERS.values(), [("s", "#d55e00"), ("^", "#009e73"), ("D", "#e69f00"), ("v", "#cc79a7")], strict=True)
    ),
}


def draw_comparison(path: Path) -> None:
    costs: dict[str, dict[str, Time]] = {}
    for method in ("forward", "adjoint"):
        for cost in metrics.read_costs(method):
            row = costs.setdefault(cost.problem, {OURS: Time(cost.ours["ms"])})
            row[f"AMICI {method}"] = metrics.get_step_time(cost.matched)
    races = {
        race.problem: {SEARCHERS.get(tool, tool): time for tool, time in race.times.items()}
        for race in metrics.read_races()
    }
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_panel(left, costs, "Value and gradient at equal accuracy", "milliseconds")
    _draw_panel(right, races, "Random starts to the best known fit", "CPU seconds")
    figure.supxlabel("A hollow mark is a lower bound: the tool was stopped there.", fontsize="medium")
    figure.savefig(path, dpi=100)


def _draw_panel(axes: Axes, rows: dict[str, dict[str, Time]], title: str, unit: str) -> None:
    order = sorted(rows, key=lambda problem: -min(time.value for time in rows[problem].values()))
    tools = [tool for tool in _STYLES if any(tool in row for row in rows.values())]
    for height, problem in enumerate(order):
        for tool, time in rows[problem].items():
            marker, color = _STYLES[tool]
            # Marks at a common cap would hide each other.
            shift = 0.09 * (tools.index(tool) - len(tools) / 2) * (tool != OURS)
            axes.plot(time.value, height - shift, marker, color=color, fillstyle="none" if time.at_least else "full")
    axes.set(title=title, xlabel=unit, yticks=range(len(order)), yticklabels=order)
    axes.grid(color="0.92")
    if tools:
        axes.set(xscale="log", ylim=(-0.6, len(order) - 0.4))
        marks = [Line2D([], [], marker=_STYLES[tool][0], color=_STYLES[tool][1], linestyle="") for tool in tools]
        axes.legend(marks, tools, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=3, fontsize="small")
