"""A problem compiled for evaluation on one engine."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from sbml_estimate.engine import status
from sbml_estimate.engine.deadline import NO_DEADLINE, DeadlineError, get_deadline
from sbml_estimate.engine.evaluation import ACCURATE
from sbml_estimate.engine.jit import get_function_address
from sbml_estimate.engine.numba_types import pad_to_lanes
from sbml_estimate.engine.protocol import Workspace
from sbml_estimate.engine.registry import REFERENCE_ENGINE, create_engine, validate_engine_name
from sbml_estimate.errors import InputError, SimulationError
from sbml_estimate.problem.fisher_storage import allocate_fisher
from sbml_estimate.problem.likelihood import (
    KERNEL_INPUT_SIZE,
    MEAN_INFORMATION,
    RESIDUAL,
    SCALE,
    STEP_WEIGHT,
    TERM_COUNT,
    Likelihood,
    call_without_gil,
    compute_fisher,
    compute_gradient,
    evaluate_point,
)
from sbml_estimate.problem.likelihood_layout import LayoutParts, build_likelihood_layout
from sbml_estimate.problem.nuisance import Nuisance, find_nuisance
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.problem.problem import Problem

Value = TypeVar("Value")

_CONSTANT_MARGIN = 1e-11
_SIMULATED_MARGINS = (3e-7, 1e-5)  # The range of 10 * tolerance. Margins are fractions of a row's magnitude.


@dataclass(frozen=True)
class Score:
    """The fit statistics at one point. `gradient` is that of `objective` by the linear values, if requested.

    Constraints add nothing to these. `violated_constraints` names those that do not hold.
    """

    nll: float
    objective: float
    chi2: float
    gradient: dict[str, float] | None = None
    violated_constraints: tuple[str, ...] = ()


@dataclass(frozen=True)
class Linearization:
    """The objective, its gradient and the Fisher matrix, all by `x`."""

    value: float
    gradient: np.ndarray
    fisher: np.ndarray


@dataclass(frozen=True)
class ConstrainedPoint(Linearization):
    """The linearization at `x` without any penalty, and that of each row of the constraints.

    Attributes:
        violations: Positive for a row that does not hold.
        jacobian: Their derivatives by `x`, shaped (rows, parameters).
        margins: How far inside each row a fit stays, so that it also holds after rounding and on another integrator.
    """

    x: np.ndarray
    violations: np.ndarray
    jacobian: np.ndarray
    margins: np.ndarray

    @property
    def is_feasible(self) -> bool:
        return bool((self.violations <= 0).all())


@dataclass(frozen=True)
class Prediction:
    """For each measurement: the linear `mean`, and the rest on the observable's transformed scale.

    `sd` and `residuals` are the noise model's scale and standardised residual, and `noise_parameter` is the value of
    the noise formula. `d_mean` and `d_sd` are the derivatives by `x` of the prediction and of the noise parameter,
    shaped (rows, parameters).
    """

    mean: np.ndarray
    sd: np.ndarray
    residuals: np.ndarray
    d_mean: np.ndarray | None = None
    d_sd: np.ndarray | None = None
    noise_parameter: np.ndarray = field(default_factory=lambda: np.zeros(0))
    reported_mean: np.ndarray | None = None

    @property
    def reported(self) -> np.ndarray:
        """`mean` as it is shown to users: not finite where it holds the surrogate of an unreached `time_to`."""
        return self.mean if self.reported_mean is None else self.reported_mean


_objectives_by_problem: WeakValueDictionary[Problem, Objective] = WeakValueDictionary()
"""While an objective lives, others of its problem share its layout, which is read-only and the same on all engines."""


class _ThreadState(threading.local):
    workspace: Workspace
    likelihood: Likelihood | None = None
    deadline = NO_DEADLINE

    def __init__(self) -> None:
        self.scratch: dict[Any, Any] = {}


class Objective:
    """The negative log-posterior of a problem. Any number of threads may use it at once.

    It is infinite where a constraint is violated.

    Attributes:
        engine: The engine in use, by name.
        capabilities: That engine's capabilities.
        is_reference: Whether that engine is the one that computes reported values.
        note: Why "auto" could not take the compiled engine, if so.
    """

    def __init__(self, problem: Problem, engine: str = "auto") -> None:
        validate_engine_name(engine)
        get_deadline().require_seconds()
        self.problem, self.transform, self._requested_engine = problem, ParameterTransform(problem.parameters), engine
        self.lower, self.upper, self.start = self.transform.lower, self.transform.upper, self.transform.start
        other = _objectives_by_problem.get(problem)
        self._layout: LayoutParts = other._layout if other else build_likelihood_layout(problem, self.transform)
        self._program, self._rows, self._penalties, _ = self._layout
        get_deadline().require_seconds()
        self.engine, self._engine, self.note = create_engine(engine, self._program)
        self.capabilities = self._engine.capabilities
        self.is_reference = self.engine == REFERENCE_ENGINE
        self._local = _ThreadState()
        self._fallback: Objective | None = None
        _objectives_by_problem.setdefault(problem, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self.problem, self._requested_engine)

    def get_native_state(self, fisher: bool = False) -> Likelihood:
        """Return this thread's record for compiled code. It is valid for the lifetime of this objective."""
        likelihood = self._local.likelihood
        if likelihood is None:
            self._local.workspace = self._engine.create_workspace()
            evaluation = self._local.workspace.evaluation
            likelihood = self._local.likelihood = Likelihood(
                evaluation=evaluation,
                rows=self._rows,
                penalties=self._penalties.create_terms(evaluation.output_slots),
                residuals=np.zeros(self._rows.count),
                kernel_inputs=np.zeros(KERNEL_INPUT_SIZE),
                terms=np.zeros((self._rows.count if self._rows.kernel_row_count else 0, TERM_COUNT)),
                mean_weight_term=STEP_WEIGHT,
                weights=np.zeros(evaluation.output_count + 1),
                fisher=np.zeros(0),
            )
        if (deadline := get_deadline()) is not self._local.deadline:
            self._local.deadline, likelihood.evaluation.deadline_flag = deadline, deadline.flag
        if fisher and likelihood.fisher.ndim == 1:
            self._local.workspace.allocate_jacobian()
            allocate_fisher(likelihood)
        return likelihood

    def get_thread_local(self, factory: Callable[[Objective], Value]) -> Value:
        """Return this thread's cached `factory(objective)`."""
        if factory not in self._local.scratch:
            self._local.scratch[factory] = factory(self)
        cached: Value = self._local.scratch[factory]
        return cached

    @functools.cached_property
    def nuisance(self) -> Nuisance:
        """The scales, offsets and noise levels that a search can solve for in closed form."""
        return find_nuisance(self.problem, self._program.plan, self._rows, self._penalties.dependency_mask)

    def _evaluate(self, likelihood: Likelihood, x: np.ndarray, tolerance: float, differentiable: bool) -> float:
        x = np.ascontiguousarray(x, float)
        if x.shape != self.start.shape:
            raise ValueError(f"x has shape {x.shape}, but there are {len(self.start)} parameters")
        return float(evaluate_point(likelihood, x, True, tolerance, int(differentiable)))

    def value(self, x: np.ndarray, tolerance: float = ACCURATE) -> float:
        """Return the objective, or infinity where the simulation fails."""
        return self._evaluate(self.get_native_state(), x, tolerance, False)

    def gradient(self, x: np.ndarray, tolerance: float = ACCURATE) -> tuple[float, np.ndarray]:
        """Return the objective and its gradient, or infinity and zeros."""
        likelihood = self.get_native_state()
        value = self._evaluate(likelihood, x, tolerance, True)
        if value == math.inf:
            return value, np.zeros(len(x))
        compute_gradient(likelihood, True)
        return value, likelihood.evaluation.gradient[: len(x)].copy()

    def linearize(self, x: np.ndarray, tolerance: float = ACCURATE) -> Linearization:
        likelihood, n = self.get_native_state(fisher=True), len(x)
        value = self._evaluate(likelihood, x, tolerance, True)
        likelihood.mean_weight_term = MEAN_INFORMATION
        has_failed = (
            value == math.inf
            or call_without_gil(get_function_address(compute_fisher, Likelihood), likelihood.address) != status.OK
        )
        likelihood.mean_weight_term = STEP_WEIGHT
        if has_failed:
            return Linearization(math.inf, np.zeros(n), np.zeros((n, n)))
        return Linearization(value, likelihood.evaluation.gradient[:n].copy(), likelihood.fisher.copy())

    @property
    def enforces_constraints(self) -> bool:
        """Whether the problem has constraints that this thread has not relaxed."""
        return bool(self.problem.constraints) and not self.get_native_state().penalties.is_relaxed

    @contextlib.contextmanager
    def relax_constraints(self, weights: np.ndarray | float = 0.0, shifts: np.ndarray | float = 0.0) -> Iterator[None]:
        """In this thread, replace the constraints by the quadratic terms of `penalties.py`. By default, ignore them."""
        terms = self.get_native_state().penalties
        previous = terms.is_relaxed, terms.weights.copy(), terms.shifts.copy()
        terms.is_relaxed, terms.weights[:], terms.shifts[:] = 1, weights, shifts
        try:
            yield
        finally:
            terms.is_relaxed, terms.weights[:], terms.shifts[:] = previous

    def linearize_constraints(self, x: np.ndarray, tolerance: float = ACCURATE) -> ConstrainedPoint | None:
        """Return the linearization at `x`, feasible or not, or None if a value or a derivative is not finite."""
        with self.relax_constraints():
            linear = self.linearize(x, tolerance)
        likelihood, layout = self.get_native_state(), self._penalties
        violations, larger = (likelihood.evaluation.memory[s] for s in (layout.violation_slots, layout.larger_slots))
        if linear.value == math.inf or not np.isfinite(violations).all():
            return None
        jacobian = self._get_jacobian_rows(likelihood.penalties.violation_indices)
        magnitudes = np.abs(larger) + np.abs(jacobian) @ np.where(self.transform.signs == 0, np.abs(x), 1.0)
        fractions = np.where(layout.is_simulated, np.clip(10 * tolerance, *_SIMULATED_MARGINS), _CONSTANT_MARGIN)
        return ConstrainedPoint(
            linear.value, linear.gradient, linear.fisher, x, violations, jacobian, fractions * magnitudes
        )

    def get_constraint_texts(self, row_mask: np.ndarray) -> tuple[str, ...]:
        """Return the names of the constraints that own the rows in `row_mask`."""
        indices = self._penalties.constraint_indices[row_mask].tolist()
        return tuple(dict.fromkeys(self.problem.constraints[index].text for index in indices))

    def describe_failure_cause(self) -> str:
        """Return why this thread's last evaluation or linearization failed."""
        return status.CAUSES.get(self.get_native_state().status, "a derivative is not a finite number")

    def _get_jacobian_rows(self, output_indices: np.ndarray) -> np.ndarray:
        """Return the derivatives by `x` of some outputs, after this thread has computed the tangents."""
        evaluation, n = self.get_native_state().evaluation, len(self.start)
        is_output, rows = output_indices < evaluation.output_count, np.zeros((len(output_indices), n))
        blocks = evaluation.jacobian[:, output_indices[is_output]].transpose(1, 0, 2)
        rows[np.ix_(is_output, evaluation.columns)] = blocks.reshape(len(blocks), pad_to_lanes(n))[:, :n]
        return rows

    def build_fisher_product(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the Fisher-vector product, valid from this thread's `gradient` call until its next evaluation."""
        likelihood, workspace, rows = self.get_native_state(), self._local.workspace, self._rows
        evaluation, priors = likelihood.evaluation, np.zeros(len(self.start))
        priors[rows.prior_parameters] = evaluation.memory[rows.information_slots]
        priors *= evaluation.slopes**2

        def multiply_fisher(direction: np.ndarray) -> np.ndarray:
            return workspace.multiply_gram_matrix(likelihood.weights[:-1], direction) + priors * direction

        return multiply_fisher

    def predict(self, x: np.ndarray, jacobian: bool = False, tolerance: float = ACCURATE) -> Prediction:
        """Return the predictions at `x`, even for rows without a finite likelihood. Raises SimulationError."""
        likelihood = self.get_native_state()
        self._evaluate(likelihood, x, tolerance, jacobian)
        if likelihood.status not in (status.OK, status.NO_LIKELIHOOD):
            return self._get_fallback().predict(x, jacobian, tolerance)
        return self._read_prediction(likelihood, jacobian)

    def read_last_evaluation(self, jacobian: bool = False) -> tuple[Score, Prediction]:
        """Return the score and the predictions of this thread's last finite `value`, or with `jacobian`, `gradient`."""
        likelihood = self.get_native_state()
        return Score(likelihood.nll, likelihood.objective, likelihood.chi2), self._read_prediction(likelihood, jacobian)

    def _read_prediction(self, likelihood: Likelihood, jacobian: bool) -> Prediction:
        evaluation, rows = likelihood.evaluation, self._rows
        mean, sd = evaluation.memory[rows.mean_slots], evaluation.memory[rows.sd_slots]
        reported = None
        if slots := self._program.plan.reported_slots:
            reported = evaluation.memory[[slots.get(slot, slot) for slot in rows.mean_slots.tolist()]]
        sd_factor = math.sqrt(likelihood.variance) if likelihood.status == status.OK else 1.0
        parameter = sd_factor * sd
        with np.errstate(all="ignore"):
            is_log = rows.log_factors != 0
            residuals = (rows.data - np.where(is_log, rows.log_factors * np.log(mean), mean)) / (sd_factor * sd)
            if rows.kernel_row_count:
                has_kernel = rows.kernels != 0
                sd = np.where(has_kernel, likelihood.terms[:, SCALE], sd)
                residuals = np.where(has_kernel, likelihood.terms[:, RESIDUAL] / sd_factor, residuals)
            if not jacobian:
                return Prediction(mean, sd_factor * sd, residuals, noise_parameter=parameter, reported_mean=reported)
            self._local.workspace.allocate_jacobian()
            if call_without_gil(evaluation.tangents, evaluation.engine) == status.DEADLINE_EXPIRED:
                raise DeadlineError
            d_mean = self._get_jacobian_rows(rows.mean_indices)
            d_mean[is_log] *= (rows.log_factors / mean)[is_log, None]
            d_mean[is_log & (rows.censoring < 0) & (mean <= 0)] = 0.0
        d_sd = sd_factor * self._get_jacobian_rows(rows.sd_indices)
        return Prediction(
            mean, sd_factor * sd, residuals, d_mean, d_sd, noise_parameter=parameter, reported_mean=reported
        )

    def score(
        self, values: Mapping[str, float] | None = None, gradient: bool = False, tolerance: float = ACCURATE
    ) -> Score:
        """Return the score at linear `values` by id, which default to the start values. Raises SimulationError."""
        if self.enforces_constraints:
            with self.relax_constraints():
                return self.score(values, gradient, tolerance)
        likelihood, n = self.get_native_state(), len(self.start)
        evaluation, linear, fixed_values = likelihood.evaluation, self.transform.values, {}
        if values:
            linear, slots_by_id = linear.copy(), self._program.plan.named
            for id_, value in values.items():
                if id_ not in slots_by_id:
                    raise InputError(f"'{id_}' is not a parameter or a plain number of the model, so it cannot be set.")
                if slots_by_id[id_] < n:
                    linear[slots_by_id[id_]] = value
                else:
                    fixed_values[slots_by_id[id_]] = value
        try:
            for slot, value in fixed_values.items():
                evaluation.memory[slot] = value
            evaluate_point(likelihood, linear, False, tolerance, int(gradient))
            if likelihood.status == status.OK and gradient:
                compute_gradient(likelihood, True)
            if likelihood.status == status.NO_LIKELIHOOD:
                raise SimulationError(self._describe_failed_row(likelihood))
        finally:
            for slot in fixed_values:
                evaluation.memory[slot] = self._program.plan.initial[slot]
        if likelihood.status != status.OK:
            return self._get_fallback().score(values, gradient, tolerance)
        slopes = dict(zip(self.transform.ids, evaluation.gradient.tolist(), strict=False)) if gradient else None
        violated: tuple[str, ...] = ()
        if self.problem.constraints:
            violated = self.get_constraint_texts(~(evaluation.memory[self._penalties.violation_slots] <= 0))
        return Score(likelihood.nll, likelihood.objective, likelihood.chi2, slopes, violated)

    def _get_fallback(self) -> Objective:
        """After a failed simulation: the objective on libRoadRunner if "auto" may still try that, or else the error."""
        outcome = self.get_native_state().status
        if outcome == status.DEADLINE_EXPIRED:
            raise DeadlineError
        message = self._local.workspace.describe_failure(outcome)
        if self._requested_engine != "auto" or self.is_reference or "no steady state" in message:
            raise SimulationError(message)
        self._fallback = self._fallback or Objective(self.problem, REFERENCE_ENGINE)
        return self._fallback

    def _describe_failed_row(self, likelihood: Likelihood) -> str:
        problem, row, memory = self.problem, likelihood.failed_row, likelihood.evaluation.memory
        data, mean, sd = (
            problem.measurements,
            memory[likelihood.rows.mean_slots[row]],
            memory[likelihood.rows.sd_slots[row]],
        )
        observable = problem.observables[data.observable[row]]
        cause = f"the noise level is {sd:g}, but must be positive"
        if sd > 0:
            cause = f"the prediction is {mean:g}" + (", under a logarithm" if likelihood.rows.log_factors[row] else "")
        return (
            f"'{observable.id}' at time {data.time[row]:g} of experiment "
            f"'{problem.experiments[data.experiment[row]].id}' has no likelihood: {cause}. Check the values."
        )
