"""Initial values in observables and noise formulas, and predictions that are always 0."""

import math

import numpy as np
import pytest

import sbml_estimate as se
from table_models import build_chain_model, build_table_model, compute_chain_curves

TIMES = np.array([0.0, 1, 3])


@pytest.mark.parametrize("formula", ["A / max(A)", "A - MIN(A + B)"])
def test_extremum_of_one_argument_is_refused(formula):
    with pytest.raises(se.InputError, match="needs at least two"):
        se.Problem(build_chain_model(), {"time": [1], "y": [1]}, observables={"y": formula})


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_initial_value_is_that_of_each_experiment(engine, tmp_path):
    data = {"experiment": list("aaabbb"), "time": [*TIMES] * 2, "A_0": [5, 5, 5, None, None, None]}
    data["y"] = np.tile(compute_chain_curves(TIMES, a0=1)[1], 2) + 0.1
    options = {"observables": {"y": "amount(B) / amount(A)_0"}, "noise": "0.1 * A_0"}
    problem = se.Problem(build_chain_model(volume=2), data, ["k1", "A_0"], **options)
    score = problem.evaluate({"A_0": 4}, gradient=True, engine=engine)
    assert score.chi2 == pytest.approx(3 / 25 + 3 / 16, 1e-4)
    assert score.gradient["A_0"] == pytest.approx(3 / 4 - 3 / 64, 1e-3)
    exported = se.load_problem(problem.to_petab(tmp_path))
    assert exported.evaluate({"A_0": 4}, engine=engine).nll == pytest.approx(score.nll, 1e-5)


def test_initial_value_follows_the_preequilibration(tmp_path):
    model = build_table_model({"-> A": "v", "A ->": "k * A"}, {"A": 7}, {"v": 1, "k": 0.5})
    data = {"time": TIMES, "v": [3] * 3, "y": 3 - 2 * np.exp(-0.5 * TIMES)}
    problem = se.Problem(model, data, observables={"y": "A / A_0"}, noise=0.01, preequilibrate=True)
    assert problem.evaluate().chi2 == pytest.approx(0, abs=1e-5)
    with pytest.raises(se.InputError, match="A_0 after a pre-equilibration"):
        problem.to_petab(tmp_path)


def test_initial_value_can_be_selected():
    table = build_chain_model().simulate([2], {"A_0": 3}, ["A / A_0", "A_0"])
    assert table.to_numpy()[0] == pytest.approx([2, math.exp(-1), 3], 1e-5)


def test_subsystems_are_fitted_with_an_initial_value_in_an_observable():
    times = np.linspace(0, 10, 21)
    substrate, product = compute_chain_curves(times, 0.8, 0.3)
    problem = se.Problem(
        build_chain_model(), {"time": times, "A": substrate, "y": product / 2}, observables={"y": "B / A_0"}
    )
    result = se.fit(problem, "subsystems", workers=1, progress=False)
    assert [result.estimates["k1"], result.estimates["k2"]] == pytest.approx([0.8, 0.3], 1e-3)


@pytest.mark.parametrize(
    ("columns", "options", "row"),
    [
        ({}, {"noise": "proportional"}, 0),
        ({}, {"noise": "proportional:0.1", "scale": "B"}, 0),
        ({}, {"noise": "log-normal"}, 0),
        ({"B": [0, 1, 1]}, {"noise": "0.1 * B"}, 0),
        ({"B": [0, 0.1, 0], "E": [0] * 3}, {"noise": "proportional"}, 1),
        ({}, {"noise": "proportional", "preequilibrate": {"A": 0}}, 0),
    ],
)
def test_relative_noise_on_a_zero_prediction_names_the_row(columns, options, row):
    with pytest.raises(se.InputError, match=f"row {row}, column 'B'.*0 for all parameter values"):
        se.Problem(build_chain_model(), {"time": TIMES, "B": [0.02, 1, 1], **columns}, **options)


@pytest.mark.parametrize(
    ("columns", "options"),
    [({"B": [0, 1, 1]}, {}), ({"B_0": [1] * 3}, {}), ({}, {"offset": "B"}), ({}, {"estimate": {"B_0": (0.01, 1)}})],
)
def test_proportional_noise_is_accepted_where_the_prediction_can_match(columns, options):
    problem = se.Problem(
        build_chain_model(), {"time": TIMES, "B": [0.02, 1, 1], **columns}, noise="proportional", **options
    )
    assert len(problem.measurements) == 3
