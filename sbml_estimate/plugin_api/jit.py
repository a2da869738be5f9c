"""Plugin API: cached Numba compilation, and calls into compiled objectives."""

from sbml_estimate.engine.jit import get_function_address, jit, jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, call_address

__all__ = ["Floats", "Ints", "Struct", "call_address", "get_function_address", "jit", "jit_inner"]
