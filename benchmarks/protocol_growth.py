"""CPU seconds of a default fit with many doses or input knots, and with ten times as many.

python benchmarks/protocol_growth.py [--case doses] [--out benchmarks/results/protocol_growth.json]
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import libsbml
import numpy as np
import pandas as pd
from scipy.signal import lsim

import sbml_estimate as se

TRUE_VALUES = {"ka": 1.2, "ke": 0.15, "V": 30.0}
BOUNDS = {"ka": (0.3, 30), "ke": (0.003, 0.3), "V": (1, 1000)}
DOSES_PER_SUBJECT = 10


def build_model() -> se.Model:
    """Return a one-compartment model with first-order absorption and the inflow `U`, at values far from the truth."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel("absorption")
    for id_, value in {"depot": 0, "central": 0, "U": 0, "ka": 5, "ke": 0.02, "V": 200}.items():
        parameter = model.createParameter()
        parameter.setId(id_)
        parameter.setValue(value)
        parameter.setConstant(id_ not in ("depot", "central"))
    for id_, rate in {"depot": "U - ka * depot", "central": "ka * depot - ke * central"}.items():
        rule = model.createRateRule()
        rule.setVariable(id_)
        rule.setMath(libsbml.parseL3Formula(rate))
    return se.load_model(document)


def compute_dose_response(elapsed: np.ndarray) -> np.ndarray:
    ka, ke, volume = TRUE_VALUES.values()
    elapsed = np.maximum(elapsed, 0)
    return ka / (ka - ke) / volume * (np.exp(-ke * elapsed) - np.exp(-ka * elapsed))


def build_dosing_problem(subject_count: int, dose_count: int, lag: float = 0.0) -> se.Problem:
    """Return a study with irregular doses and one sample after each. A non-zero `lag` is estimated."""
    rng, data, protocol = np.random.default_rng(0), [], []
    for subject in range(subject_count):
        dose_times = (12 * np.arange(dose_count) + rng.uniform(0, 1, dose_count)).round(3)
        amounts, times = rng.uniform(50, 150, dose_count), dose_times + rng.uniform(0.1, 10, dose_count)
        values = np.array([compute_dose_response(time - dose_times - lag) @ amounts for time in times])
        data.append(pd.DataFrame({"experiment": subject, "time": times, "C": values + rng.normal(0, 0.05, dose_count)}))
        starts = [f"{time} + lag" for time in dose_times] if lag else dose_times
        protocol.append(pd.DataFrame({"experiment": subject, "time": starts, "value": amounts}))
    return se.Problem(
        build_model(),
        pd.concat(data),
        BOUNDS | ({"lag": (0.01, 2)} if lag else {}),
        observables={"C": "central / V"},
        protocol=pd.concat(protocol).assign(target="depot", action="add"),
    )


def build_input_problem(knot_count: int) -> se.Problem:
    """Return a noisy, linearly interpolated inflow, with the response measured at every tenth knot."""
    rng, times = np.random.default_rng(0), 0.2 * np.arange(knot_count)
    inflow = 10 + 5 * np.sin(times / 3) + 3 * np.sin(1.3 * times) + rng.normal(0, 0.5, knot_count)
    ka, ke, volume = TRUE_VALUES.values()
    response = lsim(([ka / volume], np.polymul([1, ka], [1, ke])), inflow, times)[1]
    response = np.where(np.arange(knot_count) % 10 == 0, response + rng.normal(0, 0.02, knot_count), np.nan)
    data = {"time": times, "U": inflow, "C": response}
    return se.Problem(build_model(), data, BOUNDS, observables={"C": "central / V"}, inputs={"U": "linear"})


CASES: dict[str, tuple[int, Callable[[int], se.Problem]]] = {
    "subjects": (600, lambda count: build_dosing_problem(count // DOSES_PER_SUBJECT, DOSES_PER_SUBJECT)),
    "doses": (600, lambda count: build_dosing_problem(1, count)),
    "lag": (600, lambda count: build_dosing_problem(count // DOSES_PER_SUBJECT, DOSES_PER_SUBJECT, lag=0.4)),
    "knots": (1500, build_input_problem),
}


def measure_fit(build_problem: Callable[[int], se.Problem], count: int) -> dict[str, float]:
    """Return the CPU seconds, summed over all threads, of a default fit and of one evaluation on libRoadRunner."""
    problem, start = build_problem(count), time.process_time()
    result = se.fit(problem, seed=0, progress=False)
    fit_end = time.process_time()
    se.Problem.from_core(problem.core).evaluate(result.estimates, engine="roadrunner")
    return {
        "fit_seconds": round(fit_end - start, 2),
        "roadrunner_seconds": round(time.process_time() - fit_end, 2),
        "max_relative_error": round(max(abs(result.estimates[id_] / v - 1) for id_, v in TRUE_VALUES.items()), 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="(default: all)")
    parser.add_argument("--factor", action="append", type=int, help="multiples of the base size (default: 1 and 10)")
    parser.add_argument("--out", type=Path, help="add the results to this JSON file")
    arguments = parser.parse_args()
    results = json.loads(arguments.out.read_text())["results"] if arguments.out and arguments.out.exists() else {}
    for name in arguments.case or CASES:
        count, build_problem = CASES[name]
        measure_fit(build_problem, count // 20)  # Loads libraries and compiles the model.
        for size in (factor * count for factor in arguments.factor or (1, 10)):
            results[f"{name}/{size}"] = measure_fit(build_problem, size)
            print(name, size, results[f"{name}/{size}"], flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps({"results": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
