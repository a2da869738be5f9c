"""The evaluation of a model's rates and their derivatives, for the integrator and for the tape's replay."""

from __future__ import annotations

import math

from sbml_estimate.engine.compiled.kernels import System
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import WIDTH, Floats, call_address, load_lanes, offset_pointer, store_lanes


@jit_inner
def evaluate_rates(system: System, variables: Floats, with_derivatives: bool) -> None:
    """Write the rates from `linear_offset` of `variables`, and the derivatives after them if `with_derivatives`."""
    call_address(system.linearize, (variables, offset_pointer(variables, system.kernel_offset)))
    if system.has_bytecode:
        count = system.n_padded + (system.pattern.n_jacobian + system.n_forcing if with_derivatives else 0)
        for k in range(system.temporary_offset, system.linear_offset + count):
            variables[k] = 0.0
        code = system.linear_bytecode if with_derivatives else system.rate_bytecode
        call_address(system.interpreter, (variables, variables, code))


@jit_inner
def zero_singular_derivatives(system: System, linear: Floats) -> None:
    """Set the derivatives that are not finite to zero, such as that of 1 / (1 + K / x) at zero."""
    for k in range(system.n_padded, system.n_padded + system.pattern.n_jacobian + system.n_forcing):
        if not abs(linear[k]) < math.inf:
            linear[k] = 0.0


@jit_inner
def store_forcing(system: System, linear: Floats, c: float, factors: Floats) -> None:
    """Write `-c` times the forcing after the `factors`. This overwrites up to `WIDTH - 1` further doubles."""
    forcing = offset_pointer(linear, system.n_padded + system.pattern.n_jacobian)
    stored = offset_pointer(factors, system.pattern.size)
    for k in range(0, system.n_forcing, WIDTH):
        store_lanes(offset_pointer(stored, k), -c * load_lanes(offset_pointer(forcing, k)))
