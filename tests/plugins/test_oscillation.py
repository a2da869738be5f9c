import numpy as np
from pytest import approx
from scipy.integrate import solve_ivp

from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.problem import Objective
from sbml_estimate_multistart.oscillation import OscillationScreen, compute_time_direction, find_oscillating_series

TIMES = np.linspace(0, 3, 90)


def build_brusselator(values):
    rates = {"u": "a - (b + c) * u + u^2 * v / tau", "v": "b * u - u^2 * v / tau"}
    model = build_ode_model(rates, {"u": 1, "v": 1, "a": 1, "b": 1, "c": 1, "tau": 1})
    return build_ode_problem(model, {"a": 1, "b": 1, "c": 1, "tau": 1}, ["u"], TIMES, values, 0.05)


def simulate_brusselator(a, b, c, tau):
    def compute_rates(_, state):
        u, v = state
        return [a - (b + c) * u + u * u * v / tau, b * u - u * u * v / tau]

    return solve_ivp(compute_rates, (0, TIMES[-1]), [1, 1], "LSODA", TIMES, rtol=1e-7).y[0]


def test_noise_and_single_peaks_do_not_oscillate():
    rng = np.random.default_rng(0)
    for curve in (0 * TIMES, np.exp(-TIMES), 3 * TIMES * np.exp(-2 * TIMES)):
        for sd in (0, 0.02, 0.1, 0.3):
            assert find_oscillating_series(build_brusselator(curve + sd * rng.standard_normal(len(TIMES)))) is None


def test_the_time_direction_scales_rates_and_inverts_time_constants():
    objective = Objective(build_brusselator(simulate_brusselator(8, 20, 8, 1 / 8)))
    direction = compute_time_direction(objective, find_oscillating_series(objective.problem))
    assert direction == approx([1, 1, 1, -1], abs=1e-2)


def test_the_screen_matches_the_period_and_phase():
    data = simulate_brusselator(8, 20, 8, 1 / 8)
    objective = Objective(build_brusselator(data))
    screen = OscillationScreen(objective)
    first, second = (
        screen.find_start(objective.start, (), np.random.default_rng(0), CancellationToken(), 2e8) for _ in "ab"
    )
    assert np.corrcoef(simulate_brusselator(*np.exp(first)), data)[0, 1] > 0.8
    assert (first == second).all()
