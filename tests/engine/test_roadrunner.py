"""Driving libRoadRunner through events and periods: against closed forms, and at random against the other engine."""

import contextlib
import dataclasses
import math
import random

import numpy as np
import pytest

from ode_cases import ENGINES, build_experiment, build_ode_model, build_ode_problem
from sbml_estimate.engine import status
from sbml_estimate.engine.roadrunner.loaded_model import LoadedModel, SolverError
from sbml_estimate.errors import SimulationError
from sbml_estimate.problem.objective import Objective

parametrize_engines = pytest.mark.parametrize("engine", ENGINES)


def simulate_curves(odes, times, periods, engine):
    case = build_ode_problem(odes, {}, odes.states, times, experiments=[build_experiment(*periods)])
    return Objective(case, engine).predict(np.zeros(0)).mean


@parametrize_engines
@pytest.mark.parametrize("start", [-5, 0, 0.3])
@pytest.mark.parametrize("trigger", ["t >= 2", "t == 2", "x > 1.5"])
def test_an_event_that_is_due_as_a_period_begins_fires_after_its_changes(trigger, start, engine):
    odes = build_ode_model({"x": 0, "n": 0}, {"x": 1, "n": 0}, events=[(trigger, {"n": "n + x"})])
    assert simulate_curves(odes, [2, 3], [(start, {}), (2, {"x": 7})], engine).tolist() == [7, 7, 7, 7]


@parametrize_engines
def test_a_trigger_that_still_holds_does_not_fire_in_the_next_period(engine):
    odes = build_ode_model({"n": 0}, {"n": 0}, events=[("t > -2", {"n": "n + 1"})])
    assert simulate_curves(odes, [-2.5, -1.5, 1], [(-3, {}), (-1, {})], engine).tolist() == [0, 1, 1]


@parametrize_engines
def test_a_smooth_pulse_is_not_stepped_over(engine):
    odes = build_ode_model({"x": "exp(-(t - 60)^2)"}, {"x": 0})
    assert simulate_curves(odes, [100], [(0, {})], engine) == pytest.approx([math.sqrt(math.pi)], rel=1e-5)


@parametrize_engines
def test_a_rate_that_falls_in_steps_with_its_state(engine):
    odes = build_ode_model({"x": "-factorial(ceil(x))"}, {"x": 3})
    assert simulate_curves(odes, [0.1, 0.5, 1], [(0, {})], engine) == pytest.approx([2.4, 4 / 3, 2 / 3], rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_ids_that_are_also_libroadrunners_methods():
    odes = build_ode_model({"reset": "-model * reset"}, {"reset": 1, "model": 2})
    assert simulate_curves(odes, [1], [(0, {})], "roadrunner") == pytest.approx([math.exp(-2)], rel=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_random_events_and_periods_agree_on_both_engines(seed):
    rng = random.Random(seed)

    def draw_time():
        return rng.choice([-5, -3, -1, 0.5, 1, 2, 3, 4])

    triggers = [f"t {sign} {draw_time()}" for sign in (">", ">=", "<", "<=", "==")]
    triggers += ["x < 0.37", "n > 1.5", "rem(t + 11, 4) < 0.5", f"x > 0.53 && t > {draw_time()}"]
    rate = rng.choice(["-0.4 * x", f"(t > {draw_time()}) - 0.4 * x", "floor(t / 2) / 5 - 0.4 * x"])
    events = zip(rng.sample(triggers, 3), [{"x": "x + 1"}, {"n": "n + 1"}, {"u": "u + t"}], strict=True)
    odes = build_ode_model({"x": rate, "n": 0, "u": 0}, {"x": 1, "n": 0, "u": 0}, events=events)
    events = tuple(dataclasses.replace(event, initial_value=rng.random() < 0.5) for event in odes.events)
    periods = [(start, rng.choice([{}, {"x": 2}, {"x": 0.1}])) for start in sorted({draw_time() for _ in range(3)})]
    times = [time for time in (draw_time(), draw_time(), 6.1) if time >= periods[0][0]]
    first, second = (simulate_curves(dataclasses.replace(odes, events=events), times, periods, e) for e in ENGINES)
    np.testing.assert_allclose(first, second, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("rate", ["-x", "x^2"], ids=["success", "failure"])
def test_log_level_is_restored_and_nothing_is_logged(rate, capfd):
    from roadrunner import Logger

    original_level = Logger.getLevel()
    Logger.setLevel(Logger.LOG_WARNING)
    try:
        with contextlib.suppress(SimulationError):
            simulate_curves(build_ode_model({"x": rate}, {"x": 1}), [2], [(0, {})], "roadrunner")
        assert Logger.getLevel() == Logger.LOG_WARNING
    finally:
        Logger.setLevel(original_level)
    assert capfd.readouterr() == ("", "")


def test_a_failed_segment_is_repeated_with_smaller_and_then_larger_absolute_tolerances(monkeypatch):
    integrate, absolute_tolerances = LoadedModel._integrate, []

    def fail_below_rounding_error(model, time):
        absolute_tolerances.append(model._settings[1][0])
        if absolute_tolerances[-1] < 1e-10:
            raise SolverError(status.SOLVER_FAILED)
        integrate(model, time)

    monkeypatch.setattr(LoadedModel, "_integrate", fail_below_rounding_error)
    decay = build_ode_model({"x": "-x"}, {"x": 1})
    assert simulate_curves(decay, [2], [(0, {})], "roadrunner") == pytest.approx([math.exp(-2)], rel=1e-5)
    assert np.log10(absolute_tolerances) == pytest.approx([-12, -16, -8])
