"""The limit on the threads of BLAS while workers run."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """A reference-counted limit, because the BLAS thread count is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._reference_count += 1
            if self._reference_count == 1:
                self._limit = _get_controller(len(sys.modules)).limit(limits=1, user_api="blas")
                _release_controller()
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._limit.restore_original_limits()
                    _release_controller()


def _release_controller() -> None:
    """threadpoolctl ignores other threads' limits until the thread that last set one has left a `with` block of it."""
    with _get_controller(len(sys.modules)).limit():
        pass


limit_blas_threads = _BlasLimit()
"""A context in which BLAS neither competes with the workers nor rounds differently with their number."""


@lru_cache(maxsize=1)
def _get_controller(_module_count: int) -> ThreadpoolController:
    """Return a cached controller. Scanning the libraries takes milliseconds, so only a new import repeats it."""
    return ThreadpoolController()
