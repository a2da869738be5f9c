import os
import runpy
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sbml_estimate as se
from sbml_estimate.analysis.sampling.density import choose_sampling_tolerance
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.analysis.sampling.pymc_internals import advance_position
from sbml_estimate.analysis.sampling.sampler import SamplingOptions, sample_posterior
from sbml_estimate.engine.compilation_progress import NOTICE
from sbml_estimate.engine.evaluation import ACCURATE
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings
from uncertain_cases import (
    QUIET,
    SD,
    build_decay_problem,
    build_line_problem,
    compute_decay_delta_nll,
    compute_ks_distance,
    fit_line,
    fit_quietly,
)

WIDE = (1e-3, 1e3)
SHORT = {"draws": 400, "tune": 100, "chains": 2, **QUIET}


def draw_samples(result, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", se.ConvergenceWarning)
        return se.sample(result, **{**SHORT, **options})


def get_values(samples, name):
    return samples.posterior[name].values.ravel()


@cache
def sample_line():
    return se.sample(fit_line()[0], draws=2000, tune=100, chains=2, **QUIET)


def test_linear_model_gives_its_normal_posterior():
    result, mean, covariance = fit_line()
    samples = sample_line()
    draws = se.sample_matrix(result, samples)
    assert set(samples.posterior.data_vars) == {"a", "b"}
    assert samples.posterior.attrs["converged"] == 1
    assert (draws.mean(axis=0) - mean) / np.sqrt(covariance.diagonal()) == pytest.approx([0, 0], abs=0.1)
    assert np.cov(draws.T) == pytest.approx(covariance, rel=0.12)


def test_a_bound_cuts_the_posterior_off():
    problem = build_decay_problem("k", {"k": (0.1, 0.49)})
    grid = np.linspace(np.log(0.4), np.log(0.49), 4000)
    draws = np.log(get_values(draw_samples(fit_quietly(problem), draws=1000), "k"))
    assert compute_ks_distance(draws, grid, -compute_decay_delta_nll(problem, np.exp(grid))) < 0.06


def test_a_ridge_is_explored_from_end_to_end():
    problem = build_decay_problem("p * q", {"p": WIDE, "q": (0.01, 10)})
    samples = draw_samples(fit_quietly(problem), draws=600)
    grid = np.linspace(np.log(0.3), np.log(0.8), 4000)
    p, q = np.log(get_values(samples, "p")), np.log(get_values(samples, "q"))
    assert compute_ks_distance(p + q, grid, -compute_decay_delta_nll(problem, np.exp(grid))) < 0.07
    assert stats.ks_1samp(q, stats.uniform(np.log(0.01), np.log(1e3)).cdf).statistic < 0.07


@pytest.mark.parametrize(
    ("prior", "expected"),
    [(("gamma", 3, 2), stats.gamma(3, scale=2)), (("log-normal", 1, 0.5), stats.lognorm(0.5, 0, np.e))],
)
def test_a_prior_keeps_its_meaning_on_a_log_scale(prior, expected):
    problem = build_decay_problem("k + 1e-9 * idle", {"k": WIDE, "idle": WIDE}, priors={"idle": prior})
    assert (
        stats.ks_1samp(get_values(draw_samples(fit_quietly(problem), draws=600), "idle"), expected.cdf).statistic < 0.07
    )


@pytest.mark.parametrize("sampler", ["auto", "smc"])
def test_separate_modes_get_their_true_weights(sampler):
    # The rate is right at k = -0.5 and at k = 1/6, and the second peak is a third as wide.
    result = fit_quietly(build_decay_problem("piecewise(-k, k < 0, 3 * k)", {"k": (-1, 1, "lin")}), starts=12)
    options = {"draws": 1000, "tune": SamplingOptions.tune} if sampler == "smc" else {"draws": 300}
    samples = draw_samples(result, sampler=sampler, **options)
    assert samples.posterior.attrs["sampler"] == "smc"
    assert np.mean(get_values(samples, "k") < 0) == pytest.approx(0.75, abs=0.05)


def test_chains_in_separate_modes_are_called_unconverged():
    result = fit_quietly(build_decay_problem("k^2", {"k": (-2, 2, "lin")}), starts=12)
    with pytest.warns(se.ConvergenceWarning, match="have not converged: they disagree on k"):
        samples = se.sample(result, sampler="nuts", draws=50, tune=30, chains=2, **QUIET)
    assert samples.posterior.attrs["converged"] == 0


def test_one_seed_gives_one_sample_whatever_the_workers():
    draws = [
        get_values(draw_samples(fit_line()[0], draws=30, tune=30, **own), "a")
        for own in ({}, {"workers": 2}, {"seed": 1})
    ]
    assert np.array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])


def test_a_stopped_run_resumes_to_the_same_draws(tmp_path):
    result, mean, _ = fit_line()
    options, objective = SamplingOptions(draws=300, tune=30, chains=2), result.problem.objective()

    def compute(run, maps=np.inf):
        unlimited, calls = run.map, []

        def limited(*arguments):
            calls.append(1)
            if len(calls) > maps:
                run.stop.set()
            return unlimited(*arguments)

        run.map = limited
        return sample_posterior(run, mean, (), options)

    settings = RunSettings(**QUIET)
    cut, _ = run_supervised(lambda run: compute(run, 5), objective, settings, tmp_path / "pieces")
    resumed, _ = run_supervised(compute, objective, settings, tmp_path / "pieces")
    assert cut.draws.shape[1] == 250
    assert np.array_equal(resumed.draws, run_supervised(compute, objective, settings)[0].draws)


