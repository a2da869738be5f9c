"""The operations that formulas may use, built with the arithmetic of doubles.

SymEngine evaluates eagerly and exactly: `9^9^9` never ends, `1/0` and `log(-1)` are complex, `1.0 <= 1` is false, and
a comparison with NaN raises. Every reader therefore builds its formulas through `apply`, which computes operations on
numbers as a simulator would, and gives each number one form.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import symengine
from symengine.lib.symengine_wrapper import Boolean

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.model import Expr

ZERO, ONE = symengine.Integer(0), symengine.Integer(1)
_MAX_INTEGER = 2**31
_VARIADIC = 2**31


def make_number(value: float) -> Expr:
    """Return `value` as a formula. Small integral values become integers, so that `1.0 * x^2.0` is `x^2`."""
    value = float(value)
    if math.isnan(value):
        return symengine.nan
    if math.isinf(value):
        return symengine.oo if value > 0 else -symengine.oo
    if value.is_integer() and abs(value) < _MAX_INTEGER:
        return symengine.Integer(int(value))
    return symengine.RealDouble(value)


def to_float(constant: Expr) -> float:
    """Return the value of a formula without symbols, or NaN if it has no real one."""
    if isinstance(constant, symengine.Rational):
        try:
            return int(constant.p) / int(constant.q)
        except OverflowError:
            return math.inf if constant.is_positive else -math.inf
    if constant in (symengine.oo, -symengine.oo):
        return math.inf if constant == symengine.oo else -math.inf
    try:
        return float(constant)
    except (TypeError, RuntimeError):
        return math.nan


def is_condition(formula: Expr) -> bool:
    """Return whether `formula` is Boolean rather than numeric."""
    return isinstance(formula, Boolean)


def as_number(formula: Expr) -> Expr:
    """Return `formula` with true converted to 1 and false to 0."""
    return symengine.Piecewise((ONE, formula), (ZERO, True)) if isinstance(formula, Boolean) else formula


def as_condition(formula: Expr) -> Expr:
    """Return `formula` with any nonzero value converted to true."""
    if isinstance(formula, Boolean):
        return formula
    if formula.is_Number:
        return _to_boolean(to_float(formula) != 0)
    if isinstance(formula, symengine.Piecewise):
        # A Boolean form keeps the inner conditions visible to the detection of switching times.
        result = symengine.false
        for value, condition in reversed(get_branches(formula)):
            truth = as_condition(value)
            if truth == symengine.true:
                result = symengine.Or(condition, result)
            else:
                result = symengine.Or(symengine.And(condition, truth), symengine.And(symengine.Not(condition), result))
        return result
    return symengine.Ne(formula, ZERO)


def get_branches(piecewise: Expr) -> list[tuple[Expr, Expr]]:
    """Return the (value, condition) pairs of a `Piecewise`."""
    arguments = piecewise.args
    return list(zip(arguments[::2], arguments[1::2], strict=True))


def _to_boolean(value: bool) -> Expr:
    return symengine.true if value else symengine.false


def _get_coefficient(formula: Expr) -> Expr:
    first = formula.args[0] if formula.is_Mul else ONE
    return first if first.is_Number else ONE


def _round_coefficient(formula: Expr) -> Expr:
    """Return `formula` with a numeric result, or a rational coefficient above 2^53, rounded to a double."""
    if formula.is_Number:
        return make_number(to_float(formula))
    factor = _get_coefficient(formula)
    if isinstance(factor, symengine.Rational) and max(abs(factor.p), factor.q) > 2**53:
        return symengine.Mul(make_number(to_float(factor)), *formula.args[1:])
    return formula


def _multiply(*factors: Expr) -> Expr:
    return _round_coefficient(symengine.Mul(*factors))


def _add(*terms: Expr) -> Expr:
    return _round_coefficient(symengine.Add(*terms))


def _subtract(first: Expr, second: Expr | None = None) -> Expr:
    return -first if second is None else _round_coefficient(first - second)


def _divide(numerator: Expr, denominator: Expr) -> Expr:
    return _round_coefficient(numerator * symengine.oo if denominator == ZERO else numerator / denominator)


def _build_power(base: Expr, exponent: Expr) -> Expr:
    if symengine.nan in (base, exponent):
        return symengine.nan
    factor = _get_coefficient(base)
    if exponent.is_Number and factor not in (ONE, -ONE):
        magnitude = make_number(abs(to_float(factor)))
        symbolic_factor = symengine.Mul(*base.args[1:]) * (-1 if factor.is_negative else 1)
        return _multiply(apply_operator("power", [magnitude, exponent]), symbolic_factor**exponent)
    return _round_coefficient(base**exponent)


def _build_root(*arguments: Expr) -> Expr:
    degree = arguments[0] if len(arguments) == 2 else make_number(2)
    return apply_operator("power", [arguments[-1], apply_operator("divide", [ONE, degree])])


def _build_log(value: Expr, base: Expr | None = None) -> Expr:
    return (
        apply_operator("ln", [value])
        if base is None
        else apply_operator("divide", [apply_operator("ln", [value]), apply_operator("ln", [base])])
    )


def _build_quotient(numerator: Expr, denominator: Expr) -> Expr:
    """Return the quotient rounded towards zero, as MathML defines it."""
    ratio = apply_operator("divide", [numerator, denominator])
    return _build_piecewise(
        apply_operator("ceiling", [ratio]), apply_operator("lt", [ratio, ZERO]), apply_operator("floor", [ratio])
    )


def _build_remainder(numerator: Expr, denominator: Expr) -> Expr:
    return apply_operator(
        "minus", [numerator, apply_operator("times", [denominator, _build_quotient(numerator, denominator)])]
    )


def _build_piecewise(*arguments: Expr) -> Expr:
    """Return a `Piecewise` from value, condition, ..., and an optional default value, which is otherwise NaN."""
    pairs = zip(arguments[::2], arguments[1::2], strict=False)
    otherwise = as_number(arguments[-1]) if len(arguments) % 2 else symengine.nan
    return symengine.Piecewise(*((as_number(value), as_condition(test)) for value, test in pairs), (otherwise, True))


def _compute_gamma(value: float) -> float:
    try:
        return math.gamma(value)
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class Operator:
    """An operation, on formulas and on doubles.

    Attributes:
        numeric: Used when all arguments are numbers.
        coerce: Converts each argument to the kind that the operation needs.
    """

    symbolic: Callable[..., Expr]
    numeric: Callable[..., Any] | None = None
    min_arity: int = 1
    max_arity: int = 1
    coerce: Callable[[Expr], Expr] = as_number


def _make_comparison(symbolic: Callable[[Expr, Expr], Expr], numeric: Callable[[float, float], bool]) -> Operator:
    def compare(left: Expr, right: Expr) -> Expr:
        if symengine.nan in (left, right):
            return _to_boolean(numeric(math.nan, 0.0))
        if left.is_Number and right.is_Number:
            return _to_boolean(numeric(to_float(left), to_float(right)))
        return symbolic(left, right)

    return Operator(lambda *chain: symengine.And(*(compare(*pair) for pair in pairwise(chain))), max_arity=_VARIADIC)


def _make_logical(symbolic: Callable[..., Expr], min_arity: int = 0, max_arity: int = _VARIADIC) -> Operator:
    return Operator(symbolic, min_arity=min_arity, max_arity=max_arity, coerce=as_condition)


def _make_trigonometric_operators() -> dict[str, Operator]:
    table = {}
    for name, reciprocal in {"sin": "csc", "cos": "sec", "tan": "cot"}.items():
        for h in ("", "h"):
            direct, inverse = getattr(np, name + h), getattr(np, f"arc{name}{h}")
            numeric = {
                name + h: direct,
                f"a{name}{h}": inverse,
                reciprocal + h: lambda x, function=direct: 1 / function(x),
                f"a{reciprocal}{h}": lambda x, function=inverse: function(1 / x),
            }
            for key, function in numeric.items():
                table[key] = Operator(getattr(symengine, key), function)
                if key.startswith("a"):
                    table["arc" + key[1:]] = table[key]
    return table


def _make_extremum(name: str) -> Operator:
    """Return an extremum over time that moves a logarithm outside, where its argument may pass through 0."""
    function = symengine.Function(name)

    def build_call(argument: Expr) -> Expr:
        factor, term = argument.args if argument.is_Mul and len(argument.args) == 2 else (ONE, argument)
        if not (isinstance(term, symengine.log) and factor.is_Number and factor.is_positive):
            return function(argument)
        call = function(term.args[0])
        return call if name == "time_of_max" else factor * symengine.log(call)

    return Operator(build_call)


TRAJECTORY_FUNCTIONS = {
    "value_at": ("f", "t"),
    "max_over_time": ("f",),
    "min_over_time": ("f",),
    "time_of_max": ("f",),
    "time_to": ("f", "level"),
    "integral": ("f",),
    "increment": ("f",),
}
"""The functions of a whole solution, with their parameters. They stay symbolic until a plan is built."""

OPERATORS: dict[str, Operator] = {
    "plus": Operator(_add, lambda *terms: sum(terms), 0, _VARIADIC),
    "times": Operator(_multiply, lambda *factors: math.prod(factors), 0, _VARIADIC),
    "minus": Operator(_subtract, None, 1, 2),
    "divide": Operator(_divide, np.divide, 2, 2),
    "power": Operator(_build_power, np.power, 2, 2),
    "root": Operator(_build_root, None, 1, 2),
    "sqrt": Operator(_build_root),
    "exp": Operator(symengine.exp, np.exp),
    "ln": Operator(symengine.log, np.log),
    "log": Operator(_build_log, None, 1, 2),
    "log2": Operator(lambda value: _build_log(value, make_number(2)), np.log2),
    "log10": Operator(lambda value: _build_log(value, make_number(10)), np.log10),
    "abs": Operator(symengine.Abs, np.abs),
    "sign": Operator(symengine.sign, np.sign),
    "floor": Operator(symengine.floor, np.floor),
    "ceiling": Operator(symengine.ceiling, np.ceil),
    "gamma": Operator(symengine.gamma, _compute_gamma),
    "factorial": Operator(lambda value: apply_operator("gamma", [_add(value, ONE)])),
    "min": Operator(symengine.Min, lambda *values: np.min(values), 1, _VARIADIC),
    "max": Operator(symengine.Max, lambda *values: np.max(values), 1, _VARIADIC),
    "quotient": Operator(_build_quotient, None, 2, 2),
    "rem": Operator(_build_remainder, np.fmod, 2, 2),
    "piecewise": Operator(_build_piecewise, None, 0, _VARIADIC, coerce=lambda argument: argument),
    "eq": _make_comparison(symengine.Eq, operator.eq),
    "neq": _make_comparison(symengine.Ne, operator.ne),
    "lt": _make_comparison(symengine.Lt, operator.lt),
    "leq": _make_comparison(symengine.Le, operator.le),
    "gt": _make_comparison(symengine.Gt, operator.gt),
    "geq": _make_comparison(symengine.Ge, operator.ge),
    "and": _make_logical(symengine.And),
    "or": _make_logical(symengine.Or),
    "xor": _make_logical(symengine.Xor),
    "not": _make_logical(symengine.Not, 1, 1),
    "implies": _make_logical(lambda premise, conclusion: symengine.Or(symengine.Not(premise), conclusion), 2, 2),
    **_make_trigonometric_operators(),
    **{
        name: Operator(symengine.Function(name), None, len(parameters), len(parameters))
        for name, parameters in TRAJECTORY_FUNCTIONS.items()
    },
    **{name: _make_extremum(name) for name in ("max_over_time", "min_over_time", "time_of_max")},
}
"""By their MathML names, where they have one. `root` takes its degree first, and `log` its base last."""


def apply_operator(name: str, arguments: Sequence[Expr]) -> Expr:
    """Return the operator `name` applied to `arguments`. The caller adds the location to an `InputError`."""
    if name not in OPERATORS:
        raise UnsupportedError(f"the function '{name}' is not known. Write it with the usual mathematical functions.")
    operation = OPERATORS[name]
    if not operation.min_arity <= len(arguments) <= operation.max_arity:
        signature = f"{name}({', '.join(TRAJECTORY_FUNCTIONS[name])})" if name in TRAJECTORY_FUNCTIONS else None
        hint = f"Write {signature}." if signature else "Correct the formula."
        raise InputError(f"'{name}' cannot take {len(arguments)} arguments. {hint}")
    arguments = [operation.coerce(argument) for argument in arguments]
    if operation.numeric and all(argument.is_Number for argument in arguments):
        with np.errstate(all="ignore"):
            return make_number(operation.numeric(*(np.float64(to_float(argument)) for argument in arguments)))
    try:
        return operation.symbolic(*arguments)
    except RuntimeError as error:
        raise InputError(f"'{name}' has no value for its arguments ({error}). Correct the formula.") from error


_OPERATOR_OF_CLASS = {
    "Add": "plus",
    "Mul": "times",
    "Pow": "power",
    "log": "ln",
    "Equality": "eq",
    "Unequality": "neq",
    "StrictLessThan": "lt",
    "LessThan": "leq",
    "StrictGreaterThan": "gt",
    "GreaterThan": "geq",
}


def get_operator_name(formula: Any) -> str:
    """Return the name in `OPERATORS` of the outermost operation of a SymEngine or SymPy formula."""
    if isinstance(formula, symengine.FunctionSymbol):
        return str(formula.get_name())
    kind = type(formula).__name__
    return _OPERATOR_OF_CLASS.get(kind) or kind.lower()


def get_operands(formula: Expr) -> list[Expr]:
    """Return the arguments of the outermost operation, with a coefficient first.

    Where their order is free, SymEngine's depends on how the formula was built. This one does not, so a formula
    is written and rounded the same after it has been saved or sent to a worker.
    """
    if formula.is_Number:
        return []
    if get_operator_name(formula) in ("plus", "times", "and", "or", "xor", "min", "max"):
        return sorted(formula.args, key=lambda operand: (not operand.is_Number, hash(operand)))
    return list(formula.args)
