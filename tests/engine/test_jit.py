"""The private Numba APIs that `jit.py` and `numba_pipeline.py` use. Run these before raising the bound on Numba."""

import ctypes
import inspect
import itertools
import math
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, NullCache

import sbml_estimate
from sbml_estimate.engine import jit

PRIVATE_METHODS = [
    ("caching:FunctionCache.load_overload", ["sig", "target_context"]),
    ("caching:FunctionCache._load_overload", ["sig", "target_context"]),
    ("caching:FunctionCache._index_key", ["sig", "codegen"]),
    ("caching:IndexDataCacheFile._load_index", []),
    ("codegen:JITCodeLibrary._optimize_functions", ["ll_module"]),
    ("codegen:JITCodeLibrary._optimize_final_module", []),
    ("codegen:JITCodeLibrary.finalize", []),
    ("codegen:JITCodeLibrary._get_module_for_linking", []),
    ("codegen:JITCodeLibrary._finalize_dynamic_globals", []),
    ("codegen:JITCPUCodegen._module_pass_manager", []),
    ("compiler:Compiler.compile_extra", ["func"]),
    ("lowering:Lower.lower_binop", ["resty", "expr", "op"]),
    ("lowering:Lower.lower_function_body", []),
    ("lowering:Lower.post_block", ["block"]),
    ("lowering:Lower.lower_inst", ["inst"]),
    ("lowering:Lower.lower_expr", ["resty", "expr"]),
    ("lowering:Lower.lower_getitem", ["resty", "expr", "value", "index", "signature"]),
    ("lowering:Lower.lower_setitem", ["target_var", "index_var", "value_var", "signature"]),
    ("lowering:Lower._lower_call_normal", ["fnty", "expr", "signature"]),
    ("lowering:Lower._cast_var", ["var", "ty"]),
    ("lowering:Lower.alloca_lltype", ["name", "lltype", "datamodel"]),
    ("lowering:Lower.storevar", ["value", "name"]),
    ("typing.context:BaseContext.resolve_getattr", ["typ", "attr"]),
    ("typing.context:BaseContext.unify_pairs", ["first", "second"]),
    ("typing.context:BaseContext.can_convert", ["fromty", "toty"]),
    ("typing.context:BaseContext.resolve_value_type", ["val"]),
    ("typing.context:BaseContext.resolve_function_type", ["func", "args", "kws"]),
    ("registry:CPUDispatcher.add_overload", ["cres"]),
    ("caching:FunctionCache.save_overload", ["sig", "data"]),
    ("caching:FunctionCache.flush", []),
    ("caching:IndexDataCacheFile.__init__", ["cache_path", "filename_base", "source_stamp"]),
    ("caching:IndexDataCacheFile.save", ["key", "data"]),
    ("caching:IndexDataCacheFile.load", ["key"]),
    ("caching:IndexDataCacheFile._dump", ["obj"]),
    ("ccallback:CFunc.__init__", ["pyfunc", "sig", "locals", "options", "pipeline_class"]),
    ("registry:CPUDispatcher.__init__", ["py_func", "locals", "targetoptions"]),
    ("registry:CPUDispatcher.get_call_template", ["args", "kws"]),
]


@pytest.mark.parametrize(("name", "expected"), PRIVATE_METHODS)
def test_private_method_keeps_its_parameters(name, expected):
    parameters = list(inspect.signature(pkgutil.resolve_name(f"numba.core.{name}")).parameters)
    assert parameters[1 : 1 + len(expected)] == expected


def increment_value(value):
    return value + 1


def test_private_cache_attributes_exist():
    cache = FunctionCache(increment_value)
    assert {"_cache_file", "_cache_path", "_impl"} <= vars(cache).keys()
    assert {"_source_stamp", "_version"} <= vars(cache._cache_file).keys()
    assert "increment_value" in cache._impl.filename_base


def test_dispatcher_reads_the_attached_cache():
    assert jit.jit(increment_value)(1) == 2
    dispatcher = jit.jit(increment_value)
    assert dispatcher(2) == 3
    assert dispatcher._cache._cache_file._source_stamp == jit.compute_source_digest(__name__)
    assert dispatcher.stats.cache_hits


@jit.jit_inner
def double_value(value):
    return 2 * value


@jit.jit_inner
def add_doubled_values(first, second):
    return double_value(first) + double_value(second)


def test_inner_functions_are_linked_into_their_entry_point():
    address = jit.get_function_address(add_doubled_values, numba.int64, numba.int64)
    assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address)(3, 4) == 14
    assert not jit.is_missing_from_cache(add_doubled_values, numba.int64, numba.int64)
    assert jit.is_missing_from_cache(double_value, numba.int64)
    with pytest.raises(TypeError, match="only compiled code can call"):
        double_value(1)


