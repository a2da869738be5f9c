"""The public problem: a model, its data, and what is to be estimated."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbml_estimate.api.model import Model, load_model
from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.output_files import Inputs
from sbml_estimate.formats.tables.problem import TableOptions, read_problem
from sbml_estimate.formats.tables.times import parse_time_option
from sbml_estimate.model.dependency_files import collect_dependencies
from sbml_estimate.problem.named_values import resolve_value_names
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.parameter_spec import ParameterSpec, normalize_mapping, parse_finite, parse_parameter_spec
from sbml_estimate.problem.problem import Problem as CoreProblem
from sbml_estimate.problem.selection import select_parameters
from sbml_estimate.problem.value_overrides import DataFlow, check_default_values

if TYPE_CHECKING:
    import pandas as pd

    from sbml_estimate.formats.tables.data import TableData
    from sbml_estimate.formats.tables.file import TableSource
    from sbml_estimate.problem.decomposition.split import Subsystem
    from sbml_estimate.problem.objective import Objective, Score

Names = str | Iterable[str]


class Problem:
    """A model, measurements of it, and the parameters to estimate. docs/data-tables.md has examples of everything.

    In `estimate`, `fix`, `start` and `priors`, `A_0` is an initial value, and `*` stands for any text in the name of
    a parameter that is estimated by default. `k@*` is a separate `k` in each experiment, `k@a,b` one that the
    experiments `a` and `b` share, and `k@by(state)` one for each value in the column `state`.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        data: A wide or long table: a CSV, TSV or Excel file, a DataFrame, a dict of columns, or a list of them.
        estimate: Names, or a dict that gives each None, `(low, high)` or `(low, high, "lin" or "log")`. None
            estimates the non-zero constants of the rate laws. Scales, offsets and noise levels need no naming.
        fix: Names that are not to be estimated, or a dict of their values. A formula such as `"Kd * kf"` ties one.
        start: Start values, in place of the model's.
        priors: For a parameter or a formula, a distribution and its arguments, such as `("log-normal", 0, 1)`.
        constraints: Inequalities that every fit satisfies, such as `"2 <= R0 <= 5"`; see docs/constraints.md.
        observables: For a name in the data, a formula over the model's names and new ones in `estimate` or `fix`.
        scale: Measured quantities with an unknown factor, `scale_A`, or `"*"` for all.
        offset: Measured quantities with an unknown background, `offset_A`, or `"*"` for all.
        noise: `"normal"`, `"proportional"`, `"combined"`, `"log-normal"`, `"laplace"`, `"student-t"`, `"poisson"`
            or `"negative-binomial"`; a known standard deviation or its formula; both, as `"proportional:0.1"`; or a
            dict of these by quantity.
        preequilibrate: The values under which the system was at a steady state before time 0. True takes the model's
            own, and applies all that the table sets at time 0.
        rename: For a header in the data, the name to read it as.
        ignore: Headers, or a long table's observables, to leave out.
        sheet: The sheet or sheets to read from a workbook.
        time: The time of all rows of a table without a time column: 0 for initial rates, or `"steady-state"`.
        time_origin: For dates as times, the date of time 0, or `"experiment"` for each experiment's first date.
        protocol: A table of doses, infusions and wash-outs, as in docs/protocols.md.
        inputs: For a column that drives a parameter or boundary species, `"step"`, `"linear"` or `"spline"`.

    Attributes:
        core: The core problem, which estimators receive.
        sources: The files that it was read from.
        columns: Each header of its tables, with its interpretation.
        table_data: The tables as they were read, or None for a PEtab problem or a COPASI task.
    """

    core: CoreProblem
    sources: tuple[Path, ...]
    _inputs: Inputs
    columns: tuple[tuple[str, str], ...]
    table_data: TableData | None = None  # A class attribute, so that `__getstate__` omits it.

    def __init__(
        self,
        model: Model | Any,
        data: TableSource | Sequence[TableSource],
        estimate: Names | Mapping[str, Any] | None = None,
        *,
        fix: Names | Mapping[str, float | str | None] | None = None,
        start: Mapping[str, float] | None = None,
        priors: Mapping[str, Any] | None = None,
        constraints: Names | None = None,
        observables: Mapping[str, str] | None = None,
        scale: Names | None = None,
        offset: Names | None = None,
        noise: str | float | Mapping[str, str | float] | None = None,
        preequilibrate: bool | Mapping[str, Any] = False,
        rename: Mapping[str, str] | None = None,
        ignore: Names | None = None,
        sheet: Names | None = None,
        time: float | str | None = None,
        time_origin: str | date | None = None,
        protocol: TableSource | None = None,
        inputs: Mapping[str, str] | None = None,
    ) -> None:
        parameter_spec = parse_parameter_spec(estimate, fix, start, priors, constraints)
        if not isinstance(preequilibrate, bool):
            baseline = normalize_mapping(preequilibrate, "preequilibrate")
            preequilibrate = {name: parse_finite(value, f"preequilibrate {name}") for name, value in baseline.items()}
        options = TableOptions(
            observables=_to_string_mapping(observables, "observables"),
            scale=list(normalize_mapping(scale, "scale")),
            offset=list(normalize_mapping(offset, "offset")),
            noise=_to_string_mapping({"*": noise} if isinstance(noise, str | int | float) else noise, "noise"),
            preequilibrate=preequilibrate,
            rename=_to_string_mapping(rename, "rename"),
            ignore=list(normalize_mapping(ignore, "ignore")),
            sheets=list(normalize_mapping(sheet, "sheet")),
            time=parse_time_option(time),
            time_origin=None if time_origin is None else str(time_origin),
            protocol=as_path(protocol) if isinstance(protocol, str | os.PathLike) else protocol,
            inputs=_to_string_mapping(inputs, "inputs"),
        )
        if isinstance(model, str | os.PathLike) and str(model).lower().endswith((".csv", ".tsv", ".xlsx")):
            raise InputError(f"{model} is a table, not a model. Give the model first, and then the data.")
        model = load_model(model)
        argument = data if isinstance(data, list | tuple) else [data]
        tables = [as_path(table) if isinstance(table, str | os.PathLike) else table for table in argument]
        self.core, columns, self.table_data = read_problem(model.core, tables, options, parameter_spec)
        if model.notes:
            self.core = replace(self.core, notes=(*model.notes, *self.core.notes))
        self.columns = tuple(columns)
        files = (model.source, *tables, options.protocol, *model.dependencies)
        self.sources = tuple(file for file in files if isinstance(file, Path))
        self._inputs = (*model.inputs, *(path.resolve() for path in self.sources))

    @classmethod
    def from_core(cls, problem: CoreProblem, sources: Iterable[Path] = (), inputs: Inputs = ()) -> Problem:
        """Return a wrapper of the core `problem`. Exports never replace `sources` or `inputs`."""
        self = cls.__new__(cls)
        self.core, self.sources, self.columns = problem, tuple(sources), ()
        self._inputs = (*inputs, *(Path(path).resolve() for path in self.sources))
        return self

    def __repr__(self) -> str:
        return repr(self.core)

    def _repr_html_(self) -> str:
        from sbml_estimate.report.notebook import render_tables
        from sbml_estimate.report.problem_tables import build_problem_tables, format_problem_size

        return render_tables(format_problem_size(self.core), self.notes, build_problem_tables(self.core))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(Problem, name)}

    @cached_property
    def model(self) -> Model:
        """The model, without the estimates of any fit."""
        return Model(self.core.model, inputs=self._inputs)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The estimated parameters by id, each with its start `.value`, `.lower`, `.upper`, `.scale` and `.prior`."""
        return {parameter.id: parameter for parameter in self.core.parameters}

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions made and the data dropped when the problem was read."""
        return self.core.notes

    @property
    def measurements(self) -> pd.DataFrame:
        """The values that are fitted: `experiment`, `time`, `observable`, `value`, and `censored` if any is."""
        import pandas as pd

        rows = self.core.measurements
        experiments = [self.core.experiments[index].id for index in rows.experiment]
        observables = [self.core.observables[index].id for index in rows.observable]
        return pd.DataFrame(
            {"experiment": experiments, "time": rows.time, "observable": observables, "value": rows.value}
            | rows.get_censoring_column()
        )

    def evaluate(
        self, values: Mapping[str, float] | None = None, gradient: bool = False, engine: str = "auto"
    ) -> Score:
        """Return the `.nll`, `.objective` and `.chi2` at `values`, and the objective's `.gradient` if requested.

        Omitted parameters keep their start values. `values` may also name quantities that are not estimated.
        `.violated_constraints` lists the constraints that do not hold.
        """
        if values is not None and not self._is_canonical(values):
            values = resolve_value_names(self.core, values)
            unused = {id_: value for id_, value in values.items() if id_ not in self._live_ids}
            changed = {id_: value for id_, value in unused.items() if value != self.core.fixed.get(id_)}
            check_default_values(self.core, changed, "values")
        return self.objective(engine).score(values, gradient)

    def objective(self, engine: str = "auto") -> Objective:
        """Return the objective that estimators minimize, cached per `engine`."""
        if engine not in self._objectives:
            from sbml_estimate.problem.objective import Objective

            self._objectives[engine] = Objective(self.core, engine)
        return self._objectives[engine]

    def subsystems(self, partition: Sequence[Sequence[str]] = ()) -> list[Subsystem]:
        """Return the independently fittable subsystems, each with its `.species`, `.inputs` and `.parameters`.

        The species in each group of `partition` are kept together.
        """
        from sbml_estimate.problem.decomposition.split import decompose_problem

        return list(decompose_problem(self.core, partition).subsystems)

    def to_petab(self, folder: str | os.PathLike[str], version: int | None = None, overwrite: bool = False) -> Path:
        """Write the problem as PEtab, and return its YAML file. The version is 1, unless the problem needs 2."""
        from sbml_estimate.formats.petab.writer import write_petab

        return write_petab(self.core, as_path(folder), version, overwrite, self._inputs)

    def _is_canonical(self, values: Mapping[str, float]) -> bool:
        """Return whether `values` is a dict of finite numbers by id, which needs no name resolution."""
        try:
            has_canonical_ids = self._parameter_ids.issuperset(values) or self._ids.issuperset(values)
            return type(values) is dict and has_canonical_ids and math.isfinite(sum(values.values()))
        except (TypeError, OverflowError):
            return False

    @cached_property
    def _parameter_ids(self) -> frozenset[str]:
        return frozenset(self.parameters)

    @cached_property
    def _live_ids(self) -> frozenset[str]:
        """The estimated parameters, and the other ids whose value some experiment reads."""
        return self._parameter_ids | DataFlow.from_problem(self.core).find_live_defaults(self.core.experiments)

    @cached_property
    def _ids(self) -> frozenset[str]:
        """The ids that need neither name resolution nor validation."""
        targets = {parameter.target for parameter in self.core.parameters}
        numbers = (id_ for id_, value in self.core.model.initial.items() if value.is_Number and id_ not in targets)
        return frozenset((*self.parameters, *self.core.fixed, *numbers)) & self._live_ids

    @cached_property
    def _objectives(self) -> dict[str, Objective]:
        return {}


def load_problem(
    path: str | os.PathLike[str],
    estimate: Names | Mapping[str, Any] | None = None,
    *,
    fix: Names | Mapping[str, float | str | None] | None = None,
    start: Mapping[str, float] | None = None,
    priors: Mapping[str, Any] | None = None,
    constraints: Names | None = None,
    run_scripts: bool = False,
) -> Problem:
    """Read a PEtab problem (.yaml, version 1 or 2), a COPASI task (.cps), or a COMBINE archive of one (.omex).

    `estimate`, `fix`, `start` and `priors` override the file, and are written as for `Problem`. `*` is all
    that the file estimates, and parameters omitted from `estimate` keep their nominal values. `constraints` are
    added to those of the file.

    Args:
        run_scripts: Allow a PEtab problem's PySB model, which is a Python program, to be run.
    """
    parameter_spec = parse_parameter_spec(estimate, fix, start, priors, constraints)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_problem takes a path, not a {type(path).__name__}. For a model and data, use Problem.")
    problem, sources = _read_problem_file(as_path(path), run_scripts)
    if parameter_spec != ParameterSpec():
        problem = select_parameters(problem, parameter_spec, keeps_signs=True)
        fixed = {
            name: value for name, value in parameter_spec.fix.items() if value is not None and name in problem.fixed
        }
        check_default_values(problem, fixed, "fix")
    return Problem.from_core(problem, sources)


def _read_problem_file(path: Path, run_scripts: bool) -> tuple[CoreProblem, Iterable[Path]]:
    """Return the problem in the format that the suffix of `path` names, and the files that it was read from."""
    suffix = path.suffix.lower()
    if suffix == ".cps":
        from sbml_estimate.formats.copasi.task import CopasiTask

        task = CopasiTask(path)
        return task.build_problem(), task.sources
    if suffix in (".yaml", ".yml"):
        from sbml_estimate.formats.petab.reader import list_petab_sources, read_petab

        with collect_dependencies() as dependencies:
            problem = read_petab(path, run_scripts)
        return problem, [*list_petab_sources(path), *dependencies]
    if suffix == ".omex":
        from sbml_estimate.formats.combine import extract_problem

        with extract_problem(path) as member:
            return _read_problem_file(member, run_scripts)[0], [path]
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the PEtab .yaml file or the COPASI .cps task in it.")
    raise InputError(f"{path} is neither a PEtab .yaml file nor a COPASI .cps task. With a model, give its data too.")


def _to_string_mapping(argument: Any, error_context: str) -> dict[str, str]:
    mapping = normalize_mapping(argument, error_context)
    if missing := [name for name, value in mapping.items() if value is None]:
        raise InputError(
            f"{error_context}: nothing is given for {missing[0]!r}. Use a dict, with a value for each name."
        )
    return {name: str(value) for name, value in mapping.items()}
