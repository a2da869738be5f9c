import math
from dataclasses import replace

import numpy as np
import pytest

from ode_cases import build_ode_model, build_ode_problem, parse_test_formula
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.operation_budget import compute_stage_operations, limit_operations
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.relations import Constraint


@pytest.mark.parametrize("is_constrained", [False, True])
def test_local_fits_share_the_limit_and_keep_finite_values(is_constrained):
    times = np.linspace(0, 5, 20)
    model = build_ode_model({"x": "-k * x"}, {"x": 1, "k": 1})
    problem = build_ode_problem(model, {"k": 20}, ["x"], times, np.exp(-0.5 * times), 0.01)
    if is_constrained:
        constraint = Constraint(text="k >= 0.1", smaller=parse_test_formula(0.1), larger=parse_test_formula("k"))
        problem = replace(problem, constraints=(constraint,))
    objective = Objective(problem)
    with limit_operations(1.0):
        first, second = (descend(objective, objective.start) for _ in range(2))
    assert first.iterations <= 1
    assert second.iterations == 0
    assert second.value == pytest.approx(objective.value(objective.start))
    assert math.exp(descend(objective, objective.start).x[0]) == pytest.approx(0.5, rel=1e-4)


def test_the_stage_limit_is_proportional_to_the_search():
    small, large = (compute_stage_operations({"search_operations": count}) for count in (1e11, 1e12))
    assert large == pytest.approx(10 * small)
    assert compute_stage_operations({}) < math.inf