def test_the_estimator_keeps_its_draws_with_the_result(tmp_path):
    options = {"draws": 50, "tune": 50, "chains": 2, "search": "multistart"}
    result = se.fit(build_line_problem(), "mcmc", options, out=tmp_path, **QUIET)
    assert result.estimates == pytest.approx(fit_line()[0].estimates, rel=1e-5)
    assert any("have not converged" in note for note in result.notes)
    assert se.load_samples(se.load_result(tmp_path)).posterior["b"].shape == (2, 50)
    assert "Posterior densities" in (tmp_path / "report.html").read_text("utf-8")


def test_the_command_needs_no_compiler_and_saves_exact_draws(tmp_path):
    result = fit_quietly(build_line_problem(), out=tmp_path)
    code = "import sys; from sbml_estimate.cli import main; sys.exit(main())"
    words = ["sample", str(tmp_path), "--draws", "20", "--option", "tune=20", "--option", "chains=2", "--quiet"]
    bare = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code, *words], env=bare, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.removeprefix(f"{NOTICE}\n")) == (0, "")  # Numba's cache may be cold.
    assert "have not converged" in done.stdout
    saved = get_values(se.load_samples(result), "a")
    assert np.array_equal(saved, get_values(draw_samples(result, draws=20, tune=20), "a"))


@pytest.mark.parametrize("seed", range(10))
def test_reflection_is_reversible_and_conserves_energy(seed):
    rng = np.random.default_rng(seed)
    start, root, first = rng.random(4), rng.standard_normal((4, 4)), rng.standard_normal(4)
    p, there, back = first.copy(), np.empty(4), np.empty(4)
    assert advance_position(start, p, root, 1.0, np.zeros(4), np.ones(4), there)
    assert ((there >= 0) & (there <= 1)).all()
    assert p @ p == pytest.approx(first @ first)
    assert advance_position(there, p, root, -1.0, np.zeros(4), np.ones(4), back)
    assert (back, p) == (pytest.approx(start, abs=1e-7), pytest.approx(first, abs=1e-7))


def test_the_likelihood_works_in_a_users_own_model():
    pymc = import_quietly("pymc")
    problem = build_line_problem(priors={"b": ("normal", 5, 0.01)})
    data = problem.measurements
    with pymc.Model() as model:
        slope = pymc.Normal("slope", 0, 2)
        pymc.Potential("data", se.log_likelihood(problem, {"b": slope, "a": 1.0}))
    misses = data["value"] - 1 - 0.4 * data["time"]
    expected = stats.norm(0, SD).logpdf(misses).sum() + stats.norm(0, 2).logpdf(0.4)
    assert model.compile_logp(mode="FAST_COMPILE")({"slope": 0.4}) == pytest.approx(expected, rel=1e-6)
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({"slope": 0.4})
    assert gradient == pytest.approx([misses @ data["time"] / SD**2 - 0.1], rel=1e-5)


def test_draws_run_in_pysbs_simulator():
    from pysb.simulator import ScipyOdeSimulator

    folder = Path(__file__).parents[2] / "examples" / "pysb"
    model = runpy.run_path(str(folder / "binding.py"))["model"]
    result = fit_quietly(se.Problem(model, folder / "data.csv"))
    samples = draw_samples(result, draws=3, tune=10, chains=1)
    matrix = se.sample_matrix(result, samples, model)
    curves = ScipyOdeSimulator(model, [0, 5], compiler="python").run(param_values=matrix).observables
    for draw, curve in enumerate(curves):
        rates = {name: get_values(samples, name)[draw] for name in ("k_on", "k_off", "k_in")}
        expected = result.model.simulate([0, 5], rates, ["taken_up"])["taken_up"]
        assert curve["taken_up"] == pytest.approx(expected.to_numpy(), rel=1e-3)
    assert len(curves) == 3


def test_precise_data_are_sampled_at_a_tighter_tolerance():
    objectives = (build_decay_problem("k", {"k": WIDE}, sd=sd).objective() for sd in (0.1, 1e-7))
    assert [choose_sampling_tolerance(objective, np.log([0.5])) for objective in objectives] == [1e-4, ACCURATE]


def test_sampled_bands_agree_with_linear_ones_where_those_are_exact():
    result = fit_line()[0]
    linear, sampled = (se.predict(result, "A - 5", [0, 8], samples=samples) for samples in (None, sample_line()))
    for end in ("low", "high"):
        assert (sampled[end] - sampled["value"]).tolist() == pytest.approx(
            (linear[end] - linear["value"]).tolist(), rel=0.15
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"draws": 0}, "draws is 0"), ({"warmup": 5}, "no option 'warmup'")],
)
def test_bad_options(options, message):
    with pytest.raises(se.InputError, match=message):
        se.sample(fit_line()[0], **options)
