from importlib.util import find_spec

import numpy as np
import pytest
import symengine

import sbml_estimate as se
from sbml_estimate.cli import main
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.model import OdeModel, Species
from sbml_estimate.model.network import assemble_odes
from sbml_estimate.model.operators import make_number


def build_network(initial, **reactions):
    """Each reaction is a rate law and its stoichiometry."""
    model = OdeModel(
        "test",
        {name: make_number(value) for name, value in initial.items()},
        {},
        {name: parse_formula(law, symengine.Symbol, name) for name, (law, _) in reactions.items()},
        species=dict.fromkeys(initial, Species()),
        reactions={name: {s: make_number(n) for s, n in changes.items()} for name, (_, changes) in reactions.items()},
    )
    return se.load_model(assemble_odes(model))


@pytest.fixture(scope="module")
def pathway():
    """The steady state is S = 1, P = 2."""
    return build_network(
        {"S": 0.3, "P": 0.5},
        supply=("3 / (1 + P)", {"S": 1}),
        enzyme=("2 * S / (1 + S)", {"S": -1, "P": 1}),
        decay=("0.5 * P", {"P": -1}),
    )


@pytest.fixture(scope="module")
def binding():
    return build_network(
        {"A": 2.0, "B": 0.5, "waste": 0.1},
        bind=("3 * (A^2 - B / 2)", {"A": -2, "B": 1}),
        loss=("0.2 * B", {"B": -1, "waste": 2}),
    )


def test_the_orders_at_the_steady_state_are_the_elasticities(pathway):
    system = se.approximate(pathway)
    assert system.operating_point == pytest.approx({"S": 1, "P": 2})
    np.testing.assert_allclose([system.g, system.h], [[[0, -2 / 3], [0.5, 0]], [[0.5, 0], [0, 1]]], rtol=1e-7)
    np.testing.assert_allclose([system.alpha, system.beta], [[2 ** (2 / 3), 1], [1, 0.5]], rtol=1e-7)
    np.testing.assert_allclose(system.jacobian(), [[-0.5, -1 / 3], [0.5, -0.5]], rtol=1e-7)
    assert system.edges[["regulator", "target", "sign"]].to_numpy().tolist() == [["P", "S", -1], ["S", "P", 1]]


@pytest.mark.parametrize(("at", "value"), [("initial", 0.3), ({"S": 4}, 4), (0.0, 0.3), ("steady-state", 1)])
def test_the_operating_point_can_be_chosen(pathway, at, value):
    assert se.approximate(pathway, at=at).h[0, 0] == pytest.approx(1 / (1 + value))


def test_the_reported_error_is_that_of_a_simulation_and_fitting_lowers_it(pathway):
    times = np.linspace(0, 10, 21)
    tangent, fitted = (se.approximate(pathway, method=m, times=times) for m in ("operating-point", "trajectory"))
    original = pathway.simulate(times)[["S", "P"]]
    for system in (tangent, fitted):
        error = (system.model.simulate(times)[["S", "P"]] - original).abs().max() / original.max()
        np.testing.assert_allclose(system.equations["error"], error, atol=1e-4)
    assert fitted.equations["error"].max() < 0.3 * tangent.equations["error"].max()


def test_one_law_per_reaction_splits_reversible_ones_and_keeps_the_stoichiometry(binding):
    system = se.approximate(binding, form="gma")
    assert system.fluxes == ["bind", "bind_reverse", "loss"]
    np.testing.assert_array_equal(system.f, [[2, 0, 0], [0, 1, 0], [0, 1, 0]])
    np.testing.assert_allclose(system.gamma, [3, 1.5, 0.2])
    np.testing.assert_array_equal([1, 2, 1] @ system.stoichiometry, 0)
    assert not hasattr(system, "alpha")


def test_a_factor_that_changes_sign_is_split_where_the_approximation_is_made():
    model = build_network({"N": 1.0}, growth=("2 * N * log(100 / N)", {"N": 1}), death=("N * log(100 / N)", {"N": -1}))
    assert se.approximate(model).jacobian()[0, 0] == pytest.approx(np.log(100) - 1)
    assert se.approximate(model, at={"N": 200}).jacobian()[0, 0] == pytest.approx(-np.log(2) - 1)


def test_a_variable_without_outflow_is_named(binding):
    with pytest.raises(se.InputError, match=r"No outflow: waste.*gma"):
        se.approximate(binding)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": {"S": 0}}, "Not positive: S"),
        ({"at": {"Q": 1}}, "'Q' is not in the model"),
        ({"at": "later"}, "no operating point"),
        ({"form": "lin-log"}, "s-system, gma"),
        ({"times": [1]}, "two or more"),
    ],
)
def test_bad_arguments_are_named(pathway, arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.approximate(pathway, **arguments)


@pytest.mark.skipif(not find_spec("bionetgen"), reason="needs BioNetGen")
def test_the_pysb_model_follows_the_same_curves_whatever_the_names(tmp_path):
    model = build_network(
        {"Rule": 2.0, "E": 0.5, "_x": 0.3},
        bind=("3 * Rule^2 / (1 + _x) - E", {"Rule": -2, "E": 1}),
        model=("E - _x", {"_x": 1}),
    )
    system, times = se.approximate(model, form="gma"), np.linspace(0, 2, 5)
    exported = system.to_pysb(tmp_path / "exported.py")
    curves = se.load_model(exported).simulate(times, select=[observable.name for observable in exported.observables])
    np.testing.assert_allclose(curves, system.model.simulate(times), rtol=1e-5)
    assert "Observable('E'" in (tmp_path / "exported.py").read_text()


def test_the_command_writes_sbml_or_a_report(pathway, tmp_path, capsys):
    pathway.to_sbml(path := tmp_path / "model.xml")
    assert main(["approximate", str(path), "--at", "S=3", "--out", str(tmp_path / "s.xml")]) == 0
    assert se.load_model(tmp_path / "s.xml").parameters["h1_1"] == pytest.approx(0.25)
    assert main(["approximate", str(path), "--form", "gma", "--out", str(tmp_path / "out")]) == 0
    assert "Largest error" in (tmp_path / "out/report.html").read_text("utf-8")
    assert repr(se.load_s_system(tmp_path / "out")) == repr(se.approximate(path, form="gma"))
    assert main(["approximate", str(path), "--out", str(path)]) == 2
    assert "its own input" in capsys.readouterr().err
