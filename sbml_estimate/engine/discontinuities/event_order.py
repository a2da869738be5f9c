"""The order in which every engine executes simultaneous events."""

from __future__ import annotations

from sbml_estimate.engine.jit import jit_inner

MAX_CASCADE_LENGTH = 10_000
"""Executions at one instant."""


@jit_inner
def compute_tie_breaker(event: int, has_priority: bool, sequence_number: int) -> int:
    """Rank executions of equal priority, the highest first.

    Events without a priority go in the model's order. SBML asks for a random order among the others. A hash of
    `sequence_number` gives one that is the same in every simulation.
    """
    if not has_priority:
        return -event
    hashed = sequence_number
    for _ in range(4):
        hashed = (hashed * hashed + 48_271 * hashed + 12_345) % 2_147_483_647
    return hashed
