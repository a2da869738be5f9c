"""COPASI's simulated annealing, with its default schedule, on fresh noise for a synthetic problem."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import basico
import COPASI
import numpy as np
import pandas as pd
from basico.callbacks import set_default_handler

from peers._stopwatch import Stopwatch
from peers.environment import SCRIPTS

LIBRARIES = ("python-copasi", "copasi-basico")
WEIGHTS = {
    "mean": COPASI.CExperiment.MEAN,
    "mean_square": COPASI.CExperiment.MEAN_SQUARE,
    "standard_deviation": COPASI.CExperiment.SD,
    "value_scaling": COPASI.CExperiment.VALUE_SCALING,
}


class CpuLimit(COPASI.CProcessReport):
    """Stops a task on CPU time, so that a busy machine takes nothing from COPASI's budget."""

    def __init__(self, seconds: float, stopwatch: Stopwatch) -> None:
        super().__init__()
        self.watch, self._seconds = stopwatch, seconds

    def proceed(self) -> bool:
        return self.watch.cpu < self._seconds

    def progressItem(self, handle: int) -> bool:
        return self.proceed()


def _set_up(directory: Path, weights: str, seed: int, random_start: bool) -> None:
    """Load a problem of one experiment. A random start is log-uniform between the bounds."""
    basico.load_model(str(directory / "model.xml"))
    data = pd.read_csv(directory / "data.csv")
    columns = {"time": "Time"} | {name: f"[{name}]" for name in data if f"{name}_sd" in data}
    basico.add_experiment("data", data[list(columns)].rename(columns=columns), data_dir=str(directory))
    experiment = basico.get_experiment("data")
    experiment.setWeightMethod(WEIGHTS[weights])
    experiment.calculateWeights()

    table = pd.read_csv(directory / "parameters.tsv", sep="\t")
    low, high = table.lowerBound, table.upperBound
    start = table.nominalValue
    if random_start:
        start = np.exp(np.random.default_rng(seed).uniform(np.log(low), np.log(high)))
    items = {"name": "Values[" + table.parameterId + "]", "lower": low, "upper": high, "start": start}
    basico.set_fit_parameters(pd.DataFrame(items))


def _anneal(problem: str, weights: str, seed: int, seconds: float, random_start: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        subprocess.run([sys.executable, SCRIPTS.parent / "synthetic_problem.py", problem, str(seed), name], check=True)
        truth = json.loads(Path(name, "truth.json").read_text())["parameters"]
        _set_up(Path(name), weights, seed, random_start)
        limit = CpuLimit(seconds, Stopwatch())
        set_default_handler(limit)
        solution = basico.run_parameter_estimation(
            method="Simulated Annealing", calculate_statistics=False, settings={"method": {"Seed": seed}}
        )
        timing, statistics = limit.watch.read(), basico.get_fit_statistic()
    estimates = {name: float(solution.sol[f"Values[{name}]"]) for name in truth}
    errors = [abs(estimates[name] / value - 1) for name, value in truth.items()]
    return {
        "seed": seed,
        "median_relative_error": float(np.median(errors)),
        "objective": statistics["obj"],
        "evaluations": statistics["f_evals"],
        **timing,
        "estimates": estimates,
    }


def measure(
    problem: str = "dream6",
    weights: str = "value_scaling",
    seeds: Sequence[int] = range(101, 111),
    seconds: float = 60,
    random_start: bool = True,
) -> dict[str, Any]:
    """Each seed draws the noise, the start and the annealing's steps. The other start is the middle of the bounds."""
    runs = [_anneal(problem, weights, seed, seconds, random_start) for seed in seeds]
    median = float(np.median([run["median_relative_error"] for run in runs]))
    return {
        "problem": problem,
        "weights": weights,
        "seconds": seconds,
        "random_start": random_start,
        "median_relative_error": median,
        "runs": runs,
    }
