"""The parts of the comparison. Each measures one problem, stores what it finds and prints it.

A peer's stored results are reused. This project's are measured again, unless `resume` is set.
"""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers import store
from peers.accuracy import compute_gradient_error
from peers.environment import CORPUS, ONE_THREAD, SOLVED_WITHIN, run_peer, run_script
from peers.store import Record

from comparison import problems

OURS = "sbml-estimate"
SEARCHERS = {
    "pypesto_multistart": "pyPESTO multistart",
    "scipy_least_squares": "SciPy on libRoadRunner",
    "pypesto_scatter": "pyPESTO scatter search",
    "copasi_petab": "COPASI",
}
FIRST_RESULTS = ("pypesto_multistart", "scipy_least_squares", "copasi_petab")

_BEATEN_BY = 0.01


@dataclass(frozen=True)
class Options:
    """See `compare.py --help`."""

    cap: float
    seeds: int
    seed: int
    race: bool
    limit: float
    resume: bool

    @property
    def rules(self) -> Record:
        """How every tool's searches are repeated."""
        return {"cap": self.cap, "repeats": self.seeds, "repeat_within": self.cap / 6}


def measure_cost(problem: str, options: Options) -> None:
    """Measure the time and error of one evaluation of value and gradient, here and in AMICI."""
    reference = measure_reference_gradient(problem)["slopes"]

    def measure() -> Record:
        record = _run_ours("time_gradient", problem=problem)
        record["error"] = compute_gradient_error(record.pop("slopes"), reference)
        return record

    own_result = _measure_or_resume("cost", f"{problem}/{OURS}", measure, options)
    print(f"{problem}: {own_result['ms']:.3g} ms, error {own_result['error']:.1e}", flush=True)
    for method in ("adjoint", "forward"):
        peer_result = _get_peer_result("cost", problem, method, "amici_gradient", method=method, reference=reference)
        times = ", ".join(f"{step['ms']:.3g} ms at {step['rtol']:.0e}" for step in peer_result["ladder"])
        print(f"{problem}, AMICI {method}: {times}", flush=True)


def measure_nominal_values(problem: str, _: Options | None = None) -> Record:
    """AMICI's likelihood at the nominal values, which fetch_corpus.py puts in reference.tsv."""
    return _get_peer_result("nominal", problem, "AMICI", "amici_score", function="measure_nominal_values")


def measure_reference_gradient(problem: str, _: Options | None = None) -> Record:
    """AMICI's gradient at the tightest tolerance that it manages."""
    method = "adjoint" if problem in problems.WITH_ADJOINT else "forward"
    return _get_peer_result("reference", problem, "AMICI", "amici_score", method=method)


def measure_first_result(problem: str, options: Options) -> None:
    """Compile time, and a whole process from files never seen before to the end of one local fit."""
    for name, function in (("compile", "time_compilation"), ("first", "run_first_fit")):

        def measure(function: str = function) -> Record:
            with tempfile.TemporaryDirectory() as cache_directory:
                return _run_ours(function, {"SBML_ESTIMATE_CACHE": cache_directory}, problem=problem)

        own_result = _measure_or_resume(name, f"{problem}/{OURS}", measure, options)
    print(f"{problem}: {own_result['process_seconds']} s, {own_result['peak_mb']} MB", flush=True)
    for peer in FIRST_RESULTS:
        peer_result = _get_peer_result("first", problem, peer, peer, function="run_first_fit")
        print(f"{problem}, {peer}: {peer_result['process_seconds']} s, {peer_result['peak_mb']} MB", flush=True)


def measure_own_search(problem: str, options: Options) -> None:
    """Measure this project's time to the best known fit, on one core."""
    rules = options.rules | {"seed": options.seed}
    record = _measure_or_resume(
        "best", f"{problem}/{OURS}", lambda: _run_ours("measure_time_to_best", problem=problem, **rules), options
    )
    _print_race(problem, OURS, record)


def measure_peer_searches(problem: str, options: Options) -> None:
    """Measure each peer's time to the best known fit, on one core."""
    fastest, rules = math.inf, options.rules
    for peer in SEARCHERS:
        cap = min(options.cap, max(fastest, rules["repeat_within"])) if options.race else options.cap
        record = store.load_result("best", key := f"{problem}/{peer}")
        if not (record and ("unable" in record or record["solved"] or record["cap"] >= cap)):
            record = store.save_result("best", key, run_peer(peer, problem=problem, **rules | {"cap": cap}))
        fastest = min(fastest, record.get("seconds_to_target") or math.inf)
        _print_race(problem, peer, record)


