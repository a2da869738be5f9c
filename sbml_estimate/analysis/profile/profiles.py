"""Profile-likelihood intervals (Raue et al. 2009, Bioinformatics 25:1923)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.classification import get_open_interval
from sbml_estimate.analysis.covariance import (
    compute_bound_widths,
    compute_critical_values,
    compute_information,
    compute_normal_quantile,
    invert_positive_definite,
)
from sbml_estimate.analysis.profile.bound_effects import find_relaxed_optimum
from sbml_estimate.analysis.profile.profile_path import BranchTermination, ProfileBranch, ProfileOptions, ProfileTracer
from sbml_estimate.analysis.profile.profile_start import ProfileStart
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Run, Task
from sbml_estimate.stored_keys import stored_as
from sbml_estimate.text_formatting import format_count, format_list

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

_MAX_REFITS = 6
_MAX_ASYMPTOTIC_RATIO = 1.1
"""The chi-squared threshold applies while Student's interval is at most this much wider: 92.5% coverage for 95%."""


@dataclass(frozen=True, eq=False)
class Profile:
    """The minimum objective at each value of one parameter. Numbers are linear values.

    Attributes:
        low: The interval's lower end. An open end is 0 or infinite, one that a given bound cuts is that bound, and
            one that the run did not reach is `nan`.
        endings: Why each side ended, the lower first; see `ProfileBranch`.
        values: The evaluated values, in ascending order.
        rises: The objective minus its optimum at each.
        limiting_ids: The parameters whose bounds limit an end, which is therefore open.
        constraints: The constraints at which an end lies, below the threshold.
    """

    estimate: float = field(metadata=stored_as("estimate"))
    low: float = field(metadata=stored_as("low"))
    high: float = field(metadata=stored_as("high"))
    endings: tuple[BranchTermination, BranchTermination] = field(metadata=stored_as("endings"))
    values: np.ndarray = field(metadata=stored_as("values"))
    rises: np.ndarray = field(metadata=stored_as("rises"))
    limiting_ids: tuple[str, ...] = field(default=(), metadata=stored_as("held_by"))
    constraints: tuple[str, ...] = field(default=(), metadata=stored_as("constraints"))


@dataclass(frozen=True, eq=False)
class Profiles:
    """The profiles of a fit's parameters, by name.

    Attributes:
        level: The intervals' confidence level.
        notes: Sentences for the user.
        critical_root: `sqrt(2 * threshold)`. None means the normal quantile of `level`.
    """

    curves: Mapping[str, Profile] = field(metadata=stored_as("curves"))
    level: float = field(default=0.95, metadata=stored_as("level"))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))
    critical_root: float | None = field(default=None, metadata=stored_as("critical_root"))

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The lower and upper end for each parameter. An open end is 0 or infinite."""
        return {name: (curve.low, curve.high) for name, curve in self.curves.items()}

    @property
    def threshold(self) -> float:
        """The objective minus its optimum at an interval's ends."""
        return (self.critical_root or compute_normal_quantile(self.level)) ** 2 / 2


def build_profile_start(
    objective: Objective,
    x: np.ndarray,
    covariance: np.ndarray,
    critical_root: float,
    candidates: Sequence[Candidate],
    relaxation_iterations: int,
) -> ProfileStart:
    """Return the start of the profiles at the optimum `x`. `relaxation_iterations` limits the unbounded refit."""
    value, relaxed_optimum = objective.value(x), find_relaxed_optimum(objective, x, covariance, relaxation_iterations)
    alternatives = [other.x for other in candidates if other.value < value + critical_root**2 / 2]
    errors = np.sqrt(covariance.diagonal())
    return ProfileStart(
        x,
        value,
        critical_root,
        errors,
        compute_bound_widths(objective),
        np.reshape(alternatives, (len(alternatives), len(x))),
        relaxed_optimum,
    )


