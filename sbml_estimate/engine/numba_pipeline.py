"""Numba's compiler pipeline, reduced for functions that allocate nothing and are called through one entry point.

It subclasses private Numba classes, which `tests/engine/test_jit.py` lists.
"""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite.binding import parse_assembly
from llvmlite.ir import IntType
from numba.core import ir, typed_passes, types, untyped_passes
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.transforms import canonicalize_cfg

_SCALAR_TYPES = (types.int64, types.float64)
_WORD = IntType(64)


class _EntryLibrary(JITCodeLibrary):
    """The code of an entry point without reference counts, which makes Numba's preliminary passes unnecessary."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # LLVM inlines a private function that has one caller, and may drop its unused arguments. An internal one would
        # keep its symbol, to which the JIT linker would bind another library's calls with the original arguments.
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":
                function.linkage = "private"
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        # Nothing links to an entry point. The cache stores this module, and reads only the names that it defines.
        values = (*self._final_module.functions, *self._final_module.global_variables)
        names = [value.name for value in values if not value.is_declaration and value.linkage.name != "private"]
        return parse_assembly("".join(f'@"{name}" = global i8 0\n' for name in names))


class _InnerLibrary(_EntryLibrary):
    """LLVM IR that is only linked into entry points. Numba would link, optimize and emit it at each level of calls."""

    _shared_module: Any

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            module = self._final_module.clone()
            # The other libraries come last, because LLVM links only those of their functions that are already called.
            for library in sorted(self._list_callees({}), key=lambda callee: not isinstance(callee, _InnerLibrary)):
                is_inner = isinstance(library, _InnerLibrary)
                module.link_in(library._final_module if is_inner else library._get_module_for_linking(), preserve=True)
            # LLVM then drops inlined functions, and each function's environment, which the cache would have to restore.
            for value in (*module.functions, *module.global_variables):
                if not value.is_declaration and value.linkage.name in ("external", "common"):
                    value.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module

    def _list_callees(self, visited: dict[Any, None]) -> dict[Any, None]:
        for library in self._linking_libraries:
            if library not in visited:
                visited[library] = None
                if isinstance(library, _InnerLibrary):
                    library._list_callees(visited)
        return visited


def _is_scalar_extremum(function: Any, arguments: Any) -> bool:
    """Return whether a call is `min` or `max` of two numbers, for which Numba would compile a function."""
    is_extremum = isinstance(function, types.Function) and function.typing_key in (min, max)
    return is_extremum and len(arguments) == 2 and all(types.unliteral(kind) in _SCALAR_TYPES for kind in arguments)


@functools.cache
def _get_typing_context(allows_promotion: bool) -> Any:
    """Return Numba's typing context with memoized lookups. Each lookup would try every template of an operator.

    Without `allows_promotion`, it is an error to assign values of different types to one variable.
    """
    shared, context = cpu_target.typing_context, copy.copy(cpu_target.typing_context)
    resolve_operator = functools.cache(shared.resolve_value_type)

    def resolve_value_type(value: Any) -> Any:
        return resolve_operator(value) if inspect.isbuiltin(value) else shared.resolve_value_type(value)

    @functools.cache
    def resolve_call(function: Any, arguments: Any) -> Any:
        if _is_scalar_extremum(function, arguments):
            kind = shared.unify_types(*map(types.unliteral, arguments))
            return kind(kind, kind)
        return shared.resolve_function_type(function, arguments, {})

    def resolve_function_type(function: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(function, types.Function) and not keywords:
            return resolve_call(function, tuple(arguments))
        return shared.resolve_function_type(function, arguments, keywords)

    def apply_if_equal(method: Any, first: Any, second: Any) -> Any:
        return method(first, second) if first is second or types.unliteral(first) == types.unliteral(second) else None

    context.resolve_value_type, context.resolve_function_type = resolve_value_type, resolve_function_type
    context.resolve_getattr = functools.cache(shared.resolve_getattr)
    if not allows_promotion:
        context.unify_pairs = functools.partial(apply_if_equal, shared.unify_pairs)
        context.can_convert = functools.partial(apply_if_equal, shared.can_convert)
    return context


class _Lowering(Lower):
    """Emits a fraction of Numba's instructions for the most frequent operations. LLVM reduces both to the same."""

    def lower_function_body(self) -> Any:
        self.context.get_function = functools.cache(self.context.get_function)
        self.context.get_getattr = functools.cache(self.context.get_getattr)
        # Unrolling loops of unknown length takes a third of LLVM's time, and these loops run no faster for it.
        self._loop_ids: dict[int, Any] = {}
        for loop in compute_cfg_from_blocks(self.blocks).loops().values():
            hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop_id = self.module.add_metadata([str(len(self.module.metadata))])
            loop_id.operands = (loop_id, hint)  # LLVM identifies a loop by a node that refers to itself.
            for label in loop.body:
                if loop.header in self.blocks[label].terminator.get_targets():
                    self._loop_ids[id(self.blocks[label])] = loop_id
        self._unit_ranges: dict[int, list[Any]] = {}  # The start and stop of each LLVM value that is such a range.
        return super().lower_function_body()

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        if id(block) in self._loop_ids:
            self.builder.block.terminator.set_metadata("llvm.loop", self._loop_ids[id(block)])

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        # Numba would parse a module for the size of `kind`, which only debug information needs.
        block = self.builder.block
        self.builder.position_at_start(self.entry_block)
        pointer = self.builder.alloca(kind)
        if name[:1] not in ("", "$"):  # A variable that is read before its assignment is 0, as in Numba.
            self.builder.store(kind(None), pointer)
        self.builder.position_at_end(block)
        return pointer

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            super().storevar(value, name)
        else:  # The old value holds no reference to release.
            self.builder.store(value, self.getvar(name))

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):  # Numba would first format the statement for a debug message.
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        else:
            super().lower_inst(statement)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op == "getiter" and id(value := self.loadvar(expression.value.name)) in self._unit_ranges:
            return self._begin_range(result_type, *self._unit_ranges[id(value)])
        if expression.op == "iternext" and self.typeof(expression.value.name) == types.range_iter64_type:
            return self._advance_range(result_type, self.loadvar(expression.value.name))
        return super().lower_expr(result_type, expression)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        if not all(isinstance(kind, types.Number | types.Boolean) for kind in signature.args):
            return super().lower_binop(result_type, expression, function)
        # Numba would infer the types again, to look for an implementation for constant operands.
        operands = self._cast_arguments((expression.lhs, expression.rhs), signature)
        result = self._apply_operator(function, signature.args, operands)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_getitem(self, result_type: Any, expression: Any, value: Any, index: Any, signature: Any) -> Any:
        result = self._apply_operator(operator.getitem, signature.args, self._cast_arguments((value, index), signature))
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        operands = self._cast_arguments((target, index, value), signature)
        return self._apply_operator(operator.setitem, signature.args, operands)

    def _lower_call_normal(self, function: Any, expression: Any, signature: Any) -> Any:
        def load_arguments() -> Any:
            return self.fold_call_args(function, signature, expression.args, expression.vararg, expression.kws)

        if _is_scalar_extremum(function, signature.args) and not expression.kws:
            first, second = load_arguments()
            comparison = operator.lt if function.typing_key is min else operator.gt
            return self.builder.select(self._apply_operator(comparison, signature.args, (second, first)), second, first)
        if getattr(function, "typing_key", None) is range and signature.args in ((types.int64,), (types.int64,) * 2):
            bounds = [_WORD(0), *load_arguments()][-2:]
            value = self._pack_fields(signature.return_type, *bounds, _WORD(1))
            self._unit_ranges[id(value)] = bounds
            return value
        is_inner = isinstance(function, types.Dispatcher) and isinstance(function.dispatcher, InnerDispatcher)
        reads_status = isinstance(signature.return_type, types.Optional) or hasattr(self.builder, "_in_try_block")
        if is_inner and not reads_status:
            return self._call_inner_function(function.dispatcher.overloads[signature.args], load_arguments())
        return super()._lower_call_normal(function, expression, signature)

    def _call_inner_function(self, callee: Any, arguments: Any) -> Any:
        """Call with the caller's pointer for exceptions, and return the callee's status unless it is 0."""
        builder, description = self.builder, callee.fndesc
        self.library.add_linking_library(callee.library)
        function = self.module.globals.get(description.mangled_name)
        function = function or self.context.declare_function(self.module, description)
        result = self.alloca_lltype("", function.args[0].type.pointee)
        packed = self.context.get_arg_packer(description.argtypes).as_arguments(builder, arguments)
        status = builder.call(function, [result, self.function.args[1], *packed])
        with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
            builder.ret(status)
        return self.context.get_returned_value(builder, description.restype, builder.load(result))

    def _begin_range(self, iterator_type: Any, start: Any, stop: Any) -> Any:
        """Return Numba's iterator over a range of step 1. Its remaining count may be negative."""
        index, count = self.alloca_lltype("", _WORD), self.alloca_lltype("", _WORD)
        self.builder.store(start, index)
        self.builder.store(self.builder.sub(stop, start), count)
        return self._pack_fields(iterator_type, index, stop, _WORD(1), count)

    def _advance_range(self, pair_type: Any, iterator: Any) -> Any:
        """Return the next index, and whether it is in the range."""
        builder = self.builder
        index_pointer, step, count_pointer = (builder.extract_value(iterator, field) for field in (0, 2, 3))
        index, count = builder.load(index_pointer), builder.load(count_pointer)
        is_valid = builder.icmp_signed(">", count, _WORD(0))
        with builder.if_then(is_valid):
            builder.store(builder.sub(count, _WORD(1), flags=["nsw"]), count_pointer)
            builder.store(builder.add(index, step), index_pointer)
        return self._pack_fields(pair_type, index, is_valid)

    def _pack_fields(self, kind: Any, *fields: Any) -> Any:
        value = self.context.get_constant_undef(kind)
        for index, field in enumerate(fields):
            value = self.builder.insert_value(value, field, index)
        return value

    def _cast_arguments(self, variables: Any, signature: Any) -> list[Any]:
        return [self._cast_var(variable, kind) for variable, kind in zip(variables, signature.args, strict=True)]

    def _apply_operator(self, function: Any, argument_types: Any, operands: Any) -> Any:
        function_type = self.context.typing_context.resolve_value_type(function)
        signature = self.context.typing_context.resolve_function_type(function_type, argument_types, {})
        return self.context.get_function(function_type, signature)(self.builder, operands)


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "sbml_estimate_lowering"
    lowering_class = _Lowering

    def run_pass(self, state: Any) -> bool:
        state.func_ir.blocks = canonicalize_cfg(state.func_ir.blocks)
        return bool(super().run_pass(state))


