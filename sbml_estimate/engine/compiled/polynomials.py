"""The sums and products of a large expression graph as bytecode.

A reaction network's rates and derivatives are sums of constant coefficients times monomials. As bytecode they need no
compilation, and the coefficients are computed once per segment. Any other function is a leaf, left to a kernel.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

import numpy as np

from sbml_estimate.engine.bytecode import Assembler
from sbml_estimate.engine.expression_graph import ExpressionGraph, Node

_Term = tuple[float, Node, Node]  # The product of a number, a constant node and an operand.


class Polynomials:
    """The outputs of a graph, each as a sum of products of two operands.

    Attributes:
        coefficients: The operands that depend on constants alone.
        leaves: The operands that are functions other than sums and products.
        temporaries: For each operand that the bytecode computes, the pairs whose products it subtracts from zero.
    """

    def __init__(self, graph: ExpressionGraph, outputs: Sequence[Node], constant_nodes: Container[Node]) -> None:
        self._graph, self._constant_nodes = graph, constant_nodes
        self.coefficients: dict[Node, None] = {}
        self.leaves: list[Node] = []
        self.temporaries: dict[Node, list[Node]] = {}
        self._depths: dict[Node, int] = defaultdict(int)
        self._terms: dict[Node, list[_Term]] = {}
        self._use_counts = Counter(outputs)
        for node in range(max(outputs), -1, -1):
            name, *arguments = graph.operations[node]
            if node in self._use_counts and name in ("sum", "fmul") and node not in constant_nodes:
                self._use_counts.update(arguments)
        for node in sorted(self._use_counts):
            self._terms[node] = self._expand_node(node)
        self._outputs = [[] if node == graph.zero else self._list_pairs(self._terms[node]) for node in outputs]

    def _expand_node(self, node: Node) -> list[_Term]:
        graph = self._graph
        name, *arguments = graph.operations[node]
        if name == "number":
            return [(float(arguments[0]), graph.one, graph.one)]
        if node in self._constant_nodes:
            return [(1.0, node, graph.one)]
        if name == "sum":
            terms = [term for argument in arguments for term in self._terms[argument]]
        elif name == "fmul":
            terms = self._multiply_nodes(*arguments)
        else:
            if name != "read":
                self.leaves.append(node)
            return [(1.0, graph.one, node)]
        # A shared sum, such as a net flux, is computed once, so that its rounding error cancels in conserved totals.
        return [self._reduce_terms(node, terms)] if self._use_counts[node] > 1 else terms

    def _multiply_nodes(self, a: Node, b: Node) -> list[_Term]:
        graph = self._graph
        if b in self._constant_nodes:
            a, b = b, a
        number, constant, operand = self._reduce_terms(a, self._terms[a])
        terms = self._terms[b]
        if operand != graph.one:
            other_number, other_constant, other_operand = self._reduce_terms(b, terms)
            monomial = graph.emit("monomial", min(operand, other_operand), max(operand, other_operand))
            self._add_temporary(monomial, [operand, other_operand])
            terms = [(-other_number, other_constant, monomial)]
        return [(number * factor, graph.multiply(constant, coefficient), node) for factor, coefficient, node in terms]

    def _reduce_terms(self, node: Node, terms: list[_Term]) -> _Term:
        """Return one term that equals `node`, the sum of `terms`."""
        if len(terms) == 1:
            return terms[0]
        self._add_temporary(node, self._list_pairs(terms))
        return 1.0, self._graph.one, node

    def _add_temporary(self, node: Node, pairs: list[Node]) -> None:
        self.temporaries[node] = pairs
        self._depths[node] = 1 + max(self._depths[operand] for operand in pairs)

    def _list_pairs(self, terms: list[_Term]) -> list[Node]:
        """Return the flat list of each term's negated coefficient and its operand."""
        graph = self._graph
        pairs: list[Node] = []
        self.coefficients[graph.one] = None
        for number, constant, operand in terms:
            coefficient = graph.multiply(graph.add_constant(-number), constant)
            self.coefficients[coefficient] = None
            pairs += (coefficient, operand)
        return pairs

    def assemble_outputs(self, output_count: int, indices: Mapping[Node, int], output_offset: int) -> np.ndarray:
        """Return the bytecode for the first `output_count` outputs, in an array that holds operands at `indices`.

        The temporaries, and the outputs from `output_offset`, must be zero before it runs.
        """
        outputs = self._outputs[:output_count]
        required = {operand for pairs in outputs for operand in pairs}
        levels: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for node, pairs in reversed(self.temporaries.items()):
            if node in required:
                required.update(pairs)
                levels[self._depths[node]][indices[node]] = [indices[operand] for operand in pairs]
        assembler = Assembler()
        for _, sums in sorted(levels.items()):
            assembler.subtract_products(sums)
        assembler.subtract_products(
            {output_offset + k: [indices[operand] for operand in pairs] for k, pairs in enumerate(outputs)}
        )
        return assembler.to_array()
