"""Fit all subsystems at once, then couple them in steps: the search for networks whose subsystems share parameters.

There a subsystem alone determines few of its parameters, and a fast reaction amplifies the error of its inputs. Each
start therefore descends a sequence of objectives over all parameters, from the decoupled model to the whole one.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from sbml_estimate.estimation.local import continue_fit, descend
from sbml_estimate.estimation.protocol import Candidate, Run, Task
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.decomposition import Curves, Decomposition, build_driven_problem, build_robust_problem
from sbml_estimate.plugin_api.problem import Objective
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory
from sbml_estimate_subsystems.whole_model_fit import assess_whole_fit

Stage = Literal["decoupled", "coupled", "free"]
"""The subsystems driven by the data alone; by each other, with relaxation toward the data; and the model itself."""

MIN_GROUP_PARAMETERS = 13
MAX_PARAMETERS = 500
"""With more, a dense Fisher matrix costs more than the subsystems' separate fits."""
COST_BUDGET = 10e9
"""The operation count after which no further batch starts."""
BATCH_SIZE = 4
STAGE_TOLERANCE, STAGE_ITERATIONS, STAGE_FUNCTION_TOLERANCE = 1e-3, 20, 0.3
MAX_STEPS = 5000
MAX_START_DRAWS = 30
STAGNATION_HITS = 4
"""The search ends when this many starts have reached a best fit that does not match the data."""

_SCHEDULES: tuple[tuple[Stage, ...], ...] = (("decoupled", "coupled", "free"), ("coupled", "free"))
_UNSMOOTHED_NOISE_FRACTION, _MIN_NOISE_FRACTION = 0.05, 1e-3


@dataclass(frozen=True, eq=False)
class StartSpec:
    """One start: its stages, and the point that it is drawn around. The first draw is `centre` if `is_exact`."""

    stages: tuple[Stage, ...]
    centre: np.ndarray
    is_exact: bool = False
    is_hop: bool = False


@dataclass(frozen=True, eq=False)
class StagedFit:
    candidate: Candidate
    operation_count: int


class StageObjectives:
    """The objective of each stage, compiled on first use. `sd` is the SD of each row in their loss."""

    def __init__(self, factory: SubproblemFactory, engine: str) -> None:
        self._decomposition: Decomposition = factory.decomposition
        self._curves: Curves = factory.smoothed.build_mean_curves()
        self.sd, self._engine = _estimate_sds(factory), engine
        self._objectives: dict[Stage, Objective] = {}

    def get_objective(self, stage: Stage) -> Objective:
        if stage not in self._objectives:
            problem = self._decomposition.problem
            if stage != "free":
                problem = build_driven_problem(self._decomposition, self._curves, is_decoupled=stage == "decoupled")
            self._objectives.setdefault(stage, Objective(build_robust_problem(problem, self.sd), self._engine))
        return self._objectives[stage]


def is_linked(factory: SubproblemFactory) -> bool:
    """Return whether shared parameters link the subsystems into a large group that can be fitted at once."""
    sizes = (len({id_ for i in group for id_ in factory.subsystems[i].parameters}) for group in factory.groups)
    return max(sizes) >= MIN_GROUP_PARAMETERS and len(factory.problem.parameters) <= MAX_PARAMETERS


def fit_simultaneously(run: Run, factory: SubproblemFactory, max_starts: int) -> list[Candidate]:
    """Return whole-model fits, best first, from starts until two reach a fit that matches the data."""
    objectives, operation_count = StageObjectives(factory, run.objective.engine), 0
    candidates: list[Candidate] = []
    while len(candidates) < max_starts and operation_count < COST_BUDGET and not (candidates and run.stop.is_set()):
        best = candidates[0] if candidates and math.isfinite(candidates[0].value) else None
        specs = _plan_starts(run.objective.start, best, is_first=not candidates)[: max_starts - len(candidates)]
        fit_start = partial(_fit_whole_model, objectives, best.value if best else math.inf)
        fits = run.map("simultaneous fits", fit_start, specs, each=lambda fit: run.offer(fit.candidate))
        operation_count += sum(fit.operation_count for fit in fits)
        candidates = sorted([*candidates, *(fit.candidate for fit in fits)], key=lambda candidate: candidate.value)
        whole_fit = assess_whole_fit(run, factory, candidates)
        if whole_fit.hit_count >= (2 if whole_fit.is_adequate else STAGNATION_HITS):
            break
    if math.isfinite(candidates[0].value) and not run.stop.is_set():
        candidates[0] = run.map("final fit", _refine_best, candidates[:1], each=run.offer)[0]
    return candidates


