import csv
import json
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.cli import main
from sbml_estimate.report.page import render_page
from sbml_estimate.report.style import render_png
from table_models import build_document
from uncertain_cases import (
    QUIET,
    TIMES,
    build_decay_problem,
    build_line_problem,
    build_noisy_table,
    fit_line,
    fit_quietly,
)

MARKUP_NAME = "=<script>alert(1)</script> $\\frac{$ &"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    """A fit with profiles and draws, in which every user-defined name contains markup."""
    core = build_line_problem(
        data=pd.concat(build_noisy_table(A=TIMES).assign(experiment=name) for name in (MARKUP_NAME, "_b"))
    ).core
    renamed = replace(
        core,
        model=replace(core.model, id=MARKUP_NAME),
        observables=(replace(core.observables[0], id=MARKUP_NAME),),
        parameters=(replace(core.parameters[0], id=MARKUP_NAME), core.parameters[1]),
        notes=(MARKUP_NAME,),
    )
    result = fit_quietly(se.Problem.from_core(renamed), out=tmp_path_factory.mktemp("report"))
    se.profile(result, **QUIET)
    with pytest.warns(se.ConvergenceWarning):
        se.sample(result, draws=30, tune=30, chains=2, **QUIET)
    return result.folder


def test_the_page_starts_with_the_verdict_and_has_every_section(result_directory):
    page = ParsedPage((result_directory / "report.html").read_text(encoding="utf-8"))
    parts = ["The data determine both", "not converged", "The fit against", "Residuals", "Estimates", "Starts"]
    offsets = [page.text.index(part) for part in (*parts, "Profiles", "Posterior densities")]
    assert offsets == sorted(offsets)
    assert all(link.startswith("data:") for link in page.links)
    assert (result_directory / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_names_are_escaped(result_directory):
    page = ParsedPage((result_directory / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert f"Fit of {MARKUP_NAME}" in page.text
    for name in ("intervals.csv", "samples.csv"):
        with (result_directory / name).open(encoding="utf-8") as file:
            assert f"'{MARKUP_NAME}" in [cell for row in csv.reader(file) for cell in row]
    result = se.load_result(result_directory)
    for value in (result, result.problem, se.check(result.problem)):
        fragment = ParsedPage(value._repr_html_())
        assert "script" not in fragment.tags and "table" in fragment.tags and MARKUP_NAME in fragment.text


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
def test_a_browser_shows_it_without_errors_or_requests(result_directory, tmp_path):
    def load_page(page):
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
        flags += " --disable-component-update --enable-logging=stderr --dump-dom"
        flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
        log = tmp_path / f"{page.stem}.json"
        path_arguments = [f"--user-data-dir={tmp_path / page.stem}", f"--log-net-log={log}", page.as_uri()]
        process = subprocess.run(
            [BROWSER, *flags.split(), *path_arguments], capture_output=True, text=True, timeout=180, check=True
        )
        events = (event.get("params", {}) for event in json.loads(log.read_text())["events"])
        # The browser's own requests have no initiator; a page's have its origin, which is "null" for a file.
        requests = [event["url"] for event in events if event.get("initiator") in ("null", "file://")]
        return process.stdout, [line for line in process.stderr.splitlines() if ":CONSOLE" in line], requests

    dom, console, requests = load_page(result_directory / "report.html")
    assert "The data determine both parameters." in dom
    assert (console, requests) == ([], [])

    # The same check detects a faulty page. Its one request goes to a server of this test.
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.png"
        (tmp_path / "faulty.html").write_text(f'<img src="{address}"><script>missing()</script>')
        _, console, requests = load_page(tmp_path / "faulty.html")
        server.shutdown()
    assert console
    assert address in requests


def test_the_command_writes_the_same_page_again(result_directory, tmp_path, capsys):
    assert main(["report", str(result_directory), "--out", str(tmp_path / "again.html")]) == 0
    assert (tmp_path / "again.html").read_bytes() == (result_directory / "report.html").read_bytes()
    assert main(["report", str(tmp_path)]) == 2
    assert "no result.json" in capsys.readouterr().err


def test_a_failed_fit_has_a_page(tmp_path):
    with pytest.raises(se.InputError):
        fit_quietly(build_decay_problem("sqrt(-k)", {"k": (1, 2)}), out=tmp_path)
    (path,) = tmp_path.glob("*/report.html")
    assert "The fit failed" in ParsedPage(path.read_text(encoding="utf-8")).text


def test_the_plot_shows_the_data_and_the_true_curve_between_them():
    problem = build_decay_problem("k", {"k": (0.01, 10)})
    result = fit_quietly(problem)
    points, _, curve = se.plot_fit(result).axes[0].lines
    assert points.get_ydata() == pytest.approx(problem.measurements["value"].tolist())
    times, values = curve.get_data()
    assert len(times) > 100
    assert values == pytest.approx(2 * np.exp(-result.estimates["k"] * times), rel=1e-5)


def test_steady_states_are_drawn_by_experiment_or_beside_the_time_course():
    model = build_document({"-> A": "dose", "A ->": "k * A", "-> B": "A - B"}, {"A": 0, "B": 0}, {"k": 1, "dose": 1})
    rows = [(f"e{dose}", "A", np.inf, dose / 2, dose) for dose in (1, 2, 4)]
    rows += [("e1", "B", time, 0.5, 1) for time in (5, 10, np.inf)]
    data = pd.DataFrame(rows, columns=["experiment", "observable", "time", "value", "dose"]).assign(sd=0.05)
    doses, course = se.plot_fit(fit_quietly(se.Problem(model, data, ["k"]))).axes
    assert [label.get_text() for label in doses.get_xticklabels()] == ["e1", "e2", "e4"]
    assert np.isfinite(course.lines[0].get_xdata()).all()


def test_an_observable_measured_only_at_time_zero_shows_its_fitted_value():
    result = fit_quietly(build_line_problem({"a": (0.1, 10)}, build_noisy_table(times=np.zeros(3), A=np.ones(3))))
    fitted = se.plot_fit(result).axes[0].lines[-1]
    assert fitted.get_marker() == "_"
    assert fitted.get_ydata() == pytest.approx(result.estimates["a"])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"details": {"settled": False}}, "before it had converged"),
        ({"ending": "time limit"}, "stopped at its time limit"),
        ({"objective": 1e3}, "simulators disagree"),
    ],
)
def test_search_warnings_are_in_the_verdict(change, expected):
    text = render_page(replace(fit_line()[0].core, **change))
    assert text.index('class="verdict mixed"') < text.index(expected) < text.index("Measurements")


def test_every_plot_renders_with_default_rc_params(result_directory):
    result = se.load_result(result_directory)
    profiles = se.profile(fit_line()[0], **QUIET)
    figures = [
        se.plot_fit(result, MARKUP_NAME),
        se.plot_residuals(result),
        se.plot_estimates(result),
        se.plot_estimates(profiles, "b"),
        se.plot_starts(result),
        se.plot_profiles(profiles),
        se.plot_posterior(result, se.load_samples(result)),
        se.plot_bands(se.predict(result)),
    ]
    for figure in figures:
        figure.draw_without_rendering()
        assert figure.axes
    assert render_png(figures[-1]).startswith(b"\x89PNG")
    with pytest.raises(se.InputError, match="not a measured observable"):
        se.plot_fit(result, "B")
