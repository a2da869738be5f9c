"""Any problem as PEtab, and estimates as a PEtab parameter table."""

from __future__ import annotations

import csv
import io
import math
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from symengine import Symbol

from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError, SimulationError, UnsupportedError
from sbml_estimate.formats.output_files import Inputs, write_directory
from sbml_estimate.formats.petab.initial_values import add_initial_value_constants
from sbml_estimate.formats.petab.layout import ExportLayout
from sbml_estimate.formats.petab.math import write_formula, write_number
from sbml_estimate.formats.petab.parameters import V1_PRIORS
from sbml_estimate.formats.petab.protocols import convert_protocols
from sbml_estimate.formats.petab.steady_states import convert_steady_states
from sbml_estimate.formats.petab.trajectory_functions import convert_integrals, strip_trajectory_functions
from sbml_estimate.model.model import Expr, list_symbols, substitute_symbols
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.priors import Prior
from sbml_estimate.problem.problem import Observable, Problem
from sbml_estimate.problem.protocols import expand_protocols
from sbml_estimate.text_formatting import format_list

Row = dict[str, str]

_NOISE_FACTOR = "noise factor"
_V1_INDEX = """format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [conditions.tsv]
  observable_files: [observables.tsv]
  measurement_files: [measurements.tsv]
"""
_V2_INDEX = """format_version: 2.0.0
model_files:
  model: {location: model.xml, language: sbml}
"""


def write_petab(
    problem: Problem,
    directory: str | os.PathLike[str],
    version: int | None = None,
    overwrite: bool = False,
    inputs: Inputs = (),
) -> Path:
    """Write a problem with the same likelihood into `directory`, and return the path of its YAML file.

    Args:
        version: 1 or 2. By default 1, which more tools read, unless the problem needs 2.
        overwrite: Allow the files of an earlier export to be replaced.
        inputs: The files that are never replaced.
    """
    problem.require_data()
    for index in problem.measurements.observable[problem.measurements.censoring != 0][:1]:
        raise UnsupportedError(
            f"PEtab cannot state the censored values of {problem.observables[index].id}. Export a table without them."
        )
    unsupported = [f"the constraint '{constraint.text}'" for constraint in problem.constraints]
    if unsupported := [f"the prior of '{entry.text}'" for entry in problem.formula_priors] + unsupported:
        raise UnsupportedError(
            f"PEtab has no constraints or priors on formulas, so it cannot state {format_list(unsupported)}. "
            "Export the problem without them, or tie a parameter to a new one that has bounds or a prior."
        )
    problem = convert_integrals(add_initial_value_constants(problem))
    tables = _TableBuilder(convert_steady_states(convert_protocols(problem)), version)
    tables.add_data_tables()
    files = {f"{kind}s.tsv": _format_tsv(rows) for kind, rows in tables.by_kind.items() if rows}
    listing = "".join(f"{kind}_files: [{kind}s.tsv]\n" for kind, rows in tables.by_kind.items() if rows)
    files["model.xml"] = tables.layout.format_sbml()
    files["problem.yaml"] = _V1_INDEX if tables.version == 1 else _V2_INDEX + listing
    write_directory(directory, files, overwrite, inputs)
    return Path(directory, "problem.yaml")


def format_parameter_table(
    problem: Problem, estimates: Mapping[str, float], columns: Mapping[str, list[str]] | None = None
) -> str:
    """Return the text of a parameter table whose nominal values are the estimates.

    Args:
        columns: The parameter table that the problem was read from. If it has a row for each estimate, the result is
            that table, so that it can stand in for the original. Otherwise it is the table of `write_petab`.
    """
    if columns and estimates.keys() <= set(columns["parameterId"]):
        values = {**problem.fixed, **estimates}
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        for row in rows:
            if row["parameterId"] in values:
                row["nominalValue"] = write_number(values[row["parameterId"]])
    else:
        fitted = tuple(replace(parameter, value=estimates[parameter.id]) for parameter in problem.parameters)
        problem = strip_trajectory_functions(replace(problem, parameters=fitted))
        rows = _TableBuilder(expand_protocols(problem), None).by_kind["parameter"]
    return _format_tsv(rows)


