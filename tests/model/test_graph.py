"""The dependency graph and the conservation laws."""

import libsbml
import numpy as np
import pytest
import symengine

import sbml_estimate as se
from network_cases import build_dosing_model, build_network
from ode_cases import parse_test_formulas
from sbml_estimate.model.conservation import find_conservation_laws
from sbml_estimate.model.graph import group_overlapping_sets
from sbml_text import compartment, document, event, function, parameter, rate_rule, reaction, rule, species, tag

START = dict.fromkeys("ABC", 1)


def get_dependencies(model):
    return {state: set(needed) for state, needed in se.graph(model).dependencies.items()}


def test_edges_come_from_the_law_and_not_from_the_listed_modifiers():
    making = reaction("make", "", "A", "k * B")
    misleading = tag("listOfModifiers", tag("modifierSpeciesReference", species="C"))
    making = making.replace("<kineticLaw>", misleading + "<kineticLaw>")
    others = [reaction(f"lose_{id_}", id_, "", f"k * {id_}") for id_ in "BC"]
    text = document(compartment(), *(species(id_, 1) for id_ in "ABC"), parameter("k", 1), making, *others)
    assert get_dependencies(libsbml.readSBMLFromString(text)) == {"A": {"B"}, "B": {"B"}, "C": {"C"}}


def test_edges_pass_through_rules_and_functions():
    reactions = {"make": ("-> A", "first(total, A)"), "turn": ("B -> C", "k")}
    others = function("first", "lambda(x, unused, x)"), rule("total", "bound + B"), rule("bound", "2 * C")
    model = build_network(reactions, START, {"k": 1, "total": None, "bound": None}, *others)
    assert get_dependencies(model) == {"A": {"B", "C"}, "B": set(), "C": set()}


def test_a_trigger_an_assignment_and_a_delay_are_edges():
    decays = [rate_rule(id_, "-1") for id_ in "ABCD"]
    model = build_network({}, START | {"D": 1}, {}, *decays, event("B < 0.5", {"A": "C"}, delay="D"))
    assert get_dependencies(model)["A"] == {"B", "C", "D"}
    assert get_dependencies(build_dosing_model())["on"] == {"Plasma"}


def find_laws(rates):
    return find_conservation_laws(parse_test_formulas(rates))


def test_an_enzyme_and_its_substrate_are_conserved():
    rates = {"E": "-a * E * S + (b + c) * X", "S": "-a * E * S + b * X", "X": "a * E * S - (b + c) * X", "P": "c * X"}
    law_matrix = np.array([[law.get(state, 0.0) for state in rates] for law in find_laws(rates)])
    assert len(law_matrix) == 2
    assert np.linalg.matrix_rank([*law_matrix, [1, 0, 1, 0], [0, 1, 1, 1]]) == 2


def test_an_open_system_conserves_nothing():
    assert find_laws({"A": "k - a * A", "B": "a * A - b * B"}) == []


@pytest.mark.parametrize("seed", range(20))
def test_the_laws_span_the_left_null_space_of_a_random_network(seed):
    rng = np.random.default_rng(seed)
    changes = rng.choice([-2, -1, 0, 1, 2], (8, 5), p=[0.1, 0.2, 0.4, 0.2, 0.1])
    changes = changes[changes.any(axis=1)]
    fluxes = [symengine.Symbol(f"v{j}") for j in range(5)]
    rates = {f"x{i}": sum(int(n) * v for n, v in zip(row, fluxes, strict=True)) for i, row in enumerate(changes)}
    law_matrix = np.array([[law.get(state, 0.0) for state in rates] for law in find_conservation_laws(rates)])
    assert np.linalg.matrix_rank(law_matrix) == len(law_matrix) == len(changes) - np.linalg.matrix_rank(changes)
    np.testing.assert_allclose(law_matrix @ changes, 0, atol=1e-9)


def test_sets_are_grouped_through_chains_of_shared_elements():
    assert group_overlapping_sets(["ab", "x", "cd", "bc", ""]) == [[0, 2, 3], [1], [4]]


@pytest.mark.parametrize(("sets", "expected"), [([], []), (["", ""], [[0], [1]]), (["b", "a", "b"], [[0, 2], [1]])])
def test_overlapping_sets_are_grouped_in_order_of_first_index(sets, expected):
    assert group_overlapping_sets(sets) == expected
