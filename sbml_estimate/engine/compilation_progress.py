"""Progress output on stderr while Numba compiles this package's routines, whichever call has caused that."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

NOTICE = "Compiling the numerical routines. This happens once after installing, and counts against no time limit."

# Numba holds its lock to load a function from its cache too, but runs passes only to compile one.
LOCK_EVENT, PASS_EVENT = "numba:compiler_lock", "numba:run_pass"
_NOTICE_DELAY_SECONDS = 0.5

_hiding_contexts: list[None] = []


class CompilationProgress(event.Listener):
    """Prints `NOTICE` once and, on a terminal, a status line. Numba's lock serializes the pass events."""

    def __init__(self) -> None:
        self._function_names: set[tuple[str, str]] = set()
        self._start_time: float | None = None
        self._has_notified = False
        self._line_length = 0
        self._thread_state = threading.local()

    def on_start(self, numba_event: event.Event) -> None:
        if numba_event.kind == LOCK_EVENT:
            self._thread_state.lock_depth = getattr(self._thread_state, "lock_depth", 0) + 1
        # Other libraries, such as ArviZ, compile a little in every process.
        if numba_event.kind == LOCK_EVENT or not (numba_event.data["module"] or "").startswith("sbml_estimate"):
            return
        name = numba_event.data["module"], numba_event.data["qualname"]
        if name in self._function_names or _hiding_contexts:
            return
        self._function_names.add(name)
        if self._start_time is None:
            self._start_time = time.monotonic()
        if time.monotonic() - self._start_time < _NOTICE_DELAY_SECONDS:
            return
        if not self._has_notified:
            self._has_notified = True
            print(NOTICE, file=sys.stderr, flush=True)
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._write_line(f"{len(self._function_names)} functions compiled, now {name[1].rpartition('.')[2]}")

    def on_end(self, numba_event: event.Event) -> None:
        if numba_event.kind == LOCK_EVENT:
            self._thread_state.lock_depth = depth = max(getattr(self._thread_state, "lock_depth", 0) - 1, 0)
            if self._line_length and not depth:
                self._write_line("")

    def _write_line(self, text: str) -> None:
        print(f"\r{text:{self._line_length}}\r", end="", file=sys.stderr, flush=True)
        self._line_length = len(text)


@functools.cache
def register_compilation_progress() -> None:
    """Report all later compilation in this process."""
    listener = CompilationProgress()
    for kind in (LOCK_EVENT, PASS_EVENT):
        event.register(kind, listener)


@contextmanager
def hide_compilation_progress() -> Iterator[None]:
    """Print nothing about compilation in this context, on any thread."""
    _hiding_contexts.append(None)
    try:
        yield
    finally:
        _hiding_contexts.pop()
