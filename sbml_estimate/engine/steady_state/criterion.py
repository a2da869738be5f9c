"""The test that both engines apply before they accept a state that has stopped moving as the steady state.

A small rate is no proof, since a slow mode may be far from its root, and a term in time may change later. So the test
bounds the displacement `(I - cJ)^-1 c f` of implicit Euler steps of increasing length `c`. That tends to the Newton
step, and is defined although conservation laws make `J` singular. It is repeated with the rates of future times, which
are as close together as `step_limits` requires, so that no pulse lies between them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
from numba import types

from sbml_estimate.engine import sparse_lu
from sbml_estimate.engine.discontinuities.modes import HORIZON
from sbml_estimate.engine.discontinuities.step_limits import StepLimiter, TimeTerms, find_step_limit
from sbml_estimate.engine.evaluation_plan import EvaluationPlan, Segment
from sbml_estimate.engine.jit import get_function_address, jit_entry, jit_inner
from sbml_estimate.engine.numba_types import WIDTH, Floats, Ints, Struct, allocate_aligned, call_address, offset_pointer
from sbml_estimate.engine.sparse_lu import SparsityPattern, factor_matrix, solve_factored
from sbml_estimate.engine.steady_state.equations import CompiledEquations, Equations, evaluate_equations

_ROUNDING = 16 * 2.0**-52  # The error of a rate, relative to the magnitude of its terms.
_MAX_STIFFNESS = 1e13  # Of `c * J`. Beyond it, rounding destroys the pivot of a conserved total.
_STEP_GROWTH = 100.0
_PERIODIC_SAMPLES = 2000  # Future times that resolve periodic terms, which never saturate.
_MAX_RESOLVED_SAMPLES = 20_000


class SteadyStateTest(Struct):
    """One thread's arrays. The engine supplies `memory`, `states`, `weights` and, for a probe, `tangent`."""

    equations: Equations
    pattern: SparsityPattern
    limiter: StepLimiter
    aperiodic_limiter: StepLimiter
    memory: Floats
    tangent: Floats
    states: Floats  # Then the probe.
    weights: Floats  # The reciprocal tolerances of `states`.
    constant_count: int
    constant_slots: Ints  # By segment.
    input_count: int
    final_inputs: Floats  # By segment: the values after the last knot.
    earliest_times: Floats  # By segment: the last knot.
    time_runs: Ints  # By segment: whether the rates or triggers depend on time there.
    factors: Floats
    displacement: Floats
    noise: Floats
    switches: Floats
    tested_rates: Floats  # The rates and then the probe's, as they last passed the test.
    probe_rates: Floats
    probe_magnitudes: Floats


class SteadyStateCriterion:
    """The compiled equations and the tables of a plan, from which each thread gets its `SteadyStateTest`."""

    def __init__(self, plan: EvaluationPlan) -> None:
        model, segments = plan.model, plan.segments
        self._indices = {segment: index for index, segment in enumerate(segments)}
        active_ids = {
            id_ for segment in segments for id_ in plan.constants if plan.dependency_masks[segment.sources[id_]]
        }
        ids, triggers = [*model.states, *plan.constants, *model.inputs], [event.trigger for event in model.events]
        self._equations = CompiledEquations(list(model.rates.values()), model.rules, ids, active_ids, triggers)
        self._pattern = sparse_lu.analyze_sparsity(len(model.states), self._equations.jacobian_entries)
        self._time_terms = TimeTerms(plan)
        curves = [[segment.experiment.inputs[id_] for id_ in model.inputs] for segment in segments]
        self._tables: Mapping[str, object] = {
            "constant_count": len(plan.constants),
            "constant_slots": [segment.sources[id_] for segment in segments for id_ in plan.constants],
            "input_count": len(model.inputs),
            "final_inputs": [curve(curve.x[-1]) for inputs in curves for curve in inputs],
            "earliest_times": [
                max((curve.x[-1] for curve in inputs if not segment.is_frozen), default=-math.inf)
                for segment, inputs in zip(segments, curves, strict=True)
            ],
            "time_runs": [self._equations.reads_time and not segment.is_frozen for segment in segments],
        }

    def allocate_test(self, **engine_arrays: np.ndarray) -> SteadyStateTest:
        equations = self._equations.allocate_arrays()
        vectors = ("displacement", "noise", "probe_rates", "probe_magnitudes")
        return SteadyStateTest(
            equations=equations,
            pattern=self._pattern,
            limiter=self._time_terms.create_limiter(equations.variables, self._equations.indices),
            aperiodic_limiter=self._time_terms.create_limiter(
                equations.variables, self._equations.indices, include_periodic=False
            ),
            factors=allocate_aligned(self._pattern.size + WIDTH),
            tested_rates=np.zeros(2 * equations.count),
            switches=np.zeros(equations.switch_count),
            **{name: np.zeros(equations.count) for name in vectors},
            **self._tables,
            **engine_arrays,
        )

    def bind_test(self, memory: np.ndarray) -> Callable[[Segment, float, np.ndarray, np.ndarray], bool]:
        """Return one thread's test for Python: a function of the segment, time, states and weights."""
        test, function = self.allocate_test(memory=memory), self.get_test_function()

        def is_steady(segment: Segment, time: float, states: np.ndarray, weights: np.ndarray) -> bool:
            test.states, test.weights = states, weights
            return bool(_call_test(function, test, self._indices[segment], time, time - segment.start))

        return is_steady

    @staticmethod
    def get_test_function() -> int:
        """Return the address of `is_steady_state`, for compiled code."""
        return get_function_address(
            is_steady_state, SteadyStateTest, types.int64, types.float64, types.float64, types.int64
        )