def measure_default_fits(problem: str, options: Options) -> None:
    """Default fits on two cores: the best of three seeds for a problem of Grein et al., else one seed."""
    best, outcomes = problems.get_best_known(problem), []
    target = None if best is None else best + SOLVED_WITHIN
    decided_at = 2 if problems.is_from_grein(problem) else 1
    while max(outcomes.count(True), outcomes.count(False)) < decided_at:
        seed = options.seed + len(outcomes)

        def measure(seed: int = seed) -> Record:
            record = _run_ours("run_default_fit", {}, problem=problem, seed=seed, target=target, limit=options.limit)
            confirm_best_fit(problem, record["objective"], record.pop("estimates"))
            return record | {"seed": seed}

        record = _measure_or_resume("defaults", f"{problem}/{len(outcomes)}", measure, options)
        outcomes.append(best is not None and record["objective"] <= best + SOLVED_WITHIN)
        figures = (
            f"{record['objective']:.4f} (best known {best}) after {record['process_seconds']} s, {record['ending']}"
        )
        print(f"{problem}, seed {seed}: {figures}", flush=True)
    store.delete_results("defaults", [f"{problem}/{later}" for later in range(len(outcomes), 3)])


def confirm_best_fit(problem: str, objective: float, estimates: dict[str, float]) -> None:
    """If a fit beats all that is known, record its parameters with AMICI's score for them."""
    earlier = store.read_results("records")["results"].get(problem, {})
    best_known = [value for value in (problems.get_best_known(problem), earlier.get("amici")) if value is not None]
    if objective > min(best_known, default=math.inf) - _BEATEN_BY:
        return
    try:
        scored = run_peer("amici_score", problem=problem, values=estimates)
    except RuntimeError as error:
        scored = {"objective": None, "failure": str(error).strip().splitlines()[-1]}
    amici = scored.pop("objective")
    print(f"{problem}: {objective:.4f} beats the best known value. AMICI scores it {amici}.", flush=True)
    if earlier.get("amici") is None or (amici is not None and amici < earlier["amici"]):
        store.save_result(
            "records", problem, {"objective": objective, "amici": amici, **scored, "estimates": estimates}
        )


def measure_core_scaling(problem: str, options: Options) -> None:
    """Measure the same fit on one core and on two."""
    record = _measure_or_resume("cores", problem, lambda: _run_ours("time_two_cores", {}, problem=problem), options)
    print(f"{problem}: {record['one_core']} s on one core, {record['two_cores']} s on two", flush=True)


def measure_startup(command: str, options: Options) -> None:
    """Measure the median wall time of a whole process, after one that is not timed."""
    cascade, program = CORPUS / "synthetic" / "cascade5", Path(sys.executable).with_name("sbml-estimate")

    def time_process() -> float:
        with tempfile.TemporaryDirectory() as directory:
            command_arguments = {
                "help": ["--help"],
                "fit": ["fit", cascade / "model.xml", cascade / "data.csv", "--out", "fit"],
            }
            start_time = time.perf_counter()
            subprocess.run([program, *command_arguments[command]], check=True, capture_output=True, cwd=directory)
            return time.perf_counter() - start_time

    def measure() -> Record:
        return {"seconds": round(statistics.median([time_process() for _ in range(4)][1:]), 3)}

    print(f"{command}: {_measure_or_resume('startup', command, measure, options)['seconds']} s", flush=True)


def _run_ours(function: str, variables: dict[str, str] = ONE_THREAD, **arguments: Any) -> Record:
    return run_script(Path(sys.executable), "comparison.workloads", function, arguments, variables)


def _measure_or_resume(name: str, key: str, measure: Callable[[], Record], options: Options) -> Record:
    return store.load_or_measure(name, measure, key) if options.resume else store.save_result(name, key, measure())


def _get_peer_result(name: str, problem: str, label: str, script: str, **arguments: Any) -> Record:
    return store.load_or_measure(name, lambda: run_peer(script, problem=problem, **arguments), f"{problem}/{label}")


def _print_race(problem: str, tool: str, record: Record) -> None:
    if "unable" in record:
        print(f"{problem}, {tool}: {record['unable']}", flush=True)
        return
    mean = f"{record['seconds_to_target']:.3g} s" if record["solved"] else f"over {record['cap']:.3g} s"
    entry = (
        f"{run['cpu_seconds']:.3g}" + ("" if run["solved"] else f" (failed at {run['best_objective']})")
        for run in record["runs"]
    )
    print(f"{problem}, {tool}: {mean} to {record['target']}. By seed: {', '.join(entry)}", flush=True)
