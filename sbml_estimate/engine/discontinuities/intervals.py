"""Interval arithmetic: bounds on a graph's nodes over a time interval, with all other variables held constant.

Follows Moore, Kearfott and Cloud, Introduction to Interval Analysis (2009). The bounds always contain the range, and
converge to it as the time interval shrinks. A truth value is bounded by 0 and 1. Both bounds are NaN where a node is
NaN throughout, and they are infinite where it is NaN in part.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import symengine

from sbml_estimate.engine.expression_graph import ExpressionGraph, Node
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct
from sbml_estimate.model.model import TIME, Expr

# The names of a graph's operations, in the order of their opcodes. Those from `exp` on are monotonic.
_OPERATIONS = (
    "number time read sum fmul fdiv power select olt ole oeq une and or xor fabs cosh sin cos tan tgamma "
    "exp tanh floor ceil sinh atan asinh log sqrt asin acos acosh atanh"
)
_OPCODES = {name: opcode for opcode, name in enumerate(_OPERATIONS.split())}
_NUMBER, _TIME, _READ, _SUM, _MUL, _DIV, _POWER, _SELECT, _LT, _LE, _EQ, _NE, _AND, _OR, _XOR = range(15)
_ABS, _COSH, _SIN, _COS, _TAN, _GAMMA, _EXP, _TANH, _FLOOR, _CEIL, _SINH, _ATAN, _ASINH = range(15, 28)
_LOG, _SQRT, _ASIN, _ACOS, _ACOSH, _ATANH = range(28, 34)

_GAMMA_ARGMIN = 1.4616321449683623


class IntervalGraph(ExpressionGraph):
    """A graph that keeps each power as one operation, because the interval product `x * x` overestimates `x^2`."""

    def _lower_power(self, base: Expr, exponent: Expr) -> Node:
        if base == symengine.E:
            return self.emit("exp", self._lower_formula(exponent))
        return self.emit("power", self._lower_formula(base), self._lower_formula(exponent))

    def _differentiate_power(self, node: Node, arguments: list[Node], index: int) -> Node:
        base, exponent = arguments
        if index == 1:
            return self.multiply(node, self.emit("log", base))
        return self.multiply(exponent, self.emit("power", base, self.sum([exponent, self.add_constant(-1.0)])))

    def find_dependents(self, ids: set[str]) -> set[Node]:
        """Return the nodes that depend on any of the ids."""
        dependents: set[Node] = set()
        for node, (name, *arguments) in enumerate(self.operations):
            if arguments[0] in ids if name == "read" else not dependents.isdisjoint(arguments):
                dependents.add(node)
        return dependents


class IntervalProgram(Struct):
    """One thread's instructions and registers. Instruction k writes its bounds to `lower[k]` and `upper[k]`."""

    count: int
    constant_count: int  # The first instructions, which do not depend on time.
    instructions: Ints  # An opcode and three operands each.
    lower: Floats
    upper: Floats
    outputs: Ints  # The register of each output.
    rounding: float  # The relative rounding error by which each sum is widened.


def build_interval_program(
    graph: IntervalGraph, outputs: Sequence[Node], variable_indices: Mapping[str, int], rounding: float = 0.0
) -> IntervalProgram:
    """Return a program that reads each id from `variables[variable_indices[id]]`. An id without a position is NaN."""
    time_dependent = graph.find_dependents({TIME.name})
    instructions: list[list[int]] = []
    numbers: dict[int, float] = {}
    registers: dict[Node, int] = {}
    constant_count = 0
    for node in sorted(graph.list_dependencies(outputs), key=time_dependent.__contains__):
        name, *arguments = graph.operations[node]
        if name == "read" and arguments[0] == TIME.name:
            name, operands = "time", []
        elif name == "read" and arguments[0] in variable_indices:
            operands = [variable_indices[arguments[0]]]
        elif name in ("read", "number"):
            numbers[len(instructions)] = float(arguments[0]) if name == "number" else math.nan
            name, operands = "number", []
        else:
            operands = [registers[argument] for argument in arguments]
        while name == "sum" and len(operands) > 2:
            instructions.append([_SUM, operands[0], operands[1], 0])
            operands[:2] = [len(instructions) - 1]
        registers[node] = len(instructions)
        instructions.append([_OPCODES[name], *operands, 0, 0, 0][:4])
        if node not in time_dependent:
            constant_count = len(instructions)
    values = np.zeros(len(instructions))
    values[list(numbers)] = list(numbers.values())
    return IntervalProgram(
        count=len(instructions),
        constant_count=constant_count,
        instructions=instructions,
        lower=values,
        upper=values.copy(),
        outputs=[registers[node] for node in outputs],
        rounding=rounding,
    )


