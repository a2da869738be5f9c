"""Coverage of the default bands, and of the intervals called "determined", where some parameters are undetermined.

python benchmarks/uncertainty_undetermined.py [--seeds 50] [--first 1000] [--model NAME] [--no-store]

Each fit has default settings, and starts up to a factor of 10 from the truth. SciPy gives the true curves.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path

import libsbml
import numpy as np
import symengine
from scipy.integrate import solve_ivp

import sbml_estimate as se

RESULT_PATH = Path(__file__).parent / "results" / "uncertainty_undetermined.json"
PREDICTION_TIME_COUNT = 20


@dataclass(frozen=True)
class Case:
    """A model, of which `measured` is observed at `times`. Every state is predicted up to `horizon`."""

    rates: dict[str, str]
    initial_values: dict[str, float]
    truth: dict[str, float]
    measured: str
    times: np.ndarray
    noise_sd: float
    horizon: float
    estimates_noise: bool = False

    def build_sbml(self, parameter_values: dict[str, float]) -> str:
        document = libsbml.SBMLDocument(3, 2)
        model = document.createModel()
        for name, value in (self.initial_values | parameter_values).items():
            parameter = model.createParameter()
            parameter.setId(name), parameter.setValue(value), parameter.setConstant(name not in self.rates)
        for name, formula in self.rates.items():
            rule = model.createRateRule()
            rule.setVariable(name), rule.setMath(libsbml.parseL3Formula(formula))
        return libsbml.writeSBMLToString(document)

    def compute_true_curves(self, times: np.ndarray) -> dict[str, np.ndarray]:
        formulas = [symengine.sympify(formula).subs(self.truth) for formula in self.rates.values()]
        compute_rates = symengine.Lambdify([symengine.Symbol(name) for name in self.rates], formulas)
        start = [self.initial_values[name] for name in self.rates]
        solution = solve_ivp(
            lambda _, y: compute_rates(y), (0, times[-1]), start, "LSODA", times, rtol=1e-10, atol=1e-30
        )
        return dict(zip(self.rates, solution.y, strict=True))


CASES = {
    "saturated enzyme": Case(
        {"A": "-V*A/(Km+A)"}, {"A": 10}, {"V": 1, "Km": 2}, "A", np.linspace(0, 2, 9), 0.1, 16
    ),
    "oral dose": Case(
        {"G": "-ka*G", "A": "ka*G/V - ke*A"}, {"G": 100, "A": 0}, {"ka": 1.2, "ke": 0.15, "V": 20},
        "A", np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24]), 0.1, 10, True,
    ),
    "gene expression": Case(
        {"M": "a - d*M", "P": "b*M - g*P"}, {"M": 0, "P": 0}, {"a": 2, "b": 1.5, "d": 1, "g": 0.2},
        "P", np.linspace(0.5, 12, 16), 0.2, 30, True,
    ),
    "early logistic growth": Case(
        {"N": "r*N*(1 - N/K)"}, {"N": 1}, {"r": 0.5, "K": 100}, "N", np.linspace(0.3, 4, 12), 0.2, 16, True
    ),
    "fast intermediate": Case(
        {"A": "-k1*A", "B": "k1*A - k2*B", "C": "k2*B"}, {"A": 1, "B": 0, "C": 0}, {"k1": 0.4, "k2": 8},
        "C", np.linspace(0.5, 8, 12), 0.03, 10, True,
    ),
    "parallel elimination": Case(
        {"A": "-(k1 + k2)*A", "B": "k1*A - k3*B", "C": "k3*B"}, {"A": 5, "B": 0, "C": 0},
        {"k1": 0.3, "k2": 0.2, "k3": 0.03}, "B", np.linspace(0.5, 6, 12), 0.1, 40,
    ),
}  # fmt: skip


def measure_seed(case: Case, seed: int) -> dict[str, float]:
    """Fit one noisy data set, and count the band points and the "determined" intervals that hold the truth."""
    rng = np.random.default_rng(seed)
    values = rng.normal(case.compute_true_curves(case.times)[case.measured], case.noise_sd)
    sbml = case.build_sbml({name: value * 10 ** rng.uniform(-1, 1) for name, value in case.truth.items()})
    noise = {} if case.estimates_noise else {"noise": case.noise_sd}
    problem = se.Problem(sbml, {"time": case.times, case.measured: values}, list(case.truth), **noise)
    result = se.fit(problem, seed=seed, workers=1, progress=False)
    times = np.linspace(0, case.horizon, PREDICTION_TIME_COUNT + 1)[1:]
    start_time = time.process_time()
    bands = se.predict(result, list(case.rates), times)
    predict_seconds = time.process_time() - start_time
    true_values = np.concatenate(list(case.compute_true_curves(times).values()))
    truth = case.truth | {f"sd_{case.measured}": case.noise_sd}
    determined = {name: result.summary.parameters[name] for name in result.summary.named("determined")}
    return {
        "band_points": len(bands),
        "band_points_covered": int(((bands["low"] <= true_values) & (true_values <= bands["high"])).sum()),
        "parameters": len(result.estimates),
        "determined": len(determined),
        "determined_covered": sum(entry.low <= truth[name] <= entry.high for name, entry in determined.items()),
        "predict_cpu_seconds": predict_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--model", choices=CASES, action="append")
    parser.add_argument("--no-store", action="store_true")
    arguments = parser.parse_args()
    records = json.loads(RESULT_PATH.read_text()) if RESULT_PATH.exists() else {}
    for name in arguments.model or CASES:
        rows = [measure_seed(CASES[name], arguments.first + index) for index in range(arguments.seeds)]
        totals = {key: round(sum(row[key] for row in rows), 2) for key in rows[0]}
        records[name] = {"first_seed": arguments.first, "seeds": arguments.seeds, **totals}
        print(
            f"{name}: bands {totals['band_points_covered'] / totals['band_points']:.1%}, intervals "
            f"{totals['determined_covered']} of {totals['determined']} (of {totals['parameters']} estimates), "
            f"predict {totals['predict_cpu_seconds'] / len(rows):.2f} s",
            flush=True,
        )
        if not arguments.no_store:
            RESULT_PATH.write_text(json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main()
