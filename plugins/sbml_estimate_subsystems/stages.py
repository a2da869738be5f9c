"""The estimator's stages: decompose, smooth, fit in rounds, combine the posteriors, refine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run, Task
from sbml_estimate.plugin_api.decomposition import Decomposition, decompose_problem
from sbml_estimate.plugin_api.estimation import search_whole_model
from sbml_estimate.plugin_api.utilities import UnsupportedError, format_list
from sbml_estimate_subsystems.diagnostics import SubsystemDiagnostics, WholeModelEvidence
from sbml_estimate_subsystems.joint_refinement import JointRefinement
from sbml_estimate_subsystems.laplace_approximation import RoundPosteriors, approximate_posteriors
from sbml_estimate_subsystems.misfit_location import compute_deviations
from sbml_estimate_subsystems.rounds import RoundResult, run_first_round, run_next_round
from sbml_estimate_subsystems.sampling import SubsystemSampler
from sbml_estimate_subsystems.search import MAX_STEPS, TOLERANCE
from sbml_estimate_subsystems.simultaneous_fit import MAX_PARAMETERS, find_start_points, fit_simultaneously, is_linked
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory
from sbml_estimate_subsystems.whole_model_fit import WholeModelFit, assess_whole_fit, compute_hit_tolerance

if TYPE_CHECKING:
    from sbml_estimate_subsystems.options import SubsystemOptions

PUBLISHED_ROUNDS = 8
CONVERGED_HITS = 3
"""A search that was cut short counts as converged if this many fits have reached its best value."""
MAX_LINKED_STARTS = 6
"""The starts of a subsystem after a simultaneous fit that does not match the data."""
ROUND_DIVISOR = 6
"""A round's chains only measure its change, so they are this many times shorter than those that follow the last."""
CONVERGENCE_THRESHOLD = 1.5
"""Rounds end once the estimates move by less than this many times their sampling noise, as a root mean square."""
NORMAL_DRAWS = 200
"""A normal approximation has no sampling noise. It is given that of this many independent draws."""


def run_stages(options: SubsystemOptions, run: Run) -> Outcome:
    """Run all stages with `options`, and return the outcome."""
    decomposition = decompose_problem(run.problem, options.partition)
    if options.starts_only:
        return _propose_starts(options, run, decomposition)
    notes = decomposition.explanation()
    if not decomposition.subsystems or (options.variant == "optimised" and options.refine and not decomposition.splits):
        if not options.global_search:
            raise UnsupportedError(f"{notes[0]} Allow `global_search`, or use the method multistart.")
        outcome = search_whole_model(run)
        return replace(outcome, notes=[*notes, "So it was fitted whole, by multistart.", *outcome.notes])
    factory = SubproblemFactory(decomposition, interpolates=options.variant == "published", kernel=options.kernel)
    joint_fits, first_round = _search_subsystems(options, run, factory)
    history = []
    for fitted, posteriors, change in _run_rounds(options, run, factory, first_round):
        x = posteriors.combine_modes(run.objective.start)
        point = _score_estimate(run, _fit_noise_levels(run, x) if options.variant == "published" else x)
        history.append(
            {"estimates": run.objective.transform.to_dict(point.x), "objective": point.value, "change": change}
        )
        last = fitted, posteriors
    fitted, posteriors = last
    normal = (
        approximate_posteriors(run, factory, fitted, options.input_draws)
        if options.variant == "published"
        else posteriors
    )
    if options.variant != "optimised":
        sampler = _build_sampler(options, run, factory, fitted)
        posteriors = sampler.sample_groups(sampler.sample_subsystems(posteriors))
    details: dict[str, Any] = {"variant": options.variant, "rounds": history}
    notes += _describe_rounds(history)
    candidates, evidence = [point], None
    if options.refine:
        refinement = JointRefinement(run, factory, posteriors, options.starts - 1, joint_fits)
        if fitted.joint_estimate is None:
            refinement.refine(point.x)
        evidence = _finish_search(options, run, factory, refinement)
        candidates = refinement.candidates
        details["retried"] = [factory.subsystems[i].name for i in refinement.retried]
    else:
        notes += _describe_unrefined_fit(run, posteriors, fits_noise=options.variant == "published")
    diagnostics = SubsystemDiagnostics(factory, fitted.fits, posteriors, normal, evidence)
    return Outcome(
        candidates,
        details | diagnostics.build_details(),
        notes + diagnostics.build_notes(),
        diagnostics.build_arrays(),
        options.refine,
    )


