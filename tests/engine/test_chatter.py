"""Conditions that chatter are refused by name, and those that merely switch are not."""

import math

import numpy as np
import pytest
from pytest import approx

from ode_cases import ENGINES, build_event, build_model, build_ode_problem
from sbml_estimate.errors import SimulationError
from sbml_estimate.problem.objective import Objective

pytestmark = pytest.mark.parametrize("engine", ENGINES)
DEPLETION = "0.1 - 0.4 * piecewise(1, B > 0, 0)"


def simulate_b(rates, initial, time, engine, events=(), tolerance=1e-8):
    case = build_ode_problem(build_model(rates, initial, *events), {}, ["B"], [time])
    return Objective(case, engine).predict(np.zeros(0), tolerance=tolerance).mean[0]


@pytest.mark.parametrize(
    ("rate", "start", "time", "condition"),
    [
        (DEPLETION, 1, 20, "B > 0"),
        (DEPLETION, 0, 20, "B > 0"),
        (DEPLETION, 1, math.inf, "B > 0"),
        ("piecewise(-1e3, B >= 2e3, 700 - C) * piecewise(1, C < 5, 2)", 1, 20, "B >= 2000"),
        ("piecewise(-2, B > sin(t), 2)", 1, 20, r"sin\(time\) < B"),
        ("1.5 - floor(B)", 0.2, 20, r"floor\(B\)"),
        ("0.1 - 0.4 * B / abs(B)", 1, 20, r"abs\(B\)"),
    ],
)
@pytest.mark.parametrize("tolerance", [1e-8, 1e-5])
def test_chatter_is_refused_with_the_condition(rate, start, time, condition, tolerance, engine):
    with pytest.raises(SimulationError, match=f"'{condition}[.0]*' chatters"):
        simulate_b({"B": rate, "C": "-C"}, {"B": start, "C": 1}, time, engine, tolerance=tolerance)


def test_chatter_that_a_delayed_event_starts_is_refused(engine):
    event = build_event("t > 1", {"v": 0.1}, delay=9)
    with pytest.raises(SimulationError, match=r"time 10: the condition 'B > 0' chatters"):
        simulate_b({"B": "v - piecewise(0.4, B > 0, 0)", "v": 0}, {"B": 1, "v": 0}, 20, engine, [event])


def test_state_rests_on_a_switch_without_chatter(engine):
    assert simulate_b({"B": "piecewise(-0.4, B > 0, 0)"}, {"B": 1}, 20, engine) == approx(0, abs=1e-7)


def test_frequent_switching_is_not_chatter(engine):
    rates = {"x": "v", "v": "-x", "B": "piecewise(1, x > 0, 0)"}
    assert simulate_b(rates, {"x": 1, "v": 0, "B": 0}, 600 * math.pi, engine) == approx(300 * math.pi, rel=1e-4)
