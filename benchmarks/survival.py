"""Do runs survive? `kill` resumes runs killed at random moments; `dask` loses a worker, and times the scheduling.

python benchmarks/survival.py kill [--kills 20]
python benchmarks/survival.py dask [--starts N]
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from corpus import CORPUS

import sbml_estimate as se

COMMAND = [sys.executable, "-m", "sbml_estimate"]
BOEHM = next((CORPUS / "petab-benchmarks" / "Boehm_JProteomeRes2014").glob("*.yaml"))
SYNTHETIC = {name: CORPUS / "synthetic" / name / "problem.yaml" for name in ("cascade5", "grn10", "dream6")}
FITS = {
    "multistart": [BOEHM],
    "auto": [SYNTHETIC["grn10"]],
    "subsystems": [SYNTHETIC["dream6"]],
    "alternating-regression": [SYNTHETIC["cascade5"]],
    "mcmc": [SYNTHETIC["cascade5"], "--option", "draws=300", "--option", "tune=300"],
}
# These are added to a copy of the fit by that method.
ADDITIONS = {"profile": ("multistart", []), "sample": ("alternating-regression", ["--draws", "300"])}


def start_run(run, directory):
    """Return the process of a run, once there is something to resume."""
    if run in FITS:
        command_arguments = ["fit", *FITS[run], "--method", run, "--out", directory]
    else:
        shutil.copytree(directory.with_name(ADDITIONS[run][0]), directory)
        command_arguments = [run, directory, *ADDITIONS[run][1]]
    process = subprocess.Popen([*COMMAND, *command_arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not (directory / "checkpoints" / command_arguments[0] / "request.json").exists():
        time.sleep(0.005)
    return process


def are_identical(first, second):
    """Return whether two fits agree to the last bit: the estimates, the score, every start, and any draws."""
    ends = [[candidate.value for candidate in result.core.candidates] for result in (first, second)]
    draws = all(np.array_equal(a, second.core.arrays[name], equal_nan=True) for name, a in first.core.arrays.items())
    return first.estimates == second.estimates and first.nll == second.nll and ends[0] == ends[1] and draws


def read_analysis_files(directory):
    return [path.read_bytes() for name in ("intervals.csv", "samples.csv") for path in directory.glob(name)]


def check_resumption(arguments):
    rng, success_count, runs = random.Random(arguments.seed), 0, [*FITS, *ADDITIONS]
    with tempfile.TemporaryDirectory() as location:
        lengths = {}
        for run in runs:
            process, start_time = start_run(run, Path(location, run)), time.perf_counter()
            if process.wait():
                sys.exit(f"The uninterrupted run of {run} failed.")
            lengths[run] = time.perf_counter() - start_time
        for number, run in enumerate(itertools.islice(itertools.cycle(runs), arguments.kills)):
            for attempt in itertools.count():
                directory, kill_time = Path(location, f"{number}-{attempt}"), rng.uniform(0, lengths[run])
                process, start_time = start_run(run, directory), time.perf_counter()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(kill_time)
                process.kill()
                process.wait()
                if any(directory.glob("checkpoints/*/request.json")):  # Otherwise it had finished, which shows nothing.
                    break
                lengths[run] = time.perf_counter() - start_time
            task_results = sum(path.read_bytes().count(b"\n") for path in directory.glob("checkpoints/*/pieces.jsonl"))
            command_arguments = [*COMMAND, "resume", directory, "--workers", str(rng.randint(1, 3))]
            done, uninterrupted = subprocess.run(command_arguments, capture_output=True, text=True), Path(location, run)
            agrees = not done.returncode and read_analysis_files(directory) == read_analysis_files(uninterrupted)
            agrees = agrees and are_identical(se.load_result(directory), se.load_result(uninterrupted))
            success_count += agrees
            outcome = "identical" if agrees else f"DIFFERENT {done.stderr[-300:]}"
            print(
                f"{run:24} killed {kill_time / lengths[run]:4.0%} through, {task_results:5} pieces saved: {outcome}",
                flush=True,
            )
    print(f"{success_count} of {arguments.kills} killed runs resumed to the uninterrupted result")


def check_dask(arguments):
    from distributed import Client, LocalCluster

    problem = se.load_problem(BOEHM)

    def fit(starts, **executor_options):
        start_time = time.perf_counter()
        return se.fit(
            problem, "multistart", {"starts": starts}, progress=False, **executor_options
        ), time.perf_counter() - start_time

    fit(10)
    starts = arguments.starts or round(arguments.seconds * 3000 / fit(3000, workers=2)[1])
    local, local_seconds = fit(starts, workers=2)
    print(f"Boehm, {starts} starts. Two local threads: {local_seconds:.1f} s", flush=True)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        print(f"Loading the package and the model on two workers: {fit(24, client=client)[1]:.1f} s")
        spread, seconds = fit(starts, client=client)
        overhead = seconds / local_seconds - 1
        print(f"Two workers: {seconds:.1f} s, {overhead:+.1%}; same result: {are_identical(spread, local)}", flush=True)
        killed_worker = next(iter(client.run(os.getpid).values()))
        # This part is not about time, so a short job serves.
        local, seconds = fit(starts // 8, workers=2)
        killer = threading.Timer(seconds / 2, os.kill, (killed_worker, signal.SIGKILL))
        killer.start()
        spread, _ = fit(starts // 8, client=client)
        killer.cancel()
        killed = killed_worker not in client.run(os.getpid).values()
        print(f"One worker killed midway: {killed}; same result: {are_identical(spread, local)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", choices=["kill", "dask"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60, help="the length of the Dask job")
    parser.add_argument("--starts", type=int, help="its number of starts, in place of --seconds")
    chosen = parser.parse_args()
    {"kill": check_resumption, "dask": check_dask}[chosen.topic](chosen)
