"""Relative accuracy for values under a logarithm, on both engines.

A state that has decayed below its absolute tolerance has no correct digits, and a logarithm magnifies that error. So
after a run, the absolute tolerances are propagated to each logarithm's argument. If they are large beside it, the run
is repeated with smaller absolute tolerances for all states that the arguments depend on.
"""

from __future__ import annotations

from sbml_estimate.engine import status
from sbml_estimate.engine.evaluation import ACCURATE, Evaluation
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import call_address

_MAX_ERROR = 1e-6  # An argument's relative error at tolerance `ACCURATE`. It grows with the tolerance squared,
_MAX_SEARCH_ERROR = 0.1  # up to this, so that a search seldom repeats a run.
_MIN_FACTOR = 1e-250  # Keeps the absolute tolerances above the magnitude that `bdf` flushes to zero.
_MAX_RUN_COUNT = 8
_MAX_STEP_COUNT = 200_000  # In a repeated run, where a state that is mere rounding noise never converges.


@jit_inner
def _estimate_relative_error(evaluation: Evaluation) -> float:
    """Return the largest relative error that the absolute tolerances allow in the argument of any logarithm."""
    calls, errors = evaluation.calls, evaluation.absolute_errors
    for k in range(calls.count):
        error = 0.0
        for j in range(calls.bounds[k], calls.bounds[k + 1]):
            error += abs(calls.partials[j]) * errors[calls.arguments[j]]
        errors[calls.results[k]] = error
    max_error = 0.0
    for k in range(evaluation.log_slot_count):
        slot = evaluation.log_slots[k]
        if errors[slot] > max_error * abs(evaluation.memory[slot]):
            max_error = errors[slot] / abs(evaluation.memory[slot])
    return max_error


@jit_inner
def _run_with_factor(evaluation: Evaluation, factor: float) -> int:
    for k in range(evaluation.log_state_count):
        evaluation.absolute_factors[evaluation.log_states[k]] = factor
    return int(call_address(evaluation.run, (evaluation.engine,)))


@jit_inner
def run_with_log_accuracy(evaluation: Evaluation) -> int:
    """Fill the memory, with absolute tolerances that are small enough for every logarithm. Return a status."""
    factor, max_steps = 1.0, evaluation.max_steps
    max_error = min(_MAX_ERROR * max(1.0, evaluation.tolerance / ACCURATE) ** 2, _MAX_SEARCH_ERROR)
    outcome = _run_with_factor(evaluation, factor)
    for _ in range(_MAX_RUN_COUNT):
        error = _estimate_relative_error(evaluation) if outcome == status.OK and evaluation.log_state_count else 0.0
        if error <= max_error or factor == _MIN_FACTOR:
            break
        # Without correct digits the argument's magnitude is unknown, so the exponent of `factor` is doubled.
        has_digits = error < _MAX_SEARCH_ERROR
        reduction = min(evaluation.tolerance, 0.01 * max_error) / error if has_digits else 1e-16 * factor
        reduced = max(factor * reduction, _MIN_FACTOR)
        evaluation.max_steps = min(max_steps, _MAX_STEP_COUNT)
        outcome = _run_with_factor(evaluation, reduced)
        evaluation.max_steps = max_steps
        if outcome != status.OK and has_digits:
            return _run_with_factor(evaluation, factor)
        factor = reduced
    return outcome
