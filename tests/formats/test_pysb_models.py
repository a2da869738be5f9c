"""PySB models against PySB's own simulator."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pysb
import pytest
from pysb.bng import generate_equations
from pysb.simulator import ScipyOdeSimulator

import sbml_estimate as se
from pysb_text import POLYMER, write_script
from sbml_estimate import limits
from sbml_estimate.formats.pysb.model import apply_values, get_param_values
from sbml_estimate.formats.pysb.script import run_script
from sbml_estimate.model import names

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "pysb" / "binding.py"
TIMES = np.linspace(0, 3, 7)
SCRIPTS = {
    "compartments": """
for name, value in dict(outer=10.3, area=0.7, half=3, kf=0.3, kr=0.1, dose=5, receptors=4).items():
    Parameter(name, value)
Compartment("medium", None, 3, outer)
Compartment("membrane", medium, 2, area)
Compartment("cytosol", membrane, 3, Expression("inner", 2 * half))
Monomer("L", ["r"]), Monomer("R", ["l", "d"]), Monomer("X")
Initial(L(r=None) ** medium, Expression("ligand", dose * outer))
Initial(R(l=None, d=None) ** membrane, receptors)
Observable("bound", L(r=1) % R(l=1)), Observable("made", X())
Rule("bind", L(r=None) + R(l=None) | L(r=1) % R(l=1), kf, kr)
Rule("pair", R(d=None, l=None) + R(d=None, l=None) | R(d=1, l=None) % R(d=1, l=None), kf, kr)
Rule("make", None >> X() ** cytosol, Expression("signal", kf * bound / (1 + bound)))
Rule("merge", X() + X() + X() >> X(), kr)
""",
    "energy": """
Monomer("A", ["b"]), Monomer("B", ["a"])
EnergyPattern("bond", A(b=1) % B(a=1), Parameter("G", -1.5, nonnegative=False))
Rule("bind", A(b=None) + B(a=None) | A(b=1) % B(a=1), Parameter("phi", 0.5), Parameter("kf", 0.7), energy=True)
Initial(A(b=None), Parameter("A_0", 2)), Initial(B(a=None), Parameter("B_0", 3))
Observable("AB", A(b=1) % B(a=1))
""",
    "local function, time and a fixed species": """
