import json
import math

import pytest
import symengine
import sympy

from sbml_estimate import InputError
from sbml_estimate.model.formula import evaluate_formula, from_json, from_sympy, parse_formula, to_json
from sbml_estimate.model.model import TIME, list_symbols

VALUES = {"a": 2.0, "b": 3.0, "inf": 5.0}


def resolve_symbol(name):
    if name not in VALUES:
        raise InputError(f"no {name}")
    return symengine.Symbol(name)


EXPECTED_VALUES = {
    "a + b * 2 - 1 - 1": 6,
    "12 / a / b": 2,
    "-a^2": -4,
    "a^b^2": 512,
    "a ** -1": 0.5,
    "007 + .5e1 + 1.": 13,
    "log(exp(a)) + log(8, a) + log10(100) + ln(1)": 7,
    "Sqrt(b * b) + pow(a, b) + abs(-a)": 13,
    "-7 % b": -1,
    "piecewise(1, a > b, 2, a < b && !(a == 3), 3)": 2,
    "(1 < a < b) + (a > b or false) + (a != b)": 2,
    "inf + cos(pi)": 4,
    "a / 0": math.inf,
    "9^9^9^9": math.inf,
    "(2 * a)^2000000000": math.inf,
    "factorial(1000000000)": math.inf,
    "sqrt(-a)": math.nan,
    "(-8)^(1 / 3)": math.nan,
    "piecewise(1, a > b)": math.nan,
    " + ".join(["a"] * 1000): 2000,
}


@pytest.mark.parametrize("text", EXPECTED_VALUES, ids=lambda text: text[:30])
def test_meaning_and_json(text):
    formula = parse_formula(text, resolve_symbol, "here")
    assert evaluate_formula(formula, VALUES) == pytest.approx(EXPECTED_VALUES[text], nan_ok=True)
    assert from_json(json.loads(json.dumps(to_json(formula), allow_nan=False))) == formula


def test_names_reach_the_resolver_whole():
    names = ["[A]", "amount(A)", "R1.k1", "(my reaction).k1", "Values[k on]", "Values[k].InitialValue", "[A]_0", "λ"]
    formula = parse_formula(" * ".join([*names, "'IL-6'", "lambda"]), symengine.Symbol, "here")
    assert list_symbols(formula) == sorted([*names, "IL-6", "lambda"])


def test_time_is_time_unless_the_model_has_the_name():
    assert parse_formula("time", resolve_symbol, "here") == TIME
    assert parse_formula("time", symengine.Symbol, "here") != TIME


@pytest.mark.parametrize(
    "text",
    ["", "a +", "2 a", "2(a)", "(a", "a, b", "a = 1", "a $ b", "f(a)", "sin()", "sin(a)(b)", "a // b", "max(*a)"],
)
def test_what_is_no_formula(text):
    with pytest.raises(InputError, match="here, formula"):
        parse_formula(text, resolve_symbol, "here")


@pytest.mark.parametrize("wrapper", ["piecewise(a, {}, b)", "lt(a, {}, b)", "sign({} - a)", "quotient({}, b)"])
def test_operations_that_repeat_an_argument_count_towards_the_limit(wrapper):
    text = "a"
    for _ in range(60):
        text = wrapper.format(text)
    with pytest.raises(InputError, match="over 100,000 terms"):
        parse_formula(text, resolve_symbol, "here")


def test_the_error_location_appears_once():
    def refuse(name):
        raise InputError(f"here: no {name}")

    with pytest.raises(InputError, match=r"^here: no a$"):
        from_sympy(sympy.Symbol("a") + 1, refuse, "here")


def test_text_is_never_run(tmp_path):
    with pytest.raises(InputError):
        parse_formula(f"open('{tmp_path / 'made'}', 'w')", symengine.Symbol, "here")
    assert not list(tmp_path.iterdir())


def test_sympy_formulas_keep_their_value():
    a, b = sympy.symbols("a b")
    formulas = [
        sympy.Piecewise((sympy.exp(-a) / 3, (a > 1) & (b >= 3)), (sympy.oo, True)),
        sympy.sqrt(a) * sympy.pi + sympy.Max(a, b, 2.5) - sympy.acot(-b) + sympy.log(b, 10),
        sympy.floor(b / a) + sympy.sign(-a) + sympy.gamma(b) + sympy.Mod(-7, b) + sympy.Heaviside(b - 3),
    ]
    for formula in formulas:
        assert evaluate_formula(from_sympy(formula), VALUES) == pytest.approx(float(formula.subs({a: 2, b: 3})))


@pytest.mark.parametrize("data", [None, {}, [], [1], ["rational", 1, 0], ["unknown", 1], ["power", 1]])
def test_damaged_json(data):
    with pytest.raises(InputError):
        from_json(data)
