"""One local fit, in two stages. The first stage of a whole batch sets the pruning threshold of the second."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sbml_estimate.estimation.local import descend, refine_fit
from sbml_estimate.estimation.protocol import Candidate, Task
from sbml_estimate.plugin_api.estimation import get_value_tolerance
from sbml_estimate.plugin_api.problem import Objective, compress_predictions
from sbml_estimate_multistart.hop_chain import COARSE_CHAIN, FINE_CHAIN, build_averaged_objectives, run_hop_chain
from sbml_estimate_multistart.oscillation import OscillationScreen
from sbml_estimate_multistart.search_history import (
    HOPS,
    OPERATIONS_PER_SECOND,
    OSCILLATOR_STRATEGIES,
    IncumbentState,
    LocalFit,
    count_operations,
)
from sbml_estimate_multistart.starts import build_window_objectives, draw_start, has_windows

_SURROGATE_TOLERANCE, _COARSE_TOLERANCE, _FINE_TOLERANCE, _ACCURATE_TOLERANCE = 3e-3, 1e-4, 1e-6, 1e-8
_SAME_OPTIMUM_DELTA = 0.01
_MAX_STEPS, _MIN_DRAW_STEPS = 20_000, 3000
_MAX_DRAWS, _DRAWS_BEFORE_WINDOWS = 20, 3
_FIRST_STAGE_ITERATIONS, _ITERATIONS_AFTER_SURROGATE, _MAX_COARSE_ITERATIONS = 20, 4, 300
_MIN_SECOND_STAGE_COST = 0.02 * OPERATIONS_PER_SECOND
_BOX_FRACTION, _WINDOW_BOX_FRACTIONS = 0.5, (0.4, 0.7, 1.0)
"""The bounds of the first surrogate fits, as fractions of the distance from the centre to the real bounds."""
_BASIC_STRATEGIES = ("start_values", "uniform", "central", *OSCILLATOR_STRATEGIES)
"""These never use the surrogate, which may have other optima than the objective."""
_UNFINISHED_STATUS = "ran out of iterations"


@dataclass(frozen=True)
class Start:
    """A start of `strategy`, at `x` if that is given. `max_operations` limits its screen and its chain of hops."""

    strategy: str
    x: np.ndarray | None = None
    max_operations: float = 0.0


@dataclass(frozen=True)
class Fitter:
    """The state that the fits of one batch share. `centre` is the centre of the starts that are not uniform."""

    incumbent: IncumbentState
    centre: np.ndarray
    can_suspend: bool = True

    @property
    def _max_steps(self) -> int:
        return max(_MAX_STEPS, 5 * self.incumbent.steps)

    @property
    def _max_operations(self) -> float:
        """The cost limit of one descent of the first stage."""
        return max(3 * OPERATIONS_PER_SECOND, self.incumbent.operation_count / 20)

    def begin_fit(self, task: Task, start: Start) -> LocalFit:
        """Return the fit after its surrogate stages and a few iterations on the objective."""
        objective, strategy = task.objective, start.strategy
        screen = objective.get_thread_local(OscillationScreen) if strategy == "oscillation" else None
        objectives, is_chain = [objective, *([screen.probe] if screen else [])], strategy in OSCILLATOR_STRATEGIES
        objectives += objective.get_thread_local(build_averaged_objectives) if is_chain else []
        initial_count, windows = count_operations(*objectives), []
        if screen:
            x = self._find_oscillating_start(task, screen, start.max_operations)
        elif strategy == "hop_chain" and start.x is not None:
            x = run_hop_chain(task, start.x, FINE_CHAIN, self._max_steps, start.max_operations)
        elif (point := self._find_whole_span_start(task, start)) is not None:
            x = point
        else:
            windows = objective.get_thread_local(build_window_objectives)
            objectives, initial_count = objectives + windows, initial_count + count_operations(*windows)
            x, _ = self._find_start(task, windows[0], start, _MAX_DRAWS)
        has_surrogate = strategy not in _BASIC_STRATEGIES and (strategy not in HOPS or task.rng.random() < 0.5)
        if has_surrogate and not task.stop.is_set():
            x = self._fit_surrogates(task, x, strategy, windows)
        coarse_fit = descend(
            objective,
            x,
            tolerance=_FINE_TOLERANCE if is_chain else _COARSE_TOLERANCE,
            max_iterations=_ITERATIONS_AFTER_SURROGATE if has_surrogate else _FIRST_STAGE_ITERATIONS,
            stop=task.stop,
            pruning_threshold=self.incumbent.pruning_threshold,
            max_steps=100 * _MAX_STEPS if strategy == "start_values" else self._max_steps,
            max_operations=self._max_operations,
        )
        steps, candidate = objective.get_native_state().evaluation.steps, coarse_fit
        if coarse_fit.value < self.incumbent.best:  # A new best fit must not owe its value to the integrator's error.
            candidate = replace(coarse_fit, value=self._compute_accurate_value(objective, coarse_fit.x, steps))
        operation_count = count_operations(*objectives) - initial_count
        return LocalFit(candidate, strategy, coarse_fit.value, operation_count, steps)

    def lower_threshold(self, fits: list[LocalFit]) -> Fitter:
        """Return the fitter of the second stage, which prunes against the first stage's `fits` too."""
        threshold = 3 + min(max(fit.candidate.value, fit.coarse_value) for fit in fits)
        if threshold >= min(self.incumbent.best, self.incumbent.pruning_threshold):
            return self
        return replace(self, incumbent=replace(self.incumbent, pruning_threshold=threshold))

    def is_pending(self, fit: LocalFit) -> bool:
        """Return whether the first-stage `fit` needs the second stage."""
        return fit.candidate.status == _UNFINISHED_STATUS or self._needs_refinement(fit.coarse_value)

    def _needs_refinement(self, coarse_value: float) -> bool:
        """Return whether a fit that converged to `coarse_value` is near the best, but is not a known optimum."""
        is_known = 0 <= coarse_value - self.incumbent.best < _SAME_OPTIMUM_DELTA
        return coarse_value < self.incumbent.pruning_threshold and not is_known

    def finish_fit(self, task: Task, fit: LocalFit) -> LocalFit:
        """Return `fit` continued until it is pruned or has converged, at finer tolerances if it is near the best.

        The cost is limited relative to that of the search so far. A fit that reaches the limit `is_suspended`.
        """
        objective, incumbent = task.objective, self.incumbent
        initial_count, candidate, coarse_value = count_operations(objective), fit.candidate, fit.coarse_value
        max_operations = max(_MIN_SECOND_STAGE_COST, fit.operation_count / 2, incumbent.operation_count / 8)
        max_operations = max_operations if self.can_suspend else math.inf
        final_count, is_refined = initial_count + max_operations, fit.is_refined
        if candidate.status == _UNFINISHED_STATUS and not is_refined:
            candidate = descend(
                objective,
                candidate.x,
                tolerance=_COARSE_TOLERANCE,
                max_iterations=_MAX_COARSE_ITERATIONS - candidate.iterations,
                stop=task.stop,
                pruning_threshold=incumbent.pruning_threshold,
                max_steps=max(self._max_steps, 5 * fit.steps),
                max_operations=max_operations,
            )
            coarse_value = candidate.value
            candidate = replace(candidate, iterations=fit.candidate.iterations + candidate.iterations)
        if is_refined or self._needs_refinement(coarse_value):
            if count_operations(objective) < final_count:
                candidate, is_refined = self._refine(task, candidate, final_count), True
            else:
                value = self._compute_accurate_value(objective, candidate.x, fit.steps)
                candidate = replace(candidate, value=value, status=_UNFINISHED_STATUS)
        count = count_operations(objective)
        is_suspended = count >= final_count and candidate.status == _UNFINISHED_STATUS
        operation_count = fit.operation_count + count - initial_count
        return LocalFit(candidate, fit.strategy, coarse_value, operation_count, fit.steps, is_refined, is_suspended)

    def _refine(self, task: Task, candidate: Candidate, final_count: float) -> Candidate:
        objective, best = task.objective, self.incumbent.best
        max_operations = final_count - count_operations(objective)
        # Many poorly determined parameters each allow a small decrease for hundreds of iterations.
        function_tolerance = 1e-3 * max(1.0, len(candidate.x) / 20)
        refine = partial(
            refine_fit, objective, function_tolerance=function_tolerance, stop=task.stop, max_operations=max_operations
        )
        candidate = refine(candidate, tolerance=_FINE_TOLERANCE, pruning_threshold=best + 1)
        # A new best fit sets the pruning threshold, so its value must hold at the accurate tolerance.
        tolerance = get_value_tolerance(candidate.value)
        if candidate.value < best - tolerance and not abs(objective.value(candidate.x) - candidate.value) < tolerance:
            return refine(candidate)
        return candidate

    def _find_whole_span_start(self, task: Task, start: Start) -> np.ndarray | None:
        """Return the point of `start`, or None if the fit must begin on time windows.

        That holds for a `window` start, and for a `graduated` one whose points cannot be simulated to the last time.
        """
        if start.strategy == "window":
            return None
        if start.strategy != "graduated" or not has_windows(task.objective):
            return self._find_start(task, task.objective, start, _MAX_DRAWS)[0]
        x, is_finite = self._find_start(task, task.objective, start, _DRAWS_BEFORE_WINDOWS)
        return x if is_finite else None

    def _find_start(self, task: Task, objective: Objective, start: Start, max_draws: int) -> tuple[np.ndarray, bool]:
        """Return `start.x` or a draw of its strategy, and False if `objective` is infinite at all `max_draws` tries."""
        final_count = count_operations(objective) + self._max_operations / 20
        for attempt in range(max_draws):
            if start.x is None:
                x = draw_start(objective, start.strategy, self.centre, self.incumbent.elite, task.rng)
            else:
                direction = draw_start(objective, "central", self.centre, (), task.rng) - start.x
                x = start.x + attempt / max_draws * direction
            if start.strategy in _BASIC_STRATEGIES or task.stop.is_set():
                return x, True
            # A failing simulation may use all its steps, so only the later draws get the full limit.
            max_steps = self._max_steps if attempt > max_draws / 2 else max(_MIN_DRAW_STEPS, 5 * self.incumbent.steps)
            x = np.clip(x, objective.lower, objective.upper)
            if _compute_value(objective, x, _SURROGATE_TOLERANCE, max_steps) < math.inf:
                return x, True
            if count_operations(objective) > final_count:
                break
        return x, False

    def _find_oscillating_start(self, task: Task, screen: OscillationScreen, max_operations: float) -> np.ndarray:
        """Return the end of a chain of hops from a point of `screen`, or else a central draw."""
        objective = task.objective
        if (x := screen.find_start(self.centre, self.incumbent.elite, task.rng, task.stop, max_operations)) is None:
            return draw_start(objective, "central", self.centre, (), task.rng)
        x = np.clip(x, objective.lower, objective.upper)
        # With a wrong scale or offset, the first steps of a full fit would suppress the oscillation.
        x = descend(
            objective,
            x,
            lower=np.where(screen.is_model_parameter, x, objective.lower),
            upper=np.where(screen.is_model_parameter, x, objective.upper),
            tolerance=_COARSE_TOLERANCE,
            max_iterations=_FIRST_STAGE_ITERATIONS,
            stop=task.stop,
            max_steps=self._max_steps,
        ).x
        return run_hop_chain(task, x, COARSE_CHAIN, self._max_steps, max_operations)

    def _compute_accurate_value(self, objective: Objective, x: np.ndarray, coarse_steps: int) -> float:
        return _compute_value(objective, x, _ACCURATE_TOLERANCE, max(self._max_steps, 20 * coarse_steps))

    def _fit_surrogates(self, task: Task, x: np.ndarray, strategy: str, windows: list[Objective]) -> np.ndarray:
        """Return `x` fitted on the asinh scale: first on `windows` or within narrow bounds, then in full.

        The narrow bounds keep the first steps from moving parameters to where they have no effect.
        """
        objective = task.objective
        stages = list(zip(windows, _WINDOW_BOX_FRACTIONS, strict=False))
        if strategy == "graduated" and not windows:
            stages = [(objective, _BOX_FRACTION)]
        points = [x]
        for stage, fraction in stages:
            points.append(self._fit_surrogate(task, stage, points[-1], fraction, 10).x)
        # A fit to a window may not be simulable up to the last time.
        for point in reversed(points):
            if (fit := self._fit_surrogate(task, objective, point, 1.0, 40)).value < math.inf:
                return fit.x
        return x

    def _fit_surrogate(
        self, task: Task, objective: Objective, x: np.ndarray, box_fraction: float, max_iterations: int
    ) -> Candidate:
        fractions = np.array([box_fraction if p.role == "model" else 1.0 for p in objective.problem.parameters])
        x = np.clip(x, objective.lower, objective.upper)
        lower, upper = (self.centre + fractions * (bound - self.centre) for bound in (objective.lower, objective.upper))
        with compress_predictions(objective):
            return descend(
                objective,
                x,
                lower=np.clip(lower, objective.lower, x),
                upper=np.clip(upper, x, objective.upper),
                tolerance=_SURROGATE_TOLERANCE,
                max_iterations=max_iterations,
                function_tolerance=min(10.0, 0.01 * len(objective.problem.measurements)),
                stop=task.stop,
                max_steps=self._max_steps,
                max_operations=self._max_operations,
            )


def refine_best(max_operations: float, task: Task, best: Candidate) -> Candidate:
    """Return `best` continued at the accurate tolerance, or `best` itself if that fails."""
    refined = refine_fit(task.objective, best, stop=task.stop, max_operations=max_operations)
    if refined.value == math.inf:
        return best
    return refined if refined.status == "converged" else replace(refined, status=best.status)


@contextmanager
def limit_steps(objective: Objective, max_steps: int) -> Iterator[None]:
    """In this thread, make a simulation fail once it needs more than `max_steps` integration steps."""
    evaluation = objective.get_native_state().evaluation
    previous_max_steps, evaluation.max_steps = evaluation.max_steps, max_steps
    try:
        yield
    finally:
        evaluation.max_steps = previous_max_steps


def _compute_value(objective: Objective, x: np.ndarray, tolerance: float, max_steps: int) -> float:
    """Return the objective, or infinity if a simulation needs more than `max_steps` integration steps."""
    with limit_steps(objective, max_steps):
        return objective.value(x, tolerance)