import sympy
Monomer("A", ["b", "b"]), Monomer("B", ["a"]), Monomer("C"), Tag("x")
Observable("bonds", A(b=1) % B(a=1)), Observable("product", C())
Parameter("kf", 0.5), Parameter("kr", 0.2)
Rule("bind", A(b=None) + B(a=None) | A(b=1) % B(a=1), kf, kr)
Rule("make", A() @ x >> A() @ x + C(), Expression("local", kf * bonds(x) ** 2))
Rule("decay", C() >> None, Expression("fading", kr * sympy.exp(-time)))
Initial(A(b=MultiState(None, None)), Parameter("A_0", 1)), Initial(B(a=None), Parameter("B_0", 3), fixed=True)
""",
}


def simulate_with_pysb(model, **arguments):
    options = {"rtol": 1e-10, "atol": 1e-12}
    simulator = ScipyOdeSimulator(model, TIMES, compiler="python", integrator="lsoda", integrator_options=options)
    return pd.DataFrame(simulator.run(**arguments).observables)


@pytest.mark.parametrize("name", SCRIPTS)
def test_both_engines_agree_with_pysb_at_new_values(name, tmp_path):
    theirs = run_script(write_script(tmp_path, SCRIPTS[name]))
    ours = se.load_model(theirs)
    assert ours.parameters == {parameter.name: parameter.value for parameter in theirs.parameters}
    assert not theirs.species
    assert not any(observable.species for observable in theirs.observables)
    values = {name: value * (1.1 + 0.1 * k) for k, (name, value) in enumerate(ours.parameters.items())}
    generate_equations(theirs)
    apply_values(theirs, values)
    expected = simulate_with_pysb(theirs)
    for engine in ("roadrunner", "compiled"):
        np.testing.assert_allclose(ours.simulate(TIMES, values, engine=engine)[list(expected)], expected, 1e-6, 1e-9)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    theirs = run_script(write_script(tmp_path_factory.mktemp("cell"), SCRIPTS["compartments"]))
    return theirs, se.load_model(theirs)


def test_a_species_has_every_spelling_of_its_pattern(cell):
    core = cell[1].core
    spellings = [
        "L(r=1) ** medium % R(l=1, d=None) ** membrane",
        "R(d=None,l=7)**membrane%L(r=7)**medium",
        "(R(d=None, l=1) % L(r=1) ** medium) ** membrane",
        "L(r!1)@medium.R(l!1,d)@membrane",
        "__s2",
    ]
    assert {names.resolve_name(core, spelling, "here").name for spelling in spellings} == {spellings[0]}
    assert core.species[spellings[0]].compartment == "membrane"
    assert names.find_name(core, "L(r=1) ** medium % R(l=None, d=1) ** membrane", "here") is None
    assert cell[1].simulate([0], {"made_0": 12}, ["X", "[X]"]).iloc[0].tolist() == [0, 12, 2]


def test_written_sbml_is_the_same_model(cell, tmp_path):
    cell[1].to_sbml(tmp_path / "cell.xml", {"outer": 4})
    columns = ["bound", "made", "X() ** cytosol"]
    expected = cell[1].simulate(TIMES, {"outer": 4}, columns)
    np.testing.assert_allclose(se.load_model(tmp_path / "cell.xml").simulate(TIMES, select=columns), expected, 1e-7)


def test_only_rates_are_estimated_by_default(cell):
    problem = se.Problem(cell[1], pd.DataFrame({"time": [1, 2], "made": [1, 2], "made_sd": [1, 1]}))
    assert [parameter.id for parameter in problem.core.parameters] == ["kf", "kr"]


def test_values_go_back_whole_or_not_at_all(cell):
    theirs = cell[0]
    assert get_param_values(theirs, {"kr": 9, "sd_made": 1}).tolist() == [10.3, 0.7, 3, 0.3, 9, 5, 4]
    with pytest.raises(se.InputError, match=r"new volume .* half"):
        get_param_values(theirs, {"half": 1})
    with pytest.raises(se.InputError, match="'kr' cannot be -1"):
        apply_values(theirs, {"kf": 9, "kr": -1})
    assert theirs.parameters["kf"].value == 0.3


def test_a_script_leaves_the_callers_model_alone_and_can_be_loaded_twice(tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("from pysb import *\nParameter('k', 2)")
    path = write_script(tmp_path, "import neighbour")
    mine = pysb.Model("mine", _export=False)
    monkeypatch.setattr(pysb.core.SelfExporter, "default_model", mine)
    assert [run_script(path).parameters.keys() for _ in range(2)] == [["k"], ["k"]]
    assert pysb.core.SelfExporter.default_model is mine
    assert not mine.parameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Monomer('A')\nB()", "model.py, line 4: the script raised NameError"),
        ("raise SystemExit", "SystemExit"),
        ("del model", "defines none"),
        ("Monomer('A')", "no rules"),
        ("Monomer('A', ['s'])\nRule('r', None >> A(s=None), Expression('e', __import__('sympy').Symbol('z')))", "z"),
    ],
)
def test_bad_scripts(text, message, tmp_path):
    with pytest.raises(se.InputError, match=message):
        se.load_model(write_script(tmp_path, text))


def test_without_bionetgen_the_error_has_an_installation_hint(monkeypatch, tmp_path):
    monkeypatch.setattr("pysb.pathfinder._path_cache", {})
    monkeypatch.setenv("BNGPATH", str(tmp_path))
    with pytest.raises(se.InputError, match=r"sbml-estimate\[bionetgen\]"):
        se.load_model(EXAMPLE)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_NETWORK_ROUNDS", 5, "still grows after 5 rounds"),
        ("MAX_SPECIES", 5, "over 5 species"),
        ("MAX_NETWORK_SECONDS", 0.5, "not finished in 0.5 s"),
    ],
)
def test_an_endless_network_is_stopped(limit, value, message, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(se.InputError, match=message):
        se.load_model(write_script(tmp_path, POLYMER))


def test_equations_that_the_user_has_bounded_are_used(tmp_path):
    theirs = run_script(write_script(tmp_path, POLYMER))
    generate_equations(theirs, max_agg=4)
    assert len(se.load_model(theirs).species) == 4


def test_the_example_recovers_its_rates():
    result = runpy.run_path(str(EXAMPLE), run_name="__main__")
    fitted = {name: result["model"].parameters[name].value for name in ("k_on", "k_off", "k_in")}
    assert fitted == pytest.approx({"k_on": 0.02, "k_off": 0.1, "k_in": 0.05}, rel=0.2)
