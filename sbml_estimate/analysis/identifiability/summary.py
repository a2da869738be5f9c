"""The summary of a fit: practical identifiability, standard errors and goodness of fit."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.analysis.active_constraints import find_active_constraints
from sbml_estimate.analysis.classification import DIFFERS_BETWEEN_OPTIMA, Identifiability
from sbml_estimate.analysis.covariance import compute_information, get_bound_sides, invert_positive_definite
from sbml_estimate.analysis.identifiability.assessment import (
    FITS_BETTER,
    assess_identifiability,
    get_active_bound_names,
)
from sbml_estimate.analysis.identifiability.residual_diagnostics import diagnose_residuals
from sbml_estimate.engine.deadline import NO_DEADLINE, DeadlineError, apply_deadline, get_deadline, try_with_reserve
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import from_json_data, to_json_data
from sbml_estimate.estimation.optima import SIGNIFICANT_DELTA_NLL, find_distinct_optima, get_value_tolerance
from sbml_estimate.stored_keys import derived_as, stored_as
from sbml_estimate.text_formatting import format_count, format_list

if TYPE_CHECKING:
    from sbml_estimate.analysis.profile.profiles import Profiles
    from sbml_estimate.estimation.protocol import Candidate
    from sbml_estimate.problem.objective import Objective, Prediction
    from sbml_estimate.problem.problem import Problem

STRONG_CORRELATION = 0.9
_MAX_CORRELATIONS = 200

# Costs are counted, never timed, so that one seed gives one summary on any machine.
_MAX_PRODUCTS = 1e12
"""Rows x parameters x parameters, for the Fisher matrix. One core needs up to half a minute for this many."""
_MIN_LINEAR_SECONDS, _LINEAR_COST_RATIO = 0.2, 3.0
"""The time reserved for linear verdicts: these seconds, plus this multiple of the Fisher matrix's time."""
_PROFILE_TIMEOUT_NOTE = (
    "`time_limit` left too little time for coarse profiles, so the verdicts rest on the linear approximation. "
    "Run profile to check them."
)
_OPTIMA_TIMEOUT_NOTE = "`time_limit` left too little time to check whether other starts reached distinct optima."
_CANCELLATION_NOTE = "Ctrl-C interrupted their computation."
_INVERSION_SECONDS_PER_PRODUCT = 1e-10
_MAX_SENSITIVITIES = 1e8
"""States x experiments x parameters in one linearization. Each takes about a microsecond on the compiled engine."""
_PROFILE_BUDGET = 2.5e5
"""The sensitivity budget of all coarse profiles together: about half a second."""


@dataclass(frozen=True)
class StartStatistics:
    """The number of starts, the number that reached the best value, and the failure count by cause."""

    total: int = field(default=0, metadata=stored_as("total"))
    best: int = field(default=0, metadata=stored_as("best"))
    failures: Mapping[str, int] = field(default_factory=dict, metadata=stored_as("failures"))

    @property
    def failed(self) -> int:
        """The number of starts without a finite value."""
        return sum(self.failures.values())

    @classmethod
    def of(cls, candidates: Sequence[Candidate]) -> StartStatistics:
        """Return the statistics of `candidates`."""
        values = [candidate.value for candidate in candidates if math.isfinite(candidate.value)]
        minimum = min(values, default=0.0)
        failures = Counter(str(other.status) for other in candidates if not math.isfinite(other.value))
        return cls(
            len(candidates),
            sum(value < minimum + get_value_tolerance(minimum) for value in values),
            dict(failures.most_common()),
        )


@dataclass(frozen=True)
class Optimum:
    """A local optimum: its linear values by name, and its objective minus the fit's."""

    estimates: Mapping[str, float] = field(metadata=stored_as("estimates"))
    delta_objective: float = field(metadata=stored_as("delta_objective"))


