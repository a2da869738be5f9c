"""Trajectory functions and their derivatives against closed forms and SciPy, on both engines."""

import dataclasses
import math

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import PPoly, make_interp_spline
from scipy.optimize import brentq

from ode_cases import (
    ENGINES,
    build_event,
    build_experiment,
    build_model,
    build_ode_model,
    build_ode_problem,
    compute_finite_differences,
)
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.trajectory.windows import fix_time_windows

pytestmark = pytest.mark.parametrize("engine", ENGINES)

CHAIN = build_ode_model({"A": "-a * A", "B": "a * A - b * B"}, {"A": 2, "B": 0, "a": 1, "b": 1})


def assert_matches(engine, model, values, compute_expected, times, tolerance=2e-6, **keywords):
    """`compute_expected` maps the parameters to a dict of each formula's value, or of its values at `times`."""

    def compute_rows(x):
        columns = compute_expected(*np.exp(x)).values()
        return np.stack([np.broadcast_to(column, len(times)) for column in columns], axis=1).ravel()

    formulas = list(compute_expected(*values.values()))
    objective = Objective(build_ode_problem(model, values, formulas, times, **keywords), engine)
    x, labels = objective.start, formulas * len(times)
    prediction, slopes = objective.predict(x, jacobian=True), compute_finite_differences(compute_rows, x)
    for row, (label, expected) in enumerate(zip(labels, compute_rows(x), strict=True)):
        assert prediction.reported[row] == pytest.approx(expected, rel=tolerance, abs=tolerance), label
        assert prediction.d_mean[row] == pytest.approx(slopes[row], rel=200 * tolerance, abs=200 * tolerance), label
    expected_gradient = (prediction.mean - 1) @ prediction.d_mean
    assert objective.gradient(x)[1] == pytest.approx(expected_gradient, rel=1e-6, abs=1e-6)


def compute_product(time, a, b):
    return 2 * a / (b - a) * (np.exp(-a * time) - np.exp(-b * time))


def test_each_function_and_nested_calls(engine):
    times = np.array([0.0, 4.0, 10.0])

    def compute_expected(a, b, lag):
        def product(time):
            return compute_product(time, a, b)

        peak_time = math.log(a / b) / (a - b)
        peak, area = product(peak_time), np.array([quad(product, 0, time, epsrel=1e-13)[0] for time in times])
        half_time = brentq(lambda time: product(time) - peak / 2, 0, peak_time, xtol=1e-14)
        return {
            "max_over_time(B)": peak,
            "time_of_max(B)": peak_time,
            "min_over_time(-B)": -peak,
            "max_over_time(A)": 2,
            "time_of_max(A)": 0,
            "min_over_time(A)": 2 * math.exp(-10 * a),
            "time_of_max(integral(B))": 10,
            "B / max_over_time(B)": product(times) / peak,
            "time_to(A, 0.5)": math.log(4) / a,
            "time_to(A, 2)": 0,
            "time_to(A, B)": brentq(lambda time: product(time) - 2 * math.exp(-a * time), 0, 9, xtol=1e-14),
            "time_to(B, 0.5 * max_over_time(B))": half_time,
            "time_to(B / max_over_time(B), 0.5)": half_time,
            "time_to(B, max_over_time(B))": peak_time,
            "value_at(A, time_to(B, max_over_time(B) / 2))": 2 * math.exp(-a * half_time),
            "value_at(B, 2.5)": product(2.5),
            "value_at(B, 12)": product(12),
            "value_at(B, lag)": product(lag),
            "value_at(B, t - lag)": product(np.maximum(times - lag, 0)),
            "integral(B)": area,
            "integral(lag * B / max_over_time(B))": lag * area / peak,
            "value_at(integral(B), 4)": area[1],
            "increment(B)": np.diff(product(times), prepend=0),
            "increment(integral(B))": np.diff(area, prepend=0),
        }

    assert_matches(engine, CHAIN, {"a": 0.8, "b": 0.3, "lag": 1.5}, compute_expected, times)


