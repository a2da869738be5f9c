"""Execution of a plan's formula calls, and their forward and reverse derivatives."""

from __future__ import annotations

import numpy as np

from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address, get_zero


class Calls(Struct):
    """A plan's calls. Executing one also stores its derivatives, in `partials`, beside its `arguments`."""

    count: int
    kernels: Ints  # Addresses, or the negative forms of Newton's results.
    results: Ints
    bounds: Ints  # Call k has the arguments from bounds[k] to bounds[k + 1].
    arguments: Ints
    partials: Floats
    input_buffer: Floats
    output_buffer: Floats
    newton_function: int  # The addresses of `newton.compute_result` and of its solver.
    newton_solver: int


@jit_inner
def execute_calls(calls: Calls, memory: Floats, first: int, last: int) -> None:
    bounds, arguments = calls.bounds, calls.arguments
    input_buffer, output_buffer = calls.input_buffer, calls.output_buffer
    for k in range(first, last):
        start, count = bounds[k], bounds[k + 1] - bounds[k]
        for j in range(count):
            input_buffer[j] = memory[arguments[start + j]]
        if calls.kernels[k] < 0:
            call_address(
                calls.newton_function, (calls.newton_solver, -1 - calls.kernels[k], input_buffer, output_buffer)
            )
        else:
            call_address(calls.kernels[k], (input_buffer, output_buffer))
        memory[calls.results[k]] = output_buffer[0]
        for j in range(count):
            # Such as that of sqrt(x) where x is held at zero.
            calls.partials[start + j] = output_buffer[1 + j] if abs(output_buffer[1 + j]) < np.inf else 0.0


@jit_inner
def propagate_tangents(calls: Calls, tangent: Floats, first: int, last: int) -> None:
    """Propagate `tangent`, as floats or lanes, through the calls from `first` to `last`."""
    bounds, arguments, partials = calls.bounds, calls.arguments, calls.partials
    for k in range(first, last):
        derivative = get_zero(tangent)
        for j in range(bounds[k], bounds[k + 1]):
            derivative += partials[j] * tangent[arguments[j]]
        tangent[calls.results[k]] = derivative


@jit_inner
def propagate_cotangents(calls: Calls, cotangent: Floats, first: int, last: int) -> None:
    """Propagate `cotangent` in reverse through the calls from `first` to `last`."""
    bounds, arguments, partials = calls.bounds, calls.arguments, calls.partials
    for k in range(last - 1, first - 1, -1):
        weight = cotangent[calls.results[k]]
        for j in range(bounds[k], bounds[k + 1]):
            cotangent[arguments[j]] += partials[j] * weight
