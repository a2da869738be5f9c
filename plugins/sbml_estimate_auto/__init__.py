"""The `auto` estimator, a portfolio of the others."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sbml_estimate.estimation.protocol import Outcome, Run, option
from sbml_estimate.plugin_api.estimation import FitRecord, assess_adequacy, search_whole_model, try_method
from sbml_estimate.plugin_api.problem import Problem
from sbml_estimate.report.sections import Section, get_estimator_sections

_MAX_SMALL_PARAMETER_COUNT = 15
_MAX_PORTFOLIO_PARAMETER_COUNT = 300
"""With more model parameters, one whole-model start costs about as much as all the subsystems' fits."""
_MAX_SUBSYSTEM_FRACTION = 0.7
_MIN_SMOOTHED_TIME_COUNT = 8
_START_METHODS = ("subsystems", "alternating-regression")


@dataclass(frozen=True)
class Auto:
    """Search from whole-model, subsystem and regression starts under one budget, favouring those that make progress."""

    use_start_values: bool = option(True, "Let whole-model search use the start values. False uses the bounds alone.")

    def check(self, problem: Problem) -> str | None:
        return None

    def run(self, run: Run) -> Outcome:
        parameter_count = _count_model_parameters(run.problem)
        if parameter_count > _MAX_PORTFOLIO_PARAMETER_COUNT and (reason := _describe_split(run.problem)):
            return self._fit_large_network(run, f"Chose subsystems: {reason}")
        has_methods = parameter_count > _MAX_SMALL_PARAMETER_COUNT and _has_dense_series(run.problem)
        methods = _START_METHODS if has_methods else ()
        outcome = search_whole_model(run, use_start_values=self.use_start_values, start_methods=methods)
        outcome = replace(outcome, details={**outcome.details, "chosen": "multistart"})
        is_poor = outcome.best is None or outcome.details.get("adequacy") == "inadequate"
        if has_methods and is_poor and not run.stop.is_set() and _describe_split(run.problem):
            run.say("The best fit does not match the data, so each subsystem is fitted alone to locate the misfit.")
            return _merge_outcomes(_fit_subsystems(run), outcome)
        return outcome

    def report_sections(self, result: FitRecord) -> Iterable[Section]:
        return get_estimator_sections(result.details["chosen"], result) if "chosen" in result.details else ()

    def _fit_large_network(self, run: Run, note: str) -> Outcome:
        from sbml_estimate.estimation.local import MAX_FOR_MATRIX

        run.say("Fitting by subsystems.")
        outcome = _fit_subsystems(run)
        outcome = replace(outcome, notes=[note, *outcome.notes])
        if run.stop.is_set():
            return outcome
        if best := outcome.best:
            adequacy = assess_adequacy(run.objective, best.x)
            if adequacy != "inadequate" or len(best.x) > MAX_FOR_MATRIX:
                details = {**outcome.details, "adequacy": adequacy}
                return replace(outcome, details=details, notes=[*outcome.notes, _JOINT_FIT_NOTES[adequacy]])
        run.say("The subsystems did not give a fit that matches the data, so the whole model is searched.")
        return _merge_outcomes(outcome, search_whole_model(run, None, best, self.use_start_values))


_JOINT_FIT_NOTES = {
    "adequate": "The joint fit's residuals are consistent with noise, so no whole-model search was made.",
    "undecided": "No whole-model search was made, so a better fit may exist: try the method multistart.",
    "inadequate": "The residuals are not consistent with noise: a better fit may exist, or the model is wrong.",
}


def _fit_subsystems(run: Run) -> Outcome:
    outcome = try_method(run, "subsystems", {"global_search": False})
    return replace(outcome, details={**outcome.details, "chosen": "subsystems"}) if outcome.candidates else outcome


def _merge_outcomes(subsystems: Outcome, search: Outcome) -> Outcome:
    """Return the candidates of both. An adequate whole-model fit refutes the subsystems' diagnostics."""
    candidates = [*subsystems.candidates, *search.candidates]
    if subsystems.candidates and search.details.get("adequacy") == "adequate":
        return replace(search, candidates=candidates, details={**search.details, "chosen": "multistart"})
    details = {"chosen": "multistart", **search.details, **subsystems.details}
    return Outcome(candidates, details, [*subsystems.notes, *search.notes], subsystems.arrays)


def _count_model_parameters(problem: Problem) -> int:
    return sum(parameter.role == "model" for parameter in problem.parameters)


def _has_dense_series(problem: Problem) -> bool:
    """Return whether several observables are measured at enough times in one experiment to be smoothed."""
    data = problem.measurements
    points = np.unique(np.column_stack([data.observable, data.experiment, data.time]), axis=0)
    series, time_counts = np.unique(points[:, :2], axis=0, return_counts=True)
    return len(np.unique(series[time_counts >= _MIN_SMOOTHED_TIME_COUNT, 0])) > 1


def _describe_split(problem: Problem) -> str | None:
    """Return how the measured species cut the model, or None unless they cut it into small subsystems."""
    from sbml_estimate.plugin_api.decomposition import decompose_problem

    decomposition = decompose_problem(problem)
    if not decomposition.splits or decomposition.max_parameter_fraction > _MAX_SUBSYSTEM_FRACTION:
        return None
    return (
        f"the measured species cut the model into {len(decomposition.subsystems)}, and the largest holds "
        f"{decomposition.max_parameter_fraction:.1%} of the parameters."
    )
