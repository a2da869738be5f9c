"""Execute the tasks of a map on a Dask cluster, without a shared file system.

The objective is sent as bytes, and each worker process loads and compiles it once. Dask reschedules the tasks of a
worker that dies.
"""

from __future__ import annotations

import math
import pickle
import queue
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.engine.deadline import NO_DEADLINE, Deadline, DeadlineError, apply_deadline, get_deadline
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.runtime.thread_executor import IndexedItem, MapJob, ResultCallback

# Dask's overhead is milliseconds per task, so short tasks are batched. A long batch delays their checkpoints.
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.1, 2.0
_CONNECT_TIMEOUT = 10
_CANCEL_TIMEOUT = 10
_RESULT_TIMEOUT = 0.3  # After the deadline, for the results of the tasks that it has interrupted.


class DaskExecutor:
    """The workers of a Dask client, or of the scheduler at an address."""

    def __init__(self, client: Any, notify: Callable[[str], None]) -> None:
        self._owns_client = isinstance(client, str)
        self._client = _connect_client(client)
        self._objectives: dict[Any, Any] = {}
        self._durations: defaultdict[Any, _TaskDuration] = defaultdict(_TaskDuration)
        self._thread_count = 0
        self._last_count_time = -math.inf
        if not self._count_threads():
            notify("The cluster has no workers yet. Waiting for one.")

    def execute_tasks(
        self, job: MapJob, entries: list[IndexedItem], stop: CancellationToken, on_result: ResultCallback
    ) -> None:
        """Start `entries` in order until `stop` is set."""
        function = getattr(job.function, "func", job.function)
        duration = self._durations[getattr(function, "__qualname__", type(function))]
        if job.objective not in self._objectives:
            self._objectives[job.objective] = self._publish_value(job.objective)
        shared = (*self._objectives[job.objective], *self._publish_value(replace(job, objective=None)))  # type: ignore[arg-type]
        pending, completed = deque(entries), queue.SimpleQueue[Any]()
        running: set[Any] = set()
        end_time, get_remaining_seconds = math.inf, get_deadline().get_remaining_seconds
        try:
            while (running or (pending and not stop.is_set())) and time.monotonic() < end_time:
                # Two batches per thread hide the latency of returning a result.
                while pending and not stop.is_set() and len(running) < 2 * max(self._count_threads(), 1):
                    size = duration.compute_batch_size(len(pending), len(entries), max(self._thread_count, 1))
                    batch = [pending.popleft() for _ in range(size)]
                    future = self._client.submit(
                        _run_batch, *shared, _serialize_value(batch), get_remaining_seconds(), pure=False
                    )
                    future.add_done_callback(completed.put)
                    running.add(future)
                if stop.is_set() and end_time == math.inf:
                    timeout = min(_CANCEL_TIMEOUT, get_remaining_seconds() + _RESULT_TIMEOUT)
                    end_time = time.monotonic() + (timeout if self._thread_count else 0)
                    self._client.run(_cancel_job, shared[2], get_remaining_seconds(), on_error="ignore")
                try:
                    future = completed.get(timeout=0.05)
                except queue.Empty:
                    continue
                running.remove(future)
                _deliver_results(future, duration, on_result)
        finally:
            if running and self._client.status == "running":
                self._client.run(_cancel_job, shared[2], 0.0, on_error="ignore")
                self._client.cancel(list(running))

    def close(self) -> None:
        self._objectives.clear()
        if self._owns_client:
            self._client.close()

    def _publish_value(self, value: Any) -> tuple[str, Any]:
        """Return a unique name and `value` pickled: a future if large, which unlike scattered data is recomputable."""
        payload = _serialize_value(value)
        return uuid.uuid4().hex, payload if len(payload) < 100_000 else self._client.submit(bytes, payload, pure=False)

    def _count_threads(self) -> int:
        if time.monotonic() - self._last_count_time > 1:
            self._thread_count, self._last_count_time = sum(self._client.nthreads().values()), time.monotonic()
        return self._thread_count


