"""Fitting a problem."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sbml_estimate.api.problem import Problem
from sbml_estimate.api.result import Result
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import to_json_data
from sbml_estimate.estimation.runtime.registry import load_estimator
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting.pipeline import NoFitError, fit_problem
from sbml_estimate.fitting.time_budget import TimeBudget
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.fitted_model import find_experiment_specific_parameters
from sbml_estimate.formats.output_files import write_directory
from sbml_estimate.formats.results import checkpoint_store, result_directory
from sbml_estimate.formats.results.input_paths import describe_inputs, redact_problem
from sbml_estimate.formats.results.provenance import build_provenance
from sbml_estimate.problem.problem import Problem as CoreProblem
from sbml_estimate.report import page
from sbml_estimate.report.rendering import preload_renderer, use_plot_workers
from sbml_estimate.text_formatting import format_list

_REQUEST_KEYS = ("method", "options", "seed", "time_limit", "engine", "inputs")


class SaveError(OSError):
    """The fit ended but could not be saved. `result` holds it, and its directory can still be resumed."""

    result: Result


def fit(
    problem: Problem,
    method: str = "auto",
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    time_limit: float | None = None,
    engine: str = "auto",
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    client: Any = None,
    progress: bool = True,
) -> Result:
    """Find the parameters that make the data most likely. Ctrl-C ends the search and returns the best so far.

    Args:
        method: An installed estimator; see `methods()`.
        options: The method's own options.
        seed: Without a time limit, one seed gives one result whatever the workers.
        workers: The number of cores to use. None uses all.
        time_limit: Seconds for the whole call, without the one-off compilation after installing. With 10 or more, it
            returns within 1.1 times this plus 2 s. The result names any check that was omitted for lack of time.
        engine: "auto", "compiled" or "roadrunner", for the search. libRoadRunner gives the final score.
        out: A directory for the result. The run is checkpointed there, so that `resume` can continue after a crash.
        overwrite: Replace what `out` already holds.
        client: A `distributed.Client`, or a Dask scheduler's address, to distribute the tasks over.
        progress: Whether to show progress on stderr.
    """
    if not isinstance(problem, Problem):
        raise InputError(
            f"fit was given a {type(problem).__name__}. Give it a Problem(model, data), or load_problem(path)."
        )
    settings = RunSettings(seed, workers, time_limit, engine, client, progress)
    with closing(TimeBudget(settings.timeout_seconds, has_report=out is not None)) as budget:
        return _start_fit(problem, method, options, settings, budget, out, overwrite)


def _start_fit(
    problem: Problem,
    method: str,
    options: Mapping[str, Any] | None,
    settings: RunSettings,
    budget: TimeBudget,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
) -> Result:
    sources = [Path(source) for source in problem.sources]
    request = {
        "method": method,
        "options": to_json_data(load_estimator(method, options)),
        "seed": settings.seed,
        "time_limit": settings.time_limit,
        "engine": settings.engine,
        "inputs": describe_inputs(sources),
        "source_details": _describe_source(problem, sources),
    }
    core = redact_problem(problem.core, sources)
    if out is None:
        return _run_fit(core, sources, request, settings, budget, None)
    directory = as_path(out)
    result_directory.check_result_directory(directory, overwrite, sources)
    with suppress(ValueError):  # Windows has no relative path to another drive.
        # `resume` needs a COPASI task again, to write its fitted copy.
        tasks = [path.resolve() for path in sources if path.suffix.lower() == ".cps"]
        request["tasks"] = [os.path.relpath(path, directory.resolve()) for path in tasks]
    with checkpoint_store.lock_directory(directory), use_plot_workers(settings.thread_count):
        checkpoint_store.end_job(directory, "fit")
        checkpoint = checkpoint_store.begin_job(directory, "fit", request, core)
        return _fit_and_save(directory, core, sources, request, settings, budget, checkpoint, is_resumed=False)


def _describe_source(problem: Problem, sources: Sequence[Path]) -> dict[str, Any]:
    """Return the provenance entries that exports need about the file that `problem` was loaded from."""
    suffix = sources[0].suffix.lower() if sources else ""
    if suffix == ".cps":
        return {"is_copasi_task": not problem.columns}  # With a data table, the file supplies only the model.
    if suffix in (".yaml", ".yml"):
        from sbml_estimate.formats.petab.files import read_parameter_columns

        with suppress(InputError):  # The files may have moved since the problem was loaded.
            return {"petab_parameters": read_parameter_columns(sources[0])}
    return {}


def resume_fit(directory: Path, workers: int | None, time_limit: float | None, client: Any, progress: bool) -> Result:
    """Resume the unfinished fit in `directory`, and return its result."""
    request = checkpoint_store.read_request(directory, "fit", _REQUEST_KEYS)
    limit = request["time_limit"] if time_limit is None else time_limit
    settings = RunSettings(request["seed"], workers, limit, request["engine"], client, progress)
    problem = checkpoint_store.read_job_problem(directory, "fit")
    sources = [directory / path for path in request.get("tasks", ())]
    checkpoint = checkpoint_store.begin_job(directory, "fit", request)
    with (
        closing(TimeBudget(settings.timeout_seconds, has_report=True)) as budget,
        use_plot_workers(settings.thread_count),
    ):
        return _fit_and_save(directory, problem, sources, request, settings, budget, checkpoint, is_resumed=True)


def _run_fit(
    problem: CoreProblem,
    sources: Sequence[Path],
    request: Mapping[str, Any],
    settings: RunSettings,
    budget: TimeBudget,
    checkpoint: Path | None,
) -> Result:
    core = fit_problem(problem, request["method"], request["options"], settings, checkpoint, budget)
    notes = core.notes
    if experiment_specific := find_experiment_specific_parameters(core.problem):
        names = format_list(experiment_specific)
        notes += (f"These apply to some experiments only, so the fitted model does not hold them: {names}.",)
    provenance = build_provenance(request["inputs"], core.method, settings) | request.get("source_details", {})
    return Result(replace(core, notes=notes, provenance=provenance), sources=sources)


def _fit_and_save(
    directory: Path,
    problem: CoreProblem,
    sources: Sequence[Path],
    request: Mapping[str, Any],
    settings: RunSettings,
    budget: TimeBudget,
    checkpoint: Path,
    is_resumed: bool,
) -> Result:
    try:
        if budget.is_call_limited:  # The time of an import cannot be predicted, so it must not follow the search.
            preload_renderer()
        result = _run_fit(problem, sources, request, settings, budget, checkpoint)
    except NoFitError as error:
        checkpoint_store.end_job(directory, "fit")
        report = page.render_failure(error.problem, str(error), error.candidates)
        with suppress(InputError):  # A user's file at that path stays, and the fit's own error matters more.
            write_directory(directory, {result_directory.FAILURE_REPORT: report}, is_update=True)
        raise
    except BaseException:
        # With nothing to resume, a corrected command should find the directory unused.
        if not (is_resumed or checkpoint_store.has_task_results(directory, "fit")):
            checkpoint_store.end_job(directory, "fit")
        raise
    try:
        with budget.limit_stage("report"):
            result.save(directory, overwrite=True)
    except OSError as cause:
        failure = SaveError(
            f"Cannot save the result ({cause}). Free some disk space, then run `sbml-estimate resume {directory}`."
        )
        failure.result = result
        raise failure from cause
    if result.ending != "interrupted":
        checkpoint_store.end_job(directory, "fit")
    return result
