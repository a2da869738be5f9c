"""The S-system structure of an estimation problem: its variables, its regressors, and its time series."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.plugin_api.model import (
    TIME,
    ZERO,
    Elimination,
    Expr,
    compute_initial_values,
    evaluate_formula,
    find_conservation_laws,
    list_symbols,
    substitute_symbols,
)
from sbml_estimate.plugin_api.problem import Observable, Problem
from sbml_estimate.plugin_api.utilities import format_list
from sbml_estimate_alternating_regression.constraints import MAX_ORDER, CoefficientConstraints
from sbml_estimate_alternating_regression.fluxes import FluxSplitter, get_dynamic_states
from sbml_estimate_alternating_regression.series import LogSeries, build_series, zero_vanishing_values

ABSENT_LOG_RATE = -100.0
"""The logarithm of the rate constant of a term that the model does not have."""
MIN_TIME_COUNT = 4


class ModelStructure:
    """The states, rate terms and measurements of a problem, as regression needs them.

    Attributes:
        values: The model's constants and initial values, at the problem's start values.
        estimated: The ids whose values depend on what is estimated.
        measured_experiments: For each state with a time course, the indices of the experiments that have one.
        conserved: For each other state that a conservation law gives, its change per unit change of measured states.
        regressors: For each equation that can be regressed, the measured states that it needs, its own included.
        required_states: All of those states.
        terms: The inflow and outflow of each such equation, with rules written out.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, model = problem, problem.model
        values = dict(problem.fixed) | {id_: p.value for p in problem.parameters for id_ in (p.id, p.target or p.id)}
        self.values = values | compute_initial_values(
            model, {id_: v for id_, v in values.items() if id_ in model.initial}
        )
        self.states = get_dynamic_states(model)
        self.estimated = self._find_estimated_ids()
        periods = (period for experiment in problem.experiments for period in experiment.periods)
        self._changed_constants = {id_ for period in periods for id_ in period.changes}.difference(self.states)
        self._variable_constants = self.estimated | self._changed_constants
        reads = {state: set(model.list_reads([model.rates[state]])) for state in self.states}
        self._estimated_states = [state for state in self.states if reads[state] & self.estimated]
        self.measured_experiments = self._find_time_courses()
        self.conserved = self._solve_conservation_laws()
        self._needed_states = {
            state: self._expand_conserved(reads[state].intersection(self.states)) | {state}
            for state in self._estimated_states
        }
        self.regressors = {state: ids for state, ids in self._needed_states.items() if self.list_experiments(ids)}
        required = set().union(*self.regressors.values())
        self.required_states = [state for state in self.states if state in required]

    def _find_time_courses(self) -> dict[str, set[int]]:
        data, experiments = self.problem.measurements, {}
        for state, (rows, _, _) in self.state_measurements.items():
            pairs = np.unique(np.column_stack([data.experiment[rows], data.time[rows]]), axis=0)
            experiments[state] = set(np.flatnonzero(np.bincount(pairs[:, 0].astype(int)) >= MIN_TIME_COUNT).tolist())
        return {state: indices for state, indices in experiments.items() if indices}

    def _solve_conservation_laws(self) -> dict[str, dict[str, float]]:
        model, measured = self.problem.model, self.measured_experiments.keys()
        if measured >= set(self.states):
            return {}
        assigned = {id_ for event in model.events for id_ in event.assignments}
        elimination = Elimination(lambda state: state not in measured)
        for law in find_conservation_laws({state: model.rates[state] for state in self.states}):
            if assigned.isdisjoint(law):
                elimination.add(law)
        return {state: weights for state, weights in elimination.solved.items() if measured >= weights.keys()}

    def _expand_conserved(self, ids: Iterable[str]) -> set[str]:
        """Return `ids` with each conserved state replaced by the measured states that give it."""
        return {source for id_ in ids for source in self.conserved.get(id_, [id_])}

    def list_experiments(self, states: Iterable[str]) -> list[int]:
        """Return the indices of the experiments with a time course of each of `states`."""
        indices = set(range(len(self.problem.experiments)))
        return sorted(indices.intersection(*(self.measured_experiments.get(state, ()) for state in states)))

    @cached_property
    def terms(self) -> dict[str, tuple[Expr, Expr]]:
        medians = {
            state: float(np.median(np.abs(values))) or 1.0 for state, (_, values, _) in self.state_measurements.items()
        }
        split = FluxSplitter(self.problem.model, self.values | medians)
        return {state: split(self.problem.model.rates[state]) for state in self.regressors}

    def check_applicability(self) -> str | None:
        """Return the reason why regression does not apply, or None."""
        if not self._estimated_states:
            return "no estimated parameter is in a differential equation. Use the method 'multistart'."
        if self.regressors:
            return None
        needed = set().union(*self._needed_states.values()).difference(self.measured_experiments, self.conserved)
        missing = [state for state in self.states if state in needed]
        cause = f"there is none of {format_list(missing)}" if missing else "no experiment has all of them"
        return (
            f"an equation needs a time course ({MIN_TIME_COUNT} or more times) of its own species and of those that "
            f"it reads, and {cause}. Use the method 'multistart', which integrates what is not measured."
        )

    def list_unregressed_states(self) -> list[str]:
        """Return the states with estimated parameters whose equations neither regression nor conservation covers."""
        return [state for state in self._estimated_states if state not in self.regressors | self.conserved]

    @cached_property
    def experiments(self) -> list[int]:
        """The indices of the experiments with a time course of every required state."""
        return self.list_experiments(self.required_states)

    def build_series(self) -> LogSeries:
        """Return the required states' samples, with the constants that experiments set as independent variables."""
        data, parts = self.problem.measurements, []
        for state in self.required_states:
            rows, values, sd = self.state_measurements[state]
            is_usable = np.isin(data.experiment[rows], self.experiments)
            columns = data.experiment[rows], data.time[rows], np.full(len(rows), state), values, sd
            parts.append(tuple(column[is_usable] for column in columns))
        start_times = [data.time[(data.experiment == k) & self._first_period_mask].min() for k in self.experiments]
        for name, (_, levels) in self._condition_levels.items():
            parts.append((self.experiments, start_times, [name] * len(levels), levels, np.full(len(levels), np.nan)))
        independent = [name for name in [*self.required_states, *self._condition_levels] if name not in self.terms]
        experiment, time, names, values, sd = (np.concatenate(column) for column in zip(*parts, strict=True))
        return build_series(experiment, time, names, values, sd, independent)

    def build_constraints(self, series: LogSeries, state: str) -> CoefficientConstraints:
        """Return the constraints of `state`: each term has the variables that it reads, and fixed orders stay."""
        lower, upper = np.zeros((2, 2, len(series.names) + 1))
        for side, term in enumerate(self.terms[state]):
            lower[side, 0], upper[side, 0] = (ABSENT_LOG_RATE, ABSENT_LOG_RATE) if term == ZERO else (-np.inf, np.inf)
            reads, exponents = self._find_dependencies(term), self._find_exponents(term) or {}
            for column, name in enumerate(series.names, 1):
                if name in self._condition_levels and self._condition_levels[name][0] in reads:
                    lower[side, column], upper[side, column] = -10 * MAX_ORDER, 10 * MAX_ORDER
                elif name in self._expand_conserved(list_symbols(term)):
                    lower[side, column], upper[side, column] = self._get_order_bounds(exponents.get(name))
        return CoefficientConstraints(lower.ravel(), upper.ravel(), ((lower != 0) | (upper != 0)).ravel())

    @cached_property
    def is_s_system(self) -> bool:
        """Whether each inflow and outflow is one product of powers."""
        return all(self._find_exponents(term) is not None for terms in self.terms.values() for term in terms)

    def _find_exponents(self, term: Expr) -> dict[str, Expr] | None:
        """Return each state's exponent if `term` is a product of powers, else None."""
        exponents, dynamic_symbols = {}, {TIME, *map(Symbol, self.required_states)}
        if not self.conserved.keys().isdisjoint(list_symbols(term)):
            return None
        for factor in term.args if term.is_Mul else (term,):
            base, exponent = factor.args if factor.is_Pow else (factor, symengine.S.One)
            if base in dynamic_symbols - {TIME} and dynamic_symbols.isdisjoint(exponent.free_symbols):
                exponents[base.name] = exponent
            elif not dynamic_symbols.isdisjoint(factor.free_symbols):
                return None
        return exponents

    def _get_order_bounds(self, exponent: Expr | None) -> tuple[float, float]:
        if exponent is not None and self._find_dependencies(exponent).isdisjoint(self._variable_constants):
            return (evaluate_formula(exponent, self.values),) * 2
        for parameter in self.problem.parameters:
            if parameter.target and exponent == Symbol(parameter.target):
                return parameter.lower, parameter.upper
        return -MAX_ORDER, MAX_ORDER

    def _find_dependencies(self, formula: Expr) -> set[str]:
        """Return the ids that `formula` reads, directly or through the definitions of constants."""
        model, collected = self.problem.model, set()
        pending = model.list_reads([formula])
        while pending:
            id_ = pending.pop()
            if id_ not in collected and id_ in model.initial and id_ not in self.states:
                pending += model.list_reads([model.initial[id_]])
            collected.add(id_)
        return collected

    def _find_estimated_ids(self) -> set[str]:
        problem = self.problem
        sources = {id_ for p in problem.parameters for id_ in (p.id, p.target or p.id)}
        changes = (item for e in problem.experiments for period in e.periods for item in period.changes.items())
        sources |= {id_ for id_, formula in changes if sources.intersection(list_symbols(formula))}
        constants = (id_ for id_ in problem.model.initial if id_ not in self.states)
        return {id_ for id_ in constants if self._find_dependencies(Symbol(id_)) & sources}

    @cached_property
    def _first_period_mask(self) -> np.ndarray:
        """The rows of each experiment's first timed period. A later one may make the curves jump."""
        ends = [
            [*(p.start for p in e.periods if np.isfinite(p.start)), np.inf, np.inf][1] for e in self.problem.experiments
        ]
        return self.problem.measurements.time < np.array(ends)[self.problem.measurements.experiment]

    @cached_property
    def _condition_levels(self) -> dict[str, tuple[str, np.ndarray]]:
        """For each independent variable, the constant behind it and its level in each experiment.

        A constant that is not a known positive number gives one for each of its values, which is e or 1.
        """
        read = set().union(*(self._find_dependencies(term) for terms in self.terms.values() for term in terms))
        collected: dict[str, tuple[str, np.ndarray]] = {}
        for id_ in sorted(self._changed_constants & read):
            settings = [self._get_condition_formula(index, id_) for index in self.experiments]
            levels = zero_vanishing_values(np.array([evaluate_formula(formula, self.values) for formula in settings]))
            if (levels > 0).all() and all(map(self._is_fixed, settings)):
                collected |= {id_: (id_, levels)} if np.ptp(levels) else {}
            else:
                for number, formula in enumerate(list(dict.fromkeys(settings))[1:], 2):
                    levels = np.exp([float(other == formula) for other in settings])
                    collected[f"{id_} (setting {number})"] = id_, levels
        return collected

    def _is_fixed(self, setting: Expr) -> bool:
        is_foreign = setting.is_Symbol and setting.name not in self.problem.model
        return not is_foreign and self._find_dependencies(setting).isdisjoint(self.estimated)

    def _get_condition_formula(self, experiment: int, id_: str) -> Expr:
        formula = Symbol(id_)
        for period in self.problem.experiments[experiment].periods:
            formula = period.changes.get(id_, Symbol(id_) if period.resets_constants else formula)
            if np.isfinite(period.start):
                break
        return formula

    @cached_property
    def state_measurements(self) -> dict[str, tuple[np.ndarray, ...]]:
        """For each state that is measured up to a known factor: its rows, values and SDs (NaN if proportional)."""
        data, collected = self.problem.measurements, defaultdict(list)
        order = np.argsort(data.observable, kind="stable")
        edges = np.searchsorted(data.observable[order], np.arange(len(self.problem.observables) + 1))
        for k, observable in enumerate(self.problem.observables):
            formula, rows = self.problem.model.inline_rules(observable.formula), order[edges[k] : edges[k + 1]]
            states = [id_ for id_ in list_symbols(formula) if id_ in self.states]
            rows = rows[self._first_period_mask[rows] & (data.censoring[rows] == 0)]
            if len(states) != 1 or not len(rows):
                continue
            factor = formula / Symbol(states[0])
            is_fixed = self._find_dependencies(factor).isdisjoint({*self.states, *self._variable_constants})
            is_fixed &= {p.id for p in self.problem.parameters}.isdisjoint(list_symbols(factor))
            if is_fixed and TIME not in factor.free_symbols and (size := evaluate_formula(factor, self.values)) > 0:
                collected[states[0]].append((rows, data.value[rows] / size, self._compute_sds(observable, rows) / size))
        return {state: tuple(map(np.concatenate, zip(*parts, strict=True))) for state, parts in collected.items()}

    def _compute_sds(self, observable: Observable, rows: np.ndarray) -> np.ndarray:
        data = self.problem.measurements
        if observable.noise_model.is_discrete:
            return np.sqrt(np.maximum(data.value[rows], 1.0))
        if observable.transformation != "lin" or not self._find_dependencies(observable.noise).isdisjoint(self.states):
            return np.full(len(rows), np.nan)
        symbols = [Symbol(id_) for id_ in observable.placeholders]
        sds = {
            row: evaluate_formula(
                substitute_symbols(observable.noise, dict(zip(symbols, map(_to_formula, row), strict=True))),
                self.values,
            )
            for row in set(data.overrides[rows])
        }
        return np.array([sds[row] for row in data.overrides[rows]])


def _to_formula(override: float | Expr) -> Expr:
    return symengine.RealDouble(override) if isinstance(override, float) else override
