"""The report's plots are the same whichever process draws them, and with either way of drawing ticks."""

import pickle
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from sbml_estimate.process_pool import ProcessPool
from sbml_estimate.report import estimate_plots, fit_plots, residual_plots
from sbml_estimate.report.drawing.dependencies import draw_dependencies
from sbml_estimate.report.drawing.estimates import draw_starts
from sbml_estimate.report.rendering import _initialize_worker, render_plot
from sbml_estimate.report.style import render_png
from uncertain_cases import fit_line


@pytest.fixture(scope="module")
def plots():
    result = fit_line()[0].core
    return [
        fit_plots.build_fit_plot(result),
        residual_plots.build_residuals_plot(result),
        estimate_plots.build_estimates_plot(result.problem, result.estimates, result.summary),
        partial(draw_starts, np.array([0.0, 1.0, 1e6]), 5, 0.1),
        partial(draw_dependencies, {"A": ["B"], "B": []}),
    ]


def test_a_worker_renders_what_matplotlib_renders_here(plots):
    with closing(ProcessPool(1, _initialize_worker)) as pool:
        futures = [pool.submit(partial(render_plot, plot)) for plot in plots]
        assert [future.result() for future in futures] == [render_png(plot()) for plot in plots]


def test_a_worker_needs_no_model_library(plots):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(plots)).decode()
    assert not {"libsbml", "numba", "scipy", "symengine"} & set(output.split())
