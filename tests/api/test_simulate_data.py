"""`simulate_data`, and fits of its data under each noise model."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import sbml_estimate as se
from petab_cases import build_turnover_sbml
from sbml_estimate.analysis.identifiability.quantile_residuals import compute_quantile_residuals
from sbml_estimate.cli import main
from sbml_estimate.problem import noise_models
from table_models import build_chain_model

MODEL = se.load_model(build_turnover_sbml())
TIMES = np.linspace(0, 8, 400)
LEVELS = {
    "normal": {"sd_A": 4.0},
    "log-normal": {"sd_A": 0.4},
    "laplace": {"sd_A": 4.0},
    "student-t": {"sd_A": 4.0},
    "poisson": {},
    "negative-binomial": {"dispersion_A": 0.3},
}


def simulate_censored_decay(kind):
    design = {"time": TIMES, "A": [">45", *[1] * (len(TIMES) - 2), "<4"]}
    truth = {"k": 0.5, "A_0": 60.0, **LEVELS[kind]}
    problem = se.Problem(MODEL, design, {"k": (0.01, 10), "A_0": (1, 1000)}, noise=kind)
    return se.simulate_data(problem, truth, seed=1), truth


@pytest.mark.parametrize("kind", LEVELS)
def test_quantile_residuals_are_normal_and_the_fit_recovers_the_truth(kind):
    problem, truth = simulate_censored_decay(kind)
    assert dict(problem.measurements.groupby("censored")["value"].max()) == {
        "above": 45,
        "below": 4,
        "": approx(43, 0.1),
    }
    objective = problem.objective()
    prediction = objective.predict(objective.transform.to_search(np.array(list(truth.values()))))
    assert stats.kstest(compute_quantile_residuals(problem.core, prediction), "norm").pvalue > 0.001
    result = se.fit(problem, "multistart", {"starts": 4}, workers=1, progress=False)
    assert result.nll <= problem.evaluate(truth).nll
    assert not result.core.summary.doubts
    for name, value in truth.items():
        assert result.estimates[name] == approx(value, abs=4 * result.core.summary.parameters[name].standard_error)


def test_censoring_is_saved_plotted_and_advised_on(tmp_path):
    problem, _ = simulate_censored_decay("log-normal")
    se.fit(problem, "multistart", {"starts": 2}, out=tmp_path / "run", workers=1, progress=False)
    result = se.load_result(tmp_path / "run")
    assert result.problem.measurements.equals(problem.measurements)
    assert (tmp_path / "run" / "predictions.csv").read_text().count(",below") == sum(
        problem.core.measurements.censoring < 0
    )
    assert se.plot_residuals(result).axes[0].get_ylabel() == "quantile residual"
    assert se.advise(result, times=[4, 20], parameters=["k"], count=1)["time"].tolist() == [4]


def test_seed_and_values_determine_the_data_and_nothing_else_changes():
    problem = se.Problem(MODEL, {"time": [1, 2], "A": [1, 1]}, ["k"], noise=1e-6)
    start_nll = problem.evaluate().nll
    first, again, other = (se.simulate_data(problem, {"k": 2, "A_0": 5}, seed) for seed in (0, 0, 1))
    assert first.measurements["value"].tolist() == approx(5 * np.exp([-2, -4]), abs=1e-5)
    assert first.measurements.equals(again.measurements)
    assert not first.measurements.equals(other.measurements)
    assert (first.parameters, first.core.fixed) == (problem.parameters, problem.core.fixed)
    assert first.evaluate().nll != start_nll == problem.evaluate().nll


def test_command_keeps_the_layout_of_the_table(tmp_path, capsys):
    (tmp_path / "model.xml").write_text(build_turnover_sbml())
    (tmp_path / "design.csv").write_text("time;A_0;A\n0,5;4;1\n1;4;\n9;4;<0,1\n")
    files = [str(tmp_path / name) for name in ("model.xml", "design.csv")]
    assert main(["simulate-data", *files, "--estimate", "k", "--set", "k=2", "--noise", "1e-6"]) == 0
    header, first, *others = capsys.readouterr().out.splitlines()
    assert [header, *others] == ["time,A_0,A", "1.0,4.0,", "9.0,4.0,<0.1"]
    assert [float(cell) for cell in first.split(",")] == approx([0.5, 4, 4 / np.e], abs=1e-5)


def test_command_keeps_the_doses_of_nonmem_records(tmp_path, capsys):
    (tmp_path / "model.xml").write_text(build_turnover_sbml())
    (tmp_path / "design.csv").write_text("ID,TIME,AMT,DV,CMT\n1,0,6,.,A\n1,1,0,1,A\n1,9,0,<0.1,A\n")
    files = [str(tmp_path / name) for name in ("model.xml", "design.csv")]
    assert main(["simulate-data", *files, "--estimate", "k", "--noise", "1e-6"]) == 0
    header, dose, measured, censored = capsys.readouterr().out.splitlines()
    assert (header, dose, censored) == ("ID,TIME,AMT,DV,CMT", "1,0,6,.,A", "1,9,0,<0.1,A")
    assert float(measured.split(",")[3]) == approx(4 / np.e, abs=1e-5)


def test_student_t_fit_ignores_a_gross_outlier():
    times = np.linspace(0, 8, 30)
    values = 2 * np.exp(-0.5 * times) + np.random.default_rng(0).normal(0, 0.02, 30)
    values[7] = 1e4
    problem = se.Problem(MODEL, {"time": times, "A": values}, ["k"], noise="student-t")
    result = se.fit(problem, "multistart", {"starts": 4}, workers=1, progress=False)
    assert (result.estimates["k"], result.estimates["sd_A"]) == approx((0.5, 0.017), abs=0.008)
    assert not result.core.summary.doubts


def test_noise_model_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "outside_noise.py").write_text(
        "from sbml_estimate.problem.noise_models.laplace import LaplaceNoise\n"
        "class OutsideNoise(LaplaceNoise):\n    name = 'outside'\n"
    )
    metadata = tmp_path / "outside_noise-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: outside_noise\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sbml_estimate.noise_models]\noutside = outside_noise:OutsideNoise\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(noise_models, "_registry", dict(noise_models._registry))
    problem, expected = (
        se.Problem(MODEL, {"time": [1], "A": [1]}, noise=kind) for kind in ("log-outside", "log-laplace")
    )
    del noise_models._registry["outside"]  # As in a worker process.
    assert problem.evaluate().nll == expected.evaluate().nll


@pytest.mark.parametrize(
    "design",
    [
        {"time": [1, 2], "A": [None, None], "k2": [None, None]},
        {"time": [1, 2], "observable": ["A", "A"], "value": ["", ""]},
    ],
)
def test_a_design_with_empty_cells_is_only_simulated(design, tmp_path):
    planned = se.Problem(build_chain_model(), design, ["k1"], noise=1e-6)
    simulated = se.simulate_data(planned, {"k1": 0.3})
    assert simulated.measurements["value"].tolist() == pytest.approx(2 * np.exp([-0.3, -0.6]), abs=1e-5)
    assert simulated.evaluate({"k1": 0.3}).chi2 < 20
    for use_data in (planned.evaluate, lambda: se.fit(planned), lambda: planned.to_petab(tmp_path)):
        with pytest.raises(se.InputError, match="no measured value"):
            use_data()
