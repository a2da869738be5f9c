"""COPASI's tasks: whether we score and fit them as well as COPASI does, and how much sooner.

    python benchmarks/copasi_tasks.py [fits] [race] [constraints] [--only kholodenko] [--cap 15]

`fits` compares chi2 at the start, and our default fit with that of the method in the file, as COPASI scores both.
`race` runs each of COPASI's optimisers with its default settings, and times the first to come within 0.1% of the best
objective that any of them finds. Both sides have one core and the file's start values, and are loaded beforehand.
`constraints` fits the tasks with constraints from random starts, and has COPASI score the written file and check its
constraints. COPASI's own result is stored in results/: the best in 60 s of CPU time, from the file's start values, of
the file's method and then particle swarm.
"""

import argparse
import csv
import json
import math
import re
import statistics
import tempfile
import time
from pathlib import Path

import COPASI
from corpus import CORPUS

import sbml_estimate as se
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings

SCORE = "Statistics"
METHODS = (
    "LevenbergMarquardt",
    "NL2SOL",
    "HookeJeeves",
    "NelderMead",
    "Praxis",
    "TruncatedNewton",
    "ScatterSearch",
    "ParticleSwarm",
    "DifferentialEvolution",
    "GeneticAlgorithm",
    "SRES",
    "SimulatedAnnealing",
)
SEEDS = (1, 2, 3)
CONSTRAINED_SECONDS = 60
CONSTRAINED_RESULTS = Path(__file__).parent / "results" / "copasi_constraints.json"


class Trace(COPASI.CProcessReport):
    """Records when COPASI's objective improves, and stops it after some seconds."""

    def __init__(self, problem, seconds):
        super().__init__()
        self._problem, self._seconds, self._started = problem, seconds, time.process_time()
        self.points = [(0.0, math.inf)]

    def proceed(self):
        seconds, value = time.process_time() - self._started, self._problem.getSolutionValue()
        if value < self.points[-1][1]:
            self.points.append((seconds, value))
        return seconds < self._seconds

    def progressItem(self, handle):
        return self.proceed()


def run_copasi(path, method=None, cap=math.inf):
    """The seconds and objective of each improvement. By default the file's method runs, if that is an optimiser."""
    document = COPASI.CRootContainer.addDatamodel()
    document.loadModel(str(path))
    task = document.getTask("Parameter Estimation")
    if method is None and task.getMethod().getSubType() == COPASI.CTaskEnum.Method_Statistics:
        method = METHODS[0]
    if method is not None:
        task.setMethodType(getattr(COPASI.CTaskEnum, f"Method_{method}"))
    if (seed := task.getMethod().getParameter("Seed")) is not None:
        seed.setUIntValue(SEEDS[0])
    task.getProblem().setCalculateStatistics(False)
    if not task.initializeRaw(COPASI.CCopasiTask.NO_OUTPUT):
        raise RuntimeError(COPASI.CCopasiMessage.getAllMessageText())
    trace = Trace(task.getProblem(), cap)
    task.setCallBack(trace)
    task.processRaw(True)
    trace.proceed()
    task.clearCallBack()
    COPASI.CRootContainer.removeDatamodel(document)
    # An evaluation that the cap interrupts may be accepted with only a part of its sum of squares.
    return [point for point in trace.points if point[0] < cap]


def run_ours(problem, seed):
    """Return the same trace of the default search."""
    objective, offers = problem.objective(), []
    problem.evaluate(gradient=True)

    def search(run):
        started, offer = time.process_time(), run.offer

        def timed(candidate):
            offer(candidate)
            if run.best is not None and not (offers and offers[-1][1] is run.best):
                offers.append((time.process_time() - started, run.best))

        run.offer = timed
        run.delegate("auto")

    run_supervised(search, objective, RunSettings(seed, workers=1, progress=False))
    return [(seconds, problem.evaluate(objective.transform.to_dict(best.x)).chi2) for seconds, best in offers]


