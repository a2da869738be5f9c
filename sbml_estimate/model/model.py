"""The symbolic ODE model that every input format becomes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.stored_keys import stored_as

Expr: TypeAlias = symengine.Basic
"""A formula. Its symbols are named by the ids of a model's quantities, which may be any text."""

TIME = symengine.Symbol("time()")
"""Model time. No format allows this name as an id, so a parameter called `time` stays a parameter."""


def list_symbols(formula: Expr) -> list[str]:
    """Return the sorted ids in `formula`, excluding time."""
    return list(_find_symbols(formula))


@lru_cache(maxsize=2**15)
def _find_symbols(formula: Expr) -> tuple[str, ...]:
    return tuple(sorted(symbol.name for symbol in formula.free_symbols if symbol != TIME))


@dataclass(frozen=True)
class Species:
    """How to read a species' symbol: as an amount, or as a concentration in its compartment."""

    compartment: str | None = field(default=None, metadata=stored_as("compartment"))
    is_amount: bool = field(default=False, metadata=stored_as("is_amount"))


@dataclass(frozen=True)
class Event:
    """Simultaneous assignments to states, made when `trigger` turns true. The fields mean what they do in SBML."""

    id: str = field(metadata=stored_as("id"))
    trigger: Expr = field(metadata=stored_as("trigger"))
    assignments: Mapping[str, Expr] = field(metadata=stored_as("assignments"))
    initial_value: bool = field(default=True, metadata=stored_as("initial_value"))
    persistent: bool = field(default=True, metadata=stored_as("persistent"))
    use_values_from_trigger_time: bool = field(default=True, metadata=stored_as("use_values_from_trigger_time"))
    delay: Expr | None = field(default=None, metadata=stored_as("delay"))
    priority: Expr | None = field(default=None, metadata=stored_as("priority"))


@dataclass(frozen=True, eq=False)
class OdeModel:
    """An ODE system, with what is needed to name its parts and to write it as SBML.

    Each id is exactly one of: a state (in `rates` and `initial`), a constant (in `initial` alone), a rule's target
    (in `rules`), or an input. A local parameter has the id `reaction.parameter`. A species whose symbol is a
    concentration in a changing volume has the state `amount(A)`, and `A` is a rule.

    Attributes:
        initial: The initial value of each state and constant: a number, or a formula over any ids at the start.
        rates: The time derivative of each state. It is zero for one that only events change.
        rules: Formulas that hold at all times, in any order. Each reaction's rate is one, under the reaction's id.
        events: Their triggers are SymEngine booleans, and they assign to states only.
        inputs: Ids of prescribed functions of time, which each experiment supplies.
        species: Every species, whichever of the four kinds its id is.
        compartments: The ids that are compartment sizes.
        reactions: For each reaction, the net stoichiometry of the species that it changes. `rates` already holds
            their sum, so the engines never read this.
        aliases: The ids that each display name may mean.
        sbml: The document that the model was read from, if any, so that fitted values can be written into it.
        initial_time: The time at which a simulation, or a table's experiment, starts. Only a COPASI file sets it.
    """

    id: str = field(metadata=stored_as("id"))
    initial: Mapping[str, Expr] = field(metadata=stored_as("initial"))
    rates: Mapping[str, Expr] = field(metadata=stored_as("rates"))
    rules: Mapping[str, Expr] = field(default_factory=dict, metadata=stored_as("rules"))
    events: tuple[Event, ...] = field(default=(), metadata=stored_as("events"))
    inputs: tuple[str, ...] = field(default=(), metadata=stored_as("inputs"))
    species: Mapping[str, Species] = field(default_factory=dict, metadata=stored_as("species"))
    compartments: tuple[str, ...] = field(default=(), metadata=stored_as("compartments"))
    reactions: Mapping[str, Mapping[str, Expr]] = field(default_factory=dict, metadata=stored_as("reactions"))
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict, metadata=stored_as("aliases"))
    sbml: str | None = field(default=None, repr=False, metadata=stored_as("sbml"))
    initial_time: float = field(default=0.0, metadata=stored_as("initial_time"))

    def __repr__(self) -> str:
        return f"<Model {self.id}: {len(self.rates)} states, {len(self.constants)} constants>"

    def __contains__(self, id_: str) -> bool:
        return id_ in self.initial or id_ in self.rules or id_ in self.inputs

    @cached_property
    def states(self) -> tuple[str, ...]:
        """The ids that change by an ODE or an event."""
        return tuple(self.rates)

    @cached_property
    def constants(self) -> tuple[str, ...]:
        """The ids that keep their initial value."""
        return tuple(id_ for id_ in self.initial if id_ not in self.rates)

    def list_rules(self, formulas: Iterable[Expr]) -> list[str]:
        """Return the ids of the rules that `formulas` depend on, transitively, in topological order."""
        return sort_definitions(self.rules, (id_ for formula in formulas for id_ in _find_symbols(formula)))

    def list_reads(self, formulas: Iterable[Expr]) -> list[str]:
        """Return the states, constants, inputs and foreign ids that the formulas read, through rules, sorted."""
        formulas = list(formulas)
        formulas += [self.rules[id_] for id_ in self.list_rules(formulas)]
        return sorted({id_ for formula in formulas for id_ in _find_symbols(formula) if id_ not in self.rules})

    def inline_rules(self, formula: Expr) -> Expr:
        """Return `formula` with all rules inlined."""
        expanded: dict[Expr, Expr] = {}
        for id_ in self.list_rules([formula]):
            expanded[symengine.Symbol(id_)] = substitute_symbols(self.rules[id_], expanded)
        return substitute_symbols(formula, expanded)


def substitute_symbols(formula: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace symbols, all at once, in time that does not grow with the unused replacements."""
    used = {symbol: replacements[symbol] for symbol in formula.free_symbols if symbol in replacements}
    return formula.xreplace(used) if used else formula


def sort_definitions(definitions: Mapping[str, Expr], roots: Iterable[str]) -> list[str]:
    """Return the ids in `definitions` that are reachable from `roots`, in a deterministic topological order."""
    predecessors: dict[str, list[str]] = {}
    queue = [id_ for id_ in roots if id_ in definitions]
    for id_ in queue:
        if id_ not in predecessors:
            predecessors[id_] = [other for other in _find_symbols(definitions[id_]) if other in definitions]
            queue += predecessors[id_]
    if not any(predecessors.values()):
        return list(predecessors)
    try:
        return list(TopologicalSorter(predecessors).static_order())
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        start = cycle.index(next(filter(set(cycle).__contains__, definitions)))
        path = " -> ".join(cycle[start:] + cycle[: start + 1])
        raise InputError(f"The formulas of {path} define each other. Give one of them a value.") from None
