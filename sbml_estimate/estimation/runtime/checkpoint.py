"""The checkpoint file of a run: a line of JSON for each finished task, append-only.

A line that a crash or a full disk truncated is not valid JSON, so it is skipped and its task is repeated.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sbml_estimate.estimation.runtime.serialization import decode_task_result, encode_task_result

MISSING: Any = object()

# An unbuffered write survives a process crash. Surviving a system crash requires fsync, which is slow.
_SYNC_INTERVAL_SECONDS = 5.0


class CheckpointLog:
    """A thread-safe log of task results by key.

    Attributes:
        elapsed_seconds: The run time of earlier invocations at their last stored result.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.elapsed_seconds = 0.0
        self._path = path
        self._warn = warn
        self._stored_lines: dict[str, bytes] = {}
        self._pending_lines: list[bytes] = []
        self._has_warned = False
        self._last_sync_time = time.monotonic()
        self._lock = threading.Lock()
        self._file = path.open("ab", buffering=0)
        self._read_lines()

    def __len__(self) -> int:
        """Return the number of results from earlier invocations that have not been popped."""
        return len(self._stored_lines)

    def pop_result(self, key: str) -> Any:
        """Remove and return the result that an earlier invocation stored under `key`, or `MISSING`."""
        line = self._stored_lines.pop(key, None)
        try:
            return MISSING if line is None else decode_task_result(json.loads(line)["piece"])
        except (LookupError, ValueError, TypeError):
            return MISSING

    def write_result(self, key: str, result: Any, seconds: float) -> None:
        """Append `result`. If the disk is full, buffer it until a later write succeeds."""
        # The line break comes first so that it also ends a truncated line.
        line = (
            b"\n" + json.dumps({"key": key, "seconds": round(seconds, 3), "piece": encode_task_result(result)}).encode()
        )
        with self._lock:
            self._pending_lines.append(line)
            self._flush_lines(sync=time.monotonic() - self._last_sync_time > _SYNC_INTERVAL_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._flush_lines(sync=False)
            self._file.close()

    def _read_lines(self) -> None:
        with self._path.open("rb") as lines:
            for line in lines:
                try:
                    record = json.loads(line)
                    self.elapsed_seconds = max(self.elapsed_seconds, record["seconds"])
                    self._stored_lines[record["key"]] = line
                except (LookupError, ValueError, TypeError):
                    continue

    def _flush_lines(self, sync: bool) -> None:
        written_count = 0
        try:
            for line in self._pending_lines:
                while line:
                    line = line[self._file.write(line) :]
                written_count += 1
            if sync:
                os.fsync(self._file.fileno())
                self._last_sync_time = time.monotonic()
        except OSError as error:
            if not self._has_warned:
                self._warn(f"Cannot write to {self._path} ({error.strerror}). The run continues; free some disk space.")
            self._has_warned = True
        del self._pending_lines[:written_count]
