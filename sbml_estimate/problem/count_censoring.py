"""The likelihood of a censored count, as a sum of probabilities.

A limit splits the counts into those below a threshold n and the others. One side is summed outwards from n, relative to
P(n) so that a far tail does not underflow, and the other is its complement. The lower side has at most n terms, so it
is the one that is summed unless its complement would lose digits.
"""

from __future__ import annotations

import math

from numba import types

from sbml_estimate.engine.jit import get_function_address, jit_inner
from sbml_estimate.engine.numba_types import Floats, call_address, offset_pointer
from sbml_estimate.problem.likelihood import (
    MEAN_DERIVATIVE,
    MEAN_INFORMATION,
    NLL,
    NOISE_DERIVATIVE,
    NOISE_INFORMATION,
    RESIDUAL,
    STEP_WEIGHT,
)

_MIN_MEAN = 1e-100  # At a smaller prediction the count is 0.
_RELATIVE_TOLERANCE = 1e-17
_FAR_TAIL_NLL = 30.0
_MIN_COMPLEMENT = 1e-3  # A smaller upper tail is summed itself.


@jit_inner
def _sum_relative_tail(ratio_kernel: int, direction: int, inputs: Floats) -> tuple[float, float, float]:
    """Return log(P(X < n) / P(n)) for `direction` -1, or log(P(X >= n) / P(n)) for 1, and its two derivatives."""
    ratio = offset_pointer(inputs, 3)
    threshold, term, total = inputs[0], 1.0, 1.0 if direction > 0 else 0.0
    mean_slope = noise_slope = mean_total = noise_total = 0.0
    inputs[0] = threshold if direction > 0 else threshold - 1
    while inputs[0] >= 0 and term > _RELATIVE_TOLERANCE * total:
        call_address(ratio_kernel, (inputs, ratio))
        term *= ratio[0] if direction > 0 else 1.0 / ratio[0]
        mean_slope, noise_slope = mean_slope + direction * ratio[1], noise_slope + direction * ratio[2]
        total, mean_total, noise_total = total + term, mean_total + term * mean_slope, noise_total + term * noise_slope
        inputs[0] += direction
    inputs[0] = threshold
    return math.log(total), mean_total / total, noise_total / total


@jit_inner
def sum_count_tail(ratio_kernel: int, side: int, inputs: Floats, terms: Floats) -> int:
    """Replace the `terms` of the count n in `inputs` by those of X < n (`side` -1) or X >= n (1)."""
    if inputs[1] < _MIN_MEAN:
        nll, mean_slope, noise_slope = 0.0 if side < 0 else math.inf, 0.0, 0.0
    else:
        direction = 1 if inputs[0] > inputs[1] and terms[NLL] > _FAR_TAIL_NLL else -1
        log_sum, mean_slope, noise_slope = _sum_relative_tail(ratio_kernel, direction, inputs)
        if direction < 0 and terms[NLL] - log_sum < _MIN_COMPLEMENT:
            direction = 1
            log_sum, mean_slope, noise_slope = _sum_relative_tail(ratio_kernel, direction, inputs)
        nll = max(terms[NLL] - log_sum, 0.0)
        mean_slope, noise_slope = terms[MEAN_DERIVATIVE] - mean_slope, terms[NOISE_DERIVATIVE] - noise_slope
        if direction != side:
            odds = 1.0 / math.expm1(nll)
            nll, mean_slope, noise_slope = math.log1p(odds), -odds * mean_slope, -odds * noise_slope
    terms[NLL], terms[RESIDUAL] = nll, side * math.sqrt(2.0 * nll)
    terms[MEAN_DERIVATIVE], terms[NOISE_DERIVATIVE] = mean_slope, noise_slope
    # As for a continuous model, the information is that of a Gauss-Newton step on the deviance residual.
    weight = 0.5 / nll if nll > 1e-100 else 0.0
    terms[STEP_WEIGHT] = terms[MEAN_INFORMATION] = weight * mean_slope * mean_slope
    terms[NOISE_INFORMATION] = weight * noise_slope * noise_slope
    return 0


def get_count_censoring_address() -> int:
    """Return the address of `sum_count_tail`, which is compiled on first use."""
    floats = types.CPointer(types.float64)
    return get_function_address(sum_count_tail, types.int64, types.int64, floats, floats)
