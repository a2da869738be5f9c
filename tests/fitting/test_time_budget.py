"""A time limit bounds every stage of a fit. The clock is a fake, which only the tests advance."""

import importlib
import signal
import threading
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis.identifiability import summary
from sbml_estimate.engine import status
from sbml_estimate.engine.deadline import Deadline, DeadlineError, apply_deadline, get_deadline
from sbml_estimate.engine.parallel import map_in_parallel
from sbml_estimate.engine.roadrunner import engine as roadrunner_engine
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.estimation.runtime import clock
from sbml_estimate.estimation.runtime.thread_executor import BackgroundThread
from sbml_estimate.fitting import pipeline, reference_loader
from sbml_estimate.fitting.time_budget import TimeBudget
from sbml_estimate.problem.likelihood import call_without_gil
from sbml_estimate.problem.objective import Objective
from sbml_estimate.testing import build_gene_problem


@pytest.fixture
def fake_time(monkeypatch):
    state = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: state.seconds))
    return state


def run_fit(method="multistart", **arguments):
    problem = se.Problem.from_core(build_gene_problem())
    return se.fit(
        problem,
        method,
        {"starts": 2} if method == "multistart" else None,
        workers=1,
        time_limit=20,
        progress=False,
        **arguments,
    )


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_expired_deadline_interrupts_evaluations_only_within_its_context(engine):
    objective = Objective(build_gene_problem(), engine)
    expected = objective.value(objective.start)
    with apply_deadline(Deadline(lambda: 0.0)):
        assert objective.value(objective.start) == np.inf
        assert objective.get_native_state().status == status.DEADLINE_EXPIRED
        with pytest.raises(DeadlineError):
            objective.predict(objective.start)
    assert objective.value(objective.start) == expected


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_interrupted_sensitivities_are_not_finite(engine):
    objective = Objective(build_gene_problem(), engine)
    assert np.isfinite(objective.linearize(objective.start).value)
    objective._evaluate(objective.get_native_state(), objective.start, 1e-8, differentiable=True)
    with apply_deadline(Deadline(lambda: 0.0)):
        evaluation = objective.get_native_state().evaluation
        assert call_without_gil(evaluation.tangents, evaluation.engine) == status.DEADLINE_EXPIRED
    assert np.isnan(evaluation.jacobian).any()


def test_worker_threads_inherit_the_deadline():
    deadline = Deadline(lambda: 1.0)
    with apply_deadline(deadline), closing(BackgroundThread()) as executor:
        assert executor.submit(get_deadline).result() is deadline


@pytest.mark.parametrize(
    ("evaluation_seconds", "reference_seconds", "expected_range", "has_scoring_time"),
    [
        (0.0, 0.0, (100, 100), True),
        (1.0, 2.0, (85, 92), True),
        (1.0, 50.0, (92, 96), False),
        (9.0, 90.0, (80, 85), False),
    ],
)
def test_time_is_reserved_only_for_affordable_checks(
    fake_time, monkeypatch, evaluation_seconds, reference_seconds, expected_range, has_scoring_time
):
    objective = Objective(build_gene_problem())
    monkeypatch.setattr(objective, "value", lambda _: setattr(fake_time, "seconds", evaluation_seconds))
    reference = SimpleNamespace(load_seconds=0.0, simulation_seconds=reference_seconds, set_step_count=lambda _: None)
    with closing(TimeBudget(100, has_report=True)) as budget:
        budget.reserve_finalization(objective, reference)
        stages = ("search", "refinement", "scoring", "identifiability", "report")
        end_times = [budget.search_end, *map(budget.get_end_time, stages), 1.1 * 100 + 2]
    assert expected_range[0] <= budget.search_end <= expected_range[1]
    assert budget.has_scoring_time == has_scoring_time
    assert (np.diff(end_times) >= 0).all()


def test_model_loaded_during_the_search_serves_the_score_and_the_report(monkeypatch, tmp_path):
    threads, load_model = [], roadrunner_engine.RoadRunnerEngine.load_model

    def record_load(*arguments):
        threads.append(threading.current_thread().name)
        return load_model(*arguments)

    monkeypatch.setattr(roadrunner_engine.RoadRunnerEngine, "load_model", record_load)
    monkeypatch.setattr(reference_loader, "_MIN_PRELOAD_SECONDS", 0)
    roadrunner_engine._idle_models.clear()
    result = run_fit(out=tmp_path / "result")
    assert threads == ["sbml-estimate-reference"]
    assert result.score_engine == "roadrunner"
    assert result.nll == pytest.approx(result.core.candidates[0].value, abs=1e-4)


