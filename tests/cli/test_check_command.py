"""The check command, and the arguments that state a problem."""

import argparse
import re

import libsbml
import pytest

import sbml_estimate as se
from sbml_estimate.cli import main
from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem
from table_models import build_chain_document, extract_problem_data


@pytest.fixture
def files(tmp_path):
    libsbml.writeSBMLToFile(build_chain_document(volume=2.0), str(tmp_path / "model.xml"))
    (tmp_path / "data.csv").write_text("experiment,time,A,amount(A),E,remark\nx,1,1,2,1,ok\nx,2,,1.5,1,\ny,1,1,2,3,\n")
    return [str(tmp_path / "model.xml"), str(tmp_path / "data.csv")]


def test_check_reports_the_interpretation_of_all_inputs(files, capsys):
    assert main(["check", *files]) == 0
    text = re.sub(r"\s+", " ", capsys.readouterr().out)
    for expected in (
        "5 measurements in 2 experiments",
        "A measured: the concentration of A",
        "amount(A) measured: the amount of A",
        "E set by each experiment: the concentration of E",
        "remark not used",
        "1 empty cell dropped: 1 of A",
        "k1 0.5 0.0005 500 log bounds assumed",
        "No effect on the data, so no estimate k2",
        "Subsystems",
        "multistart: applies",
        "negative log-likelihood",
    ):
        assert expected in text


def test_the_arguments_state_what_python_does(files):
    parser = argparse.ArgumentParser()
    add_problem_arguments(parser)
    argv = (
        "--estimate k1=1e-3:10 --estimate k2@* --estimate A_0 --estimate s=1:4:lin --fix cell=3 --start A_0=5 "
        "--prior k1=log-normal:0:1 --observable blot=s*(A+B) --rename A=blot --offset blot --scale amount(A) "
        "--noise laplace --noise blot=proportional:0.1 --ignore remark --preequilibrate E=0"
    )
    stated = build_problem(parser.parse_args([*files, *argv.split()]))
    written = se.Problem(
        *files,
        {"k1": (1e-3, 10), "k2@*": None, "A_0": None, "s": (1, 4, "lin")},
        fix={"cell": 3},
        start={"A_0": 5},
        priors={"k1": ("log-normal", 0, 1)},
        observables={"blot": "s * (A + B)"},
        rename={"A": "blot"},
        offset="blot",
        scale=["amount(A)"],
        noise={"*": "laplace", "blot": "proportional:0.1"},
        ignore="remark",
        preequilibrate={"E": 0},
    )
    assert extract_problem_data(stated) == extract_problem_data(written)
    for part in ("parameters", "observables", "fixed"):
        assert getattr(stated.core, part) == getattr(written.core, part)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("{model} absent.csv", "absent.csv: there is no such file"),
        ("{data} {model}", "Give the model first"),
        ("{model} {data} --estimate k1,k2", "Pass each name separately"),
        ("{model}", "With a model, give its data too"),
        ("{model} {data} --estimate k1=10:1", "Put the lower bound first"),
        ("{model} {data} --observable A", "write it as NAME=VALUE"),
        ("problem.yaml --noise laplace", "--noise is for a model with a data table"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(files, capsys, argv, message):
    assert main(["check", *(word.format(model=files[0], data=files[1]) for word in argv.split())]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
