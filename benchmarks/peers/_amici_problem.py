"""A PEtab v1 problem as pyPESTO imports it for AMICI, with the built model cached."""

import hashlib
import json
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import amici.sim.sundials as sundials
import numpy as np
import petab.v1 as petab
import pypesto
import pypesto.petab

from peers._stopwatch import Stopwatch
from peers.environment import HOME, find_problem_file

LIBRARIES = ("amici", "pypesto", "fides", "petab")


class PetabProblem:
    """The model is built in `directory`, or else once in the cache. `build` is the timing of that."""

    def __init__(self, problem: str, directory: str | None = None) -> None:
        path = find_problem_file(problem)
        self.name = path.parent.name
        self.tables = petab.Problem.from_yaml(path)
        if petab.measurement_table_has_timepoint_specific_mappings(
            self.tables.measurement_df, allow_scalar_numeric_noise_parameters=True
        ):
            petab.flatten_timepoint_specific_output_overrides(self.tables)
        self._importer = pypesto.petab.PetabImporter(
            self.tables, validate_petab=False, output_folder=directory or str(self._cache(path))
        )
        self._creator = self._importer.create_objective_creator()

        record = Path(self._importer.output_folder, "build.json")
        if not record.exists():
            stopwatch = Stopwatch()
            self._creator.compile_model(validate=False, verbose=False)
            record.write_text(json.dumps(stopwatch.read()))
        self.build: dict[str, Any] = json.loads(record.read_text())

    @staticmethod
    def _cache(path: Path) -> Path:
        digest = hashlib.sha256(version("amici").encode())
        for file in sorted(path.parent.rglob("*")):
            if file.suffix in (".xml", ".tsv", ".yaml"):
                digest.update(file.read_bytes())
        return HOME / "models" / f"model_{digest.hexdigest()[:12]}"

    @cached_property
    def _objective(self) -> pypesto.objective.AmiciObjective:
        """Return each problem gets a copy of this."""
        return self._creator.create_objective(verbose=False)

    @property
    def nominal(self) -> np.ndarray:
        """Return the estimated parameters' nominal values, on their scales."""
        return np.array(self.tables.x_nominal_free_scaled)

    def linear(self, name: str, value: Any) -> Any:
        """Take a parameter's values from its scale to the linear one."""
        return petab.unscale(value, self.tables.parameter_df.parameterScale[name])

    def slopes(self, gradient: np.ndarray) -> dict[str, float]:
        """Turn a gradient at the nominal values into slopes, as `accuracy.gradient_error` defines them."""
        table = self.tables.parameter_df.loc[self.tables.x_free_ids]
        rows = zip(table.index, gradient, table.parameterScale, table.nominalValue, strict=True)
        return {
            name: float(f"{slope * {'lin': value or 1, 'log': 1, 'log10': 1 / np.log(10)}[scale]:.12g}")
            for name, slope, scale, value in rows
        }

    def pypesto(
        self,
        rtol: float = 1e-8,
        atol: float = 1e-12,
        method: str = "forward",
        max_steps: int = 10_000,
        max_seconds: float = 0,
    ) -> pypesto.Problem:
        """AMICI is asked for the likelihood alone, which is its fastest mode. `max_seconds` is for each condition."""
        objective = self._objective
        objective.amici_reporting = sundials.RDataReporting.likelihood
        solver = objective.amici_solver
        solver.set_relative_tolerance(rtol)
        solver.set_absolute_tolerance(atol)
        solver.set_max_steps(max_steps)
        solver.set_max_time(max_seconds)
        solver.set_sensitivity_method(getattr(sundials.SensitivityMethod, method))
        return self._importer.create_problem(objective)
