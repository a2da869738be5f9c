import math
import re
import shutil

import numpy as np
import pytest

COPASI = pytest.importorskip("COPASI")

import sbml_estimate as se  # noqa: E402
from copasi_cases import (  # noqa: E402
    TaskBuilder,
    compute_copasi_objective,
)
from sbml_estimate import limits  # noqa: E402
from sbml_estimate.errors import InputError, UnsupportedError  # noqa: E402
from sbml_estimate.estimation.local import descend  # noqa: E402
from sbml_estimate.formats.copasi.task import CopasiTask, export_fitted_task, read_copasi_model  # noqa: E402
from sbml_estimate.formats.output_files import write_directory  # noqa: E402
from sbml_estimate.model import names  # noqa: E402
from sbml_estimate.model.formula import compute_initial_values, evaluate_formula  # noqa: E402
from sbml_estimate.problem.objective import Objective  # noqa: E402

COURSE = [(1, 2.5, 30), (4, 0.9, None), (2, 1.1, 55), (2, 1.4, 0), (8, 0.1, 20)]


@pytest.fixture
def task(tmp_path):
    task = TaskBuilder(tmp_path)
    task.first = task.experiment("first", "time, fit [A], fit Values[signal]", COURSE)
    task.item("(step 1).k1", 0.6)
    return task


def read_task(path):
    return CopasiTask(path).build_problem()


def get_checked_problem(task):
    """The problem, after checking that its chi2 is COPASI's objective."""
    path = task.save()
    problem = read_task(path)
    assert Objective(problem, "roadrunner").score(None).chi2 == pytest.approx(compute_copasi_objective(path), rel=1e-4)
    return problem


@pytest.mark.parametrize("normalized", [True, False])
def test_every_weight_method(task, normalized):
    for method in ("MEAN", "MEAN_SQUARE", "SD", "VALUE_SCALING"):
        rows = [(time, a, b or None) for time, a, b in COURSE]
        experiment = task.experiment(method, "time, fit [A], fit [B-P]", rows)
        experiment.setWeightMethod(getattr(COPASI.CExperiment, method))
        experiment.setNormalizeWeightsPerExperiment(normalized)
    task.first.getObjectMap().setScale(1, 2.0)
    task.first.getObjectMap().setScale(2, 0.0)
    problem = get_checked_problem(task)
    assert problem.relative_noise
    assert len(problem.measurements) == 5 + 4 * 8


def test_items_for_some_experiments_and_independent_columns(task):
    task.experiment("second", "time, set [A]_0, set Values[gain].InitialValue, fit Values[signal]", [(1, 9, 4, 2)] * 2)
    task.experiment("third", "time, set (feed).v, fit Values[signal], fit [A]", [(1, 5, 2, 1), (3, None, 4, 1)])
    task.item("[A]_0", 5)
    task.item("Values[offset].InitialValue", -1, "-2", "2")
    task.item("Values[offset].InitialValue", 1.5, "-2", "2", ["second"])
    task.item("Values[gain].InitialValue", 7, experiments=["first", "second"])
    problem = get_checked_problem(task)
    assert [(p.id, p.scale, p.role) for p in problem.parameters] == [
        ("step 1.k1", "log", "model"),
        ("[A]_0", "log", "model"),
        ("offset", "lin", "observation"),
        ("offset@second", "lin", "observation"),
        ("gain@first,second", "log", "observation"),
    ]
    assert [p.target for p in problem.parameters[1:]] == ["A", "offset", None, None]


def test_what_a_column_can_measure(tmp_path):
    task = TaskBuilder(tmp_path)
    displays = ["(step 1).Flux", "B-P.Rate", "Values[ratio]", "Compartments[cell].Volume"]
    displays += ["A.ParticleNumber", "(step 1).ParticleFlux", "A.ParticleNumberRate"]
    rows = [(time, *(time * 1e24 if "Particle" in name else time for name in displays)) for time in (1, 3)]
    task.experiment("only", ", fit ".join(["time", *displays]), rows)
    task.item("(drain).k1", 0.7)
    assert get_checked_problem(task).parameters[0].id == "drain.k1"


def test_a_new_volume_keeps_amounts_as_in_copasi(task):
    volume, columns = "Compartments[cell].InitialVolume", "fit (step 1).Flux, fit [B-P]"
    task.experiment("item", f"time, {columns}", [(1, 2, 1), (2, 1, 1)])
    task.experiment("column", f"time, set {volume}, {columns}", [(1, 0.5, 2, 1), (2, None, 1, 1)])
    task.experiment("both", f"time, set {volume}, set [A]_0, {columns}", [(1, 0.5, 4, 2, 1)])
    task.item(volume, 5)
    task.item("[A]_0", 7, experiments=["item", "column"])
    task.item("B-P.InitialParticleNumber", 9e23, "1", "1e30", ["item", "both"])
    get_checked_problem(task)