@jit_inner
def _bound_pair(a: float, b: float) -> tuple[float, float]:
    """Return the hull of a monotonic function's values at both ends, which is unbounded if exactly one is NaN."""
    if (a == a) != (b == b):
        return -math.inf, math.inf
    return (a, b) if a <= b else (b, a)


@jit_inner
def _multiply(a: float, b: float) -> float:
    return 0.0 if a == 0.0 or b == 0.0 else a * b


@jit_inner
def _bound_product(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    ac, ad, bc, bd = _multiply(a, c), _multiply(a, d), _multiply(b, c), _multiply(b, d)
    return min(min(ac, ad), min(bc, bd)), max(max(ac, ad), max(bc, bd))


@jit_inner
def _bound_power(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Return bounds on `[a, b] ^ [c, d]`."""
    a += 0.0  # Turns -0.0 into 0.0, whose negative powers are positive.
    lower, upper = _bound_pair(a**c, b**c)
    if c != d:
        if a < 0.0:
            return -math.inf, math.inf
        other_lower, other_upper = _bound_pair(a**d, b**d)
        return min(lower, other_lower), max(upper, other_upper)
    if a < 0.0 <= b and c != 0.0:
        if c > 0.0:
            return min(lower, 0.0), upper
        return (lower if c % 2.0 == 0.0 else -math.inf), math.inf
    return lower, upper


@jit_inner
def _contains_phase(a: float, b: float, phase: float, period: float) -> bool:
    return not phase + period * np.ceil((a - phase) / period) > b


@jit_inner
def _apply_function(opcode: int, x: float) -> float:
    if opcode == _EXP:
        return math.exp(x)
    if opcode == _ABS:
        return abs(x)
    if opcode in (_SIN, _COS):
        return math.sin(x) if opcode == _SIN else math.cos(x)
    if opcode in (_TAN, _TANH):
        return math.tan(x) if opcode == _TAN else math.tanh(x)
    if opcode in (_SINH, _COSH):
        return math.sinh(x) if opcode == _SINH else math.cosh(x)
    if opcode in (_FLOOR, _CEIL):
        return float(np.floor(x) if opcode == _FLOOR else np.ceil(x))
    if opcode in (_LOG, _SQRT):
        return math.log(x) if opcode == _LOG else math.sqrt(x)
    if opcode in (_ASIN, _ACOS):
        return math.asin(x) if opcode == _ASIN else math.acos(x)
    if opcode in (_ATAN, _ATANH):
        return math.atan(x) if opcode == _ATAN else math.atanh(x)
    if opcode in (_ASINH, _ACOSH):
        return math.asinh(x) if opcode == _ASINH else math.acosh(x)
    return math.gamma(x)


@jit_inner
def _bound_function(opcode: int, a: float, b: float) -> tuple[float, float]:
    """Return bounds on a function of one argument: its values at both ends, and at any extremum or pole in between."""
    lower, upper = _bound_pair(_apply_function(opcode, a), _apply_function(opcode, b))
    if a == b:
        return lower, upper
    if opcode in (_SIN, _COS):
        peak = 0.5 * math.pi if opcode == _SIN else 0.0
        lower = -1.0 if _contains_phase(a, b, peak + math.pi, 2.0 * math.pi) else lower
        upper = 1.0 if _contains_phase(a, b, peak, 2.0 * math.pi) else upper
    elif opcode in (_ABS, _COSH) and a < 0.0 < b:
        lower = _apply_function(opcode, 0.0)
    elif opcode == _GAMMA and 0.0 < a < _GAMMA_ARGMIN < b:
        lower = _apply_function(opcode, _GAMMA_ARGMIN)
    elif opcode == _GAMMA and a <= 0.0:
        if np.ceil(a) <= b:
            return -math.inf, math.inf
        if b - a > 1e-3:  # Each branch between two poles has one extremum, and keeps its sign.
            lower, upper = min(lower, 0.0), max(upper, 0.0)
    elif (opcode == _TAN and _contains_phase(a, b, 0.5 * math.pi, math.pi)) or (lower != lower and a < 0.0 < b):
        return -math.inf, math.inf
    return lower, upper


@jit_inner
def _bound_condition(opcode: int, a: float, b: float, c: float, d: float) -> tuple[bool, bool]:
    """Return whether a comparison or connective of `[a, b]` and `[c, d]` must hold, and whether it may."""
    if opcode == _LT:
        return b < c, a < d
    if opcode == _LE:
        return b <= c, a <= d
    if opcode == _AND:
        return a + c == 2.0, b + d == 2.0
    if opcode == _OR:
        return a + c > 0.0, b + d > 0.0
    equal, overlapping = a == b == c == d, a <= d and c <= b
    return (equal, overlapping) if opcode == _EQ else (not overlapping, not equal)


@jit_inner
def _execute_instruction(program: IntervalProgram, index: int) -> tuple[float, float]:
    lower, upper, instructions = program.lower, program.upper, program.instructions
    opcode, first, second = instructions[4 * index], instructions[4 * index + 1], instructions[4 * index + 2]
    a, b, c, d = lower[first], upper[first], lower[second], upper[second]
    if opcode == _SELECT:
        other_lower, other_upper = lower[instructions[4 * index + 3]], upper[instructions[4 * index + 3]]
        if a == b:
            return (c, d) if a else (other_lower, other_upper)
        if c != c or other_lower != other_lower:
            return _bound_pair(c, other_lower)
        return min(c, other_lower), max(d, other_upper)
    if _LT <= opcode <= _XOR:
        must_hold, may_hold = _bound_condition(opcode, a, b, c, d)
        return 1.0 if must_hold else 0.0, 1.0 if may_hold else 0.0
    if a != a or (opcode < _SELECT and c != c):
        return math.nan, math.nan
    if opcode == _SUM:
        error = program.rounding if index >= program.constant_count else 0.0
        low, high = a + c - _multiply(error, min(abs(a), abs(c))), b + d + _multiply(error, min(abs(b), abs(d)))
        return low if low == low else -math.inf, high if high == high else math.inf
    if opcode == _DIV and c == d:
        return _bound_pair(a / c, b / c)
    if opcode == _DIV:
        c, d = _bound_power(c, d, -1.0, -1.0)
    if opcode in (_MUL, _DIV):
        return _bound_product(a, b, c, d)
    return _bound_power(a, b, c, d) if opcode == _POWER else _bound_function(opcode, a, b)


@jit_inner
def load_constants(program: IntervalProgram, variables: Floats) -> None:
    """Evaluate the instructions that do not depend on time. Call it before `compute_bounds`."""
    for index in range(program.constant_count):
        opcode = program.instructions[4 * index]
        if opcode == _READ:
            program.lower[index] = program.upper[index] = variables[program.instructions[4 * index + 1]]
        elif opcode != _NUMBER:
            program.lower[index], program.upper[index] = _execute_instruction(program, index)


@jit_inner
def compute_bounds(program: IntervalProgram, start_time: float, end_time: float) -> None:
    """Bound every register over the closed interval from `start_time` to `end_time`."""
    for index in range(program.constant_count, program.count):
        if program.instructions[4 * index] == _TIME:
            program.lower[index], program.upper[index] = start_time, end_time
        else:
            program.lower[index], program.upper[index] = _execute_instruction(program, index)


@jit_inner
def get_bounds(program: IntervalProgram, output_index: int) -> tuple[float, float]:
    """Return the lower and upper bound of an output, from the last `compute_bounds`."""
    register = program.outputs[output_index]
    return program.lower[register], program.upper[register]


@jit_inner
def is_monotonic(program: IntervalProgram, output_index: int) -> bool:
    """Return whether an output has no pole, and the next output, which is its time derivative, keeps its sign."""
    lower, upper = get_bounds(program, output_index)
    slope_lower, slope_upper = get_bounds(program, output_index + 1)
    return upper - lower < math.inf and (slope_lower >= 0.0 or slope_upper <= 0.0)


def add_time_derivatives(graph: IntervalGraph, nodes: list[Node]) -> list[Node]:
    """Each node followed by its time derivative, as `is_monotonic` expects them."""
    slopes = [gradient.get(TIME.name, graph.zero) for gradient in graph.differentiate(nodes, {TIME.name})]
    return [node for pair in zip(nodes, slopes, strict=True) for node in pair]