def find_start_points(run: Run, factory: SubproblemFactory) -> list[StagedFit]:
    """Return the last stage's point for each schedule, best first, with that stage's objective as its value."""
    specs = [StartSpec(stages, run.objective.start) for stages in _SCHEDULES]
    fits = run.map("start points", partial(descend_stages, StageObjectives(factory, run.objective.engine)), specs)
    return sorted(fits, key=lambda fit: fit.candidate.value)


def _plan_starts(start: np.ndarray, best: Candidate | None, is_first: bool) -> list[StartSpec]:
    """Return a batch that alternates the schedules. Its first half hops from `best`, or begins at `start`."""
    schedules = itertools.islice(itertools.cycle(_SCHEDULES), BATCH_SIZE)
    return [
        StartSpec(stages, best.x, is_hop=True)
        if best and index < BATCH_SIZE // 2
        else StartSpec(stages, start, is_exact=is_first and index < len(_SCHEDULES))
        for index, stages in enumerate(schedules)
    ]


def _draw_start(objective: Objective, spec: StartSpec, rng: np.random.Generator, attempt: int) -> np.ndarray:
    """Return a start. It avoids the bounds, where rate laws saturate, unless earlier attempts have failed."""
    if spec.is_exact and attempt == 0:
        return spec.centre
    if not spec.is_hop:
        return spec.centre + rng.uniform(0.1, min(0.5 + 0.05 * attempt, 1.0)) * (
            random_start(objective, rng) - spec.centre
        )
    drawn = np.mean([random_start(objective, rng) for _ in range(3)], axis=0)
    is_at_bound = (spec.centre <= objective.lower) | (spec.centre >= objective.upper)
    is_resampled = rng.random(len(drawn)) < np.where(is_at_bound, 0.8, rng.uniform(0.05, 0.3))
    return np.where(is_resampled, drawn, spec.centre)


def descend_stages(objectives: StageObjectives, task: Task, spec: StartSpec) -> StagedFit:
    """Descend each stage from the point of the one before. A stage that cannot be simulated leaves it unchanged."""
    operation_count, fit = 0, None
    for stage in spec.stages:
        objective = objectives.get_objective(stage)
        operation_count -= _count_operations(objective)
        draws = (_draw_start(objective, spec, task.rng, attempt) for attempt in range(MAX_START_DRAWS))
        for x in draws if fit is None else [fit.x]:
            fit = descend(
                objective,
                x,
                tolerance=STAGE_TOLERANCE,
                max_iterations=STAGE_ITERATIONS,
                function_tolerance=STAGE_FUNCTION_TOLERANCE,
                max_steps=MAX_STEPS,
                stop=task.stop,
            )
            if math.isfinite(fit.value) or task.stop.is_set():
                break
        operation_count += _count_operations(objective)
        if task.stop.is_set():
            break
    assert fit is not None
    return StagedFit(fit, operation_count)


def _fit_whole_model(objectives: StageObjectives, best_value: float, task: Task, spec: StartSpec) -> StagedFit:
    staged, objective = descend_stages(objectives, task, spec), task.objective
    initial_count = _count_operations(objective)
    fit = descend(
        objective,
        staged.candidate.x,
        tolerance=1e-4,
        max_iterations=60,
        function_tolerance=0.1,
        pruning_threshold=best_value + 10,
        max_steps=4 * MAX_STEPS,
        stop=task.stop,
    )
    if fit.value < best_value + 10:  # The ranking must not rest on integration error.
        fit = replace(fit, value=objective.value(fit.x, 1e-6))
    return StagedFit(fit, staged.operation_count + _count_operations(objective) - initial_count)


def _refine_best(task: Task, best: Candidate) -> Candidate:
    fit = descend(task.objective, best.x, tolerance=1e-6, function_tolerance=1e-3, stop=task.stop)
    return continue_fit(task.objective, fit if fit.value < math.inf else best, task.stop)


def _count_operations(objective: Objective) -> int:
    return int(objective.get_native_state().evaluation.operation_count)


def _estimate_sds(factory: SubproblemFactory) -> np.ndarray:
    """Return each row's SD about its smoothed series. A row without one gets a fraction of its observable's maximum."""
    data = factory.problem.measurements
    maxima = np.zeros(len(factory.problem.observables))
    np.maximum.at(maxima, data.observable, np.abs(data.value))
    scales = np.where(maxima > 0, maxima, 1.0)[data.observable]
    is_smoothed = np.isfinite(factory.noise)
    return np.where(
        is_smoothed, np.fmax(factory.noise, _MIN_NOISE_FRACTION * scales), _UNSMOOTHED_NOISE_FRACTION * scales
    )
