"""Recover every rate constant of published models from simulated data; `recovery_problem.py` states the problems.

    python benchmarks/recovery.py auto multistart --set small --seed 1 --limit 10
    python benchmarks/recovery.py subsystems --models 64 168 --run-to-end

Each fit runs on one core, and its time limit counts CPU seconds, so other load on the machine changes little. A run is
cancelled once it has solved its problem, unless `--run-to-end` is given. libRoadRunner confirms each solution,
and one that is reached after the limit does not count. The times exclude compiling the model.

For the gain over release 0.1, first measure a checkout of it, and then name that file as the baseline:

    PYTHONPATH=RELEASE:RELEASE/plugins python benchmarks/recovery.py multistart --set over-100 --limit 30 --out old.json
    python benchmarks/recovery.py auto --set over-100 --limit 30 --baseline old.json
"""

import argparse
import gc
import json
import math
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import recovery_problem
from corpus import CORPUS
from peers.store import describe_hardware

import sbml_estimate as se

SOLVED_WITHIN = 3.84
WARM_UP_SECONDS, MODEL_WARM_UP_SECONDS = 1.0, 0.01
MAX_TIME_RATIO = 1.5
MODEL_SETS = {"small": ("biomodels", 0), "large": ("biomodels-large", 0), "over-100": ("biomodels*", 101)}
"""Each set's directory pattern and minimum parameter count."""
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "sbml-estimate-recovery"


@contextmanager
def monitor_search(should_stop: Callable) -> Iterator[None]:
    """Cancel a fit once `should_stop` accepts a candidate. Time limits count CPU seconds, except in release 0.1."""
    if find_spec("sbml_estimate.estimation.runtime"):
        from comparison.workloads import monitor_candidates

        from sbml_estimate.estimation.runtime import clock

        with mock.patch.object(clock, "time", mock.Mock(monotonic=time.process_time)), monitor_candidates(should_stop):
            yield
        return
    from sbml_estimate.estimation.run import DrivenRun

    def offer_and_check(run, candidate, offer=DrivenRun.offer) -> None:
        offer(run, candidate)
        if run is run._driver.active[0] and should_stop(candidate):
            run.stop.set()

    with mock.patch.object(DrivenRun, "offer", offer_and_check):
        yield


def generate_problem(model_path: Path, seed: int, measured_fraction: float) -> Path | None:
    """Return the directory of a model's cached problem, or None if the generator rejects the model."""
    directory = CACHE_DIRECTORY / f"{model_path.stem}-{seed}-{measured_fraction:g}"
    rejection_marker = CACHE_DIRECTORY / f"{model_path.stem}.rejected"
    if not (directory / "truth.json").exists() and not rejection_marker.exists():
        try:
            recovery_problem.write_problem(model_path, seed, directory, measured_fraction)
        except recovery_problem.UnsuitableModelError:
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            rejection_marker.touch()
    return None if rejection_marker.exists() else directory


def load_problem(directory: Path) -> se.Problem:
    """Return the problem in `directory`, which does not hold the true values."""
    bounds = json.loads((directory / "bounds.json").read_text())
    return se.Problem(directory / "model.xml", directory / "data.csv", {id_: tuple(b) for id_, b in bounds.items()})


def compute_target(directory: Path, problem: se.Problem) -> tuple[float, float]:
    """Return the `chi2` and the objective value at which `problem`, loaded from `directory`, counts as solved."""
    truth = json.loads((directory / "truth.json").read_text())
    max_chi2, score = truth["chi2_at_truth"] + SOLVED_WITHIN, problem.evaluate(truth["parameters"])
    return max_chi2, score.objective + (max_chi2 - score.chi2) / 2


def measure_fit(directory: Path, method: str, seed: int, time_limit: float | None, run_to_end: bool) -> dict:
    """Fit one problem, and return the CPU seconds to its solution (None if unsolved) with the final `chi2`."""
    problem, truth = load_problem(directory), json.loads((directory / "truth.json").read_text())
    max_chi2, target_value = compute_target(directory, problem)
    row, solution_times = {"parameters": len(problem.parameters), "max_chi2": round(max_chi2, 2)}, []

    def should_stop(candidate) -> bool:
        if not solution_times and candidate.value <= target_value - 0.1:  # A margin for integration error.
            solution_times.append(time.process_time() - start_time)
        return bool(solution_times) and not run_to_end

    gc.collect()  # A full collection of earlier fits' garbage takes longer than most fits.
    try:
        with monitor_search(should_stop):
            start_time = time.process_time()
            result = se.fit(problem, method, seed=seed, workers=1, time_limit=time_limit, progress=False)
    except Exception as error:
        return row | {"seconds": None, "error": f"{type(error).__name__}: {error}"[:300]}
    total_seconds = time.process_time() - start_time
    try:
        chi2 = recovery_problem.compute_chi2(directory, truth["parameters"] | dict(result.estimates))
    except RuntimeError:
        chi2 = math.inf
    seconds = min(solution_times, default=total_seconds)
    row["seconds"] = round(seconds, 3) if chi2 <= max_chi2 and seconds <= (time_limit or math.inf) else None
    row |= {"chi2": round(chi2, 2), "total_seconds": round(total_seconds, 2)}
    return row | ({"ending": result.ending, "notes": list(result.notes)} if run_to_end else {})


