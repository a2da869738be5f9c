"""The python-copasi calls, run as a subprocess that reads a JSON request and writes a JSON response.

COPASI is C++ with global state, and a damaged file can crash it, so it is isolated in a subprocess, which
has few imports, to start quickly.
"""

from __future__ import annotations

import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError

_KINDS = {"Metabolite": "species", "ModelValue": "global", "Compartment": "compartment", "Reaction": "reaction"}
_SCORING_TOLERANCE = 1e-9


class CopasiFile:
    """An open `.cps` file."""

    def __init__(self, path: str) -> None:
        import COPASI

        self.copasi, self.path = COPASI, path
        self.document = COPASI.CRootContainer.addDatamodel()
        self._call_checked(lambda: self.document.loadModel(str(Path(path).resolve())), "COPASI cannot read it")
        self.model = self.document.getModel()
        tasks = [self.document.getTask(index) for index in range(self.document.getNumTasks())]
        self.tasks = {task.getType(): task for task in reversed(tasks)}
        self.task = self.tasks[COPASI.CTaskEnum.Task_parameterFitting]
        self.problem = self.task.getProblem()

    def describe_model(self) -> dict[str, Any]:
        """Return the model as SBML, its settable initial values and its initial time."""
        sbml = self._call_checked(
            lambda: self.document.exportSBMLToString(3, 1), "COPASI cannot export its model as SBML"
        )
        settable = [quantity for quantity, _ in self._iterate_settable()]
        return {"sbml": sbml, "settable": settable, "initial_time": self.model.getInitialTime()}

    def describe_task(self) -> dict[str, Any]:
        """Return the model, fit items, constraints, and experiments with COPASI's data, weights and objectives."""
        description = self.describe_model()
        self._reject_unsupported()
        validation = self.problem.getCrossValidationSet()
        description["validation"] = [experiment.getObjectName() for experiment in _list_experiments(validation)]
        for item in self._list_items():
            while item.getCrossValidationCount():
                item.removeCrossValidation(0)
        while validation.getExperimentCount():
            validation.removeExperiment(0)
        description["files"] = [
            str(path) for path in self._validate_data_files(_list_experiments(self.problem.getExperimentSet()))
        ]
        description["items"] = [self._describe_item(item, "fit item") for item in self._list_items()]
        description["constraints"] = []
        while self.problem.getOptConstraintSize():  # COPASI does not score start values that violate a constraint.
            constraint = self.problem.getOptConstraint(0).asFitConstraint()
            description["constraints"].append(self._describe_item(constraint, "constraint"))
            self._call_checked(lambda: self.problem.removeOptConstraint(0), "COPASI cannot read its constraints")
        experiments = self.problem.getExperimentSet()
        self._configure_scoring(description["items"])
        self._call_checked(
            lambda: self.task.initializeRaw(self.copasi.CCopasiTask.NO_OUTPUT), "COPASI cannot set up its task"
        )
        description["experiments"] = [
            self._describe_experiment(experiment) for experiment in _list_experiments(experiments)
        ]
        description["steady_state"] = self._get_steady_state_method()
        description["particles_per_amount"] = self.model.getQuantity2NumberFactor()
        description["objectives"] = self._compute_objectives()
        return description

    def _get_steady_state_method(self) -> str:
        method = self.tasks[self.copasi.CTaskEnum.Task_steadyState].getMethod()
        if not method.getParameter("Use Newton").getBoolValue():
            return "frozen_events"
        return "newton_signed" if method.getParameter("Accept Negative Concentrations").getBoolValue() else "newton"

    def _configure_scoring(self, items: list[dict[str, Any]]) -> None:
        """Configure the task to evaluate the start values of `items` once, at `_SCORING_TOLERANCE` or tighter."""
        for item, description in zip(self._list_items(), items, strict=True):
            # COPASI moves a start value into its bounds only if it differs from the model's value.
            for bound, clip in zip(description["bounds"], (max, min), strict=True):
                if isinstance(bound, float):
                    item.setStartValue(clip(item.getStartValue(), bound))
        self.task.setMethodType(self.copasi.CTaskEnum.Method_Statistics)
        self.problem.setRandomizeStartValues(False)
        self.problem.setCalculateStatistics(False)
        integrator = self.tasks[self.copasi.CTaskEnum.Task_timeCourse].getMethod()
        if (tolerance := integrator.getParameter("Relative Tolerance")) is not None:
            tolerance.setDblValue(min(tolerance.getDblValue(), _SCORING_TOLERANCE))

    def _compute_objectives(self) -> dict[str, float] | None:
        """Return each experiment's weighted sum of squares, or None if COPASI cannot simulate the start values."""
        try:
            self._call_checked(lambda: self.task.processRaw(True), "COPASI cannot score its task")
        except InputError:
            return None
        if not self.problem.getSolutionValue() < sys.float_info.max:
            return None
        experiments = _list_experiments(self.problem.getExperimentSet())
        return {experiment.getObjectName(): experiment.getObjectiveValue() for experiment in experiments}

    def save_copy(self, starts: list[list[float]], values: list[float | None], path: str, data_directory: str) -> None:
        """Save a copy of the file at `path`, and copies of its data files in `data_directory`.

        Args:
            starts: For each fit item, its start value, and a lower and an upper bound. Each of these replaces a
                numeric bound that excludes the start value.
            values: For each settable quantity, its new value if it has one.
        """
        for item, (start, lower, upper) in zip(self._list_items(), starts, strict=True):
            item.setStartValue(start)
            if _parse_bound(item.getLowerBound()) > start:
                item.setLowerBound(repr(lower))
            if _parse_bound(item.getUpperBound()) < start:
                item.setUpperBound(repr(upper))
        for (_, setter), value in zip(self._iterate_settable(), values, strict=True):
            if value is not None:
                setter(value)
        self.model.updateInitialValues(self.copasi.CCore.Framework_Concentration)
        # Otherwise COPASI would replace the fitted start values with random ones.
        self.problem.setRandomizeStartValues(False)
        copies: dict[Path, Path] = {}
        fitted, validation = self.problem.getExperimentSet(), self.problem.getCrossValidationSet()
        for experiment in _list_experiments(fitted) + _list_experiments(validation):
            if (source := Path(experiment.getFileName())).is_file():
                experiment.setFileName(str(copies.get(source) or _copy_data_file(source, Path(data_directory), copies)))
        self._call_checked(lambda: self.document.saveModel(path, True), "COPASI cannot save its copy")

    def _call_checked(self, call: Callable[[], Any], failure: str) -> Any:
        """Return `call()`. On a false result or an exception, raise InputError with COPASI's queued messages."""
        messages = self.copasi.CCopasiMessage
        messages.clearDeque()
        try:
            result = call()
        except Exception:  # The bindings raise the bare class.
            result = None
        if not result:
            reasons = re.findall(r">(?:ERROR|EXCEPTION)[^<]*<\s*([^\n]*)", messages.getAllMessageText())
            reason = " ".join(dict.fromkeys(reasons))[:500] or "It gives no reason."
            raise InputError(f"{self.path}: {failure}. {reason} Open the file in COPASI to correct it.")
        return result

    def _iterate_settable(self) -> Iterator[tuple[dict[str, Any], Callable[[float], Any]]]:
        """Yield (quantity, setter) for each settable initial value."""
        model = self.model
        entities = [*map(model.getCompartment, range(model.getNumCompartments()))]
        entities += map(model.getModelValue, range(model.getNumModelValues()))
        starts = [(entity, entity.getInitialValueReference(), entity.setInitialValue) for entity in entities]
        for species in map(model.getMetabolite, range(model.getNumMetabs())):
            starts.append((species, species.getInitialConcentrationReference(), species.setInitialConcentration))
        for entity, reference, setter in starts:
            if entity.getStatus() != entity.Status_ASSIGNMENT:
                quantity = self._describe_reference(reference, "") | {
                    "is_computed": bool(entity.getInitialExpression())
                }
                yield quantity, partial(_set_initial_value, entity, setter)
        for reaction in map(model.getReaction, range(model.getNumReactions())):
            for name in map(reaction.getParameters().getName, range(reaction.getParameters().size())):
                if reaction.isLocalParameter(name):
                    yield self._describe_local(reaction, name), partial(reaction.setParameterValue, name)

    def _list_items(self) -> list[Any]:
        return [self.problem.getOptItem(index).asFitItem() for index in range(self.problem.getOptItemSize())]

    def _reject_unsupported(self) -> None:
        enum, experiments = self.copasi.CTaskEnum, self.problem.getExperimentSet()
        if not experiments.getExperimentCount() or not self.problem.getOptItemSize():
            raise InputError(
                f"{self.path}: its parameter estimation task lacks experiments or fit items. Add them in COPASI, "
                "or give a data table beside the file to use its model alone."
            )
        method = self.tasks[enum.Task_timeCourse].getMethod()
        is_ode = method.getSubType() in (enum.Method_deterministic, enum.Method_RADAU5)
        if not is_ode and experiments.hasDataForTaskType(enum.Task_timeCourse):
            raise UnsupportedError(
                f"{self.path}: its time courses use the method '{method.getObjectName()}', and stochastic simulation "
                "is not supported. Choose LSODA in the Time Course task."
            )

    def _validate_data_files(self, experiments: list[Any]) -> list[Path]:
        """Return the data files. COPASI scores a missing file as infinity and does not validate row ranges."""
        cell_count = 0
        for experiment in experiments:
            location, file = f"{self.path}, experiment '{experiment.getObjectName()}'", Path(experiment.getFileName())
            if not file.is_file():
                raise InputError(f"{location}: its data file {file} is missing. Put it there, or choose it in COPASI.")
            if not experiment.isRowOriented():
                raise UnsupportedError(f"{location}: data with a row per quantity are not supported. Transpose them.")
            first_row, last_row = experiment.getFirstRow(), experiment.getLastRow()
            cell_count += (last_row - first_row + 1) * max(experiment.getNumColumns(), 1)
            if not first_row <= last_row <= limits.MAX_TABLE_ROWS or cell_count > limits.MAX_TABLE_CELLS:
                raise InputError(
                    f"{location}: rows {first_row} to {last_row} are reversed, or past the limit of "
                    f"{limits.MAX_TABLE_ROWS:,} rows and {limits.MAX_TABLE_CELLS:,} cells. Correct them in COPASI."
                )
        return list(dict.fromkeys(Path(experiment.getFileName()) for experiment in experiments))

    def _describe_item(self, item: Any, kind: str) -> dict[str, Any]:
        quantity = self._resolve_quantity(item.getObjectCN(), f"a {kind}")
        experiments = self.problem.getExperimentSet()
        by_key = {experiment.getKey(): experiment.getObjectName() for experiment in _list_experiments(experiments)}
        keys = [item.getExperiment(index) for index in range(item.getExperimentCount())]
        if not by_key.keys() >= set(keys):
            raise InputError(
                f"{self.path}: the {kind} {quantity['display']} is for an experiment that no longer exists. "
                "Choose its experiments again in COPASI."
            )
        # COPASI's editor takes a percentage of the start value, and stores the number.
        for bound, setter in ((item.getLowerBound(), item.setLowerBound), (item.getUpperBound(), item.setUpperBound)):
            if bound.getString().endswith("%"):
                setter(bound.getString())
        bounds = [
            self._describe_bound(bound, quantity["display"]) for bound in (item.getLowerBound(), item.getUpperBound())
        ]
        if all(isinstance(bound, float) for bound in bounds) and not bounds[0] <= bounds[1]:
            raise InputError(
                f"{self.path}: the {kind} {quantity['display']} has the bounds {bounds[0]:g} and {bounds[1]:g}. "
                "Put the lower one first."
            )
        names = [by_key[key] for key in keys]
        return {"quantity": quantity, "start": item.getStartValue(), "bounds": bounds, "experiments": names}

    def _describe_bound(self, bound: Any, item: str) -> Any:
        value = _parse_bound(bound)
        return self._resolve_quantity(bound, f"a bound of {item}") if math.isnan(value) else value

    def _describe_experiment(self, experiment: Any) -> dict[str, Any]:
        name, columns, roles = experiment.getObjectName(), experiment.getObjectMap(), self.copasi.CExperiment
        quantities: dict[int, list[Any]] = {roles.independent: [], roles.dependent: []}
        for column in range(columns.getLastNotIgnoredColumn() + 1):
            if columns.getRole(column) in quantities:
                error_context = f"column {column + 1} of experiment '{name}'"
                quantities[columns.getRole(column)].append(
                    self._resolve_quantity(columns.getObjectCN(column), error_context)
                )
        is_time_course = experiment.getExperimentType() == self.copasi.CTaskEnum.Task_timeCourse
        times = experiment.getTimeData()
        return {
            "name": name,
            "file": experiment.getFileName(),
            "times": [times.get(row) for row in range(times.size())] if is_time_course else None,
            "starts_steady": experiment.getTimeSeriesStartInSteadyState(),
            "independent": quantities[roles.independent],
            "dependent": quantities[roles.dependent],
            "settings": _to_nested_list(experiment.getIndependentData()),
            "values": _to_nested_list(experiment.getDependentData()),
            "scales": _to_nested_list(experiment.getScalingMatrix()),
        }

    def _resolve_quantity(self, common_name: Any, error_context: str) -> dict[str, Any]:
        reference = self.document.getObject(common_name)
        if reference is None or reference.getObjectType() != "Reference":
            text = common_name.getString()[-150:]
            raise InputError(
                f"{self.path}: {error_context} is '{text}', which is not in the model. Reselect it in COPASI."
            )
        return self._describe_reference(reference, error_context)

    def _describe_reference(self, reference: Any, error_context: str) -> dict[str, Any]:
        """Return the kind, SBML id and name of the entity that owns `reference`, and the reference's name."""
        owner = reference.getObjectParent()
        description = {"reference": reference.getObjectName(), "display": reference.getObjectDisplayName()}
        if owner.getObjectType() == "Parameter" and (reaction := owner.getObjectAncestor("Reaction")) is not None:
            return description | self._describe_local(reaction, owner.getObjectName())
        if owner.getObjectType() not in _KINDS:
            raise UnsupportedError(
                f"{self.path}: {error_context} is {description['display']}, which is not supported there."
            )
        return description | {
            "kind": _KINDS[owner.getObjectType()],
            "id": owner.getSBMLId(),
            "name": owner.getObjectName(),
        }

    @staticmethod
    def _describe_local(reaction: Any, name: str) -> dict[str, Any]:
        kind = "local" if reaction.isLocalParameter(name) else "unused local"
        description = {"kind": kind, "id": reaction.getSBMLId(), "reaction": reaction.getObjectName(), "name": name}
        return description | {"reference": "Value", "display": f"({reaction.getObjectName()}).{name}"}


