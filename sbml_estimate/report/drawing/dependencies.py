"""The species-dependency graph, with the subsystems that the data cut it into."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.report.style import COLOURS, FOREGROUND, GREY, create_figure, shorten_label, use_plot_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_NODES = 40
"""A larger graph is drawn as a matrix, because its arrows could not be followed."""
LAYOUT_STARTS, LAYOUT_STEPS = 6, 100

Edge = tuple[str, str]
"""(source, target): the rate of the target state depends on the source."""


@use_plot_style
def draw_dependencies(
    dependencies: Mapping[str, Sequence[str]], groups: Sequence[Sequence[str]] = (), measured: Collection[str] = ()
) -> Figure:
    """Plot the graph of `dependencies`. Each of `groups` is a subsystem, and the data determine `measured`."""
    group_index = {state: i for i, group in reversed(list(enumerate(groups))) for state in group}
    states = sorted(dependencies, key=lambda state: group_index.get(state, len(groups)))
    edges = [(other, state) for state in states for other in dependencies[state] if other != state]
    internal_edges = {
        (other, state)
        for group in map(set, groups)
        for state in group
        for other in group.intersection(dependencies[state])
    }
    cut_edges = {edge for edge in edges if groups and edge not in internal_edges and edge[0] in measured}
    colours = {state: COLOURS[group_index[state] % len(COLOURS)] if state in group_index else GREY for state in states}
    is_small = len(states) <= MAX_NODES
    figure = create_figure(float(np.clip(1.6 * len(states) ** 0.5 - 0.6, 2.5, 7.5)))
    if is_small:
        _draw_network(
            figure.add_axes((0.01, 0.07, 0.98, 0.92)), edges, cut_edges, colours, measured if groups else states
        )
    else:
        _draw_matrix(figure.add_axes((0.16, 0.11, 0.66, 0.87)), edges, cut_edges, colours)
    if groups:
        legend = (
            "Coloured by subsystem. Filled: measured. An arrow points to the dependent species; dashed: cut."
            if is_small
            else "Coloured: within a subsystem. Grey: cut, so that smoothed data replace the species."
        )
        if len(groups) > len(COLOURS):
            legend += " Colours repeat."
        figure.text(0.5, 0.02, legend, ha="center", color="#555555")
    return figure


def _compute_layout(
    states: Sequence[str], edges: Sequence[Edge], cut_edges: Collection[Edge]
) -> dict[str, tuple[float, float]]:
    """Return node coordinates in the unit square that approximate graph distances, with the principal axis along x."""
    indices = {state: i for i, state in enumerate(states)}
    distances = np.where(np.eye(len(states)), 0.0, np.inf)
    for edge in edges:
        ends = [indices[state] for state in edge]
        distances[ends, ends[::-1]] = 1.3 if edge in cut_edges else 1.0
    for index in range(len(states)):  # Floyd-Warshall. Importing SciPy's would take longer than the plot.
        distances = np.minimum(distances, distances[:, [index]] + distances[index])
    points = _minimize_stress(np.minimum(distances, distances[np.isfinite(distances)].max() + 1))
    points = points @ np.linalg.svd(points)[2].T
    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 0.3)
    return {state: (x, y) for state, (x, y) in zip(states, points.tolist(), strict=True)}


def _minimize_stress(distances: np.ndarray) -> np.ndarray:
    """Return centred 2-D points by stress majorisation (Gansner et al. 2004), the best of `LAYOUT_STARTS` starts."""
    weights = np.divide(1.0, distances**2, out=np.zeros_like(distances), where=distances > 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    points = np.random.default_rng(0).standard_normal((LAYOUT_STARTS, len(distances), 2))
    for _ in range(LAYOUT_STEPS):
        offsets = points[:, :, None] - points[:, None]
        lengths = np.maximum(np.hypot(offsets[..., 0], offsets[..., 1]), 1e-9)
        points = inverse_laplacian @ np.einsum("lij,lijk->lik", weights * distances / lengths, offsets)
    return points[(weights * (lengths - distances) ** 2).sum(axis=(1, 2)).argmin()]


class _LabelBounds:
    """Clips arrows to a label's rectangle. The rounded patch would rebuild its path for each of the many hit tests."""

    def __init__(self, patch: Any) -> None:
        self._patch = patch

    def contains(self, point: Any) -> tuple[bool, None]:
        x, y = self._patch.get_transform().inverted().transform((point.x, point.y))
        margin = self._patch.get_boxstyle().pad * self._patch.get_mutation_scale()
        return self._patch.get_bbox().padded(margin).contains(x, y), None


def _draw_network(
    panel: Axes, edges: Sequence[Edge], cut_edges: Collection[Edge], colours: Mapping[str, str], filled: Collection[str]
) -> None:
    from matplotlib.patches import FancyArrowPatch

    panel.set(xlim=(-0.12, 1.12), ylim=(-0.1, 1.1))
    panel.set_axis_off()
    xy, edge_set = _compute_layout(list(colours), edges, cut_edges) if colours else {}, set(edges)
    boxes: dict[str, Any] = {}
    for state, colour in colours.items():
        face, fg = (colour, "white") if state in filled else ("white", FOREGROUND)
        box = {"boxstyle": "round,pad=0.35", "facecolor": face, "edgecolor": colour, "linewidth": 1.6}
        label = panel.text(*xy[state], shorten_label(state, 22), ha="center", va="center", color=fg, bbox=box, zorder=1)
        boxes[state] = _LabelBounds(label.get_bbox_patch())
    for source, target in edges:
        is_cut = (source, target) in cut_edges
        # Arrows come after the labels, whose boxes have a size only once they are drawn.
        arrow = FancyArrowPatch(
            xy[source],
            xy[target],
            patchA=boxes[source],
            patchB=boxes[target],
            arrowstyle="-|>",
            mutation_scale=11,
            connectionstyle=f"arc3,rad={0.1 if (target, source) in edge_set else 0.0}",
            color=GREY if is_cut else FOREGROUND,
            linestyle=(0, (4, 2)) if is_cut else "-",
            zorder=2,
        )
        panel.add_artist(arrow)


def _draw_matrix(panel: Axes, edges: Sequence[Edge], cut_edges: Collection[Edge], colours: Mapping[str, str]) -> None:
    indices = {state: i for i, state in enumerate(colours)}
    cells = [*edges, *((state, state) for state in colours)]
    panel.scatter(
        [indices[source] for source, _ in cells],
        [indices[target] for _, target in cells],
        c=[GREY if cell in cut_edges else colours[cell[1]] for cell in cells],
        s=max(450 / len(indices), 1.5) ** 2,
        marker="s",
        linewidths=0,
    )
    tick_states = list(colours)[:: -(-len(colours) // 25)]
    ticks, labels = [indices[state] for state in tick_states], [shorten_label(state, 16) for state in tick_states]
    panel.set(xlim=(-1, len(indices)), ylim=(len(indices), -1), xticks=[], xlabel="depends on these, in the same order")
    panel.set_yticks(ticks, labels)
