"""The per-user cache of results that are slow to compute."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_MAX_CACHED_FILES = 2_000


def get_cache_directory() -> Path:
    """Return the cache directory of compiled models and generated networks."""
    return Path(os.environ.get("SBML_ESTIMATE_CACHE") or platformdirs.user_cache_dir("sbml_estimate"))


def load_cached(key: object, suffix: str, compute: Callable[[], bytes]) -> bytes:
    """Return the content cached under `repr(key)`, or else compute and cache it.

    A cache file is valid only if it ends in the digest of its own name and content.
    """
    name = hashlib.sha256(repr(key).encode()).hexdigest() + suffix
    path = get_cache_directory() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[-32:] == hashlib.sha256(name.encode() + stored[:-32]).digest():
            return stored[:-32]
    content = compute()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=suffix, delete=False) as file:
            file.write(content + hashlib.sha256(name.encode() + content).digest())
        os.replace(file.name, path)
        if name.startswith("00"):  # Once in 256 writes, since listing the directory costs more than a small compile.
            for stale_path in sorted(path.parent.glob(f"*{suffix}"), key=os.path.getmtime)[:-_MAX_CACHED_FILES]:
                stale_path.unlink()
    return content
