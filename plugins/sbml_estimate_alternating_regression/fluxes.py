"""A model's equations as differences of positive fluxes, and their elasticities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.plugin_api.model import (
    ONE,
    TIME,
    ZERO,
    Expr,
    OdeModel,
    evaluate_formula,
    get_branches,
    list_symbols,
    make_number,
    substitute_symbols,
)

_STEP = 1e-5
"""The step of central differences on the log scale. Their error is about 1e-10, and they need no derivatives."""


def get_dynamic_states(model: OdeModel) -> tuple[str, ...]:
    """Return the ids of the states that have a differential equation."""
    return tuple(id_ for id_, rate in model.rates.items() if rate != ZERO)


class FluxSplitter:
    """Splits a formula into (production, degradation), expanding products so that a reversible law gives both.

    A factor that is no sum, such as a parameter or a denominator, counts with the sign that it has at `values`.
    """

    def __init__(self, model: OdeModel, values: Mapping[str, float]) -> None:
        self.model, self.values = model, values
        self._cache: dict[Expr, tuple[Expr, Expr]] = {}

    def __call__(self, formula: Expr) -> tuple[Expr, Expr]:
        if formula not in self._cache:
            self._cache[formula] = self._split_formula(formula)
        return self._cache[formula]

    def _split_formula(self, formula: Expr) -> tuple[Expr, Expr]:
        if formula.is_Add:
            productions, degradations = zip(*map(self, formula.args), strict=True)
            return symengine.Add(*productions), symengine.Add(*degradations)
        if formula.is_Mul:
            production, degradation = ONE, ZERO
            for positive, negative in map(self, formula.args):
                production, degradation = (
                    production * positive + degradation * negative,
                    production * negative + degradation * positive,
                )
            return production, degradation
        # Rules are written out this late so that two reactions with like laws do not merge into their difference.
        if not self.model.rules.keys().isdisjoint(list_symbols(formula)):
            return self(self.model.inline_rules(formula))
        if isinstance(formula, symengine.Piecewise):
            branches = [(self(value), condition) for value, condition in get_branches(formula)]
            sides = ([(parts[side], condition) for parts, condition in branches] for side in (0, 1))
            production, degradation = (
                symengine.Piecewise(*s) if any(value != ZERO for value, _ in s) else ZERO for s in sides
            )
            return production, degradation
        return (ZERO, -formula) if evaluate_formula(formula, self.values) < 0 else (formula, ZERO)


def build_reaction_fluxes(
    model: OdeModel, variables: Sequence[str], split: FluxSplitter
) -> tuple[list[str], list[Expr], np.ndarray]:
    """Return the names, formulas and stoichiometry of each reaction direction and of the remaining rate terms."""
    columns: dict[str, np.ndarray] = {}
    remainders = []
    for i, variable in enumerate(variables):
        rate = model.rates[variable]
        for reaction in (id_ for id_ in list_symbols(rate) if id_ in model.reactions):
            factor = model.inline_rules(rate.diff(Symbol(reaction)))
            if not factor.atoms(symengine.Derivative) and set(variables).isdisjoint(list_symbols(factor)):
                columns.setdefault(reaction, np.zeros(len(variables)))[i] = evaluate_formula(factor, split.values)
                rate = substitute_symbols(rate, {Symbol(reaction): ZERO})
        remainders.append((f"change{i + 1}", rate, np.eye(1, len(variables), i)[0]))
    names, formulas, stoichiometry = [], [], []
    for name, rate, column in [*((id_, Symbol(id_), column) for id_, column in columns.items()), *remainders]:
        for suffix, part, sign in zip(("", "_reverse"), split(rate), (1, -1), strict=True):
            if part != ZERO:
                names.append(name + suffix)
                formulas.append(part)
                stoichiometry.append(sign * column + 0.0)
    return names, formulas, np.array(stoichiometry).T


class FluxFunction:
    """Formulas as numerical functions of the variables and time. All other ids keep their `values`.

    Attributes:
        reads: Which variables each formula depends on, shaped (n_formulas, n_variables).
    """

    def __init__(self, formulas: Sequence[Expr], variables: Sequence[str], values: Mapping[str, float]) -> None:
        constant_ids = sorted({id_ for formula in formulas for id_ in list_symbols(formula)} - set(variables))
        self._constants = np.array([values[id_] for id_ in constant_ids])
        arguments = [TIME, *map(Symbol, [*variables, *constant_ids])]
        self._function = symengine.Lambdify(arguments, formulas, backend="lambda")
        symbol_ids = [set(list_symbols(formula)) for formula in formulas]
        self.reads = np.array([[variable in ids for variable in variables] for ids in symbol_ids])

    def __call__(self, states: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """Return the formulas' values at each row of `states`, shaped (n_rows, n_formulas)."""
        states = np.atleast_2d(states)
        columns = np.broadcast_to(times, len(states)), states, np.tile(self._constants, (len(states), 1))
        return np.reshape(self._function(np.column_stack(columns).ravel()), (len(states), -1))

    def compute_log_jacobian(self, state: np.ndarray, time: float) -> np.ndarray:
        """Return d(formula)/d(log variable) at `state` and `time`, shaped (n_formulas, n_variables)."""
        steps = np.exp(_STEP * np.eye(len(state)))
        with np.errstate(invalid="ignore"):
            return ((self(state * steps, time) - self(state / steps, time)) / (2 * _STEP)).T

    def compute_orders(self, state: np.ndarray, time: float) -> np.ndarray:
        """Return the elasticities, shaped (n_formulas, n_variables). They are zero for a non-positive flux."""
        flux = self(state, time).T
        orders = np.divide(self.compute_log_jacobian(state, time), flux, out=np.zeros(self.reads.shape), where=flux > 0)
        # Mass action and power laws then come out as they were written.
        rounded = orders.round(4)
        return np.where(np.abs(orders - rounded) < 2e-9, rounded, orders) + 0.0


def freeze_model(model: OdeModel, values: Mapping[str, float], time: float) -> OdeModel:
    """Return `model` with the initial `values`, without events, and with time fixed at `time`."""
    clock = {TIME: make_number(time)}
    return OdeModel(
        model.id,
        {id_: make_number(values[id_]) for id_ in model.initial},
        {id_: substitute_symbols(rate, clock) for id_, rate in model.rates.items()},
        {id_: substitute_symbols(rule, clock) for id_, rule in model.rules.items()},
    )
