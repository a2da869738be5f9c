import hashlib
import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import sbml_estimate as se
from s_system_cases import (
    BRANCHED,
    GENES,
    LOOP,
    assert_recovered,
    compute_true_slopes,
    get_names,
    get_true_orders,
    sample_system,
)
from sbml_estimate.cli import main
from sbml_estimate.report.style import render_png
from sbml_estimate_alternating_regression import identification
from sbml_estimate_alternating_regression.structure_search import StructureSearch


@pytest.fixture(scope="module")
def data():
    return sample_system(LOOP)


@pytest.fixture(scope="module")
def identified(data):
    return se.identify(data)


def test_samples_alone_give_the_structure_and_the_parameters(identified):
    assert_recovered(identified, LOOP)
    assert identified.variables == get_names(LOOP)
    edges = identified.edges[["regulator", "target", "sign"]].to_numpy().tolist()
    assert edges == [["X3", "X1", -1], ["X1", "X2", 1], ["X2", "X3", 1]]
    assert (identified.edges["support"] > 0.99).all()
    assert "X1' = 2 X3^-0.7 - 1.5 X1\n" in repr(identified)


@pytest.mark.parametrize(("system", "end"), [(BRANCHED, 3.0), (GENES, 0.5)])
def test_the_published_systems_are_found_from_random_starts(system, end):
    assert_recovered(se.identify(sample_system(system, 8, np.linspace(0, end, 16))), system)


def test_units_do_not_matter(data):
    identified = se.identify(data.assign(time=data["time"] * 3600 + 50, X1=data["X1"] * 1e-9, X3=data["X3"] * 1e6))
    np.testing.assert_allclose([identified.g, identified.h], [LOOP[1], LOOP[3]], rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"search": "exhaustive"}, {"search": "screened"}, {"slopes": "three-point"}, {"slopes": "whittaker"}],
    ids=str,
)
def test_every_search_and_kind_of_slope_finds_it(data, options):
    assert_recovered(se.identify(data, options=options), LOOP)


@pytest.mark.parametrize("variant", ["accelerated", "published"])
def test_the_users_slopes_are_searched_by_either_variant(data, variant):
    options = {"variant": variant, "refine": False}
    options |= {"max_iterations": 3000, "start_beta": 2} if variant == "published" else {}
    assert_recovered(se.identify(data, slopes=compute_true_slopes(LOOP, data), options=options), LOOP, 0.02)


def test_one_experiment_never_gives_a_wrong_equation_as_certain():
    identified = se.identify(sample_system(GENES, [[0.5] * 5], np.linspace(0, 0.5, 11)))
    wrong = (((identified.g != 0) != (GENES[1] != 0)) | ((identified.h != 0) != (GENES[3] != 0))).any(axis=1)
    doubted = identified.equations[wrong]
    assert set(doubted["variable"]) <= set(identified.alternatives["variable"])
    assert (doubted["probability"] < 0.9).all()


def test_noisy_samples_give_the_network():
    identified = se.identify(sample_system(LOOP, 8, noise=0.03))
    np.testing.assert_array_equal(identified.support.to_numpy() > 0.9, LOOP[1] + LOOP[3] != 0)


def test_noise_on_a_fast_variable_does_not_move_its_edges_to_its_regulator():
    identified = se.identify(sample_system(BRANCHED, 6, np.arange(30) / 10, noise=0.025))
    np.testing.assert_array_equal(identified.g != 0, BRANCHED[1] != 0)
    assert set(identified.equations["outcome"]) == {"converged"}


def test_an_input_that_is_constant_in_each_experiment_is_independent():
    system = (np.array([2.0, 1]), np.array([[0, 0.6], [0, 0]]), np.array([1.5, 1]), np.diag([0.8, 0]))
    identified = se.identify(sample_system(system))
    assert (identified.variables, identified.independent) == (["X1"], ["X2"])
    assert_recovered(identified, [part[:1] for part in system])


