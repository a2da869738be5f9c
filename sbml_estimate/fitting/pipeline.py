"""The fitting pipeline: preprocessing, search, finalization and the `FitRecord`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sbml_estimate.analysis.identifiability.summary import Summary, summarize_fit
from sbml_estimate.engine.deadline import DeadlineError, apply_deadline, get_deadline
from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError, SimulationError
from sbml_estimate.estimation.codec import from_json_data, to_json_data
from sbml_estimate.estimation.local import continue_fit
from sbml_estimate.estimation.operation_budget import compute_stage_operations, limit_operations
from sbml_estimate.estimation.optima import promote_nearest_tie
from sbml_estimate.estimation.protocol import Candidate, Estimator, Outcome, Run, TerminationReason
from sbml_estimate.estimation.runtime.driver import Driver
from sbml_estimate.estimation.runtime.precompilation import precompile_routines
from sbml_estimate.estimation.runtime.registry import load_estimator
from sbml_estimate.estimation.runtime.run import DrivenRun, require_applicable
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.estimation.search_evidence import revise_evidence
from sbml_estimate.fitting.bound_expansion import expand_active_bounds, search_expanded_bounds
from sbml_estimate.fitting.constraint_enforcement import cover_feasible_set, enforce_constraints, find_feasible_point
from sbml_estimate.fitting.final_scoring import UNCONFIRMED_SCORE_DOUBT, ScoredFit, score_final_fit
from sbml_estimate.fitting.reference_loader import ReferenceLoader
from sbml_estimate.fitting.result import INACTIVE_NOTE, FitRecord
from sbml_estimate.fitting.time_budget import TimeBudget
from sbml_estimate.problem.defaults import cover_prior_tails
from sbml_estimate.problem.dependency_analysis import find_inactive_parameters
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.trajectory.surrogates import describe_surrogates
from sbml_estimate.text_formatting import format_count, format_list

_SearchResult = tuple[Objective, Outcome]


class NoFitError(SimulationError):
    """No point that the estimator tried could be simulated."""

    def __init__(self, message: str, problem: Problem, candidates: Sequence[Candidate]) -> None:
        super().__init__(message)
        self.problem = problem
        self.candidates = candidates


def fit_problem(
    problem: Problem,
    method: str = "auto",
    options: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
    checkpoint: Path | None = None,
    budget: TimeBudget | None = None,
) -> FitRecord:
    """Return the fit of `problem` by the installed estimator `method`. `budget` is a caller's, if it began earlier."""
    settings = settings or RunSettings()
    estimator = load_estimator(method, options)
    with ExitStack() as stack:
        budget = budget or stack.enter_context(closing(TimeBudget(settings.timeout_seconds)))
        driver = stack.enter_context(Driver(settings, checkpoint, budget.clock))
        problem, inactive, notes = _fix_inactive_parameters(problem)
        require_applicable(estimator, method, problem)
        # The problem's notes are printed with the result.
        suffix = f" See the result for {format_count(len(problem.notes), 'note')} on the input." * bool(problem.notes)
        for line in (f"Fitting {_format_size(problem)} by {method}.{suffix}", *notes):
            driver.progress.say(line)
        objective = Objective(problem, settings.engine)
        if covered := cover_feasible_set(objective):
            problem, objective = covered, Objective(covered, settings.engine)
        if objective.note:
            notes.append(objective.note)
            driver.progress.say(f"The search runs on the {objective.engine} engine; the notes give the reason.")
        if settings.thread_count > 1 and not objective.is_reference:
            precompile_routines(objective)
        reference = ReferenceLoader(problem)
        budget.reserve_finalization(objective, reference, settings.thread_count)
        # With a time limit, loading early keeps an error in its estimated time from delaying the result.
        is_early_load_useful = settings.thread_count > 1 or settings.time_limit is not None
        if is_early_load_useful and budget.has_scoring_time and not objective.is_reference:
            reference.start_loading()
        search = partial(_run_search, estimator, method, options, budget)
        (objective, outcome), ending = driver.supervise(search, objective, deadline=budget.search_end)
        may_retry = settings.engine == "auto" and not objective.is_reference and ending == "finished"
        if (
            outcome.best is None
            and may_retry
            and (retry := _retry_on_roadrunner(driver, search, problem, budget.search_end))
        ):
            (objective, outcome), ending = retry
            notes.append("The compiled engine could not simulate any start, so the search ran on libRoadRunner.")
        candidates = _rank_candidates(outcome.candidates)
        if outcome.best is None:
            raise NoFitError(_describe_failure(objective, candidates, method, ending), problem, candidates)
        refine = outcome.refinable and ending != "interrupted"
        max_operations, expand = compute_stage_operations(outcome.details), refine and ending == "time limit"
        finalize = partial(_finalize_fit, candidates, reference, budget, max_operations, expand=expand, refine=refine)
        try:
            scored, last_ending = driver.supervise(finalize, objective, "finish", budget.get_end_time("scoring"))
        except SimulationError as error:
            message = f"The method {method} found no fit that can be simulated accurately. At the best one: {error}"
            raise NoFitError(f"{message} Try more starts, or narrow the bounds.", problem, candidates) from error
        ending = ending if last_ending == "finished" else last_ending
        details, search_notes = revise_evidence(outcome.details, outcome.notes, scored.candidates[0].value)
        assess = partial(_assess_fit, scored, budget, max_operations, ending != "finished")
        fields, last_ending = driver.supervise(assess, None, "assess", math.inf)
        if last_ending == "interrupted":
            if ending == "interrupted":
                raise KeyboardInterrupt
            ending = last_ending
        return FitRecord(
            **fields,
            method=method,
            options=to_json_data(estimator),
            seed=int(settings.seed),
            ending=ending,
            seconds=driver.clock.get_wall_seconds(),
            without_effect=inactive,
            details=to_json_data(details),
            arrays={name: np.asarray(array) for name, array in outcome.arrays.items()},
            notes=(*notes, *search_notes, *scored.notes),
        )


