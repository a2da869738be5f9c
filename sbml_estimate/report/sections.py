"""The sections that estimators and analyses add to the report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sbml_estimate.estimation.runtime.registry import load_estimator

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from sbml_estimate.analysis.identifiability.summary import Summary
    from sbml_estimate.fitting.result import FitRecord

__all__ = ["Section"]


@dataclass(frozen=True, eq=False)
class Section:
    """A titled part of the report. All text is escaped, so it may contain users' names.

    Attributes:
        text: The paragraph under the title.
        figure: A Matplotlib figure, or the bytes of a PNG image.
        table: Columns by header. A cell is text, a number, or a `(low, high)` interval.
        warnings: Sentences for the verdict at the top of the page.
    """

    title: str
    text: str = ""
    figure: Figure | bytes | None = None
    table: Mapping[str, Iterable[Any]] | pd.DataFrame | None = None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class PageContent:
    """What the analyses of a result add to its report.

    Attributes:
        sections: They follow the estimator's sections, and replace those with the same title.
        summary: Replaces the result's summary, if an analysis has revised it.
        interval_source: The method behind the summary's intervals, for the caption of the estimates.
    """

    sections: Sequence[Section] = ()
    summary: Summary | None = None
    interval_source: str = "a quick approximation"


def get_estimator_sections(method: str, result: FitRecord) -> Iterable[Section]:
    """Return the sections that the estimator `method` builds for `result`. Loading it may raise `InputError`."""
    estimator = load_estimator(method)
    return estimator.report_sections(result) if hasattr(estimator, "report_sections") else ()
