"""The loop of the whole-model search: choose a batch of starts, fit them, and decide whether to stop."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.estimation.protocol import Outcome, Run
from sbml_estimate.plugin_api.estimation import (
    SIGNIFICANT_DELTA_NLL,
    Adequacy,
    assess_adequacy,
    describe_evidence,
)
from sbml_estimate_multistart.allocation import Allocation
from sbml_estimate_multistart.local_fit import Fitter, Start, refine_best
from sbml_estimate_multistart.method_starts import MethodStarts
from sbml_estimate_multistart.oscillation import find_oscillating_series
from sbml_estimate_multistart.search_history import HOPS, OPERATIONS_PER_SECOND, LocalFit, SearchHistory
from sbml_estimate_multistart.starts import has_windows
from sbml_estimate_multistart.successive_halving import create_halving_search

if TYPE_CHECKING:
    from sbml_estimate_multistart.options import MultistartOptions

_COST_BUDGET, _COST_BUDGET_PER_SECOND = 1000 * OPERATIONS_PER_SECOND, 50 * OPERATIONS_PER_SECOND
_MIN_SECONDS, _SECONDS_PER_PARAMETER, _MAX_SECONDS = 25, 3, 90
"""The budget of a search without a time limit."""
_MAX_RESUMED_COUNT = 4
_MIN_COST_FOR_WINDOWS = 0.04 * OPERATIONS_PER_SECOND
"""About the cost of building the windows' objectives."""
_MIN_FITS_BEFORE_SCREENS = 12
"""One oscillation screen costs as much as many fits, and `window` starts solve most oscillators."""
_SCREENS_PER_CHAIN, _CHAIN_COST_FACTOR, _MAX_STARTS_PER_SCREEN = 4, 3, 7
"""A batch with screens: their number for each hop chain, its cost limit relative to theirs, and the other starts."""
_STRATEGIES = ("window", "graduated", "resample", "central", "gaussian_mutation", "uniform", "crossover")