@jit.jit_inner
def mix_operators(first, second):
    def add_offset(value):
        return value + second

    total = 0.5
    for index in range(second):
        total += (first // 2) ** 2 + (first % 3) * 0.25 ** (index - 1) - (index > 1) / 4
    return int(100 * total) + add_offset(first << 2) + max(double_value(first), add_doubled_values(first, -second))


@jit.jit_inner
def call_mix_operators(first, second):
    return mix_operators(first, second) + double_value(second)


def test_reduced_pipeline_agrees_with_python(monkeypatch):
    address = jit.get_function_address(call_mix_operators, numba.int64, numba.int64)
    for name in ("double_value", "add_doubled_values", "mix_operators"):
        monkeypatch.setitem(globals(), name, globals()[name].py_func)
    for first, second in itertools.product((-7, 0, 5), (0, 1, 4)):
        expected = call_mix_operators.py_func(first, second)
        assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address)(first, second) == expected


@jit.jit_inner
def sum_ranges(start, stop, step):
    total = 0
    for outer in range(start, stop):
        if outer == 1:
            continue
        for inner in range(outer):
            total = 3 * total + inner
            if inner == 2:
                break
    for index in range(start, stop, step):
        total = 2 * total - index
    return total


@jit.jit_entry
def call_sum_ranges(start, stop, step):
    return sum_ranges(start, stop, step) + 1


def test_ranges_agree_with_python():
    for arguments in itertools.product((-3, 0, 2, 5), (-4, 0, 1, 6), (-2, 1, 3)):
        assert call_sum_ranges(*arguments) == sum_ranges.py_func(*arguments) + 1
    with pytest.raises(ValueError, match="must not be zero"):
        call_sum_ranges(0, 1, 0)


@jit.jit_entry
def compute_extrema(first, second, count):
    return min(first, second), max(first, second), min(count, 2), max(first, count)


def test_extrema_agree_with_python():
    for arguments in itertools.product((-1.5, 3.0, math.nan), (0.5, math.nan), (1, 4)):
        np.testing.assert_equal(compute_extrema(*arguments), compute_extrema.py_func(*arguments))


SCALE = 0.5


@jit.jit_entry
def reuse_variable(integer):
    value = integer
    remainder = value % 10
    value = 0.25
    return remainder, value


@jit.jit_entry
def reuse_variable_for_constant(integer):
    value = SCALE
    product = 4 * value
    value = integer
    return value % 10, product


@pytest.mark.parametrize("function", [reuse_variable, reuse_variable_for_constant])
def test_variable_that_changes_its_type_is_not_rounded_to_a_float(function):
    assert function(2**60 + 1) == function.py_func(2**60 + 1)


@jit.jit_inner
def scale_positive(value, factor=None):
    if value < 0:
        raise ValueError("`value` is negative.")
    if factor is None:
        return value if value else None
    return value * factor


@jit.jit_entry
def call_scale_positive(value):
    return scale_positive(value), scale_positive(factor=3, value=value)


def test_function_that_needs_the_omitted_passes_gets_them():
    assert [call_scale_positive(value) for value in (0, 2)] == [(None, 0), (2, 6)]
    with pytest.raises(ValueError, match="is negative"):
        call_scale_positive(-1)


def test_compiled_code_cannot_call_an_entry_point():
    with pytest.raises(numba.TypingError, match="only Python can call"):
        numba.njit(lambda: reuse_variable(1))()


CACHED_SCRIPT = """
import numpy as np
from numba.core.runtime import rtsys
from sbml_estimate.engine.jit import jit, jit_entry

@jit_entry
def get_first(values):
    return values[0]

@jit
def allocate_values(count):
    return np.empty(count)

print(get_first(np.array([2.5])), rtsys._init, len(allocate_values(3)), len(allocate_values.stats.cache_hits))
"""


def test_cached_code_initializes_the_memory_runtime_only_if_it_allocates(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(CACHED_SCRIPT)
    outputs = [subprocess.check_output([sys.executable, script], text=True).split() for _ in range(2)]
    assert outputs == [["2.5", "True", "3", "0"], ["2.5", "False", "3", "1"]]


@jit.jit_inner
def sum_series(count):
    """Its length and its several call sites keep it from being inlined."""
    total = 0.0
    for index in range(1, count):
        total += math.sin(index) * math.cos(total) + math.log(index) * math.exp(-index) + math.tanh(total / index)
        total += math.atan(total) * math.sinh(1 / index) + math.cosh(1 / index) * math.log1p(index) + index**0.3
        total += math.asinh(total) * math.tan(1 / index) + math.erf(total) * math.expm1(1 / index) + math.log10(index)
        total += math.asin(0.5 / index) * math.acos(0.3 / index) + math.atan2(total, index) + math.hypot(total, index)
    return total


@jit.jit_inner
def combine_series(count):
    return int(sum_series(count) + sum_series(count + 1) * sum_series(count + 2))


def test_an_entry_point_does_not_export_its_inner_functions():
    """Their arguments are optimized, so another library must not be linked to them."""
    compiled = jit._create_c_function(combine_series, numba.int64)
    compiled._cache = NullCache()
    compiled.compile()
    definitions = re.findall(r"(?m)^define (.*)sum_series", compiled._library.get_llvm_str())
    assert definitions and all("private" in definition for definition in definitions)


def test_only_jit_imports_private_classes():
    pattern = re.compile(r"numba\.core\.(caching|ccallback|compiler_lock|dispatcher|registry)")
    paths = Path(sbml_estimate.__file__).parent.rglob("*.py")
    assert {path.name for path in paths if pattern.search(path.read_text("utf-8"))} == {"jit.py", "numba_pipeline.py"}
