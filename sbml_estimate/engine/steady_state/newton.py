"""Steady states as COPASI defines them: damped Newton iterations, restarted along the trajectory if they fail.

A solve is a group of calls of the plan, so both engines share it. Their arguments are the start states, the plan's
constants, and whether species may be negative. Result 0 is `RATE_FACTOR`: 0 at a root, and 1 if there is none, which
leaves the steady state to the engine's integration. The other results are the states. Their derivatives follow from
the implicit function theorem.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import symengine
from numba import types
from symengine import Symbol

from sbml_estimate.engine.jit import get_function_address, jit_inner
from sbml_estimate.engine.numba_types import Floats, Ints, Struct, offset_pointer
from sbml_estimate.engine.steady_state.equations import CompiledEquations, Equations, evaluate_equations
from sbml_estimate.model.conservation import find_conservation_laws
from sbml_estimate.model.freezing import RATE_FACTOR
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.network import get_amount_factor
from sbml_estimate.model.operators import ONE, ZERO

_MAX_ITERATIONS = 50
_MAX_HALVINGS = 32
_TOLERANCE = 1e-9  # Of the last Newton step, relative to the states.
_STALLED_TOLERANCE = 1e-7  # The same where rounding errors prevent further progress.
_CANCELLATION = 1e-13  # A difference this small relative to its terms is zero.
_MAX_EULER_STEPS = 2000
_MAX_EULER_CHANGE = 0.05


class NewtonSolver(Struct):
    """One thread's arrays. The variables of `equations` are the states, their start values, and the constants."""

    equations: Equations
    argument_count: int  # Start states and constants.
    is_differential: Ints  # Whether an equation is a rate, and not a conservation law.
    is_species: Ints
    floors: Floats  # Below this magnitude a state's error is absolute.
    matrix: Floats  # Dense LU factors, row by row.
    matrix_magnitudes: Floats
    pivots: Ints
    step: Floats
    direction: Floats
    previous: Floats
    trajectory: Floats
    sensitivities: Floats  # Of the root, argument by argument.


class NewtonSystem:
    """The steady-state equations of a model, in which conservation laws replace the redundant rates."""

    def __init__(self, model: OdeModel, constants: Sequence[str]) -> None:
        laws = _build_conservation_equations(model)
        arguments = [*(f"start({state})" for state in model.states), *constants]
        formulas = [laws.get(state, rate) for state, rate in model.rates.items()]
        self._equations = CompiledEquations(
            formulas, model.rules, [*model.states, *arguments, *model.inputs], set(arguments) - {RATE_FACTOR}
        )
        self._argument_count = len(arguments)
        self._is_differential = [state not in laws for state in model.states]
        amounts = {f"amount({species})" for species in model.species}
        self._is_species = [state in model.species or state in amounts for state in model.states]
        self.function = get_function_address(
            compute_result, NewtonSolver, types.int64, *[types.CPointer(types.float64)] * 2
        )

    def allocate_solver(self) -> NewtonSolver:
        count = len(self._is_species)
        return NewtonSolver(
            equations=self._equations.allocate_arrays(),
            argument_count=self._argument_count,
            is_differential=self._is_differential,
            is_species=self._is_species,
            matrix=np.zeros(count**2),
            matrix_magnitudes=np.zeros(count**2),
            sensitivities=np.zeros(count * self._argument_count),
            **{name: np.zeros(count) for name in ("floors", "pivots", "step", "direction", "previous", "trajectory")},
        )


def _build_conservation_equations(model: OdeModel) -> dict[str, Expr]:
    """Return, for each state with a redundant rate, the change since the start of a total that holds it."""
    units = {state: get_amount_factor(model, state) if state in model.species else ONE for state in model.states}
    units = {
        id_: unit if model.rates.keys().isdisjoint(model.list_reads([unit])) else ONE for id_, unit in units.items()
    }
    changes = {state: unit * (Symbol(state) - Symbol(f"start({state})")) for state, unit in units.items()}
    laws = [{state: 1.0} for state, rate in model.rates.items() if rate == ZERO]
    laws += find_conservation_laws({state: units[state] * rate for state, rate in model.rates.items()})
    return {next(iter(law)): symengine.Add(*(changes[id_] * weight for id_, weight in law.items())) for law in laws}


