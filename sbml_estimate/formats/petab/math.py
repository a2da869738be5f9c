"""Formulas in the math language of PEtab."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import symengine

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.petab.files import parse_cell
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model.formula import Operation, build_formula, parse_formula
from sbml_estimate.model.model import TIME, Expr
from sbml_estimate.model.operators import as_number, get_operator_name, make_number, to_float

IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*", re.ASCII)

_WITHOUT_LOGIC = re.compile(r"[\w\s.,+\-*/^()]*", re.ASCII)
_OPERATORS = {"+": "plus", "-": "minus", "*": "times", "/": "divide", "^": "power", "&&": "and", "||": "or", "!": "not"}
_OPERATORS |= {"==": "eq", "!=": "neq", "<": "lt", "<=": "leq", ">": "gt", ">=": "geq"}
_OPERATOR_TOKENS = {name: operator for operator, name in _OPERATORS.items()}


def read_formula(text: str, resolve: Callable[[str], Expr], location: str) -> Expr:
    """Return the expression in `text`, with each identifier replaced by `resolve(identifier)`."""
    if not text:
        raise InputError(f"{location} is empty. Give a number, a name or a formula.")
    value = parse_cell(text)
    if value is not None and math.isfinite(value):
        return make_number(value)
    if IDENTIFIER.fullmatch(text) and text not in ("true", "false", "inf"):
        return resolve(text)
    # Older problems write powers as Python does.
    text = text.replace("**", "^")
    # Importing the petab library is slow, and its grammar differs only in the precedence of comparisons and logic.
    if _WITHOUT_LOGIC.fullmatch(text):
        return parse_formula(text, resolve, location)
    return as_number(
        build_formula(_parse_syntax_tree(text, location), partial(_expand_node, resolve=resolve), location)
    )


def _parse_syntax_tree(text: str, location: str) -> Any:
    """Return the ANTLR syntax tree of `text`. This is the only use of petab's private parser classes.

    The public `sympify_petab` treats any number in a condition as true, and does not terminate on `9^9^9^9`.
    """
    from petab.v1.math import sympify as grammar

    if len(text) > limits.MAX_FORMULA_TERMS:
        raise InputError(
            f"{location} has over {limits.MAX_FORMULA_TERMS:,} characters. Split it into rules of the model."
        )
    if max(accumulate((char == "(") - (char == ")") for char in text)) > limits.MAX_FORMULA_DEPTH:
        raise InputError(
            f"{location} is nested over {limits.MAX_FORMULA_DEPTH} deep. Split it into rules of the model."
        )
    lexer = grammar.PetabMathExprLexer(grammar.InputStream(text))
    parser = grammar.PetabMathExprParser(grammar.CommonTokenStream(lexer))
    for stage in (lexer, parser):
        stage.removeErrorListeners()
        stage.addErrorListener(grammar.MathErrorListener())
    try:
        return parser.petabExpression().getChild(0)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{location}: {format_cell(text)} is not a PEtab formula ({error!s:.200}). Correct it."
        ) from None


def _expand_node(node: Any, resolve: Callable[[str], Expr]) -> Expr | Operation[Any]:
    while node.getChildCount() == 1 or (node.getChildCount() == 3 and _get_token(node.getChild(0)) == "("):
        node = node.getChild(node.getChildCount() // 2)
    if (token := _get_token(node)) is not None:
        value = {"true": 1.0, "false": 0.0, "inf": math.inf}.get(token)
        return (
            resolve(token)
            if value is None and token.isidentifier()
            else make_number(float(token if value is None else value))
        )
    match node.children:
        case [operator, operand]:
            return _OPERATORS[operator.getText()], [operand]
        case [left, operator, right]:
            return _OPERATORS[operator.getText()], [left, right]
    name = node.getChild(0).getText()
    return "power" if name == "pow" else name, node.getChild(2).children[::2]


def _get_token(node: Any) -> str | None:
    return None if node.getChildCount() else node.getText()


def write_formula(formula: Expr, ids: Mapping[str, str]) -> str:
    """Return `formula` in PEtab syntax at full precision. `ids` maps each symbol except time to its PEtab id."""
    if formula.is_Symbol:
        return "time" if formula == TIME else ids[formula.name]
    if formula in (symengine.true, symengine.false):
        return "true" if formula == symengine.true else "false"
    if formula.is_Number or not formula.args:
        # PEtab has no literal for the undefined value that a `piecewise` may end in.
        return write_number(to_float(formula)).replace("NaN", "(0 / 0)")
    name = get_operator_name(formula)
    if name == "power" and formula.args[0] == symengine.E:
        return f"exp({write_formula(formula.args[1], ids)})"
    if name in _OPERATOR_TOKENS or name == "xor":
        return _write_operation(name, formula.args, ids)
    arguments = [write_formula(argument, ids) for argument in formula.args]
    if name == "piecewise":
        # The last condition is always true, and PEtab omits it.
        return f"piecewise({', '.join(arguments[:-1])})"
    if name in ("min", "max"):
        return reduce(lambda left, right: f"{name}({left}, {right})", sorted(arguments))
    if name in ("floor", "ceiling", "gamma"):
        raise UnsupportedError(f"PEtab has no function {name}. Compute {formula} by an assignment rule in the model.")
    return f"{'arc' + name[1:] if name.startswith('a') and name != 'abs' else name}({arguments[0]})"


def write_number(value: float) -> str:
    """Return the shortest text that round-trips `value`."""
    return "NaN" if math.isnan(value) else repr(float(value)).removesuffix(".0")


def _write_operation(name: str, arguments: Sequence[Expr], ids: Mapping[str, str]) -> str:
    def write_operand(argument: Expr) -> str:
        text = write_formula(argument, ids)
        is_bare = not argument.args or argument.is_Number or (name == "plus" and (argument.is_Mul or argument.is_Pow))
        return text if is_bare and not text.startswith("-") else f"({text})"

    operands = list(map(write_operand, arguments))
    if name == "not":
        return f"!{operands[0]}"
    if name == "xor":
        return reduce(lambda left, right: f"(({left} || {right}) && !({left} && {right}))", operands)
    return f" {_OPERATOR_TOKENS[name]} ".join(sorted(operands) if name in ("plus", "times", "and", "or") else operands)
