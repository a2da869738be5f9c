"""The codec's self-describing form, for checkpoints: task results of any type as JSON data and back, bit for bit.

Unlike unpickling, reading imports no module and calls no constructor that the file chooses.
"""

from __future__ import annotations

import base64
import dataclasses
import sys
import zlib
from collections.abc import Mapping
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from sbml_estimate.stored_keys import get_stored_keys


def encode_task_result(value: Any) -> Any:
    """Return `value` as JSON data: lists and scalars unchanged, other types as a dict whose only key is a type tag."""
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is list:
        return [encode_task_result(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        # The memory order is kept because it decides the order of sums, and so the last bits of later results.
        order: Any = "F" if value.ndim > 1 and value.flags.f_contiguous else "C"
        text = base64.b64encode(value.tobytes(order)).decode()
        return {"array" if isinstance(value, np.ndarray) else "scalar": [value.dtype.str, value.shape, order, text]}
    if isinstance(value, Enum):
        return {"enum": [_get_qualified_name(cls), value.name]}
    if isinstance(value, tuple):
        entries = [encode_task_result(entry) for entry in value]
        return {"named": [_get_qualified_name(cls), entries]} if hasattr(cls, "_fields") else {"tuple": entries}
    if isinstance(value, Mapping):
        return {"dict": [[encode_task_result(key), encode_task_result(entry)] for key, entry in value.items()]}
    if dataclasses.is_dataclass(cls):
        fields = {stored.key: encode_task_result(getattr(value, name)) for name, stored in get_stored_keys(cls).items()}
        return {"dataclass": [_get_qualified_name(cls), fields]}
    raise TypeError(
        f"A task returned a {cls.__name__}, which a checkpoint cannot hold. Return None, numbers, text, "
        "arrays, enums, and lists, tuples, dicts and dataclasses of these."
    )


def decode_task_result(data: Any) -> Any:
    """Invert `encode_task_result`. Raise LookupError if a class is not loaded or has changed."""
    if isinstance(data, list):
        return [decode_task_result(entry) for entry in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag in ("array", "scalar"):
        dtype, shape, order, text = content
        array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape, order=order).copy(order)
        return array if tag == "array" else array[()]
    if tag == "tuple":
        return tuple(decode_task_result(content))
    if tag == "dict":
        return dict(decode_task_result(content))
    return _decode_instance(tag, _find_loaded_class(content[0]), content[1])


def compute_fingerprint(item: Any, depth: int = 3) -> int:
    """Return a checksum of the numbers and strings in `item` down to `depth`, to detect a stale task result."""
    if isinstance(item, np.ndarray | np.generic):
        return 0 if item.dtype.hasobject else zlib.crc32(item.tobytes())
    if isinstance(item, int | float | str):
        return zlib.crc32(repr(item).encode())
    if dataclasses.is_dataclass(item):
        item = [getattr(item, field.name) for field in dataclasses.fields(item)]
    if depth and isinstance(item, list | tuple):
        return zlib.crc32(repr([compute_fingerprint(entry, depth - 1) for entry in item[:16]]).encode())
    return 0


def _get_qualified_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _find_loaded_class(name: str) -> Any:
    module, _, path = name.partition(":")
    cls = reduce(lambda owner, part: vars(owner)[part], path.split("."), sys.modules[module])
    if not isinstance(cls, type):
        raise LookupError(name)
    return cls


def _decode_instance(tag: str, cls: Any, content: Any) -> Any:
    if tag == "enum" and issubclass(cls, Enum):
        return cls[content]
    if tag == "named" and issubclass(cls, tuple) and len(getattr(cls, "_fields", ())) == len(content):
        return tuple.__new__(cls, decode_task_result(content))
    if tag == "dataclass" and dataclasses.is_dataclass(cls):
        instance = object.__new__(cls)  # type: ignore[arg-type]
        for name, stored in get_stored_keys(instance.__class__).items():
            object.__setattr__(instance, name, decode_task_result(content[stored.key]))
        return instance
    raise LookupError(cls)
