"""The S-system, or the generalised mass action system, that approximates a mechanistic model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from symengine import Symbol

from sbml_estimate.plugin_api.model import TIME, Expr, OdeModel
from sbml_estimate.plugin_api.problem import simulate
from sbml_estimate.plugin_api.utilities import InputError, SimulationError, format_list, limits
from sbml_estimate_alternating_regression.fluxes import FluxFunction, FluxSplitter, build_reaction_fluxes, freeze_model
from sbml_estimate_alternating_regression.joint_fit import CoefficientPriors, fit_jointly
from sbml_estimate_alternating_regression.operating_point import OperatingPoint, ReferenceTrajectory
from sbml_estimate_alternating_regression.power_laws import PowerLaws, build_s_system
from sbml_estimate_alternating_regression.series import LogSeries

Form = Literal["s-system", "gma"]
Method = Literal["operating-point", "trajectory"]

PERTURBATION = 0.1
"""The relative offset from the operating point, with alternating signs, that starts the nearby run."""


@dataclass(frozen=True, eq=False)
class Approximation:
    """The power laws, their operating point, and the error of their simulation against the model's.

    Attributes:
        times: The times of the model's own run with all variables positive. The laws start at the first.
        original, simulated: The variables at these times. The latter is NaN if its simulation fails.
        error: For each variable, the largest difference in that run as a fraction of its largest value.
        nearby_error: The same for a run from near the operating point. Both are inf if the simulation fails.
    """

    laws: PowerLaws
    point: OperatingPoint
    times: np.ndarray
    original: np.ndarray
    simulated: np.ndarray
    error: np.ndarray
    nearby_error: np.ndarray
    notes: list[str]


def approximate_model(
    reference: ReferenceTrajectory, points: Iterable[OperatingPoint], form: Form, method: Method
) -> Approximation:
    """Return the approximation at the first admissible of `points`, refitted if `method` is "trajectory"."""
    model, variables = reference.model, reference.variables
    if not variables:
        raise InputError(f"The model {model.id} has no differential equations, so there is nothing to approximate.")
    if len(variables) > limits.MAX_POWER_LAW_VARIABLES:
        raise InputError(
            f"The model {model.id} has {len(variables):,} variables, and the limit for power laws is "
            f"{limits.MAX_POWER_LAW_VARIABLES:,}. Approximate a part of it."
        )
    point, laws, fluxes = _find_admissible_point(reference, points, form)
    notes = [f"The power laws are tangent to the model's fluxes at {point.label}.", *_describe_omissions(model, point)]
    trajectory = _get_positive_points(reference)
    if len(trajectory) < 2:
        if method == "trajectory":
            raise InputError(
                f"The variables of {model.id} are not all positive together on its own trajectory, so power laws "
                "cannot follow it. Give other times, or use the method 'operating-point'."
            )
        notes.append("The variables are never all positive on the model's run, so only the nearby error is known.")
        trajectory = [point]
    times, original = np.array([p.time for p in trajectory]), np.array([reference.get_state(p) for p in trajectory])
    if times[0] > 0 and len(trajectory) > 1:
        notes.append(f"Its time 0 is the model's time {times[0]:.4g}, when all variables are first seen positive.")
    laws = replace(laws, initial=original[0])
    if method == "trajectory":
        laws = _fit_trajectory(laws, fluxes, times, original)
        notes[0] = f"The power laws were fitted to the model's run up to time {times[-1]:.4g}, from {point.label}."
    simulated = _simulate_variables(laws.to_model(model.id), variables, times - times[0])
    error = _compute_error(simulated, original) if len(trajectory) > 1 else np.full(len(variables), np.nan)
    nearby_error = _compute_nearby_error(reference, laws, point)
    return Approximation(laws, point, times, original, simulated, error, nearby_error, notes)


def _find_admissible_point(
    reference: ReferenceTrajectory, points: Iterable[OperatingPoint], form: Form
) -> tuple[OperatingPoint, PowerLaws, FluxFunction]:
    """Return the first admissible point with its tangent power laws and fluxes, or raise the mildest rejection."""
    variables, rejections = reference.variables, []
    laws, fluxes, constants = None, None, None
    for point in points:
        state = reference.get_state(point)
        if not (state > 0).all():
            rejections.append((2, point, {"Not positive": ~(state > 0)}))
            continue
        other_values = {id_: value for id_, value in point.values.items() if id_ not in variables and value == value}
        # Which flux a term belongs to depends on its sign, and a factor such as a logarithm can change that.
        if laws is None or fluxes is None or other_values != constants or (fluxes(state, point.time) < 0).any():
            laws, formulas = _build_layout(reference, point, form)
            fluxes, constants = FluxFunction(formulas, variables, point.values), other_values
        flux = fluxes(state, point.time)[0]
        if form == "s-system" and not flux.all():
            rejections.append((1, point, {"No inflow": flux[::2] == 0, "No outflow": flux[1::2] == 0}))
            continue
        orders = fluxes.compute_orders(state, point.time)
        with np.errstate(all="ignore"):
            rate_constants = flux * np.exp(-orders @ np.log(state))
        unusable = ~np.isfinite(rate_constants) | (flux < 0) | ((rate_constants == 0) & (flux > 0))
        if not unusable.any():
            return point, replace(laws, rate_constants=rate_constants, orders=orders), fluxes
        affected = (laws.stoichiometry[:, unusable] != 0).any(axis=1)
        rejections.append((0, point, {"With a flux that has no tangent power law": affected}))
    severity, point, masks = min(rejections, key=lambda rejection: (rejection[0], np.sum(list(rejection[2].values()))))
    reasons = [f"{reason}: {format_list(np.array(variables)[mask])}." for reason, mask in masks.items() if mask.any()]
    hint = "Choose another operating point with `at`"
    if severity == 1:
        hint += ", or the form 'gma', which needs neither inflow nor outflow"
    raise InputError(
        f"{reference.model.id} has no {'S-system' if form == 's-system' else 'power-law form'} at {point.label}"
        f"{', nor at any other point tried' * (len(rejections) > 1)}. {' '.join(reasons)} {hint}."
    )


def _build_layout(reference: ReferenceTrajectory, point: OperatingPoint, form: Form) -> tuple[PowerLaws, list[Expr]]:
    """Return the power laws with empty coefficient arrays, and the formula of each flux."""
    model, variables, empty = reference.model, reference.variables, np.empty(0)
    split = FluxSplitter(model, point.values_with_time)
    if form == "s-system":
        formulas = [part for id_ in variables for part in split(model.rates[id_])]
        return build_s_system(variables, (), empty, empty, empty), formulas
    names, formulas, stoichiometry = build_reaction_fluxes(model, variables, split)
    labels = tuple((name, f"gamma{k}", f"f{k}") for k, name in enumerate(names, 1))
    return PowerLaws(variables, (), empty, stoichiometry, empty, empty, labels), formulas


def _describe_omissions(model: OdeModel, point: OperatingPoint) -> list[str]:
    formulas = [*model.rates.values(), *(model.rules[id_] for id_ in model.list_rules(model.rates.values()))]
    notes = []
    if any(TIME in formula.free_symbols for formula in formulas):
        notes.append(f"The model's rates depend on time. They were taken at time {point.time:.4g}.")
    if model.events:
        notes.append("Power laws have no events. Whatever the model's events change keeps its value at that point.")
    return notes


def _get_positive_points(reference: ReferenceTrajectory) -> list[OperatingPoint]:
    """Return the first contiguous points of the trajectory at which all variables are positive."""
    positive = np.array([(reference.get_state(point) > 0).all() for point in reference.trajectory] + [False])
    first = int(np.argmax(positive))
    return reference.trajectory[first : first + int(np.argmin(positive[first:]))]


def _fit_trajectory(tangent: PowerLaws, fluxes: FluxFunction, times: np.ndarray, states: np.ndarray) -> PowerLaws:
    """Return laws fitted to `states` (n_times, n_variables), from a regression of the log fluxes or `tangent`."""
    logs, values = np.log(states), fluxes(states, times)
    constants, orders = tangent.rate_constants.copy(), tangent.orders.copy()
    for k in np.flatnonzero((constants > 0) & (values > 0).all(axis=0)):
        columns = fluxes.reads[k]
        centred, residuals = logs[:, columns] - logs[:, columns].mean(axis=0), np.log(values[:, k]) - logs @ orders[k]
        # Directions in which the run hardly moves keep the tangent's orders.
        gram = centred.T @ centred + 1e-3 * len(times) * np.eye(columns.sum())
        orders[k, columns] += np.linalg.solve(gram, centred.T @ residuals)
        constants[k] = np.exp(np.mean(np.log(values[:, k]) - logs @ orders[k]))
    variables, elapsed = tangent.variables, times - times[0]
    # These weights make errors count as fractions of each variable's largest value, as the reported error does.
    variances = (states.max(axis=0) / states) ** 2
    variances[0] = 1e-8
    series = LogSeries(variables, (), ("run",), np.zeros(len(times), np.int64), elapsed, logs, variances)

    def compute_mean_error(laws: PowerLaws) -> float:
        return float(_compute_error(_simulate_variables(laws.to_model("fitted"), variables, elapsed), states).mean())

    start = min(replace(tangent, rate_constants=constants, orders=orders), tangent, key=compute_mean_error)
    mean = np.column_stack([start.orders, np.zeros(len(orders))])
    priors = CoefficientPriors(mean - 10, mean + 10, mean, np.full_like(mean, [0.3] * len(variables) + [np.inf]))
    joint_fit = fit_jointly(start, series, np.full(len(variables), 0.01), logs[:1], priors)
    return start if joint_fit is None else min(joint_fit.laws, start, key=compute_mean_error)


def _simulate_variables(model: OdeModel, variables: tuple[str, ...], times: np.ndarray) -> np.ndarray:
    try:
        return simulate(model, times, {}, [Symbol(id_) for id_ in variables], "auto")
    except SimulationError:
        return np.full((len(times), len(variables)), np.nan)


def _compute_error(simulated: np.ndarray, original: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(simulated - original).max(axis=0), nan=np.inf) / np.abs(original).max(axis=0)


def _compute_nearby_error(reference: ReferenceTrajectory, laws: PowerLaws, point: OperatingPoint) -> np.ndarray:
    """Return each variable's relative error from a perturbed `point`, over three mean time constants."""
    variables = reference.variables
    start = reference.get_state(point) * (1 + PERTURBATION * (-1.0) ** np.arange(len(variables)))
    times = np.linspace(0, 3 * np.sqrt(np.prod(reference.compute_time_scales(point))), 31)
    values = {**point.values, **dict(zip(variables, start.tolist(), strict=True))}
    original = _simulate_variables(freeze_model(reference.model, values, point.time), variables, times)
    simulated = _simulate_variables(replace(laws, initial=start).to_model("nearby"), variables, times)
    return _compute_error(simulated, original)