# The other passes rewrite closures, exceptions and constant branches, and rename variables whose types change.
_ESSENTIAL_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    typed_passes.NopythonTypeInference,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
# These fuse array expressions, which would allocate, and insert the statements that release references.
_ALLOCATION_PASSES = (typed_passes.NopythonRewrites, typed_passes.IRLegalization)


class EntryCompiler(Compiler):
    """The pipeline of an entry point. It tries the essential passes, and then the others if the function needs them."""

    library_class = _EntryLibrary
    state: Any

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        initial_state = copy.copy(self.state)
        if not any(map(inspect.iscode, function.__code__.co_consts)):
            with suppress(Exception):  # An omitted pass can cause any error. One in the function recurs below.
                return self._compile_function(function, is_minimal=True)
        self.state, initial_state.status.fail_reason = initial_state, None
        return self._compile_function(function, is_minimal=False)

    def _compile_function(self, function: Callable[..., Any], is_minimal: bool) -> Any:
        state, self._is_minimal = self.state, is_minimal
        state.library = self.library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        state.flags.no_compile = state.flags.no_cpython_wrapper
        state.typingctx = _get_typing_context(not is_minimal)
        state.targetctx = state.targetctx.subtarget(typing_context=_get_typing_context(True))
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            pipeline.passes = [
                (_LoweringPass if stage is typed_passes.NativeLowering else stage, description)
                for stage, description in pipeline.passes
                if (stage in _ESSENTIAL_PASSES if self._is_minimal else stage not in _ALLOCATION_PASSES)
            ]
        return pipelines


class _InnerCompiler(EntryCompiler):
    library_class = _InnerLibrary


class EntryDispatcher(CPUDispatcher):
    """A function that only Python calls."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = {**options, "nopython": True, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, pipeline_class=EntryCompiler)

    def get_call_template(self, *_: Any) -> Any:
        raise TypingError(f"{self.py_func.__name__} is a `jit_entry` function, which only Python can call.")


class InnerDispatcher(CPUDispatcher):
    """A function without machine code of its own."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = {**options, "nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, pipeline_class=_InnerCompiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Numba would compile a function anew for each literal number that it is called with.
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        key = object()  # Numba finds a callee's IR by its `entry_point`.
        self.targetctx.insert_user_function(key, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=key)

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} is a `jit_inner` function, which only compiled code can call.")
