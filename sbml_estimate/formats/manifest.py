"""The manifest of an output directory: the SHA-256 digests of each file that this program wrote there."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import remove_temporary_files, write_atomically

MANIFEST = ".sbml-estimate.json"

# Release 0.1.0 wrote no manifest, so its files are recognised by a signature: a set of keys of a JSON object, or a
# pattern for the first bytes. The first file of each group must be recognised for the others to count.
_Signature = set[str] | bytes
_LEGACY_RESULT: dict[str, _Signature] = {
    "result.json": {"format_version", "method", "estimates"},
    "problem.json": {"model", "observables", "measurements"},
    "arrays.npz": rb"PK",
    "estimates.csv": rb"parameter,estimate,standard_error,low_95,",
    "predictions.csv": rb"experiment,observable,time,measured,predicted,",
    "starts.csv": rb"objective,status,iterations,",
    "fitted.xml": rb"(?s).*<sbml",
    "fitted.cps": rb"(?s).*<COPASI",
    "fit.png": rb"\x89PNG",
    "report.html": rb'(?s).*<meta http-equiv="Content-Security-Policy"',
    "profiles.json": {"curves", "level", "notes"},
    "intervals.csv": rb"parameter,estimate,low,high,level\r?\n",
    "samples.json": {"names", "sampler", "rhat"},
    "samples.csv": rb"chain,draw,log_density,diverging,",
}
_LEGACY_CHECKPOINT: dict[str, _Signature] = {
    "request.json": {"seed"},
    "problem.json": {"model", "observables", "measurements"},
    "pieces.jsonl": rb'\n\{"key"|$',
}
_LEGACY_S_SYSTEM: dict[str, _Signature] = {
    "s_system.json": {"format_version", "variables", "fluxes"},
    "model.xml": rb"(?s).*<sbml",
    "model.py": rb"from pysb import Expression, Initial, Model,",
    "network.png": rb"\x89PNG",
    "report.html": _LEGACY_RESULT["report.html"],
    "equations.csv": rb"variable,equation,",
    "edges.csv": rb"regulator,target,sign,order,support",
    "alternatives.csv": rb"variable,equation,probability",
}
_PREFIX_BYTES = 4096


def compute_sha256(path: Path) -> str:
    """Return a file's SHA-256 digest, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(directory: Path) -> dict[str, list[str]]:
    """Return the accepted digests of each recorded file, by its POSIX path relative to `directory`."""
    path = directory / MANIFEST
    if not path.is_file():
        return _infer_legacy_manifest(directory)
    try:
        return {name: list(digests) for name, digests in json.loads(path.read_bytes())["files"].items()}
    except (OSError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). Delete it.") from error


def write_manifest(directory: Path, manifest: Mapping[str, list[str]]) -> None:
    """Replace the manifest of `directory`, or delete it if `manifest` is empty."""
    if manifest:
        write_atomically(directory / MANIFEST, json.dumps({"files": manifest}, indent=1) + "\n")
    else:
        (directory / MANIFEST).unlink(missing_ok=True)
    remove_temporary_files(directory / MANIFEST)


def _infer_legacy_manifest(directory: Path) -> dict[str, list[str]]:
    for signatures in (_LEGACY_RESULT, _LEGACY_CHECKPOINT, _LEGACY_S_SYSTEM):
        first_name, first_signature = next(iter(signatures.items()))
        if _has_signature(directory / first_name, first_signature):
            names = [name for name, signature in signatures.items() if _has_signature(directory / name, signature)]
            if "fitted.cps" in names:
                names += _list_task_data_files(directory)
            return {name: [compute_sha256(directory / name)] for name in names}
    return {}


def _list_task_data_files(directory: Path) -> list[str]:
    """Return the files in `fitted_data` that `fitted.cps` refers to."""
    task = (directory / "fitted.cps").read_text(encoding="utf-8", errors="replace")
    names = (f"fitted_data/{path.name}" for path in directory.glob("fitted_data/*") if path.is_file())
    return [name for name in names if f'"{name}"' in task]


def _has_signature(path: Path, signature: _Signature) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if isinstance(signature, bytes):
            return re.match(signature, file.read(_PREFIX_BYTES)) is not None
        try:
            return signature <= json.load(file).keys()
        except (AttributeError, ValueError, RecursionError):
            return False
