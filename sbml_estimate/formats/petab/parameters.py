"""The parameter table of PEtab."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.open_bounds import close_open_bounds
from sbml_estimate.formats.petab.files import PetabFiles, parse_cell
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.problem.defaults import describe_assumed
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.priors import DISTRIBUTIONS, Prior
from sbml_estimate.text_formatting import format_list

V1_PRIORS = {
    "uniform": "uniform",
    "normal": "normal",
    "laplace": "laplace",
    "logNormal": "log-normal",
    "logLaplace": "log-laplace",
    "parameterScaleUniform": "uniform",
    "parameterScaleNormal": "normal",
    "parameterScaleLaplace": "laplace",
}
_ESTIMATE_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


class ParameterTable:
    """The estimated and fixed parameters, by PEtab id and without model targets."""

    def __init__(self, files: PetabFiles) -> None:
        self._sheet, self._version = files.sheets["parameter"], files.version
        if not len(self._sheet):
            raise InputError("The PEtab parameter table has no rows. Add a row for each parameter to estimate.")
        self._nominal, self._lower, self._upper = (
            self._sheet.parse_numbers(column).tolist() for column in ("nominalValue", "lowerBound", "upperBound")
        )
        rows = self._sheet.index_rows("parameterId")
        estimated = {id_: row for id_, row in rows.items() if self._is_estimated(row)}
        # Once one parameter has a prior, v2 gives each of the others a uniform one.
        self._has_priors = any(self._sheet.get_cell("priorDistribution", row) for row in estimated.values())
        self.parameters = [self._build_parameter(id_, row) for id_, row in estimated.items()]
        self.fixed = {id_: self._get_fixed_value(row) for id_, row in rows.items() if id_ not in estimated}
        self.notes = self._build_notes(estimated)

    def _is_estimated(self, row: int) -> bool:
        cell = self._sheet["estimate"][row]
        if cell.lower() not in _ESTIMATE_FLAGS:
            expected = "1 or 0" if self._version == 1 else "true or false"
            raise InputError(f"{self._sheet.locate(row, 'estimate')}: {format_cell(cell)} must be {expected}.")
        return _ESTIMATE_FLAGS[cell.lower()]

    def _get_fixed_value(self, row: int) -> float:
        if math.isnan(self._nominal[row]):
            raise InputError(f"{self._sheet.locate(row, 'nominalValue')} is empty. A fixed parameter needs a value.")
        return self._nominal[row]

    def _build_parameter(self, id_: str, row: int) -> Parameter:
        location, lower, upper = self._sheet.locate(row), self._lower[row], self._upper[row]
        if not lower <= upper or lower == math.inf or upper == -math.inf:
            raise InputError(
                f"{location}: {id_} has the bounds {format_cell(self._sheet['lowerBound'][row])} and "
                f"{format_cell(self._sheet['upperBound'][row])}. An estimated parameter needs both, the lower one "
                "first."
            )
        if math.isinf(self._nominal[row]):
            raise InputError(f"{location}: the nominalValue of {id_} is infinite. Give a finite one, or none.")
        # The column is v1's. v2 leaves the scale to the tool, and allows the column as a hint.
        keeps_sign = lower > 0 or upper < 0 or (lower, upper) == (0, math.inf)
        default = None if self._version == 1 else "log" if keeps_sign and self._nominal[row] != 0 else "lin"
        scale = self._sheet.get_choice("parameterScale", row, ("lin", "log", "log10"), default)
        if scale != "lin" and self._sheet.get_cell("parameterScale", row):
            self._check_linear_values(id_, row, scale)
        prior = self._read_v1_prior(row, scale) if self._version == 1 else self._read_v2_prior(row)
        if prior is not None:
            lower, upper = max(lower, prior.support[0]), min(upper, prior.support[1])
            if lower > upper:
                raise InputError(f"{location}: the prior {prior} of {id_} lies outside its bounds. Move one of them.")
        if prior is not None and self._sheet["objectivePriorType"][row] == "parameterScaleUniform":
            # The format calls this "no prior", and pyPESTO adds no term for it.
            prior = None
        is_log = scale != "lin" and not lower < 0 < upper
        return close_open_bounds(
            Parameter(id_, self._nominal[row], lower, upper, "log" if is_log else "lin", prior=prior)
        )

    def _check_linear_values(self, id_: str, row: int, scale: str) -> None:
        """Refuse values that have no logarithm, which are most often logarithms themselves."""
        lower, upper, nominal = self._lower[row], self._upper[row], self._nominal[row]
        if lower < 0 or upper <= 0:
            subject, values = "the bounds", [lower, upper]
        elif nominal < 0:
            subject, values = "the nominalValue", [nominal]
        else:
            return
        with np.errstate(over="ignore"):
            linear_values = np.power(10.0 if scale == "log10" else math.e, values)
        actual, linear = (" and ".join(f"{value:g}" for value in group) for group in (values, linear_values))
        raise InputError(
            f"{self._sheet.locate(row)}: {id_} is on a {scale} scale, but has {subject} {actual}. PEtab's bounds and "
            f"nominal values are linear on every scale. In place of logarithms, write {linear}. "
            "If the parameter can be negative, use the parameterScale lin."
        )

    def _read_v1_prior(self, row: int, scale: str) -> Prior | None:
        if not self._sheet.get_cell("objectivePriorType", row):
            return None
        name = self._sheet.get_choice("objectivePriorType", row, V1_PRIORS)
        if V1_PRIORS[name] == "uniform" and not self._sheet.get_cell("objectivePriorParameters", row):
            return self._build_uniform_prior(row) if name == "uniform" else None
        scale = scale if name.startswith("parameterScale") else "lin"
        return self._parse_prior(row, "objectivePriorParameters", V1_PRIORS[name], scale=scale)

    def _read_v2_prior(self, row: int) -> Prior | None:
        if not self._sheet.get_cell("priorDistribution", row):
            if self._sheet.get_cell("priorParameters", row):
                raise InputError(f"{self._sheet.locate(row)} has priorParameters. Name the priorDistribution too.")
            return self._build_uniform_prior(row) if self._has_priors else None
        name = self._sheet.get_choice("priorDistribution", row, DISTRIBUTIONS)
        return self._parse_prior(row, "priorParameters", name, truncation=(self._lower[row], self._upper[row]))

    def _build_uniform_prior(self, row: int) -> Prior | None:
        lower, upper = self._lower[row], self._upper[row]
        return Prior("uniform", (lower, upper)) if 0 < upper - lower < 1e149 else None

    def _parse_prior(self, row: int, column: str, distribution: str, **keywords: Any) -> Prior:
        location, cell = self._sheet.locate(row, column), self._sheet[column][row]
        arguments = [parse_cell(entry.strip()) for entry in cell.split(";")]
        if None in arguments:
            raise InputError(f"{location}: {format_cell(cell)} must be numbers separated by semicolons, such as 0;1.")
        try:
            return Prior(distribution, tuple(value for value in arguments if value is not None), **keywords)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None

    def _build_notes(self, estimated: dict[str, int]) -> list[str]:
        groups = {
            "With no nominalValue, the start value is the middle of the bounds": [
                id_ for id_, row in estimated.items() if math.isnan(self._nominal[row])
            ],
            "Starts are drawn between the bounds, and not from the initializationPriorType": [
                id_
                for id_, row in estimated.items()
                if self._sheet.get_cell("initializationPriorType", row) not in ("", "parameterScaleUniform")
            ],
        }
        return [f"{text}, for {format_list(ids)}." for text, ids in groups.items() if ids] + describe_assumed(
            self.parameters
        )
