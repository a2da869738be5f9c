import json
import math
from dataclasses import replace

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis.classification import classify_interval
from sbml_estimate.analysis.covariance import compute_information, invert_positive_definite
from sbml_estimate.analysis.identifiability import summary as module
from sbml_estimate.analysis.identifiability.combinations import find_exact_products
from sbml_estimate.analysis.identifiability.summary import StartStatistics, Summary, summarize_fit
from sbml_estimate.estimation.protocol import Candidate
from table_models import build_document
from uncertain_cases import (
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


def test_errors_and_correlation_are_those_of_linear_regression():
    result, mean, covariance = fit_line()
    errors = np.sqrt(covariance.diagonal())
    assert list(result.standard_errors.values()) == pytest.approx(errors, rel=1e-4)
    assert result.summary.parameters["b"].low == pytest.approx(mean[1] - Z * errors[1], rel=1e-4)
    assert se.covariance(result).to_numpy() == pytest.approx(covariance, rel=1e-4)
    assert se.correlations(result).loc["a", "b"] == pytest.approx(covariance[0, 1] / errors.prod(), rel=1e-4)
    assert result.verdicts == {"a": "determined", "b": "determined"}
    assert result.summary.sentences()[0] == "The data determine both parameters."


def test_information_criteria():
    result = fit_line()[0]
    assert result.aic == pytest.approx(2 * result.nll + 4)
    assert result.bic == pytest.approx(2 * result.nll + 2 * math.log(9))
    assert result.summary.aicc == pytest.approx(result.aic + 2)


def test_error_of_a_rate_on_a_log_scale_is_linear():
    result = fit_quietly(build_decay_problem("k", {"k": WIDE}))
    slopes = 2 * TIMES * np.exp(-result.estimates["k"] * TIMES)
    assert result.standard_errors["k"] == pytest.approx(SD / np.linalg.norm(slopes), rel=1e-4)


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
@pytest.mark.parametrize("rate", ["p * q", "p / q"])
def test_a_pair_is_named(engine, rate):
    result = fit_quietly(build_decay_problem(rate, {"p": WIDE, "q": WIDE}), starts=3, engine=engine)
    assert result.verdicts["p"].startswith(f"determined only in combination with q (only {rate} matters")
    assert result.summary.parameters["q"].partners == ("p",)
    assert math.isnan(result.standard_errors["p"])
    assert f"Determined only in combination: {rate}." in result.summary.sentences()


def test_a_factor_at_its_bound_does_not_make_the_other_determined():
    objective = build_decay_problem("p * q", {"p": WIDE, "q": (1e-6, 1e3)}).objective()
    rate = fit_quietly(build_decay_problem("k", {"k": WIDE})).estimates["k"]
    summary = summarize_fit(objective, np.log([1e3, rate / 1e3]), 0.0)
    assert summary.parameters["p"].at_bound == "upper"
    assert summary.parameters["q"].partners == ("p",)


def test_all_factors_of_a_longer_product_are_named():
    result = fit_quietly(build_decay_problem("p * q * r * s", dict.fromkeys("pqrs", WIDE)))
    for name, known in result.summary.parameters.items():
        assert {name, *known.partners} == set("pqrs")
    assert "Determined only in combination: p * q * r * s." in result.summary.sentences()


def test_a_pair_is_named_though_its_product_is_not_determined_either():
    problem = build_decay_problem("k + p * q", dict.fromkeys("kpq", WIDE))
    rate = fit_quietly(build_decay_problem("k", {"k": WIDE})).estimates["k"]
    summary = summarize_fit(problem.objective(), np.log([rate - 0.2, 0.5, 0.4]), 0.0)
    assert [known.product for known in summary.parameters.values()] == ["", "p * q", "p * q"]
    assert "Only the combination matters, and even that is not determined: p * q." in summary.sentences()


def test_equal_rates_that_could_swap_roles_are_no_product():
    model = build_document({"A -> B": "p * A", "B -> C": "q * B"}, {"A": 1, "B": 0, "C": 0}, {"p": 1, "q": 1})
    data = build_noisy_table(1e-3, C=1 - (1 + TIMES) * np.exp(-TIMES))
    objective, x = se.Problem(model, data, {"p": WIDE, "q": WIDE}).objective(), np.zeros(2)
    matrix = compute_information(objective, x)
    assert matrix[0, 1] == pytest.approx(matrix[0, 0], rel=1e-5)
    assert find_exact_products(objective, x, matrix) == []


def test_a_rate_too_fast_to_see_is_bounded_on_one_side():
    result = fit_quietly(build_decay_problem("k", {"k": WIDE}, speed=100))
    known = result.summary.parameters["k"]
    assert known.verdict == "bounded on one side"
    assert known.high == math.inf
    assert 3 < known.low < 15


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.4, 3.9, "determined"), (0.2, 8, "undetermined"), (0, 2, "bounded on one side"), (0, math.inf, "undetermined")],
)
def test_a_determined_value_is_known_to_an_order_of_magnitude(low, high, verdict):
    for sign in (1, -1):
        (parameter,) = build_decay_problem("k", {"k": tuple(sorted(sign * end for end in WIDE))}).core.parameters
        assert classify_interval(parameter, sign, *sorted((sign * low, sign * high)))[0] == verdict


