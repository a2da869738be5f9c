"""Execute the tasks of a map on local threads."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.engine.parallel import map_in_parallel
from sbml_estimate.estimation.protocol import Task

if TYPE_CHECKING:
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.problem.objective import Objective

IndexedItem = tuple[int, Any]
"""An item's index in the map, and the item."""

ResultCallback = Callable[[int, Any, bool], None]
"""Receives the index, the task result, and whether the task completed without cancellation."""


@dataclass(frozen=True)
class MapJob:
    """The state that the tasks of one map share."""

    function: Callable[[Task, Any], Any]
    objective: Objective
    engine: str
    entropy: tuple[int, ...]

    def run_task(self, entry: IndexedItem, stop: CancellationToken) -> tuple[int, Any, bool]:
        """Run the task of `entry`, and return the arguments of a `ResultCallback`."""
        index, item = entry
        result = self.function(Task(self.objective, self.engine, stop, (*self.entropy, index)), item)
        return index, result, not stop.is_set()


class ThreadExecutor:
    """The workers of `engine.parallel`."""

    def execute_tasks(
        self, job: MapJob, entries: list[IndexedItem], stop: CancellationToken, on_result: ResultCallback
    ) -> None:
        """Start `entries` in order until `stop` is set. The calling thread is one of the workers."""

        def run_entry(entry: IndexedItem) -> None:
            if not stop.is_set():
                on_result(*job.run_task(entry, stop))

        with limit_blas_threads():
            map_in_parallel(run_entry, entries)


class BackgroundThread:
    """A daemon thread that runs calls in order, so that a second Ctrl-C ends the process whatever it is doing."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future] | None] = queue.SimpleQueue()
        threading.Thread(target=self._process_calls, name="sbml-estimate", daemon=True).start()

    def submit(self, call: Callable[[], Any]) -> Future:
        """Schedule `call` with this thread's deadline and workers, and return its future."""
        future: Future = Future()
        self._calls.put((partial(contextvars.copy_context().run, call), future))
        return future

    def close(self) -> None:
        self._calls.put(None)

    def _process_calls(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
