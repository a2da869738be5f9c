"""Time series on the log scale, on which power laws are linear."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from sbml_estimate.plugin_api.utilities import InputError, format_count, format_list, stored_as
from sbml_estimate_alternating_regression.slopes import SlopeMethod, compute_curves_and_slopes

_ZERO_VARIANCE = 1e4
"""The variance of the substitute for a zero, relative to that of a measured value."""
_EXACT_VARIANCE = 1e-4
"""The same for a value that is known exactly, such as a stated initial value."""
_VANISHING_FRACTION, _VANISHING_RATIO = 1e-8, 1e-4


@dataclass(frozen=True, eq=False)
class SlopeSamples:
    """The regressors and slopes that all equations share.

    Attributes:
        logs: A row of ones, then each variable's logarithms, shaped (1 + n_columns, n_rows).
        centred: The same, less `LogSeries.centre`.
        slopes: Shaped (n_rows, n_columns), with NaN for a gap.
    """

    logs: np.ndarray
    centred: np.ndarray
    slopes: np.ndarray


@dataclass(frozen=True, eq=False)
class LogSeries:
    """Samples with a row per experiment and time, sorted by both, and a column per variable.

    Attributes:
        variables: Those that get an equation. Their columns come first.
        independent: Those that only act on others.
        experiment: Each row's index in `experiments`.
        logs: Natural logarithms of the values, with NaN for a gap.
        variances: The variances of `logs`, up to a factor per column.
        slopes: The user's time derivatives of the values, with NaN for a gap, or None.
        notes: What was done about zeros, gaps and constant columns.
    """

    variables: tuple[str, ...] = field(metadata=stored_as("variables"))
    independent: tuple[str, ...] = field(metadata=stored_as("independent"))
    experiments: tuple[str, ...] = field(metadata=stored_as("experiments"))
    experiment: np.ndarray = field(metadata=stored_as("experiment", decode=np.int64))
    time: np.ndarray = field(metadata=stored_as("time"))
    logs: np.ndarray = field(metadata=stored_as("logs"))
    variances: np.ndarray = field(metadata=stored_as("variances"))
    slopes: np.ndarray | None = field(default=None, metadata=stored_as("slopes"))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))

    @property
    def names(self) -> tuple[str, ...]:
        return self.variables + self.independent

    @cached_property
    def row_slices(self) -> list[slice]:
        """The rows of each experiment."""
        edges = np.searchsorted(self.experiment, np.arange(len(self.experiments) + 1))
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @property
    def first_rows(self) -> list[int]:
        return [rows.start for rows in self.row_slices]

    def list_varying_inputs(self) -> list[str]:
        """Return the independent variables that change within an experiment."""
        columns = zip(self.independent, self.logs.T[len(self.variables) :], strict=True)
        return [name for name, column in columns if not _is_constant(column, self.experiment)]

    @cached_property
    def centre(self) -> np.ndarray:
        """A zero, then each column's mean logarithm."""
        return np.append(0.0, np.nanmean(self.logs, axis=0))

    @cached_property
    def duration(self) -> float:
        """The mean duration of the experiments."""
        return float(np.mean([np.ptp(self.time[rows]) for rows in self.row_slices])) or 1.0

    @cached_property
    def initial(self) -> np.ndarray:
        """The first known logarithm of each column, shaped (n_experiments, n_columns)."""
        first_rows = (np.argmax(np.isfinite(self.logs[rows]), axis=0) + rows.start for rows in self.row_slices)
        return np.array([self.logs[first, np.arange(len(first))] for first in first_rows])

    @cached_property
    def noise_estimates(self) -> np.ndarray:
        """Each column's noise SD, from the median second difference of its logarithms. Curvature inflates it."""
        second_differences = np.abs(np.concatenate([np.diff(self.logs[rows], 2, axis=0) for rows in self.row_slices]))
        columns = (column[np.isfinite(column)] for column in second_differences.T)
        return np.array([np.median(column) if len(column) else 0.0 for column in columns]) / (0.6745 * np.sqrt(6))

    def compute_slopes(self, method: SlopeMethod) -> SlopeSamples:
        """Return the regressors with the given slopes, or else those of the smoothed logarithms. Gaps are filled."""
        experiments = ((self.time[rows], self.logs[rows]) for rows in self.row_slices)
        smoothed = [compute_curves_and_slopes(times, logs, times, method) for times, logs in experiments]
        logs, rates = (np.concatenate(part) for part in zip(*smoothed, strict=True))
        if self.slopes is None:
            slopes = np.where(np.isnan(self.logs), np.nan, rates * np.exp(logs))
        else:
            logs, slopes = np.where(np.isnan(self.logs), logs, self.logs), self.slopes
        regressors = np.ascontiguousarray(np.vstack([np.ones(len(logs)), logs.T]))
        return SlopeSamples(regressors, regressors - self.centre[:, None], slopes)


