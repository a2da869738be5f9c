"""AMICI's objective at the tightest tolerances that it manages, as an answer to check others against."""

from typing import Any

import numpy as np

from peers._amici_problem import LIBRARIES as LIBRARIES
from peers._amici_problem import PetabProblem

TOLERANCES = ((1e-12, 1e-15, 0.5), (1e-11, 1e-14, 5), (1e-10, 1e-13, 30), (1e-9, 1e-13, 30), (1e-8, 1e-12, 60))
"""Relative and absolute tolerance, and the seconds that one condition may take."""


def measure_nominal_values(problem: str) -> dict[str, Any]:
    """Return the objective and the negative log-likelihood at the nominal values, without sensitivities."""
    source = PetabProblem(problem)
    objective = source.pypesto(1e-11, 1e-14, max_steps=1_000_000).objective
    result = objective(source.nominal, sensi_orders=(0,), return_dict=True)
    return {"objective": result["fval"], "nll": -sum(data.llh for data in result["rdatas"])}


def measure(problem: str, values: dict[str, float] | None = None, method: str = "forward") -> dict[str, Any]:
    """Score linear values, by id. Without any, score the nominal values and give the slopes there too."""
    source = PetabProblem(problem)
    x = source.nominal
    if values:
        names = source.tables.x_free_ids
        scaled = source.tables.scale_parameters({name: values[name] for name in names if name in values})
        x = np.array([scaled.get(name, nominal) for name, nominal in zip(names, x, strict=True)])
    for rtol, atol, seconds in TOLERANCES:
        objective = source.pypesto(rtol, atol, method, max_steps=200_000, max_seconds=seconds).objective
        result = objective(x, sensi_orders=(0,) if values else (0, 1), return_dict=True)
        if np.isfinite([result["fval"], *result.get("grad", ())]).all():
            slopes = {} if values else {"slopes": source.slopes(result["grad"])}
            return {"rtol": rtol, "objective": result["fval"], **slopes}
    raise RuntimeError(f"AMICI cannot solve {source.name} at these values.")
