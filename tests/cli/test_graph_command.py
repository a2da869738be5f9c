"""The graph command."""

import pytest

from network_cases import build_ring, simulate_measurements
from sbml_estimate.cli import main


@pytest.fixture
def files(tmp_path):
    build_ring().to_sbml(tmp_path / "model.xml")
    simulate_measurements(build_ring()).to_csv(tmp_path / "data.csv", index=False)
    return [str(tmp_path / "model.xml"), str(tmp_path / "data.csv")]


def test_a_model_alone_gives_its_graph(files, capsys):
    assert main(["graph", files[0]]) == 0
    printed = capsys.readouterr().out
    assert "m0 <- p2" in printed
    assert "Subsystem" not in printed


def test_data_give_subsystems_and_a_partition_joins_them(files, capsys):
    assert main(["graph", *files, "--partition", "m0+p0,m1+p1", "--partition", "m2+p2"]) == 0
    printed = capsys.readouterr().out
    assert "Subsystem 2: m1, p1\n  inputs:      p0\n  parameters:  tx1, dm1, dp1" in printed
    assert "splits into 3 subsystems" in printed


def test_a_directory_gets_the_drawings_and_models_and_is_not_overwritten(files, tmp_path, capsys):
    out = tmp_path / "parts"
    command = ["graph", *files, "--partition", "m0+p0+m1+p1,m2+p2", "--out", str(out)]
    assert main(command) == 0
    assert {path.name for path in out.glob("[!.]*")} == {"graph.png", "smoothing.png", "1_m0_p0.xml", "2_m2_p2.xml"}
    (out / "graph.png").write_text("mine")
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err
    assert (out / "graph.png").read_text() == "mine"


def test_a_partition_without_data_is_refused(files, capsys):
    assert main(["graph", files[0], "--partition", "m0+p0"]) == 2
    assert "Pass its data too" in capsys.readouterr().err
