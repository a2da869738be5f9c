"""The surrogate transition method (Liu 2001, Monte Carlo Strategies in Scientific Computing, section 9.4.3).

NUTS needs tens to hundreds of gradients for an independent draw. Here those steps run on a surrogate, and one
simulation accepts or rejects their end point with the Metropolis ratio of the posterior to the surrogate. The chain
follows the posterior exactly; errors of the surrogate only lower the acceptance rate.

The network approximates the principal components of the standardized predictions, which are far smoother than the log
density. Its first output is the rest of that density, such as priors and the effect of estimated noise levels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import compute_bound_widths, get_log_scale_mask
from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.analysis.sampling.network import TrainingSet, fit_network
from sbml_estimate.analysis.sampling.nuts import ChainSegment, retune_root
from sbml_estimate.analysis.sampling.pymc_internals import advance_position
from sbml_estimate.analysis.sampling.surrogate_hmc import MEAN_STEP_FACTOR, HmcKernel, Surrogate

if TYPE_CHECKING:
    from sbml_estimate.analysis.sampling.modes import PosteriorMode
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.estimation.protocol import Run, Task
    from sbml_estimate.problem.objective import Objective

_MIN_ROUNDS, _MAX_ROUNDS = 4, 12
_POINTS_PER_ROUND = 32
_TEMPERATURES = (1.0, 1.0, 2.0, 4.0)
"""Of the training points. The higher ones keep the surrogate from missing a tail."""
_STORED_COMPONENTS, _FITTED_COMPONENTS = 64, 19
_INITIAL_UNITS, _UNITS_PER_ROUND, _MAX_UNITS = 16, 6, 52
_FIT_ITERATIONS = 40
_DERIVATIVE_SCALE = 0.3
"""The length, in posterior SDs, over which an error of a derivative counts as an error of the value."""
_TARGET_ERROR = 0.3
"""Training ends at this mean absolute error of the log density at new points."""
_STEPS_PER_PROPOSAL = 1500
_MIN_COUNTED_STEPS = 10
"""Shorter trajectories mean a nearly normal posterior, for which fewer steps suffice."""


@dataclass(frozen=True, eq=False)
class TrainingPoint:
    """Minus the log density and the standardized residuals at `x`: in row 0 their values, then their derivatives."""

    x: np.ndarray
    potential: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainedSurrogate:
    """A surrogate, its tuned kernel, its draws (one to a row), and its error as in `_TARGET_ERROR`."""

    surrogate: Surrogate
    kernel: HmcKernel
    draws: np.ndarray
    error: float = math.inf

    def draw_proposal(self, x: np.ndarray, rng: np.random.Generator, temperature: float = 1.0) -> np.ndarray:
        """Return a point that is nearly independent of `x`, by a move that is reversible for the surrogate."""
        count = math.ceil(_STEPS_PER_PROPOSAL / (MEAN_STEP_FACTOR * max(self.kernel.step_count, _MIN_COUNTED_STEPS)))
        return self.surrogate.run_trajectories(x, self.kernel, count, rng, temperature)[0]


def advance_chain(
    density: PosteriorDensity,
    trained: TrainedSurrogate,
    x: np.ndarray,
    count: int,
    rng: np.random.Generator,
    stop: CancellationToken,
) -> ChainSegment:
    """Return a segment of `count` draws from `x`, or fewer but at least one if `stop` is set."""
    log_density, draws, densities = density.value(x), [], []
    log_weight = log_density + trained.surrogate.compute_potential(x)[0]
    for _ in range(count):
        proposal = trained.draw_proposal(x, rng)
        proposed_density = density.value(proposal)
        proposed_weight = proposed_density + trained.surrogate.compute_potential(proposal)[0]
        if log_weight - proposed_weight < rng.standard_exponential():
            x, log_density, log_weight = proposal, proposed_density, proposed_weight
        draws.append(x)
        densities.append(log_density)
        if stop.is_set():
            break
    return ChainSegment(np.array(draws), np.zeros(0), np.array(densities), np.zeros(len(draws), bool), 0.0)


def train_surrogate(run: Run, modes: Sequence[PosteriorMode], tolerance: float) -> TrainedSurrogate | None:
    """Return a surrogate that was refitted in rounds to simulations at its own draws, or None if stopped."""
    objective, size = run.objective, len(modes[0].x)
    prediction = objective.predict(modes[0].x, tolerance=tolerance)
    evaluate = partial(_evaluate_point, tolerance, prediction.residuals * prediction.sd, prediction.sd)
    starts = [mode.x for mode in modes] + [
        _draw_near_mode(objective, modes[index % len(modes)], run.rng) for index in range(_POINTS_PER_ROUND)
    ]
    points = [point for point in run.map("training points", partial(evaluate, None), starts) if point]
    if run.stop.is_set() or not points:
        return None
    basis = _compute_principal_axes(points, modes[0].root, _STORED_COMPONENTS)
    points = [replace(point, residuals=point.residuals @ basis) for point in points]
    empty = Surrogate(np.zeros((0, size + 1)), np.zeros((size + 1, 1)), objective.lower, objective.upper)
    trained = TrainedSurrogate(empty, HmcKernel(modes[0].root, 0.3, 8), np.array([mode.x for mode in modes]))
    error = math.inf
    for round_index in range(_MAX_ROUNDS + 1):
        unit_count = min(_INITIAL_UNITS + _UNITS_PER_ROUND * round_index, _MAX_UNITS)
        trained = run.map("surrogate fits", partial(_refit_surrogate, points, unit_count), [trained])[0]
        if round_index == _MAX_ROUNDS or (round_index >= _MIN_ROUNDS and error < _TARGET_ERROR):
            break
        items = zip(trained.draws, np.resize(_TEMPERATURES, _POINTS_PER_ROUND).tolist(), strict=True)
        results = run.map("training points", partial(_evaluate_proposal, partial(evaluate, basis), trained), items)
        if run.stop.is_set():
            return None
        points += [point for point in results if point]
        error = _compute_error(trained.surrogate, results)
        run.say(f"The surrogate's log density has an error of {error:.2g} at new points.")
    return replace(trained, error=error)


def _compute_error(surrogate: Surrogate, points: Sequence[TrainingPoint | None]) -> float:
    """Return the mean absolute error, capped at 3 per point, among the `points` drawn at temperatures up to 2."""
    pairs = zip(points, np.resize(_TEMPERATURES, len(points)), strict=True)
    errors = [
        p.potential[0] - surrogate.compute_potential(p.x)[0] for p, temperature in pairs if p and temperature <= 2
    ]
    return float(np.abs(errors - np.median(errors)).clip(max=3).mean()) if errors else math.inf


def _draw_near_mode(objective: Objective, mode: PosteriorMode, rng: np.random.Generator) -> np.ndarray:
    x, root, momentum = mode.x.copy(), np.ascontiguousarray(mode.root), rng.standard_normal(len(mode.x))
    advance_position(mode.x, momentum, root, rng.uniform(0.2, 1.0), objective.lower, objective.upper, x)
    return x


def _evaluate_point(
    tolerance: float, reference: np.ndarray, sd: np.ndarray, basis: np.ndarray | None, task: Task, x: np.ndarray
) -> TrainingPoint | None:
    """Return the point, with its residuals' change from `reference` projected on `basis`. None if not finite."""
    log_density, gradient = PosteriorDensity(task.objective, tolerance).gradient(x)
    if log_density == -math.inf:
        return None
    prediction = task.objective.read_last_evaluation(jacobian=True)[1]
    assert prediction.d_mean is not None
    residuals = np.vstack([reference - prediction.residuals * prediction.sd, prediction.d_mean.T]) / sd
    residuals = np.where(np.isfinite(residuals), residuals, 0.0)
    potential = -np.append(log_density, gradient)
    is_finite = np.isfinite(potential).all()
    return TrainingPoint(x, potential, residuals if basis is None else residuals @ basis) if is_finite else None


