"""The time that counts against a time limit."""

from __future__ import annotations

import threading
import time
from collections import Counter

from numba.core import event

from sbml_estimate.engine.compilation_progress import LOCK_EVENT, PASS_EVENT


class Clock(event.Listener):
    """Seconds since a run began, less those in which Numba compiled.

    That happens once after installing, and would otherwise use up a short limit before the search had begun.
    """

    def __init__(self) -> None:
        self.resumed_seconds = 0.0
        self._start_time = time.monotonic()
        self._lock = threading.Lock()
        self._lock_depths: Counter[int] = Counter()
        self._compiling_threads: set[int] = set()
        self._pause_start = 0.0
        self._paused_seconds = 0.0
        for kind in (LOCK_EVENT, PASS_EVENT):
            event.register(kind, self)

    def resume_from(self, elapsed_seconds: float) -> None:
        """Add the seconds that earlier invocations of the run took."""
        self.resumed_seconds = elapsed_seconds
        self._start_time -= elapsed_seconds

    def get_wall_seconds(self) -> float:
        """Return the seconds since the run started, including compilation."""
        return time.monotonic() - self._start_time

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since the run started, excluding compilation."""
        with self._lock:
            return (self._pause_start if self._compiling_threads else self.get_wall_seconds()) - self._paused_seconds

    def on_start(self, numba_event: event.Event) -> None:
        thread = threading.get_ident()
        with self._lock:
            if numba_event.kind == LOCK_EVENT:
                self._lock_depths[thread] += 1
                return
            if not self._compiling_threads:
                self._pause_start = self.get_wall_seconds()
            self._compiling_threads.add(thread)

    def on_end(self, numba_event: event.Event) -> None:
        if numba_event.kind != LOCK_EVENT:
            return
        # The pause lasts until the lock is released, since machine code is emitted after the last pass.
        thread = threading.get_ident()
        with self._lock:
            self._lock_depths[thread] = max(self._lock_depths[thread] - 1, 0)
            if not self._lock_depths[thread] and thread in self._compiling_threads:
                self._compiling_threads.remove(thread)
                if not self._compiling_threads:
                    self._paused_seconds += self.get_wall_seconds() - self._pause_start

    def close(self) -> None:
        for kind in (LOCK_EVENT, PASS_EVENT):
            event.unregister(kind, self)
