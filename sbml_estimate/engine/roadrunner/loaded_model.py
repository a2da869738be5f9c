"""A model of explicit ODEs, loaded in libRoadRunner and driven step by step."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from sbml_estimate.engine import status
from sbml_estimate.engine.deadline import DeadlineError, get_deadline
from sbml_estimate.engine.discontinuities.chatter import CROSSING_BUDGET, add_crossing_budget
from sbml_estimate.engine.discontinuities.modes import MAX_SWITCHES
from sbml_estimate.engine.reference_costs import estimate_costs
from sbml_estimate.engine.roadrunner import old_versions
from sbml_estimate.engine.roadrunner.sbml import write_roadrunner_sbml
from sbml_estimate.engine.roadrunner.time_scaling import EVENT_COUNT, TIME_SCALE, scale_time
from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.model import OdeModel
from sbml_estimate.model.sbml.writer import assign_sbml_ids

_load_lock = threading.Lock()
_MIN_STEPS = 30  # libRoadRunner tests a condition on states as a whole, and only at the ends of steps.
_MIN_TOLERANCE_AT_ZERO = 1e-130  # CVODE squares each rate divided by its tolerance, which must not overflow.


class _LogSuppressor:
    """libRoadRunner's log level is global, so it is restored only when the last thread leaves `suppress_log`."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._saved_level = threading.Lock(), 0, 0

    @contextlib.contextmanager
    def suppress_log(self) -> Iterator[None]:
        from roadrunner import Logger

        with self._lock:
            if not self._user_count:
                self._saved_level = Logger.getLevel()
                Logger.setLevel(Logger.LOG_FATAL)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    Logger.setLevel(self._saved_level)


suppress_log = _LogSuppressor().suppress_log


class SolverError(Exception):
    def __init__(self, outcome: int) -> None:
        self.status = outcome


