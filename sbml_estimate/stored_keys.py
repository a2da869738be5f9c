"""The keys under which dataclass fields are stored, so that renaming a field never changes a file format."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

Getter = TypeVar("Getter", bound=Callable[..., Any])

_METADATA_KEY = "stored"


class StoredKey(NamedTuple):
    """The arguments of `stored_as`."""

    key: str
    legacy_default: Any = dataclasses.MISSING
    is_external: bool = False
    decode: Callable[[Any], Any] | None = None


def stored_as(
    key: str,
    *,
    legacy_default: Any = dataclasses.MISSING,
    is_external: bool = False,
    decode: Callable[[Any], Any] | None = None,
) -> dict[str, StoredKey]:
    """Return the metadata of a stored field: `delay: float = field(default=0.0, metadata=stored_as("delay"))`.

    Args:
        key: The field's key in every file.
        legacy_default: The field's value for a file without `key`, if that differs from the field's default.
        is_external: The value is stored outside the JSON data, for example in `arrays.npz`. The reader adds it to the
            data under `key`, and it is not converted.
        decode: Converts the stored JSON data to the value, if the field's type does not determine how.
    """
    return {_METADATA_KEY: StoredKey(key, legacy_default, is_external, decode)}


def derived_as(key: str) -> Callable[[Getter], Getter]:
    """Return a decorator for the getter of a property that is written under `key` and never read back."""

    def mark_getter(getter: Getter) -> Getter:
        vars(getter)[_METADATA_KEY] = key
        return getter

    return mark_getter


@cache
def get_stored_keys(cls: type) -> dict[str, StoredKey]:
    """Return the stored key of each field of a dataclass, by field name. A field that declares none uses its name."""
    return {field.name: field.metadata.get(_METADATA_KEY, StoredKey(field.name)) for field in dataclasses.fields(cls)}


@cache
def get_derived_keys(cls: type) -> dict[str, str]:
    """Return the key of each `derived_as` property of a class, by property name."""
    getters = {name: member.fget for name, member in vars(cls).items() if isinstance(member, property)}
    return {name: key for name, getter in getters.items() if (key := getattr(getter, _METADATA_KEY, None))}
