"""What the core does around any estimator."""

import gc
import threading
from dataclasses import replace

import numpy as np
import pytest
import symengine

from fake_plugins import METHODS, install_plugin
from sbml_estimate import InputError, SimulationError, UnsupportedError
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting import final_scoring
from sbml_estimate.fitting.pipeline import NoFitError, fit_problem, refit_from_point
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.priors import Prior
from sbml_estimate.testing import TRUTH, build_gene_problem


@pytest.fixture(autouse=True)
def plugins(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_plugin(tmp_path / "site", "fakes", **METHODS))


def run_fit(problem, method="starts", options=None, checkpoint=None, **settings):
    return fit_problem(problem, method, options, RunSettings(workers=1, **settings), checkpoint)


def build_problem_with(parameter):
    problem = build_gene_problem()
    others = tuple(p for p in problem.parameters if p.id != parameter.id)
    return replace(problem, parameters=(*others, parameter))


def test_the_score_is_the_likelihood_of_exact_data():
    result = run_fit(build_gene_problem())
    assert result.estimates == pytest.approx(dict(TRUTH), rel=1e-5)
    assert result.nll == pytest.approx(50 * np.log(0.01 * np.sqrt(2 * np.pi)), abs=1e-3)
    assert result.predictions == pytest.approx(result.problem.measurements.value, rel=1e-5)
    assert [c.value for c in result.candidates] == sorted(c.value for c in result.candidates)


def test_a_parameter_without_effect_is_named_first_and_gets_no_estimate(capsys):
    result = run_fit(build_problem_with(Parameter("unused", 1.0, 0.1, 10.0)))
    assert result.without_effect == ("unused",) and set(result.estimates) == set(TRUTH)
    assert "No effect on the data, so not estimated: unused" in capsys.readouterr().err


def test_inactive_parameter_with_a_prior_is_set_to_its_mode():
    result = run_fit(build_problem_with(Parameter("unused", 1.0, 0.1, 10.0, prior=Prior("normal", (3.0, 1.0)))))
    assert result.estimates["unused"] == pytest.approx(3, rel=1e-2)
    assert any("by the prior alone: unused" in note for note in result.notes)


def test_nothing_to_fit():
    with pytest.raises(InputError, match="do not depend on unused"):
        run_fit(replace(build_gene_problem(), parameters=(Parameter("unused", 1.0, 0.1, 10.0),)))


@pytest.mark.parametrize(
    ("assumed", "refinable", "expected"), [(True, True, 1.5), (False, True, 0.1), (True, False, 0.1)]
)
def test_only_an_assumed_bound_is_widened(assumed, refinable, expected):
    parameter = Parameter("translation", 0.05, 0.01, 0.1, target="translation", assumed=(assumed, assumed))
    result = run_fit(build_problem_with(parameter), options={"refinable": refinable})
    assert result.estimates["translation"] == pytest.approx(expected, rel=1e-4)
    assert any("widened" in note for note in result.problem.notes) == (expected == 1.5)


def skew_libroadrunner(monkeypatch, offsets):
    """Make its objective wrong by an amount for each tolerance."""
    score = Objective.score

    def score_with_offset(self, values, gradient=False, tolerance=1e-8):
        value = score(self, values, gradient, tolerance=tolerance)
        if self.engine != "roadrunner":
            return value
        if not offsets:
            raise SimulationError("Integration failed.")
        return replace(value, objective=value.objective + offsets[tolerance])

    monkeypatch.setattr(Objective, "score", score_with_offset)


@pytest.mark.parametrize("last_offset", [0.0, 1.0])
def test_a_disagreement_of_the_engines_is_tightened_away_or_reported(monkeypatch, last_offset):
    skew_libroadrunner(monkeypatch, {1e-8: 5.0, 1e-10: 3.0, 1e-12: last_offset})
    result = run_fit(build_gene_problem())
    assert result.objective - result.candidates[0].value == pytest.approx(last_offset, abs=1e-3)
    assert any("engines disagree" in note for note in result.notes) == bool(last_offset)


def test_a_fit_that_libroadrunner_cannot_confirm_is_kept_and_says_so(monkeypatch):
    skew_libroadrunner(monkeypatch, {})
    result = run_fit(build_gene_problem())
    assert result.estimates == pytest.approx(dict(TRUTH), rel=1e-5)
    assert "unconfirmed" in result.notes[-1] and "Integration failed." in result.notes[-1]
    assert result.score_engine == "compiled"


