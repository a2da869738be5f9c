"""The reactions of a generated network: their ids, rate laws and stoichiometry."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import symengine
from symengine import Symbol

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.bngl.blocks import Statement
from sbml_estimate.formats.bngl.expressions import NUMBER, parse_expression
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import ONE, make_number

_REACTION = re.compile(rf"\d+\s+(\d+(?:,\d+)*)\s+(\d+(?:,\d+)*)\s+(?:({NUMBER})\*(?!\*))?(.+)")
_NAMED_LAW = re.compile(r"([A-Za-z]+)((?:\s+[\w.+-]+)+)")
_REVERSE_RULE = re.compile(r"_reverse_(.+)|(.+)\(reverse\)")


class NetworkReaction(NamedTuple):
    """A reaction that `rule` generated. A species id is repeated for each molecule."""

    rule: str
    is_reverse: bool
    reactants: Sequence[str]
    products: Sequence[str]
    rate: Expr


def build_reactions(
    reactions: Iterable[NetworkReaction], fixed_species: Collection[str], reserved_ids: Container[str]
) -> tuple[dict[str, Expr], dict[str, dict[str, Expr]]]:
    """Return the rates and net stoichiometries by reaction id: `rule`, `rule 2`, ..., `rule reverse`, ..."""
    rates, stoichiometries = {}, {}
    counts: Counter[str] = Counter()
    to_number = cache(make_number)
    for reaction in reactions:
        rule = reaction.rule + (" reverse" if reaction.is_reverse else "")
        counts[rule] += 1
        id_ = rule if counts[rule] == 1 and rule not in reserved_ids else f"{rule} {counts[rule]}"
        rates[id_] = reaction.rate
        changes = Counter(reaction.products)
        changes.subtract(reaction.reactants)
        stoichiometries[id_] = {
            species: to_number(change) for species, change in changes.items() if change and species not in fixed_species
        }
    return rates, stoichiometries


def get_species_id(species: Sequence[str], index: str, context: str) -> str:
    """Return the id for the 1-based `index` of a `.net` file."""
    if not (index.isdecimal() and len(index) < 10 and 1 <= int(index) <= len(species)):
        raise InputError(f"{context}: '{index:.80}' is not a species index from 1 to {len(species)}. Correct it.")
    return species[int(index) - 1]


class ReactionParser:
    """A parser for the statements of a `reactions` block.

    Args:
        resolve: Returns the formula for a name, or raises `InputError`.
        get_values: Returns the constants' values at the time of network generation.
    """

    def __init__(
        self, species: Sequence[str], resolve: Callable[[str], Expr], get_values: Callable[[], Mapping[str, float]]
    ) -> None:
        self._species, self._resolve, self._get_values = species, resolve, cache(get_values)
        self._symbols = {id_: Symbol(id_) for id_ in species}
        self._coefficients: dict[tuple[str, str, str], Expr] = {}

    def parse_reaction(self, statement: Statement, location: str) -> NetworkReaction:
        """Return the reaction for a line such as `7 1,1 2 0.25*kf #bind unit_conversion=1/V`."""
        labels, _, conversion = statement.comment.partition("unit_conversion=")
        rule = labels.partition(",")[0].strip() or "reaction"
        if reverse := _REVERSE_RULE.fullmatch(rule):
            rule = reverse[1] or reverse[2]
        context = f"{location}, rule '{rule}'"
        if not (match := _REACTION.fullmatch(statement.text)):
            raise InputError(f"{context}: expected 'index reactants products rate', got '{statement.text:.80}'.")
        reactants, products = (
            [get_species_id(self._species, index, context) for index in side.split(",") if index != "0"]
            for side in match.group(1, 2)
        )
        amounts = [self._symbols[id_] for id_ in reactants]
        factor, law = match[3] or "1", match[4]
        if named_law := _NAMED_LAW.fullmatch(law):
            constants = [parse_expression(text, self._resolve, context) for text in named_law[2].split()]
            law, amounts = "1", [_build_named_law(named_law[1], constants, amounts, context)]
        if (key := (factor, conversion, law)) not in self._coefficients:
            scale = self._parse_factor(float(factor), conversion, context)
            self._coefficients[key] = scale * parse_expression(law, self._resolve, context)
        rate = symengine.Mul(self._coefficients[key], *amounts)
        return NetworkReaction(rule, reverse is not None, reactants, products, rate)

    def _parse_factor(self, factor: float, conversion: str, context: str) -> Expr:
        """Return `factor` as a formula. BioNetGen multiplies in the value of `conversion`, which hides the volumes."""
        if not conversion:
            return round_statistical_factor(factor)
        volumes = parse_expression(conversion, self._resolve, context)
        size = evaluate_formula(volumes, self._get_values())
        if not 0 < size < math.inf:
            raise InputError(f"{context}: {conversion} is {size}. Set positive compartment sizes.")
        return round_statistical_factor(factor / size) * volumes


def round_statistical_factor(factor: float) -> Expr:
    """Return a reaction's statistical factor, a simple fraction that BioNetGen rounds to eight digits."""
    if not math.isfinite(factor):
        return make_number(factor)
    fraction = Fraction(factor).limit_denominator(720)
    return make_number(float(fraction) if math.isclose(fraction, factor, rel_tol=2e-7) else factor)


def _build_named_law(name: str, constants: list[Expr], amounts: list[Expr], context: str) -> Expr:
    """Return the rate of a `Sat`, `MM` or `Hill` law, as BioNetGen's `run_network` defines it."""
    if name == "Sat" and len(constants) <= len(amounts) + 1:
        denominators = [constant + amount for constant, amount in zip(constants[1:], amounts, strict=False)]
        return constants[0] * (symengine.Mul(*amounts) / symengine.Mul(*denominators) if denominators else ONE)
    if name == "MM" and len(constants) == 2 and len(amounts) >= 2:
        (turnover, half_saturation), substrate, enzyme = constants, amounts[0], symengine.Add(*amounts[1:])
        excess = substrate - half_saturation - enzyme
        free_substrate = (excess + symengine.sqrt(excess**2 + 4 * substrate * half_saturation)) / 2
        return turnover * enzyme * free_substrate / (half_saturation + free_substrate)
    if name == "Hill" and len(constants) == 3 and amounts:
        max_rate, half_saturation, exponent = constants
        power = amounts[0] ** exponent
        return max_rate * power / (half_saturation**exponent + power) * symengine.Mul(*amounts[1:])
    raise UnsupportedError(
        f"{context}: the rate law {name} with {len(constants)} constants and {len(amounts)} reactants is unsupported. "
        "Write it as a function."
    )
