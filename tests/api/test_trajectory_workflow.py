"""Trajectory functions from tables, through a fit, to its analyses and exports."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from table_models import build_chain_model, compute_chain_curves

TIMES = np.arange(1.0, 11.0)
PEAK_TIME = math.log(0.8 / 0.3) / 0.5
PEAK = compute_chain_curves(PEAK_TIME, 0.8, 0.3)[1]
OBSERVABLES = {"y": "B / max_over_time(B)", "used": "-increment(A)", "peak": "time_of_max(B)", "half": "time_to(A, 1)"}


def build_data(**features):
    substrate, product = compute_chain_curves(np.append(0, TIMES), 0.8, 0.3)
    series = {"y": product[1:] / PEAK, "used": -np.diff(substrate)}
    features = {"peak": PEAK_TIME, "half": math.log(2) / 0.8} | features
    rows = [(name, time, value) for name, values in series.items() for time, value in zip(TIMES, values, strict=True)]
    rows += [(name, None, value) for name, value in features.items()]
    return pd.DataFrame(rows, columns=["observable", "time", "value"])


def build_problem(formula, value=1.0, time=10, **options):
    options = {"estimate": ["k1"], "noise": 0.1} | options
    return se.Problem(build_chain_model(), {"time": [time], "y": [value]}, observables={"y": formula}, **options)


def fit_briefly(problem):
    return se.fit(problem, "multistart", options={"starts": 1}, workers=1, progress=False)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trajectory")
    build_data().to_csv(directory / "data.csv", index=False)
    problem = se.Problem(build_chain_model(), directory / "data.csv", ["k1", "k2"], observables=OBSERVABLES, noise=0.01)
    fit_briefly(problem).save(directory / "fit")
    return se.load_result(directory / "fit")


def test_fit_recovers_the_rates_and_keeps_its_windows(result):
    assert dict(result.estimates) == pytest.approx({"k1": 0.8, "k2": 0.3}, 1e-4)
    (experiment,) = pickle.loads(pickle.dumps(result.core.problem)).experiments
    assert (experiment.horizon, dict(experiment.sample_times)) == (10, {"used": tuple(TIMES)})


def test_prediction_grid_does_not_change_values(result):
    table = se.predict(result, ["y", "used", "min_over_time(A)", "time_to(A, 1e-5)"], [0.5, 4, 12, 15])
    values = {name: rows["value"].to_numpy() for name, rows in table.groupby("quantity")}
    substrate, product = compute_chain_curves(np.array([0.5, 4, 12, 15]), 0.8, 0.3)
    assert values["y"] == pytest.approx(product / PEAK, 1e-3)
    assert values["used"] == pytest.approx(2 * np.exp(-0.8 * np.array([0, 3, 10, 12])) - substrate, 1e-3)
    assert values["min_over_time(A)"] == pytest.approx(2 * math.exp(-8), 1e-3)
    assert np.isinf(table[table["quantity"] == "time_to(A, 1e-5)"][["value", "low", "high"]]).all(axis=None)


def test_default_grids_suit_each_function(result):
    table = se.predict(result, ["used", "peak"])
    assert table["time"].tolist() == [*TIMES, 10]
    assert (table["low"] < table["value"]).all() and (table["value"] < table["high"]).all()
    assert set(se.advise(result)["quantity"]) <= {*OBSERVABLES, "A", "B"}


def test_search_finds_a_level_that_the_start_does_not_reach():
    problem = build_problem("time_to(A, 0.1)", 3.0, start={"k1": 0.01})
    result = fit_briefly(problem)
    assert result.estimates["k1"] == pytest.approx(math.log(20) / 3, 1e-4)


def test_unreached_level_is_never_reported_as_a_time():
    problem = build_problem("time_to(A, 0.1)", 12.0)
    result = fit_briefly(problem)
    assert result.core.predictions.tolist() == [math.inf]
    assert "does not reach a level" in str(result)
    with pytest.raises(se.InputError, match="prediction is inf"):
        se.simulate_data(problem, result.estimates)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [("min_over_time(A) < 0.1", math.log(20) / 10), ("time_to(A, 0.1) < 30", math.log(20) / 10)],
)
def test_constraint_holds_on_the_continuous_solution(constraint, expected):
    problem = build_problem("A", 1.0, constraints=[constraint])
    assert expected <= fit_briefly(problem).estimates["k1"] < 1.002 * expected


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
@pytest.mark.parametrize("time", [2, "lag"])
def test_peak_at_a_dose(engine, time):
    protocol = {"time": [0, time], "target": ["A", "A"], "action": ["set", "add"], "value": [3, 5]}
    estimate = {"k1": None} | ({"lag": (1, 4)} if time == "lag" else {})
    formula = "max_over_time(A) + time_of_max(A) + min_over_time(A) + time_to(A, 2.5)"
    problem = build_problem(formula, 0.0, 3, estimate=estimate, protocol=protocol, noise=1)
    score = problem.evaluate({"k1": 0.5} | ({"lag": 2} if time == "lag" else {}), gradient=True, engine=engine)
    trough = 3 * math.exp(-1)
    value = 2 * trough + 5 + 2 + math.log(1.2) / 0.5
    assert score.chi2 == pytest.approx(value**2, 1e-6)
    assert score.gradient["k1"] == pytest.approx(value * (-4 * trough - 4 * math.log(1.2)), 1e-4)
    assert score.gradient.get("lag", value * (1 - trough)) == pytest.approx(value * (1 - trough), 1e-3)


def test_parameter_of_each_experiment_inside_a_function():
    data = {"experiment": ["a", "b"], "time": [10, 10], "y": [0, 0]}
    options = {"observables": {"y": "time_to(A, level)"}, "noise": 1}
    problem = se.Problem(build_chain_model(), data, {"level@*": (0.1, 1.9)}, **options)
    expected = (math.log(2) / 0.5) ** 2 + (math.log(4) / 0.5) ** 2
    assert problem.evaluate({"level@a": 1, "level@b": 0.5}).chi2 == pytest.approx(expected, 1e-6)


def test_petab_export_writes_an_integral_and_refuses_the_rest(tmp_path, result):
    problem = build_problem("integral(B) / 2")
    exported = se.load_problem(problem.to_petab(tmp_path / "integral"))
    assert exported.evaluate().nll == pytest.approx(problem.evaluate().nll, 1e-6)
    with pytest.raises(se.InputError, match=r"PEtab cannot state max_over_time\(\) in the observable y"):
        build_problem("A / max_over_time(A)").to_petab(tmp_path / "refused")


def test_subsystems_leave_trajectory_functions_to_the_whole_model():
    times = np.linspace(0, 10, 21)
    substrate, product = compute_chain_curves(times, 0.8, 0.3)
    data = {"time": times, "A": substrate, "B": product, "y": product / PEAK}
    problem = se.Problem(build_chain_model(), data, ["k1", "k2"], observables={"y": OBSERVABLES["y"]}, noise=0.01)
    result = se.fit(problem, "subsystems", workers=1, progress=False)
    assert dict(result.estimates) == pytest.approx({"k1": 0.8, "k2": 0.3}, 1e-3)


@pytest.mark.parametrize(
    ("formula", "time", "message"),
    [
        ("A / max(A)", 1, r"write max_over_time\(A\)"),
        ("time_to(A)", 1, r"Write time_to\(f, level\)"),
        ("max_over_time(increment(A))", 1, "Move it outside max_over_time"),
        ("value_at(A, B)", 1, "reads 'B', which changes with time"),
        ("value_at(A, -1)", 1, "starts at 0"),
        ("max_over_time(floor(A))", 1, "cannot be applied to floor"),
        ("max_over_time(A)", None, "Give one of its rows the time"),
        ("integral(A)", None, "no time"),
    ],
)
def test_bad_formula_is_refused_with_the_remedy(formula, time, message):
    with pytest.raises(se.InputError, match=message):
        build_problem(formula, time=time).evaluate()
