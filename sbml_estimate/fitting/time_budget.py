"""The division of a fit's time limit among its stages."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal

from sbml_estimate.engine.deadline import NO_DEADLINE, Deadline, apply_deadline
from sbml_estimate.estimation.runtime.clock import Clock

if TYPE_CHECKING:
    from sbml_estimate.fitting.reference_loader import ReferenceLoader
    from sbml_estimate.problem.objective import Objective

Stage = Literal["search", "refinement", "scoring", "identifiability", "report"]

# The call returns within 1.1 * time_limit + 2 s. The last second is a margin for steps that cannot be interrupted.
_OVERRUN_FACTOR, _OVERRUN_SECONDS = 1.1, 1.0
_MIN_CALL_SECONDS = 10.0
"""With a shorter time limit, or on resuming near the limit, the stages after the search may last until this time."""

_SURPLUS_FRACTIONS = {"search": 0.2, "refinement": 0.2, "scoring": 0.3, "identifiability": 0.3}
"""Of the time after the search that no stage has reserved. A stage may also use what earlier ones have left."""

_MAX_CHECK_FRACTION = 0.3
"""The checks may shorten the search by this fraction. One that would need more gets no reserve."""
_SAVING_SECONDS, _SAVING_SECONDS_PER_ROW = 1.5, 4e-5
"""Of the result files, the page and the plot of the fit. It is about twice their usual time, since they cannot be
interrupted. Further plots get only the time that is left."""
_LAST_PLOT_SECONDS = 0.5
"""Of a plot that starts just before the report's end time, and of the page that follows it."""
_CANCELLATION_SECONDS, _CANCELLATION_SECONDS_PER_ROW = 0.2, 1e-5
"""In which a cancelled estimator scores what it has found."""
_SCORING_SECONDS = 0.4
"""In which libRoadRunner is imported and loads a model that is too small to be loaded during the search."""
_SUMMARY_EVALUATIONS, _SUMMARY_EVALUATIONS_PER_PARAMETER = 12, 1 / 16
_SUMMARY_SECONDS_PER_PRODUCT = 2e-11  # Rows x parameters x parameters.
_MAX_PROBE_FRACTION = 0.1


class TimeBudget:
    """The end time of each stage on `clock`, which starts now.

    Attributes:
        search_end: When the search is cancelled. Its evaluations are interrupted a little later, at its stage's end.
        is_call_limited: Whether the limit is finite, and long enough to apply to the whole call.
        has_scoring_time: Whether there is time for libRoadRunner to confirm the score.
    """

    def __init__(self, time_limit: float = math.inf, has_report: bool = False) -> None:
        self.clock = Clock()
        self.search_end = self._time_limit = time_limit
        self.is_call_limited = _MIN_CALL_SECONDS <= time_limit < math.inf
        self.has_scoring_time, self._has_report = True, has_report
        self._end_times: dict[str, float] = {}
        self._call_end = _OVERRUN_FACTOR * time_limit + _OVERRUN_SECONDS

    def reserve_finalization(self, objective: Objective, reference: ReferenceLoader, thread_count: int = 1) -> None:
        """Move `search_end` forward by the cost of the later stages, estimated from one timed evaluation."""
        if self._time_limit == math.inf:
            return
        self._call_end = max(self._call_end, self.clock.resumed_seconds + _MIN_CALL_SECONDS)
        evaluation_seconds = self._time_evaluation(objective)
        reference.set_step_count(objective.get_native_state().evaluation.steps)
        now, row_count = self.clock.get_elapsed_seconds(), len(objective.problem.measurements)
        saving_seconds = _SAVING_SECONDS + _SAVING_SECONDS_PER_ROW * row_count + evaluation_seconds
        checks_end = self._call_end - self._has_report * saving_seconds
        reserves = dict.fromkeys(_SURPLUS_FRACTIONS, 0.0)
        reserves |= {
            "search": _CANCELLATION_SECONDS + _CANCELLATION_SECONDS_PER_ROW * row_count,
            "scoring": _SCORING_SECONDS + 2 * evaluation_seconds,
        }
        latest_end = checks_end - sum(reserves.values())
        available = latest_end - now - (1 - _MAX_CHECK_FRACTION) * (min(self._time_limit, latest_end) - now)
        if not objective.is_reference:
            # The model is loaded during the search, on one of its threads. The report simulates it once more.
            seconds = (1.5 + self._has_report) * reference.simulation_seconds
            cost = seconds + reference.load_seconds / thread_count
            self.has_scoring_time = cost <= available and reference.load_seconds < checks_end - seconds - now
            if self.has_scoring_time:
                reserves["scoring"], available = reserves["scoring"] + seconds, available - cost
        if (seconds := _estimate_summary_seconds(objective, evaluation_seconds)) <= available:
            reserves["identifiability"] = seconds
        self.search_end = end_time = min(self._time_limit, checks_end - sum(reserves.values()))
        surplus = checks_end - sum(reserves.values()) - self.search_end
        for stage, fraction in _SURPLUS_FRACTIONS.items():
            self._end_times[stage] = end_time = end_time + reserves[stage] + fraction * surplus

    def get_end_time(self, stage: Stage) -> float:
        """Return the time on `clock` at which the evaluations of `stage` are interrupted."""
        return self._end_times.get(stage, self._call_end - _LAST_PLOT_SECONDS)

    def limit_stage(self, stage: Stage, is_suspended: Callable[[], bool] = bool) -> AbstractContextManager[None]:
        """Return a context in which the deadline is the end of `stage`, except while `is_suspended()`."""
        end_time = self.get_end_time(stage)
        return self._apply_end_time(end_time, is_suspended)

    def close(self) -> None:
        self.clock.close()

    def _time_evaluation(self, objective: Objective) -> float:
        objective.get_native_state()  # Loading the engine's routines is no part of an evaluation's cost.
        start_time = self.clock.get_elapsed_seconds()
        with self._apply_end_time(start_time + _MAX_PROBE_FRACTION * (self._call_end - start_time)):
            objective.value(objective.start)
        return self.clock.get_elapsed_seconds() - start_time

    def _apply_end_time(self, end_time: float, is_suspended: Callable[[], bool] = bool) -> AbstractContextManager[None]:
        def get_remaining_seconds() -> float:
            return max(end_time - self.clock.get_elapsed_seconds(), math.ulp(1.0) if is_suspended() else 0.0)

        return apply_deadline(Deadline(get_remaining_seconds) if end_time < math.inf else NO_DEADLINE)


def _estimate_summary_seconds(objective: Objective, evaluation_seconds: float) -> float:
    parameter_count, row_count = len(objective.start), len(objective.problem.measurements)
    jacobian_cost = _SUMMARY_EVALUATIONS_PER_PARAMETER * parameter_count * objective.capabilities.relative_cost
    product_seconds = _SUMMARY_SECONDS_PER_PRODUCT * (row_count + 4 * parameter_count) * parameter_count**2
    return evaluation_seconds * (_SUMMARY_EVALUATIONS + jacobian_cost) + product_seconds
