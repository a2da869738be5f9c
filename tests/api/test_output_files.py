"""The overwrite rule for every writer, and the absence of absolute paths from results."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import sbml_estimate as se
from petab_cases import write_v1
from sbml_estimate.cli import main
from sbml_estimate.formats.manifest import MANIFEST, read_manifest
from sbml_estimate.formats.output_files import write_directory
from sbml_estimate.formats.results.input_paths import shorten_path

CASCADE = Path(__file__).parents[2] / "examples" / "cascade"
FORMAT_1 = Path(__file__).with_name("format_1")
QUIET = {"workers": 1, "progress": False}
ANALYSIS_FILES = ("samples.csv", "samples.json", "profiles.json", "intervals.csv")


def run_fit(problem, **arguments):
    return se.fit(problem, "multistart", {"starts": 1}, **QUIET, **arguments)


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def assert_absent(text, directory):
    assert [name for name, content in read_tree(directory).items() if text.encode() in content] == []


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    """Drawing takes most of a small fit's time, and images hold no text that these tests read."""
    monkeypatch.setattr("sbml_estimate.report.rendering.render_plot", lambda plot: b"\x89PNG")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = shutil.copytree(CASCADE, tmp_path_factory.mktemp("inputs") / "private-name")
    with (directory / "data.csv").open("a") as table:
        table.write("1000" + "," * (directory / "data.csv").read_text().splitlines()[0].count(",") + "\n")
    return directory


@pytest.fixture(scope="module")
def problem(inputs):
    return se.Problem(inputs / "model.xml", inputs / "data.csv", ["k1"])


@pytest.fixture(scope="module")
def result(problem, tmp_path_factory):
    return run_fit(problem, out=tmp_path_factory.mktemp("fit"))


@pytest.fixture
def saved(result, tmp_path):
    return shutil.copytree(result.folder, tmp_path / "run")


def run_command(*argv, overwrite):
    if main([*map(str, argv), *["--overwrite"] * overwrite]) == 2:
        raise se.InputError


FILE_WRITERS = {
    "to_sbml": lambda result, path, overwrite: result.to_sbml(path, overwrite=overwrite),
    "model.to_sbml": lambda result, path, overwrite: result.model.to_sbml(path, overwrite=overwrite),
    "problem.model.to_sbml": lambda result, path, overwrite: result.problem.model.to_sbml(path, overwrite=overwrite),
    "to_petab_parameters": lambda result, path, overwrite: result.to_petab_parameters(path, overwrite=overwrite),
    "write_report": lambda result, path, overwrite: se.write_report(result, path, overwrite=overwrite),
    "simulate": lambda result, path, overwrite: run_command(
        "simulate", result.folder, "--out", path, overwrite=overwrite
    ),
}


@pytest.mark.parametrize("write", FILE_WRITERS.values(), ids=FILE_WRITERS)
def test_a_named_file_needs_overwrite_and_an_input_is_never_replaced(write, inputs, saved, tmp_path):
    result, path, before = se.load_result(saved), tmp_path / "mine.txt", read_tree(inputs) | read_tree(saved)
    path.write_text("mine")
    link = tmp_path / "link"
    with suppress(OSError):  # Windows needs a privilege for symbolic links, and Wine 8 creates none.
        link.symlink_to(inputs / "data.csv")
    for target, overwrite in [
        (path, False),
        (inputs / "data.csv", True),
        *([(link, True)] if os.name != "nt" or link.is_symlink() else []),
        (saved / "problem.json", True),
    ]:
        with pytest.raises(se.InputError):
            write(result, target, overwrite)
    assert path.read_text() == "mine" and read_tree(inputs) | read_tree(saved) == before
    write(result, path, True)
    assert path.read_text(encoding="utf-8") != "mine"


@pytest.mark.parametrize("write", FILE_WRITERS.values(), ids=FILE_WRITERS)
def test_text_is_not_written_under_the_suffix_of_a_binary_format(write, saved, tmp_path):
    with pytest.raises(se.InputError):
        write(se.load_result(saved), tmp_path / "output.XLSX", False)
    assert not (tmp_path / "output.XLSX").exists()


