"""The objective on libRoadRunner, whose model can be loaded on a thread during the search."""

from __future__ import annotations

import math
import threading
from contextlib import suppress

from sbml_estimate.engine.deadline import DeadlineError, get_deadline
from sbml_estimate.engine.reference_costs import estimate_costs
from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.problem import Problem

_MIN_PRELOAD_SECONDS = 0.25
_MIN_TIME_FRACTION = 0.5
"""With less than this fraction of its estimated time left, a confirmation is not started."""


class ReferenceLoader:
    """Creates the objective that confirms the score of a fit to `problem`.

    Attributes:
        load_seconds: The estimated time to load the model.
        simulation_seconds: The estimated time of one evaluation, once `set_step_count` has been called.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._costs = problem, estimate_costs(problem.model)
        self.load_seconds, self.simulation_seconds = self._costs.load_seconds, 0.0
        self._thread: threading.Thread | None = None
        self._objective: Objective | None = None

    def set_step_count(self, step_count: int) -> None:
        """Estimate `simulation_seconds` from the integration steps of one experiment."""
        self.simulation_seconds = self._costs.step_seconds * step_count * len(self._problem.experiments)

    def start_loading(self) -> None:
        """Load a large model on a thread, which libRoadRunner does without the GIL."""
        if self.load_seconds >= _MIN_PRELOAD_SECONDS:
            self._thread = threading.Thread(target=self._load_model, name="sbml-estimate-reference")
            self._thread.start()

    def get_objective(self, problem: Problem) -> Objective:
        """Return the objective of `problem`. Raises DeadlineError if it could not be evaluated in time."""
        deadline = get_deadline()
        deadline.require_seconds(
            _MIN_TIME_FRACTION * self.simulation_seconds + (0 if self._thread else self.load_seconds)
        )
        if self._thread:
            timeout = deadline.get_remaining_seconds()
            self._thread.join(timeout if timeout < math.inf else None)
            if self._thread.is_alive():
                raise DeadlineError
        return self._objective if self._objective and problem is self._problem else Objective(problem, REFERENCE_ENGINE)

    def _load_model(self) -> None:
        """When this thread ends, the engine keeps its loaded model for the next one."""
        with suppress(InputError):  # `get_objective` or its caller meets the same error.
            self._objective = objective = Objective(self._problem, REFERENCE_ENGINE)
            objective.get_native_state().evaluation.max_steps = 1
            objective.value(objective.start)
