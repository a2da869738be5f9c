"""The overwrite rule, through which every output file is written.

- An input is never replaced or deleted.
- A file that already has the new content needs no permission.
- A file that the user names is replaced only with `overwrite`.
- In an output directory, only files in its manifest are replaced or deleted. That needs `overwrite` too, unless a
  result updates its own files and they are unmodified.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NewType, TypeAlias

from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import (
    as_path,
    remove_temporary_files,
    replace_atomically,
    sync_file,
    translate_write_errors,
    write_atomically,
)
from sbml_estimate.formats.manifest import compute_sha256, read_manifest, write_manifest

Digest = NewType("Digest", str)
Inputs: TypeAlias = Sequence[Path | Digest]
"""Input files, each given by its path or, if that is unknown, by the SHA-256 of its content."""

OVERWRITE_HINT = "Choose another path, or replace it with --overwrite (overwrite=True in Python)."
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".png", ".jpg", ".jpeg", ".gz", ".zip", ".omex")


def write_file(
    path: str | os.PathLike[str], content: str | bytes, overwrite: bool = False, inputs: Inputs = ()
) -> None:
    """Write a file that the user named, as UTF-8 if `content` is text."""
    path, data = as_path(path), _encode_content(content)
    check_file(path, overwrite, inputs, data)
    if isinstance(content, str) and path.suffix.lower() in _BINARY_SUFFIXES:
        raise InputError(
            f"{path}: this output is text, which cannot be written as {path.suffix}. Use .csv for a table, .html for "
            "a report or .xml for SBML."
        )
    write_atomically(path, data)


def check_file(path: Path, overwrite: bool, inputs: Inputs = (), content: bytes | None = None) -> None:
    """Raise `InputError` if `write_file` would refuse. A `content` of None is not known yet."""
    if _would_replace(path, content, inputs) and not overwrite:
        raise InputError(f"{path} already exists. {OVERWRITE_HINT}")


def check_directory(
    directory: Path,
    files: Mapping[str, bytes | None],
    overwrite: bool = False,
    inputs: Inputs = (),
    is_update: bool = False,
) -> None:
    """Raise `InputError` if `write_directory` would refuse. A content of None is not known yet."""
    with translate_write_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is a file, and the output is a directory. Choose another path.")
    replaced = [name for name, content in files.items() if _would_replace(directory / name, content, inputs)]
    manifest = read_manifest(directory)
    if unrecorded := [name for name in replaced if name not in manifest]:
        raise InputError(
            f"{directory} already holds {unrecorded[0]}, which sbml-estimate has not recorded as its own output and "
            "never replaces. Move that file, or use another output directory."
        )
    for name in () if overwrite else replaced:
        if not is_update:
            raise InputError(f"{directory / name} already exists. {OVERWRITE_HINT}")
        if compute_sha256(directory / name) not in manifest[name]:
            raise InputError(f"{directory / name} was modified after sbml-estimate wrote it. Move or delete it first.")


def write_directory(
    directory: str | os.PathLike[str],
    files: Mapping[str, str | bytes | None],
    overwrite: bool = False,
    inputs: Inputs = (),
    is_update: bool = False,
    obsolete: Collection[str] = (),
) -> None:
    """Write files into an output directory, and record them in its manifest.

    Nothing is replaced until all new content is on the disk. The first of `files` is renamed last, so a reader that
    requires it never sees a mixture of two outputs if it is also in `obsolete`.

    Args:
        files: The content by relative POSIX path. None deletes a file that the caller will write later.
        is_update: The files belong to the result that the directory holds.
        obsolete: Files to delete if they are recorded, unmodified and not inputs. Others only leave the manifest.
    """
    directory = as_path(directory)
    contents = {name: None if content is None else _encode_content(content) for name, content in files.items()}
    check_directory(directory, contents, overwrite, inputs, is_update)
    manifest = read_manifest(directory)
    digests = {name: compute_sha256(directory / name) for name in (*files, *obsolete) if (directory / name).is_file()}
    unmodified = {name for name, digest in digests.items() if digest in manifest.get(name, ())}
    deleted = [name for name in obsolete if name in unmodified and not _is_input(directory / name, inputs)]
    deleted += [name for name, content in contents.items() if content is None and name in digests]
    written: dict[str, list[str]] = {}
    with ExitStack() as renames:
        for name, content in contents.items():
            if content is not None:
                temporary = renames.enter_context(replace_atomically(directory / name))
                temporary.write_bytes(content)
                sync_file(temporary)
                # An unrecorded file with identical content is not added to the manifest.
                if name in manifest or name not in digests:
                    written[name] = [hashlib.sha256(content).hexdigest()]
        # The manifest accepts both versions of each file during the renames, in case the process is killed.
        write_manifest(directory, manifest | {name: [*manifest.get(name, ()), *new] for name, new in written.items()})
        for name in deleted:
            (directory / name).unlink(missing_ok=True)
    retained = {name: manifest[name] for name in manifest if name not in obsolete and (directory / name).exists()}
    write_manifest(directory, retained | written)
    _remove_residue(directory, {*files, *deleted})


def remove_recorded_files(directory: Path, names: Sequence[str]) -> None:
    """Delete those of `names` that the manifest records, modified or not, and then the directory if it is empty."""
    manifest = read_manifest(directory)
    if recorded := [name for name in names if manifest.pop(name, None) is not None]:
        for name in recorded:
            (directory / name).unlink(missing_ok=True)
        write_manifest(directory, manifest)
        _remove_residue(directory, recorded)
    remove_empty_directory(directory)


def remove_empty_directory(directory: Path) -> None:
    """Delete `directory` if it exists and is empty."""
    with suppress(OSError):
        directory.rmdir()


def _remove_residue(directory: Path, names: Iterable[str]) -> None:
    """Delete the temporary files of killed processes, and the subdirectories that are now empty."""
    for path in (directory / name for name in names):
        remove_temporary_files(path)
        if path.parent != directory:
            remove_empty_directory(path.parent)


def _would_replace(path: Path, content: bytes | None, inputs: Inputs) -> bool:
    """Return whether writing `content` would change an existing file. Raise `InputError` if that file is an input."""
    with translate_write_errors(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a directory. Choose another path.")
        if not path.is_file():
            return False
        if content is not None and path.stat().st_size == len(content) and path.read_bytes() == content:
            return False
        if _is_input(path, inputs):
            raise InputError(f"The output would replace its own input, {path}. Choose another path.")
        _check_replaceable(path)
    return True


def _check_replaceable(path: Path) -> None:
    """Windows cannot replace a file that is read-only or open elsewhere, such as a table in Excel."""
    if os.name == "nt":
        try:
            path.open("rb+").close()
        except PermissionError:
            raise InputError(
                f"Cannot replace {path}: it is open in another program, or read-only. Close it, or choose another path."
            ) from None


def _is_input(path: Path, inputs: Inputs) -> bool:
    if any(isinstance(source, Path) and source.exists() and path.samefile(source) for source in inputs):
        return True
    digests = [source for source in inputs if isinstance(source, str)]
    return bool(digests) and compute_sha256(path) in digests


def _encode_content(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