class LoadedModel:
    """Every quantity is an SBML parameter, so values go in and out as arrays, with no units to convert.

    Attributes:
        states: The states at `time`.
        peaks: Their largest magnitudes at the times visited since `reset`.
        find_step_limit: If set, gives the limit of a step from the states, the time, a stop time and a guessed width.
    """

    def __init__(
        self, model: OdeModel, constants: Sequence[str], modes: Sequence[str], triggers: Sequence[str]
    ) -> None:
        import roadrunner

        costs = estimate_costs(model)
        get_deadline().require_seconds(costs.load_seconds)
        is_scaled, model = bool(model.events), add_crossing_budget(model)
        if old_versions.is_old_version():
            old_versions.silence_sundials()
            model = old_versions.add_comparison_roots(model)
        model, self._time_scale = (scale_time(model), TIME_SCALE) if is_scaled else (model, 1.0)
        sbml = write_roadrunner_sbml(model)
        with _load_lock:
            get_deadline().require_seconds(costs.load_seconds)
            options = roadrunner.LoadSBMLOptions()
            options.mutableInitialConditions = False
            options.noDefaultSelections = True
            self._runner = roadrunner.RoadRunner()
            try:
                # `load` also makes each id an attribute. Up to 2.10, an id such as `model` thereby breaks the class.
                self._runner._load(sbml, options)
            except RuntimeError as error:
                raise UnsupportedError(f"libRoadRunner cannot load the model: {error}") from error
        self._model = cast(Any, self._runner.getModel())
        self._integrator, ids = self._runner.getIntegrator(), assign_sbml_ids(model)
        sbml_indices = {id_: k for k, id_ in enumerate(self._model.getGlobalParameterIds())}
        self._indices = {id_: sbml_indices[sbml_id] for id_, sbml_id in ids.items() if sbml_id in sbml_indices}
        self._states, self._source_indices, self._modes, self._triggers = (
            self._get_indices(group) for group in (model.states, [*model.states, *constants], modes, triggers)
        )
        self._count_indices = self._get_indices([EVENT_COUNT]) if is_scaled else None
        state_indices = {ids[id_]: k for k, id_ in enumerate(model.states)}
        self._order = [state_indices[self._model.getStateVectorId(k)] for k in range(len(state_indices))]
        self._has_events = bool(model.events)
        self._step_seconds = costs.step_seconds
        self._max_call_steps = 0
        self._settings: tuple[float, list[float], int, float] | None = None
        self.find_step_limit: Callable[[np.ndarray, float, float, float], float] | None = None
        self._max_step = math.inf
        self._largest_step = 0.0  # Of the values of `_max_step` since the last restart.
        self._start = self.time = 0.0
        self.states, self.peaks = np.zeros(0), np.zeros(0)

    def reset(
        self, time: float, values: np.ndarray, relative: float, absolute: np.ndarray, max_steps: int, end: float
    ) -> None:
        """Clear pending events, and take the values of the states and then the constants."""
        step_limit = max((end - time) / _MIN_STEPS, 1e3 * math.ulp(end))
        settings = relative, absolute[self._order].tolist(), max_steps, step_limit
        affordable_steps = max(get_deadline().get_remaining_seconds() / self._step_seconds, 1.0)
        # A power of two seldom changes, so the settings are seldom applied again.
        max_call_steps = max_steps if affordable_steps >= max_steps else 2 ** int(math.log2(affordable_steps))
        if settings != self._settings or self._max_step != step_limit or self._max_call_steps != max_call_steps:
            self._settings, self._max_step, self._max_call_steps = settings, step_limit, max_call_steps
            self._integrator.setValue("relative_tolerance", relative)
            self._integrator.setValue("absolute_tolerance", settings[1])
            self._integrator.setValue("maximum_num_steps", max_call_steps)
            self._integrator.setValue("maximum_time_step", step_limit * self._time_scale)
        if self._has_events:
            self._model.reset()
        if self._count_indices is not None:
            self._model.setGlobalParameterValues(self._count_indices, np.zeros(1))
        self._model.setIntegrationStartTime(time * self._time_scale)
        self._set_model_time(time)
        self._model.setGlobalParameterValues(self._source_indices, values)
        self._set_model_time(-math.inf)  # Before the start, triggers have their initial values.
        self._start = self.time = time
        self.peaks = np.abs(values[: len(self._states)])

    def restart(self, modes: np.ndarray) -> None:
        """Set the modes and reset the step history. Events whose triggers this turns true fire."""
        if len(modes):
            self._model.setGlobalParameterValues(self._modes, modes)
        # The integrator looks for events on a restart only at what it takes for the start.
        self._integrator.setIntegrationStartTime(self.time * self._time_scale)
        self._model.setIntegrationStartTime(self._start * self._time_scale)
        self._integrator.restart(self.time * self._time_scale)
        self._largest_step = 0.0
        self.states = self._model.getGlobalParameterValues(self._states)

    def advance(self, time: float) -> None:
        if self._settings and self.time < time and min(self._settings[1]) < _MIN_TOLERANCE_AT_ZERO:
            self._leave_zero(self._settings[1], self.time + 1e-6 * min(time - self.time, 1.0))
        self._advance_within_limits(time)

    def _advance_within_limits(self, time: float) -> None:
        """Integrate up to `time`, in steps that cannot skip a pulse.

        CVODE steps past the time that it is asked for, and applies a new maximum step one step late. So it is asked
        for the middle of each safe interval, and is restarted if its next step might be longer than half of that.
        """
        width, interval_count = 0.0, 0
        while self.find_step_limit and self._settings and self.time < time and not self._is_halted():
            _, _, max_steps, step_limit = self._settings
            interval_count += 1
            if interval_count > max_steps:
                raise SolverError(status.TOO_MANY_STEPS)
            stop = self.time + 4 * step_limit
            limit = self.find_step_limit(self.states, self.time, stop, width)
            width = limit - self.time
            max_step = step_limit if limit == stop else max(0.25 * width, 8 * math.ulp(limit))
            if max_step != self._max_step:
                self._max_step = max_step
                self._integrator.setValue("maximum_time_step", max_step * self._time_scale)
            if self._largest_step > 2 * max_step:
                self._reinitialize()
            self._largest_step = max(self._largest_step, max_step)
            self._integrate(min(time, self.time + 0.5 * width))
        if not self._is_halted():  # The maximum step may be tiny by now.
            self._integrate(time)

    def _leave_zero(self, tolerances: list[float], time: float) -> None:
        """Integrate up to `time` with larger absolute tolerances for the states that are exactly zero."""
        minima = np.where(self.states[self._order] == 0, _MIN_TOLERANCE_AT_ZERO, 0.0)
        if not (minima > tolerances).any():
            return
        self._integrator.setValue("absolute_tolerance", np.maximum(tolerances, minima).tolist())
        try:
            self._reinitialize()
            self._advance_within_limits(time)
        finally:
            self._integrator.setValue("absolute_tolerance", tolerances)
        self._reinitialize()  # libRoadRunner crashes if it integrates after new tolerances without a restart.

    def _is_halted(self) -> bool:
        """Return whether all rates are zero for the rest of this call of `advance`. Only a `QueuedModel` halts."""
        return False

    def _reinitialize(self) -> None:
        """Reset the step history, without whatever else a subclass does on a restart."""
        LoadedModel.restart(self, np.zeros(0))

    def _integrate(self, time: float) -> None:
        if time <= self.time:
            return
        get_deadline().require_seconds()
        current_time, span = self.time, time - self.time
        if span > max(8 * math.ulp(time), 1e-15):  # CVODE takes no shorter step.
            span = math.nextafter(span, 0.0) if current_time + span > time else span
            try:
                self._integrator.integrate(current_time * self._time_scale, span * self._time_scale)
            except RuntimeError as error:
                self.time = min(self._model.getTime() / self._time_scale, time)
                if self._get_event_count() > MAX_SWITCHES:
                    raise SolverError(status.TOO_MANY_SWITCHES) from error
                outcome = status.TOO_MANY_STEPS if "TOO_MUCH_WORK" in str(error) else status.SOLVER_FAILED
                if outcome == status.TOO_MANY_STEPS and self._settings and self._max_call_steps < self._settings[2]:
                    raise DeadlineError from error
                raise SolverError(outcome) from error
            current_time += span
        self.time = time
        if current_time < time and self._has_events:  # One that is due at this very time must not be lost to rounding.
            self.restart(np.zeros(0))
        self.states = self._model.getGlobalParameterValues(self._states)
        np.maximum(self.peaks, np.abs(self.states), out=self.peaks)

    def set_constants(self, ids: Iterable[str], values: np.ndarray) -> None:
        """Change constants of the rates. A `restart` must follow."""
        self._model.setGlobalParameterValues(self._get_indices(ids), values)

    def set_crossing_budget(self, crossing_count: int) -> None:
        """Make the integration fail once conditions on states have turned true over `crossing_count` times."""
        if CROSSING_BUDGET in self._indices:
            self._model.setGlobalParameterValues(
                self._get_indices([CROSSING_BUDGET]), np.full(1, float(crossing_count))
            )

    def restore_queue(self, snapshot: Any) -> None:
        """Set the pending executions. Only a `QueuedModel` has any."""

    def save_queue(self) -> Any:
        return None

    def get_next_due_time(self) -> float:
        return math.inf

    def read_failure_states(self) -> np.ndarray:
        """Return the states at which the integrator failed. It writes them to the model only when a call succeeds."""
        span = max(16 * math.ulp(self.time), 1e-15)
        with contextlib.suppress(RuntimeError):
            self._integrator.integrate(self.time * self._time_scale, span * self._time_scale)
        return np.array(self._model.getGlobalParameterValues(self._states))

    def _set_model_time(self, time: float) -> None:
        self._model.setTime(time * self._time_scale)

    def _get_event_count(self) -> float:
        return 0 if self._count_indices is None else self._model.getGlobalParameterValues(self._count_indices)[0]

    def _get_indices(self, ids: Iterable[str]) -> np.ndarray:
        return np.array([self._indices[id_] for id_ in ids], np.int32)

    def read_triggers(self) -> tuple[bool, ...]:
        return tuple(map(bool, self._model.getGlobalParameterValues(self._triggers))) if len(self._triggers) else ()
