"""Delayed and prioritised events against closed forms, with their derivatives, on both engines."""

import math

import numpy as np
import pytest
from pytest import approx

from ode_cases import ENGINES, build_event, build_experiment, build_model, build_ode_problem, compute_finite_differences
from sbml_estimate.errors import SimulationError
from sbml_estimate.problem.objective import Objective

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def simulate_states(odes, times, engine, experiments=None):
    return (
        Objective(build_ode_problem(odes, {}, odes.states, times, experiments=experiments), engine)
        .predict(np.zeros(0))
        .mean
    )


def assert_matches(case, closed_form, engine):
    """Check the predictions, the Jacobian and the adjoint gradient, twice, against a function of the parameters."""
    objective = Objective(case, engine)
    x = objective.start
    expected = np.ravel(closed_form(*np.exp(x)))
    jacobian = compute_finite_differences(lambda x: np.ravel(closed_form(*np.exp(x))), x)
    for _ in range(2):
        prediction = objective.predict(x, jacobian=True)
        assert prediction.mean == approx(expected, rel=1e-5, abs=1e-8)
        assert prediction.d_mean == approx(jacobian, rel=1e-4, abs=1e-5)
        assert objective.gradient(x)[1] == approx((expected - 1) @ jacobian, rel=1e-4, abs=1e-4)


def compute_decay(times, start, rate):
    return (times > start) * np.exp(-rate * (times - start))


def test_pending_execution_does_not_reach_another_experiment(engine):
    odes = build_model(
        {"x": "-k * x", "c": "u"}, {"x": 0, "c": 0, "k": 1, "u": 1, "lag": 1}, build_event("c > 2", {"x": 10}, "lag")
    )
    times, factors = np.array([1.0, 4, 4.9]), [1, 2, 0.25]
    experiments = [build_experiment((0, {"u": f"{factor} * v"}), name=f"e{factor}") for factor in factors]
    case = build_ode_problem(odes, {"k": 0.3, "lag": 3.2, "v": 1.1}, ["x"], times, experiments=experiments)
    assert_matches(case, lambda k, lag, v: [10 * compute_decay(times, 2 / (f * v) + lag, k) for f in factors], engine)


def test_event_triggered_at_the_start_executes_once(engine):
    event = build_event("t >= 0", {"x": "x + dose"}, "lag", initial_value=False)
    odes, times = build_model({"x": "-k * x"}, {"x": 0, "k": 1, "dose": 1, "lag": 1}, event), np.array([0.5, 1.5, 4])
    case = build_ode_problem(odes, {"k": 0.3, "dose": 10, "lag": 3}, ["x"], times)
    assert_matches(case, lambda k, dose, lag: dose * compute_decay(times, lag, k), engine)


@pytest.mark.parametrize("uses_trigger_values", [True, False])
def test_values_and_delay_that_depend_on_states(uses_trigger_values, engine):
    event = build_event("c > 2", {"x": "c * t"}, "lag * c", use_values_from_trigger_time=uses_trigger_values)
    odes, times = build_model({"x": "-x", "c": "u"}, {"x": 0, "c": 0, "u": 1, "lag": 1}, event), np.array([2.0, 4, 5])

    def compute_expected(u, lag):
        due_time = 2 / u + 2 * lag
        return u * (2 / u if uses_trigger_values else due_time) ** 2 * compute_decay(times, due_time, 1)

    assert_matches(build_ode_problem(odes, {"u": 1.3, "lag": 0.7}, ["x"], times), compute_expected, engine)


@pytest.mark.parametrize("period_starts", [[0], [0, 1.7, 2.9, 4.4]])
def test_several_executions_are_pending_across_periods(period_starts, engine):
    events = (
        build_event("c > 1", {"c": 0}),
        build_event("c > 0.5", {"x": "x + dose"}, "lag", use_values_from_trigger_time=False),
        build_event("c > 0.25", {"y": "dose * t"}, "lag"),
    )
    odes = build_model({"x": "-x", "y": 0, "c": "u"}, {"x": 0, "y": 0, "c": 0, "u": 1, "lag": 1, "dose": 1}, *events)
    times, periods = np.array([3.0, 4.7, 6.3]), [(start, {}) for start in period_starts]

    def compute_expected(u, lag, dose):
        x = sum(dose * compute_decay(times, (cycle + 0.5) / u + lag, 1) for cycle in range(9))
        return np.c_[x, dose * (times > lag) * (np.floor((times - lag) * u - 0.25) + 0.25) / u]

    case = build_ode_problem(
        odes, {"u": 1.1, "lag": 3.3, "dose": 2}, ["x", "y"], times, experiments=[build_experiment(*periods)]
    )
    assert_matches(case, compute_expected, engine)


def test_experiments_share_a_period_with_a_pending_execution(engine):
    odes = build_model({"x": "-k * x"}, {"x": 0, "k": 1, "lag": 1}, build_event("t > 1", {"x": 5}, "lag"))
    experiments = [build_experiment((0, {"lag": "p"}), (2, {"k": k, "lag": 9, "x": 0}), name=k) for k in ("a", "b")]
    times = np.array([2.5, 4])
    case = build_ode_problem(odes, {"p": 2.2, "a": 0.3, "b": 0.8}, ["x"], times, experiments=experiments)
    assert_matches(case, lambda p, *rates: [5 * compute_decay(times, 1 + p, k) for k in rates], engine)


