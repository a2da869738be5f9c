"""Read a COPASI parameter estimation task as a `Problem`, and export fitted values to a copy of its file."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.formats.copasi.agreement import check_objective, defer_initial_events
from sbml_estimate.formats.copasi.constraints import build_constraints
from sbml_estimate.formats.copasi.model import Quantity, QuantityResolver, build_model, call_copasi
from sbml_estimate.formats.fitted_model import get_model_values
from sbml_estimate.formats.open_bounds import close_open_bounds
from sbml_estimate.formats.parameter_roles import assign_roles
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.formula import compute_initial_values, evaluate_formula
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.operators import ONE, make_number
from sbml_estimate.problem.defaults import describe_assumed
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Measurements, Observable, Problem
from sbml_estimate.problem.relations import Constraint
from sbml_estimate.problem.ties import compute_tied_values
from sbml_estimate.text_formatting import format_list

_NOISE = "1 / sqrt(weight)"


def read_copasi_model(path: str | os.PathLike[str]) -> OdeModel:
    """Return the model of a `.cps` file, ignoring its tasks."""
    return build_model(call_copasi(Path(path), "describe_model"), Path(path))


def export_fitted_task(source: Path, problem: Problem, estimates: Mapping[str, float], name: str) -> dict[str, bytes]:
    """Return the content, by relative path, of a copy of `source` called `name` and of its data files.

    The estimates are its start values, and the model's where all experiments share them. The data files are in the
    directory `<stem>_data`, so that the two can be moved together.
    """
    starts, values = CopasiTask(source).compute_fitted_values(problem, estimates)
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary).resolve() / name
        data_directory = path.with_name(f"{path.stem}_data")
        call_copasi(source, "save_copy", starts, values, str(path), str(data_directory))
        data_files = {f"{data_directory.name}/{file.name}": file.read_bytes() for file in data_directory.glob("*")}
        # COPASI also stores the paths of report targets and of an imported SBML file. Keep only their file names.
        task = re.sub(rb'(<(?:Report [^>]*target|SBMLReference file)=")[^"]*[/\\]', rb"\1", path.read_bytes())
    return {name: task, **data_files}


@dataclass(frozen=True)
class _FitItem:
    """A fit item.

    Attributes:
        experiments: The names of the experiments that it applies to. Empty for all.
        change: The (state or constant, formula in `id`) that it assigns. None if it has no effect.
    """

    id: str
    start: float
    experiments: tuple[str, ...]
    change: tuple[str, Expr] | None


class CopasiTask:
    """A COPASI parameter estimation task, with its quantities resolved to model ids.

    Attributes:
        sources: The `.cps` file and its data files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = call_copasi(path, "describe_task")
        self.sources = [path, *map(Path, self.description["files"])]
        self._exported_model = build_model(self.description, path)
        self.model = defer_initial_events(self._exported_model)
        self.quantities = QuantityResolver(self.model, self.description["particles_per_amount"], path)
        self.notes: list[str] = []
        self._initial_values = compute_initial_values(self.model)
        self._literal_species = [
            quantity["id"]
            for quantity in self.description["settable"]
            if quantity["kind"] == "species" and not quantity["is_computed"]
        ]
        self.items = list(self._generate_items())
        self._shared_changes = dict(item.change for item in self.items if item.change and not item.experiments)
        # As in COPASI, the last item for a quantity takes precedence.
        shared = {item.change[0]: item for item in self.items if item.change and not item.experiments}
        self.targets = {item.id: id_ for id_, item in shared.items() if item.change == (id_, Symbol(item.id))}

    def build_problem(self) -> Problem:
        """Return the task as a `Problem`, after checking its objective against COPASI's."""
        names, experiments, observables, measurements = self._build_data()
        unscaled, constraints = self._build_parameters()
        named_experiments = list(zip(names, experiments, strict=True))
        constraints += build_constraints(self.description, self.quantities, named_experiments, self._shared_changes)
        problem = Problem(self.model, experiments, observables, measurements, tuple(unscaled), relative_noise=True)
        parameters = tuple(map(_assign_search_range, assign_roles(problem)))
        groups = {
            "The validation experiments take no part in the fit, and are not scored": self.description["validation"],
            "As in COPASI, a start value outside its bounds was moved to the nearer one": [
                item.id for item, p in zip(self.items, unscaled, strict=True) if item.start != p.value
            ],
        }
        notes = [f"{text}: {format_list(ids)}." for text, ids in groups.items() if ids]
        problem = replace(problem, parameters=parameters, constraints=tuple(constraints))
        if self.description["objectives"] is None:
            notes.append("COPASI cannot simulate the start values, so its objective was not compared with this one.")
        else:
            check_objective(problem, self.description["objectives"], names, self.path)
        return replace(problem, notes=(*dict.fromkeys(self.notes), *notes, *describe_assumed(parameters)))

    def compute_fitted_values(
        self, problem: Problem, estimates: Mapping[str, float]
    ) -> tuple[list[tuple[float, float, float]], list[float | None]]:
        """Return each fit item's fitted value and bounds, and each settable quantity's value (None if unchanged)."""
        if problem.model.initial.keys() not in (self.model.initial.keys(), self._exported_model.initial.keys()):
            raise InputError(f"{self.path} is not the task that was fitted. Give that file, or fit this one.")
        values = get_model_values(problem, estimates)
        initial_values = compute_initial_values(self.model, values)
        item_values = {id_: initial_values[target] for id_, target in self.targets.items()} | {
            **problem.fixed,
            **estimates,
        }
        item_values |= {tie.name: value for tie, value in compute_tied_values(problem, estimates) if not tie.target}
        starts = [item_values.get(item.id, item.start) for item in self.items]
        # A fitted volume preserves amounts, including those of species that some experiments override.
        fitted = {item.id: start for item, start in zip(self.items, starts, strict=True)}
        amount_changes = self.quantities.preserve_amounts(self._literal_species, self._shared_changes, {})
        values = {id_: evaluate_formula(formula, fitted) for id_, formula in amount_changes.items()} | values
        initial_values = compute_initial_values(self.model, values)
        settable = [
            evaluate_formula(self.quantities.build_initial_formula(quantity), initial_values)
            if change and change[0] in values
            else None
            for quantity in self.description["settable"]
            for change in [self.quantities.resolve_assignment(quantity, ONE)]
        ]
        bounds = {parameter.id: (parameter.lower, parameter.upper) for parameter in problem.parameters}
        return [(start, *bounds.get(id_, (start, start))) for id_, start in fitted.items()], settable

    def _evaluate_initial(self, quantity: Quantity | float) -> float:
        return (
            evaluate_formula(self.quantities.build_initial_formula(quantity), self._initial_values)
            if isinstance(quantity, dict)
            else quantity
        )

    def _generate_items(self) -> Iterator[_FitItem]:
        """Yield the fit items, without their bounds."""
        used_ids: set[str] = set()
        for item in self.description["items"]:
            id_ = self.quantities.get_name(item["quantity"])
            id_ += f"@{','.join(item['experiments'])}" if item["experiments"] else ""
            while id_ in used_ids:
                id_ += "'"
            used_ids.add(id_)
            start = self._evaluate_initial(item["quantity"]) if math.isnan(item["start"]) else item["start"]
            change = self.quantities.resolve_assignment(item["quantity"], Symbol(id_))
            yield _FitItem(id_, start, tuple(item["experiments"]), change)

    def _build_parameters(self) -> tuple[list[Parameter], list[Constraint]]:
        """Return a parameter for each fit item, and a constraint for each bound that depends on fit items.

        The parameter's own bound is then the outermost value of the item that bounds it, or else open.
        """
        parameters: dict[str, Parameter] = {}
        constraints, starts = [], {item.id: item.start for item in self.items}
        for index, (item, description) in enumerate(zip(self.items, self.description["items"], strict=True)):
            bounds = [self._build_bound(bound, index) for bound in description["bounds"]]
            limits = [evaluate_formula(bound, {}) for bound in bounds]
            for side, bound in enumerate(bounds):
                if bound.free_symbols:
                    other = parameters.get(str(bound)) or Parameter("", 0.0, -math.inf, math.inf)
                    limits[side] = (other.lower, other.upper)[side]
                    name = str(bound) if bound.is_Symbol else description["bounds"][side]["display"]
                    sides = (Symbol(item.id), bound) if side else (bound, Symbol(item.id))
                    constraints.append(Constraint(f"{item.id} {'<=' if side else '>='} {name}", *sides))
            lower, upper = limits
            if not (lower <= upper and lower < math.inf and upper > -math.inf and math.isfinite(item.start)):
                raise InputError(
                    f"{self.path}: the fit item {item.id} starts at {item.start:g} between {lower:g} and {upper:g}. "
                    "In COPASI, give it a finite start value, and a lower bound below the upper one."
                )
            start_lower, start_upper = (evaluate_formula(bound, starts) for bound in bounds)
            starts[item.id] = min(max(item.start, start_lower), start_upper)
            parameters[item.id] = Parameter(item.id, starts[item.id], lower, upper, target=self.targets.get(item.id))
        return list(parameters.values()), constraints

    def _build_bound(self, bound: Quantity | float, item_index: int) -> Expr:
        """Return a bound as a formula over fit items. As in COPASI, it names the last earlier item for its quantity."""
        if not isinstance(bound, dict):
            return make_number(bound)
        for index in reversed(range(item_index)):
            if self.description["items"][index]["quantity"] == bound:
                return Symbol(self.items[index].id)
        return self.quantities.expand_initial(self.quantities.build_initial_formula(bound), self._shared_changes)

    def _build_data(self) -> tuple[list[str], tuple[Experiment, ...], tuple[Observable, ...], Measurements]:
        """Return COPASI's name for each experiment, the experiments, the observables and the measurements."""
        names: list[str] = []
        experiments: list[Experiment] = []
        observables: dict[str, int] = {}
        formulas: list[Expr] = []
        blocks = []
        for description in self.description["experiments"]:
            for quantity in description["dependent"]:
                if observables.setdefault(quantity["display"], len(observables)) == len(formulas):
                    formulas.append(self.quantities.build_formula(quantity))
            indices = np.array([observables[quantity["display"]] for quantity in description["dependent"]])
            values, scales = np.array(description["values"]), np.array(description["scales"])
            rows, columns = np.nonzero(self._build_data_mask(description, values, scales))
            if description["times"] is None:
                used, runs = np.unique(rows, return_inverse=True)
                added, times = [self._build_experiment(description, row) for row in used], np.full(len(rows), np.inf)
            else:
                added, runs = [self._build_experiment(description, 0)] if len(rows) else [], np.zeros_like(rows)
                times = np.array(description["times"])[rows]
            noise = 1 / scales[rows, columns]
            blocks.append((runs + len(experiments), indices[columns], times, values[rows, columns], noise))
            experiments += added
            names += [description["name"]] * len(added)
        if not experiments:
            raise InputError(f"{self.path}: ")
        experiment, observable, time, value, noise = map(np.concatenate, zip(*blocks, strict=True))
        used, observable = np.unique(observable, return_inverse=True)
        ids = list(observables)
        measured = tuple(Observable(ids[k], formulas[k], Symbol(_NOISE), placeholders=(_NOISE,)) for k in used)
        overrides = np.fromiter(((level,) for level in noise.tolist()), dtype=object, count=len(noise))
        return names, tuple(experiments), measured, Measurements(experiment, observable, time, value, overrides)

    def _build_data_mask(self, description: dict[str, Any], values: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return the mask of the cells in the objective, shaped (rows, dependent columns)."""
        location, present = f"{description['file']}, experiment '{description['name']}'", ~np.isnan(values)
        if not np.isfinite(values[present]).all() or not np.isfinite(scales[present]).all():
            raise InputError(f"{location}: a value or its weight is not finite. Correct it, or leave the cell empty.")
        start = self.model.initial_time
        if invalid := [time for time in description["times"] or () if not start <= time < math.inf]:
            raise InputError(
                f"{location}: the time {invalid[0]:g} is outside a simulation from {start:g} on. Remove it."
            )
        dropped = {"empty or not a number": ~present, "of weight zero": present & (scales == 0)}
        for reason, cells in dropped.items():
            if cells.any():
                self.notes.append(f"{location}: as in COPASI, {cells.sum()} cells that are {reason} do not count.")
        return present & (scales != 0)

    def _build_experiment(self, description: dict[str, Any], row: int) -> Experiment:
        """Return the experiment for a time course, or for `row` of steady-state data."""
        name, settings = description["name"], {}
        applied = [item for item in self.items if name in item.experiments or not item.experiments]
        items = dict(item.change for item in applied if item.change)
        for quantity, value in zip(description["independent"], description["settings"][row], strict=True):
            settings.update(self._resolve_setting(quantity, value, description))
        changes = {id_: value for id_, value in items.items() if not (value.is_Symbol and value.name in self.targets)}
        changes |= settings | self.quantities.preserve_amounts(self._literal_species, items, settings)
        start, method = self.model.initial_time, self.description["steady_state"]
        if description["times"] is None:
            return Experiment(f"{name} row {row + 1}", (Period(start, changes, steady_state=method),))
        if description["starts_steady"]:
            return Experiment(name, (Period(-math.inf, changes, steady_state=method), Period(start)))
        return Experiment(name, (Period(start, changes),))

    def _resolve_setting(self, quantity: Quantity, value: float, description: dict[str, Any]) -> dict[str, Expr]:
        if not math.isfinite(value):
            raise InputError(
                f"{description['file']}: experiment '{description['name']}' gives no number for {quantity['display']}. "
                "Put one in its first row."
            )
        change = self.quantities.resolve_assignment(quantity, make_number(value))
        if change is None:
            self.notes.append(f"As in COPASI, the column {quantity['display']} has no effect: it is no initial value.")
        return dict([change]) if change else {}


def _assign_search_range(parameter: Parameter) -> Parameter:
    """Return `parameter` with a scale and finite bounds. An unbounded model parameter keeps its sign."""
    lower, upper = parameter.lower, parameter.upper
    value = min(max(parameter.value, lower), upper)
    if parameter.role == "model" and (lower, upper) == (-math.inf, math.inf) and value != 0:
        lower, upper = (0.0, upper) if value > 0 else (lower, 0.0)
    scale: Any = "lin" if lower < 0 < upper or value == 0 else "log"
    return close_open_bounds(replace(parameter, value=value, lower=lower, upper=upper, scale=scale))
