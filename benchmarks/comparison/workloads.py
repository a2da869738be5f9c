"""This project's side of the comparison. Each function runs in a process of its own.

The product is never told a target. The benchmark looks at each candidate that a search offers to the driver, and stops
the run from outside.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from peers._attempts import Attempt, run_attempts
from peers._stopwatch import Stopwatch
from peers.environment import find_problem_file

import sbml_estimate as se
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.run import DrivenRun
from sbml_estimate.estimation.runtime.settings import RunSettings

LIBRARIES = ("sbml-estimate", "numba", "llvmlite")
FROM_RANDOM_STARTS = {"use_start_values": False}


def time_gradient(problem: str, seconds: float = 1) -> dict[str, Any]:
    """Return the median times of the gradient, alone and with the Fisher matrix, at the nominal values."""
    loaded = _load_compiled_problem(problem)
    objective, score, stopwatch = loaded.objective(), loaded.evaluate(gradient=True), Stopwatch()

    def measure_milliseconds(evaluate: Callable[[], object]) -> float:
        end_time, times = stopwatch.wall + seconds, []
        while len(times) < 3 or stopwatch.wall < end_time:
            start_time = time.perf_counter()
            evaluate()
            times.append(1e3 * (time.perf_counter() - start_time))
        return round(statistics.median(times), 5)

    return {
        "ms": measure_milliseconds(lambda: loaded.evaluate(gradient=True)),
        "fisher_ms": measure_milliseconds(lambda: objective.linearize(objective.start)),
        "engine": loaded.objective().engine,
        "objective": score.objective,
        "slopes": {id_: score.gradient[id_] * (p.value or p.scale == "lin") for id_, p in loaded.parameters.items()},
        **stopwatch.read(),
    }


def time_compilation(problem: str) -> dict[str, Any]:
    """From the files to value, gradient and Fisher matrix. Another model loads the libraries first."""
    _load_compiled_problem("cascade5")
    stopwatch = Stopwatch()
    _load_compiled_problem(problem)
    return stopwatch.read()


def run_first_fit(problem: str) -> dict[str, Any]:
    """Return one local fit from the nominal values."""
    loaded = se.load_problem(find_problem_file(problem))
    return {"objective": se.fit(loaded, "multistart", {"starts": 1}, workers=1, progress=False).objective}


def measure_time_to_best(problem: str, method: str = "auto", **rules: Any) -> dict[str, Any]:
    """A search that stops by itself before the target has failed, and its time still counts."""
    loaded = _load_compiled_problem(problem)
    objective, found = loaded.objective(), []

    def run(seed: int, seconds: float) -> None:
        settings = RunSettings(seed, workers=1, time_limit=seconds, progress=False)
        run_supervised(lambda run: run.delegate(method, FROM_RANDOM_STARTS), objective, settings)

    def search(attempt: Attempt) -> None:
        reached: list[tuple[float, np.ndarray]] = []

        def should_stop(candidate: Candidate) -> bool:
            now, value = attempt.watch.cpu, candidate.value
            if value <= attempt.target and (value := objective.value(candidate.x)) <= attempt.target:
                reached.append((now, candidate.x.copy()))
            attempt.starts, attempt.best = attempt.starts + 1, min(attempt.best, value)
            return bool(reached) or now >= attempt.cap

        # The cap is on CPU time, so the limit on wall time only has to be finite.
        with monitor_candidates(should_stop):
            run(attempt.seed, 100 * attempt.cap + 1)
        if reached:
            found.append(reached[0][1])
            attempt.watch.set_cpu_time(reached[0][0])

    # A few local fits with another seed load whatever is still to be loaded.
    countdown = iter(range(11, -1, -1))
    with monitor_candidates(lambda _: not next(countdown, 0)):
        run(2**31, 60)
    result = run_attempts(search, problem, **rules)
    scores = [loaded.evaluate(objective.transform.to_dict(x), engine="roadrunner").objective for x in found]
    return result | {"worst_on_roadrunner": round(max(scores), 4) if scores else None}


class MonitoredFit(NamedTuple):
    """A fit, its `Stopwatch` reading, and the wall seconds and value of each new best candidate."""

    result: se.Result
    times: dict[str, Any]
    improvements: list[tuple[float, float]]
    target_seconds: float | None


def run_monitored_fit(
    problem: se.Problem, target: float | None, stops_at_target: bool = False, **settings: Any
) -> MonitoredFit:
    """Call `fit` with `settings` from random starts. Only `stops_at_target` lets `target` affect the fit."""
    improvements: list[tuple[float, Candidate]] = []

    def record_improvement(candidate: Candidate) -> bool:
        if candidate.value < (improvements[-1][1].value if improvements else math.inf):
            improvements.append((stopwatch.wall, candidate))
        return stops_at_target and candidate.value <= target

    stopwatch = Stopwatch()
    with monitor_candidates(record_improvement):
        result = se.fit(problem, options=FROM_RANDOM_STARTS, progress=False, **settings)
    times, target_seconds = stopwatch.read(), None
    if target is not None:
        # A candidate's value may come from a coarse tolerance, so it must also hold at the accurate one.
        reached = (
            round(seconds, 2)
            for seconds, candidate in improvements
            if candidate.value <= target and result.problem.objective().value(candidate.x) <= target
        )
        target_seconds = next(reached, times["wall_seconds"] if result.objective <= target else None)
    return MonitoredFit(result, times, [(seconds, best.value) for seconds, best in improvements], target_seconds)


def run_default_fit(problem: str, seed: int, target: float | None, limit: float = 120) -> dict[str, Any]:
    """`fit` as a user calls it, on all cores."""
    fit = run_monitored_fit(se.load_problem(find_problem_file(problem)), target, seed=seed, time_limit=limit)
    return {
        "objective": fit.result.objective,
        "limit": limit,
        "ending": fit.result.ending,
        "target_seconds": fit.target_seconds,
        "estimates": fit.result.estimates,
    }


def time_two_cores(problem: str, seconds: float = 8) -> dict[str, Any]:
    """Whole calls of `fit` with the same starts, enough for about `seconds` on one core: the median of 3 pairs."""
    loaded = se.load_problem(find_problem_file(problem))

    def time_fit(starts: int, workers: int) -> tuple[float, float]:
        stopwatch, options = Stopwatch(), FROM_RANDOM_STARTS | {"starts": starts}
        result = se.fit(loaded, "multistart", options, workers=workers, progress=False)
        return round(stopwatch.wall, 3), result.objective

    time_fit(6, 2)
    starts = 12
    while (durations := time_fit(starts, 2)[0]) < 0.4 * seconds:
        starts = math.ceil(starts * min(8, 0.6 * seconds / durations))
    pairs = [(time_fit(starts, 1), time_fit(starts, 2)) for _ in range(3)]
    single, double = sorted(pairs, key=lambda pair: pair[0][0] / pair[1][0])[1]
    return {"starts": starts, "one_core": single[0], "two_cores": double[0], "same_result": single[1] == double[1]}


def _load_compiled_problem(problem: str) -> se.Problem:
    loaded = se.load_problem(find_problem_file(problem))
    objective = loaded.objective()
    objective.gradient(objective.start)
    objective.linearize(objective.start)
    return loaded


@contextmanager
def monitor_candidates(should_stop: Callable[[Candidate], bool]) -> Iterator[None]:
    """Show `should_stop` each candidate for the whole problem, and stop the run when it says so."""
    offer = DrivenRun.offer

    def monitored_offer(run: DrivenRun, candidate: Candidate) -> None:
        offer(run, candidate)
        if run is run._context.active_runs[0] and not run.stop.is_set() and should_stop(candidate):
            run.stop.set()

    with mock.patch.object(DrivenRun, "offer", monitored_offer):
        yield
