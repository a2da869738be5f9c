"""Parse the user's constraints and priors on formulas."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model import names
from sbml_estimate.model.formula import evaluate_formula, parse_formula
from sbml_estimate.model.model import TIME, Expr, list_symbols
from sbml_estimate.model.operators import ZERO, apply_operator, make_number
from sbml_estimate.model.trajectory_functions import depends_on_time, has_trajectory_function, validate_trajectory_calls
from sbml_estimate.problem.group_copies import GroupCopies
from sbml_estimate.problem.parameter_spec import ParameterSpec, match_pattern
from sbml_estimate.problem.prediction_grid import get_start_time
from sbml_estimate.problem.priors import Prior
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.relations import Constraint, FormulaPrior

_QUOTED = r""""[^"]*"|'[^']*'|`[^`]*`"""
_DELIMITER = re.compile(rf"{_QUOTED}|[()\[\]]|[<>=!]=|[<>=≤≥]|&&|\|\||\b(?:and|or)\b")
_IS_ASCENDING = {"<": True, "<=": True, "≤": True, ">": False, ">=": False, "≥": False}


def declare_new_names(problem: Problem, spec: ParameterSpec) -> Problem:
    """Return `problem` with a fixed value for each new name that `spec` fixes or ties and that a relation reads."""
    words = set(re.findall(r"\w+", " ".join([*spec.constraints, *spec.priors])))
    existing = {*problem.fixed, *(parameter.id for parameter in problem.parameters)}
    values = {**spec.fix, **dict.fromkeys(spec.ties, 1.0)}
    new_values = {
        name: value
        for name, value in values.items()
        if value is not None and name in words - existing
        if not _is_model_name(problem, name)
    }
    return replace(problem, fixed={**problem.fixed, **new_values}) if new_values else problem


def split_formula_priors(problem: Problem, spec: ParameterSpec) -> tuple[ParameterSpec, dict[str, Prior]]:
    """Return `spec` with only the priors of parameters, and the priors of formulas, tied ids and rules."""
    model, ids = problem.model, [parameter.id for parameter in problem.parameters]

    def is_formula(key: str) -> bool:
        if key in ids or key in spec.ties:
            return key not in ids
        if (match := names.find_name(model, key, "prior")) is not None:
            return str(match) in model.rules and str(match) not in model.species and _is_constant(problem, match)
        if "@" in key:  # An experiment's name may contain operators.
            return key.count("@") > 1 or bool(re.search(r"[+/^]| [-*] ", key.partition("@")[0]))
        is_pattern = key.strip("*") != key or match_pattern(key, [*ids, *spec.names()])
        return not is_pattern and bool(re.search(r"[-+*/^]|\w\(", key)) and not key.startswith("amount(")

    formula_priors = {key: prior for key, prior in spec.priors.items() if is_formula(key)}
    return replace(spec, priors={k: p for k, p in spec.priors.items() if k not in formula_priors}), formula_priors


def add_relations(problem: Problem, constraints: Sequence[str], priors: Mapping[str, Prior]) -> Problem:
    """Return `problem`, whose parameters are final, with `constraints` and with `priors` on formulas."""
    if not (constraints or priors):
        return problem
    parser = _RelationParser(problem)
    added = [constraint for text in dict.fromkeys(constraints) for constraint in parser.parse_constraints(text)]
    formula_priors = [parser.parse_prior(text, prior) for text, prior in priors.items()]
    for entry in (entry for entry in formula_priors if entry.prior.is_uniform):
        low, high = entry.prior.support
        added += parser.build_constraints(f"{low:g} <= {entry.text}", make_number(low), entry.formula)
        added += parser.build_constraints(f"{entry.text} <= {high:g}", entry.formula, make_number(high))
    copies = GroupCopies(problem)
    for text, *formulas in [(c.text, c.smaller, c.larger) for c in added] + [
        (p.text, p.formula) for p in formula_priors
    ]:
        if all(copies.find_copies(experiment.id, formulas) is None for experiment in problem.experiments):
            raise InputError(f"'{text}': no one experiment has all of its parameters. Name their copies, as in k@a.")
    return replace(
        problem, constraints=(*problem.constraints, *added), formula_priors=(*problem.formula_priors, *formula_priors)
    )


def _is_model_name(problem: Problem, name: str) -> bool:
    return not (
        names.find_name(problem.model, name, name) is names.find_initial_value(problem.model, name, name) is None
    )


def _is_constant(problem: Problem, formula: Expr) -> bool:
    model = problem.model
    inlined = model.inline_rules(formula)
    if has_trajectory_function(formula):
        return False
    varying_ids = {*model.rates, *model.inputs}
    for experiment in problem.experiments:
        varying_ids.update(experiment.inputs, (action.target for action in experiment.actions))
    return TIME not in inlined.free_symbols and varying_ids.isdisjoint(list_symbols(inlined))


