"""Simulated data, for power studies and for checking a design."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from numbers import Integral

from sbml_estimate.api.problem import Problem
from sbml_estimate.errors import InputError
from sbml_estimate.problem.named_values import resolve_value_names
from sbml_estimate.problem.synthetic_data import draw_problem
from sbml_estimate.problem.value_overrides import check_default_values


def simulate_data(
    problem: Problem, values: Mapping[str, float] | None = None, seed: int = 0, *, engine: str = "auto"
) -> Problem:
    """Return `problem` with its measured values drawn from its noise model, and censored at the same limits.

    Args:
        values: The true values, by name. Omitted parameters, noise levels included, keep their start values. The
            returned problem does not contain `values`: its start values and fixed values are those of `problem`.
    """
    if not isinstance(problem, Problem):
        raise InputError(
            f"simulate_data takes a Problem, not a {type(problem).__name__}. For a fit, give `result.problem` and "
            "`result.estimates`."
        )
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"`seed` must be a non-negative integer, got {seed!r}.")
    core = problem.core
    resolved = resolve_value_names(core, {} if values is None else values)
    fixed = {id_: v for id_, v in resolved.items() if id_ not in problem.parameters and v != core.fixed.get(id_)}
    check_default_values(core, fixed, "values")
    simulated = copy(problem)  # `__getstate__` omits the cached objectives.
    simulated.core = draw_problem(core, resolved, int(seed), engine)
    return simulated
