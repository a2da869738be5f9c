"""A model and data tables as a problem."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.annotations import build_annotations
from sbml_estimate.formats.tables.columns import ColumnRole, HeaderParser
from sbml_estimate.formats.tables.data import NoMeasurementsError, TableData, read_data
from sbml_estimate.formats.tables.design import fill_design_tables
from sbml_estimate.formats.tables.file import Table, TableSource, read_table
from sbml_estimate.formats.tables.interventions import Interventions
from sbml_estimate.formats.tables.names import ModelSymbolTable
from sbml_estimate.formats.tables.noise import NoiseBuilder, NoiseSpec, check_nonzero_predictions, parse_noise
from sbml_estimate.formats.tables.periods import build_experiments
from sbml_estimate.formats.tables.times import TimeOptions
from sbml_estimate.formats.tables.trends import check_no_trend, is_time_invariant
from sbml_estimate.formats.tables.units import DeclaredUnits
from sbml_estimate.model import names
from sbml_estimate.model.formula import compute_initial_values, parse_formula
from sbml_estimate.model.model import Expr, OdeModel, list_symbols
from sbml_estimate.model.operators import ZERO, to_float
from sbml_estimate.model.trajectory_functions import depends_on_time, validate_trajectory_calls
from sbml_estimate.problem.defaults import assume_bounds, choose_default_parameters
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.per_experiment import list_group_columns
from sbml_estimate.problem.problem import Measurements, Problem
from sbml_estimate.problem.selection import ParameterSpec, select_parameters
from sbml_estimate.problem.value_overrides import check_default_values, check_experiment_settings
from sbml_estimate.text_formatting import format_list

_ROLES = {
    "time": "time",
    "experiment": "the experiment's name",
    "group": "the experiment's group",
    "observable": "what the row measures",
    "value": "the measured value",
    "measured": "measured: {}",
    "sd": "the standard deviation of {}",
    "censoring": "whether the value is a limit",
    "unit": "the unit of the numbers beside it",
    "initial": "set by each experiment at the start: {}",
    "constant": "set by each experiment: {}",
    "before": "set during the pre-equilibration: {}",
}


@dataclass(frozen=True)
class TableOptions:
    """How to read the tables, and how their quantities were measured. `api.problem.Problem` describes the fields."""

    observables: Mapping[str, str] = field(default_factory=dict)
    scale: Sequence[str] = ()
    offset: Sequence[str] = ()
    noise: Mapping[str, str | float] = field(default_factory=dict)
    preequilibrate: bool | Mapping[str, float] = False
    rename: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    sheets: Sequence[str] = ()
    time: float | None = None
    time_origin: str | None = None
    protocol: TableSource | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)


def read_problem(
    model: OdeModel, sources: Sequence[TableSource], options: TableOptions, selection: ParameterSpec
) -> tuple[Problem, list[tuple[str, str]], TableData]:
    """Return the problem, a (header, description) pair for each column, and the data in the order of its rows."""
    builder = _TableProblemBuilder(model, options, selection)
    time_independent = [
        name for name, formula in builder.names.observables.items() if not depends_on_time(model, formula)
    ]
    interventions = builder.interventions
    time_independent = [name for name in time_independent if not interventions.affects(builder.names.formulas[name])]
    times = TimeOptions(
        options.time,
        options.time_origin,
        model.initial_time,
        time_independent,
        lambda: DeclaredUnits(model).get_time_unit(),
    )
    groups = list_group_columns([*(selection.estimate or ()), *selection.fix])
    tables = _read_tables(sources, options, requires_time=options.time is None and not time_independent)
    tables, rename = interventions.split_records(tables, options.observables, options.rename, options.ignore)
    parser = HeaderParser(builder.names, rename, options.ignore, groups)
    try:
        data, is_design = read_data(tables, parser, times=times), False
    except NoMeasurementsError:
        data, is_design = read_data(fill_design_tables(tables, parser), parser, times=times), True
    data.notes += interventions.check_units(data, builder.names)
    interventions.inputs.extract_curves(data)
    columns = [(m.header, builder.describe(m)) for specs in data.specs for m in specs if m.header]
    return replace(builder.build(data), is_design=is_design), columns, data


def _read_tables(sources: Sequence[TableSource], options: TableOptions, requires_time: bool) -> list[Table]:
    sheets = options.sheets
    time = next((header for header, name in options.rename.items() if name == "time"), "time")
    paths = [os.path.abspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    if not sources or len(set(paths)) < len(paths) or len(set(sheets)) < len(sheets):
        raise InputError("Give each data table once, and at least one.")
    sheet_names: list[str | None] = [*sheets] or [None]
    return [read_table(source, sheet, time, requires_time) for source in sources for sheet in sheet_names]


def _resembles_setting(points: np.ndarray) -> bool:
    """Return whether sorted `points` have no SD, are constant in each experiment, and are not all zero."""
    if points["censoring"].any():
        return False
    steps = np.diff(points["value"])[np.diff(points["experiment"]) == 0]
    return bool(steps.size > 1 and not steps.any() and points["value"].any() and np.isnan(points["sd"]).all())


class _TableProblemBuilder:
    """Builds a problem from table data, and tracks the ids that it adds to those of the model."""

    def __init__(self, model: OdeModel, options: TableOptions, selection: ParameterSpec) -> None:
        self._model, self._options, self._spec = model, options, selection
        self._declared = selection.names()
        self._new_ids: dict[str, None] = {}
        self._added: set[str] = set()
        formulas = {
            name: self._parse_formula(text, f"Observable {name!r}") for name, text in options.observables.items()
        }
        self.interventions = Interventions(model, options.protocol, options.inputs, self._parse_formula)
        self.names = ModelSymbolTable(model, formulas | self.interventions.inputs.formulas)

    def describe(self, spec: ColumnRole) -> str:
        if spec.role == "ignored":
            return f"not used ({spec.quantity})"
        if interpolation := self.interventions.inputs.interpolations.get(spec.quantity):
            return (
                f"an input ({interpolation}): {spec.quantity}" if spec.role == "measured" else "not used (an input's)"
            )
        template = "the standard error of the mean of {}" if spec.is_sem else _ROLES[spec.role]
        template = "the variance of {}" if spec.is_variance else template
        return template.format(self.names.describe(spec.quantity) if spec.quantity else "the value")

    def build(self, data: TableData) -> Problem:
        rows = self._sort_points(data)
        self._check_points(data, rows)
        experiments = self.interventions.apply(build_experiments(self._model, data, self._options.preequilibrate))
        defaults, notes = choose_default_parameters(self._model, experiments)
        noises = self._parse_noises(rows)
        noise = NoiseBuilder(data, rows, self._make_id)
        formulas, added = self._add_scaling(noise.sizes, noises)
        free_count = len(defaults) if self._spec.has_patterns() else len(self._spec.estimate or ())
        observables = noise.build_observables(formulas, noises, free_count)
        overrides = np.fromiter(noise.overrides, object, len(data.points))
        experiment, observable, time, value = (
            data.points[n].copy() for n in ("experiment", "quantity", "time", "value")
        )
        notes = [*data.notes, *(notes if self._spec.estimate is None else ()), *noise.notes]
        if equilibrated := [experiment.id for experiment in experiments if len(experiment.periods) > 1]:
            basis = "the model's own values" if self._options.preequilibrate is True else "the values given for it"
            notes.append(f"Brought to a steady state before time 0, on {basis}: {format_list(equilibrated)}.")
        added += noise.parameters
        measurements = Measurements(experiment, observable, time, value, overrides, data.points["censoring"].copy())
        problem = Problem(self._model, experiments, (*observables,), measurements, (*defaults, *added), notes=(*notes,))
        # A new name in a formula starts at 1, unless its parameter specification sets a value.
        problem = replace(problem, fixed=dict.fromkeys(self._new_ids, 1.0), annotations=build_annotations(data))
        problem = select_parameters(
            problem, self._spec, always_estimated={p.id for p in added}, unset_ids=self._new_ids.keys()
        )
        self.interventions.check_effects(problem)
        check_experiment_settings(problem, experiments, format_list(table.name for table in data.tables))
        check_default_values(problem, problem.fixed, "fix")
        check_nonzero_predictions(problem, data, [noises[observable.id] for observable in problem.observables])
        return problem

    def _parse_formula(self, text: str, location: str) -> Expr:
        def resolve(name: str) -> Expr:
            if (match := names.find_name(self._model, name, location)) is not None:
                return match
            if (initial_value := names.find_initial_value(self._model, name, location)) is not None:
                return initial_value
            if name in self._declared:
                self._new_ids[name] = None
                return Symbol(name)
            hint = names.suggest_names(self._model, name)
            raise InputError(f"{location}: '{name}' is not in the model. {hint} If it is new, estimate or fix it.")

        formula = parse_formula(str(text), resolve, location, allow_trajectory=True)
        validate_trajectory_calls(self._model, formula, location)
        if not formula.free_symbols and not math.isfinite(to_float(formula)):
            raise InputError(f"{location}: {text!r} has no finite value. Correct it.")
        return formula

    def _make_id(self, name: str) -> str:
        name = re.sub(r"\W+", "_", name.replace("[", "")).strip("_")
        while name in self._model or name in self._new_ids or name in self._added:
            name += "_"
        self._added.add(name)
        return name

    def _sort_points(self, data: TableData) -> dict[str, np.ndarray]:
        """Sort the points independently of the column order, and return each quantity's row indices."""
        rank = {id_: index for index, id_ in enumerate(self._model.species)}
        ordered = sorted(data.quantities, key=lambda q: (rank.get(self.names.get_species(q) or "", len(rank)), q))
        index = {quantity: n for n, quantity in enumerate(ordered)}
        data.points["quantity"] = np.array([index[q] for q in data.quantities])[data.points["quantity"]]
        data.points = data.points[np.lexsort([data.points[name] for name in ("time", "experiment", "quantity")])]
        data.quantities = ordered
        starts = np.searchsorted(data.points["quantity"], np.arange(1, len(ordered)))
        return dict(zip(ordered, np.split(np.arange(len(data.points)), starts), strict=True))

    def _check_points(self, data: TableData, rows: Mapping[str, np.ndarray]) -> None:
        start_time = self._model.initial_time
        if (early := data.points[data.points["time"] < start_time]).size:
            raise InputError(
                f"{data.tables[early[0]['table']].locate(early[0]['row'])}: the time {early[0]['time']:g} is before "
                f"the simulation starts, at {start_time:g}. Shift the times, or give a baseline that time."
            )
        if unused := [name for name in self._options.observables if name not in rows]:
            raise InputError(f"Observable {unused[0]!r} has no values in the data, which hold: {format_list(rows)}.")
        for quantity, indices in rows.items():
            formula = self.names.formulas[quantity]
            if is_time_invariant(self._model, formula) and not self.interventions.affects(formula):
                check_no_trend(data, quantity, data.points[indices][data.points["censoring"][indices] == 0])
            self._check_initial_measurement(data, quantity, data.points[indices])
        constants = set(self._model.constants) - self.interventions.changed_ids
        if constant := [q for q in rows if constants.issuperset(list_symbols(self.names.formulas[q]))]:
            data.notes.append(f"Read as measurements, though the model holds them constant: {format_list(constant)}.")
        flat = [q for q, indices in rows.items() if q not in constant and _resembles_setting(data.points[indices])]
        for quantity in flat:
            id_ = str(self.names.formulas[quantity])
            if id_ not in self._model.species and self._model.rates.get(id_) == ZERO:
                raise InputError(
                    f"{data.locate(data.points[rows[quantity][0]])}: the values never change, but events change "
                    f"{quantity}. If they are what it starts at, name the column '{quantity}_0'; otherwise ignore it."
                )
        if flat:
            data.notes.append(f"Read as measurements, though they never change (a dose needs _0): {format_list(flat)}.")

    def _check_initial_measurement(self, data: TableData, quantity: str, points: np.ndarray) -> None:
        """Refuse a species that is measured only at the start, by `time`: it is the substrate of initial rates."""
        has_preequilibration = self._options.preequilibrate or any(s.role == "before" for t in data.specs for s in t)
        if self._options.time != self._model.initial_time or has_preequilibration:
            return
        has_times = any(spec.role == "time" for table in set(points["table"].tolist()) for spec in data.specs[table])
        if not has_times and str(self.names.formulas[quantity]) in self._model.species and np.ptp(points["value"]):
            raise InputError(
                f"{data.locate(points[0])}: {quantity} would be a measurement at the start of the simulation. If the "
                f"column sets its initial value, name it '{quantity}_0' (--rename). Otherwise add a time column."
            )

    def _match_name(self, name: str, measured: Mapping[str, object], location: str) -> list[str]:
        """Return the measured quantity of a name, or all of them for `*`."""
        if name == "*":
            return list(measured)
        match = self.names.find(name, location, False) or self.names.find(name, location, True)
        if match is None or match[1] not in measured:
            raise InputError(f"{location}: {name!r} is not measured. Choose from: {format_list(measured)}.")
        return [match[1]]

    def _parse_noises(self, measured: Mapping[str, object]) -> dict[str, NoiseSpec]:
        noises = dict.fromkeys(measured, NoiseSpec())
        for name in sorted(self._options.noise, key=lambda name: name != "*"):
            location = "noise" if name == "*" else f"The noise of {name}"
            noise = parse_noise(self._options.noise[name], partial(self._parse_formula, location=location), location)
            noises |= dict.fromkeys(self._match_name(name, measured, "noise"), noise)
        return noises

    def _add_scaling(
        self, sizes: dict[str, float], noises: dict[str, NoiseSpec]
    ) -> tuple[dict[str, Expr], list[Parameter]]:
        """Return each quantity's formula with its unknown scale and offset, and those parameters."""
        formulas, added = {quantity: self.names.formulas[quantity] for quantity in sizes}, []
        for quantity in {q: None for name in self._options.scale for q in self._match_name(name, sizes, "scale")}:
            level = self._estimate_magnitude(formulas[quantity])
            added.append(
                replace(assume_bounds(self._make_id(f"scale_{quantity}"), sizes[quantity] / level), role="observation")
            )
            formulas[quantity] *= Symbol(added[-1].id)
        for quantity in {q: None for name in self._options.offset for q in self._match_name(name, sizes, "offset")}:
            id_, bound = self._make_id(f"offset_{quantity}"), 2 * sizes[quantity]
            offset = Parameter(id_, 0.0, -bound, bound, "lin", assumed=(True, True))
            positive = noises[quantity].is_logarithmic
            added.append(replace(assume_bounds(id_, bound / 100) if positive else offset, role="observation"))
            formulas[quantity] += Symbol(id_)
        return formulas, added

    def _estimate_magnitude(self, formula: Expr) -> float:
        """Return the maximum initial magnitude of the states in `formula`, or else the median of all states."""
        sizes = [size for id_ in self._model.list_reads([formula]) if (size := self._initial_sizes.get(id_))]
        return max(sizes) if sizes else float(np.median([*self._initial_sizes.values()] or [1.0]))

    @cached_property
    def _initial_sizes(self) -> dict[str, float]:
        starts = compute_initial_values(self._model)
        return {id_: abs(starts[id_]) for id_ in self._model.states if abs(starts[id_]) > 0}
