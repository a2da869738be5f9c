"""What constraints and reports make of the surrogate that the search gets for a level that is never reached."""

from __future__ import annotations

import numpy as np
import symengine
from symengine import Eq, Le, Lt, Symbol

from sbml_estimate.engine.evaluation_plan import EvaluationPlan
from sbml_estimate.problem.problem import Problem
from sbml_estimate.text_formatting import format_list

_SURROGATE, _REPORTED, _SIDE = Symbol("surrogate()"), Symbol("reported()"), Symbol("side()")
_SCALE = abs(_SIDE) + 1e-9
_VIOLATION = symengine.Piecewise(
    (_SURROGATE, Eq(_SURROGATE, _REPORTED)),
    (-_SCALE, Le(_REPORTED, 0)),
    (_SCALE + _SURROGATE, Lt(0, _SURROGATE)),
    (_SCALE**2 / (_SCALE - _SURROGATE), True),
)


def correct_violation(plan: EvaluationPlan, violation: int, side: int) -> int:
    """Return the slot of a constraint's violation with the sign that it has when an unreached time is `inf`.

    A positive one still rises with the surrogate. `side` is the slot of a side of the constraint, which sets the scale.
    """
    if violation not in plan.reported_slots:
        return violation
    bindings = {_SURROGATE.name: violation, _REPORTED.name: plan.reported_slots[violation], _SIDE.name: side}
    return plan.compute(_VIOLATION, bindings)


def describe_surrogates(problem: Problem, mean: np.ndarray, reported: np.ndarray) -> list[str]:
    """Return a warning if a row's `mean` is a surrogate, unless the data say that its level was not reached either."""
    data = problem.measurements
    is_expected = (data.censoring > 0) & (reported == np.inf) & (mean >= data.value)
    rows = np.flatnonzero((mean != reported) & np.isfinite(mean) & ~is_expected)
    series = (
        f"{problem.observables[data.observable[row]].id} in {problem.experiments[data.experiment[row]].id}"
        for row in rows
    )
    message = (
        f"The fitted model does not reach a level of time_to(), or a time of value_at(), by the last measured time: "
        f"{format_list(dict.fromkeys(series))}. These rows were scored by their distance from it, so the objective is "
        "not a likelihood and the intervals do not hold."
    )
    return [message] if len(rows) else []
