"""The noise of a table's quantities: given by its SD columns or by the user, or estimated."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from symengine import Symbol, sqrt

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.censoring import make_limits_strict
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.numbers import format_cell
from sbml_estimate.model.model import Expr
from sbml_estimate.model.operators import make_number, to_float
from sbml_estimate.problem.dependency_analysis import find_zero_rows
from sbml_estimate.problem.noise_models import (
    DEFAULT_NOISE_MODEL,
    NoiseModel,
    list_noise_models,
    load_installed_noise_model,
)
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Observable, Problem
from sbml_estimate.problem.row_kernels import find_invalid_value
from sbml_estimate.text_formatting import format_list

_SCALED_KINDS = ("proportional", "combined")
"""The default noise model, with a level that grows with the prediction."""

_ALTERNATIVE_SPELLINGS = {"lognormal": "log-normal", "negative binomial": "negative-binomial", "student t": "student-t"}

_MIN_LEVEL = 1e-4
"""The minimum noise, relative to the data's RMS. Well above the integrator's error, it keeps the likelihood of
noise-free data finite and smooth, and does not move its optimum."""
_START_LEVEL, _MAX_LEVEL = 0.1, 10.0
_MIN_POINTS = 10
"""A level estimated from fewer points can collapse to zero, because the model can interpolate them."""


def _get_models_by_kind() -> dict[str, NoiseModel]:
    """Return the noise model of each KIND that `noise=` accepts."""
    models: dict[str, NoiseModel] = {}
    for model in list_noise_models():
        kinds = [model.name, *(_SCALED_KINDS if model is DEFAULT_NOISE_MODEL else ())]
        models |= dict.fromkeys([*kinds, f"log-{model.name}"] if model.is_location_scale else kinds, model)
    return models


@dataclass(frozen=True)
class NoiseSpec:
    """The noise option of one quantity. `level` is a number or a formula, or None to estimate it."""

    kind: str = DEFAULT_NOISE_MODEL.name
    level: Expr | None = None

    @property
    def model(self) -> NoiseModel:
        return _get_models_by_kind()[self.kind]

    @property
    def is_logarithmic(self) -> bool:
        return self.kind.startswith("log-")

    @property
    def vanishes_at_zero(self) -> bool:
        """Whether a prediction of 0 allows only a measurement of 0."""
        return self.kind == "proportional" or self.is_logarithmic or self.model.is_discrete


def parse_noise(text: str | float, parse: Callable[[str], Expr], location: str) -> NoiseSpec:
    """Read `KIND`, `KIND:LEVEL` or `LEVEL`, where a level is a number or a formula."""
    head, colon, tail = str(text).partition(":")
    kind = head.strip().lower().replace("_", "-")
    kind = _ALTERNATIVE_SPELLINGS.get(kind, kind)
    if kind not in _SCALED_KINDS and re.fullmatch(r"[a-z][a-z0-9-]*", kind):
        load_installed_noise_model(kind.removeprefix("log-"))
    kinds = _get_models_by_kind()
    if colon and kind not in kinds:
        raise InputError(f"{location}: there is no noise {head!r}. Choose from: {', '.join(kinds)}.")
    if kind in kinds and not colon:
        return NoiseSpec(kind, None if kinds[kind].parameter_name else make_number(1))
    if colon and not kinds[kind].parameter_name:
        raise InputError(f"{location}: {kind} noise has no level. Write {kind!r} in place of {text!r}.")
    try:
        level = parse(tail if colon else head)
    except InputError as error:
        raise InputError(f"{error} The kinds of noise are: {', '.join(kinds)}.") from None
    if kind == "combined" or not (level.free_symbols or 0 < to_float(level) < math.inf):
        raise InputError(f"{location}: {text!r} is no noise level. Give a positive number, or a formula.")
    return NoiseSpec(kind, level) if colon else NoiseSpec(level=level)


def check_nonzero_predictions(problem: Problem, data: TableData, noises: Sequence[NoiseSpec]) -> None:
    """Refuse a row whose noise model degenerates because its prediction is 0 at any parameter values.

    `noises` is by observable index, and the problem's rows are in the order of `data.points`.
    """
    observables = list(enumerate(problem.observables))
    relative = {n: o.formula for n, o in observables if noises[n].vanishes_at_zero}
    levels = {n: o.noise for n, o in observables if (level := noises[n].level) is not None and level.free_symbols}
    # A measured 0 agrees with such a prediction, and the floor of proportional noise keeps its likelihood finite.
    sides = data.points["censoring"]
    excludes_zero = np.where(sides == 0, data.points["value"] != 0, sides > 0)
    is_degenerate = (find_zero_rows(problem, relative) & excludes_zero) | find_zero_rows(problem, levels)
    for point in data.points[is_degenerate][:1]:
        quantity, kind = data.quantities[point["quantity"]], noises[point["quantity"]].kind
        noise = f"{kind} noise" if point["quantity"] in relative else "its noise formula"
        raise InputError(
            f"{data.locate(point)}: {quantity} is {point['value']:g} at time {point['time']:g}, where the prediction "
            f"is 0 for all parameter values, so {noise} allows no error there. Choose 'combined' noise, estimate the "
            "initial value or an offset, or leave the cell empty."
        )


def compute_magnitudes(values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return each quantity's root mean square. One that is zero throughout takes the others' median."""
    sizes = {quantity: math.hypot(*series.tolist()) / math.sqrt(len(series)) for quantity, series in values.items()}
    median = float(np.median([size for size in sizes.values() if size > 0] or [1.0]))
    return {quantity: size or median for quantity, size in sizes.items()}


