"""Running a script that defines a PySB model."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from sbml_estimate.errors import InputError
from sbml_estimate.model.dependency_files import record_dependency
from sbml_estimate.model.sbml.xml import read_model_file


def run_script(path: Path) -> Any:
    """Return the `pysb.Model` that a script defines. The script is code, and runs as it would on import."""
    read_model_file(path)
    import pysb

    script = path.resolve()
    try:
        with _isolate_exporter(), _isolate_imports(script.parent), redirect_stdout(sys.stderr):
            namespace = runpy.run_path(str(script), run_name="pysb_script")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)]
        location = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"{location}: the script raised {type(error).__name__}: {error}. Correct it.") from error
    models = {name: value for name, value in namespace.items() if isinstance(value, pysb.Model)}
    if "model" not in models and len(models) != 1:
        description = f"several ({', '.join(models)})" if models else "none"
        raise InputError(f"{path} must define one PySB model, and defines {description}. Call the one to fit 'model'.")
    return models["model"] if "model" in models else models.popitem()[1]


@contextmanager
def _isolate_exporter() -> Iterator[None]:
    """Reset and later restore PySB's global `SelfExporter`, which may hold a model that the caller is building."""
    from pysb.core import SelfExporter

    defaults = {"do_export": True, "default_model": None, "target_globals": None, "target_module": None}
    saved = {name: getattr(SelfExporter, name) for name in defaults}
    try:
        for name, value in defaults.items():
            setattr(SelfExporter, name, value)
        yield
    finally:
        for name, value in saved.items():
            setattr(SelfExporter, name, value)


@contextmanager
def _isolate_imports(directory: Path) -> Iterator[None]:
    """Allow imports from `directory`, and unload them on exit, because some modules add rules at import time."""
    loaded = set(sys.modules)
    sys.path.insert(0, str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        for name in set(sys.modules) - loaded:
            file = getattr(sys.modules[name], "__file__", None)
            root = directory / name.partition(".")[0]
            if (
                file
                and root.name not in loaded
                and (Path(file) == root.with_suffix(".py") or root in Path(file).parents)
            ):
                record_dependency(Path(file))
                del sys.modules[name]
