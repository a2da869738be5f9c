"""The public `Model`, and `load_model`."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import libsbml
import numpy as np
import symengine

from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.output_files import Inputs, write_file
from sbml_estimate.model import model as symbolic
from sbml_estimate.model import names
from sbml_estimate.model.dependency_files import collect_dependencies
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.formula import compute_initial_values
from sbml_estimate.model.model import Expr, list_symbols
from sbml_estimate.model.operators import ZERO, make_number, to_float
from sbml_estimate.model.sbml.document import is_xml
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.model.sbml.writer import write_sbml_with_values
from sbml_estimate.problem.protocols import list_action_formulas
from sbml_estimate.problem.value_overrides import DataFlow, check_simulation_values

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from sbml_estimate.formats.tables.file import TableSource


@dataclass(frozen=True, eq=False)
class Model:
    """An ODE model, from `load_model`. It is immutable.

    Attributes:
        core: The symbolic model.
        source: The file that it was read from, if any.
        inputs: The files that it derives from, which an export never replaces.
        notes: What was not applied when the file was read.
        dependencies: The further files that were loaded with it, such as submodels and imported modules.
    """

    core: symbolic.OdeModel
    source: Path | None = None
    inputs: Inputs = ()
    notes: tuple[str, ...] = ()
    dependencies: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return f"<Model {self.core.id}: {len(self.core.species)} species, {len(self.core.reactions)} reactions>"

    @property
    def species(self) -> list[str]:
        """The ids of the species."""
        return list(self.core.species)

    @property
    def parameters(self) -> dict[str, float]:
        """The estimable values by name: the constants, then each non-zero initial value as `A_0`.

        Derived quantities are excluded, so that they are recomputed when these change.
        """
        initial_values = compute_initial_values(self.core)
        free = [id_ for id_ in self.core.initial if _is_free(self.core, id_)]
        constants = {id_: initial_values[id_] for id_ in free if not _is_variable(self.core, id_)}
        return constants | {
            _get_initial_value_name(self.core, id_): initial_values[id_]
            for id_ in free
            if id_ not in constants and initial_values[id_]
        }

    def simulate(
        self,
        times: ArrayLike,
        values: Mapping[str, float] | None = None,
        select: Iterable[str] | None = None,
        engine: str = "roadrunner",
        *,
        protocol: TableSource | None = None,
    ) -> pd.DataFrame:
        """Simulate from time 0, or a COPASI model's initial time, and return a table of `time` and `select`.

        Args:
            times: The output times, in any order. `inf` is the steady state.
            values: New values of constants and initial values, by name. Derived quantities are recomputed.
            select: Names or formulas. By default the species, the other states, and a rule-based model's observables.
            engine: `roadrunner`, `compiled` or `auto`.
            protocol: A table of doses, infusions and wash-outs. If it names experiments, each is simulated, and the
                result starts with the column `experiment`.
        """
        import pandas as pd

        from sbml_estimate.problem.curves import simulate

        grid = validate_times(times, self.core.initial_time)
        columns = (
            _list_default_columns(self.core) if select is None else [select] if isinstance(select, str) else [*select]
        )
        formulas = [self._parse_selection(column) for column in columns]
        changes = resolve_values(self.core, values or {})
        require_values(self.core, changes)
        experiments = self._read_experiments(protocol, formulas)
        check_simulation_values(self.core, changes, [*formulas, *list_action_formulas(experiments)])
        curves = [simulate(self.core, grid, changes, formulas, engine, entry.actions) for entry in experiments]
        table = pd.DataFrame(
            np.column_stack([np.tile(grid, len(curves)), np.vstack(curves)]), columns=["time", *columns]
        )
        if experiments[0].id:
            table.insert(0, "experiment", np.repeat([entry.id for entry in experiments], len(grid)), True)
        return table

    def to_sbml(
        self, path: str | os.PathLike[str], values: Mapping[str, float] | None = None, overwrite: bool = False
    ) -> None:
        """Write the model as SBML, with any new `values` in place."""
        write_file(
            path, write_sbml_with_values(self.core, resolve_values(self.core, values or {})), overwrite, self.inputs
        )

    def _read_experiments(self, protocol: TableSource | None, outputs: list[Expr]) -> tuple[Experiment, ...]:
        """Return the experiments that `protocol` names, or else one with an empty id."""
        if protocol is None:
            return (Experiment(""),)
        from sbml_estimate.formats.tables.protocol import attach_protocol, check_protocol_effects, read_protocol

        rows = read_protocol(self.core, protocol)
        check_protocol_effects(DataFlow(self.core, outputs), rows)
        labels = [*dict.fromkeys(row.experiment for row in rows if row.experiment)] or [""]
        return attach_protocol([Experiment(label, (Period(self.core.initial_time),)) for label in labels], rows)

    def _parse_selection(self, text: str) -> Expr:
        if not isinstance(text, str):
            raise InputError(f"select: {text!r} is not text. Give a name or a formula, such as '[A]'.")
        return names.resolve_formula(self.core, text, "select")


def load_model(source: Any) -> Model:
    """Load a model file, a `pysb.Model`, an `SBMLDocument` or SBML text.

    A file is SBML, COPASI (.cps), BioNetGen (.bngl, .net), Antimony (.ant), a COMBINE archive (.omex) or a PySB
    script (.py). A PySB script is Python code, and is run.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, symbolic.OdeModel):
        return Model(source)
    if isinstance(source, libsbml.SBMLDocument) or is_xml(source):
        with collect_dependencies() as dependencies:
            core = read_sbml(source)
        return Model(core, inputs=tuple(dependencies), dependencies=tuple(dependencies))
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        with collect_dependencies() as dependencies:
            core, notes = _read_file(path)
        return Model(core, path, (path.resolve(), *dependencies), tuple(notes), tuple(dependencies))
    # PySB is slow to import, and is already imported if `source` is a PySB model.
    if "pysb" in sys.modules and isinstance(source, sys.modules["pysb"].Model):
        from sbml_estimate.formats.pysb.model import read_pysb

        return Model(read_pysb(source))
    raise InputError(
        f"A model cannot be loaded from a {type(source).__name__}. Give the path of a model file, "
        "a pysb.Model or a libsbml.SBMLDocument."
    )


