import math
import sys
import zipfile

import pytest

import sbml_estimate as se
from petab_cases import build_turnover_sbml, write_v1
from sbml_estimate import cli, limits

DECAY = "model decay()\n  J: A -> ; k * A\n  A = 4; k = 0.5\n  at (time > 1): A = A + 1\nend"
SBML_FORMAT = "http://identifiers.org/combine.specifications/sbml.level-3.version-2"


def write_archive(directory, files, masters=()):
    entries = "".join(
        f'<content location="./{name}" master="{str(name in masters).lower()}" '
        f'format="{SBML_FORMAT if name.endswith((".xml", ".py")) else "http://purl.org/NET/mediatypes/text/plain"}"/>'
        for name in files
    )
    path = directory / "study.omex"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        namespace = "http://identifiers.org/combine.specifications/omex-manifest"
        archive.writestr("manifest.xml", f'<omexManifest xmlns="{namespace}">{entries}</omexManifest>')
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("content", [DECAY.encode(), f"# \xb5M\n{DECAY}".replace("\n", "\r\n").encode("utf-8-sig")])
def test_antimony_matches_closed_form(content, tmp_path):
    (tmp_path / "decay.ant").write_bytes(content)
    table = se.load_model(tmp_path / "decay.ant").simulate([2], {"k": 0.3})
    assert table["A"][0] == pytest.approx(4 * math.exp(-0.6) + math.exp(-0.3), rel=1e-5)


def test_antimony_imports_are_relative_to_the_file(tmp_path):
    (tmp_path / "decay.ant").write_text(DECAY)
    (tmp_path / "main.ant").write_text('import "decay.ant"\nmodel main()\n  part: decay()\n  part.k = 2\nend')
    assert se.load_model(tmp_path / "main.ant").parameters["part_k"] == 2


@pytest.mark.parametrize(("text", "message"), [("A = 1\nA -> -> B", r"model\.ant .* line 2"), ("", "model.ant")])
def test_invalid_antimony_is_refused(text, message, tmp_path):
    (tmp_path / "model.ant").write_text(text)
    with pytest.raises(se.InputError, match=message):
        se.load_model(tmp_path / "model.ant")


def test_circular_antimony_import_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANTIMONY_SECONDS", 0.5)
    (tmp_path / "model.ant").write_text('import "model.ant"')
    with pytest.raises(se.InputError, match="circular import"):
        se.load_model(tmp_path / "model.ant")


@pytest.mark.parametrize(("module", "extra"), [("antimony", "antimony"), ("libcombine", "combine")])
def test_missing_extra_is_named(module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(se.InputError, match=rf"sbml-estimate\[{extra}\]"):
        se.load_model(write_archive(tmp_path, {"decay.ant": DECAY}))


def test_archive_model_is_the_master_or_the_only_one(tmp_path):
    files = {"models/turnover.xml": build_turnover_sbml(), "decay.ant": DECAY}
    assert se.load_model(write_archive(tmp_path, files, ["decay.ant"])).species == ["A"]
    with pytest.raises(se.InputError, match=r"several models: turnover\.xml.* decay\.ant"):
        se.load_model(write_archive(tmp_path, files))
    files = {"models/turnover.xml": build_turnover_sbml(), "run.sedml": "", "script.py": "raise SystemExit"}
    model = se.load_model(write_archive(tmp_path, files, ["run.sedml", "script.py"]))
    assert model.parameters == se.load_model(build_turnover_sbml()).parameters
    with pytest.raises(se.InputError, match="no PEtab problem or COPASI task"):
        se.load_problem(model.source)


def test_archive_of_petab_problem(tmp_path):
    index = write_v1(tmp_path / "petab")
    archive = write_archive(tmp_path, {path.name: path.read_bytes() for path in index.parent.iterdir()})
    problem = se.load_problem(archive)
    assert problem.evaluate().nll == se.load_problem(index).evaluate().nll
    assert problem.sources == (archive,)
    assert not cli.main(["check", str(archive)])
    assert not cli.main(["graph", str(archive)])


def test_archive_of_copasi_task(tmp_path):
    pytest.importorskip("COPASI")
    from copasi_cases import TaskBuilder, compute_copasi_objective

    (tmp_path / "task").mkdir()
    builder = TaskBuilder(tmp_path / "task")
    builder.experiment("run", "time, fit [A]", [[0, 3], [1, 1.7], [2, 1]])
    builder.item("(step 1).k1", 0.8)
    task = builder.save()
    archive = write_archive(tmp_path, {path.name: path.read_bytes() for path in task.parent.iterdir()})
    assert se.load_problem(archive).evaluate().chi2 == pytest.approx(compute_copasi_objective(task), rel=1e-3)


@pytest.mark.parametrize(
    ("files", "limit", "message"),
    [
        ({"../decay.ant": DECAY}, None, "outside of the archive"),
        ({"model.xml": "text"}, None, r"study\.omex.model\.xml is not SBML"),
        ({"decay.ant": DECAY}, "MAX_ARCHIVE_BYTES", "over 1 bytes"),
        ({"decay.ant": DECAY}, "MAX_ARCHIVE_FILES", "over 1 files"),
    ],
)
def test_invalid_archive_is_refused(files, limit, message, tmp_path, monkeypatch):
    if limit:
        monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(se.InputError, match=message):
        se.load_model(write_archive(tmp_path, files))


def test_truncated_archive_is_refused(tmp_path):
    path = write_archive(tmp_path, {"decay.ant": DECAY})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(se.InputError, match="cannot be read as a COMBINE archive"):
        se.load_model(path)