@jit_inner
def _is_displacement_small(test: SteadyStateTest, c: float, rates: Floats, magnitudes: Floats, weights: Floats) -> bool:
    """Return whether a step of length `c` moves the states by less than their tolerances and rounding errors."""
    n, squares = test.equations.count, 0.0
    for i in range(n):
        test.displacement[i] = c * rates[i]
        # Return irregular weights keep the errors from cancelling in a conserved difference.
        test.noise[i] = c * _ROUNDING * magnitudes[i] * (1.0 + (i * 0.618034) % 1.0)
    solve_factored(test.pattern.untransposed, test.factors, test.displacement)
    solve_factored(test.pattern.untransposed, test.factors, test.noise)
    for i in range(n):
        excess = (abs(test.displacement[i]) - abs(test.noise[i])) * weights[i]
        if excess > 0.0:
            squares += excess * excess
    return squares < n


@jit_inner
def _is_near_root(test: SteadyStateTest, elapsed: float, probe_offset: int) -> bool:
    """Test the states, and the probe if `probe_offset` is not 0, against the evaluated `equations`."""
    equations, largest = test.equations, _MAX_STIFFNESS / HORIZON
    for k in range(equations.jacobian_count):
        if equations.rows[k] == equations.columns[k]:
            largest = max(largest, abs(equations.derivatives[k]))
    c, longest = elapsed, max(_MAX_STIFFNESS / largest, elapsed)
    while True:
        c = min(_STEP_GROWTH * c, longest)
        if factor_matrix(test.pattern, equations.derivatives, c, test.factors):
            if not _is_displacement_small(test, c, equations.residuals, equations.magnitudes, test.weights):
                return False
            weights = offset_pointer(test.weights, probe_offset)
            if probe_offset and not _is_displacement_small(test, c, test.probe_rates, test.probe_magnitudes, weights):
                return False
        if c == longest:
            return True


@jit_inner
def _is_steady_at(test: SteadyStateTest, segment: int, time: float, elapsed: float, probe_offset: int) -> bool:
    equations, n = test.equations, test.equations.count
    equations.variables[equations.time_index] = time
    if not evaluate_equations(equations):  # A root of a state that has overshot zero, or an overflow at a late time.
        for i in range(n):
            if -100.0 < equations.variables[i] * test.weights[i] < 0.0:
                equations.variables[i] = 0.0
        evaluate_equations(equations)
    if probe_offset:
        slots = offset_pointer(test.constant_slots, segment * test.constant_count)
        for i in range(n):
            test.probe_rates[i], test.probe_magnitudes[i] = 0.0, equations.magnitudes[i]
        for k in range(equations.derivative_count):
            column = equations.columns[k]
            change = test.states[probe_offset + column] if column < n else test.tangent[slots[column - n]]
            test.probe_rates[equations.rows[k]] += equations.derivatives[k] * change
            test.probe_magnitudes[equations.rows[k]] += abs(equations.derivatives[k] * change)
    is_tested = True
    for i in range(2 * n):
        rate = equations.residuals[i] if i < n else test.probe_rates[i - n]
        is_tested, test.tested_rates[i] = is_tested and rate == test.tested_rates[i], rate
    return is_tested or _is_near_root(test, elapsed, probe_offset)


@jit_inner
def is_steady_state(test: SteadyStateTest, segment: int, time: float, elapsed: float, probe_offset: int) -> int:
    """Return 1 if `states`, which have been at rest for the duration `elapsed`, will stay within their tolerances."""
    equations, n = test.equations, test.equations.count
    if time < test.earliest_times[segment]:
        return 0
    for i in range(n):
        equations.variables[i] = test.states[i]
    for k in range(test.constant_count):
        equations.variables[n + k] = test.memory[test.constant_slots[segment * test.constant_count + k]]
    for k in range(test.input_count):
        equations.variables[n + test.constant_count + k] = test.final_inputs[segment * test.input_count + k]
    test.tested_rates[0] = math.nan
    if not _is_steady_at(test, segment, time, elapsed, probe_offset):
        return 0
    for k in range(equations.switch_count):
        test.switches[k] = equations.switches[k]
    sample_count, width = 0, 0.0
    while test.time_runs[segment] and time < HORIZON:
        next_time = min(time + max(abs(time), elapsed), HORIZON)
        if sample_count < _MAX_RESOLVED_SAMPLES:
            limiter = test.limiter if sample_count < _PERIODIC_SAMPLES else test.aperiodic_limiter
            next_time = find_step_limit(limiter, segment, time, next_time, width)
        time, width, sample_count = next_time, next_time - time, sample_count + 1
        if not _is_steady_at(test, segment, time, elapsed, probe_offset):
            return 0
        for k in range(equations.switch_count):
            if abs(equations.switches[k] - test.switches[k]) > 0.0:
                return 0
    return 1


@jit_entry
def _call_test(function: int, test: SteadyStateTest, segment: int, time: float, elapsed: float) -> int:
    return call_address(function, (test, segment, time, elapsed, 0))
