"""The operation counts of the compiled engine's steps, in units of about a nanosecond."""

from __future__ import annotations

from sbml_estimate.engine.compiled.kernels import System


def estimate_costs(system: System) -> dict[str, float]:
    """Return the fields of `Runner` that hold costs."""
    pattern, vector_cost = system.pattern, 140.0 + 9.0 * system.n
    elimination_cost = 0.02 * pattern.dense**3 + (0.0 if pattern.is_compiled else 0.8 * len(pattern.targets))
    step_cost = (
        vector_cost + elimination_cost + 2.3 * pattern.size + (1.2 if pattern.is_compiled else 2.3) * system.n_forcing
    )
    value_step_cost = vector_cost + 1.8 * pattern.size if system.has_bytecode else step_cost
    return {
        "step_cost": step_cost,
        "value_step_cost": value_step_cost,
        "replay_cost": 1.3 if pattern.is_compiled else 1.6,
    }
