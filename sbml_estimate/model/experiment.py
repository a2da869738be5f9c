"""Experiments and their periods: the values that are assigned to a model, and at which times."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import ONE, ZERO
from sbml_estimate.stored_keys import stored_as

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

SteadyStateMethod = Literal["limit", "frozen_time", "frozen_events", "newton", "newton_signed"]
"""What defines a steady state:

- `limit`: the limit of the solution as time runs to infinity, as in PEtab.
- `frozen_time`: the same with time and inputs held at their start values, as in a table's pre-equilibration. Events
  that depend on time alone do not fire.
- `frozen_events`: no event fires either.
- `newton`: with time and events frozen, the root that Newton's method finds, stable or not, as in COPASI. No species
  is negative there.
- `newton_signed`: the same, but species may be negative.
"""


@dataclass(frozen=True)
class Period:
    """A time interval of an experiment, which ends at the start of the next period.

    Attributes:
        start: Its first time. `-inf` is a pre-equilibration, which runs to a steady state.
        changes: New values of states and constants: numbers, or formulas over the model's ids and the problem's
            parameters, whose ids take precedence. In the first period they replace entries of `Model.initial`, and
            dependent values are recomputed. In a later one they apply simultaneously, from the values at the end of
            the period before.
        resets_constants: In a later period, compute the constants as in a first period, and carry over only the
            states that `changes` leaves out. This is what PEtab v1 means by a simulation condition.
        steady_state: The method for a pre-equilibration, or for measurements at time `inf` in the last period.
    """

    start: float = field(default=0.0, metadata=stored_as("start"))
    changes: Mapping[str, Expr] = field(default_factory=dict, metadata=stored_as("changes"))
    resets_constants: bool = field(default=False, metadata=stored_as("resets_constants"))
    steady_state: SteadyStateMethod = field(default="limit", metadata=stored_as("steady_state"))


@dataclass(frozen=True)
class Action:
    """One row of a protocol. Actions at the same time apply in order.

    `time`, `value` and `duration` are formulas over the problem's parameters and the model's constants, which have the
    values with which the experiment starts.

    Attributes:
        target: The id of a state or constant.
        duration: Zero, or the time over which `value` is added at a constant rate.
        interval: The time between the starts of the `count` repetitions.
        factor: Converts `value` to the unit of `target`, such as a reciprocal volume. It is evaluated when it applies.
    """

    time: Expr = field(metadata=stored_as("time"))
    target: str = field(metadata=stored_as("target"))
    kind: Literal["set", "add"] = field(metadata=stored_as("kind"))
    value: Expr = field(metadata=stored_as("value"))
    duration: Expr = field(default=ZERO, metadata=stored_as("duration"))
    interval: float = field(default=0.0, metadata=stored_as("interval"))
    count: int = field(default=1, metadata=stored_as("count"))
    factor: Expr = field(default=ONE, metadata=stored_as("factor"))

    @property
    def has_numeric_times(self) -> bool:
        return bool(self.time.is_Number and self.duration.is_Number)

    def map_formulas(self, convert: Callable[[Expr], Expr]) -> Action:
        """Return the action with `convert` applied to its time, value and duration."""
        return replace(self, time=convert(self.time), value=convert(self.value), duration=convert(self.duration))

    def list_start_times(self, first_time: float) -> list[float]:
        return [add_times(first_time, index * self.interval) for index in range(self.count)]


def add_times(time: float, offset: float) -> float:
    """Return the sum to 15 digits, so that an action at 0.1 + 0.2 coincides with a measurement at 0.3."""
    return float(f"{time + offset:.15g}") if offset else time


@dataclass(frozen=True)
class Experiment:
    """One run of a model. A measurement at the time when a period starts sees that period's changes.

    Attributes:
        inputs: A piecewise cubic for each of `Model.inputs`. A repeated knot marks a jump. Outside its knots a
            curve keeps the value at the nearer end. A curve for a constant of the model is a measured input.
        horizon: The time up to which trajectory functions search. None means the last finite time of its rows.
        sample_times: By the id of an observable that calls `increment`, the sorted times of its rows. Like `horizon`,
            they are stored so that a subset of the rows keeps its values.
        actions: The protocol. `problem.protocols.expand_protocols` turns it into periods and events.
    """

    id: str = field(metadata=stored_as("id"))
    periods: tuple[Period, ...] = field(default=(Period(),), metadata=stored_as("periods"))
    inputs: Mapping[str, PPoly] = field(default_factory=dict, metadata=stored_as("inputs"))
    horizon: float | None = field(default=None, metadata=stored_as("horizon"))
    sample_times: Mapping[str, tuple[float, ...]] = field(default_factory=dict, metadata=stored_as("sample_times"))
    actions: tuple[Action, ...] = field(default=(), metadata=stored_as("actions"))

    def evaluate_input(self, id_: str, time: float) -> float:
        curve = self.inputs[id_]
        return float(curve(min(max(time, curve.x[0]), curve.x[-1])))
