"""How often 95% intervals and bands hold the truth of cascade5, over fresh noise.

python benchmarks/uncertainty_coverage.py [--seeds 100] [--first 1000] [--draws 500]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from uncertainty_cases import QUIET, NoisyCase, add_noise

import sbml_estimate as se

CONDITIONS = {"as measured": {}, "thrice the signal": {"S_0": 3.0}}


def measure_coverage(case: NoisyCase, seed: int, draws: int) -> list[tuple[str, str, float]]:
    """For each kind of interval and each parameter or species, the fraction that contains the truth."""
    result = case.fit(add_noise(case.exact, np.random.default_rng(seed)), seed, "multistart", starts=12)
    samples = se.sample(result, seed, chains=2, tune=150, draws=draws, **QUIET)
    intervals = {
        "quick intervals": {
            name: (known_values.low, known_values.high) for name, known_values in result.summary.parameters.items()
        },
        "profile intervals": se.profile(result, **QUIET).intervals,
        "credible intervals": {name: np.quantile(samples.posterior[name], [0.025, 0.975]) for name in case.truth},
    }
    rows = [
        (kind, name, float(low <= case.truth[name] <= high))
        for kind, ends in intervals.items()
        for name, (low, high) in ends.items()
    ]
    for kind, settings in (("default bands", None), ("posterior bands", samples)):
        bands = se.predict(result, case.model.species, case.times[1:], CONDITIONS, samples=settings)
        for condition, initial in CONDITIONS.items():
            band, true = bands[bands["experiment"] == condition], case.curves(case.times[1:], initial)
            covered = true["value"].between(band["low"].to_numpy(), band["high"].to_numpy())
            rows += [
                (f"{kind}, {condition}", *fraction) for fraction in covered.groupby(true["observable"]).mean().items()
            ]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=500, help="in each of two chains")
    arguments = parser.parse_args()
    # Short chains keep the run short. Their error in an interval's ends counts against the coverage.
    warnings.simplefilter("ignore", se.ConvergenceWarning)
    case, seeds = NoisyCase("cascade5"), range(arguments.first, arguments.first + arguments.seeds)
    rows = [row for seed in seeds for row in measure_coverage(case, seed, arguments.draws)]
    for kind, table in pd.DataFrame(rows, columns=["kind", "name", "held"]).groupby("kind", sort=False):
        entry = ", ".join(f"{name} {fraction:.0%}" for name, fraction in table.groupby("name")["held"].mean().items())
        print(f"{kind}: {table['held'].mean():.1%} ({entry})")


if __name__ == "__main__":
    main()