@pytest.mark.parametrize("failures", [1, 99])
def test_unscorable_candidate_is_skipped(monkeypatch, failures):
    score, rejected = Objective.score, []

    def score_or_fail(self, values, **keywords):
        if values not in rejected and len(rejected) < failures:
            rejected.append(values)
        if values in rejected:
            raise SimulationError("Integration failed.")
        return score(self, values, **keywords)

    monkeypatch.setattr(Objective, "score", score_or_fail)
    if failures > 1:
        with pytest.raises(NoFitError, match=r"accurately.*Integration failed"):
            run_fit(build_gene_problem())
        return
    result = run_fit(build_gene_problem())
    assert result.estimates != rejected[0] and result.estimates == pytest.approx(dict(TRUTH), rel=1e-4)
    assert result.candidates[-1].value == np.inf and "Passed over 1 better fit" in result.notes[-1]


def test_no_finite_fit_gives_the_causes():
    problem = build_gene_problem()
    exploding = {**problem.model.rates, "mrna": problem.model.rates["mrna"] + 1e6 * symengine.Symbol("mrna") ** 2}
    with pytest.raises(NoFitError, match=r"no point.*Termination statuses: .*\(\d\).*At the start values"):
        run_fit(replace(problem, model=replace(problem.model, rates=exploding)))


def test_auto_falls_back_to_libroadrunner_when_all_compiled_starts_fail(monkeypatch):
    def fail_if_compiled(objective, x, **keywords):
        return descend(objective, x, **keywords) if objective.engine == "roadrunner" else Candidate(x, np.inf, "stiff")

    monkeypatch.setattr("fake_plugins.descend", fail_if_compiled)
    result = run_fit(build_gene_problem(), options={"count": 2})
    assert result.engine == "roadrunner" and result.estimates == pytest.approx(dict(TRUTH), rel=1e-3)
    assert any("ran on libRoadRunner" in note for note in result.notes)
    with pytest.raises(NoFitError, match=r"stiff \(2\)"):
        run_fit(build_gene_problem(), options={"count": 2}, engine="compiled")


def test_a_method_that_does_not_apply_says_why():
    with pytest.raises(UnsupportedError, match="starts cannot fit this problem: it has no starts"):
        run_fit(build_gene_problem(), options={"count": 0})


def test_an_offer_is_kept_at_the_time_limit():
    result = run_fit(build_gene_problem(), "waiting", time_limit=0.05)
    assert result.ending == "time limit" and result.estimates == pytest.approx(dict.fromkeys(TRUTH, 1.0))


def test_a_delegate_with_its_own_limit_is_replayed_whole(tmp_path):
    first, resumed = (run_fit(build_gene_problem(), "delegating", checkpoint=tmp_path / "tasks") for _ in range(2))
    assert first.ending == "finished" and first.details == resumed.details and first.estimates == resumed.estimates
    assert "no method 'nothing'" in first.details["no"]


def test_a_fault_in_a_plugin_names_it():
    with pytest.raises(TypeError, match="one entry for each parameter") as raised:
        run_fit(build_gene_problem(), "crashing")
    assert "'crashing' of the package fakes 1.0" in raised.value.__notes__[0]


def test_refit_descends_from_a_better_point():
    poor = run_fit(build_gene_problem(), "waiting", time_limit=0.01)
    better = refit_from_point(poor, np.log(list(TRUTH.values())) + 0.1, "Refitted.")
    assert better.estimates == pytest.approx(dict(TRUTH), rel=1e-5) and better.notes[-1] == "Refitted."


def test_a_fit_leaves_no_thread_and_no_objective_behind():
    problem, before = build_gene_problem(), set(threading.enumerate())
    fit_problem(problem, "starts", settings=RunSettings(workers=3))
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    gc.collect()
    assert not [value for value in gc.get_objects() if type(value) is Objective and value.problem is problem]


def test_libroadrunner_confirms_at_a_coarser_tolerance_after_a_failure(monkeypatch):
    score_candidate = final_scoring._score_candidate

    def fail_at_default_tolerance(objective, point, tolerance):
        if objective.is_reference and tolerance <= 1e-8:
            raise SimulationError("CVODE failed")
        return score_candidate(objective, point, tolerance)

    monkeypatch.setattr(final_scoring, "_score_candidate", fail_at_default_tolerance)
    result = fit_problem(build_gene_problem(), "multistart", {"starts": 2}, RunSettings(workers=1, progress=False))
    assert result.score_engine == "roadrunner"
    assert result.nll == pytest.approx(result.candidates[0].value, abs=0.01)
