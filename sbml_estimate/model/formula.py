"""Formulas from text, SymPy and JSON. Nothing here evaluates its input as code."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import symengine

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.model.model import TIME, Expr, OdeModel, sort_definitions
from sbml_estimate.model.operators import (
    TRAJECTORY_FUNCTIONS,
    apply_operator,
    as_number,
    get_operands,
    get_operator_name,
    is_condition,
    make_number,
    to_float,
)

Node = TypeVar("Node")
Operation = tuple[str, Sequence[Node]]
"""The name of one of `OPERATORS`, and the nodes of its arguments."""


def build_formula(root: Node, expand: Callable[[Node], Expr | Operation[Node]], location: str) -> Expr:
    """Return the formula for the tree at `root`, within the limits on depth and size.

    Args:
        expand: Returns the formula of a leaf, or the operation at any other node.
        location: The prefix of error messages.
    """
    node_count = 0
    term_counts: dict[Expr, int] = {}

    def count_terms(formula: Expr) -> int:
        """Return the expanded size of `formula`. Operations such as `rem` and `a < b < c` repeat an argument."""
        if formula.is_Number or formula.is_Symbol:
            return 1
        if formula not in term_counts:
            copies = 2 if isinstance(formula, symengine.sign) else 1  # SBML has it only as a piecewise.
            term_counts[formula] = 1 + copies * sum(map(count_terms, formula.args))
        return term_counts[formula]

    def visit(node: Node, depth: int) -> Expr:
        nonlocal node_count
        node_count += 1
        if depth > limits.MAX_FORMULA_DEPTH:
            raise InputError(f"it is nested over {limits.MAX_FORMULA_DEPTH} deep. Split it into rules.")
        result = expand(node)
        if isinstance(result, tuple):
            name, children = result
            result = apply_operator(name, [visit(child, depth + 1) for child in children])
        if max(node_count, count_terms(result)) > limits.MAX_FORMULA_TERMS:
            raise InputError(f"written out, it has over {limits.MAX_FORMULA_TERMS:,} terms. Split it into rules.")
        return result

    try:
        return visit(root, 0)
    except InputError as error:
        if str(error).startswith(location):  # The caller's name lookup has already added the prefix.
            raise
        raise type(error)(f"{location}: {error}") from None


_WORD = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<operator>\*\*|&&|\|\||[<>=!]=|(?:and|or|not)\b)
      | (?P<quoted>"[^"]*"|'[^']*'|`[^`]*`)
      | (?P<name>amount\((?:[^()]|\([^()]*\))*\)(?:_0)?
          | \([^()]*\)\.{_WORD} | (?:{_WORD})?\[[^\[\]]*\](?:\.{_WORD}|_0)?)
      | (?P<function>{_WORD})(?=\s*\()
      | (?P<word>{_WORD}(?:\.{_WORD})?)
      | (?P<sign>[-+*/^%<>!(),])
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_PYTHON_TOKENS = {"^": "**", "&&": "and", "||": "or", "!": "not"}
_FUNCTION_ALIASES = {"pow": "power", "ceil": "ceiling"}
_CONSTANTS = {
    "time": TIME,
    "pi": make_number(math.pi),
    "inf": symengine.oo,
    "nan": symengine.nan,
    "true": symengine.true,
    "false": symengine.false,
}
_PYTHON_OPERATORS: dict[type, str] = {
    ast.Add: "plus",
    ast.UAdd: "plus",
    ast.Sub: "minus",
    ast.USub: "minus",
    ast.Mult: "times",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.Mod: "rem",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.Eq: "eq",
    ast.NotEq: "neq",
    ast.Lt: "lt",
    ast.LtE: "leq",
    ast.Gt: "gt",
    ast.GtE: "geq",
}


def parse_formula(text: str, resolve: Callable[[str], Expr], location: str, allow_trajectory: bool = False) -> Expr:
    """Read a formula such as `scale * ([A] + 2 * amount(B))^n`. A condition's value is 1 or 0.

    `log` is natural unless a base follows, and `piecewise` takes value, condition, ..., otherwise. A name with
    spaces or signs goes in quotes.

    Args:
        resolve: Returns the formula for a name, or raises `InputError`. If it does so for `time`, `pi`, `inf`, `nan`,
            `true` or `false`, these have their usual meaning.
        location: The prefix of error messages.
        allow_trajectory: Whether the formula may call one of `TRAJECTORY_FUNCTIONS`.
    """
    context = f"{location}, formula '{text if len(text) < 200 else text[:200] + '...'}'"
    source, leaves = _tokenize_formula(text, resolve, context)
    for name in () if allow_trajectory else leaves.values():
        if isinstance(name, str) and name in TRAJECTORY_FUNCTIONS:
            raise InputError(f"{context}: {name}() cannot be used here. Use it in an observable or a constraint.")
    try:
        # Python's grammar gives the precedence. It sees only operators and numbered placeholders.
        tree = ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise InputError(f"{context}: it is too long or nested too deep. Split it into rules.") from None
    except SyntaxError as error:
        reason = "it is nested too deep" if "nested" in error.msg else "it cannot be read"
        raise InputError(f"{context}: {reason}. Check the brackets, and write each product with '*'.") from None
    return as_number(build_formula(tree, lambda node: _expand_python(node, leaves), context))


def _tokenize_formula(text: str, resolve: Callable[[str], Expr], context: str) -> tuple[str, dict[str, Any]]:
    """Return Python source with a placeholder for each number, name and function, and the placeholders' values."""
    if len(text) > limits.MAX_FORMULA_TERMS:
        raise InputError(f"{context}: it has over {limits.MAX_FORMULA_TERMS:,} characters. Split it into rules.")
    source: list[str] = []
    leaves: dict[str, Any] = {}
    for match in _TOKEN.finditer(text.strip()):
        kind, token = match.lastgroup, match[0].strip()
        if kind == "other":
            raise InputError(f"{context}: '{token}' is not an operator. Put a name that contains it in quotes.")
        if kind in ("operator", "sign"):
            source.append(_PYTHON_TOKENS.get(token, token))
            continue
        source.append(f"_{len(source)}")
        if kind == "number":
            leaves[source[-1]] = make_number(float(token))
        elif kind == "function":
            leaves[source[-1]] = _FUNCTION_ALIASES.get(token.lower(), token.lower())
        else:
            leaves[source[-1]] = _resolve_token(token[1:-1] if kind == "quoted" else token, resolve)
    return " ".join(source), leaves


