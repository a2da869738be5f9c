"""The candidate kernels for the series on one time grid.

Each is a Matern 5/2 or squared-exponential kernel on a warped time axis. The warp `log(1 + t / tau)` stretches early
times, so that one length scale fits a series that changes fast at first and slowly later. After a kink or a jump the
warp starts anew, along a new coordinate axis: the process stays continuous there, and its slopes on the two sides are
independent. A jump also moves far along that axis, which makes the values independent too.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

WARP_COUNT = 6
LENGTH_COUNT = 10
MAX_LENGTH = 5.0
"""The longest length scale, in units of the whole warped time axis."""
JUMP_DISTANCE = 50 * MAX_LENGTH


def _compute_matern(distance: np.ndarray) -> np.ndarray:
    scaled = np.sqrt(5.0) * distance
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def _compute_squared_exponential(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * distance**2)


FAMILIES = (_compute_matern, _compute_squared_exponential)


def _compute_covariance(family: int, distance: np.ndarray) -> np.ndarray:
    """Return the covariance at `distance`, in length scales. The constant term models an unknown mean."""
    return 1.0 + FAMILIES[family](distance)


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from time to a path of length 1 (not counting jumps), with one axis per smooth segment.

    Attributes:
        edges: The first time, each kink or jump, and the last time.
        jumps: For each segment, whether it starts with a jump.
    """

    edges: np.ndarray
    jumps: np.ndarray
    tau: float

    def find_segments(self, times: np.ndarray) -> np.ndarray:
        """Return the segment index of each of `times`. A time on an edge belongs to the later segment."""
        return np.searchsorted(self.edges[1:-1], times, side="right")

    def __call__(self, times: np.ndarray, segment: np.ndarray | None = None) -> np.ndarray:
        """Return coordinates shaped (times, segments). `segment` extends a segment past its edges, for slopes."""
        segment = self.find_segments(times) if segment is None else segment
        spans = np.log1p(np.diff(self.edges) / self.tau)
        offsets = JUMP_DISTANCE * self.jumps
        coordinates = (np.arange(len(spans)) < segment[:, None]) * (spans / spans.sum() + offsets)
        elapsed = (times - self.edges[segment]) / self.tau
        warped = np.sign(elapsed) * np.log1p(np.abs(elapsed))
        coordinates[np.arange(len(times)), segment] = warped / spans.sum() + offsets[segment]
        return coordinates


@dataclass(frozen=True)
class Kernel:
    """A covariance function of unit signal variance."""

    family: int
    warp: Warp
    length: float

    def __call__(self, left: np.ndarray, right: np.ndarray, segment: np.ndarray | None = None) -> np.ndarray:
        """Return the covariances between two arrays of times, shaped (left, right). `segment` is that of `left`."""
        return _compute_covariance(self.family, cdist(self.warp(left, segment), self.warp(right)) / self.length)

    def compute_slope(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the derivative by the `left` time, which is the right derivative at a kink or a jump."""
        edges, segment = self.warp.edges, self.warp.find_segments(left)
        time_scale = np.minimum(self.warp.tau + np.abs(left - edges[segment]), edges[-1] - edges[0])
        step = 1e-4 * min(self.length, 1.0) * time_scale
        return (self(left + step, right, segment) - self(left - step, right, segment)) / (2 * step[:, None])


class KernelLattice:
    """Every combination of family, warp and length scale on a grid, with its covariance matrix.

    Attributes:
        covariances: Shaped (families, warps, lengths, times, times).
    """

    def __init__(self, times: np.ndarray, edges: np.ndarray, jumps: np.ndarray) -> None:
        span = edges[-1] - edges[0]
        first_gap = np.min(times[times > edges[0]] - edges[0], initial=span)
        taus = [1e3 * span, *np.geomspace(span / 2, min(first_gap, span / 8) / 4, WARP_COUNT - 1)]
        self.warps = [Warp(edges, jumps, tau) for tau in taus]
        self.lengths = np.geomspace(min(1.5 / len(times), 0.5), MAX_LENGTH, LENGTH_COUNT)
        distances = np.array([cdist(coordinates, coordinates) for coordinates in (warp(times) for warp in self.warps)])
        scaled = distances[:, None] / self.lengths[:, None, None]
        self.covariances = np.array([_compute_covariance(family, scaled) for family in range(len(FAMILIES))])

    def get_kernel(self, family: int, warp: int, length: int) -> Kernel:
        return Kernel(family, self.warps[warp], float(self.lengths[length]))
