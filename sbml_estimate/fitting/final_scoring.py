"""Final scoring by libRoadRunner, at a tolerance at which both engines agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sbml_estimate.engine.deadline import NO_DEADLINE, DeadlineError, apply_deadline, get_deadline
from sbml_estimate.engine.evaluation import ACCURATE
from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError, SimulationError
from sbml_estimate.estimation.local import continue_fit
from sbml_estimate.estimation.optima import NEGLIGIBLE_DELTA_NLL, SIGNIFICANT_DELTA_NLL
from sbml_estimate.estimation.protocol import Candidate, Run
from sbml_estimate.fitting.positivity import describe_negative_state, has_negative_prediction
from sbml_estimate.fitting.reference_loader import ReferenceLoader
from sbml_estimate.fitting.result import UNCONFIRMED_SCORE_NOTE
from sbml_estimate.problem.objective import Objective, Prediction, Score
from sbml_estimate.text_formatting import format_count

UNCONFIRMED_SCORE_DOUBT = "libRoadRunner could not score this fit, so the compiled engine's score is unconfirmed."

_FINE_TOLERANCES = (ACCURATE / 1e2, ACCURATE / 1e4)
_COARSE_TOLERANCES = (ACCURATE * 10, ACCURATE * 100)
_COMPILATION_SECONDS = 1.0  # Of a large model without parameters, which cannot be interrupted.
_MAX_SCORED_CANDIDATES = 20


@dataclass(frozen=True)
class ScoredFit:
    """The final point (the first candidate), with the search's objective and the reported score."""

    objective: Objective
    candidates: tuple[Candidate, ...]
    score: Score
    prediction: Prediction
    notes: tuple[str, ...]
    score_engine: str


def score_final_fit(
    run: Run, objective: Objective, loader: ReferenceLoader, candidates: Sequence[Candidate], refine: bool
) -> ScoredFit:
    """Return the scored fit of the best candidate whose value does not rest on integration error.

    A point from a coarse tolerance may fail or be worse at the accurate one. Unless `refine` is set, none is moved.
    If no candidate can be scored, the first one's SimulationError is raised.
    The deadline interrupts only the confirmation by libRoadRunner, since a fit needs a score.
    """
    causes: list[str] = []
    fits: dict[int, ScoredFit] = {}
    for index, candidate in enumerate(candidates[:_MAX_SCORED_CANDIDATES]):
        best_value = min((fit.candidates[0].value for fit in fits.values()), default=math.inf)
        if not candidate.value < best_value - SIGNIFICANT_DELTA_NLL or (
            fits and (not refine or get_deadline().has_expired())
        ):
            break
        failed = [replace(c, value=math.inf, status="cannot be simulated accurately") for c in candidates[:index]]
        try:
            fits[index] = _score_first_candidate(run, objective, loader, [*candidates[index:], *failed], refine)
        except SimulationError as error:
            causes.append(str(error))
        else:
            accurate_value = fits[index].candidates[0].value
            causes.append(f"its objective was {candidate.value:.8g}, and is {accurate_value:.8g} at a finer tolerance.")
    if not fits:
        raise SimulationError(causes[0] if causes else "No point can be simulated.")
    index, scored = min(fits.items(), key=lambda item: item[1].candidates[0].value)
    # The candidates after it that were scored have only their accurate values.
    rescored = [fits[i].candidates[0] if i in fits else c for i, c in enumerate(scored.candidates, index)]
    scored = replace(scored, candidates=(rescored[0], *sorted(rescored[1:], key=lambda candidate: candidate.value)))
    if not index:
        return scored
    note = f"Passed over {format_count(index, 'better fit')} that could not be simulated accurately: {causes[0]}"
    return replace(scored, notes=(note, *scored.notes))


