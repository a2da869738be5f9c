"""Smoothing with a user's scikit-learn kernel."""

import json

import numpy as np
import pytest
from pytest import approx
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, PairwiseKernel, WhiteKernel

import sbml_estimate as se
from network_cases import CHAIN, build_chain, build_uninformed_problem, simulate_measurements
from sbml_estimate.smoothing.gaussian_process.regression import NoisySeries, smooth_series
from sbml_estimate.smoothing.gaussian_process.user_kernels import build_kernel, describe_kernel

TIMES = np.linspace(0, 2000, 41)
VALUES = np.sin(TIMES / 150) + 0.05 * np.random.default_rng(0).standard_normal(41)


class SubclassedKernel(RBF):
    pass


def test_a_fixed_kernel_gives_the_posterior_of_scikit_learns_regressor():
    kernel, dense = Matern(400.0, "fixed", nu=1.5), np.linspace(0, 2000, 77)
    (process,) = smooth_series([NoisySeries(TIMES, VALUES)], kernel)
    regressor = GaussianProcessRegressor(1.0 + kernel, alpha=process.nugget, optimizer=None)
    mean, sd = regressor.fit(TIMES[:, None], VALUES - VALUES.mean()).predict(dense[:, None], return_std=True)
    assert process.mean(dense) == approx(mean + VALUES.mean(), abs=1e-8)
    assert process.sd(dense) == approx(process.amplitude * sd, rel=1e-6)


@pytest.mark.parametrize("kernel", [RBF(), 2.0 * Matern(nu=2.5) + WhiteKernel(1.0)], ids=["plain", "composite"])
def test_free_hyperparameters_are_fitted_from_a_distant_start(kernel):
    (process,) = smooth_series([NoisySeries(TIMES, VALUES)], kernel)
    assert process.mean(TIMES) == approx(np.sin(TIMES / 150), abs=0.1)
    assert process.slope(TIMES[3:-3]) == approx(np.cos(TIMES[3:-3] / 150) / 150, abs=0.25 / 150)
    assert process.noise == approx(0.05, rel=0.4)


def test_values_across_a_jump_are_independent():
    (process,) = smooth_series([NoisySeries(TIMES, VALUES + 5 * (TIMES >= 1000), jumps=(1000.0,))], RBF())
    assert np.diff(process.mean([999.99, 1000])) == approx(5, abs=0.4)


@pytest.mark.parametrize(
    "kernel", [3.0 * Matern(2.0, nu=np.inf) + ExpSineSquared(periodicity_bounds="fixed") ** 2, SubclassedKernel(4.0)]
)
def test_a_description_is_strict_json_and_rebuilds_the_kernel(kernel):
    rebuilt = build_kernel(json.dumps(describe_kernel(kernel), allow_nan=False))
    assert rebuilt == kernel


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("RBF(1.0)", "is invalid"),
        (3, "is no covariance function"),
        ({"class": "Maternn"}, "not defined"),
        ({"class": "RBF", "length": 2}, "unexpected keyword argument 'length'"),
        (RBF([1.0, 2.0]), "is invalid"),
        (PairwiseKernel(metric=lambda left, right, gamma: 1.0), "cannot be stored"),
    ],
)
def test_a_bad_kernel_is_refused(kernel, message):
    with pytest.raises(se.InputError, match=message):
        describe_kernel(kernel)


def test_a_fit_uses_the_kernel_and_its_stored_result_remembers_it(tmp_path):
    problem = build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN, noise=0.02)
    kernel = Matern(3.0, "fixed", nu=np.inf)
    se.fit(problem, "subsystems", {"kernel": kernel}, workers=1, progress=False, out=tmp_path)
    result = se.load_result(tmp_path)
    assert result.estimates == approx(CHAIN, rel=0.1)
    assert build_kernel(result.options["kernel"]) == kernel
    assert se.graph(result).to_sbml() == se.graph(problem, kernel=kernel).to_sbml(result.estimates)
    assert se.graph(result).to_sbml() != se.graph(problem).to_sbml(result.estimates)