class NoiseBuilder:
    """Makes the observables of some data, and the noise levels that they need.

    Attributes:
        overrides: For each point, its placeholders' values.
        parameters: The noise levels to estimate.
    """

    def __init__(self, data: TableData, rows: Mapping[str, np.ndarray], allocate_id: Callable[[str], str]) -> None:
        self._data, self._rows, self._allocate_id = data, rows, allocate_id
        self.sizes = compute_magnitudes({quantity: data.points["value"][indices] for quantity, indices in rows.items()})
        self.overrides: list[tuple[float | Expr, ...]] = [()] * len(data.points)
        self.parameters: list[Parameter] = []
        self.notes: list[str] = []
        self._shape_ids: set[str] = set()
        self._placeholder = allocate_id("sd")

    def build_observables(
        self, formulas: Mapping[str, Expr], noises: Mapping[str, NoiseSpec], free_count: int
    ) -> list[Observable]:
        """Return an observable per quantity. `free_count` counts the other estimated parameters."""
        self._validate_values(noises)
        missing = {quantity: self._count_missing_sds(quantity, noise) for quantity, noise in noises.items()}
        min_points = max(_MIN_POINTS, 2 * free_count / len(noises))
        levels: dict[str, Expr] = {}
        for kind in _get_models_by_kind():
            counts = {quantity: n for quantity, n in missing.items() if n and noises[quantity].kind == kind}
            levels |= self._build_levels(kind, counts, min_points, formulas)
        if ids := format_list([parameter.id for parameter in self.parameters if parameter.id not in self._shape_ids]):
            self.notes.insert(0, f"Noise levels are estimated, down to {_MIN_LEVEL:g} of the data's size: {ids}.")
        return [self._build_observable(q, formulas[q], noise, levels.get(q)) for q, noise in noises.items()]

    def _validate_values(self, noises: Mapping[str, NoiseSpec]) -> None:
        """Refuse a value that its noise model cannot score, and make the limits of censored values strict."""
        data = self._data
        is_count = np.zeros(len(data.points), bool)
        for quantity, noise in noises.items():
            is_count[self._rows[quantity]] = noise.model.is_discrete
        make_limits_strict(data.points, is_count)
        for quantity, noise in noises.items():
            points = data.points[self._rows[quantity]]
            if invalid := find_invalid_value(noise.model, points["value"], points["censoring"]):
                point = points[invalid[0]]
                cell = data.tables[point["table"]].columns[point["column"]][point["row"]]
                raise InputError(f"{data.locate(point)}: {format_cell(cell)} {invalid[1]}")

    def _count_missing_sds(self, quantity: str, noise: NoiseSpec) -> int:
        """Return the number of points of `quantity` that need an estimated level."""
        points = self._data.points[self._rows[quantity]]
        has_sd = ~np.isnan(points["sd"])
        if noise.is_logarithmic and (invalid := points[points["value"] <= 0]).size:
            raise InputError(
                f"{self._data.locate(invalid[0])}: {invalid[0]['value']:g} has no logarithm, which {noise.kind} noise "
                "needs. Leave the cell empty, or choose 'combined' noise."
            )
        if has_sd.any() and (
            noise.level is not None or noise.kind in _SCALED_KINDS or not noise.model.is_location_scale
        ):
            raise InputError(
                f"The noise of {quantity} is given twice: by the table's standard deviations, and by a noise model. "
                "Leave out the model, or ignore the column (--ignore '*sd')."
            )
        missing = int((~has_sd & (points["censoring"] == 0)).sum()) if noise.level is None else 0
        if noise.level is None and not has_sd.any():
            return max(missing, 1)
        if has_sd.any() and 0 < missing < _MIN_POINTS:
            self.notes.append(f"{missing} of the values of {quantity} have no SD, and were given its largest.")
            return 0
        return missing

    def _build_levels(
        self, kind: str, counts: dict[str, int], min_points: float, formulas: Mapping[str, Expr]
    ) -> dict[str, Expr]:
        """Return the level of each quantity with noise `kind`. Quantities below `min_points` are pooled."""
        pool: list[str] = []
        pooled_count = 0
        for quantity in sorted(counts, key=counts.__getitem__):
            if counts[quantity] < min_points or 0 < pooled_count < min_points:
                pool.append(quantity)
                pooled_count += counts[quantity]
        levels: dict[str, Expr] = {}
        if len(pool) > 1:
            self.notes.append(
                f"With few points each, these share a noise level relative to their size: {format_list(pool)}."
            )
            levels = self._build_shared_level(kind, "pooled", 1.0, {q: self.sizes[q] for q in pool}, formulas)
        for quantity in counts:
            if quantity not in levels:
                levels |= self._build_shared_level(kind, quantity, self.sizes[quantity], {quantity: 1.0}, formulas)
        return levels

    def _build_shared_level(
        self, kind: str, name: str, size: float, factors: dict[str, float], formulas: Mapping[str, Expr]
    ) -> dict[str, Expr]:
        """Add one set of noise parameters, and return the level of each quantity in `factors`."""
        noise = NoiseSpec(kind)
        id_ = f"{'cv' if kind == 'proportional' else noise.model.parameter_name}_{name}"
        if not noise.model.is_location_scale:
            lower, upper = noise.model.min_parameter, noise.model.max_parameter
            start = min(max(_START_LEVEL, lower), upper)
            self.parameters.append(Parameter(self._allocate_id(id_), start, lower, upper, role="noise"))
            self._shape_ids.add(self.parameters[-1].id)
            return dict.fromkeys(factors, Symbol(self.parameters[-1].id))
        if noise.is_logarithmic or kind == "proportional":
            return dict.fromkeys(factors, self._add_parameter(id_, 1.0))
        # An outlier inflates the root mean square, and must not lift the lower bound of a robust model's level.
        typical = min(map(self._compute_median_fraction, factors)) if noise.model.is_robust else 1.0
        level = self._add_parameter(id_, size, typical)
        levels = {
            quantity: level if factor == 1 else make_number(factor) * level for quantity, factor in factors.items()
        }
        if kind != "combined":
            return levels
        cv = self._add_parameter(f"cv_{name}", 1.0)
        return {quantity: sqrt(base**2 + (cv * formulas[quantity]) ** 2) for quantity, base in levels.items()}

    def _compute_median_fraction(self, quantity: str) -> float:
        """Return the median magnitude of `quantity` as a fraction of its size, at most 1."""
        median = float(np.median(np.abs(self._data.points["value"][self._rows[quantity]])))
        return min(max(median / self.sizes[quantity], _MIN_LEVEL), 1.0)

    def _add_parameter(self, name: str, size: float, lower_factor: float = 1.0) -> Expr:
        lower = _MIN_LEVEL * size * lower_factor
        self.parameters.append(
            Parameter(self._allocate_id(name), _START_LEVEL * size, lower, _MAX_LEVEL * size, role="noise")
        )
        return Symbol(self.parameters[-1].id)

    def _build_observable(self, quantity: str, formula: Expr, noise: NoiseSpec, estimated: Expr | None) -> Observable:
        level = estimated if noise.level is None else noise.level
        placeholders: tuple[str, ...] = ()
        if not np.isnan(self._data.points["sd"][self._rows[quantity]]).all():
            self._set_overrides(quantity, noise, estimated)
            level, placeholders = Symbol(self._placeholder), (self._placeholder,)
        assert level is not None
        if noise.kind == "proportional":
            # Without the floor, a prediction of zero, as at the start of most time courses, would have no noise.
            level = sqrt(make_number(_MIN_LEVEL * self.sizes[quantity]) ** 2 + (level * formula) ** 2)
        model = noise.model
        return Observable(
            quantity,
            formula,
            level if model.parameter_per_level == 1 else level * make_number(model.parameter_per_level),
            "log" if noise.is_logarithmic else "lin",
            model.name,
            placeholders,
        )

    def _set_overrides(self, quantity: str, noise: NoiseSpec, estimated: Expr | None) -> None:
        rows = self._rows[quantity]
        sds = self._data.points["sd"][rows]
        if noise.is_logarithmic:
            sds = np.sqrt(np.log1p((sds / self._data.points["value"][rows]) ** 2))
            self.notes.append(
                f"The SDs of {quantity} were assumed to be in its linear unit, and converted to the log scale."
            )
        values, has_sd = self._data.points["value"][rows], ~np.isnan(sds)
        is_unstated_limit = ~has_sd & (self._data.points["censoring"][rows] != 0)
        for limit in np.unique(values[is_unstated_limit]):  # The SD of the nearest value applies at a limit.
            sds[is_unstated_limit & (values == limit)] = sds[has_sd][np.abs(values[has_sd] - limit).argmin()]
        default = float(np.nanmax(sds)) if estimated is None else estimated
        for row, sd in zip(rows.tolist(), sds.tolist(), strict=True):
            self.overrides[row] = (default if math.isnan(sd) else sd,)
