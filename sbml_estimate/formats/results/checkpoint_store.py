"""The unfinished runs of a result directory: `checkpoints/KIND/` stores the request and completed task results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sbml_estimate.analysis.registry import ANALYSES
from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import translate_write_errors
from sbml_estimate.formats.json_file import build_corruption_error, format_json, read_json, read_value
from sbml_estimate.formats.output_files import remove_empty_directory, remove_recorded_files, write_directory
from sbml_estimate.problem.problem import Problem

_CHECKPOINTS = "checkpoints"
_REQUEST = "request.json"
_CHECKPOINT_LOG = "pieces.jsonl"
_PROBLEM = "problem.json"
_LOCK = "running.lock"

_problem_texts = WeakKeyDictionary[Problem, str]()


def format_problem(problem: Problem) -> str:
    """Return the JSON text of `problem`. It is cached, since both a fit's checkpoint and its result store it."""
    if problem not in _problem_texts:
        _problem_texts[problem] = format_json(problem, indent=None)
    return _problem_texts[problem]


@contextmanager
def lock_directory(directory: Path | None) -> Iterator[None]:
    """Lock `directory`, unless it is None. The operating system releases the lock if the process dies."""
    if directory is None:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(directory / _CHECKPOINTS / _LOCK, blocking=False, is_singleton=True)
    try:
        with translate_write_errors(directory):
            lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is locked by another run. Wait for it to end, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
        if not lock.is_locked:
            with suppress(PermissionError):  # On Windows, another run has just opened it.
                (directory / _CHECKPOINTS / _LOCK).unlink(missing_ok=True)
            remove_empty_directory(directory / _CHECKPOINTS)


def get_job_directory(directory: Path, kind: str) -> Path:
    """Return the checkpoint directory of the `kind` run."""
    return Path(directory) / _CHECKPOINTS / kind


def begin_job(directory: Path, kind: str, request: Mapping[str, Any], problem: Problem | None = None) -> Path:
    """Store `request` and `problem`, and return the checkpoint log's path. An identical request retains its log."""
    job_directory, text = get_job_directory(directory, kind), format_json(request)
    if not ((job_directory / _REQUEST).is_file() and (job_directory / _REQUEST).read_bytes() == text.encode()):
        end_job(directory, kind)
        problem_file = {_PROBLEM: format_problem(problem)} if problem else {}
        write_directory(job_directory, {_REQUEST: text, _CHECKPOINT_LOG: "", **problem_file})
    return job_directory / _CHECKPOINT_LOG


def end_job(directory: Path, kind: str) -> None:
    """Delete the checkpoint of the `kind` run."""
    job_directory = get_job_directory(directory, kind)
    remove_recorded_files(job_directory, [_REQUEST, _CHECKPOINT_LOG, _PROBLEM])
    remove_empty_directory(job_directory.parent)


def list_unfinished_jobs(directory: Path) -> list[str]:
    """Return the kinds of run that have a checkpoint in `directory`."""
    return [
        kind for kind in ("fit", *ANALYSES, "identify") if (get_job_directory(directory, kind) / _REQUEST).is_file()
    ]


def read_request(directory: Path, kind: str, keys: Iterable[str] = ()) -> dict[str, Any]:
    """Return the stored request of the `kind` run. Raise InputError if it lacks any of `keys`."""
    path = get_job_directory(directory, kind) / _REQUEST
    request = read_json(path)
    if not (isinstance(request, dict) and request.keys() >= set(keys)):
        raise build_corruption_error(path, ValueError("the request is incomplete"))
    return request


def read_job_problem(directory: Path, kind: str) -> Problem:
    """Return the stored problem of the `kind` run."""
    return read_value(get_job_directory(directory, kind) / _PROBLEM, Problem)


def has_task_results(directory: Path, kind: str) -> bool:
    """Return whether the checkpoint log of the `kind` run is non-empty."""
    log_path = get_job_directory(directory, kind) / _CHECKPOINT_LOG
    return log_path.is_file() and log_path.stat().st_size > 0
