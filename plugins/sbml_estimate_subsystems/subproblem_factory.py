"""Build the subsystems' problems from a decomposition and its smoothed data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbml_estimate.plugin_api.decomposition import Curves, Decomposition, Key, SmoothedData, SubproblemSpec
from sbml_estimate.plugin_api.model import group_overlapping_sets, index_sets_by_element, make_number
from sbml_estimate.plugin_api.problem import Problem

MIN_NOISE_FRACTION = 0.005
"""A fraction of a series' range: the smallest residual that interpolated inputs allow, even with exact data."""


class SubproblemFactory:
    """Builds subproblems. A subsystem is identified by its index in the decomposition.

    Args:
        interpolates: Score subsystems as the paper does: against the smoothed series, with constant variance.
        kernel: The description of the user's smoothing kernel, if any.

    Attributes:
        indices: For each subsystem, the indices of its estimated parameters in the full problem.
        owners: For each parameter index, the subsystems that estimate it.
        groups: The subsystems, in groups that are linked by shared parameters other than noise levels.
        noise: For each row, the SD of the data about their smoothed series, or NaN if they have none.
    """

    def __init__(self, decomposition: Decomposition, interpolates: bool, kernel: Any = None) -> None:
        self.decomposition, self.problem = decomposition, decomposition.problem
        self.subsystems = decomposition.subsystems
        self.smoothed = SmoothedData(decomposition, kernel)
        self.groups = group_overlapping_sets([subsystem.parameters for subsystem in self.subsystems])
        self.noise = self.smoothed.noise.copy()
        values = self.problem.measurements.value
        for key in self.smoothed.processes:
            rows = decomposition.data_index.time_series[key].smoothable_rows
            self.noise[rows] = np.maximum(self.noise[rows], MIN_NOISE_FRACTION * np.ptp(values[rows]))
        self._interpolated = self.smoothed.compute_smoothed_values() if interpolates else None
        self.indices = [self._select_parameters(subsystem.spec) for subsystem in self.subsystems]
        self.owners = index_sets_by_element(indices.tolist() for indices in self.indices)

    def _select_parameters(self, spec: SubproblemSpec) -> np.ndarray:
        """Return the indices of the parameters to estimate: no noise parameters if only smoothed series are scored."""
        is_smoothed = self._interpolated is not None and np.isfinite(self.noise[spec.rows]).all()
        parameters = self.problem.parameters
        return np.array([i for i in spec.parameters if not (is_smoothed and parameters[i].role == "noise")], int)

    def build_subproblem(self, index: int, curves: Curves) -> Problem:
        """Return the problem of subsystem `index`, with `curves` as its inputs."""
        spec = self.subsystems[index].spec
        problem = self.decomposition.builder.build_problem(spec, curves)
        if self._interpolated is None:
            return problem
        problem = _replace_data_by_smoothed(problem, self._interpolated[spec.rows], self.noise[spec.rows])
        pairs = list(zip(problem.parameters, np.isin(spec.parameters, self.indices[index]), strict=True))
        fixed = {p.id: p.value for p, is_searched in pairs if not is_searched}
        searched = tuple(p for p, is_searched in pairs if is_searched)
        return replace(problem, parameters=searched, fixed={**problem.fixed, **fixed})

    def build_factor(self, index: int, problem: Problem) -> Problem:
        """Return `problem` as a factor of the combined posterior: only a parameter's first owner keeps its prior."""
        is_repeat = [
            parameter.prior is not None and self.owners[i][0] != index
            for parameter, i in zip(problem.parameters, self.indices[index], strict=True)
        ]
        if not any(is_repeat):
            return problem
        pairs = zip(problem.parameters, is_repeat, strict=True)
        return replace(problem, parameters=tuple(replace(p, prior=None) if drop else p for p, drop in pairs))

    def list_input_keys(self, indices: Sequence[int]) -> list[Key]:
        """Return the keys of the input series of the subsystems `indices`."""
        specs = [self.subsystems[i].spec for i in indices]
        return list({(i, observable): None for spec in specs for i in spec.experiments for observable in spec.inputs})

    def list_output_keys(self, index: int) -> list[Key]:
        """Return the keys of the input series that the solution of subsystem `index` can replace."""
        keys = ((series.experiment, series.observable) for series in self.subsystems[index].spec.time_series)
        return [key for key in keys if key in self.smoothed.knots]

    def build_knot_problem(self, problem: Problem, rows: np.ndarray, keys: Sequence[Key]) -> Problem:
        """Return `problem`, which has `rows` of the full problem, with rows at the knot times of `keys` instead."""
        first_rows = [self.decomposition.data_index.time_series[key].smoothable_rows[0] for key in keys]
        order, times = np.argsort(rows), [self.smoothed.get_knot_times(key) for key in keys]
        local_indices = order[np.searchsorted(rows, first_rows, sorter=order)]
        repeated = problem.measurements.take(np.repeat(local_indices, [len(knot_times) for knot_times in times]))
        return replace(problem, measurements=replace(repeated, time=np.concatenate(times)))

    def split_by_key(self, keys: Sequence[Key], predictions: np.ndarray) -> dict[Key, np.ndarray]:
        """Return the `predictions` of a `build_knot_problem` problem, split into the knot values of each of `keys`."""
        ends = np.cumsum([len(self.smoothed.knots[key]) for key in keys])
        return dict(zip(keys, np.split(predictions, ends[:-1]), strict=True))

    def get_noise(self, index: int) -> np.ndarray:
        """Return `noise` for the rows of subsystem `index`."""
        return self.noise[self.subsystems[index].spec.rows]


def _replace_data_by_smoothed(problem: Problem, values: np.ndarray, noise: np.ndarray) -> Problem:
    """Return `problem` with the smoothed `values` as data, and the RMS of `noise` as each observable's SD."""
    data, observables = problem.measurements, list(problem.observables)
    smoothed = data.value.copy()
    for index, observable in enumerate(observables):
        rows = data.observable == index
        if np.isfinite(noise[rows]).all():
            sd = make_number(np.sqrt(np.mean(noise[rows] ** 2)))
            observables[index] = replace(observable, noise=sd, transformation="lin", distribution="normal")
            smoothed[rows] = values[rows]
    is_relative = problem.relative_noise and not np.isfinite(noise).all()
    measurements = replace(data, value=smoothed)
    return replace(problem, observables=tuple(observables), measurements=measurements, relative_noise=is_relative)
