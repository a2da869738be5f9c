"""Posteriors of subsystems against closed forms.

With constant rates each species is linear in the parameters, so every posterior is that of a linear regression.
"""

import numpy as np
import pytest
from pytest import approx

import sbml_estimate as se
from network_cases import TIMES, build_network, fit_by_subsystems, simulate_measurements
from sbml_estimate.problem.decomposition.split import decompose_problem
from sbml_estimate.smoothing.inputs import SmoothedData

SD = 0.5
PRIOR_MEAN, PRIOR_SD = 1.1, 0.03
DESIGNS = {"X": np.c_[TIMES, 0 * TIMES], "Y": np.c_[TIMES, TIMES**2 / 2]}
"""X = a t and Y = a t + b t^2 / 2."""
BOUNDS = {"a": (-10, 10, "lin"), "b": (-10, 10, "lin")}


@pytest.fixture(scope="module")
def model():
    return build_network({"x": ("-> X", "a"), "y": ("-> Y", "a + b * time")}, {"X": 0, "Y": 0}, {"a": 1.0, "b": 0.2})


@pytest.fixture(scope="module")
def data(model):
    return simulate_measurements(model, sd=SD)


def solve_regression(values, sds, has_prior=False):
    """Return the mean and covariance of (a, b) given `values` by species. An unidentified one has a huge variance."""
    precision, weighted_sum = (
        np.diag([has_prior / PRIOR_SD**2, 1e-12]),
        np.array([has_prior * PRIOR_MEAN / PRIOR_SD**2, 0]),
    )
    for name, column in values.items():
        precision += DESIGNS[name].T @ DESIGNS[name] / sds[name] ** 2
        weighted_sum += DESIGNS[name].T @ np.asarray(column) / sds[name] ** 2
    covariance = np.linalg.inv(precision)
    return covariance @ weighted_sum, covariance


def assert_matches(entries, mean, covariance, is_sampled):
    for name, entry in entries.items():
        centre, sd = mean["ab".index(name)], np.sqrt(covariance.diagonal())["ab".index(name)]
        assert entry["estimate"] == approx(centre, abs=0.03 * sd)
        assert entry["sd"] == approx(sd, rel=0.08 if is_sampled else 0.005)
        interval = [centre - 1.96 * sd, centre + 1.96 * sd]
        assert [entry["low"], entry["high"]] == approx(interval, abs=(0.3 if is_sampled else 0.03) * sd)
        if is_sampled:
            assert entry["rhat"] < 1.05
            assert entry["ess"] > 500


def assert_all_match(result, values, sds, has_prior=False):
    is_sampled = result.details["variant"] != "optimised"
    subsystems = result.details["subsystems"]
    assert {entry["name"]: list(entry["parameters"]) for entry in subsystems} == {"X": ["a"], "Y": ["a", "b"]}
    for entry in subsystems:
        assert_matches(
            entry["parameters"], *solve_regression({entry["name"]: values[entry["name"]]}, sds, has_prior), is_sampled
        )
    mean, covariance = solve_regression(values, sds, has_prior)
    assert list(result.details["combined"]) == ["a", "b"]
    assert_matches(result.details["combined"], mean, covariance, is_sampled)
    if is_sampled:
        correlation = np.corrcoef(result.arrays["combined/a"], result.arrays["combined/b"])[0, 1]
        assert correlation == approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), abs=0.08)


@pytest.mark.parametrize("variant", ["optimised", "sampled"])
@pytest.mark.parametrize("has_prior", [False, True])
def test_subsystem_and_combined_posteriors_are_the_regressions_and_a_prior_counts_once(model, data, variant, has_prior):
    priors = {"a": ("normal", PRIOR_MEAN, PRIOR_SD)} if has_prior else None
    problem = se.Problem(model, data, BOUNDS, noise=SD, priors=priors)
    result = fit_by_subsystems(problem, variant=variant, refine=False, draws=16000, input_draws=4)
    assert_all_match(result, {name: data[name] for name in "XY"}, dict.fromkeys("XY", SD), has_prior)


def test_the_published_posteriors_are_regressions_on_the_smoothed_series(model, data):
    problem = se.Problem(model, data, BOUNDS)
    processes = SmoothedData(decompose_problem(problem.core)).processes
    smoothed = {problem.core.observables[observable].id: entry for (_, observable), entry in processes.items()}
    result = fit_by_subsystems(problem, variant="published", refine=False, rounds=1, draws=16000)
    values = {name: entry.mean(TIMES) for name, entry in smoothed.items()}
    assert_all_match(result, values, {name: entry.noise for name, entry in smoothed.items()})
    residuals = data["Y"] - DESIGNS["Y"] @ [result.estimates["a"], result.estimates["b"]]
    assert result.estimates["sd_Y"] == approx(np.sqrt(np.mean(residuals**2)), rel=0.02)


def test_a_bound_truncates_the_posterior(model, data):
    mean, covariance = solve_regression({"X": data["X"]}, {"X": SD})
    bounds = BOUNDS | {"a": (mean[0], 10, "lin")}
    problem = se.Problem(model, data, bounds, noise=SD, start={"a": 2})
    draws = fit_by_subsystems(problem, variant="sampled", refine=False, input_draws=4).arrays["subsystem 1/a"]
    assert draws.min() >= mean[0]
    assert draws.mean() - mean[0] == approx(np.sqrt(2 / np.pi * covariance[0, 0]), rel=0.12)


@pytest.mark.parametrize("variant", ["optimised", "sampled"])
def test_an_inputs_uncertainty_widens_the_posterior_by_what_the_gaussian_process_implies(variant):
    """Y' = c X. With a noisy X and a precise Y, nearly all that is unknown about c comes from X."""
    laws = {"x": ("X ->", "c * X"), "y": ("-> Y", "c * X"), "open": ("-> X", "0.2")}
    model = build_network(laws, {"X": 2, "Y": 0}, {"c": 0.3})
    data = simulate_measurements(model, ["X"], sd=0.1).assign(
        Y=simulate_measurements(model, ["Y"], sd=0.001, seed=1)["Y"]
    )
    problem = se.Problem(model, data, {"c": (0.01, 10, "lin")}, noise={"X": 0.1, "Y": 0.001})
    index = [entry.id for entry in problem.core.observables].index("X")
    process = SmoothedData(decompose_problem(problem.core)).processes[0, index]
    grid = np.linspace(0, 10, 201)
    curves = process.draw_values(grid, 4000, np.random.default_rng(0))
    integrals = np.cumsum((curves[:, 1:] + curves[:, :-1]) / 2 * 0.05, axis=1)[:, 9::10]
    slopes = integrals @ data["Y"].to_numpy()[1:] / (integrals**2).sum(axis=1)
    result = fit_by_subsystems(problem, variant=variant, refine=False, input_draws=40, draws=400)
    assert result.details["subsystems"][1]["parameters"]["c"]["sd"] == approx(slopes.std(), rel=0.3)
