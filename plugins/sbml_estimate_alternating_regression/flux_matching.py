"""Algebraic problems that match a model's rate laws to smoothed slopes or to power laws, with no integration."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.plugin_api.model import ZERO, Expr, OdeModel, list_symbols, substitute_symbols
from sbml_estimate.plugin_api.problem import Measurements, Observable, Problem
from sbml_estimate_alternating_regression.model_structure import ModelStructure
from sbml_estimate_alternating_regression.series import LogSeries
from sbml_estimate_alternating_regression.slopes import SlopeMethod, compute_curves_and_slopes

_MAX_POINT_COUNT = 25
"""Per experiment. Fluxes are smooth, so more add nothing."""
_FLUX_SD = Symbol("spread()")
_LINEAR_RANGE = 0.2
"""Samples are smoothed on a scale that is linear below this fraction of their maximum, and logarithmic above it."""
_MIN_LEVEL, _MAX_UNDERSHOOT = 1e-3, 0.1
"""As fractions of a curve's maximum: its floor, and the depth below zero from which it counts as signed."""


@dataclass(frozen=True, eq=False)
class FluxTarget:
    """The `values` that `formula` should have, within `sd`, at the `states`. Arrays have one entry per sample."""

    formula: Expr
    experiment: np.ndarray
    time: np.ndarray
    states: Mapping[str, np.ndarray]
    values: np.ndarray
    sd: np.ndarray
    scale: Literal["log", "lin"] = "lin"


def build_slope_targets(structure: ModelStructure, method: SlopeMethod) -> Iterator[FluxTarget]:
    """Yield each equation's net rate: the secant slopes of its smoothed time courses, at the intervals' midpoints."""
    experiments = {state: structure.list_experiments(ids) for state, ids in structure.regressors.items()}
    curves = {k: _smooth_experiment(structure, k, method) for k in set().union(*experiments.values())}
    for state, (inflow, outflow) in structure.terms.items():
        names, blocks = sorted(structure.regressors[state]), []
        for k in experiments[state]:
            times, levels = curves[k][0], np.array([curves[k][1][name] for name in names])
            is_covered = np.isfinite(levels).all(axis=0)
            if is_covered.sum() < 2:
                continue
            times, levels = times[is_covered], levels[:, is_covered]
            sizes, state_index = np.abs(levels).max(axis=1).clip(1e-300), names.index(state)
            slopes = np.diff(levels[state_index]) / np.diff(times)
            sd = 0.2 * np.abs(slopes) + 0.1 * np.sqrt(np.mean(slopes**2)) + 0.1 * sizes[state_index] / np.ptp(times)
            # A midpoint says little about an interval in which a regressor jumps.
            sd *= 1 + 10 * (np.diff(levels) ** 2 / sizes[:, None] ** 2).max(axis=0)
            midpoints = (levels[:, 1:] + levels[:, :-1]) / 2
            blocks.append(np.vstack([np.full(len(sd), k), (times[1:] + times[:-1]) / 2, slopes, sd, midpoints]))
        if blocks:
            experiment, time, slopes, sd, *columns = np.hstack(blocks)
            states = dict(zip(names, columns, strict=True))
            yield FluxTarget(inflow - outflow, experiment.astype(np.int64), time, states, slopes, sd)


