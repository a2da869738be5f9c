"""Assumed bounds cover every prior, and a user's log-* prior is a density of the logarithm."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import sbml_estimate as se
from petab_cases import build_turnover_sbml, write_v1, write_v2
from sbml_estimate_multistart import Multistart

DATA = {"time": [1, 2, 4], "A": [1.2, 0.75, 0.27]}
QUIET = {"workers": 1, "progress": False}
V1_COLUMNS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
V2_COLUMNS = "parameterId|lowerBound|upperBound|nominalValue|estimate|priorDistribution|priorParameters"


def build_problem(prior, name="gain.yield", bounds=None):
    """`gain.yield` starts at 1 and `supply` at 0. While `supply` is 0, the data do not depend on `gain.yield`."""
    return se.Problem(build_turnover_sbml(), DATA, {"k": None, name: bounds}, noise=0.1, priors={name: prior})


def fit_problem(problem):
    return se.fit(problem, "multistart", {"starts": 3}, **QUIET)


@pytest.mark.parametrize("name", ["gain.yield", "supply"])
@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (("log-normal", 0, 5), stats.lognorm(5)),
        (("log-normal", 20, 0.1), stats.lognorm(0.1, 0, math.exp(20))),
        (("log-laplace", -3, 2), stats.loglaplace(0.5, 0, math.exp(-3))),
        (("log-uniform", 1e-9, 1e7), stats.loguniform(1e-9, 1e7)),
        (("uniform", 0, 0.01), stats.uniform(0, 0.01)),
        (("uniform", -5, 1e5), stats.uniform(-5, 1e5 + 5)),
        (("normal", 5e4, 100), stats.norm(5e4, 100)),
        (("normal", 1, 2), stats.norm(1, 2)),
        (("normal", -50, 1), stats.norm(-50, 1)),
        (("laplace", 0, 1e4), stats.laplace(0, 1e4)),
        (("cauchy", 1, 1), stats.cauchy(1, 1)),
        (("gamma", 0.3, 1e4), stats.gamma(0.3, scale=1e4)),
        (("exponential", 1e-5), stats.expon(scale=1e-5)),
        (("chisquare", 5000), stats.chi2(5000)),
        (("rayleigh", 1e6), stats.rayleigh(scale=1e6)),
    ],
)
def test_assumed_bounds_cover_the_prior(prior, distribution, name):
    parameter = build_problem(prior, name, (None, None, "lin") if distribution.cdf(0) else None).parameters[name]
    assert max(distribution.cdf(parameter.lower), distribution.sf(parameter.upper)) < 1.01e-6


@pytest.mark.parametrize("name", ["gain.yield", "supply", "A_0"])
@pytest.mark.parametrize("prior", [("normal", 1, 2), ("laplace", 0.5, 1), ("cauchy", 1, 1)])
def test_a_rate_constant_or_concentration_keeps_its_sign(prior, name):
    problem = build_problem(prior, name)
    assert problem.parameters[name].lower > 0 and problem.parameters[name].upper > 10
    assert any("keeps its sign" in note and name in note for note in problem.notes)


def test_a_prior_may_cross_zero_for_an_offset_or_on_request():
    with_offset = se.Problem(build_turnover_sbml(), DATA, ["k"], offset="A", priors={"offset_A": ("normal", 1, 2)})
    assert with_offset.parameters["offset_A"].lower < -8
    assert build_problem(("normal", 1, 2), bounds=(-math.inf, math.inf)).parameters["gain.yield"].lower < -8
    assert build_problem(("normal", -1, 2)).parameters["gain.yield"].lower < -8


@pytest.mark.parametrize("bounds", [(0, None), (None, None, "log")])
def test_a_stated_sign_truncates_the_prior(bounds):
    parameter = build_problem(("normal", 0, 1e4), bounds=bounds).parameters["gain.yield"]
    assert parameter.scale == "log" and 0 < parameter.lower < 0.02 and parameter.upper > 4e4


def test_explicit_bounds_are_unchanged():
    parameter = build_problem(("log-normal", 0, 5), bounds=(0.1, 10)).parameters["gain.yield"]
    assert (parameter.lower, parameter.upper) == (0.1, 10)


def test_a_noise_levels_default_range_covers_its_prior():
    parameter = se.Problem(build_turnover_sbml(), DATA, ["k"], priors={"sd_A": ("normal", 0, 100)}).parameters["sd_A"]
    assert parameter.lower > 0 and parameter.upper > 450


def test_open_petab_bounds_cover_the_prior_and_keep_their_sign(tmp_path):
    path = write_v2(tmp_path, parameters=f"{V2_COLUMNS} \n k|0|inf|0.5|true|log-normal|0;5")
    parameter = se.load_problem(path).parameters["k"]
    assert np.log([parameter.lower, parameter.upper]) == approx([-23.77, 23.77], abs=0.01)
    assert se.load_problem(path, priors={"k": ("normal", 0, 1)}).parameters["k"].lower > 0


@pytest.mark.parametrize(("name", "half_width"), [("log-normal", 1.96 * 5), ("log-laplace", 1.92 * 5)])
def test_a_parameter_without_data_gets_the_median_and_interval_of_its_prior(tmp_path, name, half_width):
    fit_problem(build_problem((name, 2, 5))).save(tmp_path / "run")
    result = se.load_result(tmp_path / "run")
    assert math.log(result.estimates["gain.yield"]) == approx(2, abs=0.05)
    interval = se.profile(result, ["gain.yield"], **QUIET).intervals["gain.yield"]
    assert np.log(interval) == approx([2 - half_width, 2 + half_width], abs=0.2)


def test_a_log_uniform_prior_does_not_move_the_optimum():
    with_prior = se.Problem(build_turnover_sbml(), DATA, ["k"], noise=1, priors={"k": ("log-uniform", 1e-3, 10)})
    assert fit_problem(with_prior).estimates == approx(
        fit_problem(se.Problem(build_turnover_sbml(), DATA, ["k"], noise=1)).estimates, rel=1e-3
    )


def test_a_petab_log_normal_prior_stays_a_density_of_the_value(tmp_path):
    rows = f"{V1_COLUMNS}|objectivePriorType|objectivePriorParameters \n k|log10|0.01|100|0.5|1|logNormal|0;2"
    score = se.load_problem(write_v1(tmp_path, parameters=rows)).evaluate()
    assert score.objective - score.nll == approx(-stats.lognorm(2).logpdf(0.5))


def build_conflicting_problem():
    """The posterior of y is normal, with mean 950 and SD 42.4. Its assumed upper bound is 1000 at first."""
    return se.Problem(
        build_turnover_sbml(),
        {"time": [0], "b": [1400]},
        ["y"],
        observables={"b": "y"},
        noise=60,
        priors={"y": ("normal", 500, 60)},
    )


def test_an_interval_in_the_tail_of_the_prior_is_not_cut_by_an_assumed_bound():
    assert se.profile(fit_problem(build_conflicting_problem()), **QUIET).intervals["y"] == approx(
        (866.8, 1033.2), abs=2
    )


def test_a_search_near_an_assumed_bound_is_repeated_over_the_priors_tail(monkeypatch):
    upper_bounds, run = [], Multistart.run

    def record_bound(self, context):
        upper_bounds.append(context.problem.parameters[0].upper)
        return run(self, context)

    monkeypatch.setattr(Multistart, "run", record_bound)
    fit_problem(build_conflicting_problem())
    assert upper_bounds == approx([1000, 950 + 4.753 * 60], rel=1e-3)


def test_the_range_of_a_heavy_tailed_prior_does_not_make_a_parameter_determined():
    problem = build_problem(("cauchy", 1, 50), bounds=(None, None, "lin"))
    assert fit_problem(problem).verdicts["gain.yield"].startswith("undetermined")
