"""The search for costly problems, on a small one for which its size limits are lifted."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from ode_cases import build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.local import solve_nuisance
from sbml_estimate.estimation.protocol import Task
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting.pipeline import fit_problem
from sbml_estimate.plugin_api.problem import Objective, compress_predictions
from sbml_estimate_multistart import search, successive_halving
from sbml_estimate_multistart.rung_fit import RUNGS, RungFitter, create_start

TIMES = np.array([0.5, 1.0, 2.0, 4.0])
CURVES = np.column_stack([1 - np.exp(-0.7 * TIMES), 50 * (1 - np.exp(-0.3 * TIMES))])
QUIET = RunSettings(seed=0, progress=False)


def build_two_pathways(a=1.0, b=1.0):
    """Return two saturating responses, whose true values are a = 0.7, b = 0.3 and total = 0.02."""
    model = build_ode_model({"x": "a * (1 - x)", "y": "b * (1 - y)"}, {"x": 0, "y": 0, "a": 1, "b": 1})
    return build_ode_problem(model, {"a": a, "b": b, "total": 1.0}, ["x", "y / total"], TIMES, CURVES, 0.01)


@pytest.fixture
def halving_calls(monkeypatch):
    """Make every problem count as costly, and return the list of the searches that ran."""
    calls, find_optimum = [], successive_halving.SuccessiveHalving.find_optimum
    monkeypatch.setattr(successive_halving, "_MIN_STATE_COUNT", 0)
    monkeypatch.setattr(successive_halving, "_MIN_ITERATION_COST", 1.0)
    monkeypatch.setattr(
        successive_halving.SuccessiveHalving,
        "find_optimum",
        lambda halving, budget: calls.append(halving) or find_optimum(halving, budget),
    )
    return calls


@pytest.mark.parametrize("use_start_values", [False, True])
def test_the_search_finds_the_true_values_on_any_number_of_workers(use_start_values, halving_calls):
    problem, options = build_two_pathways(30.0, 0.01), {"use_start_values": use_start_values}
    first, second = (fit_problem(problem, "multistart", options, replace(QUIET, workers=n)) for n in (1, 2))
    assert len(halving_calls) == 2
    assert first.estimates == approx({"a": 0.7, "b": 0.3, "total": 0.02}, rel=1e-3)
    assert first.details["settled"]
    assert [c.value for c in first.candidates] == [c.value for c in second.candidates]


@pytest.mark.parametrize(("adequacy", "is_extended"), [("inadequate", True), ("undecided", False)])
def test_only_an_inadequate_fit_extends_the_budget(adequacy, is_extended, halving_calls, monkeypatch):
    monkeypatch.setattr(search, "OPERATIONS_PER_SECOND", 1.0)
    monkeypatch.setattr(successive_halving, "assess_adequacy", lambda *_: adequacy)
    monkeypatch.setattr(successive_halving.SuccessiveHalving, "_has_converged", lambda _: False)
    details = fit_problem(build_two_pathways(), "multistart", None, QUIET).details
    assert (details["search_operations"] > 100 * halving_calls[0]._task_cost) == is_extended


def test_a_checkpoint_replays_the_search_without_running_a_task(halving_calls, tmp_path, monkeypatch):
    problem, checkpoint = build_two_pathways(), tmp_path / "checkpoint"
    expected = fit_problem(problem, "multistart", None, QUIET, checkpoint)
    monkeypatch.setattr(RungFitter, "run_job", lambda *_: pytest.fail("a stored task was run again"))
    actual = fit_problem(problem, "multistart", None, QUIET, checkpoint)
    assert [c.value for c in actual.candidates] == [c.value for c in expected.candidates]


@pytest.mark.parametrize("options", [{"starts": 3}, {"hops": False}])
def test_options_that_fix_the_starts_keep_the_plain_search(options, halving_calls):
    fit_problem(build_two_pathways(), "multistart", options, QUIET)
    assert not halving_calls


def test_a_hop_leaves_a_plateau_on_which_a_descent_stays():
    objective, fitter = Objective(build_two_pathways()), RungFitter((-np.inf,) * len(RUNGS), 10_000)

    def compute_chi2(strategy, seed):
        job = create_start(strategy, np.log([0.7, 900.0, 0.05]), 0, 1e8)
        return fitter.run_job(Task(objective, "auto", CancellationToken(), (seed,)), job).chi2

    assert compute_chi2("graduated", 0) > 100
    assert np.median([compute_chi2("resample", seed) for seed in range(5)]) < 1


def test_the_logarithmic_surrogate_has_its_closed_form_and_an_exact_gradient():
    objective, x = Objective(build_two_pathways()), np.log([1e-3, 1e-3, 1e3])
    predictions = -np.expm1(-1e-3 * TIMES[:, None]) * [1, 1e-3]
    residuals = np.log(predictions / CURVES) / np.hypot(0.01 / CURVES, 0.1)
    with compress_predictions(objective, 0.1, is_logarithmic=True):
        gradient = objective.gradient(x, 1e-10)[1]
        assert objective.get_native_state().chi2 == approx(np.sum(residuals**2), rel=1e-6)
        assert gradient == approx(compute_finite_differences(lambda y: objective.value(y, 1e-10), x, 1e-4), rel=1e-4)


@pytest.mark.parametrize("total", [1e-3, 1e3])
def test_scales_are_solved_on_the_logarithmic_surrogate(total):
    objective = Objective(build_two_pathways())
    with compress_predictions(objective, 0.1, is_logarithmic=True):
        assert np.exp(solve_nuisance(objective, np.log([0.7, 0.3, total])).x) == approx([0.7, 0.3, 0.02], rel=1e-5)
