"""The codec between values and JSON data, on cattrs. Dataclass fields declare their keys with `stored_as`.

JSON data are None, booleans, numbers (non-finite ones included), strings, lists, and dicts with string keys. Decoding
is directed by the type that the caller names, so a file never selects a class or a function.
"""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sbml_estimate.model.formula import from_json, to_json
from sbml_estimate.model.model import Expr
from sbml_estimate.stored_keys import get_derived_keys, get_stored_keys

if TYPE_CHECKING:
    from cattrs import BaseConverter

Value = TypeVar("Value")

DECODE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""What `from_json_data` raises for data that do not match the type."""
_JSON_SCALARS = frozenset((float, int, str, bool, type(None)))


class _PiecewisePolynomial:
    """Replaces SciPy's `PPoly` in type hints, because `scipy.interpolate` is slow to import and rarely needed."""


def to_json_data(value: Any) -> Any:
    """Return `value` as JSON data: lists for tuples and arrays, dicts for dataclasses, and names for enum members.

    A value of any other type becomes its `str`, so that a mistake in an estimator's `details` does not lose the fit.
    """
    return value if type(value) in _JSON_SCALARS else _get_converter().unstructure(value)


def from_json_data(data: Any, cls: type[Value]) -> Value:
    """Return the `cls` instance that `data` encodes. Unknown keys are ignored, and a missing key gives the default."""
    return _get_converter().structure(data, cls)


def get_external_values(instance: Any) -> dict[str, Any]:
    """Return, by key, the fields of a dataclass instance that `to_json_data` omits because they are external."""
    keys = get_stored_keys(instance.__class__)
    return {stored.key: getattr(instance, name) for name, stored in keys.items() if stored.is_external}


def create_converter() -> BaseConverter:
    """Return a cattrs converter that generates no code and raises a hook's exception unwrapped."""
    from cattrs import BaseConverter

    def reject_type(_: Any, cls: Any) -> None:
        raise TypeError(f"the codec does not support the type {cls}")

    return BaseConverter(
        detailed_validation=False,
        unstructure_fallback_factory=lambda _: str,
        structure_fallback_factory=lambda _: reject_type,
    )


def _is_subclass(cls: Any, base: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, base)


@cache
def _get_converter() -> BaseConverter:
    converter = create_converter()
    encode = converter.unstructure
    converter.register_unstructure_hook(bytes, str)
    converter.register_unstructure_hook(str, lambda text: text.name if isinstance(text, Enum) else text)
    converter.register_unstructure_hook_func(dataclasses.is_dataclass, _encode_dataclass)
    converter.register_unstructure_hook_func(
        lambda cls: any(base.__name__ == "PPoly" for base in cls.__mro__),
        lambda curve: {"knots": curve.x.tolist(), "coefficients": curve.c.tolist()},
    )
    encoders: dict[Any, Callable[[Any], Any]] = {
        int | float | None: lambda value: value,
        set | frozenset: lambda values: [encode(value) for value in sorted(values, key=str)],
        list | tuple: lambda values: [value if type(value) in _JSON_SCALARS else encode(value) for value in values],
        Mapping: lambda values: {str(key): to_json_data(value) for key, value in values.items()},
        Enum: lambda member: member.name,
        np.ndarray | np.generic: lambda array: array.tolist() if array.dtype.kind in "biuf" else encode(array.tolist()),
        Expr: to_json,
    }
    for base, encoder in encoders.items():  # The last matching hook applies.
        converter.register_unstructure_hook_func(partial(_is_subclass, base=base), encoder)
    converter.register_structure_hook_factory(dataclasses.is_dataclass, _create_dataclass_decoder)
    converter.register_structure_hook(Expr, lambda data, _: from_json(data))
    converter.register_structure_hook(np.ndarray, lambda data, _: np.array(data, float))
    converter.register_structure_hook(_PiecewisePolynomial, _decode_piecewise_polynomial)
    return converter


def _encode_dataclass(instance: Any) -> dict[str, Any]:
    return {key: to_json_data(getattr(instance, name)) for name, key in _list_encoded_keys(instance.__class__)}


@cache
def _list_encoded_keys(cls: type) -> list[tuple[str, str]]:
    keys = {name: stored.key for name, stored in get_stored_keys(cls).items() if not stored.is_external}
    return list((get_derived_keys(cls) | keys).items())


def _create_dataclass_decoder(cls: Any) -> Callable[[Any, Any], Any]:
    hints = typing.get_type_hints(cls, localns={"PPoly": _PiecewisePolynomial})

    def decode_dataclass(data: Any, _: Any) -> Any:
        if not isinstance(data, dict):
            raise TypeError(f"expected a JSON object, got {data!r:.40}")
        arguments = {}
        for name, stored in get_stored_keys(cls).items():
            if stored.key not in data:
                if stored.legacy_default is not dataclasses.MISSING:
                    arguments[name] = stored.legacy_default
            elif stored.is_external:
                arguments[name] = data[stored.key]
            else:
                decode = stored.decode or partial(from_json_data, cls=hints[name])
                arguments[name] = decode(data[stored.key])
        return cls(**arguments)

    return decode_dataclass


def _decode_piecewise_polynomial(data: Mapping[str, Any], _: Any) -> Any:
    from scipy.interpolate import PPoly

    return PPoly(np.array(data["coefficients"]), np.array(data["knots"]))
