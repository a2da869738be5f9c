"""A sequence of fits to oscillating data, each from a local mutation of the best before it.

An oscillator has many optima close together, and larger mutations lose its phase. Each mutation is first fitted to
means over time, which can move a sharp edge past a sample time.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Task
from sbml_estimate.plugin_api.problem import Objective, average_over_time
from sbml_estimate_multistart.oscillation import MIN_TIME_COUNT, find_oscillating_series
from sbml_estimate_multistart.search_history import count_operations
from sbml_estimate_multistart.starts import mutate_locally

_INTERVAL_SIZES, _MAX_INTERVAL_FRACTION = (1, 2, 4), 0.3
"""The sample times in the interval of a mean, and the limit on that count relative to those in one swing."""
_MAX_FAILURE_COUNT, _MIN_DECREASE, _PRUNING_MARGIN = 12, 0.5, 1.0


@dataclass(frozen=True)
class ChainSettings:
    """The settings of a chain's fits to means. Those to the objective are more thorough, by fixed factors."""

    tolerance: float
    max_iterations: int
    function_tolerance: float


COARSE_CHAIN = ChainSettings(3e-4, 25, 0.1)
FINE_CHAIN = ChainSettings(1e-5, 100, 0.02)
"""The timing of a sharp edge amplifies integration errors, which stall the fits of a coarse chain."""


def build_averaged_objectives(objective: Objective) -> list[Objective]:
    """Return the objectives of means over intervals of increasing length. It requires an oscillating series."""
    series = find_oscillating_series(objective.problem)
    assert series is not None
    max_size = max(1.0, _MAX_INTERVAL_FRACTION * len(series.times) / series.swing_count)
    sizes = [size for size in _INTERVAL_SIZES if size <= max_size]
    return [Objective(average_over_time(objective.problem, size, MIN_TIME_COUNT), objective.engine) for size in sizes]


def run_hop_chain(
    task: Task, x: np.ndarray, settings: ChainSettings, max_steps: int, max_operations: float
) -> np.ndarray:
    """Return the best point of a chain from `x`, which ends after a run of failures or at `max_operations`."""
    objective, averaged = task.objective, task.objective.get_thread_local(build_averaged_objectives)
    final_count = count_operations(objective, *averaged) + max_operations
    best, failure_count = Candidate(x, math.inf), 0
    while failure_count < _MAX_FAILURE_COUNT and not task.stop.is_set():
        if (remaining := final_count - count_operations(objective, *averaged)) <= 0:
            break
        fit_point = partial(descend, stop=task.stop, max_steps=max_steps, max_operations=remaining)
        if best.value < math.inf or failure_count:
            x = mutate_locally(objective, best.x, task.rng)
            for index in sorted({int(task.rng.integers(len(averaged))), 0}, reverse=True):
                x = fit_point(averaged[index], x, **vars(settings)).x
        fit = fit_point(
            objective,
            x,
            tolerance=settings.tolerance / 3,
            max_iterations=3 * settings.max_iterations,
            function_tolerance=settings.function_tolerance / 10,
            pruning_threshold=best.value + _PRUNING_MARGIN,
        )
        failure_count = 0 if fit.value < best.value - _MIN_DECREASE else failure_count + 1
        best = fit if fit.value < best.value else best
    return best.x
