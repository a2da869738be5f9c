"""Each construct of SBML against its closed form, on both engines, as read and after being written again."""

from math import gamma

import numpy as np
import pytest
import roadrunner
from numpy import exp, where

import sbml_estimate as se
from sbml_estimate.model.sbml.writer import write_sbml
from sbml_text import (
    COMP,
    DECAY,
    compartment,
    definitions,
    document,
    event,
    function,
    initially,
    math,
    parameter,
    rate_rule,
    reaction,
    reference,
    rule,
    species,
    submodel,
    tag,
)

t = np.array([0, 0.4, 0.9, 1.3, 2.2, 3.1])
GROWING = (compartment(size=2), rate_rule("cell", 1))
LEVEL_1 = """<sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"><model name="old">
<listOfCompartments><compartment name="cell" volume="2"/></listOfCompartments>
<listOfSpecies><species name="A" compartment="cell" initialAmount="6"/></listOfSpecies>
<listOfParameters><parameter name="y"/></listOfParameters>
<listOfRules><parameterRule name="y" formula="log(A) + log10(100) + sqr(3) + sqrt(4) + pow(2, 3)"/></listOfRules>
<listOfReactions><reaction name="R">
<listOfReactants><speciesReference species="A" stoichiometry="1" denominator="2"/></listOfReactants>
<kineticLaw formula="k * A * cell"><listOfParameters><parameter name="k" value="1"/></listOfParameters></kineticLaw>
</reaction></listOfReactions></model></sbml>"""


def build_source_reaction(products, *others, law="1", **options):
    return document(compartment(), species("A", 0), reaction("R", "", products, law), *others, **options)


CASES = {
    "volume": (document(*DECAY), {"A": 3 * exp(-t / 2), "amount(A)": 6 * exp(-t / 2), "R": 3 * exp(-t / 2)}),
    "amount species": (
        document(compartment(size=2), species("A", 3, is_amount=True), reaction("R", "A", "", "A")),
        {"A": 6 * exp(-t), "[A]": 3 * exp(-t)},
    ),
    "level 1": (LEVEL_1, {"A": 3 * exp(-t / 2), "y": np.log(3) - t / 2 + 21}),
    "compartment without size": (
        document(compartment(size=None, spatialDimensions=0), species("A", amount=4), reaction("R", "A", "", "A")),
        {"A": 4 * exp(-t)},
    ),
    "boundary species": (
        document(compartment(), species("S", 2, boundary=True), species("P", 0), reaction("R", "S", "P", "S")),
        {"S": 2 + 0 * t, "P": 2 * t},
    ),
    "local parameters shadow": (
        document(
            *DECAY[:3],
            species("B", 1),
            reaction("R1", "A", "", "k * A * cell", {"k": 1}),
            reaction("R2", "B", "", "k * A * B * cell", {"k": 2, "A": 0.25}),
        ),
        {"A": 3 * exp(-t), "B": exp(-t / 2)},
    ),
    "functions swap their arguments' names": (
        document(
            function("f", "lambda(x, y, x - 2 * y)"),
            function("g", "lambda(x, y, f(y, x))"),
            parameter("x", 1),
            parameter("y"),
            rule("y", "g(time, x)"),
        ),
        {"y": 1 - 2 * t},
    ),
    "initial assignments in any order": (
        document(*DECAY, parameter("a"), initially("A", "2 * a"), initially("a", "cell + k"), initially("cell", 4)),
        {"A": 9 * exp(-t / 2), "amount(A)": 36 * exp(-t / 2)},
    ),
    "reaction rate in a rule": (
        document(*DECAY, parameter("made", 0), rate_rule("made", "R")),
        {"made": 6 * (1 - exp(-t / 2))},
    ),
    "a species on both sides": (build_source_reaction("A A", reaction("S", "A", "A", "5")), {"A": 2 * t}),
    "variable stoichiometry": (build_source_reaction(reference("A", id="n"), rule("n", "2 * time")), {"A": t**2}),
    "stoichiometry in math": (build_source_reaction(reference("A", 3, id="n"), law="n"), {"A": 9 * t, "n": 3 + 0 * t}),
    "stoichiometry set by an event": (
        build_source_reaction(reference("A", id="n"), event("time > 1", {"n": 3})),
        {"A": where(t > 1, 3 * t - 2, t)},
    ),
    "stoichiometryMath": (
        build_source_reaction(reference("A", None, tag("stoichiometryMath", math("2 * time"))), level=(2, 4)),
        {"A": t**2},
    ),
    "conversion factors": (
        build_source_reaction(
            "A B", species("B", 0, conversionFactor="own"), parameter("own", 5), parameter("c", 3), conversionFactor="c"
        ),
        {"A": 3 * t, "B": 5 * t},
    ),
    "growing volume": (
        document(*GROWING, species("A", 3), species("C", 1, constant=True), reaction("R", "A", "", "A * cell")),
        {"A": 6 * exp(-t) / (2 + t), "amount(A)": 6 * exp(-t), "C": 2 / (2 + t)},
    ),
    "volume by a rule": (
        document(compartment(), rule("cell", "2 + time"), species("A", 3)),
        {"A": 6 / (2 + t), "amount(A)": 6 + 0 * t},
    ),
    "volume that follows a diluted species": (
        document(*GROWING, species("A", 3), compartment("bud"), rule("bud", "A"), species("B", 1, within="bud")),
        {"B": (2 + t) / 2},
    ),
    "rate rule in a growing volume": (
        document(*GROWING, species("A", 3), rate_rule("A", 1)),
        {"A": 3 + t, "amount(A)": (3 + t) * (2 + t)},
    ),
    "volume jumps": (
        document(*DECAY, species("B", 1), rate_rule("B", 1), event("time > 1", {"cell": 4})),
        {"A": where(t > 1, 1.5, 3) * exp(-t / 2), "B": where(t > 1, t, 1 + t)},
    ),
    "volume and concentration jump together": (
        document(compartment(size=2), species("A", 3), event("time > 1", {"cell": 4, "A": 5})),
        {"amount(A)": where(t > 1, 10, 6)},
    ),
    "rateOf": (
        document(*GROWING, species("A", 3), parameter("y"), rule("y", "rateOf(A) + rateOf(cell)")),
        {"y": 1 - 6 / (2 + t) ** 2},
    ),
    "a parameter called time": (
        document(parameter("time", 7), parameter("x", 0), rate_rule("x", "<ci>time</ci>")),
        {"x": 7 * t},
    ),
    "booleans and numbers": (
        document(parameter("x", 0), rate_rule("x", "2 * (time > 1) + piecewise(3, 0.5, 0) + (0 || false)")),
        {"x": 3 * t + 2 * np.maximum(t - 1, 0)},
    ),
    "missing math": (
        document(*DECAY, initially("A", None), rule("k", None), reaction("S", "A", "", None), event(None, {"A": 0})),
        {"A": 3 * exp(-t / 2)},
    ),
    "state-triggered event": (
        document(*DECAY, event("A < 3 * exp(-1)", {"A": 3})),
        {"A": 3 * exp(-(t % 2) / 2)},
    ),
    "assignments are simultaneous": (
        document(parameter("a", 1), parameter("b", 2), event("time > 1", {"a": "b", "b": "a"})),
        {"a": where(t > 1, 2, 1), "b": where(t > 1, 1, 2)},
    ),
    "event at the start": (
        document(*DECAY, event("time >= 0", {"A": 1}, initial=False), event("time >= 0", {"k": 9})),
        {"A": exp(-t / 2)},
    ),
    "a trigger that turns false does nothing": (
        document(*DECAY, event("time < 1", {"A": 0}), event("time >= 1", {"k": 0})),
        {"A": 3 * exp(-np.minimum(t, 1) / 2)},
    ),
    "a delay of zero": (document(parameter("a", 0), event("time > 1", {"a": 1}, delay=0)), {"a": where(t > 1, 1, 0)}),
    "submodels": (
        document(submodel("one", "m"), submodel("two", "m"), packages=COMP, beside=definitions(m=DECAY)),
        {"one__A": 3 * exp(-t / 2), "amount(two__A)": 6 * exp(-t / 2)},
    ),
}

