"""What the reader refuses, what it forgives, and what the writer keeps. The meaning of each construct is in api/."""

import dataclasses
import subprocess

import libsbml
import pytest
import symengine

from sbml_estimate import InputError, UnsupportedError
from sbml_estimate.model.formula import compute_initial_values
from sbml_estimate.model.model import Event, OdeModel
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.model.sbml.writer import assign_sbml_ids, write_sbml, write_sbml_with_values
from sbml_text import (
    COMP,
    DECAY,
    compartment,
    definitions,
    document,
    event,
    external,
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

DECAY_DOCUMENT = document(*DECAY)
FBC = 'xmlns:fbc="http://www.sbml.org/sbml/level3/version1/fbc/version2" fbc:required="false"'
RANDOM_DRAW = (
    '<apply><csymbol definitionURL="http://www.sbml.org/sbml/symbols/distrib/normal">normal</csymbol>'
    "<cn>0</cn><cn>1</cn></apply>"
)


def declare_package(name, required):
    return f'xmlns:{name}="http://www.sbml.org/sbml/level3/version1/{name}/version1" {name}:required="{required}"'


def insert_element(name, element):
    return document(*DECAY, packages=declare_package(name, "true")).replace("</model>", f"{element}</model>")


def build_document_with_k(mathml):
    return document(*DECAY, initially("k", mathml))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (document(*DECAY, rule("k", "delay(A, 1)")), "rule for 'k': delay equations"),
        (document(*DECAY, tag("algebraicRule", math("k - A"))), "algebraic rules"),
        (document(*DECAY, reaction("F", "A", "", "A", fast=True), level=(3, 1)), "reaction 'F': fast reactions"),
        (document(*DECAY, reaction("F", "A", "", None), packages=FBC), "flux-balance"),
        (insert_element("qual", "<qual:listOfQualitativeSpecies/>"), "'qual'"),
        (insert_element("novel", "<novel:thing/>"), "'novel'"),
        (insert_element("novel", "").replace("<species ", '<species novel:kind="x" '), "'novel'"),
        (document(*DECAY, initially("k", RANDOM_DRAW), packages=declare_package("distrib", "true")), "'distrib'"),
    ],
)
def test_unsupported_constructs_are_named(text, message):
    with pytest.raises(UnsupportedError, match=message):
        read_sbml(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DECAY_DOCUMENT[:-20], "not valid XML"),
        ("<html><body/></html>", "no SBML model"),
        (DECAY_DOCUMENT.replace('value="0.5"', 'value="0,5"'), "line 2.*value"),
        (DECAY_DOCUMENT.replace("initialConcentration", "initialConcetration"), "initialConcetration"),
        (DECAY_DOCUMENT.replace("kineticLaw", "KineticLaw"), "KineticLaw"),
        (build_document_with_k("<cn>1,5</cn>"), "'1,5' is not a number"),
        (build_document_with_k('<cn type="integer">1.5</cn>'), "'1.5' is not an integer"),
        (build_document_with_k("<apply><sum/><cn>1</cn></apply>"), "sum"),
        (build_document_with_k("<apply><divide/><cn>1</cn></apply>"), "'divide' cannot take 1"),
        (build_document_with_k("<apply><math><cn>1</cn></math><cn>1</cn></apply>"), "inside another"),
        (build_document_with_k("kk"), "initial assignment to 'k': 'kk' is not defined"),
        (build_document_with_k("f(1)"), "function 'f' is not defined"),
        (build_document_with_k("R"), "k -> R -> k"),
        (document(*DECAY, function("f", "lambda(x, x)"), rule("k", "f(1, 2)")), "takes 1 arguments, not 2"),
        (document(*DECAY, function("f", "lambda(x, f(x))"), rule("k", "f(1)")), "call itself"),
        (document(*DECAY, parameter("A", 1)), "'A' is used twice"),
        (document(*DECAY, species("B", 1, within="cel")), "'cel' is not defined. Choose from: cell"),
        (document(*DECAY, species("B", 1, amount=1)), "disagree"),
        (document(*DECAY, reaction("S", "B", "", "1")), "reaction 'S': the species 'B'"),
        (document(*DECAY, rule("k", 1), rate_rule("k", 1)), "already sets 'k'"),
        (document(*DECAY, initially("k", 1), initially("k", 2)), "already sets 'k'"),
        (document(*DECAY, rule("k", 1), event("time > 1", {"k": 2})), "already sets 'k'"),
        (document(*DECAY, rate_rule("B", 1)), "'B' is not a species"),
        (document(*DECAY, conversionFactor="c"), "conversion factor 'c'"),
        (DECAY_DOCUMENT.replace("<sbml", '<!DOCTYPE sbml [<!ENTITY e "text">]><sbml'), "entity 'e'"),
        (document(submodel("s", "m"), packages=COMP, beside=definitions(m=[submodel("s", "m")])), "contain itself"),
        (document(submodel("s", "m"), packages=COMP), "'m', which is not defined"),
        (document(submodel("s", "m"), packages=COMP, beside=external("m", "absent.xml")), "'absent.xml' was not found"),
        (document(submodel("s", "m"), packages=COMP, beside=external("m", "urn:miriam:m")), "not a local file"),
    ],
)
def test_damage_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_sbml(text)


