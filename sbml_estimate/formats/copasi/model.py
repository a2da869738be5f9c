"""Import the model of a COPASI file, and resolve COPASI's object references."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
from collections import ChainMap
from dataclasses import replace
from pathlib import Path
from typing import Any

from symengine import Symbol

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.copasi import process
from sbml_estimate.model import names
from sbml_estimate.model.model import TIME, Expr, OdeModel, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.model.network import get_amount_factor, get_amount_id, get_volume
from sbml_estimate.model.operators import ONE, ZERO, make_number
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.model.sbml.xml import read_model_file

Quantity = dict[str, Any]
"""A model quantity, as `process.CopasiFile` serializes it."""
Changes = dict[str, Expr]


def call_copasi(path: Path, method: str, *arguments: Any) -> Any:
    """Return the result of `process.CopasiFile(path).method(*arguments)`, called in a subprocess."""
    if importlib.util.find_spec("COPASI") is None:
        raise InputError(f"Reading {path} needs python-copasi. Install it with: pip install 'sbml-estimate[copasi]'")
    if b"<COPASI" not in read_model_file(path):
        raise InputError(f"{path} is not a COPASI file. Save the model from COPASI as .cps.")
    request = json.dumps({"path": str(path), "method": method, "arguments": arguments})
    # -P keeps a stray module in the working directory from being imported.
    command = [sys.executable, "-P", "-m", process.__name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        completed = subprocess.run(
            command, input=request.encode(), capture_output=True, env=environment, timeout=limits.MAX_COPASI_SECONDS
        )
        response = json.loads(completed.stdout.rstrip().rpartition(b"\n")[2])
    except subprocess.TimeoutExpired:
        raise InputError(
            f"COPASI timed out on {path} after {limits.MAX_COPASI_SECONDS} s. It may be corrupt."
        ) from None
    except ValueError:
        reason = (
            completed.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            or f"status {completed.returncode}"
        )
        raise InputError(f"COPASI crashed on {path} ({reason}). Open it in COPASI, and save it again.") from None
    if "error" in response:
        raise (UnsupportedError if response["unsupported"] else InputError)(response["error"])
    return response["result"]


def build_model(description: dict[str, Any], path: Path) -> OdeModel:
    """Return the model of COPASI's SBML export, with aliases for the names that the export loses."""
    try:
        model = read_sbml(description["sbml"])
    except InputError as error:
        raise type(error)(str(error).replace("The SBML text", f"The model of {path}")) from None
    # A local parameter that an expression refers to is exported as a global one.
    promoted = {
        id_: local
        for local in description["settable"]
        if local["kind"] == "local"
        and _find_local_id(model, local) is None
        and (id_ := _find_promoted_id(model, local))
    }
    templates = ("{reaction}.{name}", "({reaction}).{name}", "{id}.{name}")
    aliases = {template.format(**local): (id_,) for id_, local in promoted.items() for template in templates}
    return replace(model, aliases={**model.aliases, **aliases}, initial_time=description["initial_time"])


def _find_local_id(model: OdeModel, local: Quantity) -> str | None:
    ids = (f"{local['id']}.{local['name']}", *model.aliases.get(local["name"], ()))
    return next((id_ for id_ in ids if id_ in model and id_.startswith(f"{local['id']}.")), None)


def _find_promoted_id(model: OdeModel, local: Quantity) -> str | None:
    ids = model.aliases.get(f"{local['reaction']}_{local['name']}", (f"{local['id']}_{local['name']}",))
    return next((id_ for id_ in reversed(ids) if id_ in model.initial), None)


