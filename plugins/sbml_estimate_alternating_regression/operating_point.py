"""The operating point and the time span of an approximation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from symengine import Symbol

from sbml_estimate.plugin_api.model import TIME, OdeModel, compute_initial_values
from sbml_estimate.plugin_api.problem import simulate
from sbml_estimate.plugin_api.utilities import SimulationError
from sbml_estimate_alternating_regression.fluxes import FluxFunction, FluxSplitter, get_dynamic_states

_STEADY_TOLERANCE = 1e-10
"""At a steady state each variable's inflow and outflow differ by less than this fraction."""
_EXTREMUM_COUNT = 6
"""An oscillation is simulated up to this number of extrema."""


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """The value of every state and constant, the time, and a label for messages."""

    values: Mapping[str, float]
    time: float
    label: str

    @property
    def values_with_time(self) -> dict[str, float]:
        return {**self.values, TIME.name: self.time}


class ReferenceTrajectory:
    """A model's trajectory from its initial state, simulated on demand."""

    def __init__(self, model: OdeModel, times: np.ndarray | None = None) -> None:
        self.model, self.variables, self._times = model, get_dynamic_states(model), times
        self.start = OperatingPoint(compute_initial_values(model), model.initial_time, "the initial state")

    def get_state(self, point: OperatingPoint) -> np.ndarray:
        return np.array([point.values[id_] for id_ in self.variables])

    def simulate_points(self, times: np.ndarray) -> list[OperatingPoint]:
        """Return the simulated point at each of `times`. Raise SimulationError on failure."""
        ids = self.model.states
        rows = simulate(self.model, times, {}, [Symbol(id_) for id_ in ids], "auto").tolist()
        states = ({**self.start.values, **dict(zip(ids, row, strict=True))} for row in rows)
        return [OperatingPoint(x, t, f"the state at time {t:.4g}") for t, x in zip(times.tolist(), states, strict=True)]

    def generate_points(self) -> Iterator[OperatingPoint]:
        """Yield operating points, the best first: a positive steady state, the start, then transient states."""
        if steady := self.find_steady_state():
            yield steady
        yield self.start
        middle = len(self.trajectory) // 2
        yield from self.trajectory[middle:] + self.trajectory[:middle][::-1] + self._long_trajectory

    def find_steady_state(self) -> OperatingPoint | None:
        """Return the start if it is steady, else the positive steady state that is approached or orbited, or None."""
        if steady := self._solve_steady_state(self.start, self.get_state(self.start), iterations=1):
            return steady
        if not self._long_trajectory:
            return None
        last, tail = self._long_trajectory[-1], [self.get_state(point) for point in self._long_trajectory[-30:]]
        return self._solve_steady_state(last, tail[-1]) or self._solve_steady_state(last, np.mean(tail, axis=0))

    @cached_property
    def trajectory(self) -> list[OperatingPoint]:
        """The points at the given times, or at even times until convergence or the end of a few oscillations."""
        if self._times is not None:
            return self.simulate_points(self._times)
        if not self._long_trajectory:
            return []
        states = np.array([self.get_state(point) for point in self._long_trajectory])
        ranges = np.ptp(states, axis=0) + 1e-9 * np.abs(states).max(axis=0)
        transient_rows = np.flatnonzero((np.abs(states - states[-1]) > 0.01 * ranges).any(axis=1))
        changes = np.diff(states, axis=0)
        changes *= np.abs(changes) > 0.02 * ranges
        extremum_counts = np.cumsum(changes[1:] * changes[:-1] < 0, axis=0).max(axis=1)
        oscillating_rows = np.flatnonzero(extremum_counts >= _EXTREMUM_COUNT // 2)
        last = min([len(states) - 1, *(transient_rows[-1:] + 1), *(oscillating_rows[:1] + 1)])
        return self.simulate_points(np.linspace(self.start.time, self._long_trajectory[last].time, 61))

    def compute_time_scales(self, point: OperatingPoint) -> tuple[float, float]:
        """Return the shortest and longest time constant at `point`, excluding those of conserved totals."""
        state = self.get_state(point)
        state = np.where(state != 0, state, 1e-3 * (np.median(np.abs(state[state != 0])) if state.any() else 1.0))
        slopes = self._build_fluxes(point).compute_log_jacobian(state, point.time)
        rates = np.abs(np.linalg.eigvals(np.nan_to_num((slopes[::2] - slopes[1::2]) / state, posinf=0, neginf=0)))
        rates = rates[rates > 1e-7 * rates.max()]
        return (1 / rates.max(), 1 / rates.min()) if len(rates) else (1.0, 1.0)

    @cached_property
    def _long_trajectory(self) -> list[OperatingPoint]:
        """States over many decades of time, or over fewer if the simulation fails, or none."""
        fast, slow = self.compute_time_scales(self.start)
        end = 100 * slow if self._times is None else max(100 * slow, self._times[-1])
        while end > fast:
            try:
                return self.simulate_points(self.start.time + np.geomspace(fast / 10, end, 300))
            except SimulationError:
                end /= 30
        return []

    def _build_fluxes(self, point: OperatingPoint) -> FluxFunction:
        split = FluxSplitter(self.model, point.values_with_time)
        formulas = [part for id_ in self.variables for part in split(self.model.rates[id_])]
        return FluxFunction(formulas, self.variables, point.values)

    def _solve_steady_state(
        self, point: OperatingPoint, state: np.ndarray, iterations: int = 60
    ) -> OperatingPoint | None:
        """Return the steady state near `state` or None, by long implicit Euler steps, which keep conserved totals."""
        if not (state > 0).all():
            return None
        fluxes, length = self._build_fluxes(point), 1e3 * max(self.compute_time_scales(point)[1], point.time)
        for _ in range(iterations):
            production, degradation = fluxes(state, point.time).reshape(-1, 2).T
            if (np.abs(production - degradation) <= _STEADY_TOLERANCE * production).all():
                values = {**point.values, **dict(zip(self.variables, state.tolist(), strict=True))}
                return OperatingPoint(values, point.time, "the steady state")
            slopes = fluxes.compute_log_jacobian(state, point.time)
            matrix = np.diag(state / length) - (slopes[::2] - slopes[1::2])
            if not np.isfinite(matrix).all():
                return None
            sizes = np.abs(matrix).max(axis=1)
            update = np.linalg.lstsq(matrix / sizes[:, None], (production - degradation) / sizes, rcond=1e-15)[0]
            state = state * (1 + update / max(1.0, -update.min() / 0.8))
        return None
