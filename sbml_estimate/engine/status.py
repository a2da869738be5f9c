"""The status codes of an evaluation."""

from __future__ import annotations

from sbml_estimate.limits import MAX_PENDING_EVENTS

OK = 0
TOO_MANY_STEPS = 1
STEP_UNDERFLOW = 2
NOT_FINITE = 3
TOO_MANY_SWITCHES = 4
NO_STEADY_STATE = 5
OUT_OF_MEMORY = 6
SOLVER_FAILED = 7
NO_LIKELIHOOD = 8
DEADLINE_EXPIRED = 9
INVALID_DELAY = 20
TOO_MANY_PENDING_EVENTS = 21

CAUSES = {
    TOO_MANY_STEPS: "too many steps",
    STEP_UNDERFLOW: "the step size underflowed",
    NOT_FINITE: "a rate is not a finite number",
    TOO_MANY_SWITCHES: "events or switches fire without end",
    NO_STEADY_STATE: "no steady state",
    OUT_OF_MEMORY: "too many steps to keep in memory",
    SOLVER_FAILED: "libRoadRunner's integrator failed",
    NO_LIKELIHOOD: "a prediction or a noise level has no likelihood",
    DEADLINE_EXPIRED: "interrupted at the time limit",
    INVALID_DELAY: "an event's delay is negative or NaN",
    TOO_MANY_PENDING_EVENTS: f"over {MAX_PENDING_EVENTS:,} event executions are pending",
}
