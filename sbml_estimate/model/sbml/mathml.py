"""SBML's mathematics: from libSBML's trees to formulas, and from formulas to MathML."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import libsbml
import symengine

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.formula import Operation, build_formula
from sbml_estimate.model.model import TIME, Expr
from sbml_estimate.model.operators import (
    OPERATORS,
    get_branches,
    get_operands,
    get_operator_name,
    make_number,
    to_float,
)

_CONSTANTS = {
    libsbml.AST_NAME_TIME: TIME,
    libsbml.AST_NAME_AVOGADRO: make_number(6.02214179e23),  # The value that SBML Level 3 prescribes.
    libsbml.AST_CONSTANT_E: make_number(math.e),
    libsbml.AST_CONSTANT_PI: make_number(math.pi),
    libsbml.AST_CONSTANT_TRUE: symengine.true,
    libsbml.AST_CONSTANT_FALSE: symengine.false,
}
_OPERATORS = {
    getattr(libsbml, constant): name
    for name in OPERATORS
    for group in ("", "FUNCTION_", "LOGICAL_", "RELATIONAL_")
    if hasattr(libsbml, constant := f"AST_{group}{name.upper()}")
}


class _Node(NamedTuple):
    """A libSBML node. Inside a function's body, `arguments` holds the caller's node for each of its variables."""

    math: Any
    arguments: Mapping[str, _Node] | None = None


class MathReader:
    """Reads the formulas of one SBML model, and inlines its function definitions.

    Attributes:
        rates_of: The ids whose `rateOf` was met. Each became the symbol `rateOf(id)`, which the caller must define.
    """

    def __init__(self, model: Any) -> None:
        self._functions = {function.getId(): function for function in model.getListOfFunctionDefinitions()}
        self._term_count = 0
        self.rates_of: dict[str, None] = {}

    def read(self, tree: Any, resolve: Callable[[str], Expr], location: str) -> Expr:
        """Return the formula of a libSBML tree, which may be a number or a condition."""
        return build_formula(_Node(tree), lambda node: self._expand_node(node, resolve), location)

    def _expand_node(self, node: _Node, resolve: Callable[[str], Expr]) -> Expr | Operation[_Node]:
        node, kind = self._inline_calls(node)
        tree = node.math
        if kind == libsbml.AST_NAME:
            return resolve(tree.getName())
        if kind in (libsbml.AST_PLUS, libsbml.AST_TIMES):
            return _OPERATORS[kind], [_Node(child, node.arguments) for child in _flatten_operands(tree, kind)]
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == libsbml.AST_REAL_E:
            # libSBML multiplies by a power of ten, which can miss the nearest double.
            digits, _, exponent = repr(tree.getMantissa()).partition("e")
            return make_number(
                float(f"{digits}e{tree.getExponent() + int(exponent or 0)}" if "n" not in digits else digits)
            )
        if tree.isNumber():
            return make_number(tree.getValue())
        children = [_Node(child, node.arguments) for child in _get_children(tree)]
        if kind == libsbml.AST_FUNCTION_LOG:
            base_is_ten = len(children) == 1 or tree.isLog10()
            return ("log10", children[-1:]) if base_is_ten else ("log", children[::-1])
        if kind in _OPERATORS:
            return _OPERATORS[kind], children
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            return self._read_rate_of(children, resolve)
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise UnsupportedError("delay equations are not supported. Replace the delay by a chain of reactions.")
        raise UnsupportedError(f"the function '{tree.getName()}' is not supported. Use SBML's core MathML.")

    def _inline_calls(self, node: _Node) -> tuple[_Node, int]:
        """Return the node and its AST type after resolving function calls and bound variables."""
        for _ in range(limits.MAX_FORMULA_DEPTH):
            self._term_count += 1
            if self._term_count > limits.MAX_MODEL_TERMS:
                raise InputError(f"written out, the model's formulas have over {limits.MAX_MODEL_TERMS:,} terms.")
            kind = node.math.getType()
            if kind == libsbml.AST_FUNCTION:
                node = self._bind_arguments(node)
            elif kind == libsbml.AST_NAME and node.arguments and node.math.getName() in node.arguments:
                node = node.arguments[node.math.getName()]
            else:
                return node, kind
        raise InputError(f"its functions are nested over {limits.MAX_FORMULA_DEPTH} deep. Does one call itself?")

    def _bind_arguments(self, node: _Node) -> _Node:
        name = node.math.getName()
        function = self._functions.get(name)
        body = None if function is None else function.getBody()
        if function is None or body is None:
            raise InputError(f"the function '{name}' is not defined. Add its definition to the model.")
        variables = [function.getArgument(i).getName() for i in range(function.getNumArguments())]
        arguments = [_Node(child, node.arguments) for child in _get_children(node.math)]
        if len(arguments) != len(variables):
            raise InputError(f"the function '{name}' takes {len(variables)} arguments, not {len(arguments)}.")
        return _Node(body, dict(zip(variables, arguments, strict=True)))

    def _read_rate_of(self, children: list[_Node], resolve: Callable[[str], Expr]) -> Expr:
        targets = [self._inline_calls(child) for child in children]
        if [kind for _, kind in targets] != [libsbml.AST_NAME]:
            raise InputError("rateOf takes one id. Give its argument a name with a rule.")
        id_ = resolve(targets[0][0].math.getName()).name
        self.rates_of[id_] = None
        return symengine.Symbol(f"rateOf({id_})")


def _get_children(tree: Any) -> list[Any]:
    return [tree.getChild(i) for i in range(tree.getNumChildren())]


def _flatten_operands(tree: Any, kind: int) -> list[Any]:
    """Return the operands of a sum or product, which libSBML stores as nested pairs."""
    operands, stack = [], _get_children(tree)
    while stack:
        child = stack.pop()
        if child.getType() == kind:
            stack += _get_children(child)
        else:
            operands.append(child)
    return operands[::-1]


_TIME = '<csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">time</csymbol>'


def write_math(formula: Expr, ids: Mapping[str, str]) -> str:
    """Return a `math` element, with each symbol under its name in `ids` and each number to its last digit."""
    return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{_write_node(formula, ids)}</math>'


def _write_apply(name: str, *operands: str) -> str:
    return f"<apply><{name}/>{''.join(operands)}</apply>"


def _write_node(formula: Expr, ids: Mapping[str, str]) -> str:
    if formula.is_Symbol:
        return _TIME if formula == TIME else f"<ci>{ids[formula.name]}</ci>"
    arguments = get_operands(formula)
    if not arguments:
        return _write_constant(formula)
    name = get_operator_name(formula)
    if name == "times" or (name == "power" and _is_reciprocal(formula)):
        return _write_product(arguments if name == "times" else [formula], ids)
    if name == "power" and arguments[0] == symengine.E:
        return _write_apply("exp", _write_node(arguments[1], ids))
    if name == "piecewise":
        return _write_piecewise(get_branches(formula), ids)
    if name == "sign":
        return _write_piecewise(
            [(make_number(1), arguments[0] > 0), (make_number(-1), arguments[0] < 0), _OTHERWISE_ZERO], ids
        )
    if name == "gamma":
        return _write_apply("factorial", _write_node(arguments[0] - 1, ids))
    if name not in OPERATORS:
        raise UnsupportedError(f"SBML has no function '{name}', which the formula {formula} uses.")
    if f"arc{name[1:]}" in OPERATORS and name.startswith("a"):
        name = f"arc{name[1:]}"
    return _write_apply(name, *(_write_node(argument, ids) for argument in arguments))


_OTHERWISE_ZERO = (make_number(0), symengine.true)


def _write_constant(constant: Expr) -> str:
    if constant in (symengine.true, symengine.false):
        return "<true/>" if constant == symengine.true else "<false/>"
    value = to_float(constant)
    if math.isnan(value):
        return "<notanumber/>"
    if math.isinf(value):
        return "<infinity/>" if value > 0 else _write_apply("minus", "<infinity/>")
    return f"<cn>{value!r}</cn>"


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.args[1].is_Number and factor.args[1].is_negative)


def _write_product(factors: list[Expr], ids: Mapping[str, str]) -> str:
    """SymEngine holds `a / b` as `a * b^-1`, which is slower and rounds differently."""
    dividend = [_write_node(factor, ids) for factor in factors if not _is_reciprocal(factor)] or ["<cn>1</cn>"]
    divisor = [_write_node(factor.args[0] ** -factor.args[1], ids) for factor in factors if _is_reciprocal(factor)]
    if isinstance(factors[0], symengine.Rational) and factors[0].q != 1:
        dividend[0] = _write_constant(make_number(factors[0].p))
        divisor.append(_write_constant(make_number(factors[0].q)))
    products = [part[0] if len(part) == 1 else _write_apply("times", *part) for part in (dividend, divisor) if part]
    return _write_apply("divide", *products) if divisor else products[0]


def _write_piecewise(cases: list[tuple[Expr, Expr]], ids: Mapping[str, str]) -> str:
    parts = [
        f"<otherwise>{_write_node(value, ids)}</otherwise>"
        if condition == symengine.true
        else f"<piece>{_write_node(value, ids)}{_write_node(condition, ids)}</piece>"
        for value, condition in cases
    ]
    return f"<piecewise>{''.join(parts)}</piecewise>"
