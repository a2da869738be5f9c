"""HTML for `_repr_html_`: script-free fragments that take their fonts and colours from the notebook."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sbml_estimate.report.estimate_plots import MAX_ESTIMATES, sort_by_identifiability
from sbml_estimate.report.fit_plots import build_fit_plot
from sbml_estimate.report.page import format_fit_caption
from sbml_estimate.report.result_text import build_optima_rows, build_tie_rows, format_scores, format_title, split_notes
from sbml_estimate.report.sections import Section
from sbml_estimate.report.templating import load_templates, render_section

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.report.problem_tables import TextTable

MAX_DISPLAY_ROWS = 200


def render_display(
    headline: str, findings: Iterable[str] = (), sections: Iterable[Section] = (), notes: Iterable[str] = ()
) -> str:
    """Return a fragment with the arguments in their order. All text is escaped."""
    markup = [render_section(section, MAX_DISPLAY_ROWS) for section in sections]
    template = load_templates().get_template("notebook.html")
    return template.render(headline=headline, findings=list(findings), sections=markup, notes=list(notes))


def build_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Return `rows` as the columns of a `Section`, which are none if there is no row."""
    return dict(zip(headers, zip(*rows, strict=True), strict=False))


def render_tables(headline: str, findings: Iterable[str], tables: Mapping[str, TextTable]) -> str:
    """Return a fragment with a titled section for each of `tables` that has rows."""
    sections = (Section(title, table=build_table(*table)) for title, table in tables.items() if table.rows)
    return render_display(headline, findings, sections)


def render_result(result: FitRecord) -> str:
    """Return the findings, the plot of the fit, the estimates and the notes."""
    summary, names = result.summary, list(result.estimates)
    if len(names) > MAX_ESTIMATES:
        names = sort_by_identifiability(summary, result.estimates)
    rows: list[tuple[Any, ...]] = []
    for name in names:
        assessment = summary.parameters[name]
        interval = assessment.low, assessment.high
        rows.append((name, result.estimates[name], assessment.standard_error, interval, assessment.text))
    rows += [(name, value, "", "", remark) for name, value, remark in build_tie_rows(result)]
    rows += [(name, "", "", "", "no effect on the data") for name in result.without_effect]
    table = build_table(("Parameter", "Estimate", "Std. error", "Approximate 95% interval", "Identifiability"), rows)
    sections = [
        Section(format_title(result), format_fit_caption(result), build_fit_plot(result)()),
        Section("Estimates", format_scores(result, ", "), table=table),
    ]
    if optima_rows := build_optima_rows(summary):
        sections.append(Section("Optima that fit equally well", table=build_table(optima_rows[0], optima_rows[1:])))
    (headline, *findings), notes = split_notes(result)
    return render_display(headline, findings, sections, notes)
