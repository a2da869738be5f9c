"""COPASI on a PEtab problem, through its own importer, from random starts.

COPASI minimises a weighted sum of squares and cannot estimate noise. So off its clock, the benchmark fits the noise
levels to each point that it returns, scores that point with the PEtab likelihood, and weights its columns for the next
run by those levels.
"""

import itertools
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import basico
import numpy as np
from basico.callbacks import set_default_handler
from copasi_petab_importer import PEtabConverter

from peers._attempts import Attempt, run_attempts
from peers._roadrunner_problem import RoadRunnerProblem
from peers.copasi_annealing import CpuLimit
from peers.environment import find_problem_file
from peers.scipy_least_squares import run_local_fit

LIBRARIES = ("python-copasi", "copasi-basico", "copasi-petab-importer")

_LOCAL = {"name": basico.PE.LEVENBERG_MARQUARDT}
_RECIPES = (
    (_LOCAL, _LOCAL),
    (
        {"name": basico.PE.GENETIC_ALGORITHM_SR, "Number of Generations": 30, "Population Size": 10},
        {"name": basico.PE.NL2SOL, "Iteration Limit": 1000},
        _LOCAL,
    ),
)
"""Starts take turns: Levenberg-Marquardt, and basico's default for PEtab problems. The last run has new weights."""


class _Task:
    """The imported task, without the fit items that the importer makes up for noise levels."""

    def __init__(self, problem: RoadRunnerProblem) -> None:
        self.problem = problem
        self._fit = basico.get_current_model().getTask("Parameter Estimation").getProblem()
        self.is_complete = self._fit.getOptItemSize() == len(problem.ids)
        for index in np.flatnonzero(problem.noise_only)[::-1]:
            self._fit.removeOptItem(int(index))
        self._fitted = np.flatnonzero(~problem.noise_only)

    def append_noise_parameters(self, x: np.ndarray) -> np.ndarray:
        return run_local_fit(self.problem, x, self.problem.noise_only) if self.problem.noise_only.any() else x

    def prepare(self, x: np.ndarray) -> float:
        """Set the start and the weights, and return the sum of squares that COPASI should find there."""
        values, (residuals, sd) = self.problem.linear(x), self.problem.residuals(x)
        for item, index in enumerate(self._fitted):
            self._fit.getOptItem(item).setStartValue(values[index])
        if not np.isfinite(residuals).all():
            return math.inf
        experiments, expected = self._fit.getExperimentSet(), 0.0
        for number in range(experiments.getExperimentCount()):
            experiment = experiments.getExperiment(number)
            rows = self.problem.rows[self.problem.rows.simulationConditionId == experiment.getObjectName()]
            columns = experiment.getObjectMap()
            for observable, column in rows.groupby("observableId"):
                weight = 1 / np.mean(sd[column.index] ** 2)
                expected += weight * np.sum((residuals * sd)[column.index] ** 2)
                for point in range(columns.size()):
                    if f"Values[{observable}]," in str(columns.getObjectCN(point)):
                        columns.setScale(point, weight)
        return expected

    def run(self, method: dict[str, Any], x: np.ndarray) -> np.ndarray:
        basico.run_parameter_estimation(
            method=method["name"], settings={"method": method}, calculate_statistics=False, write_report=False
        )
        values, solution = np.array(self.problem.linear(x)), self._fit.getSolutionVariables()
        if solution.size() == len(self._fitted) and math.isfinite(self._fit.getSolutionValue()):
            values[self._fitted] = [solution.get(item) for item in range(solution.size())]
        return self.problem.scaled(list(values))

    def score(self, x: np.ndarray) -> float:
        return self.problem.objective(*self.problem.residuals(x))

    def get_unsupported_reason(self) -> str | None:
        """Return the importer drops what it cannot translate, so its task is checked against the problem."""
        if not self.is_complete:
            return "its importer splits a parameter that several conditions share"
        x = np.clip(
            self.problem.nominal + 0.1 * np.cos(np.arange(len(self.problem.ids))),
            self.problem.lower,
            self.problem.upper,
        )
        expected = self.prepare(x)
        self.run({"name": basico.PE.CURRENT_SOLUTION}, x)
        if math.isclose(solution := self._fit.getSolutionValue(), expected, rel_tol=1e-2):
            return None
        return f"its importer states another problem (a sum of squares of {solution:.4g} in place of {expected:.4g})"


@contextmanager
def _import_task(problem: str) -> Iterator[_Task]:
    with tempfile.TemporaryDirectory() as directory, np.errstate(all="ignore"):
        converter = PEtabConverter.from_yaml(str(find_problem_file(problem)), out_dir=directory, out_name="task")
        converter.show_progress_of_fit = converter.show_result = converter.save_report = False
        converter.convert()
        basico.load_model(converter.copasi_file)
        yield _Task(RoadRunnerProblem(problem))


def measure(problem: str, **rules: Any) -> dict[str, Any]:
    def search(attempt: Attempt) -> None:
        rng, limit = np.random.default_rng(attempt.seed), CpuLimit(attempt.cap, attempt.watch)
        set_default_handler(limit)
        for recipe in itertools.cycle(_RECIPES):
            attempt.starts += 1
            with attempt.watch.paused():
                x = task.append_noise_parameters(rng.uniform(task.problem.lower, task.problem.upper))
            for method in recipe:
                with attempt.watch.paused():
                    task.prepare(x)
                seed = {"Seed": int(rng.integers(1, 2**31))} if "Population Size" in method else {}
                x = task.run(method | seed, x)
                with attempt.watch.paused():
                    value = task.score(x := task.append_noise_parameters(x))
                attempt.observe(value)

    with _import_task(problem) as task:
        reason = task.get_unsupported_reason()
        return {"unable": reason} if reason else run_attempts(search, problem, **rules)


def run_first_fit(problem: str) -> dict[str, Any]:
    """Return one local fit from the nominal values."""
    with _import_task(problem) as task:
        task.prepare(task.problem.nominal)
        return {"objective": task.score(task.run(_LOCAL, task.problem.nominal))}