class QuantityResolver:
    """Translates COPASI's references into the model's ids."""

    def __init__(self, model: OdeModel, particles_per_amount: float, path: Path) -> None:
        self._model, self._particles, self._path = model, make_number(particles_per_amount), path
        self._definitions = {**model.initial, **model.rules}

    def build_formula(self, quantity: Quantity) -> Expr:
        """Return the formula for `quantity` as a function of time."""
        model, id_, reference = self._model, self._get_id(quantity), quantity["reference"]
        is_constant = id_ in model.initial and id_ not in model.rates
        if id_ is not None and reference in ("Rate", "ParticleNumberRate"):
            unit = self._get_unit_factor(id_, "Concentration" if reference == "Rate" else "ParticleNumber")
            if id_ in model.initial and model.rates.keys().isdisjoint(model.list_reads([unit])):
                return model.rates.get(id_, ZERO) * unit
        elif id_ is not None and (is_constant or not reference.startswith("Initial")):
            reference = reference.removeprefix("Initial")
            if reference in ("Value", "Volume", "Concentration", "ParticleNumber", "Flux", "ParticleFlux"):
                return Symbol(id_) * self._get_unit_factor(id_, reference)
        raise UnsupportedError(
            f"{self._path}: data for {quantity['display']} are not supported, nor is a constraint on it. Use a "
            "global quantity whose assignment computes it."
        )

    def build_initial_formula(self, quantity: Quantity) -> Expr:
        """Return the formula for the initial value of `quantity`, over the model's states and constants."""
        formula = self.build_formula(quantity | {"reference": quantity["reference"].removeprefix("Initial")})
        return substitute_symbols(self._model.inline_rules(formula), {TIME: make_number(self._model.initial_time)})

    def resolve_assignment(self, quantity: Quantity, value: Expr) -> tuple[str, Expr] | None:
        """Return the (id, formula) that sets `quantity` to `value`, or None if that has no effect on a simulation."""
        id_, reference = self._get_id(quantity), quantity["reference"]
        if id_ is None or not (quantity["kind"] == "local" or reference.startswith("Initial")):
            return None
        unit = self._get_unit_factor(id_, reference.removeprefix("Initial"))
        return names.resolve_assignment(self._model, id_, value / unit, f"{self._path}, {quantity['display']}")

    def preserve_amounts(self, species: list[str], items: Changes, settings: Changes) -> Changes:
        """Return the changes that preserve the amounts of `species` when a volume changes, as in COPASI.

        COPASI applies the fit `items` first, then the experiment's `settings`.
        """
        model, amount_changes = self._model, {}
        stages: tuple[Changes, ...] = {}, items, items | settings
        for compartment in model.compartments:
            sizes = [self.expand_initial(Symbol(compartment), changes) for changes in stages]
            for id_ in species if len(set(sizes)) > 1 else ():
                if model.species[id_].compartment == compartment:
                    target, per_amount = names.resolve_assignment(model, get_amount_id(id_), ONE, str(self._path))
                    stage = 2 if target in settings else 1 if target in items else 0
                    if sizes[stage] != sizes[2]:
                        start = stages[stage].get(target, model.initial[target]) / per_amount
                        amount_changes[target] = self.expand_initial(start, stages[stage]) * self.expand_initial(
                            per_amount, stages[2]
                        )
        return amount_changes

    def expand_initial(self, formula: Expr, changes: Changes) -> Expr:
        """Return `formula` at the initial time, in terms of the fit items in `changes`."""
        definitions = ChainMap(dict.fromkeys(changes, ZERO), self._definitions)
        values = {TIME: make_number(self._model.initial_time)}
        for id_ in sort_definitions(definitions, list_symbols(formula)):
            values[Symbol(id_)] = changes[id_] if id_ in changes else substitute_symbols(definitions[id_], values)
        return substitute_symbols(formula, values)

    def get_name(self, quantity: Quantity) -> str:
        """Return COPASI's name for `quantity` if `model.names` resolves it, and otherwise its id."""
        name, id_ = quantity["name"], self._get_id(quantity)
        if quantity["kind"] == "species":
            return quantity["display"]
        if "reaction" in quantity:
            name = f"{quantity['reaction']}.{name}"
        try:
            return name if id_ is None or names.resolve_name(self._model, name, "") == Symbol(id_) else id_
        except InputError:
            return str(id_)

    def _get_id(self, quantity: Quantity) -> str | None:
        if quantity["kind"] == "local":
            return _find_local_id(self._model, quantity) or _find_promoted_id(self._model, quantity)
        return quantity["id"] if quantity["kind"] != "unused local" else None

    def _get_unit_factor(self, id_: str, reference: str) -> Expr:
        """Return the factor that converts the symbol `id_` to the unit of COPASI's `reference`."""
        if id_ not in self._model.species:
            return self._particles if reference == "ParticleFlux" else ONE
        amount = get_amount_factor(self._model, id_)
        return amount * self._particles if reference == "ParticleNumber" else amount / get_volume(self._model, id_)
