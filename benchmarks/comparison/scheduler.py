"""Running jobs side by side, each on a core of its own."""

import os
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

Job = Callable[[], None]


def list_available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def run_jobs(jobs: Iterable[Job], groups: list[set[int]]) -> int:
    """Run `jobs` in order, one at a time on each group of cores, and return how many failed.

    A thread's cores are its own on Linux, and the processes that it starts inherit them.
    """
    job_queue = deque(jobs)

    def run_worker(cores: set[int]) -> int:
        os.sched_setaffinity(0, cores)
        failures = 0
        while True:
            try:
                job = job_queue.popleft()
            except IndexError:
                return failures
            try:
                job()
            except Exception:
                failures += 1
                print(traceback.format_exc(), file=sys.stderr, flush=True)

    with ThreadPoolExecutor(len(groups)) as pool:
        try:
            return sum(pool.map(run_worker, groups))
        finally:
            job_queue.clear()
