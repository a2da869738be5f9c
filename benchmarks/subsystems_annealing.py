"""The published method against COPASI's simulated annealing, on fresh noise for dream6. Each gets one core.

python benchmarks/subsystems_annealing.py [--seeds 10] [--weights value_scaling mean_square ...] [--no-copasi]

Both start from the middle of the bounds. COPASI is judged by the best of the weights that are named. Its runs take a
minute each, two at a time, and are kept in benchmarks/results.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from peers.environment import run_peer
from peers.store import load_or_measure
from subsystem_cases import Case

import sbml_estimate as se

SECONDS = 60
FIRST_SEED = 101
WEIGHTS = ("value_scaling", "standard_deviation", "mean_square", "mean")
STORED = "copasi_annealing_dream6"


def run_annealing(weights: str, seed: int) -> dict:
    settings = {"weights": weights, "seeds": [seed], "seconds": SECONDS, "random_start": False}
    return load_or_measure(STORED, lambda: run_peer("copasi_annealing", **settings), f"{weights} {seed}")


def compute_annealing_errors(weights: str, seeds: Sequence[int]) -> list[float]:
    with ThreadPoolExecutor(2) as pool:
        return [records["median_relative_error"] for records in pool.map(partial(run_annealing, weights), seeds)]


def measure_published_method(case: Case, seed: int) -> tuple[float, float, float, float]:
    """Return the median error without and with refinement, and the wall and CPU seconds without."""
    fit = partial(se.fit, case.load_petab_problem(), "subsystems", seed=seed, workers=1, progress=False)
    started = time.process_time()
    unrefined = fit({"variant": "published", "refine": False})
    cpu = time.process_time() - started
    return (
        case.compute_error(unrefined.estimates),
        case.compute_error(fit({"variant": "published"}).estimates),
        unrefined.seconds,
        cpu,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=WEIGHTS[:2])
    parser.add_argument("--no-copasi", action="store_true")
    arguments = parser.parse_args()
    seeds, rows = range(FIRST_SEED, FIRST_SEED + arguments.seeds), []
    print("seed\terror alone\terror refined\tseconds alone\tCPU seconds alone")
    with tempfile.TemporaryDirectory() as directory:
        for seed in seeds:
            rows.append(measure_published_method(Case.generate("dream6", seed, directory), seed))
            print(seed, *(f"{figure:.3g}" for figure in rows[-1]), sep="\t", flush=True)
    unrefined, refined, seconds, _ = np.median(rows, axis=0)
    print(
        f"Published method: median error {unrefined:.3f} in {seconds:.1f} s (at most {np.max(rows, axis=0)[2]:.1f} s)"
    )
    print(f"With refinement: {refined:.3f}")
    if not arguments.no_copasi:
        peer_errors = {weights: np.median(compute_annealing_errors(weights, seeds)) for weights in arguments.weights}
        for weights, error in peer_errors.items():
            print(f"COPASI's annealing, {SECONDS} s, weights {weights}: {error:.3f}")
        best = min(peer_errors.values())
        print(
            f"Ratio to COPASI: error {unrefined / best:.2f}, time {seconds / SECONDS:.2f}, refined {refined / best:.2f}"
        )


if __name__ == "__main__":
    main()
