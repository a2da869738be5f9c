"""The memory of a Fisher matrix, and the division of a large one's sums among the workers."""

from __future__ import annotations

import numpy as np

from sbml_estimate.engine.jit import get_function_address
from sbml_estimate.engine.numba_types import WIDTH, allocate_aligned, pad_to_lanes
from sbml_estimate.engine.parallel import NativeCallback, count_available_workers, map_in_parallel
from sbml_estimate.problem.likelihood import ROW_BLOCK_SIZE, FisherPart, Likelihood, call_without_gil, sum_fisher_part

_MIN_PART_PRODUCTS = 2e8  # Outputs x parameters x parameters, which take a few milliseconds.


def allocate_fisher(likelihood: Likelihood) -> None:
    """Allocate what `compute_fisher` writes to."""
    n = likelihood.evaluation.n_parameters
    likelihood.fisher = np.zeros((n, n))
    likelihood.fisher_sum = _create_part(likelihood, allocate_aligned(pad_to_lanes(n) + 1, pad_to_lanes(n)), 0, 1)
    if _count_max_parts(likelihood) > 1:
        likelihood.parallel_sum_function = likelihood.retain(NativeCallback(_sum_in_parallel, likelihood))


def _count_max_parts(likelihood: Likelihood) -> int:
    return int(likelihood.evaluation.output_count * likelihood.evaluation.n_parameters**2 / _MIN_PART_PRODUCTS)


def _create_part(likelihood: Likelihood, totals: np.ndarray, first_block: int, stride: int) -> FisherPart:
    return FisherPart(
        evaluation=likelihood.evaluation,
        weights=likelihood.weights,
        totals=totals,
        first_block=first_block,
        stride=stride,
        weighted_rows=allocate_aligned(ROW_BLOCK_SIZE, WIDTH),
        nonzero_blocks=np.zeros(totals.shape[1] // WIDTH),
    )


def _sum_in_parallel(likelihood: Likelihood) -> int:
    """Each entry is summed by one part in a fixed order, so the number of parts does not change it."""
    part_count = min(count_available_workers(), _count_max_parts(likelihood))
    parts = [_create_part(likelihood, likelihood.fisher_sum.totals, index, part_count) for index in range(part_count)]
    function = get_function_address(sum_fisher_part, FisherPart)
    return int(max(map_in_parallel(lambda part: call_without_gil(function, part.address), parts)))
