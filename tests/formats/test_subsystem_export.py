"""Exported subsystems, run by libRoadRunner and COPASI without any of this package."""

import subprocess
import sys

import libsbml
import numpy as np
import pytest
import roadrunner
from pytest import approx

import sbml_estimate as se
from network_cases import (
    CHAIN,
    DOSING,
    TIMES,
    build_chain,
    build_dosing_model,
    build_network,
    build_uninformed_problem,
    fit_by_subsystems,
    simulate_measurements,
)

COPASI_SCRIPT = """
import sys, COPASI
model = COPASI.CRootContainer.addDatamodel()
assert model.importSBML(sys.argv[1])
task = model.getTask("Time-Course")
task.getProblem().setDuration(10)
task.getProblem().setStepNumber(20)
assert task.process(True)
series = task.getTimeSeries()
column = [series.getTitle(k) for k in range(series.getNumVariables())].index(sys.argv[2])
print(*(series.getConcentrationData(row, column) for row in range(series.getRecordedSteps())))
"""


def simulate_sbml(text, name, times=TIMES):
    document = libsbml.readSBMLFromString(text)
    document.checkConsistency()
    assert document.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0, document.getErrorLog().toString()
    return roadrunner.RoadRunner(text).simulate(times=list(times), selections=[f"[{name}]"])[:, 0]


def test_each_subsystem_gives_its_data_in_each_experiment():
    data = simulate_measurements(build_chain(), sd=0, starts=[{"A_0": 2.0}, {"A_0": 0.5}])
    files = se.graph(build_uninformed_problem(build_chain(), data, CHAIN)).to_sbml(CHAIN)
    assert len(files) == 8
    for subsystem_number, name in enumerate("ABCD", 1):
        for experiment_number, (experiment, rows) in enumerate(data.groupby("experiment"), 1):
            text = files[f"{subsystem_number}_{name}_in_{experiment_number}_{experiment}.xml"]
            assert simulate_sbml(text, name) == approx(rows[name].to_numpy(), abs=2e-3)


def test_events_and_inputs_that_jump_are_exported():
    times = np.linspace(0, 12, 49)
    data = simulate_measurements(build_dosing_model(), build_dosing_model().species, times, sd=0)
    files = se.graph(build_uninformed_problem(build_dosing_model(), data, DOSING)).to_sbml(DOSING)
    for name, text in zip(build_dosing_model().species, files.values(), strict=True):
        is_continuous = times != 5
        assert simulate_sbml(text, name, times)[is_continuous] == approx(data[name].to_numpy()[is_continuous], abs=0.03)


def test_an_export_starts_after_the_preequilibration():
    values = {"u": 2.0, "a": 0.8, "b": 0.5}
    laws = {"in": ("-> A", "u"), "on": ("A -> B", "a * A"), "out": ("B ->", "b * B")}
    data = simulate_measurements(build_network(laws, {"A": 1 / 0.8, "B": 1 / 0.5}, values), sd=0).assign(u=2.0)
    problem = build_uninformed_problem(
        build_network(laws, {"A": 0, "B": 0}, values), data, ["a", "b"], preequilibrate={"u": 1}
    )
    files = se.graph(problem).to_sbml({"a": 0.8, "b": 0.5})
    for name, text in zip("AB", files.values(), strict=True):
        assert simulate_sbml(text, name) == approx(data[name].to_numpy(), abs=2e-3)


def test_a_results_subsystems_hold_its_estimates():
    result = fit_by_subsystems(build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN))
    runner = roadrunner.RoadRunner(se.graph(result).to_sbml()["3_C.xml"])
    assert (runner["k2"], runner["k3"]) == approx((result.estimates["k2"], result.estimates["k3"]))


def test_a_value_for_an_unknown_parameter_is_refused():
    with pytest.raises(se.InputError, match="'k9' is not an estimated parameter"):
        se.graph(build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN)).to_sbml(
            {"k9": 1}
        )


def test_copasi_runs_a_subsystem(tmp_path):
    pytest.importorskip("COPASI")
    data = simulate_measurements(build_chain(), sd=0)
    (path := tmp_path / "C.xml").write_text(
        se.graph(build_uninformed_problem(build_chain(), data, CHAIN)).to_sbml(CHAIN)["3_C.xml"]
    )
    process = subprocess.run(
        [sys.executable, "-c", COPASI_SCRIPT, path, "C"], capture_output=True, text=True, check=True
    )
    assert np.array(process.stdout.split(), float) == approx(data["C"].to_numpy(), abs=2e-3)
