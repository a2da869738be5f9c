"""SciPy's bounded least squares on libRoadRunner, with finite differences, from random starts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from peers._attempts import Attempt, run_attempts
from peers._roadrunner_problem import RoadRunnerProblem

LIBRARIES = ("scipy", "libroadrunner")

_STEP = 1e-5
"""SciPy's own step, 1e-8, would differentiate the integrator's error."""

_OFFSET = 50
"""Keeps 2 log(sd) positive, so that its root can be a residual. pyPESTO and Data2Dynamics use the same device."""


def run_local_fit(
    problem: RoadRunnerProblem,
    start: np.ndarray,
    free: np.ndarray | slice = slice(None),
    observe: Callable[[float], None] = lambda _: None,
) -> np.ndarray:
    """Maximise the likelihood over the `free` parameters, noise levels included. A failed fit returns its start."""

    def residuals(part: np.ndarray) -> np.ndarray:
        x = start.copy()
        x[free] = part
        residual_vector, sd = problem.residuals(x)
        observe(problem.objective(residual_vector, sd))
        return (
            np.concatenate([residual_vector, np.sqrt(2 * np.log(sd) + _OFFSET)])
            if problem.noise_only.any()
            else residual_vector
        )

    end, bounds = start.copy(), (problem.lower[free], problem.upper[free])
    with suppress(ValueError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        end[free] = least_squares(residuals, start[free], lambda x: approx_fprime(x, residuals, _STEP), bounds).x
    return end


def measure(problem: str, **rules: Any) -> dict[str, Any]:
    imported = RoadRunnerProblem(problem)

    def search(attempt: Attempt) -> None:
        rng = np.random.default_rng(attempt.seed)
        while True:
            attempt.starts += 1
            run_local_fit(imported, rng.uniform(imported.lower, imported.upper), observe=attempt.observe)

    return run_attempts(search, problem, **rules)


def run_first_fit(problem: str) -> dict[str, Any]:
    """Return one local fit from the nominal values."""
    imported = RoadRunnerProblem(problem)
    return {"objective": imported.objective(*imported.residuals(run_local_fit(imported, imported.nominal)))}
