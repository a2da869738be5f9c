"""How time and memory grow with ten times the rows or the experiments, from reading a table to a saved fit.

python benchmarks/table_growth.py [--rows 1000]
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import sbml_estimate as se

MODEL = se.load_model(Path(__file__).resolve().parents[1] / "examples" / "cascade" / "model.xml")


def build_stages(directory: Path, experiments: int, times: int) -> dict[str, Callable[[], object]]:
    """Return the user-visible stages, on simulated data of one size."""
    rng, blocks = np.random.default_rng(0), []
    for number, dose in enumerate(np.linspace(1, 2, experiments)):
        curves = MODEL.simulate(np.linspace(0, 100, times), {"S_0": dose}, MODEL.species)
        curves[MODEL.species] += rng.normal(0, 0.01, (times, len(MODEL.species)))
        blocks.append(curves.assign(experiment=f"e{number}", S_0=dose))
    table = pd.concat(blocks)
    table.to_csv(directory / "wide.csv", index=False)
    table.to_excel(directory / "wide.xlsx", index=False)
    table.melt(["experiment", "time", "S_0"], var_name="observable").to_csv(directory / "long.csv", index=False)
    core = se.Problem(MODEL, table).core

    def problem() -> se.Problem:
        return se.Problem.from_core(core)

    return {
        "read a wide table": lambda: se.Problem(MODEL, directory / "wide.csv"),
        "read a long table": lambda: se.Problem(MODEL, directory / "long.csv"),
        "read a workbook": lambda: se.Problem(MODEL, directory / "wide.xlsx"),
        "a k1 per experiment": lambda: se.Problem(MODEL, directory / "wide.csv", ["k1@*"]),
        "write PEtab": lambda: problem().to_petab(directory, overwrite=True),
        "read PEtab": lambda: se.load_problem(directory / "problem.yaml"),
        "check": lambda: str(se.check(problem())),
        "first gradient": lambda: problem().evaluate(gradient=True),
        "a saved local fit": lambda: se.fit(
            problem(), "multistart", {"starts": 1}, workers=1, out=directory / "fit", overwrite=True, progress=False
        ),
    }


def measure_stage(stage: Callable[[], object]) -> tuple[float, float]:
    """Return mean CPU seconds, so that short stages pay their share of garbage collection, and peak megabytes."""
    tracemalloc.start()
    stage()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start, runs = time.process_time(), 0
    while (elapsed := time.process_time() - start) < 1:
        stage()
        runs += 1
    return elapsed / runs, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="of the smaller wide table")
    rows = parser.parse_args().rows
    sizes = {"rows": [(1, rows), (1, 10 * rows)], "experiments": [(rows // 10, 10), (rows, 10)]}
    print(f"{'ten times the':14}{'':22}{'seconds':>8}{'growth':>8}{'MB':>8}{'growth':>8}")
    with tempfile.TemporaryDirectory() as directory:
        for stage in build_stages(Path(directory), 2, 10).values():
            stage()
        for label, pair in sizes.items():
            small, large = (
                {name: measure_stage(s) for name, s in build_stages(Path(directory), *size).items()} for size in pair
            )
            for name, (seconds, memory) in large.items():
                growth = np.divide(large[name], small[name])
                print(f"{label:14}{name:22}{seconds:8.2f}{growth[0]:8.1f}{memory:8.0f}{growth[1]:8.1f}", flush=True)


if __name__ == "__main__":
    main()