def test_narrow_peak_between_samples(engine):
    rates = {"A": "piecewise(-a * A, t > 50, 0)", "B": "piecewise(a * A, t > 50, 0) - b * B"}

    def compute_expected(a, b):
        peak_time = math.log(a / b) / (a - b)
        peak = compute_product(peak_time, a, b)
        crossing = brentq(lambda time: compute_product(time, a, b) - 0.999 * peak, 0, peak_time, xtol=1e-15)
        return {
            "max_over_time(B)": peak,
            "1000 * (time_of_max(B) - 50)": 1000 * peak_time,
            "1000 * (time_to(B, 0.999 * max_over_time(B)) - 50)": 1000 * crossing,
        }

    model = build_ode_model(rates, {"A": 2, "B": 0, "a": 1, "b": 1})
    assert_matches(engine, model, {"a": 800.0, "b": 300.0}, compute_expected, [1.0, 100.0], tolerance=2e-5)


@pytest.mark.parametrize("delay", [None, 0.5])
def test_extrema_on_both_sides_of_an_event(engine, delay):
    event = build_event("t >= s", {"A": "A + d", "B": 0}, delay=delay, use_values_from_trigger_time=False)
    model = build_model({"A": "-k * A", "B": "k * A"}, {"A": 1, "B": 0, "k": 1, "s": 1, "d": 1}, event)

    def compute_expected(k, s, d):
        time = s + (delay or 0)
        trough = math.exp(-k * time)
        return {
            "max_over_time(A)": trough + d,
            "time_of_max(A)": time,
            "min_over_time(A)": trough,
            "time_to(A, 1.5)": time,
            "value_at(A, time_of_max(A))": trough + d,
            "max_over_time(B - t / 10)": 1 - trough - time / 10,
        }

    assert_matches(engine, model, {"k": 0.3, "s": 3.0, "d": 2.0}, compute_expected, [4.0])


def test_extrema_at_periods_after_a_preequilibration(engine):
    model = build_ode_model({"A": "v - k * A"}, {"A": 5, "v": 1, "k": 1})
    periods = (-math.inf, {}), (0, {"v": 0}), (2, {"A": "A + 3"}), (2.5, {"A": 1.5}), (9, {"A": 99})

    def compute_expected(k):
        trough = math.exp(-2 * k) / k
        return {
            "max_over_time(A)": trough + 3,
            "time_of_max(A)": 2,
            "min_over_time(A)": trough,
            "time_to(A, 0.9 * value_at(A, 0))": -math.log(0.9) / k,
            "time_to(A, 3)": 2,
            "value_at(integral(A), 2)": (1 / k - trough) / k,
        }

    assert_matches(engine, model, {"k": 0.5}, compute_expected, [3.0], experiments=[build_experiment(*periods)])


def test_plateaus_kinks_and_jumps_of_the_formula(engine):
    model = build_ode_model(
        {"A": "piecewise(k, t < s, 0)", "B": "50 * (k - B)"}, {"A": 0, "B": 0, "k": 1, "s": 1}, {"C": "A + 1"}
    )

    def compute_expected(k, s):
        return {
            "max_over_time(C)": k * s + 1,
            "time_of_max(A)": s,
            "max_over_time(B)": k,
            "min_over_time(abs(A - 1) + k)": k,
            "time_of_max(min(A, 1))": 1 / k,
            "max_over_time(piecewise(A, t < s / 2, -1))": k * s / 2,
            "time_of_max(k)": 0,
        }

    assert_matches(engine, model, {"k": 0.7, "s": 3.0}, compute_expected, [1000.0])


@pytest.mark.parametrize("degree", [1, 3])
def test_formula_that_reads_an_input(engine, degree):
    curve = PPoly.from_spline(make_interp_spline([1, 2, 3, 6], [0.5, 2, 1, 0.2], degree))
    curve = PPoly(curve.c[:, degree:-degree], curve.x[degree:-degree])
    model = build_ode_model({"A": "-k * A"}, {"A": 1, "k": 1}, inputs=["U"])

    def compute_expected(k):
        def compute_slope(time):
            return curve(time, 1) - k * curve(time)

        peak_time = brentq(compute_slope, 1, 3, xtol=1e-14)
        return {
            "max_over_time(U * A)": curve(peak_time) * math.exp(-k * peak_time),
            "time_of_max(U * A)": peak_time,
            "time_to(U, 3 * k)": brentq(lambda time: curve(time) - 3 * k, 1, 2, xtol=1e-14),
        }

    experiments = [build_experiment((0, {}), inputs={"U": curve})]
    assert_matches(engine, model, {"k": 0.4}, compute_expected, [8.0], experiments=experiments)


