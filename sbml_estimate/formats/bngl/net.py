"""Conversion of a BioNetGen `.net` file to an ODE model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import symengine
from symengine import Symbol

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.bngl.blocks import Statement
from sbml_estimate.formats.bngl.expressions import parse_expression
from sbml_estimate.formats.bngl.reactions import ReactionParser, build_reactions, get_species_id
from sbml_estimate.model.formula import compute_initial_values
from sbml_estimate.model.model import TIME, Expr, OdeModel, Species
from sbml_estimate.model.network import assemble_odes, check_network_size

_PREFIX = r"(?:\d+\s+)?(?:\w+\s*:\s+)?"  # An optional index and label.
PARAMETER = re.compile(rf"{_PREFIX}([A-Za-z_]\w*)(?:\s*=\s*|\s+)(.+)")
_SYNTAX = {
    "parameters": (PARAMETER, "name value"),
    "functions": (re.compile(rf"{_PREFIX}(\w+)\s*(?:\(([\w\s,]*)\))?\s*=?\s*(.+)"), "name() formula"),
    "compartments": (re.compile(rf"{_PREFIX}(\w+)\s+[23]\s+(.+?)(?:(?<=[\w.)])\s+[A-Za-z]\w*)?"), "name 3 size"),
    "species": (re.compile(r"(\d+)\s+(\S+)\s+(.+)"), "index pattern amount"),
    "groups": (re.compile(r"(?:\d+\s+)?(\w+)\s*(.*)"), "index name species"),
}
_RULE_BLOCKS = ("molecule types", "observables", "reaction rules", "energy patterns", "reactions_text")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_COMPARTMENT = re.compile(r"@(\w+)")
_MOLECULE = re.compile(r"(?:^|[.:])(\w+)")


def list_molecule_aliases(molecules_by_species: Iterable[tuple[str, Iterable[str]]]) -> dict[str, tuple[str, ...]]:
    """Return the species id for the name of each molecule that has only one form."""
    forms = defaultdict(list)
    for id_, molecules in molecules_by_species:
        for molecule in molecules:
            forms[molecule].append(id_)
    return {molecule: (ids[0],) for molecule, ids in forms.items() if len(ids) == 1}


class NetReader:
    """A reader for the statements of a `.net` file. A species is an amount, and its id is its pattern."""

    def __init__(self, statements: Sequence[Statement], location: str) -> None:
        self._location = location
        self._blocks: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            if statement.block not in (*_SYNTAX, *_RULE_BLOCKS, "reactions"):
                raise UnsupportedError(f"{location}: the block '{statement.block:.80}' is unsupported. Remove it.")
            self._blocks[statement.block].append(statement)
        check_network_size(len(self._blocks["species"]), len(self._blocks["reactions"]), location)
        self._names: set[str] = set()
        self._initial: dict[str, Expr] = {}
        self._rules: dict[str, Expr] = {}

    def read_model(self, model_id: str) -> OdeModel:
        """Return the model. Derived parameters, functions, groups and compartment sizes become rules."""
        if not self._blocks["reactions"]:
            raise InputError(f"{self._location} has no reactions. Check its seed species and reaction rules.")
        parameters, groups, compartments = map(self._match_block, ("parameters", "groups", "compartments"))
        # BioNetGen has already evaluated each local function, which has arguments, for each reaction.
        functions = [(name, text) for name, arguments, text in self._match_block("functions") if not arguments]
        for name, _ in (*parameters, *groups, *functions):
            self._declare_name(name)
        for name, text in parameters:
            formula = self._parse(text, f"parameter '{name}'")
            # A formula such as `k * 0 + 1` simplifies to a number, but is still derived.
            is_derived = not self._names.isdisjoint(_NAME.findall(text))
            (self._rules if is_derived else self._initial)[name] = formula
        constants = {**self._initial, **self._rules}
        species, fixed_species = self._read_species({row[0]: row[1] for row in compartments})
        species_ids = list(species)
        self._rules |= {name: self._sum_group(name, text, species_ids) for name, text in groups}
        self._rules |= {name: self._parse(text, f"function '{name}'") for name, text in functions}
        parser = ReactionParser(species_ids, self._resolve, lambda: compute_initial_values(OdeModel("", constants, {})))
        rates, reactions = build_reactions(
            (parser.parse_reaction(statement, self._location) for statement in self._blocks["reactions"]),
            fixed_species,
            {*self._initial, *self._rules},
        )
        network = OdeModel(
            id=model_id,
            initial=self._initial,
            rates={},
            rules=self._rules | rates,
            species=species,
            compartments=tuple(dict.fromkeys(entry.compartment for entry in species.values() if entry.compartment)),
            reactions=reactions,
            aliases=list_molecule_aliases((id_, _MOLECULE.findall(id_)) for id_ in species),
        )
        return assemble_odes(network)

    def _match_block(self, block: str) -> list[tuple[str, ...]]:
        pattern, syntax = _SYNTAX[block]
        rows = []
        for statement in self._blocks[block]:
            if not (match := pattern.fullmatch(statement.text)):
                raise InputError(f"{self._location}, {block}: expected '{syntax}', got '{statement.text:.80}'.")
            rows.append(match.groups(""))
        return rows

    def _declare_name(self, name: str) -> None:
        if name in self._names:
            raise InputError(f"{self._location}: '{name}' is defined twice. Rename or remove one definition.")
        self._names.add(name)

    def _resolve(self, name: str) -> Expr:
        if name in self._names:
            return Symbol(name)
        if name == "time":
            return TIME
        raise InputError(f"{self._location}: '{name}' is not a parameter, function or observable. Define it.")

    def _parse(self, text: str, label: str) -> Expr:
        return parse_expression(text, self._resolve, f"{self._location}, {label}")

    def _add_compartment(self, name: str, size: str | None) -> str:
        """Return the id of the compartment `name`, which a parameter may share. `size` is None in most `.net` files."""
        id_ = f"@{name}" if name in self._names else name
        if size is None:
            self._initial[id_] = symengine.nan
        elif id_ not in self._rules:
            self._rules[id_] = self._parse(size, f"compartment '{name}'")
        return id_

    def _read_species(self, sizes: dict[str, str]) -> tuple[dict[str, Species], set[str]]:
        """Read the initial amounts, and return the species and the ids of the fixed ones."""
        species: dict[str, Species] = {}
        fixed_species = set()
        for expected_index, (index, pattern, amount) in enumerate(self._match_block("species"), 1):
            if index != str(expected_index):
                raise InputError(f"{self._location}: species {pattern} has index {index}, expected {expected_index}.")
            id_ = pattern.replace("$", "")
            if "(" not in id_ and "@" not in id_:
                id_ += "()"
            self._declare_name(id_)
            if "$" in pattern:
                fixed_species.add(id_)
            compartment = _COMPARTMENT.search(id_)
            compartment_id = self._add_compartment(compartment[1], sizes.get(compartment[1])) if compartment else None
            species[id_] = Species(compartment_id, is_amount=True)
            self._initial[id_] = self._parse(amount, f"species {id_}")
        return species, fixed_species

    def _sum_group(self, name: str, text: str, species_ids: list[str]) -> Expr:
        context = f"{self._location}, group '{name}'"
        terms = []
        for entry in text.split(",") if text else ():
            weight, _, index = entry.strip().rpartition("*")
            amount = Symbol(get_species_id(species_ids, index, context))
            terms.append(parse_expression(weight, self._resolve, context) * amount if weight else amount)
        return symengine.Add(*terms)
