"""Tied parameters: replace a parameter by a formula of others, in the experiments' changes and the observables."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.formula import evaluate_formula, parse_formula
from sbml_estimate.model.initial_values import to_initial_value
from sbml_estimate.model.model import TIME, Expr, OdeModel, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.problem.group_copies import GroupCopies
from sbml_estimate.problem.named_values import compute_model_start, resolve_target
from sbml_estimate.problem.parameter_spec import BoundsSpec, ParameterSpec
from sbml_estimate.problem.per_experiment import is_pattern, resolve_groups
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.relations import Tie


def apply_ties(problem: Problem, spec: ParameterSpec, unset_ids: Collection[str]) -> tuple[Problem, set[str]]:
    """Return `problem` with the ties of `spec`, and `unset_ids` updated for the new and the tied ids.

    A new name is added to `problem.fixed`. If one tie implies its value, it gets that value and is not unset.
    """
    parser = _TieParser(problem, spec)
    ties = [parser.parse_tie(name, text) for name, text in spec.ties.items()]
    values = {**_collect_values(problem, {}), **spec.start}
    definitions: dict[str, Expr] = {}
    for tie in (tie for tie in ties if not tie.experiments):
        ids = {tie.target or tie.name} | {p.id for p in problem.parameters if tie.target and p.target == tie.target}
        others = {key: value for key, value in (spec.estimate or {}).items() if "*" not in key} | dict(spec.fix)
        if conflicts := [key for key in (*others, *spec.start) if parser.find_id(key) in ids] or ids & {*definitions}:
            raise InputError(
                f"fix {tie.name} = {tie.text}: {min(conflicts)} is also estimated, fixed or given a start value. "
                "Remove one of the two."
            )
        definitions |= dict.fromkeys(ids, tie.formula)
    expanded: dict[Expr, Expr] = {}
    for id_ in sort_definitions(definitions, sorted(definitions)):
        expanded[Symbol(id_)] = substitute_symbols(definitions[id_], expanded)
    ties = [replace(tie, formula=substitute_symbols(tie.formula, expanded)) for tie in ties]
    implied = {id_: _infer_value(id_, ties, values, (spec.estimate or {}).get(id_)) for id_ in parser.new_ids}
    problem = _substitute_parameters(problem, expanded)
    fixed = {id_: value for id_, value in problem.fixed.items() if id_ not in definitions}
    problem = replace(
        problem,
        experiments=tuple(add_tied_changes(problem.model, experiment, ties) for experiment in problem.experiments),
        parameters=tuple(parameter for parameter in problem.parameters if parameter.id not in definitions),
        fixed=fixed | {id_: value or 1.0 for id_, value in implied.items()},
        ties=tuple(ties),
    )
    return problem, {*unset_ids, *(id_ for id_, value in implied.items() if value is None)} - {*definitions}


def compute_tied_values(problem: Problem, estimates: Mapping[str, float]) -> list[tuple[Tie, float]]:
    """Return each tie with its value outside any experiment.

    If that needs a value that experiments give, the tie is returned once per group of them, as `k@a,b`.
    """
    values = _collect_values(problem, estimates) if problem.ties else {}
    for id_ in {p.id.partition("@")[0] for p in problem.parameters if "@" in p.id} - {*estimates}:
        values.pop(id_, None)
    tied_values, copies = [], GroupCopies(problem)
    for tie in problem.ties:
        value, groups = evaluate_formula(tie.formula, values), defaultdict[Expr, list[str]](list)
        for experiment in problem.experiments if math.isnan(value) else ():
            changes = experiment.periods[0].changes
            if tie.target is None:
                copy_ids = copies.find_copies(experiment.id, [tie.formula]) or {}
                settings = {**changes, **{name: Symbol(id_) for name, id_ in copy_ids.items()}}
                groups[tie.formula.xreplace({Symbol(id_): f for id_, f in settings.items()})].append(experiment.id)
            elif tie.target in changes and experiment.id in (tie.experiments or [experiment.id]):
                groups[changes[tie.target]].append(experiment.id)
        for formula, ids in groups.items():
            name = tie.name if len(groups) == 1 and tie.experiments else f"{tie.name.partition('@')[0]}@{','.join(ids)}"
            tied_values.append((replace(tie, name=name, experiments=tuple(ids)), evaluate_formula(formula, values)))
        tied_values += [] if groups else [(tie, value)]
    return tied_values


def add_tied_changes(model: OdeModel, experiment: Experiment, ties: Collection[Tie]) -> Experiment:
    """Return `experiment` with each tied id assigned wherever it is initialized or its formula's inputs change."""
    periods, settings, overridden = [], dict[Expr, Expr](), set[str]()
    for index, period in enumerate(experiment.periods):
        if is_initial := index == 0 or period.resets_constants:
            settings, overridden = {}, set()
        settings |= {Symbol(id_): value for id_, value in period.changes.items() if id_ not in model.rates}
        overridden |= period.changes.keys()
        changes = {}
        for tie in sorted(ties, key=lambda tie: bool(tie.experiments)):
            if (
                tie.target is None
                or tie.target in overridden
                or experiment.id not in (tie.experiments or [experiment.id])
            ):
                continue
            reads = list_symbols(tie.formula)
            is_constant = model.rates.keys().isdisjoint([tie.target, *reads])
            if index == 0 or (is_constant and (is_initial or not period.changes.keys().isdisjoint(reads))):
                changes[tie.target] = substitute_symbols(tie.formula, settings)
        periods.append(replace(period, changes={**period.changes, **changes}))
    return replace(experiment, periods=tuple(periods))