def _list_experiments(experiment_set: Any) -> list[Any]:
    return [experiment_set.getExperiment(index) for index in range(experiment_set.getExperimentCount())]


def _parse_bound(bound: Any) -> float:
    """Return the value of a numeric bound, or NaN for a percentage or a quantity."""
    try:
        return float(bound.getString())
    except ValueError:
        return math.nan


def _set_initial_value(entity: Any, setter: Callable[[float], Any], value: float) -> None:
    """Set an initial value, replacing any initial expression as the fit did."""
    if entity.getInitialExpression():
        entity.setInitialExpression("")
    setter(value)


def _to_nested_list(matrix: Any) -> list[list[float]]:
    return [[matrix.get(row, column) for column in range(matrix.numCols())] for row in range(matrix.numRows())]


def _copy_data_file(source: Path, directory: Path, copies: dict[Path, Path]) -> Path:
    copy = directory / source.name
    while copy.name.casefold() in {other.name.casefold() for other in copies.values()}:  # As macOS compares them.
        copy = copy.with_stem(f"{copy.stem}_{len(copies)}")
    directory.mkdir(exist_ok=True)
    if not (copy.exists() and copy.samefile(source)):
        shutil.copyfile(source, copy)
    copies[source] = copy
    return copy


def main() -> None:
    """Handle one request. COPASI also writes to stdout, so the response is the last line."""
    request = json.load(sys.stdin)
    try:
        response = {"result": getattr(CopasiFile(request["path"]), request["method"])(*request["arguments"])}
    except InputError as error:
        response = {"error": str(error), "unsupported": isinstance(error, UnsupportedError)}
    print("\n" + json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
