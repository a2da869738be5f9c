"""A result as text for a terminal."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence

from sbml_estimate.analysis.identifiability.summary import Summary
from sbml_estimate.estimation.optima import VALUE_TOLERANCE
from sbml_estimate.fitting.result import INACTIVE_NOTE, FitRecord
from sbml_estimate.problem.ties import compute_tied_values

_TERMINATION_SUFFIXES = {
    "finished": "",
    "time limit": ", stopped at the time limit",
    "interrupted": ", INTERRUPTED: this is the best so far",
}
_TERMINATION_WARNINGS = {
    "time limit": "The search stopped at its time limit, so a better fit may exist.",
    "interrupted": "The search was interrupted, and this is the best that it had found.",
}
_WIDTH = 110
_MAX_OPTIMA = 6
_MAX_OPTIMA_ROWS = 30


def format_result(result: FitRecord) -> str:
    """Return the findings, then the table of estimates, the tied optima, the scores and the notes."""
    summary = result.summary
    rows = [("parameter", "estimate", "std. error", "verdict")]
    for name, value in result.estimates.items():
        assessment = summary.parameters[name]
        error = "-" if math.isnan(assessment.standard_error) else f"{assessment.standard_error:.2g}"
        rows.append((name, f"{value:.6g}", error, assessment.text))
    rows += [(name, value, "-", remark) for name, value, remark in build_tie_rows(result)]
    rows += [(name, "-", "-", "no effect on the data") for name in result.without_effect]
    (headline, *findings), notes = split_notes(result)
    optima_rows = build_optima_rows(summary)
    parts = [
        format_title(result),
        "\n".join([textwrap.fill(headline, _WIDTH), *map(_format_bullet, findings)]),
        align_columns(rows, "<>><"),
        align_columns(optima_rows, "<".ljust(len(optima_rows[0]), ">")) if optima_rows else "",
        format_scores(result, "   "),
        "\n".join(map(_format_bullet, notes)),
    ]
    return "\n\n".join(filter(None, parts))


def format_title(result: FitRecord) -> str:
    """Return the line that names the model, the method and the termination reason."""
    settings = f"seed {result.seed}, {result.engine} engine, {result.seconds:.1f} s"
    return f"Fit of {result.problem.model.id} by {result.method} ({settings}){_TERMINATION_SUFFIXES[result.ending]}"


def format_scores(result: FitRecord, separator: str) -> str:
    """Return the objective, the negative log-likelihood, chi-square and the AIC on one line."""
    scores = {"objective": result.objective, "nll": result.nll, "chi2": result.chi2, "AIC": result.summary.aic}
    return separator.join(f"{name} {value:.8g}" for name, value in scores.items())


def split_notes(result: FitRecord) -> tuple[list[str], list[str]]:
    """Return the headline with the findings that need attention, and the remaining notes. No sentence is in both."""
    headline, *sentences = result.summary.sentences(result.details)
    findings = list(dict.fromkeys([headline, *generate_search_warnings(result), *sentences]))
    notes = (note for note in dict.fromkeys([*result.problem.notes, *result.notes]) if note not in findings)
    return findings, [note for note in notes if not note.startswith(INACTIVE_NOTE)]  # The table has those parameters.


def generate_search_warnings(result: FitRecord) -> Iterator[str]:
    """Yield the reasons, if any, to doubt that the search ended at the best fit."""
    if result.ending in _TERMINATION_WARNINGS:
        yield _TERMINATION_WARNINGS[result.ending]
    elif result.details.get("settled") is False:  # A key of the core's `search_evidence`.
        yield "The search ended before it had converged, so a better fit may exist."
    if result.candidates and not math.isclose(
        result.objective, result.candidates[0].value, rel_tol=1e-6, abs_tol=VALUE_TOLERANCE
    ):
        yield "The two simulators disagree at this fit; see the notes at the end."


def build_tie_rows(result: FitRecord) -> list[tuple[str, str, str]]:
    """Return the name, value and formula of each tied parameter, as text."""
    return [
        (tie.name, "-" if math.isnan(value) else f"{value:.6g}", f"tied: {tie.text}")
        for tie, value in compute_tied_values(result.problem, result.estimates)
    ]


def build_optima_rows(summary: Summary) -> list[list[str]]:
    """Return a table with a header row and a column per optimum, or no rows if there is only one optimum."""
    optima = summary.optima[:_MAX_OPTIMA]
    if len(optima) < 2:
        return []
    names = summary.list_ambiguous_parameters()[:_MAX_OPTIMA_ROWS]
    return [
        ["parameter", *(f"optimum {number}" for number in range(1, len(optima) + 1))],
        *([name, *(f"{optimum.estimates[name]:.6g}" for optimum in optima)] for name in names),
        ["objective difference", *(f"{round(optimum.delta_objective, 2) + 0:.2f}" for optimum in optima)],
    ]


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Return `rows` as a text table. `alignments` has "<" (left) or ">" (right) for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, alignments, widths, strict=True))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _format_bullet(sentence: str) -> str:
    return textwrap.fill(
        sentence, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
