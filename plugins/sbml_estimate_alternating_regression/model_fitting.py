"""The estimator: regress the model's rate laws on slopes and on fitted power laws, and refine the results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import count
from typing import Any, cast

import numpy as np

from sbml_estimate.estimation.local import descend, refine_fit
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run, Task
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.plugin_api.estimation import MIN_HIT_COUNT, VALUE_TOLERANCE
from sbml_estimate.plugin_api.problem import Objective
from sbml_estimate.plugin_api.utilities import InputError, format_count, format_list
from sbml_estimate_alternating_regression.flux_matching import (
    build_matching_problem,
    build_power_law_targets,
    build_slope_targets,
)
from sbml_estimate_alternating_regression.identification import IdentificationSpec, build_notes, fit_equations
from sbml_estimate_alternating_regression.model_structure import ABSENT_LOG_RATE, ModelStructure
from sbml_estimate_alternating_regression.options import IdentifyOptions, RegressionOptions

_MAX_REFINEMENTS = 4
"""The maximum number of matches to the power laws that are refined. An S-system has only one."""
_BATCH_SIZE = 4
_COARSE_TOLERANCE = 1e-4
_MAX_STARTS_FACTOR = 8
_PRUNING_MARGIN = 3.0

Refiner = Callable[[Task, np.ndarray], Candidate]


@dataclass(frozen=True, eq=False)
class FluxMatches:
    """Points on the search scale, the best first, with the details and notes on the power laws."""

    points: list[np.ndarray]
    details: dict[str, Any]
    notes: list[str]
    has_converged: bool = False


class _SerialRun:
    """The members of `Run` that `fit_equations` uses, for a call inside `task`: serial and silent."""

    def __init__(self, task: Task) -> None:
        self.task, self.stop, self.say = task, task.stop, lambda text: None

    def map(self, label: str, function: Callable[[Task, Any], Any], items: Iterable[Any]) -> list[Any]:
        return [function(self.task, item) for item in items]


def fit_model(run: Run, options: RegressionOptions, starts_only: bool) -> Outcome:
    """Return the estimates of the parameters of `run.problem`, or with `starts_only` unrefined start points.

    Power laws come first for an S-system, which they describe exactly. For other models they cost more than the
    regressions of the rate laws, and give poorer start points, so they come last.
    """
    structure, candidates = ModelStructure(run.problem), list[Candidate]()
    if starts_only:
        function = partial(_regress_and_refine, _build_slope_objective(structure, options, run.engine), _score_point)
        return Outcome(run.map("regressions", function, range(_BATCH_SIZE)), refinable=False)
    unregressed_states, matches = structure.list_unregressed_states(), FluxMatches([], {}, [])
    power_laws_first = structure.is_s_system or options.variant == "published" or not options.refines
    if not power_laws_first:
        _add_rate_law_fits(run, structure, options, candidates)
    if not (candidates and run.stop.is_set()):
        (matches,) = run.map("power laws", partial(_match_power_laws, structure, options), [None])
    if matches.points:
        candidates += run.map("refinements", _create_refiner(options, candidates), matches.points, each=run.offer)
    is_incomplete = options.refines and (unregressed_states or not matches.has_converged)
    if power_laws_first and (is_incomplete or Outcome(candidates).best is None):
        _add_rate_law_fits(run, structure, options, candidates)
    notes = list(matches.notes)
    if (regression_count := len(candidates) - len(matches.points)) > 0:
        notes.append(f"The rate laws were regressed on smoothed slopes from {format_count(regression_count, 'start')}.")
    if unregressed_states:
        action = "are left to the refinement" if options.refines else "are not fitted"
        notes.append(
            f"The equations of {format_list(unregressed_states)} need a species with no time course, so they were not "
            f"regressed. Their other parameters {action}."
        )
    return Outcome(candidates, matches.details, notes, refinable=options.refines)


def _add_rate_law_fits(
    run: Run, structure: ModelStructure, options: RegressionOptions, candidates: list[Candidate]
) -> None:
    """Append refined regressions of the rate laws to `candidates`, in batches, until the search has converged."""
    matching = _build_slope_objective(structure, options, run.engine)
    for first_index in count(0, _BATCH_SIZE):
        function = partial(_regress_and_refine, matching, _create_refiner(options, candidates))
        candidates += run.map("regressions", function, range(first_index, first_index + _BATCH_SIZE), each=run.offer)
        if run.stop.is_set() or not options.refines or _has_converged(candidates, options):
            return


def _create_refiner(options: RegressionOptions, candidates: list[Candidate]) -> Refiner:
    best_value = min((candidate.value for candidate in candidates), default=np.inf)
    return partial(_refine_match, options.refines, best_value + _PRUNING_MARGIN)


def _has_converged(candidates: list[Candidate], options: RegressionOptions) -> bool:
    """Return whether there are `options.starts` fits of which enough reached the best value, or the maximum count."""
    values = np.array([candidate.value for candidate in candidates])
    hit_count = np.sum(values < values.min() + VALUE_TOLERANCE)
    return len(values) >= options.starts * (1 if hit_count >= MIN_HIT_COUNT else _MAX_STARTS_FACTOR)


def _build_slope_objective(structure: ModelStructure, options: RegressionOptions, engine: str) -> Objective:
    if not (targets := list(build_slope_targets(structure, options.slopes))):
        raise InputError("No equation's species are measured over a common time span. Use the method 'multistart'.")
    return Objective(build_matching_problem(structure, targets), engine)


def _regress_rate_laws(matching: Objective, task: Task, index: int) -> np.ndarray:
    """Return a regression of the model's rate laws on the smoothed slopes in `matching`.

    Regression 0 starts at the start values. Later ones start at random, so they differ where slopes leave a choice.
    """
    spread = task.rng.uniform(0.1, 0.7) if index else 0.0
    guess = matching.start + spread * (random_start(matching, task.rng) - matching.start)
    # Slopes may be matched by switching a reaction off, and at a bound no gradient would switch it on again.
    lower, upper = (0.75 * bound + 0.25 * guess for bound in (matching.lower, matching.upper))
    fit = descend(matching, guess, lower=lower, upper=upper, max_iterations=50, stop=task.stop, function_tolerance=0.5)
    return fit.x


def _regress_and_refine(matching: Objective, refine: Refiner, task: Task, index: int) -> Candidate:
    return refine(task, _regress_rate_laws(matching, task, index))


def _score_point(task: Task, x: np.ndarray) -> Candidate:
    scored = descend(task.objective, x, tolerance=_COARSE_TOLERANCE, max_iterations=0, max_steps=20_000)
    return Candidate(scored.x, scored.value, "as regressed")


def _match_power_laws(structure: ModelStructure, options: RegressionOptions, task: Task, _: None) -> FluxMatches:
    """Return the matches to fitted power laws. If the data admit none, the note gives the cause."""
    cause = "No experiment has time courses of all their species."
    try:
        if structure.experiments:
            return _regress_and_match(structure, options, task)
    except InputError as error:
        cause = str(error)
    return FluxMatches([], {}, [f"No power laws were fitted. {cause}"])


def _regress_and_match(structure: ModelStructure, options: RegressionOptions, task: Task) -> FluxMatches:
    series = structure.build_series()
    constraints = [structure.build_constraints(series, state) for state in series.variables]
    shared_options = {field.name: getattr(options, field.name) for field in fields(RegressionOptions)}
    identify_options = IdentifyOptions(**shared_options, search="none")
    spec = IdentificationSpec(series, constraints, identify_options, int(task.rng.integers(2**31)))
    fits, logs = fit_equations(spec, cast(Run, _SerialRun(task)))
    thetas = np.array([fit.theta for fit in fits]).reshape(len(fits), 2, -1)
    log_fluxes = thetas[:, :, 0] + np.einsum("rc,vtc->rvt", logs, thetas[:, :, 1:])
    fluxes = np.exp(np.clip(log_fluxes, 3 * ABSENT_LOG_RATE, 300))
    targets = build_power_law_targets(structure, series, logs, fluxes)
    matching = Objective(build_matching_problem(structure, targets), task.engine)
    points = _find_matches(matching, task, 1 if structure.is_s_system else _MAX_REFINEMENTS)
    measured = dict(zip(series.names, np.exp(series.initial[0]).tolist(), strict=True))
    for k, parameter in enumerate(structure.problem.parameters):
        if parameter.target in measured and parameter.target in structure.states and parameter.scale == "log":
            for point in points:
                point[k] = np.clip(np.log(measured[parameter.target]), matching.lower[k], matching.upper[k])
    action = (
        "is an S-system, so its parameters were read off" if structure.is_s_system else "had its parameters matched to"
    )
    notes = [f"The model {action} the fitted power laws{', then refined on the model' * options.refines}."]
    details = {
        "variables": series.variables,
        "independent": series.independent,
        "is_s_system": structure.is_s_system,
        "alpha": np.exp(thetas[:, 0, 0]) * (thetas[:, 0, 0] > ABSENT_LOG_RATE / 2),
        "g": thetas[:, 0, 1:],
        "beta": np.exp(thetas[:, 1, 0]) * (thetas[:, 1, 0] > ABSENT_LOG_RATE / 2),
        "h": thetas[:, 1, 1:],
        "outcomes": [fit.outcome for fit in fits],
        "iterations": [len(fit.history) for fit in fits],
    }
    notes += [] if options.refines else build_notes(spec, fits)
    return FluxMatches(points, {"s_system": details}, notes, all(fit.outcome == "converged" for fit in fits))


def _find_matches(matching: Objective, task: Task, starts: int) -> list[np.ndarray]:
    """Return the best distinct optima of `matching`. Parameters without effect keep their start values."""
    start = np.clip(matching.start, matching.lower, matching.upper)
    fits = [descend(matching, start, stop=task.stop, function_tolerance=1e-10)]
    has_effect = matching.linearize(fits[0].x).fisher.diagonal() > 0 if np.isfinite(fits[0].value) else True
    for _ in range(starts - 1 if np.isfinite(fits[0].value) else _MAX_REFINEMENTS):
        guess = np.where(has_effect, random_start(matching, task.rng), start)
        fits.append(descend(matching, guess, stop=task.stop, max_iterations=200, function_tolerance=1e-3))
    fits.sort(key=lambda fit: fit.value)
    distinct = [fit for k, fit in enumerate(fits) if k == 0 or fit.value > fits[k - 1].value + VALUE_TOLERANCE]
    return [fit.x.copy() for fit in distinct[:_MAX_REFINEMENTS]]


def _refine_match(refines: bool, pruning_threshold: float, task: Task, x: np.ndarray) -> Candidate:
    """Return a local fit of the model from `x`. Unless `refines`, the model's own parameters are fixed."""
    objective = task.objective
    if refines:
        fit = descend(
            objective,
            x,
            tolerance=_COARSE_TOLERANCE,
            max_iterations=300,
            stop=task.stop,
            pruning_threshold=pruning_threshold,
        )
        return refine_fit(objective, fit, stop=task.stop) if fit.value < pruning_threshold else fit
    is_fixed = np.array([parameter.role == "model" for parameter in objective.problem.parameters])
    lower, upper = np.where(is_fixed, x, objective.lower), np.where(is_fixed, x, objective.upper)
    fit = descend(objective, x, lower=lower, upper=upper, stop=task.stop)
    return replace(fit, status="as regressed") if np.isfinite(fit.value) else fit
