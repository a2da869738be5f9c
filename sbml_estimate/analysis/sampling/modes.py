"""Find the modes of a posterior among a fit's candidates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.analysis.sampling.nuts import compute_initial_root
from sbml_estimate.errors import SimulationError
from sbml_estimate.estimation.optima import is_segment_below

if TYPE_CHECKING:
    from sbml_estimate.estimation.protocol import Candidate

MAX_MODES = 12
_MAX_CANDIDATES = 200
_MAX_DEFICIT = 10.0
_MIN_BARRIER = 4.0
_MIN_MASS_RATIO = 0.01


@dataclass(frozen=True, eq=False)
class PosteriorMode:
    """A mode on the search scale, with its log density and a square root of the local covariance."""

    x: np.ndarray
    density: float
    root: np.ndarray

    @property
    def log_mass(self) -> float:
        """The log probability mass by Laplace's approximation, up to a constant. `root` is triangular."""
        return self.density + float(np.log(np.abs(self.root.diagonal())).sum())


def find_modes(density: PosteriorDensity, x: np.ndarray, candidates: Sequence[Candidate]) -> list[PosteriorMode]:
    """Return the mode at `x`, and each other that is separated by a barrier and has non-negligible mass."""
    objective = density.objective
    modes = [PosteriorMode(x, density.value(x), compute_initial_root(objective, x))]
    max_value, visited = objective.value(x, density.tolerance) + _MAX_DEFICIT, [(x, modes[0].density)]
    near_best = sorted((other for other in candidates if other.value < max_value), key=lambda other: other.value)
    for other in near_best[:_MAX_CANDIDATES]:
        # Two fits on one curved constraint are joined by no feasible segment, however close they are.
        if objective.problem.constraints and any(
            np.linalg.norm(np.linalg.solve(mode.root, other.x - mode.x)) < _MIN_BARRIER for mode in modes
        ):
            continue
        if (log_density := density.value(other.x)) == -math.inf:
            continue
        if len(modes) == MAX_MODES or any(
            _is_connected(density, other.x, log_density, *previous) for previous in visited
        ):
            continue
        visited.append((other.x, log_density))
        try:
            mode = PosteriorMode(other.x, log_density, compute_initial_root(objective, other.x))
        except SimulationError:
            continue
        if mode.log_mass > max(previous.log_mass for previous in modes) + math.log(_MIN_MASS_RATIO):
            modes.append(mode)
    return modes


def _is_connected(
    density: PosteriorDensity, x: np.ndarray, log_density: float, other: np.ndarray, other_log_density: float
) -> bool:
    """Return whether the density has no barrier on the segment from `x` to `other`."""
    floor = min(log_density, other_log_density) - _MIN_BARRIER
    return is_segment_below(lambda point: -density.value(point), x, other, -floor)