def list_problems(arguments: argparse.Namespace) -> Iterator[tuple[int, Path]]:
    """Yield the BioModels number and the directory of each problem that `arguments` select."""
    pattern, min_parameter_count = ("biomodels*", 0) if arguments.models else MODEL_SETS[arguments.set]
    for path in sorted(CORPUS.glob(f"{pattern}/BIOMD*.xml")):
        model = int(path.stem[5:])
        if arguments.models and model not in arguments.models:
            continue
        directory = generate_problem(path, arguments.seed, arguments.fraction)
        if directory and len(json.loads((directory / "bounds.json").read_text())) >= min_parameter_count:
            yield model, directory


def summarize_rows(rows: list[dict], baseline: dict | None) -> dict:
    """Return each method's count of solved problems, and how `auto` compares with the others and with `baseline`."""
    seconds: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        seconds[row["method"]][row["model"]] = row["seconds"] or math.inf
    summary: dict = {
        "problem_count": len({row["model"] for row in rows}),
        "solved": {method: sum(map(math.isfinite, times.values())) for method, times in seconds.items()},
    }
    auto = seconds.pop("auto", {})
    if auto and seconds:
        limits = {model: MAX_TIME_RATIO * min(times[model] for times in seconds.values()) for model in auto}
        misses = [model for model in auto if auto[model] > limits[model] or auto[model] == math.inf]
        summary |= {f"auto_within_{MAX_TIME_RATIO}x": len(auto) - len(misses), "auto_misses": misses}
    if auto and baseline:
        # A problem that the baseline did not solve counts at its time limit, so the gain is a lower bound.
        gains = [(row["seconds"] or baseline["limit"]) / auto[row["model"]] for row in baseline["rows"]]
        summary["gain_over_baseline"] = round(statistics.geometric_mean(gains), 2) if all(gains) else None
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--set", choices=MODEL_SETS, default="small")
    parser.add_argument("--models", type=int, nargs="+", help="BioModels numbers, in place of --set")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fraction", type=float, default=1.0, help="the measured fraction of the varying species")
    parser.add_argument("--limit", type=float, default=10, help="CPU seconds for each fit; 0 for no limit")
    parser.add_argument("--run-to-end", action="store_true")
    parser.add_argument("--out", type=Path, help="a JSON file for the rows")
    parser.add_argument("--baseline", type=Path, help="the --out file of one method on the same problems")
    arguments = parser.parse_args()
    problems, rows = dict(list_problems(arguments)), []
    baseline = json.loads(arguments.baseline.read_text()) if arguments.baseline else None
    if baseline and (
        (baseline["seed"], baseline["fraction"]) != (arguments.seed, arguments.fraction)
        or [row["model"] for row in baseline["rows"]] != list(problems)
    ):
        parser.error(f"{arguments.baseline} must hold one method's rows for the same models, --seed and --fraction.")
    for model, directory in problems.items():
        # A model's kernels are cached, so otherwise only the first method would compile them.
        objective = load_problem(directory).objective()
        objective.linearize(objective.start)
        measure_fit(directory, "multistart", arguments.seed, MODEL_WARM_UP_SECONDS, run_to_end=False)
        for method in arguments.methods:
            if not any(row["method"] == method for row in rows):  # Excludes imports and Numba's compilation.
                measure_fit(directory, method, arguments.seed, WARM_UP_SECONDS, run_to_end=False)
            row = measure_fit(directory, method, arguments.seed, arguments.limit or None, arguments.run_to_end)
            rows.append({"model": model, "method": method, **row})
            print(json.dumps(rows[-1]), flush=True)
    summary = summarize_rows(rows, baseline)
    print(json.dumps(summary))
    if arguments.out:
        settings = {name: getattr(arguments, name) for name in ("seed", "fraction", "limit", "run_to_end")}
        document = {"hardware": describe_hardware(), **settings, "summary": summary, "rows": rows}
        arguments.out.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
