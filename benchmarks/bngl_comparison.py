"""The rule-based problems beside bngsim and PyBioNetFit.

    python benchmarks/bngl_comparison.py simulation|fit [egfr] [degranulation] [--cap 60]

`simulation` times the predictions at the published fit, on one core. An error is the largest relative distance from
bngsim's predictions at a tolerance of 1e-12. bngsim gets its quickest setting whose error is at most three times ours,
or whose tolerance is our own, 1e-8.
`fit` runs PyBioNetFit on all cores until it reaches the target or the cap. Its first results take about 20 s.
bngl_problems.py has our fits.
"""

import argparse
import math
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from bngl_problems import TARGET_CHI2, load_bngl_problem, read_published_fit
from corpus import CORPUS
from peers import store
from peers.accuracy import match_accuracy
from peers.environment import run_peer
from pysb.pathfinder import get_path

# PyBioNetFit's gradient methods need its own experiment syntax, which has no protocol of three phases.
PYBIONETFIT_METHODS = {"egfr": "trf", "degranulation": "ss"}


def measure_simulation(name):
    values = read_published_fit(name)
    objective = load_bngl_problem(name).objective()
    x = objective.transform.to_search(np.array([values[id_] for id_ in objective.transform.to_dict(objective.start)]))
    predictions, times = objective.predict(x).mean, []
    while sum(times) < 1:
        start_time = time.process_time()
        objective.value(x)
        times.append(time.process_time() - start_time)

    with tempfile.TemporaryDirectory() as directory:
        peer = run_peer("bngsim_simulation", problem=name, network=generate_network(name, directory), values=values)
    reference = np.sort(peer.pop("reference"))

    def compute_error(candidate):
        # The tools order the rows differently, and no two predictions are within their errors of each other.
        return float(np.max(np.abs(np.sort(candidate) / reference - 1)))

    ours = {"ms": round(1e3 * statistics.median(times), 3), "error": compute_error(predictions)}
    for step in peer["ladder"]:
        step["error"] = compute_error(step.pop("predictions"))
    matched = match_accuracy(peer["ladder"], ours["error"])
    ratio = round(matched["ms"] / ours["ms"], 2)
    store.save_result("bngl_simulation", name, {"ours": ours, "matched": matched, "ratio": ratio, **peer})
    print(f"{name}: ours {ours}, bngsim {matched}: {ratio}x", flush=True)


def generate_network(name, directory):
    """Return the path of the `.net` file that BioNetGen writes in `directory`."""
    model_text = (CORPUS / "bngl" / name / "model.bngl").read_text()
    model_text = re.split(r"(?m)^(?:begin actions|generate_network)", model_text)[0]
    Path(directory, "model.bngl").write_text(model_text + "generate_network({overwrite=>1})\n")
    subprocess.run(["perl", get_path("bng"), "model.bngl"], cwd=directory, check=True, capture_output=True)
    return Path(directory, "model.net")


def measure_fit(name, cap):
    method = PYBIONETFIT_METHODS[name]
    arguments = {"method": method, "bionetgen": get_path("bng"), "target": TARGET_CHI2[name], "cap": cap}
    result = run_peer("pybionetfit", problem=name, **arguments)
    own_chi2 = load_bngl_problem(name).evaluate(result.pop("estimates")).chi2
    if not math.isclose(own_chi2, result["chi2"], rel_tol=0.01):
        raise RuntimeError(f"PyBioNetFit fitted another problem: its chi2 is {result['chi2']}, and ours {own_chi2}.")
    store.save_result("pybionetfit", f"{name}/{method}", result)
    print(f"{name}, {method}: chi2 {result['chi2']} after {result['seconds']} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("simulation", "fit"))
    parser.add_argument("problems", nargs="*", default=list(TARGET_CHI2))
    parser.add_argument("--cap", type=int, default=60, help="PyBioNetFit's limit in seconds")
    arguments = parser.parse_args()
    for name in arguments.problems:
        if arguments.part == "simulation":
            measure_simulation(name)
        else:
            measure_fit(name, arguments.cap)


if __name__ == "__main__":
    main()
