"""A problem rearranged to the rules of PEtab: valid ids, and parameters that are either global or set by conditions."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import libsbml
from symengine import Symbol

from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.model import TIME, Expr, list_symbols, sort_definitions, substitute_symbols
from sbml_estimate.model.operators import ZERO, make_number
from sbml_estimate.model.sbml.writer import IdAllocator, assign_sbml_ids, write_sbml
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Problem

_TRIGONOMETRIC = [
    f"{arc}{name}{h}" for name in ("sin", "cos", "tan", "cot", "sec", "csc") for arc in ("", "arc") for h in ("", "h")
]
RESERVED_IDS = frozenset(
    [
        *("true", "false", "inf", "nan", "time"),
        *(
            "pow",
            "exp",
            "sqrt",
            "log",
            "ln",
            "log2",
            "log10",
            "piecewise",
            "abs",
            "sign",
            "min",
            "max",
            *_TRIGONOMETRIC,
        ),
        *("na", "null", "none", "infinity"),  # pandas reads these cells as missing values or numbers.
        *("conditionid", "conditionname"),  # The other columns of a v1 condition table are ids.
    ]
)
"""In lower case. PEtab reserves its keywords and function names in any case."""


class ExportLayout:
    """The contents of an exported problem's tables, independent of the PEtab version.

    In the formulas here, a parameter of the table has the symbol `parameter <id>`, since a problem's parameter may
    share its id with a part of the model that it is not.

    Attributes:
        rows: The rows of the parameter table, by the problem's ids. A fixed value has equal bounds.
        experiments: In each period that computes the constants anew, the changes are over the table's parameters
            alone, and include those parameters whose targets PEtab allows only conditions to set.
        ids: The PEtab id of every symbol.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._model = problem, problem.model
        self._changed = {id_ for e in problem.experiments for period in e.periods for id_ in period.changes}
        fixed = [
            Parameter(id_, value, value, value, "lin", target=id_ if id_ in self._model.initial else None)
            for id_, value in problem.fixed.items()
        ]
        self.rows = {parameter.id: parameter for parameter in (*fixed, *problem.parameters)}
        targeted = {p.target: p for p in self.rows.values() if p.target is not None}
        self._global = {id_: self.get_symbol(p.id) for id_, p in targeted.items() if self._may_be_global(id_)}
        self._by_condition = {id_: self.get_symbol(p.id) for id_, p in targeted.items() if id_ not in self._global}
        self._in_periods = {Symbol(id_): self.get_symbol(id_) for id_ in self.rows}
        self._in_later_periods = {
            Symbol(id_): self.get_symbol(id_) for id_ in self.rows if id_ not in self._model.rates
        }
        self._in_observables = {Symbol(id_): self.get_symbol(id_) for id_ in self.rows if id_ not in self._model}
        self.experiments = tuple(map(self._convert_experiment, problem.experiments))
        self._used = self._find_used_symbols()
        self._assign_ids()

    @staticmethod
    def get_symbol(parameter: str) -> Expr:
        """Return the symbol of the parameter table's row `parameter`."""
        return Symbol(f"parameter {parameter}")

    def convert_observable(self, formula: Expr) -> Expr:
        """Return an observable or noise `formula` in the layout's symbols."""
        return substitute_symbols(formula, self._in_observables)

    def convert_override(self, formula: Expr) -> Expr:
        """Return a placeholder override `formula` in the layout's symbols."""
        return substitute_symbols(formula, self._in_periods)

    def format_sbml(self) -> str:
        """Return the source SBML if it is valid and has every required id, or else generated SBML."""
        if self._model is self._problem.model and self._model.sbml is not None:
            document = libsbml.readSBMLFromString(self._model.sbml)
            required_ids = {id_ for id_ in self._model.initial if "." not in id_}
            required_ids |= {id_ for id_ in (*self._used, *self._global) if id_ in self._model}
            # A reserved id is valid in the document if no table can reference it.
            derived = (id_ for id_ in self._model.constants if self._model.initial[id_].free_symbols)
            referenced = {*self._used, *self._global, *derived}
            renamed = (id_ for id_ in required_ids if self.ids[id_] != id_)
            ids_match = not any(id_ in referenced or id_.lower() == "time" for id_ in renamed)
            if required_ids <= _list_global_ids(document.getModel()) and ids_match:
                document.setConsistencyChecks(libsbml.LIBSBML_CAT_UNITS_CONSISTENCY, False)
                document.checkConsistency()
                if not any(map(document.getNumErrors, (libsbml.LIBSBML_SEV_ERROR, libsbml.LIBSBML_SEV_FATAL))):
                    return self._model.sbml
        return write_sbml(self._model, reserved_ids=RESERVED_IDS)

    def expand_resets(self, experiment: Experiment) -> Iterator[Period]:
        """Yield the periods with `resets_constants`, which v2 lacks, replaced by explicit assignments."""
        model = self._model
        previous: dict[str, Expr | None] = {}
        derived = [id_ for id_ in model.constants if model.initial[id_].free_symbols]
        for index, period in enumerate(experiment.periods):
            changes = dict(period.changes)
            if index == 0 or period.resets_constants:
                ids = dict.fromkeys([*derived, *(id_ for id_ in (*previous, *changes) if id_ not in model.rates)])
                current = self._expand_initial_values(period, ids) if len(experiment.periods) > 1 else {}
                if index:
                    changes |= {id_: value for id_, value in current.items() if previous.get(id_) != value}
                previous = dict(current)
            else:
                previous = previous | dict.fromkeys(changes)
            yield Period(period.start, changes)

    def merge_periods(self, periods: Iterable[Period]) -> list[Period]:
        """Compose the results of `expand_resets` that start at the same time, since PEtab applies those at once."""
        merged: list[Period] = []
        for period in periods:
            if not merged or merged[-1].start != period.start:
                merged.append(period)
                continue
            earlier, pinned = merged.pop(), {}
            values = dict(earlier.changes)
            if not merged:
                # The initial assignments that read a changed id must keep the values that they had before the change.
                definitions = {**self._model.rules, **self._model.initial}
                affected = set(period.changes)
                for id_ in sort_definitions(definitions, self._model.initial):
                    if id_ not in self._global and not affected.isdisjoint(list_symbols(definitions[id_])):
                        affected.add(id_)
                pinned = self._expand_initial_values(earlier, [id_ for id_ in self._model.initial if id_ in affected])
                read_ids = {
                    id_ for value in period.changes.values() for id_ in list_symbols(value) if id_ in self._model
                }
                values = self._expand_initial_values(earlier, read_ids)
            replacements = {Symbol(id_): value for id_, value in values.items()}
            changes = {id_: substitute_symbols(value, replacements) for id_, value in period.changes.items()}
            merged.append(Period(period.start, {**earlier.changes, **pinned, **changes}))
        return merged

    def _may_be_global(self, id_: str) -> bool:
        model = self._model
        return not (id_ in model.rates or id_ in model.species or id_ in model.compartments or id_ in self._changed)

    def _convert_experiment(self, experiment: Experiment) -> Experiment:
        periods: list[Period] = []
        for period in experiment.periods:
            symbols = self._in_later_periods if periods and not period.resets_constants else self._in_periods
            changes = {id_: substitute_symbols(value, symbols) for id_, value in period.changes.items()}
            if not periods or period.resets_constants:
                defaults = self._by_condition
                if periods:
                    # PEtab transfers every species between periods, whereas `OdeModel` transfers only states.
                    species = (id_ for id_ in periods[0].changes if id_ in self._model.species)
                    defaults = {id_: self._model.initial[id_] for id_ in species} | defaults
                    defaults = {id_: value for id_, value in defaults.items() if id_ not in self._model.rates}
                changes = self._expand_initial_values(replace(period, changes=defaults | changes), defaults | changes)
            periods.append(replace(period, changes=changes))
        return replace(experiment, periods=tuple(periods))

    def _expand_initial_values(self, period: Period, requested_ids: Iterable[str]) -> dict[str, Expr]:
        """Return the initial values of `requested_ids` in `period`, as formulas of the table's parameters."""
        layers: list[Mapping[str, Expr]] = [period.changes, self._global, self._by_condition]
        definitions: Mapping[str, Expr] = ChainMap(*layers, self._model.initial, self._model.rules)  # type: ignore[arg-type]
        values = {TIME: make_number(period.start) if math.isfinite(period.start) else ZERO}
        for id_ in sort_definitions(definitions, requested_ids):
            values[Symbol(id_)] = substitute_symbols(definitions[id_], values)
        return {id_: values[Symbol(id_)] for id_ in requested_ids}

    def _find_used_symbols(self) -> set[str]:
        problem, periods = self._problem, [period for e in self.experiments for period in e.periods]
        formulas = [self.convert_observable(formula) for o in problem.observables for formula in (o.formula, o.noise)]
        formulas += [value for period in periods for value in period.changes.values()]
        symbols = [{*list_symbols(o.formula), *list_symbols(o.noise)} for o in problem.observables]
        overrides = {
            value
            for index, row in zip(problem.measurements.observable, problem.measurements.overrides, strict=True)
            for placeholder, value in zip(problem.observables[index].placeholders, row, strict=True)
            if not isinstance(value, float) and placeholder in symbols[index]
        }
        formulas += map(self.convert_override, overrides)
        used = {id_ for formula in formulas for id_ in list_symbols(formula)}
        return used.union(*(period.changes for period in periods))

    def _assign_ids(self) -> None:
        """Assign PEtab ids, and add a model constant for each unused estimated parameter."""
        model, targets = self._model, {symbol.name: target for target, symbol in self._global.items()}
        estimated = {parameter.id for parameter in self._problem.parameters}
        unused = [
            id_
            for id_ in self.rows
            if self.get_symbol(id_).name not in self._used and self.get_symbol(id_).name not in targets
        ]
        self.rows = {id_: row for id_, row in self.rows.items() if id_ not in unused or id_ in estimated}
        self.ids = assign_sbml_ids(model, RESERVED_IDS)
        self._id_generator = IdAllocator(self.ids.values(), RESERVED_IDS)
        for id_ in self.rows:
            name = self.get_symbol(id_).name
            self.ids[name] = self.ids[targets[name]] if name in targets else self.create_id(id_)
        # PEtab rejects a parameter that nothing references.
        constants = {self.ids[self.get_symbol(id_).name]: ZERO for id_ in unused if id_ in estimated}
        if constants:
            self._model = replace(model, initial={**model.initial, **constants})

    def create_id(self, name: str) -> str:
        """Return a unique id derived from `name`."""
        return self._id_generator.allocate(name)


def _list_global_ids(sbml: libsbml.Model) -> set[str]:
    kinds = sbml.getListOfSpecies(), sbml.getListOfParameters(), sbml.getListOfCompartments(), sbml.getListOfReactions()
    return {element.getId() for elements in kinds for element in elements}
