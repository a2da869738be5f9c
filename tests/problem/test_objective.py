"""The likelihood above the engines."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx

from ode_cases import ENGINES, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.priors import Prior

TIMES = np.linspace(0.5, 8, 150)


def build_enzyme_problem(noise="sd * (1 + p)", **keywords):
    rates = {"s": "-v * s / (km + s)", "p": "v * s / (km + s) - d * p"}
    values = {"v": 1.2, "km": 0.8, "d": 0.3, "sd": 0.4} | {f"c{k}": 0.3 for k in range(7)}
    observed = ["p * (c0 + c1) + c2", "c3 * s + c4 * c5 + c6 * t"]
    data = np.random.default_rng(0).uniform(0.2, 2, 2 * len(TIMES))
    reaction = build_ode_model(rates, {"s": 3, "p": 0, "v": 1, "km": 1, "d": 1})
    return build_ode_problem(reaction, values, observed, TIMES, data, noise, **keywords)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"transformation": "log10"}, {"distribution": "laplace"}])
def test_gradients_agree_with_differences_of_libroadrunner_at_random_points(keywords, relative):
    case = build_enzyme_problem(**keywords)
    with_prior = dataclasses.replace(case.parameters[0], prior=Prior("normal", (1.0, 0.2)))
    case = dataclasses.replace(case, parameters=(with_prior, *case.parameters[1:]), relative_noise=relative)
    compiled, of_record = Objective(case, "compiled"), Objective(case, "roadrunner")
    x = compiled.start + np.random.default_rng(len(keywords)).normal(0, 0.5, len(compiled.start))
    expected = compute_finite_differences(lambda x: np.array(of_record.value(x, 1e-11)), x)
    for actual in (compiled.gradient(x)[1], compiled.linearize(x).gradient, of_record.gradient(x)[1]):
        assert actual == approx(expected, abs=1e-5 * np.abs(expected).max())
    by_value = compiled.score(compiled.transform.to_dict(x), gradient=True).gradient
    assert list(by_value.values()) == approx(expected / np.exp(x), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_fisher_matrix_and_its_products(engine):
    objective = Objective(build_enzyme_problem(transformation="log"), engine)
    actual = objective.predict(objective.start, jacobian=True)
    mean, sd = actual.d_mean / actual.sd[:, None], actual.d_sd / actual.sd[:, None]
    expected = mean.T @ mean + 2 * sd.T @ sd
    assert objective.linearize(objective.start).fisher == approx(expected, rel=1e-9)
    objective.gradient(objective.start)
    direction = np.arange(len(expected)) - 3.0
    assert objective.build_fisher_product()(direction) == approx(expected @ direction, rel=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_value_depends_on_nothing_but_its_point(engine):
    objective = Objective(build_enzyme_problem(), engine)
    points = objective.start + np.random.default_rng(1).normal(0, 1, (12, len(objective.start)))
    values = [objective.value(x) for x in points]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(objective.value, points[::-1])) == values[::-1]
    assert pickle.loads(pickle.dumps(objective)).value(points[3]) == values[3]
