"""The predict and advise commands, and simulate on a result."""

import io

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.cli import main
from table_models import build_document
from uncertain_cases import TIMES, build_noisy_table, fit_quietly


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A dose of 2 at time 0 decays at the rate `k`."""
    model = build_document({"A ->": "k * A"}, {"A": 0}, {"k": 1})
    protocol = {"time": 0, "target": "A", "action": "add", "value": 2}
    problem = se.Problem(model, build_noisy_table(A=2 * np.exp(-0.5 * TIMES)), protocol=protocol)
    return fit_quietly(problem, out=tmp_path_factory.mktemp("fit"))


@pytest.mark.parametrize(("options", "amount"), [([], 2), (["--set", "A_0=3"], 5)])
def test_predict_applies_the_protocol_and_new_values(result, capsys, options, amount):
    assert main(["predict", str(result.folder), "--times", "1,2", *options]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table["value"].to_numpy() == pytest.approx(amount * np.exp(-result.estimates["k"] * np.array([1, 2])), 1e-5)
    assert (table["low"] < table["value"]).all() and (table["value"] < table["high"]).all()


def test_predict_writes_a_plot_and_protects_the_result(result, tmp_path):
    assert main(["predict", str(result.folder), "--times", "1,2", "--out", str(tmp_path / "bands.png")]) == 0
    assert (tmp_path / "bands.png").read_bytes().startswith(b"\x89PNG")
    assert main(["predict", str(result.folder), "--out", str(result.folder / "result.json"), "--overwrite"]) == 2


def test_a_base_without_a_new_condition_is_refused(result, capsys):
    assert main(["predict", str(result.folder), "--base", "e1"]) == 2
    assert "--base is for a new condition" in capsys.readouterr().err


def test_advise_ranks_the_time_of_the_largest_sensitivity_first(result, capsys):
    assert main(["advise", str(result.folder), "--count", "1", "--times", "0.1,2,20"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[1:3] == ["A", "2"]


def test_simulate_says_that_it_omits_the_protocol(result, capsys):
    assert main(["simulate", str(result.folder), "--times", "1"]) == 0
    assert "without the values, doses and pre-equilibration" in capsys.readouterr().err


@pytest.mark.parametrize("times", [[1.0], [np.inf], [1.0, np.inf], [1.0, 2.0, np.inf]])
def test_the_plot_shows_a_lone_time_and_the_steady_state(times):
    bands = pd.DataFrame({"experiment": "a", "quantity": "A", "time": times, "value": 1.0, "low": 0.5, "high": 2.0})
    bands.loc[len(times) - 1, ["value", "low", "high"]] = 7.0, 6.0, 9.0
    (panel,) = se.plot_bands(bands).axes
    assert 7.0 in [line.get_ydata()[0] for line in panel.lines if line.get_marker() == "o"]
    assert panel.get_ylim()[1] >= 9


def test_the_default_times_hold_both_sides_of_a_dose(result):
    protocol = {"time": 1.2345, "target": "A", "action": "add", "value": 10}
    bands = se.predict(result, protocol=protocol)
    assert bands["value"].max() == pytest.approx(10, rel=1e-6)
    assert bands["time"][bands["value"] < 1e-9].max() == pytest.approx(1.2345, abs=1e-4)


def test_a_written_table_is_read_back_with_its_names_and_delimiter(tmp_path):
    model, design, out = (tmp_path / name for name in ("model.xml", "design.csv", "data.tsv"))
    se.load_model(build_document({"A ->": "k * A"}, {"A": 1}, {"k": 1})).to_sbml(model)
    design.write_text("experiment,time,A\n+EGF,1,\n-EGF,1,\n")
    assert main(["simulate-data", str(model), str(design), "--noise", "0.01", "--out", str(out)]) == 0
    assert out.read_text().startswith("experiment\ttime\tA\n'+EGF\t")
    assert list(se.Problem(model, out).measurements["experiment"]) == ["+EGF", "-EGF"]


def test_advise_takes_a_protocol(result, capsys, tmp_path):
    (tmp_path / "late.csv").write_text("time,target,action,value\n18,A,add,2\n")
    options = ["--count", "1", "--times", "0.1,2,20", "--protocol", str(tmp_path / "late.csv")]
    assert main(["advise", str(result.folder), *options]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[1:3] == ["A", "20"]