DIRECTORY_WRITERS = {
    "fit": ("report.html", lambda result, path: run_fit(result.problem, out=path, overwrite=True)),
    "save": ("fitted.xml", lambda result, path: result.save(path, overwrite=True)),
    "to_petab": ("model.xml", lambda result, path: result.to_petab(path, overwrite=True)),
    "graph": ("graph.png", lambda result, path: se.graph(result.model).save(path, overwrite=True)),
}


@pytest.mark.parametrize(("name", "write"), DIRECTORY_WRITERS.values(), ids=DIRECTORY_WRITERS)
def test_overwrite_replaces_only_recorded_files_in_a_directory(name, write, saved, tmp_path):
    path = tmp_path / "out" / name
    path.parent.mkdir()
    path.write_text("mine")
    with pytest.raises(se.InputError, match=f"already holds {name}"):
        write(se.load_result(saved), path.parent)
    assert read_tree(path.parent) == {name: b"mine"}


@pytest.mark.parametrize("has_manifest", [True, False], ids=["current", "release 0.1.0"])
def test_unrecorded_analysis_files_are_neither_read_nor_replaced(has_manifest, problem, saved):
    if not has_manifest:
        (saved / MANIFEST).unlink()
    names = [*ANALYSIS_FILES, "fitted.cps", "checkpoints/sample/problem.json", "failed-fit/report.html"]
    for name in names:
        (saved / name).parent.mkdir(parents=True, exist_ok=True)
        (saved / name).write_text("{}")
    result = run_fit(problem, out=saved, overwrite=True, seed=1)
    for analysis in (se.profile, se.sample):
        with pytest.raises(se.InputError, match="has not recorded"):
            analysis(result, **QUIET)
    assert [(saved / name).read_text() for name in names] == ["{}"] * len(names)


def test_a_new_fit_deletes_old_analyses_unless_they_were_modified(problem, tmp_path):
    directory = shutil.copytree(FORMAT_1 / "subsystems", tmp_path / "old")
    se.write_report(se.load_result(directory))
    (directory / "report.html").write_text("annotated")
    with pytest.raises(se.InputError, match=r"report\.html was modified"):
        se.write_report(se.load_result(directory))
    (directory / "samples.csv").write_text("mine")
    run_fit(problem, out=directory, overwrite=True)
    assert [name for name in ANALYSIS_FILES if (directory / name).exists()] == ["samples.csv"]
    assert set(read_manifest(directory)) == set(read_tree(directory)) - {MANIFEST, "samples.csv"}


@pytest.mark.skipif(os.name != "nt", reason="only Windows cannot replace an open file")
def test_a_file_that_is_open_in_excel_is_reported_before_anything_is_replaced(tmp_path):
    import _winapi

    write_directory(tmp_path, {"first.csv": "1", "second.csv": "1"})
    before, file_share_read = read_tree(tmp_path), 1
    path = str(tmp_path / "first.csv")
    handle = _winapi.CreateFile(path, _winapi.GENERIC_READ, file_share_read, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        with pytest.raises(se.InputError, match=r"first\.csv: it is open in another program"):
            write_directory(tmp_path, {"first.csv": "2", "second.csv": "2"}, overwrite=True)
    finally:
        _winapi.CloseHandle(handle)
    assert read_tree(tmp_path) == before


def test_a_process_killed_between_renames_can_update_its_files_again(tmp_path, monkeypatch):
    write_directory(tmp_path, {"first": "1", "second": "1"})
    replace = os.replace

    def replace_except_first(source, target):
        if Path(target).name == "first":
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_except_first)
        write_directory(tmp_path, {"first": "2", "second": "2", "third": "2"}, is_update=True)
    write_directory(tmp_path, {"first": "3", "second": "3", "third": "3"}, is_update=True)
    assert {(tmp_path / name).read_text() for name in ("first", "second", "third")} == {"3"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/home/a/b.csv", "b.csv"), (r"C:\Users\a\b.csv", "b.csv"), ("../a/b.csv", "b.csv"), ("a/b.csv", "a/b.csv")],
)
def test_stored_paths_name_no_directory_outside_the_project(path, expected):
    assert shorten_path(path) == expected


