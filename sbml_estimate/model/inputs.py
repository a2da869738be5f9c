"""Input curves of a model: as coefficient tables for the compiled engine, and as rules for SBML."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import symengine

from sbml_estimate.model.model import TIME, Expr, OdeModel

if TYPE_CHECKING:
    from scipy.interpolate import PPoly


def build_constant_curve(value: float) -> PPoly:
    from scipy.interpolate import PPoly

    return PPoly([[value]], [0.0, 1.0])


def are_curves_equal(first: Mapping[str, PPoly], second: Mapping[str, PPoly]) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(curve.x, second[id_].x) and np.array_equal(curve.c, second[id_].c)
        for id_, curve in first.items()
    )


def find_jump_times(curves: Mapping[str, PPoly]) -> list[float]:
    """Return the sorted times at which any of `curves` is discontinuous."""
    all_knots = (curve.x for curve in curves.values())
    return sorted({time for knots in all_knots for time in knots[1:][knots[1:] == knots[:-1]].tolist()})


def differentiate_curve(curve: PPoly) -> PPoly:
    """Return the time derivative of `curve`, which is 0 outside its knots, with a repeated knot wherever it jumps."""
    has_width, derivative = np.diff(curve.x) > 0, curve.derivative()
    knots = np.r_[curve.x[0] - 1, np.unique(curve.x), curve.x[-1] + 1]
    coefficients = np.pad(derivative.c[:, has_width], ((0, 0), (1, 1)))
    left_limits = np.polyval(coefficients, np.diff(knots))[:-1]
    has_jump = np.abs(left_limits - coefficients[-1, 1:]) > 1e-9 * np.abs(coefficients[-1]).max()
    repeats = np.r_[1, 1 + has_jump]
    return curve.construct_fast(np.repeat(coefficients, repeats, axis=1), np.repeat(knots, [*repeats, 1]))


def slice_curve(curve: PPoly, start: float, end: float) -> PPoly:
    """Return the pieces of `curve` that determine it from `start` to `end`, without copying them."""
    knots = curve.x
    piece_count = len(knots) - 1
    if start < knots[1] and end >= knots[-2]:
        return curve
    first = min(max(int(knots.searchsorted(start, "right")) - 1, 0), piece_count - 1)
    last = min(max(int(knots.searchsorted(end, "right")), first + 1), piece_count)
    return curve.construct_fast(curve.c[:, first:last], knots[first : last + 1])


def tabulate_cubics(curves: Sequence[PPoly]) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate `curves` on common knots, with a constant segment before the first knot and after the last.

    Returns each segment's origin, and coefficients shaped (segments, curves, 4) in ascending powers of elapsed time.
    Segment k extends from origin k to origin k + 1, so the first two origins are equal.
    """
    curve_knots = [curve.x for curve in curves]
    knots = np.unique(np.concatenate(curve_knots))
    origins, coefficients = np.concatenate([knots[:1], knots]), np.zeros((len(knots) + 1, len(curves), 4))
    for k, (curve, own_knots) in enumerate(zip(curves, curve_knots, strict=True)):
        if len(own_knots) == len(knots) and (own_knots == knots).all() and len(powers := curve.c[::-1]) <= 4:
            coefficients[1:-1, k, : len(powers)] = powers.T
            width, last_piece = float(knots[-1] - knots[-2]), powers[:, -1].tolist()
            coefficients[0, k, 0] = powers[0, 0]
            coefficients[-1, k, 0] = sum(value * width**power for power, value in enumerate(last_piece))
            continue
        coefficients[:, k, 0] = curve(origins.clip(own_knots[0], own_knots[-1]))
        inside = (knots >= own_knots[0]) & (knots < own_knots[-1])
        for order, factorial in ((1, 1), (2, 2), (3, 6)):
            coefficients[1:, k, order][inside] = curve(knots[inside], order) / factorial
    return origins, coefficients


def inline_inputs(model: OdeModel, curves: Mapping[str, PPoly]) -> OdeModel:
    """Return `model` with each input replaced by a piecewise rule for its curve."""
    rules = {id_: _build_piecewise(curves[id_]) for id_ in model.inputs}
    return dataclasses.replace(model, rules={**model.rules, **rules}, inputs=())


def _build_piecewise(curve: PPoly) -> Expr:
    origins, coefficients = tabulate_cubics([curve])
    segments = []
    for origin, (a, b, c, d) in zip(origins.tolist(), coefficients[:, 0].tolist(), strict=True):
        elapsed = TIME - origin
        segments.append(a + elapsed * (b + elapsed * (c + elapsed * d)) if b or c or d else symengine.RealDouble(a))
    return _build_tree(segments, origins.tolist())


def _build_tree(segments: Sequence[Expr], origins: Sequence[float]) -> Expr:
    """Return a balanced `Piecewise` tree. COPASI nests a flat list, and its parser fails near 40 levels."""
    if len(segments) == 1:
        return segments[0]
    middle = len(segments) // 2
    left, right = _build_tree(segments[:middle], origins[:middle]), _build_tree(segments[middle:], origins[middle:])
    return symengine.Piecewise((left, symengine.Lt(TIME, origins[middle])), (right, True))
