"""The compiled form of an evaluation plan, from which an engine is constructed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.engine import codegen, status
from sbml_estimate.engine.calls import Calls
from sbml_estimate.engine.deadline import NO_DEADLINE
from sbml_estimate.engine.evaluation import ACCURATE, MAX_STEPS, Evaluation
from sbml_estimate.engine.evaluation_plan import EvaluationPlan, Segment
from sbml_estimate.engine.numba_types import pad_to_lanes

if TYPE_CHECKING:
    from sbml_estimate.engine.steady_state.criterion import SteadyStateCriterion
    from sbml_estimate.engine.steady_state.newton import NewtonSystem


class Program:
    """A complete plan as arrays, with its calls compiled. `output_slots` are the slots to differentiate."""

    def __init__(self, plan: EvaluationPlan, output_slots: Sequence[int]) -> None:
        self.plan = plan
        self.output_slots = np.array(output_slots, np.int64)
        self._log_states = plan.log_arguments.find_states()
        self._initial = np.array(plan.initial)
        self._library = codegen.load_kernels(tuple(plan.forms), hot=len(plan.forms) < 30) if plan.forms else None
        addresses = self._library.addresses if self._library else []
        self._tables = {
            "kernels": np.array([addresses[form] if form >= 0 else form for form, _, _ in plan.calls], np.int64),
            "results": np.array([result for _, result, _ in plan.calls], np.int64),
            "bounds": np.cumsum([0, *(len(arguments) for _, _, arguments in plan.calls)]),
            "arguments": np.array([slot for _, _, arguments in plan.calls for slot in arguments], np.int64),
        }
        self._newton_system = self._build_newton_system()
        self._columns = self.sort_columns([0] * plan.n_parameters)

    def sort_columns(self, priorities: Sequence[int]) -> np.ndarray:
        """Return the parameter of each column of the Jacobian. Ties are in descending order of `priorities`."""
        # Parameters that reach the same segments share SIMD blocks, and each block then skips the other segments.
        masks = list(dict.fromkeys(segment.dependency_mask for segment in self.plan.segments))
        sort_keys = [([not mask >> k & 1 for mask in masks], -priority) for k, priority in enumerate(priorities)]
        return np.array(sorted(range(len(priorities)), key=sort_keys.__getitem__), np.int64)

    @cached_property
    def steady_state_criterion(self) -> SteadyStateCriterion | None:
        """None unless a segment runs to a steady state."""
        if not self.plan.model.states or all(segment.last_time < math.inf for segment in self.plan.segments):
            return None
        from sbml_estimate.engine.steady_state.criterion import SteadyStateCriterion

        return SteadyStateCriterion(self.plan)

    def _build_newton_system(self) -> NewtonSystem | None:
        if all(form >= 0 for form, _, _ in self.plan.calls):
            return None
        from sbml_estimate.engine.steady_state.newton import NewtonSystem

        return NewtonSystem(self.plan.model, self.plan.constants)

    def create_evaluation(self) -> Evaluation:
        """Return a new evaluation, whose function pointers the engine must set."""
        max_argument_count = int(np.diff(self._tables["bounds"]).max(initial=0))
        scratch = {"input_buffer": np.zeros(max_argument_count), "output_buffer": np.zeros(max_argument_count + 1)}
        partials = np.zeros(len(self._tables["arguments"]))
        calls = Calls(count=len(self.plan.calls), partials=partials, **scratch, **self._tables)
        if self._newton_system:
            calls.newton_function = self._newton_system.function
            calls.newton_solver = calls.retain(self._newton_system.allocate_solver())
        n = self.plan.n_parameters
        return Evaluation(
            memory=self._initial.copy(),
            calls=calls,
            n_parameters=n,
            tolerance=ACCURATE,
            max_steps=MAX_STEPS,
            deadline_flag=NO_DEADLINE.flag,
            slopes=np.ones(n),
            sizes=np.ones(n),
            output_count=len(self.output_slots),
            output_slots=self.output_slots,
            columns=self._columns,
            cotangents=np.zeros(len(self.output_slots) + 1),
            gradient=np.zeros(pad_to_lanes(n)),
            absolute_factors=np.ones(len(self.plan.model.states)),
            absolute_errors=np.zeros(len(self._initial)),
            log_slot_count=len(self.plan.log_arguments.slots),
            log_slots=list(self.plan.log_arguments.slots),
            log_state_count=len(self._log_states),
            log_states=self._log_states,
        )


def describe_failure(plan: EvaluationPlan, segment: Segment, time: float, outcome: int, drift: np.ndarray) -> str:
    """Return the error message for `segment`. `drift` is each state's rate of change, relative to its size."""
    context = f"Experiment '{segment.experiment.id}'"
    if outcome != status.NO_STEADY_STATE:
        return f"{context} cannot be simulated past time {time:.6g}: {status.CAUSES[outcome]}. Check the values."
    drift = np.nan_to_num(drift, nan=np.inf)
    ids = [plan.model.states[k] for k in np.argsort(-drift)[:5] if drift[k] >= 1e-2 * drift.max()]
    return f"{context} reaches no steady state: {', '.join(ids)} still changed at time {time:.3g}. Check the values."
