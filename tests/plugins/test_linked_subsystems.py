"""The subsystems estimator on a network whose subsystems share all their parameters."""

import pickle

import numpy as np
import pytest
from pytest import approx

import sbml_estimate as se
from network_cases import build_network, build_uninformed_problem, fit_by_subsystems, simulate_measurements
from sbml_estimate.estimation.local import descend
from sbml_estimate.problem.decomposition.split import decompose_problem
from sbml_estimate_subsystems import stages
from sbml_estimate_subsystems.simultaneous_fit import StageObjectives, is_linked
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

TRUTH = {f"f{i}": rate for i, rate in enumerate([0.8, 30, 0.6, 0.9, 20, 0.5, 0.7])}
TRUTH |= {f"r{i}": rate for i, rate in enumerate([0.1, 20, 0.2, 0.1, 25, 0.1, 0.3])}


def build_pathway(**laws):
    """X0 <-> X1 <-> ... <-> X7, in which steps 1 and 4 are fast."""
    steps = {
        f"step{i}": (f"X{i} -> X{i + 1}", laws.get(f"step{i}", f"f{i} * X{i} - r{i} * X{i + 1}")) for i in range(7)
    }
    return build_network(steps, {f"X{i}": 3.0 * (i == 0) for i in range(8)}, TRUTH)


def build_problem(fitted_model=None, true_model=None):
    data = simulate_measurements(true_model or build_pathway(), times=np.linspace(0, 15, 31))
    return build_uninformed_problem(fitted_model or build_pathway(), data, TRUTH, noise=0.02)


def fit_from_truth(problem):
    objective = problem.objective()
    x = objective.transform.to_search(np.array([TRUTH[id_] for id_ in objective.transform.ids]))
    return descend(objective, x).value


def test_fast_reversible_steps_are_solved_without_global_search_or_blame():
    result = fit_by_subsystems(problem := build_problem(), global_search=False, input_draws=4)
    assert result.objective == approx(fit_from_truth(problem), abs=0.01)
    assert result.details["suspects"] == result.details["conflicts"] == []
    assert len(result.details["subsystems"]) == 8
    assert result.details["combined"]["f0"]["low"] < TRUTH["f0"] < result.details["combined"]["f0"]["high"]


def test_start_values_that_cannot_be_simulated_do_not_end_the_fit():
    problem = build_problem(build_pathway(step0="f0 * X0 - r0 * X1 + 1e-9 * sqrt(0.9 - r0)"))
    assert problem.objective().value(problem.objective().start) == np.inf
    result = fit_by_subsystems(problem, global_search=False, input_draws=4)
    assert result.objective == approx(fit_from_truth(problem), abs=0.01)


def test_start_points_are_close_to_the_optimum():
    result = fit_by_subsystems(problem := build_problem(), starts_only=True)
    assert result.objective < fit_from_truth(problem) + 5
    assert result.details["operation_count"] > 0
    assert "subsystems" not in result.details


def test_a_wrong_law_is_named_only_after_the_search_has_converged(monkeypatch):
    problem = build_problem(true_model=build_pathway(step2="f2 * X2 / (0.1 + X2) - r2 * X3"))
    result = fit_by_subsystems(problem, global_search=False, input_draws=4)
    assert result.details["suspects"][0] in ("X2", "X3")
    assert any("rate law" in note and "step2" in note for note in result.notes)

    finish_search = stages._finish_search

    def cancel_and_finish(options, run, *arguments):
        run.stop.set()
        return finish_search(options, run, *arguments)

    monkeypatch.setattr(stages, "_finish_search", cancel_and_finish)
    result = fit_by_subsystems(problem, starts=1, input_draws=4)
    assert result.details["suspects"] == result.details["conflicts"] == []
    assert any("has not converged" in note for note in result.notes)


def test_the_stage_objectives_can_be_sent_to_a_cluster():
    problem = build_problem()
    factory = SubproblemFactory(decompose_problem(problem.core), interpolates=False)
    assert is_linked(factory)
    objectives, x = StageObjectives(factory, "compiled"), problem.objective().start
    copy = pickle.loads(pickle.dumps(objectives))
    assert copy.get_objective("decoupled").value(x) == objectives.get_objective("decoupled").value(x)


@pytest.mark.parametrize("options", [{"starts_only": True}, {"global_search": False}])
def test_a_model_that_does_not_split_is_refused_without_global_search(options):
    problem = build_uninformed_problem(build_pathway(), simulate_measurements(build_pathway(), ["X3"]), TRUTH)
    with pytest.raises(se.InputError, match=r"does not split.*multistart"):
        fit_by_subsystems(problem, **options)
