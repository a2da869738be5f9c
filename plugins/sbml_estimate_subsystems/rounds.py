"""Run one round: fit every subsystem in parallel, and compute the input curves of the next round."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.protocol import Run
from sbml_estimate.plugin_api.decomposition import Curves, Key
from sbml_estimate_subsystems.search import SubsystemFit, SubsystemJob, fit_subsystem
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

MAX_PARAMETERS = 12
"""A subsystem with more parameters is first fitted by `multistart`."""
TIME_FRACTION = 0.5
"""The fraction of the remaining time that those `multistart` runs may use in total."""


@dataclass(frozen=True, eq=False)
class RoundResult:
    """The inputs that were used, and the fit of each subsystem that could be simulated, by its index.

    `joint_estimate` is a point at which the whole model matches the data, if one is known already.
    """

    inputs: Curves
    fits: Mapping[int, SubsystemFit]
    joint_estimate: np.ndarray | None = None

    def select_groups(self, factory: SubproblemFactory) -> dict[int, list[int]]:
        """Return the fitted members of each of `factory.groups` that has any, by group index."""
        members = ([i for i in group if i in self.fits] for group in factory.groups)
        return {i: group for i, group in enumerate(members) if group}


def run_first_round(
    run: Run, factory: SubproblemFactory, starts: int, is_last: bool, estimate: np.ndarray | None = None
) -> RoundResult:
    """Fit each subsystem on the smoothed data, from `estimate` or the start values, and then from random ones."""
    inputs, x = factory.smoothed.build_mean_curves(), run.objective.start if estimate is None else estimate
    jobs = [
        _build_job(factory, i, inputs, x[indices], starts - 1, is_last) for i, indices in enumerate(factory.indices)
    ]
    large = [i for i, subsystem in enumerate(factory.subsystems) if len(subsystem.parameters) > MAX_PARAMETERS]
    for i in large if estimate is None else ():
        limit = TIME_FRACTION * run.remaining() / len(large)
        if not run.stop.is_set():
            time_limit = limit if limit < np.inf else None
            result = run.delegate("multistart", {"starts": starts}, problem=jobs[i].problem, time_limit=time_limit)
            jobs[i] = replace(jobs[i], start=result.best.x if result.best else jobs[i].start, max_restarts=0)
    return _run_jobs(run, inputs, jobs)


def run_next_round(run: Run, factory: SubproblemFactory, previous: RoundResult, is_last: bool) -> RoundResult:
    """Refit each subsystem from its estimate in `previous`, with that round's solutions as its inputs."""
    solutions: dict[Key, np.ndarray] = {}
    for index, fit in previous.fits.items():
        if fit.outputs is not None:
            solutions |= factory.split_by_key(factory.list_output_keys(index), fit.outputs)
    inputs = {**previous.inputs, **factory.smoothed.build_splines(solutions)}
    starts = [
        previous.fits[i].x if i in previous.fits else run.objective.start[indices]
        for i, indices in enumerate(factory.indices)
    ]
    return _run_jobs(run, inputs, [_build_job(factory, i, inputs, x, 0, is_last) for i, x in enumerate(starts)])


def _build_job(
    factory: SubproblemFactory, index: int, inputs: Curves, x: np.ndarray, max_restarts: int, is_last: bool
) -> SubsystemJob:
    problem, keys = factory.build_subproblem(index, inputs), [] if is_last else factory.list_output_keys(index)
    outputs = factory.build_knot_problem(problem, factory.subsystems[index].spec.rows, keys) if keys else None
    return SubsystemJob(problem, factory.get_noise(index), x, max_restarts, outputs)


def _run_jobs(run: Run, inputs: Curves, jobs: list[SubsystemJob]) -> RoundResult:
    return RoundResult(
        inputs, {i: fit for i, fit in enumerate(run.map("subsystems", fit_subsystem, jobs)) if fit is not None}
    )
