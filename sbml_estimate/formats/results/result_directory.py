"""The self-contained result directory. `docs/result-format.md` describes it."""

from __future__ import annotations

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sbml_estimate.analysis.registry import ANALYSES, list_analysis_files
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import DECODE_ERRORS, from_json_data, get_external_values, to_json_data
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.json_file import build_corruption_error, format_json, read_json, read_value
from sbml_estimate.formats.manifest import read_manifest
from sbml_estimate.formats.output_files import OVERWRITE_HINT, Inputs, check_directory, write_directory
from sbml_estimate.formats.results.checkpoint_store import format_problem, list_unfinished_jobs
from sbml_estimate.formats.results.input_paths import redact_result
from sbml_estimate.formats.results.result_tables import format_estimates, format_measurements, format_starts
from sbml_estimate.problem.problem import Problem

FORMAT_VERSION = 2

RECORD = "result.json"
FITTED_SBML = "fitted.xml"
FITTED_COPASI = "fitted.cps"
REPORT = "report.html"
FIT_PLOT = "fit.png"
FAILURE_REPORT = "failed-fit/report.html"
_PROBLEM = "problem.json"
_ARRAYS = "arrays.npz"
_TABLES = {"estimates.csv": format_estimates, "predictions.csv": format_measurements, "starts.csv": format_starts}
REQUIRED_FILES = (RECORD, _PROBLEM, _ARRAYS)
_FILES = (*REQUIRED_FILES, *_TABLES, FITTED_SBML, FIT_PLOT, REPORT)

_METHOD_PREFIX = "method."


def check_result_directory(directory: Path, overwrite: bool, inputs: Inputs = ()) -> None:
    """Raise `InputError` if the overwrite rule forbids saving a new result of `inputs` in `directory`."""
    paths = [source for source in inputs if isinstance(source, Path)]
    names = list(_FILES)
    if any(path.suffix.lower() == ".cps" for path in paths[:1]):
        names += [FITTED_COPASI, *(f"fitted_data/{path.name}" for path in paths[1:])]
    check_directory(directory, dict.fromkeys(names), True, inputs)
    if not overwrite:
        if "fit" in list_unfinished_jobs(directory):
            resume_hint = f"Run `sbml-estimate resume {directory}`."
            raise InputError(f"{directory} holds an unfinished fit. {resume_hint} {OVERWRITE_HINT}")
        if (directory / RECORD).exists():
            raise InputError(f"{directory} already holds a result. {OVERWRITE_HINT}")
        check_directory(directory, dict.fromkeys(names))


def check_analysis_files(directory: Path, kind: str) -> None:
    """Raise `InputError` if the overwrite rule forbids adding the analysis `kind` to a result."""
    check_directory(directory, dict.fromkeys([*ANALYSES[kind].files, FIT_PLOT, REPORT]), is_update=True)


def contains_result(directory: Path, result: FitRecord) -> bool:
    """Return whether `directory` stores `result`, in any format version."""
    try:
        record = read_json(directory / RECORD)
        identity = {
            "method": result.method,
            "seed": result.seed,
            "estimates": result.estimates,
            "seconds": result.seconds,
        }
        return all(record[key] == value for key, value in identity.items())
    except (InputError, LookupError, TypeError):
        return False


def write_result(result: FitRecord, directory: Path, inputs: Inputs = (), is_copasi_task: bool = False) -> None:
    """Write all that `read_result` needs, and the tables, and delete the other files of an earlier result."""
    result, arrays = redact_result(result), io.BytesIO()
    np.savez(arrays, **_collect_arrays(result))
    files: dict[str, str | bytes | None] = {
        RECORD: _format_record(result),
        _PROBLEM: format_problem(result.problem),
        _ARRAYS: arrays.getvalue(),
        **{name: table(result) for name, table in _TABLES.items()},
        **dict.fromkeys([FITTED_SBML, FIT_PLOT, REPORT, *([FITTED_COPASI] if is_copasi_task else [])]),
    }
    task_data = [name for name in read_manifest(directory) if Path(name).parent == Path("fitted_data")]
    obsolete = [RECORD, *list_analysis_files(), FITTED_COPASI, *task_data, FAILURE_REPORT]
    write_directory(directory, files, True, inputs, obsolete=obsolete)


def resolve_result_directory(location: str | os.PathLike[str]) -> Path:
    """Return the result directory for `location`, which is that directory or its `result.json`."""
    path = as_path(location)
    return path.parent if path.name == RECORD else path


def read_result(location: str | os.PathLike[str]) -> tuple[FitRecord, Path]:
    """Return the result stored at `location`, and its directory."""
    directory = resolve_result_directory(location)
    if not (directory / RECORD).is_file():
        if "fit" in list_unfinished_jobs(directory):
            raise InputError(f"The fit in {directory} is unfinished. Run `sbml-estimate resume {directory}`.")
        raise InputError(f"There is no {RECORD} in {directory}. Give a directory that `fit --out` wrote.")
    record = read_json(directory / RECORD)
    try:
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{directory} is in format {record['format_version']}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade sbml-estimate."
            )
        problem = read_value(directory / _PROBLEM, Problem)
        estimates = {parameter.id: record["estimates"][parameter.id] for parameter in problem.parameters}
        data = record | {"problem": problem, "estimates": estimates} | _read_arrays(directory / _ARRAYS)
        return from_json_data(data, FitRecord), directory
    except InputError:
        raise
    except DECODE_ERRORS as error:
        raise build_corruption_error(directory / RECORD, error) from error


def _format_record(result: FitRecord) -> str:
    return format_json({"format_version": FORMAT_VERSION} | to_json_data(result))


def _collect_arrays(result: FitRecord) -> dict[str, Any]:
    candidates = result.candidates
    return {
        **{key: value for key, value in get_external_values(result).items() if isinstance(value, np.ndarray)},
        "x": np.array([candidate.x for candidate in candidates], float),
        "value": np.array([candidate.value for candidate in candidates], float),
        "status": np.array([candidate.status.encode() for candidate in candidates], bytes),
        "iterations": np.array([candidate.iterations for candidate in candidates], np.int64),
        **{_METHOD_PREFIX + name: array for name, array in result.arrays.items()},
    }


def _read_arrays(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        statuses = [status.decode() for status in arrays["status"]]
        columns = (arrays["x"], arrays["value"].tolist(), statuses, arrays["iterations"].tolist())
        return {
            **arrays,
            "candidates": tuple(map(Candidate, *columns)),
            "arrays": {
                name.removeprefix(_METHOD_PREFIX): arrays[name] for name in arrays if name.startswith(_METHOD_PREFIX)
            },
        }
    except (OSError, EOFError, LookupError, ValueError, zipfile.BadZipFile) as error:
        raise build_corruption_error(path, error) from error