def test_a_variable_can_be_declared_independent(data):
    identified = se.identify(data, independent=["X3"])
    assert_recovered(identified, [part[:2] for part in LOOP], 0.05)


def test_zeros_and_gaps_are_handled_and_reported(data):
    incomplete = data.copy()
    incomplete.loc[[5, 30], "X1"], incomplete.loc[20, "X2"] = np.nan, 0.0
    identified = se.identify(incomplete)
    assert_recovered(identified, LOOP, 0.02)
    assert "Gaps: 2 values" in " ".join(identified.notes)
    assert "zero or less: X2 (1)" in " ".join(identified.notes)


@pytest.mark.parametrize("residue", [1e-20, -1e-20, 1e-11])
@pytest.mark.parametrize("row", [0, 20])
def test_a_rounding_residue_gives_the_result_of_a_zero(data, residue, row):
    tables = (data.assign(X2=data["X2"].mask(data.index == row, value)) for value in (0.0, residue))
    expected, actual = (
        se.identify(table, orders=get_true_orders(LOOP), options={"search": "none"}) for table in tables
    )
    np.testing.assert_array_equal(actual.f, expected.f)
    assert actual.notes == expected.notes


def test_stated_initial_values_count_as_samples(data):
    starts = data.groupby("experiment")[get_names(LOOP)].transform("first").add_suffix("_0")
    identified = se.identify(data.join(starts)[data["time"] > 0])
    assert identified.model.parameters["X1_0"] == pytest.approx(data["X1"][0])


def test_limits_hold_and_a_notice_names_one_that_binds(data):
    identified = se.identify(
        data, orders=get_true_orders(LOOP) | {"g[X2,X1]": (0, 0.3), "h[X3,X3]": 1.2, "h[X2,X2]": 0.7}
    )
    assert identified.h[2, 2] == 1.2
    identified = se.identify(data, orders=get_true_orders(LOOP) | {"g[X2,X1]": (1, 2)}, options={"search": "none"})
    assert identified.g[1, 0] == pytest.approx(1)
    assert "g[X2,X1] ended on its limit, 1." in identified.notes


def test_known_and_forbidden_edges_are_obeyed(data):
    identified = se.identify(data, known=[("X2", "X1")], forbidden=[("X2", "X3")])
    assert identified.support.loc["X1", "X2"] == pytest.approx(1)
    assert identified.support.loc["X3", "X2"] == identified.g[2, 1] == identified.h[2, 1] == 0


