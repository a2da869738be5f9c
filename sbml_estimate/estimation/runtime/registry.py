"""Finding estimators, bundled or not, through their entry points."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from sbml_estimate.errors import InputError
from sbml_estimate.estimation.protocol import Estimator
from sbml_estimate.estimation.runtime.options import Option, configure_estimator, list_options

GROUP = "sbml_estimate.estimators"


class Method(NamedTuple):
    """An installed estimator. `fault` says why it cannot be loaded, and is None for one that can."""

    name: str
    package: str
    purpose: str = ""
    options: tuple[Option, ...] = ()
    fault: str | None = None


def list_method_names() -> list[str]:
    """Return the sorted names of the installed estimators, without importing them."""
    return sorted(_read_entry_points(tuple(sys.path)))


def describe_methods() -> list[Method]:
    """Describe every installed estimator, broken ones included."""
    return [_describe_method(name) for name in list_method_names()]


def load_estimator(method: str, options: Mapping[str, Any] | None = None) -> Estimator:
    """Return the estimator `method`, configured with `options`. No other estimator is imported."""
    return configure_estimator(_load_class(method), options, method)


def get_method_package(method: str) -> str:
    """Return the name and version of the distribution that provides `method`."""
    return " and ".join(map(_format_package, _find_providers(method)))


@lru_cache(maxsize=1)
def _read_entry_points(_search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """Return the entry points by name. Reading the metadata is slow, so it is cached per search path."""
    points_by_name: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=GROUP):
        points_by_name.setdefault(point.name, []).append(point)
    return points_by_name


def _find_providers(method: str) -> list[EntryPoint]:
    points = _read_entry_points(tuple(sys.path)).get(str(method))
    if not points:
        raise InputError(f"There is no method {method!r}. Choose from: {', '.join(list_method_names())}.")
    if len(points) == 1:  # `dist.name` parses the package's metadata, which takes a millisecond.
        return points
    # A third party's package must not change what a bundled name means.
    return [point for point in points if point.dist and point.dist.name == "sbml-estimate"] or points


def _format_package(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module


def _load_class(method: str) -> type:
    point, *duplicates = _find_providers(method)
    if duplicates:
        raise InputError(
            f"The packages {get_method_package(method)} each provide a method {method!r}. Keep only one of them."
        )
    try:
        cls = point.load()
        if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
            raise TypeError(f"{point.value} is not a dataclass")
        if missing := [name for name in ("check", "run") if not callable(getattr(cls, name, None))]:
            raise TypeError(f"{point.value} has no method {missing[0]}")
        list_options(cls)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The method {method!r} of the package {_format_package(point)} is broken "
            f"({type(error).__name__}: {error}). Repair or uninstall that package, or choose another method."
        ) from error
    return cls


def _describe_method(method: str) -> Method:
    try:
        cls = _load_class(method)
    except InputError as error:
        return Method(method, get_method_package(method), fault=str(error))
    purpose = " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split())
    return Method(method, get_method_package(method), purpose, tuple(list_options(cls)))
