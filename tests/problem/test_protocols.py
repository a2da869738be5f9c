"""Protocols and measured inputs against closed forms and SciPy, on both engines."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import sbml_estimate as se
from protocol_cases import MODEL, TIMES, build_protocol, compute_bolus, compute_infusion

ENGINES = pytest.mark.parametrize("engine", ["compiled", "roadrunner"])

CASES = {
    "bolus at a measurement": (
        [(0, "A", "add", 1), (2, "A", "add", "dose")],
        compute_bolus(0, 1) + compute_bolus(2, 3),
    ),
    "amount": ([(1, "amount(A)", "add", "2 * dose")], compute_bolus(1, 3)),
    "repeats": ([(0.1, "A", "add", 1, None, 0.1, 30)], sum(compute_bolus(n / 10, 1) for n in range(1, 31))),
    "overlapping infusions": (
        [(0, "A", "add", "dose", 3, 1, 2), (0.5, "amount(A)", "add", 4, 1)],
        compute_infusion(0, 3, 3) + compute_infusion(1, 3, 3) + compute_infusion(0.5, 2, 1),
    ),
    "wash-out, then a dose": (
        [(0, "A", "add", 1), (3, "A", "set", 0), (3, "A", "add", 2)],
        compute_bolus(0, 1) * (TIMES < 3) + compute_bolus(3, 2),
    ),
    "parameter pulse": ([(1, "U", "set", "dose"), (3, "U", "set", "U")], compute_infusion(1, 6, 2)),
    "added to a parameter": (
        [(1, "U", "add", "dose", None, 1, 2), (3, "U", "set", 0)],
        compute_infusion(1, 6, 2) + compute_infusion(2, 3, 1),
    ),
    "lag": ([("lag", "A", "add", "dose", None, 2, 3)], sum(compute_bolus(0.7 + 2 * n, 3) for n in range(3))),
    "formula time at a measurement": ([("dose", "A", "add", 1)], compute_bolus(3, 1)),
    "formula duration": (
        [(0.2, "A", "add", "dose", "span", 1, 2), ("4 + lag", "amount(A)", "add", 2, "span")],
        compute_infusion(0.2, 3, 1.7) + compute_infusion(1.2, 3, 1.7) + compute_infusion(4.7, 1, 1.7),
    ),
    "simultaneous formula times": (
        [(0, "A", "add", 1), ("lag", "A", "set", 0), ("lag", "A", "add", "dose")],
        compute_bolus(0, 1) * (TIMES < 0.7) + compute_bolus(0.7, 3),
    ),
    "parameter set at a formula time": ([("lag", "U", "set", 1), (4, "U", "set", 0)], compute_infusion(0.7, 3.3, 3.3)),
}


def check_gradient(problem, engine):
    values = {name: parameter.value for name, parameter in problem.parameters.items()}
    gradient = problem.evaluate(values, gradient=True, engine=engine).gradient
    for name, value in values.items():
        high, low = (problem.evaluate(values | {name: value + step}, engine="compiled").nll for step in (1e-3, -1e-3))
        assert gradient[name] == pytest.approx((high - low) / 2e-3, rel=1e-3, abs=1e-4), name


@ENGINES
@pytest.mark.parametrize("case", CASES)
def test_protocol_matches_closed_form(case, engine):
    rows, expected = CASES[case]
    actual = MODEL.simulate(TIMES, engine=engine, protocol=build_protocol(*rows))["A"]
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@ENGINES
@pytest.mark.parametrize("case", ["amount", "overlapping infusions", "added to a parameter", "lag", "formula duration"])
def test_protocol_gradient_matches_finite_differences(case, engine):
    rows, expected = CASES[case]
    data = {"time": TIMES, "A": 1.2 * expected + 0.1}
    problem = se.Problem(MODEL, data, ["k", "V", "dose", "lag", "span"], noise=1, protocol=build_protocol(*rows))
    check_gradient(problem, engine)


@ENGINES
@pytest.mark.parametrize("interpolation", ["step", "linear", "spline"])
def test_input_matches_scipy(interpolation, engine):
    knots, data, expected = TIMES[1:-1], {"experiment": [], "time": [], "U": [], "A": []}, []
    for seed in range(2):
        values = np.random.default_rng(seed).uniform(0, 2, len(knots))
        curve = {
            "step": lambda t, values=values: values[np.searchsorted(knots, t, "right") - 1],
            "linear": lambda t, values=values: np.interp(t, knots, values),
            "spline": CubicSpline(knots, values),
        }[interpolation]
        solution = solve_ivp(
            lambda t, y, curve=curve: curve(np.clip(t, knots[0], knots[-1])) - 0.5 * y,
            (0, 9),
            [0.0],
            t_eval=TIMES,
            rtol=1e-10,
            atol=1e-12,
        )
        expected += [*(solution.y[0] + compute_bolus(2.5, 1))]
        data["experiment"] += [f"run{seed}"] * len(TIMES)
        data["time"] += [*TIMES]
        data["U"] += [None, *values, None]
    data["A"] = expected
    protocol = build_protocol((2.5, "A", "add", 1))
    problem = se.Problem(MODEL, data, ["k"], noise=1, inputs={"U": interpolation}, protocol=protocol)
    assert problem.evaluate(engine=engine).chi2 < 1e-11
    check_gradient(se.Problem(MODEL, data, ["k"], start={"k": 0.8}, noise=1, inputs={"U": interpolation}), engine)


def test_first_dose_sets_the_absolute_tolerances():
    data = {"time": TIMES, "A": compute_bolus(1, 1e-15)}
    objective = se.Problem(MODEL, data, ["k"], noise=1, protocol=build_protocol((1, "A", "add", 1e-15))).objective()
    np.testing.assert_allclose(objective.predict(objective.start, tolerance=1e-5).mean, data["A"], rtol=1e-3)


@ENGINES
def test_random_protocols_match_superposition(engine):
    rng = np.random.default_rng(0)
    for _ in range(3):
        rows, expected = [], 0.0
        for _ in range(12):
            time, amount, duration = 0.75 * rng.integers(11), rng.uniform(0.1, 3), rng.choice([0, 0.5, 2.5])
            rows.append((time if rng.random() < 0.8 else f"{time} * dose / 3", "A", "add", amount, duration))
            expected += compute_infusion(time, amount, duration) if duration else compute_bolus(time, amount)
        actual = MODEL.simulate(TIMES, engine=engine, protocol=build_protocol(*rows))["A"]
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)
