"""The values of a new condition in `predict` and `advise`, against closed forms."""

import numpy as np
import pytest
from symengine import Symbol

import sbml_estimate as se
from sbml_estimate.analysis.design.experimental_design import list_measurable_quantities
from sbml_estimate.analysis.prediction.query import resolve_experiments
from sbml_estimate.api.result_arguments import get_parameter_indices
from sbml_estimate.problem.curves import simulate_curves
from table_models import build_table_model
from uncertain_cases import fit_quietly

TIMES = np.array([0.0, 0.5])
DATA = {"experiment": ["wild", "mutant"], "time": [1, 1], "A": [1.0, 2.0], "u": [3, 3]}


def build_problem(estimate=("s",), columns=None, rules=None, **keywords):
    """dA/dt = s + u - k A."""
    model = build_table_model({"-> A": "s + u", "A ->": "k * A"}, {"A": 0}, {"s": 1, "u": 0.5, "k": 1}, rules)
    return se.Problem(model, DATA | (columns or {}), estimate, noise=0.1, **keywords)


def simulate_condition(problem, settings, base=None):
    experiments = resolve_experiments(problem.core, {"new": settings}, base)
    return simulate_curves(problem.core, {}, [Symbol("A")], TIMES, experiments).ravel()


def compute_relaxation(start, source, k):
    return pytest.approx(source / k + (start - source / k) * np.exp(-k * TIMES), rel=1e-5)


@pytest.mark.parametrize("base", [None, "wild"])
@pytest.mark.parametrize(
    ("preequilibrate", "settings", "expected"),
    [
        ({"u": 0}, {"k": 4}, (1 / 4, 4, 4)),
        ({"u": 0}, {"k": 4, "k_pre": 2}, (1 / 2, 4, 4)),
        ({"u": 0}, {"k": 4, "u": 7}, (1 / 4, 8, 4)),
        ({"u": 0}, {"k": 4, "s": 2}, (1 / 4, 5, 4)),
        ({"u": 0}, {"k": 4, "s": 2, "s_pre": 2}, (2 / 4, 5, 4)),
        ({"u": 0}, {"k": 4, "u_pre": 5}, (6 / 4, 4, 4)),
        (True, {"k": 4}, (1.5, 4, 4)),
    ],
)
def test_a_constant_applies_when_it_does_in_the_data(preequilibrate, settings, expected, base):
    problem = build_problem(columns={"k": [1, 0.1]}, preequilibrate=preequilibrate)
    assert simulate_condition(problem, settings, base) == compute_relaxation(*expected)


def test_a_stimulus_that_no_experiment_applies_starts_at_time_zero():
    problem = build_problem(columns={"u": [0, 0]}, preequilibrate={"u": 0})
    assert simulate_condition(problem, {"u": 5}) == compute_relaxation(1, 6, 1)


@pytest.mark.parametrize("settings", [{"k": 4}, {"u": 3}])
def test_a_tie_holds_during_the_preequilibration(settings):
    problem = build_problem(["r"], {"k": [1, 0.1]}, fix={"s": "r * k"}, start={"r": 2}, preequilibrate={"u": 0})
    k = settings.get("k", 1)
    assert simulate_condition(problem, settings) == compute_relaxation(2, 2 * k + 3, k)


def test_a_group_estimate_is_not_replaced_by_the_model_value_during_the_preequilibration():
    problem = build_problem(["k@*"], preequilibrate={"u": 0})
    with pytest.raises(se.InputError, match="must set k and k_pre or name its `base`"):
        simulate_condition(problem, {"k": 4})
    assert simulate_condition(problem, {"k": 4, "k_pre": 2}) == compute_relaxation(1 / 2, 4, 4)


def test_two_names_for_one_value_are_refused():
    with pytest.raises(se.InputError, match="A_0 and another name both set A"):
        simulate_condition(build_problem(), {"A": 2, "A_0": 3})


def test_a_value_before_time_zero_needs_a_preequilibration():
    with pytest.raises(se.InputError, match="k_pre has no effect"):
        simulate_condition(build_problem(), {"k_pre": 2})


@pytest.mark.parametrize(("estimate", "base"), [("dose", None), ("dose@*", "mutant")])
def test_a_condition_sets_the_new_names_of_ties_and_protocols(estimate, base):
    protocol = {"time": 0, "target": "A", "action": "add", "value": "dose"}
    problem = build_problem({"r": (0.1, 9), estimate: (0.1, 9)}, fix={"s": "r * k"}, protocol=protocol, scale="A")
    assert simulate_condition(problem, {"dose": 7, "r": 5}, base) == compute_relaxation(7, 8, 1)
    with pytest.raises(se.InputError, match="reads scale_A"):
        simulate_condition(problem, {"scale_A": 2}, base)


def test_a_base_selects_the_experiment_of_a_protocol_and_a_name_selects_its_copies():
    result = fit_quietly(build_problem(["k@*"]), starts=2)
    protocol = {"time": 0, "target": "A", "action": "add", "value": 5}
    bands = se.predict(result, times=TIMES, base="mutant", protocol=protocol)
    assert bands["value"].to_numpy() == compute_relaxation(5, 4, result.estimates["k@mutant"])
    assert get_parameter_indices(result, "k") == get_parameter_indices(result, ["k@*", "k@wild"]) == [0, 1]


def test_a_species_that_a_rule_reports_is_not_offered_as_unmeasured():
    problem = build_problem(rules={"total": "A"}, rename={"A": "total"})
    assert list_measurable_quantities(problem.core) == ["total"]


def test_steady_states_are_not_advised_for_a_ratio_that_they_cannot_separate():
    model = build_table_model({"-> A": "s * u", "A ->": "k * A"}, {"A": 0}, {"s": 1, "u": 1, "k": 1})
    problem = se.Problem(model, {"u": [1, 2, 3], "A": [2.1, 3.9, 6.0]}, noise=0.1, time="steady-state")
    result = fit_quietly(problem, starts=2)
    assert se.advise(result).empty
    assert se.advise(result, times=[0.1 / result.estimates["k"], np.inf], count=1)["time"].item() < np.inf
