"""Simulate arbitrary formulas at arbitrary times, without data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import symengine

from sbml_estimate.model.experiment import Action, Experiment, Period
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.prediction_grid import SeriesSpec, build_grid_problem, build_grid_rows
from sbml_estimate.problem.problem import Observable, Problem

_TOLERANCE = 1e-10


def simulate_curves(
    problem: Problem,
    values: Mapping[str, float],
    formulas: Sequence[Expr],
    times: Sequence[float] | np.ndarray,
    experiments: Sequence[Experiment] | None = None,
    engine: str = "roadrunner",
    tolerance: float = _TOLERANCE,
) -> np.ndarray:
    """Return `formulas` at the linear `values`, shaped (experiments, times, formulas). Raises SimulationError."""
    experiments = tuple(problem.experiments if experiments is None else experiments)
    observables = tuple(Observable(f"curve {k}", formula, symengine.S.One) for k, formula in enumerate(formulas))
    grid = np.array(times, float)
    series = [SeriesSpec(i, k, grid) for i in range(len(experiments)) for k in range(len(formulas))]
    gridded = build_grid_problem(dataclasses.replace(problem, experiments=experiments, observables=observables), series)
    fixed = dict(problem.fixed)
    for p in problem.parameters:
        fixed |= dict.fromkeys([p.id, p.target or p.id], values.get(p.id, p.value))
    objective = Objective(dataclasses.replace(gridded, parameters=(), fixed=fixed | dict(values)), engine)
    mean = objective.predict(np.zeros(0), tolerance=tolerance).reported
    return mean.reshape(len(experiments), len(formulas), len(times)).transpose(0, 2, 1)


def simulate(
    model: OdeModel,
    times: Sequence[float] | np.ndarray,
    values: Mapping[str, float | Expr],
    formulas: Sequence[Expr],
    engine: str = "roadrunner",
    actions: tuple[Action, ...] = (),
) -> np.ndarray:
    """Return `formulas`, shaped (times, formulas). `values` replaces initial values by numbers or formulas."""
    changes = {
        id_: v if isinstance(v, symengine.Basic) else symengine.RealDouble(float(v)) for id_, v in values.items()
    }
    experiment = Experiment(model.id, (Period(model.initial_time, changes),), actions=actions)
    problem = Problem(model, (experiment,), (), build_grid_rows([]), ())
    return simulate_curves(problem, {}, formulas, times, engine=engine)[0]
