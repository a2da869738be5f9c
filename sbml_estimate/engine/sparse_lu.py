"""LDU factors of `I - cJ` for a sparse `J`, in a pivot order that is fixed when the model is compiled.

The sparse pivots follow tables, and the solves are bytecode, unless `lu_codegen` compiles them. The last pivots, whose
rows have filled in, form a dense block that is factored with SIMD.
"""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict

import numpy as np
from numba import types

from sbml_estimate.engine import lu_codegen
from sbml_estimate.engine.bytecode import Assembler, Int32s, get_interpreter_address
from sbml_estimate.engine.jit import get_function_address, global_compiler_lock, jit_inner
from sbml_estimate.engine.lu_codegen import Pivot, Substitution
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    Struct,
    call_address,
    get_lane_count,
    load_lanes,
    offset_pointer,
    pad_to_lanes,
    store_lanes,
)

_MAX_INVERSE_PIVOT = 1e7
_MIN_DENSE_SIZE = 16
_PANEL_SIZE = 4  # The dense block's size is a multiple of this.
MAX_STATES = 2**16 - 1


class TriangularSolve(Struct):
    """A solve with the factors or with their transpose, or a product from `plan_products`."""

    bytecode: Int32s
    kernel: int  # The address of the same as machine code for floats, or else of the bytecode's interpreter.
    lanes_kernel: int  # The same for lanes, once `prepare_lanes` has been called.

    def __init__(
        self, lower: Substitution, diagonal_indices: list[int], upper: Substitution, is_compiled: bool
    ) -> None:
        self.operands, self._is_compiled = (lower, diagonal_indices, upper), is_compiled
        if is_compiled:
            super().__init__()
        else:
            super().__init__(bytecode=_assemble_solve(*self.operands), kernel=get_interpreter_address())

    def prepare_lanes(self) -> None:
        with global_compiler_lock:
            if self._is_compiled and not self.lanes_kernel:
                self._library = lu_codegen.compile_kernels([lu_codegen.write_solve(*self.operands, WIDTH)])
                self.lanes_kernel = self._library.addresses[0]
            self.lanes_kernel = self.lanes_kernel or get_interpreter_address(uses_lanes=True)


class SparsityPattern(Struct):
    """The storage layout of the factors. The last `dense` pivots form a full block at the end, in rows of `stride`.

    The entry before that block holds -c for `eliminate_sparse`.
    """

    n: int
    size: int
    dense: int
    stride: int
    n_jacobian: int
    jacobian_indices: Int32s  # The index of each of J's non-zeros.
    diagonal_indices: Int32s  # By state.
    lengths: Int32s  # Of each sparse pivot's column and row, which follow it in that order.
    targets: Int32s  # Pivot by pivot, the index that each product of a column's entry and a row's entry changes.
    is_compiled: int
    eliminate_sparse: int  # The address of `_eliminate_sparse_pivots` or, if `is_compiled`, of its generated code.
    eliminate_dense: int  # The address of `_eliminate_dense_block`, or 0 without such a block.
    untransposed: TriangularSolve
    transposed: TriangularSolve


def _order_pivots(n: int, entries: tuple[tuple[int, int], ...]) -> tuple[list[Pivot], list[int]]:
    """Return the sparse pivots in Markowitz order, each with its column and row, and the dense block's states."""
    rows: list[set[int]] = [set() for _ in range(n)]
    columns: list[set[int]] = [set() for _ in range(n)]
    for i, j in entries:
        if i != j:
            rows[i].add(j)
            columns[j].add(i)
    remaining, pivots = set(range(n)), []
    queue = sorted((len(rows[k]) * len(columns[k]), k) for k in remaining)
    while remaining:
        cost, k = heapq.heappop(queue)
        if k not in remaining or cost != len(rows[k]) * len(columns[k]):
            continue
        size = len(remaining)
        if size >= _MIN_DENSE_SIZE and size % _PANEL_SIZE == 0 and 4 * cost > size**2:
            break
        remaining.remove(k)
        pivots.append((k, sorted(columns[k]), sorted(rows[k])))
        for i in columns[k]:
            rows[i] |= rows[k]
            rows[i] -= {i, k}
        for j in rows[k]:
            columns[j] |= columns[k]
            columns[j] -= {j, k}
        for i in columns[k] | rows[k]:
            heapq.heappush(queue, (len(rows[i]) * len(columns[i]), i))
    return pivots, sorted(remaining)


