"""Constraints on the kinetic orders."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sbml_estimate.plugin_api.utilities import InputError, stored_as

MAX_ORDER = 6.0
"""The magnitude that an order may reach unless the user says otherwise."""

OrderLimit = float | str | tuple[float, float]
"""A fixed value, "+", "-", "free", or a range."""
Edge = tuple[str, str]
"""A regulator and its target."""


@dataclass(frozen=True, eq=False)
class CoefficientConstraints:
    """The bounds of one equation's coefficients.

    Each array holds log(alpha), the g, log(beta) and the h, end to end. So does every `theta` in this package.

    Attributes:
        lower, upper: Equal where an order is fixed, and both zero where it is forbidden.
        required: What every structure holds.
        edges: The variables that every structure holds in one term or the other, by their column, counted from 1.
    """

    lower: np.ndarray = field(metadata=stored_as("lower"))
    upper: np.ndarray = field(metadata=stored_as("upper"))
    required: np.ndarray = field(metadata=stored_as("required", decode=np.bool_))
    edges: tuple[int, ...] = field(default=(), metadata=stored_as("edges"))

    @property
    def allowed(self) -> np.ndarray:
        return (self.lower != 0) | (self.upper != 0)

    def contains_known_edges(self, pattern: Sequence[int]) -> bool:
        """Return whether `pattern`, a sequence of indices into `theta`, contains all known edges."""
        columns = {k % (len(self.lower) // 2) for k in pattern}
        return columns.issuperset(self.edges)

    def find_active_bounds(self, theta: np.ndarray, pattern: Sequence[int]) -> list[int]:
        """Return the indices in `pattern` of the estimated coefficients that lie on a bound."""
        is_active = np.minimum(theta - self.lower, self.upper - theta) < 1e-9
        return [k for k in pattern if is_active[k] and self.lower[k] < self.upper[k]]


def format_order_name(names: Sequence[str], equation: int, index: int) -> str:
    """Return the name of `theta[index]`: `g[X1,X3]` is the order of X3 in the production of X1."""
    term, column = divmod(index, len(names) + 1)
    if column == 0:
        return f"{('alpha', 'beta')[term]}[{names[equation]}]"
    return f"{'gh'[term]}[{names[equation]},{names[column - 1]}]"


def build_constraints(
    names: Sequence[str],
    count: int,
    orders: Mapping[str, OrderLimit],
    known_edges: Iterable[Edge] = (),
    forbidden: Iterable[Edge] = (),
    only_listed: bool = False,
) -> list[CoefficientConstraints]:
    """Return the constraints of the first `count` of `names`. With `only_listed`, unlisted orders are zero."""
    width = len(names) + 1
    upper = np.full((count, 2, width), 0.0 if only_listed else MAX_ORDER)
    upper[:, :, 0] = np.inf
    lower, required = -upper, np.isinf(upper)
    lower[np.arange(count), 1, np.arange(count) + 1] = 0.0
    for key, limit in orders.items():
        index = _parse_order_key(key, names, count)
        lower[index], upper[index] = _parse_limit(key, limit)
        low, high = lower[index], upper[index]
        required[index] = low > 0 or high < 0 or (only_listed and (low != 0 or high != 0))
    for edge in forbidden:
        target, column = _parse_edge(edge, names, count)
        lower[target, :, column] = upper[target, :, column] = 0.0
        if required[target, :, column].any():
            raise InputError(f"The edge {edge[0]} -> {edge[1]} is forbidden, but its order is not zero. Drop one.")
    edges: list[list[int]] = [[] for _ in range(count)]
    for edge in known_edges:
        target, column = _parse_edge(edge, names, count)
        if not (lower[target, :, column].any() or upper[target, :, column].any()):
            raise InputError(f"The edge {edge[0]} -> {edge[1]} is both known and ruled out. Drop one of the two.")
        edges[target].append(column)
    rows = zip(lower, upper, required, map(tuple, edges), strict=True)
    return [CoefficientConstraints(low.ravel(), high.ravel(), mask.ravel(), edge) for low, high, mask, edge in rows]


def _parse_order_key(key: str, names: Sequence[str], count: int) -> tuple[int, int, int]:
    if match := re.fullmatch(r"\s*([gh])\[(.*)\]\s*", key):
        for comma in re.finditer(",", match[2]):  # A name may hold commas itself.
            target, regulator = match[2][: comma.start()].strip(), match[2][comma.end() :].strip()
            if target in names[:count] and regulator in names:
                return names.index(target), "gh".index(match[1]), names.index(regulator) + 1
    raise InputError(
        f"There is no order '{key}'. Write g[target,regulator] for production or h[target,regulator] for "
        f"degradation, with names from: {', '.join(names)}."
    )


def _parse_limit(key: str, limit: OrderLimit) -> tuple[float, float]:
    signs = {"+": (0.0, MAX_ORDER), "-": (-MAX_ORDER, 0.0), "free": (-MAX_ORDER, MAX_ORDER)}
    if isinstance(limit, str) and limit in signs:
        return signs[limit]
    try:
        low, high = np.broadcast_to(np.array(limit.split(":") if isinstance(limit, str) else limit, float), 2)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low <= high or low == np.inf or high == -np.inf:
        raise InputError(f"The limit of {key} is {limit!r}. Give a number, '+', '-', 'free' or a range (low, high).")
    return float(low), float(high)


def _parse_edge(edge: Edge, names: Sequence[str], count: int) -> tuple[int, int]:
    if isinstance(edge, str) or len(edge) != 2 or edge[0] not in names or edge[1] not in names[:count]:
        raise InputError(
            f"There is no edge {edge!r}. Give (regulator, target) pairs, with targets from: {', '.join(names[:count])}."
        )
    return names.index(edge[1]), names.index(edge[0]) + 1