def test_time_limit_returns_a_system_and_sets_ending(data):
    system = se.identify(data, time_limit=1e-9)
    assert system.ending == "time limit"
    assert any("time limit" in note for note in system.notes)
    assert "is settled" not in repr(system)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"orders": {"g[X1,Y]": 0}}, "no order 'g.X1,Y.'"),
        ({"orders": {"g[X1,X2]": (2, 1)}}, "limit of g"),
        ({"known": [("X1", "Y")]}, "no edge"),
        ({"known": [("X1", "X2")], "forbidden": [("X1", "X2")]}, "both known and ruled out"),
        ({"independent": ["Y"]}, "'Y' is not in the data"),
        ({"options": {"search": "all"}}, "sparsest-first"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_named(data, arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.identify(data, **arguments)


def test_unusable_data_are_named(data):
    with pytest.raises(se.InputError, match="X2 is mostly negative"):
        se.identify(data.assign(X2=-data["X2"]))
    with pytest.raises(se.InputError, match="X1 has 2 usable values"):
        se.identify(data[:3])


def test_the_sbml_reproduces_the_data(identified, data, tmp_path):
    identified.to_sbml(tmp_path / "found.xml")
    first = data[data["experiment"] == "e0"]
    curves = se.load_model(tmp_path / "found.xml").simulate(first["time"], select=get_names(LOOP))
    np.testing.assert_allclose(curves[get_names(LOOP)], first[get_names(LOOP)], rtol=1e-4)


def test_the_regression_can_be_drawn(identified):
    grid = {"betas": [1, 3, 10], "orders": [0.5, 1]}
    for figure in (
        identified.plot_history("X1"),
        identified.plot_error_surface("X1"),
        identified.plot_convergence("X1", **grid),
    ):
        assert render_png(figure, 30).startswith(b"\x89PNG")
    with pytest.raises(se.InputError, match="no equation of 'Y'"):
        identified.plot_history("Y")


def test_the_command_saves_a_directory_in_which_names_stay_text(data, tmp_path, capsys):
    data.rename(columns={"X1": "=<b>x"}).to_csv(tmp_path / "data.csv", index=False)
    arguments = ["identify", str(tmp_path / "data.csv"), "--forbidden", "X3", "X2", "--out", str(tmp_path / "out")]
    assert main(arguments) == 0
    np.testing.assert_allclose(json.loads((tmp_path / "out/s_system.json").read_text())["g"], LOOP[1], rtol=1e-3)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "The signed network" in page
    assert "<b>" not in page
    assert "\n'=<b>x," in (tmp_path / "out/edges.csv").read_text()
    (source,) = se.load_s_system(tmp_path / "out").provenance["inputs"]
    assert source["sha256"] == hashlib.sha256((tmp_path / "data.csv").read_bytes()).hexdigest()
    assert str(tmp_path) not in (tmp_path / "out/s_system.json").read_text() + page
    (tmp_path / "out/report.html").unlink()
    assert main(["report", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/report.html").read_text("utf-8") == page
    assert main(arguments) == 2
    assert "already exists" in capsys.readouterr().err


def assert_same_system(actual, expected):
    assert repr(actual) == repr(expected)
    np.testing.assert_array_equal(actual.f, expected.f)
    np.testing.assert_array_equal(actual.gamma, expected.gamma)
    for table in ("equations", "edges", "alternatives", "support"):
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table), check_exact=True)


@pytest.fixture(scope="module")
def noisy_data():
    return sample_system(LOOP, 3, noise=0.05)


@pytest.fixture(scope="module")
def noisy_system(noisy_data):
    return se.identify(noisy_data, workers=1)


def test_the_worker_count_does_not_change_the_result(noisy_data, noisy_system):
    assert_same_system(se.identify(noisy_data, workers=3), noisy_system)


def test_dask_does_not_change_the_result(noisy_data, noisy_system):
    distributed = pytest.importorskip("distributed")
    # The in-process protocol would look up the route to a public address.
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=2, **loopback) as client:
        system = se.identify(noisy_data, client=client)
    assert_same_system(system, noisy_system)
    assert system.provenance["settings"]["workers"] == "dask"


def test_a_failed_run_resumes_without_repeating_a_search(noisy_data, noisy_system, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(identification, "fit_jointly", Mock(side_effect=MemoryError))
        se.identify(noisy_data, out=tmp_path)
    with pytest.raises(se.InputError, match="resume"):
        se.identify(noisy_data, out=tmp_path)
    with pytest.raises(se.InputError, match="resume"):
        se.load_s_system(tmp_path)
    monkeypatch.setattr(StructureSearch, "run_strategy", Mock(side_effect=AssertionError))
    assert main(["resume", str(tmp_path)]) == 0
    assert repr(noisy_system) in capsys.readouterr().out
    assert not (tmp_path / "checkpoints").exists()
    loaded = se.resume(tmp_path)
    assert_same_system(loaded, noisy_system)
    np.testing.assert_array_equal(loaded.history["X2"], noisy_system.history["X2"])
    surfaces = [system.plot_error_surface("X1").axes[0].collections[0].get_array() for system in (loaded, noisy_system)]
    np.testing.assert_array_equal(*surfaces)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 1, "alpha": [1]}', "load_model"),
        ('{"format_version": 9}', "Upgrade"),
        ('{"format_version": 1, "record": {}}', "damaged"),
    ],
)
def test_an_unreadable_record_is_refused(tmp_path, text, message):
    (tmp_path / "s_system.json").write_text(text)
    with pytest.raises(se.InputError, match=message):
        se.load_s_system(tmp_path)


