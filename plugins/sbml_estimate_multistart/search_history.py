"""The history of local fits, and the stopping rule.

Nothing here reads a clock. Cost is the engines' operation count, so a seed gives one result on any number of
workers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.plugin_api.estimation import MIN_HIT_COUNT, SIGNIFICANT_DELTA_NLL, get_value_tolerance
from sbml_estimate.plugin_api.problem import Objective

HOPS = ("resample", "gaussian_mutation", "crossover", "hop_chain")
"""The start strategies that derive from earlier fits, and so are no independent evidence for them."""

OSCILLATOR_STRATEGIES = ("oscillation", "hop_chain")

OPERATIONS_PER_SECOND = 1e9
"""The approximate throughput of one core."""

_MAX_ELITE_SIZE = 12
_MIN_IMPROVEMENT = 5  # In units of `value_tolerance`. A smaller decrease does not prolong the search.


def count_operations(*objectives: Objective) -> float:
    """Return the cumulative cost of this thread's evaluations of `objectives`."""
    return sum(objective.get_native_state().evaluation.operation_count for objective in objectives)


@dataclass(frozen=True, eq=False)
class LocalFit:
    """A fit, with its objective value and integration step count at the coarse tolerance.

    Attributes:
        is_refined: Whether it has been continued at a finer tolerance.
        is_suspended: Whether it stopped at a cost limit, and can be resumed.
    """

    candidate: Candidate
    strategy: str
    coarse_value: float
    operation_count: float
    steps: int
    is_refined: bool = False
    is_suspended: bool = False


@dataclass(frozen=True)
class IncumbentState:
    """The best results so far, which new fits are compared with.

    Attributes:
        pruning_threshold: A fit that cannot reach this value at the coarse tolerance is pruned.
        elite: The best points of distinct optima, the best first.
        operation_count: The cost of the search so far.
    """

    best: float = math.inf
    pruning_threshold: float = math.inf
    steps: int = 0
    elite: tuple[np.ndarray, ...] = ()
    operation_count: float = 0.0


class SearchHistory:
    """The finished fits. `cost_budget` is the operation count that a certain improvement would justify."""

    def __init__(self, cost_budget: float) -> None:
        self.fits: list[LocalFit] = []
        self.operation_count = 0.0
        self.best = math.inf
        self._cost_budget = cost_budget
        self._improvement_cost, self._improvement_value = 0.0, math.inf
        self._significant_cost, self._significant_value = 0.0, math.inf
        self._ranked: list[LocalFit] = []

    @property
    def value_tolerance(self) -> float:
        """Values closer than this count as one optimum."""
        return get_value_tolerance(self.best)

    def add_fits(self, fits: list[LocalFit]) -> None:
        self.best = self._ranked[0].candidate.value if self._ranked else math.inf
        for fit in fits:
            self.operation_count += fit.operation_count
            self.best = min(self.best, fit.candidate.value)
            if self.best < self._improvement_value - _MIN_IMPROVEMENT * self.value_tolerance:
                self._improvement_cost, self._improvement_value = self.operation_count, self.best
            if self.best < self._significant_value - SIGNIFICANT_DELTA_NLL:
                self._significant_cost, self._significant_value = self.operation_count, self.best
        self.fits += fits
        self._ranked += [fit for fit in fits if fit.candidate.value < math.inf]
        self._ranked.sort(key=lambda fit: fit.candidate.value)

    def pop_suspended(self, max_count: int) -> list[LocalFit]:
        """Remove and return the suspended fits among the best `max_count`, which are added again once resumed."""
        fits = [fit for fit in self._ranked[:max_count] if fit.is_suspended]
        self.fits = [fit for fit in self.fits if fit not in fits]
        self._ranked = [fit for fit in self._ranked if fit not in fits]
        self.operation_count -= sum(fit.operation_count for fit in fits)
        return fits

    def list_optima(self, min_delta: float, max_count: int) -> list[Candidate]:
        """Return up to `max_count` of the best fits whose values differ by over `min_delta`, the best first."""
        optima: list[Candidate] = []
        for fit in self._ranked:
            if not optima or fit.candidate.value > optima[-1].value + min_delta:
                optima.append(fit.candidate)
            if len(optima) == max_count:
                break
        return optima

    def get_incumbent(self) -> IncumbentState:
        if not self._ranked:
            return IncumbentState(operation_count=self.operation_count)
        first, elite = self._ranked[0], self.list_optima(3 * self.value_tolerance, _MAX_ELITE_SIZE)
        # With very precise data, the coarse tolerance alone raises the objective by several units.
        coarse_values = [
            fit.coarse_value for fit in self._ranked[:5] if fit.candidate.value < self.best + self.value_tolerance
        ]
        pruning_threshold = self.best + 3 + 2 * max(0.0, min(coarse_values) - self.best)
        points = tuple(candidate.x for candidate in elite)
        return IncumbentState(self.best, pruning_threshold, first.steps, points, self.operation_count)

    def count_hits(self, tolerance_factor: float = 1) -> tuple[int, int, int]:
        """Return the counts of finite independent starts, of those at the best value, and of hops at the best value."""
        threshold = self.best + tolerance_factor * self.value_tolerance
        is_hop = [fit.strategy in HOPS for fit in self._ranked if fit.candidate.value < threshold]
        return sum(fit.strategy not in HOPS for fit in self._ranked), is_hop.count(False), is_hop.count(True)

    def is_reproduced(self) -> bool:
        """Return whether the best value has been confirmed as far as an adequate fit requires.

        A large model has many adequate optima that differ by a few units, and starts seldom agree on one. The search
        then ends once it has stopped gaining.
        """
        start_count = self.count_hits()[0]
        hit_count = self.count_hits(SIGNIFICANT_DELTA_NLL / self.value_tolerance)[1]
        cost_ratio = self.operation_count / max(self._significant_cost, 1.0)
        if hit_count >= MIN_HIT_COUNT:
            return cost_ratio > 2 and (self.operation_count > 0.3 * OPERATIONS_PER_SECOND or start_count >= 24)
        return cost_ratio > 3 and start_count >= 12 and self.operation_count > 5 * OPERATIONS_PER_SECOND

    def has_converged(self, is_inadequate: bool) -> bool:
        """Return whether more starts are unlikely to find a better fit.

        A few starts that agree prove little, since a poor optimum may attract most of them. So the more they disagree,
        the more are required: up to 600, which find a basin of 1% with a chance of 99.7%. Costly starts end sooner.
        After n of them, the next finds a better optimum with a chance of about 1 / n^2, and must justify its cost.
        If the best fit `is_inadequate`, a better one is likely, so cheap starts continue even if all agree.
        """
        starts, hits, _ = self.count_hits(_MIN_IMPROVEMENT)
        if not starts:
            return len(self.fits) >= 500
        required_starts = 24 + 600 * (1 - hits / starts) ** 2
        is_exhausted = starts >= required_starts or (starts >= 12 and starts * self.operation_count > self._cost_budget)
        has_min_cost = not is_inadequate or self.operation_count > 0.3 * OPERATIONS_PER_SECOND or starts >= 200
        cost_ratio = self.operation_count / self._improvement_cost
        has_stagnated = (
            cost_ratio > 2
            if hits >= MIN_HIT_COUNT
            else cost_ratio > 8 and self.operation_count > 5 * OPERATIONS_PER_SECOND
        )
        return is_exhausted and has_min_cost and has_stagnated
