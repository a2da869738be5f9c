"""Variants of a whole problem that the smoothed data drive. They have its parameters, and fewer local optima.

In the decoupled variant each subsystem reads the others' smoothed series in place of their states, so one objective
fits all subsystems at once, with shared parameters. In both variants each measured state relaxes toward its own series
within about one sampling interval, so an error in a rate does not accumulate over the experiment.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import symengine
from scipy.interpolate import PPoly
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import Expr, list_symbols, substitute_symbols
from sbml_estimate.model.operators import ONE, ZERO, make_number
from sbml_estimate.problem.decomposition.cuts import CutEquation
from sbml_estimate.problem.decomposition.split import Decomposition
from sbml_estimate.problem.decomposition.subproblems import Curves
from sbml_estimate.problem.problem import Observable, Problem

GAIN = "gain()"
"""The constant that holds the relaxation rate: the inverse of an experiment's mean sampling interval."""
LOSS_SCALE = 3.0
"""The residual, in SDs, above which the robust loss grows logarithmically."""

_VALUE, _WEIGHT = Symbol("value()"), Symbol("weight()")
_UNUSED_CURVE = PPoly.construct_fast(np.zeros((4, 1)), np.array([0.0, 1.0]))


def build_driven_problem(decomposition: Decomposition, curves: Curves, is_decoupled: bool) -> Problem:
    """Return the whole problem with its measured states relaxed toward `curves`, and cut there if `is_decoupled`.

    A state follows the model alone in an experiment that has no curve for it, and on the way to a steady state.
    """
    problem, equations = decomposition.problem, _select_equations(decomposition)
    model, data = problem.model, problem.measurements
    steady = set(data.experiment[~np.isfinite(data.time)].tolist())
    periods = [(i, period) for i, experiment in enumerate(problem.experiments) for period in experiment.periods]
    is_driven = {
        state: [(i, eq.observable) in curves and i not in steady and math.isfinite(p.start) for i, p in periods]
        for state, eq in equations.items()
    }
    gates = {state: Symbol(f"driven({state})") for state in equations if not all(is_driven[state])}
    targets: dict[str, Expr] = {}
    for state, equation in equations.items():
        gate = gates.get(state, ONE)
        targets[state] = gate * equation.rhs / make_number(equation.weights[state]) + (1 - gate) * Symbol(state)
    rates, rules = _decouple_rates(decomposition, targets) if is_decoupled else (dict(model.rates), dict(model.rules))
    for state, target in targets.items():
        rates[state] += Symbol(GAIN) * (target - Symbol(state))
    gate_values = iter(
        {gate.name: ONE if is_driven[state][k] else ZERO for state, gate in gates.items()} for k in range(len(periods))
    )

    def drive_experiment(index: int, experiment: Experiment) -> Experiment:
        start, end = decomposition.data_index.spans[index]
        interval_count = len(np.unique(data.time[(data.experiment == index) & (data.time > start)]))
        gain = {GAIN: make_number(interval_count / (end - start) if end > start else 0.0)}
        inputs = {eq.id: curves.get((index, eq.observable or 0), _UNUSED_CURVE) for eq in equations.values()}
        return replace(
            experiment,
            periods=tuple(replace(p, changes={**p.changes, **gain, **next(gate_values)}) for p in experiment.periods),
            inputs={**experiment.inputs, **inputs},
        )

    driven_model = replace(
        model,
        initial={**model.initial, GAIN: ZERO, **{gate.name: ZERO for gate in gates.values()}},
        rates=rates,
        rules=rules,
        inputs=(*model.inputs, *(equation.id for equation in equations.values())),
        sbml=None,
    )
    experiments = tuple(drive_experiment(*item) for item in enumerate(problem.experiments))
    return replace(problem, model=driven_model, experiments=experiments)


def build_robust_problem(problem: Problem, sd: np.ndarray) -> Problem:
    """Return `problem` with the loss `asinh(residual / LOSS_SCALE)^2` in place of its noise models.

    A subsystem that amplifies the error of its inputs then loses its weight. `sd` is each row's linear-scale SD.
    Censored rows are omitted, and noise parameters have no effect.
    """
    is_exact = problem.measurements.censoring == 0
    data, weights = problem.measurements.take(is_exact), 1 / (LOSS_SCALE * sd[is_exact])
    columns = zip(data.overrides, data.value.tolist(), weights.tolist(), strict=True)
    overrides = np.fromiter(((*row, value, weight) for row, value, weight in columns), object, len(data))
    observables = tuple(
        Observable(
            observable.id,
            symengine.asinh((observable.formula - _VALUE) * _WEIGHT),
            make_number(1 / LOSS_SCALE),
            placeholders=(*observable.placeholders, _VALUE.name, _WEIGHT.name),
        )
        for observable in problem.observables
    )
    measurements = replace(data, value=np.zeros(len(data)), overrides=overrides)
    return replace(problem, observables=observables, measurements=measurements, relative_noise=False)


def _select_equations(decomposition: Decomposition) -> dict[str, CutEquation]:
    """Return the equation of each input state that one series determines without an observable's parameters."""
    model = decomposition.problem.model
    return {
        next(iter(equation.weights)): equation
        for subsystem in decomposition.subsystems
        for equation in subsystem.spec.inputs.values()
        if len(equation.weights) == 1 and all(id_ == equation.id or id_ in model for id_ in list_symbols(equation.rhs))
    }


def _decouple_rates(
    decomposition: Decomposition, targets: Mapping[str, Expr]
) -> tuple[dict[str, Expr], dict[str, Expr]]:
    """Return the rates and rules with each subsystem's inputs replaced by `targets`, in its own copy of the rules.

    A state that several subsystems integrate belongs to the first.
    """
    model = decomposition.problem.model
    rates, rules = dict(model.rates), dict(model.rules)
    assigned: set[str] = set()
    for index, subsystem in enumerate(decomposition.subsystems):
        states = [state for state in subsystem.species if state not in assigned]
        assigned.update(states)
        copies = {id_: f"{id_} in {index}" for id_ in model.list_rules(model.rates[state] for state in states)}
        replacements = {Symbol(state): targets[state] for state in subsystem.inputs if state in targets}
        replacements |= {Symbol(id_): Symbol(copy) for id_, copy in copies.items()}
        rules |= {copy: substitute_symbols(model.rules[id_], replacements) for id_, copy in copies.items()}
        rates |= {state: substitute_symbols(model.rates[state], replacements) for state in states}
    return rates, rules
