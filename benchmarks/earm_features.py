"""Fit PySB's `earm_1_0` to a delay time, a switching time and a normalised curve, from random starts.

PySB's simulator makes the data, and measures the features of the fitted model again.

python benchmarks/earm_features.py [--seeds N] [--workers N] [--save]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pysb.examples
from pysb_examples import simulate_with_pysb

import sbml_estimate as se
from sbml_estimate.formats.pysb.script import run_script

RATES = ["kc1", "kf3", "kf5", "kf9", "kf10"]
TIMES = np.linspace(0, 20_000, 41)
FINE_TIMES = np.linspace(0, 20_000, 20_001)
NOISE = {"bid": 0.02, "delay": 100.0, "switch": 20.0}


def fit_features(model, data, **settings):
    """The user's code."""
    t10, t50, t90 = (f"time_to(CPARP_total, {p} * max_over_time(CPARP_total))" for p in (0.1, 0.5, 0.9))
    problem = se.Problem(
        model,
        data,
        estimate=RATES,
        observables={"bid": "tBid_total / max_over_time(tBid_total)", "delay": t50, "switch": f"{t90} - {t10}"},
        noise=NOISE,
    )
    return se.fit(problem, "multistart", options={"starts": 24}, **settings)


def measure_features(model):
    curves = simulate_with_pysb(model, FINE_TIMES, ["tBid_total", "CPARP_total"])
    curves /= curves.max()
    t10, t50, t90 = np.interp([0.1, 0.5, 0.9], np.maximum.accumulate(curves["CPARP_total"]), FINE_TIMES)
    return {"bid": np.interp(TIMES, FINE_TIMES, curves["tBid_total"]), "delay": [t50], "switch": [t90 - t10]}


def run_seed(seed, workers):
    model, rng = run_script(Path(pysb.examples.__file__).with_name("earm_1_0.py")), np.random.default_rng(seed)
    truth = {name: model.parameters[name].value for name in RATES}
    measured = {
        name: values + NOISE[name] * rng.standard_normal(len(values))
        for name, values in measure_features(model).items()
    }
    data = pd.concat(
        pd.DataFrame({"observable": name, "time": TIMES if name == "bid" else np.nan, "value": values})
        for name, values in measured.items()
    )
    for name in RATES:
        model.parameters[name].value *= 10 ** rng.uniform(-1, 1)

    start_time = time.process_time()
    result = fit_features(model, data, seed=seed, workers=workers, progress=False)
    seconds = time.process_time() - start_time

    problem, record = result.core.problem, {"seed": seed, "cpu_seconds": round(seconds, 1)}
    record["nll_minus_truth"] = round(result.nll - result.problem.evaluate(truth).nll, 3)
    result.apply(model)
    confirmed = measure_features(model)
    for index, observable in enumerate(problem.observables):
        if observable.id != "bid":
            (fitted,) = result.core.predictions[problem.measurements.observable == index]
            values = {"measured": measured[observable.id][0], "fitted": fitted, "pysb": confirmed[observable.id][0]}
            record[observable.id] = {key: round(float(value), 2) for key, value in values.items()}
    print(json.dumps(record), flush=True)
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--save", action="store_true", help="write results/earm_features.json")
    arguments = parser.parse_args()
    records = [run_seed(seed, arguments.workers) for seed in range(arguments.seeds)]
    if arguments.save:
        (Path(__file__).parent / "results" / "earm_features.json").write_text(json.dumps(records, indent=1) + "\n")