def test_the_copy_keeps_amounts_in_a_fitted_volume(task, tmp_path):
    task.experiment("second", "time, set [A]_0, fit [B-P]", [(1, 9, 2), (2, 9, 1)])
    task.item("Compartments[cell].InitialVolume", 2)
    problem, estimates = get_checked_problem(task), {"step 1.k1": 0.7, "cell": 5}
    write_directory(tmp_path, export_fitted_task(tmp_path / "task.cps", problem, estimates, "fitted.cps"))
    expected = Objective(problem, "roadrunner").score(estimates).chi2
    assert compute_copasi_objective(tmp_path / "fitted.cps") == pytest.approx(expected, rel=1e-4)


def test_a_column_that_copasi_passes_over_is_reported(task):
    task.experiment("second", "time, set [A], fit [B-P]", [(1, 20, 3)])
    assert "the column [A] has no effect" in " ".join(get_checked_problem(task).notes)


def test_each_row_of_steady_state_data_is_an_experiment(task):
    task.experiment("steady", "set (feed).v, fit [A], fit [B-P]", [(1, 2, 3), (2, None, None), (4, 5, 30)], steady=True)
    problem = get_checked_problem(task)
    assert [e.id for e in problem.experiments if "steady" in e.id] == ["steady row 1", "steady row 3"]


def test_a_time_course_that_starts_in_a_steady_state(task):
    task.experiment("second", "time, set (feed).v, fit [A]", [(0, 8, 1), (1, 8, 1)]).setTimeSeriesStartInSteadyState(
        True
    )
    get_checked_problem(task)


def test_the_time_course_task_can_ask_for_a_steady_start(task):
    task.document.getTask("Time-Course").getProblem().setStartInSteadyState(True)
    get_checked_problem(task)


def test_a_model_that_starts_late(task):
    task.assign("ratio", "<{}>", "Time")
    task.model.compileIfNecessary()
    task.model.setInitialTime(0.5)
    task.experiment("clock", "time, fit Values[ratio]", [(1, 0), (2, 0)])
    assert get_checked_problem(task).experiments[0].periods[0].start == 0.5


def test_bounds(task):
    task.item("(feed).v", 2, "12345", "Values[gain].InitialValue")
    task.item("(drain).k1", 0.4, "-inf", "inf")
    task.item("Values[offset].InitialValue", 0.4, "-inf", "inf")
    path = task.save()
    path.write_text(path.read_text().replace('value="12345"', 'value="-50%"'))
    _, feed, drain, offset = read_task(path).parameters
    assert (feed.lower, feed.value, feed.upper) == (1, 1.5, 1.5)
    assert (drain.scale, drain.assumed, offset.scale, offset.assumed) == ("log", (True, True), "lin", (True, True))
    assert 0 < drain.lower < drain.upper < math.inf
    assert -math.inf < offset.lower < 0


def test_validation_data_stay_out_of_the_fit(task):
    task.experiment("held out", "time, fit [A]", [(1, 50), (2, 60)], validation=True)
    assert (
        "validation experiments take no part in the fit, and are not scored: held out."
        in get_checked_problem(task).notes[-1]
    )


def test_the_fitted_copy_stands_alone_and_leaves_the_source_as_it_was(task, tmp_path):
    task.item("[A]_0", 5)
    task.item("(drain).k1", 0.1)
    task.item("Values[offset].InitialValue", 1, experiments=["first"])
    task.experiment("second", "time, fit Values[signal]", [(1, 2), (2, 4)])
    task.problem.setRandomizeStartValues(True)
    source = task.save()
    before, problem = source.read_bytes(), read_task(source)
    estimates = {"step 1.k1": 1 / 3, "[A]_0": 2.25, "drain.k1": 0.125, "offset@first": 4.0}
    write_directory(tmp_path / "out", export_fitted_task(source, problem, estimates, "fitted.cps"))
    assert source.read_bytes() == before
    copy = shutil.move(tmp_path / "out", tmp_path / "moved") / "fitted.cps"
    for original in tmp_path.glob("*.txt"):
        original.unlink()
    assert compute_copasi_objective(copy) == pytest.approx(
        Objective(problem, "roadrunner").score(estimates).chi2, rel=1e-4
    )
    model = read_copasi_model(copy)
    values = compute_initial_values(model)
    written = [
        evaluate_formula(names.resolve_name(model, name, ""), values) for name in ("[A]", "(drain).k1", "offset")
    ]
    assert written == pytest.approx([2.25, 0.125, 0.2])


