"""Conversion of PySB models to ODE models, and of fitted values to PySB parameters."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.formats.bngl.blocks import Statement
from sbml_estimate.formats.bngl.net import list_molecule_aliases
from sbml_estimate.formats.bngl.reactions import (
    NetworkReaction,
    ReactionParser,
    build_reactions,
    round_statistical_factor,
)
from sbml_estimate.formats.pysb.network import generate_network
from sbml_estimate.formats.pysb.script import run_script
from sbml_estimate.model.formula import compute_initial_values, from_sympy
from sbml_estimate.model.model import TIME, Expr, OdeModel, Species
from sbml_estimate.model.network import assemble_odes
from sbml_estimate.model.operators import ONE, ZERO, make_number


def read_pysb(source: Any) -> OdeModel:
    """Read a `pysb.Model`, which is left unchanged, or run the script at a path and read its model.

    Parameters, expressions, observables and compartments keep their names. A species is an amount, and its id is
    its pattern as PySB prints it.
    """
    if isinstance(source, str | os.PathLike):
        name, location, source = Path(source).stem, str(source), run_script(Path(source))
    else:
        name, location = source.name or "model", f"The PySB model '{source.name}'"
    return _PysbReader(*generate_network(source, location), location).read(name)


class _PysbReader:
    def __init__(self, model: Any, net_reactions: list[Statement], location: str) -> None:
        self.model, self.net_reactions, self.location = model, net_reactions, location
        self.species = [str(pattern) for pattern in model.species]
        parameters = model.parameters_all()
        # An expression with a tag is a local function. BioNetGen has derived its value for each reaction.
        derived = model.expressions_constant(include_derived=True) | model.expressions_dynamic(include_derived=True)
        expressions = [e for e in [*model.expressions, *(derived - model.expressions)] if not e.tags()]
        self.symbols = {"time": TIME} | {f"__s{i}": Symbol(id_) for i, id_ in enumerate(self.species)}
        self.symbols |= {part.name: Symbol(part.name) for part in [*parameters, *expressions, *model.observables]}
        self.initial = {parameter.name: make_number(parameter.value) for parameter in model.parameters}
        self.rules = {parameter.name: make_number(parameter.value) for parameter in parameters - model.parameters}
        self.rules |= {observable.name: self._sum_species(observable) for observable in model.observables}
        self.rules |= {e.name: self._convert_formula(e.expr, f"expression '{e.name}'") for e in expressions}
        self.rules |= {c.name: ONE if c.size is None else Symbol(c.size.name) for c in model.compartments}
        self.aliases: dict[str, tuple[str, ...]] = {}

    def read(self, name: str) -> OdeModel:
        fixed = self._read_initials()
        self._add_species_aliases()
        rates, reactions = build_reactions(self._iterate_reactions(), fixed, self.symbols)
        network = OdeModel(
            id=name,
            initial=self.initial,
            rates={},
            rules=self.rules | rates,
            species={id_: _to_species(pattern) for id_, pattern in zip(self.species, self.model.species, strict=True)},
            compartments=tuple(self.model.compartments.keys()),
            reactions=reactions,
            aliases=self.aliases,
        )
        return assemble_odes(network)

    def _resolve_symbol(self, name: str) -> Expr:
        if name not in self.symbols:
            raise InputError(f"'{name}' is not a parameter, expression or observable of the model. Define it as one.")
        return self.symbols[name]

    def _convert_formula(self, formula: Any, label: str) -> Expr:
        return from_sympy(formula, self._resolve_symbol, f"{self.location}, {label}")

    def _sum_species(self, observable: Any) -> Expr:
        counts = zip(observable.coefficients, observable.species, strict=True)
        return symengine.Add(*(count * Symbol(self.species[index]) for count, index in counts))

    def _read_initials(self) -> set[str]:
        """Read the initial amounts, and return the ids of the fixed species."""
        self.initial |= dict.fromkeys(self.species, ZERO)
        fixed = set()
        for initial_index, initial in enumerate(self.model.initials):
            index = self._find_species_index(initial.pattern, initial_index)
            self.initial[self.species[index]] = Symbol(initial.value.name)
            if initial.fixed:
                fixed.add(self.species[index])
        return fixed

    def _find_species_index(self, pattern: Any, initial_index: int) -> int:
        # BioNetGen lists the initial species first and in order, which saves comparing each with all the others.
        if initial_index < len(self.species) and self.model.species[initial_index].is_equivalent_to(pattern):
            return initial_index
        index = self.model.get_species_index(pattern)
        if index is None:
            raise InputError(f"{self.location}: its equations lack species {pattern}. Call model.reset_equations().")
        return index

    def _add_species_aliases(self) -> None:
        """Add as aliases PySB's `__s0`, BioNetGen's `A(b!1).B(a!1)`, and the name of a monomer with one form."""
        from pysb.generator.bng import format_complexpattern

        for index, (id_, pattern) in enumerate(zip(self.species, self.model.species, strict=True)):
            for alias in (f"__s{index}", format_complexpattern(pattern)):
                self.aliases[alias] = (id_,)
        self.aliases |= list_molecule_aliases(
            (id_, [part.monomer.name for part in pattern.monomer_patterns])
            for id_, pattern in zip(self.species, self.model.species, strict=True)
        )

    def _iterate_reactions(self) -> Iterator[NetworkReaction]:
        parser = ReactionParser(self.species, self._resolve_symbol, self._compute_constants)
        yield from (parser.parse_reaction(statement, self.location) for statement in self.net_reactions)
        for reaction in self.model.reactions:
            rule = reaction["rule"][0]
            factor, law = reaction["rate"].as_coeff_Mul()
            rate = round_statistical_factor(float(factor)) * self._convert_formula(law, f"rule '{rule}'")
            reactants, products = ([self.species[i] for i in reaction[side]] for side in ("reactants", "products"))
            yield NetworkReaction(rule, reaction["reverse"][0], reactants, products, rate)

    def _compute_constants(self) -> dict[str, float]:
        rules = {e.name: self.rules[e.name] for e in self.model.expressions_constant()}
        return compute_initial_values(OdeModel("", self.initial | rules, {}))


def _to_species(pattern: Any) -> Species:
    """Return the `Species` for `pattern`. A complex that spans compartments belongs to the membrane."""
    compartments = [part.compartment for part in pattern.monomer_patterns if part.compartment is not None]
    compartment = min(compartments, key=lambda compartment: compartment.dimension, default=None)
    return Species(None if compartment is None else compartment.name, is_amount=True)


def apply_values(model: Any, values: Mapping[str, float]) -> list[str]:
    """Set those parameters of a `pysb.Model` that `values` names, and return their names.

    If a volume changes, the model's equations are reset, because they hold its old value as a number.
    """
    changes = _validate_changes(model, values)
    changed_volumes = _find_changed_volumes(model, changes)
    for name, value in changes.items():
        model.parameters[name].value = value
    if changed_volumes:
        model.reset_equations()
    return list(changes)


def get_param_values(model: Any, values: Mapping[str, float]) -> np.ndarray:
    """Return the parameter values of a `pysb.Model`, overridden by `values`, in the order of `get_param_values`."""
    changes = _validate_changes(model, values)
    if volumes := _find_changed_volumes(model, changes):
        raise InputError(
            f"PySB's simulators ignore a new volume in param_values, and the fit changed {', '.join(volumes)}. "
            "Call result.apply(model) before making the simulator."
        )
    return np.array([changes.get(parameter.name, parameter.value) for parameter in model.parameters], dtype=float)


def _validate_changes(model: Any, values: Mapping[str, float]) -> dict[str, float]:
    """Return the entries of `values` that are parameters of `model`, after validating all of them."""
    import pysb

    if not isinstance(model, pysb.Model):
        raise InputError(f"Expected a pysb.Model, not {type(model).__name__}. For SBML, use result.to_sbml(path).")
    changes = {p.name: float(values[p.name]) for p in model.parameters if p.name in values}
    for name, value in changes.items():
        try:
            model.parameters[name].check_value(value)
        except ValueError as error:
            raise InputError(
                f"The PySB parameter '{name}' cannot be {value}: {error}. Change its definition."
            ) from None
    return changes


def _find_changed_volumes(model: Any, changes: Mapping[str, float]) -> list[str]:
    import pysb

    sizes = [compartment.size for compartment in model.compartments if compartment.size is not None]
    formulas = [size.expand_expr() if isinstance(size, pysb.Expression) else size for size in sizes]
    size_parameters = {parameter for formula in formulas for parameter in formula.atoms(pysb.Parameter)}
    return sorted(p.name for p in size_parameters if changes.get(p.name, p.value) != p.value)
