"""COMBINE archives: bounded extraction, and the choice of a model or problem from the manifest."""

from __future__ import annotations

import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.model.sbml.xml import read_model_file
from sbml_estimate.text_formatting import format_list

_SBML_FORMAT = re.compile(r"[/.:]sbml(\b|_)", re.IGNORECASE)
_SBML_SUFFIXES = (".xml", ".gz", ".txt", "")
_MODEL_SUFFIXES = (".sbml", ".cps", ".bngl", ".net", ".ant")
_EXTRACTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class _Entry(NamedTuple):
    path: Path
    format: str
    is_master: bool


@contextmanager
def extract_model(archive: Path) -> Iterator[Path]:
    """Yield the temporary path of the master model of `archive`, or of its only model. Scripts are never chosen."""
    with _extract_entries(archive) as entries:
        yield _select_entry(archive, entries, _is_model, "model", "SBML, COPASI, BNGL or Antimony model")


@contextmanager
def extract_problem(archive: Path) -> Iterator[Path]:
    """Yield the temporary path of the master PEtab problem or COPASI task of `archive`, or of its only one."""
    with _extract_entries(archive) as entries:
        description = "PEtab problem or COPASI task. To fit its model, give data too"
        yield _select_entry(archive, entries, _is_problem, "problem", description)


def contains_problem(archive: Path) -> bool:
    """Return whether `archive` has a PEtab problem or a COPASI task."""
    with _extract_entries(archive) as entries:
        return any(map(_is_problem, entries))


def _is_model(entry: _Entry) -> bool:
    # The suffix selects the reader, so a script must not pass for SBML by its declared format.
    suffix = entry.path.suffix.lower()
    return suffix in _MODEL_SUFFIXES or (suffix in _SBML_SUFFIXES and bool(_SBML_FORMAT.search(entry.format)))


def _is_problem(entry: _Entry) -> bool:
    suffix = entry.path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return b"format_version" in read_model_file(entry.path)
    return suffix == ".cps" and b'name="FitItem"' in read_model_file(entry.path)


def _select_entry(
    archive: Path, entries: list[_Entry], accepts: Callable[[_Entry], bool], kind: str, description: str
) -> Path:
    candidates = list(filter(accepts, entries))
    paths = list(dict.fromkeys(entry.path for entry in [e for e in candidates if e.is_master] or candidates))
    if not paths:
        raise InputError(f"{archive}: its manifest lists no {description}.")
    if len(paths) > 1:
        names = format_list(path.name for path in paths)
        raise InputError(
            f"{archive} has several {kind}s: {names}. Mark exactly one as master, or unzip the archive and give one."
        )
    return paths[0]


@contextmanager
def _extract_entries(archive: Path) -> Iterator[list[_Entry]]:
    """Yield the manifest's entries in a temporary directory. Error messages name `archive` in its place."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        try:
            _extract_members(archive, directory)
            yield _read_manifest(archive, directory)
        except InputError as error:
            error.args = (str(error).replace(str(directory), str(archive)),)
            raise


def _extract_members(archive: Path, directory: Path) -> None:
    """Extract `archive` with `zipfile`, which creates no links and never reads past a member's declared size."""
    try:
        with zipfile.ZipFile(archive) as file:
            members = file.infolist()
            if len(members) > limits.MAX_ARCHIVE_FILES:
                raise InputError(f"{archive} has over {limits.MAX_ARCHIVE_FILES:,} files, the limit. Unzip it.")
            if sum(member.file_size for member in members) > limits.MAX_ARCHIVE_BYTES:
                raise InputError(f"{archive} expands to over {limits.MAX_ARCHIVE_BYTES:,} bytes, the limit. Unzip it.")
            for member in members:
                _resolve_member(archive, directory, member.filename)
            file.extractall(directory)
    except InputError:
        raise
    except _EXTRACTION_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{archive} cannot be read as a COMBINE archive: {reason}. Check the file.") from None


def _resolve_member(archive: Path, directory: Path, name: str) -> Path:
    """Return the path of the member `name` in `directory`. A leading slash denotes the root of the archive."""
    relative = PurePosixPath(name.replace("\\", "/").lstrip("/"))
    if ".." in relative.parts or not (directory / relative).is_relative_to(directory):
        raise InputError(f"{archive}: the path '{name:.200}' points outside of the archive. Create the archive again.")
    return directory / relative


def _read_manifest(archive: Path, directory: Path) -> list[_Entry]:
    try:
        import libcombine
    except ImportError as error:
        message = f"{archive} needs libCombine. Install it with pip install 'sbml-estimate[combine]'."
        raise InputError(message) from error
    if not (directory / "manifest.xml").is_file():
        raise InputError(f"{archive} has no manifest.xml, so it is not a COMBINE archive. Unzip it, and give a file.")
    try:
        # libCombine returns the entries before a syntax error, and rejects a byte order mark.
        root = ElementTree.fromstring(read_model_file(directory / "manifest.xml").lstrip())
        manifest = libcombine.readOMEXFromString(ElementTree.tostring(root, "unicode"))
    except (ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"{archive}: manifest.xml is not valid XML: {error}. Create the archive again.") from None
    contents = [manifest.getContent(index) for index in range(manifest.getNumContents())]
    if not contents:
        raise InputError(f"{archive}: manifest.xml is invalid or empty. Create the archive again.")
    return [
        _Entry(_resolve_member(archive, directory, entry.getLocation()), entry.getFormat(), entry.getMaster())
        for entry in contents
    ]