def _score_first_candidate(
    run: Run, objective: Objective, loader: ReferenceLoader, candidates: Sequence[Candidate], refine: bool
) -> ScoredFit:
    best = candidates[0]
    # A cancelled search may have returned a value at a coarse tolerance.
    with apply_deadline(NO_DEADLINE):
        accurate_value = objective.value(best.x)
    if math.isfinite(accurate_value) and not math.isclose(accurate_value, best.value):
        best = replace(best, value=accurate_value)
    notes, score_engine, tolerance = [], REFERENCE_ENGINE, ACCURATE
    # On a large model the time may not suffice for another simulation.
    evaluated, evaluation = best, objective.read_last_evaluation() if math.isfinite(accurate_value) else None
    try:
        if objective.is_reference:
            score, prediction = _score_candidate(objective, best, tolerance)
        else:
            best, score, prediction, tolerance = _reconcile_engines(run, objective, loader, best, refine)
        has_mismatch = not objective.is_reference and not _scores_agree(score.objective, best.value)
        if has_mismatch or objective.is_reference or has_negative_prediction(objective.problem, prediction):
            _require_non_negative(objective, best, REFERENCE_ENGINE, tolerance)
        if has_mismatch:
            notes.append(
                f"The engines disagree at this fit: libRoadRunner's objective, which is the one reported, is "
                f"{score.objective:.8g} and the compiled engine's is {best.value:.8g}. The model may be very sensitive "
                "to rounding here. Compare with a fit on the roadrunner engine."
            )
    except InputError as error:
        is_timeout = isinstance(error, DeadlineError)
        if objective.is_reference and not is_timeout:
            raise
        with apply_deadline(NO_DEADLINE):
            is_evaluated = is_timeout and best is evaluated
            score, prediction = (
                evaluation if evaluation and is_evaluated else _score_candidate(objective, best, tolerance)
            )
        with apply_deadline(get_deadline().reserve_seconds(_COMPILATION_SECONDS)):
            _require_non_negative(objective, best, objective.engine, tolerance)
        score_engine = objective.engine
        cause = "needs more time than `time_limit` left." if is_timeout else f"failed: {error}"
        if not objective.is_reference:
            notes.append(f"{UNCONFIRMED_SCORE_NOTE}, because libRoadRunner {cause}")
    return ScoredFit(objective, (best, *candidates[1:]), score, prediction, tuple(notes), score_engine)


def _reconcile_engines(
    run: Run, objective: Objective, loader: ReferenceLoader, best: Candidate, refine: bool
) -> tuple[Candidate, Score, Prediction, float]:
    """Return the point, libRoadRunner's score and prediction, and the tolerance of both."""
    reference = loader.get_objective(objective.problem)
    score, prediction, final_tolerance = _score_at_any_tolerance(reference, best)
    for tolerance in _FINE_TOLERANCES:
        if _scores_agree(score.objective, best.value) or run.stop.is_set():
            break
        run.say(
            f"The engines differ by {abs(score.objective - best.value):.2g}; tightening the tolerance to {tolerance:g}."
        )
        refined = replace(best, value=objective.value(best.x, tolerance))
        if not math.isfinite(refined.value):
            break
        if refine:
            refined = continue_fit(objective, refined, run.stop, tolerance)
        try:
            best, (score, prediction) = refined, _score_candidate(reference, refined, tolerance)
        except InputError:
            break
        final_tolerance = tolerance
    return best, score, prediction, final_tolerance


def _score_at_any_tolerance(reference: Objective, point: Candidate) -> tuple[Score, Prediction, float]:
    """Return the score, the prediction and their tolerance. Another one than `ACCURATE` must confirm `point.value`."""
    try:
        return *_score_candidate(reference, point, ACCURATE), ACCURATE
    except DeadlineError:
        raise
    except SimulationError:
        # On very stiff rates, the rounding error of a finite-difference Jacobian can keep CVODE from converging.
        for tolerance in _COARSE_TOLERANCES:
            with suppress(SimulationError):
                score, prediction = _score_candidate(reference, point, tolerance)
                if _scores_agree(score.objective, point.value):
                    return score, prediction, tolerance
        raise


def _require_non_negative(objective: Objective, point: Candidate, engine: str, tolerance: float) -> None:
    values = objective.transform.to_dict(point.x)
    if cause := describe_negative_state(objective.problem, values, engine, tolerance):
        raise SimulationError(cause)


def _scores_agree(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=NEGLIGIBLE_DELTA_NLL)


def _score_candidate(objective: Objective, point: Candidate, tolerance: float) -> tuple[Score, Prediction]:
    score = objective.score(objective.transform.to_dict(point.x), tolerance=tolerance)
    if objective.is_reference:  # No other engine can have computed `score`.
        return score, objective.read_last_evaluation()[1]
    return score, objective.predict(point.x, tolerance=tolerance)
