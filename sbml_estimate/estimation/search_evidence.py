"""What the counts of a multistart search imply about better optima.

The counts are the keys `starts`, `starts_at_best`, `hops_at_best` and `settled` of an outcome's `details`. They refer
to the objective value under `best_value`, and no longer hold once a later stage has found a lower one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sbml_estimate.estimation.optima import get_value_tolerance
from sbml_estimate.text_formatting import format_count

MIN_HIT_COUNT = 4
"""With fewer independent starts at the best value, the search could as well have missed it."""

_NOTE_PATTERN = re.compile(r"\d[\d,]* of [\d,]+ independent starts? reached the best fit")


def describe_evidence(details: Mapping[str, Any]) -> str:
    """Return the note that states the counts in `details` and the conclusion that they support."""
    start_count, hit_count, hop_count = details["starts"], details["starts_at_best"], details["hops_at_best"]
    counts = f"{hit_count} of {format_count(start_count, 'independent start')} reached the best fit"
    if hop_count:
        counts += f"{', as did' if hit_count else '; it came from'} {format_count(hop_count, 'basin-hopping start')}"
    if not details["settled"]:
        return f"{counts}. The search had not settled, so a better fit may exist: give it more time or starts."
    if hit_count < MIN_HIT_COUNT and details.get("adequacy") == "adequate":
        return f"{counts}. Its residuals are consistent with noise, and further starts had stopped improving on it."
    if hit_count < MIN_HIT_COUNT:
        return f"{counts}. Independent starts miss optima of this problem, so a better fit may exist."
    percentage = math.ceil(1000 * (1 - 0.05 ** (1 / start_count))) / 10
    return (
        f"{counts}. A better fit may exist, but with 95% confidence fewer than {percentage:g}% of such starts reach it."
    )


def revise_evidence(
    details: Mapping[str, Any], notes: Sequence[str], final_value: float
) -> tuple[Mapping[str, Any], tuple[str, ...]]:
    """Return `details` and `notes`, with the counts withdrawn unless they refer to the objective `final_value`."""
    # Results of release 0.1 have no `best_value`. They are revised only after a refit, which changes the optimum.
    recorded_value = details.get("best_value", math.inf)
    has_counts = any(map(_NOTE_PATTERN.match, notes))
    if not has_counts or abs(final_value - recorded_value) <= get_value_tolerance(final_value):
        return details, tuple(notes)
    revision = (
        "The final fit is not the optimum that the independent starts were counted at, so a better fit may exist."
    )
    if "starts_at_best" in details:
        details = {**details, "starts_at_best": 0, "hops_at_best": 0, "settled": False}
    return details, tuple(revision if _NOTE_PATTERN.match(note) else note for note in notes)
