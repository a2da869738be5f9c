"""The HTML report: a single file without scripts or network requests."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from sbml_estimate.analysis.identifiability.summary import STRONG_CORRELATION, StartStatistics, Summary
from sbml_estimate.engine.deadline import get_deadline
from sbml_estimate.formats.output_files import write_directory
from sbml_estimate.formats.results.input_paths import redact_result
from sbml_estimate.formats.results.result_directory import FIT_PLOT, REPORT
from sbml_estimate.problem.decomposition.split import decompose_problem
from sbml_estimate.process_pool import WorkerTask
from sbml_estimate.report import estimate_plots, fit_plots, residual_plots
from sbml_estimate.report.dependency_plot import build_subsystems_plot
from sbml_estimate.report.drawing.estimates import VERDICT_COLOURS
from sbml_estimate.report.fit_layout import MAX_PANELS
from sbml_estimate.report.rendering import submit_plot
from sbml_estimate.report.result_text import build_optima_rows, build_tie_rows, generate_search_warnings
from sbml_estimate.report.sections import PageContent, Section, get_estimator_sections
from sbml_estimate.report.templating import load_templates, render_section

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.problem.problem import Problem

Item = TypeVar("Item")
_PendingSection = tuple[str, str, WorkerTask[bytes]]
"""A section's title and text, and the task that renders its plot."""

_DEADLINE_NOTE = "Some plots may be missing, because `time_limit` was reached. `sbml-estimate report` draws them all."


class PendingReport:
    """A report whose plots have been submitted, so that worker processes draw them while the caller continues."""

    def __init__(self, result: FitRecord, content: PageContent) -> None:
        self.result, self.content = redact_result(result), content
        self.summary = content.summary or result.summary
        self.fit_task = submit_plot(fit_plots.build_fit_plot(self.result))
        main_tasks = _submit_main_sections(self.result, self.summary, content.interval_source)
        self.main_tasks = list(_iterate_until_deadline(main_tasks))
        self.search_tasks = list(_iterate_until_deadline(_submit_search_sections(self.result)))

    def write_files(self, directory: Path, overwrite: bool = False) -> None:
        """Write the page and the plot of the fit into `directory`."""
        text, image = _render_page_and_fit(self)
        files: dict[str, str | bytes] = {REPORT: text, FIT_PLOT: image}
        write_directory(directory, files, overwrite, is_update=True)


def write_report(result: FitRecord, directory: Path, content: PageContent, overwrite: bool = False) -> None:
    """Write the page and the plot of the fit into `directory`, with the analyses' `content`."""
    PendingReport(result, content).write_files(directory, overwrite)


def render_failure(problem: Problem, message: str, candidates: Sequence[Candidate]) -> str:
    """Return the page for a fit in which no start could be simulated."""
    data = render_section(Section("The data", "No curve can be drawn through them.", fit_plots.plot_data(problem)))
    template, starts = load_templates().get_template("failure.html"), StartStatistics.of(candidates)
    return template.render(problem=problem, data=data, message=message, starts=starts)


def render_page(result: FitRecord, content: PageContent | None = None) -> str:
    """Return the page with `content`."""
    return _render_page_and_fit(PendingReport(result, content or PageContent()))[0]


def _render_page_and_fit(report: PendingReport) -> tuple[str, bytes]:
    """Return the page, and its plot of the fit as PNG bytes."""
    result, content, summary = report.result, report.content, report.summary
    template = load_templates().get_template("fit.html")
    headline, *findings = summary.sentences(result.details)
    fit_image = report.fit_task.get_result()
    fit_section = Section("The fit against the data", format_fit_caption(result), fit_image)
    main_sections = [render_section(section) for section in (fit_section, *_collect_sections(report.main_tasks))]
    sections = [
        *((section, render_section(section)) for section in _collect_sections(report.search_tasks)),
        *_iterate_until_deadline(_render_estimator_sections(result, [section.title for section in content.sections])),
        *((section, render_section(section)) for section in content.sections),
    ]
    warnings = [*generate_search_warnings(result), *(text for section, _ in sections for text in section.warnings)]
    names = list(result.estimates)
    if len(names) > estimate_plots.MAX_ESTIMATES:
        names = estimate_plots.sort_by_identifiability(summary, result.estimates)
    is_conclusive = len(summary.named("determined")) == len(names) and not warnings
    text = template.render(
        result=result,
        problem=result.problem,
        summary=summary,
        tone="bad" if summary.doubts else "good" if is_conclusive else "mixed",
        headline=headline,
        findings=[*warnings, *findings, *[_DEADLINE_NOTE] * get_deadline().has_expired()],
        notes=[*result.problem.notes, *(note for note in result.notes if note not in warnings)],
        main_sections=main_sections,
        names=names,
        parameters={parameter.id: parameter for parameter in result.problem.parameters},
        colours=VERDICT_COLOURS,
        tie_rows=build_tie_rows(result),
        optima_rows=build_optima_rows(summary),
        correlation_threshold=STRONG_CORRELATION,
        sections=[markup for _, markup in sections],
    )
    return text, fit_image


