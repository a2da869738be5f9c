"""A limit on the total cost of the local fits in one stage after the search.

Cost is the engines' operation count, so the limit does not depend on the clock or on the number of workers.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sbml_estimate.engine.evaluation import Evaluation

_SEARCH_FRACTION, _MIN_OPERATIONS = 0.1, 1e9
_DEFAULT_OPERATIONS = 3e10
"""The limit after an estimator that reports no cost, and whose best point may not have been refined."""


class _OperationBudget(threading.local):
    remaining = math.inf


_budget = _OperationBudget()


def is_budget_exhausted() -> bool:
    return _budget.remaining <= 0


def compute_stage_operations(details: Mapping[str, Any]) -> float:
    """Return the limit of one stage, from the `search_operations` among the `details` of an estimator's outcome."""
    if "search_operations" not in details:
        return _DEFAULT_OPERATIONS
    return max(_MIN_OPERATIONS, _SEARCH_FRACTION * float(details["search_operations"]))


@contextmanager
def limit_operations(max_operations: float) -> Iterator[None]:
    """Let this thread's calls of `descend` share `max_operations`. Later calls only evaluate their start point."""
    previous, _budget.remaining = _budget.remaining, max_operations
    try:
        yield
    finally:
        _budget.remaining = previous


@contextmanager
def spend_operations(evaluation: Evaluation, max_operations: float) -> Iterator[float]:
    """Yield the count of `evaluation` at which a local fit must stop, and charge its cost. Nested fits share it."""
    previous, initial_count = _budget.remaining, evaluation.operation_count
    _budget.remaining = min(previous, max_operations)
    try:
        yield initial_count + _budget.remaining
    finally:
        _budget.remaining = previous - (evaluation.operation_count - initial_count)
