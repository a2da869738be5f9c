"""The figure of a fit's residuals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.report.style import (
    COLOURS,
    GREY,
    create_panels,
    label_axes,
    set_tick_labels,
    shorten_label,
    use_plot_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@use_plot_style
def draw_residuals(
    residuals: np.ndarray,
    label: str,
    x: np.ndarray,
    x_label: str,
    censoring: np.ndarray,
    observables: np.ndarray,
    names: Sequence[str],
) -> Figure:
    """Draw `residuals` over `x` and by observable, and their distribution beside the normal one.

    `observables` holds each row's index into `names`.
    """
    figure, (by_time, by_observable, histogram) = create_panels(3, 3, 2.4)
    _draw_points(by_time, x, residuals, censoring)
    label_axes(by_time, x_label, label)
    jitter = np.random.default_rng(1).uniform(-0.25, 0.25, len(residuals))
    _draw_points(by_observable, observables + 1 + jitter, residuals, censoring)
    if len(names) <= 6:
        labels = [shorten_label(name, 42 // len(names)) for name in names]
        set_tick_labels(by_observable.xaxis, dict(enumerate(labels, 1)))
        by_observable.update_datalim([(1, 0), (len(names), 0)])
    else:
        by_observable.locator_params(axis="x", integer=True)
    label_axes(by_observable, "observable")
    limit = max(3.5, float(np.abs(residuals).max()))
    heights, edges = np.histogram(
        residuals, int(np.clip(2 * len(residuals) ** 0.5, 9, 80)), (-limit, limit), density=True
    )
    histogram.stairs(heights, edges, fill=True, color=COLOURS[0], alpha=0.6)
    grid = np.linspace(-4, 4, 81)
    histogram.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="#333333", linewidth=1)
    label_axes(histogram, label, "density")
    return figure


def _draw_points(panel: Axes, x: np.ndarray, residuals: np.ndarray, censoring: np.ndarray) -> None:
    style: dict[str, Any] = {"markersize": 3.5, "alpha": 0.65} if len(x) < 2000 else {"markersize": 2, "alpha": 0.25}
    panel.plot(x[censoring == 0], residuals[censoring == 0], "o", color=COLOURS[0], markeredgewidth=0, **style)
    for side, marker in ((-1, "v"), (1, "^")):
        if (rows := censoring == side).any():
            panel.plot(
                x[rows], residuals[rows], marker, color=COLOURS[1], fillstyle="none", markeredgewidth=0.7, **style
            )
    panel.axhspan(-2, 2, color=GREY, alpha=0.13, linewidth=0, zorder=0)
