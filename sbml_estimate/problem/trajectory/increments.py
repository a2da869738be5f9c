"""A floor for increments whose likelihood needs a positive prediction."""

from __future__ import annotations

import functools

from symengine import FunctionSymbol, Lt, Max

from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import ZERO, apply_operator, get_operator_name, make_number
from sbml_estimate.problem.trajectory.trackers import select_value

_INTEGRATION_ERROR, _ROUNDING_ERROR = 1e-7, 1e-15  # Relative to the magnitude of f in increment(f).


@functools.lru_cache(maxsize=256)
def clamp_increments(formula: Expr, start_time: float) -> Expr:
    """Return `formula`, made positive where it is zero or negative only by the numerical error of its increments.

    The increment of a saturated total is a difference of equal numbers, which would give a count no likelihood.
    """
    calls = [call for call in formula.atoms(FunctionSymbol) if get_operator_name(call) == "increment"]
    if not calls:
        return formula
    error = ZERO
    for call in calls:
        magnitude = abs(call.args[0]) + abs(apply_operator("value_at", [call.args[0], make_number(start_time)]))
        error += abs(formula.xreplace({call: call + _INTEGRATION_ERROR * magnitude}) - formula)
    floor = _ROUNDING_ERROR / _INTEGRATION_ERROR * error
    return select_value(Lt(formula, -error), formula, Max(abs(formula), floor))
