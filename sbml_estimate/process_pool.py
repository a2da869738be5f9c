"""Child Python processes for work that holds the GIL, such as imports, compilation and drawing.

They only save time: the caller executes every task that a child fails to complete.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, Generic, TypeVar

Returned = TypeVar("Returned")
_Child = Popen[bytes]

_TIMEOUT_SECONDS = 30.0
# Unlike `multiprocessing`, this does not import the user's script. -P keeps the working directory off `sys.path`.
_CHILD_ARGUMENTS = ("-P", "-c", f"from {__name__} import serve_tasks; serve_tasks()")


class WorkerTask(Generic[Returned]):
    """A call that a worker may execute. Without `pool`, it is executed by `get_result`."""

    def __init__(self, function: Callable[[], Returned], pool: ProcessPool | None = None) -> None:
        self._function, self._pool = function, pool
        self._future = pool.submit(function) if pool else None

    def withdraw(self) -> bool:
        """Leave the call to `get_result` unless the worker has started it. Return whether it has not started."""
        return self._future is None or self._future.cancel()

    def get_result(self) -> Returned:
        """Wait for the worker's result. If there is none, execute the call here, which also raises its errors here."""
        if self._pool and self._future:
            try:
                return self._future.result(_TIMEOUT_SECONDS)
            except TimeoutError:
                self._pool.close()
            except Exception:  # The task was withdrawn or raised, or the child has exited.
                pass
        return self._function()


class ProcessPool:
    """Executes picklable calls until `close`. If the parent is killed, each child exits after its current call.

    A child takes calls once it has executed `initializer`. The children start one after another, on one core.
    """

    def __init__(self, process_count: int = 1, initializer: Callable[[], object] = bool) -> None:
        self._children: list[_Child] = []
        self._idle_children: SimpleQueue[_Child] = SimpleQueue()
        self._executor = ThreadPoolExecutor(process_count)
        self._lock = threading.Lock()
        # A frozen executable would run the user's program.
        self._is_open = bool(sys.executable) and not getattr(sys, "frozen", False)
        if child := self._start_child():
            self._executor.submit(self._initialize_children, child, process_count, initializer)
        self._is_open = bool(child)

    def submit(self, function: Callable[[], Any]) -> Future[Any] | None:
        """Queue `function`, or return None if there is no child."""
        return self._executor.submit(self._call_in_idle_child, function) if self._is_open else None

    def close(self) -> None:
        """Kill the children, and cancel the queued calls."""
        with self._lock:
            self._is_open = False
        for child in self._children:
            child.kill()
        self._executor.shutdown(cancel_futures=True)
        for child in self._children:
            with suppress(OSError), child:  # Closing stdin flushes it, which fails after an incomplete write.
                pass

    def _start_child(self) -> _Child | None:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        with self._lock, suppress(OSError):
            if self._is_open:
                command = [sys.executable, *_CHILD_ARGUMENTS]
                self._children.append(Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment))
                return self._children[-1]
        return None

    def _initialize_children(self, child: _Child | None, count: int, initializer: Callable[[], object]) -> None:
        while child:
            self._call_in_child(child, initializer)
            child = self._start_child() if len(self._children) < count else None

    def _call_in_idle_child(self, function: Callable[[], Any]) -> Any:
        return self._call_in_child(self._idle_children.get(), function)

    def _call_in_child(self, child: Any, function: Callable[[], Any]) -> Any:
        try:
            child.stdin.write(pickle.dumps(function))
            child.stdin.flush()
            return pickle.load(child.stdout)
        finally:
            self._idle_children.put(child)


def serve_tasks() -> None:
    """Execute the calls that arrive on stdin. Any error, including the end of stdin, ends the process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C, a fit still writes its report.
    # Libraries allocate millions of long-lived objects, which each collection would traverse.
    gc.disable()
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not enter the results.
    while True:
        results.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
        results.flush()
