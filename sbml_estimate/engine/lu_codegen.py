"""The sparse elimination and the solves of `sparse_lu` as straight-line machine code.

That takes about a third of the instructions of the table-driven loops, and is compiled for patterns of moderate size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sbml_estimate.engine import codegen

Pivot = tuple[int, list[int], list[int]]
"""A state, the rows of its column, and the columns of its row."""

Substitution = dict[int, list[tuple[int, int]]]
"""A unit triangular solve: for each row in order, the storage index and the column of each entry."""

COMPILED_PRODUCT_COUNTS = range(1, 12_000)
"""The sizes of the patterns that are compiled. A larger one would take over a second."""

DOUBLES_PER_LINE = 8
"""Of the processor's cache."""

_MAX_FUNCTION_LINES = 300  # LLVM's time grows faster than a function's length.


class _KernelWriter:
    """Writes `kernel(in, out)` as a sequence of short functions, each of which loads an entry once.

    An entry of `out` has `lane_count` doubles, and one of `in` is broadcast to as many. Unless `prefetch_offset`
    is 0, the kernel prefetches the doubles at that offset from those that it reads from `in`.
    """

    def __init__(self, lane_count: int = 1, prefetch_offset: int = 0) -> None:
        self._prefetch_offset = prefetch_offset
        self._lane_count, self._type = lane_count, "double" if lane_count == 1 else f"<{lane_count} x double>"
        self.functions: list[list[str]] = [[]]
        self._values: dict[tuple[str, int], str] = {}

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.functions[-1])}"
        self.functions[-1].append(f"{name} = {instruction}")
        return name

    def load(self, array: str, index: int) -> str:
        if (array, index) not in self._values:
            kind = self._type if array == "out" else "double"
            pointer = self.emit(f"getelementptr {kind}, ptr %{array}, i64 {index}")
            value = self.emit(f"load {kind}, ptr {pointer}")
            if self._prefetch_offset and array == "in" and index % DOUBLES_PER_LINE == 0:
                ahead = self.emit(f"getelementptr double, ptr {pointer}, i64 {self._prefetch_offset}")
                self.functions[-1].append(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")
            if kind != self._type:
                first = self.emit(f"insertelement {self._type} poison, double {value}, i32 0")
                mask = f"<{self._lane_count} x i32> zeroinitializer"
                value = self.emit(f"shufflevector {self._type} {first}, {self._type} poison, {mask}")
            self._values[array, index] = value
        return self._values[array, index]

    def multiply(self, a: str, b: str) -> str:
        return self.emit(f"fmul contract {self._type} {a}, {b}")

    def subtract_products(self, value: str, array: str, pairs: Iterable[tuple[int, int]]) -> str:
        """Return `value` minus `array[p] * out[q]` for each pair `p, q`."""
        for p, q in pairs:
            product = self.multiply(self.load(array, p), self.load("out", q))
            value = self.emit(f"fsub contract {self._type} {value}, {product}")
        return value

    def store(self, index: int, value: str) -> None:
        """Write `out[index]`. This may start a new function, so no earlier name is valid afterwards."""
        pointer = self.emit(f"getelementptr {self._type}, ptr %out, i64 {index}")
        self.functions[-1].append(f"store {self._type} {value}, ptr {pointer}")
        self._values["out", index] = value
        if len(self.functions[-1]) > _MAX_FUNCTION_LINES:
            self.functions.append([])
            self._values = {}


def write_elimination(
    pivots: Sequence[Pivot],
    indices: Mapping[tuple[int, int], int],
    entries: Sequence[tuple[int, int]],
    factor_index: int,
    size: int,
) -> _KernelWriter:
    """Return the kernel from J's `entries` to the factors and the Schur complement. `out[factor_index]` is -c."""
    terms: dict[int, list[tuple[int, int]]] = defaultdict(list)
    column_pivots = {}
    for k, column, row in pivots:
        for i in column:
            column_pivots[indices[i, k]] = indices[k, k]
            for j in row:
                terms[indices[i, j]].append((indices[i, k], indices[k, j]))
    sources = {indices[entry]: k for k, entry in enumerate(entries)}
    diagonal = {index for (i, j), index in indices.items() if i == j}
    writer = _KernelWriter()
    for index in (*range(factor_index), *range(factor_index + 1, size)):
        value = "1.0" if index in diagonal else "0.0"
        if index in sources:
            product = writer.multiply(writer.load("out", factor_index), writer.load("in", sources[index]))
            value = writer.emit(f"fadd contract double {product}, 1.0") if index in diagonal else product
        value = writer.subtract_products(value, "out", terms[index])
        if index in column_pivots:
            value = writer.multiply(value, writer.load("out", column_pivots[index]))
        elif index in diagonal and index < factor_index:
            value = writer.emit(f"fdiv double 1.0, {value}")
        writer.store(index, value)
    for k, _, row in pivots:
        for index in (indices[k, j] for j in row):
            writer.store(index, writer.multiply(writer.load("out", index), writer.load("out", indices[k, k])))
    return writer


def write_solve(
    lower: Substitution,
    diagonal_indices: Sequence[int],
    upper: Substitution,
    lane_count: int = 1,
    prefetch_offset: int = 0,
) -> _KernelWriter:
    """Return the kernel that overwrites `out` with the solution for the factors `in`."""
    writer = _KernelWriter(lane_count, prefetch_offset)
    for i, pairs in lower.items():
        if pairs:
            writer.store(i, writer.subtract_products(writer.load("out", i), "in", pairs))
    for i, pairs in upper.items():
        value = writer.multiply(writer.load("out", i), writer.load("in", diagonal_indices[i]))
        writer.store(i, writer.subtract_products(value, "in", pairs))
    return writer


def compile_kernels(writers: Sequence[_KernelWriter]) -> codegen.KernelLibrary:
    """Return a library whose first addresses are those of the `writers`' kernels."""
    entry_bodies: list[str] = []
    bodies: list[str] = []
    for writer in writers:
        *callees, last = ("\n".join(lines) for lines in writer.functions)
        first = len(writers) + len(bodies)
        calls = [f"%r{k} = call i64 @k{first + k}(ptr %in, ptr %out)" for k in range(len(callees))]
        entry_bodies.append("\n".join([*calls, last]))
        bodies += callees
    return codegen.load_kernels((*entry_bodies, *bodies), hot=True)
