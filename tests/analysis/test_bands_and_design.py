import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from table_models import build_document
from uncertain_cases import (
    LINEAR,
    QUIET,
    SD,
    TIMES,
    Z,
    build_decay_problem,
    build_line_problem,
    build_noisy_table,
    fit_line,
    fit_quietly,
)

WIDE = (1e-3, 1e3)


def test_bands_are_those_of_linear_regression():
    result, mean, covariance = fit_line()
    design = np.array([[1, 0], [1, 2.5], [1, 10]])
    reach = Z * np.sqrt(np.einsum("ij,jk,ik->i", design, covariance, design))
    bands = se.predict(result, "A - 5", design[:, 1])
    assert bands["value"].tolist() == pytest.approx(design @ mean - 5, rel=1e-6)
    assert (bands["high"] - bands["value"]).tolist() == pytest.approx(reach, rel=1e-3)
    assert (bands["value"] - bands["low"]).tolist() == pytest.approx(reach, rel=1e-3)


def test_an_unmeasured_species_under_a_new_condition():
    result, mean, covariance = fit_line()
    bands = se.predict(result, "B", [0, 3], {"primed": {"B": 10}})
    assert bands["experiment"].tolist() == ["primed"] * 2
    assert bands["value"].tolist() == pytest.approx([10, 10 + 6 * mean[1]], rel=1e-6)
    assert (bands["high"] - bands["low"]).tolist() == pytest.approx(
        [0, 12 * Z * covariance[1, 1] ** 0.5], rel=1e-3, abs=1e-9
    )


def test_the_band_of_a_decay_follows_the_interval_of_its_rate_far_beyond_the_data():
    result = fit_quietly(build_decay_problem("k", {"k": WIDE}, sd=0.2))
    rates = np.array(se.profile(result, **QUIET).intervals["k"][::-1])
    band = se.predict(result, "A", [12]).iloc[0]
    assert [band["low"], band["high"]] == pytest.approx(2 * np.exp(-12 * rates), rel=0.03)


def test_a_band_is_narrow_for_what_a_ridge_leaves_alone_and_wide_for_the_rest():
    model = build_document({"-> M": "p", "-> P": "q * M"}, {"M": 0, "P": 0}, {"p": 1, "q": 1})
    result = fit_quietly(se.Problem(model, build_noisy_table(P=TIMES**2), {"p": WIDE, "q": WIDE}))
    bands = se.predict(result, ["P", "M"], [4]).set_index("quantity")
    assert (bands["high"] / bands["low"])["P"] < 1.02
    assert bands["high"]["M"] == pytest.approx(4 * WIDE[1], rel=0.02)
    assert se.advise(result, count=1).loc[0, "quantity"] == "M"


def test_new_conditions_keep_what_all_experiments_share_or_what_their_base_sets():
    model = build_document({"-> A": "b * dose * boost"}, {"A": 0}, {"b": 1, "dose": 1, "boost": 1})
    tables = [
        build_noisy_table(A=dose * 3 * TIMES).assign(experiment=f"e{dose}", dose=dose, boost=3) for dose in (2, 4)
    ]
    result = fit_quietly(se.Problem(model, pd.concat(tables), ["b"]))
    b = result.estimates["b"]
    assert se.predict(result, times=[1], conditions={"new": {"dose": 10}})["value"][0] == pytest.approx(30 * b)
    assert se.predict(result, "A", [1], {"new": {"boost": 1}}, base="e4")["value"][0] == pytest.approx(4 * b)
    assert se.predict(result, "A", [1], "e2")["value"].tolist() == pytest.approx([6 * b])


def test_advice_is_the_best_choice_by_brute_force():
    result, _, covariance = fit_line()
    times, information = np.array([0, 1, 2, 6.0]), np.linalg.inv(covariance)

    def log_errors(matrix):
        return np.log(np.linalg.inv(matrix).diagonal()).mean() / 2

    advice = se.advise(result, "A", times, count=4)
    assert set(advice["time"]) == {0, 6}
    for row in advice.itertuples():
        options = [information + np.outer([1, time], [1, time]) / SD**2 for time in times]
        best = min(range(len(times)), key=lambda at: log_errors(options[at]))
        assert (row.time, row.sd) == (times[best], SD)
        assert row.narrowing == pytest.approx(-np.expm1(log_errors(options[best]) - log_errors(information)), rel=1e-3)
        information = options[best]


def test_advice_follows_the_parameters_and_noise_that_are_given():
    result = fit_line()[0]
    assert se.advise(result, "A", parameters="a", count=1).loc[0, "time"] == 0
    assert se.advise(result, ["A", "B"], parameters="b", sd={"B": 1e-3}, count=1).loc[0, "quantity"] == "B"
    assert se.advise(result, ["A", "B"], parameters="b", sd={"B": 10}, count=1).loc[0, "quantity"] == "A"


def test_models_are_ranked_by_their_criteria():
    full, flat = fit_line()[0], fit_quietly(build_line_problem({"a": LINEAR["a"]}, fix={"b": 0.48}))
    ranking = se.compare({"flat": flat, "full": full}, "bic")
    difference = abs(full.bic - flat.bic)
    assert ranking.index[0] == ("full" if full.bic < flat.bic else "flat")
    assert ranking["difference"].tolist() == pytest.approx([0, difference])
    assert ranking["weight"].iloc[0] == pytest.approx(1 / (1 + np.exp(-difference / 2)))
    assert ranking.loc["full", "parameters"] == 2
    assert sorted(se.compare([full, flat]).index) == ["toy (1)", "toy (2)"]


def test_fits_of_different_data_are_not_compared():
    with pytest.raises(se.InputError, match="different data"):
        se.compare([fit_line()[0], fit_quietly(build_line_problem(data=build_noisy_table(seed=1, A=TIMES)))])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"select": "C"}, "'C'"),
        ({"conditions": "nowhere"}, "no experiment 'nowhere'"),
        ({"conditions": {"new": {"c": 1}}}, "condition 'new'"),
        ({"conditions": {"b": 1}}, "Give its values as a dict"),
        ({"times": [-1]}, "times"),
        ({"samples": [1, 2]}, "what sample returns"),
    ],
)
def test_invalid_prediction_arguments(arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.predict(fit_line()[0], **arguments)
