"""Faster rendering of ticks. Matplotlib builds five artists for each tick, which takes a third of a plot's time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from matplotlib.artist import Artist

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure


class _SingleTickAxis(Artist):
    """Draws an axis's label, and its first tick at each of the major locations."""

    def __init__(self, axis: Axis, locations: Any, labels: list[str]) -> None:
        super().__init__()
        self._axis, self._locations, self._labels = axis, locations, labels
        self.set_zorder(axis.get_zorder())

    def draw(self, renderer: Any) -> None:
        (tick,), (low, high) = self._axis.get_major_ticks(1), sorted(self._axis.get_view_interval())
        for location, label in zip(self._locations, self._labels, strict=True):
            if low <= location <= high or abs(location - min(max(location, low), high)) <= 1e-10 * abs(location):
                tick.update_position(location)
                tick.label1.set_text(label)
                tick.draw(renderer)
        self._axis.label.draw(renderer)


def replace_axis_artists(figure: Figure) -> None:
    """Replace the axes of a finished `figure` whose ticks have one style, where the image stays the same."""
    for panel in figure.axes:
        for axis in (panel.xaxis, panel.yaxis) if panel.axison else ():
            formatter, locations = axis.get_major_formatter(), axis.get_majorticklocs()
            labels = formatter.format_ticks(list(locations))
            # An offset text or an automatically positioned label depends on the extents of all ticks.
            has_fixed_label = not (axis.label.get_text() and getattr(axis, "_autolabelpos", True))
            if has_fixed_label and not formatter.get_offset() and not len(axis.get_minorticklocs()):
                axis.set_visible(False)
                panel.add_artist(_SingleTickAxis(axis, locations, labels))
