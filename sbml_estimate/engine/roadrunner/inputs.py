"""Input curves on libRoadRunner. Each is one cubic in the SBML, whose coefficients are set at every knot."""

from __future__ import annotations

import bisect
import copy
import math
from dataclasses import replace

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.engine.evaluation_plan import EvaluationPlan, Segment
from sbml_estimate.model.inputs import tabulate_cubics
from sbml_estimate.model.model import TIME, OdeModel
from sbml_estimate.model.operators import ZERO

_ORIGIN, _WIDTH = "input_origin()", "input_width()"


def _list_coefficients(input_id: str) -> list[str]:
    return [f"input_coefficient({input_id}, {power})" for power in range(4)]


def list_input_constants(model: OdeModel) -> list[str]:
    """Return the ids of the constants that `replace_inputs` adds, in the order of `InputTable.get_piece`."""
    return [_ORIGIN, _WIDTH, *(name for id_ in model.inputs for name in _list_coefficients(id_))]


def replace_inputs(model: OdeModel) -> OdeModel:
    """Return `model` with a rule for each input. It is constant past its piece, where CVODE's last step may end."""
    if not model.inputs:
        return model
    elapsed, rules = symengine.Min(TIME - Symbol(_ORIGIN), Symbol(_WIDTH)), dict(model.rules)
    for id_ in model.inputs:
        a, b, c, d = map(Symbol, _list_coefficients(id_))
        rules[id_] = a + elapsed * (b + elapsed * (c + elapsed * d))
    initial = {**model.initial, **dict.fromkeys(list_input_constants(model), ZERO)}
    return replace(model, initial=initial, rules=rules, inputs=())


def remove_inputs(plan: EvaluationPlan) -> EvaluationPlan:
    """Return a shallow copy of `plan` whose segments have no input curves, or `plan` if its model has no inputs."""
    if not plan.model.inputs:
        return plan
    result = copy.copy(plan)
    result.segments = [replace(s, experiment=replace(s.experiment, inputs={})) for s in plan.segments]
    return result


class InputTable:
    """The pieces of a segment's inputs."""

    def __init__(self, model: OdeModel, segment: Segment) -> None:
        origins, cubics = tabulate_cubics([segment.experiment.inputs[id_] for id_ in model.inputs])
        self._ends: list[float] = [*origins[1:].tolist(), math.inf]
        self._values = np.column_stack(
            [origins, np.diff(origins, append=origins[-1]), cubics.reshape(len(origins), -1)]
        )

    def __len__(self) -> int:
        return len(self._ends)

    def get_piece(self, time: float) -> tuple[np.ndarray, float]:
        """Return the values of `list_input_constants` from `time`, and the time until which they hold."""
        index = bisect.bisect_right(self._ends, time)
        return self._values[index], self._ends[index]
