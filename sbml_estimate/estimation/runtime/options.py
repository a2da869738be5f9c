"""List an estimator's options, and construct an estimator from option values."""

from __future__ import annotations

import dataclasses
import json
import math
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import create_converter

if TYPE_CHECKING:
    from cattrs import BaseConverter

EstimatorType = TypeVar("EstimatorType")

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    types.NoneType: "none",
}


class Option(NamedTuple):
    """One option of an estimator, as `methods` shows it."""

    name: str
    accepts: str
    default: Any
    doc: str


@cache
def _get_type_hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def list_options(cls: type) -> list[Option]:
    """Return the options of the estimator class `cls`."""
    hints = _get_type_hints(cls)  # type: ignore[arg-type]
    defaults = cls()
    return [
        Option(
            field.name, _describe_type(hints[field.name]), getattr(defaults, field.name), field.metadata.get("doc", "")
        )
        for field in dataclasses.fields(cls)
    ]


def configure_estimator(
    cls: type[EstimatorType], options: Mapping[str, Any] | None, method: str | None = None
) -> EstimatorType:
    """Return an instance of `cls`. Each value in `options` has its field's type or is a command-line string."""
    method = method or cls.__name__
    if not isinstance(options, Mapping | None):
        raise InputError(f"The options of {method} are {options!r}. Give a dict of names and values.")
    hints = _get_type_hints(cls)  # type: ignore[arg-type]
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    values = {}
    for key, value in (options or {}).items():
        name = str(key).replace("-", "_")
        if name not in names:
            remedy = f"Choose from: {', '.join(names)}." if names else "It has no options."
            raise InputError(f"The method {method} has no option {key!r}. {remedy}")
        try:
            values[name] = _get_converter().structure(value, hints[name])
        except (TypeError, ValueError, KeyError, OverflowError):
            raise InputError(
                f"The option {name} of {method} is {value!r}. Give {_describe_type(hints[name])}."
            ) from None
    return cls(**values)


@cache
def _get_converter() -> BaseConverter:
    """Return the converter of option values. It also parses command-line text, and rejects lossy conversions."""
    converter = create_converter()
    hooks = {
        int: _parse_number,
        float: _parse_number,
        bool: lambda value, _: _BOOLEANS[str(value).lower()],
        str: _require_string,
        types.NoneType: lambda value, _: {"none": None}[str(value).lower()],
    }
    for cls, hook in hooks.items():
        converter.register_structure_hook(cls, hook)
    converter.register_structure_hook_func(lambda hint: typing.get_origin(hint) is not None, _parse_generic)
    return converter


def _parse_generic(value: Any, hint: Any) -> Any:
    origin, arguments, structure = typing.get_origin(hint), typing.get_args(hint), _get_converter().structure
    if origin in (typing.Union, types.UnionType):
        # Any word is a valid string, so the narrower types are tried first.
        priorities = {Literal: 0, types.NoneType: 1, str: 3}
        for member in sorted(arguments, key=lambda member: priorities.get(typing.get_origin(member) or member, 2)):
            with suppress(TypeError, ValueError, KeyError):
                return structure(value, member)
        raise ValueError(value)
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[str(value)]
    if issubclass(origin, Mapping):
        pairs = dict(json.loads(value) if isinstance(value, str) else value)
        return {structure(key, arguments[0]): structure(entry, arguments[1]) for key, entry in pairs.items()}
    return tuple(structure(entry, arguments[0]) for entry in _parse_list(value))


def _parse_number(value: Any, cls: Any) -> Any:
    if isinstance(value, str | Real) and not isinstance(value, bool):
        number = value if isinstance(value, Integral) else float(value)
        if not math.isnan(number) and (cls is float or number % 1 == 0):
            return cls(number)
    raise ValueError(value)


def _require_string(value: Any, _: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _parse_list(value: Any) -> Iterable[Any]:
    if not isinstance(value, str):
        return value
    try:
        # A JSON list allows nesting, and names with commas. Other text, such as `[A],[B]`, is split at commas.
        parsed = json.loads(value)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, list) else [entry.strip() for entry in value.split(",") if entry.strip()]


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe_type, arguments))
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin is None:
        return _TYPE_DESCRIPTIONS.get(hint, "any value")
    if issubclass(origin, Mapping):
        return f"a JSON object (each value {_describe_type(arguments[1])})"
    return f"a list (each entry {_describe_type(arguments[0])})"
