"""A problem with a known truth, under fresh noise, for the benchmarks of intervals and advice."""

import numpy as np
import pandas as pd
from subsystem_cases import SYNTHETIC, Case

import sbml_estimate as se

QUIET = {"workers": 1, "progress": False}


class NoisyCase:
    """One of the corpus's problems with a single experiment. Its tables are long ones."""

    def __init__(self, name: str) -> None:
        case = Case(SYNTHETIC / name)
        self.truth, self.model = case.truth, se.load_model(case.directory / "model.xml")
        self.bounds = {name: (p.lower, p.upper, "log") for name, p in case.table().parameters.items()}
        data = pd.read_csv(case.directory / "data.csv")
        self.times = data["time"].to_numpy()
        self.exact = self.curves(self.times).assign(
            sd=np.concatenate([data[f"{species}_sd"] for species in self.model.species])
        )

    def curves(self, times: np.ndarray, initial: dict[str, float] | None = None) -> pd.DataFrame:
        """Return the true value of each species at each time."""
        wide = self.model.simulate(times, self.truth | (initial or {}), self.model.species)
        return wide.melt("time", var_name="observable")

    def fit(self, table: pd.DataFrame, seed: int, method: str = "auto", **options: object) -> se.Result:
        return se.fit(se.Problem(self.model, table, self.bounds), method, options, seed, **QUIET)


def add_noise(exact: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return exact.assign(value=rng.normal(exact["value"], exact["sd"]))
