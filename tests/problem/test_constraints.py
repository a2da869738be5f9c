"""Constraints in the objective, the local search and the fit, against closed forms and SciPy's SLSQP."""

import math

import numpy as np
import pytest
from pytest import approx

import sbml_estimate as se
from constraint_cases import (
    ENGINES,
    build_problem,
    compute_central_differences,
    compute_chain_curves,
    compute_nll,
    compute_peak,
    solve_by_slsqp,
)
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.starts import random_start

CASES = {
    "k1 < 2 * k2": lambda k1, k2: 2 * k2 - k1,
    "0.12 <= k1 * k2 <= 0.125": lambda k1, k2: [k1 * k2 - 0.12, 0.125 - k1 * k2],
    "k1^2 + k2^2 < 0.2": lambda k1, k2: 0.2 - k1**2 - k2**2,
    "k1 > k2": lambda k1, k2: k1 - k2,
    "max_over_time(B) < 1": lambda k1, k2: 1 - compute_peak(k1, k2),
    "B <= 1": lambda k1, k2: 1 - compute_peak(k1, k2),
    "value_at(A, 2) > 0.8": lambda k1, k2: compute_chain_curves(2, k1, k2)[0] - 0.8,
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", CASES)
def test_descend_matches_slsqp_from_feasible_and_infeasible_starts(text, engine):
    objective, expected = build_problem(constraints=[text]).objective(engine), solve_by_slsqp(CASES[text])
    starts = np.random.default_rng(0).uniform(objective.lower, objective.upper, (12 if engine == "compiled" else 2, 2))
    for start in starts:
        fit = descend(objective, start)
        assert np.min(CASES[text](*np.exp(fit.x))) >= 0
        assert np.exp(fit.x) == approx(expected.x, rel=2e-4)
        assert fit.value == approx(expected.fun, abs=2e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_constraint_jacobian_and_penalty_gradient_match_finite_differences(engine):
    objective = build_problem(constraints=["k1 * k2 < 0.05", "max_over_time(B) < 1"]).objective(engine)
    x = np.log([0.6, 0.25])

    def compute_violations(x):
        return np.array([np.exp(x.sum()) - 0.05, compute_peak(*np.exp(x)) - 1])

    def compute_penalized(x):
        return compute_nll(*np.exp(x)) + 5e3 * ((compute_violations(x) + 0.1) ** 2).sum()

    point = objective.linearize_constraints(x)
    assert point.violations == approx(compute_violations(x), abs=1e-5)
    assert point.jacobian == approx(compute_central_differences(compute_violations, x), rel=1e-4)
    with objective.relax_constraints(1e4, 0.1):
        assert objective.gradient(x)[1] == approx(compute_central_differences(compute_penalized, x), rel=1e-3)


def test_objective_is_infinite_outside_and_evaluate_has_no_penalty():
    problem = build_problem(constraints=["0.1 < k1 < 2 * k2"])
    score = problem.evaluate({"k1": 0.5, "k2": 0.2}, gradient=True)
    assert score.objective == score.nll == approx(compute_nll(0.5, 0.2), abs=1e-3)
    assert score.gradient == approx(build_problem().evaluate(gradient=True).gradient)
    assert score.violated_constraints == ("k1 < 2 * k2",)
    objective = problem.objective()
    assert objective.value(np.log([0.5, 0.2])) == objective.gradient(np.log([0.5, 0.2]))[0] == math.inf
    assert objective.value(np.log([0.3, 0.2])) == approx(compute_nll(0.3, 0.2), abs=1e-3)


def test_random_starts_are_feasible():
    objective, rng = build_problem(constraints=["0.12 <= k1 * k2 <= 0.125"]).objective(), np.random.default_rng(0)
    assert all(0.12 <= np.exp(random_start(objective, rng).sum()) <= 0.125 for _ in range(10))


def test_constraint_reads_new_names():
    problem = build_problem(fix={"ratio": "k1 / k2", "limit": 2}, constraints="ratio < limit")
    assert problem.evaluate({"k1": 0.41}).violated_constraints == ("ratio < limit",)
    assert not problem.evaluate({"k1": 0.39}).violated_constraints


def test_assumed_bounds_are_widened_to_reach_a_constraint():
    result = se.fit(build_problem(None, constraints="k1 > 1000"), "multistart", {"starts": 1}, progress=False)
    assert result.estimates["k1"] >= 1000


@pytest.mark.parametrize("constraints", [["k1 > 20"], ["k1 > 2 * k2", "k2 > k1"], ["B > 3"], ["A_0 < 1"]])
def test_infeasible_constraints_are_named(constraints):
    with pytest.raises(se.InputError, match="infeasible") as error:
        se.fit(build_problem(constraints=constraints), workers=1, progress=False)
    assert all(text in str(error.value) for text in constraints)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k1 + k2", "not an inequality"),
        ("k1 <", "not an inequality"),
        ("k1 == k2", "tie that with `fix`"),
        ("k1 = 2", "tie that with `fix`"),
        ("k1 < 1 and k2 < 1", "its own constraint"),
        ("k3 < 1", "'k3' is not in the model"),
        ("2 k1 < 1", "cannot be read"),
        ("2 < 1", "false at any"),
    ],
)
def test_bad_constraint_is_refused_with_its_text(text, message):
    with pytest.raises(se.InputError, match=message) as error:
        build_problem(constraints=[text])
    assert text in str(error.value)