def test_constraints_hold_at_the_data_rows_of_their_experiments(task):
    task.experiment("second", "time, set [A]_0, fit [A]", [(1, 30, 15), (2, 30, 9)])
    task.add_constraint("[A]", upper="1.5", experiments=["first"])
    task.add_constraint("Values[ratio].InitialValue", "2", "4")
    task.item("(drain).k1", 0.3)
    objective = Objective(read_task(task.save()))
    fit = descend(objective, objective.start)
    rate, drain = np.exp(fit.x)
    # [A] starts at 3, which is no violation, since the first row is at time 1.
    assert 0.5 / rate + (3 - 0.5 / rate) * np.exp(-rate) == pytest.approx(1.5, rel=1e-5)
    assert 0.2 <= drain <= 0.4
    assert objective.score({"drain.k1": 0.5}).violated_constraints == ("[A] <= 1.5", "Values[ratio].InitialValue <= 4")


def test_bound_that_is_another_fit_item(task):
    task.item("Values[gain].InitialValue", 1, "0.1", "50")
    task.item("(feed).v", 4, upper="Values[gain].InitialValue")
    problem = get_checked_problem(task)
    assert (problem.parameters[2].value, problem.parameters[2].upper) == (1, 50)
    assert Objective(problem).score({"feed.v": 2}).violated_constraints == ("feed.v <= gain",)
    assert not Objective(problem).score({"feed.v": 2, "gain": 3}).violated_constraints


def set_stochastic_method(task):
    task.document.getTask("Time-Course").setMethodType(COPASI.CTaskEnum.Method_stochastic)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_stochastic_method, "stochastic simulation"),
        (lambda task: task.experiment("x", "time, fit [A]_0", [(1, 2)]), r"data for \[A\]_0"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(task, change, message):
    change(task)
    with pytest.raises(UnsupportedError, match=message):
        read_task(task.save())


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("task.cps", "first.txt", "absent.txt", "experiment 'first': its data file .*absent.txt is missing"),
        ("task.cps", "</ListOfReactions>", "", "COPASI cannot read it"),
        ("task.cps", "COPASI", "sbml", "is not a COPASI file"),
        ("task.cps", 'value="1e-3"', 'value="1e9"', "k1 has the bounds 1e[+]09 and 1000"),
        ("task.cps", r'(Last Row" type="unsignedInteger" value=")6', r"\g<1>4000000000", "past the limit"),
        ("task.cps", r'(Last Row" type="unsignedInteger" value=")6', r"\g<1>60", "COPASI cannot set up its task"),
        ("task.cps", r"(ObjectCN.*)step 1", r"\1gone", "a fit item is .*gone.*not in the model"),
        ("first.txt", "\n8", "\n-8", "first.txt, experiment 'first': the time -8"),
        ("first.txt", "\n8", "\nlate", "COPASI cannot set up its task.*first"),
    ],
)
def test_damaged_files_get_a_message(task, tmp_path, file, old, new, message):
    path = task.save()
    (tmp_path / file).write_text(re.sub(old, new, (tmp_path / file).read_text()))
    with pytest.raises(InputError, match=message):
        read_task(path)


def test_copasi_is_stopped_at_its_time_limit(task, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COPASI_SECONDS", 0)
    with pytest.raises(InputError, match="timed out on"):
        read_task(task.save())


def test_a_file_with_no_task_still_gives_its_model(tmp_path):
    path = TaskBuilder(tmp_path).save()
    assert len(read_copasi_model(path).states) == 2
    with pytest.raises(InputError, match="lacks experiments or fit items"):
        read_task(path)


def test_a_start_value_outside_its_bounds_may_equal_the_model_value(task):
    task.item("(drain).k1", 0.3, "1", "5")
    assert read_task(task.save()).parameters[1].value == 1


def test_the_fitted_copy_has_bounds_that_hold_its_values(task, tmp_path):
    task.item("(drain).k1", 0.4, "0.1", "inf")
    task.item("(feed).v", 0.4, "0", "1")
    source = task.save()
    problem = se.load_problem(source, {"step 1.k1": (1, 1e5), "feed.v": None}, fix={"drain.k1": 0}).core
    assert [note.split(": ")[1] for note in problem.notes if "Assumed" in note] == ["feed.v in [0.0004, 1]."]
    estimates = {"step 1.k1": 2000.0, "feed.v": 0.5}
    write_directory(tmp_path / "out", export_fitted_task(source, problem, estimates, "fitted.cps"))
    copy = read_task(tmp_path / "out" / "fitted.cps")
    assert [parameter.value for parameter in copy.parameters] == [2000, 0, 0.5]
    assert copy.parameters[0].upper == 1e5
