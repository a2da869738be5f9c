"""A PEtab problem, v1 or v2, as a `Problem`."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.parameter_roles import assign_roles
from sbml_estimate.formats.petab.experiments import read_experiments
from sbml_estimate.formats.petab.files import PetabFiles, PetabTable, format_name_hint, read_files, read_index
from sbml_estimate.formats.petab.math import IDENTIFIER
from sbml_estimate.formats.petab.models import ModelProblem, merge_model_problems
from sbml_estimate.formats.petab.observables import ObservableReader
from sbml_estimate.formats.petab.parameters import ParameterTable
from sbml_estimate.formats.petab.scope import Scope
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model.model import OdeModel, list_symbols
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.problem.problem import Measurements, Problem


def read_petab(path: str | os.PathLike[str], run_scripts: bool = False) -> Problem:
    """Read the problem that a YAML file describes.

    Args:
        run_scripts: Allow a PySB model, which is a Python program, to be run.
    """
    files = read_files(Path(path))
    table = ParameterTable(files)
    data = files.sheets["measurement"]
    times, values = _read_measurements(data)
    rows = np.flatnonzero(~np.isnan(values)).tolist()
    scopes = {id_: Scope(files, _read_model(*entry, run_scripts)) for id_, entry in files.models.items()}
    _check_parameters_are_used(files, list(scopes.values()))
    parts = {
        id_: _build_problem(scopes[id_], table, mask, times[mask], values[mask])
        for id_, mask in _group_rows_by_model(files, rows).items()
    }
    nominal = table.fixed | {parameter.id: parameter.value for parameter in table.parameters}
    problem = merge_model_problems(parts, nominal) if len(parts) > 1 else next(iter(parts.values())).problem
    notes = [*files.notes, *table.notes]
    if dropped := len(data) - len(rows):
        first = data.locate(int(np.isnan(values).argmax()))
        notes.append(f"Rows with no measurement were dropped: {dropped}, the first at {first}.")
    return replace(problem, parameters=assign_roles(problem), notes=tuple(notes))


def list_petab_sources(path: str | os.PathLike[str]) -> list[Path]:
    """Return the paths of the YAML file `path`, and of its models and tables."""
    index = read_index(Path(path))
    tables = (file for files in index.tables.values() for file in files)
    return [Path(path), *(file for file, _ in index.models.values()), *tables]


def _read_model(path: Path, language: str, run_scripts: bool) -> OdeModel:
    if language == "sbml":
        return read_sbml(path)
    if language != "pysb":
        raise UnsupportedError(
            f"{path}: the model language {format_cell(language)} is not supported. Use sbml or pysb."
        )
    if not run_scripts:
        raise InputError(
            f"{path} is a PySB script, and reading it means running it as a program. If you trust it, "
            "allow it with --run-scripts, or run_scripts=True in Python."
        )
    from sbml_estimate.formats.pysb.model import read_pysb

    return read_pysb(path)


def _read_measurements(data: PetabTable) -> tuple[np.ndarray, np.ndarray]:
    times, values = data.parse_numbers("time"), data.parse_numbers("measurement")
    measured = ~np.isnan(values)
    if not measured.any():
        raise InputError(f"{data.files[0]}: every cell of the column measurement is empty. Fill some in.")
    _reject_rows(
        data, range(len(data)), measured & ~(times > -np.inf), "time", "must be a number, or inf for a steady state"
    )
    _reject_rows(data, range(len(data)), np.isinf(values), "measurement", "must be finite")
    return times, values


def _reject_rows(data: PetabTable, rows: Sequence[int], invalid: np.ndarray, column: str, reason: str) -> None:
    if invalid.any():
        row = rows[int(invalid.argmax())]
        raise InputError(
            f"{data.locate(row, column)}: {format_cell(data[column][row])} {reason}. Correct or remove the row."
        )


def _group_rows_by_model(files: PetabFiles, rows: list[int]) -> dict[str, list[int]]:
    if files.version == 1:
        return dict.fromkeys(files.models, rows)
    data, default_id = files.sheets["measurement"], next(iter(files.models)) if len(files.models) == 1 else None
    by_model = defaultdict(list)
    for row in rows:
        by_model[data.get_choice("modelId", row, files.models, default_id)].append(row)
    return by_model


def _build_problem(
    scope: Scope, table: ParameterTable, rows: list[int], times: np.ndarray, values: np.ndarray
) -> ModelProblem:
    """Return the problem of one model's measurement `rows`."""
    experiments, indices = read_experiments(scope, rows)
    reader = ObservableReader(scope, rows)
    measurements = Measurements(indices, reader.get_indices(), times, values, reader.read_overrides())
    targets = _find_targets(scope)
    parameters = tuple(replace(parameter, target=targets.get(parameter.id)) for parameter in table.parameters)
    fixed = table.fixed | {targets[id_]: value for id_, value in table.fixed.items() if id_ in targets}
    problem = Problem(scope.model, experiments, reader.observables, measurements, parameters, fixed)
    _check_rows(problem, scope.files.sheets["measurement"], rows)
    _check_outputs_are_set(problem, scope, rows)
    return ModelProblem(problem, rows, targets)


