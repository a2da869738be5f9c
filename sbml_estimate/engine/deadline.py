"""The deadline that interrupts evaluations on every engine.

It is a context variable, so it applies to every objective that a stage creates. Worker threads must copy the context.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from sbml_estimate.errors import InputError, SimulationError

Value = TypeVar("Value")

_POLL_INTERVAL_SECONDS = 0.02


class DeadlineError(SimulationError):
    """A computation was interrupted, or not started, because of `time_limit`."""

    def __init__(self) -> None:
        super().__init__("`time_limit` left too little time.")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeadlineError, ()


class Deadline:
    """Once it has expired, evaluations fail with `status.DEADLINE_EXPIRED`. Compiled code polls `flag[0]`.

    Attributes:
        is_cancelled: Returns whether it has expired because of Ctrl-C, rather than because of `time_limit`.
    """

    def __init__(self, get_remaining_seconds: Callable[[], float], is_cancelled: Callable[[], bool] = bool) -> None:
        self.get_remaining_seconds, self.is_cancelled = get_remaining_seconds, is_cancelled
        self.flag = np.zeros(1, np.int64)

    def has_expired(self) -> bool:
        if not self.flag[0] and self.get_remaining_seconds() <= 0:
            self.flag[0] = 1
        return bool(self.flag[0])

    def require_seconds(self, seconds: float = 0.0) -> None:
        """Raise DeadlineError unless more than `seconds` remain, as before a step that cannot be interrupted."""
        if self.has_expired() or (seconds and self.get_remaining_seconds() <= seconds):
            raise DeadlineError

    def reserve_seconds(self, seconds: float) -> Deadline:
        """Return a deadline that expires `seconds` before this one."""
        return self if self is NO_DEADLINE else Deadline(lambda: self.get_remaining_seconds() - seconds)

    def expire_when(self, is_cancelled: Callable[[], bool]) -> Deadline:
        """Return a deadline that expires with this one, or as soon as `is_cancelled()`."""
        return Deadline(lambda: 0.0 if is_cancelled() else self.get_remaining_seconds(), is_cancelled)


NO_DEADLINE = Deadline(lambda: math.inf)

_current_deadline = ContextVar("deadline", default=NO_DEADLINE)
get_deadline = _current_deadline.get


@contextmanager
def apply_deadline(deadline: Deadline) -> Iterator[None]:
    """Make `deadline` the current one, in place of any other, and set its flag from a thread when it expires."""
    exit_event = threading.Event()

    def poll_deadline() -> None:
        while not (deadline.has_expired() or exit_event.wait(_POLL_INTERVAL_SECONDS)):
            pass

    if deadline is not NO_DEADLINE and not deadline.has_expired():
        threading.Thread(target=poll_deadline, name="sbml-estimate-deadline", daemon=True).start()
    token = _current_deadline.set(deadline)
    try:
        yield
    finally:
        _current_deadline.reset(token)
        exit_event.set()


def try_with_reserve(function: Callable[[], Value], seconds: float) -> Value | None:
    """Return `function()`, or None if it was interrupted to leave `seconds`, at most half the remaining time."""
    deadline = get_deadline()
    if (remaining_seconds := deadline.get_remaining_seconds()) == math.inf:
        return function()
    deadline = deadline.reserve_seconds(min(seconds, remaining_seconds / 2))
    try:
        with apply_deadline(deadline):
            value = function()
    except InputError:
        if not deadline.has_expired():
            raise
        return None
    return None if deadline.has_expired() else value
