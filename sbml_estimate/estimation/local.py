"""Local search from one point."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sbml_estimate.engine.evaluation import ACCURATE, MAX_STEPS
from sbml_estimate.engine.jit import get_function_address
from sbml_estimate.engine.numba_types import allocate_aligned, pad_to_lanes
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.lapack import DPOTRF_ADDRESS, DTRSV_ADDRESS
from sbml_estimate.estimation.operation_budget import spend_operations
from sbml_estimate.estimation.optimizers import trust_region
from sbml_estimate.estimation.optimizers.augmented_lagrangian import descend_constrained
from sbml_estimate.estimation.optimizers.feasibility import FeasibleSet
from sbml_estimate.estimation.optimizers.matrix_free import descend_matrix_free
from sbml_estimate.estimation.optimizers.second_order_correction import StepCorrection
from sbml_estimate.estimation.optimizers.trust_region import Lapack, TrustRegionState
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.problem.likelihood import Likelihood, call_without_gil, compute_fisher
from sbml_estimate.problem.objective import Objective

__all__ = ["MAX_FOR_MATRIX", "continue_fit", "descend", "read_recent_decrease", "refine_fit", "solve_nuisance"]

MAX_FOR_MATRIX = 800
"""With more parameters than this, the Fisher matrix is never formed."""

_MAX_CORRECTIONS = 4
_PERTURBATIONS = (0.0, 1e-5, -1e-5, 1e-3, -1e-3)
# These strings are stored in results.
_STATUS_TEXTS = {
    trust_region.CONVERGED: "converged",
    trust_region.MAX_ITERATIONS: "ran out of iterations",
    trust_region.STOPPED: "stopped",
    trust_region.PRUNED: "dropped as hopeless",
}


def descend(
    objective: Objective,
    x0: np.ndarray,
    *,
    lower: np.ndarray | None = None,
    upper: np.ndarray | None = None,
    tolerance: float = ACCURATE,
    max_iterations: int = 1000,
    stop: CancellationToken | None = None,
    function_tolerance: float | None = None,
    pruning_threshold: float = math.inf,
    max_steps: int = MAX_STEPS,
    max_operations: float = math.inf,
    preconditioner: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Candidate:
    """Return the local optimum from `x0`, found without the GIL. Its value is infinite if `x0` cannot be simulated.

    `x0` may violate the constraints. The result satisfies them, or else its value is infinite.

    Args:
        lower, upper: Bounds that replace the objective's. Equal bounds fix a parameter.
        tolerance: The integrator tolerance. At 1e-4 a step costs about a quarter as much as at the default.
        function_tolerance: The objective decrease below which the search has converged. Default: 100 * `tolerance`.
        pruning_threshold: Stop if the extrapolated recent decrease does not reach this value.
        max_steps: The maximum number of integration steps for one period of one experiment.
        max_operations: Start no further iteration after this many operations, each of about a nanosecond.
        preconditioner: Multiplies by an approximate inverse of the Fisher matrix, which is then never formed.
    """
    lower, upper = objective.lower if lower is None else lower, objective.upper if upper is None else upper
    x, stop = np.clip(x0, lower, upper), stop or CancellationToken()
    function_tolerance = function_tolerance or 100 * tolerance
    with spend_operations(objective.get_native_state().evaluation, max_operations) as max_operation_count:
        if objective.enforces_constraints:
            settings: dict[str, Any] = {"lower": lower, "upper": upper, "tolerance": tolerance, "max_steps": max_steps}
            minimize = functools.partial(
                descend,
                objective,
                stop=stop,
                function_tolerance=function_tolerance,
                preconditioner=preconditioner,
                **settings,
            )
            return descend_constrained(
                FeasibleSet(objective, **settings), x, minimize, max_iterations, function_tolerance, pruning_threshold
            )
        if preconditioner or len(x) > MAX_FOR_MATRIX:
            return descend_matrix_free(
                objective, x, lower, upper, tolerance, max_iterations, stop, function_tolerance, preconditioner
            )
        likelihood = objective.get_native_state(fisher=True)
        state = objective.get_thread_local(_create_search_state)
        state.x[:], state.lower[:], state.upper[:], state.stop = x, lower, upper, stop.flag
        state.tolerance, state.function_tolerance = tolerance, function_tolerance
        state.pruning_threshold, state.max_iterations = pruning_threshold, max_iterations
        state.max_operation_count, likelihood.evaluation.max_steps = max_operation_count, max_steps
        try:
            reason = call_without_gil(_get_addresses()[0], state.address)
        finally:
            likelihood.evaluation.max_steps = MAX_STEPS
    status_text = _STATUS_TEXTS.get(reason) or objective.describe_failure_cause()
    return Candidate(state.x.copy(), state.value, status_text, state.iterations)


def read_recent_decrease(objective: Objective) -> float:
    """Return the decrease over the last iterations of this thread's last `descend` with a Fisher matrix."""
    state = objective.get_thread_local(_create_search_state)
    return max(0.0, float(state.history[: state.iterations + 1].max()) - state.value)