def build_series(
    experiment: np.ndarray,
    time: np.ndarray,
    name: np.ndarray,
    value: np.ndarray,
    sd: np.ndarray,
    independent: Sequence[str] = (),
    slopes: Mapping[tuple[str, float, str], float] | None = None,
) -> LogSeries:
    """Return the series in the columns of a long table. Replicates are averaged.

    Args:
        sd: NaN where it is not stated, and 0 for an exact value.
        slopes: By experiment, time and variable.
    """
    is_known, steady_count = np.isfinite(value) & np.isfinite(time), int(np.sum(np.isfinite(value) & np.isinf(time)))
    labels, row_names = list(map(str, experiment[is_known])), list(map(str, name[is_known]))
    names, experiments = list(dict.fromkeys(row_names)), list(dict.fromkeys(labels))
    if unknown := [requested for requested in independent if requested not in names]:
        raise InputError(
            f"The independent variable '{unknown[0]}' is not in the data. Choose from: {format_list(names)}."
        )
    keys = np.column_stack([_find_indices(labels, experiments), time[is_known]])
    rows, row = np.unique(keys, axis=0, return_inverse=True)
    cells, shape = (row.ravel(), _find_indices(row_names, names)), (len(rows), len(names))
    (values, counts), sd = _average_replicates(cells, value[is_known], shape), sd[is_known]
    values = np.apply_along_axis(zero_vanishing_values, 0, values) if values.size else values
    experiment, time = rows[:, 0].astype(np.int64), rows[:, 1]
    constant_names = [name for name, column in zip(names, values.T, strict=True) if _is_constant(column, experiment)]
    for k in _find_indices(constant_names, names):
        levels = np.full(len(experiments), np.nan)
        np.fmax.at(levels, experiment, values[:, k])
        values[:, k] = levels[experiment]
    notes = [
        f"{name} is constant within each experiment, so it is an independent variable."
        for name in constant_names
        if name not in independent
    ]
    if steady_count:
        notes.append(f"Left out: {format_count(steady_count, 'steady-state value')}, as only time courses are used.")
    inputs = [name for name in names if name in independent or name in constant_names]
    variables = [name for name in names if name not in inputs]
    if not variables:
        raise InputError("No dependent variable changes over time in the data. Give time series of at least one.")
    order = _find_indices(variables + inputs, names)
    variances = _compute_relative_variances(values, _average_replicates(cells, sd**2, shape)[0], counts)[:, order]
    keep = _mask_leading_zeros(values[:, order], experiment, len(variables), notes)
    values, variances = values[:, order][keep], variances[keep]
    _require_every_variable(values, experiment[keep], variables + inputs, experiments)
    logs = _take_logarithms(values, variances, variables + inputs, len(variables), notes)
    slope_table = None if slopes is None else _arrange_slopes(slopes, rows[keep], experiments, variables, len(names))
    labels_by_axis = tuple(variables), tuple(inputs), tuple(experiments)
    return LogSeries(*labels_by_axis, experiment[keep], time[keep], logs, variances, slope_table, tuple(notes))


def zero_vanishing_values(values: np.ndarray) -> np.ndarray:
    """Return one variable's `values` with rounding residues, such as 1e-20 beside 5, set to zero.

    Residues lie below 1e-8 of the largest magnitude, and below a factor of 1e4 in the sorted magnitudes. A decay that
    is sampled over many decades has no such jump, and is kept.
    """
    magnitudes = np.unique(np.abs(values[np.isfinite(values)]))
    limits = np.minimum(_VANISHING_RATIO * magnitudes[1:], _VANISHING_FRACTION * magnitudes.max(initial=0.0))
    return np.where(np.abs(values) <= magnitudes[:-1][magnitudes[:-1] < limits].max(initial=0.0), 0.0, values)


