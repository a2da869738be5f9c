"""The problems with a known truth, as the benchmarks of the subsystem method use them."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from corpus import CORPUS

import sbml_estimate as se

SYNTHETIC = CORPUS / "synthetic"
SOLVED_WITHIN = 1.92
PROTEINS = r"p\d+"


class Case:
    """A directory that synthetic_problem.py wrote."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        best_known = json.loads((directory / "truth.json").read_text())
        self.truth: dict[str, float] = best_known["parameters"]
        self.best_known: float | None = best_known.get("best_known")
        rows = pd.read_csv(directory / "parameters.tsv", sep="\t").itertuples()
        self.bounds = {row.parameterId: (row.lowerBound, row.upperBound, "log") for row in rows}

    @classmethod
    def generate(cls, name: str, seed: int, parent: str | Path) -> "Case":
        """Return a fresh problem of one of the corpus's kinds."""
        directory = Path(parent, f"{name}_{seed}")
        command = [sys.executable, Path(__file__).with_name("synthetic_problem.py"), name, str(seed), directory]
        subprocess.run(command, check=True, capture_output=True)
        return cls(directory)

    def load_petab_problem(self) -> se.Problem:
        return se.load_problem(self.directory / "problem.yaml")

    def table(self, measured: str = ".*") -> se.Problem:
        """From model.xml and data.csv with the same bounds. Only species that match `measured` keep their data."""
        data = pd.read_csv(self.directory / "data.csv").filter(regex=f"^(experiment|time|.*_0|({measured})(_sd)?)$")
        return se.Problem(self.directory / "model.xml", data, self.bounds)

    def compute_error(self, estimates: Mapping[str, float]) -> float:
        """Return the median relative error. A parameter without an estimate counts as wrong."""
        return float(np.median([abs(estimates.get(name, np.inf) / value - 1) for name, value in self.truth.items()]))


def find_local_optimum(problem: se.Problem, start: Mapping[str, float]) -> float:
    """Return the objective at the end of a local fit, which is `best_known` when it starts at the truth."""
    from sbml_estimate.estimation.local import descend

    objective = problem.objective()
    x = objective.transform.to_search(np.array([start[name] for name in objective.transform.ids]))
    return descend(objective, x, tolerance=1e-6, function_tolerance=1e-3).value
