import csv
import dataclasses
import errno
import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import symengine
from scipy.interpolate import CubicSpline

import sbml_estimate as se
from fake_plugins import METHODS, install_plugin
from sbml_estimate.api.fit import SaveError
from sbml_estimate.estimation.local import descend
from sbml_estimate.formats.csv_text import format_csv
from sbml_estimate.formats.json_file import format_json, read_value
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.model import TIME, Event
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.priors import Prior
from sbml_estimate.testing import build_gene_problem

CASCADE = Path(__file__).parents[2] / "examples" / "cascade"


@pytest.fixture(scope="module", autouse=True)
def plugins(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(install_plugin(tmp_path_factory.mktemp("site"), "fakes", **METHODS))
        yield


@pytest.fixture(scope="module")
def problem():
    return se.Problem(CASCADE / "model.xml", CASCADE / "data.csv")


@pytest.fixture(scope="module")
def result(problem, plugins, tmp_path_factory):
    return se.fit(problem, "starts", out=tmp_path_factory.mktemp("fit"))


@pytest.fixture
def directory(result, tmp_path):
    return shutil.copytree(result.folder, tmp_path / "copy")


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_the_directory_holds_the_documented_files(result):
    documented = (Path(__file__).parents[2] / "docs" / "result-format.md").read_text("utf-8")
    names = {path.name for path in result.folder.iterdir()}
    assert names >= {"result.json", "fitted.xml", "fit.png", "report.html"} and "checkpoints" not in names
    assert all(f"`{name}`" in documented for name in names)


def test_the_record_is_strict_json_with_its_provenance(result):
    record = json.loads((result.folder / "result.json").read_text(), parse_constant=pytest.fail)
    documented = (Path(__file__).parents[2] / "docs" / "result-format.md").read_text("utf-8")
    assert all(f"`{key}`" in documented for key in record)
    assert record["format_version"] == 2 and record["estimates"] == result.estimates
    assert (
        record["provenance"]["inputs"][1]["sha256"] == hashlib.sha256((CASCADE / "data.csv").read_bytes()).hexdigest()
    )
    assert record["provenance"]["versions"]["numpy"] == np.__version__


def test_loading_gives_back_every_field(result, directory):
    loaded = se.load_result(directory)
    for field in dataclasses.fields(result.core):
        saved, actual = getattr(result.core, field.name), getattr(loaded.core, field.name)
        if field.name == "candidates":
            saved, actual = ([dataclasses.astuple(c) for c in candidates] for candidates in (saved, actual))
        elif field.name == "problem":
            saved, actual = format_json(saved), format_json(actual)
        np.testing.assert_equal(actual, saved, field.name)
    assert loaded.details["open"] == [np.inf, 1] and str(loaded) == str(result)
    assert loaded.problem.evaluate(loaded.estimates).nll == pytest.approx(result.nll, abs=1e-3)


def test_the_fitted_model_scores_as_the_fit_did(result):
    again = se.Problem(result.folder / "fitted.xml", CASCADE / "data.csv")
    assert again.evaluate().nll == pytest.approx(result.nll, abs=1e-3)
    assert result.model.parameters == pytest.approx(again.model.parameters)


def test_the_petab_export_starts_at_the_fit(result, tmp_path):
    assert se.load_problem(result.to_petab(tmp_path / "petab")).evaluate().nll == pytest.approx(result.nll, abs=1e-3)


def test_the_tables_agree_with_the_record(result):
    estimates, rows, starts = (
        pd.read_csv(result.folder / f"{name}.csv") for name in ("estimates", "predictions", "starts")
    )
    assert dict(zip(estimates.parameter, estimates.estimate, strict=True)) == pytest.approx(result.estimates)
    assert starts.iloc[0][list(result.estimates)].to_dict() == pytest.approx(result.estimates)
    assert (((rows.measured - rows.predicted) / rows.sd) ** 2).sum() == pytest.approx(result.chi2)


def test_names_stay_text_in_a_spreadsheet():
    cells = list(csv.reader(format_csv(["=a"], [["+b", " @c", "-d", "e,\n=f", -1.5, None]]).splitlines(keepends=True)))
    assert cells == [["'=a"], ["'+b", "' @c", "'-d", "e,\n=f", "-1.5", ""]]


def test_every_part_of_a_problem_survives(tmp_path):
    base_problem, (dose, mrna) = build_gene_problem(), symengine.symbols("dose mrna")
    event = Event("pulse", dose <= TIME, {"mrna": mrna / 3}, persistent=False, delay=symengine.RealDouble(0.1))
    curve = CubicSpline([0, 1, 3], [0.1, 0.7, 0.2])
    periods = (Period(-np.inf, {"mrna": dose}), Period(0.0, {}, resets_constants=True))
    overrides = np.fromiter([(0.1 + 0.2, 2 * dose)] * len(base_problem.measurements), object)
    problem = dataclasses.replace(
        base_problem,
        model=dataclasses.replace(base_problem.model, events=(event,), inputs=("light",), aliases={"m": ("mrna",)}),
        experiments=(Experiment("é", periods, {"light": curve}),),
        measurements=dataclasses.replace(
            base_problem.measurements, overrides=overrides, time=np.full(len(overrides), np.inf)
        ),
        parameters=(
            Parameter("dose", np.nan, -np.inf, 2.0, "lin", prior=Prior("normal", (0.0, 1.0), "lin", (-1.0, 2.0))),
        ),
        fixed={"cell": 2.0},
    )
    (tmp_path / "problem.json").write_text(format_json(problem))
    actual = read_value(tmp_path / "problem.json", type(problem))
    assert vars(actual.model).items() <= vars(problem.model).items()
    assert repr(actual.parameters) == repr(problem.parameters) and actual.observables == problem.observables
    assert actual.experiments[0].periods == periods and actual.experiments[0].inputs["light"](2.0) == curve(2.0)
    assert list(actual.measurements.overrides) == list(overrides) and np.isposinf(actual.measurements.time).all()


def test_a_result_is_never_silently_overwritten(problem, result, directory):
    before = read_contents(directory)
    with pytest.raises(se.InputError, match="already holds a result"):
        se.fit(problem, "crashing", out=directory)
    other = se.fit(problem, "starts", {"count": 1})
    with pytest.raises(se.InputError, match="overwrite"):
        other.save(directory)
    assert read_contents(directory) == before
    other.save(directory, overwrite=True)
    other.save(directory)
    assert se.load_result(directory).options["count"] == 1


@pytest.mark.parametrize(
    "intruder",
    [
        lambda problem, directory: se.fit(problem, "starts", out=directory, overwrite=True),
        lambda _, directory: se.resume(directory),
        lambda _, directory: se.profile(se.load_result(directory)),
        lambda _, directory: se.sample(se.load_result(directory)),
    ],
    ids=["fit", "resume", "profile", "sample"],
)
def test_a_running_fit_locks_its_directory(problem, directory, monkeypatch, intruder):
    begun, refused = threading.Event(), threading.Event()

    def descend_after_release(*arguments, **keywords):
        begun.set()
        refused.wait(60)
        return descend(*arguments, **keywords)

    monkeypatch.setattr("fake_plugins.descend", descend_after_release)
    with ThreadPoolExecutor(1) as pool:
        live = pool.submit(se.fit, problem, "starts", seed=5, out=directory, overwrite=True)
        assert begun.wait(60)
        try:
            with pytest.raises(se.InputError, match="is locked by another run"):
                intruder(problem, directory)
        finally:
            refused.set()
    assert se.load_result(directory).estimates == live.result().estimates
    assert not (directory / "checkpoints").exists()


def test_other_files_are_safe(tmp_path):
    data = shutil.copy(CASCADE / "data.csv", tmp_path / "estimates.csv")
    with pytest.raises(se.InputError, match="its own input"):
        se.fit(se.Problem(CASCADE / "model.xml", data), out=tmp_path, overwrite=True)
    with pytest.raises(se.InputError, match=r"already holds estimates\.csv"):
        se.fit(se.Problem(CASCADE / "model.xml", CASCADE / "data.csv"), out=tmp_path)


def test_files_in_directories_that_a_fit_uses_are_safe(problem, tmp_path):
    mine = [tmp_path / name / "mine.txt" for name in ("checkpoints/fit", "checkpoints/sample", "failed-fit")]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.write_text("precious")
    se.fit(problem, "starts", {"count": 1}, out=tmp_path)
    assert [list(path.parent.iterdir()) for path in mine] == [[path] for path in mine]


def test_a_tilde_is_the_home_directory(result, directory, monkeypatch):
    for name in ("HOME", "USERPROFILE"):  # Windows reads the second.
        monkeypatch.setenv(name, str(directory.parent))
    result.to_sbml("~/fitted.xml")
    assert (directory.parent / "fitted.xml").is_file() and se.resume("~/copy/result.json").folder == directory
    with pytest.raises(se.InputError, match="Expected a file or directory path"):
        se.load_result(result)


@pytest.mark.parametrize("content", ["{}", "[1]", "{"])
def test_a_damaged_request_is_named(tmp_path, content):
    (tmp_path / "checkpoints" / "fit").mkdir(parents=True)
    (tmp_path / "checkpoints" / "fit" / "request.json").write_text(content)
    with pytest.raises(se.InputError, match=r"request\.json is damaged"):
        se.resume(tmp_path)


def test_a_full_disk_preserves_the_old_result_and_the_new_checkpoint(problem, directory, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = read_contents(directory)
    with monkeypatch.context() as patch, pytest.raises(SaveError, match=r"No space left.*resume") as raised:
        patch.setattr(np, "savez", fill)
        se.fit(problem, "starts", seed=5, out=directory, overwrite=True)
    assert read_contents(directory) == before
    monkeypatch.setattr("fake_plugins.descend", pytest.fail)
    assert se.resume(directory).estimates == raised.value.result.estimates
    assert se.load_result(directory).seed == 5


@pytest.mark.parametrize("name", ["result.json", "problem.json", "arrays.npz"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"[1]"])
def test_a_damaged_file_is_named(directory, name, damage):
    (directory / name).write_bytes(damage((directory / name).read_bytes()))
    with pytest.raises(se.InputError, match=f"{name} is damaged"):
        se.load_result(directory)


def test_a_newer_format_asks_for_an_upgrade(directory):
    (directory / "result.json").write_text('{"format_version": 3}')
    with pytest.raises(se.InputError, match=r"format 3.*Upgrade"):
        se.load_result(directory)