def _format_tsv(rows: list[Row]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _make_noise_absolute(problem: Problem) -> Problem:
    """Return `problem` with the common factor of relative noise as a parameter, initialized at its optimum."""
    from sbml_estimate.problem.objective import Objective

    try:
        factor = math.sqrt(Objective(problem, REFERENCE_ENGINE).score(None).chi2 / len(problem.measurements)) or 1.0
    except SimulationError:
        factor = 1.0
    parameter = Parameter(_NOISE_FACTOR, factor, factor / 1e6, factor * 1e6, role="noise")
    observables = tuple(replace(o, noise=o.noise * Symbol(_NOISE_FACTOR)) for o in problem.observables)
    return replace(problem, observables=observables, parameters=(*problem.parameters, parameter), relative_noise=False)


class _TableBuilder:
    """The rows of each kind of table. There is only the parameter table until `add_data_tables` is called."""

    def __init__(self, problem: Problem, version: int | None) -> None:
        self.problem = _make_noise_absolute(problem) if problem.relative_noise else problem
        self.layout = ExportLayout(self.problem)
        self._ids = self.layout.ids
        if not self.layout.rows:
            raise InputError("PEtab needs a parameter table, and the problem has no parameters. Estimate one.")
        v2_feature = next(self._find_v2_features(), None)
        if version not in (None, 1, 2):
            raise InputError(f"There is no PEtab version {version!r}. Choose 1 or 2.")
        if version == 1 and v2_feature:
            raise UnsupportedError(f"PEtab v1 cannot state {v2_feature}. Write version 2.")
        self.version = version or (2 if v2_feature else 1)
        if self.version == 2:
            self._check_v2_priors(v2_feature)
        self.by_kind: dict[str, list[Row]] = {
            "parameter": list(map(self._build_parameter_row, self.layout.rows.values()))
        }
        self.by_kind |= {"condition": [], "experiment": [], "observable": []}
        self._conditions: dict[frozenset[tuple[str, Expr]], str] = {}

    def add_data_tables(self) -> None:
        """Add the conditions, experiments, observables and measurements."""
        self._add_measurements(self._add_v1_experiments() if self.version == 1 else self._add_v2_experiments())

    def _find_v2_features(self) -> Iterator[str]:
        for experiment in self.layout.experiments:
            shape = [(period.start, period.resets_constants) for period in experiment.periods]
            if shape not in ([(0, False)], [(-math.inf, False), (0, True)]):
                yield f"the periods of the experiment {experiment.id}"
            for period in experiment.periods:
                for id_, value in period.changes.items():
                    if value.free_symbols and not value.is_Symbol:
                        yield f"the formula for {id_} in the experiment {experiment.id}"
        for parameter in self.problem.parameters:
            if parameter.prior and _get_v1_prior_type(parameter.prior) is None:
                yield f"the {'truncated ' * bool(parameter.prior.truncation)}prior {parameter.prior} of {parameter.id}"

    def _check_v2_priors(self, v2_feature: str | None) -> None:
        """Refuse a density of a logarithm. The density of the value that v2 would take has another optimum."""
        for parameter in self.problem.parameters:
            if parameter.prior and parameter.prior.scale != "lin" and parameter.lower < parameter.upper:
                hint = f"Version 1 cannot state {v2_feature}, so drop the prior" if v2_feature else "Write version 1"
                raise UnsupportedError(
                    f"PEtab v2 cannot state the prior {parameter.prior} of {parameter.id}: it is a density of the "
                    f"logarithm, and v2's priors are densities of the value, which would move the optimum. {hint}."
                )

    def _build_parameter_row(self, parameter: Parameter) -> Row:
        id_ = self.layout.ids[ExportLayout.get_symbol(parameter.id).name]
        prior, estimated = parameter.prior, parameter.lower < parameter.upper
        bounds = [parameter.lower, parameter.upper]
        if prior and prior.truncation:
            bounds = [prior.truncation[end] if parameter.assumed[end] else bounds[end] for end in (0, 1)]
        scale = "log10" if parameter.scale == "log" and parameter.lower > 0 else "lin"
        row = {"parameterId": id_, "parameterName": _sanitize_label(parameter.id)}
        row["parameterScale"] = prior.scale if prior and prior.scale != "lin" else scale
        row["lowerBound"], row["upperBound"] = map(write_number, bounds) if estimated else ("", "")
        row["nominalValue"] = write_number(parameter.value if estimated else parameter.lower)
        row["estimate"] = str(int(estimated)) if self.version == 1 else str(estimated).lower()
        if prior and estimated:
            name = _get_v1_prior_type(prior) if self.version == 1 else prior.distribution
            arguments = prior.expand_logarithm().arguments
            columns = ("objectivePriorType", "objectivePriorParameters"), ("priorDistribution", "priorParameters")
            row.update(zip(columns[self.version - 1], (str(name), ";".join(map(write_number, arguments))), strict=True))
        return row

    def _intern_condition(self, changes: Mapping[str, Expr], name: str) -> str:
        """Return the id of the condition with `changes`, adding it if it is new."""
        key = frozenset(changes.items())
        if key not in self._conditions:
            self._conditions[key] = self._add_condition(changes, name)
        return self._conditions[key]

    def _add_condition(self, changes: Mapping[str, Expr], name: str) -> str:
        id_ = self.layout.create_id(name)
        cells = {self.layout.ids[target]: write_formula(value, self._ids) for target, value in changes.items()}
        self.by_kind["condition"] += (
            [{"conditionId": id_, **cells}]
            if self.version == 1
            else [{"conditionId": id_, "targetId": target, "targetValue": cell} for target, cell in cells.items()]
        )
        return id_

    def _add_v1_experiments(self) -> list[Row]:
        """Add the conditions, and return each experiment's cells in the measurement table."""
        cells = []
        for experiment in self.layout.experiments:
            *earlier, last = experiment.periods
            # v1 identifies an experiment by its condition id, so identical experiments need distinct conditions.
            cells.append({"simulationConditionId": self._add_condition(last.changes, experiment.id)})
            if earlier:
                cells[-1]["preequilibrationConditionId"] = self._intern_condition(
                    earlier[0].changes, f"before {experiment.id}"
                )
        return cells

    def _add_v2_experiments(self) -> list[Row]:
        cells = []
        for experiment in self.layout.experiments:
            id_ = self.layout.create_id(experiment.id)
            cells.append({"experimentId": id_})
            for period in self.layout.merge_periods(self.layout.expand_resets(experiment)):
                condition = self._intern_condition(period.changes, f"{id_} condition") if period.changes else ""
                row = {"experimentId": id_, "time": write_number(period.start), "conditionId": condition}
                self.by_kind["experiment"].append(row)
        return cells

    def _add_measurements(self, experiments: list[Row]) -> None:
        data, rows = self.problem.measurements, []
        variants: dict[tuple[int, tuple[Expr | None, ...]], tuple[str, dict[str, list[int]]]] = {}
        for experiment, observable, time, value, overrides in zip(
            data.experiment, data.observable.tolist(), data.time, data.value, data.overrides, strict=True
        ):
            # A cell holds a number or an id, so a formula needs a separate observable.
            key = observable, tuple(None if isinstance(o, float) or o.is_Symbol else o for o in overrides)
            if key not in variants:
                variants[key] = self._add_observable(self.problem.observables[observable], key[1])
            id_, slots = variants[key]
            row = {"observableId": id_, **experiments[experiment], "time": write_number(time)}
            row["measurement"] = write_number(value)
            rows.append(row | {f"{kind}Parameters": self._format_overrides(overrides, slots[kind]) for kind in slots})
        self.by_kind["measurement"] = rows

    def _format_overrides(self, overrides: tuple[float | Expr, ...], slots: list[int]) -> str:
        values = (overrides[slot] for slot in slots)
        return ";".join(
            write_number(value) if isinstance(value, float) else self._ids[ExportLayout.get_symbol(value.name).name]
            for value in values
        )

    def _add_observable(
        self, observable: Observable, formulas: tuple[Expr | None, ...]
    ) -> tuple[str, dict[str, list[int]]]:
        """Add an observable row. Return its id, and the override indices of its placeholders by kind."""
        id_ = self.layout.create_id(
            observable.id if observable.id not in self.problem.model else f"obs_{observable.id}"
        )
        slots: dict[str, list[int]] = {"observable": [], "noise": []}
        placeholders: dict[str, list[str]] = {"observable": [], "noise": []}
        ids, replacements = ChainMap({}, self._ids), {}
        for slot, (name, formula) in enumerate(zip(observable.placeholders, formulas, strict=True)):
            kind = "observable" if name in list_symbols(observable.formula) else "noise"
            if formula is not None:
                replacements[Symbol(name)] = self.layout.convert_override(formula)
            elif kind == "observable" or name in list_symbols(observable.noise):
                slots[kind].append(slot)
                placeholders[kind].append(f"{kind}Parameter{len(slots[kind])}_{id_}")
                replacements[Symbol(name)] = Symbol(f"placeholder {slot}")
                ids[f"placeholder {slot}"] = placeholders[kind][-1]
        formula, noise = (
            self.layout.convert_observable(substitute_symbols(f, replacements))
            for f in (observable.formula, observable.noise)
        )
        row = {"observableId": id_, "observableName": _sanitize_label(observable.id)}
        row["observableFormula"] = write_formula(formula, ids)
        distribution = observable.noise_model.petab_name
        if distribution is None:
            raise UnsupportedError(
                f"PEtab cannot state the {observable.distribution} noise of {observable.id}. Choose another noise."
            )
        if self.version == 1:
            row |= {"observableTransformation": observable.transformation, "noiseDistribution": distribution}
        else:
            # v2 has natural logarithms only.
            noise *= make_number(math.log(10) if observable.transformation == "log10" else 1)
            row["noiseDistribution"] = f"{'log-' * (observable.transformation != 'lin')}{distribution}"
            row |= {f"{kind}Placeholders": ";".join(names) for kind, names in placeholders.items()}
        self.by_kind["observable"].append(row | {"noiseFormula": write_formula(noise, ids)})
        return id_, {kind: indices for kind, indices in slots.items() if indices}


def _sanitize_label(name: str) -> str:
    """Return `name` on one line, without leading characters that start a spreadsheet formula."""
    return " ".join(name.split()).lstrip("=+-@ ")


def _get_v1_prior_type(prior: Prior) -> str | None:
    prior = prior.expand_logarithm()
    on_scale = prior.scale != "lin"
    names = (name for name, family in V1_PRIORS.items() if family == prior.distribution)
    return None if prior.truncation else next((n for n in names if n.startswith("parameterScale") == on_scale), None)
