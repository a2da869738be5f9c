"""Collect what the registered analyses add to a result's report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from sbml_estimate.analysis.registry import ANALYSES, load_analysis
from sbml_estimate.report.sections import PageContent

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord


def read_content(record: FitRecord, directory: Path | None) -> PageContent:
    """Return the page content of the analyses stored in `directory`. Only those with files there are imported."""
    content = PageContent()
    for name, entry in ANALYSES.items():
        if directory and any((directory / file_name).is_file() for file_name in entry.files):
            analysis = load_analysis(name)
            if (output := analysis.load(directory)) is not None:
                content = analysis.extend_content(content, record, output)
    return content
