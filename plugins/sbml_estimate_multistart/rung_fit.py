"""The tasks of the successive-halving search: start or continue one fit, for a fixed operation count.

A fit passes through the `RUNGS`, from a smooth surrogate at a coarse tolerance to the objective at a fine one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.local import read_recent_decrease, refine_fit, solve_nuisance
from sbml_estimate.estimation.protocol import Candidate, Task
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.problem import Objective, compress_predictions
from sbml_estimate_multistart.local_fit import limit_steps


@dataclass(frozen=True)
class Rung:
    """An objective and its convergence test.

    Attributes:
        min_error: The relative error of the logarithmic surrogate, or 0 for the objective itself.
        tolerance: The integrator tolerance.
        absolute_factor: A factor on the absolute tolerances, which shortens the initial rise of rare species.
        min_decrease: A fit has converged once `chi2` decreases by less than this fraction in several iterations.
        negligible_decrease: Or once its value decreases by less than this.
    """

    min_error: float
    tolerance: float
    absolute_factor: float
    min_decrease: float
    negligible_decrease: float


RUNGS = (
    Rung(0.1, 1e-2, 1e3, 0.03, 1.0),
    Rung(0.03, 1e-2, 1e3, 0.02, 1.0),
    Rung(0.0, 5e-3, 1e3, 0.004, 0.3),
    Rung(0.0, 1e-4, 1e2, 0.001, 0.05),
)
_SCORE_TOLERANCE_FACTOR = 0.03
_START_DRAW_COUNT, _HOP_DRAW_COUNT = 4, 10
_RESAMPLING_PROBABILITY = 0.25
_SENSITIVITY_EXPONENTS = (-1.0, 1.0)
"""A hop resamples parameters that move the standardised residuals by less than a power of 10 in this range."""
_NEUTRAL_INCREASE = 0.05  # Of `chi2`.


@dataclass(frozen=True, eq=False)
class RungFit:
    """A fit and its progress.

    Attributes:
        candidate: Its point, with the value of the objective itself.
        strategy: The kind of its start.
        rung_values: Its last value on each rung up to the current one, and infinity for a rung that it has skipped.
        chi2: On the current rung, in units of the variance.
        recent_decrease: Of the value, over the last iterations.
        has_converged: Whether it has converged on the current rung.
        operation_count: The cost of the task that returned it.
    """

    candidate: Candidate
    strategy: str
    rung_values: tuple[float, ...]
    chi2: float = 0.0
    recent_decrease: float = 0.0
    has_converged: bool = False
    operation_count: float = 0.0

    @property
    def rung(self) -> int:
        return len(self.rung_values) - 1

    @property
    def is_finished(self) -> bool:
        return self.rung_values[-1] == math.inf or (self.has_converged and self.rung == len(RUNGS) - 1)

    def promote(self) -> RungFit:
        return replace(self, rung_values=(*self.rung_values, math.inf), has_converged=False)


@dataclass(frozen=True)
class RungJob:
    """Continue `fit` for `max_operations`. A new fit's point is the origin from which its strategy draws a start."""

    fit: RungFit
    max_operations: float
    is_new: bool = False


def create_start(strategy: str, origin: np.ndarray, rung: int, max_operations: float) -> RungJob:
    fit = RungFit(Candidate(origin, math.inf), strategy, (math.inf,) * (rung + 1))
    return RungJob(fit, max_operations, is_new=True)


