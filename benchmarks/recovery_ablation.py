"""Measure each kind of start by removing it from the search.

    python benchmarks/recovery_ablation.py [--seeds 1 2 3] [--limit 2] [--without window crossover]

The problems are published ones, and recovery problems that the first fit does not always solve. A search is cancelled
at its target or at a limit on its counted work, so other load on the machine changes nothing. A problem's cost is all
its searches' work over the number that reached the target, or over one half if none did. The figure of a kind is the
geometric mean of the costs without it over those with all kinds, so a kind helps if that exceeds 1.
"""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from unittest import mock

import recovery
from comparison.problems import get_best_known, resolve_name
from comparison.workloads import FROM_RANDOM_STARTS
from corpus import CORPUS
from peers.environment import SOLVED_WITHIN, find_problem_file
from peers.store import save_result

import sbml_estimate as se
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.problem.objective import Objective
from sbml_estimate_multistart import search
from sbml_estimate_multistart.search_history import OPERATIONS_PER_SECOND

PUBLISHED_PROBLEMS = ("Boehm", "Brannmark", "Crauste")
RECOVERY_PROBLEMS = ((74, 1.0), (172, 1.0), (228, 1.0), (1072, 1.0), (96, 0.5), (206, 0.5))
"""BioModels numbers, and the measured fractions of their species. The data are those of seed 1."""


def load_cases() -> Iterator[tuple[str, Objective, float]]:
    """Yield each problem's name, objective and target value."""
    for name in PUBLISHED_PROBLEMS:
        problem = resolve_name(name)
        yield name, se.load_problem(find_problem_file(problem)).objective(), get_best_known(problem) + SOLVED_WITHIN
    for model, fraction in RECOVERY_PROBLEMS:
        directory = recovery.generate_problem(CORPUS / "biomodels" / f"BIOMD{model:010d}.xml", 1, fraction)
        problem = recovery.load_problem(directory)
        yield str(model), problem.objective(), recovery.compute_target(directory, problem)[1]


def measure_search(objective: Objective, target: float, seed: int, limit: float, removed: str) -> tuple[float, bool]:
    """Return the seconds of counted work of a search without the kind `removed`, and whether it reached `target`."""

    def is_done(instance: search.Search) -> bool:
        if instance._history.best <= target or instance._history.operation_count > limit * OPERATIONS_PER_SECOND:
            instance._run.stop.set()  # Skips the final refinement.
        return instance._run.stop.is_set()

    with (
        mock.patch.object(search, "_STRATEGIES", tuple(name for name in search._STRATEGIES if name != removed)),
        mock.patch.object(search.Search, "_is_done", is_done),
    ):
        settings = RunSettings(seed, workers=1, progress=False)
        outcome, _ = run_supervised(lambda run: run.delegate("multistart", FROM_RANDOM_STARTS), objective, settings)
    seconds = outcome.details.get("search_operations", math.inf) / OPERATIONS_PER_SECOND
    return min(seconds, limit), seconds <= limit and outcome.best.value <= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--limit", type=float, default=2, help="seconds of counted work for each search")
    parser.add_argument("--without", nargs="+", choices=search._STRATEGIES, default=search._STRATEGIES)
    arguments, cases, reference_costs = parser.parse_args(), list(load_cases()), {}
    for removed in ("none", *arguments.without):
        costs, solved_count = {}, 0
        for name, objective, target in cases:
            runs = [measure_search(objective, target, seed, arguments.limit, removed) for seed in arguments.seeds]
            hit_count = sum(is_solved for _, is_solved in runs)
            costs[name] = round(sum(seconds for seconds, _ in runs) / max(hit_count, 0.5), 4)
            solved_count += hit_count
        reference_costs = reference_costs or costs
        ratio = statistics.geometric_mean(costs[name] / reference_costs[name] for name in costs)
        result = {"cost_ratio": round(ratio, 2), "solved": solved_count, "seconds": costs}
        save_result(
            "start_ablation", f"without {removed}", result | {"seeds": arguments.seeds, "limit": arguments.limit}
        )
        print(f"without {removed}: {json.dumps(result)}", flush=True)


if __name__ == "__main__":
    main()
