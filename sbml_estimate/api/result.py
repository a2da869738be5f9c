"""The public result of a fit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sbml_estimate.analysis.registry import ANALYSES, list_analysis_files
from sbml_estimate.api.analysis_content import read_content
from sbml_estimate.api.model import Model
from sbml_estimate.api.problem import Problem
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.optima import find_distinct_optima
from sbml_estimate.fitting.pipeline import refit_from_point
from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.fitted_model import get_model_values, get_pysb_values, write_fitted_sbml
from sbml_estimate.formats.manifest import read_manifest
from sbml_estimate.formats.output_files import Inputs, check_file, write_directory, write_file
from sbml_estimate.formats.results import checkpoint_store, result_directory
from sbml_estimate.formats.results.input_paths import has_digest, locate_inputs, redact_result
from sbml_estimate.model.operators import make_number
from sbml_estimate.model.sbml.writer import write_sbml_with_values
from sbml_estimate.problem.ties import compute_tied_values
from sbml_estimate.report import page
from sbml_estimate.report.notebook import render_result
from sbml_estimate.report.result_text import format_result

PathArgument = str | os.PathLike[str]


class Result:
    """A fit. Printing it gives the table of estimates, and a notebook adds the plot of the fit.

    Attributes:
        core: The frozen record behind it.
        folder: The directory that it was last saved to or loaded from, or None.
        estimates: The fitted linear values by name. A parameter without effect on the data has none.
        nll: The negative log-likelihood, as PEtab defines it.
        score_engine: The engine that gave `nll`: "roadrunner", or "compiled" if libRoadRunner failed.
        objective: `nll` plus the priors' terms.
        chi2: The weighted sum of squares, or the deviance for counts.
        without_effect: The parameters that have no estimate, because no measurement depends on them.
        method: The estimator's name. `options`, `seed` and `engine` are its other settings.
        seconds: The wall time of the fit.
        provenance: The input files' hashes, the settings and the library versions.
        summary: Standard errors, practical identifiability and measures of fit.
        ending: "finished", "time limit" or "interrupted".
        details: Method-specific results.
        arrays: Method-specific results that are too large for `details`, such as draws.
        notes: Messages on assumptions, dropped data, expanded bounds and warnings.
    """

    def __init__(self, core: FitRecord, folder: Path | None = None, sources: Sequence[Path] = ()) -> None:
        self.core = core
        self.folder = folder
        self.estimates = dict(core.estimates)
        self.nll = core.nll
        self.objective = core.objective
        self.chi2 = core.chi2
        self.method = core.method
        self.options = core.options
        self.seed = core.seed
        self.engine = core.engine
        self.score_engine = core.score_engine
        self.seconds = core.seconds
        self.ending = core.ending
        self.without_effect = core.without_effect
        self.details = core.details
        self.arrays = core.arrays
        self.notes = (*core.problem.notes, *core.notes)
        self.summary = core.summary
        self.provenance = core.provenance
        self._sources = tuple(path.resolve() for path in sources)
        self._task_copy = _describe_task_copy(folder)

    def __repr__(self) -> str:
        return format_result(self.core)

    def _repr_html_(self) -> str:
        return render_result(redact_result(self.core))

    @cached_property
    def problem(self) -> Problem:
        """The problem as it was fitted: with widened bounds, and with the parameters that have no effect fixed."""
        return Problem.from_core(redact_result(self.core).problem, inputs=get_protected_files(self))

    @cached_property
    def model(self) -> Model:
        """The model with the estimates in place, ready to simulate."""
        model = self.core.problem.model
        values = get_model_values(self.core.problem, self.estimates)
        initial = {**model.initial, **{id_: make_number(value) for id_, value in values.items()}}
        return Model(
            replace(model, initial=initial, sbml=model.sbml and write_sbml_with_values(model, values)),
            inputs=get_protected_files(self),
        )

    @cached_property
    def optima(self) -> list[dict[str, float]]:
        """The distinct optima within 1.92 of the best objective, each like `estimates`, which is the first."""
        if self.summary.optima:
            return [dict(self.estimates), *(dict(optimum.estimates) for optimum in self.summary.optima[1:])]
        objective = self.problem.objective(self.engine)
        x = objective.transform.to_search(np.array(list(self.estimates.values())))
        others = find_distinct_optima(objective, x, self.core.candidates)[1:]
        return [dict(self.estimates), *(objective.transform.to_dict(optimum.x) for optimum in others)]

    @property
    def tied_values(self) -> dict[str, float]:
        """The value of each tied parameter; `nan` for one that differs between experiments."""
        return {tie.name: value for tie, value in compute_tied_values(self.core.problem, self.estimates)}

    @property
    def active_constraints(self) -> tuple[str, ...]:
        """The constraints that hold with equality at the estimates."""
        return self.summary.active_constraints

    @property
    def standard_errors(self) -> dict[str, float]:
        """From the Fisher matrix; `nan` where there is none."""
        return {name: assessment.standard_error for name, assessment in self.summary.parameters.items()}

    @property
    def verdicts(self) -> dict[str, str]:
        """Whether the data determine each parameter, in words."""
        return {name: assessment.text for name, assessment in self.summary.parameters.items()}

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.summary.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self.summary.bic

    def save(self, folder: PathArgument, overwrite: bool = False) -> None:
        """Write a result directory, with the fitted model and the report. Another result there needs `overwrite`."""
        folder, inputs = as_path(folder), self._locate_inputs()
        is_saved = result_directory.contains_result(folder, self.core)
        if not is_saved:
            result_directory.check_result_directory(folder, overwrite, inputs)
        source = self._find_task() if self.provenance.get("is_copasi_task", True) else None
        task_files, task_error = {}, None
        try:
            task_files = self._export_task(source, result_directory.FITTED_COPASI) if source else {}
        except InputError as error:  # The fit is saved first, even if COPASI fails.
            task_error = error
        try:
            report = page.PendingReport(self.core, read_content(self.core, folder if is_saved else None))
        finally:  # The fit is saved even if its report fails.
            if not is_saved:
                result_directory.write_result(self.core, folder, inputs, is_copasi_task=bool(task_files))
                for kind in ANALYSES:
                    checkpoint_store.end_job(folder, kind)
            self.folder = folder
            files = {result_directory.FITTED_SBML: write_fitted_sbml(self.core.problem, self.estimates)}
            write_directory(folder, {**files, **task_files}, overwrite, inputs, is_update=True)
            self._task_copy = _describe_task_copy(folder) or self._task_copy
        report.write_files(folder, overwrite)
        if task_error:
            raise task_error

    def to_sbml(self, path: PathArgument, overwrite: bool = False, *, experiment: str | None = None) -> None:
        """Write the model with the estimates in place. One read from SBML keeps its notes, units and annotations.

        With `experiment`, the model also has the values that this experiment sets, and its own estimates (`k@a`).
        """
        content = write_fitted_sbml(self.core.problem, self.estimates, experiment)
        write_file(path, content, overwrite, get_protected_files(self))

    def to_petab(self, folder: PathArgument, version: int | None = None, overwrite: bool = False) -> Path:
        """Write the problem as PEtab, with the estimates as its nominal values, and return its YAML file's path."""
        problem = self.core.problem
        fitted = tuple(replace(parameter, value=self.estimates[parameter.id]) for parameter in problem.parameters)
        exported = Problem.from_core(replace(problem, parameters=fitted), inputs=get_protected_files(self))
        return exported.to_petab(folder, version, overwrite)

    def to_petab_parameters(self, path: PathArgument, overwrite: bool = False) -> None:
        """Write a PEtab parameter table with the estimates as nominal values, in the layout of the problem's own."""
        from sbml_estimate.formats.petab.files import read_parameter_columns
        from sbml_estimate.formats.petab.writer import format_parameter_table

        columns = self.provenance.get("petab_parameters")
        if columns is None and (source := self._find_source(".yaml", ".yml")):  # Format 1 did not store the table.
            columns = read_parameter_columns(source)
        table = format_parameter_table(self.core.problem, self.estimates, columns)
        write_file(path, table, overwrite, get_protected_files(self))

    def to_copasi(self, path: PathArgument, source: PathArgument | None = None, overwrite: bool = False) -> None:
        """Write a copy of the `.cps` file that was fitted, with the estimates. Give `source` if that file has moved."""
        path, task = as_path(path), as_path(source) if source else self._find_task()
        if task is None:
            raise InputError(
                "This fit was not of a .cps file, or that file has since moved or changed. Give it as `source`, or "
                "use to_sbml, whose file COPASI imports."
            )
        inputs = [*get_protected_files(self), *([task] if source else [])]
        files = self._export_task(task, path.name)
        content = files.pop(path.name)
        check_file(path, overwrite, inputs, content)
        data_files = {Path(name).name: data for name, data in files.items()}
        write_directory(path.with_name(f"{path.stem}_data"), data_files, overwrite, inputs)
        write_file(path, content, overwrite, inputs)

    def to_bngl(self, path: PathArgument, source: PathArgument | None = None, overwrite: bool = False) -> None:
        """Write a copy of the fitted `.bngl` or `.net` file, with the estimates. Give `source` if it has moved."""
        from sbml_estimate.formats.bngl.writer import replace_parameter_values

        original = as_path(source) if source else self._find_source(".bngl", ".net")
        if original is None:
            raise InputError(
                "This fit was not of a .bngl or .net file, or that file has since moved or changed. Give it as "
                "`source`, or use to_sbml."
            )
        content = replace_parameter_values(original, get_model_values(self.core.problem, self.estimates))
        write_file(path, content, overwrite, [*get_protected_files(self), original.resolve()])

    def apply(self, model: Any, *, experiment: str | None = None) -> None:
        """Set the parameters of a `pysb.Model` to their fitted values. `experiment` is as for `to_sbml`."""
        from sbml_estimate.formats.pysb.model import apply_values

        apply_values(model, get_pysb_values(self.core.problem, self.estimates, model, experiment))

    def param_values(self, model: Any, *, experiment: str | None = None) -> np.ndarray:
        """Return a `pysb.Model`'s parameter values in order, with the estimates, for a simulator's `param_values`.

        `experiment` is as for `to_sbml`.
        """
        from sbml_estimate.formats.pysb.model import get_param_values

        return get_param_values(model, get_pysb_values(self.core.problem, self.estimates, model, experiment))

    def refitted(self, x: np.ndarray, note: str) -> Result:
        """Return a new, unsaved result at the optimum near the better point `x` on the search scale."""
        result = Result(refit_from_point(self.core, x, note), sources=self._sources)
        result._task_copy = self._task_copy
        return result

    def _locate_inputs(self) -> Inputs:
        return locate_inputs(self.provenance.get("inputs", ()), self._sources)

    def _find_source(self, *suffixes: str) -> Path | None:
        """Return the input file with one of `suffixes`, if it is unchanged since the fit."""
        paths = (source for source in self._locate_inputs() if isinstance(source, Path))
        return next((path for path in paths if path.suffix.lower() in suffixes), None)

    def _find_task(self) -> Path | None:
        """Return the COPASI task that was fitted, or else its unmodified copy in the directory that was loaded."""
        if source := self._find_source(".cps"):
            return source
        return next((path for path, digest in self._task_copy if has_digest(path, digest)), None)

    def _export_task(self, source: Path, name: str) -> dict[str, bytes]:
        from sbml_estimate.formats.copasi.task import export_fitted_task

        return export_fitted_task(source, self.core.problem, self.estimates, name)


def _describe_task_copy(directory: Path | None) -> list[tuple[Path, str]]:
    """Return the path of the fitted COPASI task in `directory` with each of its recorded digests."""
    if directory is None or not (path := directory.resolve() / result_directory.FITTED_COPASI).is_file():
        return []
    return [(path, digest) for digest in read_manifest(directory).get(path.name, ())]


def get_protected_files(result: Result) -> Inputs:
    """Return the files that an export of `result` must not replace: its inputs and the files that it is read from."""
    names = (*result_directory.REQUIRED_FILES, *list_analysis_files())
    stored = [result.folder.resolve() / name for name in names] if result.folder else []
    return (*result._sources, *result._locate_inputs(), *stored)


def load_result(folder: PathArgument) -> Result:
    """Open a saved result. It needs nothing outside its directory, and runs no code."""
    return Result(*result_directory.read_result(folder))
