"""Trajectory functions of published models' states, against a dense simulation, finite differences and each engine.

python benchmarks/trajectory_functions.py CORPUS [PROBLEM ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import symengine
from scipy.integrate import simpson

import sbml_estimate as se
from sbml_estimate.problem.curves import simulate_curves
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.prediction_grid import SeriesSpec, build_grid_problem, get_start_time
from sbml_estimate.problem.problem import Observable

PROBLEMS = ["Boehm", "Elowitz", "Fujita", "Zheng", "Raia", "Brannmark"]
STATE_COUNT = 4


def build_formulas(state):
    high, low = (symengine.Function(name)(state) for name in ("max_over_time", "min_over_time"))
    return [
        high,
        low,
        symengine.Function("time_to")(state, 0.4 * low + 0.6 * high),
        symengine.Function("integral")(state),
    ]


def measure_curve(times, values):
    offsets = values - (0.4 * values.min() + 0.6 * values.max())
    index = np.argmax(offsets * offsets[0] <= 0)
    crossing = times[index] - offsets[index] * (times[index] - times[index - 1]) / (offsets[index] - offsets[index - 1])
    return [values.max(), values.min(), crossing, simpson(values, x=times)]


def check_problem(path):
    problem = se.load_problem(path).core
    data = problem.measurements
    index = data.experiment[np.argmax(np.where(np.isfinite(data.time), data.time, 0))]
    experiment, end = problem.experiments[index], data.time[np.isfinite(data.time)].max()
    times = get_start_time(experiment) + (end - get_start_time(experiment)) * np.linspace(0, 1, 8001) ** 2
    states = [symengine.Symbol(id_) for id_ in problem.model.states]
    curves = simulate_curves(problem, {}, states, times, [experiment], "compiled")[0].T
    selected = np.flatnonzero(np.ptp(curves, axis=1) > 1e-2 * np.abs(curves).max(axis=1))[:STATE_COUNT]
    expected = np.ravel([measure_curve(times, curves[k]) for k in selected])
    scales = np.ravel([np.abs(curves[k]).max() * np.array([1, 1, 0, end]) + [0, 0, end, 0] for k in selected])
    observables = [Observable(str(f), f, symengine.S.One) for k in selected for f in build_formulas(states[k])]
    series = [SeriesSpec(0, k, np.array([end])) for k in range(len(observables))]
    grid = build_grid_problem(replace(problem, experiments=(experiment,), observables=tuple(observables)), series)
    compiled, reference = Objective(grid, "compiled"), Objective(grid, "roadrunner")
    x = compiled.start
    direction = np.random.default_rng(0).choice([-1, 1], len(x)) * (compiled.transform.signs != 0)
    prediction = compiled.predict(x, jacobian=True)
    high, low = (reference.predict(x + step * direction, tolerance=1e-11).mean for step in (1e-4, -1e-4))
    errors = {
        "dense grid": prediction.mean - expected,
        "libRoadRunner": prediction.mean - reference.predict(x).mean,
        "derivative": prediction.d_mean @ direction - (high - low) / 2e-4,
    }
    print(
        path.stem,
        *(f"{name} {np.abs(error / scales).max():.0e}" for name, error in errors.items()),
        sep="; ",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or PROBLEMS:
        check_problem(next(Path(sys.argv[1], "petab-benchmarks").rglob(f"{name}*.yaml")))
