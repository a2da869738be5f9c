import numpy as np
import pytest
from pytest import approx
from scipy.special import wrightomega

from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.estimation.runtime.driver import Driver
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting.final_scoring import score_final_fit
from sbml_estimate.fitting.positivity import find_non_negative_states
from sbml_estimate.fitting.reference_loader import ReferenceLoader
from sbml_estimate.problem.objective import Objective

TIMES = np.linspace(0.3, 3, 10)


def build_depletion(michaelis_constant, data=None):
    model = build_ode_model({"S": "-V * S / (K + S)"}, {"S": 1, "V": 1, "K": michaelis_constant})
    return build_ode_problem(model, {"V": 1}, ["S"], TIMES, data, 0.01)


def score_candidates(objective, candidates):
    with Driver(RunSettings(progress=False)) as driver:
        return driver.supervise(
            lambda run: score_final_fit(run, objective, ReferenceLoader(objective.problem), candidates, True), objective
        )[0]


@pytest.mark.parametrize("michaelis_constant", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_a_saturated_rate_stops_when_its_substrate_is_exhausted(michaelis_constant, tolerance):
    expected = michaelis_constant * wrightomega((1 - TIMES) / michaelis_constant - np.log(michaelis_constant))
    objective = Objective(build_depletion(michaelis_constant), "compiled")
    assert objective.predict(objective.start, tolerance=tolerance).mean == approx(expected, abs=20 * tolerance)


def test_only_states_with_a_non_negative_rate_at_zero_are_non_negative():
    rates = {
        "A": "-flux",
        "B": "flux - k * B^2",
        "drained": "k - B",
        "downstream": "drained - downstream",
        "reset": "-reset",
        "driven": "sin(t)",
    }
    initial = dict.fromkeys([*rates, "k"], 1)
    model = build_ode_model(rates, initial, {"flux": "(k * A - B) / (1 + A + B)"}, [("t > 1", {"reset": -1})])
    assert find_non_negative_states(model, initial) == ["A", "B"]


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_an_optimum_with_negative_concentrations_is_passed_over(engine):
    # No tolerance resolves this pole, so S = 1 - V t fits the data exactly. At V = 0.3, S stays positive.
    objective = Objective(build_depletion(1e-30, 1 - TIMES), engine)
    candidates = [Candidate(x, objective.value(x)) for x in np.log([[1.0], [0.3]])]
    scored = score_candidates(objective, candidates)
    assert scored.prediction.mean.min() > -1e-6


def test_a_value_that_does_not_hold_at_the_accurate_tolerance_is_passed_over():
    objective = Objective(build_depletion(0.5, np.exp(-TIMES)))
    false_optimum, optimum = np.log([[30.0], [1.2]])
    candidates = [Candidate(false_optimum, -1e3), Candidate(optimum, objective.value(optimum))]
    scored = score_candidates(objective, candidates)
    assert scored.candidates[0].x == approx(optimum)
    assert "Passed over 1 better fit" in scored.notes[0]