def _propose_starts(options: SubsystemOptions, run: Run, decomposition: Decomposition) -> Outcome:
    """Return unrefined points, the most promising first."""
    if not any(subsystem.inputs for subsystem in decomposition.subsystems):
        raise UnsupportedError(f"{decomposition.format_summary()} Use the method multistart.")
    fits = find_start_points(run, SubproblemFactory(decomposition, interpolates=False, kernel=options.kernel))
    evaluate = partial(descend, run.objective, tolerance=TOLERANCE, max_iterations=0, max_steps=MAX_STEPS)
    candidates = [replace(fit.candidate, value=evaluate(fit.candidate.x).value) for fit in fits]
    return Outcome(candidates, {"operation_count": sum(fit.operation_count for fit in fits)})


def _search_subsystems(
    options: SubsystemOptions, run: Run, factory: SubproblemFactory
) -> tuple[list[Candidate], RoundResult]:
    """Return the simultaneous fits, if shared parameters call for them, and the first round of separate fits."""
    is_last = _get_max_rounds(options) == 1
    if not (options.refine and options.variant != "published" and is_linked(factory)):
        return [], run_first_round(run, factory, options.starts, is_last)
    fits = fit_simultaneously(run, factory, options.starts)
    if not (best := Outcome(fits).best):
        return fits, run_first_round(run, factory, options.starts, is_last)
    if assess_whole_fit(run, factory, fits).is_adequate:
        return fits, replace(run_first_round(run, factory, 1, is_last, best.x), joint_estimate=best.x)
    return fits, run_first_round(run, factory, min(options.starts, MAX_LINKED_STARTS), is_last, best.x)


def _finish_search(
    options: SubsystemOptions, run: Run, factory: SubproblemFactory, refinement: JointRefinement
) -> WholeModelEvidence:
    """Search the whole model if need be, and return what its best fit says about the rate laws."""

    def locate_misfit(fit: WholeModelFit) -> np.ndarray | None:
        is_located = fit.sums is not None and not fit.is_adequate and len(run.problem.parameters) <= MAX_PARAMETERS
        return compute_deviations(run, factory, refinement.best.x) if is_located else None

    # The global search may use all the remaining time, so the misfit is located first.
    fit, value = refinement.assess_best(), refinement.best.value
    deviations, is_located = locate_misfit(fit), not run.stop.is_set()
    if options.global_search:
        refinement.search_globally()
    if refinement.best.value < value or not fit.is_adequate:
        fit = refinement.assess_best()
    if fit.sums and refinement.best.value < value - 10 * compute_hit_tolerance(fit.sums):
        deviations, is_located = locate_misfit(fit), not run.stop.is_set()
    has_finished = not run.stop.is_set() and (options.global_search or not is_linked(factory))
    is_converged = fit.sums is not None and is_located and (has_finished or fit.hit_count >= CONVERGED_HITS)
    return WholeModelEvidence(fit.is_adequate, is_converged, deviations)


def _get_max_rounds(options: SubsystemOptions) -> int:
    return options.rounds or (PUBLISHED_ROUNDS if options.variant == "published" else 1)


def _run_rounds(
    options: SubsystemOptions, run: Run, factory: SubproblemFactory, fitted: RoundResult
) -> Iterator[tuple[RoundResult, RoundPosteriors, float | None]]:
    """Yield each round's fits, posteriors and change. A cancelled round after the first is omitted."""
    max_rounds = _get_max_rounds(options)
    posteriors = _compute_posteriors(options, run, factory, fitted, is_only_round=max_rounds == 1)
    yield fitted, posteriors, None
    for round_number in range(2, max_rounds + 1):
        fitted = run_next_round(run, factory, fitted, is_last=round_number == max_rounds)
        previous, posteriors = posteriors, _compute_posteriors(options, run, factory, fitted, is_only_round=False)
        if run.stop.is_set():
            return
        change = _compute_change(previous, posteriors)
        run.say(f"Round {round_number}: the estimates changed by {change:.2g} times their sampling noise.")
        yield fitted, posteriors, change
        if change < CONVERGENCE_THRESHOLD:
            return


