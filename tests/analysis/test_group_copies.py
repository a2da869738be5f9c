"""New conditions, ties, constraints and priors on formulas use the estimates of their own group."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import sbml_estimate as se
from table_models import build_table_model
from uncertain_cases import fit_quietly

TIMES = (0.2, 0.5, 1, 3)


def compute_free_fraction(time, kf, kr):
    return (kr + kf * np.exp(-(kf + kr) * time)) / (kf + kr)


def fit_binding(groups, estimate, **keywords):
    """`groups` maps each experiment to its kf, its kr and the factor of its measurements."""
    model = build_table_model({"A -> B": "kf * A - kr * B"}, {"A": 1, "B": 0}, {"kf": 1, "kr": 0.5})
    rows = [
        {"experiment": name, "time": time, "A": factor * compute_free_fraction(time, kf, kr)}
        for name, (kf, kr, factor) in groups.items()
        for time in TIMES
    ]
    return fit_quietly(se.Problem(model, pd.DataFrame(rows), estimate, noise=0.01, **keywords), starts=3)


def predict_value(result, **keywords):
    return se.predict(result, "A", [1], **keywords)["value"].tolist()


def test_a_tie_reads_the_copy_of_its_group():
    result = fit_binding({"a": (1, 0.5, 1), "b": (1, 0.25, 1)}, ["kf", "Kd@*"], fix={"kr": "Kd * kf"})
    assert result.tied_values == approx({"kr@a": 0.5, "kr@b": 0.25}, rel=1e-4)
    conditions = {"fast": {"kf": 3}}
    assert predict_value(result, conditions=conditions, base="b") == approx([compute_free_fraction(1, 3, 0.75)], 1e-4)
    with pytest.raises(se.InputError, match="estimated separately"):
        se.predict(result, conditions=conditions)


def test_a_tie_of_one_experiment_follows_a_new_value():
    result = fit_binding({"a": (1, 0.5, 1), "b": (1, 2, 1)}, ["kf", "ratio"], fix={"kr@b": "ratio * kf"})
    for base, kr in (("a", 0.5), ("b", 6)):
        expected = compute_free_fraction(1, 3, kr)
        assert predict_value(result, conditions={"fast": {"kf": 3}}, base=base) == approx([expected], 1e-4)


def test_a_new_condition_has_the_scale_of_its_base():
    result = fit_binding({"a": (1, 0.5, 2), "b": (1, 0.5, 5)}, ["kf", "scale_A@*"], scale="A")
    expected = 5 * compute_free_fraction(1, 3, 0.5)
    assert predict_value(result, conditions={"fast": {"kf": 3}}, base="b") == approx([expected], 1e-4)


def test_a_new_condition_needs_a_base_for_a_grouped_scale():
    result = fit_binding({"a": (1, 0.5, 2), "b": (1, 0.5, 5)}, ["kf", "scale_A@*"], scale="A")
    with pytest.raises(se.InputError, match="estimated separately"):
        se.predict(result, conditions={"fast": {"kf": 3}})
    assert se.predict(result, "B", [1], {"fast": {"kf": 3}})["value"][0] == approx(
        1 - compute_free_fraction(1, 3, 0.5), 1e-4
    )


def test_a_tie_may_read_a_copy():
    result = fit_binding({"a": (1, 0.5, 1), "b": (2, 0.5, 1)}, ["kf@a", "ratio"], fix={"kf@b": "ratio * 'kf@a'"})
    assert result.estimates == approx({"kf@a": 1, "ratio": 2}, rel=1e-4)
    assert result.tied_values == approx({"kf@b": 2}, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("x", {"fix": {"kf": "x / 2"}}),
        ("x", {"protocol": {"time": 0, "target": "A", "action": "set", "value": "x"}}),
        ("x", {"protocol": {"time": "x / 1e9", "target": "A", "action": "add", "value": "x"}}),
        ("scale_A", {"scale": "A"}),
    ],
)
def test_constraints_and_priors_on_formulas_apply_to_each_copy(name, keywords):
    model = build_table_model({"A -> B": "kf * A"}, {"A": 1, "B": 0}, {"kf": 1})
    data, estimate = {"experiment": ["a", "b"], "time": [1, 1], "A": [0.3, 0.4]}, {f"{name}@*": (0.01, 100)}
    constraints = [f"{name} < 3", f"max_over_time({name} + B / 1000) < 5"]
    problem = se.Problem(
        model, data, estimate, noise=1, constraints=constraints, priors={f"{name} / 2": ("normal", 0, 1)}, **keywords
    )
    for values, violated in (((2, 1), []), ((2, 4), constraints[:1]), ((6, 1), constraints)):
        score = problem.evaluate(dict(zip([f"{name}@a", f"{name}@b"], values, strict=True)))
        assert list(score.violated_constraints) == violated
        assert score.objective - score.nll == approx(-stats.norm.logpdf(np.array(values) / 2).sum())


def test_a_tied_name_has_a_value_for_each_group():
    groups, ties = {"a": (1, 0.5, 1), "b": (2, 0.5, 1)}, {"lifetime": "1 / kf"}
    result = fit_binding(groups, ["kf@*"], fix=ties, constraints=["lifetime < 10"])
    assert result.tied_values == approx({"lifetime@a": 1, "lifetime@b": 0.5}, rel=1e-4)


def test_a_value_for_a_name_that_has_only_copies_is_refused():
    problem = fit_binding({"a": (1, 0.5, 1), "b": (1, 0.25, 1)}, ["Kd@*"], fix={"kr": "Kd * kf"}).problem
    for use_values in (problem.evaluate, lambda values: se.simulate_data(problem, values)):
        with pytest.raises(se.InputError, match="Set its copies"):
            use_values({"Kd": 2.0})


def test_a_band_end_beyond_the_time_limit_is_nan(monkeypatch):
    result = fit_binding({"a": (1, 0.5, 1)}, ["kf", "kr"])
    monkeypatch.setattr("time.thread_time", itertools.count().__next__)  # On Windows it has a resolution of 1/64 s.
    with pytest.warns(UserWarning, match="time_limit"):
        bands = se.predict(result, "A", [1], time_limit=1e-9)
    assert bands[["low", "high"]].isna().all(axis=None)
    assert bands["value"][0] == approx(compute_free_fraction(1, 1, 0.5), 1e-4)
