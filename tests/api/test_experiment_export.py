"""The fitted model of one experiment, in SBML and in PySB."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import roadrunner
import xarray

import sbml_estimate as se
from pysb_text import write_script
from table_models import build_chain_model, compute_chain_curves
from uncertain_cases import fit_quietly

TIMES = np.array([0.0, 1.0, 2.0, 3.0])
DECAY = """
Monomer("A"), Monomer("B"), Parameter("k", 1), Parameter("A_0", 1)
Initial(A(), A_0), Rule("convert", A() >> B(), k), Observable("left", A())
"""


def test_libroadrunner_reproduces_each_experiment(tmp_path):
    curves = {"a": compute_chain_curves(TIMES, 0.3, 0.15, 3 / 2), "b": compute_chain_curves(TIMES, 0.8, 0.4, 6 / 4)}
    data = {"experiment": ["a"] * 4 + ["b"] * 4, "time": [*TIMES, *TIMES], "B": [*curves["a"][1], *curves["b"][1]]}
    data |= {"amount(A)_0": [3] * 4 + [6] * 4, "cell": [2] * 4 + [4] * 4}
    problem = se.Problem(build_chain_model(), data, ["k1@*"], fix={"k2": "r * k1", "r": 0.5}, noise=1e-3)
    result = fit_quietly(problem, starts=4)
    for name, expected in curves.items():
        result.to_sbml(tmp_path / f"{name}.xml", experiment=name)
        simulated = roadrunner.RoadRunner(str(tmp_path / f"{name}.xml")).simulate(0, 3, 4, ["[A]", "[B]"])
        assert np.array(simulated) == pytest.approx(np.transpose(expected), abs=1e-4)
    with pytest.raises(se.InputError, match="no experiment 'c'"):
        result.to_sbml(tmp_path / "c.xml", experiment="c")


def test_an_experiment_with_a_protocol_is_refused(tmp_path):
    protocol = {"time": 0.5, "target": "A", "action": "add", "value": 1}
    problem = se.Problem(build_chain_model(), {"time": [1], "A": [2]}, "k1", noise=1, protocol=protocol)
    with pytest.raises(se.InputError, match="has a protocol"):
        fit_quietly(problem, starts=1).to_sbml(tmp_path / "a.xml", experiment="e1")


def test_pysb_gets_the_values_of_an_experiment_and_loses_no_fixed_amount(tmp_path):
    model = runpy.run_path(str(write_script(tmp_path, DECAY)))["model"]
    data = {"experiment": ["a", "b"], "time": [1, 1], "A_0": [2, 5], "left": [2 * np.exp(-0.3), 5 * np.exp(-0.7)]}
    result = fit_quietly(se.Problem(model, data, "k@*", noise=1e-3), starts=2)
    assert result.param_values(model, experiment="b") == pytest.approx([0.7, 5], rel=1e-4)
    draws = {"k@a": np.array([[0.1, 0.2]]), "k@b": np.array([[0.6, 0.8]])}
    samples = SimpleNamespace(posterior=xarray.Dataset({k: (("chain", "draw"), v) for k, v in draws.items()}))
    assert se.sample_matrix(result, samples, model, experiment="a").tolist() == [[0.1, 2], [0.2, 2]]
    result = fit_quietly(se.Problem(model, data, "k", fix={"B_0": 1}, noise=1), starts=1)
    with pytest.raises(se.InputError, match=r"no parameter B\(\)"):
        result.param_values(model)
