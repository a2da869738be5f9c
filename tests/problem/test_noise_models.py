"""The noise-model interface, with the bundled models and with models from outside the package."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats
from symengine import log, loggamma

import sbml_estimate as se
from ode_cases import ENGINES, build_ode_model, build_ode_problem, compute_finite_differences
from petab_cases import build_turnover_sbml
from sbml_estimate.problem import noise_models
from sbml_estimate.problem.noise_models import NoiseModel, get_noise_model, register_noise_model
from sbml_estimate.problem.objective import Objective

TIMES = np.linspace(0.2, 4, 20)
QUIET = {"workers": 1, "progress": False}


class GammaNoise(NoiseModel):
    """The parameter is the squared coefficient of variation."""

    name = "gamma"
    parameter_name = "dispersion"
    is_location_scale = False

    def build_nll(self, measurement, prediction, parameter):
        shape, ratio = 1 / parameter, measurement / (prediction * parameter)
        return loggamma(shape) - shape * log(ratio) + ratio + log(measurement)

    def build_fisher_information(self, prediction, parameter):
        return 1 / (parameter * prediction**2), 1 / (2 * parameter**2) + 1 / (6 * parameter)

    def build_scale(self, prediction, parameter):
        return prediction * parameter**0.5

    def draw_measurements(self, prediction, parameter, rng):
        return rng.gamma(1 / parameter, prediction * parameter)


class ExponentialNoise(NoiseModel):
    name = "exponential"
    parameter_name = None
    is_location_scale = False

    def build_nll(self, measurement, prediction, parameter):
        return measurement / prediction + log(prediction)

    def build_fisher_information(self, prediction, parameter):
        return 1 / prediction**2, 0

    def build_scale(self, prediction, parameter):
        return prediction

    def draw_measurements(self, prediction, parameter, rng):
        return rng.exponential(prediction)


class KernelNormalNoise(type(get_noise_model("normal"))):
    name = "kernel-normal"
    is_least_squares = False


@pytest.fixture(autouse=True)
def register_external_models(monkeypatch):
    monkeypatch.setattr(noise_models, "_registry", dict(noise_models._registry))
    for noise_model in (GammaNoise(), ExponentialNoise(), KernelNormalNoise()):
        register_noise_model(noise_model)


DISTRIBUTIONS = {
    "normal": stats.norm,
    "laplace": stats.laplace,
    "gamma": lambda mean, dispersion: stats.gamma(1 / dispersion, scale=mean * dispersion),
    "exponential": lambda mean, _: stats.expon(scale=mean),
}


def build_objective(distribution, engine="compiled", **keywords):
    data = 2 * np.exp(-0.5 * TIMES) * np.random.default_rng(0).lognormal(0, 0.3, len(TIMES))
    decay = build_ode_model({"x": "-k * x"}, {"x": 2, "k": 1})
    case = build_ode_problem(
        decay, {"k": 0.6, "sd": 0.2}, ["x"], TIMES, data, "sd", distribution=distribution, **keywords
    )
    return Objective(case, engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_value_and_gradient_match_scipy(name, engine):
    objective = build_objective(name, engine)

    def compute_nll(x):
        distribution = DISTRIBUTIONS[name](2 * np.exp(-np.exp(x[0]) * TIMES), np.exp(x[1]))
        return -distribution.logpdf(objective.problem.measurements.value).sum()

    value, gradient = objective.gradient(objective.start)
    assert value == approx(compute_nll(objective.start), abs=1e-5)
    assert gradient == approx(compute_finite_differences(compute_nll, objective.start), abs=1e-3)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_fisher_matrix_is_the_variance_of_the_score_of_random_draws(name):
    objective, rng = build_objective(name), np.random.default_rng(1)
    means = np.tile(2 * np.exp(-0.6 * TIMES), (20_000, 1))
    draws = get_noise_model(name).draw_measurements(means, np.full(means.shape, 0.2), rng)
    scores = compute_finite_differences(
        lambda x: DISTRIBUTIONS[name](2 * np.exp(-np.exp(x[0]) * TIMES), np.exp(x[1])).logpdf(draws).sum(axis=1),
        objective.start,
    )
    assert objective.linearize(objective.start).fisher.diagonal() == approx((scores**2).mean(axis=0), rel=0.05)


@pytest.mark.parametrize("transformation", ["lin", "log10"])
def test_inlined_least_squares_equals_the_normal_formulas(transformation):
    inlined, compiled = (build_objective(name, transformation=transformation) for name in ("normal", "kernel-normal"))
    expected, actual = inlined.linearize(inlined.start), compiled.linearize(inlined.start)
    assert actual.value == approx(expected.value, rel=1e-12)
    assert actual.gradient == approx(expected.gradient, rel=1e-10)
    assert actual.fisher == approx(expected.fisher, rel=1e-10)


@pytest.mark.parametrize(("name", "expected_ids"), [("gamma", ["k", "dispersion_A"]), ("exponential", ["k"])])
def test_external_model_is_fitted_saved_reloaded_and_profiled(tmp_path, name, expected_ids):
    data = get_noise_model(name).draw_measurements(2 * np.exp(-0.5 * TIMES), 0.05, np.random.default_rng(2))

    def compute_nll(k, dispersion):
        return -DISTRIBUTIONS[name](2 * np.exp(-k * TIMES), dispersion).logpdf(data).sum()

    def compute_profile(k):
        return optimize.minimize_scalar(lambda dispersion: compute_nll(k, dispersion), bounds=(1e-3, 1)).fun

    case = se.Problem(build_turnover_sbml(), {"time": TIMES, "A": data}, ["k"], noise=name)
    se.fit(case, "multistart", {"starts": 4}, out=tmp_path / "run", **QUIET)
    result = se.load_result(tmp_path / "run")
    expected = optimize.minimize_scalar(compute_profile, bounds=(0.1, 2))
    assert list(result.estimates) == expected_ids
    assert (result.estimates["k"], result.nll) == approx((expected.x, expected.fun), abs=2e-3)
    mean = 2 * np.exp(-expected.x * TIMES)
    assert result.core.residuals == approx(
        (data / mean - 1) / math.sqrt(result.estimates.get("dispersion_A", 1)), abs=0.01
    )
    for end in se.profile(result, ["k"], **QUIET).intervals["k"]:
        assert compute_profile(end) - expected.fun == approx(1.92, abs=0.1)
    with pytest.raises(se.InputError, match=f"PEtab cannot state the {name} noise"):
        case.to_petab(tmp_path / "petab")


def test_invalid_registrations_and_uses_are_refused():
    with pytest.raises(se.InputError, match="bundled"):
        register_noise_model(get_noise_model("laplace"))
    with pytest.raises(se.InputError, match="instance"):
        register_noise_model(GammaNoise)
    with pytest.raises(se.InputError, match="'weibull' is not registered"):
        build_objective("weibull")
    for noise, message in [("exponential:2", "has no level"), ("log-gamma:1", "there is no noise")]:
        with pytest.raises(se.InputError, match=message):
            se.Problem(build_turnover_sbml(), {"time": [1], "A": [1]}, ["k"], noise=noise)
