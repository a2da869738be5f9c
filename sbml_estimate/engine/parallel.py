"""Parallel loops, which may be nested: a worker without a task of its own takes part in another's evaluation.

The pool is a context variable, like the deadline. Without one, a loop runs on the calling thread.
"""

from __future__ import annotations

import contextvars
import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sbml_estimate.engine import status

Item = TypeVar("Item")
Value = TypeVar("Value")

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class _Loop:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.pending = function, deque(enumerate(items))
        self.results: list[Any] = [None] * len(items)
        self.error: BaseException | None = None
        self.running_count = 0
        self.context = contextvars.copy_context()
        self.lineage: tuple[object, ...] = (*_current_lineage.get(), object())  # Of the enclosing loops and this one.
        self.context.run(_current_lineage.set, self.lineage)


class WorkerPool:
    """Threads that last for a whole run, so that an engine's thread-local state is built once.

    A loop's caller is one of the `thread_count` workers. The others are daemons, so that a second Ctrl-C ends the
    process whatever they are doing.
    """

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._condition = threading.Condition()
        self._loops: list[_Loop] = []
        self._started_count = self._waiting_count = 0
        self._is_closed = False

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """Return `function` of each of `items`, which start in order. After an exception no further one starts."""
        loop = _Loop(function, items)
        with self._condition:
            self._loops.append(loop)
            while self._started_count < min(
                self.thread_count - 1, sum(len(other.results) for other in self._loops) - 1
            ):
                self._started_count += 1
                threading.Thread(target=self._process_loops, name="sbml-estimate", daemon=True).start()
            self._condition.notify_all()
            try:
                # An unrelated item could overwrite this thread's evaluation, so only nested ones are taken.
                while loop.pending or loop.running_count:
                    self._run_next_item(loop.lineage)
            finally:
                self._loops.remove(loop)
        if loop.error:
            raise loop.error
        return loop.results

    def count_available_workers(self) -> int:
        with self._condition:
            return self.thread_count - self._started_count + self._waiting_count

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _process_loops(self) -> None:
        with self._condition:
            while not self._is_closed:
                self._run_next_item(())

    def _run_next_item(self, lineage: tuple[object, ...]) -> None:
        """Run an item of the oldest loop within `lineage`, or wait for a change. The caller holds the lock."""
        loop = next(
            (other for other in self._loops if other.pending and other.lineage[: len(lineage)] == lineage), None
        )
        if loop is None:
            self._waiting_count += 1
            self._condition.wait()
            self._waiting_count -= 1
            return
        index, item = loop.pending.popleft()
        loop.running_count += 1
        self._condition.release()
        try:
            loop.results[index] = loop.context.copy().run(loop.function, item)
        except BaseException as error:
            loop.error = loop.error or error
        finally:
            self._condition.acquire()
        loop.running_count -= 1
        if loop.error:
            loop.pending.clear()
        if not (loop.pending or loop.running_count):
            self._condition.notify_all()


_current_pool = contextvars.ContextVar[WorkerPool | None]("worker_pool", default=None)
_current_lineage = contextvars.ContextVar[tuple[object, ...]]("loop_lineage", default=())


@contextmanager
def use_workers(thread_count: int) -> Iterator[None]:
    """Run this context's parallel loops on `thread_count` threads."""
    pool = WorkerPool(thread_count)
    token = _current_pool.set(pool)
    try:
        yield
    finally:
        _current_pool.reset(token)
        pool.close()


def count_available_workers() -> int:
    """Return the number of threads that a loop would run on if it started now, which is at least 1."""
    pool = _current_pool.get()
    return pool.count_available_workers() if pool else 1


def map_in_parallel(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Return `function` of each of `items`, computed by the calling thread and by any idle workers."""
    pool = _current_pool.get()
    return pool.map(function, items) if pool and pool.thread_count > 1 else [function(item) for item in items]


class NativeCallback:
    """A C function, at `address`, that returns the status `function(owner)`. It does not keep `owner` alive.

    An exception cannot pass through compiled code, so it is stored in `error`, and the status is `SOLVER_FAILED`.
    """

    def __init__(self, function: Callable[[Any], int], owner: Any) -> None:
        self.error: BaseException | None = None
        owner_proxy, proxy = weakref.proxy(owner), weakref.proxy(self)

        def call_function(_: int) -> int:
            try:
                return function(owner_proxy)
            except BaseException as error:
                proxy.error = error
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    ctypes.pythonapi.PyErr_SetInterrupt()
                return status.SOLVER_FAILED

        self._callback = _CALLBACK(call_function)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def raise_error(self) -> None:
        """Raise the stored exception, if there is one, and clear it."""
        error, self.error = self.error, None
        if error:
            raise error
