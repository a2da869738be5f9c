"""Predictions of a fitted model, and the experimental design that ranks them as measurements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from sbml_estimate.analysis.comparison import compare_results
from sbml_estimate.analysis.design.experimental_design import list_measurable_quantities, rank_measurements
from sbml_estimate.analysis.prediction.bands import compute_confidence_bands, compute_sampled_bands
from sbml_estimate.analysis.prediction.query import (
    Conditions,
    build_prediction_grid,
    get_measured_observables,
    get_measured_times,
    resolve_experiments,
)
from sbml_estimate.api.model import validate_times
from sbml_estimate.api.result import Result
from sbml_estimate.api.result_arguments import get_draws, get_fitted_point, get_parameter_indices, require_result
from sbml_estimate.engine.registry import REFERENCE_ENGINE
from sbml_estimate.errors import InputError
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.parameter_spec import normalize_mapping, parse_finite
from sbml_estimate.problem.prediction_grid import build_curve_times, get_start_time
from sbml_estimate.problem.protocols import check_ties, list_action_times
from sbml_estimate.problem.value_overrides import DataFlow

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from sbml_estimate.formats.tables.file import TableSource
    from sbml_estimate.model.experiment import Experiment
    from sbml_estimate.problem.problem import Problem

_MAX_DESIGN_TIMES = 50


def predict(
    result: Result,
    select: str | Iterable[str] | None = None,
    times: ArrayLike | None = None,
    conditions: Conditions = None,
    *,
    base: str | None = None,
    level: float = 0.95,
    samples: Any = None,
    protocol: TableSource | None = None,
    time_limit: float | None = 60,
) -> pd.DataFrame:
    """Return fitted curves with confidence bands: columns `experiment`, `quantity`, `time`, `value`, `low`, `high`.

    Args:
        select: Observables, species or formulas, measured or not. By default the measured observables.
        times: By default a fine grid over the measured times. `inf` is the steady state.
        conditions: Names of the problem's experiments (by default all), or new ones: `{"high": {"dose": 10}}`.
        base: The experiment that new conditions start from. By default they set what all the experiments set.
        samples: What `sample` returned. The bands are then the posterior's, and otherwise the profile likelihood's.
        protocol: A table of actions, in place of the experiments' own. If it names experiments, those are the default
            `conditions`, and each one that the problem lacks is a new condition. Otherwise `base` is the default.
        time_limit: Seconds of CPU time for the prediction profiles, or None. A band end that they do not reach is NaN.
    """
    import pandas as pd

    problem, x = require_result(result, "predict").core.problem, get_fitted_point(result)
    if time_limit is not None and parse_finite(time_limit, "time_limit") <= 0:
        raise InputError(f"time_limit is {time_limit!r}. Give a positive number of seconds, or None.")
    problem, experiments = _resolve_conditions(problem, protocol, conditions, base)
    time_grids = [
        _build_default_times(problem, experiment, result.estimates)
        if times is None
        else validate_times(times, get_start_time(experiment))
        for experiment in experiments
    ]
    names = get_measured_observables(problem) if select is None else normalize_mapping(select, "select")
    grid = build_prediction_grid(problem, list(names), experiments, time_grids, times is None, base)
    if samples is None:
        fitted = result.problem.objective(result.engine)
        low, high = compute_confidence_bands(fitted, x, result.core.candidates, grid.problem, level, time_limit)
    else:
        draws = get_draws(result, samples).reshape(-1, len(x))
        low, high = compute_sampled_bands(Objective(grid.problem, result.engine), draws, level)
    value = Objective(grid.problem, REFERENCE_ENGINE).predict(x).reported
    if samples is None:
        # The engines differ in the last digits, which must not put a curve outside a band of no width.
        low, high = np.minimum(low, value), np.maximum(high, value)
    return pd.DataFrame({**grid.columns(), "value": value, "low": low, "high": high})


def advise(
    result: Result,
    select: str | Iterable[str] | None = None,
    times: ArrayLike | None = None,
    conditions: Conditions = None,
    *,
    base: str | None = None,
    count: int = 10,
    parameters: str | Iterable[str] | None = None,
    sd: Mapping[str, float] | None = None,
    protocol: TableSource | None = None,
) -> pd.DataFrame:
    """Return the most informative next measurements, in greedy order: each is the best addition to those above it.

    The columns are `experiment`, `quantity`, `time`, the noise level `sd` that was assumed, `narrowing` (the fraction
    by which the intervals shorten on average) and `helps` (the parameters that improve most).

    Args:
        select: What can be measured. By default the observables and the unmeasured species.
        times: When. By default the times of the data.
        conditions: Under which conditions, as for `predict`.
        parameters: Whose intervals count. By default those that are not determined or, if all are, all but the noise.
        sd: Noise levels by quantity. By default a measured one is as noisy as its data, and any other as they are
            relative to their size. Under log-scale noise it is that of the logarithm.
        protocol: A table of actions, in place of the experiments' own, as for `predict`.
    """
    import pandas as pd

    problem = require_result(result, "advise").core.problem
    if not (isinstance(count, Integral) and count >= 1):
        raise InputError(f"count is {count!r}. Give 1 or more.")
    problem, experiments = _resolve_conditions(problem, protocol, conditions, base)
    time_grids = [
        _thin_times(get_measured_times(problem, experiment))
        if times is None
        else validate_times(times, get_start_time(experiment))
        for experiment in experiments
    ]
    names = list(list_measurable_quantities(problem) if select is None else normalize_mapping(select, "select"))
    noise = {name: parse_finite(value, f"sd of {name}") for name, value in normalize_mapping(sd, "sd").items()}
    if invalid := [name for name, value in noise.items() if name not in names or value <= 0]:
        raise InputError(f"sd of {invalid[0]}: give a positive noise level, for one of the selected quantities.")
    grid = build_prediction_grid(problem, names, experiments, time_grids, times is None, base)
    targets = get_parameter_indices(result, _select_design_targets(result) if parameters is None else parameters)
    suggestions = rank_measurements(result.core, grid, targets, count, noise)
    table = pd.DataFrame(grid.columns()).iloc[[suggestion.row for suggestion in suggestions]]
    return table.reset_index(drop=True).assign(
        sd=[suggestion.sd for suggestion in suggestions],
        narrowing=[suggestion.narrowing for suggestion in suggestions],
        helps=[", ".join(suggestion.helps) for suggestion in suggestions],
    )


def compare(results: Mapping[str, Result] | Iterable[Result], criterion: str = "aic") -> pd.DataFrame:
    """Return fits of different models to the same data, ranked by "aic", "aicc" or "bic", and indexed by name.

    `difference` is the distance from the best: over 10 rules a model out. `weight` is the Akaike weight.
    """
    import pandas as pd

    if not isinstance(results, Mapping):
        fits = [require_result(fit, "compare") for fit in (results if isinstance(results, Iterable) else [results])]
        ids = [fit.core.problem.model.id for fit in fits]
        names = ids if len(set(ids)) == len(ids) else [f"{id_} ({number})" for number, id_ in enumerate(ids, 1)]
        results = dict(zip(names, fits, strict=True))
    records = {name: require_result(fit, "compare").core for name, fit in results.items()}
    return pd.DataFrame(compare_results(records, criterion)).set_index("model")


def _resolve_conditions(
    problem: Problem, protocol: TableSource | None, conditions: Conditions, base: str | None
) -> tuple[Problem, list[Experiment]]:
    """Return the problem and the requested experiments, with the actions of any `protocol` in place of their own."""
    if protocol is None:
        return problem, resolve_experiments(problem, conditions, base)
    from sbml_estimate.formats.tables.protocol import attach_protocol, check_protocol_effects, read_protocol

    rows = read_protocol(problem.model, protocol, {*problem.fixed, *(p.id for p in problem.parameters)})
    check_protocol_effects(DataFlow.from_problem(problem), rows)
    existing_ids = {experiment.id for experiment in problem.experiments}
    labels: dict[str, Any] = {r.experiment: None if r.experiment in existing_ids else {} for r in rows if r.experiment}
    if conditions is None:
        conditions = labels or base
    shared_actions = tuple(row.action for row in rows)  # Equal in all experiments, so that none has to be the base.
    problem = replace(problem, experiments=tuple(replace(e, actions=shared_actions) for e in problem.experiments))
    check_ties(problem)
    experiments = resolve_experiments(problem, conditions, base)
    unselected_ids = existing_ids.difference(experiment.id for experiment in experiments)
    return problem, [*attach_protocol(experiments, [row for row in rows if row.experiment not in unselected_ids])]


def _build_default_times(problem: Problem, experiment: Experiment, estimates: Mapping[str, float]) -> np.ndarray:
    """Return a fine grid over the measured times that resolves the protocol, and the steady state if measured."""
    measured = get_measured_times(problem, experiment)
    if np.isinf(measured).all():
        return measured
    actions = list_action_times(problem, experiment, estimates) if experiment.actions else []
    action_times = [(time, time + duration) for time, duration, _ in actions]
    return np.append(build_curve_times(experiment, measured, 80, action_times), measured[np.isinf(measured)])


def _thin_times(times: np.ndarray) -> np.ndarray:
    return times[np.unique(np.linspace(0, len(times) - 1, _MAX_DESIGN_TIMES).round().astype(int))]


def _select_design_targets(result: Result) -> list[str]:
    names = [p.id for p in result.core.problem.parameters if p.role != "noise"] or list(result.estimates)
    return [name for name in names if result.summary.parameters[name].verdict != "determined"] or names