@dataclass(frozen=True)
class Summary:
    """Verdicts, standard errors and measures of fit.

    Attributes:
        unknowns: The estimated parameters, and the common noise scale where one is fitted.
        correlations: The most strongly correlated pairs, on the search scale, the strongest first.
        doubts: Sentences on why the fit as a whole may be wrong.
        notes: Sentences on what was not computed.
        optima: The fit and the other distinct optima that fit as well. Empty if they were not looked for.
        active_constraints: The constraints that hold with equality at the fit.
    """

    parameters: Mapping[str, Identifiability] = field(metadata=stored_as("parameters"))
    nll: float = field(metadata=stored_as("nll"))
    measurements: int = field(metadata=stored_as("measurements"))
    unknowns: int = field(metadata=stored_as("unknowns"))
    starts: StartStatistics = field(default_factory=StartStatistics, metadata=stored_as("starts"))
    correlations: tuple[tuple[str, str, float], ...] = field(default=(), metadata=stored_as("correlations"))
    doubts: tuple[str, ...] = field(default=(), metadata=stored_as("doubts"))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))
    optima: tuple[Optimum, ...] = field(default=(), metadata=stored_as("optima"))
    active_constraints: tuple[str, ...] = field(default=(), metadata=stored_as("active_constraints"))

    @property
    @derived_as("aic")
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.nll + 2 * self.unknowns

    @property
    def aicc(self) -> float:
        """`aic` corrected for small samples; infinite with too few measurements."""
        degrees_of_freedom = self.measurements - self.unknowns - 1
        return (
            self.aic + 2 * self.unknowns * (self.unknowns + 1) / degrees_of_freedom
            if degrees_of_freedom > 0
            else math.inf
        )

    @property
    @derived_as("bic")
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return 2 * self.nll + self.unknowns * math.log(self.measurements)

    def to_data(self) -> dict[str, Any]:
        """Return the summary as JSON data."""
        return to_json_data(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Summary:
        """Return the summary from the output of `to_data`."""
        return from_json_data(data, cls)

    def with_profiles(self, problem: Problem, profiles: Profiles) -> Summary:
        """Return a copy whose intervals and verdicts are those of the finished 95% `profiles`, where there are any."""
        assessments = dict(self.parameters)
        for parameter in problem.parameters if profiles.level == 0.95 else ():
            curve = profiles.curves.get(parameter.id)
            if curve is not None and "stopped" not in curve.endings:
                assessment = assessments[parameter.id]
                assessments[parameter.id] = assessment.with_interval(
                    parameter, curve.estimate, curve.low, curve.high, curve.limiting_ids
                ).with_constraints(curve.constraints)
        return replace(self, parameters=assessments)

    def named(self, verdict: str) -> list[str]:
        """Return the names of the parameters with `verdict`."""
        return [name for name, assessment in self.parameters.items() if assessment.verdict == verdict]

    @property
    def headline(self) -> str:
        """The verdict on the whole fit, in one sentence."""
        total, determined = len(self.parameters), len(self.named("determined"))
        if self.doubts:
            return "This fit should not be trusted as it stands."
        if self.named("not assessed") or not total:
            return "How well the data determine the parameters was not assessed."
        if total == 1:
            return f"The data {'determine' if determined else 'do not determine'} {next(iter(self.parameters))}."
        if total == determined == 2:
            return "The data determine both parameters."
        quantifier = "all" if determined == total else f"{determined:,} of the" if determined else "none of the"
        return f"The data determine {quantifier} {total:,} parameters."

    def sentences(self, details: Collection[str] = ()) -> list[str]:
        """Return the headline, followed by the findings that qualify the estimates.

        A method with "starts_at_best" among its `details` says in its own notes how many starts reached the best value.
        """
        starts = self._describe_starts(is_reported_by_method="starts_at_best" in details)
        return [
            self.headline,
            *self.doubts,
            *self._describe_optima(),
            *self._describe_parameters(),
            *starts,
            *self.notes,
        ]

    def list_ambiguous_parameters(self) -> list[str]:
        """Return the parameters that tell the optima apart, or else all that are not determined."""
        names = [name for name, assessment in self.parameters.items() if assessment.detail == DIFFERS_BETWEEN_OPTIMA]
        return names or [name for name, assessment in self.parameters.items() if assessment.verdict != "determined"]

    def _describe_optima(self) -> list[str]:
        if len(self.optima) < 2:
            return []
        return [
            f"{len(self.optima)} distinct optima fit equally well, within {SIGNIFICANT_DELTA_NLL} of the best. "
            "Among exact ties, the estimates are those nearest the start values."
        ]

    def _describe_parameters(self) -> list[str]:
        factors: dict[str, list[str]] = {}
        for name, assessment in self.parameters.items():
            if assessment.product:
                factors.setdefault(assessment.product, []).append(name)
        determined = [product for product, names in factors.items() if self._determine_each_other(names)]
        findings = {
            "Determined only in combination": [*determined, *self._format_partner_groups()],
            "Only the combination matters, and even that is not determined": [
                p for p in factors if p not in determined
            ],
            "Bounded on one side only": self.named("bounded on one side"),
            "Undetermined": self.named("undetermined"),
            "At a bound": [name for name, assessment in self.parameters.items() if assessment.at_bound],
            "Active constraints": list(self.active_constraints),
        }
        sentences = [f"{title}: {format_list(names, 10)}." for title, names in findings.items() if names]
        if improvable := [name for name, assessment in self.parameters.items() if assessment.detail == FITS_BETTER]:
            sentences.append(
                f"The fit is better at other values of {format_list(improvable, 4)}. Run profile, which refits."
            )
        return sentences

    def _determine_each_other(self, names: Sequence[str]) -> bool:
        return any(0 < len(self.parameters[name].partners) < len(names) for name in names)

    def _format_partner_groups(self) -> list[str]:
        """Return each connected component of the partner relation as text, except the factors of a product."""
        groups: dict[str, set[str]] = {}
        for name, assessment in self.parameters.items():
            members = [name, *assessment.partners] if assessment.partners and not assessment.product else []
            component = set(members).union(*(groups.get(member, ()) for member in members))
            groups.update(dict.fromkeys(component, component))
        ordered: dict[int, list[str]] = {}
        for name in filter(groups.__contains__, self.parameters):
            ordered.setdefault(id(groups[name]), []).append(name)
        return [f"({format_list(members, 6)})" for members in ordered.values()]

    def _describe_starts(self, is_reported_by_method: bool) -> list[str]:
        starts = self.starts
        if is_reported_by_method or starts.total < 2:
            return (
                [f"{format_count(starts.failed, 'start')} failed, of {starts.total:,} tried."] if starts.failed else []
            )
        failed = f", and {starts.failed:,} failed" if starts.failed else ""
        # An estimator may derive one start from another, so their agreement is no evidence against a better optimum.
        return [f"{starts.best:,} of {starts.total:,} starts reached the best value{failed}. A better fit may exist."]


def summarize_fit(
    objective: Objective,
    x: np.ndarray,
    nll: float,
    candidates: Sequence[Candidate] = (),
    skip_profiles: bool = False,
    prediction: Prediction | None = None,
) -> Summary:
    """Return the summary of the fit at `x`, on the search scale. Its notes name what exceeded a cost or time limit.

    Args:
        nll: The fit's score by the reference engine.
        candidates: The final points of the starts.
        skip_profiles: Omit the coarse profiles, as after a time limit or Ctrl-C.
        prediction: The prediction at `x`, if it is known.
    """
    problem = objective.problem
    names, row_count = [parameter.id for parameter in problem.parameters], len(problem.measurements)
    unassessed = [Identifiability("not assessed", at_bound=side) for side in get_active_bound_names(objective, x)]
    unknowns = len(names) + problem.relative_noise
    summary = Summary(
        dict(zip(names, unassessed, strict=True)), nll, row_count, unknowns, StartStatistics.of(candidates)
    )
    cost = max(len(problem.model.states), 1) * len(problem.experiments) * len(names)
    cost *= objective.capabilities.relative_cost
    try:
        with apply_deadline(NO_DEADLINE):  # A poor fit is always reported.
            summary = replace(summary, doubts=tuple(diagnose_residuals(problem, prediction or objective.predict(x))))
        if not names:
            return summary
        if cost > _MAX_SENSITIVITIES or row_count * len(names) ** 2 > _MAX_PRODUCTS:
            return replace(summary, notes=(_describe_cost_limit(len(names), row_count),))
        iterations = None if skip_profiles else int(_PROFILE_BUDGET / cost)
        return _assess_parameters(summary, objective, x, candidates, iterations)
    except InputError as error:
        deadline = get_deadline()
        cause = _CANCELLATION_NOTE if deadline.is_cancelled() else DeadlineError() if deadline.has_expired() else error
        return replace(summary, notes=(f"Standard errors and verdicts were not computed. {cause}",))


def _assess_parameters(
    summary: Summary,
    objective: Objective,
    x: np.ndarray,
    candidates: Sequence[Candidate],
    profile_iterations: int | None,
) -> Summary:
    """Return `summary` with verdicts and optima. `profile_iterations` is None to omit all further local fits."""
    deadline = get_deadline()
    deadline.require_seconds()
    initial_seconds = deadline.get_remaining_seconds()
    active_constraints = tuple(constraint.text for constraint in find_active_constraints(objective, x))
    matrix = compute_information(objective, x)
    deadline.require_seconds(_INVERSION_SECONDS_PER_PRODUCT * len(x) ** 3)
    covariance = invert_positive_definite(matrix)
    optimality_warnings = _check_optimality(objective, x, covariance)
    iterations = None if optimality_warnings else profile_iterations
    elapsed_seconds = initial_seconds - deadline.get_remaining_seconds() if initial_seconds < math.inf else 0.0
    linear_seconds = _MIN_LINEAR_SECONDS + _LINEAR_COST_RATIO * elapsed_seconds

    def compute_verdicts(
        optima: list[Candidate], iterations: int
    ) -> tuple[list[Candidate], dict[str, Identifiability]]:
        get_deadline().require_seconds()
        return optima, assess_identifiability(
            objective, x, matrix, covariance, candidates, optima, iterations, not optimality_warnings
        )

    find_optima, verdicts, notes = partial(find_distinct_optima, objective, x, candidates), None, []
    if iterations is not None:
        verdicts = try_with_reserve(lambda: compute_verdicts(find_optima(), iterations), linear_seconds)
        notes += [_PROFILE_TIMEOUT_NOTE] * (verdicts is None)
    if verdicts is None:
        compared = try_with_reserve(partial(find_optima, refine=False), linear_seconds)
        notes += [_OPTIMA_TIMEOUT_NOTE] * (compared is None)
        verdicts = compute_verdicts(compared or find_distinct_optima(objective, x, ()), 0)
    deadline.require_seconds()  # An interrupted evaluation is infinite, which would pass for the end of an interval.
    optima, parameters = verdicts
    return replace(
        summary,
        active_constraints=active_constraints,
        optima=tuple(
            Optimum(objective.transform.to_dict(optimum.x), optimum.value - optima[0].value) for optimum in optima
        ),
        parameters=parameters,
        correlations=_list_strong_correlations(list(parameters), covariance),
        doubts=summary.doubts + optimality_warnings,
        notes=tuple(notes),
    )


def _describe_cost_limit(parameter_count: int, row_count: int) -> str:
    return (
        "Standard errors, correlations and verdicts were not computed: the Fisher matrix of "
        f"{format_count(parameter_count, 'parameter')} and {format_count(row_count, 'measurement')} would take "
        "minutes. se.covariance(result) computes it on request."
    )


def _check_optimality(objective: Objective, x: np.ndarray, covariance: np.ndarray) -> tuple[str, ...]:
    """Return a warning if a Newton step from `x` clearly decreases the objective: standard errors need an optimum."""
    value, gradient = objective.gradient(x)
    step = -covariance @ np.where(get_bound_sides(objective, x) * gradient < 0, 0, gradient)
    if -gradient @ step < 2:
        return ()
    trials = (np.clip(x + length * step, objective.lower, objective.upper) for length in (1, 0.25, 0.05, 0.005))
    if all(objective.value(trial) > value - 1 for trial in trials):
        return ()
    return ("The estimates are not at an optimum: a small step from them fits clearly better.",)


def _list_strong_correlations(names: Sequence[str], covariance: np.ndarray) -> tuple[tuple[str, str, float], ...]:
    errors = np.sqrt(covariance.diagonal())
    pairs = []
    for row, name in enumerate(names):
        correlation = np.clip(covariance[row, :row] / (errors[row] * errors[:row]), -1, 1)
        strong = np.flatnonzero(np.abs(correlation) >= STRONG_CORRELATION)[:_MAX_CORRELATIONS]
        pairs += [(names[column], name, float(correlation[column])) for column in strong]
    return tuple(sorted(pairs, key=lambda pair: -abs(pair[2]))[:_MAX_CORRELATIONS])
