"""Time to a target, measured in one way for every tool."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from peers._stopwatch import Stopwatch
from peers.environment import SOLVED_WITHIN, read_best_known


class AttemptFinished(BaseException):
    """Ends a search in mid-start. A library would take an ordinary exception for one failed start."""


class Attempt:
    """One search from scratch, which is shown each value that the tool finds."""

    def __init__(self, seed: int, target: float, cap: float) -> None:
        self.seed, self.target, self.cap = seed, target, cap
        self.best, self.starts = math.inf, 0
        self.watch = Stopwatch()

    def observe(self, value: float) -> None:
        if value < self.best:
            self.best = float(value)
        if self.best <= self.target or self.watch.cpu >= self.cap:
            raise AttemptFinished

    def record(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "solved": self.best <= self.target,
            "best_objective": round(self.best, 4) if math.isfinite(self.best) else None,
            "starts": self.starts,
            "cpu_seconds": round(self.watch.cpu, 4),
        }


def run_attempts(
    search: Callable[[Attempt], None],
    problem: str,
    cap: float = 180,
    target: float | None = None,
    seed: int = 0,
    repeats: int = 1,
    repeat_within: float = math.inf,
) -> dict[str, Any]:
    """Repeat `search` with successive seeds, since the time to the target has a high variance.

    `seconds_to_target` is all the CPU time spent over the number of searches that got there, and None if none did.

    Args:
        cap: CPU seconds for all searches together.
        target: By default, the value at which the problem counts as solved.
        repeats: How many searches should get there.
        repeat_within: Once one has got there, no other begins after so many seconds.
    """
    target = read_best_known(problem) + SOLVED_WITHIN if target is None else target
    runs: list[dict[str, Any]] = []
    elapsed, solved, stopwatch = 0.0, 0, Stopwatch()
    while solved < repeats and elapsed < (min(cap, repeat_within) if solved else cap):
        attempt = Attempt(seed + len(runs), target, cap - elapsed)
        with suppress(AttemptFinished):
            search(attempt)
        runs.append(attempt.record())
        elapsed, solved = elapsed + runs[-1]["cpu_seconds"], solved + runs[-1]["solved"]
    return {
        "target": round(target, 4),
        "cap": cap,
        "solved": solved,
        "seconds_to_target": round(elapsed / solved, 4) if solved else None,
        **stopwatch.read(),
        "runs": runs,
    }
