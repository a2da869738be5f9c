"""Estimates of libRoadRunner's times. Neither loading nor a call of its integrator can be interrupted."""

from __future__ import annotations

from dataclasses import dataclass

from sbml_estimate.model.model import OdeModel

_LOAD_SECONDS, _LOAD_SECONDS_PER_OPERATOR, _LOAD_SECONDS_PER_EVENT = 0.1, 2.5e-5, 4e-4
_LOAD_SECONDS_PER_PAIR = 1e-6  # Of a state and any id.
_STEP_SECONDS, _STEP_SECONDS_PER_OPERATOR, _STEP_SECONDS_PER_MATRIX_ENTRY = 2e-6, 4e-9, 2e-9


@dataclass(frozen=True)
class RoadRunnerCosts:
    load_seconds: float
    step_seconds: float


def estimate_costs(model: OdeModel) -> RoadRunnerCosts:
    """Return the times for `model`, from the length of its formulas and the size of its dense Jacobian."""
    text = ",".join(map(str, (*model.rates.values(), *model.rules.values())))
    operator_count, state_count = sum(map(text.count, "+-*/,")), len(model.states)
    return RoadRunnerCosts(
        _LOAD_SECONDS
        + _LOAD_SECONDS_PER_OPERATOR * operator_count
        + _LOAD_SECONDS_PER_EVENT * len(model.events)
        + _LOAD_SECONDS_PER_PAIR * state_count * (len(model.initial) + len(model.rules)),
        _STEP_SECONDS + _STEP_SECONDS_PER_OPERATOR * operator_count + _STEP_SECONDS_PER_MATRIX_ENTRY * state_count**2,
    )
