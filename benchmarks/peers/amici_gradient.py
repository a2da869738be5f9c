"""AMICI's C++ time and error for value and gradient at the nominal values, over a ladder of tolerances."""

import statistics
from typing import Any

import numpy as np

from peers._amici_problem import LIBRARIES as LIBRARIES
from peers._amici_problem import PetabProblem
from peers._stopwatch import Stopwatch
from peers.accuracy import compute_gradient_error

LADDER = (1e-8, 1e-6, 1e-7, 1e-5, 1e-9, 1e-4, 1e-10)
"""Relative tolerances, in the order in which they are tried. The absolute one is 10,000 times smaller."""


def _measure_tolerance(
    source: PetabProblem, method: str, rtol: float, reference: dict[str, float], cap: float
) -> dict[str, Any] | None:
    """`ms` is the median of AMICI's own CPU clock, summed over conditions. Past the cap it is a lower bound."""
    objective = source.pypesto(rtol, 1e-4 * rtol, method, max_steps=200_000, max_seconds=cap).objective
    stopwatch, times = Stopwatch(), []
    while not times or stopwatch.cpu < 0.3:
        result = objective(source.nominal, sensi_orders=(0, 1), return_dict=True)
        times.append(sum(data.cpu_time_total for data in result["rdatas"]))
    timing = {"rtol": rtol, "ms": round(statistics.median(times), 4), "had_own_core": stopwatch.read()["had_own_core"]}
    if np.isfinite([result["fval"], *result["grad"]]).all():
        return timing | {"error": compute_gradient_error(source.slopes(result["grad"]), reference)}
    return timing | {"error": None} if stopwatch.cpu > cap else None


def measure(
    problem: str, reference: dict[str, float], method: str = "forward", seconds: float = 15, cap: float = 40
) -> dict[str, Any]:
    """Begin no new tolerance after `seconds`. One at which the solver fails is left out. `cap` is for one condition."""
    source = PetabProblem(problem)
    source.pypesto()  # The first call converts the measurements, which may take longer than `seconds`.
    stopwatch, ladder = Stopwatch(), []
    for rtol in LADDER:
        if step := _measure_tolerance(source, method, rtol, reference, seconds if ladder else cap):
            ladder.append(step)
        if ladder and stopwatch.cpu > seconds:
            break
    return {"ladder": sorted(ladder, key=lambda step: -step["rtol"])}