def _collect_values(problem: Problem, estimates: Mapping[str, float]) -> dict[str, float]:
    parameters = {p.id: estimates.get(p.id, p.value) for p in problem.parameters}
    return {**problem.fixed, **compute_model_start(problem, estimates), **parameters}


def _infer_value(id_: str, ties: list[Tie], values: Mapping[str, float], bounds: BoundsSpec | None) -> float | None:
    """Return the value of a new factor or divisor at which a tied id keeps its value, if that is within `bounds`."""
    lower, upper = (bounds.lower, bounds.upper) if bounds else (None, None)
    for tie in ties:
        current, at_one = values.get(tie.target or tie.name, 0.0), evaluate_formula(tie.formula, {**values, id_: 1.0})
        for value in (current / at_one, at_one / current) if current and at_one else ():
            is_inside = (lower is None or lower <= value) and (upper is None or value <= upper)
            reproduced = evaluate_formula(tie.formula, {**values, id_: value})
            if id_ in list_symbols(tie.formula) and is_inside and math.isclose(reproduced, current):
                return value
    return None


def _substitute_parameters(problem: Problem, formulas: Mapping[Expr, Expr]) -> Problem:
    """Return `problem` with `formulas` in place of the parameters that its other formulas read."""
    model, parameter_ids = problem.model, {parameter.id for parameter in problem.parameters} | {*problem.fixed}
    formulas = {symbol: formula for symbol, formula in formulas.items() if symbol.name in parameter_ids}
    initial_values = {Symbol(id_): to_initial_value(Symbol(id_)) for id_ in model.states}
    observed = {key: substitute_symbols(f, initial_values) for key, f in formulas.items() if key.name not in model}

    def substitute_changes(experiment: Experiment) -> Experiment:
        periods = (
            replace(period, changes={id_: substitute_symbols(f, formulas) for id_, f in period.changes.items()})
            for period in experiment.periods
        )
        actions = (action.map_formulas(lambda f: substitute_symbols(f, observed)) for action in experiment.actions)
        return replace(experiment, periods=tuple(periods), actions=tuple(actions))

    rows = (
        tuple(value if isinstance(value, float) else substitute_symbols(value, formulas) for value in row)
        for row in problem.measurements.overrides
    )
    return replace(
        problem,
        experiments=tuple(map(substitute_changes, problem.experiments)),
        observables=tuple(
            replace(o, formula=substitute_symbols(o.formula, observed), noise=substitute_symbols(o.noise, observed))
            for o in problem.observables
        ),
        constraints=tuple(
            replace(c, smaller=substitute_symbols(c.smaller, formulas), larger=substitute_symbols(c.larger, formulas))
            if not c.times
            else c
            for c in problem.constraints
        ),
        measurements=replace(problem.measurements, overrides=np.fromiter(rows, object, len(problem.measurements))),
    )


class _TieParser:
    """Resolves the names in ties. `new_ids` collects those that the spec declares and the problem lacks."""

    def __init__(self, problem: Problem, spec: ParameterSpec) -> None:
        self._problem, self._model, self._spec = problem, problem.model, spec
        self._targets = {id_: None for id_ in problem.fixed if id_ not in problem.model} | {
            parameter.id: parameter.target for parameter in problem.parameters
        }
        self.new_ids: dict[str, None] = {}

    def find_id(self, name: str) -> str | None:
        """Return the id of the parameter, state or constant that `name` sets, or None."""
        try:
            return name if name in self._targets else resolve_target(self._problem, name, Symbol(name), "")[0]
        except InputError:
            return None

    def parse_tie(self, key: str, text: str) -> Tie:
        context = f"fix {key}"
        formula = parse_formula(text, lambda name: self._resolve_name(name, f"{context} = {text}"), context)
        if TIME in formula.free_symbols:
            raise InputError(f"{context} = {text}: a tie cannot depend on time. Use a formula of constants.")
        name, _, labels = (key, "", "") if key in self._targets else key.partition("@")
        if name in self._targets:
            target = self._targets[name]
        elif is_pattern(key):
            raise InputError(f"{context} = {text}: a tie needs a name, not a pattern. Tie each parameter separately.")
        else:
            target, formula = resolve_target(self._problem, name, formula, context)
        if labels and target is None:
            raise InputError(f"{context} = {text}: only a quantity of the model can be tied in some experiments.")
        available = self._problem.experiments
        groups = resolve_groups(self._problem, range(len(available)), labels.strip(), context) if labels else {}
        experiments = tuple(available[index].id for group in groups.values() for index in group)
        if target and all(target in e.periods[0].changes for e in self._problem.experiments):
            raise InputError(f"{context} = {text}: every experiment sets {name} itself. Remove the tie or that column.")
        return Tie(key, text, formula, target, experiments)

    def _resolve_name(self, name: str, context: str) -> Expr:
        model = self._model
        if name in self._targets and name not in model:
            return Symbol(name)
        if (match := names.find_name(model, name, context)) is not None:
            if not model.rates.keys().isdisjoint(model.list_reads([match])):
                raise InputError(f"{context}: {name} changes over time. For its initial value, write {name}_0.")
            return model.inline_rules(match)
        if names.find_initial_value(model, name, context) is not None:
            return model.inline_rules(names.resolve_name(model, name[:-2], context))
        if "@" in name and name in (self._spec.estimate or ()):
            return Symbol(name)
        if name in self._spec.names() and name not in self._spec.ties:
            self.new_ids[name] = None
            return Symbol(name)
        hint = f"{names.suggest_names(model, name)} If it is new, estimate or fix it; `*` keeps the default estimates."
        raise InputError(f"{context}: '{name}' is not in the model. {hint}")
