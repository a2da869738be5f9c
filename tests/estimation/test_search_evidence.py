"""What a result claims about better optima, and about the engine that scored it."""

import json

import pytest

import sbml_estimate as se
from petab_cases import build_turnover_sbml
from sbml_estimate.estimation.search_evidence import describe_evidence, revise_evidence
from sbml_estimate.fitting import final_scoring

DATA = {"time": [1, 2, 4], "A": [1.2, 0.75, 0.27]}


def build_details(start_count, hit_count, settled=True):
    return {"starts": start_count, "starts_at_best": hit_count, "hops_at_best": 7, "settled": settled, "best_value": 5}


def fit(problem, **keywords):
    return se.fit(problem, "multistart", {"starts": 4}, workers=1, progress=False, **keywords)


@pytest.mark.parametrize(("hit_count", "settled"), [(0, True), (3, True), (500, False)])
def test_no_probability_is_claimed_without_repeated_independent_hits(hit_count, settled):
    note = describe_evidence(build_details(9000, hit_count, settled))
    assert "%" not in note and "a better fit may exist" in note


@pytest.mark.parametrize(("start_count", "expected"), [(24, "11.8%"), (9000, "0.1%")])
def test_the_binomial_bound_is_rounded_up(start_count, expected):
    assert f"fewer than {expected}" in describe_evidence(build_details(start_count, 20))


@pytest.mark.parametrize(("final_value", "expected_hit_count"), [(5.01, 20), (3, 0), (8, 0)])
def test_counts_hold_only_for_the_optimum_that_they_were_made_at(final_value, expected_hit_count):
    details = build_details(2400, 20)
    details, notes = revise_evidence(details, ["Another note.", describe_evidence(details)], final_value)
    assert details["starts_at_best"] == expected_hit_count
    assert notes[0] == "Another note." and ("20 of 2,400" in notes[1]) == bool(expected_hit_count)


def test_score_engine_is_stored_and_a_failure_of_libroadrunner_is_in_the_verdict(tmp_path, monkeypatch):
    def raise_error(*_):
        raise se.SimulationError("CVODE failed.")

    problem = se.Problem(build_turnover_sbml(), DATA, ["k"], noise=0.1)
    confirmed = fit(problem)
    assert confirmed.score_engine == "roadrunner" and not confirmed.summary.doubts
    monkeypatch.setattr(final_scoring, "_reconcile_engines", raise_error)
    fit(problem, out=tmp_path)
    result = se.load_result(tmp_path)
    assert result.score_engine == "compiled"
    assert "libRoadRunner could not score" in result.summary.sentences()[1]
    record = json.loads((tmp_path / "result.json").read_text())
    assert record.pop("score_engine") == "compiled"
    (tmp_path / "result.json").write_text(json.dumps(record | {"format_version": 1}))
    assert se.load_result(tmp_path).score_engine == "compiled"
