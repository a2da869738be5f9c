"""The analyses that can be added to a saved result. This module imports only the standard library, for `--help`."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NamedTuple


class AnalysisEntry(NamedTuple):
    """What is known of an analysis without importing it.

    Attributes:
        module: The module whose `ANALYSIS` is an `api.analysis.Analysis`.
        command_module: The module with the command's `add_arguments` and `run_command`. It may be `module` itself.
        files: The files that the analysis writes in a result directory.
        description: The command's line in `--help`.
    """

    module: str
    command_module: str
    files: tuple[str, ...]
    description: str


ANALYSES = {
    "profile": AnalysisEntry(
        "sbml_estimate.api.profile",
        "sbml_estimate.cli.profile",
        ("profiles.json", "intervals.csv"),
        "Add profile-likelihood intervals to a result.",
    ),
    "sample": AnalysisEntry(
        "sbml_estimate.api.sample",
        "sbml_estimate.cli.sample",
        ("samples.json", "samples.csv"),
        "Add draws from the posterior to a result.",
    ),
}
"""By name, which is also that of the analysis's command and checkpoint directory."""


def load_analysis(name: str) -> Any:
    """Import and return the `Analysis` registered as `name`."""
    return import_module(ANALYSES[name].module).ANALYSIS


def list_analysis_files() -> list[str]:
    """Return the names of the files of all analyses."""
    return [name for entry in ANALYSES.values() for name in entry.files]
