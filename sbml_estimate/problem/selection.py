"""Apply a `ParameterSpec` to a problem's parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model import names
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.model import Expr, list_symbols, substitute_symbols
from sbml_estimate.problem.constant_kinds import Kind, classify_constants
from sbml_estimate.problem.defaults import (
    ASSUMED_BOUNDS,
    apply_bounds,
    assume_bounds,
    compute_midpoint,
    describe_assumed,
    infer_sign_bounds,
)
from sbml_estimate.problem.named_values import compute_model_start, resolve_target
from sbml_estimate.problem.parameter import Parameter, Role
from sbml_estimate.problem.parameter_spec import BoundsSpec, ParameterSpec, match_pattern
from sbml_estimate.problem.per_experiment import (
    find_dependent_experiments,
    is_pattern,
    list_referenced_ids,
    resolve_groups,
    set_initial_value,
    split_parameter,
)
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.relation_parser import add_relations, declare_new_names, split_formula_priors
from sbml_estimate.problem.ties import apply_ties
from sbml_estimate.problem.trajectory.windows import fix_time_windows, uses_trajectory_functions
from sbml_estimate.text_formatting import format_list

T = TypeVar("T")
_VALUE = Symbol("value()")


def select_parameters(
    problem: Problem,
    spec: ParameterSpec,
    always_estimated: Collection[str] = (),
    unset_ids: Collection[str] = (),
    keeps_signs: bool = False,
) -> Problem:
    """Return `problem` with the parameters in `spec` estimated and all others fixed at their start values.

    Args:
        always_estimated: Ids of parameters that stay estimated unless they are fixed, and that `*` does not match.
        unset_ids: Ids in `problem.fixed` whose value is only a placeholder, so that fixing one needs a value.
        keeps_signs: The problem's log-scale parameters have a stated sign, which no prior overrides.
    """
    problem = declare_new_names(problem, spec)
    if spec.ties:
        problem, unset_ids = apply_ties(problem, spec, unset_ids)
    spec, formula_priors = split_formula_priors(problem, spec)
    resolver = _ParameterResolver(problem, always_estimated)
    bounds = {id_: BoundsSpec() for id_ in resolver.original_ids if spec.estimate is None}
    bounds |= dict(resolver.expand_keys(spec.estimate or {}, "estimate"))
    named = {id_ for key in spec.estimate or () if not is_pattern(key) for id_ in resolver.resolve_ids(key, "estimate")}
    bounds |= {id_: BoundsSpec() for id_ in resolver.original_ids if id_ in always_estimated and id_ not in bounds}
    fixed_values = dict(resolver.expand_keys(spec.fix, "fix"))
    if conflicts := named & {
        id_ for key in spec.fix if not is_pattern(key) for id_ in resolver.resolve_ids(key, "fix")
    }:
        raise InputError(
            f"{min(conflicts)} is to be both estimated and fixed. Choose one; a start value goes in `start`."
        )
    fixed_values = {id_: value for id_, value in fixed_values.items() if id_ not in named}
    problem, replaced = resolver.apply_copies()
    bounds = {
        id_: bounds_spec for id_, bounds_spec in bounds.items() if id_ not in fixed_values and id_ not in replaced
    }
    starts, priors = (
        resolver.resolve_estimated(spec.start, bounds, "start"),
        resolver.resolve_estimated(spec.priors, bounds, "prior"),
    )
    selected, truncated_ids = [], list[str]()
    for id_, bounds_spec in bounds.items():
        parameter = resolver.parameters[id_]
        if id_ in starts or id_ in unset_ids:
            parameter = resolver.replace_start(parameter, starts.get(id_, compute_midpoint(bounds_spec)))
        if id_ in priors:
            # The default range of a table's noise level is not widened by a fit, but must not truncate a prior.
            is_default = id_.partition("@")[0] in always_estimated
            parameter = replace(parameter, prior=priors[id_], assumed=(True, True) if is_default else parameter.assumed)
            if bounds_spec == BoundsSpec() and all(parameter.assumed) and resolver.is_signed_quantity(id_):
                bounds_spec = infer_sign_bounds(parameter)
                truncated_ids += [] if bounds_spec == BoundsSpec() else [id_]
        keeps_sign = parameter.role == "noise" or (keeps_signs and id_.partition("@")[0] in resolver.original_ids)
        selected.append(apply_bounds(parameter, bounds_spec, keeps_sign))
    for id_ in sorted(unset_ids):
        if id_ not in bounds and id_ not in replaced and fixed_values.get(id_) is None:
            raise InputError(
                f"{id_} is in a formula, but has no value in some experiments. Estimate it, or fix it at one."
            )
    if not selected:
        raise InputError(
            "Nothing is left to estimate. By default, only the non-zero constants of the rate laws that the data do "
            "not set are estimated. Name some parameters (--estimate NAME=LOW:HIGH)."
        )
    problem = _build_selected_problem(problem, resolver, selected, fixed_values)
    if truncated_ids:
        note = (
            f"A rate constant or a concentration keeps its sign, so the prior ends at zero for "
            f"{format_list(truncated_ids)}. To allow both signs, give the bounds (-inf, inf) or the scale 'lin'."
        )
        problem = replace(problem, notes=(*problem.notes, note))
    problem = add_relations(problem, spec.constraints, formula_priors)
    return fix_time_windows(problem) if uses_trajectory_functions(problem) else problem


def _build_selected_problem(
    problem: Problem, resolver: _ParameterResolver, selected: list[Parameter], fixed_values: dict[str, float | None]
) -> Problem:
    """Return `problem` with `selected` estimated under the user's names, and all other parameters fixed."""
    used, estimated = list_referenced_ids(problem), {parameter.id for parameter in selected}
    estimated_targets = estimated | {parameter.target for parameter in selected}
    fixed = {id_: value for id_, value in problem.fixed.items() if id_ not in estimated_targets}
    for id_, parameter in resolver.parameters.items():
        value = fixed_values.get(id_)
        if id_ in estimated or (value is None and id_ not in resolver.original_ids and id_ not in used):
            continue
        value = parameter.value if value is None else value
        if parameter.target is not None and evaluate_formula(problem.model.initial[parameter.target], {}) != value:
            fixed[parameter.target] = value
        if id_ in used or id_ in fixed:
            fixed[id_] = value
    parameters = tuple(p if p.id in used else replace(p, id=resolver.user_names.get(p.id, p.id)) for p in selected)
    notes = (*(note for note in problem.notes if not note.startswith(ASSUMED_BOUNDS)), *describe_assumed(parameters))
    return replace(problem, parameters=parameters, fixed=fixed, notes=notes)


