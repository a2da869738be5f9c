"""The further files that a model file loads, such as submodels and imported modules. They are inputs too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_collected_paths: ContextVar[list[Path]] = ContextVar("collected_paths")


@contextmanager
def collect_dependencies() -> Iterator[list[Path]]:
    """Yield a list that, after the block, has the recorded files that still exist, as absolute paths."""
    paths: list[Path] = []
    token = _collected_paths.set(paths)
    try:
        yield paths
    finally:
        _collected_paths.reset(token)
        paths[:] = [path for path in dict.fromkeys(paths) if path.is_file()]


def record_dependency(path: Path) -> None:
    """Add `path` to the list of the enclosing `collect_dependencies` block, if there is one."""
    _collected_paths.get([]).append(path.resolve())
