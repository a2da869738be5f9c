"""Each format loads from a directory with a non-ASCII name, which C++ libraries mishandle on Windows."""

import tempfile
import zipfile
from urllib.parse import unquote

import pytest

import sbml_estimate as se
from sbml_text import COMP, DECAY, document, external, submodel


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Return a directory that also holds the temporary files, as a Windows user's home directory does."""
    path = tmp_path / "Müller 模型"
    path.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


def write_parent_model(path, source):
    text = document(submodel("s", "m"), packages=COMP, beside=external("m", source))
    path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("prefix", ["", "file:"])
def test_nested_external_submodels(directory, prefix):
    (directory / "Teile").mkdir()
    (directory / "Teile" / "größe.xml").write_text(document(*DECAY), encoding="utf-8")
    write_parent_model(directory / "Teile" / "middle.xml", f"{prefix}größe.xml")
    write_parent_model(directory / "whole.xml", f"{prefix}Teile/middle.xml")
    assert se.load_model(directory / "whole.xml").species == ["s__s__A"]


def test_external_submodel_with_absolute_uri(directory):
    (directory / "part.xml").write_text(document(*DECAY), encoding="utf-8")
    write_parent_model(directory / "whole.xml", unquote((directory / "part.xml").as_uri()))
    assert se.load_model(directory / "whole.xml").species == ["s__A"]


def test_antimony_import(directory):
    pytest.importorskip("antimony")
    (directory / "decay.ant").write_text("model decay()\n  A -> ; k * A\n  A = 4; k = 0.5\nend")
    (directory / "main.ant").write_text('import "decay.ant"\nmodel main()\n  part: decay()\nend')
    assert se.load_model(directory / "main.ant").parameters["part_k"] == 0.5


def test_combine_archive(directory):
    pytest.importorskip("libcombine")
    specifications = "http://identifiers.org/combine.specifications"
    entry = f'<content location="größe.xml" format="{specifications}/sbml"/>'
    manifest = f'<omexManifest xmlns="{specifications}/omex-manifest">{entry}</omexManifest>'
    with zipfile.ZipFile(directory / "study.omex", "w") as archive:
        archive.writestr("manifest.xml", f"\ufeff<?xml version='1.0' encoding='UTF-8'?>\n{manifest}")
        archive.writestr("größe.xml", document(*DECAY))
    assert se.load_model(directory / "study.omex").species == ["A"]


def test_copasi_task_with_its_data_file(directory):
    pytest.importorskip("COPASI")
    from copasi_cases import TaskBuilder

    builder = TaskBuilder(directory)
    builder.experiment("first", "time, fit [A]", [(1, 2.5), (2, 1.1)])
    builder.item("(step 1).k1", 0.6)
    assert len(se.load_problem(builder.save()).core.measurements) == 2
