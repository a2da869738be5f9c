"""COPASI's constraints, which it checks at each data row of their experiments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from sbml_estimate.formats.copasi.model import Changes, Quantity, QuantityResolver
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.initial_values import to_initial_value
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import make_number
from sbml_estimate.problem.relations import Constraint

Operand = Quantity | float


def build_constraints(
    task: dict[str, Any],
    quantities: QuantityResolver,
    experiments: Sequence[tuple[str, Experiment]],
    shared_changes: Changes,
) -> Iterator[Constraint]:
    """Yield the constraints of `task`, a description by `process.CopasiFile`.

    Args:
        experiments: The problem's experiments, each with the name of COPASI's.
        shared_changes: The changes of the fit items that apply to all experiments.
    """
    row_times = {entry["name"]: tuple(dict.fromkeys(entry["times"] or [math.inf])) for entry in task["experiments"]}

    def build_observed(operand: Operand) -> Expr:
        if not isinstance(operand, dict):
            return make_number(operand)
        if _is_initial(operand):
            return to_initial_value(quantities.build_initial_formula(operand))
        return quantities.build_formula(operand)

    def build_initial(operand: Operand, experiment: Experiment) -> Expr:
        if not isinstance(operand, dict):
            return make_number(operand)
        changes = {**shared_changes, **experiment.periods[0].changes}
        return quantities.expand_initial(quantities.build_initial_formula(operand), changes)

    for entry in task["constraints"]:
        affected = [pair for pair in experiments if pair[0] in entry["experiments"] or not entry["experiments"]]
        (lower, upper), quantity = entry["bounds"], entry["quantity"]
        for sides in ((lower, quantity), (quantity, upper)):
            if sides[0] == -math.inf or sides[1] == math.inf or not affected:
                continue
            text = " <= ".join(side["display"] if isinstance(side, dict) else f"{side:g}" for side in sides)
            if all(map(_is_initial, sides)):
                pairs = ((build_initial(sides[0], e), build_initial(sides[1], e)) for _, e in affected)
                yield from (Constraint(text, *pair) for pair in dict.fromkeys(pairs))
            else:
                times = {experiment.id: row_times[name] for name, experiment in affected}
                yield Constraint(text, build_observed(sides[0]), build_observed(sides[1]), times, is_simulated=True)


def _is_initial(operand: Operand) -> bool:
    return not isinstance(operand, dict) or operand["kind"] == "local" or operand["reference"].startswith("Initial")
