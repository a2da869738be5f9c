"""The estimator `mcmc`: a fit, and then draws from the posterior around it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run, Task, option
from sbml_estimate.plugin_api.analysis import Posterior, SamplingOptions, sample_posterior
from sbml_estimate.plugin_api.estimation import FitRecord
from sbml_estimate.plugin_api.problem import expand_bounds
from sbml_estimate.plugin_api.utilities import InputError
from sbml_estimate.report.sections import Section, get_estimator_sections

_SEARCH_TIME_FRACTION = 0.4


@dataclass(frozen=True)
class Mcmc(SamplingOptions):
    """Fit, then sample the whole model's posterior. The estimates are the posterior's peak."""

    search: str = option("auto", "The method that finds the optimum from which the chains start.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search == "mcmc":
            raise InputError("The option search is 'mcmc', which needs a search itself. Choose another, such as auto.")

    def run(self, run: Run) -> Outcome:
        limit = _SEARCH_TIME_FRACTION * run.remaining()
        outcome = run.delegate(self.search, time_limit=limit if math.isfinite(limit) else None)
        if outcome.best is None or run.stop.is_set():
            return replace(outcome, notes=[*outcome.notes, "The run ended before sampling began."])
        posterior = sample_posterior(run, outcome.best.x, outcome.candidates, self)
        notes = [*outcome.notes, *posterior.notes, *posterior.warnings]
        if expand_bounds(run.problem, run.objective.transform.to_dict(outcome.best.x)) is not None:
            notes.append("The fit was near an assumed bound, which also confines the draws. Give bounds of your own.")
        # A chain may have wandered into a better optimum than the search found.
        mode = run.objective.transform.to_search(posterior.matrix[posterior.densities.argmax()])
        refined = run.map("refits", _refine_draw, [mode])[0]
        better = [refined] if refined.value < outcome.best.value - 0.01 else []
        metadata, arrays = posterior.to_parts()
        details = {**outcome.details, "posterior": metadata}
        return Outcome([*outcome.candidates, *better], details, notes, {**outcome.arrays, **arrays})

    def report_sections(self, result: FitRecord) -> Iterable[Section]:
        from sbml_estimate.report.analysis_sections import build_posterior_section

        if "posterior" in result.details:  # First, so that an error in the search's plugin cannot hide its warnings.
            yield build_posterior_section(result, Posterior.from_parts(result.details["posterior"], result.arrays))
        yield from get_estimator_sections(result.options["search"], result)


def _refine_draw(task: Task, x: np.ndarray) -> Candidate:
    fit = descend(task.objective, np.clip(x, task.objective.lower, task.objective.upper), stop=task.stop)
    return Candidate(fit.x, fit.value, "found by sampling", fit.iterations)
