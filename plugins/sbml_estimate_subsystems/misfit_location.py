"""Locate the cause of a poor fit of the whole model.

With every measured state relaxed toward its smoothed series, an error does not travel downstream. After a refit, the
states that still deviate from their series by more than its uncertainty are those whose equations are in error.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from sbml_estimate.estimation.protocol import Run, Task
from sbml_estimate.plugin_api.decomposition import LOSS_SCALE
from sbml_estimate.plugin_api.utilities import SimulationError
from sbml_estimate_subsystems.simultaneous_fit import StageObjectives, StartSpec, descend_stages
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

MIN_RELATIVE_SD = 0.3
"""The smallest uncertainty of a smoothed series, in noise SDs. A Gaussian process understates it for a flat series."""


def compute_deviations(run: Run, factory: SubproblemFactory, x: np.ndarray) -> np.ndarray | None:
    """Return each subsystem's largest RMS deviation from a smoothed series, in units of that series' uncertainty.

    Returns None if the run is cancelled or the simulation fails.
    """
    if run.stop.is_set():
        return None
    objectives, data = StageObjectives(factory, run.objective.engine), factory.problem.measurements
    (residuals,) = run.map("misfit locations", partial(_refit_relaxed_model, objectives), [x])
    if residuals is None or run.stop.is_set():
        return None
    differences = np.zeros(len(data))
    differences[data.censoring == 0] = residuals
    differences += (data.value - factory.smoothed.compute_smoothed_values()) / objectives.sd
    observed, expected = np.zeros((2, len(factory.problem.observables)))
    for key, process in factory.smoothed.processes.items():
        rows = factory.decomposition.data_index.time_series[key].smoothable_rows
        rows = rows[data.censoring[rows] == 0]
        observed[key[1]] += np.sum(differences[rows] ** 2)
        expected[key[1]] += np.sum(np.maximum(process.sd(data.time[rows]) / objectives.sd[rows], MIN_RELATIVE_SD) ** 2)
    ratios = np.sqrt(observed / np.maximum(expected, 1e-300))
    return np.array([max(ratios[s.observable] for s in item.spec.time_series) for item in factory.subsystems])


def _refit_relaxed_model(objectives: StageObjectives, task: Task, x: np.ndarray) -> np.ndarray | None:
    """Return prediction minus data, in SDs, for each uncensored row."""
    fit = descend_stages(objectives, task, StartSpec(("coupled", "coupled"), x, is_exact=True)).candidate
    try:
        return LOSS_SCALE * np.sinh(objectives.get_objective("coupled").predict(fit.x, tolerance=1e-4).mean)
    except SimulationError:
        return None
