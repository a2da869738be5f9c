"""All use of PyMC's private API: `State`, `RaveledVars`, and the integrator protocol of `NUTS.integrator`.

PyMC has no public way to replace the integrator. pyproject.toml therefore bounds its version, and
tests/analysis/test_pymc_internals.py checks each assumption made here.
"""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.engine.jit import jit

_GRAPH_LOCK = threading.Lock()


def build_sampler(
    density: PosteriorDensity, root: np.ndarray, step_size: float, tune: bool, target: float, rng: np.random.Generator
) -> Any:
    """Return a `pymc.NUTS` whose `integrator` is a `ReflectiveLeapfrog`. The arguments are as for `advance_chain`."""
    size = len(root)
    pymc = import_quietly("pymc")
    from pytensor.compile.mode import Mode

    # PyTensor's graph building is not thread-safe. The model only gives the sampler its shape.
    with _GRAPH_LOCK, pymc.Model(model=None):
        pymc.Flat("x", shape=size)
        sampler = pymc.NUTS(
            scaling=np.ones(size),
            step_scale=step_size * size**0.25,
            target_accept=target,
            rng=rng,
            initial_point={"x": np.zeros(size)},
            compile_kwargs={"mode": Mode(linker="py", optimizer=None)},
        )
    sampler.tune, sampler.integrator = tune, ReflectiveLeapfrog(density, root)
    return sampler


class ReflectiveLeapfrog:
    """A leapfrog integrator as PyMC expects one. Positions are x; momenta are whitened, so the mass is one."""

    def __init__(self, density: PosteriorDensity, root: np.ndarray) -> None:
        from pymc.blocking import RaveledVars
        from pymc.step_methods.hmc.integration import State

        self._raveled, self._state = RaveledVars, State
        self._density, self._root = density, np.ascontiguousarray(root)
        self._lower, self._upper = density.objective.lower, density.objective.upper
        self._trajectory: dict[bytes, tuple[float, np.ndarray]] = {}

    def evaluate_density(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient. Cached, as each trajectory starts at a point of the previous one."""
        key = x.tobytes()
        if key not in self._trajectory:
            self._trajectory[key] = self._density.gradient(x)
        return self._trajectory[key]

    def compute_state(self, q: Any, p: np.ndarray) -> Any:
        value, gradient = evaluation = self.evaluate_density(q.data)
        self._trajectory = {q.data.tobytes(): evaluation}
        return self._state(q, p, p, gradient @ self._root, 0.5 * (p @ p) - value, value, 0)

    def step(self, epsilon: float, state: Any) -> Any:
        length = float(epsilon)
        x, p = np.empty_like(state.p), state.p + 0.5 * length * state.q_grad
        value, whitened_gradient = -math.inf, state.q_grad
        if advance_position(state.q.data, p, self._root, length, self._lower, self._upper, x):
            value, gradient = self.evaluate_density(x)
            if value == -math.inf and (reflected := self._reflect_at_constraint(x, p, length)):
                if self.evaluate_density(reflected[0])[0] == -math.inf:
                    reflected = state.q.data, -(state.p + 0.5 * length * state.q_grad)
                x, p = reflected
                value, gradient = self.evaluate_density(x)
            whitened_gradient = gradient @ self._root
            p += 0.5 * length * whitened_gradient
        q, index = self._raveled(x, state.q.point_map_info), state.index_in_trajectory + (1 if length > 0 else -1)
        return self._state(q, p, p, whitened_gradient, 0.5 * (p @ p) - value, value, index)

    def _reflect_at_constraint(
        self, x: np.ndarray, p: np.ndarray, length: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the position and momentum one step after a reflection at `x`, or None if `x` violates no constraint.

        The normal depends on `x` alone, so the map is reversible and preserves volume, as in Galilean Monte Carlo
        (Skilling 2012). If the new position is infeasible too, the caller reverses the momentum instead.
        """
        objective = self._density.objective
        point = objective.linearize_constraints(x, self._density.tolerance) if objective.problem.constraints else None
        if point is None or point.is_feasible:
            return None
        normals = point.jacobian @ self._root
        norms = np.maximum(np.linalg.norm(normals, axis=1), 1e-150)
        row = int((point.violations / norms).argmax())
        normal = normals[row] / norms[row]
        with objective.relax_constraints():
            kick = length * self._density.gradient(x)[1] @ self._root
        momentum, position = p + kick - (kick @ normal + 2 * p @ normal) * normal, np.empty_like(x)
        is_valid = advance_position(x, momentum, self._root, length, self._lower, self._upper, position)
        return (position, momentum) if is_valid else None


@jit
def advance_position(
    start: np.ndarray, p: np.ndarray, root: np.ndarray, time: float, low: np.ndarray, high: np.ndarray, x: np.ndarray
) -> bool:
    """Set `x` to `start` moved at velocity `root @ p`, reflecting `p` at bounds. Return False on endless reflection."""
    size = len(x)
    sign, remaining = (1.0, time) if time > 0 else (-1.0, -time)
    velocity = np.empty(size)
    for i in range(size):
        x[i] = start[i]
    for _ in range(100 + 10 * size):
        duration, bound_index = remaining, -1
        for i in range(size):
            speed = 0.0
            for j in range(size):
                speed += root[i, j] * p[j]
            velocity[i] = sign * speed
            gap = high[i] - x[i] if velocity[i] > 0 else x[i] - low[i]
            hit_time = gap / abs(speed)
            if hit_time < duration:
                duration, bound_index = hit_time, i
        for i in range(size):
            x[i] = min(max(x[i] + duration * velocity[i], low[i]), high[i])
        if bound_index < 0:
            return True
        remaining -= duration
        norm = 0.0
        for j in range(size):
            norm += root[bound_index, j] ** 2
        for j in range(size):
            p[j] -= 2 * sign * velocity[bound_index] / norm * root[bound_index, j]
    return False
