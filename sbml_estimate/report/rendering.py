"""Rendering of the report's plots, in worker processes that have imported Matplotlib during the fit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from sbml_estimate.process_pool import ProcessPool, WorkerTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Callable[[], "Figure"]
"""A function of `report.drawing` with its arguments, which can be pickled."""

_PROCESS_COUNT = 2

_current_pool: ContextVar[ProcessPool | None] = ContextVar("plot_pool", default=None)
_has_started_pool = False


@contextmanager
def use_plot_workers(core_count: int) -> Iterator[None]:
    """Render the plots of this context in worker processes, if there is a second core and Matplotlib is not imported.

    Only the first report has workers. A program that writes many imports Matplotlib once, for the second.
    """
    global _has_started_pool
    if core_count == 1 or _has_started_pool or "matplotlib" in sys.modules:
        yield
        return
    _has_started_pool = True
    with closing(ProcessPool(_PROCESS_COUNT, _initialize_worker)) as pool:
        token = _current_pool.set(pool)
        try:
            yield
        finally:
            _current_pool.reset(token)


def preload_renderer() -> None:
    """Load Matplotlib and its fonts now, unless worker processes will render the plots."""
    if _current_pool.get() is None:
        _render_sample_plot()


def submit_plot(plot: Plot) -> WorkerTask[bytes]:
    """Return the task that renders `plot` as PNG bytes."""
    return WorkerTask(partial(render_plot, plot), _current_pool.get())


def render_plot(plot: Plot) -> bytes:
    """Return `plot` as PNG bytes."""
    from sbml_estimate.report.drawing.ticks import replace_axis_artists
    from sbml_estimate.report.style import render_png, use_plot_style

    figure = plot()
    use_plot_style(replace_axis_artists)(figure)
    return render_png(figure)


def _initialize_worker() -> None:
    """Load Matplotlib in a process that only renders plots."""
    from matplotlib import artist

    # A third of Matplotlib's import builds docstrings that list each artist's properties, and the 3-D projection.
    artist.ArtistInspector.pprint_setters = lambda *_, **__: []  # type: ignore[method-assign, assignment]
    artist.Artist._update_set_signature_and_docstring = lambda: None  # type: ignore[attr-defined]
    sys.modules["mpl_toolkits.mplot3d"] = None  # type: ignore[assignment]
    _render_sample_plot()


def _render_sample_plot() -> None:
    """Load the modules and fonts that plots need."""
    import numpy as np

    from sbml_estimate.report.drawing import dependencies, fit, residuals  # noqa: F401
    from sbml_estimate.report.drawing.estimates import draw_starts

    render_plot(partial(draw_starts, np.arange(2.0), 2, 1.0))
