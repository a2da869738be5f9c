import numpy as np
import pytest
import symengine
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge

import sbml_estimate as se
from s_system_cases import (
    BRANCHED,
    LOOP,
    assert_recovered,
    compute_true_slopes,
    get_names,
    get_true_orders,
    sample_system,
)
from sbml_estimate.estimation.local import descend
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.model import OdeModel
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.objective import Objective
from sbml_estimate.report.page import render_page
from sbml_estimate_alternating_regression.constraints import build_constraints
from sbml_estimate_alternating_regression.decoupled import IntegratedEquation, LogCurves
from sbml_estimate_alternating_regression.empirical_bayes import update_degradation_prior
from sbml_estimate_alternating_regression.flux_matching import build_matching_problem, build_slope_targets
from sbml_estimate_alternating_regression.model_structure import ModelStructure
from sbml_estimate_alternating_regression.options import IdentifyOptions, RegressionOptions
from sbml_estimate_alternating_regression.regression import SlopeEquation
from sbml_estimate_alternating_regression.series import LogSeries, zero_vanishing_values
from sbml_estimate_alternating_regression.structure_search import StructureSearch

GOOD, STALLED, DIVERGED = "converged", "stalled at a poor fit", "diverged"
TABLE_1 = {
    "all": [GOOD, STALLED, GOOD, DIVERGED],
    "union": [GOOD, GOOD, STALLED, DIVERGED],
    "own": [GOOD, GOOD, GOOD, GOOD],
}


@pytest.fixture(scope="module")
def paper_data():
    return sample_system(BRANCHED, [[1.4, 2.7, 1.2, 0.4]], np.arange(50) / 10)


def identify_from_slopes(data, **options):
    slopes, options = compute_true_slopes(BRANCHED, data), {"search": "none", "refine": False} | options
    return se.identify(data, slopes=slopes, orders=get_true_orders(BRANCHED), options=options)


@pytest.mark.parametrize("regressors", TABLE_1)
def test_the_published_variant_has_the_outcomes_of_table_1(paper_data, regressors):
    identified = identify_from_slopes(paper_data, variant="published", regressors=regressors)
    assert list(identified.equations["outcome"]) == TABLE_1[regressors]
    good = np.array(TABLE_1[regressors]) == GOOD
    for estimate, truth in zip((identified.alpha, identified.g, identified.beta, identified.h), BRANCHED, strict=True):
        np.testing.assert_allclose(estimate[good], truth[good], rtol=0.02)
    if regressors == "own":
        assert [len(history) for history in identified.history.values()] == pytest.approx(
            [88, 61395, 345, 76165], rel=0.02
        )
    if regressors == "all":
        assert identified.history["X2"][-1] == pytest.approx(0.51, abs=0.01)


@pytest.mark.parametrize("regressors", TABLE_1)
def test_the_default_gets_every_case_of_table_1_right(paper_data, regressors):
    identified = identify_from_slopes(paper_data, regressors=regressors)
    assert_recovered(identified, BRANCHED, 1e-5)
    assert set(identified.equations["outcome"]) == {GOOD}


def test_beta_is_doubled_until_the_logarithms_exist(paper_data):
    small, doubled = (
        identify_from_slopes(paper_data, variant="published", start_beta=beta, max_iterations=100)
        for beta in (0.01, 0.04)
    )
    assert len(small.history["X1"]) == 100
    np.testing.assert_allclose(small.history["X1"], doubled.history["X1"])


def build_equation(system, data, index, slopes=None, **options):
    logs = np.log(data[get_names(system)].to_numpy())
    labels, experiment = np.unique(data["experiment"], return_inverse=True)
    times, variables = data["time"].to_numpy(), tuple(get_names(system))
    series = LogSeries(variables, (), tuple(labels), experiment, times, logs, np.ones_like(logs), slopes)
    constraints = build_constraints(variables, len(variables), {})[index]
    return series, SlopeEquation(
        series, index, constraints, series.compute_slopes("spline"), RegressionOptions(**options)
    )


