"""A summary of how a problem was interpreted, to review before a fit."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sbml_estimate.api.problem import Problem
from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.runtime.registry import describe_methods, load_estimator
from sbml_estimate.fitting.result import INACTIVE_NOTE
from sbml_estimate.problem.decomposition.split import Subsystem, decompose_problem
from sbml_estimate.problem.dependency_analysis import find_inactive_parameters
from sbml_estimate.report.notebook import render_tables
from sbml_estimate.report.problem_tables import Row, TextTable, build_problem_tables, format_problem_size
from sbml_estimate.report.result_text import align_columns
from sbml_estimate.text_formatting import format_count, format_list

_WIDTH = 110


@dataclass(frozen=True)
class ProblemCheck:
    """The diagnostics of a problem. Printing it, or a notebook, shows them.

    Attributes:
        without_effect: The estimated parameters that no measurement depends on.
        split: Sentences on the subsystems, and on what to measure to get smaller ones.
        methods: For each installed estimator, why it does not apply, or None if it does.
        start: A sentence on the simulation at the start values.
    """

    problem: Problem
    without_effect: tuple[str, ...]
    subsystems: tuple[Subsystem, ...]
    split: tuple[str, ...]
    methods: Mapping[str, str | None]
    start: str

    def __repr__(self) -> str:
        return self.format_text()

    def _repr_html_(self) -> str:
        inactive = [f"{INACTIVE_NOTE}: {format_list(self.without_effect)}."] if self.without_effect else []
        methods = TextTable(("name", "status"), [(name, reason or "applies") for name, reason in self.methods.items()])
        tables = {**self._build_tables(), "Subsystems": self._build_subsystem_table(), "Methods": methods}
        findings = [*inactive, *self.problem.notes, *self.split, f"At the start values: {self.start}"]
        return render_tables(format_problem_size(self.problem.core), findings, tables)

    def format_text(self, max_rows: int | None = 40) -> str:
        """Return the diagnostics as text, with at most `max_rows` rows per table (None for all)."""
        sections = {
            title: _format_table([headers, *rows] if title == "Parameters" else rows, max_rows)
            for title, (headers, rows) in self._build_tables().items()
        }
        sections |= {title: _wrap_sentences(texts) for title, texts in self._list_findings().items()}
        sections["Subsystems"] += _format_table(self._build_subsystem_table().rows, max_rows)
        paragraphs = ("\n".join([title, *lines]) for title, lines in sections.items() if lines)
        return "\n\n".join([format_problem_size(self.problem.core), *paragraphs])

    def _build_tables(self) -> dict[str, TextTable]:
        columns = TextTable(("header", "meaning"), self.problem.columns)
        return {"Columns": columns, **build_problem_tables(self.problem.core)}

    def _build_subsystem_table(self) -> TextTable:
        rows = [_format_subsystem(subsystem) for subsystem in self.subsystems]
        return TextTable(("name", "size", "inputs"), rows if len(rows) > 1 else [])

    def _list_findings(self) -> dict[str, Sequence[str]]:
        return {
            "No effect on the data, so no estimate": [", ".join(self.without_effect)],
            "Assumed and dropped": self.problem.notes,
            "Subsystems": self.split,
            "Methods": [f"{name}: {reason or 'applies.'}" for name, reason in self.methods.items()],
            "At the start values": [self.start],
        }


def check(problem: Problem) -> ProblemCheck:
    """Return the interpretation of the data, the assumptions, the inactive parameters and the applicable methods."""
    decomposition = decompose_problem(problem.core)
    methods = {m.name: m.fault or load_estimator(m.name).check(problem.core) for m in describe_methods()}
    subsystems, split = tuple(decomposition.subsystems), tuple(decomposition.explanation())
    return ProblemCheck(
        problem, find_inactive_parameters(problem.core), subsystems, split, methods, _describe_start(problem)
    )


def _describe_start(problem: Problem) -> str:
    try:
        score = problem.evaluate(engine=REFERENCE_ENGINE)
    except InputError as error:
        return f"{error} A fit also tries other values."
    text = f"The negative log-likelihood is {score.nll:.6g}, and chi-square {score.chi2:.6g}."
    if score.violated_constraints:
        text += f" They violate {format_list(score.violated_constraints)}; a fit first moves to values that do not."
    return text


def _format_subsystem(subsystem: Subsystem) -> Row:
    return (
        subsystem.name,
        format_count(len(subsystem.parameters), "parameter"),
        f"inputs: {format_list(subsystem.inputs) or 'none'}",
    )


def _format_table(source: Iterable[Row], max_rows: int | None) -> list[str]:
    rows = list(source)
    lines = textwrap.indent(align_columns(rows[:max_rows], "<" * len(rows[0])), "  ").splitlines() if rows else []
    return lines + ([f"  ... and {len(rows) - len(lines):,} more (--all shows them)"] if len(lines) < len(rows) else [])


def _wrap_sentences(sentences: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, "  ", "    ", break_long_words=False, break_on_hyphens=False)
    return [line for sentence in sentences for line in wrapper.wrap(sentence)]
