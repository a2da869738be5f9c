"""Profiles and posteriors as text for a terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sbml_estimate.report.result_text import align_columns

if TYPE_CHECKING:
    from sbml_estimate.analysis.profile.profiles import Profiles
    from sbml_estimate.analysis.sampling.posterior import Posterior


def format_profiles(profiles: Profiles, verdicts: Mapping[str, str]) -> str:
    """Return the table of intervals, followed by the notes."""
    labels = {"closed": "", "cut": "", "constraint": "", "stopped": "unfinished"}
    rows = [("parameter", "estimate", "low", "high", "verdict")]
    for name, curve in profiles.curves.items():
        ends = zip(curve.endings, (curve.low, curve.high), strict=True)
        low, high = (labels.get(ending, "open") or f"{end:.6g}" for ending, end in ends)
        rows.append((name, f"{curve.estimate:.6g}", low, high, verdicts[name]))
    title = f"{100 * profiles.level:g}% profile-likelihood intervals"
    return _join_paragraphs(title, align_columns(rows, "<>>><"), profiles.notes)


def format_posterior(posterior: Posterior) -> str:
    """Return the table of marginals, followed by the convergence diagnostics."""
    rows = [("parameter", "median", "2.5%", "97.5%", "R-hat", "ESS")]
    for name, (median, low, high, rhat, ess) in posterior.table().items():
        rows.append((name, f"{median:.6g}", f"{low:.6g}", f"{high:.6g}", f"{rhat:.3f}", f"{ess:.0f}"))
    chain_count, draw_count = posterior.densities.shape
    sampler = "surrogate transitions" if posterior.sampler == "surrogate" else posterior.sampler.upper()
    title = f"Posterior by {sampler}: {chain_count} x {draw_count:,} draws"
    verdict = posterior.warnings or ("The chains have converged.",)
    return _join_paragraphs(title, align_columns(rows, "<>>>>>"), (*posterior.notes, *verdict))


def _join_paragraphs(title: str, table: str, sentences: Sequence[str]) -> str:
    return "\n\n".join(filter(None, [title, table, "\n".join(sentences)]))