def format_fit_caption(result: FitRecord) -> str:
    """Return the caption of `build_fit_plot(result)`."""
    caption = "Points are data, bars are one noise level either way, and lines are the fitted model."
    count = len(np.unique(result.problem.measurements.observable))
    if count > MAX_PANELS:
        caption += f" Of {count:,} observables, the worst fitted come first, then an even choice down to the best."
    return caption


def _iterate_until_deadline(items: Iterator[Item]) -> Iterator[Item]:
    """Yield from `items`, which are computed on demand, until the deadline has expired."""
    while not get_deadline().has_expired() and (item := next(items, None)) is not None:
        yield item


def _collect_sections(pending: Sequence[_PendingSection]) -> Iterator[Section]:
    """Yield the sections with their images, except those that are not started by the deadline."""
    for title, text, task in pending:
        if not (get_deadline().has_expired() and task.withdraw()):
            yield Section(title, text, task.get_result())


def _submit_main_sections(result: FitRecord, summary: Summary, interval_source: str) -> Iterator[_PendingSection]:
    if fit_plots.has_hidden_time_courses(result):
        plot = fit_plots.build_fit_plot(result, by="experiment", max_panels=MAX_PANELS)
        yield "Time courses", "The worst fitted experiments, then an even choice down to the best.", submit_plot(plot)
    caption = residual_plots.format_residuals_caption(result.problem)
    yield "Residuals", caption, submit_plot(residual_plots.build_residuals_plot(result))
    yield _submit_estimates_section(result, summary, interval_source)


def _submit_estimates_section(result: FitRecord, summary: Summary, interval_source: str) -> _PendingSection:
    text = f"The 95% intervals are from {interval_source}. An arrow marks an open end."
    if len(result.estimates) > estimate_plots.MAX_ESTIMATES:
        text += (
            f" The plot shows the {estimate_plots.MAX_ESTIMATES} least identifiable, and the table starts with them."
        )
    return (
        "Estimates",
        text,
        submit_plot(estimate_plots.build_estimates_plot(result.problem, result.estimates, summary)),
    )


def _submit_search_sections(result: FitRecord) -> Iterator[_PendingSection]:
    if len(result.candidates) > 1:
        text = "The final value of each local fit. Fits that start from earlier ones are no evidence for the best."
        if failures := StartStatistics.of(result.candidates).failures:
            text += f" Failures: {', '.join(f'{cause} ({count:,})' for cause, count in failures.items())}."
        yield "Starts", text, submit_plot(estimate_plots.build_starts_plot(result.candidates))
    decomposition = decompose_problem(result.problem, result.options.get("partition") or ())
    if decomposition.splits:
        yield "Subsystems", " ".join(decomposition.explanation()), submit_plot(build_subsystems_plot(decomposition))


def _render_estimator_sections(result: FitRecord, replaced_titles: Sequence[str]) -> Iterator[tuple[Section, str]]:
    """Yield each of the estimator's sections with its HTML. An error ends them with a section that states it."""
    try:
        for section in get_estimator_sections(result.method, result):
            if section.title not in replaced_titles:
                yield section, render_section(section)
    except (Exception, SystemExit) as error:  # A missing or faulty plugin must not prevent the report.
        # Only the type is shown: the message may contain local paths, which a report omits.
        text = f"The method {result.method} is not installed, or could not build them ({type(error).__name__})."
        logging.getLogger(__name__).warning("The report omits sections of the method %s: %s", result.method, error)
        section = Section("Omitted sections", text)
        yield section, render_section(section)
