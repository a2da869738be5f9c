"""Method-independent run settings."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sbml_estimate.engine.registry import validate_engine_name
from sbml_estimate.errors import InputError


@dataclass(frozen=True)
class RunSettings:
    """The settings that the driver applies to a run.

    Attributes:
        workers: Local threads. None is one for each core that the process may use.
        time_limit: Seconds, after which the run is cancelled.
        client: A `distributed.Client`, or the address of a Dask scheduler, to use in place of local threads.
        progress: Whether to show progress and messages on stderr.
    """

    seed: int = 0
    workers: int | None = None
    time_limit: float | None = None
    engine: str = "auto"
    client: Any = None
    progress: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"`seed` must be a non-negative integer, got {self.seed!r}.")
        if self.workers is not None and not (isinstance(self.workers, Integral) and self.workers >= 1):
            raise InputError(f"`workers` must be a positive integer, got {self.workers!r}. Omit it to use all cores.")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and float(self.time_limit) > 0):
            raise InputError(f"`time_limit` must be a positive number of seconds, got {self.time_limit!r}.")
        validate_engine_name(self.engine)

    @property
    def timeout_seconds(self) -> float:
        """The time limit, or `inf`."""
        return math.inf if self.time_limit is None else float(self.time_limit)

    @property
    def thread_count(self) -> int:
        """The number of local workers."""
        # A batch system often grants only some of a node's cores.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return int(self.workers or cores or 1)
