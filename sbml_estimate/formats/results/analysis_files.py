"""The profiles and posterior draws in a result directory, as JSON and CSV."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np

from sbml_estimate.analysis.profile.profiles import Profiles
from sbml_estimate.analysis.registry import ANALYSES, list_analysis_files
from sbml_estimate.analysis.sampling.posterior import Posterior
from sbml_estimate.formats.csv_text import format_csv
from sbml_estimate.formats.json_file import build_corruption_error, format_json, read_json, read_value
from sbml_estimate.formats.manifest import read_manifest
from sbml_estimate.formats.output_files import write_directory

PROFILES, INTERVALS = ANALYSES["profile"].files
SAMPLE_METADATA, SAMPLES = ANALYSES["sample"].files
_DRAW_COLUMNS = ("chain", "draw", "log_density", "diverging")


def copy_analysis_files(directory: Path, target: Path) -> None:
    """Copy the recorded files of all analyses from `directory` to `target`."""
    files = {name: (directory / name).read_bytes() for name in list_analysis_files() if is_recorded(directory, name)}
    write_directory(target, files, is_update=True)


def write_profiles(profiles: Profiles, directory: Path) -> None:
    """Write the profile curves as JSON, and the intervals as CSV."""
    rows = [(name, curve.estimate, curve.low, curve.high, profiles.level) for name, curve in profiles.curves.items()]
    table = format_csv(["parameter", "estimate", "low", "high", "level"], rows)
    write_directory(directory, {PROFILES: format_json(profiles), INTERVALS: table}, is_update=True)


def read_profiles(directory: Path) -> Profiles | None:
    """Return the profiles stored in `directory`, or None."""
    return read_value(directory / PROFILES, Profiles) if is_recorded(directory, PROFILES) else None


def write_posterior(posterior: Posterior, directory: Path) -> None:
    """Write the draws as CSV with a column per parameter, and the diagnostics as JSON."""
    rows = (
        (*index, float(posterior.densities[index]), int(posterior.diverging[index]), *posterior.draws[index].tolist())
        for index in np.ndindex(posterior.densities.shape)
    )
    files = {SAMPLE_METADATA: format_json(posterior), SAMPLES: format_csv([*_DRAW_COLUMNS, *posterior.names], rows)}
    write_directory(directory, files, is_update=True, obsolete=[SAMPLE_METADATA])


def read_posterior(directory: Path) -> Posterior | None:
    """Return the posterior stored in `directory`, or None."""
    if not is_recorded(directory, SAMPLE_METADATA):
        return None
    metadata = read_json(directory / SAMPLE_METADATA)
    try:
        with (directory / SAMPLES).open(encoding="utf-8", newline="") as file:
            next(csv.reader(file))
            table = np.loadtxt(file, delimiter=",", ndmin=2)
        table = table.reshape(int(table[-1, 0]) + 1, -1, len(_DRAW_COLUMNS) + len(metadata["names"]))
        arrays = {"densities": table[..., 2], "diverging": table[..., 3] != 0, "draws": table[..., 4:]}
        return Posterior.from_parts(metadata, arrays)
    except (OSError, StopIteration, LookupError, TypeError, ValueError) as error:
        raise build_corruption_error(directory / SAMPLES, error) from error


def is_recorded(directory: Path, name: str) -> bool:
    """Return whether the file `name` exists in `directory` and its manifest lists it."""
    return (directory / name).is_file() and name in read_manifest(directory)
