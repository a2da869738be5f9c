"""Parameter recovery and interval coverage under each noise model, with and without censoring.

Usage: python benchmarks/noise_recovery.py [DATA_SETS]

Each data set comes from `simulate_data` on the gene-expression model of `sbml_estimate.testing`, with 50 rows. The
censored design has a lower and an upper limit for each observable. Fits start at random.
"""

import sys
import time

import numpy as np

import sbml_estimate as se
from sbml_estimate.testing import build_gene_problem

RATES = {"transcription": 20.0, "mrna_decay": 1.0, "translation": 1.5, "protein_decay": 0.4}
NOISE_LEVELS = {
    "normal": ("sd", 3.0),
    "log-normal": ("sd", 0.2),
    "student-t": ("sd", 3.0),
    "poisson": None,
    "negative-binomial": ("dispersion", 0.1),
}
TIMES = np.linspace(0.2, 8, 25)


def measure_recovery(kind: str, is_censored: bool, data_set_count: int) -> str:
    """Return a table row: the censored fraction, the largest median bias, the coverage and the missed optima."""
    placeholders = [1] * (len(TIMES) - 2)
    design = {
        "time": TIMES,
        "mrna": ["<10", *placeholders, ">23"] if is_censored else [1, *placeholders, 1],
        "protein": ["<15", *placeholders, ">70"] if is_censored else [1, *placeholders, 1],
    }
    model = se.Model(build_gene_problem().model)
    problem = se.Problem(model, design, dict.fromkeys(RATES, (0.01, 100)), noise=kind)
    level = NOISE_LEVELS[kind]
    truth = RATES | ({f"{level[0]}_{name}": level[1] for name in ("mrna", "protein")} if level else {})
    errors, is_covered, censored_fractions, missed_count, start_time = [], [], [], 0, time.process_time()
    for seed in range(data_set_count):
        simulated = se.simulate_data(problem, truth, seed)
        result = se.fit(simulated, "multistart", {"starts": 8}, seed=seed, workers=1, progress=False)
        intervals = result.core.summary.parameters
        errors.append([result.estimates[name] / value - 1 for name, value in RATES.items()])
        is_covered += [intervals[name].low <= value <= intervals[name].high for name, value in RATES.items()]
        censored_fractions.append(np.mean(simulated.core.measurements.censoring != 0))
        missed_count += result.nll > simulated.evaluate(truth).nll
    return (
        f"| {kind} | {np.mean(censored_fractions):.0%} | {np.abs(np.median(errors, axis=0)).max():.1%} | "
        f"{np.mean(is_covered):.0%} | {missed_count} | {(time.process_time() - start_time) / data_set_count:.2f} |"
    )


if __name__ == "__main__":
    print("| Noise | Censored | Largest median bias | 95% coverage | Fits worse than the truth | CPU seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    for noise_kind in NOISE_LEVELS:
        for has_limits in (False, True):
            print(measure_recovery(noise_kind, has_limits, int(sys.argv[1]) if sys.argv[1:] else 50), flush=True)
