import numpy as np
import pytest
from pytest import approx

from ode_cases import ENGINES, build_ode_model, build_ode_problem
from sbml_estimate.estimation.local import descend
from sbml_estimate.plugin_api.problem import Objective, average_over_time

TIMES = np.array([0, 0.5, 0.5, 1.5, 2, 4, 5])


def build_decay(observables):
    model = build_ode_model({"x": "-k * x"}, {"x": 1, "k": 1})
    return build_ode_problem(model, {"k": 0.7, "s": 3}, observables, TIMES, np.ones(len(TIMES) * len(observables)), 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("interval_size", "starts", "ends"),
    [
        (1, [0, 0.25, 0.25, 1, 1.75, 3, 4.5], [0.25, 1, 1, 1.75, 3, 4.5, 5]),
        (4, [0, 0, 0, 0, 0, 3, 3], [3, 3, 3, 3, 3, 5, 5]),
    ],
)
def test_predictions_are_means_over_the_intervals(engine, interval_size, starts, ends):
    objective = Objective(average_over_time(build_decay(["2 + s * x^2"]), interval_size, 3), engine)
    starts, ends = np.array(starts), np.array(ends)
    expected = 2 + 3 * (np.exp(-1.4 * starts) - np.exp(-1.4 * ends)) / (1.4 * (ends - starts))
    assert objective.predict(objective.start).mean == approx(expected, rel=1e-5)


def test_short_series_and_trajectory_functions_are_not_averaged():
    for observable, min_time_count in (("s * x", 7), ("s * increment(x)", 3)):
        problem = build_decay([observable])
        original, averaged = Objective(problem), Objective(average_over_time(problem, 2, min_time_count))
        assert averaged.predict(original.start).mean == approx(original.predict(original.start).mean)


def test_a_fit_moves_an_edge_past_sample_times():
    times = np.linspace(0, 10, 21)
    model = build_ode_model({"x": "200 * (piecewise(1, t > onset, 0) - x)"}, {"x": 0, "onset": 1})
    problem = build_ode_problem(model, {"onset": 5.2}, ["x"], times, 1.0 * (times > 7.25), 0.1)
    original, averaged = Objective(problem), Objective(average_over_time(problem, 1, 3))
    assert np.exp(descend(original, original.start).x) < 6
    assert np.exp(descend(averaged, original.start).x) == approx(7.25, abs=0.05)
