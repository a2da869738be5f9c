"""CPU and wall seconds, and whether the work had a core to itself."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _read_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    """Runs from its creation. CPU seconds include finished child processes, such as a compiler."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), _read_cpu_seconds()

    @property
    def wall(self) -> float:
        return time.perf_counter() - self._wall

    @property
    def cpu(self) -> float:
        return _read_cpu_seconds() - self._cpu

    def set_cpu_time(self, cpu: float) -> None:
        """Turn the CPU clock back to an earlier reading."""
        self._cpu = _read_cpu_seconds() - cpu

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the benchmark's own work out of the CPU seconds."""
        before = self.cpu
        try:
            yield
        finally:
            self.set_cpu_time(before)

    def read(self) -> dict[str, Any]:
        wall, cpu = self.wall, self.cpu
        return {"wall_seconds": round(wall, 4), "cpu_seconds": round(cpu, 4), "had_own_core": cpu >= 0.9 * wall}