def _evaluate_proposal(
    evaluate: partial[TrainingPoint | None], trained: TrainedSurrogate, task: Task, item: tuple[np.ndarray, float]
) -> TrainingPoint | None:
    return evaluate(task, trained.draw_proposal(item[0], task.rng, item[1]))


def _compute_weights(points: Sequence[TrainingPoint]) -> np.ndarray:
    """Return the factor on each point's residuals, which falls where the density is negligible."""
    potentials = np.array([point.potential[0] for point in points])
    return np.asarray(1 / (1 + (potentials - potentials.min()) / (10 + 2 * len(points[0].x))))


def _to_directional(values: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return `values`, shaped (points, 1 + parameters, outputs), with derivatives along the columns of `root`."""
    return np.concatenate([values[:, :1], _DERIVATIVE_SCALE * root.T @ values[:, 1:]], axis=1)


def _compute_principal_axes(points: Sequence[TrainingPoint], root: np.ndarray, count: int) -> np.ndarray:
    rows = _to_directional(np.array([point.residuals for point in points]), root)
    rows *= _compute_weights(points)[:, None, None]
    return np.linalg.svd(rows.reshape(-1, rows.shape[2]), full_matrices=False)[2][:count].T


def _refit_surrogate(
    points: Sequence[TrainingPoint], unit_count: int, task: Task, previous: TrainedSurrogate
) -> TrainedSurrogate:
    objective, root = task.objective, previous.kernel.root
    x, weights = np.array([point.x for point in points]), _compute_weights(points)
    components = np.array([point.residuals for point in points]) @ _compute_principal_axes(
        points, root, _FITTED_COMPONENTS
    )
    remainders = np.array([point.potential for point in points]) - (components * components[:, :1]).sum(axis=2)
    remainders[:, 0] += 0.5 * (components[:, 0] ** 2).sum(axis=1) - points[0].potential[0]
    targets = _to_directional(np.concatenate([remainders[..., None], components], axis=2), root)

    # The inputs are centred, and scaled by the distance over which a parameter typically acts nonlinearly.
    centre, size = weights @ x / weights.sum(), x.shape[1]
    linear_scales = np.minimum(np.abs(centre) + x.std(axis=0), compute_bound_widths(objective) / 4).clip(1e-50)
    scales = np.where(get_log_scale_mask(objective), 1.0, linear_scales)
    to_inputs = np.eye(size + 1)
    to_inputs[:size] = np.column_stack([np.eye(size), -centre]) / scales[:, None]
    inputs = np.column_stack([x, np.ones(len(x))]) @ to_inputs.T
    data = TrainingSet(inputs, _DERIVATIVE_SCALE * to_inputs[:, :size] @ root, targets, weights)
    old_units = previous.surrogate.input_weights @ np.linalg.inv(to_inputs)
    new_units = 0.3 * task.rng.standard_normal((unit_count - len(old_units), size + 1))
    fit = fit_network(data, np.vstack([old_units, new_units]), _FIT_ITERATIONS)
    output_weights = np.vstack([fit.output_weights[:unit_count], to_inputs.T @ fit.output_weights[unit_count:]])
    surrogate = Surrogate(
        fit.input_weights @ to_inputs, np.ascontiguousarray(output_weights), objective.lower, objective.upper
    )
    # The chains restart from plausible training points, so that none stays in a spurious mode of an earlier fit.
    probabilities = weights**8 / (weights**8).sum()
    return _tune_kernel(
        task, surrogate, previous.kernel, x[task.rng.choice(len(x), _POINTS_PER_ROUND, p=probabilities)]
    )


def _tune_kernel(task: Task, surrogate: Surrogate, kernel: HmcKernel, starts: np.ndarray) -> TrainedSurrogate:
    """Return `surrogate` with `kernel` adapted on one chain from each row of `starts`, and the chains' last draws."""
    positions = starts.copy()
    for stage in range(3):
        draws: list[np.ndarray] = []
        for _ in range(4):
            moves = [surrogate.run_trajectories(x, kernel, 2, task.rng) for x in positions]
            positions, acceptance = np.array([move[0] for move in moves]), np.mean([move[1] for move in moves])
            kernel = replace(kernel, step_size=min(kernel.step_size * math.exp(2.5 * (acceptance - 0.75)), 1.5))
            draws.extend(positions)
        if stage < 2:
            gradients = np.array([surrogate.compute_potential(x)[1] for x in draws])
            segment = ChainSegment(np.array(draws), gradients, np.zeros(0), np.zeros(0), kernel.step_size)
            kernel = replace(kernel, root=retune_root(task.objective, kernel.root, [segment]))
        max_sd = np.linalg.norm(np.linalg.solve(kernel.root, (draws - np.mean(draws, axis=0)).T), 2) / len(draws) ** 0.5
        kernel = replace(kernel, step_count=int(np.clip(5 * max_sd / kernel.step_size, 4, 60)))
    return TrainedSurrogate(surrogate, kernel, positions)