@functools.lru_cache(maxsize=64)
def analyze_sparsity(n: int, entries: tuple[tuple[int, int], ...], compiles_kernels: bool = False) -> SparsityPattern:
    """Plan the factorisation for a Jacobian with non-zeros at the given rows and columns."""
    pivots, block = _order_pivots(n, entries)
    coordinates = [
        coordinate
        for k, column, row in pivots
        for coordinate in [(k, k), *((i, k) for i in column), *((k, j) for j in row)]
    ]
    indices, stride = {coordinate: index for index, coordinate in enumerate(coordinates)}, pad_to_lanes(len(block))
    block_offset, order = len(coordinates) + 1, [k for k, _, _ in pivots] + block
    indices |= {(i, j): block_offset + m * stride + k for m, i in enumerate(block) for k, j in enumerate(block)}
    diagonal_indices = [indices[k, k] for k in range(n)]
    transposed_indices = {(j, i): index for (i, j), index in indices.items()}
    solves = [_list_substitutions(order, layout) for layout in (indices, transposed_indices)]
    targets = [indices[i, j] for _, column, row in pivots for i in column for j in row]
    is_compiled = compiles_kernels and len(targets) + 3 * len(indices) in lu_codegen.COMPILED_PRODUCT_COUNTS
    untransposed, transposed = (TriangularSolve(lower, diagonal_indices, upper, is_compiled) for lower, upper in solves)
    floats = types.CPointer(types.float64)
    pattern = SparsityPattern(
        n=n,
        size=block_offset + len(block) * stride,
        dense=len(block),
        stride=stride,
        n_jacobian=len(entries),
        jacobian_indices=[indices[entry] for entry in entries],
        diagonal_indices=diagonal_indices,
        lengths=[(len(column), len(row)) for _, column, row in pivots],
        targets=targets,
        is_compiled=is_compiled,
        eliminate_dense=get_function_address(_eliminate_dense_block, floats, SparsityPattern) if block else 0,
        untransposed=untransposed,
        transposed=transposed,
    )
    if is_compiled:
        writers = [lu_codegen.write_elimination(pivots, indices, entries, block_offset - 1, pattern.size)]
        writers.append(lu_codegen.write_solve(*untransposed.operands))
        writers.append(lu_codegen.write_solve(*transposed.operands, prefetch_offset=-pattern.size))
        library = vars(pattern)["library"] = lu_codegen.compile_kernels(writers)  # The pattern keeps its code alive.
        pattern.eliminate_sparse, untransposed.kernel, transposed.kernel = library.addresses[:3]
    else:
        pattern.eliminate_sparse = get_function_address(_eliminate_sparse_pivots, floats, floats, SparsityPattern)
    return pattern


@functools.lru_cache(maxsize=64)
def plan_products(entries: tuple[tuple[int, int], ...], compiles_kernels: bool) -> tuple[TriangularSolve, ...]:
    """Plan `x -= A x` and `x -= A.T x`, for non-zeros at `entries` whose rows and columns are disjoint sets."""
    rows: Substitution = defaultdict(list)
    columns: Substitution = defaultdict(list)
    for index, (i, j) in enumerate(entries):
        rows[i].append((index, j))
        columns[j].append((index, i))
    is_compiled = compiles_kernels and len(entries) < lu_codegen.COMPILED_PRODUCT_COUNTS.stop
    products = tuple(TriangularSolve(sums, [], {}, is_compiled) for sums in (rows, columns))
    if is_compiled:
        library = lu_codegen.compile_kernels([lu_codegen.write_solve(*product.operands) for product in products])
        for product, address in zip(products, library.addresses, strict=False):
            product.kernel, vars(product)["library"] = address, library
    return products


