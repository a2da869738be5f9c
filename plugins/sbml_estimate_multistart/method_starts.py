"""Start points from other methods, within a bounded share of the search's cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sbml_estimate.estimation.protocol import Run
from sbml_estimate.plugin_api.estimation import SIGNIFICANT_DELTA_NLL, try_method
from sbml_estimate_multistart.local_fit import Start
from sbml_estimate_multistart.search_history import OPERATIONS_PER_SECOND, LocalFit, SearchHistory

_SETUP_COST = 0.3 * OPERATIONS_PER_SECOND
"""The part of a call's cost that no engine counts: imports, smoothing and code generation."""
_FITS_PER_CALL = 3
"""The rest of a first call's predicted cost, in whole-model fits."""
_MAX_COST_RATIO = 0.5
"""The cost of the calls that gave no improvement, and of the next one, relative to that of the whole-model search."""


class MethodStarts:
    """The schedule of the calls of `methods`.

    Their cost and their fits stay out of the search's history unless a call improves the best fit. Until then the
    search makes exactly the fits that it would make without them, and is slower by at most `_MAX_COST_RATIO`.

    Attributes:
        operation_count: The cost that is not in the search's history.
        fits: The fits that are not in it.
        notes: Why methods were left out.
    """

    def __init__(self, methods: Sequence[str]) -> None:
        self.operation_count = 0.0
        self.fits: list[LocalFit] = []
        self.notes: list[str] = []
        self._methods = list(methods)
        self._failure_counts: Counter[str] = Counter()
        self._call_costs: dict[str, float] = {}

    def select_method(self, history: SearchHistory) -> str | None:
        """Return the method with the fewest calls without improvement, if its call is within the share."""
        if not self._methods:
            return None
        method = min(self._methods, key=self._failure_counts.__getitem__)
        if history.best == math.inf and len(history.fits) >= 2 * _FITS_PER_CALL and method not in self._call_costs:
            return method
        default_cost = _SETUP_COST + _FITS_PER_CALL * history.operation_count / len(history.fits)
        share = _MAX_COST_RATIO * history.operation_count / math.sqrt(1 + self._failure_counts[method])
        return method if self.operation_count + self._call_costs.get(method, default_cost) <= share else None

    def request_starts(self, run: Run, method: str) -> list[Start]:
        """Return the start points of `method`. One that gives none is not called again."""
        outcome = try_method(run, method, {"starts_only": True})
        self._call_costs[method] = _SETUP_COST + outcome.details.get("operation_count", 0.0)
        starts = [Start(method, candidate.x) for candidate in outcome.candidates if np.isfinite(candidate.x).all()]
        if not starts:
            self._methods.remove(method)
            self.notes += outcome.notes
        return starts

    def record_call(self, method: str, fits: list[LocalFit], history: SearchHistory) -> bool:
        """Record the last call of `method`, and return whether its `fits` improve on `history` and belong in it."""
        is_improvement = any(fit.candidate.value + SIGNIFICANT_DELTA_NLL < history.best for fit in fits)
        if is_improvement:
            history.operation_count += self._call_costs[method]
        self._call_costs[method] += sum(fit.operation_count for fit in fits)
        if not is_improvement:
            self.fits += fits
            self.operation_count += self._call_costs[method]
            self._failure_counts[method] += 1
        return is_improvement
