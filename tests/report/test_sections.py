"""The sections that estimators and analyses add to the report."""

import re
from dataclasses import replace
from html import escape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sbml_estimate.analysis.sampling.posterior import Posterior
from sbml_estimate.report import page, sections
from sbml_estimate.report.sections import PageContent, Section
from sbml_estimate.report.templating import MAX_TABLE_ROWS, render_section
from uncertain_cases import fit_line

MARKUP = "<script>{{ 1 }} & </script>"


@pytest.fixture
def record(monkeypatch):
    monkeypatch.setattr("sbml_estimate.report.rendering.render_plot", lambda plot: b"\x89PNG")
    return fit_line()[0].core


def install_hook(monkeypatch, hook):
    monkeypatch.setattr(sections, "load_estimator", lambda method: SimpleNamespace(report_sections=hook))


def test_all_text_of_a_section_is_escaped(record):
    section = Section(MARKUP, MARKUP, table={MARKUP: [MARKUP]}, warnings=[MARKUP])
    text = page.render_page(record, PageContent([section]))
    assert "<script" not in text
    assert text.count(escape(MARKUP)) == 5
    assert text.index('class="verdict mixed"') < text.index(escape(MARKUP)) < text.index("Measurements")


@pytest.mark.parametrize("table_type", [dict, pd.DataFrame])
def test_table_cells_are_formatted_by_type(table_type):
    table = table_type({"a": ["k"], "b": np.array([12345]), "c": [0.123456], "d": [(0.5, np.inf)]})
    cells = re.findall(r"<td.*?>(.*?)</td>", render_section(Section("Title", table=table)), re.DOTALL)
    assert [cell.strip() for cell in cells] == ["k", "12,345", "0.1235", "0.5 to \N{INFINITY}"]


def test_a_long_table_is_truncated_with_its_row_count():
    text = render_section(Section("Title", table={"index": range(MAX_TABLE_ROWS + 1)}))
    assert text.count("<td") == MAX_TABLE_ROWS
    assert f"of {MAX_TABLE_ROWS + 1:,} rows" in text


def test_a_result_of_an_uninstalled_method_has_a_report(record):
    text = page.render_page(replace(record, method="uninstalled"))
    assert "The method uninstalled is not installed" in text
    assert "<h2>Estimates</h2>" in text


@pytest.mark.parametrize(
    "build_invalid", [lambda: 1 / 0, lambda: "text", lambda: Section("Ragged", table={"a": [1], "b": []})]
)
def test_an_error_in_the_hook_keeps_the_earlier_sections(record, monkeypatch, caplog, build_invalid):
    def generate_sections(result):
        yield Section("Valid")
        yield build_invalid()

    install_hook(monkeypatch, generate_sections)
    text = page.render_page(record)
    assert text.index("<h2>Valid</h2>") < text.index("<h2>Omitted sections</h2>")
    assert "omits sections" in caplog.text


def test_an_analysis_replaces_the_estimators_section_with_the_same_title(record, monkeypatch):
    install_hook(monkeypatch, lambda result: [Section("Draws", "outdated text", warnings=["outdated warning"])])
    text = page.render_page(record, PageContent([Section("Draws", "current text")]))
    assert "current text" in text
    assert "outdated" not in text


def test_mcmc_reports_its_draws(record):
    draws = np.random.default_rng(0).uniform(1, 2, (2, 20, len(record.estimates)))
    diagnostics = np.ones(draws.shape[-1])
    posterior = Posterior(tuple(record.estimates), draws, draws[..., 0], draws[..., 0] < 0, *[diagnostics] * 2, "nuts")
    details, arrays = posterior.to_parts()
    stored = {"options": {"search": "auto"}, "details": {"posterior": details}, "arrays": arrays}
    text = page.render_page(replace(record, method="mcmc", **stored))
    assert f">{np.median(draws[..., 0]):.4g}<" in text.split("<h2>Posterior densities</h2>")[1]
