import pytest
from symengine import Integer, Symbol, symbols

from sbml_estimate import InputError
from sbml_estimate.model import names
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_text import compartment, document, initially, parameter, rate_rule, reaction, species

A, B, cell, bud = symbols("A B cell bud")
MODEL = read_sbml(
    document(
        compartment(size=2, name="cytosol"),
        compartment("bud", name="young bud"),
        rate_rule("bud", 1),
        species("A", 1, name="ATP"),
        species("B", 1, is_amount=True, name="IL-6"),
        species("C", 1, within="bud", name="ATP"),
        parameter("k", 1, name="IL-6 decay"),
        parameter("p", 1, name="k"),
        parameter("ModelValue_1", name="Initial for k"),
        initially("ModelValue_1", "p"),
        reaction("R1", "A", "", "k1", {"k1": 1}, name="first step"),
        reaction("R2", "A", "", "k1 * k2", {"k1": 1, "k2": 1}),
    )
)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        *[("A", A), ("[A]", A), ("amount(A)", A * cell), ("[ATP{cytosol}]", A), ("ATP{young bud}", Symbol("C"))],
        *[("B", B), ("[B]", B / cell), ("amount(B)", B), (" IL-6 ", B), ("[IL-6]", B / cell)],
        *[("k", Symbol("k")), ("IL-6 decay", Symbol("k")), ("Values[k]", Symbol("p")), ("Values[p]", Symbol("p"))],
        *[("R1.k1", Symbol("R1.k1")), ("(first step).k1", Symbol("R1.k1")), ("k2", Symbol("R2.k2"))],
        *[("(first step).Flux", Symbol("R1")), ("Compartments[cytosol].Volume", cell)],
    ],
)
def test_meanings(name, meaning):
    assert names.resolve_name(MODEL, name, "here") == meaning


@pytest.mark.parametrize(("name", "ids"), [("ATP", "A, C"), ("[ATP]", "A, C"), ("k1", "R1.k1, R2.k1")])
def test_a_name_that_fits_two_things_lists_both(name, ids):
    with pytest.raises(InputError, match=f"here: .* fits several .* {ids}"):
        names.find_name(MODEL, name, "here")


def test_unknown_names():
    assert names.find_name(MODEL, "R1.k2", "here") is None
    with pytest.raises(InputError, match=r"here: 'Cell' is not in the model. Did you mean 'cell'"):
        names.resolve_name(MODEL, "Cell", "here")


@pytest.mark.parametrize(
    ("name", "id_", "value"),
    [
        ("amount(A)", "A", 5 / cell),
        ("[B]_0", "B", 5 * cell),
        ("C", "amount(C)", 5 * bud),
        ("amount(C)_0", "amount(C)", 5),
        ("ModelValue_1", "p", 5),
        ("Values[k].InitialValue", "p", 5),
    ],
)
def test_assignments(name, id_, value):
    assert names.resolve_assignment(MODEL, name, Integer(5), "here") == (id_, value)


def test_a_name_wins_over_the_formula_that_it_looks_like():
    assert names.resolve_formula(MODEL, "IL-6", "here") == B
    assert names.resolve_formula(MODEL, "'IL-6' - 6", "here") == B - 6