def _resolve_token(name: str, resolve: Callable[[str], Expr]) -> Expr:
    try:
        return resolve(name)
    except InputError:
        if name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        raise


def _expand_python(node: ast.expr, leaves: dict[str, Any]) -> Expr | Operation[ast.expr]:
    match node:
        case ast.Name(id=placeholder):
            return leaves[placeholder]
        case ast.Call(func=ast.Name(id=placeholder), keywords=[]) if isinstance(leaves[placeholder], str):
            if leaves[placeholder] in ("min", "max") and len(node.args) == 1:
                name, argument = leaves[placeholder], leaves.get(getattr(node.args[0], "id", ""), "...")
                raise InputError(
                    f"{name}() compares its arguments at one time and needs at least two. For the extremum over time, "
                    f"write {name}_over_time({argument})."
                )
            return leaves[placeholder], node.args
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            terms: list[ast.expr] = []
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                terms.append(node.right if isinstance(node.op, ast.Add) else ast.UnaryOp(ast.USub(), node.right))
                node = node.left
            return "plus", [node, *reversed(terms)]
        case ast.BinOp():
            return _PYTHON_OPERATORS[type(node.op)], [node.left, node.right]
        case ast.UnaryOp():
            return _PYTHON_OPERATORS[type(node.op)], [node.operand]
        case ast.BoolOp():
            return _PYTHON_OPERATORS[type(node.op)], node.values
        case ast.Compare(ops=[comparison]):
            return _PYTHON_OPERATORS[type(comparison)], [node.left, *node.comparators]
        case ast.Compare():
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return "and", [ast.Compare(left, [comparison], [right]) for left, comparison, right in links]
    raise InputError("it cannot be read. Check the commas, and write each product with '*'.")


