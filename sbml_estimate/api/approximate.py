"""The S-system of a mechanistic model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from sbml_estimate.api.model import Model, load_model, require_values, resolve_values, validate_times
from sbml_estimate.api.s_system import SSystem
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.formats.results.input_paths import describe_inputs
from sbml_estimate.formats.results.provenance import build_provenance
from sbml_estimate_alternating_regression.approximation import Form, Method, approximate_model
from sbml_estimate_alternating_regression.operating_point import OperatingPoint, ReferenceTrajectory
from sbml_estimate_alternating_regression.record import record_approximation

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def approximate(
    model: Any,
    *,
    at: Mapping[str, float] | float | str | None = None,
    form: Form = "s-system",
    method: Method = "operating-point",
    times: ArrayLike | None = None,
) -> SSystem:
    """Return a power-law approximation of a model's rate laws, with its deviation from the model.

    Args:
        model: Any source that `load_model` accepts.
        at: The operating point: "steady-state", "initial", a time, or values by name that replace the initial ones.
            By default a positive steady state, or else the initial state, or else the first suitable later state.
        form: "s-system" has one production and one degradation term per variable. "gma" (generalised mass action)
            has one term per reaction and direction, and so keeps the stoichiometry.
        method: "operating-point" is tangent to the fluxes there. "trajectory" then fits the reference trajectory.
        times: The times of that trajectory. By default it runs to a steady state, or for a few oscillation periods.
    """
    for name, value, kind in (("form", form, Form), ("method", method, Method)):
        if value not in get_args(kind):
            raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(get_args(kind))}.")
    model = load_model(model)
    require_values(model.core, {})
    grid = None if times is None else np.unique(validate_times(times))
    if grid is not None and (len(grid) < 2 or grid[-1] == math.inf):
        raise InputError(f"times: {times!r:.80} is not a time course. Give two or more finite times.")
    reference = ReferenceTrajectory(model.core, grid)
    result = approximate_model(reference, _generate_points(model, reference, at), form, method)
    inputs = [dict(record) for record in describe_inputs([model.source] if model.source else [])]
    record = record_approximation(result, model.core.id, form)
    return SSystem(record, build_provenance(inputs, "alternating-regression", RunSettings(workers=1)))


def _generate_points(
    model: Model, reference: ReferenceTrajectory, at: Mapping[str, float] | float | str | None
) -> Iterable[OperatingPoint]:
    """Yield the operating points that `at` selects, lazily, so that the model is validated first."""
    if at is None:
        yield from reference.generate_points()
    elif isinstance(at, Mapping):
        changes = resolve_values(model.core, at)
        if constants := [id_ for id_ in changes if id_ not in reference.variables]:
            raise InputError(f"at: '{constants[0]}' has no differential equation. Give values of variables only.")
        yield replace(reference.start, values={**reference.start.values, **changes}, label="the given state")
    elif not isinstance(at, str | Real):
        raise InputError(f"at: {at!r:.80} is no operating point. Give one time, or a dict of values by name.")
    elif at == "initial":
        yield reference.start
    elif at in ("steady-state", math.inf):
        if (steady := reference.find_steady_state()) is None:
            raise InputError(f"No positive steady state of {model.core.id} was found. Give a time or values in `at`.")
        yield steady
    elif isinstance(at, Real) and float(at) >= 0:
        yield from reference.simulate_points(np.array([float(at)]))
    else:
        raise InputError(f"at: {at!r:.80} is no operating point. Give 'steady-state', 'initial', a time or values.")
