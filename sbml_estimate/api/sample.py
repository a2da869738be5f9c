"""The `sample` analysis: draws from the posterior of a fit."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbml_estimate.analysis.sampling.posterior import Posterior
from sbml_estimate.analysis.sampling.sampler import SamplingOptions, sample_posterior
from sbml_estimate.api.analysis import Analysis
from sbml_estimate.api.result import Result
from sbml_estimate.api.result_arguments import get_fitted_point, get_result_directory, require_result
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.runtime.options import configure_estimator
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.results import analysis_files
from sbml_estimate.report.analysis_sections import build_posterior_section

if TYPE_CHECKING:
    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.report.sections import Section


class ConvergenceWarning(UserWarning):
    """The draws may not follow the posterior."""


def sample(
    result: Result,
    seed: int = 0,
    *,
    workers: int | None = None,
    time_limit: float | None = None,
    client: Any = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Draw from the posterior, starting from the fit. Return ArviZ data, with a `posterior` variable per parameter.

    A parameter without a prior is uniform between its bounds, on its search scale. Chains that have not converged
    raise a `ConvergenceWarning`. If `result` has a directory, the run is checkpointed there, and the draws replace any
    earlier ones in it and in its report.

    Args:
        options: `draws`, `tune`, `chains`, `target_accept` and `sampler`, as for the method `mcmc`.
    """
    settings = RunSettings(seed, workers, time_limit, require_result(result, "sample").engine, client, progress)
    posterior = draw_posterior(result, options, settings)
    for message in posterior.warnings:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior.to_arviz()


def draw_posterior(result: Result, options: Mapping[str, Any], settings: RunSettings) -> Posterior:
    """Return the posterior of `sample`, without its warnings and its conversion to ArviZ data."""
    configured = configure_estimator(SamplingOptions, options)
    compute = partial(
        sample_posterior, x=get_fitted_point(result), candidates=result.core.candidates, options=configured
    )
    with ANALYSIS.open_job(result, {"seed": settings.seed, **vars(configured)}) as job:
        posterior = job.execute(compute, settings)
        has_stored_draws = job.directory and (job.directory / analysis_files.SAMPLE_METADATA).exists()
        if has_stored_draws and job.termination_reason == "interrupted":
            print(f"The earlier draws stay in {job.directory} until `resume` has finished these.", file=sys.stderr)
            job.finish(None)
        else:
            job.finish(posterior)
    return posterior


def load_samples(result: Result) -> Any:
    """Return the ArviZ data of the draws in the directory of `result`, or else of those of the method `mcmc`."""
    directory = get_result_directory(require_result(result, "load_samples"))
    posterior = ANALYSIS.load(directory) if directory else None
    if posterior is None and "posterior" in result.details and "densities" in result.arrays:
        posterior = Posterior.from_parts(result.details["posterior"], result.arrays)
    if posterior is None:
        raise InputError("This result has no draws. Make some with `sbml-estimate sample DIR` or se.sample(result).")
    return posterior.to_arviz()


class SampleAnalysis(Analysis[Posterior]):
    name = "sample"

    def run(self, result: Result, **arguments: Any) -> Any:
        return sample(result, **arguments)

    def save(self, output: Posterior, directory: Path) -> None:
        analysis_files.write_posterior(output, directory)

    def load(self, directory: Path) -> Posterior | None:
        return analysis_files.read_posterior(directory)

    def report_sections(self, record: FitRecord, output: Posterior) -> list[Section]:
        return [build_posterior_section(record, output)]


ANALYSIS = SampleAnalysis()
