"""The driver's implementation of `protocol.Run`."""

from __future__ import annotations

import hashlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sbml_estimate.engine.deadline import NO_DEADLINE, DeadlineError, apply_deadline
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.protocol import Candidate, Estimator, Item, Outcome, Task, TaskResult
from sbml_estimate.estimation.runtime.checkpoint import MISSING
from sbml_estimate.estimation.runtime.registry import get_method_package, load_estimator
from sbml_estimate.estimation.runtime.serialization import compute_fingerprint
from sbml_estimate.estimation.runtime.thread_executor import MapJob

if TYPE_CHECKING:
    from sbml_estimate.estimation.runtime.context import RunContext
    from sbml_estimate.problem.objective import Objective
    from sbml_estimate.problem.problem import Problem


def require_applicable(estimator: Estimator, method: str, problem: Problem) -> None:
    """Raise UnsupportedError if `estimator` does not apply to `problem`."""
    if reason := estimator.check(problem):
        raise UnsupportedError(f"The method {method} cannot fit this problem: {reason}")


class DrivenRun:
    """The `Run` of one estimator.

    Every map and delegation has a path, such as `/subsystems#0/starts#2` for the third map of starts in the first
    delegation to `subsystems`. The path seeds its generators and names its tasks in the checkpoint.

    Attributes:
        deadline: The stop time on the driver's clock.
        best: The best candidate that was offered.
    """

    def __init__(self, context: RunContext, objective: Objective | None, path: str, deadline: float) -> None:
        self.problem = cast("Problem", objective and objective.problem)
        self.objective = cast("Objective", objective)
        self.engine = context.engine
        self.stop = CancellationToken()
        self.deadline = deadline
        self.best: Candidate | None = None
        self._context = context
        self._path = path
        self._label_counts: Counter[str] = Counter()
        self._parent: DrivenRun | None = None
        self._lock = threading.RLock()
        self.rng = np.random.default_rng(self._compute_entropy(path))

    def remaining(self) -> float:
        remaining_seconds = self.deadline - self._context.clock.get_elapsed_seconds()
        return max(
            remaining_seconds, math.ulp(1.0) if self._context.is_replaying and self._context.checkpoint_log else 0.0
        )

    def say(self, text: str) -> None:
        self._context.progress.say(text)

    def offer(self, candidate: Candidate) -> None:
        with self._lock:
            if not math.isfinite(candidate.value) or (self.best and self.best.value <= candidate.value):
                return
            # The estimator may modify `x` later.
            self.best = replace(candidate, x=np.array(candidate.x, float))
        if self._parent:
            self._parent.offer(candidate)
        elif self is self._context.active_runs[0]:
            self._context.progress.best_value = min(self._context.progress.best_value, candidate.value)

    def map(
        self,
        label: str,
        function: Callable[[Task, Item], TaskResult],
        items: Iterable[Item],
        each: Callable[[TaskResult], None] | None = None,
    ) -> list[TaskResult]:
        context, path, entries = self._context, self._allocate_path(label), list(enumerate(items))
        keys = (
            []
            if context.checkpoint_log is None
            else [f"{path}/{index}:{compute_fingerprint(item):x}" for index, item in entries]
        )
        results = [MISSING] * len(entries)

        def on_result(index: int, result: TaskResult, is_complete: bool) -> None:
            if is_complete and keys:
                self._write_result(keys[index], result)
            with self._lock:
                results[index] = result
                context.progress.done_count += 1
                if each:
                    each(result)

        context.progress.add_tasks(label, len(entries))
        for index, key in enumerate(keys):
            if (stored_result := self._pop_result(key)) is not MISSING:
                on_result(index, stored_result, False)
        job = MapJob(function, self.objective, self.engine, self._compute_entropy(path))
        if pending := [entry for entry in entries if results[entry[0]] is MISSING]:
            context.is_replaying = False
            if len(entries) > 1:
                context.executor.execute_tasks(job, pending, self.stop, on_result)
            if results[0] is MISSING:
                on_result(*job.run_task(entries[0], self.stop))
        return results[: next((index for index, result in enumerate(results) if result is MISSING), None)]

    def check(self, method: str, options: Mapping[str, Any] | None = None) -> str | None:
        try:
            return load_estimator(method, options).check(self.problem)
        except InputError as error:
            return str(error)

    def delegate(
        self,
        method: str,
        options: Mapping[str, Any] | None = None,
        *,
        problem: Problem | None = None,
        time_limit: float | None = None,
    ) -> Outcome:
        estimator = load_estimator(method, options)
        child = self._create_child(self._allocate_path(method), problem or self.problem, time_limit)
        require_applicable(estimator, method, child.problem)
        outcome = self._pop_result(child._path)
        if outcome is MISSING:
            self._context.active_runs.append(child)
            try:
                outcome = child.run_estimator(estimator, method)
            finally:
                self._context.active_runs.remove(child)
            # A delegate's timeout is not reproducible, and all later tasks depend on its outcome.
            if child.deadline < self.deadline and not self.stop.is_set():
                self._write_result(child._path, outcome)
        if outcome.best:
            child.offer(outcome.best)
        return outcome

    def run_estimator(self, estimator: Estimator, method: str) -> Outcome:
        """Return the validated outcome of `estimator`. If cancelled, include the incumbent or the start values."""
        try:
            outcome = estimator.run(self)
            if not isinstance(outcome, Outcome):
                raise TypeError(f"run returned a {type(outcome).__name__}, not an Outcome")
            if any(np.shape(candidate.x) != (len(self.problem.parameters),) for candidate in outcome.candidates):
                raise TypeError("the x of a candidate does not have one entry for each parameter")
            if any(np.asarray(array).dtype.hasobject for array in outcome.arrays.values()):
                raise TypeError("an array holds Python objects, which cannot be saved")
        except DeadlineError:
            self.stop.set()
            if self is not self._context.active_runs[0]:  # A delegating estimator would expect the outcome's details.
                raise
            outcome = Outcome([])
        except (InputError, ConnectionError):
            raise
        except Exception as error:
            error.add_note(f"This is a fault in the method {method!r} of the package {get_method_package(method)}.")
            raise
        best = outcome.best
        if self.stop.is_set() and not (best or self.best or (self._parent and self._parent.best)):
            with apply_deadline(NO_DEADLINE):
                value = self.objective.value(self.objective.start)
            self.offer(Candidate(self.objective.start, value, "the start values"))
        if self.stop.is_set() and self.best and (best is None or self.best.value < best.value):
            return replace(outcome, candidates=[*outcome.candidates, self.best])
        return outcome

    def _create_child(self, path: str, problem: Problem, time_limit: float | None) -> DrivenRun:
        from sbml_estimate.problem.objective import Objective

        objective = self.objective if problem is self.problem else Objective(problem, self.engine)
        deadline = (
            self.deadline
            if time_limit is None
            else min(self.deadline, self._context.clock.get_elapsed_seconds() + time_limit)
        )
        child = DrivenRun(self._context, objective, path, deadline)
        if problem is self.problem:
            child._parent = self
        if deadline == self.deadline:
            child.stop = self.stop
        elif self.stop.is_set():
            child.stop.set()
        return child

    def _allocate_path(self, label: str) -> str:
        self._label_counts[label] += 1
        return f"{self._path}/{label}#{self._label_counts[label] - 1}"

    def _compute_entropy(self, path: str) -> tuple[int, ...]:
        digest = hashlib.sha256(f"{self._context.settings.seed}{path or '/'}".encode()).digest()
        return (int.from_bytes(digest[:16]),)

    def _pop_result(self, key: str) -> Any:
        return self._context.checkpoint_log.pop_result(key) if self._context.checkpoint_log else MISSING

    def _write_result(self, key: str, result: Any) -> None:
        if self._context.checkpoint_log is not None:
            self._context.checkpoint_log.write_result(key, result, self._context.clock.get_elapsed_seconds())