def join_branches(
    objective: Objective, start: ProfileStart, index: int, branches: Sequence[ProfileBranch | None]
) -> Profile:
    """Return a profile from its downward and upward branch on the search scale. None is a branch never started."""
    parameter = objective.problem.parameters[index]

    def to_linear(coordinate: float) -> float:
        x = start.x.copy()
        x[index] = coordinate
        return float(objective.transform.to_linear(x)[index])

    # The search scale of a negative value is that of its magnitude, so it runs the other way.
    sides = branches[::-1] if parameter.scale == "log" and parameter.upper < 0 else branches
    endings = [branch.termination if branch else "stopped" for branch in sides]

    def get_end(branch: ProfileBranch | None, bound: float, open_end: float) -> float:
        if branch is None or branch.termination == "stopped":
            return math.nan
        if branch.termination in ("closed", "constraint"):
            return to_linear(branch.x[index])
        return bound if branch.termination == "cut" else open_end

    low, high = map(get_end, sides, (parameter.lower, parameter.upper), get_open_interval(parameter))
    limiting_ids = dict.fromkeys(
        objective.transform.ids[other] for branch in branches if branch for other in branch.limiting_indices
    )
    points = {to_linear(start.x[index]): 0.0}
    for branch in filter(None, branches):
        points.update(zip(map(to_linear, branch.coordinates), branch.values - start.value, strict=True))
    values, rises = np.array(sorted(points.items())).T
    constraints = tuple(dict.fromkeys(text for branch in branches if branch for text in branch.constraints))
    return Profile(
        to_linear(start.x[index]), low, high, (endings[0], endings[1]), values, rises, tuple(limiting_ids), constraints
    )


def profile_parameters(
    run: Run, x: np.ndarray, indices: Sequence[int], level: float = 0.95, candidates: Sequence[Candidate] = ()
) -> tuple[Profiles, np.ndarray | None]:
    """Profile the parameters at `indices` around a fit, and restart from any better optimum.

    Return the profiles, and that better optimum on the search scale, or None if there is none.
    """
    objective, options = run.objective, ProfileOptions(traces_gaps=True)
    initial_value, quantile = objective.value(x), compute_normal_quantile(level)
    student_root = compute_critical_values(objective.problem, level)[1]
    critical_root = student_root if student_root > _MAX_ASYMPTOTIC_RATIO * quantile else None
    for refit_count in range(_MAX_REFITS + 1):
        x = run.map("refits", _refine_fit, [x])[0]
        covariance = invert_positive_definite(compute_information(objective, x))
        start = build_profile_start(objective, x, covariance, critical_root or quantile, candidates, options.iterations)
        if refit_count == _MAX_REFITS:
            options = replace(options, min_improvement=math.inf)
        sides = [
            (index, direction, covariance[index] / covariance[index, index])
            for index in indices
            for direction in (-1, 1)
        ]
        branches: list[ProfileBranch | None] = [
            *run.map("profile sides", partial(_trace_branch, start, options), sides)
        ]
        improving = [branch for branch in branches if branch and branch.termination == "better"]
        if not improving:
            break
        x = min(improving, key=lambda branch: objective.value(branch.x)).x
        if run.stop.is_set():
            # These profiles are measured from a point that is not the optimum.
            start, branches = replace(start, x=x, value=objective.value(x)), []
            break
        run.say("Profiling found a better fit, and starts again from there.")
    branches += [None] * (len(sides) - len(branches))
    curves = {
        objective.problem.parameters[index].id: join_branches(
            objective, start, index, branches[2 * rank : 2 * rank + 2]
        )
        for rank, index in enumerate(indices)
    }
    notes = _build_notes(curves)
    if critical_root:
        notes += (
            f"The noise is estimated from few data, so the threshold is {critical_root**2 / 2:.3g} by Student's t "
            f"distribution, rather than {quantile**2 / 2:.3g}.",
        )
    profiles = Profiles(curves, level, notes, critical_root)
    return profiles, x if start.value < initial_value - ProfileOptions.min_improvement else None


def _refine_fit(task: Task, x: np.ndarray) -> np.ndarray:
    return descend(task.objective, x, stop=task.stop).x


def _trace_branch(
    start: ProfileStart, options: ProfileOptions, task: Task, side: tuple[int, int, np.ndarray]
) -> ProfileBranch:
    return ProfileTracer(task.objective, start, *side, options, task.rng, task.stop).run()


def _build_notes(curves: Mapping[str, Profile]) -> tuple[str, ...]:
    notes = []
    if stopped := [name for name, curve in curves.items() if "stopped" in curve.endings]:
        notes.append(
            f"The run ended early, with {format_count(len(stopped), 'profile')} unfinished: {format_list(stopped)}."
        )
    if failed := [name for name, curve in curves.items() if "failed" in curve.endings]:
        notes.append(
            f"The profile of {format_list(failed)} could not be followed to the threshold, as the model cannot be "
            "simulated or fitted further out. Such an end is reported as open."
        )
    if any(curve.rises.min() < -ProfileOptions.min_improvement for curve in curves.values()):
        notes.append(
            "Profiling kept finding better fits, so the intervals are approximate. Fit again with more starts."
        )
    return tuple(notes)
