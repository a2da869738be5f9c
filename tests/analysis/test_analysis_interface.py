"""This module is an analysis and its command, which one registry entry adds to the product."""

import json

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis.registry import ANALYSES, AnalysisEntry
from sbml_estimate.api.analysis import Analysis
from sbml_estimate.api.result_arguments import get_fitted_point
from sbml_estimate.cli import main
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.output_files import write_directory
from sbml_estimate.formats.results import analysis_files, checkpoint_store
from sbml_estimate.report.sections import Section
from uncertain_cases import QUIET, SD, TIMES, build_line_problem, fit_line, fit_quietly

FILE_NAME = "shift.json"


def evaluate_objective(task, x):
    return task.objective.value(x)


class ShiftAnalysis(Analysis):
    """The objective's increase when the first parameter is shifted."""

    name = "shift"

    def run(self, result, shift, **settings):
        x = get_fitted_point(result)
        points = [x, x + np.array([shift, 0])]
        with self.open_job(result, {"shift": shift}) as job:
            values = job.execute(lambda run: run.map("points", evaluate_objective, points), RunSettings(**settings))
            job.finish(values[1] - values[0])

    def save(self, output, directory):
        write_directory(directory, {FILE_NAME: json.dumps(output)}, is_update=True)

    def load(self, directory):
        is_stored = analysis_files.is_recorded(directory, FILE_NAME)
        return json.loads((directory / FILE_NAME).read_text()) if is_stored else None

    def report_sections(self, record, output):
        return [Section("Shifted intercept", f"The objective increases by {output:.1f}.")]


ANALYSIS = ShiftAnalysis()


def add_arguments(parser):
    parser.add_argument("directory")


def run_command(arguments):
    ANALYSIS.run(se.load_result(arguments.directory), SD, **QUIET)


@pytest.fixture
def directory(monkeypatch, tmp_path):
    monkeypatch.setitem(ANALYSES, "shift", AnalysisEntry(__name__, __name__, (FILE_NAME,), "Shift the intercept."))
    se.Result(fit_line()[0].core).save(tmp_path / "fit")
    return tmp_path / "fit"


def test_registered_analysis_has_a_command_a_section_and_managed_files(directory, tmp_path):
    assert main(["shift", str(directory)]) == 0
    assert ANALYSIS.load(directory) == pytest.approx(len(TIMES) / 2, rel=1e-4)
    assert "The objective increases by 4.5." in (directory / "report.html").read_text(encoding="utf-8")
    with pytest.raises(se.InputError):
        se.load_result(directory).to_sbml(directory / FILE_NAME, overwrite=True)
    analysis_files.copy_analysis_files(directory, tmp_path / "copy")
    assert ANALYSIS.load(tmp_path / "copy") == ANALYSIS.load(directory)

    checkpoint_store.begin_job(directory, "shift", {"shift": SD})
    fit_quietly(build_line_problem(), starts=2).save(directory, overwrite=True)
    assert not (directory / FILE_NAME).exists()
    assert not checkpoint_store.list_unfinished_jobs(directory)


def test_registered_analysis_is_resumed(directory):
    checkpoint_store.begin_job(directory, "shift", {"shift": 2 * SD})
    se.resume(directory, **QUIET)
    assert ANALYSIS.load(directory) == pytest.approx(2 * len(TIMES), rel=1e-4)
    assert not checkpoint_store.list_unfinished_jobs(directory)
