"""The search for problems with costly simulations and few measurements for each parameter.

Its budget allows hundreds of iterations where a small model's allows millions, so fits advance in equal portions of
work, and only those that rank well on their rung continue (asynchronous successive halving, Li et al. 2020).
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.estimation.local import MAX_FOR_MATRIX
from sbml_estimate.estimation.protocol import Outcome, Run
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.estimation import (
    MIN_HIT_COUNT,
    SIGNIFICANT_DELTA_NLL,
    assess_adequacy,
    describe_evidence,
    get_value_tolerance,
)
from sbml_estimate.plugin_api.problem import Objective
from sbml_estimate_multistart.local_fit import limit_steps, refine_best
from sbml_estimate_multistart.rung_fit import RUNGS, RungFit, RungFitter, RungJob, create_start
from sbml_estimate_multistart.search_history import HOPS, OPERATIONS_PER_SECOND
from sbml_estimate_multistart.starts import select_parent

if TYPE_CHECKING:
    from sbml_estimate_multistart.options import MultistartOptions

_MIN_ITERATION_COST = 0.015 * OPERATIONS_PER_SECOND
_MIN_STATE_COUNT, _MAX_MEASUREMENTS_PER_PARAMETER = 50, 3
_PROBE_COUNT, _MAX_PROBE_STEPS = 4, 5_000
_TASK_ITERATIONS = 26
"""The cost limit of one task, in iterations on the first rung. It is doubled on the objective itself."""
_MIN_START_COUNT, _FITS_PER_EXTRA_START = 4, 50
_EARLY_FIT_COUNT = 12
_REDUCTION_FACTOR = 6
_EXTRAPOLATION_FACTOR = 3.0
_DUPLICATE_FRACTION = 0.03  # Of `chi2`.
_MAX_PARENT_COUNT = 8
_REFINEMENT_FRACTION = 0.1
_MIN_FITS_FOR_STAGNATION = 24
_EXTENDED_TASK_COUNT, _MAX_EXTENDED_COST = 160, 550 * OPERATIONS_PER_SECOND
"""The budget while the best fit is inadequate, if that is more than the usual one, which allows too few tasks."""


def create_halving_search(options: MultistartOptions, run: Run, centre: np.ndarray) -> SuccessiveHalving | None:
    """Return the search of `run.problem`, or None if the problem or the options do not suit it."""
    problem = run.problem
    is_suitable = (
        options.starts is None
        and options.hops
        and len(problem.model.states) >= _MIN_STATE_COUNT
        and len(problem.measurements) / _MAX_MEASUREMENTS_PER_PARAMETER <= len(centre) <= MAX_FOR_MATRIX
        and not (problem.constraints or run.objective.is_reference)
    )
    cost, step_count = _measure_iteration(run.objective, centre) if is_suitable else (0.0, 0)
    return SuccessiveHalving(options, run, centre, (cost, step_count)) if cost >= _MIN_ITERATION_COST else None


def _measure_iteration(objective: Objective, centre: np.ndarray) -> tuple[float, int]:
    """Return the operation count and the step count of one coarse iteration, or zeros if no probe can be simulated."""
    evaluation, rng, x = objective.get_native_state().evaluation, np.random.default_rng(0), centre
    with limit_steps(objective, _MAX_PROBE_STEPS):
        for _ in range(_PROBE_COUNT):
            initial_count = evaluation.operation_count
            if objective.linearize(x, RUNGS[0].tolerance).value < math.inf:
                return round(evaluation.operation_count - initial_count, -3), evaluation.steps
            x = (centre + random_start(objective, rng)) / 2
    return 0.0, 0


class SuccessiveHalving:
    """The fits of one search, and the choice of each round's tasks."""

    def __init__(self, options: MultistartOptions, run: Run, centre: np.ndarray, iteration: tuple[float, int]) -> None:
        self._options, self._run, self._centre = options, run, centre
        self._task_cost, self._max_steps = _TASK_ITERATIONS * iteration[0], 1000 + 5 * iteration[1]
        self._fits: list[RungFit] = []
        self._duplicate_margins = [0.0] * len(RUNGS)
        self._significant_cost, self._significant_value = 0.0, math.inf
        self._operation_count = 0.0

    def find_optimum(self, budget: float) -> Outcome:
        """Run rounds until convergence, cancellation or the operation count `budget`, and return all fits."""
        self._run_round([], self._build_first_starts())
        while not (self._run.stop.is_set() or self._has_converged() or self._is_exhausted(budget)):
            continued = [fit for rung in reversed(range(len(RUNGS))) if (fit := self._select_fit(rung))]
            self._run_round(continued, self._build_starts())
        fits = sorted(self._fits, key=lambda fit: fit.candidate.value)
        candidates, best = [fit.candidate for fit in fits], fits[0].candidate.value
        if best == math.inf:
            return Outcome(candidates)
        adequacy = "undecided"
        if not self._run.stop.is_set():
            adequacy = assess_adequacy(self._run.objective, candidates[0].x)
            refine = partial(refine_best, _REFINEMENT_FRACTION * self._operation_count)
            candidates[0] = self._run.map("final fit", refine, candidates[:1])[0]
        start_count, hit_count, hop_count = self._count_hits(get_value_tolerance(best))
        details = {
            "starts": start_count,
            "starts_at_best": hit_count,
            "hops_at_best": hop_count,
            "settled": self._has_converged(),
            "best_value": candidates[0].value if abs(candidates[0].value - best) < SIGNIFICANT_DELTA_NLL else best,
            "best_start": fits[0].strategy,
            "adequacy": adequacy,
            "search_operations": round(self._operation_count, -3),
        }
        return Outcome(candidates, details, [describe_evidence(details)])

    def _run_round(self, continued: list[RungFit], starts: list[RungJob]) -> None:
        jobs = [RungJob(fit, self._get_task_cost(fit.rung + fit.has_converged)) for fit in continued]
        thresholds = [self._get_best_value(rung) - margin for rung, margin in enumerate(self._duplicate_margins)]
        run, fitter = self._run, RungFitter(tuple(thresholds), self._max_steps)
        fits = run.map("starts", fitter.run_job, jobs + starts, each=lambda fit: run.offer(fit.candidate))
        for index, previous in enumerate(continued[: len(fits)]):
            # A failure at a finer tolerance must not lose a finite point.
            if fits[index].candidate.value == math.inf:
                fits[index] = replace(fits[index], candidate=previous.candidate)
            self._fits.remove(previous)
        for fit in fits:
            if fit.rung_values[-1] < self._get_best_value(fit.rung):
                self._duplicate_margins[fit.rung] = _DUPLICATE_FRACTION * fit.chi2 / 2
            self._fits.append(fit)
            self._operation_count += fit.operation_count
            if fit.candidate.value < self._significant_value - SIGNIFICANT_DELTA_NLL:
                self._significant_cost, self._significant_value = self._operation_count, fit.candidate.value

    def _get_task_cost(self, rung: int) -> float:
        return self._task_cost * (1 if RUNGS[rung].min_error else 2)

    def _get_best_value(self, rung: int) -> float:
        return min((fit.rung_values[rung] for fit in self._fits if fit.rung >= rung), default=math.inf)

    def _rank_fits(self, rung: int) -> list[RungFit]:
        """Return the fits with a value on `rung`, best first, without the hops that returned to a promoted fit."""

        def extrapolate_value(fit: RungFit) -> float:
            is_descending = fit.rung == rung and not fit.has_converged
            return fit.rung_values[rung] - is_descending * _EXTRAPOLATION_FACTOR * min(
                fit.recent_decrease, fit.chi2 / 8
            )

        def is_duplicate(fit: RungFit) -> bool:
            is_near = np.abs(promoted_values - fit.rung_values[rung]) < self._duplicate_margins[rung]
            return fit.rung == rung and fit.has_converged and fit.strategy in HOPS and bool(is_near.any())

        fits = [fit for fit in self._fits if fit.rung >= rung and fit.rung_values[rung] < math.inf]
        promoted_values = np.array([fit.rung_values[rung] for fit in fits if fit.rung > rung])
        return sorted((fit for fit in fits if not is_duplicate(fit)), key=extrapolate_value)

    def _select_fit(self, rung: int) -> RungFit | None:
        """Return the best unfinished fit among the leading ones on `rung`, to be continued or promoted."""
        ranked = self._rank_fits(rung)
        leading = ranked[: 2 + len(ranked) // _REDUCTION_FACTOR]
        if not RUNGS[rung].min_error:  # A finer tolerance changes a value too little to close a large gap.
            max_value = self._get_best_value(rung) + SIGNIFICANT_DELTA_NLL + self._duplicate_margins[rung]
            leading = [fit for fit in leading if not fit.has_converged or fit.rung_values[rung] < max_value]
        return next((fit for fit in leading if fit.rung == rung and not fit.is_finished), None)

    def _build_first_starts(self) -> list[RungJob]:
        starts = [create_start("graduated", self._centre, 0, self._task_cost)]
        if self._options.use_start_values:
            rung = next(index for index, rung in enumerate(RUNGS) if not rung.min_error)
            starts.append(create_start("start_values", self._centre, rung, self._task_cost))
        return starts + [create_start("central", self._centre, 0, self._task_cost)] * (_MIN_START_COUNT - len(starts))

    def _build_starts(self) -> list[RungJob]:
        """Return independent starts, hops from the best fits of the first rung, and hops from the best fits of all."""
        surrogate_elite = [fit.candidate.x for fit in self._rank_fits(0)[:_MAX_PARENT_COUNT]]
        ranked = sorted((fit.candidate for fit in self._fits), key=lambda candidate: candidate.value)
        elite = [candidate.x for candidate in ranked[:_MAX_PARENT_COUNT] if candidate.value < math.inf]
        central, surrogate_hop, hop = (0, list[np.ndarray]()), (0, surrogate_elite), (1, elite)
        # After the first rounds, nearly all improvements descend from the best fits of all.
        is_early, starts = len(self._fits) < _EARLY_FIT_COUNT, []
        rare_kind = surrogate_hop if self._run.rng.random() < 0.5 else central
        kinds = [surrogate_hop, hop, surrogate_hop, central] if is_early else [hop, hop, hop, rare_kind]
        for index in range(_MIN_START_COUNT + len(self._fits) // _FITS_PER_EXTRA_START):
            rung, parents = kinds[index % len(kinds)]
            origin = select_parent(parents, self._run.rng) if parents else self._centre
            starts.append(
                create_start("resample" if parents else "central", origin, rung * bool(parents), self._task_cost)
            )
        return starts

    def _count_hits(self, tolerance: float) -> tuple[int, int, int]:
        """Return the counts of finite independent starts, of those at the best value, and of hops at the best value."""
        fits = [fit for fit in self._fits if fit.candidate.value < math.inf]
        threshold = min((fit.candidate.value for fit in fits), default=math.inf) + tolerance
        is_hop = [fit.strategy in HOPS for fit in fits if fit.candidate.value < threshold]
        return sum(fit.strategy not in HOPS for fit in fits), is_hop.count(False), is_hop.count(True)

    def _is_exhausted(self, budget: float) -> bool:
        if self._operation_count < budget:
            return False
        best = min((fit.candidate for fit in self._fits), key=lambda candidate: candidate.value)
        return (
            self._operation_count >= min(_EXTENDED_TASK_COUNT * self._task_cost, _MAX_EXTENDED_COST)
            or best.value == math.inf
            or assess_adequacy(self._run.objective, best.x) != "inadequate"
        )

    def _has_converged(self) -> bool:
        """Return whether the best value has stopped improving significantly, sooner if several starts are near it."""
        cost_ratio = self._operation_count / max(self._significant_cost, 1.0)
        if self._count_hits(SIGNIFICANT_DELTA_NLL)[1] >= MIN_HIT_COUNT:
            return cost_ratio > 2
        return cost_ratio > 8 and len(self._fits) >= _MIN_FITS_FOR_STAGNATION and self._significant_value < math.inf