def _find_indices(items: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    index = {item: k for k, item in enumerate(labels)}
    return np.array([index[item] for item in items], np.int64)


def _average_replicates(
    cells: tuple[np.ndarray, np.ndarray], values: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the count of each cell's replicates, both of the given `shape`."""
    totals, counts = np.zeros(shape), np.zeros(shape)
    np.add.at(totals, cells, values)
    np.add.at(counts, cells, 1.0)
    return np.divide(totals, counts, out=np.full(shape, np.nan), where=counts > 0), counts


def _require_every_variable(
    values: np.ndarray, experiment: np.ndarray, names: list[str], experiments: list[str]
) -> None:
    for k, label in enumerate(experiments):
        absent = [name for name, column in zip(names, values[experiment == k].T, strict=True) if np.isnan(column).all()]
        if absent:
            raise InputError(
                f"Experiment '{label}' has no values of {format_list(absent)}. Regression needs every variable in "
                "every experiment: leave out that experiment or those variables."
            )


def _is_constant(column: np.ndarray, experiment: np.ndarray) -> bool:
    is_known = ~np.isnan(column)
    return not np.any((np.diff(column[is_known]) != 0) & (np.diff(experiment[is_known]) == 0))


def _compute_relative_variances(values: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the variances of the logarithms, with a median of 1 in each column, or 1 without SDs."""
    stated = (values > 0) & (variances > 0)
    relative = np.ones_like(values)
    for k in np.flatnonzero(stated.any(axis=0)):
        column = variances[stated[:, k], k] / values[stated[:, k], k] ** 2
        relative[stated[:, k], k] = column / np.median(column)
    return np.where(variances == 0, _EXACT_VARIANCE, relative / np.maximum(counts, 1))


def _mask_leading_zeros(values: np.ndarray, experiment: np.ndarray, count: int, notes: list[str]) -> np.ndarray:
    """Return the mask of rows to keep: an experiment starts after its leading zeros, which have no logarithm."""
    keep = np.ones(len(values), bool)
    for rows in np.split(np.arange(len(values)), np.flatnonzero(np.diff(experiment)) + 1):
        zero = values[rows[: len(rows) // 4 + 1], :count] <= 0
        # A variable that stays at zero for long does not hold the others back.
        keep[rows[: np.argmin(zero, axis=0).max()]] = False
    if not keep.all():
        omitted_count = int(np.sum(~keep))
        notes.append(
            f"Left out: {format_count(omitted_count, 'opening time point')} at which a variable is still zero."
        )
    return keep


def _take_logarithms(
    values: np.ndarray, variances: np.ndarray, names: list[str], count: int, notes: list[str]
) -> np.ndarray:
    """Return log(`values`). A zero counts as below the detection limit, and its entry in `variances` is raised."""
    values, zeros = values.copy(), []
    for k, name in enumerate(names):
        positive, zero = values[:, k] > 0, values[:, k] <= 0
        if positive.sum() <= np.sum(values[:, k] < 0):
            raise InputError(
                f"{name} is {'mostly negative' if values[zero, k].any() else 'never positive'}, and a power law needs "
                "positive values. Give amounts or concentrations, not their logarithms or changes, or leave it out."
            )
        if zero.any():
            values[zero, k], variances[zero, k] = values[positive, k].min() / 2, _ZERO_VARIANCE
            zeros.append(f"{name} ({zero.sum()})")
    if zeros:
        notes.append(
            f"Values of zero or less: {format_list(zeros)}. Half the variable's smallest positive value stands in for "
            "them, with almost no weight as a measurement."
        )
    if gaps := int(np.isnan(values[:, :count]).sum()):
        notes.append(
            f"Gaps: {format_count(gaps, 'value')}. Smooth curves bridge them, and they are not counted as data."
        )
    return np.log(values)


def _arrange_slopes(
    slope_table: Mapping[tuple[str, float, str], float],
    rows: np.ndarray,
    experiments: list[str],
    variables: list[str],
    width: int,
) -> np.ndarray:
    slopes = np.full((len(rows), width), np.nan)
    for k, name in enumerate(variables):
        slopes[:, k] = [slope_table.get((experiments[int(index)], time, name), np.nan) for index, time in rows]
    if absent := [name for k, name in enumerate(variables) if np.isnan(slopes[:, k]).all()]:
        raise InputError(
            f"The slopes have no values of {format_list(absent)} at the data's experiments and times. "
            "Give them in a table laid out like the data."
        )
    return slopes