@pytest.mark.parametrize("regression", ["ordinary", "ridge", "principal-components", "partial-least-squares"])
def test_each_regression_agrees_with_scikit_learn(regression):
    data = sample_system(LOOP)
    logs, slopes = np.log(data[get_names(LOOP)].to_numpy()), compute_true_slopes(LOOP, data)[get_names(LOOP)].to_numpy()
    _, equation = build_equation(LOOP, data, 0, slopes, variant="published", regression=regression, max_iterations=1)
    production = equation.uncentre_coefficients(equation.regress_pattern((0, 1, 2, 3, 4, 5)).theta)[:4]
    inputs = PCA(2).fit_transform(logs) if regression == "principal-components" else logs
    ridge_penalty = 1e-3 * np.linalg.norm(logs - logs.mean(axis=0), 2) ** 2
    references = {"ridge": Ridge(ridge_penalty), "partial-least-squares": PLSRegression(2, scale=False)}
    reference = references.get(regression, LinearRegression()).fit(inputs, np.log(slopes[:, 0] + 15 * data["X1"]))
    np.testing.assert_allclose(production[0] + logs @ production[1:], reference.predict(inputs), rtol=1e-8)


def test_a_fast_equation_smooths_its_noisy_samples():
    starts, times = [[1.4, 2.7, 1.2, 0.4], [0.4, 2, 4.5, 0.1]], np.arange(100) / 10
    clean, noisy = (sample_system(BRANCHED, starts, times, noise) for noise in (0.0, 0.025))
    noisy[["X2", "X3", "X4"]] = clean[["X2", "X3", "X4"]]
    series, regression = build_equation(BRANCHED, noisy, 0)
    equation, pattern = IntegratedEquation(LogCurves(series, "spline"), regression), (0, 3, 5, 6)
    equation.filter_data = equation.filter_data._replace(drift=0 * equation.filter_data.drift)
    curve = equation.compute_curve(pattern, equation.fit_coefficients(pattern, equation.get_starts(pattern)[1], 50)[1])
    errors = curve[equation.curves.row_steps, 2] + series.centre[1] - np.log(clean["X1"])
    assert np.sqrt(np.mean(errors**2)) < 0.01


def build_model(rates, **values):
    formulas = {name: parse_formula(text, symengine.Symbol, "test") for name, text in rates.items()}
    return se.load_model(OdeModel("test", {name: make_number(value) for name, value in values.items()}, formulas))


def build_problem(model, truth, select):
    data = model.simulate(np.linspace(0, 8, 25), truth, select)
    return se.Problem(model, data, estimate=list(truth))


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"variant": "published", "refine": True}])
def test_an_s_system_has_its_own_parameters_read_off(options):
    model = build_model({"A": "a * B^g - b * A", "B": "c * A^0.5 - d * B"}, A=2.0, B=0.3, a=9, g=-1, b=9, c=9, d=9)
    truth = {"a": 1.0, "g": -0.6, "b": 0.8, "c": 1.2, "d": 0.5}
    result = se.fit(build_problem(model, truth, ["A", "B"]), "alternating-regression", options, workers=1)
    assert {name: result.estimates[name] for name in truth} == pytest.approx(
        truth, rel=0.15 if options.get("refine") is False else 1e-3
    )
    assert result.details["s_system"]["is_s_system"]


@pytest.fixture
def saturating():
    return build_model({"S": "-V * S / (K + S)", "P": "V * S / (K + S) - k * P"}, S=3.0, P=0.1, V=20, K=0.05, k=5)


def test_another_model_gets_its_own_parameters_and_its_own_score(saturating):
    truth = {"V": 0.7, "K": 1.5, "k": 0.3}
    problem = build_problem(saturating, truth, ["S", "P"])
    result = se.fit(problem, "alternating-regression", workers=1)
    assert {name: result.estimates[name] for name in truth} == pytest.approx(truth, rel=1e-3)
    assert result.nll == pytest.approx(problem.evaluate(result.estimates).nll, abs=0.05)
    assert not result.details["s_system"]["is_s_system"]
    assert "The fitted power laws" in render_page(result.core)