def test_oscillator_matches_scipy(engine):
    model = build_ode_model({"x": "y", "y": "m * (1 - x^2) * y - x"}, {"x": 0.01, "y": 0, "m": 1})

    def compute_expected(m):
        def compute_rates(_, state):
            return [state[1], m * (1 - state[0] ** 2) * state[1] - state[0]]

        events = [lambda _, state: state[1], lambda _, state: state[0] - 0.1]
        solution = solve_ivp(compute_rates, (0, 26), [0.01, 0], "DOP853", events=events, rtol=1e-12, atol=1e-14)
        extrema = np.append(solution.y_events[0][:, 0], solution.y[0, -1])
        return {
            "max_over_time(x)": extrema.max(),
            "min_over_time(x)": extrema.min(),
            "time_of_max(x)": solution.t_events[0][extrema.argmax()],
            "time_to(x, 0.1)": solution.t_events[1][0],
        }

    assert_matches(engine, model, {"m": 0.3}, compute_expected, [26.0], tolerance=1e-5)


def test_steady_state_rows_do_not_extend_the_horizon(engine):
    def compute_expected(a, b):
        return {
            "min_over_time(A)": 2 * math.exp(-3 * a),
            "integral(A)": 2 / a * np.array([1 - math.exp(-3 * a), 1]),
            "value_at(integral(1), 2)": 2,
        }

    assert_matches(engine, CHAIN, {"a": 0.8, "b": 0.3}, compute_expected, [3.0, math.inf])


def test_unreached_level_has_a_gradient_but_no_reported_time(engine):
    formulas = ["time_to(A, 0.1)", "time_to(B, 1.9)", "value_at(B, time_to(A, 0.1))", "1 / time_to(A, 0.1)"]
    objective = Objective(build_ode_problem(CHAIN, {"a": 0.2, "b": 0.3}, formulas, [10.0]), engine)
    prediction = objective.predict(objective.start, jacobian=True)
    np.testing.assert_equal(prediction.reported, [math.inf, math.inf, math.nan, 0])
    assert (prediction.mean[:2] > 10).all() and (prediction.d_mean[:2, 0] < 0).all()
    slopes = compute_finite_differences(lambda x: objective.predict(x, tolerance=1e-11).mean, objective.start, 1e-4)
    assert prediction.d_mean == pytest.approx(slopes, abs=1e-4)
    boundary = math.log(20) / 10
    sides = [objective.predict(np.log([boundary * factor, 0.3])).mean[0] for factor in (0.9999, 1.0001)]
    assert sides[0] > 10 > sides[1] == pytest.approx(sides[0], abs=0.01)


def test_subset_of_rows_keeps_its_values(engine):
    formulas = ["increment(B)", "B / max_over_time(B)", "min_over_time(A)"]
    problem = fix_time_windows(build_ode_problem(CHAIN, {"a": 0.8, "b": 0.3}, formulas, [0.5, 1, 1, 1.5, 6]))
    rows = np.flatnonzero(np.isin(problem.measurements.time, [1, 1.5]))[3:]
    subset = Objective(dataclasses.replace(problem, measurements=problem.measurements.take(rows)), engine)
    expected = Objective(problem, engine).predict(subset.start).mean[rows]
    assert subset.predict(subset.start).mean == pytest.approx(expected, 1e-6)
    assert expected[0] == pytest.approx(compute_product(1, 0.8, 0.3) - compute_product(0.5, 0.8, 0.3), 1e-6)


def test_an_extremum_of_a_logarithm_may_start_at_zero(engine):
    def compute_expected(a, b):
        peak_time = math.log(a / b) / (a - b)
        peak = compute_product(peak_time, a, b)
        return {
            "max_over_time(log(B))": math.log(peak),
            "max_over_time(log10(B))": math.log10(peak),
            "time_of_max(log(B))": peak_time,
        }

    assert_matches(engine, CHAIN, {"a": 1.0, "b": 0.4}, compute_expected, [5.0], tolerance=2e-5)
