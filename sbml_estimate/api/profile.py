"""The `profile` analysis: profile-likelihood intervals of a fit."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.analysis.covariance import compute_normal_quantile
from sbml_estimate.analysis.profile.profiles import Profiles, profile_parameters
from sbml_estimate.api.analysis import Analysis
from sbml_estimate.api.result import Result
from sbml_estimate.api.result_arguments import get_fitted_point, get_parameter_indices, require_result
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.results import analysis_files
from sbml_estimate.report.analysis_sections import build_profile_section
from sbml_estimate.report.notebook import build_table, render_display
from sbml_estimate.report.sections import PageContent, Section
from sbml_estimate.report.uncertainty_text import format_profiles

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord


class BetterFitWarning(UserWarning):
    """Profiling found a better optimum than the result's."""


class ProfileResult:
    """A fit's profiles. Printing it gives the table of intervals, and a notebook adds the curves.

    Attributes:
        intervals: `(low, high)` by name. An open end is 0 or infinite; one that the run did not reach is `nan`.
        curves: By name, the parameter's `.values` and the objective's `.rises` above the optimum at each.
        result: The profiled fit. It is a new one if profiling found a better optimum.
        notes: Sentences on refits and unfinished profiles.
    """

    def __init__(self, core: Profiles, result: Result) -> None:
        self.core, self.result = core, result
        self.intervals, self.curves, self.level, self.notes = core.intervals, core.curves, core.level, core.notes

    def __repr__(self) -> str:
        return format_profiles(self.core, self.verdicts)

    def _repr_html_(self) -> str:
        verdicts = self.verdicts
        rows = ((name, curve.estimate, self.intervals[name], verdicts[name]) for name, curve in self.curves.items())
        table = build_table(("Parameter", "Estimate", "Interval", "Identifiability"), rows)
        sections = [replace(build_profile_section(self.result.core, self.core), title="", table=table)] if table else []
        return render_display(f"{100 * self.level:g}% profile-likelihood intervals", self.notes, sections)

    @property
    def verdicts(self) -> dict[str, str]:
        """The practical identifiability of each profiled parameter, as text."""
        summary = self.result.summary.with_profiles(self.result.core.problem, self.core)
        return {name: summary.parameters[name].text for name in self.curves}


def profile(
    result: Result,
    parameters: str | Iterable[str] | None = None,
    *,
    level: float = 0.95,
    seed: int = 0,
    workers: int | None = None,
    time_limit: float | None = None,
    client: Any = None,
    progress: bool = True,
) -> ProfileResult:
    """Return profile-likelihood intervals for `parameters`, by default for all.

    If `result` has a directory, the run is checkpointed there, and the profiles are added to it and to its report.
    If a better optimum is found, the model is refitted, with a `BetterFitWarning`; the directory then holds the better
    fit, and the earlier one in a subdirectory. The other arguments are as for `fit`.
    """
    record = require_result(result, "profile").core
    indices = get_parameter_indices(result, parameters)
    compute_normal_quantile(level)
    settings = RunSettings(seed, workers, time_limit, record.engine, client, progress)
    request = {"parameters": [record.problem.parameters[index].id for index in indices], "level": level, "seed": seed}
    compute = partial(
        profile_parameters, x=get_fitted_point(result), indices=indices, level=level, candidates=record.candidates
    )
    with ANALYSIS.open_job(result, request) as job:
        profiles, better_x = job.execute(compute, settings)
        if better_x is not None:
            job.result, note = _refit_result(result, better_x, job.directory)
            profiles = replace(profiles, notes=(note, *profiles.notes))
            warnings.warn(note, BetterFitWarning, stacklevel=2)
            if job.result.core.problem.parameters != record.problem.parameters and job.termination_reason == "finished":
                # The refit widened an assumed bound, at which the profiles had stopped.
                run_arguments = {"workers": workers, "time_limit": time_limit, "client": client, "progress": progress}
                return ANALYSIS.run(job.result, **request, **run_arguments)
        job.finish(profiles)
    return ProfileResult(profiles, job.result)


def _refit_result(result: Result, x: np.ndarray, directory: Path | None) -> tuple[Result, str]:
    """Return the fit from `x`, which replaces `result` in `directory`, and a note on the replacement."""
    refit = result.refitted(x, f"Profiling found this fit; the search had ended at {result.objective:.8g}.")
    note = f"Profiling found a better fit, with objective {refit.objective:.8g} against {result.objective:.8g}."
    if directory is None:
        return refit, f"{note} The intervals belong to that fit, which is `.result` of what profile returns."
    backup = next(path for number in count(1) if not (path := directory / f"earlier-fit-{number}").exists())
    result.save(backup)
    analysis_files.copy_analysis_files(directory, backup)
    refit.save(directory, overwrite=True)
    return refit, f"{note} It is now the result in {directory}, and the earlier fit is in {backup}."


class ProfileAnalysis(Analysis[Profiles]):
    name = "profile"

    def run(self, result: Result, **arguments: Any) -> ProfileResult:
        return profile(result, **arguments)

    def save(self, output: Profiles, directory: Path) -> None:
        """Merge `output` into the stored profiles of the same level. An unfinished curve replaces no stored one."""
        if (stored := self.load(directory)) and (stored.level, stored.threshold) == (output.level, output.threshold):
            updates = {
                name: curve
                for name, curve in output.curves.items()
                if name not in stored.curves or "stopped" not in curve.endings
            }
            output = replace(output, curves={**stored.curves, **updates})
        analysis_files.write_profiles(output, directory)

    def load(self, directory: Path) -> Profiles | None:
        return analysis_files.read_profiles(directory)

    def report_sections(self, record: FitRecord, output: Profiles) -> list[Section]:
        return [build_profile_section(record, output)]

    def extend_content(self, content: PageContent, record: FitRecord, output: Profiles) -> PageContent:
        source = content.interval_source
        if output.level == 0.95 and output.curves:
            is_partial = len(output.curves) < len(record.estimates)
            source = "the profile likelihood" + (" where there is one, and otherwise approximate" if is_partial else "")
        summary = (content.summary or record.summary).with_profiles(record.problem, output)
        return replace(super().extend_content(content, record, output), summary=summary, interval_source=source)


ANALYSIS = ProfileAnalysis()
