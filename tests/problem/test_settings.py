"""Values that a user sets: when they apply, and the refusal of those without effect."""

import math

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis.prediction.query import resolve_experiments
from sbml_estimate.problem.curves import simulate_curves
from table_models import build_table_model


def compute_bound(ligand, receptor=1.0):
    total = ligand + receptor + 0.5
    return (total - math.sqrt(total**2 - 4 * ligand * receptor)) / 2


def build_binding_model(has_expression):
    from pysb import Expression, Initial, Model, Monomer, Observable, Parameter, Rule

    model = Model(_export=False)

    def add_component(component_class, *arguments):
        model.add_component(component := component_class(*arguments, _export=False))
        return component

    ligand, receptor = add_component(Monomer, "L", ["r"]), add_component(Monomer, "R", ["l"])
    amount = add_component(Parameter, "dose", 1)
    if has_expression:
        amount = add_component(Expression, "amount", amount * add_component(Parameter, "factor", 1))
    model.add_initial(Initial(ligand(r=None), amount, _export=False))
    model.add_initial(Initial(receptor(l=None), add_component(Parameter, "R_0", 1), _export=False))
    rates = add_component(Parameter, "kf", 1), add_component(Parameter, "kr", 0.5)
    add_component(Rule, "bind", ligand(r=None) + receptor(l=None) | ligand(r=1) % receptor(l=1), *rates)
    add_component(Observable, "bound", ligand(r=1) % receptor(l=1))
    return se.load_model(model)


@pytest.fixture(scope="module", params=[False, True], ids=["parameter", "expression"])
def binding_model(request):
    return build_binding_model(request.param)


def predict_bound(problem, settings, base=None):
    experiments = resolve_experiments(problem.core, {"new": settings}, base)
    return simulate_curves(problem.core, {}, [problem.core.observables[0].formula], [50], experiments).item()


def test_pysb_initial_parameter_sets_its_species_after_preequilibration(binding_model):
    data = {"experiment": ["a", "b", "c"], "time": [50] * 3, "dose": [2, 4, None], "R_0": [1, 3, 1]}
    data["bound"] = [compute_bound(2), compute_bound(4, 3), compute_bound(7)]
    problem = se.Problem(binding_model, data, ["dose"], noise=0.01, preequilibrate={"dose": 0})
    assert problem.evaluate({"dose": 7}).chi2 == pytest.approx(0, abs=1e-4)
    assert predict_bound(problem, {"dose": 5}) == pytest.approx(compute_bound(5), 1e-5)
    assert predict_bound(problem, {"dose": 5}, "b") == pytest.approx(compute_bound(5, 3), 1e-5)
    assert predict_bound(problem, {"R_0": 2}) == pytest.approx(compute_bound(1, 2), 1e-5)


def test_pysb_initial_amount_that_the_data_hold_throughout_applies_before_time_zero(binding_model):
    data = {"time": [50] * 2, "R_0": [1, 3], "dose": [2, 2], "bound": [1, 1]}
    problem = se.Problem(binding_model, data, ["kf"], noise=0.01, preequilibrate={"dose": 1})
    expected = compute_bound(2 + compute_bound(1, 5), 5)
    assert predict_bound(problem, {"R_0": 5}) == pytest.approx(expected, 1e-5)


def test_pysb_dose_replaces_only_the_free_species(binding_model):
    data = {"time": [50], "dose": [2], "bound": [compute_bound(2 + compute_bound(1))]}
    problem = se.Problem(binding_model, data, ["kf"], noise=0.01, preequilibrate=True)
    assert problem.evaluate().chi2 == pytest.approx(0, abs=1e-4)


@pytest.fixture(scope="module")
def dosed_model():
    reactions = {"A -> B": "k * A", "B ->": "q * B"}
    constants = {"k": 1, "q": 1, "dose": 1, "unused": 1, "gain": 1}
    return build_table_model(
        reactions, {"A": 0, "B": 0}, constants, {"twice": "2 * dose", "y": "gain * B"}, {"A": "twice"}
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"dose": [3]}, {"preequilibrate": True}, "value of dose cannot have any effect.*column 'A_0'"),
        ({}, {"preequilibrate": {"dose": 0}}, "from time 0: the value of dose"),
        ({"dose": [3], "A_0": [1]}, {}, "initial value of A, which is set directly"),
        ({"dose": [3]}, {"estimate": ["A_0"]}, "initial value of A, which is set directly"),
        ({"unused": [3]}, {}, "value of unused"),
        ({"gain_pre": [3]}, {}, "pre-equilibration: the value of gain"),
        ({}, {"fix": {"unused": 2}}, "fix: the value of unused"),
    ],
)
def test_table_value_without_effect_is_refused(dosed_model, columns, options, message):
    with pytest.raises(se.InputError, match=message):
        se.Problem(dosed_model, {"time": [1], "y": [1], **columns}, **options)


def test_released_state_follows_the_dose_of_a_table_and_of_a_condition(dosed_model):
    data = {"time": [1, 1], "dose": [3, 4], "B": [6 / math.e, 8 / math.e]}
    problem = se.Problem(dosed_model, data, noise=0.01, preequilibrate={"A": 0})
    assert problem.evaluate().chi2 == pytest.approx(0, abs=1e-4)
    for base in (None, "e1"):
        experiments = resolve_experiments(problem.core, {"new": {"dose": 5}}, base)
        values = simulate_curves(problem.core, {}, [problem.core.observables[0].formula], [1], experiments)
        assert values.item() == pytest.approx(10 / math.e, 1e-5)


def test_condition_and_values_without_effect_are_refused(dosed_model):
    problem = se.Problem(dosed_model, {"time": [1], "B": [1], "q": [2]}, preequilibrate={"k": 2})
    with pytest.raises(se.InputError, match="condition 'new': the value of dose"):
        resolve_experiments(problem.core, {"new": {"dose": 5}})
    for name, message in (("unused", "value of unused"), ("q", "every experiment sets q")):
        with pytest.raises(se.InputError, match=message):
            problem.evaluate({name: 5.0})
    for values in ({"unused": 5}, {"dose": 5, "A_0": 1}):
        with pytest.raises(se.InputError, match="cannot have any effect"):
            dosed_model.simulate([1], values)
    table = dosed_model.simulate([0], {**dosed_model.parameters, "gain": 3, "dose": 2}, ["A"])
    assert np.allclose(table["A"], 4)