@dataclass(frozen=True)
class RungFitter:
    """The state that the tasks of one round share. A fit that converges below its rung's threshold is promoted."""

    thresholds: tuple[float, ...]
    max_steps: int

    def run_job(self, task: Task, job: RungJob) -> RungFit:
        objective, fit = task.objective, job.fit
        evaluation = objective.get_native_state().evaluation
        initial_count = evaluation.operation_count
        if job.is_new:
            with self._apply_rung(objective, RUNGS[fit.rung]):
                fit = replace(fit, candidate=Candidate(_draw_start(task, fit), math.inf))
        while True:
            remaining = initial_count + job.max_operations - evaluation.operation_count
            fit = self._descend(task, fit.promote() if fit.has_converged else fit, remaining)
            has_budget = evaluation.operation_count - initial_count < 0.7 * job.max_operations
            is_selected = not job.is_new and fit.rung == job.fit.rung and RUNGS[fit.rung].min_error > 0
            is_promising = fit.has_converged and (is_selected or fit.rung_values[-1] < self.thresholds[fit.rung])
            if fit.is_finished or task.stop.is_set() or not (has_budget and is_promising):
                break
        if fit.rung_values[-1] < math.inf:
            fit = replace(fit, candidate=self._score_candidate(objective, fit))
        return replace(fit, operation_count=evaluation.operation_count - initial_count)

    def _descend(self, task: Task, fit: RungFit, max_operations: float) -> RungFit:
        objective, rung = task.objective, RUNGS[fit.rung]
        with self._apply_rung(objective, rung):
            candidate = refine_fit(
                objective,
                fit.candidate,
                tolerance=rung.tolerance,
                function_tolerance=rung.min_decrease * len(objective.problem.measurements) / 2,
                stop=task.stop,
                max_steps=self._get_max_steps(rung.tolerance),
                max_operations=max_operations,
            )
            is_finite = candidate.value < math.inf and objective.value(candidate.x, rung.tolerance) < math.inf
        chi2, decrease = (
            float(np.sum(_read_residuals(objective) ** 2)) if is_finite else 0.0,
            read_recent_decrease(objective),
        )
        has_stagnated = candidate.iterations > fit.candidate.iterations and decrease < max(
            rung.min_decrease * chi2 / 2, rung.negligible_decrease
        )
        return replace(
            fit,
            candidate=candidate,
            rung_values=(*fit.rung_values[:-1], candidate.value),
            chi2=chi2,
            recent_decrease=decrease,
            has_converged=(has_stagnated or candidate.status != "ran out of iterations") and not task.stop.is_set(),
        )

    def _score_candidate(self, objective: Objective, fit: RungFit) -> Candidate:
        """Return the candidate of `fit` with the objective's value at a finer tolerance than its rung's."""
        tolerance = _SCORE_TOLERANCE_FACTOR * RUNGS[fit.rung].tolerance
        with limit_steps(objective, self._get_max_steps(tolerance)):
            value = objective.value(fit.candidate.x, tolerance)
        status = "converged" if fit.is_finished else "ran out of iterations"
        return replace(fit.candidate, value=value, status=status)

    def _get_max_steps(self, tolerance: float) -> int:
        return int(self.max_steps * (RUNGS[0].tolerance / tolerance) ** 0.15)

    @contextmanager
    def _apply_rung(self, objective: Objective, rung: Rung) -> Iterator[None]:
        surrogate = compress_predictions(objective, rung.min_error, True) if rung.min_error else nullcontext()
        absolute_factors = objective.get_native_state().evaluation.absolute_factors
        absolute_factors[:] = rung.absolute_factor
        try:
            with surrogate, limit_steps(objective, self._get_max_steps(rung.tolerance)):
                yield
        finally:
            absolute_factors[:] = 1.0


def _read_residuals(objective: Objective) -> np.ndarray:
    """Return the standardised residuals of this thread's last evaluation."""
    likelihood = objective.get_native_state()
    return np.array(likelihood.residuals / math.sqrt(likelihood.variance or 1.0))


def _draw_start(task: Task, fit: RungFit) -> np.ndarray:
    objective, origin, tolerance = task.objective, fit.candidate.x, RUNGS[fit.rung].tolerance
    if fit.strategy == "resample":
        return _draw_hop(task, origin, tolerance)
    if fit.strategy != "central":
        return origin
    fraction = task.rng.uniform(0.3, 1.0)
    points = (origin + fraction * (random_start(objective, task.rng) - origin) for _ in range(_START_DRAW_COUNT))
    return min((solve_nuisance(objective, x, tolerance) for x in points), key=lambda start: start.value).x


def _draw_hop(task: Task, parent: np.ndarray, tolerance: float) -> np.ndarray:
    """Return `parent` with some insensitive parameters resampled, so that its large residuals change.

    A fit stagnates where a part of the model is saturated or much faster than the data, since no parameter of that
    part has a gradient. Most draws leave it so, and these accumulate. Of the others, the one is taken that changes the
    large residuals most and the small ones least.
    """
    objective, rng = task.objective, task.rng
    linearization = objective.linearize(parent, tolerance)
    if linearization.value == math.inf:
        return parent
    squares = (residuals := _read_residuals(objective)) ** 2
    sensitivities = np.sqrt(linearization.fisher.diagonal()) * objective.transform.units
    threshold = max(10 ** rng.uniform(*_SENSITIVITY_EXPONENTS), np.quantile(sensitivities, 0.25))
    best, best_score, chi2 = parent, -1.0, squares.sum() + 1e-300
    for _ in range(_HOP_DRAW_COUNT):
        is_resampled = (sensitivities <= threshold) & (rng.random(len(parent)) < _RESAMPLING_PROBABILITY)
        draw = solve_nuisance(objective, np.where(is_resampled, random_start(objective, rng), parent), tolerance)
        if draw.value < math.inf:
            increase = max(0.0, 2 * (draw.value - linearization.value) / chi2)
            score = np.minimum((_read_residuals(objective) - residuals) ** 2, squares).sum() / math.sqrt(2 + increase)
            best, best_score = (draw.x, score) if score > best_score else (best, best_score)
            parent = draw.x if increase < _NEUTRAL_INCREASE else parent
    return best
