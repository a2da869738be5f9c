import gc

import libsbml
import numpy as np
import pytest

import sbml_estimate as se
from sbml_text import DECAY, compartment, document, event, initially, parameter, rate_rule, reaction, rule, species

ENGINES = pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
DERIVED = document(
    compartment(),
    species("A"),
    species("B", amount=6),
    *(parameter(id_, value) for id_, value in {"p": 2, "k": None}.items()),
    initially("cell", "p"),
    initially("k", "p / 4"),
    initially("A", "3 * p"),
    reaction("R", "A", "", "k * A * cell"),
)
LOCAL = document(
    compartment(size=2),
    species("A", 1),
    species("B", amount=4),
    species("C", 3, is_amount=True),
    reaction("R1", "A", "", "k1 * A * cell", {"k1": 1}),
    reaction("R2", "B", "", "k1 * B * cell", {"k1": 2}),
)


def test_each_kind_of_source_gives_the_same_model(tmp_path):
    text = document(*DECAY)
    path = tmp_path / "my model.sbml"
    path.write_text(text)
    sbml_document = libsbml.readSBMLFromString(text)
    before = libsbml.writeSBMLToString(sbml_document)
    models = [se.load_model(source) for source in (text, path, str(path), sbml_document, se.load_model(path))]
    assert libsbml.writeSBMLToString(sbml_document) == before
    del sbml_document
    gc.collect()
    assert [model.parameters for model in models] == [{"cell": 2, "k": 0.5, "A_0": 3}] * 5


@pytest.mark.parametrize(
    ("source", "message"),
    [(3, "from a int"), ("missing.xml", "missing.xml"), ("p.yaml", "PEtab"), ("d.csv", "model first")],
)
def test_what_is_no_model(source, message):
    with pytest.raises(se.InputError, match=message):
        se.load_model(source)


def test_parameters_leave_out_what_is_computed():
    assert se.load_model(DERIVED).parameters == {"p": 2, "B_0": 3}


def test_an_initial_value_never_takes_a_parameters_name():
    model = se.load_model(document(*DECAY, parameter("A_0", 7), parameter("dose", 1), event("time > 1", {"dose": 0})))
    assert model.parameters == {"cell": 2, "k": 0.5, "A_0": 7, "dose": 1, "[A]_0": 3}
    assert model.simulate([0], model.parameters | {"[A]_0": 5}, ["A", "A_0"]).iloc[0].tolist() == [0, 5, 7]


def test_times_in_any_order_and_columns_as_selected():
    got = se.load_model(document(*DECAY)).simulate([2, 1, 2], select=["amount(A)", "k", "2 * [A] + time"])
    a = 3 * np.exp(-np.array([2, 1, 2]) / 2)
    assert list(got) == ["time", "amount(A)", "k", "2 * [A] + time"]
    np.testing.assert_allclose(got.T, [[2, 1, 2], 2 * a, [0.5] * 3, 2 * a + [2, 1, 2]], rtol=1e-7)


def test_default_columns_are_species_then_other_states():
    model = se.load_model(document(*DECAY, rate_rule("cell", 1), parameter("y"), rule("y", "A")))
    assert list(model.simulate([0, 1])) == ["time", "A", "cell"]


@ENGINES
def test_computed_values_follow_and_nothing_is_remembered(engine):
    model = se.load_model(DERIVED)
    for p in (2, 4, 2):
        got = model.simulate([1], {"p": p}, ["A", "B", "cell"], engine)
        np.testing.assert_allclose(got.iloc[0], [1, 3 * p * np.exp(-p / 4), 6 / p, p], rtol=1e-7)
    assert model.parameters["p"] == 2


@ENGINES
def test_values_in_any_order_and_unit(engine):
    model = se.load_model(LOCAL)
    values = {"amount(A)": 10, "[C]_0": 2, "cell": 5}
    for ordered in (values, dict(reversed(values.items()))):
        assert model.simulate([0], ordered, engine=engine).iloc[0].tolist() == pytest.approx([0, 2, 0.8, 10])


@ENGINES
def test_local_parameters_are_set_independently_and_exported_as_local(engine, tmp_path):
    model, values = se.load_model(LOCAL), {"R2.k1": 3, "cell": 4, "B_0": 5, "C_0": 7}
    model.to_sbml(tmp_path / "new.xml", values)
    saved = libsbml.readSBML(str(tmp_path / "new.xml"))
    assert [r.getKineticLaw().getParameter("k1").getValue() for r in saved.getModel().getListOfReactions()] == [1, 3]
    reloaded = se.load_model(tmp_path / "new.xml")
    for got in (model.simulate([1], values, engine=engine), reloaded.simulate([1], engine=engine)):
        np.testing.assert_allclose(got.iloc[0], [1, np.exp(-1), 5 * np.exp(-3), 7], rtol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [-1]}, "time 0"),
        ({"times": [np.nan]}, "nan"),
        ({"times": []}, "at least one"),
        ({"times": ["soon"]}, "soon"),
        ({"values": {"K": 1}}, "Did you mean 'k'"),
        ({"values": {"k": "1"}}, "Give a number"),
        ({"values": {"k": np.nan}}, "Give a number"),
        ({"values": {"R": 1}}, "computed from: cell, k"),
        ({"values": {"A": 1, "amount(A)": 2}}, "the same thing"),
        ({"select": ["[k]"]}, "Only a species"),
        ({"select": [1]}, "not text"),
        ({"engine": "fast"}, "fast"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.load_model(document(*DECAY)).simulate(**{"times": [1], **arguments})


def test_a_parameter_without_a_value_is_named():
    model = se.load_model(document(parameter("x", 0), parameter("k"), parameter("unused"), rate_rule("x", "k")))
    with pytest.raises(se.InputError, match=r"no value to k\."):
        model.simulate([1])
    assert model.simulate([1], {"k": 2}).x[0] == pytest.approx(2)