def test_coinciding_executions_have_separate_derivatives(engine):
    events = build_event("t >= 1", {"x": 1}, "a"), build_event("t >= 1", {"y": 1}, "b"), build_event("t >= 2", {"z": 1})
    odes = build_model({"x": "-x", "y": "-y", "z": "-z"}, {"x": 0, "y": 0, "z": 0, "a": 1, "b": 1}, *events)
    case = build_ode_problem(odes, {"a": 1, "b": 1}, ["x", "y", "z"], [4])
    assert_matches(case, lambda a, b: np.exp([a - 3, b - 3, -2]), engine)


@pytest.mark.parametrize(("persistent", "delay", "expected"), [(True, 2, 1), (False, 2, 0), (False, 0.5, 1)])
def test_only_a_persistent_execution_survives_a_false_trigger(persistent, delay, expected, engine):
    odes = build_model({"n": 0}, {"n": 0}, build_event("t > 1 && t < 2", {"n": "n + 1"}, delay, persistent=persistent))
    assert simulate_states(odes, [5], engine, [build_experiment((0, {}), (1.2, {}))]).tolist() == [expected]


def test_execution_due_at_a_period_start_follows_its_changes(engine):
    event = build_event("t >= 1", {"x": "x + 1"}, 1, use_values_from_trigger_time=False)
    odes = build_model({"x": 0}, {"x": 0}, event)
    assert simulate_states(odes, [1.5, 2, 3], engine, [build_experiment((0, {}), (2, {"x": 7}))]).tolist() == [0, 8, 8]


def test_steady_state_waits_for_a_pending_execution(engine):
    odes = build_model({"x": "v - x", "v": 0}, {"x": 0, "v": 1}, build_event("x > 0.5", {"v": 3}, 1e5))
    assert simulate_states(odes, [math.inf], engine) == approx([3, 3])
    assert simulate_states(odes, [0], engine, [build_experiment((-math.inf, {}), (0, {}))]) == approx([3, 3])


def test_priorities_are_evaluated_before_each_execution(engine):
    events = [
        build_event("t > 1", {"n": f"10 * n + {digit}"}, 1, priority, use_values_from_trigger_time=False)
        for digit, priority in [(1, 2), (2, "n"), (3, 5)]
    ]
    assert simulate_states(build_model({"n": 0}, {"n": 0}, *events), [3], engine).tolist() == [321]


def test_equal_priorities_are_ordered_evenly_and_reproducibly(engine):
    events = [build_event("t >= due", {n: f"{n} + 1", "due": "due + 1"}, priority=1, persistent=False) for n in "ab"]
    odes = build_model({"a": 0, "b": 0, "due": 0}, {"a": 0, "b": 0, "due": 1}, *events)
    objective = Objective(build_ode_problem(odes, {}, ["a", "b"], [400]), engine)
    first, second = (objective.predict(np.zeros(0)).mean.tolist() for _ in range(2))
    assert first == second == approx([200, 200], abs=30)
    assert sum(first) == 400


@pytest.mark.parametrize(("delay", "message"), [("-1", "delay is negative"), ("1e4", "executions are pending")])
def test_invalid_delays_are_refused(delay, message, engine):
    events = build_event("c > 1", {"c": 0}), build_event("c > 0.5", {"x": 1}, delay)
    with pytest.raises(SimulationError, match=message):
        simulate_states(build_model({"c": 1, "x": 0}, {"c": 0, "x": 0}, *events), [1100], engine)


@pytest.mark.parametrize("priority", [None, "1"])
def test_event_that_closely_follows_piecewise_roots_fires(engine, priority):
    steps = " + ".join(f"piecewise(1, x > 1 + {index} * gap, 0)" for index in range(3))
    event = build_event("x > 1 + 3 * gap", {"z": 1}, priority=priority)
    initial = {"x": 0, "y": 0, "w": 0, "z": 0, "gap": 1}
    odes = build_model({"x": "1 + 0.1 * x", "y": steps, "w": "z", "z": 0}, initial, event)
    experiments = [build_experiment((0, {"gap": gap}), name=f"e{gap}") for gap in (1e-9, 1e-11, 1e-13)]
    objective = Objective(build_ode_problem(odes, {}, ["w"], [5.0], experiments=experiments), engine)
    assert objective.predict(np.zeros(0)).mean == approx([5 - 10 * math.log(1.1)] * 3, rel=1e-6)


def test_events_nanoseconds_apart_all_fire(engine):
    odes = build_model({"x": "1e9", "n": 0}, {"x": 0, "n": 0}, build_event("x > 1", {"x": 0, "n": "n + 1"}))
    assert simulate_states(odes, [20.5e-9], engine) == approx([0.5, 20], rel=1e-6)
