"""Atomic file writes: a crash or a full disk leaves either the old content or the new."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sbml_estimate.errors import InputError

_INVALID_PATH_ERRNOS = {
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.EEXIST, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR),
    *([errno.EINVAL] if os.name == "nt" else []),  # A name with a reserved character, such as `?`.
}


def as_path(path: object) -> Path:
    """Return `path` as a `Path`, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file or directory path, got {type(path).__name__}.")
    return Path(os.path.expanduser(path))


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` from an unwritable `path` to `InputError`. Disk errors propagate."""
    try:
        yield
    except OSError as error:
        if error.errno in _INVALID_PATH_ERRNOS:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
        raise


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path = as_path(path)
    with translate_write_errors(path):
        if path.is_char_device() or path.is_fifo():
            yield path
            return
        # Writing through a link should change its target, not replace the link.
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
        try:
            yield temporary
            sync_file(temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write `content` to `path`, as UTF-8 if it is text, creating parent directories."""
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of processes that were killed while they wrote `path`."""
    for temporary in path.parent.glob(f".{path.stem}.*.partial{path.suffix}"):
        temporary.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush `path` to disk. Some file systems report a full disk only at this point."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
