"""A square system of equations as one kernel, with its sparse derivatives and the size of its rounding errors."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence

import numpy as np

from sbml_estimate.engine import codegen
from sbml_estimate.engine.expression_graph import COMPARISONS, ExpressionGraph, Node
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address
from sbml_estimate.model.model import TIME, Expr


class Equations(Struct):
    """One thread's arrays. The first `count` variables are the unknowns, and the last one is time."""

    count: int
    kernel: int
    time_index: int
    variables: Floats
    outputs: Floats  # The next four arrays, which the kernel writes.
    residuals: Floats
    magnitudes: Floats  # Each residual without cancellation between its terms.
    derivatives: Floats  # By column. The first `jacobian_count` are those by the unknowns.
    switches: Floats  # The value of each condition, sign, floor and ceiling that depends on time.
    jacobian_count: int
    derivative_count: int
    switch_count: int
    rows: Ints
    columns: Ints


class CompiledEquations:
    """The kernel of `formulas`, over `ids` and then time. The first `len(formulas)` ids are the unknowns.

    Args:
        active_ids: The other ids by which derivatives are taken.
        triggers: More formulas in which to look for switches.

    Attributes:
        indices: The index of each variable, by id.
        jacobian_entries: The row and column of each derivative by an unknown.
    """

    def __init__(
        self,
        formulas: Sequence[Expr],
        rules: Mapping[str, Expr],
        ids: Sequence[str],
        active_ids: Container[str],
        triggers: Sequence[Expr] = (),
    ) -> None:
        self._count = count = len(formulas)
        self.indices = indices = {id_: index for index, id_ in enumerate([*ids, TIME.name])}
        graph = ExpressionGraph(rules, indices)
        residuals = graph.lower(formulas)
        switches = _find_time_switches(graph, residuals + graph.lower(triggers))
        gradients = graph.differentiate(residuals, {id_ for id_ in ids if indices[id_] < count or id_ in active_ids})
        entries = sorted(
            (indices[id_], row, node) for row, nodes in enumerate(gradients) for id_, node in nodes.items()
        )
        self._rows = np.array([row for _, row, _ in entries], np.int64)
        self._columns = np.array([column for column, _, _ in entries], np.int64)
        self._switch_count = len(switches)
        self.jacobian_entries = tuple((row, column) for column, row, _ in entries if column < count)
        self.reads_time = TIME.name in graph.list_reads()
        outputs = residuals + _emit_magnitudes(graph, residuals) + [node for _, _, node in entries] + switches
        self._library = codegen.load_kernels((codegen.generate_kernel(graph, outputs, indices),), hot=False)

    def allocate_arrays(self) -> Equations:
        """Return a record for one thread. It is valid while this object lives."""
        offsets = np.cumsum([self._count, self._count, len(self._rows), self._switch_count])
        outputs = np.zeros(offsets[-1] + 1)
        residuals, magnitudes, derivatives, switches = np.split(outputs, offsets[:-1])
        return Equations(
            count=self._count,
            kernel=self._library.addresses[0],
            time_index=self.indices[TIME.name],
            variables=np.zeros(len(self.indices)),
            outputs=outputs,
            residuals=residuals,
            magnitudes=magnitudes,
            derivatives=derivatives,
            switches=switches,
            jacobian_count=len(self.jacobian_entries),
            derivative_count=len(self._rows),
            switch_count=self._switch_count,
            rows=self._rows,
            columns=self._columns,
        )


def _emit_magnitudes(graph: ExpressionGraph, outputs: list[Node]) -> list[Node]:
    magnitudes: dict[Node, Node] = {}
    for node in graph.list_dependencies(outputs):
        name, *arguments = graph.operations[node]
        if name == "sum":
            magnitudes[node] = graph.sum(magnitudes[argument] for argument in arguments)
        elif name == "fmul":
            magnitudes[node] = graph.multiply(*(magnitudes[argument] for argument in arguments))
        elif name == "select":
            magnitudes[node] = graph.emit(name, arguments[0], magnitudes[arguments[1]], magnitudes[arguments[2]])
        elif name == "number":
            magnitudes[node] = graph.add_constant(abs(float(arguments[0])))
        else:
            magnitudes[node] = graph.emit("fabs", node)
    return [magnitudes[output] for output in outputs]


def _find_time_switches(graph: ExpressionGraph, outputs: list[Node]) -> list[Node]:
    time_dependent, switches = {graph.emit("read", TIME.name)} if TIME.name in graph.list_reads() else set(), []
    for node in graph.list_dependencies(outputs) if time_dependent else ():
        name, *arguments = graph.operations[node]
        if time_dependent.isdisjoint(arguments):
            continue
        time_dependent.add(node)
        if name in ("floor", "ceil"):
            switches.append(node)
        elif name == "fabs" or name in COMPARISONS.values():
            left, right = (*arguments, graph.zero)[:2]
            switches.append(graph.emit("select", graph.emit("olt", left, right), graph.one, graph.zero))
    return switches


@jit_inner
def evaluate_equations(equations: Equations) -> bool:
    """Run the kernel at `variables`. Return False if a residual is not finite."""
    call_address(equations.kernel, (equations.variables, equations.outputs))
    for index in range(equations.derivative_count):
        if not abs(equations.derivatives[index]) < math.inf:  # Such as that of sqrt(x) at zero.
            equations.derivatives[index] = 0.0
    is_finite = True
    for index in range(equations.count):
        is_finite = is_finite and abs(equations.residuals[index]) < math.inf
    return is_finite