def refit_from_point(result: FitRecord, x: np.ndarray, note: str) -> FitRecord:
    """Return `result` refitted from the better point `x` (search scale), with `note` appended."""
    objective = Objective(result.problem, result.engine)
    start = Candidate(x, objective.value(x), "found after the fit")

    def finalize(run: Run) -> ScoredFit:
        candidates = [continue_fit(objective, start, run.stop), *result.candidates]
        return _finalize_fit(
            candidates, ReferenceLoader(result.problem), budget, math.inf, run, expand=True, refine=True
        )

    settings = RunSettings(engine=result.engine, progress=False)
    with closing(TimeBudget()) as budget, Driver(settings, clock=budget.clock) as driver:
        scored, _ = driver.supervise(finalize, objective)
    details, notes = revise_evidence(result.details, result.notes, scored.candidates[0].value)
    fields = _build_fit_fields(scored, skip_profiles=False)
    return replace(result, **fields, details=details, notes=(*notes, note, *scored.notes))


def _run_search(
    estimator: Estimator, method: str, options: Mapping[str, Any] | None, budget: TimeBudget, run: DrivenRun
) -> _SearchResult:
    feasible_x = find_feasible_point(run.objective, run.stop)
    with budget.limit_stage("search", is_suspended=lambda: run.remaining() > 0):
        outcome = run.run_estimator(estimator, method)
    outcome = enforce_constraints(run.objective, outcome, run.stop, feasible_x)
    if not outcome.refinable:
        return run.objective, outcome

    def search_again(expanded: Problem) -> Outcome:
        new_outcome = Outcome([])
        with suppress(DeadlineError), budget.limit_stage("search", is_suspended=lambda: run.remaining() > 0):
            new_outcome = run.delegate(method, options, problem=expanded)
        if not expanded.constraints:
            return new_outcome
        return enforce_constraints(Objective(expanded, run.engine), new_outcome, run.stop, feasible_x)

    return search_expanded_bounds(run, outcome, search_again)


def _retry_on_roadrunner(
    driver: Driver, search: Callable[[DrivenRun], _SearchResult], problem: Problem, search_end: float
) -> tuple[_SearchResult, TerminationReason] | None:
    """Repeat `search` on libRoadRunner, and return its result, or None if it has no finite candidate either."""
    driver.progress.say("The compiled engine could not simulate any start. Trying libRoadRunner.")
    driver.engine = REFERENCE_ENGINE
    try:
        result, ending = driver.supervise(search, Objective(problem, driver.engine), "again", search_end)
    except InputError:
        return None
    return (result, ending) if result[1].best else None


def _finalize_fit(
    candidates: Sequence[Candidate],
    reference: ReferenceLoader,
    budget: TimeBudget,
    max_operations: float,
    run: Run,
    expand: bool,
    refine: bool,
) -> ScoredFit:
    objective, best = run.objective, candidates[0]
    if expand:
        with suppress(DeadlineError), budget.limit_stage("refinement"), limit_operations(max_operations):
            objective, best = expand_active_bounds(run, objective, best)
    if covered := cover_prior_tails(objective.problem, objective.transform.to_dict(best.x)):
        objective = Objective(covered, run.engine)
    candidates = [best, *candidates[1:]]
    if refine:
        with budget.limit_stage("refinement"), limit_operations(max_operations):
            candidates = promote_nearest_tie(objective, candidates, run.stop)
    with budget.limit_stage("scoring"), limit_operations(max_operations):
        return score_final_fit(run, objective, reference, candidates, refine)


