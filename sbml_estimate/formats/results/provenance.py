"""The provenance record of a result: inputs, settings, library versions and platform."""

from __future__ import annotations

import platform
import sys
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from sbml_estimate.estimation.runtime.registry import get_method_package
from sbml_estimate.estimation.runtime.settings import RunSettings

_LIBRARIES = ("sbml-estimate", "libroadrunner", "python-libsbml", "symengine", "llvmlite", "numba", "numpy", "scipy")
_OPTIONAL_LIBRARIES = ("pysb", "petab", "python-copasi", "pandas", "scikit-learn", "pymc", "distributed")


def build_provenance(inputs: list[dict[str, str]], method: str, settings: RunSettings) -> dict[str, Any]:
    """Return `Result.provenance` for a fit that ends now."""
    modules = {"python-copasi": "COPASI", "scikit-learn": "sklearn"}
    imported = [name for name in _OPTIONAL_LIBRARIES if modules.get(name, name) in sys.modules]
    return {
        "inputs": inputs,
        "settings": {
            "engine": settings.engine,
            "time_limit": None if settings.time_limit is None else settings.timeout_seconds,
            "workers": settings.thread_count if settings.client is None else "dask",
        },
        "method_package": get_method_package(method),
        "versions": {"python": platform.python_version()}
        | {name: _get_version(name) for name in (*_LIBRARIES, *imported)},
        "platform": f"{platform.system()} {platform.machine()}",
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _get_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # Conda installs some libraries without Python's metadata.
        return "unknown"
