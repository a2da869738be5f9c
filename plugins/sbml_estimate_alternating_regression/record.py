"""The stored result of `identify` and `approximate`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sbml_estimate.plugin_api.utilities import format_count, format_list, stored_as
from sbml_estimate_alternating_regression.approximation import Approximation, Form
from sbml_estimate_alternating_regression.identification import (
    EquationFit,
    Identification,
    IdentificationSpec,
    build_notes,
)
from sbml_estimate_alternating_regression.power_laws import PowerLaws

_GOOD_ERROR, _BAD_ERROR = 0.05, 0.5
_DECISIVE_SUPPORT = 0.9


@dataclass(frozen=True, eq=False)
class ExperimentCurves:
    """One experiment's times, with its data and its simulation, both shaped (n_times, n_variables)."""

    name: str = field(metadata=stored_as("name"))
    times: np.ndarray = field(metadata=stored_as("times"))
    data: np.ndarray = field(metadata=stored_as("data"))
    simulated: np.ndarray = field(metadata=stored_as("simulated"))


@dataclass(frozen=True, eq=False)
class SSystemRecord:
    """The power laws, with the texts and arrays of their report.

    Attributes:
        id: The id of the exported model.
        tone: The reliability of the result: good, mixed or bad.
        columns: The columns of the equations table, after the variable and its equation.
        effects: The net kinetic order of each regulator (column) on each target (row): g - h in an S-system.
        support: The probability of each of those edges.
        spec, fits: The input and the equations of an identification. `spec` is None for an approximation.
    """

    laws: PowerLaws = field(metadata=stored_as("laws"))
    id: str = field(metadata=stored_as("id"))
    title: str = field(metadata=stored_as("title"))
    headline: str = field(metadata=stored_as("headline"))
    tone: str = field(metadata=stored_as("tone"))
    notes: list[str] = field(metadata=stored_as("notes"))
    columns: dict[str, Any] = field(metadata=stored_as("columns"))
    runs: list[ExperimentCurves] = field(metadata=stored_as("runs"))
    effects: np.ndarray = field(metadata=stored_as("effects"))
    support: np.ndarray = field(metadata=stored_as("support"))
    is_s_system: bool = field(default=True, metadata=stored_as("is_s_system"))
    spec: IdentificationSpec | None = field(default=None, metadata=stored_as("spec"))
    fits: tuple[EquationFit, ...] = field(default=(), metadata=stored_as("fits"))
    operating_point: tuple[float, ...] = field(default=(), metadata=stored_as("operating_point"))


def record_identification(
    spec: IdentificationSpec, result: Identification, notes: list[str], ending: str
) -> SSystemRecord:
    """Return the record of `result`, with `notes` first. `ending` is the driver's termination reason."""
    series, (laws, fits, fitted) = spec.series, result
    failed_count = sum(fit.outcome != "converged" for fit in fits)
    ambiguous_count = sum(bool(fit.alternatives) or _has_uncertain_edge(fit, index) for index, fit in enumerate(fits))
    verdict = f"is unsettled for {ambiguous_count} of them" if ambiguous_count else "is settled"
    if ending != "finished":
        cause = "The time limit cut the search short" if ending == "time limit" else "The search was interrupted"
        verdict, notes = "search is incomplete", [*notes, f"{cause}, so better structures may exist."]
    headline = f"{format_count(len(fits), 'equation')} from {format_count(len(series.experiments), 'experiment')}: "
    headline += (
        f"{failed_count} did not reach a good fit." if failed_count else f"all fit, and the structure {verdict}."
    )
    values = np.exp(series.logs[:, : len(fits)])
    if fitted is None:
        fitted = np.full_like(values, np.nan)
        note = "The equations could not be simulated together over every experiment, so each keeps its separate fit."
        notes = notes + [note] * spec.options.refines
    if names := series.list_varying_inputs():
        note = f"The exported model holds {format_list(names)} constant. To fit it, supply the data as `inputs`."
        notes = [*notes, note]
    fields = {"outcome": "outcome", "probability": "probability", "relative_error": "misfit"}
    experiments = zip(series.experiments, series.row_slices, strict=True)
    return SSystemRecord(
        laws,
        id="identified",
        title="S-system identified from data",
        headline=headline,
        tone="bad" if failed_count else "mixed" if ambiguous_count or ending != "finished" else "good",
        notes=notes + build_notes(spec, fits),
        columns={column: [getattr(fit, name) for fit in fits] for column, name in fields.items()},
        runs=[ExperimentCurves(name, series.time[rows], values[rows], fitted[rows]) for name, rows in experiments],
        effects=laws.orders[::2] - laws.orders[1::2],
        support=np.array([fit.edge_support for fit in fits]),
        spec=spec,
        fits=tuple(fits),
    )


def _has_uncertain_edge(fit: EquationFit, index: int) -> bool:
    """Return whether the equation of variable `index` has a regulator with support below `_DECISIVE_SUPPORT`."""
    columns = {k % (len(fit.theta) // 2) for k in fit.pattern} - {0, index + 1}
    return any(fit.edge_support[column - 1] < _DECISIVE_SUPPORT for column in columns)


def record_approximation(result: Approximation, model_id: str, form: Form) -> SSystemRecord:
    """Return the record of `result`, the approximation of the model `model_id` in the given `form`."""
    laws = result.laws
    state = np.array([result.point.values[name] for name in laws.variables])
    turnover = np.abs(laws.stoichiometry) @ (laws.rate_constants * np.exp(laws.orders @ np.log(state))) / 2
    effects = laws.compute_jacobian(state) * state / np.where(turnover > 0, turnover, 1.0)[:, None]
    kind = "S-system" if form == "s-system" else "Generalised mass action system"
    errors = {"on the model's own run": result.error.max(), "near the operating point": result.nearby_error.max()}
    errors = {label: error for label, error in errors.items() if not np.isnan(error)}
    phrases = [f"{'over 1,000' if error > 10 else f'{100 * error:.3g}'}% {label}" for label, error in errors.items()]
    max_error = max(errors.values(), default=np.inf)
    return SSystemRecord(
        laws,
        id=f"{model_id}_power_laws",
        title=f"{kind} of {model_id}",
        headline=f"{kind} of {format_count(len(state), 'variable')}. Largest error: {', '.join(phrases) or 'unknown'}.",
        tone="good" if max_error < _GOOD_ERROR else "mixed" if max_error < _BAD_ERROR else "bad",
        notes=result.notes,
        columns={"error": result.error, "nearby_error": result.nearby_error},
        runs=[ExperimentCurves(model_id, result.times, result.original, result.simulated)],
        effects=laws.orders[::2] - laws.orders[1::2] if form == "s-system" else effects,
        support=laws.dependency_mask.astype(float),
        is_s_system=form == "s-system",
        operating_point=tuple(state.tolist()),
    )