def from_sympy(formula: Any, resolve: Callable[[str], Expr] = symengine.Symbol, location: str = "A formula") -> Expr:
    """Convert a SymPy formula or a Python number. `resolve` gives the formula for each symbol's name."""

    def expand(node: Any) -> Expr | Operation[Any]:
        if isinstance(node, int | float):
            return make_number(node)
        if node.is_Symbol:
            return resolve(node.name)
        if node.is_Atom and node.is_Boolean:
            return symengine.true if node else symengine.false
        if node.is_Atom:
            return make_number(float(node) if node.is_extended_real else math.nan)
        if node.is_Piecewise:
            return "piecewise", [part for branch in node.args for part in branch.args]
        if get_operator_name(node) in ("ite", "heaviside", "mod"):
            return expand(_rewrite_sympy_function(node))
        return get_operator_name(node), node.args

    return as_number(build_formula(formula, expand, location))


def _rewrite_sympy_function(node: Any) -> Any:
    """Return SymPy's `ITE`, `Heaviside` or `Mod` in terms of `Piecewise` or `floor`."""
    import sympy

    if isinstance(node, sympy.ITE):
        return sympy.Piecewise((node.args[1], node.args[0]), (node.args[2], True), evaluate=False)
    return node.rewrite(sympy.floor if isinstance(node, sympy.Mod) else sympy.Piecewise, deep=False)


def evaluate_formula(formula: Expr, values: Mapping[str, float]) -> float:
    """Return the value of `formula` in double precision. Time defaults to 0, and any other id to NaN."""

    def visit(node: Expr) -> Expr:
        if node.is_Symbol:
            return make_number(values.get(node.name, 0.0 if node == TIME else math.nan))
        if not (arguments := get_operands(node)):
            return node if is_condition(node) else make_number(to_float(node))
        return apply_operator(get_operator_name(node), [visit(argument) for argument in arguments])

    return to_float(as_number(visit(formula)))


def compute_initial_values(model: OdeModel, values: Mapping[str, float] | None = None) -> dict[str, float]:
    """Return the initial value of each state and constant. `values` overrides the formulas of its ids."""
    all_values = {TIME.name: model.initial_time, **(values or {})}
    definitions = {id_: formula for id_, formula in {**model.rules, **model.initial}.items() if id_ not in all_values}
    for id_ in sort_definitions(definitions, model.initial):
        all_values[id_] = evaluate_formula(definitions[id_], all_values)
    return {id_: all_values[id_] for id_ in model.initial}


_JSON_CONSTANTS = {"inf": symengine.oo, "-inf": -symengine.oo, "nan": symengine.nan, "e": symengine.E}


def to_json(formula: Expr) -> Any:
    """Return `formula` as JSON data: a number, a boolean, an id, or a list of an operator and its arguments."""
    if formula.is_Symbol:
        return formula.name
    if formula in (symengine.true, symengine.false):
        return formula == symengine.true
    if arguments := get_operands(formula):
        return [get_operator_name(formula), *map(to_json, arguments)]
    if isinstance(formula, symengine.Rational):
        return int(formula.p) if formula.q == 1 else ["rational", int(formula.p), int(formula.q)]
    if formula == symengine.E:
        return ["e"]
    value = to_float(formula)
    return value if math.isfinite(value) else [str(value)]


def from_json(data: Any, location: str = "A saved formula") -> Expr:
    """Return the formula that `to_json` encoded as `data`, with exact numbers."""

    def expand(node: Any) -> Expr | Operation[Any]:
        match node:
            case bool():
                return symengine.true if node else symengine.false
            case int():
                return symengine.Integer(node)
            case float():
                return symengine.RealDouble(node)
            case str():
                return symengine.Symbol(node)
            case ["rational", int(numerator), int(denominator)] if denominator:
                return symengine.Rational(numerator, denominator)
            case [str(name)] if name in _JSON_CONSTANTS:
                return _JSON_CONSTANTS[name]
            case [str(name), *arguments]:
                return name, arguments
        raise InputError(f"{node!r:.80} is not a formula. The file is damaged.")

    return build_formula(data, expand, location)
