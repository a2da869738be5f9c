"""Use two cores for the first compilation: a worker process writes the search's routines to Numba's cache."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from numba import types

from sbml_estimate.engine.jit import get_function_address, global_compiler_lock, is_missing_from_cache
from sbml_estimate.estimation.optimizers.trust_region import TrustRegionState, run_trust_region
from sbml_estimate.garbage_collection import pause_garbage_collection
from sbml_estimate.problem import likelihood
from sbml_estimate.process_pool import ProcessPool, WorkerTask

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

_RECORD = likelihood.Likelihood._numba_type_
# The longest come first, so that both processes finish at about the same time.
_SEARCH_ROUTINES = (
    partial(get_function_address, run_trust_region, TrustRegionState),
    partial(
        likelihood.evaluate_point.compile, (_RECORD, types.float64[::1], types.boolean, types.float64, types.int64)
    ),
    partial(get_function_address, likelihood.compute_fisher, likelihood.Likelihood),
    partial(likelihood.compute_gradient.compile, (_RECORD, types.boolean)),
    partial(likelihood.call_without_gil.compile, (types.int64, types.int64)),
)


def precompile_routines(objective: Objective) -> None:
    """If the cache is cold, compile the engine of `objective` here, and the search's routines in a worker process."""
    if not is_missing_from_cache(run_trust_region, TrustRegionState):
        return
    # While the lock is held, the wait for the worker does not count against a time limit.
    with global_compiler_lock, closing(ProcessPool()) as pool, pause_garbage_collection():
        tasks = [WorkerTask(partial(_compile_search_routine, index), pool) for index in range(len(_SEARCH_ROUTINES))]
        objective.get_native_state(fisher=True)
        for task in reversed(tasks):
            task.withdraw()
            task.get_result()


def _compile_search_routine(index: int) -> None:
    _SEARCH_ROUTINES[index]()