def _list_substitutions(order: list[int], indices: dict[tuple[int, int], int]) -> tuple[Substitution, Substitution]:
    """Return the solves with L and U, whose pivots are in `order`. A row's last operand is the last to be computed."""
    ranks = {k: rank for rank, k in enumerate(order)}
    lower: Substitution = {k: [] for k in order}
    upper: Substitution = {k: [] for k in reversed(order)}
    for (i, j), index in sorted(indices.items(), key=lambda item: -abs(ranks[item[0][0]] - ranks[item[0][1]])):
        if i != j:
            (lower if ranks[j] < ranks[i] else upper)[i].append((index, j))
    return lower, upper


def _assemble_solve(lower: Substitution, diagonal_indices: list[int], upper: Substitution) -> np.ndarray:
    assembler = Assembler()
    _add_substitution(assembler, lower)
    assembler.scale_entries(enumerate(diagonal_indices))
    _add_substitution(assembler, upper)
    return assembler.to_array()


def _add_substitution(assembler: Assembler, rows: Substitution) -> None:
    """Add the rows in levels, each of which depends on earlier levels alone."""
    depths: dict[int, int] = {}
    levels: dict[int, dict[int, list[int]]] = defaultdict(dict)
    for i, entries in rows.items():
        depths[i] = 1 + max((depths.get(j, 0) for _, j in entries), default=0)
        levels[depths[i]][i] = [operand for entry in entries for operand in entry]
    for _, sums in sorted(levels.items()):
        assembler.subtract_products(sums)


@jit_inner
def factor_matrix(pattern: SparsityPattern, jacobian: Floats, c: float, a: Floats) -> bool:
    """Write the factors to `a`, with D inverted. False means a bad pivot, which a smaller `c` avoids."""
    block_offset = pattern.size - pattern.dense * pattern.stride
    a[block_offset - 1] = -c
    call_address(pattern.eliminate_sparse, (jacobian, a, pattern))
    if pattern.dense:
        call_address(pattern.eliminate_dense, (offset_pointer(a, block_offset), pattern))
    diagonal_indices = pattern.diagonal_indices
    for k in range(pattern.n):  # noqa: SIM110
        if not abs(a[diagonal_indices[k]]) < _MAX_INVERSE_PIVOT:
            return False
    return True


@jit_inner
def _eliminate_sparse_pivots(jacobian: Floats, a: Floats, pattern: SparsityPattern) -> int:
    """Write the factors of the sparse pivots to `a`, and the Schur complement to its dense block."""
    jacobian_indices, diagonal_indices = pattern.jacobian_indices, pattern.diagonal_indices
    c = -a[pattern.size - pattern.dense * pattern.stride - 1]
    for k in range(pattern.size):
        a[k] = 0.0
    for k in range(pattern.n_jacobian):
        a[jacobian_indices[k]] = -c * jacobian[k]
    for k in range(pattern.n):
        a[diagonal_indices[k]] += 1.0
    lengths, targets, pivot = pattern.lengths, pattern.targets, a
    for k in range(pattern.n - pattern.dense):
        inverse = pivot[0] = 1.0 / pivot[0]
        height, width = lengths[2 * k], lengths[2 * k + 1]
        row = offset_pointer(pivot, 1 + height)
        for i in range(1, 1 + height):
            multiple = pivot[i] = pivot[i] * inverse
            for j in range(width):
                a[targets[j]] -= multiple * row[j]
            targets = offset_pointer(targets, width)
        for j in range(width):
            row[j] *= inverse
        pivot = offset_pointer(row, width)
    return 0


@jit_inner
def _eliminate_dense_block(block: Floats, pattern: SparsityPattern) -> int:
    for k in range(0, pattern.dense, _PANEL_SIZE):
        _eliminate_panel(offset_pointer(block, k * pattern.stride), k, pattern.dense - k, pattern.stride)
    return 0


