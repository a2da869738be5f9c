"""Conditions under which a term in time affects the rates, so that one which is switched off limits no steps.

A term is switched off by a branch that is not selected, or by a factor that is zero. Only numbers and conditions on
time count as such a factor: an estimated amplitude of zero still has sensitivities to resolve.
"""

from __future__ import annotations

from collections.abc import Sequence

from sbml_estimate.engine.expression_graph import ExpressionGraph, Node


def build_gates(graph: ExpressionGraph, roots: Sequence[Node], timed_modes: set[Node]) -> dict[Node, Node]:
    """Return for each node of `roots` a truth value that is false only while the node cannot affect them."""

    def join_and(a: Node, b: Node) -> Node:
        return b if a in (graph.one, b) else a if b == graph.one else graph.emit("and", a, b)

    def join_or(a: Node, b: Node) -> Node:
        return graph.one if graph.one in (a, b) else a if a == b else graph.emit("or", a, b)

    nodes = graph.list_dependencies(roots, timed_modes)
    literals: set[Node] = set()  # The nodes that are computed from numbers and `timed_modes` alone.
    may_be_nonzero: dict[Node, Node] = {}
    for node in nodes:
        name, *arguments = graph.operations[node]
        may_be_nonzero[node] = graph.one
        if name == "number":
            literals.add(node)
        elif node in timed_modes or (name != "read" and literals.issuperset(arguments)):
            literals.add(node)
            may_be_nonzero[node] = graph.emit("une", node, graph.zero)
        elif name == "fmul":
            may_be_nonzero[node] = join_and(*(may_be_nonzero[argument] for argument in arguments))
        elif name == "select" and arguments[0] in literals and graph.zero in arguments[1:]:
            may_be_nonzero[node] = graph.emit("oeq" if arguments[1] == graph.zero else "une", arguments[0], graph.zero)
    gates = dict.fromkeys(roots, graph.one)
    for node in reversed(nodes):
        name, *arguments = graph.operations[node]
        if name in ("read", "number") or node in timed_modes:
            continue
        conditions = [graph.one] * len(arguments)
        if name == "fmul":
            conditions = [may_be_nonzero[argument] for argument in reversed(arguments)]
        elif name == "select" and arguments[0] in literals:
            conditions[1:] = (graph.emit(comparison, arguments[0], graph.zero) for comparison in ("une", "oeq"))
        for argument, condition in zip(arguments, conditions, strict=True):
            gate = join_and(gates[node], condition)
            gates[argument] = join_or(gates.get(argument, gate), gate)
    return gates