def _read_file(path: Path) -> tuple[symbolic.OdeModel, list[str]]:
    """Return the model in the format that the suffix of `path` names, and the reader's notes."""
    suffix = path.suffix.lower()
    if suffix == ".py":
        from sbml_estimate.formats.pysb.model import read_pysb

        return read_pysb(path), []
    if suffix == ".cps":
        from sbml_estimate.formats.copasi.task import read_copasi_model

        return read_copasi_model(path), []
    if suffix in (".bngl", ".net"):
        from sbml_estimate.formats.bngl.model import read_bionetgen_model

        return read_bionetgen_model(path)
    if suffix == ".ant":
        from sbml_estimate.formats.antimony import read_antimony

        return read_antimony(path), []
    if suffix == ".omex":
        from sbml_estimate.formats.combine import extract_model

        with extract_model(path) as member:
            return _read_file(member)
    if suffix in (".yaml", ".yml"):
        raise InputError(f"{path} looks like a PEtab problem, not a model. Give the model file that it names.")
    if suffix in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} looks like a data table, not a model. Give the model first, and then the data.")
    return read_sbml(path), []


def _is_variable(model: symbolic.OdeModel, id_: str) -> bool:
    """Return whether `id_` is a species or has an ODE. A parameter that only events change is neither."""
    return id_ in model.species or id_.startswith("amount(") or model.rates.get(id_, ZERO) != ZERO


def _is_free(model: symbolic.OdeModel, id_: str) -> bool:
    """Return whether the initial value of `id_` is a literal, up to conversion by a compartment volume."""
    sources = list_symbols(model.initial[id_])
    if _is_variable(model, id_):
        return all(source in model.compartments for source in sources)
    return not sources and not id_.startswith("pending(")


def _get_initial_value_name(model: symbolic.OdeModel, id_: str) -> str:
    """Return `A_0` for the id `A`, or an unambiguous name if the model already defines that."""
    if f"{id_}_0" not in model and f"{id_}_0" not in model.aliases:
        return f"{id_}_0"
    if id_ in model.species:
        return f"amount({id_})_0" if model.species[id_].is_amount else f"[{id_}]_0"
    return id_


def _list_default_columns(model: symbolic.OdeModel) -> list[str]:
    columns = [*model.species, *(id_ for id_ in model.states if id_.isidentifier() and id_ not in model.species)]
    if model.sbml is None:
        derived = (id_ for id_ in model.rules if id_ not in model.reactions and id_ not in model.species)
        columns += [id_ for id_ in derived if not model.species.keys().isdisjoint(list_symbols(model.rules[id_]))]
    return columns


def validate_times(times: ArrayLike, start_time: float = 0.0) -> np.ndarray:
    try:
        grid = np.atleast_1d(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"times: {times!r:.80} is not a list of numbers. Give one such as [0, 1, 10].") from None
    if grid.ndim != 1 or not len(grid):
        raise InputError(f"times: an array of shape {grid.shape} was given. Give a flat list of at least one time.")
    if len(invalid := grid[~(grid >= start_time)]):
        raise InputError(f"times: {invalid[0]} cannot be reached. Simulation starts at time {start_time:g}.")
    return grid


def resolve_values(model: symbolic.OdeModel, values: Mapping[str, float]) -> dict[str, float]:
    """Return `values` by id, each converted to the unit of its symbol."""
    formulas: dict[str, Expr] = {}
    names_by_id: dict[str, str] = {}
    for name, value in values.items():
        id_, formula = names.resolve_assignment(model, str(name), _parse_value(name, value), "values")
        formulas[id_] = formula
        if names_by_id.setdefault(id_, name) != name:
            raise InputError(f"values: '{names_by_id[id_]}' and '{name}' set the same thing. Leave one of them out.")
    if all(formula.is_Number for formula in formulas.values()):
        return {id_: to_float(formula) for id_, formula in formulas.items()}
    initial_values = compute_initial_values(replace(model, initial={**model.initial, **formulas}))
    return {id_: initial_values[id_] for id_ in formulas}


def _parse_value(name: str, value: Any) -> Expr:
    try:
        if not math.isnan(value):
            return make_number(value)
    except (TypeError, OverflowError):
        pass
    raise InputError(f"values: '{name}' is {value!r:.80}. Give a number.")


def require_values(model: symbolic.OdeModel, changes: Mapping[str, float]) -> None:
    """Raise InputError if the equations read a parameter that has no value in `model` or `changes`."""
    unset = {id_ for id_, value in model.initial.items() if value == symengine.nan and id_ not in changes}
    required = model.list_reads([*model.rates.values(), *model.initial.values()]) if unset else ()
    if missing := [id_ for id_ in required if id_ in unset]:
        raise InputError(f"The model gives no value to {', '.join(missing)}. Set it in the file, or in `values`.")
