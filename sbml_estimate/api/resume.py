"""Resume the unfinished runs in a result directory."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sbml_estimate
from sbml_estimate.analysis.registry import load_analysis
from sbml_estimate.api.fit import resume_fit
from sbml_estimate.api.result import Result, load_result
from sbml_estimate.errors import InputError
from sbml_estimate.formats.results.checkpoint_store import list_unfinished_jobs, lock_directory, read_request
from sbml_estimate.formats.results.result_directory import RECORD, resolve_result_directory

if TYPE_CHECKING:
    from sbml_estimate.api.s_system import SSystem


def resume(
    folder: str | os.PathLike[str],
    *,
    workers: int | None = None,
    time_limit: float | None = None,
    client: Any = None,
    progress: bool = True,
) -> Result | SSystem:
    """Finish the interrupted fit or analyses in the directory `folder`, and return its result.

    For a directory of `identify`, the result is an S-system. Completed tasks are not repeated. `time_limit` includes
    earlier invocations; None retains the limit of the fit.
    """
    folder = resolve_result_directory(folder)
    kinds = list_unfinished_jobs(folder)
    if "identify" in kinds:
        from sbml_estimate.api.identify import resume_identify

        with lock_directory(folder):
            return resume_identify(folder, workers, time_limit, client, progress)
    if not (kinds or (folder / RECORD).is_file() or holds_s_system(folder)):
        raise InputError(f"There is no run to resume in {folder}. Give the --out directory of one, or start it again.")
    if not kinds and progress:
        print(f"Everything in {folder} has finished.", file=sys.stderr)
    if "fit" in kinds:
        # Any other run was of the fit that this one replaces.
        with lock_directory(folder):
            return resume_fit(folder, workers, time_limit, client, progress)
    for kind in kinds:
        request = read_request(folder, kind)
        load_analysis(kind).run(
            load_result(folder), **request, workers=workers, time_limit=time_limit, client=client, progress=progress
        )
    return sbml_estimate.load_s_system(folder) if holds_s_system(folder) else load_result(folder)


def holds_s_system(directory: Path) -> bool:
    """Return whether the result in `directory` is an S-system, and not a fit."""
    return (directory / "s_system.json").is_file() and not (directory / RECORD).is_file()
