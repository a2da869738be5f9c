"""The fitted structures of one equation, and their posterior probabilities."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from sbml_estimate_alternating_regression.equation import Pattern, SSystemEquation


@dataclass(frozen=True, eq=False)
class FittedStructure:
    """A fitted pattern. The lower its criterion, the better."""

    pattern: Pattern
    theta: np.ndarray
    criterion: float


Structures = dict[Pattern, FittedStructure]
_get_criterion = attrgetter("criterion")


class StructureRanking:
    """Fitted structures, compared by Kashyap's information criterion.

    That is -2 log(posterior probability) in Laplace's approximation. Where the BIC charges log(n) for every order,
    it charges for how closely the data fix each, so it asks more of exact data than of noisy ones. The prior odds
    against each order are added, which grow with the number of variables, and so is the AICc's small-sample term.
    """

    def __init__(self, equation: SSystemEquation) -> None:
        self.equation = equation
        self.structures: Structures = {}
        self.penalties = equation.penalties

    def sort_structures(self) -> list[FittedStructure]:
        return sorted(self.structures.values(), key=_get_criterion)

    @property
    def best(self) -> FittedStructure:
        return min(self.structures.values(), key=_get_criterion)

    def compute_penalty(self, pattern: Sequence[int], hessian: np.ndarray) -> float:
        """Return the criterion minus the deviance. `hessian` is half the deviance's Hessian over `pattern`."""
        size, free = len(pattern), list(pattern)
        shrinkage = np.linalg.slogdet(hessian)[1] - np.log(self.equation.prior[1, free]).sum()
        small_sample = 2 * size * (size + 1) / max(self.equation.count - size - 1, 0.1)
        return float(max(shrinkage, 0.0) + self.penalties[free].sum() + small_sample)

    def fit_pattern(self, pattern: Pattern, starts: Iterable[np.ndarray], max_iterations: int = 30) -> FittedStructure:
        """Fit `pattern` from each of `starts`, and return its best fit so far."""
        for start in starts:
            criterion, theta = self.equation.fit_coefficients(pattern, start, max_iterations)
            if np.isfinite(criterion):
                criterion += self.compute_penalty(pattern, self.equation.linearize(theta, np.array(pattern))[2])
            if pattern not in self.structures or criterion < self.structures[pattern].criterion:
                self.structures[pattern] = FittedStructure(pattern, theta, criterion)
        return self.structures[pattern]

    def merge_structures(self, structures: Structures) -> None:
        """Add `structures`, keeping the lower criterion for each pattern."""
        for pattern, structure in structures.items():
            self.structures[pattern] = min(self.structures.get(pattern, structure), structure, key=_get_criterion)

    def compute_weights(self, temperature: float = 1.0) -> list[tuple[FittedStructure, float]]:
        """Return each structure with a finite criterion and its probability, the best first.

        Differences of the criterion are divided by `temperature`.
        """
        ranked = [structure for structure in self.sort_structures() if np.isfinite(structure.criterion)]
        if not ranked:
            return [(self.best, 0.0)]
        weights = np.exp([(ranked[0].criterion - structure.criterion) / (2 * temperature) for structure in ranked])
        return list(zip(ranked, (weights / weights.sum()).tolist(), strict=True))
