"""Each format's own rule for steady states and for the start of time, through loading, storage and export."""

import math

import numpy as np
import pytest

import sbml_estimate as se
from ode_cases import build_ode_model
from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.sbml.writer import write_sbml

COPASI = pytest.importorskip("COPASI")
from copasi_cases import (  # noqa: E402
    TaskBuilder,
    compute_copasi_objective,
)

STIMULATED = build_ode_model(
    {"A": "k * (B + piecewise(2, t > 3, 0)) - A", "B": "0", "C": "q * A - C"},
    {"A": 0, "B": 1, "C": 0, "k": 2, "q": 3},
    events=[("t >= 5", {"B": "4"})],
)


def build_stimulated_problem():
    times = np.linspace(0, 3, 7)
    data = {"time": times, "A": np.full(7, 2.0), "C": np.full(7, 6.0)}
    return se.Problem(write_sbml(STIMULATED), data, ["k", "q"], noise=0.1, preequilibrate=True)


@pytest.mark.parametrize("version", [1, 2])
def test_export_keeps_a_later_stimulus_off_during_a_table_preequilibration(tmp_path, version):
    exported = se.load_problem(build_stimulated_problem().to_petab(tmp_path, version))
    assert exported.evaluate().chi2 == pytest.approx(0, abs=1e-8)
    assert exported.evaluate({"k": 3}).chi2 == pytest.approx(7 * (1 + 9) / 0.01, rel=1e-6)


def test_subsystems_storage_and_predictions_keep_the_stimulus_off(tmp_path):
    se.fit(build_stimulated_problem(), "subsystems", out=tmp_path, workers=1, progress=False)
    result = se.load_result(tmp_path)
    assert result.estimates == pytest.approx({"k": 2, "q": 3}, rel=1e-4)
    band = se.predict(result, ["A"], conditions={"new": {"q": 1}}, times=[0, 4, math.inf])
    assert list(band.value) == pytest.approx([2, 6 - 4 / math.e, 12], rel=1e-4)


def add_event(task, trigger, fires_at_start):
    """Add an event that raises [A] by 1. `trigger` may name `{time}` and `{A}`."""
    names = {"time": task.model.getValueReference().getCN(), "A": task.common_name("[A]")}
    names = {key: f"<{name.getString()}>" for key, name in names.items()}
    event = task.model.createEvent("dose")
    event.setTriggerExpression(trigger.format(**names))
    event.setFireAtInitialTime(fires_at_start)
    assignment = event.createAssignment()
    assignment.setTargetCN(COPASI.CRegisteredCommonName(task.model.getMetabolite("A").getCN().getString()))
    assignment.setExpression(f"{names['A']} + 1")
    task.model.compileIfNecessary()


@pytest.mark.parametrize(
    ("trigger", "fires_at_start", "initial_time", "starts_steady"),
    [
        ("{time} == 0", False, 0, False),
        ("{time} >= 0", True, 0, False),
        ("{time} > 6.5", False, 6, True),
        ("{time} >= 0", True, 6, True),
        ("{time} > 2", False, 0, True),
        ("{A} > 2", True, 0, True),
        ("{A} < 2", True, 0, True),
    ],
)
def test_events_at_the_start_match_copasi(tmp_path, trigger, fires_at_start, initial_time, starts_steady):
    task = TaskBuilder(tmp_path)
    task.model.setInitialTime(initial_time)
    add_event(task, trigger, fires_at_start)
    rows = [[initial_time + time, 1] for time in (0, 1, 3)]
    task.experiment("course", "time, fit [A]", rows).setTimeSeriesStartInSteadyState(starts_steady)
    task.item("(feed).v", 0.5)
    path = task.save()
    problem = se.load_problem(path)
    for engine in ("compiled", "roadrunner"):
        assert problem.evaluate(engine=engine).chi2 == pytest.approx(compute_copasi_objective(path), rel=1e-4)


def test_unstable_steady_state_matches_copasi_and_is_not_exported(tmp_path):
    task = TaskBuilder(tmp_path)
    task.experiment("rest", "fit [A]", [[1]], steady=True)
    task.item("(feed).v", -0.4, "-1", "1")
    task.item("(step 1).k1", -0.8, "-1", "1")
    task.item("(drain).k1", -0.3, "-0.3", "-0.3")
    problem = se.load_problem(task.save(), start={"feed.v": -0.2})
    assert problem.evaluate().chi2 == pytest.approx((1 - 0.25) ** 2, rel=1e-6)
    with pytest.raises(UnsupportedError, match=r"Newton.*rest row 1"):
        problem.to_petab(tmp_path / "petab")


def test_disagreement_with_copasi_is_refused(tmp_path):
    """Integrating backwards, COPASI finds the unstable root of x' = sin(x) at 0 and not the stable one at pi."""
    task = TaskBuilder(tmp_path)
    for name in ("feed", "step 1", "drain"):
        task.model.getReaction(name).setParameterValue("v" if name == "feed" else "k1", 0)
    value = task.model.getModelValue("offset")
    value.setStatus(COPASI.CModelEntity.Status_ODE)
    value.setExpression(f"sin(<{task.common_name('Values[offset]').getString()}>)")
    task.model.compileIfNecessary()
    method = task.document.getTask("Steady-State").getMethod()
    for name in ("Use Newton", "Use Integration", "Use Back Integration"):
        method.getParameter(name).setBoolValue(name == "Use Back Integration")
    task.experiment("rest", "fit Values[offset]", [[1]], steady=True)
    task.item("Values[gain].InitialValue", 1.5)
    with pytest.raises(UnsupportedError, match=r"experiment 'rest' is 4.586\d* here and 1 in COPASI"):
        se.load_problem(task.save())


@pytest.mark.parametrize("initial_time", [6.0, -2.0])
def test_copasi_model_starts_at_its_initial_time(tmp_path, initial_time):
    task = TaskBuilder(tmp_path)
    task.model.setInitialTime(initial_time)
    loaded, elapsed = se.load_model(task.save()), np.array([0, 1, 3.0])
    times, expected = initial_time + elapsed, 0.625 + 2.375 * np.exp(-0.8 * elapsed)
    assert list(loaded.simulate(times, select=["[A]"])["[A]"]) == pytest.approx(expected)
    assert se.Problem(loaded, {"time": times, "[A]": expected}, noise=0.1).evaluate().chi2 == pytest.approx(0, abs=1e-8)
    resting = se.Problem(loaded, {"time": times, "[A]": [0.625] * 3}, noise=0.1, preequilibrate=True)
    assert resting.evaluate().chi2 == pytest.approx(0, abs=1e-8)
