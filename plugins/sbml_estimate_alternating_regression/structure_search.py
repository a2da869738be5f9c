"""The searches over the zero patterns of one equation."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, combinations
from math import comb
from typing import Self

import numpy as np

from sbml_estimate.plugin_api.utilities import InputError, limits
from sbml_estimate_alternating_regression.equation import Pattern, SSystemEquation
from sbml_estimate_alternating_regression.options import IdentifyOptions
from sbml_estimate_alternating_regression.ranking import FittedStructure, StructureRanking, Structures

_MAX_WIDE_VARIABLES = 7
"""Up to this number of variables, every search is wide: backward elimination also starts from all variables at once."""
_MAX_SCREENED = 4
"""The maximum number of regulators that pass the screening."""


class StructureSearch(StructureRanking):
    """A ranking with search strategies. Each strategy continues from the structures already fitted."""

    def __init__(self, equation: SSystemEquation, options: IdentifyOptions, is_wide: bool = False) -> None:
        super().__init__(equation)
        self.constraints, self.width, self.strategy = equation.constraints, equation.width, options.search
        self.is_wide = is_wide or self.width - 1 <= _MAX_WIDE_VARIABLES
        self.self_order_index = self.width + equation.index + 1
        self.max_size = max(min(options.max_orders + 3, equation.count - 2), len(self._get_sparsest_pattern()))

    @property
    def has_free_degradation(self) -> bool:
        """Whether the equation has a finite fit in which log(beta) and the self-order h are estimated."""
        is_free = self.constraints.lower < self.constraints.upper
        return bool(np.isfinite(self.best.criterion) and is_free[[self.width, self.self_order_index]].all())

    def _get_sparsest_pattern(self) -> Pattern:
        """Return the required orders, the known edges (in production, if allowed), and the self-order h."""
        pattern = set(self._get_required_pattern())
        for column in self.constraints.edges:
            if not {column, self.width + column} & pattern:
                pattern.add(column if self.constraints.allowed[column] else self.width + column)
        return tuple(sorted(pattern))

    def fit_sparsest(self) -> Self:
        """Fit the sparsest pattern from the equation's own starts, and return this search."""
        pattern = self._get_sparsest_pattern()
        self.fit_pattern(pattern, self.equation.get_starts(pattern))
        return self

    def run_strategy(self, thorough: bool) -> Structures:
        """Search as the option `search` says, and return all fitted structures."""
        if self.strategy == "sparsest-first":
            self._search_sparsest_first(thorough)
        elif self.strategy == "exhaustive":
            self._search_exhaustively()
        elif self.strategy == "screened":
            self._search_exhaustively({self.equation.index + 1, *self.constraints.edges, *self._screen_regulators()})
        return self.structures

    def _search_sparsest_first(self, thorough: bool) -> None:
        """Search stepwise, then by backward elimination, then stepwise again."""
        self._search_stepwise(5, 2)
        self._eliminate_backward(self.best, ())
        if self.is_wide:
            self._eliminate_backward(self.best, range(self.width))
        if thorough:
            for column in self._screen_regulators():
                self._eliminate_backward(self.best, [column])
        self._search_stepwise(*((10, 4) if thorough else (5, 1)))

    def _search_exhaustively(self, columns: Collection[int] | None = None) -> None:
        """Fit every pattern, or every one on the given variables. Each starts from the best that lacks one order."""
        required = self._get_required_pattern()
        allowed = np.flatnonzero(self.constraints.allowed).tolist()
        optional = [k for k in allowed if k not in required and (columns is None or k % self.width in columns)]
        sizes = range(min(self.max_size - len(required), len(optional)) + 1)
        if (total := sum(comb(len(optional), size) for size in sizes)) > limits.MAX_ZERO_PATTERNS:
            raise InputError(
                f"An exhaustive search would fit {total:,} patterns to one equation, and the limit is "
                f"{limits.MAX_ZERO_PATTERNS:,}. Lower max_orders, forbid edges, or use the search 'sparsest-first'."
            )
        for size in sizes:
            for extra in combinations(optional, size):
                pattern = tuple(sorted(required + extra))
                if self.constraints.contains_known_edges(pattern):
                    smaller = (self.structures.get(tuple(k for k in pattern if k != dropped)) for dropped in extra)
                    parent = min(filter(None, smaller), key=lambda structure: structure.criterion, default=self.best)
                    self.fit_pattern(pattern, [parent.theta])
        self.fit_pattern(self.best.pattern, [self.best.theta], 60)

    def _get_required_pattern(self) -> Pattern:
        self_order = [self.self_order_index] if self.constraints.allowed[self.self_order_index] else []
        return tuple(sorted({*np.flatnonzero(self.constraints.required).tolist(), *self_order}))

    def _is_optional(self, index: int) -> bool:
        return not self.constraints.required[index] and index != self.self_order_index

    def _screen_regulators(self) -> list[int]:
        """Return the columns of the regulators with the largest Wald statistics, linearized at the best structure."""
        allowed, target_column = self.constraints.allowed, self.equation.index + 1
        others = [c for c in range(1, self.width) if c != target_column and (allowed[c] or allowed[self.width + c])]
        free = np.array([c if allowed[c] else self.width + c for c in others] + [0, self.width, self.self_order_index])
        theta = self.best.theta
        value, negative_gradient, hessian = self.equation.linearize(theta, np.arange(2 * self.width))
        if not np.isfinite(value):
            return []
        remaining = np.setdiff1d(self.best.pattern, free)
        covariance = _invert_hessian(hessian[np.ix_(free, free)])
        gradient = negative_gradient[free] + hessian[np.ix_(free, remaining)] @ theta[remaining]
        estimates = theta[free] + covariance @ gradient
        wald_statistics = (estimates**2 / covariance.diagonal())[: len(others)]
        return [others[k] for k in np.argsort(-wald_statistics)[:_MAX_SCREENED]]

    def _search_stepwise(self, neighbour_count: int, max_stagnation: int) -> None:
        """Add, drop or exchange one order at a time, always from the best structure not yet expanded.

        Fit `neighbour_count` neighbours of each, and end after `max_stagnation` expansions without a decrease.
        """
        expanded: set[Pattern] = set()
        stagnation_count = 0
        while stagnation_count < max_stagnation:
            parent = next((s for s in self.sort_structures() if s.pattern not in expanded), None)
            if parent is None or not np.isfinite(parent.criterion):
                return
            best_criterion = self.best.criterion
            expanded.add(parent.pattern)
            for pattern, start in self._generate_neighbours(parent, neighbour_count):
                self.fit_pattern(pattern, [start], 12)
            stagnation_count += 1
            if self.best.criterion < best_criterion - 0.5:
                self.fit_pattern(self.best.pattern, [self.best.theta], 60)
                stagnation_count = 0

    def _generate_neighbours(
        self, parent: FittedStructure, neighbour_count: int
    ) -> Iterator[tuple[Pattern, np.ndarray]]:
        """Yield (pattern, start): each order moved to the other term, then the best predicted unfitted patterns."""
        optional = [k for k in parent.pattern if self._is_optional(k)]
        for index in optional:
            other = (index + self.width) % (2 * self.width)
            pattern = tuple(sorted({*parent.pattern, other} - {index}))
            if self.constraints.allowed[other] and pattern not in self.structures:
                start = parent.theta.copy()
                start[other] -= start[index]
                yield pattern, start
        derivatives = self.equation.linearize(parent.theta, np.arange(2 * self.width))[1:]
        predictions = (self._predict_criteria(parent, k, *derivatives, neighbour_count) for k in [None, *optional])
        for _, pattern in sorted(chain.from_iterable(predictions)):
            is_new = pattern not in self.structures and len(pattern) <= self.max_size
            if neighbour_count and is_new and self.constraints.contains_known_edges(pattern):
                neighbour_count -= 1
                yield pattern, parent.theta

    def _predict_criteria(
        self,
        parent: FittedStructure,
        dropped: int | None,
        negative_gradient: np.ndarray,
        hessian: np.ndarray,
        neighbour_count: int,
    ) -> Iterator[tuple[float, Pattern]]:
        """Yield (predicted criterion, pattern) after removing `dropped` and adding zero, one or two orders."""
        width, count, retained = self.width, self.equation.count, [k for k in parent.pattern if k != dropped]
        gradient, decrease = negative_gradient, 0.0
        if dropped is not None:
            gradient = negative_gradient + hessian[dropped] * parent.theta[dropped]
            decrease = -parent.theta[dropped] * (negative_gradient[dropped] + gradient[dropped])
        retained_hessian = hessian[np.ix_(retained, retained)]
        covariance, base = _invert_hessian(retained_hessian), self.compute_penalty(retained, retained_hessian)
        coupling = covariance @ hessian[retained]
        decrease = decrease + gradient[retained] @ covariance @ gradient[retained]
        gradient, precision = gradient - gradient[retained] @ coupling, self.equation.prior[1]
        conditional_precision = np.maximum(hessian.diagonal() - (hessian[retained] * coupling).sum(axis=0), precision)
        penalties = np.where(
            self.constraints.allowed, self.penalties + np.log(conditional_precision / precision), np.inf
        )
        penalties[list(parent.pattern)] = np.inf
        cross = hessian.diagonal(width) - (hessian[retained, :width] * coupling[:, width:]).sum(axis=0)
        ratio, first = cross / conditional_precision[:width], gradient**2 / conditional_precision
        second = (gradient[width:] - ratio * gradient[:width]) ** 2 / np.maximum(
            conditional_precision[width:] - ratio * cross, 1.0
        )
        decreases = decrease + np.concatenate([first, first[:width] + second, [0.0]])
        penalties = np.concatenate([penalties, penalties[:width] + penalties[width:], [0.0]])
        criteria = base + penalties + count * np.log(np.maximum(1 - decreases / count, 1e-6))
        for k in np.argsort(criteria)[:neighbour_count].tolist():
            if np.isfinite(criteria[k]):
                freed = [k] if k < 2 * width else [k - 2 * width, k - width] if k < 3 * width else []
                yield criteria[k], tuple(sorted(retained + freed))

    def _eliminate_backward(self, parent: FittedStructure, columns: Iterable[int]) -> None:
        """Add the variables of `parent` and `columns` to both terms, then drop orders until the deviance rises.

        This reaches structures that no single change leads to, such as one with the same order in both terms.
        """
        active_columns = {k % self.width for k in parent.pattern} | set(columns)
        pattern = tuple(
            k for k in np.flatnonzero(self.constraints.allowed).tolist() if k % self.width in active_columns
        )
        if len(pattern) > self.equation.count - 2:
            return
        current = self.fit_pattern(pattern, [parent.theta, self._normalize_coefficients(parent.theta)], 40)
        while np.isfinite(current.criterion) and (smaller := self._prune_orders(current)):
            current = self.fit_pattern(smaller[0], [smaller[1]])
        self.structures = {key: s for key, s in self.structures.items() if len(s.pattern) <= self.max_size}

    def _prune_orders(self, parent: FittedStructure) -> tuple[Pattern, np.ndarray] | None:
        """Return (pattern, start) without the least significant orders of `parent`, or None if all are needed."""
        free, retained, theta = list(parent.pattern), set(parent.pattern), parent.theta.copy()
        covariance, deviance_increase = _invert_hessian(self.equation.linearize(theta, np.array(free))[2]), 0.0
        while removals := [
            (theta[k] ** 2 / max(covariance[i, i], 1e-300) - self.penalties[k], i, k)
            for i, k in enumerate(free)
            if k in retained and self._is_optional(k) and self.constraints.contains_known_edges(list(retained - {k}))
        ]:
            net, i, k = min(removals)
            deviance_increase += net + self.penalties[k]
            # The first may cost about what an order does. Others go without a new fit only if they hardly matter.
            if deviance_increase > 2.0 and (len(retained) < len(free) or net > 30.0):
                break
            theta[free] -= covariance[i] * theta[k] / covariance[i, i]
            covariance = covariance - np.outer(covariance[i], covariance[i]) / covariance[i, i]
            retained.remove(k)
        return (tuple(sorted(retained)), theta) if len(retained) < len(free) else None

    def _normalize_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Return `theta` with the same linearization, a net self-order of -1 and all regulation in production.

        A poor structure often fits best as two huge terms that nearly cancel, from where fits never come back.
        """
        net, target_column = theta[: self.width] - theta[self.width :], self.equation.index + 1
        scale = np.clip(abs(net[target_column]), 1e-3, 1.0)
        normalized = np.append(net / scale, np.zeros(self.width))
        normalized[[target_column, self.self_order_index]] = 0.0, 1.0
        normalized[[0, self.width]] += (theta[0] + theta[self.width]) / 2 + np.log(scale) - normalized[0] / 2
        return normalized


def _invert_hessian(hessian: np.ndarray) -> np.ndarray:
    return np.linalg.inv(hessian + np.diag(1e-13 * hessian.diagonal()))