def test_omitted_stages_are_named_in_the_result_and_the_report(fake_time, monkeypatch, tmp_path):
    expected, finalize_fit = run_fit(), pipeline._finalize_fit

    def finalize_late(*arguments, **keywords):
        fake_time.seconds = 30.0
        return finalize_fit(*arguments, **keywords)

    monkeypatch.setattr(pipeline, "_finalize_fit", finalize_late)
    result = run_fit(out=tmp_path / "result")
    assert (expected.score_engine, result.score_engine) == ("roadrunner", "compiled")
    assert result.nll == pytest.approx(expected.nll, abs=1e-3)
    assert all(verdict.startswith("not assessed") for verdict in result.verdicts.values())
    report = (tmp_path / "result" / "report.html").read_text("utf-8")
    for text in ("libRoadRunner needs more time", "verdicts were not computed", "Some plots may be missing"):
        assert text in report


@pytest.mark.parametrize("method", ["multistart", "auto"])
def test_interrupted_estimator_leaves_its_best_offer(fake_time, monkeypatch, method):
    def run_past_deadline(_, run):
        run.offer(Candidate(run.objective.start, run.objective.value(run.objective.start), "offered"))
        fake_time.seconds = 30.0
        Objective(run.problem)
        raise AssertionError("The deadline has expired.")

    monkeypatch.setattr(type(pipeline.load_estimator("multistart", None)), "run", run_past_deadline)
    result = run_fit(method)
    assert (result.ending, result.core.candidates[0].status) == ("time limit", "offered")


def test_ctrl_c_during_the_assessment_interrupts_parallel_loops_and_keeps_the_fit(monkeypatch):
    def wait_for_deadline(index):
        if index == 0:
            signal.raise_signal(signal.SIGINT)
        timeout = time.monotonic() + 30
        while not get_deadline().flag[0] and time.monotonic() < timeout:
            time.sleep(0.01)
        get_deadline().require_seconds()

    problem = se.Problem.from_core(build_gene_problem())
    fit = partial(se.fit, problem, "multistart", {"starts": 2}, workers=2, progress=False)
    expected = fit()
    monkeypatch.setattr(summary, "compute_information", lambda *_: map_in_parallel(wait_for_deadline, [0, 1]))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = fit()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (result.ending, result.estimates, result.nll) == ("interrupted", expected.estimates, expected.nll)
    assert all(verdict.startswith("not assessed") for verdict in result.verdicts.values())
    assert "Ctrl-C" in result.summary.notes[0]


@pytest.mark.parametrize(("time_limit", "expected"), [(None, ["search"]), (5, ["search"]), (20, ["preload", "search"])])
def test_renderer_is_loaded_before_the_search_if_the_limit_covers_the_call(monkeypatch, tmp_path, time_limit, expected):
    def record_search(*_):
        calls.append("search")
        raise InterruptedError

    calls, fit_module = [], importlib.import_module("sbml_estimate.api.fit")
    monkeypatch.setattr(fit_module, "preload_renderer", lambda: calls.append("preload"))
    monkeypatch.setattr(fit_module, "fit_problem", record_search)
    with pytest.raises(InterruptedError):
        se.fit(se.Problem.from_core(build_gene_problem()), workers=1, time_limit=time_limit, out=tmp_path / "result")
    assert calls == expected


def test_profiles_that_reach_the_deadline_leave_the_linear_verdicts(fake_time, monkeypatch):
    def assess_until_deadline(*arguments):
        iteration_counts.append(arguments[6])
        if arguments[6]:
            fake_time.seconds += get_deadline().get_remaining_seconds() + 1e-6
        return assess(*arguments)

    expected, assess, iteration_counts = run_fit(), summary.assess_identifiability, []
    monkeypatch.setattr(summary, "assess_identifiability", assess_until_deadline)
    result = run_fit()
    assert iteration_counts[0] > 0 and iteration_counts[1:] == [0]
    assert result.standard_errors == expected.standard_errors
    assert "linear approximation" in result.summary.notes[0] and not expected.summary.notes


def test_comparison_of_optima_that_reaches_the_deadline_is_discarded(fake_time, monkeypatch):
    def compare_until_deadline(objective, x, candidates, **arguments):
        optima = find_optima(objective, x, candidates, **arguments)
        if not candidates:
            return optima
        fake_time.seconds += get_deadline().get_remaining_seconds() + 1e-6
        return [*optima, Candidate(x + 1, optima[0].value)]

    expected, find_optima = run_fit(), summary.find_distinct_optima
    monkeypatch.setattr(summary, "find_distinct_optima", compare_until_deadline)
    result = run_fit()
    assert (len(result.optima), result.standard_errors) == (1, expected.standard_errors)
    assert "distinct optima" in result.summary.notes[1]
