"""Verdicts and advice on dream6, over fresh noise.

python benchmarks/uncertainty_dream6.py advice|proteins [--seeds 20] [--first 1000] [--profile]

advice also counts how often the two Hill terms that the data say next to nothing about are called determined.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from uncertainty_cases import QUIET, NoisyCase, add_noise

import sbml_estimate as se

HIDDEN = ("v4_Kd", "v4_h", "v8_Kd", "v8_h")
PAIRS = [(f"pro{gene}_strength", f"rbs{gene}_strength") for gene in range(1, 8)]
ADDED = 5


def check_protein_identifiability(case: NoisyCase, seed: int) -> dict[str, float]:
    """Without mRNA data, only the product of a gene's promoter and ribosome-site strengths matters."""
    table = add_noise(case.exact[~case.exact["observable"].str.endswith("mrna")], np.random.default_rng(seed))
    determined = case.fit(table, seed, "multistart", starts=12).summary.parameters
    return {"pairs named, of 7": sum(b in determined[a].text and a in determined[b].text for a, b in PAIRS)}


def evaluate_design(case: NoisyCase, seed: int, profile: bool) -> dict[str, float]:
    """Make the advised measurements, or as many at random from the same choice, and fit again.

    The choice is any species at any of the data's times, from the same start or from one of three new ones.
    """
    rng, species = np.random.default_rng(seed), case.model.species
    table = add_noise(case.exact, rng).assign(experiment="same")
    result = case.fit(table, seed)
    conditions = {"same": {}} | {
        f"new{number}": {f"{name}_0": float(np.exp(rng.uniform(np.log(0.1), np.log(20)))) for name in species}
        for number in range(3)
    }
    choice = pd.concat(
        case.curves(case.times, time).assign(experiment=name, **time) for name, time in conditions.items()
    )
    choice["sd"] = np.hypot(0.1, 0.2 * choice["value"])
    ranked = se.advise(result, species, case.times, conditions, count=ADDED).rename(columns={"quantity": "observable"})
    plans = {"advised": ranked[["experiment", "observable", "time"]].merge(choice)}
    plans["random"] = choice.sample(ADDED, random_state=rng)
    undetermined = [
        name for name, determined in result.summary.parameters.items() if determined.verdict != "determined"
    ]
    before = _compute_interval_widths(result, profile)
    figures: dict[str, float] = {f"{name} called determined": name not in undetermined for name in HIDDEN}
    for plan, rows in plans.items():
        added_data = pd.concat([table, add_noise(rows, rng)])
        after = _compute_interval_widths(
            case.fit(added_data, seed, "multistart", starts=1, start_values=result.estimates), profile
        )
        for group, names in (("all", list(case.truth)), ("not determined", undetermined)):
            figures[f"{group}: narrowing, {plan}"] = -np.expm1(np.log(after / before)[names].mean())
    for group in ("all", "not determined"):
        figures[f"{group}: advised wins"] = (
            figures[f"{group}: narrowing, advised"] > figures[f"{group}: narrowing, random"]
        )
    return figures


def _compute_interval_widths(result: se.Result, profile: bool) -> pd.Series:
    """Return each 95% interval's length on a log scale, where an open end counts as the bound."""
    quick = {name: (determined.low, determined.high) for name, determined in result.summary.parameters.items()}
    intervals = se.profile(result, **QUIET).intervals if profile else quick
    parameters = result.problem.parameters.items()
    return pd.Series({name: np.ptp(np.log(np.clip(intervals[name], p.lower, p.upper))) for name, p in parameters})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["advice", "proteins"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--profile", action="store_true", help="judge advice by full profiles, not the fit's intervals")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", se.BetterFitWarning)
    checks = {
        "proteins": check_protein_identifiability,
        "advice": lambda *settings: evaluate_design(*settings, arguments.profile),
    }
    case, rows = NoisyCase("dream6"), []
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        rows.append(checks[arguments.check](case, seed))
        print(f"seed {seed}:", *(f"{value:.3g}" for value in rows[-1].values()), flush=True)
    print(f"Means over {len(rows)} seeds:\n{pd.DataFrame(rows).mean().round(3).to_string()}")


if __name__ == "__main__":
    main()
