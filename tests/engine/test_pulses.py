"""Narrow pulses and values under logarithms, against closed forms."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.interpolate import PPoly
from scipy.special import beta

from ode_cases import ENGINES, build_experiment, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.problem.objective import Objective

pytestmark = pytest.mark.parametrize("engine", ENGINES)

ROOT_PI = math.sqrt(math.pi)


def predict(case, engine, jacobian=False):
    objective = Objective(case, engine)
    return objective.predict(objective.start, jacobian=jacobian)


@pytest.mark.parametrize(
    ("pulse", "end_time", "area"),
    [
        ("exp(-((t - 50) / 0.1)^2)", 100, 0.1 * ROOT_PI),
        ("1e5 * exp(-((t - 617.3) / 1e-5)^2)", 1e4, ROOT_PI),
        ("2^(-((t - 50) / 0.01)^2)", 100, 0.01 * ROOT_PI / math.sqrt(math.log(2))),
        ("(tanh((t - 50) * 100) - tanh((t - 51) * 100)) / 2", 100, 1),
        ("one / (1 + exp(-(t - 50) * 1e3)) - one / (1 + exp(-(t - 50.1) * 1e3))", 100, 0.1),
        ("1e6 / (1 + ((t - 37) / 1e-6)^2)", 100, math.pi),
        ("1 / (1 + ((t - 37) / 0.01)^8)", 100, 0.02 * (math.pi / 8) / math.sin(math.pi / 8)),
        ("t^60 / (5^60 + t^60) - t^60 / (6^60 + t^60)", 1e4, (math.pi / 60) / math.sin(math.pi / 60)),
        ("1 / (1 + (5 / t)^40) - 1 / (1 + (6 / t)^40)", 1e4, (math.pi / 40) / math.sin(math.pi / 40)),
        ("1 / cosh((t - 50) / 0.1)^2", 100, 0.2),
        ("exp(-(log(t / 30) / 1e-3)^2) / (t + 1e-9)", 1e3, 1e-3 * ROOT_PI),
        ("exp(-abs(t - 50) / 0.01)", 100, 0.02),
        ("1e8 * t * exp(-1e4 * t)", 1e3, 1),
        ("sin(t)^2000", 5 * math.pi, 5 * beta(0.5, 1000.5)),
        ("((1 - cos(t)) / 2)^400", 6 * math.pi, 6 * beta(0.5, 400.5)),
        ("exp(-((t - 24 * floor(t / 24) - 8) / 0.01)^2)", 96, 0.04 * ROOT_PI),
        ("exp(-one * ((t - 50) / 0.01)^2)", 100, 0.01 * ROOT_PI),
        ("exp(-((clock - 101) / 0.01)^2)", 100, 0.005 * ROOT_PI),
        ("piecewise(1, clock > 101 && clock < 101.01, 0)", 100, 0.005),
        ("piecewise(1, (t - 50)^2 < 1e-6 * one, 0)", 100, 2e-3),
        ("piecewise(1, (t - 50.003)^2 < 1e-8, 0)", 1e4, 2e-4),
        ("piecewise(1, t * t - 100 * t + 2500 < 1e-4, 0)", 1e4, 0.02),
        ("piecewise(1, sin(t / 4) > 0.999, 0)", 8 * math.pi * 365, 365 * 8 * math.acos(0.999)),
        ("max(0, 1 - exp(-t) - t * exp(-t))", 50, 48),
    ],
)
def test_pulse_area(pulse, end_time, area, engine):
    """`one` is a state that stays at 1, and `clock` is 1 + 2 t."""
    rates = {"x": "k * pulse", "one": "1 - one", "clock": "speed"}
    counter = build_ode_model(rates, {"x": 0, "one": 1, "clock": 1, "k": 1, "speed": 2}, {"pulse": pulse})
    assert predict(build_ode_problem(counter, {"k": 3}, ["x"], [end_time]), engine).mean == approx([3 * area], rel=1e-5)


def test_random_pulses(engine):
    """Each width is between 1e-6 and 1e-2 of the duration."""
    rate = "(exp(-((t - a) / w)^2) + tanh((t - b) / w) - tanh((t - b) / w - 3)) / w"
    start = {"a": 1, "b": 1, "w": 1}
    objective = Objective(build_ode_problem(build_ode_model({"x": rate}, {"x": 0} | start), start, ["x"], [1]), engine)
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = [*rng.uniform(0.1, 0.85, 2), 10 ** rng.uniform(-6, -2)]
        assert objective.predict(np.log(values)).mean == approx([ROOT_PI + 6], rel=1e-5), values


def test_gradient_by_position_and_width(engine):
    bolus = build_ode_model({"x": "exp(-((t - t0) / w)^2) / w - k * x"}, {"x": 0, "t0": 1, "w": 1, "k": 1})
    values = {"t0": 43.7, "w": 0.02, "k": 0.05}

    def compute_expected(x):
        t0, w, k = np.exp(x)
        return np.array([ROOT_PI * np.exp((k * w / 2) ** 2 - k * (100 - t0))])

    x, actual = (
        np.log(list(values.values())),
        predict(build_ode_problem(bolus, values, ["x"], [100]), engine, jacobian=True),
    )
    assert actual.mean == approx(compute_expected(x), rel=1e-5)
    assert actual.d_mean == approx(compute_finite_differences(compute_expected, x), abs=1e-4)


@pytest.mark.parametrize(
    ("trigger", "count"),
    [("exp(-((t - 50.003) / 1e-4)^2) > 0.5", 1), ("sin(t) > 0.9999999", 16), ("abs(clock - 70) < 1e-3", 1)],
)
def test_brief_trigger_fires(trigger, count, engine):
    counter = build_ode_model({"n": 0, "clock": 1}, {"n": 0, "clock": 0, "k": 1}, events=[(trigger, {"n": "n + k"})])
    assert predict(build_ode_problem(counter, {"k": 2}, ["n"], [100]), engine).mean == approx([2 * count])


def test_pulse_whose_position_an_event_sets(engine):
    rates = {"x": "k * exp(-((t - center) / 0.01)^2)", "center": 0}
    counter = build_ode_model(rates, {"x": 0, "center": -10, "k": 1}, events=[("t > 20", {"center": "t + 7"})])
    assert predict(build_ode_problem(counter, {"k": 100}, ["x"], [100]), engine).mean == approx([ROOT_PI], rel=1e-5)


def test_spike_in_an_input(engine):
    knots, values = np.array([0, 50, 50.01, 50.02, 100]), np.array([0, 0, 100, 0, 0])
    runs = [build_experiment(inputs={"u": PPoly(np.array([np.diff(values) / np.diff(knots), values[:-1]]), knots)})]
    case = build_ode_problem(
        build_ode_model({"x": "k * u"}, {"x": 0, "k": 1}, inputs=["u"]), {"k": 2}, ["x"], [100], experiments=runs
    )
    assert predict(case, engine).mean == approx([2], rel=1e-5)


@pytest.mark.parametrize("end_time", [10, 150])
@pytest.mark.parametrize(("observed", "transformation"), [("b", "log"), ("log(b)", "lin"), ("log_b", "lin")])
def test_logarithm_of_a_decayed_state(observed, transformation, end_time, engine):
    """`b` starts at 0, and follows the decay of `a`, which is not observed."""
    chain = build_ode_model({"a": "-k * a", "b": "k * a - 5 * b"}, {"a": 1, "b": 0, "k": 1}, {"log_b": "log(b)"})
    times = np.array([1, end_time])
    actual = predict(
        build_ode_problem(chain, {"k": 3}, [observed], times, transformation=transformation), engine, jacobian=True
    )

    def compute_expected(x):
        k = np.exp(x[0])
        return np.log(k / (5 - k) * -np.expm1((k - 5) * times)) - k * times

    x = np.log([3])
    assert (np.log(actual.mean) if transformation == "log" else actual.mean) == approx(compute_expected(x), abs=1e-3)
    assert actual.d_mean == approx(compute_finite_differences(compute_expected, x), rel=1e-3)


def test_logarithm_of_a_state_that_decays_after_a_late_dose(engine):
    chain = build_ode_model({"a": "-k * a", "b": "a - k * b"}, {"a": 0, "b": 0, "k": 1}, events=[("t >= 10", {"a": 1})])
    actual = predict(build_ode_problem(chain, {"k": 2}, ["log(b)"], [11, 60]), engine)
    assert actual.mean == approx([-2, math.log(50) - 100], abs=1e-3)