@jit_inner
def _copy_vector(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@jit_inner
def _factor_matrix(solver: NewtonSolver, shift: float) -> bool:
    """Factor `shift * is_differential - J` with row pivoting. Return False if it is singular."""
    equations, matrix, magnitudes = solver.equations, solver.matrix, solver.matrix_magnitudes
    n = equations.count
    for k in range(n * n):
        matrix[k] = 0.0
    for k in range(equations.jacobian_count):
        matrix[equations.rows[k] * n + equations.columns[k]] = -equations.derivatives[k]
    for i in range(n):
        matrix[i * n + i] += shift * solver.is_differential[i]
    for k in range(n * n):
        magnitudes[k] = abs(matrix[k])
    for k in range(n):
        pivot = k
        for i in range(k, n):
            if abs(matrix[i * n + k]) <= _CANCELLATION * magnitudes[i * n + k]:
                matrix[i * n + k] = 0.0
            if abs(matrix[i * n + k]) > abs(matrix[pivot * n + k]):
                pivot = i
        if matrix[pivot * n + k] == 0.0:
            return False
        solver.pivots[k] = pivot
        for j in range(k, n):
            upper, lower = k * n + j, pivot * n + j
            matrix[upper], matrix[lower] = matrix[lower], matrix[upper]
            magnitudes[upper], magnitudes[lower] = magnitudes[lower], magnitudes[upper]
        for i in range(k + 1, n):
            multiple = matrix[i * n + k] = matrix[i * n + k] / matrix[k * n + k]
            if multiple != 0.0:
                for j in range(k + 1, n):
                    matrix[i * n + j] -= multiple * matrix[k * n + j]
                    magnitudes[i * n + j] += abs(multiple) * magnitudes[k * n + j]
    return True


@jit_inner
def _solve_factored(solver: NewtonSolver, vector: Floats) -> None:
    n, matrix = solver.equations.count, solver.matrix
    for k in range(n):
        vector[k], vector[solver.pivots[k]] = vector[solver.pivots[k]], vector[k]
        for i in range(k + 1, n):
            vector[i] -= matrix[i * n + k] * vector[k]
    for k in range(n - 1, -1, -1):
        for j in range(k + 1, n):
            vector[k] -= matrix[k * n + j] * vector[j]
        vector[k] /= matrix[k * n + k]


@jit_inner
def _compute_step(solver: NewtonSolver, shift: float) -> bool:
    """Compute the Newton step, or for `shift > 0` a linearly implicit Euler step of length `1 / shift`."""
    if not (evaluate_equations(solver.equations) and _factor_matrix(solver, shift)):
        return False
    _copy_vector(solver.equations.residuals, solver.step, solver.equations.count)
    _solve_factored(solver, solver.step)
    return True


@jit_inner
def _compute_merit(solver: NewtonSolver) -> float:
    """Compute the Newton step, and return the largest entry of it and of the rates, absolute or relative."""
    if not _compute_step(solver, 0.0):
        return math.inf
    equations, merit = solver.equations, 0.0
    for i in range(equations.count):
        scale = min(1.0, max(abs(equations.variables[i]), solver.floors[i]))
        merit = max(merit, abs(solver.step[i]) / scale, abs(equations.residuals[i]) * solver.is_differential[i] / scale)
    return merit


@jit_inner
def _iterate_newton(solver: NewtonSolver, allow_negative: bool) -> bool:
    """Move the states to a root, and leave the factors of its Jacobian. Return False on failure."""
    n, states, merit = solver.equations.count, solver.equations.variables, _compute_merit(solver)
    for _ in range(_MAX_ITERATIONS if merit < math.inf else 0):
        _copy_vector(states, solver.previous, n)
        _copy_vector(solver.step, solver.direction, n)
        distance, damping, trial_merit = 0.0, 1.0, math.inf
        for i in range(n):
            distance = max(distance, abs(solver.step[i]) / max(abs(states[i]), 1e3 * solver.floors[i]))
        for _ in range(_MAX_HALVINGS):
            for i in range(n):
                states[i] = solver.previous[i] + damping * solver.direction[i]
            trial_merit = _compute_merit(solver)
            if trial_merit < merit or distance <= _STALLED_TOLERANCE:
                break
            damping *= 0.5
        for i in range(n):
            if solver.is_species[i] and not allow_negative and states[i] < -solver.floors[i]:
                return False
        if distance <= _TOLERANCE or not trial_merit < merit:
            return distance <= _STALLED_TOLERANCE and trial_merit < math.inf
        merit = trial_merit
    return False


@jit_inner
def _find_root(solver: NewtonSolver, allow_negative: bool) -> bool:
    """Try Newton's method from the start, and from the approximate trajectory at the times 0.1, 1, ..., 1e9."""
    n, states = solver.equations.count, solver.equations.variables
    time, restart_time, step_size, largest = 0.0, 0.0, 1e-3, 0.0
    for i in range(n):
        largest = max(largest, abs(states[i]))
    for i in range(n):
        solver.floors[i] = _TOLERANCE * min(1.0, abs(states[i]) or largest or 1.0)
    for _ in range(_MAX_EULER_STEPS):
        if time >= restart_time:
            _copy_vector(states, solver.trajectory, n)
            if _iterate_newton(solver, allow_negative):
                return True
            _copy_vector(solver.trajectory, states, n)
            restart_time = max(0.1, 10.0 * restart_time)
        if restart_time > 2e9:
            break
        step_size = min(step_size, 1.001 * restart_time - time)
        change = 0.0 if _compute_step(solver, 1.0 / step_size) else math.inf
        for i in range(n):
            change = max(change, abs(solver.step[i]) / (abs(states[i]) + 0.1 * solver.floors[i] / _TOLERANCE))
        if change <= _MAX_EULER_CHANGE:
            time += step_size
            for i in range(n):
                states[i] += solver.step[i]
        step_size *= min(2.0, max(0.1, 0.8 * _MAX_EULER_CHANGE / change))
    return False


@jit_inner
def _solve_steady_state(solver: NewtonSolver, arguments: Floats) -> bool:
    """Fill the states and `sensitivities`: those of the root, or else of the start states."""
    equations, count = solver.equations, solver.argument_count
    n, states, allow_negative = equations.count, equations.variables, arguments[count] != 0.0
    _copy_vector(arguments, states, n)
    _copy_vector(arguments, offset_pointer(states, n), count)
    for k in range(n * count):
        solver.sensitivities[k] = 0.0
    if not _find_root(solver, allow_negative):
        for i in range(n):
            states[i], solver.sensitivities[i * n + i] = arguments[i], 1.0
        return False
    for i in range(n):
        if solver.is_species[i] and not allow_negative:
            states[i] = max(states[i], 0.0)
    for k in range(equations.jacobian_count, equations.derivative_count):
        solver.sensitivities[(equations.columns[k] - n) * n + equations.rows[k]] = equations.derivatives[k]
    for argument in range(count):
        _solve_factored(solver, offset_pointer(solver.sensitivities, argument * n))
    return True


@jit_inner
def compute_result(solver: NewtonSolver, result_index: int, arguments: Floats, output_buffer: Floats) -> int:
    """Write a result and its derivatives, like a formula's kernel. Result 0 runs the solver, so it comes first."""
    n, state = solver.equations.count, result_index - 1
    if result_index == 0:
        output_buffer[0] = 0.0 if _solve_steady_state(solver, arguments) else 1.0
    else:
        output_buffer[0] = solver.equations.variables[state]
    for argument in range(solver.argument_count + 1):
        is_differentiable = state >= 0 and argument < solver.argument_count
        output_buffer[1 + argument] = solver.sensitivities[argument * n + state] if is_differentiable else 0.0
    return 0
