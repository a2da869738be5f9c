"""Sparse multiply-subtract arithmetic as bytecode, for what is too long to compile as straight-line code.

The bytecode is a sequence of blocks, each a negative opcode and then its operations on the arrays `a` and `x`:

    SUBTRACT  t, p, q                        x[t] -= a[p] * x[q]
    DOT       t, pairs, -1 - r, r pairs      the same for many pairs p, q: a multiple of 4, then the remaining r
    SCALE     t, p                           x[t] *= a[p]

Short sums are flat lists, which cost no mispredicted branches. Long sums accumulate in a register.
A loop ends at a negative word rather than after a count, so that LLVM does not unroll it: most loops are short.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import types

from sbml_estimate.engine.jit import get_function_address, jit_inner
from sbml_estimate.engine.numba_types import LANES_POINTER, Floats, offset_pointer

Int32s: TypeAlias = Annotated[Any, "int32"]

_END, _SUBTRACT, _DOT, _SCALE = range(-1, -5, -1)
_MIN_DOT_LENGTH = 4


class Assembler:
    """Collects operations in order of execution, and merges consecutive blocks that have the same opcode."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._last_opcode = _END

    def _add_operation(self, opcode: int, operands: Iterable[int]) -> None:
        if opcode != self._last_opcode:
            self._last_opcode = opcode
            self._words.append(opcode)
        self._words += operands

    def subtract_products(self, sums: Mapping[int, Sequence[int]]) -> None:
        """Add independent sums. `sums[t]` is the flat list `p, q, p, q, ...` of the terms to subtract from `x[t]`."""
        short_sums = [(target, terms) for target, terms in sums.items() if len(terms) < 2 * _MIN_DOT_LENGTH]
        for k in range(0, 2 * _MIN_DOT_LENGTH - 2, 2):  # Term by term, so that consecutive operations are independent.
            for target, terms in short_sums:
                if k < len(terms):
                    self._add_operation(_SUBTRACT, (target, terms[k], terms[k + 1]))
        for target, terms in sorted(sums.items(), key=lambda item: len(item[1]))[len(short_sums) :]:
            split = len(terms) // 8 * 8
            marker = -1 - (len(terms) - split) // 2
            self._add_operation(_DOT, itertools.chain((target,), terms[:split], (marker,), terms[split:]))

    def scale_entries(self, pairs: Iterable[tuple[int, int]]) -> None:
        for pair in pairs:
            self._add_operation(_SCALE, pair)

    def to_array(self) -> np.ndarray:
        return np.array([*self._words, _END], np.int32)


@jit_inner
def execute_bytecode(a: Floats, x: Floats, code: Int32s) -> int:
    """Run `code` on `x`, which holds floats or lanes and may be `a`."""
    while code[0] != _END:
        opcode, code = code[0], offset_pointer(code, 1)
        if opcode == _SUBTRACT:
            while code[0] >= 0:
                x[code[0]] -= a[code[1]] * x[code[2]]
                code = offset_pointer(code, 3)
        elif opcode == _DOT:
            while code[0] >= 0:
                target, code = code[0], offset_pointer(code, 1)
                value = x[target]
                while code[0] >= 0:
                    first_half = a[code[0]] * x[code[1]] + a[code[2]] * x[code[3]]
                    value -= first_half + a[code[4]] * x[code[5]] + a[code[6]] * x[code[7]]
                    code = offset_pointer(code, 8)
                remainder, code = -1 - code[0], offset_pointer(code, 1)
                if remainder & 2:
                    value -= a[code[0]] * x[code[1]] + a[code[2]] * x[code[3]]
                    code = offset_pointer(code, 4)
                if remainder & 1:
                    value -= a[code[0]] * x[code[1]]
                    code = offset_pointer(code, 2)
                x[target] = value
        else:
            while code[0] >= 0:
                x[code[0]] *= a[code[1]]
                code = offset_pointer(code, 2)
    return 0


def get_interpreter_address(uses_lanes: bool = False) -> int:
    """Return the address of `execute_bytecode` for an `x` of floats or lanes. Small models never compile it."""
    floats = types.CPointer(types.float64)
    return get_function_address(
        execute_bytecode, floats, LANES_POINTER if uses_lanes else floats, types.CPointer(types.int32)
    )
