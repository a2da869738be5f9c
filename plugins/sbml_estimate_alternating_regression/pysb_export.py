"""A system of power laws as a PySB script."""

from __future__ import annotations

import keyword
import re

import symengine

from sbml_estimate.plugin_api.model import Expr, IdAllocator, OdeModel, to_float

_COMPONENTS = ("Expression", "Initial", "Model", "Monomer", "Observable", "Parameter", "Rule")
# BioNetGen gives these a meaning of its own.
_FUNCTIONS = "time if exp ln log log10 sqrt abs sin cos tan min max sum avg rint floor ceil Sat MM Hill Arrhenius"


def format_pysb_script(model: OdeModel) -> str:
    """Return the PySB script of a `model` whose reactions are products of powers of its species and constants.

    Each species becomes an observable of its name. PySB's rules are mass action, so a reaction gives one rule for
    each species that it changes, and a loss is divided by that species.
    """
    ids = IdAllocator([*_COMPONENTS, *keyword.kwlist, *_FUNCTIONS.split(), "model"])

    def reserve_name(name: str) -> str:
        return ids.allocate(name if re.match("[A-Za-z]", name) else f"x_{name}")

    names = {id_: reserve_name(id_) for id_ in [*model.initial, *model.reactions]}
    monomers = {id_: reserve_name(f"{names[id_]}_molecule") for id_ in model.species}
    exponents = {power.args[1].name for id_ in model.reactions for power in model.rules[id_].atoms(symengine.Pow)}
    lines = [f"from pysb import {', '.join(_COMPONENTS)}", "", "Model()", ""]
    for id_ in model.constants:
        value = to_float(model.initial[id_])
        signed = ", nonnegative=False" if id_ in exponents else ""
        lines.append(f"Parameter({names[id_]!r}, {value!r}{signed})")
    for id_, monomer in monomers.items():
        start = f"Parameter({reserve_name(f'{names[id_]}_0')!r}, {to_float(model.initial[id_])!r})"
        lines += ["", f"Monomer({monomer!r})", f"Initial({monomer}(), {start})"]
        lines.append(f"Observable({names[id_]!r}, {monomer}())")
    for reaction, changes in model.reactions.items():
        flux = names[reaction]
        lines += ["", f"Expression({flux!r}, {_format_product(model.rules[reaction], names)})"]
        for id_, change in changes.items():
            count, species = to_float(change), f"{monomers[id_]}()"
            rule, rate = reserve_name(f"{flux}_{names[id_]}"), reserve_name(f"{flux}_{names[id_]}_rate")
            formula = f"{abs(count)!r} * {flux}" + (f" / {names[id_]}" if count < 0 else "")
            direction = f"{species} >> None" if count < 0 else f"None >> {species}"
            lines.append(f"Rule({rule!r}, {direction}, Expression({rate!r}, {formula}))")
    return "\n".join(lines) + "\n"


def _format_product(rate: Expr, names: dict[str, str]) -> str:
    factors = (factor.args if factor.is_Pow else (factor,) for factor in (rate.args if rate.is_Mul else (rate,)))
    return " * ".join("**".join(names[symbol.name] for symbol in factor) for factor in factors)
