"""Numba, as this project uses it: free of the GIL, and with a checksummed disk cache.

Numba's private classes are used here and in `numba_pipeline` alone. `tests/engine/test_jit.py` lists them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock as global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from sbml_estimate.deferred_imports import defer_import
from sbml_estimate.engine.compilation_progress import register_compilation_progress
from sbml_estimate.engine.numba_pipeline import EntryCompiler, EntryDispatcher, InnerDispatcher

register_compilation_progress()

Compiled = Any
"""A function that Numba compiles. Its arguments are typed by Numba, not by mypy."""

_INNER_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_source_digests: dict[str, str] = {}
_PIPELINE_SOURCE = Path(__file__).with_name("numba_pipeline.py").read_bytes()


def compute_source_digest(module_name: str) -> str:
    """Return a digest of a module with compiled code, and of the modules whose compiled code it has imported."""
    if module_name not in _source_digests:
        module = sys.modules[module_name]
        origins = {getattr(value, "__module__", None) for value in vars(module).values()}
        inherited = "".join(sorted(_source_digests[origin] for origin in origins if origin in _source_digests))
        source = Path(module.__file__ or "").read_bytes() if hasattr(module, "__file__") else b""  # Not in a notebook.
        _source_digests[module_name] = hashlib.sha256(_PIPELINE_SOURCE + source + inherited.encode()).hexdigest()
    return _source_digests[module_name]


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Numba would run code whose bytes have changed, or that a killed process has left under the key of other code."""

    def save(self, key: Any, data: Any) -> None:
        packed = self._dump(data)
        super().save(key, (self._compute_checksum(key, packed), packed))

    def load(self, key: Any) -> Any:
        checksum, packed = super().load(key) or (None, b"")
        if checksum != self._compute_checksum(key, packed):
            return None
        if b"NRT_" in packed:  # The code refers to Numba's memory runtime, which is compiled in every process.
            rtsys.initialize(cpu_target.target_context)
        return pickle.loads(packed)

    def _compute_checksum(self, key: Any, packed: bytes) -> bytes:
        return hashlib.sha256(repr((self._source_stamp, self._version, key)).encode() + packed).digest()


class _SourceAwareCache(FunctionCache):
    """Numba's own cache misses changes in the functions that a function calls, and raises on a damaged file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self._cache_path, self._impl.filename_base, compute_source_digest(function.__module__)
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import and register all its implementations, which only compilation needs.
        try:
            result = self._load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            result = None
            with contextlib.suppress(OSError):
                self.flush()
        if result is None:
            with defer_import("scipy.linalg"):  # Of which Numba's implementations need only the BLAS module.
                context.refresh()
        return result

    def has_overload(self, signature: Any, context: Any) -> bool:
        with contextlib.suppress(Exception):
            return self._index_key(signature, context.codegen()) in self._cache_file._load_index()
        return False

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*arguments)


def _attach_cache(compiled: Any, function: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError):  # No directory is writable.
        compiled._cache = _SourceAwareCache(function)
    return compiled


def jit(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls. It runs without the GIL, and divides by zero as NumPy does."""
    return _attach_cache(numba.njit(nogil=True, error_model="numpy")(function), function)


def jit_entry(function: Callable[..., Any]) -> Compiled:
    """Like `jit`, for a function that only Python calls, and that allocates nothing. It compiles and loads faster."""
    return _attach_cache(EntryDispatcher(function, {"nogil": True, "error_model": "numpy", "_nrt": False}), function)


def jit_inner(function: Callable[..., Any]) -> Compiled:
    """Compile a function that only compiled code calls, and that allocates nothing."""
    compute_source_digest(function.__module__)
    return InnerDispatcher(function, _INNER_OPTIONS)


@functools.cache
def _create_c_function(function: Compiled, *records: Any) -> Any:
    arguments = tuple(getattr(kind, "_numba_type_", kind) for kind in records)
    compiled = CFunc(function.py_func, (arguments, numba.int64), {}, dict(_INNER_OPTIONS), EntryCompiler)
    return _attach_cache(compiled, function.py_func)


def is_missing_from_cache(function: Compiled, *records: Any) -> bool:
    """Return whether `get_function_address` would compile `function`, and has a disk cache to write it to."""
    with global_compiler_lock:
        compiled = _create_c_function(function, *records)
        if compiled.address or not isinstance(compiled._cache, _SourceAwareCache):
            return False
        return not compiled._cache.has_overload(compiled._sig, function.targetctx)


@functools.cache  # Each workspace needs several addresses, and the lock is slow.
def get_function_address(function: Compiled, *records: Any) -> int:
    """Return a C pointer to a `jit_inner` function that takes the given Struct classes or Numba types and returns
    an integer.

    A call through the pointer keeps the callee out of its caller's compile.
    """
    with global_compiler_lock:  # Two threads must not each compile a copy, of which only one is kept alive.
        compiled = _create_c_function(function, *records)
        if not compiled.address:
            compiled.compile()
        return int(compiled.address)