def _assess_fit(
    scored: ScoredFit, budget: TimeBudget, max_operations: float, skip_profiles: bool, run: Run
) -> dict[str, Any]:
    """Return `_build_fit_fields`, whose evaluations end at the stage's end time or on Ctrl-C."""
    with (
        budget.limit_stage("identifiability"),
        apply_deadline(get_deadline().expire_when(run.stop.is_set)),
        limit_operations(max_operations),
    ):
        return _build_fit_fields(scored, skip_profiles)


def _build_fit_fields(scored: ScoredFit, skip_profiles: bool) -> dict[str, Any]:
    """Return the `FitRecord` fields that depend on the final point."""
    objective, x, score = scored.objective, scored.candidates[0].x, scored.score
    summary = summarize_fit(objective, x, score.nll, scored.candidates, skip_profiles, scored.prediction)
    if doubts := describe_surrogates(objective.problem, scored.prediction.mean, scored.prediction.reported):
        summary = replace(summary, doubts=(*doubts, *summary.doubts))
    if scored.score_engine != REFERENCE_ENGINE:
        summary = replace(summary, doubts=(*summary.doubts, UNCONFIRMED_SCORE_DOUBT))
    return {
        "problem": objective.problem,
        "estimates": to_json_data(objective.transform.to_dict(x)),
        "nll": float(score.nll),
        "objective": float(score.objective),
        "chi2": float(score.chi2),
        "predictions": scored.prediction.reported,
        "noise": scored.prediction.sd,
        "residuals": scored.prediction.residuals,
        "engine": objective.engine,
        "score_engine": scored.score_engine,
        "candidates": scored.candidates,
        "summary": from_json_data(to_json_data(summary), Summary),  # No NumPy scalars, as in a loaded result.
    }


def _fix_inactive_parameters(problem: Problem) -> tuple[Problem, tuple[str, ...], list[str]]:
    """Return `problem` with its inactive parameters fixed at their start values, their ids, and notes.

    A parameter with a prior stays estimated, since the objective depends on it.
    """
    inactive_ids = set(find_inactive_parameters(problem))
    inactive = [parameter for parameter in problem.parameters if parameter.id in inactive_ids and not parameter.prior]
    ids = tuple(parameter.id for parameter in inactive)
    if len(inactive) == len(problem.parameters):
        cause = f"The data do not depend on {format_list(ids)}" if inactive else "No parameter is marked for estimation"
        raise InputError(f"{cause}, so there is nothing to fit. Estimate a parameter that affects what is measured.")
    notes = [f"{INACTIVE_NOTE}: {format_list(ids)}."] if inactive else []
    if prior_only := [
        parameter.id for parameter in problem.parameters if parameter.id in inactive_ids and parameter.prior
    ]:
        notes.append(f"No effect on the data, so set by the prior alone: {format_list(prior_only)}.")
    if not inactive:
        return problem, ids, notes
    fixed = {name: parameter.value for parameter in inactive for name in (parameter.id, parameter.target) if name}
    estimated = tuple(
        parameter for parameter in problem.parameters if parameter.id not in inactive_ids or parameter.prior
    )
    return replace(problem, parameters=estimated, fixed={**problem.fixed, **fixed}), ids, notes


def _format_size(problem: Problem) -> str:
    parameters = format_count(len(problem.parameters), "parameter")
    return f"{parameters} to {format_count(len(problem.measurements), 'measurement')}"


def _rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return `candidates` with normalized field types, in ascending order of value."""
    normalized = [
        Candidate(
            np.array(c.x, float), float(c.value) if np.isfinite(c.value) else np.inf, str(c.status), int(c.iterations)
        )
        for c in candidates
    ]
    return sorted(normalized, key=lambda candidate: candidate.value)


def _describe_failure(objective: Objective, candidates: Sequence[Candidate], method: str, ending: str) -> str:
    causes = ", ".join(f"{status} ({count})" for status, count in Counter(c.status for c in candidates).most_common())
    message = f"The method {method} found no point at which the model can be simulated and scored"
    message += f". Termination statuses: {causes}." if candidates else "."
    try:
        objective.score(None)
    except SimulationError as error:
        message += f" At the start values: {error}"
    if ending != "finished":
        return f"{message} The search was stopped early; increase `time_limit`."
    return f"{message} Narrow the bounds to values at which the model can be simulated."
