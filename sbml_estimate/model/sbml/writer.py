"""A model as SBML, and fitted values written into the document that a model came from."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import libsbml

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.model import Event, Expr, OdeModel, list_symbols
from sbml_estimate.model.network import compute_net_production, get_amount_factor, get_amount_id
from sbml_estimate.model.operators import make_number, to_float
from sbml_estimate.model.sbml.mathml import write_math

_VALID_ID = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class IdAllocator:
    """Allocates unique valid SBML ids whose lowercase form is not in `reserved_ids`."""

    def __init__(self, used_ids: Iterable[str], reserved_ids: Container[str] = ()) -> None:
        self._reserved_ids = reserved_ids
        self._counts = dict.fromkeys(used_ids, 1)

    def allocate(self, name: str) -> str:
        """Return an unused id derived from `name`."""
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:200]
        stem = f"{stem}_1" if stem.lower() in self._reserved_ids else stem
        id_ = stem = stem if _VALID_ID.fullmatch(stem) else f"_{stem}"
        while id_ in self._counts:
            self._counts[stem] += 1
            id_ = f"{stem}_{self._counts[stem]}"
        self._counts[id_] = 1
        return id_


def assign_sbml_ids(model: OdeModel, reserved_ids: Container[str] = ()) -> dict[str, str]:
    """Return the SBML id for each id of `model`. Valid ids are unchanged, except `time` and `reserved_ids`."""
    ids = [*model.initial, *model.rules, *model.inputs]
    valid_ids = {
        id_ for id_ in ids if _VALID_ID.fullmatch(id_) and id_.lower() != "time" and id_.lower() not in reserved_ids
    }
    allocator = IdAllocator([*valid_ids, *(id_ for id_ in ids if id_.lower() == "time")], reserved_ids)
    return {id_: id_ if id_ in valid_ids else allocator.allocate(id_) for id_ in ids}


def write_sbml(model: OdeModel, functions: Mapping[str, str] | None = None, reserved_ids: Container[str] = ()) -> str:
    """Return `model` as SBML Level 3 Version 2. A renamed quantity has its original id as its name.

    The text is written directly, because libSBML rounds numbers to 15 digits.

    Args:
        functions: For MathML operators that are to be avoided, a lambda in libSBML's notation to call instead.
    """
    if model.inputs:
        raise UnsupportedError(f"SBML cannot represent the measured inputs of {model.id}: {', '.join(model.inputs)}.")
    return _SbmlWriter(model, reserved_ids).write(functions or {})


def write_sbml_with_values(model: OdeModel, values: Mapping[str, float]) -> str:
    """Return SBML with the initial `values` of states and constants. Other ids in `values` are skipped.

    A model that was read from SBML keeps its document, with its notes, units and annotations.
    """
    values = {id_: float(value) for id_, value in values.items() if id_ in model.initial}
    if model.sbml is None:
        return write_sbml(
            replace(model, initial={**model.initial, **{id_: make_number(values[id_]) for id_ in values}})
        )
    document = libsbml.readSBMLFromString(model.sbml)
    if document.getLevel() == 1 and not model.species.keys().isdisjoint(values):
        document.setLevelAndVersion(2, 4, False)  # Level 1 has no initial concentrations.
    sbml = document.getModel()
    setters = _collect_setters(model, sbml)
    for id_ in values.keys() & setters.keys():  # The other ids are auxiliary event states, which the document lacks.
        element, setter = setters[id_]
        setter(values[id_])
        if "." not in id_:
            sbml.removeInitialAssignment(element.getId())
    return libsbml.writeSBMLToString(document)


def _collect_setters(model: OdeModel, sbml: Any) -> dict[str, tuple[Any, Any]]:
    """Return the element and value setter of each id. Setting an amount unsets the concentration, and vice versa."""
    setters = {element.getId(): (element, element.setValue) for element in sbml.getListOfParameters()}
    setters |= {element.getId(): (element, element.setSize) for element in sbml.getListOfCompartments()}
    for element in sbml.getListOfSpecies():
        is_amount = model.species[element.getId()].is_amount
        setters[element.getId()] = element, element.setInitialAmount if is_amount else element.setInitialConcentration
        setters[get_amount_id(element.getId())] = element, element.setInitialAmount
    for reaction in sbml.getListOfReactions():
        for element in [*reaction.getListOfReactants(), *reaction.getListOfProducts()]:
            setters.setdefault(element.getId(), (element, element.setStoichiometry))
        law = reaction.getKineticLaw()
        for element in map(law.getParameter, range(law.getNumParameters())) if law is not None else ():
            setters[f"{reaction.getId()}.{element.getId()}"] = element, element.setValue
    return setters


def _write_tag(tag: str, content: str = "", **attributes: str | float | bool | None) -> str:
    text = "".join(f" {key}={_format_attribute(value)}" for key, value in attributes.items() if value is not None)
    return f"<{tag}{text}>{content}</{tag}>\n" if content else f"<{tag}{text}/>\n"


def _format_attribute(value: str | float | bool) -> str:
    if isinstance(value, str):
        return f'"{html.escape(_NOT_XML.sub(" ", value))}"'
    if isinstance(value, bool):
        return '"true"' if value else '"false"'
    return '"NaN"' if math.isnan(value) else f'"{value!r}"'.replace("inf", "INF")


def _write_list(kind: str, elements: Iterable[str]) -> str:
    content = "".join(elements)
    return _write_tag(f"listOf{kind}", "\n" + content) if content else ""


class _SbmlWriter:
    def __init__(self, model: OdeModel, reserved_ids: Container[str]) -> None:
        self.model = model
        self.ids = assign_sbml_ids(model, reserved_ids)
        self.allocator = IdAllocator(self.ids.values())
        self.names = {ids[0]: name for name, ids in reversed(list(model.aliases.items())) if len(ids) == 1}
        self.names |= {id_: id_ for id_, written in self.ids.items() if written != id_}
        self.species = {id_: species for id_, species in model.species.items() if id_ in model}
        self.compartments = [id_ for id_ in model.compartments if id_ in model]
        self.reactions = {id_: changes for id_, changes in model.reactions.items() if id_ in model.rules}
        # `rates` is authoritative. A species whose rate is not the sum of its reactions gets a rate rule instead.
        self.reacting = {
            id_
            for id_, produced in compute_net_production(model).items()
            if id_ in self.species and model.rates.get(id_) == produced / get_amount_factor(model, id_)
        }
        self.default_compartment = self.allocator.allocate("default_compartment")
        self.stoichiometry_rules: list[str] = []

    def write(self, functions: Mapping[str, str]) -> str:
        model = self.model
        parameters = self.ids.keys() - {*self.species, *self.compartments, *self.reactions}
        reactions = _write_list("Reactions", map(self._write_reaction, self.reactions))
        content = [
            _write_list("Compartments", self._write_compartments()),
            _write_list("Species", map(self._write_species, self.species)),
            _write_list(
                "Parameters", (self._write_quantity("parameter", id_, "value") for id_ in self.ids if id_ in parameters)
            ),
            _write_list("InitialAssignments", self._write_initial_assignments()),
            _write_list("Rules", [*self._write_rules(), *self.stoichiometry_rules]),
            reactions,
            _write_list("Events", map(self._write_event, model.events)),
        ]
        body = _write_tag(
            "model", "\n" + self._replace_operators(functions, "".join(content)), id=self.allocator.allocate(model.id)
        )
        namespace = "http://www.sbml.org/sbml/level3/version2/core"
        return '<?xml version="1.0" encoding="UTF-8"?>\n' + _write_tag(
            "sbml", "\n" + body, xmlns=namespace, level="3", version="2"
        )

    def _replace_operators(self, functions: Mapping[str, str], content: str) -> str:
        """Return the function definitions, then `content` with calls replacing the operators in `functions`."""
        definitions = []
        for operator, text in functions.items():
            if (opening_tag := f"<apply><{operator}/>") in content:
                id_ = self.allocator.allocate(f"our_{operator}")
                content = content.replace(opening_tag, f"<apply><ci>{id_}</ci>")
                mathml = libsbml.writeMathMLToString(libsbml.parseL3Formula(text)).partition("?>")[2]
                definitions.append(_write_tag("functionDefinition", mathml, id=id_))
        return _write_list("FunctionDefinitions", definitions) + content

    def _write_math(self, tag: str, formula: Expr | None, **attributes: str | bool) -> str:
        return "" if formula is None else _write_tag(tag, write_math(formula, self.ids), **attributes)

    def _write_quantity(self, tag: str, id_: str, value_attribute: str, **attributes: Any) -> str:
        initial = self.model.initial.get(id_)
        attributes[value_attribute] = to_float(initial) if initial is not None and not initial.free_symbols else None
        constant = initial is not None and id_ not in self.model.rates
        return _write_tag(tag, id=self.ids[id_], name=self.names.get(id_), constant=constant, **attributes)

    def _write_compartments(self) -> Iterator[str]:
        for id_ in self.compartments:
            yield self._write_quantity("compartment", id_, "size", spatialDimensions="3")
        if any(species.compartment not in self.compartments for species in self.species.values()):
            yield _write_tag("compartment", id=self.default_compartment, size=1.0, spatialDimensions="3", constant=True)

    def _write_species(self, id_: str) -> str:
        species = self.species[id_]
        has_compartment = species.compartment in self.compartments
        return self._write_quantity(
            "species",
            id_,
            "initialAmount" if species.is_amount else "initialConcentration",
            compartment=self.ids[str(species.compartment)] if has_compartment else self.default_compartment,
            hasOnlySubstanceUnits=species.is_amount,
            boundaryCondition=id_ not in self.reacting,
        )

    def _write_initial_assignments(self) -> Iterator[str]:
        for id_, initial in self.model.initial.items():
            if initial.free_symbols:
                yield self._write_math("initialAssignment", initial, symbol=self.ids[id_])

    def _write_rules(self) -> Iterator[str]:
        for id_, formula in self.model.rules.items():
            if id_ not in self.reactions:
                yield self._write_math("assignmentRule", formula, variable=self.ids[id_])
        for id_, rate in self.model.rates.items():
            if id_ not in self.reacting:
                yield self._write_math("rateRule", rate, variable=self.ids[id_])

    def _write_reaction(self, id_: str) -> str:
        changes = {species: change for species, change in self.reactions[id_].items() if species in self.reacting}
        consumed = {species: -change for species, change in changes.items() if change.is_Number and change.is_negative}
        produced = {species: change for species, change in changes.items() if species not in consumed}
        rate = self.model.rules[id_]
        modifiers = [species for species in list_symbols(rate) if species in self.species and species not in changes]
        content = [
            _write_list("Reactants", (self._write_reference(id_, *entry) for entry in consumed.items())),
            _write_list("Products", (self._write_reference(id_, *entry) for entry in produced.items())),
            _write_list("Modifiers", (_write_tag("modifierSpeciesReference", species=self.ids[s]) for s in modifiers)),
            self._write_math("kineticLaw", rate),
        ]
        return _write_tag(
            "reaction", "\n" + "".join(content), id=self.ids[id_], name=self.names.get(id_), reversible=True
        )

    def _write_reference(self, reaction: str, species: str, count: Expr) -> str:
        if not count.free_symbols:
            return _write_tag(
                "speciesReference", species=self.ids[species], stoichiometry=to_float(count), constant=True
            )
        id_ = self.allocator.allocate(f"{reaction}_{species}_stoichiometry")
        self.stoichiometry_rules.append(self._write_math("assignmentRule", count, variable=id_))
        return _write_tag("speciesReference", id=id_, species=self.ids[species], constant=False)

    def _write_event(self, event: Event) -> str:
        assignments = event.assignments.items()
        content = [
            self._write_math("trigger", event.trigger, initialValue=event.initial_value, persistent=event.persistent),
            self._write_math("priority", event.priority),
            self._write_math("delay", event.delay),
            _write_list(
                "EventAssignments",
                (self._write_math("eventAssignment", value, variable=self.ids[id_]) for id_, value in assignments),
            ),
        ]
        return _write_tag(
            "event",
            "\n" + "".join(content),
            id=self.allocator.allocate(event.id),
            useValuesFromTriggerTime=event.use_values_from_trigger_time,
        )
