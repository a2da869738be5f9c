import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbml_estimate as se
from sbml_estimate.analysis.profile.profiles import Profiles
from sbml_estimate.estimation.codec import from_json_data, to_json_data
from table_models import build_document
from uncertain_cases import (
    QUIET,
    TIMES,
    build_decay_problem,
    build_line_problem,
    build_noisy_table,
    fit_line,
    fit_quietly,
)

WIDE = (1e-3, 1e3)


@pytest.mark.parametrize("upper_bound", [100, 10_000])
def test_parameter_proportional_to_another_bound_is_open_on_that_side(upper_bound):
    times = np.linspace(0, 5, 40)
    model = build_document({"A ->": "V * A / (Km + A)"}, {"A": 10}, {"V": 1, "Km": 1})
    data = build_noisy_table(0.02, times=times, A=10 * (1 + 0.05 * times) ** -20)
    result = fit_quietly(se.Problem(model, data, {"V": (1e-3, 1e7), "Km": (1e-3, upper_bound)}))
    assert result.summary.parameters["V"].verdict != "determined"
    assert result.summary.parameters["V"].high == math.inf
    low, high = se.profile(result, "V", **QUIET).intervals["V"]
    assert (0 < low < upper_bound * 1.1, high) == (True, math.inf)


@pytest.mark.parametrize(
    ("rate", "bounds", "expected"),
    [("p * q", (1, 2), (0, math.inf)), ("p / q", (1, 2), (0, math.inf)), ("p - q", (1, 2, "lin"), (0, math.inf))],
)
def test_bounds_of_a_partner_do_not_determine_a_parameter(rate, bounds, expected):
    result = fit_quietly(build_decay_problem(rate, {"p": WIDE, "q": bounds}))
    profiles = se.profile(result, "p", **QUIET)
    assert profiles.intervals["p"] == expected
    assert from_json_data(to_json_data(profiles.core), Profiles).curves["p"].limiting_ids == ("q",)
    assert "held by a bound of q" in result.verdicts["p"]
    assert "held by a bound of q" in profiles.verdicts["p"]


def test_active_bound_of_an_unrelated_parameter_changes_no_verdict():
    model = build_document({"A ->": "k * A", "B ->": "q * B"}, {"A": 2, "B": 2}, {"k": 1, "q": 0.1})
    result = fit_quietly(
        se.Problem(model, build_noisy_table(A=2 * np.exp(-TIMES), B=2 * np.exp(-TIMES)), {"k": WIDE, "q": (1e-3, 0.8)})
    )
    assert result.summary.parameters["q"].at_bound == "upper"
    assert result.verdicts["k"] == se.profile(result, "k", **QUIET).verdicts["k"] == "determined"


@pytest.mark.parametrize(("sign", "scale"), [(1, "log"), (-1, "log"), (1, "lin")])
def test_interval_cut_by_narrow_bounds_ends_at_them(sign, scale):
    rate = fit_quietly(build_decay_problem("k", {"k": WIDE})).estimates["k"]
    bounds = tuple(sorted((sign * 0.99 * rate, sign * 1.01 * rate)))
    result = fit_quietly(build_decay_problem(f"{sign} * k", {"k": (*bounds, scale)}))
    profiles, assessment = se.profile(result, **QUIET), result.summary.parameters["k"]
    assert profiles.intervals["k"] == (assessment.low, assessment.high) == bounds
    assert result.verdicts["k"] == "undetermined (its interval is cut by its lower and upper bounds)"
    assert profiles.verdicts == result.verdicts


def test_one_bound_cuts_one_end():
    unbounded = fit_quietly(build_decay_problem("k", {"k": WIDE}))
    lower = 0.99 * unbounded.estimates["k"]
    profiles = se.profile(fit_quietly(build_decay_problem("k", {"k": (lower, 1e3)})), **QUIET)
    assert profiles.intervals["k"] == pytest.approx((lower, se.profile(unbounded, **QUIET).intervals["k"][1]), rel=1e-3)
    assert "cut by its lower bound" in profiles.verdicts["k"]


def test_parameter_on_a_plateau_does_not_make_its_partner_determined():
    """The data give p + q, and prefer q = 0 slightly, where the derivative by log(q) vanishes."""
    model = build_document({"A ->": "(p + q) * A", "-> B": "q"}, {"A": 2, "B": 0}, {"p": 1, "q": 1})
    data = build_noisy_table(A=2 * np.exp(-TIMES / 2)).assign(B=-0.3 * TIMES, B_sd=10)
    result = fit_quietly(se.Problem(model, data, {"p": WIDE, "q": (1e-9, 1e3)}), starts=1)
    assert result.summary.parameters["p"].verdict != "determined"


def test_interval_with_estimated_noise_is_students():
    data = build_noisy_table(A=1 + 0.5 * TIMES).drop(columns="A_sd")
    regression = stats.linregress(TIMES, data["A"])
    assessment = fit_quietly(build_line_problem(data=data)).summary.parameters["b"]
    expected = stats.t.interval(0.95, len(TIMES) - 2, fit_line()[1][1], regression.stderr)
    assert (assessment.low, assessment.high) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("profile_budget", [0, 2.5e5])
@pytest.mark.parametrize("lower_bound", [1e-3, 1e-6])
def test_interval_is_not_conditional_on_a_rate_constant_near_zero(profile_budget, lower_bound, monkeypatch):
    monkeypatch.setattr("sbml_estimate.analysis.identifiability.summary._PROFILE_BUDGET", profile_budget)
    # A = (k - q) t and B = q t, with a negative slope of B. So the likelihood is Gaussian, and truncated at q = 0.
    model = build_document({"-> A": "k - q", "-> B": "q"}, {"A": 0, "B": 0}, {"k": 1, "q": 1})
    norm, slope_sd, slope = np.linalg.norm(TIMES), 1.0, -0.3
    data = {"time": TIMES, "A": TIMES, "A_sd": 0.02 * norm, "B": slope * TIMES, "B_sd": slope_sd * norm}
    result = fit_quietly(se.Problem(model, pd.DataFrame(data), {"k": WIDE, "q": (lower_bound, 1e3)}))
    expected_high = 1 + slope + math.hypot(slope, 1.96 * slope_sd)
    assert 0.85 * expected_high < result.summary.parameters["k"].high < 2.5 * expected_high
    assert 0.9 < result.summary.parameters["k"].low < 0.97
