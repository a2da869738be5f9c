"""Conservation laws, and the sparse elimination that finds and uses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import symengine

from sbml_estimate.model.model import Expr

CANCELLATION_TOLERANCE = 1e-10
"""A sum is treated as zero if its magnitude relative to its last term is at most this."""


class Elimination:
    """Gauss-Jordan elimination of homogeneous linear equations, each a dict from unknowns to coefficients.

    Attributes:
        solved: Each pivot as a linear combination of the non-pivot unknowns.
    """

    def __init__(self, may_pivot: Callable[[Any], bool] = lambda _: True) -> None:
        self.solved: dict[Any, dict[Any, float]] = {}
        self._may_pivot = may_pivot
        self._dependents: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)

    def add(self, equation: Mapping[Any, float]) -> None:
        """Add `equation`, unless its reduced form has no unknown that satisfies `may_pivot`."""
        reduced: dict[Hashable, float] = {}
        for unknown, coefficient in equation.items():
            _add_scaled_terms(reduced, self.solved.get(unknown, {unknown: 1.0}), coefficient)
        pivot = min(filter(self._may_pivot, reduced), key=lambda unknown: len(self._dependents[unknown]), default=None)
        if pivot is None:
            return
        factor = -reduced.pop(pivot)
        solution = {unknown: coefficient / factor for unknown, coefficient in reduced.items()}
        changed = self._dependents.pop(pivot)
        for dependent in changed:
            _add_scaled_terms(self.solved[dependent], solution, self.solved[dependent].pop(pivot, 0.0))
        self.solved[pivot] = solution
        for unknown in solution:
            self._dependents[unknown].update(changed | {pivot: None})


def _add_scaled_terms(total: dict[Any, float], terms: Mapping[Any, float], factor: float) -> None:
    for key, coefficient in terms.items():
        term = factor * coefficient
        total[key] = total.get(key, 0.0) + term
        if abs(total[key]) <= CANCELLATION_TOLERANCE * abs(term):
            del total[key]


def split_linear_terms(formula: Expr) -> dict[Expr, float]:
    """Return the numeric coefficient of each term of `formula`. A product with a single sum is expanded."""
    terms: dict[Expr, float] = {}
    for addend in formula.args if formula.is_Add else (formula,):
        factors = addend.args if addend.is_Mul else (addend,)
        sums = [factor for factor in factors if factor.is_Add]
        inner = split_linear_terms(sums[0]) if len(sums) == 1 else {symengine.Mul(*sums): 1.0}
        symbolic_factor = symengine.Mul(*(factor for factor in factors if not (factor.is_Add or factor.is_Number)))
        coefficient = float(symengine.Mul(*(factor for factor in factors if factor.is_Number)))
        _add_scaled_terms(terms, {symbolic_factor * term: value for term, value in inner.items()}, coefficient)
    return terms


def find_conservation_laws(rates: Mapping[str, Expr]) -> list[dict[str, float]]:
    """Return a basis of the weighted sums of states whose rates cancel term by term."""
    balances: dict[Expr, dict[str, float]] = defaultdict(dict)
    for state, rate in rates.items():
        for term, coefficient in split_linear_terms(rate).items():
            balances[term][state] = coefficient
    elimination = Elimination()
    # Sorting by length limits fill-in, and sorting by name makes the order deterministic.
    for balance in sorted(balances.values(), key=lambda balance: (len(balance), *balance.items())):
        elimination.add(balance)
    laws = {state: {state: 1.0} for state in rates if state not in elimination.solved}
    for state, solution in elimination.solved.items():
        for free, weight in solution.items():
            laws[free][state] = weight
    return [law for law in laws.values() if len(law) > 1]
