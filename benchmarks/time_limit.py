"""Check that `fit` returns within 1.1 * time_limit + 2 s, with its result directory and report written.

    python benchmarks/time_limit.py                      the hardest problems
    python benchmarks/time_limit.py --all                every PEtab, synthetic, BNGL, COPASI and large BioModels
                                                         problem, and every fourth of the smaller BioModels
    python benchmarks/time_limit.py Chen events

Each fit has a process of its own, and an empty cache of model code. With one worker, the default, its clock counts the
CPU seconds of that process and its children, so other load on the machine changes little, and a fit runs on each core.
With `--workers 2` it is the wall clock. Numba's compilation after installing is excluded, as it is from every time
limit. The rows are stored in results/time_limit.json.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import symengine
from bngl_problems import load_bngl_problem
from corpus import CORPUS
from peers.store import save_result
from recovery import generate_problem
from recovery import load_problem as load_recovery_problem

import sbml_estimate as se
from sbml_estimate.estimation.runtime import clock
from sbml_estimate.model.model import TIME, Event, OdeModel
from sbml_estimate.model.sbml.writer import write_sbml

HARDEST_PROBLEMS = ("Chen", "Lang", "Smith", "Isensee", "grn250", "egfr", "events")
EVENT_COUNT = 2000
SMALL_BIOMODELS_STRIDE = 4


def build_event_problem(directory):
    """Return a decay that an event raises by 1 at each integer time."""
    x, k = symengine.symbols("x k")
    events = tuple(Event(f"dose{index}", index + 1 <= TIME, {"x": x + 1}) for index in range(EVENT_COUNT))
    model = OdeModel("doses", {"x": symengine.Float(0), "k": symengine.Float(1)}, {"x": -k * x}, {}, events)
    (directory / "doses.xml").write_text(write_sbml(model))
    times = np.arange(0, EVENT_COUNT, 40) + 0.5
    expected = np.exp(-0.15) * np.expm1(-0.3 * np.floor(times)) / np.expm1(-0.3)
    data = {"time": times, "x": expected + np.random.default_rng(0).normal(0, 0.05, len(times))}
    return se.Problem(directory / "doses.xml", data, ["k"])


def load_biomodel(path):
    """Return the recovery problem of a model with all species measured, or None if the generator rejects it."""
    directory = generate_problem(path, seed=1, measured_fraction=1.0)
    return directory and load_recovery_problem(directory)


def list_copasi_tasks():
    """Return the path of each COPASI task, by name."""
    with (CORPUS / "copasi" / "index.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    paths = {row["name"]: CORPUS / "copasi" / row["name"] / row["cps"] for row in rows}
    return paths | {path.stem: path for path in sorted(CORPUS.glob("copasi-constraints/*.cps"))}


def list_loaders(directory):
    """Return a function that loads each problem, by name."""
    paths = {path.parent.name.split("_")[0]: path for path in sorted(CORPUS.glob("petab-benchmarks/*/*.yaml"))}
    paths |= {path.parent.name: path for path in sorted(CORPUS.glob("synthetic/*/problem.yaml"))}
    loaders = {name: partial(se.load_problem, path) for name, path in (paths | list_copasi_tasks()).items()}
    models = sorted(CORPUS.glob("biomodels-large/*.xml"))
    models += sorted(CORPUS.glob("biomodels/*.xml"))[::SMALL_BIOMODELS_STRIDE]
    loaders |= {path.stem: partial(load_biomodel, path) for path in models}
    loaders |= {
        path.parent.name: partial(load_bngl_problem, path.parent.name) for path in CORPUS.glob("bngl/*/data.csv")
    }
    return loaders | {"events": partial(build_event_problem, directory)}


def get_cpu_seconds():
    """Return the CPU time of this process and of its finished children, such as COPASI."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_fit(name, time_limit, workers, directory):
    """Return the seconds of one fit and what it has omitted, or None if the model gives no problem."""
    os.environ["SBML_ESTIMATE_CACHE"] = str(directory / "cache" / name)
    if (problem := list_loaders(directory)[name]()) is None:
        return None
    time_module = SimpleNamespace(monotonic=get_cpu_seconds) if workers == 1 else time
    with mock.patch.object(clock, "time", time_module), closing(clock.Clock()) as timer:
        result = se.fit(problem, workers=workers, time_limit=time_limit, out=directory / name, progress=False)
        seconds = timer.get_elapsed_seconds()
    return {
        "seconds": round(seconds, 2),
        "nll": round(result.nll, 2),
        "ending": result.ending,
        "score_engine": result.score_engine,
        "is_assessed": not result.core.summary.named("not assessed"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=HARDEST_PROBLEMS)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--limit", type=float, default=10)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--jobs", type=int, help="the number of concurrent fits (default: cores / workers)")
    arguments = parser.parse_args()
    max_seconds, rows, failures = 1.1 * arguments.limit + 2, [], []
    job_count = arguments.jobs or max(1, len(os.sched_getaffinity(0)) // arguments.workers)
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(job_count, max_tasks_per_child=1) as executor:
        names = list(list_loaders(Path(directory)) if arguments.all else arguments.names)
        measure = partial(measure_fit, time_limit=arguments.limit, workers=arguments.workers, directory=Path(directory))
        for name, future in [(name, executor.submit(measure, name)) for name in names]:
            try:
                row = future.result()
            except Exception as error:  # The other problems are still measured.
                failures.append(name)
                print(f"{name}: {error}", flush=True)
                continue
            if row is None:
                print(f"{name}: the generator rejects this model", flush=True)
                continue
            save_result("time_limit", f"{name}/limit={arguments.limit:g}/workers={arguments.workers}", row)
            rows.append({"problem": name, **row})
            print(json.dumps(rows[-1]), flush=True)
    overruns = [row["problem"] for row in rows if row["seconds"] > max_seconds]
    print(f"{len(rows) - len(overruns)} of {len(rows)} returned within {max_seconds:g} s", *overruns)
    if failures:
        print("No result:", *failures)
    return bool(overruns or failures)


if __name__ == "__main__":
    sys.exit(main())
