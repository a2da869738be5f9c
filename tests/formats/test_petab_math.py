import math
import random

import pytest
from petab.v1.math import sympify_petab
from symengine import Symbol

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.petab.math import read_formula, write_formula
from sbml_estimate.model.formula import evaluate_formula, parse_formula

POINT = {"a": 0.7, "b": 1.9, "c": 0.3}
IDS = {name: name for name in POINT}
TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc")
FUNCTIONS = ["exp", "sqrt", "ln", "log", "log2", "log10", "abs", "sign"]
FUNCTIONS += [f"{arc}{name}{h}" for arc in ("", "arc") for name in TRIGONOMETRY for h in ("", "h")]


def evaluate_text(text):
    return evaluate_formula(read_formula(text, Symbol, "here"), POINT)


def evaluate_with_petab(text):
    formula = sympify_petab(text)
    return complex(formula.subs({symbol: POINT[symbol.name] for symbol in formula.free_symbols}))


def generate_arithmetic(rng, depth):
    """A formula with no more brackets than chance gives it, so that precedence matters."""
    if depth == 0:
        return rng.choice(["a", "b", "c", "2", "1.5e-1", "-a"])
    left, right = generate_arithmetic(rng, depth - 1), generate_arithmetic(rng, depth - 1)
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "({} - {})", "{} ^ c ^ b * {}", "-b ^ -c / {} + {}"]
    return rng.choice([*forms, "min({}, {})", "max({}, {})", "pow(b, {}) - {}", "log(b, c) * {} * {}"]).format(
        left, right
    )


def test_both_parsers_and_the_writer_agree_on_random_arithmetic():
    rng, compared = random.Random(0), 0
    for _ in range(60):
        text = generate_arithmetic(rng, 2)
        if math.isfinite(value := evaluate_text(text)):
            assert evaluate_with_petab(text) == pytest.approx(value), text
            assert evaluate_with_petab(write_formula(read_formula(text, Symbol, ""), IDS)) == pytest.approx(value), text
            compared += 1
    assert compared > 40


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_means_what_it_does_in_the_library(name):
    text = f"{name}({'b' if name in ('arcsec', 'arccsc', 'arccosh', 'arccoth') else 'a'})"
    assert evaluate_text(text) == pytest.approx(evaluate_with_petab(text))
    assert evaluate_with_petab(write_formula(read_formula(text, Symbol, ""), IDS)) == pytest.approx(
        evaluate_with_petab(text)
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("piecewise(1, a > b, 2, a != c && !(b <= c), 3)", 2),
        ("piecewise(1, a < b || a < c && b < c, 0)", 0),
        ("2 * (a < b) + (b < a) + true", 3),
        ("piecewise(5, a - c, 6) + piecewise(50, a - a, 60)", 65),
        ("piecewise(5, b - 1.9, a > 1, 6, 7) * (c < 1)", 0),
        ("b**2", 3.61),
    ],
)
def test_logic(text, value):
    assert evaluate_text(text) == pytest.approx(value)
    assert evaluate_text(write_formula(read_formula(text, Symbol, ""), IDS)) == pytest.approx(value)


def test_xor_is_written_out_and_floor_is_refused():
    for text, value in (("xor(a < b, c < b)", 0), ("xor(a < b, c < b, c < a)", 1)):
        assert evaluate_text(write_formula(parse_formula(text, Symbol, ""), IDS)) == value
    with pytest.raises(UnsupportedError, match="no function floor"):
        write_formula(parse_formula("floor(a)", Symbol, ""), IDS)


@pytest.mark.parametrize(
    "text", ["a +", "a b", "a < ", "a.__class__", "open('f')", "exec(a)", "a; b", "(" * 3000 + "a < b" + ")" * 3000]
)
def test_anything_else_is_refused(text):
    def resolve(name):
        if name not in POINT:
            raise InputError(f"here: {name}")
        return Symbol(name)

    with pytest.raises(InputError, match="here"):
        read_formula(text, resolve, "here")


def test_huge_numbers_overflow_as_doubles_do():
    assert evaluate_text("piecewise(9^9^9^9^9, a < b, 1)") == math.inf


def test_petab_exposes_the_private_antlr_classes():
    """`formats.petab.math` uses these, so check them before raising the upper bound on petab."""
    from petab.v1.math import sympify

    for name in ("PetabMathExprLexer", "PetabMathExprParser", "InputStream", "CommonTokenStream", "MathErrorListener"):
        assert isinstance(getattr(sympify, name), type)