def _compute_posteriors(
    options: SubsystemOptions, run: Run, factory: SubproblemFactory, fitted: RoundResult, is_only_round: bool
) -> RoundPosteriors:
    if options.variant != "published":
        return approximate_posteriors(run, factory, fitted, options.input_draws)
    normal = approximate_posteriors(run, factory, fitted, input_draws=0)
    return (
        normal
        if is_only_round
        else SubsystemSampler(run, factory, [fitted.inputs], options.draws // ROUND_DIVISOR).sample_subsystems(normal)
    )


def _build_sampler(
    options: SubsystemOptions, run: Run, factory: SubproblemFactory, fitted: RoundResult
) -> SubsystemSampler:
    if options.variant == "published":
        return SubsystemSampler(run, factory, [fitted.inputs], options.draws)
    count = options.input_draws + options.input_draws % 2
    return SubsystemSampler(
        run, factory, factory.smoothed.draw_curves(factory.smoothed.knots, count, run.rng), options.draws
    )


def _compute_change(previous: RoundPosteriors, current: RoundPosteriors) -> float:
    """Return the RMS change of the posterior means, in units of their Monte Carlo error."""
    squared_changes = []
    for index in current.by_subsystem.keys() & previous.by_subsystem.keys():
        pair = previous.by_subsystem[index], current.by_subsystem[index]
        means = [p.mode if p.draws is None else p.draws.mean(axis=0) for p in pair]
        sizes = [NORMAL_DRAWS if p.ess is None else np.maximum(p.ess, 1) for p in pair]
        variance = sum(p.covariance.diagonal() / size for p, size in zip(pair, sizes, strict=True))
        squared_changes += ((means[1] - means[0]) ** 2 / np.maximum(variance, 1e-24)).tolist()
    return float(np.sqrt(np.mean(squared_changes))) if squared_changes else 0.0


def _fit_noise_levels(run: Run, x: np.ndarray) -> np.ndarray:
    """Return `x` with its noise parameters fitted to the raw data, since smoothed series do not determine them."""
    is_noise = np.array([parameter.role == "noise" for parameter in run.problem.parameters])
    return run.map("noise levels", partial(_fit_free_parameters, is_noise), [x])[0] if is_noise.any() else x


def _fit_free_parameters(is_free: np.ndarray, task: Task, x: np.ndarray) -> np.ndarray:
    objective = task.objective
    lower, upper = np.where(is_free, objective.lower, x), np.where(is_free, objective.upper, x)
    return descend(objective, x, lower=lower, upper=upper, tolerance=TOLERANCE, stop=task.stop).x


def _score_estimate(run: Run, x: np.ndarray) -> Candidate:
    x = np.clip(x, run.objective.lower, run.objective.upper)
    value = run.objective.value(x)
    candidate = Candidate(x, value, "the subsystems' estimate" + ("" if np.isfinite(value) else " cannot be simulated"))
    run.offer(candidate)
    return candidate


def _describe_rounds(history: list[dict[str, Any]]) -> Iterator[str]:
    if len(history) > 1:
        outcome = "converged in" if history[-1]["change"] < CONVERGENCE_THRESHOLD else "had not converged after"
        yield f"The estimates {outcome} {len(history)} rounds."


def _describe_unrefined_fit(run: Run, posteriors: RoundPosteriors, fits_noise: bool) -> Iterator[str]:
    yield "These are the subsystems' estimates, without joint refinement: they are not the maximum-likelihood fit."
    covered = {i for posterior in posteriors.combined.values() for i in posterior.indices.tolist()}
    parameters = enumerate(run.problem.parameters)
    if unfitted := [p.id for i, p in parameters if i not in covered and not (p.role == "noise" and fits_noise)]:
        yield f"Parameters in no subsystem keep their start values: {format_list(unfitted)}."
