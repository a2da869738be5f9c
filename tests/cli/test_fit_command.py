import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from fake_plugins import METHODS, install_plugin
from sbml_estimate.cli import list_commands, main
from sbml_estimate.cli.fit import _create_output_directory

TESTS = Path(__file__).parents[1]
MODEL, DATA = (str(TESTS.parent / "examples" / "cascade" / name) for name in ("model.xml", "data.csv"))
KILL_SIGNAL = signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL
TRUTH = {"k1": 0.07, "k2": 0.6, "k3": 0.05, "k4": 0.3, "V": 0.017, "Km": 0.3}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_example_is_fitted_with_no_options(capsys):
    Path("fit-1").mkdir()
    assert main(["fit", MODEL, DATA]) == 0
    printed = capsys.readouterr()
    record = json.loads(Path("fit-2/result.json").read_text())
    assert record["nll"] == pytest.approx(-252.04, abs=0.01)
    assert np.median([abs(record["estimates"][name] / value - 1) for name, value in TRUTH.items()]) < 0.1
    assert all(f"\n{name} " in printed.out for name in TRUTH) and "fit-2" in printed.err

    assert main(["simulate", "fit-2", "--times", "0,1", "--select", "S"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).S[1] == pytest.approx(0.5927, abs=0.03)
    assert main(["resume", "fit-2"]) == 0
    assert capsys.readouterr().out == printed.out
    assert main(["fit", MODEL, DATA, "--out", "fit-2"]) == 2
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["fit", "absent.xml", DATA], "absent.xml"),
        (["fit", MODEL, "absent.csv"], "absent.csv"),
        (["fit", DATA, DATA], "data.csv"),
        (["fit", MODEL], "model.xml"),
        (["fit", MODEL, "column.csv"], "Sx"),
        (["fit", MODEL, "text.csv"], "high"),
        (["fit", MODEL, DATA, "--estimate", "k9"], "k9"),
        (["fit", MODEL, DATA, "--estimate", "k1=10:1"], "k1"),
        (["fit", MODEL, DATA, "--method", "annealing"], "multistart"),
        (["fit", MODEL, DATA, "--option", "colour=red"], "colour"),
        (["fit", MODEL, DATA, "--option", "colour"], "NAME=VALUE"),
        (["fit", MODEL, DATA, "--workers", "0"], "workers"),
        (["fit", MODEL, DATA, "--out", "text.csv"], "text.csv"),
        (["fit", MODEL, DATA, "--out", "text.csv/below"], "text.csv"),
        (["fit", MODEL, DATA, "--out", "long" * 99], "Cannot write" if os.name == "nt" else "too long"),
        pytest.param(
            ["fit", MODEL, DATA, "--out", "run?"],
            "Cannot write",
            marks=pytest.mark.skipif(os.name != "nt", reason="only Windows reserves the character"),
        ),
        (["fit", MODEL, "--seed", "1", "text.csv"], "high"),
        (["simulate", MODEL, "--times", "0:1"], "START:END:COUNT"),
        (["simulate", MODEL, "--times", "0:1:1e12"], "at most"),
        (["simulate", MODEL, "--set", "k1=fast"], "fast"),
        (["simulate", MODEL, "--out", "text.csv"], "--overwrite"),
        (["resume", "nowhere"], "nowhere"),
        (["methods", "annealing"], "multistart"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing_behind(capsys, argv, message):
    Path("column.csv").write_text("time,Sx\n0,1\n1,2\n")
    Path("text.csv").write_text("time,S\n0,1\n1,high\n")
    assert main(argv) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("sbml-estimate: error:") == 1 and not printed.out
    assert sorted(os.listdir()) == ["column.csv", "text.csv"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["fitt"], "simulate"),
        (["--seed", "1", "fit"], "COMMAND"),
        (["fit", MODEL, DATA, "--seed", "x"], "fit --help"),
        (["fit", MODEL, DATA, "--colour"], "--colour"),
        (["fit", MODEL, DATA, "--estimate", "k1", "k2"], "repeated"),
    ],
)
def test_a_mistyped_command_gets_one_line(capsys, argv, message):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_concurrent_fits_get_distinct_directories():
    with _create_output_directory() as first, _create_output_directory() as second:
        assert first != second
    assert not os.listdir()


def test_simulate_follows_the_closed_form():
    changes = ["--set", "k2=0", "--set", "k1=0.5", "--set", "S_0=2"]
    assert main(["simulate", MODEL, "--times", "0:4:5", *changes, "--select", "S", "--out", "curve.csv"]) == 0
    table = pd.read_csv("curve.csv")
    assert list(table.S) == pytest.approx(2 * np.exp(-0.5 * np.arange(5)), rel=1e-5)


def test_help_loads_no_numerical_library():
    script = (
        "import contextlib, sys; from sbml_estimate.cli import main\n"
        f"for command in {list(list_commands())}:\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "sys.exit(', '.join({'numpy', 'libsbml', 'symengine'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("sent", [KILL_SIGNAL, signal.SIGINT])
def test_a_killed_or_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch, capsys, sent):
    site = install_plugin(tmp_path / "site", "fakes", **METHODS)
    monkeypatch.syspath_prepend(site)
    Path("data.csv").write_text(Path(DATA).read_text())
    argv = ["fit", MODEL, "data.csv", "--method", "starts", "--workers", "1", "--out", "run"]
    script = (
        "import runpy, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job inherits SIG_IGN.
        "runpy.run_module('sbml_estimate', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *argv],
        env=os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{TESTS}", "SIGNAL_AT": f"{int(sent)}:3"},
        capture_output=True,
        text=True,
        check=False,
    )
    if sent == signal.SIGINT:
        assert done.returncode == 0 and "resume run" in done.stderr, done.stderr
        assert se.load_result("run").ending == "interrupted"
    assert main(argv) == 2 and "unfinished fit" in capsys.readouterr().err

    Path("data.csv").unlink()
    assert main(["resume", "run"]) == 0
    assert "with 3 finished tasks" in capsys.readouterr().err
    resumed, whole = se.load_result("run"), se.fit(se.Problem(MODEL, DATA), "starts")
    assert (resumed.estimates, resumed.nll, resumed.ending) == (whole.estimates, whole.nll, "finished")
    assert not Path("run/checkpoints").exists()


def test_each_note_is_printed_once_and_the_headline_precedes_the_table(tmp_path, capsys):
    example = Path(__file__).parents[2] / "examples" / "cascade"
    assert main(["fit", str(example / "model.xml"), str(example / "data.csv"), "--out", str(tmp_path / "out")]) == 0
    printed, result = capsys.readouterr(), se.load_result(tmp_path / "out")
    text = " ".join((printed.err + printed.out).split())
    assert result.problem.notes and [text.count(note) for note in result.notes] == [1] * len(result.notes)
    assert text.index(result.summary.headline) < text.index("std. error")
