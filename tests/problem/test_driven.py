"""The variants of a problem that the smoothed data drive."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from network_cases import (
    CHAIN,
    DOSING,
    build_chain,
    build_dosing_model,
    build_network,
    build_ring,
    build_uninformed_problem,
    get_ring_values,
    simulate_measurements,
)
from sbml_estimate.problem.decomposition.driven import build_driven_problem, build_robust_problem
from sbml_estimate.problem.decomposition.split import decompose_problem
from sbml_estimate.problem.objective import Objective
from sbml_estimate.smoothing.inputs import SmoothedData


def predict_means(problem, values):
    objective = Objective(problem)
    return objective.predict(objective.transform.to_search(np.array([values[p.id] for p in problem.parameters]))).mean


def drive_problem(problem, is_decoupled):
    decomposition = decompose_problem(problem.core)
    return build_driven_problem(decomposition, SmoothedData(decomposition).build_mean_curves(), is_decoupled)


def build_chain_case():
    return build_chain(), simulate_measurements(build_chain(), sd=0), CHAIN, {}


def build_dosing_case():
    model = build_dosing_model()
    return model, simulate_measurements(model, model.species, np.linspace(0, 12, 49), sd=0), DOSING, {}


def build_mixed_case():
    proteins = simulate_measurements(build_ring(), ["p0", "p1", "p2"], sd=0).assign(experiment="proteins")
    everything = simulate_measurements(build_ring(), None, np.linspace(0, 6, 31), sd=0).assign(experiment="all")
    return build_ring(), pd.concat([proteins, everything]), get_ring_values(3), {}


def build_preequilibrated_case():
    laws, values = {"in": ("-> A", "u"), "on": ("A -> B", "a * A"), "out": ("B ->", "b * B")}, {"a": 0.8, "b": 0.5}
    data = simulate_measurements(build_network(laws, {"A": 1 / 0.8, "B": 1 / 0.5}, {"u": 2, **values}), sd=0)
    model = build_network(laws, {"A": 0, "B": 0}, {"u": 2, **values})
    return model, data.assign(u=2.0), values, {"preequilibrate": {"u": 1}}


@pytest.mark.parametrize("is_decoupled", [False, True])
@pytest.mark.parametrize(
    "build_case", [build_chain_case, build_dosing_case, build_mixed_case, build_preequilibrated_case]
)
def test_the_true_values_reproduce_exact_data(build_case, is_decoupled):
    model, data, truth, keywords = build_case()
    driven = drive_problem(build_uninformed_problem(model, data, truth, noise=0.02, **keywords), is_decoupled)
    assert driven.model.inputs
    assert predict_means(driven, truth) == approx(driven.measurements.value, abs=0.02)


def test_a_wrong_rate_is_damped_by_relaxation_and_confined_by_decoupling():
    model, data, truth, _ = build_chain_case()
    problem = build_uninformed_problem(model, data, truth, noise=0.02)
    is_downstream = np.isin(problem.core.measurements.observable, [2, 3])
    free, coupled, decoupled = (
        np.abs(predict_means(variant, truth | {"k1": 3.0}) - predict_means(variant, truth))[is_downstream].max()
        for variant in (problem.core, drive_problem(problem, False), drive_problem(problem, True))
    )
    assert decoupled < 1e-6
    assert 1e-3 < coupled < 0.5 * free


def test_the_robust_loss_has_its_closed_form():
    model, data, truth, _ = build_chain_case()
    problem, values = build_uninformed_problem(model, data, truth, noise=0.02).core, truth | {"k1": 3.0}
    sd = np.linspace(0.01, 0.1, len(problem.measurements))
    residuals = (predict_means(problem, values) - problem.measurements.value) / sd
    expected = np.sum((3 * np.arcsinh(residuals / 3)) ** 2)
    assert Objective(build_robust_problem(problem, sd)).score(values).chi2 == approx(expected, rel=1e-5)