RARE_EVENTS = {
    "delay": (
        document(
            parameter("a", 0),
            parameter("b", 0),
            event("time > 1", {"a": "time"}, delay=1),
            event("time > 1", {"b": "time"}, delay=1, at_trigger=False),
        ),
        {"a": where(t > 2, 1, 0), "b": where(t > 2, 2, 0)},
    ),
    "trigger that does not persist": (
        document(parameter("a", 0), event("time > 1 && time < 1.5", {"a": 1}, delay=1, persistent=False)),
        {"a": 0 * t},
    ),
    "priorities": (
        document(parameter("a", 0), event("time > 1", {"a": 1}, priority=1), event("time > 1", {"a": 2}, priority=2)),
        {"a": where(t > 1, 1, 0)},
    ),
    "delayed concentration in a growing volume": (
        document(*GROWING, species("A", 0), event("time > 1", {"A": "5 * time"}, delay=1)),
        {"A": where(t > 2, 5 * 4 / (2 + t), 0)},
    ),
}


def assert_trajectory(text, expected, engine):
    got = se.load_model(text).simulate(t, select=expected, engine=engine)
    for name, values in expected.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
@pytest.mark.parametrize("case", CASES)
def test_construct(case, engine):
    assert_trajectory(*CASES[case], engine)


@pytest.mark.parametrize("case", RARE_EVENTS)
def test_rare_events_run_on_whichever_engine_can(case):
    assert_trajectory(*RARE_EVENTS[case], "auto")


@pytest.mark.parametrize("case", CASES | RARE_EVENTS)
def test_written_sbml_means_the_same_to_libroadrunner(case):
    text, expected = (CASES | RARE_EVENTS)[case]
    model = se.load_model(text).core
    names = [name for name in expected if name.isidentifier()]
    concentrations = [id_ for id_, kind in model.species.items() if not kind.is_amount]
    runner = roadrunner.RoadRunner(write_sbml(model))
    runner.integrator.relative_tolerance = 1e-9
    got = runner.simulate(times=t, selections=["time", *(f"[{n}]" if n in concentrations else n for n in names)])
    np.testing.assert_allclose(np.array(got).T, [t, *(expected[name] for name in names)], rtol=1e-5, atol=1e-6)


