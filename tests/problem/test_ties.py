"""Tied parameters and priors on formulas, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import sbml_estimate as se
from constraint_cases import (
    BOUNDS,
    ENGINES,
    TIMES,
    build_problem,
    compute_central_differences,
    compute_nll,
    solve_by_slsqp,
)
from sbml_estimate.estimation.local import descend
from table_models import build_chain_model, compute_chain_curves


def check_value_and_gradient(problem, engine, function, values):
    score = problem.evaluate(values, gradient=True, engine=engine)
    point = np.array(list(values.values()))
    assert score.objective == approx(function(*point), abs=2e-3)
    expected = compute_central_differences(lambda x: function(*x), point)
    assert [score.gradient[name] for name in values] == approx(expected, rel=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_tie_to_a_new_parameter(engine):
    problem = build_problem(["k1", "K"], fix={"k2": "K * k1"})
    assert problem.parameters["K"].value == approx(0.4)
    check_value_and_gradient(problem, engine, lambda k1, ratio: compute_nll(k1, ratio * k1), {"k1": 0.6, "K": 0.5})


def test_chained_ties_and_initial_values():
    problem = build_problem(["K"], fix={"k2": "k1 / A_0", "k1": "2 * K"})
    assert problem.evaluate({"K": 0.3}).nll == approx(compute_nll(0.6, 0.3), abs=1e-3)


def test_tied_noise_level():
    tied = build_problem([*BOUNDS, "sd"], noise={"A": "sd", "B": "sd_B"}, fix={"sd_B": "2 * sd"}, start={"sd": 1})
    expected = build_problem(noise={"A": 0.1, "B": 0.2}).evaluate().nll
    assert list(tied.parameters) == ["k1", "k2", "sd"]
    assert tied.evaluate({"sd": 0.1}).nll == approx(expected)


def test_tie_follows_each_experiment():
    curves = [compute_chain_curves(TIMES, k1, 0.4 * k1)[1] for k1 in (0.5, 1.0)]
    data = {"experiment": np.repeat(["a", "b"], 8), "time": np.tile(TIMES, 2), "B": np.concatenate(curves)}
    model, fix = build_chain_model(), {"k2": "K * k1"}
    copies = se.Problem(model, data, ["k1@*", "K"], fix=fix, noise=0.1, constraints="k1@a > k1@b")
    score = copies.evaluate({"k1@a": 0.5, "k1@b": 1.0, "K": 0.4})
    assert (score.chi2, score.violated_constraints) == (approx(0, abs=1e-8), ("k1@a > k1@b",))
    column = se.Problem(model, {**data, "k1": np.repeat([0.5, 1.0], 8)}, ["K"], fix=fix, noise=0.1)
    assert column.evaluate({"K": 0.4}).chi2 == approx(0, abs=1e-8)
    one = se.Problem(model, data, ["k1", "k2"], fix={"k1@b": "2 * k1", "k2@b": "2 * k2"}, noise=0.1)
    assert one.evaluate().chi2 == approx(0, abs=1e-8)


def test_tied_value_cannot_be_set():
    with pytest.raises(se.InputError, match="k2 is tied to 2 \\* k1"):
        build_problem(None, fix={"k2": "2 * k1"}).evaluate({"k2": 1.0})


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("key", ["k1 * k2 / (k1 + k2)", "k1*k2/(k1+k2)"])
def test_prior_on_a_formula(key, engine):
    def compute_objective(k1, k2):
        return compute_nll(k1, k2) - stats.norm.logpdf(k1 * k2 / (k1 + k2), 0.16, 0.001)

    problem = build_problem(priors={key: ("normal", 0.16, 0.001)})
    check_value_and_gradient(problem, engine, compute_objective, {"k1": 0.6, "k2": 0.25})
    objective = problem.objective(engine)
    expected = solve_by_slsqp(lambda k1, k2: 1.0, compute_objective)
    assert np.exp(descend(objective, objective.start).x) == approx(expected.x, rel=1e-4)


def test_prior_on_a_tied_parameter():
    problem = build_problem(["k1", "K"], fix={"k2": "K * k1"}, priors={"k2": ("normal", 0.3, 0.1)})
    score = problem.evaluate()
    assert score.objective - score.nll == approx(-stats.norm.logpdf(0.2, 0.3, 0.1))


def test_uniform_prior_on_a_formula_is_a_constraint():
    objective = build_problem(priors={"k1 / k2": ("uniform", 3, 5)}).objective()
    fit, expected = descend(objective, objective.start), solve_by_slsqp(lambda k1, k2: k1 - 3 * k2)
    assert fit.value == approx(expected.fun + np.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fix": {"k2": "Kd * k1"}}, "'Kd' is not in the model.*estimate or fix it"),
        ({"fix": {"k2": "k1 * A"}}, "write A_0"),
        ({"fix": {"k2": "k1 * time"}}, "cannot depend on time"),
        ({"fix": {"k2": "2 * k1", "k1": "k2"}}, "define each other"),
        ({"fix": {"k2": "2 * k1"}, "estimate": ["k1", "k2"]}, "also estimated"),
        ({"fix": {"k*": "2 * k1"}}, "not a pattern"),
        ({"priors": {"k1 * A": ("normal", 1, 1)}}, "formula of constants"),
        ({"priors": {"k1 * k3": ("normal", 1, 1)}}, "'k3' is not in the model"),
    ],
)
def test_bad_formula_is_refused(keywords, message):
    with pytest.raises(se.InputError, match=message):
        build_problem(**{"estimate": None, **keywords})