def test_an_unmeasured_species_is_named_with_a_method_that_applies(saturating):
    with pytest.raises(se.InputError, match=r"none of S\..*multistart"):
        se.fit(build_problem(saturating, {"V": 0.7, "k": 0.3}, ["P"]), "alternating-regression", workers=1)


def build_binding_problem(select):
    """Return the problem and the true values for E + S <-> C -> E + P, with P degraded to Q, and Q degraded."""
    binding, release = "(on * E * S - off * C)", "cat * C"
    rates = {"E": f"{release} - {binding}", "S": f"-{binding}", "C": f"{binding} - {release}"}
    rates |= {"P": f"{release} - k * P", "Q": "k * P - d * Q"}
    model = build_model(rates, E=1.0, S=3.0, C=0.0, P=0.0, Q=0.0, on=9, off=9, cat=9, k=9, d=9)
    truth = {"on": 0.5, "off": 0.2, "cat": 0.9, "k": 0.4, "d": 0.6}
    return build_problem(model, truth, select), truth


def test_a_conservation_law_supplies_an_unmeasured_species():
    structure = ModelStructure(build_binding_problem(["S", "E", "P"])[0].core)
    assert structure.conserved == {"C": {"E": -1.0}}
    assert structure.list_unregressed_states() == ["Q"]


def test_the_regression_alone_is_near_the_true_rate_constants():
    problem, truth = build_binding_problem(["S", "E", "P", "Q"])
    structure = ModelStructure(problem.core)
    matching = Objective(build_matching_problem(structure, build_slope_targets(structure, "spline")))
    estimates = matching.transform.to_dict(descend(matching, matching.start).x)
    assert {name: estimates[name] for name in truth} == pytest.approx(truth, rel=0.25)


def test_equations_without_time_courses_are_left_to_the_refinement():
    problem, truth = build_binding_problem(["S", "E", "Q"])
    result = se.fit(problem, "alternating-regression", workers=1)
    assert {name: result.estimates[name] for name in truth} == pytest.approx(truth, rel=1e-2)
    assert "The equations of P, Q need a species" in " ".join(result.notes)


def test_a_mostly_negative_series_is_regressed_without_power_laws():
    model = build_model({"V": "-a - k * V"}, V=0.5, a=5, k=5)
    result = se.fit(build_problem(model, {"a": 1.0, "k": 0.5}, ["V"]), "alternating-regression", workers=1)
    assert [result.estimates["a"], result.estimates["k"]] == pytest.approx([1.0, 0.5], rel=1e-3)
    assert "No power laws were fitted. V is mostly negative" in " ".join(result.notes)


def test_an_ill_conditioned_equation_leaves_the_shared_prior_finite(monkeypatch):
    _, equation = build_equation(LOOP, sample_system(LOOP), 0)
    hessian = np.diag([1e20, 0.25, 2.0])
    monkeypatch.setattr(equation, "linearize", lambda *_: (0.0, np.zeros(3), hessian))
    expected = equation.prior.copy()
    update_degradation_prior([StructureSearch(equation, IdentifyOptions())], [((0, 4, 5), expected[0])])
    np.testing.assert_allclose(equation.prior[0], expected[0])
    assert np.isfinite(equation.prior).all()


def test_a_decay_over_many_decades_is_not_set_to_zero():
    decay = np.exp(-np.arange(100.0))
    np.testing.assert_array_equal(zero_vanishing_values(decay), decay)


def test_the_estimator_treats_a_rounding_residue_as_zero():
    model = build_model({"S": "-k * S^0.5", "P": "k * S^0.5"}, S=5.0, P=0.1, k=0.1)
    times, logs = np.linspace(0, 20, 41), []
    substrate = 5 * np.maximum(1 - times / 16, 0) ** 2
    for residue in (0.0, 1e-20):
        data = {"time": times, "S": np.maximum(substrate, residue), "P": 5.1 - substrate}
        series = ModelStructure(se.Problem(model, data, estimate=["k"]).core).build_series()
        logs.append(series.logs)
    np.testing.assert_array_equal(*logs)
