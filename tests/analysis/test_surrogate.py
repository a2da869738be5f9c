import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp

import sbml_estimate as se
from sbml_estimate.analysis.sampling import network, sampler, surrogate
from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.analysis.sampling.surrogate_hmc import HmcKernel, Surrogate
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings
from uncertain_cases import (
    QUIET,
    build_decay_problem,
    compute_decay_delta_nll,
    compute_ks_distance,
    fit_line,
    fit_quietly,
)


def test_the_network_loss_has_the_finite_difference_gradient():
    rng = np.random.default_rng(0)
    inputs, directions = np.column_stack([rng.normal(size=(9, 2)), np.ones(9)]), rng.normal(size=(3, 2))
    directions[-1] = 0
    data = network.TrainingSet(inputs, directions, rng.normal(size=(9, 3, 2)), rng.uniform(0.5, 1, 9))
    weights, step = rng.normal(size=(4, 3)), 1e-6 * rng.normal(size=(4, 3))
    before, fit, after = (network._solve_output_weights(data, weights + sign * step) for sign in (-1, 0, 1))
    assert (before.loss - after.loss) / 4 == pytest.approx(network._linearize_loss(data, fit)[1] @ step.ravel(), 1e-4)


def test_the_surrogate_has_the_finite_difference_gradient():
    rng = np.random.default_rng(0)
    model = Surrogate(rng.normal(size=(5, 4)), rng.normal(size=(9, 3)), np.zeros(3), np.ones(3))
    x, step = rng.random(3), 1e-6 * rng.normal(size=3)
    difference = model.compute_potential(x + step)[0] - model.compute_potential(x - step)[0]
    assert difference / 2 == pytest.approx(model.compute_potential(x)[1] @ step, 1e-6)


def test_a_wrong_surrogate_gives_the_exact_posterior(monkeypatch):
    monkeypatch.setattr(surrogate, "_STEPS_PER_PROPOSAL", 30)
    result, mean, covariance = fit_line()
    objective, root = result.problem.objective(), np.linalg.cholesky(covariance)
    whitener = np.linalg.inv(1.5 * root)  # Too wide by half, and off by one SD in each direction.
    weights = np.column_stack([np.zeros(3), np.vstack([whitener.T, -whitener @ (mean + root.sum(axis=1))])])
    model = Surrogate(np.zeros((0, 3)), weights, objective.lower, objective.upper)
    trained = surrogate.TrainedSurrogate(model, HmcKernel(root, 1.0, 10), mean[None])
    arguments = mean, 8000, np.random.default_rng(0), threading.Event()
    draws = surrogate.advance_chain(PosteriorDensity(objective), trained, *arguments).draws
    whitened = np.linalg.solve(root, (draws - mean).T)
    assert whitened.mean(axis=1) == pytest.approx([0, 0], abs=0.08)
    assert np.cov(whitened) == pytest.approx(np.eye(2), abs=0.1)


def test_a_slow_model_with_a_curved_ridge_matches_quadrature(monkeypatch):
    monkeypatch.setattr(sampler, "_MIN_SURROGATE_OPERATIONS", 0)
    problem = build_decay_problem("p * q / (1 + q)", {"p": (0.01, 100), "q": (0.01, 100)})
    samples = se.sample(fit_quietly(problem), **QUIET)
    assert (samples.posterior.attrs["sampler"], samples.posterior.attrs["converged"]) == ("surrogate", 1)
    grid = np.linspace(np.log(0.01), np.log(100), 700)
    log_density = -compute_decay_delta_nll(problem, np.exp(grid)[:, None] / (1 + np.exp(-grid)))
    for name, other_axis in (("p", 1), ("q", 0)):
        draws = np.log(samples.posterior[name].values.ravel())
        assert compute_ks_distance(draws, grid + (grid[1] - grid[0]) / 2, logsumexp(log_density, other_axis)) < 0.07


def test_a_resumed_run_on_two_workers_gives_the_same_draws(tmp_path, monkeypatch):
    monkeypatch.setattr(surrogate, "_STEPS_PER_PROPOSAL", 150)
    monkeypatch.setattr(surrogate, "_MAX_ROUNDS", 2)
    result, mean, _ = fit_line()
    objective, options = result.problem.objective(), sampler.SamplingOptions(draws=20, sampler="surrogate")

    def compute_draws(run):
        return sampler.sample_posterior(run, mean, (), options).draws

    def stop_in_training(run):
        run.say = lambda _: run.stop.set()
        return compute_draws(run)

    monkeypatch.delattr(sampler, "_sample_by_nuts")  # A stopped run must not go on to another sampler.
    run_supervised(stop_in_training, objective, RunSettings(**QUIET), tmp_path / "tasks")
    resumed, _ = run_supervised(compute_draws, objective, RunSettings(workers=2, progress=False), tmp_path / "tasks")
    assert np.array_equal(resumed, run_supervised(compute_draws, objective, RunSettings(**QUIET))[0])


@pytest.mark.parametrize("options", [{"tune": 20}, {"target_accept": 0.9}])
def test_auto_selects_nuts_for_nuts_options(monkeypatch, options):
    monkeypatch.setattr(sampler, "_MIN_SURROGATE_OPERATIONS", 0)
    monkeypatch.setattr(sampler, "import_quietly", lambda name: None)
    monkeypatch.setattr(sampler, "_sample_by_surrogate", lambda *_: "surrogate")
    monkeypatch.setattr(sampler, "_sample_by_nuts", lambda *_: (nuts_posterior, None))
    nuts_posterior = SimpleNamespace(rhat=np.ones(2))
    result, mean, _ = fit_line()
    run = SimpleNamespace(objective=result.problem.objective())
    assert sampler.sample_posterior(run, mean, (), sampler.SamplingOptions()) == "surrogate"
    assert sampler.sample_posterior(run, mean, (), sampler.SamplingOptions(**options)) is nuts_posterior


def test_the_surrogate_refuses_constraints():
    result = fit_quietly(build_decay_problem("p + q", {"p": (0.01, 1), "q": (0.01, 1)}, constraints=["p < q"]))
    with pytest.raises(se.InputError, match="does not support constraints"):
        se.sample(result, sampler="surrogate", **QUIET)
    with pytest.raises(se.InputError, match="does not support constraints"):
        se.fit(result.problem, "mcmc", {"sampler": "surrogate", "search": "not installed"}, **QUIET)


@pytest.mark.parametrize("name", ["surrogate", "smc"])
@pytest.mark.parametrize(("option", "value"), [("tune", 50), ("target_accept", 0.9)])
def test_other_samplers_refuse_the_options_of_nuts(name, option, value):
    with pytest.raises(se.InputError, match=f"{option} applies only to NUTS, but sampler is '{name}'"):
        se.sample(fit_line()[0], sampler=name, **{option: value}, **QUIET)
