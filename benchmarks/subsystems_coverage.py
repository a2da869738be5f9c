"""How often the subsystems' combined 95% intervals hold the truth of cascade5, over fresh noise.

python benchmarks/subsystems_coverage.py [--seeds 100] [--variants optimised sampled published]
"""

import argparse
import json

import numpy as np
import pandas as pd
from subsystem_cases import SYNTHETIC, Case

import sbml_estimate as se

FIRST_SEED = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--variants", nargs="+", default=["optimised", "sampled"])
    parser.add_argument("--options", type=json.loads, default={}, help="further options, as JSON")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    case = Case(SYNTHETIC / "cascade5")
    data, model = pd.read_csv(case.directory / "data.csv"), se.load_model(case.directory / "model.xml")
    species = list(model.species)
    exact, sd = model.simulate(data["time"], case.truth, species)[species], data[[f"{s}_sd" for s in species]]
    for variant in arguments.variants:
        options, covered, warning_count = {"variant": variant, "refine": False, **arguments.options}, [], 0
        for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
            data[species] = exact + sd.to_numpy() * np.random.default_rng(seed).standard_normal(exact.shape)
            problem = se.Problem(model, data, case.bounds)
            result = se.fit(problem, "subsystems", options, seed, arguments.workers, progress=False).details
            intervals = result["combined"]
            covered.append(
                [intervals[id_]["low"] <= value <= intervals[id_]["high"] for id_, value in case.truth.items()]
            )
            warning_count += bool(result["conflicts"] or result["suspects"])
        coverage = ", ".join(
            f"{id_} {fraction:.0%}" for id_, fraction in zip(case.truth, np.mean(covered, axis=0), strict=True)
        )
        print(
            f"{variant}: {np.mean(covered):.1%} of the intervals ({coverage}); "
            f"false alarms in {warning_count} of {len(covered)} fits"
        )


if __name__ == "__main__":
    main()
