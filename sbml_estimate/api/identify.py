"""An S-system from data alone."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from sbml_estimate.api.s_system import SSystem, check_output, is_model_file
from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import DECODE_ERRORS, from_json_data
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.options import configure_estimator
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.json_file import build_corruption_error
from sbml_estimate.formats.results import checkpoint_store
from sbml_estimate.formats.results.input_paths import describe_inputs, redact_paths
from sbml_estimate.formats.results.provenance import build_provenance
from sbml_estimate.formats.tables.file import TableSource
from sbml_estimate.formats.tables.series import read_series
from sbml_estimate_alternating_regression.constraints import Edge, OrderLimit, build_constraints
from sbml_estimate_alternating_regression.identification import IdentificationSpec, identify_system
from sbml_estimate_alternating_regression.options import IdentifyOptions
from sbml_estimate_alternating_regression.record import record_identification
from sbml_estimate_alternating_regression.series import LogSeries, build_series

_COLUMNS = ["experiment", "time", "observable", "value", "sd"]
_JOB = "identify"


def identify(
    data: TableSource,
    *,
    seed: int = 0,
    independent: Iterable[str] = (),
    orders: Mapping[str, OrderLimit] | None = None,
    known: Iterable[Edge] = (),
    forbidden: Iterable[Edge] = (),
    slopes: TableSource | None = None,
    options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    sheet: str | None = None,
    workers: int | None = None,
    client: Any = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> SSystem:
    """Return an S-system, with its structure, that fits time series. Ctrl-C returns the best so far.

    Args:
        data: A wide or long table, as a file or a DataFrame, of one or more experiments.
        independent: Variables that act on others but get no equation.
        orders: Limits such as `{"g[X1,X3]": "-", "h[X1,X1]": (0, 1), "g[X1,X2]": 0}`. The target comes first.
        known: Edges that must be present, as (regulator, target).
        forbidden: Edges that must be absent.
        slopes: The time derivatives, in a table laid out like `data`. By default they are estimated.
        options: Those of the method `alternating-regression`, and `search` and `max_orders`.
        time_limit: Seconds, after which the best structures so far are returned.
        workers: The number of cores, as for `fit`. Without a time limit, the result does not depend on it.
        client: A Dask client or address, as for `fit`.
        out: A directory for the result and for the checkpoints that `resume` reads. `overwrite` replaces its result.
    """
    settings = RunSettings(seed, workers, time_limit, client=client, progress=progress)
    parsed_options = configure_estimator(IdentifyOptions, options, "identify")
    series, notes = _read_series(data, slopes, [independent] if isinstance(independent, str) else [*independent], sheet)
    known_edges_only = parsed_options.search == "none"
    constraints = build_constraints(
        series.names, len(series.variables), orders or {}, known, forbidden, known_edges_only
    )
    spec = IdentificationSpec(series, constraints, parsed_options, int(seed))
    sources = [as_path(source) for source in (data, slopes) if isinstance(source, str | os.PathLike)]
    notes = [redact_paths(note, sources) for note in notes]
    request = {"spec": spec, "notes": notes, "inputs": describe_inputs(sources), "time_limit": time_limit}
    if out is None:
        return _run_search(request, settings, None)
    if is_model_file(directory := as_path(out)):
        raise InputError(f"`out` must be a directory, got {directory}. Write a model alone with the result's `save`.")
    check_output(directory, overwrite, sources)
    with checkpoint_store.lock_directory(directory):
        if checkpoint_store.list_unfinished_jobs(directory) and not overwrite:
            raise InputError(
                f"{directory} holds an unfinished run. Run `sbml-estimate resume {directory}`, or set another `out`."
            )
        checkpoint_store.end_job(directory, _JOB)
        return _run_and_save(request, settings, directory)


def resume_identify(
    directory: Path, workers: int | None, time_limit: float | None, client: Any, progress: bool
) -> SSystem:
    """Finish the identification in `directory` and return it. A `time_limit` of None keeps the original one."""
    request = checkpoint_store.read_request(directory, _JOB, ("spec", "notes", "inputs", "time_limit"))
    try:
        request["spec"] = from_json_data(request["spec"], IdentificationSpec)
    except DECODE_ERRORS as error:
        raise build_corruption_error(checkpoint_store.get_job_directory(directory, _JOB), error) from error
    time_limit = request["time_limit"] if time_limit is None else time_limit
    settings = RunSettings(request["spec"].seed, workers, time_limit, client=client, progress=progress)
    return _run_and_save(request, settings, directory)


def _run_and_save(request: Mapping[str, Any], settings: RunSettings, directory: Path) -> SSystem:
    try:
        system = _run_search(request, settings, checkpoint_store.begin_job(directory, _JOB, request))
    except InputError:
        # Release the directory for a run with corrected arguments.
        if not checkpoint_store.has_task_results(directory, _JOB):
            checkpoint_store.end_job(directory, _JOB)
        raise
    system.save(directory, overwrite=True)
    if system.ending != "interrupted":
        checkpoint_store.end_job(directory, _JOB)
    return system


def _run_search(request: Mapping[str, Any], settings: RunSettings, checkpoint: Path | None) -> SSystem:
    with limit_blas_threads():  # The matrices are too small to benefit from BLAS threads.
        result, ending = run_supervised(partial(identify_system, request["spec"]), None, settings, checkpoint)
    record = record_identification(request["spec"], result, request["notes"], ending)
    return SSystem(record, build_provenance(request["inputs"], "alternating-regression", settings), ending)


def _read_series(
    data: TableSource, slopes: TableSource | None, independent: list[str], sheet: str | None
) -> tuple[LogSeries, list[str]]:
    """Return the table's series, with any stated initial values as exact samples at time 0, and the reader's notes."""
    table = read_series(data, sheet)
    notes, initial = list(table.attrs["notes"]), table.attrs["initial"]
    initial_rows = [
        (label, 0.0, name, value, 0.0) for label, values in initial.items() for name, value in values.items()
    ]
    if initial_rows:
        starts = {(label, 0.0, name) for label, _, name, _, _ in initial_rows}
        measured = [row for row in table[_COLUMNS].itertuples(index=False, name=None) if row[:3] not in starts]
        table = pd.DataFrame(measured + initial_rows, columns=_COLUMNS)
    slope_table = None if slopes is None else read_series(slopes).groupby(_COLUMNS[:3])["value"].mean().to_dict()
    experiment, time, name, value, sd = (table[column].to_numpy() for column in _COLUMNS)
    return build_series(experiment, time, name, value, sd, independent, slope_table), notes
