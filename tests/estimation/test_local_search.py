import dataclasses

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import least_squares

from ode_cases import ENGINES, build_ode_model, build_ode_problem
from sbml_estimate.estimation import local
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.problem.objective import Objective

TIMES = np.linspace(0, 10, 30)
DATA = 5 * np.exp(-0.4 * TIMES) + 1 + np.random.default_rng(0).normal(0, 0.1, len(TIMES))


def build_decay_objective(engine="compiled"):
    values = {"k": 3.0, "scale": 0.1, "offset": 20.0, "sd": 5.0}
    decay = build_ode_model({"x": "-k * x"}, {"x": 1, "k": 1})
    return Objective(build_ode_problem(decay, values, ["scale * x + offset"], TIMES, DATA, "sd"), engine)


def compute_reference_fit(max_k=np.inf):
    """SciPy's estimate on the closed form, with the noise level that follows from it."""
    bounds = 0, [max_k, np.inf, np.inf]
    fit = least_squares(lambda p: p[1] * np.exp(-p[0] * TIMES) + p[2] - DATA, [0.1, 1, 1], bounds=bounds, ftol=1e-14)
    return [*fit.x, np.sqrt(np.mean(fit.fun**2))]


@pytest.mark.parametrize("engine", ENGINES)
def test_descend_finds_scipys_optimum(engine):
    objective = build_decay_objective(engine)
    candidate = descend(objective, objective.start)
    assert candidate.status == "converged"
    assert np.exp(candidate.x) == approx(compute_reference_fit(), rel=1e-4)
    assert candidate.value == approx(objective.value(candidate.x), abs=1e-4)


def test_scales_offsets_and_noise_are_solved_without_a_step():
    objective = build_decay_objective()
    start = np.log([compute_reference_fit()[0], 0.1, 20, 5])
    assert np.exp(descend(objective, start, max_iterations=0).x) == approx(compute_reference_fit(), rel=1e-2)


@pytest.mark.parametrize("initial_divisor", [1e-3, 1e3])
def test_a_scale_that_divides_is_solved_without_a_step(initial_divisor):
    decay = build_ode_model({"x": "-0.5 * x"}, {"x": 1})
    objective = Objective(build_ode_problem(decay, {"total": 1.0}, ["x / total"], TIMES, DATA))
    curve = np.exp(-0.5 * TIMES)
    fit = descend(objective, np.log([initial_divisor]), max_iterations=0)
    assert np.exp(fit.x[0]) == approx(curve @ curve / (curve @ DATA), rel=1e-6)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_descend_respects_bounds_and_fixed_parameters(is_fixed):
    objective = build_decay_objective()
    lower, upper = objective.lower.copy(), objective.upper.copy()
    upper[0] = np.log(0.3)
    lower[0] = upper[0] if is_fixed else lower[0]
    candidate = descend(objective, np.log([0.05, 1, 1, 1]), lower=lower, upper=upper)
    assert candidate.x[0] == upper[0]
    assert np.exp(candidate.x) == approx(compute_reference_fit(max_k=0.3), rel=1e-4)


def test_negative_and_linear_parameters():
    growth = build_ode_problem(
        build_ode_model({"x": "k * x + c"}, {"x": 6, "k": 1, "c": 1}),
        {"k": 1, "c": 1},
        ["x"],
        TIMES,
        5 * np.exp(-0.4 * TIMES) + 1,
    )
    k, c = growth.parameters
    parameters = (
        dataclasses.replace(k, value=-2, lower=-100, upper=-0.01),
        dataclasses.replace(c, value=-1, lower=-5, upper=5, scale="lin"),
    )
    objective = Objective(dataclasses.replace(growth, parameters=parameters))
    assert objective.transform.to_dict(descend(objective, objective.start).x) == approx({"k": -0.4, "c": 0.4}, rel=1e-5)


def test_the_matrix_free_search_finds_the_same_optimum(monkeypatch):
    monkeypatch.setattr(local, "MAX_FOR_MATRIX", 0)
    objective = build_decay_objective()
    assert np.exp(descend(objective, np.log([1, 2, 2, 1])).x) == approx(compute_reference_fit(), rel=1e-2)


def test_each_termination_reason_has_a_status():
    objective, stop = build_decay_objective(), CancellationToken()
    stop.set()
    assert descend(objective, objective.start, stop=stop).status == "stopped"
    assert descend(objective, objective.start, max_iterations=1).status == "ran out of iterations"
    failed = descend(objective, objective.start, max_steps=3)
    assert (failed.status, failed.value) == ("too many steps", np.inf)


def test_refine_fit_recovers_from_a_nearby_singularity():
    objective = Objective(
        build_ode_problem(build_ode_model({"x": "k * x^2"}, {"x": 1, "k": 1}), {"k": 1}, ["x"], [1], [100])
    )
    past = Candidate(np.log([1.0001]), 0.0)
    assert descend(objective, past.x).value == np.inf
    assert np.exp(local.refine_fit(objective, past).x) == approx([0.99], rel=1e-5)
