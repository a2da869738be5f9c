"""Time, memory and error of fits to large gene networks. Each fit has a process of its own.

python benchmarks/subsystems_scale.py grn250      `sbml-estimate fit problem.yaml`, with default settings
python benchmarks/subsystems_scale.py stage       the subsystem stage alone, on 100 and on 1,000 genes
python benchmarks/subsystems_scale.py whole       the default fit of 1,000 genes
python benchmarks/subsystems_scale.py cores       grn250 pinned to one core and to two, with the speed-up

The figures are stored in results/subsystems_scale.json.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from peers.store import save_result
from subsystem_cases import SOLVED_WITHIN, SYNTHETIC, Case

STAGE = ("--method", "subsystems", "--option", "refine=false")


def measure_command(label: str, case: Case, *command_arguments: str, core_count: int | None = None) -> dict:
    """Run the command, print and store its figures, and return its result.json with `command_seconds` added."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-m",
            "sbml_estimate",
            "fit",
            case.directory / "problem.yaml",
            "--out",
            directory,
            *command_arguments,
        ]
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--quiet"], stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, cores)
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            sys.exit(f"{label}: the fit failed")
        result = json.loads(Path(directory, "result.json").read_text())
    figures = {
        "fit_seconds": round(result["seconds"], 1),
        "command_seconds": round(wall, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "gigabytes": round(usage.ru_maxrss / 2**20, 2),
        "nll": result["nll"],
        "median_error": round(case.compute_error(result["estimates"]), 4),
    }
    print(f"{label}: {json.dumps(figures)}", flush=True)
    save_result("subsystems_scale", f"{label}/cores={len(cores)}", figures)
    return result | {"command_seconds": wall}


def compare_core_counts() -> None:
    """Print the speed-up of the whole command on two cores. A first run, on all cores, fills the caches."""
    case = Case(SYNTHETIC / "grn250")
    _, one, two = (measure_command("grn250, default", case, core_count=count) for count in (None, 1, 2))
    if one["estimates"] != two["estimates"]:
        sys.exit("The estimates depend on the number of cores.")
    print(f"Two cores are {one['command_seconds'] / two['command_seconds']:.2f}x as fast as one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["grn250", "stage", "whole", "cores"])
    parser.add_argument("--genes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2, help="of the generated networks")
    parser.add_argument("--cores", type=int, help="pin each fit to this many cores")
    arguments = parser.parse_args()
    measure = partial(measure_command, core_count=arguments.cores)
    if "cores" in arguments.parts:
        compare_core_counts()
    if "grn250" in arguments.parts:
        case = Case(SYNTHETIC / "grn250")
        gap = measure("grn250, default", case)["nll"] - case.best_known
        print(f"grn250 is {'solved' if gap <= SOLVED_WITHIN else 'not solved'}: {gap:.2f} from the best known")
    if set(arguments.parts) <= {"grn250", "cores"}:
        return
    with tempfile.TemporaryDirectory() as directory:
        genes = arguments.genes
        large = Case.generate(f"grn{genes}", arguments.seed, directory)
        if "stage" in arguments.parts:
            small = Case.generate(f"grn{genes // 10}", arguments.seed, directory)
            first = measure(f"{genes // 10} genes, subsystem stage", small, *STAGE)
            second = measure(f"{genes} genes, subsystem stage", large, *STAGE)
            print(f"The stage's time grew {second['seconds'] / first['seconds']:.1f}x")
        if "whole" in arguments.parts:
            stage = measure(f"{genes} genes, default", large)["details"]["rounds"][-1]
            print(
                f"Its subsystem stage: nll {stage['objective']:.2f}, "
                f"median error {large.compute_error(stage['estimates']):.4f}"
            )


if __name__ == "__main__":
    main()