def test_a_users_file_is_not_replaced_even_with_overwrite(data, tmp_path):
    (tmp_path / "edges.csv").write_text("my,edges\n")
    with pytest.raises(se.InputError, match=r"edges\.csv"):
        se.identify(data, out=tmp_path, overwrite=True)
    assert (tmp_path / "edges.csv").read_text() == "my,edges\n"


def test_noisy_data_do_not_report_a_unique_structure(corpus):
    if not (path := corpus / "papers" / "irma" / "data.tsv").is_file():
        pytest.skip(f"no measured data at {path}")
    identified = se.identify(path)
    assert np.isfinite([identified.alpha, identified.beta]).all()
    assert len(identified.alternatives)


def identify_simulated(compute_rates):
    """Return the S-system of six noise-free experiments on four variables."""
    times, names = np.linspace(0, 5, 21), ["A", "B", "C", "D"]
    runs = [
        pd.DataFrame(solve_ivp(compute_rates, (0, 5), x, t_eval=times, rtol=1e-9).y.T, columns=names).assign(
            experiment=f"e{k}", time=times
        )
        for k, x in enumerate(np.random.default_rng(0).uniform(0.2, 2.5, (6, 4)))
    ]
    return se.identify(pd.concat(runs), workers=1)


def test_a_balance_of_three_fluxes_supports_only_real_edges():
    def compute_rates(_, x):
        substrate, enzyme, _, bound = x
        binding, release = substrate * enzyme - 0.5 * bound, 0.3 * substrate + bound
        return [-binding - 0.3 * substrate, release + bound - binding, release, binding - bound]

    is_real = np.array([[1, 1, 0, 1], [1, 1, 0, 1], [1, 0, 1, 1], [1, 1, 0, 1]], bool)
    is_supported = identify_simulated(compute_rates).support.to_numpy() >= 0.9
    assert not is_supported[~is_real].any()
    assert is_supported[~np.eye(4, dtype=bool)].sum() >= 3


def test_errors_of_the_power_laws_do_not_support_false_edges():
    identified = identify_simulated(lambda _, x: 0.1 + 2 / (1 + np.roll(x, 1) ** 4) - x * np.array([1, 0.6, 1.5, 0.8]))
    is_real = np.eye(4, dtype=bool) | np.roll(np.eye(4, dtype=bool), 1, axis=0)
    assert ((identified.g != 0) | (identified.h != 0))[~is_real].any()
    np.testing.assert_array_equal(identified.support.to_numpy() >= 0.9, is_real)


def test_a_dose_column_regulates_in_a_long_table_as_in_a_wide_one():
    dose, time = (grid.ravel() for grid in np.meshgrid([1.0, 2.0, 5.0], np.linspace(0, 4, 21)))
    wide = pd.DataFrame({"experiment": dose.astype(int), "time": time, "dose": dose})
    wide["X"] = 2 * dose**0.5 + (0.5 - 2 * dose**0.5) * np.exp(-time)
    for table in (wide, wide.melt(["experiment", "time", "dose"], var_name="observable")):
        system = se.identify(table, workers=1)
        assert system.independent == ["dose"]
        assert system.g[0] == pytest.approx([0, 0.5], abs=0.01)


def test_notes_name_steady_states_and_inputs_that_the_model_lacks(data):
    steady_states = data.groupby("experiment").tail(1).assign(time=np.inf)
    notes = " ".join(se.identify(pd.concat([data, steady_states]), independent=["X2", "X3"], workers=1).notes)
    assert f"Left out: {3 * len(steady_states)} steady-state values" in notes
    assert "holds X2, X3 constant" in notes


@pytest.mark.parametrize("name", ["ridge", "components", "start_beta", "start_h", "tolerance", "max_iterations"])
def test_an_option_without_effect_is_refused(data, name):
    with pytest.raises(se.InputError, match=f"`{name}` has no effect with"):
        se.identify(data, options={name: 3})