@pytest.mark.parametrize(
    "text",
    [
        DECAY_DOCUMENT.replace(' constant="false"', ""),
        DECAY_DOCUMENT.replace("<species ", '<species colour="red" sboTerm="none" metaid="1 2" '),
        DECAY_DOCUMENT.replace("<parameter ", '<parameter units="furlongs" '),
        DECAY_DOCUMENT.replace("<listOfSpecies>", "<listOfSpecies><annotation><a/><a><cn>x</cn></a></annotation>"),
        DECAY_DOCUMENT.replace("<listOfSpecies>", "<listOfParameters/><listOfSpecies>"),
        document(*DECAY, packages=FBC),
        document(*DECAY, packages=declare_package("novel", "false")),
        *(insert_element(name, "") for name in ("novel", "qual", "distrib", "spatial", "multi", "arrays")),
        document(*DECAY, function("unused", "lambda(x, y)")),
        "\n\n" + DECAY_DOCUMENT,
    ],
)
def test_harmless_errors_change_nothing(text):
    model, clean = read_sbml(text), read_sbml(DECAY_DOCUMENT)
    assert (model.initial, model.rates, model.rules) == (clean.initial, clean.rates, clean.rules)


@pytest.mark.parametrize(
    ("codec", "declared"), [("utf-8", "UTF-8"), ("utf-8-sig", "UTF-8"), ("utf-16", "UTF-16"), ("latin-1", "ISO-8859-1")]
)
def test_encodings(codec, declared, tmp_path):
    text = document(parameter("k", 1, name="µ &amp; é")).replace("UTF-8", declared)
    (tmp_path / "model.xml").write_bytes(text.replace("\n", "\r\n").encode(codec))
    model = read_sbml(tmp_path / "model.xml")
    assert model.aliases == read_sbml(write_sbml_with_values(model, {"k": 2})).aliases == {"µ & é": ("k",)}


def test_external_submodels_are_found_beside_the_file(tmp_path):
    directory = tmp_path / "my models"
    directory.mkdir()
    (directory / "part.xml").write_text(DECAY_DOCUMENT)
    (directory / "whole.xml").write_text(document(submodel("s", "m"), packages=COMP, beside=external("m", "part.xml")))
    model = read_sbml(directory / "whole.xml")
    assert compute_initial_values(read_sbml(write_sbml_with_values(model, {"s__k": 9}))) == {
        "s__cell": 2,
        "s__A": 3,
        "s__k": 9,
    }


@pytest.mark.parametrize(
    ("mathml", "value"),
    [
        ('<cn type="e-notation">1.1<sep/>-7</cn>', 1.1e-7),
        ('<cn type="rational">1<sep/>4</cn>', 0.25),
        ("9^(9^(9^9))", float("inf")),
        ("-1 / 0", -float("inf")),
        ("piecewise(1, 1.0 <= 1, 2)", 1),
        ("piecewise(1, NaN < 1, 2)", 2),
        ("piecewise(1, pi < 4, 2)", 1),
        ("<apply><times/></apply>", 1),
    ],
)
def test_numbers_behave_as_doubles(mathml, value):
    assert compute_initial_values(read_sbml(build_document_with_k(mathml)))["k"] == value


def test_a_literal_stoichiometry_is_not_a_constant_to_estimate():
    model = read_sbml(document(*DECAY, reaction("S", reference("A", 2, id="n"), "", "1")))
    assert model.constants == ("cell", "k")
    assert model.reactions["S"] == {"A": -2}


def test_values_replace_initial_assignments_and_keep_the_rest_of_the_document():
    text = document(*DECAY, species("B", amount=1, name="kept"), initially("A", "k"), rate_rule("cell", 1))
    written = write_sbml_with_values(read_sbml(text), {"amount(A)": 8, "sd_A": 1, "k": 1 / 3})
    assert 'name="kept"' in written
    expected = {"cell": 2, "amount(A)": 8, "amount(B)": 1, "k": 1 / 3}
    assert compute_initial_values(read_sbml(written)) == pytest.approx(expected, rel=1e-14)


def list_errors(text):
    written = libsbml.readSBMLFromString(text)
    written.checkConsistency()
    log = [written.getError(i) for i in range(written.getNumErrors())]
    return [error.getMessage() for error in log if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR]


def test_any_ids_and_all_digits_survive_writing():
    ids = ["a b", "a_b", "a.b", "time", "1<2 & 'x'", "α", "β"]  # noqa: RUF001
    initial = {id_: symengine.RealDouble(0.1 + 1 / (3 + i)) for i, id_ in enumerate(ids)}
    x = symengine.Symbol("a b")
    jump = Event("a_b", x > 1, {"a b": symengine.sign(x)}, delay=symengine.Symbol("time"), priority=x)
    model = OdeModel("no id", initial, {"a b": symengine.gamma(x) / 3}, events=(jump,))
    text, written = write_sbml(model), assign_sbml_ids(model)
    assert list_errors(text) == []
    assert written["a_b"] == "a_b"
    assert read_sbml(text).initial == {written[id_]: value for id_, value in initial.items()}


def test_reactions_are_written_as_reactions_unless_the_rates_differ():
    parts = [compartment("bud", 3), species("B", 1, within="bud"), species("E", 1), reaction("S", "A", "B B", "E * A")]
    model = read_sbml(document(*DECAY, *parts))
    assert list_errors(write_sbml(model)) == []
    assert read_sbml(write_sbml(model)).reactions == {"R": {"A": -1}, "S": {"A": -1, "B": 2}}
    changed = dataclasses.replace(model, rates={**model.rates, "B": symengine.Symbol("k")})
    assert read_sbml(write_sbml(changed)).rates == changed.rates


def test_a_crash_of_libsbml_while_merging_is_an_input_error(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, -11, b"", b""))
    with pytest.raises(InputError, match="libSBML crashed"):
        read_sbml(document(submodel("s", "m"), packages=COMP, beside=definitions(m=DECAY)))