class _TaskDuration:
    """An exponential moving average of the duration of one function's tasks."""

    def __init__(self) -> None:
        self._task_count = 0.0
        self._seconds = 1e-6

    def add_sample(self, task_count: int, seconds: float) -> None:
        self._task_count, self._seconds = 0.8 * self._task_count + task_count, 0.8 * self._seconds + seconds

    def compute_batch_size(self, pending_count: int, total_count: int, thread_count: int) -> int:
        """Return the next batch size. It shrinks towards the end of a map, so that the workers finish together."""
        tasks_per_second = self._task_count / self._seconds
        size = min(
            max(pending_count / (2 * thread_count), _MIN_BATCH_SECONDS * tasks_per_second),
            _MAX_BATCH_SECONDS * tasks_per_second,
        )
        return max(1, round(min(size, total_count / (2 * thread_count), pending_count)))


def _deliver_results(future: Any, duration: _TaskDuration, on_result: ResultCallback) -> None:
    from distributed import KilledWorker

    try:
        payload, seconds = future.result()
    except (KilledWorker, CancelledError) as error:
        raise ConnectionError(f"The Dask cluster failed: {error}") from error
    results = pickle.loads(payload)
    duration.add_sample(len(results), seconds)
    for result in results:
        on_result(*result)


def _connect_client(client: Any) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install it with: pip install 'sbml-estimate[dask]'") from None
    if isinstance(client, Client):
        return client
    if not isinstance(client, str):
        raise InputError(f"`client` must be a distributed.Client or a Dask scheduler's address, got {client!r}.")
    try:
        return Client(client, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {client!r} ({error}). Give the address that `dask scheduler` printed."
        ) from None


def _serialize_value(value: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(value)


# The rest runs on the workers.

_lock = threading.Lock()


@lru_cache(maxsize=16)
def _get_cache_entry(_name: str) -> dict[str, Any]:
    """Return this process's entry for a name. The cache is bounded to limit a long-lived worker's memory."""
    return {"stop": CancellationToken(), "lock": threading.Lock(), "end_time": math.inf}


def _load_value(name: str, payload: bytes) -> Any:
    with _lock:
        cache_entry = _get_cache_entry(name)
    with cache_entry["lock"]:
        if "value" not in cache_entry:
            cache_entry["value"] = pickle.loads(payload)
    return cache_entry["value"]


def _limit_job(name: str, remaining_seconds: float) -> dict[str, Any]:
    """Return the job's cache entry, with an `end_time` no later than `remaining_seconds` from now.

    Machines' clocks differ, so the client sends durations: with each batch, and again when it cancels the job.
    """
    with _lock:
        cache_entry = _get_cache_entry(name)
        cache_entry["end_time"] = min(cache_entry["end_time"], time.monotonic() + remaining_seconds)
    return cache_entry


def _cancel_job(name: str, remaining_seconds: float) -> None:
    _limit_job(name, remaining_seconds)["stop"].set()


def _run_batch(
    objective_name: str, objective: bytes, name: str, payload: bytes, batch: bytes, remaining_seconds: float
) -> tuple[bytes, float]:
    cache_entry = _limit_job(name, remaining_seconds)
    stop = cache_entry["stop"]

    def get_remaining_seconds() -> float:
        seconds = float(cache_entry["end_time"] - time.monotonic())
        if seconds <= 0:
            stop.set()  # An interrupted task must not be checkpointed as complete.
        return seconds

    job = replace(_load_value(name, payload), objective=_load_value(objective_name, objective))
    deadline = Deadline(get_remaining_seconds) if remaining_seconds < math.inf else NO_DEADLINE
    results, start_time = [], time.perf_counter()
    with limit_blas_threads(), apply_deadline(deadline):
        for entry in pickle.loads(batch):
            try:
                results.append(job.run_task(entry, stop))
            except DeadlineError:
                stop.set()
            if stop.is_set():
                break
    return _serialize_value(results), time.perf_counter() - start_time
