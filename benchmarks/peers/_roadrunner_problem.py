"""A PEtab v1 problem with normal noise and no priors on libRoadRunner, as a modeller would script it for SciPy.

The formulas are compiled once, and a simulation is repeated only when its own inputs change.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import petab.v1 as petab
import roadrunner
import sympy
from petab.v1.math import sympify_petab

from peers.environment import find_problem_file

_STEADY = 1e8
"""The time by which a steady state counts as reached."""

_TRANSFORMS = {"lin": lambda value: value, "log": np.log, "log10": np.log10}

Changes = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class _Series:
    """The rows of one simulation that share their formulas."""

    rows: np.ndarray
    positions: np.ndarray
    names: list[str]
    mean_and_sd: Callable[..., Any]
    transform: Callable[[Any], Any]


@dataclass(frozen=True)
class _Simulation:
    """`before` and `during` give a number or a parameter for each of the model's quantities that is set."""

    before: dict[str, Any] | None
    during: dict[str, Any]
    times: tuple[float, ...]
    series: list[_Series]


class RoadRunnerProblem:
    """`x` holds the estimated parameters on their scales. `noise_only` marks those that leave the predictions alone."""

    def __init__(self, problem: str) -> None:
        self.tables = tables = petab.Problem.from_yaml(find_problem_file(problem))
        self.ids = tables.x_free_ids
        self.lower, self.upper = (
            np.array(tables.get_lb(fixed=False, scaled=True)),
            np.array(tables.get_ub(fixed=False, scaled=True)),
        )
        self.nominal = np.clip(tables.x_nominal_free_scaled, self.lower, self.upper)
        self._scales = list(tables.parameter_df.parameterScale[self.ids])
        self._fixed = dict(tables.parameter_df.nominalValue)

        roadrunner.Logger.disableLogging()
        self._runner = runner = roadrunner.RoadRunner(tables.model.to_sbml_str())
        runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-8, 1e-12
        self._species = {
            species.id: species.id if species.has_only_substance_units else f"[{species.id}]"
            for species in tables.sbml_model.getListOfSpecies()
        }
        self._in_model = {*self._species, *runner.model.getGlobalParameterIds(), *runner.model.getCompartmentIds()}
        self._in_means: set[str] = set()
        self._outputs: list[str] = ["time"]

        self.rows = rows = tables.measurement_df.reset_index(drop=True)
        for column in ("preequilibrationConditionId", "observableParameters", "noiseParameters"):
            rows[column] = rows[column].fillna("") if column in rows else ""
        self._data, self._slope_terms = np.zeros(len(rows)), 0.0
        groups = rows.groupby(["preequilibrationConditionId", "simulationConditionId"])
        self._simulations = [self._simulation(*conditions, group) for conditions, group in groups]
        self.noise_only = np.array([name not in self._in_means for name in self.ids])
        runner.timeCourseSelections = [self._species.get(name, name) for name in self._outputs]
        self._simulate = functools.lru_cache(4 * len(self._simulations))(self._run)

    def linear(self, x: np.ndarray) -> list[float]:
        return [float(petab.unscale(value, scale)) for value, scale in zip(x, self._scales, strict=True)]

    def scaled(self, values: list[float]) -> np.ndarray:
        return np.clip(list(petab.map_scale(values, self._scales)), self.lower, self.upper)

    def residuals(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residual, in standard deviations, and its standard deviation. NaN if a simulation fails."""
        values = self._fixed | dict(zip(self.ids, self.linear(x), strict=True))
        mean, sd = np.full((2, len(self._data)), np.nan)
        for simulation in self._simulations:
            before = simulation.before and _resolve_changes(simulation.before, values)
            trajectory = self._simulate(before, _resolve_changes(simulation.during, values), simulation.times)
            if trajectory is None:
                break
            for series in simulation.series:
                inputs = (
                    trajectory[name][series.positions] if name in trajectory else values[name] for name in series.names
                )
                predicted, sd[series.rows] = series.mean_and_sd(*inputs)
                mean[series.rows] = series.transform(predicted)
        return (self._data - mean) / sd, sd

    def objective(self, residuals: np.ndarray, sd: np.ndarray) -> float:
        value = 0.5 * residuals @ residuals + np.log(np.sqrt(2 * np.pi) * sd).sum() + self._slope_terms
        return float(value) if np.isfinite(value) else np.inf

    def _run(self, before: Changes | None, during: Changes, times: tuple[float, ...]) -> dict[str, np.ndarray] | None:
        runner, first = self._runner, before or during
        for name, value in first:
            if name not in self._species:
                runner.model[f"init({name})"] = value
        runner.resetAll()
        self._set(tuple(change for change in first if change[0] in self._species))
        try:
            if before:
                runner.simulate(times=[0, _STEADY])
                self._set(during)
            return dict(zip(self._outputs, np.array(runner.simulate(times=times)).T, strict=True))
        except RuntimeError:
            return None

    def _set(self, changes: Changes) -> None:
        for name, value in changes:
            self._runner.model[self._species.get(name, name)] = value

    def _changes(self, condition: str) -> dict[str, Any]:
        setting = self.tables.condition_df.loc[condition].drop("conditionName", errors="ignore").dropna()
        changes = {name: name for name in self._fixed if name in self._in_model}
        changes |= {name: petab.to_float_if_float(value) for name, value in setting.items()}
        self._in_means.update(changes.values())
        return changes

    def _simulation(self, before: str, during: str, rows: pd.DataFrame) -> _Simulation:
        times = np.unique([0, *np.minimum(rows.time, _STEADY)])
        # A noise level that is a number of the row's own is no reason for a series of its own.
        noise = rows.noiseParameters.where(pd.to_numeric(rows.noiseParameters, errors="coerce").isna(), "")
        groups = rows.groupby([rows.observableId, rows.observableParameters, noise])
        series = [self._series(group, times) for _, group in groups]
        return _Simulation(self._changes(before) if before else None, self._changes(during), tuple(times), series)

    def _series(self, rows: pd.DataFrame, times: np.ndarray) -> _Series:
        first = rows.iloc[0]
        observable = self.tables.observable_df.loc[first.observableId]
        if observable.get("noiseDistribution") == "laplace":
            raise NotImplementedError("Least squares cannot express Laplace noise.")
        overrides = {
            f"{kind}Parameter{number}_{first.observableId}": sympify_petab(value)
            for kind in ("observable", "noise")
            for number, value in enumerate(petab.split_parameter_replacement_list(first[f"{kind}Parameters"]), 1)
        }
        row_sd = pd.to_numeric(rows.noiseParameters, errors="coerce").to_numpy()
        if np.isfinite(row_sd).all():
            overrides[f"noiseParameter1_{first.observableId}"] = sympy.Symbol("own_sd")
        mean = _substitute_overrides(observable.observableFormula, overrides)
        sd = _substitute_overrides(observable.noiseFormula, overrides | {first.observableId: mean})
        symbols = sorted((mean.free_symbols | sd.free_symbols) - {sympy.Symbol("own_sd")}, key=str)
        names = [symbol.name for symbol in symbols]
        self._in_means.update(symbol.name for symbol in mean.free_symbols)
        self._outputs += [name for name in names if name in self._in_model and name not in self._outputs]

        scale, data = observable.get("observableTransformation"), rows.measurement.to_numpy(float)
        transform = _TRANSFORMS.get(scale, _TRANSFORMS["lin"])
        self._data[rows.index] = transform(data)
        if scale in ("log", "log10"):
            self._slope_terms += np.log(data * (np.log(10) if scale == "log10" else 1)).sum()
        formulas = functools.partial(sympy.lambdify([sympy.Symbol("own_sd"), *symbols], [mean, sd]), row_sd)
        indices = np.searchsorted(times, np.minimum(rows.time, _STEADY))
        return _Series(rows.index.to_numpy(), indices, names, formulas, transform)


def _resolve_changes(changes: dict[str, Any], values: dict[str, float]) -> Changes:
    return tuple((name, float(values.get(setting, setting))) for name, setting in changes.items())


def _substitute_overrides(formula: Any, overrides: dict[str, sympy.Expr]) -> sympy.Expr:
    parsed = sympify_petab(formula)
    return parsed.xreplace({symbol: overrides.get(symbol.name, symbol) for symbol in parsed.free_symbols})
