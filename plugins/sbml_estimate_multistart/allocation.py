"""Divide the search's effort among start strategies, in favour of those that have improved the best fit."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from sbml_estimate.plugin_api.estimation import SIGNIFICANT_DELTA_NLL
from sbml_estimate_multistart.search_history import (
    OPERATIONS_PER_SECOND,
    OSCILLATOR_STRATEGIES,
    LocalFit,
    SearchHistory,
)

_REWARD, _REWARD_DECAY = 2.0, 0.6
_SCREEN_FRACTION, _REWARDED_SCREEN_FRACTION, _MAX_SCREEN_COUNT = 0.5, 0.9, 12
_MAX_PARENT_COUNT = 32
_MIN_SCREEN_COST, _MAX_SCREEN_COST = 0.05 * OPERATIONS_PER_SECOND, 0.6 * OPERATIONS_PER_SECOND


class Allocation:
    """Each strategy's cost so far, and its weight, which is 1 plus a reward for recent significant improvements."""

    def __init__(self) -> None:
        self._costs: defaultdict[str, float] = defaultdict(float)
        self._rewards: defaultdict[str, float] = defaultdict(float)
        self._fit_counts: Counter[str] = Counter()
        self._best = math.inf
        self._parent_values: list[float] = []

    def add_starts(self, fits: Sequence[LocalFit]) -> None:
        """Record the first stages of a batch."""
        for fit in fits:
            self._costs[fit.strategy] += fit.operation_count
            self._fit_counts[fit.strategy] += 1

    def reward_best(self, fits: Sequence[LocalFit]) -> None:
        """Reward the strategy of the best of `fits`, if it improves significantly on the earlier batches."""
        best = min(fits, key=lambda fit: fit.candidate.value)
        if best.candidate.value + SIGNIFICANT_DELTA_NLL < self._best < math.inf:
            for strategy in self._rewards:
                self._rewards[strategy] *= _REWARD_DECAY
            self._rewards[best.strategy] += _REWARD
        self._best = min(self._best, best.candidate.value)

    def select_strategies(self, strategies: Sequence[str], count: int) -> list[str]:
        """Return `count` of `strategies`, each time the one with the fewest fits per weight, or the first such."""
        selected: list[str] = []
        fit_counts = self._fit_counts.copy()
        for _ in range(count):
            selected.append(min(strategies, key=lambda name: fit_counts[name] / (1 + self._rewards[name])))
            fit_counts[selected[-1]] += 1
        return selected

    def allocate_screens(self, history: SearchHistory) -> list[float]:
        """Return the cost limit of each `oscillation` start of the next batch. They share a budget with hop chains."""
        is_rewarded = any(self._rewards[name] for name in OSCILLATOR_STRATEGIES)
        fraction = _REWARDED_SCREEN_FRACTION if is_rewarded else _SCREEN_FRACTION
        available = fraction * history.operation_count - sum(self._costs[name] for name in OSCILLATOR_STRATEGIES)
        if available < _MIN_SCREEN_COST:
            return []
        count = min(math.ceil(available / _MAX_SCREEN_COST), _MAX_SCREEN_COUNT)
        return [min(history.operation_count, _MAX_SCREEN_COST)] * count

    def select_chain_parents(self, history: SearchHistory, count: int) -> list[np.ndarray]:
        """Return the start points of up to `count` hop chains: good optima from which few chains have started.

        Chains from one optimum soon stop improving, while those from a poorer one may reach another basin. So the
        rank of an optimum doubles with each chain from it.
        """
        optima = history.list_optima(SIGNIFICANT_DELTA_NLL, _MAX_PARENT_COUNT)
        values = np.array([optimum.value for optimum in optima])
        chain_counts = (np.abs(values[:, None] - self._parent_values) < SIGNIFICANT_DELTA_NLL / 2).sum(axis=1)
        indices = np.argsort(np.log2(np.arange(1, len(optima) + 1)) + chain_counts, kind="stable")[:count]
        self._parent_values += values[indices].tolist()
        return [optima[index].x for index in indices]
