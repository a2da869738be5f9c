"""The input files of a result, which it identifies by digest and never by an absolute path."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.manifest import compute_sha256
from sbml_estimate.formats.output_files import Digest, Inputs
from sbml_estimate.problem.problem import Problem

InputRecord = Mapping[str, str]
"""An entry of `provenance["inputs"]`, with the keys `path` and `sha256`."""


def shorten_path(path: str | PurePath) -> str:
    """Return `path` if it lies below the working directory as written, and otherwise only its file name."""
    windows_path = PureWindowsPath(path)  # This parses both separators, since a result may be from any system.
    return windows_path.name if windows_path.anchor or ".." in windows_path.parts else str(path)


def redact_paths(text: str, paths: Iterable[str | PurePath]) -> str:
    """Return `text` with each of `paths` replaced by its `shorten_path` form."""
    for path in sorted(map(str, paths), key=len, reverse=True):
        text = text.replace(path, shorten_path(path))
    return text


def redact_problem(problem: Problem, paths: Sequence[str | PurePath]) -> Problem:
    """Return `problem` with `redact_paths` applied to its notes."""
    return replace(problem, notes=tuple(redact_paths(note, paths) for note in problem.notes))


def redact_result(result: FitRecord) -> FitRecord:
    """Return `result` without the absolute input paths that format 1 stored."""
    records = result.provenance.get("inputs", ())
    paths = [record["path"] for record in records]
    if all(shorten_path(path) == path for path in paths):
        return result
    inputs = [{**record, "path": shorten_path(record["path"])} for record in records]
    provenance = {**result.provenance, "inputs": inputs}
    return replace(result, problem=redact_problem(result.problem, paths), provenance=provenance)


def describe_inputs(sources: Iterable[Path]) -> list[dict[str, str]]:
    """Return the shortened path and the digest of each input file."""
    return [{"path": shorten_path(path), "sha256": compute_sha256(path)} for path in sources if path.is_file()]


def locate_inputs(records: Iterable[InputRecord], candidates: Sequence[Path] = ()) -> Inputs:
    """Return the absolute path of each input that is unchanged at its recorded path or among `candidates`.

    Any other input is returned as its digest.
    """
    inputs: list[Path | Digest] = []
    for record in records:
        name = PurePosixPath(shorten_path(record["path"])).name
        paths = [*(path for path in candidates if path.name == name), Path(record["path"])]
        matches = (path.resolve() for path in paths if has_digest(path, record["sha256"]))
        inputs.append(next(matches, None) or Digest(record["sha256"]))
    return inputs


def has_digest(path: Path, digest: str) -> bool:
    """Return whether `path` is a readable regular file with this SHA-256 digest."""
    try:
        return path.is_file() and compute_sha256(path) == digest
    except OSError:
        return False
