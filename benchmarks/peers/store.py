"""Measurements kept in benchmarks/results, or in the directory that SBML_ESTIMATE_RESULTS names.

A file holds the hardware, the libraries' versions and one line for each result. Results from other hardware are never
reused, and are dropped when the first new one is kept.
"""

import fcntl
import json
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

RESULTS = Path(os.environ.get("SBML_ESTIMATE_RESULTS", Path(__file__).resolve().parents[1] / "results"))

Record = dict[str, Any]


def describe_hardware() -> str:
    """Return the processor with its microarchitecture, since virtual machines give several the same model name."""
    from llvmlite.binding import get_host_cpu_name

    details = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    processor = f"{match[1] if match else platform.machine()} ({get_host_cpu_name()})"
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"


def read_results(name: str) -> Record:
    """Return a file's `hardware`, `versions` and `results`, which are empty if there is no file."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else _create_document()


def load_result(name: str, key: str) -> Record | None:
    """Return a result that was measured on this hardware."""
    return _read_local_results(name)["results"].get(key)


def save_result(name: str, key: str, result: Record) -> Record:
    with _edit_results(name) as document:
        document["versions"] |= result.get("versions", {})
        document["results"][key] = {field: value for field, value in result.items() if field != "versions"}
    return result


def delete_results(name: str, keys: Iterable[str]) -> None:
    with _edit_results(name) as document:
        for key in keys:
            document["results"].pop(key, None)


def load_or_measure(name: str, measure: Callable[[], Record], key: str = "result") -> Record:
    """Return the stored result, which is measured first if there is none."""
    return load_result(name, key) or save_result(name, key, measure())


@contextmanager
def _edit_results(name: str) -> Iterator[Record]:
    """Several threads or processes may write one file concurrently."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    directory = os.open(RESULTS, os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        document = _read_local_results(name)
        yield document
        draft = RESULTS / f"{name}.tmp"
        draft.write_text(_format_document(document))
        draft.replace(RESULTS / f"{name}.json")
    finally:
        os.close(directory)


def _create_document() -> Record:
    return {"hardware": describe_hardware(), "versions": {}, "results": {}}


def _read_local_results(name: str) -> Record:
    document = read_results(name)
    return document if document["hardware"] == describe_hardware() else _create_document()


def _format_document(document: Record) -> str:
    lines = (f"{json.dumps(key)}: {json.dumps(result)}" for key, result in sorted(document["results"].items()))
    head = f'"hardware": {json.dumps(document["hardware"])},\n"versions": {json.dumps(document["versions"])}'
    return "{" + head + ',\n"results": {\n' + ",\n".join(lines) + "\n}}\n"