FUNCTIONS = {
    "sec(x) + csc(x) + cot(x)": lambda x: 1 / np.cos(x) + 1 / np.sin(x) + 1 / np.tan(x),
    "sech(x) + csch(x) + coth(x)": lambda x: 1 / np.cosh(x) + 1 / np.sinh(x) + 1 / np.tanh(x),
    "arcsin(x) + 2 * arccos(x) + arctanh(x)": lambda x: np.arcsin(x) + 2 * np.arccos(x) + np.arctanh(x),
    "arcsec(1 / x) + 2 * arccsc(1 / x)": lambda x: np.arccos(x) + 2 * np.arcsin(x),
    "arccot(x) + arccsch(x) + arccoth(1 / x)": lambda x: np.arctan(1 / x) + np.arcsinh(1 / x) + np.arctanh(x),
    "arcsech(abs(x)) + arccosh(2 + x)": lambda x: np.arccosh(1 / abs(x)) + np.arccosh(2 + x),
    "log(2, abs(x)) + log10(abs(x)) + ln(x^2)": lambda x: np.log2(abs(x)) + np.log10(abs(x)) + np.log(x**2),
    "root(3, 8 + x) + sqrt(1 + x)": lambda x: np.cbrt(8 + x) + np.sqrt(1 + x),
    "quotient(10 * x, 3) + rem(10 * x, 3) / 7": lambda x: np.trunc(10 * x / 3) + np.fmod(10 * x, 3) / 7,
    "floor(3 * x) + 2 * ceil(3 * x)": lambda x: np.floor(3 * x) + 2 * np.ceil(3 * x),
    "factorial(ceil(5 * abs(x)))": lambda x: 24,
    "factorial(x) + factorial(4 * x) + (factorial(ceil(x) + 9) == 3628800)": lambda x: (
        gamma(1 + x) + gamma(1 + 4 * x) + (x > 0)
    ),
    "(ln(x) < 1) + 2 * (ln(x) >= -1) + 4 * (ln(x) == 1) + 8 * (ln(x) != 1)": lambda x: 11 if x > 0 else 8,
    "max(x, 0, -2) + 2 * min(x, 0.1)": lambda x: max(x, 0) + 2 * min(x, 0.1),
    "implies(x > 0, x > 1) + 2 * xor(x > 0, x > -1, true)": lambda x: (x < 0) + 2 * (x > 0),
    "(-1 < x < 0) + 2 * (x == 0.7) + 4 * (x != 0.7)": lambda x: 5 if x < 0 else 2,
    "avogadro * 1e-23 * pi * exponentiale^x": lambda x: 6.02214179 * np.pi * np.exp(x),
}


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
@pytest.mark.parametrize("x", [0.7, -0.7])
def test_functions(x, engine):
    rates = [part for i, text in enumerate(FUNCTIONS) for part in (parameter(f"y{i}", 0), rate_rule(f"y{i}", text))]
    got = se.load_model(document(parameter("x", x), *rates)).simulate([1], engine=engine)
    np.testing.assert_allclose(got.iloc[0, 1:], [function(x) for function in FUNCTIONS.values()], rtol=1e-7)


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
@pytest.mark.parametrize(
    ("parts", "total"),
    [
        ([rate_rule("x", "piecewise(1, abs(time - 50) < 0.05, 0)")], 0.1),
        ([rate_rule("x", "piecewise(1, time - 10 * floor(time / 10) < 0.1, 0)")], 1.0),
        ([rate_rule("x", "u"), event("time > 50", {"u": 1}), event("time > 50.1", {"u": 0})], 0.1),
    ],
)
def test_short_pulses_between_sparse_samples(parts, total, engine):
    model = se.load_model(document(parameter("x", 0), parameter("u", 0), *parts))
    assert model.simulate([0, 100], select=["x"], engine=engine).x[1] == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
@pytest.mark.parametrize(
    ("parts", "count"),
    [
        ([event("time == 1.7", {"n": "n + 1"})], 1),
        ([event("rem(time, 3) == 0", {"n": "n + 1"}, initial=False)], 4),
        ([parameter("due", 0.7), event("time == due && due < 5", {"n": "n + 1", "due": "due + 1"})], 5),
        ([event("A == 1", {"n": "n + 1", "A": 3})], 4),
    ],
)
def test_triggers_that_hold_for_an_instant(parts, count, engine):
    model = se.load_model(document(*DECAY, parameter("n", 0), *parts))
    assert model.simulate([10], select=["n"], engine=engine).n[0] == count


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
def test_tiny_states_beside_huge_ones(engine):
    parts = [parameter("tiny", 1e-12), parameter("huge", 1e9), rate_rule("tiny", "-2 * tiny"), rate_rule("huge", 1)]
    got = se.load_model(document(*parts)).simulate(t, engine=engine)
    np.testing.assert_allclose(got.tiny, 1e-12 * exp(-2 * t), rtol=1e-6)
