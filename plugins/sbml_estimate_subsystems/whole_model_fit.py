"""Judge the best fit of the whole model: whether it matches the data, and whether the search has reproduced it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sbml_estimate.estimation.protocol import Candidate, Run
from sbml_estimate.plugin_api.utilities import SimulationError
from sbml_estimate_subsystems.residual_sums import ResidualSums
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

HIT_TOLERANCE = 1.92
"""Fits whose objectives differ by less are statistically equivalent."""
EXCESS_FRACTION = 0.02


@dataclass(frozen=True, eq=False)
class WholeModelFit:
    """The assessment of the best of several fits.

    Attributes:
        sums: Its residual sums, or None if it cannot be simulated.
        hit_count: The number of fits that reached about the same objective.
    """

    sums: ResidualSums | None
    hit_count: int

    @property
    def is_adequate(self) -> bool:
        """Whether it matches the data."""
        return self.sums is not None and not self.sums.is_poor


def compute_hit_tolerance(sums: ResidualSums) -> float:
    """Return the objective difference below which two fits are equivalent. It grows with an excess of `chi2`."""
    excess = sums.observed.sum() - sums.counts.sum()
    return max(HIT_TOLERANCE, EXCESS_FRACTION * excess / 2)


def assess_whole_fit(run: Run, factory: SubproblemFactory, candidates: Sequence[Candidate]) -> WholeModelFit:
    best = min(candidates, key=lambda candidate: candidate.value)
    if not math.isfinite(best.value):
        return WholeModelFit(None, 0)
    try:
        sums = ResidualSums.from_prediction(run.problem, run.objective.predict(best.x, tolerance=1e-6), factory.noise)
    except SimulationError:
        return WholeModelFit(None, 0)
    tolerance = compute_hit_tolerance(sums)
    return WholeModelFit(sums, sum(candidate.value < best.value + tolerance for candidate in candidates))
