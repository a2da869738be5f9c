"""Common mistakes on the command line get an error that names the remedy."""

from pathlib import Path

import pytest

from sbml_estimate.cli import main

MODEL = str(Path(__file__).parents[2] / "examples" / "cascade" / "model.xml")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("time,S\n0,1 ± 0.1\n1,0.5 ± 0.1\n2,0.3 ± 0.1\n", "'A_sd' or 'A_sem'"),
        (",S,,R,\ntime,mean,SD,mean,SD\n0,1,0.1,1,0.1\n1,0.5,0.1,0.6,0.1\n", "in one header row"),
    ],
)
def test_errors_beside_their_means(tmp_path, capsys, text, remedy):
    (tmp_path / "data.csv").write_text(text, encoding="utf-8")
    assert main(["check", MODEL, str(tmp_path / "data.csv")]) == 2
    assert remedy in capsys.readouterr().err


def test_a_directory_in_place_of_a_problem(tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == 2
    assert "is a directory. Give the PEtab .yaml file" in capsys.readouterr().err


def test_draws_that_are_given_twice(tmp_path, capsys):
    assert main(["sample", str(tmp_path), "--draws", "5", "--option", "draws=7"]) == 2
    assert "sets draws twice" in capsys.readouterr().err
