"""Steady states against closed forms: when they are accepted, and each method that defines them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ode_cases import ENGINES, build_ode_model, build_ode_problem, parse_test_formulas
from sbml_estimate.errors import SimulationError
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.problem.objective import Objective

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def predict_with_slopes(case, engine):
    """Return the predictions, and their derivatives by the linear parameter values."""
    objective = Objective(case, engine)
    prediction = objective.predict(objective.start, jacobian=True)
    return prediction.mean, prediction.d_mean / objective.get_native_state().evaluation.slopes


def build_experiment(method, is_preequilibration, start=0.0, changes=()):
    if is_preequilibration:
        return Experiment("one", (Period(-math.inf, parse_test_formulas(changes), steady_state=method), Period(start)))
    return Experiment("one", (Period(start, parse_test_formulas(changes), steady_state=method),))


@pytest.mark.parametrize(
    ("rates", "events", "expected", "slope"),
    [
        ({"A": "1e-12 * (p - A)"}, [], 2, 1),
        ({"A": "1e-12 * (p / 2 - A)"}, [], 1, 0.5),
        ({"A": "B - A + 1e-11 * (p - A)", "B": "A - B"}, [], 2, 1),
        ({"A": "1e-13 * (p - A)", "B": "1e3 * (C - B)", "C": "1e3 * (B - C)"}, [], 2, 1),
        ({"A": "1 + p / (1 + exp(5000 - t)) - A"}, [], 3, 1),
        ({"A": "1 + p * t^8 / (1e48 + t^8) - A"}, [], 3, 1),
        ({"A": "p * exp(-((t - 7000) / 3)^2)"}, [], 1 + 6 * math.sqrt(math.pi), 3 * math.sqrt(math.pi)),
        ({"A": "B - A", "B": "0"}, [("t > 1e5", {"B": "p"})], 2, 1),
        ({"A": "B - A", "B": "0"}, [("t > 1e5 * A && t < 1.01e5 * A", {"B": "p"})], 2, 1),
        ({"A": "piecewise(p, t > 1e6 * B, 1) - A", "B": "1 - B"}, [], 2, 1),
        ({"A": "B - A", "B": "0"}, [("exp(-((t - 7e4) / 3)^2) > 0.5 * A", {"B": "p"})], 2, 1),
        ({"A": "p * exp(-(t - 300)^2) + zero * sin(t)"}, [], 1 + 2 * math.sqrt(math.pi), math.sqrt(math.pi)),
        ({"A": "p - A + zero * sin(t)"}, [], 2, 1),
    ],
)
def test_steady_state_includes_slow_modes_and_late_changes(rates, events, expected, slope, engine):
    system = build_ode_model(rates, {**dict.fromkeys(rates, 1), "p": 2, "zero": 0}, events=events)
    mean, slopes = predict_with_slopes(build_ode_problem(system, {"p": 2.0}, ["A"], [math.inf]), engine)
    assert (mean[0], slopes[0, 0]) == pytest.approx((expected, slope), rel=1e-3)


def test_slow_constant_drift_is_no_steady_state(engine):
    case = build_ode_problem(build_ode_model({"A": "p"}, {"A": 1, "p": 1e-14}), {"p": 1e-14}, ["A"], [math.inf])
    with pytest.raises(SimulationError, match="no steady state: A"):
        Objective(case, engine).score()


def test_rounding_errors_in_conserved_totals_are_no_drift(engine):
    fluxes = {"up": "p * A / (1e-4 + A) / 3", "down": "0.7 * B / (1e-4 + B)", "bind": "1e3 * B * C - 0.1 * D"}
    rates = {"A": "(down - up) / 7", "B": "up - down - bind", "C": "-bind", "D": "bind"}
    system = build_ode_model(rates, {"A": 1, "B": 1, "C": 0.3, "D": 0, "p": 1}, fluxes)
    objective = Objective(build_ode_problem(system, {"p": 2.0}, ["7 * A + B + D", "up - down"], [math.inf]), engine)
    for value in np.random.default_rng(0).uniform(0.5, 4, 10):
        mean = objective.predict(objective.transform.to_search(np.array([value]))).mean
        assert mean == pytest.approx([8, 0], abs=1e-5)


@pytest.mark.parametrize(("method", "expected"), [("limit", 7), ("frozen_time", 3), ("newton", 3)])
def test_preequilibration_runs_or_freezes_time(method, expected, engine):
    rates = {"A": "p * (B + piecewise(2, t > 3, 0) + exp(-t) + stimulus) - A", "B": "0"}
    system = build_ode_model(rates, {"A": 0, "B": 2, "p": 1}, {"stimulus": "t / (1 + t)"}, [("t >= 5", {"B": "4"})])
    case = build_ode_problem(system, {"p": 2.0}, ["A"], [0], experiments=[build_experiment(method, True)])
    mean, slopes = predict_with_slopes(case, engine)
    assert (mean[0], slopes[0, 0]) == pytest.approx((2 * expected, expected), rel=1e-5)


@pytest.mark.parametrize(("method", "baseline"), [("frozen_time", 3), ("frozen_events", 1)])
def test_dose_at_time_zero_follows_a_frozen_preequilibration(method, baseline, engine):
    events = [("t >= 0", {"A": "A + p"}), ("A > 0.5", {"B": "3"})]
    system = build_ode_model({"A": "B - A", "B": "0"}, {"A": 0, "B": 1, "p": 2}, events=events)
    system = replace(system, events=(replace(system.events[0], initial_value=False), system.events[1]))
    case = build_ode_problem(system, {"p": 2.0}, ["A"], [0, 1], experiments=[build_experiment(method, True)])
    mean, slopes = predict_with_slopes(case, engine)
    assert mean == pytest.approx(baseline + 2 * np.exp([0, -1]), rel=1e-5)
    assert slopes[:, 0] == pytest.approx(np.exp([0, -1]), rel=1e-4)


@pytest.mark.parametrize(
    ("rates", "initial", "method", "expected", "expected_slopes"),
    [
        ({"A": "p * A - 1", "B": "A^2 - B"}, (3, 1), "newton", 0.5, [-0.25, 0]),
        ({"A": "1 - (p + 2) * A + A^2 * B", "B": "(p + 1) * A - A^2 * B"}, (5, 0.01), "newton", 1, [0, 0]),
        ({"A": "p * A - B", "B": "B - p * A"}, (2, 4), "newton", 2, [-2 / 3, 1 / 3]),
        ({"A": "p * A + B", "B": "0"}, (2, 4), "newton_signed", -2, [1, -0.5]),
        ({"A": "-p * A * B", "B": "-p * A * B - 0 * A"}, (5, 2), "newton", 3, [0, -1]),
        ({"A": "1 - p * A", "B": "zero * (A - B)"}, (5, 2), "newton", 0.5, [-0.25, 0]),
    ],
    ids=["unstable", "inside a limit cycle", "conserved", "negative", "on the boundary", "singular"],
)
def test_newton_finds_roots_with_exact_derivatives(rates, initial, method, expected, expected_slopes, engine):
    system = build_ode_model(rates, {"A": initial[0], "B": initial[1], "p": 2, "zero": 0})
    case = build_ode_problem(
        system, {"p": 2.0, "B": initial[1]}, ["A"], [math.inf], experiments=[build_experiment(method, False)]
    )
    mean, slopes = predict_with_slopes(case, engine)
    assert [mean[0], *slopes[0]] == pytest.approx([expected, *expected_slopes], abs=1e-4)
    objective = Objective(case, engine)
    gradient = objective.score(gradient=True).gradient
    assert list(gradient.values()) == pytest.approx((expected - 1) * np.array(expected_slopes), abs=1e-4)


def test_steady_state_data_freeze_time_only_for_the_steady_state(engine):
    system = build_ode_model({"A": "p * t - A"}, {"A": 10, "p": 2})
    case = build_ode_problem(
        system, {"p": 2.0}, ["A", "t"], [7, math.inf], experiments=[build_experiment("newton", False, 6.0)]
    )
    assert predict_with_slopes(case, engine)[0] == pytest.approx([12, 7, 12, 6], rel=1e-6)


@pytest.mark.parametrize("rate", [1e-3, 0.37, 1.0, 250.0])
def test_a_second_order_decay_reaches_zero(rate, engine):
    model = build_ode_model({"A": "-p * A^2", "B": "p * A^2"}, {"A": 1, "B": 0, "p": 1})
    objective = Objective(build_ode_problem(model, {"p": rate}, ["A", "B"], [math.inf]), engine)
    assert objective.predict(objective.start).mean == pytest.approx([0, 1], abs=1e-9)
