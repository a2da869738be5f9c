"""SBML Levels 1 to 3 as a symbolic model. Both engines run from this reading, so it defines what a file means."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import symengine
from symengine import Symbol

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.equality_triggers import rewrite_equality_triggers
from sbml_estimate.model.model import Event, Expr, OdeModel, Species
from sbml_estimate.model.network import assemble_odes, check_network_size
from sbml_estimate.model.operators import ONE, ZERO, apply_operator, as_condition, as_number, make_number
from sbml_estimate.model.sbml.document import Source, open_document
from sbml_estimate.model.sbml.mathml import MathReader
from sbml_estimate.text_formatting import format_list


def read_sbml(source: Source) -> OdeModel:
    """Read a file, XML text or an `SBMLDocument`, which is left unchanged.

    Where SBML leaves a value undefined, a compartment has size 1, a species starts at 0, a stoichiometry is 1, a
    reaction has rate 0, and a parameter is NaN until something sets it.
    """
    document, text, location = open_document(source)
    return _SbmlReader(document.getModel(), location).read(text)


class _SbmlReader:
    """Fills the fields of a `OdeModel`, a kind of SBML element at a time."""

    def __init__(self, model: Any, location: str) -> None:
        self.sbml, self.location = model, location
        self.math = MathReader(model)
        self.symbols: dict[str, Expr] = {}
        self.initial: dict[str, Expr] = {}
        self.rates: dict[str, Expr] = {}
        self.rules: dict[str, Expr] = {}
        self.events: list[Event] = []
        self.event_targets: set[str] = set()
        self.species: dict[str, Species] = {}
        self.conversion_factors: dict[str, Expr] = {}  # Holds only the species that reactions may change.
        self.reactions: dict[str, dict[str, Expr]] = {}
        self.aliases: dict[str, dict[str, None]] = defaultdict(dict)
        self.compartments = tuple(compartment.getId() for compartment in model.getListOfCompartments())

    def read(self, text: str) -> OdeModel:
        check_network_size(self.sbml.getNumSpecies(), self.sbml.getNumReactions(), self.location)
        self._declare_quantities()
        self._read_rules()
        self._read_initial_assignments()
        self._read_events()
        for reaction in self.sbml.getListOfReactions():
            self._read_reaction(reaction)
        network = OdeModel(
            id=self.sbml.getId() or self.sbml.getName() or "model",
            initial=self.initial,
            rates=self.rates,
            rules=self.rules,
            events=tuple(self.events),
            species=self.species,
            compartments=self.compartments,
            reactions=self.reactions,
            aliases={name: tuple(ids) for name, ids in self.aliases.items()},
            sbml=text,
        )
        try:
            return rewrite_equality_triggers(assemble_odes(network, self.math.rates_of))
        except InputError as error:
            raise type(error)(f"{self.location}: {error}") from None

    def _read_formula(self, element: Any, label: str, local: Mapping[str, Expr] | None = None) -> Expr | None:
        """Return the math of `element`, or None if either is missing, which SBML allows."""
        if element is None or not element.isSetMath():
            return None

        def resolve(name: str) -> Expr:
            if local and name in local:
                return local[name]
            if name not in self.symbols:
                raise InputError(f"'{name}' is not defined in the model. Define it, or correct the name.")
            return self.symbols[name]

        return self.math.read(element.getMath(), resolve, f"{self.location}, {label}")

    def _read_value(self, element: Any, label: str, local: Mapping[str, Expr] | None = None) -> Expr | None:
        formula = self._read_formula(element, label, local)
        return None if formula is None else as_number(formula)

    def _declare_symbol(self, element: Any, value: Expr | None, id_: str | None = None) -> str:
        id_ = id_ or element.getId()
        if not element.getId() or id_ in self.symbols:
            reason = f"the id '{id_}' is used twice" if element.getId() else "it has no valid id"
            label = f"{self.location}, line {element.getLine()}, {element.getElementName()}"
            raise InputError(f"{label}: {reason}. Give each element a unique id.")
        self.symbols[id_] = Symbol(id_)
        if value is not None:
            self.initial[id_] = value
        if name := element.getName().strip():
            self.aliases[name][id_] = None
        return id_

    def _declare_quantities(self) -> None:
        for compartment in self.sbml.getListOfCompartments():
            self._declare_symbol(compartment, make_number(compartment.getSize()) if compartment.isSetSize() else ONE)
        for species in self.sbml.getListOfSpecies():
            self._declare_species(species)
        for parameter in self.sbml.getListOfParameters():
            self._declare_symbol(parameter, _get_parameter_value(parameter))
        for reaction in self.sbml.getListOfReactions():
            self._declare_symbol(reaction, None)
            for _, reference in _iter_species_references(reaction):
                if reference.isSetId() and self.sbml.getLevel() > 2:
                    self._declare_symbol(reference, _get_stoichiometry(reference))

    def _declare_species(self, species: Any) -> None:
        compartment = self.sbml.getCompartment(species.getCompartment())
        if compartment is None:
            raise InputError(
                f"{self.location}, species '{species.getId()}': its compartment '{species.getCompartment()}' is not "
                f"defined. Choose from: {format_list(self.compartments)}."
            )
        has_no_size = compartment.getSpatialDimensionsAsDouble() == 0 and not compartment.isSetSize()
        is_amount = species.getHasOnlySubstanceUnits() or has_no_size
        size = Symbol(compartment.getId())
        if species.isSetInitialAmount() and species.isSetInitialConcentration():
            implied = species.getInitialConcentration() * (compartment.getSize() if compartment.isSetSize() else 1)
            if not math.isclose(species.getInitialAmount(), implied):
                raise InputError(
                    f"{self.location}, species '{species.getId()}': its initial amount and its initial concentration "
                    "disagree. Keep one of them."
                )
        if species.isSetInitialAmount():
            value = make_number(species.getInitialAmount()) / (ONE if is_amount else size)
        elif species.isSetInitialConcentration():
            value = make_number(species.getInitialConcentration()) * (size if is_amount else ONE)
        else:
            value = ZERO
        id_ = self._declare_symbol(species, value)
        self.species[id_] = Species(compartment.getId(), is_amount)
        if not (species.getBoundaryCondition() or species.getConstant()):
            factor = species.getConversionFactor() or self.sbml.getConversionFactor()
            if factor and self.sbml.getParameter(factor) is None:
                raise InputError(f"{self.location}, species '{id_}': its conversion factor '{factor}' is not defined.")
            self.conversion_factors[id_] = Symbol(factor) if factor else ONE

    def _check_target(self, id_: str, label: str) -> None:
        if id_ in self.rules:
            raise InputError(f"{self.location}, {label}: an assignment rule already sets '{id_}'. Remove one.")
        if id_ not in self.initial:
            raise InputError(
                f"{self.location}, {label}: '{id_}' is not a species, compartment or parameter. Correct the name."
            )

    def _read_rules(self) -> None:
        for rule in self.sbml.getListOfRules():
            if rule.isAlgebraic():
                raise UnsupportedError(
                    f"{self.location}, line {rule.getLine()}: algebraic rules are not supported. Solve it for one "
                    "variable, and write that as an assignment rule."
                )
            id_ = rule.getVariable()
            label = f"rule for '{id_}'"
            if (formula := self._read_value(rule, label)) is None:
                continue
            self._check_target(id_, label)
            if id_ in self.rates:
                raise InputError(f"{self.location}, {label}: a rate rule already sets '{id_}'. Remove one.")
            if rule.isRate():
                self.rates[id_] = formula
            else:
                self.rules[id_] = formula
                del self.initial[id_]

    def _read_initial_assignments(self) -> None:
        assigned: dict[str, Expr] = {}
        for assignment in self.sbml.getListOfInitialAssignments():
            id_ = assignment.getSymbol()
            label = f"initial assignment to '{id_}'"
            # An assignment rule also holds at the initial time, so it takes precedence.
            if id_ not in self.rules and (formula := self._read_value(assignment, label)) is not None:
                self._check_target(id_, label)
                if assigned.setdefault(id_, formula) != formula:
                    raise InputError(f"{self.location}, {label}: another one already sets '{id_}'. Remove one.")
        self.initial |= assigned

    def _read_events(self) -> None:
        for index, event in enumerate(self.sbml.getListOfEvents(), start=1):
            id_ = event.getId() or f"event {index}"
            label = f"event '{id_}'"
            trigger = self._read_formula(event.getTrigger(), label)
            assignments = {}
            for assignment in event.getListOfEventAssignments():
                if (formula := self._read_value(assignment, label)) is not None:
                    self._check_target(assignment.getVariable(), label)
                    assignments[assignment.getVariable()] = formula
            delay = self._read_value(event.getDelay(), label)
            if trigger is not None and assignments:
                self.event_targets.update(assignments)
                self.events.append(
                    Event(
                        id_,
                        as_condition(trigger),
                        assignments,
                        initial_value=event.getTrigger().getInitialValue(),
                        persistent=event.getTrigger().getPersistent(),
                        use_values_from_trigger_time=event.getUseValuesFromTriggerTime(),
                        delay=None if delay is None or delay == ZERO else delay,  # COPASI writes 0 for none.
                        priority=self._read_value(event.getPriority(), label),
                    )
                )

    def _read_reaction(self, reaction: Any) -> None:
        id_ = reaction.getId()
        label = f"reaction '{id_}'"
        if reaction.isSetFast() and reaction.getFast():
            raise UnsupportedError(
                f"{self.location}, {label}: fast reactions are not supported. Unmark it, and use large rate constants."
            )
        law = reaction.getKineticLaw()
        local = {}
        for parameter in (law.getParameter(i) for i in range(law.getNumParameters())) if law is not None else ():
            name = parameter.getId()
            local[name] = Symbol(self._declare_symbol(parameter, _get_parameter_value(parameter), f"{id_}.{name}"))
            self.aliases[name][f"{id_}.{name}"] = None
        rate = self._read_value(law, label, local)
        self.rules[id_] = ZERO if rate is None else rate
        net: dict[str, Expr] = defaultdict(lambda: ZERO)
        for sign, reference in _iter_species_references(reaction):
            species = reference.getSpecies()
            if species not in self.species:
                raise InputError(f"{self.location}, {label}: the species '{species}' is not defined. Declare it.")
            stoichiometry = self._read_stoichiometry(reference, label)
            if species in self.conversion_factors and species not in self.rules and species not in self.rates:
                net[species] += sign * self.conversion_factors[species] * stoichiometry
        self.reactions[id_] = {species: change for species, change in net.items() if change != ZERO}

    def _read_stoichiometry(self, reference: Any, label: str) -> Expr:
        if reference.isSetId() and self.sbml.getLevel() > 2:
            id_ = reference.getId()
            if id_ in self.rules or id_ in self.rates or id_ in self.event_targets or not self.initial[id_].is_Number:
                return Symbol(id_)
            # As a rule it keeps its name, but is not mistaken for a constant that could be estimated.
            self.rules[id_] = self.initial.pop(id_)
            return self.rules[id_]
        formula = self._read_value(reference.getStoichiometryMath(), label)
        return _get_stoichiometry(reference) if formula is None else formula


def _get_parameter_value(parameter: Any) -> Expr:
    return make_number(parameter.getValue()) if parameter.isSetValue() else symengine.nan


def _get_stoichiometry(reference: Any) -> Expr:
    value = make_number(reference.getStoichiometry())
    return ONE if value == symengine.nan else apply_operator("divide", [value, make_number(reference.getDenominator())])


def _iter_species_references(reaction: Any) -> Iterator[tuple[int, Any]]:
    """Yield (-1, reference) for each reactant and (1, reference) for each product."""
    yield from ((-1, reaction.getReactant(i)) for i in range(reaction.getNumReactants()))
    yield from ((1, reaction.getProduct(i)) for i in range(reaction.getNumProducts()))