def solve_nuisance(objective: Objective, x0: np.ndarray, tolerance: float = ACCURATE) -> Candidate:
    """Return `x0` with its scales, offsets and noise levels optimized, for one simulation without derivatives."""
    objective.get_native_state()  # Sets this thread's deadline.
    state = objective.get_thread_local(_create_search_state)
    state.x[:], state.lower[:], state.upper[:], state.tolerance = x0, objective.lower, objective.upper, tolerance
    call_without_gil(get_function_address(trust_region.evaluate_start, TrustRegionState), state.address)
    return Candidate(state.x.copy(), state.value)


def refine_fit(objective: Objective, start: Candidate, **settings: Any) -> Candidate:
    """Return the result of `descend` from `start`, a fit made at a coarser tolerance.

    An optimum may lie so near a singularity that it fails at the finer tolerance. Perturbed starts are then tried.
    """
    direction = objective.transform.units * np.random.default_rng(0).standard_normal(len(start.x))
    for size in _PERTURBATIONS:
        refined = descend(objective, start.x + size * direction, **settings)
        if refined.value < math.inf:
            break
    return dataclasses.replace(refined, iterations=start.iterations + refined.iterations)


def continue_fit(
    objective: Objective, start: Candidate, stop: CancellationToken, tolerance: float = ACCURATE
) -> Candidate:
    """Return `start` refined, with its status unchanged, or `start` itself if the refinement fails."""
    refined = refine_fit(objective, start, tolerance=tolerance, stop=stop)
    return dataclasses.replace(refined, status=start.status) if refined.value < math.inf else start


@functools.cache
def _get_addresses() -> tuple[int, int]:
    search_address = get_function_address(trust_region.run_trust_region, TrustRegionState)
    return search_address, get_function_address(compute_fisher, Likelihood)


def _create_search_state(objective: Objective) -> TrustRegionState:
    n, nuisance = len(objective.start), objective.nuisance
    metric = objective.transform.units**-2.0
    for index in (nuisance.linear, nuisance.noise):  # Solved separately, so they get a small weight.
        metric[index.parameters[: index.count]] *= 0.01
    output_count = objective.get_native_state().evaluation.output_count
    return TrustRegionState(
        likelihood=objective.get_native_state(fisher=True),
        nuisance=nuisance,
        lapack=Lapack(
            dpotrf=DPOTRF_ADDRESS,
            dtrsv=DTRSV_ADDRESS,
            arguments=[0, 0, 1, *b"UTN"],
        ),
        correction=StepCorrection(
            column_scratch=allocate_aligned(pad_to_lanes(n)),
            **{name: np.zeros(n) for name in ("gradient", "best_trial")},
            **{name: np.zeros(output_count) for name in ("cotangents", "weights", "output_scratch")},
        ),
        max_corrections=_MAX_CORRECTIONS,
        fisher_function=_get_addresses()[1],
        n=n,
        metric=metric,
        free=np.zeros(n),
        history=np.zeros(trust_region.HISTORY_LENGTH),
        scratch=np.zeros(nuisance.linear.count * (nuisance.linear.count + 1) + 4 * n),
        **{name: np.zeros(n) for name in ("x", "lower", "upper", "gradient", "step", "trial", "vector")},
        **{name: np.zeros(n * n) for name in ("fisher", "secant", "matrix")},
    )