def _smooth_experiment(
    structure: ModelStructure, experiment: int, method: SlopeMethod
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a time grid, and each measured state's smoothed values on it, which are NaN outside its samples."""
    data, samples = structure.problem.measurements, {}
    for state in structure.required_states:
        if experiment in structure.measured_experiments[state]:
            rows, values, _ = structure.state_measurements[state]
            is_selected = data.experiment[rows] == experiment
            samples[state] = data.time[rows][is_selected], values[is_selected]
    times = np.unique(np.concatenate([sample_times for sample_times, _ in samples.values()]))
    table = np.empty((len(times), len(samples)))
    for column, (sample_times, values) in zip(table.T, samples.values(), strict=True):
        indices = np.searchsorted(times, sample_times)
        with np.errstate(invalid="ignore"):
            column[:] = np.bincount(indices, values, len(times)) / np.bincount(indices, minlength=len(times))
    # The grid is denser at the start, where transients are fastest.
    grid = np.unique(((len(times) - 1) * np.linspace(0, 1, _MAX_POINT_COUNT + 1) ** 1.5).round().astype(int))
    grid = grid if len(times) > _MAX_POINT_COUNT else np.arange(len(times))
    sizes = np.nanmax(np.abs(table), axis=0).clip(1e-100)
    transformed = np.arcsinh(table / (_LINEAR_RANGE * sizes))
    curves = _LINEAR_RANGE * sizes * np.sinh(compute_curves_and_slopes(times, transformed, times[grid], method)[0])
    is_signed = curves.min(axis=0) < -_MAX_UNDERSHOOT * sizes
    is_signed &= [not structure.values[state] >= 0 or state not in structure.problem.model.species for state in samples]
    curves = np.where(is_signed, curves, np.maximum(curves, _MIN_LEVEL * sizes))
    is_known = np.isfinite(table)
    is_inside = np.logical_or.accumulate(is_known) & np.logical_or.accumulate(is_known[::-1])[::-1]
    return times[grid], dict(zip(samples, np.where(is_inside[grid], curves, np.nan).T, strict=True))


def build_power_law_targets(
    structure: ModelStructure, series: LogSeries, logs: np.ndarray, fluxes: np.ndarray
) -> Iterator[FluxTarget]:
    """Yield the power laws' `fluxes` as targets.

    For an S-system the fluxes are matched on a log scale, where the match is linear and exact. Any other model
    shares only the net rates with its power laws for certain, so these count most.

    Args:
        logs: The series' smoothed logarithms.
        fluxes: Each variable's inflow and outflow there, shaped (n_rows, n_variables, 2).
    """
    strides = (np.linspace(span.start, span.stop - 1, _MAX_POINT_COUNT).astype(int) for span in series.row_slices)
    rows = np.unique(np.concatenate(list(strides)))
    experiment = np.array([int(label) for label in series.experiments])[series.experiment[rows]]
    states = {name: np.exp(logs[rows, k]) for k, name in enumerate(series.names) if name in structure.required_states}
    scale: Literal["log", "lin"] = "log" if structure.is_s_system else "lin"
    for i, state in enumerate(series.variables):
        terms, values = structure.terms[state], fluxes[rows, i]
        targets = [(term, values[:, side], 1.0) for side, term in enumerate(terms) if term != ZERO]
        if not structure.is_s_system:
            net = values[:, 0] - values[:, 1]
            size = np.sqrt(np.mean(net**2)) or 1.0
            targets = [(term, flux, 10 * max(size, flux.max())) for term, flux, _ in targets]
            targets.append((terms[0] - terms[1], net, 0.1 * size))
        for formula, flux, sd in targets:
            yield FluxTarget(formula, experiment, series.time[rows], states, flux, np.full(len(rows), sd), scale)


def build_matching_problem(structure: ModelStructure, targets: Iterable[FluxTarget]) -> Problem:
    """Return an algebraic problem with the same parameters, whose measurements are `targets`.

    In its model a state's own symbol is the initial value, and the state's samples are placeholders.
    """
    problem, model = structure.problem, structure.problem.model
    samples = {state: Symbol(f"sample({state})") for state in structure.measured_experiments}
    replacements = {Symbol(state): sample for state, sample in samples.items()}
    for state, weights in structure.conserved.items():
        level = Symbol(state) + sum(weight * (samples[id_] - Symbol(id_)) for id_, weight in weights.items())
        # Noise may take a small difference of measured species below zero.
        replacements[Symbol(state)] = symengine.Abs(level) if state in model.species else level
    observables: list[Observable] = []
    blocks: list[tuple[np.ndarray, ...]] = []
    for index, target in enumerate(targets):
        formula = substitute_symbols(target.formula, replacements)
        reads = set(list_symbols(formula))
        names = [name for name in target.states if samples[name].name in reads]
        placeholders = (*(samples[name].name for name in names), _FLUX_SD.name)
        observables.append(Observable(f"flux {index}", formula, _FLUX_SD, target.scale, "normal", placeholders))
        table = np.column_stack([*(target.states[name] for name in names), target.sd])
        overrides = np.fromiter(map(tuple, table.tolist()), object)
        blocks.append((target.experiment, np.full(len(table), index), target.time, target.values, overrides))
    return replace(
        problem,
        model=OdeModel(model.id, model.initial, {}, model.rules, inputs=model.inputs),
        observables=tuple(observables),
        measurements=Measurements(*(np.concatenate(column) for column in zip(*blocks, strict=True))),
        parameters=tuple(replace(parameter, prior=None) for parameter in problem.parameters),
        relative_noise=False,
    )
