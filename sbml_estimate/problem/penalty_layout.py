"""A problem's constraints and priors on formulas as slots in an engine's plan."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from symengine import Symbol

from sbml_estimate.model.model import Expr
from sbml_estimate.problem.group_copies import GroupCopies
from sbml_estimate.problem.penalties import PenaltyTerms
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.trajectory.observer import Observer
from sbml_estimate.problem.trajectory.surrogates import correct_violation

_VALUE = Symbol("value()")


class PenaltyLayout:
    """The slots of `PenaltyTerms`. A constraint has a row for each distinct value that its experiments and times give.

    Attributes:
        constraint_indices: For each row, an index into `Problem.constraints`.
        violation_slots: Each row's smaller side minus its larger side.
        larger_slots: Each row's larger side.
        output_slots: The slots that the engine must differentiate.
        dependency_mask: The parameters that these depend on.
    """

    def __init__(self, problem: Problem, observer: Observer) -> None:
        plan, copies = observer.plan, GroupCopies(problem)

        def bind_copies(*formulas: Expr) -> Iterator[tuple[int, dict[str, int]]]:
            """Yield the index of each experiment that has values for `formulas`, and the slots of its copies."""
            for index, experiment in enumerate(problem.experiments):
                if (ids := copies.find_copies(experiment.id, formulas)) is not None:
                    yield index, {name: plan.compute(Symbol(id_)) for name, id_ in ids.items()}

        rows: dict[tuple[int, int], int] = {}
        for index, constraint in enumerate(problem.constraints):
            formulas = constraint.smaller - constraint.larger, constraint.larger
            pairs = [] if constraint.times else [[plan.compute(formula) for formula in formulas]]
            for experiment_index, bindings in bind_copies(*formulas):
                for time in constraint.times.get(problem.experiments[experiment_index].id, ()):
                    violation, larger = (
                        observer.observe(formula, experiment_index, time, bindings, observable=constraint.text)
                        for formula in formulas
                    )
                    pairs.append([correct_violation(plan, violation, larger), larger])
            rows |= {(index, violation): larger for violation, larger in pairs}
        self.constraint_indices = np.array([index for index, _ in rows], np.int64)
        self.violation_slots = np.array([slot for _, slot in rows], np.int64)
        self.larger_slots = np.array(list(rows.values()), np.int64)
        self.is_simulated = np.array([problem.constraints[index].is_simulated for index, _ in rows], bool)
        self._arguments, self._priors, self._informations = [], [], []
        for entry in problem.formula_priors:
            slots = (
                plan.observe(entry.formula, index, get_start_time(problem.experiments[index]), bindings)
                for index, bindings in bind_copies(entry.formula)
            )
            for slot in dict.fromkeys(slots):
                self._arguments.append(slot)
                self._priors.append(plan.compute(entry.prior.penalty_within_support(_VALUE), {_VALUE.name: slot}))
                self._informations.append(plan.compute(entry.prior.information(_VALUE), {_VALUE.name: slot}))
        self.output_slots: list[int] = [*self.violation_slots.tolist(), *self._arguments, *self._priors]
        self.dependency_mask = 0
        for slot in self.output_slots:
            self.dependency_mask |= plan.dependency_masks[slot]

    def create_terms(self, output_slots: np.ndarray) -> PenaltyTerms:
        """Return one thread's record for an evaluation with `output_slots`."""
        indices = {slot: index for index, slot in enumerate(output_slots.tolist())} if self.output_slots else {}

        def get_indices(slots: list[int]) -> list[int]:
            return [indices.get(slot, len(output_slots)) for slot in slots]

        row_count = len(self.violation_slots)
        return PenaltyTerms(
            constraint_count=row_count,
            violation_slots=self.violation_slots,
            violation_indices=get_indices(self.violation_slots.tolist()),
            weights=np.zeros(row_count),
            shifts=np.zeros(row_count),
            prior_count=len(self._priors),
            prior_slots=self._priors,
            prior_indices=get_indices(self._priors),
            argument_indices=get_indices(self._arguments),
            information_slots=self._informations,
        )
