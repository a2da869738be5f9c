"""Detection of chatter: a condition on the states whose two sides each drive the states back to the other side.

Such an ODE has no classical solution, and an integrator stalls there. Both engines refuse it by naming the condition.
"""

from __future__ import annotations

import ctypes
import functools
from dataclasses import replace

import numpy as np
import symengine

from sbml_estimate.engine import codegen
from sbml_estimate.engine.evaluation_plan import EvaluationPlan, Segment
from sbml_estimate.engine.expression_graph import ExpressionGraph
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel
from sbml_estimate.model.operators import ZERO

CROSSING_BUDGET = "crossing_budget()"

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_CROSSING_COUNT = 12
_MIN_STEP, _MAX_FIRST_STEP, _MAX_STEP = 1e-16, 1e-3, 1e-8  # As fractions of the elapsed time.
_BISECTION_COUNT = 30
_COMPARISONS = {"StrictLessThan": ("<", ">"), "LessThan": ("<=", ">=")}


def _list_conditions(model: OdeModel) -> dict[str, Expr]:
    """Map the text of each discontinuity on a state in the rates to a formula whose value changes across it."""
    formulas = [*model.rates.values(), *(model.rules[id_] for id_ in model.list_rules(model.rates.values()))]
    kinds = (symengine.StrictLessThan, symengine.LessThan, symengine.floor, symengine.ceiling, symengine.sign)
    conditions = {}
    for atom in {atom for formula in formulas for atom in formula.atoms(*kinds, symengine.Abs)}:
        if all(model.rates.get(id_, ZERO) == ZERO for id_ in model.list_reads([atom])):
            continue
        text, value = str(atom), atom
        if type(atom).__name__ in _COMPARISONS:
            (left, right), (less, greater) = atom.args, _COMPARISONS[type(atom).__name__]
            text = f"{left} {less} {right}" if left.free_symbols else f"{right} {greater} {left}"
            value = symengine.Piecewise((1, atom), (0, True))
        elif isinstance(atom, (symengine.Abs, symengine.sign)):  # As in x / abs(x).
            value = symengine.Piecewise((1, atom.args[0] > 0), (0, True))
        conditions[text.replace(TIME.name, "time")] = value
    return dict(sorted(conditions.items()))


def add_crossing_budget(model: OdeModel) -> OdeModel:
    """Return `model` with a counter of its conditions' crossings, and a rate that is NaN once it is below zero.

    libRoadRunner resets its step count at each crossing of a `piecewise`, so under chatter it might never return.
    """
    conditions = [
        value.args[1] if isinstance(value, symengine.Piecewise) else symengine.sin(np.pi * value.args[0]) > 0
        for value in _list_conditions(model).values()
    ]
    if not conditions:
        return model
    budget, state = symengine.Symbol(CROSSING_BUDGET), model.states[0]
    counters = [Event(f"crossed({k})", trigger, {CROSSING_BUDGET: budget - 1}) for k, trigger in enumerate(conditions)]
    return replace(
        model,
        initial={**model.initial, CROSSING_BUDGET: ZERO},
        rates={**model.rates, state: symengine.Piecewise((symengine.nan, budget < 0), (model.rates[state], True))},
        events=(*model.events, *counters),
    )


class ChatterDetector:
    """Tests the point at which an integration stalled. Nothing is compiled until it is first asked to."""

    def __init__(self, plan: EvaluationPlan) -> None:
        self._plan = plan

    @functools.cached_property
    def conditions(self) -> dict[str, Expr]:
        return _list_conditions(self._plan.model)

    @functools.cached_property
    def _library(self) -> codegen.KernelLibrary:
        model, graph = self._plan.model, ExpressionGraph(self._plan.model.rules, {})
        ids = [*model.states, TIME.name, *model.inputs, *self._plan.constants]
        outputs = graph.lower([*model.rates.values(), *self.conditions.values()])
        text = codegen.generate_kernel(graph, outputs, {id_: index for index, id_ in enumerate(ids)})
        return codegen.load_kernels((text,), hot=False)

    def describe_chatter(self, segment: Segment, memory: np.ndarray, time: float, states: np.ndarray) -> str | None:
        """Return the error message if a condition chatters at `time` and `states`, or else None."""
        with np.errstate(all="ignore"):
            condition = self._find_condition(segment, memory, time, states) if self.conditions else None
        return condition and (
            f"Experiment '{segment.experiment.id}' cannot be simulated past time {time:.6g}: the condition "
            f"'{condition}' chatters, as the rates on each side of it drive the states back across it. "
            "Replace the switch by a smooth term, such as x / (x + K) with a small K."
        )

    def _find_condition(self, segment: Segment, memory: np.ndarray, time: float, states: np.ndarray) -> str | None:
        """Take the shortest Euler steps that change a condition. Under chatter one keeps changing back and forth."""
        kernel, state_count = _KERNEL(self._library.addresses[0]), len(states)
        constants = memory[[segment.sources[id_] for id_ in self._plan.constants]]
        curves = [segment.experiment.inputs[id_] for id_ in self._plan.model.inputs]

        def evaluate_point(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inputs = [curve(np.clip(point[-1], curve.x[0], curve.x[-1])) for curve in curves]
            variables, outputs = np.r_[point, inputs, constants], np.zeros(state_count + len(self.conditions))
            kernel(variables.ctypes.data, outputs.ctypes.data)
            return np.append(np.nan_to_num(outputs[:state_count]), 1.0), np.nan_to_num(outputs[state_count:])

        point, elapsed = np.append(states, time), max(time - segment.start, 1e-3)
        velocity, values = evaluate_point(point)
        differences = []

        def is_crossed(step: float) -> bool:
            return bool((evaluate_point(point + step * velocity)[1] != values).any())

        for crossing in range(_CROSSING_COUNT):
            low, step = 0.0, _MIN_STEP * elapsed
            while not is_crossed(step):
                low, step = step, 2 * step
                if not step < (_MAX_STEP if crossing else _MAX_FIRST_STEP) * elapsed:
                    return None
            for _ in range(0 if crossing else _BISECTION_COUNT):
                middle = 0.5 * (low + step)
                low, step = (low, middle) if is_crossed(middle) else (middle, step)
            next_velocity, next_values = evaluate_point(point + step * velocity)
            differences.append(next_values - values)
            point, velocity, values = point + step * velocity, next_velocity, next_values
        reversal_counts = np.minimum(np.greater(differences, 0).sum(axis=0), np.less(differences, 0).sum(axis=0))
        return list(self.conditions)[reversal_counts.argmax()] if reversal_counts.max() > 1 else None
