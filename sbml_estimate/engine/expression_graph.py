"""Formulas as straight-line arithmetic in which nothing is computed twice, and their sparse derivatives.

SymEngine's derivatives are unsuitable for the kernels: they repeat each shared rule, are NaN where a power's base is
zero, and stay symbolic for `abs`, `min` and `floor`.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import symengine

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.model import Expr, list_symbols, sort_definitions

Node = int

COMPARISONS = {"StrictLessThan": "olt", "LessThan": "ole", "Equality": "oeq", "Unequality": "une"}
_CONNECTIVES = {"And": "and", "Or": "or", "Xor": "xor"}
ELEMENTARY = ("log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
_LIBM = {"Abs": "fabs", "floor": "floor", "ceiling": "ceil", "gamma": "tgamma", "loggamma": "lgamma"}
_LIBM |= {name: name for name in (*ELEMENTARY, "erfc", "log1p")}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_MAX_UNROLLED_POWER = 16

log1p = symengine.Function("log1p")
"""log(1 + x), accurate for small x. SymEngine has no such function, so only an `ExpressionGraph` evaluates it."""


def evaluate_constant(formula: Expr) -> float:
    """Return the value of a formula without symbols: infinite after a division by zero, and NaN where it is not
    real.
    """
    try:
        return float(formula)
    except (RuntimeError, TypeError):
        return {"Infinity": math.inf, "ComplexInfinity": math.inf, "NegativeInfinity": -math.inf}.get(
            type(formula).__name__, math.nan
        )


class ExpressionGraph:
    """A list of operations, each `(name, *earlier nodes)`, or `("read", id)` or `("number", text)`.

    The order depends on the formulas' shapes and on `ranks`, but not on their symbols' names, so that models of one
    form give one graph.
    """

    def __init__(self, rules: Mapping[str, Expr], ranks: Mapping[str, int]) -> None:
        self.operations: list[tuple[Any, ...]] = []
        self._rules, self._ranks = rules, ranks
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._lowered: dict[Expr, Node] = {}
        self._structure_hashes: dict[Expr, int] = {}
        self.zero, self.one = self.add_constant(0.0), self.add_constant(1.0)

    def emit(self, *operation: Any) -> Node:
        node = self._nodes.setdefault(operation, len(self.operations))
        if node == len(self.operations):
            self.operations.append(operation)
        return node

    def add_constant(self, value: float) -> Node:
        return self.emit("number", repr(float(value)))

    def sum(self, terms: Iterable[Node]) -> Node:
        terms = [term for term in terms if term != self.zero] or [self.zero]
        return terms[0] if len(terms) == 1 else self.emit("sum", *terms)

    def multiply(self, a: Node, b: Node) -> Node:
        if a == self.one or b == self.zero:
            return b
        return a if b == self.one or a == self.zero else self.emit("fmul", min(a, b), max(a, b))

    def invert(self, a: Node) -> Node:
        return self.emit("fdiv", self.one, a)

    def negate(self, a: Node) -> Node:
        return self.multiply(self.add_constant(-1.0), a)

    def list_reads(self) -> list[str]:
        """Return the ids that the graph reads, in order of first use."""
        return [operation[1] for operation in self.operations if operation[0] == "read"]

    def define(self, id_: str, node: Node) -> None:
        """Bind `id_` to `node` in the formulas that are lowered from now on."""
        self._lowered[symengine.Symbol(id_)] = node

    def lower(self, formulas: Iterable[Expr]) -> list[Node]:
        """Add formulas, and return the nodes that hold their values."""
        formulas = list(formulas)
        rules = sort_definitions(self._rules, (id_ for formula in formulas for id_ in list_symbols(formula)))
        for id_ in rules:
            self._hash_structure(symengine.Symbol(id_))
        if (
            len(rules) > 1 and self._compute_rule_depth(rules) > 20
        ):  # In order, so that a long chain of rules needs no recursion.
            for id_ in rules:
                self._lower_formula(symengine.Symbol(id_))
        return [self._lower_formula(formula) for formula in formulas]

    def _compute_rule_depth(self, rules: list[str]) -> int:
        depths: dict[str, int] = {}
        for id_ in rules:
            depths[id_] = 1 + max((depths.get(other, 0) for other in list_symbols(self._rules[id_])), default=0)
        return max(depths.values())

    def _hash_structure(self, formula: Expr) -> int:
        structure_hash = self._structure_hashes.get(formula)
        if structure_hash is None:
            if formula.is_Symbol:
                rule = self._rules.get(formula.name)
                structure_hash = (
                    hash((1, self._ranks.get(formula.name, -9))) if rule is None else self._hash_structure(rule)
                )
            elif formula.is_Number:
                structure_hash = zlib.crc32(str(formula).encode())
            else:
                parts = [self._hash_structure(argument) for argument in formula.args]
                kind = zlib.crc32(type(formula).__name__.encode())
                structure_hash = hash((kind, *(sorted(parts) if formula.is_Add or formula.is_Mul else parts)))
            self._structure_hashes[formula] = structure_hash
        return structure_hash

    def _lower_sorted(self, formulas: Iterable[Expr]) -> list[Node]:
        return [
            self._lower_formula(formula)
            for formula in sorted(formulas, key=lambda f: (self._hash_structure(f), hash(f)))
        ]

    def _lower_formula(self, formula: Expr) -> Node:
        node = self._lowered.get(formula)
        if node is None:
            node = self._lowered[formula] = self._translate_formula(formula)
        return node

    def _translate_formula(self, formula: Expr) -> Node:
        if formula.is_Symbol:
            rule = self._rules.get(formula.name)
            return self.emit("read", formula.name) if rule is None else self._lower_formula(rule)
        kind = type(formula).__name__
        if isinstance(formula, symengine.FunctionSymbol) and formula.get_name() == "log1p":
            kind = "log1p"
        if kind in ("BooleanTrue", "BooleanFalse"):
            return self.emit("oeq", self.one, self.one if kind == "BooleanTrue" else self.zero)
        if formula.is_Number or not formula.args:
            return self.add_constant(evaluate_constant(formula))
        if kind == "Add":
            return self.sum(self._lower_sorted(formula.args))
        if kind == "Mul" and formula.args[0].is_Rational and not formula.args[0].is_Integer:
            numerator, denominator = formula.args[
                0
            ].get_num_den()  # 49 * (1 / 49) is not 1, which matters inside `floor`.
            factors = [self.add_constant(evaluate_constant(numerator)), *self._lower_sorted(formula.args[1:])]
            return self.emit(
                "fdiv", functools.reduce(self.multiply, factors), self.add_constant(evaluate_constant(denominator))
            )
        if kind == "Mul":
            return functools.reduce(self.multiply, self._lower_sorted(formula.args))
        if kind == "Pow":
            return self._lower_power(*formula.args)
        if kind in _CONNECTIVES:
            return functools.reduce(lambda a, b: self.emit(_CONNECTIVES[kind], a, b), self._lower_sorted(formula.args))
        if kind in ("Min", "Max"):
            return functools.reduce(functools.partial(self._lower_extremum, kind), self._lower_sorted(formula.args))
        return self._lower_function(kind, [self._lower_formula(argument) for argument in formula.args])

    def _lower_extremum(self, kind: str, a: Node, b: Node) -> Node:
        return self.emit("select", self.emit("olt", a, b), *((a, b) if kind == "Min" else (b, a)))

    def _lower_function(self, kind: str, arguments: list[Node]) -> Node:
        first = arguments[0]
        if kind in COMPARISONS:
            return self.emit(COMPARISONS[kind], *arguments)
        if kind in _LIBM:
            return self.emit(_LIBM[kind], first)
        if kind in _RECIPROCALS:
            return self.invert(self.emit(_RECIPROCALS[kind], first))
        if kind[0] == "a" and kind[1:] in _RECIPROCALS:
            return self.emit("a" + _RECIPROCALS[kind[1:]], self.invert(first))
        if kind == "Not":
            return self.emit("xor", first, self._lower_formula(symengine.true))
        if kind == "sign":
            return self._lower_sign(first)
        if kind == "Piecewise":
            value = self.add_constant(math.nan)
            for branch, condition in reversed(list(zip(arguments[::2], arguments[1::2], strict=True))):
                always = condition == self._lower_formula(symengine.true)
                value = branch if always else self.emit("select", condition, branch, value)
            return value
        raise UnsupportedError(f"The function '{kind}' is not supported. Write it with elementary functions.")

    def _lower_sign(self, a: Node) -> Node:
        negative = self.emit("select", self.emit("olt", a, self.zero), self.add_constant(-1.0), self.zero)
        return self.emit("select", self.emit("olt", self.zero, a), self.one, negative)

    def _lower_power(self, base: Expr, exponent: Expr) -> Node:
        if base == symengine.E:
            return self.emit("exp", self._lower_formula(exponent))
        a, power = self._lower_formula(base), evaluate_constant(exponent) if exponent.is_Number else math.nan
        if abs(power) <= _MAX_UNROLLED_POWER and (2 * power).is_integer():
            factors = [a] * int(abs(power)) + ([] if power.is_integer() else [self.emit("sqrt", a)])
            product = functools.reduce(self.multiply, factors, self.one)
            return product if power >= 0 else self.invert(product)
        return self.emit("power", a, self._lower_formula(exponent), self.emit("log", a))

    def differentiate(self, outputs: list[Node], requested_ids: Container[str]) -> list[dict[str, Node]]:
        """Return for each output, the nodes of its derivatives by the `requested_ids` that it depends on."""
        gradients: dict[Node, dict[str, Node]] = {}
        for node in self.list_dependencies(outputs):
            name, *arguments = self.operations[node]
            if name == "read":
                gradients[node] = {arguments[0]: self.one} if arguments[0] in requested_ids else {}
            elif name == "number" or not any(gradients[argument] for argument in arguments):
                gradients[node] = {}
            elif name == "select":
                if_true, if_false = gradients[arguments[1]], gradients[arguments[2]]
                gradients[node] = {
                    id_: self.emit("select", arguments[0], if_true.get(id_, self.zero), if_false.get(id_, self.zero))
                    for id_ in if_true | if_false
                }
            else:
                gradients[node] = self._apply_chain_rule(node, gradients)
        return [gradients[output] for output in outputs]

    def _apply_chain_rule(self, node: Node, gradients: Mapping[Node, dict[str, Node]]) -> dict[str, Node]:
        name, *arguments = self.operations[node]
        terms: dict[str, list[Node]] = {}
        for index, argument in enumerate(arguments):
            partial = self._build_partial(node, name, arguments, index) if gradients[argument] else self.zero
            if partial != self.zero:
                for id_, derivative in gradients[argument].items():
                    terms.setdefault(id_, []).append(self.multiply(partial, derivative))
        return {id_: self.sum(parts) for id_, parts in terms.items()}

    def _build_partial(self, node: Node, name: str, arguments: list[Node], index: int) -> Node:
        """Return the derivative of one operation by one of its arguments. Steps and truth values have none."""
        a = arguments[index]
        if name == "sum":
            return self.one
        if name == "fmul":
            return arguments[1 - index]
        if name == "fdiv":
            inverse = self.invert(arguments[1])
            return self.negate(self.multiply(node, inverse)) if index else inverse
        if name == "power":
            return self._differentiate_power(node, arguments, index)
        return _DERIVATIVE_RULES[name](self, a, node) if name in _DERIVATIVE_RULES else self.zero

    def _differentiate_power(self, node: Node, arguments: list[Node], index: int) -> Node:
        base, exponent, logarithm = arguments
        if index == 0:
            at_zero = self.emit("select", self.emit("oeq", exponent, self.one), self.one, self.zero)
            derivative = self.multiply(self.multiply(exponent, node), self.invert(base))
            return self.emit("select", self.emit("oeq", base, self.zero), at_zero, derivative)
        if index == 1:
            return self.emit("select", self.emit("olt", self.zero, base), self.multiply(node, logarithm), self.zero)
        return self.zero

    def add_scaled_square(self, sign: float, a: Node, constant: float) -> Node:
        return self.sum([self.multiply(self.add_constant(sign), self.multiply(a, a)), self.add_constant(constant)])

    def list_dependencies(self, outputs: Iterable[Node], precomputed: Container[Node] = ()) -> list[Node]:
        """Return the nodes that the outputs are computed from, in order, without traversing `precomputed`."""
        visited, pending = set(outputs), list(outputs)
        while pending:
            node = pending.pop()
            name, *arguments = self.operations[node]
            if name not in ("read", "number") and node not in precomputed:
                unvisited = [argument for argument in set(arguments) if argument not in visited]
                visited.update(unvisited)
                pending += unvisited
        return sorted(visited)


def _differentiate_gamma(graph: ExpressionGraph, a: Node, _: Node) -> Node:
    """C has no digamma function. A central difference of so smooth a function is good to ten digits."""
    upper, lower = (graph.emit("tgamma", graph.sum([a, graph.add_constant(step)])) for step in (1e-5, -1e-5))
    return graph.multiply(graph.add_constant(5e4), graph.sum([upper, graph.negate(lower)]))


def _build_digamma(graph: ExpressionGraph, a: Node, _: Node) -> Node:
    """Return the derivative of lgamma at a positive `a`, as a central difference with a relative step of 1e-5."""
    upper, lower = (graph.emit("lgamma", graph.multiply(a, graph.add_constant(1 + step))) for step in (1e-5, -1e-5))
    return graph.multiply(
        graph.multiply(graph.add_constant(5e4), graph.invert(a)), graph.sum([upper, graph.negate(lower)])
    )


_DERIVATIVE_RULES: dict[str, Callable[[ExpressionGraph, Node, Node], Node]] = {
    "exp": lambda graph, a, value: value,
    "log": lambda graph, a, value: graph.invert(a),
    "log1p": lambda graph, a, value: graph.invert(graph.sum([graph.one, a])),
    "erfc": lambda graph, a, value: graph.multiply(
        graph.add_constant(-2 / math.sqrt(math.pi)), graph.emit("exp", graph.add_scaled_square(-1.0, a, 0.0))
    ),
    "sqrt": lambda graph, a, value: graph.multiply(graph.add_constant(0.5), graph.invert(value)),
    "fabs": lambda graph, a, value: graph._lower_sign(a),
    "sin": lambda graph, a, value: graph.emit("cos", a),
    "cos": lambda graph, a, value: graph.negate(graph.emit("sin", a)),
    "tan": lambda graph, a, value: graph.add_scaled_square(1, value, 1),
    "asin": lambda graph, a, value: graph.invert(graph.emit("sqrt", graph.add_scaled_square(-1, a, 1))),
    "acos": lambda graph, a, value: graph.negate(graph.invert(graph.emit("sqrt", graph.add_scaled_square(-1, a, 1)))),
    "atan": lambda graph, a, value: graph.invert(graph.add_scaled_square(1, a, 1)),
    "sinh": lambda graph, a, value: graph.emit("cosh", a),
    "cosh": lambda graph, a, value: graph.emit("sinh", a),
    "tanh": lambda graph, a, value: graph.add_scaled_square(-1, value, 1),
    "asinh": lambda graph, a, value: graph.invert(graph.emit("sqrt", graph.add_scaled_square(1, a, 1))),
    "acosh": lambda graph, a, value: graph.invert(graph.emit("sqrt", graph.add_scaled_square(1, a, -1))),
    "atanh": lambda graph, a, value: graph.invert(graph.add_scaled_square(-1, a, 1)),
    "tgamma": _differentiate_gamma,
    "lgamma": _build_digamma,
}
