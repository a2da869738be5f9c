"""pyPESTO's 95% profile-likelihood intervals, with its default steps and fides."""

import logging
from typing import Any

import numpy as np
import pypesto.optimize
import pypesto.profile

from peers._amici_problem import LIBRARIES as LIBRARIES
from peers._amici_problem import PetabProblem
from peers._stopwatch import Stopwatch


def measure(problem: str = "Boehm") -> dict[str, Any]:
    """Profile from a local fit of the nominal values, which is not timed. An open end of an interval is None."""
    source = PetabProblem(problem)
    imported, optimizer = source.pypesto(), pypesto.optimize.FidesOptimizer(verbose=logging.ERROR)
    imported.set_x_guesses([imported.get_full_vector(source.nominal)])
    result = pypesto.optimize.minimize(imported, optimizer, n_starts=1, progress_bar=False)

    stopwatch = Stopwatch()
    pypesto.profile.parameter_profile(imported, result, optimizer, progress_bar=False)
    timing = stopwatch.read()

    ratio, intervals, points = pypesto.profile.chi2_quantile_to_ratio(0.95), {}, 0
    for index in imported.x_free_indices:
        name, profile = imported.x_names[index], result.profile_result.list[0][index]
        ends = pypesto.profile.calculate_approximate_ci(profile.x_path[index], profile.ratio_path, ratio)
        closed = profile.ratio_path[[0, -1]] < ratio
        intervals[name] = np.where(closed, source.linear(name, np.array(ends)), None).tolist()
        points += len(profile.ratio_path)
    objective = float(result.optimize_result.fval[0])
    return {"problem": source.name, "objective": objective, "points": points, **timing, "intervals": intervals}
