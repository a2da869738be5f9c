"""Expression graphs as machine code, through LLVM. No name from a model enters the generated text."""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping, Sequence

import llvmlite
import llvmlite.binding as llvm
from numba import config

from sbml_estimate.cache import load_cached
from sbml_estimate.engine.deadline import get_deadline
from sbml_estimate.engine.expression_graph import COMPARISONS, ELEMENTARY, ExpressionGraph, Node
from sbml_estimate.engine.jit import global_compiler_lock

_INTRINSICS = ("sqrt", "fabs", "floor", "ceil")
_CALLS = ("exp", "tgamma", "lgamma", "erfc", "log1p", *ELEMENTARY)
_WRAPPERS = {"tgamma": "exact_gamma"}
_PRELUDE = (
    "".join(f"declare double @llvm.{name}.f64(double)\n" for name in _INTRINSICS)
    + "".join(f"declare double @{name}(double) nounwind memory(none)\n" for name in _CALLS)
    + """declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare double @pow(double, double) nounwind memory(none)
define internal double @power(double %base, double %exponent, double %log) nounwind memory(none) {
  %positive = fcmp ogt double %base, 0.0
  br i1 %positive, label %quick, label %general
quick:
  %product = fmul double %exponent, %log
  %value = call double @exp(double %product)
  ret double %value
general:
  %other = call double @pow(double %base, double %exponent)
  ret double %other
}
; On Windows, tgamma of an integer has a rounding error, so a factorial would not equal its integer value.
define internal double @exact_gamma(double %x) nounwind memory(none) {
  %value = call double @tgamma(double %x)
  %floor = call double @llvm.floor.f64(double %x)
  %is_integer = fcmp oeq double %x, %floor
  %shifted = fadd double %value, 0.5
  %rounded = call double @llvm.floor.f64(double %shifted)
  %result = select i1 %is_integer, double %rounded, double %value
  ret double %result
}
"""
)

# LLVM's optimising back end takes time that grows faster than a function's length.
_MAX_OPTIMISED_LINES = 12_000


def generate_kernel(
    graph: ExpressionGraph,
    outputs: Sequence[Node],
    variable_indices: Mapping[str, int],
    precomputed: Mapping[Node, int] | None = None,
) -> str:
    """Return the body of `kernel(in, out)`, which reads id at `in[variable_indices[id]]` and writes the outputs to
    `out` in order.

    The values of `precomputed` nodes are read from `in` too, rather than computed.
    """
    get_deadline().require_seconds()
    precomputed = precomputed or {}
    stores: dict[Node, list[int]] = {}
    for index, node in enumerate(outputs):
        stores.setdefault(node, []).append(index)
    names: dict[Node, str] = {}
    lines = []
    for node in graph.list_dependencies(outputs, precomputed):
        operation, *arguments = graph.operations[node]
        name = names[node] = f"%v{len(names)}"
        if operation == "number":
            names[node] = "0x" + struct.pack(">d", float(arguments[0])).hex()
        elif operation == "read" or node in precomputed:
            offset = precomputed[node] if node in precomputed else variable_indices[arguments[0]]
            lines.append(f"{name}p = getelementptr double, ptr %in, i64 {offset}\n{name} = load double, ptr {name}p")
        else:
            lines.append(_format_instruction(name, operation, [names[argument] for argument in arguments]))
        for index in stores.get(node, ()):
            lines.append(f"%o{index} = getelementptr double, ptr %out, i64 {index}")
            lines.append(f"store double {names[node]}, ptr %o{index}")
    return "\n".join(lines)


def _format_instruction(name: str, operation: str, arguments: list[str]) -> str:
    if operation == "sum":
        partial = [arguments[0], *(f"{name}s{k}" for k in range(len(arguments) - 2)), name]
        return "\n".join(
            f"{partial[k]} = fadd contract double {partial[k - 1]}, {arguments[k]}" for k in range(1, len(arguments))
        )
    if operation in ("fmul", "fdiv"):
        return f"{name} = {operation} contract double {', '.join(arguments)}"
    if operation in COMPARISONS.values():
        return f"{name} = fcmp {operation} double {', '.join(arguments)}"
    if operation in ("and", "or", "xor"):
        return f"{name} = {operation} i1 {', '.join(arguments)}"
    if operation == "select":
        return f"{name} = select i1 {arguments[0]}, double {arguments[1]}, double {arguments[2]}"
    function = f"llvm.{operation}.f64" if operation in _INTRINSICS else _WRAPPERS.get(operation, operation)
    return f"{name} = call double @{function}({', '.join('double ' + argument for argument in arguments)})"


class KernelLibrary:
    """Loaded kernels. Their code is freed with this object, so whoever holds an address holds the library."""

    def __init__(self, bodies: tuple[str, ...], hot: bool) -> None:
        text = _PRELUDE + "".join(
            f"define i64 @k{index}(ptr %in, ptr %out) nounwind {{\n{body}\nret i64 0\n}}\n"
            for index, body in enumerate(bodies)
        )
        level = 1 if hot and max(body.count("\n") for body in bodies) < _MAX_OPTIMISED_LINES else 0
        with global_compiler_lock:
            self._context = llvm.create_context()
            machine = _create_target_machine(level)
            code = _load_object_code(text, level, machine)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", self._context), machine)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses = [self._engine.get_function_address(f"k{index}") for index in range(len(bodies))]

    def __del__(self) -> None:
        # The engine's module lives in the context, so the engine goes first.
        vars(self).pop("_engine", None)


@functools.lru_cache(maxsize=64)
def load_kernels(bodies: tuple[str, ...], hot: bool) -> KernelLibrary:
    """Compile kernels, or find them in memory or on disk. `hot` enables optimisation."""
    return KernelLibrary(bodies, hot)


@functools.cache
def _get_host_cpu() -> tuple[str, str, str]:
    """Return the processor, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES tell Numba to compile for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = (getattr(config, setting) for setting in ("CPU_NAME", "CPU_FEATURES"))
    features = llvm.get_host_cpu_features().flatten() if features is None else features
    return llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features


def _create_target_machine(level: int) -> llvm.TargetMachine:
    triple, cpu, features = _get_host_cpu()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=level, jit=True)


def _load_object_code(text: str, level: int, machine: llvm.TargetMachine) -> bytes:
    """Return the object code for `text`, from the cache if possible."""

    def emit_object_code() -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = machine.triple
            return bytes(machine.emit_object(module))

    return load_cached((llvmlite.__version__, _get_host_cpu(), level, text), ".kernel", emit_object_code)