def load_tasks(selection):
    with (CORPUS / "copasi" / "index.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if any(part in row["name"] for part in selection):
                yield row["name"], CORPUS / "copasi" / row["name"] / row["cps"], float(row["objective_at_start"])


def compare_fits(arguments):
    print(f"{'task':26} {'at start':>8} {'our chi2':>12} {'by COPASI':>12} {'COPASI fit':>12}")
    matched, no_worse_count = [], []
    for name, path, initial_check in load_tasks(arguments.only):
        problem = se.load_problem(path)
        error = max(
            abs(problem.evaluate(engine=engine).chi2 / initial_check - 1) for engine in ("compiled", "roadrunner")
        )
        result = se.fit(problem, workers=arguments.workers, progress=False)
        with tempfile.TemporaryDirectory() as directory:
            result.to_copasi(Path(directory, "fitted.cps"))
            confirmed = run_copasi(Path(directory, "fitted.cps"), SCORE)[-1][1]
        peer_result = run_copasi(path)[-1][1]
        matched.append(error <= 1e-3)
        # COPASI integrates to a relative tolerance of 1e-6, and its optimiser can fit that error too.
        no_worse_count.append(confirmed <= peer_result * (1 + 1e-4))
        outcome = "" if matched[-1] and no_worse_count[-1] else "  MISS"
        print(f"{name:26} {error:8.1e} {result.chi2:12.7g} {confirmed:12.7g} {peer_result:12.7g}{outcome}", flush=True)
    print(f"chi2 at the start within 0.1% on both engines: {sum(matched)} of {len(matched)}")
    print(f"At least as good as COPASI's own fit, by COPASI's score: {sum(no_worse_count)} of {len(no_worse_count)}")


def score_with_constraints(path):
    """Return COPASI's objective at the start values of `path`, and whether they satisfy its bounds and constraints."""
    document = COPASI.CRootContainer.addDatamodel()
    document.loadModel(str(path))
    task = document.getTask("Parameter Estimation")
    task.setMethodType(COPASI.CTaskEnum.Method_Statistics)
    problem = task.getProblem()
    problem.setCalculateStatistics(False)
    starts = [problem.getOptItem(index).getStartValue() for index in range(problem.getOptItemSize())]
    task.initializeRaw(COPASI.CCopasiTask.NO_OUTPUT)
    task.processRaw(True)
    # COPASI moves a start value that is outside its bounds.
    is_unmoved = starts == [problem.getSolutionVariables().get(index) for index in range(len(starts))]
    violation = problem.getParametricConstraintsViolation() + problem.getFunctionalConstraintsViolation()
    value = problem.getSolutionValue()
    COPASI.CRootContainer.removeDatamodel(document)
    return value, is_unmoved and violation == 0


def get_stored_copasi_fit(path):
    """Return COPASI's objective after `CONSTRAINED_SECONDS`, which is measured only if it is not stored."""
    stored = json.loads(CONSTRAINED_RESULTS.read_text()) if CONSTRAINED_RESULTS.exists() else {}
    if path.name not in stored:
        started = time.process_time()
        value = run_copasi(path, cap=CONSTRAINED_SECONDS)[-1][1]
        if (remaining := CONSTRAINED_SECONDS - (time.process_time() - started)) > 0:
            value = min(value, run_copasi(path, "ParticleSwarm", remaining)[-1][1])
        stored[path.name] = {"objective": value, "version": COPASI.__version__}
        CONSTRAINED_RESULTS.write_text(json.dumps(stored, indent=2) + "\n")
    return stored[path.name]["objective"]


def compare_constrained_fits(arguments):
    directory = CORPUS / "copasi-constraints"
    print(f"{'task':26} at start {'our chi2':>12} {'by COPASI':>12} feasible  CPU s {'COPASI fit':>12}")
    for name, expected in re.findall(r"`(\S+\.cps)`.* ([\d.]+) \|", (directory / "README.md").read_text()):
        if not any(part in name for part in arguments.only):
            continue
        problem = se.load_problem(directory / name)
        error = max(abs(problem.evaluate(engine=e).chi2 / float(expected) - 1) for e in ("compiled", "roadrunner"))
        started = time.process_time()
        settings = {"time_limit": CONSTRAINED_SECONDS, "workers": arguments.workers, "progress": False}
        result = se.fit(problem, "multistart", {"use_start_values": False}, **settings)
        seconds = time.process_time() - started
        with tempfile.TemporaryDirectory() as temporary:
            result.to_copasi(Path(temporary, "fitted.cps"))
            confirmed, is_feasible = score_with_constraints(Path(temporary, "fitted.cps"))
        peer_result = get_stored_copasi_fit(directory / name)
        outcome = "" if error <= 1e-3 and is_feasible and confirmed <= peer_result * (1 + 1e-4) else "  MISS"
        figures = f"{result.chi2:12.7g} {confirmed:12.7g} {is_feasible!s:>8} {seconds:6.1f} {peer_result:12.7g}"
        print(f"{name:26} {error:8.1e} {figures}{outcome}", flush=True)


def find_time_to_target(best, trace):
    return next((seconds for seconds, value in trace if value <= best * 1.001 + 1e-12), math.inf)


def compare_speed(arguments):
    print(f"{'task':26} {'its best':>12} {'first there':>22} {'s':>8} {'our best':>12} {'s':>8} {'ratio':>7}")
    ratios = {}
    for name, path, _ in load_tasks(arguments.only):
        problem, cap, traces = se.load_problem(path), arguments.cap, {}
        own_result = [run_ours(problem, seed) for seed in SEEDS]
        our_best = min(trace[-1][1] for trace in own_result)
        for method in METHODS:
            traces[method] = run_copasi(path, method, cap)
            # Once a method has the best fit known, the others can only win by being faster.
            cap = min(cap, find_time_to_target(our_best, traces[method]))
        best = min(trace[-1][1] for trace in traces.values())
        peer_result, method = min((find_time_to_target(best, trace), method) for method, trace in traces.items())
        seconds = statistics.median(find_time_to_target(best, trace) for trace in own_result)
        figures = (
            f"{best:12.7g} {method:>22} {peer_result:8.3f} {our_best:12.7g} {seconds:8.3f} {peer_result / seconds:7.1f}"
        )
        print(f"{name:26} {figures}", flush=True)
        if peer_result > 1:
            ratios[name] = peer_result / seconds
    faster_count = sum(ratio >= 10 for ratio in ratios.values())
    print(f"Of the {len(ratios)} tasks that take COPASI over a second, 10x sooner: {faster_count}")


if __name__ == "__main__":
    parts = {"fits": compare_fits, "race": compare_speed, "constraints": compare_constrained_fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tasks' names")
    parser.add_argument("--workers", type=int, help="for our fits in `fits`")
    parser.add_argument("--cap", type=float, default=15, help="seconds for each of COPASI's methods in `race`")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
