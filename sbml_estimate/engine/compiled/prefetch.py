"""Software prefetch. A solve reads a record out of order, which the processor's own prefetcher cannot follow."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.lu_codegen import DOUBLES_PER_LINE
from sbml_estimate.engine.numba_types import Floats, offset_pointer


@intrinsic
def _prefetch_line(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        builder.call(prefetch, [address, flag(0), flag(2), flag(1)])  # A read, of moderate locality, of data.
        return context.get_dummy_value()

    return types.void(pointer), emit


@jit_inner
def prefetch_range(values: Floats, count: int) -> None:
    """Start loading `count` doubles into the cache. An invalid address is ignored."""
    for k in range(0, count, DOUBLES_PER_LINE):
        _prefetch_line(offset_pointer(values, k))