class _ParameterResolver:
    """Resolves names to the problem's parameters, and adds the other parameters that a spec names.

    Attributes:
        original_ids: The ids of the problem's parameters.
        user_names: The user's name for each parameter that targets a model id.
    """

    def __init__(self, problem: Problem, always_estimated: Collection[str]) -> None:
        self._problem, self._model = problem, problem.model
        self.parameters = {parameter.id: parameter for parameter in problem.parameters}
        self.original_ids = dict.fromkeys(self.parameters)
        self.user_names: dict[str, str] = {}
        self._always_estimated = always_estimated
        self._by_target = {p.target: p.id for p in problem.parameters if p.target is not None}
        self._conversions: dict[str, Expr] = {}
        self._copies: dict[str, dict[int, str]] = defaultdict(dict)
        self._dependent_experiments: dict[str, list[int]] = {}

    def expand_keys(self, entries: Mapping[str, T], context: str) -> Iterator[tuple[str, T]]:
        """Yield (id, entry) for each id that `entries` matches. Patterns come first, so names override them."""
        for key in sorted(entries, key=lambda key: (key != "*", not is_pattern(key), "*" not in key)):
            yield from ((id_, entries[key]) for id_ in self.resolve_ids(key, context))

    def resolve_estimated(self, entries: Mapping[str, T], estimated: Collection[str], context: str) -> dict[str, T]:
        """Return `entries` by id, which must be in `estimated`. Per-experiment copies inherit entries."""
        matches: dict[str, T] = {}
        for key in sorted(entries, key=lambda key: (key != "*", "*" not in key, "@" in key, not is_pattern(key))):
            ids = [
                copy for id_ in self.resolve_ids(key, context) for copy in (id_, *self._copies.get(id_, {}).values())
            ]
            if not any(id_ in estimated for id_ in ids):
                raise InputError(f"{context} {key}: it is not estimated. Add it to `estimate`, or fix it at a value.")
            matches |= dict.fromkeys(ids, entries[key])
        return matches

    def resolve_ids(self, key: str, context: str) -> list[str]:
        """Return the ids that `key` matches: a name or a pattern, optionally followed by `@` and experiments."""
        if (
            key in self.parameters
            or not {"@", "*"} & set(key)
            or names.find_name(self._model, key, context) is not None
        ):
            return [self._resolve_name(key, context)]
        name, separator, experiments = key.partition("@")
        if separator and name:
            return [
                copy
                for id_ in self.resolve_ids(name.strip(), context)
                for copy in self._create_copies(id_, experiments, context)
            ]
        matches = [
            id_ for id_ in match_pattern(key, self.original_ids) if key != "*" or id_ not in self._always_estimated
        ]
        if not matches and key != "*":
            raise InputError(
                f"{context}: {key!r} matches none of {format_list(self.original_ids)}. Give the names in full."
            )
        return matches

    def replace_start(self, parameter: Parameter, value: float) -> Parameter:
        """Return `parameter` with the start `value`, and with assumed bounds recomputed around it."""
        if not all(parameter.assumed) or (value == 0 and parameter.scale == "lin"):
            return replace(parameter, value=value)
        target = self.parameters[parameter.id.partition("@")[0]].target if "@" in parameter.id else parameter.target
        new = assume_bounds(parameter.id, value, self._kinds.get(target or ""))
        return replace(parameter, value=value, lower=new.lower, upper=new.upper, scale=new.scale)

    def is_signed_quantity(self, id_: str) -> bool:
        """Return whether the sign of `id_` is part of the model: a rate constant, a size, a dose or a concentration."""
        original = self.parameters.get(id_.partition("@")[0], self.parameters[id_])
        target = original.target or next((key for key, name in self._by_target.items() if name == original.id), "")
        amounts = (Symbol(target) in self._model.initial.get(s, _VALUE).free_symbols for s in self._model.species)
        kind = self._kinds.get(target)
        return (
            kind in ("coefficient", "exponent", "volume", "dose")
            or target in self._model.species
            or (kind in (None, "initial value") and any(amounts))
        )

    def apply_copies(self) -> tuple[Problem, set[str]]:
        """Return the problem with the per-experiment copies, and the ids that they replace in all experiments."""
        problem, replaced = self._problem, set()
        for id_, copies in self._copies.items():
            problem = split_parameter(problem, self.parameters[id_], copies)
            if len(copies) == len(self._dependent_experiments[id_]):
                replaced.add(id_)
        return problem, replaced

    def _resolve_name(self, name: str, context: str) -> str:
        if name in self.parameters:
            return name
        if name in self._problem.fixed and name not in self._model:
            noise = {id_ for o in self._problem.observables for id_ in list_symbols(o.noise)}
            mean = {id_ for o in self._problem.observables for id_ in list_symbols(o.formula)}
            parameter = assume_bounds(name, self._problem.fixed[name])
            role: Role = "observation" if name in mean else "noise" if name in noise else "model"
            self.parameters[name] = replace(parameter, role=role)
            return name
        target, formula = resolve_target(self._problem, name, _VALUE, context)
        if target not in self._by_target:
            self._add_parameter(name, target, formula, context)
        id_ = self._by_target[target]
        if formula != self._conversions.get(id_, _VALUE):
            raise InputError(f"{context}: {name} and {id_} are one quantity in different units. Use {id_}.")
        if context == "estimate" and formula == _VALUE:
            self.user_names[id_] = name
        return id_

    def _add_parameter(self, name: str, target: str, formula: Expr, context: str) -> None:
        """Add a parameter for the state or constant `target`, which `formula` computes from the named value."""
        experiments = self._problem.experiments
        changed = tuple(
            set_initial_value(self._model, e, target, substitute_symbols(formula, {_VALUE: Symbol(name)}))
            for e in experiments
        )
        if changed == experiments:
            raise InputError(f"{context}: every experiment sets {name} itself. Empty its cells where it is unknown.")
        value = self._initial_values[target] / evaluate_formula(formula, {**self._initial_values, _VALUE.name: 1.0})
        parameter = assume_bounds(name, value, self._kinds.get(target))
        self._by_target[target], self._conversions[name] = name, formula
        if formula == _VALUE:
            parameter = replace(parameter, target=target)
        else:
            self._problem = replace(self._problem, experiments=changed)
        self.parameters[name] = parameter

    def _create_copies(self, id_: str, labels: str, context: str) -> list[str]:
        """Return the ids of the copies of `id_`: one for each group of experiments that `labels` selects."""
        if id_ not in self._dependent_experiments:
            self._dependent_experiments[id_] = find_dependent_experiments(self._problem, self.parameters[id_])
        labels = labels.strip()
        groups = resolve_groups(self._problem, self._dependent_experiments[id_], labels, f"{context} {id_}@{labels}")
        ids = [f"{id_}@{suffix}" for suffix in groups]
        for copy, indices in zip(ids, groups.values(), strict=True):
            self.parameters.setdefault(copy, replace(self.parameters[id_], id=copy, target=None))
            for index in indices:
                if (other := self._copies[id_].setdefault(index, copy)) != copy:
                    name = self._problem.experiments[index].id
                    raise InputError(
                        f"{context}: {other} and {copy} both give {id_} in experiment {name!r}. Remove one."
                    )
        return ids

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        return classify_constants(self._model)

    @cached_property
    def _initial_values(self) -> dict[str, float]:
        return compute_model_start(self._problem, {})
