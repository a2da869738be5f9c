from dataclasses import replace

import numpy as np
from pytest import approx

from ode_cases import build_ode_model, build_ode_problem, compute_finite_differences, parse_test_formula
from sbml_estimate.estimation.protocol import Candidate, Outcome, Task
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting.pipeline import fit_problem
from sbml_estimate.plugin_api.estimation import CancellationToken
from sbml_estimate.plugin_api.problem import Objective, compress_predictions
from sbml_estimate_multistart import local_fit, method_starts
from sbml_estimate_multistart.search_history import IncumbentState
from sbml_estimate_subsystems import Subsystems

QUIET = RunSettings(seed=0, progress=False)


def test_an_oscillators_frequency_is_found_from_a_wrong_start():
    times = np.linspace(0, 40, 120)
    spring = build_ode_model({"x": "v", "v": "-w^2 * x - d * v"}, {"x": 1, "v": 0, "w": 1, "d": 1})
    frequency = np.sqrt(2.3**2 - 0.02**2)
    data = np.exp(-0.02 * times) * (np.cos(frequency * times) + 0.02 / frequency * np.sin(frequency * times))
    result = fit_problem(
        build_ode_problem(spring, {"w": 0.2, "d": 1}, ["x"], times, data, 0.05), "multistart", {"starts": 60}, QUIET
    )
    assert result.estimates == approx({"w": 2.3, "d": 0.04}, rel=1e-4)


def test_local_optimum_with_a_large_basin_does_not_end_the_search():
    # Nearly all starts slide to a = 1. The best fit lies in a narrow well near a = exp(4).
    landscape = "2 + 0.05 * ln(a)^2 - 2.8 * exp(-(8 * (ln(a) - 4))^2)"
    case = build_ode_problem(build_ode_model({}, {"a": 1}), {"a": 1}, [landscape], [0], [0], 0.5)
    for seed in range(5):
        result = fit_problem(case, "multistart", None, RunSettings(seed=seed, progress=False))
        assert np.log(result.estimates["a"]) == approx(4, abs=0.02)
        assert result.details["settled"]


def build_decay(noise_seed=0, rate="-k * x", time_count=150):
    times = np.linspace(0, 5, time_count)
    data = np.exp(-0.5 * times) + 0.01 * np.random.default_rng(noise_seed).standard_normal(len(times))
    return build_ode_problem(build_ode_model({"x": rate}, {"x": 1, "k": 1}), {"k": 5}, ["x"], times, data, 0.01)


def test_auto_reports_convergence_at_an_adequate_fit():
    result = fit_problem(build_decay(), "auto", None, QUIET)
    assert result.estimates["k"] == approx(0.5, rel=0.02)
    assert (result.details["chosen"], result.details["adequacy"]) == ("multistart", "adequate")
    assert result.details["settled"]


def test_a_wrong_rate_law_is_inadequate_even_if_the_noise_is_overstated():
    problem = build_decay(rate="-k * x^2")
    overstated = replace(problem, observables=(replace(problem.observables[0], noise=parse_test_formula(1)),))
    for case in (problem, overstated):
        assert fit_problem(case, "multistart", {"starts": 3}, QUIET).details["adequacy"] == "inadequate"


def test_a_start_method_that_fails_does_not_end_the_search(monkeypatch):
    def raise_error(self, run):
        raise np.linalg.LinAlgError("singular matrix")

    monkeypatch.setattr(Subsystems, "run", raise_error)
    monkeypatch.setattr(method_starts, "_SETUP_COST", 1.0)
    options = {"start_methods": ("subsystems",), "starts": 20}
    result = fit_problem(build_decay(rate="-k * x^2"), "multistart", options, QUIET)
    assert len(result.candidates) == 20
    assert sum("Continued without subsystems (LinAlgError)" in note for note in result.notes) == 1


def test_suspended_fits_are_resumed_to_the_same_optimum_on_any_number_of_workers(monkeypatch):
    expected = fit_problem(build_decay(), "multistart", {"starts": 1}, QUIET)
    monkeypatch.setattr(local_fit, "_FIRST_STAGE_ITERATIONS", 1)
    monkeypatch.setattr(local_fit, "_MIN_SECOND_STAGE_COST", 1.0)
    first, second = (fit_problem(build_decay(), "multistart", None, replace(QUIET, workers=n)) for n in (1, 2))
    assert first.nll == approx(expected.nll, abs=1e-3)
    assert [c.value for c in first.candidates] == [c.value for c in second.candidates]


def test_the_surrogate_has_an_exact_gradient_and_restores_the_objective():
    objective = Objective(build_decay())
    x = objective.start
    plain_value = objective.value(x)
    with compress_predictions(objective):
        value, gradient = objective.gradient(x, 1e-10)
        assert gradient == approx(compute_finite_differences(lambda y: objective.value(y, 1e-10), x, 1e-4), rel=1e-4)
    assert value != approx(plain_value)
    assert objective.value(x) == plain_value


def test_search_stops_early_if_all_starts_agree_on_few_data():
    result = fit_problem(build_decay(time_count=30), "multistart", None, QUIET)
    assert (result.details["adequacy"], result.details["settled"]) == ("undecided", True)
    assert 24 <= result.details["starts"] < 50


def test_auto_draws_the_starts_of_multistart():
    auto, multistart = (fit_problem(build_decay(), method, None, QUIET) for method in ("auto", "multistart"))
    assert [c.value for c in auto.candidates] == [c.value for c in multistart.candidates]


def test_start_method_without_improvement_changes_no_whole_model_fit(monkeypatch):
    def propose_start(self, run):
        return Outcome([Candidate(run.objective.upper, 0.0)], {"operation_count": 1e6})

    problem = build_decay(rate="-k * x^2")
    expected = fit_problem(problem, "multistart", None, QUIET)
    monkeypatch.setattr(Subsystems, "run", propose_start)
    monkeypatch.setattr(method_starts, "_SETUP_COST", 1.0)
    result = fit_problem(problem, "multistart", {"start_methods": ("subsystems",)}, QUIET)
    assert result.details == expected.details
    call_count = len(result.candidates) - len(expected.candidates)
    assert 0 < call_count * 1e6 <= 0.5 * result.details["search_operations"]


def test_graduated_start_uses_windows_if_its_simulation_diverges():
    # x = 1 / (1 - k * t) has a pole before the last time for any k above 0.2.
    times = np.linspace(0, 5, 50)
    model = build_ode_model({"x": "k * x^2"}, {"x": 1, "k": 1})
    problem = build_ode_problem(model, {"k": 1}, ["x"], times, 1 / (1 - 0.1 * times), 0.01)
    objective = Objective(problem)
    fitter, task = (
        local_fit.Fitter(IncumbentState(), objective.start),
        Task(objective, "auto", CancellationToken(), (0,)),
    )
    assert objective.value(objective.start) == np.inf
    fit = fitter.begin_fit(task, local_fit.Start("graduated", objective.start))
    assert np.exp(fit.candidate.x) == approx([0.1], rel=0.01)