def _find_targets(scope: Scope) -> dict[str, str]:
    """Return the target state or constant of each parameter that has one."""
    owners: dict[str, str] = {}
    for id_, row in scope.parameters.items():
        target = scope.find_target(id_)
        if target is not None and owners.setdefault(target, id_) != id_:
            location = scope.files.sheets["parameter"].locate(row)
            raise InputError(f"{location}: {id_} and {owners[target]} are both {target} in the model. Keep one.")
    return {id_: target for target, id_ in owners.items()}


def _check_rows(problem: Problem, data: PetabTable, rows: list[int]) -> None:
    measured = problem.measurements
    starts = np.array([min(p.start for p in e.periods if p.start > -math.inf) for e in problem.experiments])
    _reject_rows(
        data, rows, measured.time < starts[measured.experiment], "time", "lies before the start of its experiment"
    )
    is_log = np.array([observable.transformation != "lin" for observable in problem.observables])
    invalid = is_log[measured.observable] & (measured.value <= 0)
    _reject_rows(data, rows, invalid, "measurement", "has no logarithm, and its observable is compared on a log scale")
    for index, observable in enumerate(problem.observables):
        if observable.noise.is_Symbol and observable.noise.name in observable.placeholders:
            mask, slot = measured.observable == index, observable.placeholders.index(observable.noise.name)
            mask[mask] = [isinstance(values[slot], float) and values[slot] <= 0 for values in measured.overrides[mask]]
            _reject_rows(data, rows, mask, "noiseParameters", "is the noise level, which must be positive")


def _check_outputs_are_set(problem: Problem, scope: Scope, rows: list[int]) -> None:
    """Raise InputError if an experiment does not set a condition-defined id that its observables read."""
    if not (outputs := scope.outputs.difference(scope.parameters)):
        return
    required = [outputs.intersection(list_symbols(o.formula) + list_symbols(o.noise)) for o in problem.observables]
    measured = problem.measurements
    for row, experiment, observable, time in zip(
        rows, measured.experiment, measured.observable, measured.time, strict=True
    ):
        periods = [period for period in problem.experiments[experiment].periods if period.start <= time]
        periods = periods[-1:] if periods[-1].resets_constants else periods
        if unset := required[observable].difference(*(period.changes for period in periods)):
            raise InputError(
                f"{scope.files.sheets['measurement'].locate(row)}: its observable needs {min(unset)}, which is not in "
                "the model and which its condition does not set. Give it a value there."
            )


def _check_parameters_are_used(files: PetabFiles, scopes: list[Scope]) -> None:
    """Raise InputError for an unreferenced parameter: its id is probably misspelt, and would have no effect."""
    sheet, data = files.sheets["parameter"], files.sheets["measurement"]
    unknown = {id_: row for id_, row in scopes[0].parameters.items() if not any(s.has_entity(id_) for s in scopes)}
    if not unknown:
        return
    observables = files.sheets["observable"]
    columns = [data["observableParameters"], data["noiseParameters"], *files.sheets["condition"].columns.values()]
    columns += [observables["observableFormula"], observables["noiseFormula"]]
    used = set(IDENTIFIER.findall(" ".join({cell for column in columns for cell in column})))
    for id_, row in unknown.items():
        if id_ not in used:
            candidates = [*(name for scope in scopes for name in scope.model.constants), *used]
            raise InputError(
                f"{sheet.locate(row)}: {format_cell(id_)} is not in the model, and no other table uses it. "
                f"{format_name_hint(id_, candidates)}"
            )
