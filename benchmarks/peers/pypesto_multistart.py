"""pyPESTO's multistart with AMICI and fides, from random starts."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import pypesto
import pypesto.optimize

from peers._amici_problem import LIBRARIES as LIBRARIES
from peers._amici_problem import PetabProblem
from peers._attempts import Attempt, run_attempts


def create_fides_optimizer() -> pypesto.optimize.Optimizer:
    return pypesto.optimize.FidesOptimizer(verbose=logging.ERROR)


@contextmanager
def monitor_evaluations(problem: pypesto.Problem, attempt: Attempt) -> Iterator[None]:
    """Seed pyPESTO, and show the attempt every evaluation, so that a search ends in mid-start."""
    np.random.seed(attempt.seed)  # noqa: NPY002 (pyPESTO draws from the global generator)
    evaluate = problem.objective.call_unprocessed

    def evaluate_and_report(*arguments: Any, **named: Any) -> dict[str, Any]:
        result = evaluate(*arguments, **named)
        attempt.observe(result.get("fval", np.inf))
        return result

    with mock.patch.object(problem.objective, "call_unprocessed", evaluate_and_report):
        yield


def measure(problem: str, **rules: Any) -> dict[str, Any]:
    """The clock starts once the problem is loaded and compiled. `rules` and the result are those of `run_attempts`."""
    imported = PetabProblem(problem).pypesto()
    optimizer, options = create_fides_optimizer(), pypesto.optimize.OptimizeOptions(allow_failed_starts=True)

    def search(attempt: Attempt) -> None:
        with monitor_evaluations(imported, attempt):
            while True:
                for start in imported.startpoint_method(n_starts=100, problem=imported):
                    attempt.starts += 1
                    optimizer.minimize(imported, start, str(attempt.starts), optimize_options=options)

    return run_attempts(search, problem, **rules)


def run_first_fit(problem: str) -> dict[str, Any]:
    """Build the model afresh, and do one local fit from the nominal values."""
    with tempfile.TemporaryDirectory() as directory:
        source = PetabProblem(problem, f"{directory}/model")
        return {
            "objective": create_fides_optimizer().minimize(source.pypesto(), source.nominal, "1").fval,
            "build": source.build,
        }
