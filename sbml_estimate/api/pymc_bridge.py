"""Bridges from a problem to users' own PyMC models, and from draws to PySB's simulators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.api.problem import Problem
from sbml_estimate.api.result import Result
from sbml_estimate.api.result_arguments import get_draws, require_result
from sbml_estimate.errors import InputError
from sbml_estimate.formats.fitted_model import get_pysb_values
from sbml_estimate.formats.pysb.model import get_param_values
from sbml_estimate.text_formatting import format_list


def log_likelihood(problem: Problem | Result, values: Mapping[str, Any], engine: str = "auto") -> Any:
    """Return the data's log-likelihood as a differentiable PyTensor scalar, for `pymc.Potential`.

    The problem's priors and bounds play no part, so that the PyMC model's own can take their place.

    Args:
        problem: A problem, or a result, whose estimates then serve for the parameters that `values` leaves out.
            A problem gives those their start values.
        values: A scalar PyMC variable, expression or number for each parameter that is to vary, as a linear value.
    """
    fixed_values = problem.estimates if isinstance(problem, Result) else {}
    problem = problem.problem if isinstance(problem, Result) else problem
    if not (isinstance(problem, Problem) and isinstance(values, Mapping) and values):
        raise InputError("log_likelihood needs a Problem or a Result, and a dict of PyMC variables by parameter.")
    if unknown := [name for name in values if name not in problem.parameters]:
        raise InputError(
            f"'{unknown[0]}' is not estimated. Add it to `estimate`, or use: {format_list(problem.parameters)}."
        )
    import_quietly("pymc")
    import pytensor.tensor as pt

    from sbml_estimate.analysis.sampling.pymc_op import LogLikelihoodOp

    tensors = {name: pt.as_tensor_variable(value).astype("float64") for name, value in values.items()}
    if non_scalar := [name for name, tensor in tensors.items() if tensor.ndim]:
        raise InputError(f"The value for '{non_scalar[0]}' is an array. Give one of its elements.")
    return LogLikelihoodOp(problem.core, list(tensors), fixed_values, engine)(pt.stack(list(tensors.values())))[0]


def sample_matrix(result: Result, samples: Any, model: Any = None, *, experiment: str | None = None) -> np.ndarray:
    """Return the draws as a matrix with a row per draw, and a column for each of `result.estimates`.

    With a `pysb.Model` the columns are all of its parameters instead, as its simulators' `param_values` expects.
    `experiment` adds the values that this experiment sets, and its own draws (`k@a`).
    """
    names = list(require_result(result, "sample_matrix").estimates)
    matrix = get_draws(result, samples).reshape(-1, len(names))
    if model is None:
        if experiment is not None:
            raise InputError("`experiment` selects the values for a pysb.Model. Give `model` too, or leave it out.")
        return matrix
    draws = (dict(zip(names, row, strict=True)) for row in matrix.tolist())
    problem = result.core.problem
    return np.array([get_param_values(model, get_pysb_values(problem, draw, model, experiment)) for draw in draws])
