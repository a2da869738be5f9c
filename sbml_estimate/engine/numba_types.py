"""Numba types for the inner loops: C-like records, raw pointers, function pointers and SIMD lanes.

An evaluation takes some tens of microseconds, so its code cannot afford to unpack arrays or to count references.
"""

from __future__ import annotations

import ctypes
import math
import operator
import typing
from typing import Any, ClassVar, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
    type_callable,
    unbox,
)

from sbml_estimate.engine.jit import compute_source_digest
from sbml_estimate.engine.jit import jit as jit

compute_source_digest(__name__)

WIDTH = 8
"""Doubles in one SIMD value. LLVM splits a value where the registers are narrower."""

_WORD, _DOUBLE = ir.IntType(64), ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)

# Each is an array in Python, and a bare pointer in compiled code.
Floats: TypeAlias = typing.Annotated[Any, "float64"]
Ints: TypeAlias = typing.Annotated[Any, "int64"]


def pad_to_lanes(count: int) -> int:
    """Return the count, rounded up to whole SIMD values."""
    return -(-count // WIDTH) * WIDTH


def _get_address(array: np.ndarray) -> int:
    try:  # A third of the cost of `array.ctypes`, but only for a writable buffer.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return doubles that may be read as lanes."""
    count = math.prod(shape)
    block = np.zeros(count + WIDTH)
    first = -(_get_address(block) // 8) % WIDTH
    return block[first : first + count].reshape(shape)


class _StructType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = fields
        super().__init__(name)


class Struct:
    """A record that Python and compiled code share, declared by annotations like a dataclass.

    A field is an `int`, a `float`, `Floats`, `Ints` or another Struct. One that is not given is zero. The record
    keeps what it points to alive.
    """

    _numba_type_: ClassVar[_StructType]
    address: int

    def __init_subclass__(cls) -> None:
        compute_source_digest(cls.__module__)
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = tuple((name, _get_numba_type(hints[name])) for name in cls.__annotations__)
        cls._numba_type_ = _StructType(cls.__name__, fields)
        for index, (name, kind) in enumerate(fields):
            setattr(cls, name, _create_property(index, kind))

    def __init__(self, **fields: Any) -> None:
        self._words = np.zeros(len(self._numba_type_.fields), np.int64)
        self._numbers = self._words.data, self._words.view(float).data
        self._references: dict[int, Any] = {}
        self.address = _get_address(self._words)
        for name, value in fields.items():
            getattr(type(self), name).fset(self, value)

    def retain(self, record: Any) -> int:
        """Keep `record` alive with this one, and return its address for an `int` field."""
        self._references[record.address] = record
        return int(record.address)


def _get_numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is typing.Annotated:
        return types.CPointer(getattr(types, hint.__metadata__[0]))
    return {int: types.int64, float: types.float64}.get(hint) or hint._numba_type_


def _create_property(index: int, kind: Any) -> property:
    if isinstance(kind, types.Number):
        view = int(kind == types.float64)
        return property(
            lambda self: self._numbers[view][index], lambda self, value: self._numbers[view].__setitem__(index, value)
        )
    dtype = np.dtype(kind.dtype.name) if isinstance(kind, types.CPointer) else None

    def set_pointer(self: Struct, value: Any) -> None:
        value = self._references[index] = value if dtype is None else np.ascontiguousarray(value, dtype)
        self._numbers[0][index] = value.address if dtype is None else _get_address(value)

    return property(lambda self: self._references[index], set_pointer)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StructFields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        return dict(kind.fields).get(name)


def _get_field_pointer(context: Any, builder: Any, kind: _StructType, record: Any, name: str) -> Any:
    index = [field for field, _ in kind.fields].index(name)
    word = builder.gep(record, [_WORD(index)], inbounds=True)
    return builder.bitcast(word, context.get_value_type(kind.fields[index][1]).as_pointer())


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, kind: _StructType, record: Any, name: str) -> Any:
    return builder.load(_get_field_pointer(context, builder, kind, record, name))


@lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, value_type = signature.args
    value = context.cast(builder, arguments[1], value_type, dict(kind.fields)[name])
    builder.store(value, _get_field_pointer(context, builder, kind, arguments[0], name))


@unbox(_StructType)
def _unbox_struct(kind: _StructType, record: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(record, "address")
    word = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(c.builder.inttoptr(word, _WORD.as_pointer()))


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _LanesType()
LANES_POINTER = types.CPointer(_LANES)
_LANE_OPERANDS = ((_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES))


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _as_vector(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _register_lane_operation(emit: Any, *functions: Any) -> None:
    """Register a binary function on lanes, or on lanes and a float."""

    def lower_operation(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        return emit(builder, *(_broadcast_scalar(builder, value) for value in pair))

    # Unlike with `overload`, no function is compiled for each operator and pair of types.
    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _LANES if (a, b) in _LANE_OPERANDS else None)
        for operands in _LANE_OPERANDS:
            lower_builtin(function, *operands)(lower_operation)


_register_lane_operation(lambda builder, a, b: builder.fadd(a, b, flags=["contract"]), operator.add, operator.iadd)
_register_lane_operation(lambda builder, a, b: builder.fsub(a, b, flags=["contract"]), operator.sub, operator.isub)
_register_lane_operation(lambda builder, a, b: builder.fmul(a, b, flags=["contract"]), operator.mul, operator.imul)
_register_lane_operation(lambda builder, a, b: builder.fdiv(a, b), operator.truediv)
_register_lane_operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), max)


overload(abs)(lambda a: (lambda a: max(a, -1.0 * a)) if a == _LANES else None)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum over lanes, or a float itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value != _LANES:
            return arguments[0]
        kind = ir.FunctionType(_DOUBLE, [_DOUBLE, _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(reduce, [_DOUBLE(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float64(value), emit


@intrinsic
def get_zero(_: Any, pointer: Any) -> Any:
    """Return a zero of the type that the pointer points to, so that one function can serve floats and lanes."""
    return pointer.dtype(pointer), lambda context, *_: context.get_value_type(pointer.dtype)(None)


@intrinsic
def get_lane_count(_: Any, pointer: Any) -> Any:
    """Return the number of doubles in the type that the pointer points to: 1 or `WIDTH`."""
    return types.int64(pointer), lambda *_: _WORD(WIDTH if pointer == LANES_POINTER else 1)


@intrinsic
def get_float_bits(_: Any, value: Any) -> Any:
    """Return a float's IEEE 754 representation as an integer."""
    return types.int64(types.float64), lambda _, builder, __, args: builder.bitcast(args[0], _WORD)


@intrinsic
def as_lanes(_: Any, pointer: Any) -> Any:
    """Return aligned doubles, eight at a time."""
    return LANES_POINTER(pointer), lambda _, builder, __, args: _as_vector(builder, args[0])


@intrinsic
def load_lanes(_: Any, pointer: Any) -> Any:
    """Return the eight doubles at a pointer that need not be aligned."""
    return _LANES(pointer), lambda _, builder, __, args: builder.load(_as_vector(builder, args[0]), align=8)


@intrinsic
def store_lanes(_: Any, pointer: Any, value: Any) -> Any:
    """Return the store that goes with `load_lanes`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], _as_vector(builder, arguments[0]), align=8)
        return context.get_dummy_value()

    return types.void(pointer, value), emit


@intrinsic
def offset_pointer(_: Any, pointer: Any, offset: Any) -> Any:
    """Return the pointer to `pointer[offset]`."""
    return pointer(pointer, types.int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]], inbounds=True)


@intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """Return the pointer to a contiguous array's data. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of pointers, records and numbers. It returns an int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(_WORD, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.int64(types.int64, arguments), emit
