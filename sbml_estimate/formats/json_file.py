"""Strict JSON that any language can read, in which a non-finite number is written as `{"$number": "inf"}`."""

from __future__ import annotations

import json
import math
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import DECODE_ERRORS, from_json_data, to_json_data

Value = TypeVar("Value")

_TAG = "$number"
_MIN_ARRAY_LENGTH = 20


def format_json(value: Any, indent: int | None = 1) -> str:
    """Return the JSON text of any value that `to_json_data` encodes."""
    return json.dumps(_tag_non_finite(to_json_data(value)), indent=indent, allow_nan=False) + "\n"


def read_json(path: Path) -> Any:
    """Return the JSON data in `path`, with tagged non-finite numbers decoded."""
    try:
        return json.loads(path.read_bytes(), object_hook=_untag_non_finite)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore the file, or fit again.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise build_corruption_error(path, error) from error


def read_value(path: Path, cls: type[Value]) -> Value:
    """Return the `cls` instance that the JSON file at `path` encodes."""
    data = read_json(path)
    try:
        return from_json_data(data, cls)
    except DECODE_ERRORS as error:
        raise build_corruption_error(path, error) from error


def build_corruption_error(path: Path, error: Exception) -> InputError:
    """Return the InputError for a stored file `path` whose decoding raised `error`."""
    return InputError(f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy, or fit again.")


def _tag_non_finite(data: Any) -> Any:
    if isinstance(data, float):
        return data if math.isfinite(data) else {_TAG: str(float(data))}
    if isinstance(data, dict):
        return {key: _tag_non_finite(value) for key, value in data.items()}
    if not isinstance(data, list) or _is_finite_array(data):
        return data
    return [_tag_non_finite(value) for value in data]


def _is_finite_array(data: list[Any]) -> bool:
    """Return whether `data` is a long list of finite numbers, or of lists of them, without a call for each item."""
    if len(data) < _MIN_ARRAY_LENGTH:
        return False
    try:
        return all(map(math.isfinite, chain.from_iterable(data) if isinstance(data[0], list) else data))
    except (TypeError, OverflowError):
        return False


def _untag_non_finite(data: dict[str, Any]) -> Any:
    return float(data[_TAG]) if len(data) == 1 and _TAG in data else data
