"""Checks and conversions of the arguments that the functions on a result share."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sbml_estimate.analysis.sampling.posterior import extract_draws
from sbml_estimate.api.result import Result
from sbml_estimate.errors import InputError
from sbml_estimate.formats.results.result_directory import contains_result
from sbml_estimate.problem.parameter_spec import match_pattern, normalize_mapping
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.text_formatting import format_list


def require_result(result: Any, function: str) -> Result:
    """Return `result`. Raise `InputError`, naming `function`, if it is not a `Result`."""
    if not isinstance(result, Result):
        raise InputError(f"{function} was given a {type(result).__name__}. Give it what fit or load_result returns.")
    return result


def get_fitted_point(result: Result) -> np.ndarray:
    """Return the estimates on the search scale."""
    transform = ParameterTransform(result.core.problem.parameters)
    return np.clip(
        transform.to_search(np.array(list(result.core.estimates.values()))), transform.lower, transform.upper
    )


def get_result_directory(result: Result) -> Path | None:
    """Return the directory of `result`, or None if it has none or that no longer stores this fit."""
    return result.folder if result.folder and contains_result(result.folder, result.core) else None


def get_parameter_indices(result: Result, parameters: str | Iterable[str] | None) -> list[int]:
    """Return the indices of `parameters` among the estimated ones. None selects all."""
    indices = {name: index for index, name in enumerate(result.core.estimates)}
    names = list(indices if parameters is None else normalize_mapping(parameters, "parameters"))
    if not names:
        raise InputError("parameters is empty. Name some, or leave it out.")
    matches = {name: _match_parameters(name, indices) for name in names}
    if unknown := [name for name in names if not matches[name]]:
        cause = "has no effect on the data" if unknown[0] in result.without_effect else "was not estimated"
        raise InputError(f"'{unknown[0]}' {cause}. Choose from: {format_list(indices)}.")
    return list(dict.fromkeys(indices[id_] for ids in matches.values() for id_ in ids))


def _match_parameters(name: str, ids: Collection[str]) -> list[str]:
    """Return `name` if it is one of `ids`, or else those that it matches as a pattern or that are its group copies."""
    if name in ids:
        return [name]
    return match_pattern(str(name), ids) or match_pattern(f"{name}@*", ids)


def get_draws(result: Result, samples: Any) -> np.ndarray:
    """Return the parameters of `result` in the ArviZ data `samples`, shaped (chains, draws, parameters)."""
    try:
        return extract_draws(samples, list(result.core.estimates))
    except (AttributeError, KeyError, ValueError) as error:
        raise InputError(
            f"samples must be what sample returns, with a posterior variable for {format_list(result.estimates)}."
        ) from error
