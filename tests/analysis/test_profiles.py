import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

import sbml_estimate as se
from sbml_estimate.analysis.profile.profiles import profile_parameters
from sbml_estimate.cli import main
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.results.analysis_files import read_profiles
from sbml_estimate.formats.results.checkpoint_store import begin_job
from uncertain_cases import (
    QUIET,
    TIMES,
    Z,
    build_decay_problem,
    build_line_problem,
    build_noisy_table,
    compute_decay_delta_nll,
    fit_line,
    fit_quietly,
)

WIDE = (1e-3, 1e3)


@pytest.mark.parametrize(("level", "z"), [(0.95, Z), (0.6826895, 1.0)])
def test_linear_model_gives_normal_intervals(level, z):
    result, mean, covariance = fit_line()
    reach = z * np.sqrt(covariance.diagonal())
    intervals = se.profile(result, level=level, **QUIET).intervals
    assert (np.array(list(intervals.values())) - mean[:, None]) / reach[:, None] == pytest.approx(
        np.array([[-1, 1], [-1, 1]]), abs=3e-3
    )


def test_estimated_noise_is_profiled_out(tmp_path):
    problem = build_line_problem(data=build_noisy_table(A=1 + 0.5 * TIMES).drop(columns="A_sd"))
    result = fit_quietly(problem)
    # Linear regression has Student's interval.
    spread, n = ((TIMES - TIMES.mean()) ** 2).sum(), len(TIMES)
    reach = stats.t(n - 2).ppf(0.975) * result.estimates["sd_A"] * math.sqrt(n / (n - 2) / spread)
    result.save(tmp_path)
    profiles = se.profile(se.load_result(tmp_path), "b", **QUIET)
    low, high = profiles.intervals["b"]
    assert read_profiles(tmp_path).threshold == pytest.approx(n / 2 * math.log1p(stats.f(1, n - 2).ppf(0.95) / (n - 2)))
    assert (result.estimates["b"] - low, high - result.estimates["b"]) == pytest.approx((reach, reach), rel=5e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_plateau_is_an_open_end(sign):
    problem = build_decay_problem(f"{sign} * k", {"k": tuple(sorted(sign * end for end in WIDE))}, speed=100)
    least = compute_decay_delta_nll(problem, np.geomspace(1, 1e3, 2000)).min()
    wall = brentq(lambda rate: compute_decay_delta_nll(problem, rate) - least - Z**2 / 2, 1, 12)
    interval = se.profile(fit_quietly(problem), **QUIET).intervals["k"]
    assert interval == pytest.approx(sorted((sign * wall, sign * math.inf)), rel=2e-3)


def test_open_ends_are_zero_or_infinite_by_scale():
    estimate = {"k": WIDE, "p": WIDE, "q": (-1, 1, "lin")}
    profiles = se.profile(fit_quietly(build_decay_problem("k + 1e-9 * (p + q)", estimate)), ["p", "q"], **QUIET)
    assert profiles.intervals == {"p": (0, math.inf), "q": (-math.inf, math.inf)}
    assert "open" in repr(profiles)


def test_an_interval_spans_two_equal_optima():
    low, high = se.profile(
        fit_quietly(build_decay_problem("k^2", {"k": (-2, 2, "lin")}), starts=12), **QUIET
    ).intervals["k"]
    assert low == pytest.approx(-high, rel=1e-3)


def test_the_curve_between_separate_optima_is_the_profile():
    problem = build_decay_problem("k^2", {"k": (-2, 2, "lin")})
    profiles = se.profile(fit_quietly(problem, starts=12), **QUIET).core
    curve, grid = profiles.curves["k"], np.linspace(-0.8, 0.8, 801)
    expected = compute_decay_delta_nll(problem, grid**2) - compute_decay_delta_nll(problem, curve.estimate**2)
    is_clear = abs(expected - profiles.threshold) > 0.3
    drawn = np.interp(grid, curve.values, curve.rises, left=np.inf, right=np.inf)
    assert ((drawn < profiles.threshold) == (expected < profiles.threshold))[is_clear].all()


def test_a_region_that_cannot_be_simulated_is_not_taken_for_a_bound():
    problem = build_decay_problem("k + 1e-9 * sqrt(q)", {"k": WIDE, "q": (-1, 1, "lin")})
    profiles = se.profile(fit_quietly(problem), "q", **QUIET)
    assert profiles.intervals["q"] == (-math.inf, math.inf)
    assert "cannot be simulated" in profiles.notes[0]


def test_a_better_optimum_is_refitted_and_the_earlier_fit_kept(tmp_path):
    best = fit_quietly(build_decay_problem("k", {"k": WIDE}))
    poor = type(best)(replace(best.core, estimates={"k": 0.6}, objective=best.objective + 9, candidates=()))
    poor.save(tmp_path)
    with pytest.warns(se.BetterFitWarning, match="earlier-fit-1"):
        profiles = se.profile(poor, **QUIET)
    assert profiles.result.estimates == pytest.approx(best.estimates, rel=1e-4)
    assert profiles.intervals["k"] == pytest.approx(se.profile(best, **QUIET).intervals["k"], rel=1e-3)
    assert se.load_result(tmp_path).estimates == profiles.result.estimates
    assert se.load_result(tmp_path / "earlier-fit-1").estimates == {"k": 0.6}
    assert read_profiles(tmp_path).intervals == profiles.intervals


def test_tracing_finds_the_better_optimum_beyond_a_low_barrier():
    # The rate has a dip at k = -1 that stays above the best rate, and reaches it only near k = 1.
    rate = fit_quietly(build_decay_problem("k", {"k": WIDE})).estimates["k"]
    result = fit_quietly(build_decay_problem(f"{rate + 0.0075} + 0.004 * ((k^2 - 1)^2 - k)", {"k": (-2, 2, "lin")}))
    local_fit = type(result)(replace(result.core, estimates={"k": -0.8375654}, candidates=()))
    with pytest.warns(se.BetterFitWarning):
        assert se.profile(local_fit, **QUIET).result.estimates["k"] == pytest.approx(1.107, abs=0.02)


def test_workers_do_not_change_the_answer():
    result = fit_quietly(build_decay_problem("p * q", {"p": WIDE, "q": (0.1, 10)}))
    assert se.profile(result, workers=2, progress=False).intervals == se.profile(result, **QUIET).intervals


def test_a_stopped_run_claims_no_end():
    result, mean, _ = fit_line()

    def compute(run):
        run.stop.set()
        return profile_parameters(run, mean, [0, 1])[0]

    profiles, _ = run_supervised(compute, result.problem.objective(), RunSettings(**QUIET))
    assert np.isnan(list(profiles.intervals.values())).all()
    assert "unfinished" in profiles.notes[0]


def test_command_adds_to_the_directory_and_resume_finishes(tmp_path, capsys):
    fit_quietly(build_line_problem(), out=tmp_path)
    assert main(["profile", str(tmp_path), "--parameter", "a", "--quiet"]) == 0
    assert "determined" in capsys.readouterr().out
    begin_job(tmp_path, "profile", {"parameters": ["b"], "level": 0.95, "seed": 0})
    se.resume(tmp_path, **QUIET)
    assert list(read_profiles(tmp_path).curves) == ["a", "b"]
    assert (tmp_path / "intervals.csv").read_text().startswith("parameter,estimate,low,high,level\na,")
    assert "<h2>Profiles</h2>" in (tmp_path / "report.html").read_text("utf-8")
    assert not (tmp_path / "checkpoints").exists()


def test_directory_with_another_fit_is_unchanged(tmp_path):
    first = fit_quietly(build_line_problem(), out=tmp_path)
    se.profile(first, **QUIET)
    fit_quietly(build_line_problem(), seed=1, out=tmp_path, overwrite=True)
    assert read_profiles(tmp_path) is None
    assert set(se.profile(first, **QUIET).intervals) == {"a", "b"}
    assert read_profiles(tmp_path) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"parameters": "c"}, "'c' was not estimated. Choose from: a, b"), ({"level": 95}, "Use 0.95 for 95%")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.profile(fit_line()[0], **arguments)
