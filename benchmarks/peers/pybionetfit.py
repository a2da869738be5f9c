"""A whole PyBioNetFit process, which simulates with bngsim, on a rule-based problem."""

import csv
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from distributed import LocalCluster

from peers.environment import CORPUS

LIBRARIES = ("pybnf", "bngsim")

METHODS = {
    "trf": ["edition = 2", "job_type = trf", "objective = chi_sq", "population_size = 8", "max_iterations = 200"],
    # `reserve_size` defaults to `max_iterations`, and the reserve is drawn before the first simulation.
    "ss": ["fit_type = ss", "objfunc = chi_sq", "population_size = 10", "max_iterations = 100000", "reserve_size = 20"],
}
"""Multistart trust-region least squares on bngsim's sensitivities, and scatter search."""


def measure(problem: str, method: str, bionetgen: str, target: float, cap: int, seed: int = 0) -> dict[str, Any]:
    """Fit on all cores until `chi2` is under `target`, or for `cap` seconds. `bionetgen` is the path of BNG2.pl."""
    source = CORPUS / "bngl" / problem
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data_files = _write_data_files(source, directory)
        parameters = _read_rows(source / "parameters.tsv", "\t")
        model_lines = (source / "model.bngl").read_text().splitlines()
        if method == "trf":
            lines = ["model: model.bngl", f"experiment: fit, data: {', '.join(data_files)}"]
        else:
            # The first edition defines the free parameters itself.
            free_names = {row["name"] for row in parameters}
            model_lines = [line for line in model_lines if not free_names & set(line.split()[:1])]
            lines = [f"model = model.bngl : {', '.join(data_files)}"]
        (directory / "model.bngl").write_text("\n".join(model_lines) + "\n")
        lines += METHODS[method]
        lines += [f"loguniform_var = {row['name']} {row['lower']} {row['upper']}" for row in parameters]
        # PyBioNetFit's objective is chi2 / 2.
        lines += [f"min_objective = {target / 2}", f"wall_time_fit = {cap}", f"random_seed = {seed}"]
        lines += [f"bng_command = {bionetgen}", "scheduler_file = scheduler.json", "output_dir = out"]
        (directory / "fit.conf").write_text("\n".join(lines) + "\n")

        start_time = time.perf_counter()
        with _start_cluster(directory / "scheduler.json"):
            command = ["pybnf", "-c", "fit.conf"]
            process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=2 * cap + 60)
            seconds = round(time.perf_counter() - start_time, 1)
        ranking = directory / "out" / "Results" / "sorted_params_final.txt"
        if not ranking.exists():
            raise RuntimeError(f"PyBioNetFit wrote no result:\n{process.stdout[-2000:]}{process.stderr[-1000:]}")
        header, best_row = (line.lstrip("#").split()[1:] for line in ranking.read_text().splitlines()[:2])
    estimates = dict(zip(header, map(float, best_row), strict=True))
    chi2 = 2 * estimates.pop("Obj")
    record = {"chi2": round(chi2, 4), "solved": chi2 <= target, "seconds": seconds, "cap": cap, "seed": seed}
    return record | {"estimates": estimates}


def _start_cluster(scheduler_file: Path) -> LocalCluster:
    """Return the cluster that PyBioNetFit would start, but on loopback: its own has a dashboard on all interfaces."""
    return LocalCluster(
        n_workers=len(os.sched_getaffinity(0)),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"scheduler_file": str(scheduler_file), "dashboard_address": "127.0.0.1:0"},
    )


def _read_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _write_data_files(source: Path, directory: Path) -> list[str]:
    """Write one file for each suffix of the model's actions, whose simulations each start at time 0."""
    rows_by_suffix: dict[str, list[dict[str, str]]] = {}
    for row in _read_rows(source / "data.csv"):
        if experiment := row.pop("experiment", None):
            suffix = "p1_5" if experiment == "single" else experiment.replace("gap", "p3")
            row["time"] = "5"
        else:
            suffix = source.name
        rows_by_suffix.setdefault(suffix, []).append(row)
    for suffix, rows in rows_by_suffix.items():
        header = " ".join(column.replace("_sd", "_SD") for column in rows[0])
        (directory / f"{suffix}.exp").write_text(f"# {header}\n" + "".join(f"{' '.join(r.values())}\n" for r in rows))
    return [f"{suffix}.exp" for suffix in rows_by_suffix]
