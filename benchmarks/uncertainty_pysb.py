"""The time that `sample` takes to converge, with default settings, on PySB models with 12 parameters and 49 conditions.

    python benchmarks/uncertainty_pysb.py [--seeds 1 2 3] [--workers 2] [--time-limit SECONDS] [MODEL ...]

The models are PySB's examples. The seed draws 12 of a model's rate constants, their bounds (four decades, with the true
value at a random position) and the noise (5% of the value and 2% of the observable's maximum). The conditions are a
7 x 7 grid of two initial amounts. Sampling starts from a default fit, whose time is stored apart. Results are stored in
benchmarks/results/uncertainty_pysb.json.
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pysb.examples
from peers.store import save_result

import sbml_estimate as se
from sbml_estimate.analysis.sampling.posterior import compute_diagnostics, extract_draws
from sbml_estimate.formats.pysb.script import run_script

PARAMETER_COUNT, TIME_COUNT = 12, 10
AMOUNT_FACTORS = np.geomspace(0.1, 10, 7)
CASES = {
    # The observables, the end time, and the two initial amounts that the conditions vary.
    "earm_1_0": (["tBid_total", "CPARP_total", "cSmac_total"], 20_000, ("L_0", "pC3_0")),
    "kinase_cascade": (["ppMEK", "ppERK"], 300, ("Ras_0", "PP2A_0")),
}


def build_problem(name, seed):
    """Return the problem, whose start values are the centres of the bounds, and the true values."""
    observables, end_time, amounts = CASES[name]
    rng, times = np.random.default_rng(seed), np.linspace(0, end_time, TIME_COUNT + 1)
    model = run_script(Path(pysb.examples.__file__).with_name(f"{name}.py"))
    names = rng.choice(model.parameters_rules().keys(), PARAMETER_COUNT, replace=False).tolist()
    truth, simulator, tables = {name: model.parameters[name].value for name in names}, se.load_model(model), []
    for index, factors in enumerate(product(AMOUNT_FACTORS, repeat=2)):
        values = {name: factor * model.parameters[name].value for name, factor in zip(amounts, factors, strict=True)}
        tables.append(simulator.simulate(times, values, observables)[1:].assign(experiment=f"e{index}", **values))
    data = pd.concat(tables, ignore_index=True)
    for observable in observables:
        data[f"{observable}_sd"] = sd = np.hypot(0.05 * data[observable], 0.02 * data[observable].max())
        data[observable] += sd * rng.standard_normal(len(data))
    lower = {name: value * 10 ** -rng.uniform(0.5, 3.5) for name, value in truth.items()}
    for parameter, bound in lower.items():
        model.parameters[parameter].value = 1e2 * bound
    return se.Problem(model, data, {name: (bound, 1e4 * bound) for name, bound in lower.items()}), truth


def measure_case(name, seed, workers, time_limit):
    problem, truth = build_problem(name, seed)
    start = time.perf_counter()
    result = se.fit(problem, seed=seed, workers=workers, progress=False)
    fit_seconds, start, cpu_start = time.perf_counter() - start, time.perf_counter(), time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", se.ConvergenceWarning)
        samples = se.sample(result, seed, workers=workers, time_limit=time_limit, progress=False)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    draws = extract_draws(samples, list(truth))
    rhat, ess = compute_diagnostics(draws)
    low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    true_values = np.array(list(truth.values()))
    return {
        "converged": bool(samples.posterior.attrs["converged"]),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu_seconds, 1),
        "fit_seconds": round(fit_seconds, 1),
        "workers": workers,
        "draws": draws.shape[0] * draws.shape[1],
        "max_rhat": round(float(rhat.max()), 4),
        "min_ess": round(float(ess.min())),
        "true_values_in_95_percent_intervals": int(((low <= true_values) & (true_values <= high)).sum()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--time-limit", type=float, default=300, help="for sampling, in seconds")
    arguments = parser.parse_args()
    for name, seed in product(arguments.models, arguments.seeds):
        row = measure_case(name, seed, arguments.workers, arguments.time_limit)
        print(f"{name}, seed {seed}:", save_result("uncertainty_pysb", f"{name}/{seed}", row), flush=True)


if __name__ == "__main__":
    main()
