"""Fits, verdicts, profiles, draws, bands and exports of problems with constraints and ties."""

import libsbml
import numpy as np
import pytest
from pytest import approx

import sbml_estimate as se
from constraint_cases import build_problem, compute_chain_curves, compute_nll, solve_by_slsqp
from sbml_estimate.estimation.protocol import Candidate, Outcome
from sbml_estimate.fitting import pipeline

QUIET = {"workers": 1, "progress": False}


def fit_quickly(problem, **keywords):
    return se.fit(problem, "multistart", {"starts": 6}, **keywords, **QUIET)


@pytest.fixture(scope="module")
def result():
    return fit_quickly(build_problem(constraints=["k1 < 2.4 * k2"]))


@pytest.fixture(scope="module")
def feasible_grid():
    """Return k1, k2 and the NLL on the feasible points of a grid that is uniform on the log scale."""
    k2, ratio = np.meshgrid(np.geomspace(0.17, 0.24, 120), 2.4 * np.exp(-np.arange(0.5, 200) * 5e-4))
    k1, k2 = (k2 * ratio).ravel(), k2.ravel()
    return k1, k2, np.array([compute_nll(*k) for k in zip(k1, k2, strict=True)])


def test_active_constraint_is_named_and_saved(result, tmp_path):
    assert list(result.estimates.values()) == approx(solve_by_slsqp(lambda k1, k2: 2.4 * k2 - k1).x, rel=1e-4)
    result.save(tmp_path / "fit")
    for record in (result, se.load_result(tmp_path / "fit")):
        assert record.active_constraints == ("k1 < 2.4 * k2",)
        assert not record.summary.named("determined")
        assert "Active constraints: k1 < 2.4 * k2" in str(record)
        assert record.problem.evaluate({"k1": 1.0}).violated_constraints == ("k1 < 2.4 * k2",)


def test_inactive_constraint_changes_nothing():
    free, constrained = (fit_quickly(build_problem(constraints=c)) for c in (None, "k1 > k2"))
    assert constrained.estimates == approx(free.estimates, rel=1e-5)
    assert (constrained.verdicts, constrained.active_constraints) == (free.verdicts, ())


@pytest.mark.parametrize("value", [0.0, np.inf])
def test_estimator_that_ignores_the_constraints(value, result, monkeypatch):
    class Estimator:
        def check(self, problem):
            return None

        def run(self, run):
            return Outcome([Candidate(np.log([5.0, 0.1]), value)])

    monkeypatch.setattr(pipeline, "load_estimator", lambda *_: Estimator())
    assert pipeline.fit_problem(result.core.problem).estimates == approx(result.estimates, rel=1e-4)


def test_subsystems_decline_to_split():
    assert build_problem().subsystems() and not build_problem(constraints="k1 > k2").subsystems()


def test_profiles_follow_the_constraint(result, feasible_grid):
    k1, k2, nll = feasible_grid
    inside, intervals = nll < result.nll + 1.92, se.profile(result, **QUIET).intervals
    for name, values in (("k1", k1), ("k2", k2)):
        assert intervals[name] == approx((values[inside].min(), values[inside].max()), rel=4e-3)


def test_profile_ends_at_an_inactive_constraint():
    free = fit_quickly(build_problem())
    limit = free.estimates["k1"] + free.standard_errors["k1"]
    profiles = se.profile(fit_quickly(build_problem(constraints=f"k1 < {limit}")), "k1", **QUIET)
    assert profiles.curves["k1"].endings == ("closed", "constraint")
    assert limit * (1 - 1e-3) < profiles.intervals["k1"][1] <= limit
    assert "limited by the constraint" in profiles.verdicts["k1"]


def test_draws_follow_the_truncated_posterior(result, feasible_grid):
    pytest.importorskip("pymc")
    k1, k2, nll = feasible_grid
    trace = se.sample(result, draws=400, tune=100, chains=1, sampler="nuts", **QUIET)
    slack, weights = np.log(2.4 * trace.posterior["k2"] / trace.posterior["k1"]).to_numpy(), np.exp(nll.min() - nll)
    assert slack.min() >= 0 and not trace.sample_stats["diverging"].any()
    assert slack.mean() == approx(np.average(np.log(2.4 * k2 / k1), weights=weights), rel=0.2)


def test_bands_are_the_extremes_over_the_feasible_region(result, feasible_grid):
    k1, k2, nll = feasible_grid
    inside, times = nll < result.nll + 1.92, [1.0, 3.0, 8.0]
    band = se.predict(result, "B", times=times)
    curves = compute_chain_curves(np.array(times)[:, None], k1[inside], k2[inside])[1]
    width = np.ptp(curves, axis=1)
    assert (np.abs(band["low"] - curves.min(axis=1)) < 0.05 * width).all()
    assert (np.abs(band["high"] - curves.max(axis=1)) < 0.05 * width).all()


def test_petab_export_refuses_constraints_and_priors_on_formulas(tmp_path):
    with pytest.raises(se.UnsupportedError, match=r"the prior of 'k1 / k2'.*the constraint 'k1 > k2'"):
        build_problem(constraints="k1 > k2", priors={"k1 / k2": ("normal", 1, 1)}).to_petab(tmp_path / "petab")


def test_tied_value_is_exported(tmp_path):
    result = fit_quickly(build_problem(["k1", "K"], fix={"k2": "K * k1"}), out=tmp_path / "fit")
    expected = solve_by_slsqp(lambda k1, k2: 1.0).x[1]
    assert se.load_result(tmp_path / "fit").tied_values == {"k2": approx(expected, rel=1e-4)}
    result.to_sbml(tmp_path / "fitted.xml")
    document = libsbml.readSBMLFromFile(str(tmp_path / "fitted.xml"))
    assert document.getModel().getParameter("k2").getValue() == approx(expected, rel=1e-4)
    for name in ("report.html", "estimates.csv"):
        assert "tied: K * k1" in (tmp_path / "fit" / name).read_text("utf-8")
    assert se.load_problem(result.to_petab(tmp_path / "petab")).evaluate().nll == approx(result.nll)
    prediction = se.predict(result, "B", times=[2.0], conditions={"fast": {"k1": 1.0}})
    assert prediction["value"].item() == approx(compute_chain_curves(2, 1.0, result.estimates["K"])[1], rel=1e-5)