def test_a_result_holds_no_absolute_path(result, inputs):
    assert any(note.startswith("data.csv") for note in result.notes)
    assert_absent(inputs.name, result.folder)


def test_a_checkpoint_holds_no_absolute_path(problem, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("sbml_estimate.formats.results.checkpoint_store.remove_recorded_files", lambda *_: None)
    run_fit(problem, out=tmp_path)
    assert (tmp_path / "checkpoints" / "fit" / "problem.json").is_file()
    assert_absent(inputs.name, tmp_path)


def test_absolute_paths_of_format_1_are_not_written_again(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "pysb", tmp_path / "old")
    record, problem = (json.loads((directory / name).read_bytes()) for name in ("result.json", "problem.json"))
    record["provenance"]["inputs"][1]["path"] = "/home/private-name/data.csv"
    problem["notes"].append("/home/private-name/data.csv: 1 empty cell dropped.")
    (directory / "result.json").write_text(json.dumps(record))
    (directory / "problem.json").write_text(json.dumps(problem))
    se.load_result(directory).save(tmp_path / "new")
    assert_absent("private-name", tmp_path / "new")


def test_a_petab_result_keeps_its_parameter_table_without_the_source(tmp_path):
    (source := tmp_path / "private-name").mkdir()
    result = run_fit(se.load_problem(write_v1(source)), out=tmp_path / "run")
    original = (source / "parameters.tsv").read_text().splitlines()
    with pytest.raises(se.InputError, match="its own input"):
        result.to_petab(source, overwrite=True)
    shutil.rmtree(source)
    se.load_result(tmp_path / "run").to_petab_parameters(tmp_path / "table.tsv")
    written = (tmp_path / "table.tsv").read_text().splitlines()
    assert written[0].startswith(original[0]) and len(written) == len(original) and written != original
    assert_absent(source.name, tmp_path / "run")


def test_a_copasi_result_exports_its_task_without_the_source(tmp_path):
    pytest.importorskip("COPASI")
    from copasi_cases import TaskBuilder, compute_copasi_objective

    (source := tmp_path / "private-name").mkdir()
    builder = TaskBuilder(source)
    builder.experiment("course", "time, fit [B-P]", [(1, 2.3), (2, 2.65), (4, 2.5)])
    builder.item("(drain).k1", 0.4)
    builder.document.getTask("Parameter Estimation").getReport().setTarget(str(source / "report.txt"))
    result = run_fit(se.load_problem(builder.save()), out=tmp_path / "run")
    assert_absent(source.name, tmp_path / "run")
    with pytest.raises(se.InputError, match="its own input"):
        result.to_copasi(source / "task.cps", overwrite=True)
    shutil.rmtree(source)
    se.load_result(tmp_path / "run").to_copasi(tmp_path / "copy" / "task.cps")
    assert compute_copasi_objective(tmp_path / "copy" / "task.cps") == pytest.approx(result.chi2, rel=1e-3)
    (tmp_path / "run" / MANIFEST).unlink()
    assert {"fitted.cps", "fitted_data/course.txt"} <= set(read_manifest(tmp_path / "run"))


def test_a_copasi_model_with_a_table_is_saved_without_a_task(tmp_path):
    pytest.importorskip("COPASI")
    from copasi_cases import TaskBuilder

    problem = se.Problem(TaskBuilder(tmp_path).save(), {"time": [1, 2], "[B-P]": [2.3, 2.65]}, ["drain.k1"], noise=0.1)
    run_fit(problem, out=tmp_path / "run")
    assert {"report.html", "fitted.cps", "checkpoints"} & set(os.listdir(tmp_path / "run")) == {"report.html"}