@jit_inner
def _eliminate_panel(p0: Floats, k: int, row_count: int, stride: int) -> None:
    """Eliminate the dense block's columns `k` to `k + 3` from the `row_count` rows that start at `p0`, row `k`.

    A SIMD value that overlaps those columns leaves garbage in them, so they are computed first and stored last.
    """
    p1, p2, p3 = offset_pointer(p0, stride), offset_pointer(p0, 2 * stride), offset_pointer(p0, 3 * stride)
    d0 = 1.0 / p0[k]
    u01, u02, u03 = p0[k + 1] * d0, p0[k + 2] * d0, p0[k + 3] * d0
    l10, l20, l30 = p1[k], p2[k], p3[k]
    d1, l21, l31 = 1.0 / (p1[k + 1] - l10 * u01), p2[k + 1] - l20 * u01, p3[k + 1] - l30 * u01
    u12, u13 = (p1[k + 2] - l10 * u02) * d1, (p1[k + 3] - l10 * u03) * d1
    d2, l32 = 1.0 / (p2[k + 2] - l20 * u02 - l21 * u12), p3[k + 2] - l30 * u02 - l31 * u12
    u23 = (p2[k + 3] - l20 * u03 - l21 * u13) * d2
    d3 = 1.0 / (p3[k + 3] - l30 * u03 - l31 * u13 - l32 * u23)
    first = (k + _PANEL_SIZE) // WIDTH * WIDTH
    for j in range(first, stride, WIDTH):
        v0 = load_lanes(offset_pointer(p0, j)) * d0
        v1 = (load_lanes(offset_pointer(p1, j)) - l10 * v0) * d1
        v2 = (load_lanes(offset_pointer(p2, j)) - l20 * v0 - l21 * v1) * d2
        v3 = (load_lanes(offset_pointer(p3, j)) - l30 * v0 - l31 * v1 - l32 * v2) * d3
        store_lanes(offset_pointer(p0, j), v0)
        store_lanes(offset_pointer(p1, j), v1)
        store_lanes(offset_pointer(p2, j), v2)
        store_lanes(offset_pointer(p3, j), v3)
    for i in range(_PANEL_SIZE, row_count, 2):  # Two rows share each load from the pivot rows.
        r, s = offset_pointer(p0, i * stride), offset_pointer(p0, (i + 1) * stride)
        r0, s0 = r[k], s[k]
        r1, s1 = r[k + 1] - r0 * u01, s[k + 1] - s0 * u01
        r2, s2 = r[k + 2] - r0 * u02 - r1 * u12, s[k + 2] - s0 * u02 - s1 * u12
        r3, s3 = r[k + 3] - r0 * u03 - r1 * u13 - r2 * u23, s[k + 3] - s0 * u03 - s1 * u13 - s2 * u23
        for j in range(first, stride, WIDTH):
            v0, v1 = load_lanes(offset_pointer(p0, j)), load_lanes(offset_pointer(p1, j))
            v2, v3 = load_lanes(offset_pointer(p2, j)), load_lanes(offset_pointer(p3, j))
            rj, sj = offset_pointer(r, j), offset_pointer(s, j)
            store_lanes(rj, load_lanes(rj) - r0 * v0 - r1 * v1 - r2 * v2 - r3 * v3)
            store_lanes(sj, load_lanes(sj) - s0 * v0 - s1 * v1 - s2 * v2 - s3 * v3)
        r[k], r[k + 1], r[k + 2], r[k + 3] = r0 * d0, r1 * d1, r2 * d2, r3 * d3
        s[k], s[k + 1], s[k + 2], s[k + 3] = s0 * d0, s1 * d1, s2 * d2, s3 * d3
    p0[k], p0[k + 1], p0[k + 2], p0[k + 3] = d0, u01, u02, u03
    p1[k], p1[k + 1], p1[k + 2], p1[k + 3] = l10 * d0, d1, u12, u13
    p2[k], p2[k + 1], p2[k + 2], p2[k + 3] = l20 * d0, l21 * d1, d2, u23
    p3[k], p3[k + 1], p3[k + 2], p3[k + 3] = l30 * d0, l31 * d1, l32 * d2, d3


@jit_inner
def solve_factored(solve: TriangularSolve, a: Floats, x: Floats) -> None:
    """Overwrite `x`, which holds floats or lanes, with the solution of `(I - cJ) y = x` or of its transpose."""
    call_address(solve.kernel if get_lane_count(x) == 1 else solve.lanes_kernel, (a, x, solve.bytecode))
