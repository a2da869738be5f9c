"""Counts per interval keep a likelihood after their total has saturated."""

import numpy as np
import pytest
from scipy import stats

import sbml_estimate as se
from table_models import build_table_model

TIMES = np.arange(1.0, 11.0)
COUNTS = [390, 240, 150, 85, 50, 35, 20, 12, 7, 4]


def build_problem(formula, times=TIMES, noise="poisson"):
    model = build_table_model({"S -> C": "k * S"}, {"S": 1000, "C": 0}, {"k": 0.5})
    return se.Problem(model, {"time": times, "cases": COUNTS}, ["k"], observables={"cases": formula}, noise=noise)


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
@pytest.mark.parametrize("formula", ["increment(C)", "-increment(S)"])
def test_a_saturated_total_has_a_finite_objective(formula, engine):
    problem = build_problem(formula)
    expected = -stats.poisson(-np.diff(1000 * np.exp(-0.5 * np.arange(11)))).logpmf(COUNTS).sum()
    assert problem.evaluate(engine=engine).nll == pytest.approx(expected, rel=1e-5)
    assert all(1e3 < problem.evaluate({"k": k}, engine=engine).nll < np.inf for k in (5, 20, 100, 400))


@pytest.mark.parametrize(("formula", "times"), [("increment(S)", TIMES), ("increment(C)", TIMES - 1)])
def test_a_negative_increment_or_an_empty_interval_has_no_likelihood(formula, times):
    with pytest.raises(se.InputError, match="has no likelihood"):
        build_problem(formula, times).evaluate()