def test_a_parameter_with_next_to_no_effect_is_undetermined():
    result = fit_quietly(build_decay_problem("k + 1e-9 * idle", {"k": WIDE, "idle": WIDE}))
    assert [known.verdict for known in result.summary.parameters.values()] == ["determined", "undetermined"]


def test_a_second_optimum_is_not_hidden_by_a_small_error():
    result = fit_quietly(build_decay_problem("k^2", {"k": (-2, 2, "lin")}), starts=12)
    known = result.summary.parameters["k"]
    assert known.verdict != "determined"
    assert known.low < -0.6 and known.high > 0.6


def test_bounds_are_named_by_linear_value_for_negative_parameters():
    result = fit_quietly(build_decay_problem("-k", {"k": (-0.3, -1e-3)}))
    assert result.estimates["k"] == pytest.approx(-0.3)
    assert result.summary.parameters["k"].at_bound == "lower"
    assert result.summary.parameters["k"].low == -math.inf


def test_a_wrong_model_is_doubted_whether_or_not_the_noise_is_known():
    times = np.linspace(0, 4, 60)
    data = build_noisy_table(times=times, A=np.sin(2 * times))
    assert "times their stated noise" in fit_quietly(build_line_problem(data=data)).summary.doubts[0]
    summary = fit_quietly(build_line_problem(data=data.drop(columns="A_sd"))).summary
    assert "systematically" in summary.doubts[0]
    assert "should not be trusted" in summary.headline


@pytest.mark.parametrize("time_count", [3, 60])
def test_a_model_that_stays_at_zero_is_named_as_the_cause(time_count):
    times = np.linspace(0, 4, time_count)
    data = build_noisy_table(times=times, A=2 * np.exp(-times / 2)).drop(columns="A_sd")
    summary = fit_quietly(se.Problem(build_document({"A ->": "k * A"}, {"A": 0}, {"k": 1}), data), starts=1).summary
    assert summary.doubts[0].startswith("The model predicts 0 for every measurement of A.")


def test_sound_fits_are_not_doubted():
    times = np.linspace(0, 4, 60)
    for seed in range(5):
        assert not fit_quietly(
            build_line_problem(data=build_noisy_table(seed=seed, times=times, A=times)), starts=1
        ).summary.doubts
    model = build_document({"A ->": "k * A"}, {"A": 2}, {"k": 1})
    exact = build_noisy_table(0.0, times=times, A=2 * np.exp(-times / 2)).drop(columns="A_sd")
    assert not fit_quietly(se.Problem(model, exact)).summary.doubts


def test_a_point_short_of_the_optimum_is_doubted():
    result, mean, _ = fit_line()
    summary = summarize_fit(result.problem.objective(), mean + 0.04, 0.0)
    assert any("not at an optimum" in doubt for doubt in summary.doubts)


def test_cost_limit_omits_the_assessment_with_a_note(monkeypatch):
    result, mean, _ = fit_line()
    monkeypatch.setattr(module, "_MAX_PRODUCTS", 1)
    summary = summarize_fit(result.problem.objective(), mean, result.nll)
    assert summary.named("not assessed") == ["a", "b"]
    assert "were not computed" in " ".join(summary.sentences())
    assert summary.aic == pytest.approx(result.aic)


def test_starts_are_counted():
    values = [(1.0, "converged"), (1.05, "converged"), (7.0, "converged"), (math.inf, "too many steps")]
    starts = StartStatistics.of([Candidate(np.zeros(1), *entry) for entry in values])
    assert (starts.total, starts.best, starts.failed, starts.failures) == (4, 2, 1, {"too many steps": 1})
    summary = replace(fit_line()[0].summary, starts=starts)
    assert summary.sentences()[1:] == ["2 of 4 starts reached the best value, and 1 failed. A better fit may exist."]
    assert summary.sentences({"starts_at_best": 2})[1:] == ["1 start failed, of 4 tried."]
    assert repr(fit_line()[0]).count("reached the best") == 1


def test_summary_survives_json():
    summary = fit_quietly(build_decay_problem("p * q", {"p": WIDE, "q": WIDE})).summary
    assert repr(Summary.from_data(json.loads(json.dumps(summary.to_data())))) == repr(summary)


@pytest.mark.parametrize("seed", range(5))
def test_inverse_copes_with_any_scaling(seed):
    rng = np.random.default_rng(seed)
    factor, scales = rng.standard_normal((12, 6)), 10.0 ** rng.uniform(-9, 9, 6)
    scaled = invert_positive_definite(factor.T @ factor * np.outer(scales, scales)) * np.outer(scales, scales)
    assert scaled == pytest.approx(np.linalg.inv(factor.T @ factor), rel=1e-8)