class Search:
    """One search of `run.problem`."""

    def __init__(self, options: MultistartOptions, run: Run) -> None:
        self._options, self._run, self._centre = options, run, _compute_centre(options, run)
        time_limit = run.remaining() if run.remaining() < math.inf else 0.0
        self._history = SearchHistory(max(_COST_BUDGET, _COST_BUDGET_PER_SECOND * time_limit))
        seconds = min(max(_MIN_SECONDS, _SECONDS_PER_PARAMETER * len(run.problem.parameters)), _MAX_SECONDS)
        self._budget = math.inf if time_limit else seconds * OPERATIONS_PER_SECOND
        self._allocation, self._methods = Allocation(), MethodStarts(options.start_methods)
        self._strategies = [name for name in _STRATEGIES if name != "window" or has_windows(run.objective)]
        self._adequacy: Adequacy = "undecided"

    def find_optimum(self) -> Outcome:
        """Run batches until the search is done or cancelled, and return all fits."""
        run, history = self._run, self._history
        if halving := create_halving_search(self._options, run, self._centre):
            return halving.find_optimum(self._budget)
        self._fit_batch(self._build_first_batch())
        while not (run.stop.is_set() or self._is_done()):
            if self._adequacy != "adequate" and (method := self._methods.select_method(history)):
                self._fit_method_starts(method)
            else:
                self._fit_batch(self._build_batch())
        fits = sorted(history.fits + self._methods.fits, key=lambda fit: fit.candidate.value)
        candidates = [fit.candidate for fit in fits]
        if history.best == math.inf:
            return Outcome(candidates, notes=self._methods.notes)
        if not run.stop.is_set():
            max_operations = max(2 * OPERATIONS_PER_SECOND, history.operation_count / 5)
            candidates[0] = run.map("final fit", partial(refine_best, max_operations), candidates[:1])[0]
        is_same_optimum = abs(candidates[0].value - history.best) < SIGNIFICANT_DELTA_NLL
        starts, hits, hops = history.count_hits()
        details = {
            "starts": starts,
            "starts_at_best": hits,
            "hops_at_best": hops,
            "settled": self._has_converged(),
            "best_value": candidates[0].value if is_same_optimum else history.best,
            "best_start": fits[0].strategy,
            "adequacy": self._adequacy,
            "search_operations": round(history.operation_count, -3),
        }
        return Outcome(candidates, details, [*self._methods.notes, describe_evidence(details)])

    def _fit_batch(self, starts: list[Start]) -> None:
        self._add_fits(self._run_fits(starts, "", _MAX_RESUMED_COUNT))

    def _fit_method_starts(self, method: str) -> None:
        starts = self._methods.request_starts(self._run, method)
        fits = self._run_fits(starts, f"{method} ", 0) if starts else []
        if self._methods.record_call(method, fits, self._history):
            self._add_fits(fits)

    def _run_fits(self, starts: list[Start], label_prefix: str, max_resumed_count: int) -> list[LocalFit]:
        """Return the fits from `starts`, and the resumed ones. A map's label seeds its tasks."""
        run, history = self._run, self._history
        if self._options.starts is not None:
            starts = starts[: self._options.starts - self._count_fits()]
        fitter = Fitter(history.get_incumbent(), self._centre, can_suspend=self._options.starts is None)
        fits = run.map(f"{label_prefix}starts", fitter.begin_fit, starts, each=self._offer)
        fitter = fitter.lower_threshold(fits)
        pending = [fit for fit in fits if fitter.is_pending(fit)]
        self._allocation.add_starts(fits)
        fits = [fit for fit in fits if fit not in pending]
        pending = sorted(pending + history.pop_suspended(max_resumed_count), key=lambda fit: fit.candidate.value)
        completed = []
        if pending and not run.stop.is_set():
            completed = run.map(f"{label_prefix}refinements", fitter.finish_fit, pending, each=self._offer)
        return fits + completed + pending[len(completed) :]

    def _add_fits(self, fits: list[LocalFit]) -> None:
        history, previous_best = self._history, self._history.best
        history.add_fits(fits)
        self._allocation.reward_best(fits)
        if history.best < previous_best - history.value_tolerance and not self._run.stop.is_set():
            self._adequacy = assess_adequacy(self._run.objective, history.get_incumbent().elite[0])

    def _count_fits(self) -> int:
        return len(self._history.fits) + len(self._methods.fits)

    def _offer(self, fit: LocalFit) -> None:
        self._run.offer(fit.candidate)

    def _build_first_batch(self) -> list[Start]:
        graduated = Start("graduated", self._centre)
        if not self._options.use_start_values:
            return [graduated]
        basic = Start("start_values", self._centre)
        return [basic] if self._options.starts == 1 else [graduated, basic]

    def _build_batch(self) -> list[Start]:
        """Return the next batch. Large batches reduce idle workers, but hops and pruning only use earlier batches."""
        history = self._history
        fit_count, mean_cost = len(history.fits), history.operation_count / len(history.fits) + 1
        max_cost = min(
            max(2 * OPERATIONS_PER_SECOND, history.operation_count / 4), self._budget - history.operation_count
        )
        size = max(2, int(min(max(fit_count // 2, min(fit_count + 2, 12)), max_cost / mean_cost)))
        can_hop = self._options.hops and history.best < math.inf
        strategies = [name for name in self._strategies if can_hop or name not in HOPS]
        if history.operation_count < _MIN_COST_FOR_WINDOWS:
            strategies = [name for name in strategies if name != "window"]
        starts = [Start(name) for name in self._allocation.select_strategies(strategies, size)]
        limits = self._allocation.allocate_screens(history)
        if limits and fit_count >= _MIN_FITS_BEFORE_SCREENS and self._has_oscillation:
            screens = [Start("oscillation", max_operations=limit) for limit in limits]
            chain_count = math.ceil(len(limits) / _SCREENS_PER_CHAIN) if can_hop else 0
            parents = self._allocation.select_chain_parents(history, chain_count)
            chains = [Start("hop_chain", x, _CHAIN_COST_FACTOR * limits[0]) for x in parents]
            return [*screens, *chains, *starts[: _MAX_STARTS_PER_SCREEN * len(limits)]]
        return starts

    @cached_property
    def _has_oscillation(self) -> bool:
        # On libRoadRunner, the thousands of simulations of one screen would take the whole budget.
        return not self._run.objective.is_reference and find_oscillating_series(self._run.problem) is not None

    def _has_converged(self) -> bool:
        if self._adequacy == "adequate" and self._history.is_reproduced():
            return True
        return self._history.has_converged(is_inadequate=self._adequacy == "inadequate")

    def _is_done(self) -> bool:
        if self._options.starts is not None:
            return self._count_fits() >= self._options.starts
        return self._has_converged() or self._history.operation_count + self._methods.operation_count >= self._budget


def _compute_centre(options: MultistartOptions, run: Run) -> np.ndarray:
    objective, start_values = run.objective, options.start_values or {}
    if options.use_start_values:
        x = objective.transform.to_search(np.array([start_values.get(id_, np.nan) for id_ in objective.transform.ids]))
        return np.where(np.isfinite(x), np.clip(x, objective.lower, objective.upper), objective.start)
    bounded = np.isfinite(objective.lower) & np.isfinite(objective.upper)
    return np.where(bounded, np.nan_to_num(objective.lower) / 2 + np.nan_to_num(objective.upper) / 2, objective.start)
