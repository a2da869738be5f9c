"""The class of all figures. Import this module where it is used, since Matplotlib loads slowly."""

from __future__ import annotations

import io

from matplotlib.figure import Figure


class DisplayableFigure(Figure):
    """A `Figure` that a notebook displays even if pyplot's inline backend was never activated."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=150, facecolor="white")
        return buffer.getvalue(), {"width": round(96 * self.get_figwidth())}  # CSS has 96 pixels per inch.
