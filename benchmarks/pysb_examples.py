"""Fits to observables that PySB's own simulator made from two of its example models.

python benchmarks/pysb_examples.py [--seeds N] [--workers N] [tyson_oscillator | earm_1_0]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pysb.examples
from pysb.simulator import ScipyOdeSimulator

import sbml_estimate as se
from sbml_estimate.formats.pysb.script import run_script

CASES = {
    # The observables, the times, and the parameters to fit: names, or how many rates to draw.
    "tyson_oscillator": (["YT", "M"], np.linspace(0, 100, 101), ["k1", "k4", "k6"]),
    "earm_1_0": (["tBid_total", "CPARP_total", "cSmac_total"], np.linspace(0, 20_000, 41), 10),
}


def simulate_with_pysb(model, times, observables):
    options = {"rtol": 1e-9, "atol": 1e-9, "mxstep": 100_000}
    simulator = ScipyOdeSimulator(model, times, compiler="python", integrator="lsoda", integrator_options=options)
    return pd.DataFrame(simulator.run().observables)[observables]


def run_case(name, seed, workers):
    observables, times, unknown = CASES[name]
    rng = np.random.default_rng(seed)
    model = run_script(Path(pysb.examples.__file__).with_name(f"{name}.py"))
    if isinstance(unknown, int):
        unknown = rng.choice(model.parameters_rules().keys(), unknown, replace=False).tolist()
    truth = {name: model.parameters[name].value for name in unknown}
    curves = simulate_with_pysb(model, times, observables)
    sd = 0.02 * curves.max()
    data = (curves + sd.to_numpy() * rng.standard_normal(curves.shape)).assign(time=times, **sd.add_suffix("_sd"))
    for parameter in unknown:
        model.parameters[parameter].value *= 3 ** (rng.choice([-1, 1]) * rng.uniform(0.5, 1))

    start_time = time.perf_counter()
    problem = se.Problem(model, data, estimate=unknown)
    result = se.fit(problem, seed=seed, workers=workers, progress=False)
    seconds = time.perf_counter() - start_time

    own_result = se.load_model(model).simulate(times, result.estimates, observables)[observables]
    result.apply(model)
    disagreement = ((simulate_with_pysb(model, times, observables) - own_result).abs() / curves.max()).max(axis=None)
    errors = [abs(result.estimates[name] / value - 1) for name, value in truth.items()]
    print(
        f"{name}, seed {seed}: nll is the truth's {result.nll - problem.evaluate(truth).nll:+.2f}; relative error "
        f"median {np.median(errors):.3f}, largest {max(errors):.3f}; PySB differs by {disagreement:.0e}; "
        f"{seconds:.1f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    for name in arguments.models:
        for seed in range(arguments.seeds):
            run_case(name, seed, arguments.workers)


if __name__ == "__main__":
    main()
