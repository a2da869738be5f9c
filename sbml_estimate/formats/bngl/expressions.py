"""The expressions of `.net` files, translated to the syntax of `parse_formula`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import make_number

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SIGNED_NUMBER = re.compile(rf"[-+]?{NUMBER}")
_TOKEN = re.compile(
    rf"(?P<number>{NUMBER})|(?P<function>\w+)\s*\((?!\s*\))|(?P<name>\w+)(?:\s*\(\s*\))?|[~!<>=]=|&&|\|\||\*\*|\S"
)
_CONSTANTS = {"_pi": repr(math.pi), "_e": repr(math.e)}
_OPERATORS = {"~=": "!=", "~": "!"}
_TEMPLATES = {"if": "piecewise({1}, {0}, {2})", "rint": "floor(({0}) + 0.5)"}
_UNSUPPORTED_FUNCTIONS = ("tfun", "mratio")


def parse_expression(text: str, resolve: Callable[[str], Expr], context: str) -> Expr:
    """Return the formula for `text`. `resolve` receives each name, and `f` for a call `f()`."""
    if _SIGNED_NUMBER.fullmatch(text):
        return make_number(float(text))
    calls: list[tuple[str, list[list[str]]]] = [("", [[]])]  # The function and arguments of each open parenthesis.
    for match in _TOKEN.finditer(text):
        token, arguments = match[0], calls[-1][1]
        if match["function"] or token == "(":
            calls.append((match["function"] or "", [[]]))
        elif token == "," and len(calls) > 1:
            arguments.append([])
        elif token == ")" and len(calls) > 1:
            call = _format_call(calls.pop()[0], [" ".join(argument) for argument in arguments], context)
            calls[-1][1][-1].append(call)
        elif name := match["name"]:
            arguments[-1].append(_CONSTANTS.get(name, f"'{name}'"))
        else:
            arguments[-1].append(_OPERATORS.get(token, token))
    if len(calls) > 1:
        raise InputError(f"{context}: '{text:.200}' has an unclosed parenthesis. Close it.")
    return parse_formula(" ".join(calls[0][1][0]), resolve, context)


def _format_call(function: str, arguments: list[str], context: str) -> str:
    if function.lower() in _UNSUPPORTED_FUNCTIONS:
        raise UnsupportedError(f"{context}: the function {function} is unsupported. Write it as a formula.")
    if function in ("sum", "avg"):
        return f"((({') + ('.join(arguments)})) / {len(arguments) if function == 'avg' else 1})"
    if template := _TEMPLATES.get(function):
        if len(arguments) != (expected := template.count("{")):
            raise InputError(f"{context}: {function}() takes {expected} arguments, got {len(arguments)}.")
        return template.format(*arguments)
    return f"{function}({', '.join(arguments)})"
