"""Random damage to documents, and random formulas. Each is read or refused with an `InputError`, and nothing else.

SBML_ESTIMATE_FUZZ=100 tries a hundred times as many.
"""

import json
import math
import os
import random
from xml.dom import minidom

import pytest
import symengine

import sbml_estimate as se
from sbml_estimate.model import names
from sbml_estimate.model.formula import evaluate_formula, from_json, parse_formula, to_json
from sbml_estimate.model.model import OdeModel
from sbml_estimate.model.operators import OPERATORS, TRAJECTORY_FUNCTIONS
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.model.sbml.writer import write_sbml, write_sbml_with_values
from sbml_text import DECAY, compartment, document, event, function, initially, parameter, rate_rule, rule, species

SEEDS = range(300 * int(os.environ.get("SBML_ESTIMATE_FUZZ", 1)))
BASE_DOCUMENT = document(
    *DECAY,
    function("f", "lambda(x, y, piecewise(x, x < y, log(2, y)))"),
    compartment("bud"),
    species("B", amount=1, within="bud"),
    parameter("y"),
    rate_rule("bud", "f(k, time)"),
    rule("y", "rateOf(A) + 1.5e-3"),
    initially("A", "root(3, k)"),
    event("time > 1 && A != 2", {"B": "y", "k": 2}, delay="k", priority=1),
)
TOKENS = ["", "0", "-1", "1e400", "NaN", "INF", "true", "A", "cell", "R", "k", "f", "time", "a b", "é", "9" * 30]
TAGS = [*OPERATORS, "lambda", "bvar", "degree", "piece", "otherwise", "math", "apply", "cn", "ci", "csymbol"]


def mutate_document(rng):
    tree = minidom.parseString(BASE_DOCUMENT)
    elements = tree.getElementsByTagName("*")[1:]
    chosen = rng.sample(elements, rng.randint(1, 2))
    for element in sorted(chosen, key=elements.index, reverse=True):  # Children first, while they have a parent.
        other, attribute = rng.choice(elements).cloneNode(True), rng.choice(list(element.attributes.keys()) or ["id"])
        match rng.randrange(6):
            case 0:
                element.parentNode.removeChild(element)
            case 1:
                element.parentNode.appendChild(element.cloneNode(True))
            case 2:
                element.parentNode.replaceChild(other, element)
            case 3:
                element.setAttribute(attribute, rng.choice(TOKENS))
            case 4:
                element.tagName = rng.choice(TAGS)
            case 5:
                element.childNodes[:] = [tree.createTextNode(rng.choice(TOKENS))]
    return tree.toxml()


def test_damaged_documents():
    loaded = 0
    for seed in SEEDS:
        try:
            model = se.load_model(mutate_document(random.Random(seed)))
        except se.InputError:
            continue
        loaded += 1
        assert len(read_sbml(write_sbml(model.core)).states) == len(model.core.states), seed
        assert "<model" in write_sbml_with_values(model.core, dict.fromkeys(model.core.initial, 1.5)), seed
    assert 0 < loaded < len(SEEDS)


VALUES = {"a": 2.0, "b": -0.5}
LEAVES = [*VALUES, *VALUES, "time", "0", "1", "-1", "2.5", "1e308", "1e-320", "inf", "nan", "true"]
CALLS = [name for name in OPERATORS if name not in ("and", "or", "not", *TRAJECTORY_FUNCTIONS)]


def generate_formula(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(LEAVES)
    left, right = generate_formula(rng, depth - 1), generate_formula(rng, depth - 1)
    if rng.random() < 0.5:
        return f"({left} {rng.choice([*'+-*/^%<>', '<=', '==', '!=', '&&', '||'])} {right})"
    name = rng.choice(CALLS)
    min_arity = 2 if name in ("min", "max") else OPERATORS[name].min_arity  # The parser rejects min(x) and max(x).
    arity = rng.randint(min_arity, min(OPERATORS[name].max_arity, 3))
    return f"{name}({', '.join([left, right, 'a'][:arity])})"


def resolve_symbol(name):
    if name not in VALUES:
        raise se.InputError(name)
    return symengine.Symbol(name)


def test_random_formulas_keep_their_value_in_json_and_sbml():
    for seed in SEEDS:
        text = generate_formula(random.Random(seed), 3)
        formula = parse_formula(text, resolve_symbol, "here")
        value = pytest.approx(evaluate_formula(formula, VALUES), nan_ok=True)
        assert (
            evaluate_formula(from_json(json.loads(json.dumps(to_json(formula), allow_nan=False))), VALUES) == value
        ), text
        if math.isfinite(value.expected):
            written = write_sbml(OdeModel("m", dict.fromkeys(VALUES, symengine.S.One), {}, {"y": formula}))
            assert evaluate_formula(read_sbml(written).rules["y"], VALUES) == value, text


def test_jumbled_names_and_formulas():
    model, read = read_sbml(BASE_DOCUMENT), 0
    parts = [*"AkR[](){}.'\"%=1, \0\ud800\n-é*!<\\#", "_0", "amount(", "Values[", "**", "None", "not ", "sin", "b=1"]
    for seed in SEEDS:
        rng = random.Random(seed)
        try:
            names.resolve_formula(model, "".join(rng.choices(parts, k=rng.randint(0, 6))), "here")
            read += 1
        except se.InputError as error:
            assert str(error).startswith("here"), seed
    assert read