def _split_comparisons(text: str, context: str) -> tuple[list[str], list[str]]:
    """Return the operands of a chain of comparisons, and the operators between them."""
    operands, operators, depth, start = [], [], 0, 0
    for match in _DELIMITER.finditer(text):
        token = match[0]
        depth += (token in "([") - (token in ")]")
        if depth or token in "()[]" or token[0] in "\"'`":
            continue
        if token in ("=", "=="):
            raise InputError(f"{context}: it is an equation. Solve it for one parameter, and tie that with `fix`.")
        if token not in _IS_ASCENDING:
            raise InputError(f"{context}: '{token}' is not supported. Give each inequality as its own constraint.")
        operands.append(text[start : match.start()].strip())
        operators.append(token)
        start = match.end()
    operands.append(text[start:].strip())
    if not operators or not all(operands):
        raise InputError(f"{context}: it is not an inequality. Write it like 'k1 > 2 * k2' or '2 <= R0 <= 5'.")
    return operands, operators


class _RelationParser:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._model = problem, problem.model
        ids = (*problem.fixed, *(parameter.id for parameter in problem.parameters))
        self._formulas = {
            o.id: o.formula
            for o in problem.observables
            if {*o.placeholders}.isdisjoint(list_symbols(o.formula)) and names.find_name(self._model, o.id, "") is None
        }
        grouped = (id_.partition("@")[0] for id_ in ids if "@" in id_)
        ids += tuple(name for name in grouped if not _is_model_name(problem, name))
        self._formulas |= {id_: Symbol(id_) for id_ in ids if id_ not in problem.model}
        self._formulas |= {tie.name: tie.formula for tie in problem.ties if tie.target is None}
        copies = sorted((id_ for id_ in self._formulas if "@" in id_), key=len, reverse=True)
        self._copy_pattern = re.compile("|".join([_QUOTED, *(rf"(?<!\w){re.escape(id_)}(?!\w)" for id_ in copies)]))

    def parse_constraints(self, text: str) -> Iterator[Constraint]:
        context = f"Constraint '{text:.200}'"
        operands, operators = _split_comparisons(text, context)
        formulas = [self._parse_formula(operand, context) for operand in operands]
        for index, operator in enumerate(operators):
            sides = formulas[index : index + 2]
            smaller, larger = sides if _IS_ASCENDING[operator] else sides[::-1]
            difference = smaller - larger
            if not difference.free_symbols and not evaluate_formula(difference, {}) <= 0:
                raise InputError(f"{context}: it is false at any parameter values. Correct it.")
            if difference.free_symbols:
                yield from self.build_constraints(
                    f"{operands[index]} {operator} {operands[index + 1]}", smaller, larger
                )

    def build_constraints(self, text: str, smaller: Expr, larger: Expr) -> Iterator[Constraint]:
        """Yield the constraints that make `smaller <= larger` hold throughout every experiment."""
        problem, difference = self._problem, smaller - larger
        data = problem.measurements
        starts = {
            e.id: (get_start_time(e), *(period.start for period in e.periods if np.isfinite(period.start)))
            for e in problem.experiments
        }
        if _is_constant(problem, difference):
            yield Constraint(text, smaller, larger, starts)
            return
        times = {
            id_: tuple(np.unique([*values, *data.time[data.experiment == index]]).tolist())
            for index, (id_, values) in enumerate(starts.items())
        }
        if extremes := self._build_extremes(smaller, larger):
            timed = {id_: starts[id_][:1] for id_ in times}
            yield Constraint(text, *extremes, timed, is_simulated=True)
            times = {id_: (np.inf,) for id_, values in times.items() if values[-1] == np.inf}
        if times:
            yield Constraint(text, smaller, larger, times, is_simulated=True)

    def _build_extremes(self, smaller: Expr, larger: Expr) -> tuple[Expr, Expr] | None:
        """Return the sides of an equivalent constraint on extrema over time, or None if it needs or allows none."""
        model = self._model
        if not depends_on_time(model, smaller - larger) or not np.isfinite(self._problem.measurements.time).any():
            return None
        if not depends_on_time(model, larger):
            smaller = apply_operator("max_over_time", [smaller])
        elif not depends_on_time(model, smaller):
            larger = apply_operator("min_over_time", [larger])
        else:
            smaller, larger = apply_operator("max_over_time", [smaller - larger]), ZERO
        try:
            validate_trajectory_calls(model, smaller - larger, "")
        except InputError:
            return None
        return smaller, larger

    def parse_prior(self, text: str, prior: Prior) -> FormulaPrior:
        context = f"The prior of {text:.200}"
        formula = self._parse_formula(text, context)
        if not formula.free_symbols or not _is_constant(self._problem, formula):
            raise InputError(
                f"{context}: it must be a formula of constants and initial values, such as 'k1 / k2' or 'A_0 + B_0'. "
                "Give what is known about a simulated quantity as a measurement or a constraint."
            )
        return FormulaPrior(text, formula, prior)

    def _parse_formula(self, text: str, context: str) -> Expr:
        def resolve_name(name: str) -> Expr:
            if name in self._formulas:
                return self._formulas[name]
            initial_value = names.find_initial_value(self._model, name, context)
            return names.resolve_name(self._model, name, context) if initial_value is None else initial_value

        quoted = self._copy_pattern.sub(lambda match: match[0] if match[0][0] in "\"'`" else f"`{match[0]}`", text)
        formula = parse_formula(quoted, resolve_name, context, allow_trajectory=True)
        validate_trajectory_calls(self._model, formula, context)
        return formula
