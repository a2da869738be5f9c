"""The periods of a table's experiments, with an optional pre-equilibration."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf

from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.model import names
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.initial_values import build_initial_changes, find_initialized_species
from sbml_estimate.model.model import Expr, OdeModel, substitute_symbols
from sbml_estimate.model.operators import make_number

_VALUE = Symbol("value()")
Changes = dict[str, Expr]


def build_experiments(
    model: OdeModel, data: TableData, preequilibrate: bool | Mapping[str, float]
) -> tuple[Experiment, ...]:
    """Return an `Experiment` for each experiment in `data`.

    Args:
        preequilibrate: True reaches a steady state on the model's own values, and applies all that the table sets at
            time 0. A mapping, like the `_pre` columns, gives the values that differ before time 0; the other
            constants that the table sets then hold throughout, as a knock-out does.
    """
    templates = {
        spec.quantity: names.resolve_assignment(model, spec.quantity, _VALUE, f"{table.name}, column {spec.header!r}")
        for table, specs in zip(data.tables, data.specs, strict=True)
        for spec in specs
        if spec.role in ("initial", "constant", "before")
    }
    overrides = preequilibrate if isinstance(preequilibrate, Mapping) else {}
    shared = dict(
        names.resolve_assignment(model, name, make_number(value), "preequilibrate") for name, value in overrides.items()
    )
    experiments = []
    for name, settings in data.experiments.items():
        before: Changes = {}
        during: Changes = {}
        for (role, quantity), value in settings.items():
            id_, formula = templates[quantity]
            changes = before if role == "before" else during
            if id_ in changes:
                raise InputError(f"{data.tables[0].name}: two columns set {id_} in experiment {name!r}. Remove one.")
            changes[id_] = formula.xreplace({_VALUE: make_number(value)})
        if preequilibrate is True or shared or before:
            periods = _build_periods(model, shared | before, during, persist=preequilibrate is not True)
        else:
            periods = (Period(model.initial_time, during),)
        experiments.append(Experiment(name, periods))
    return tuple(experiments)


def _build_periods(model: OdeModel, before: Changes, during: Changes, persist: bool) -> tuple[Period, ...]:
    persistent = {id_: value for id_, value in during.items() if persist and id_ not in model.rates}
    # A state overridden in pre-equilibration, such as a ligand, is reset to its initial value at time 0.
    applied = {*before, *(id_ for id_ in during if id_ not in persistent)}
    states = [*(id_ for id_ in before if id_ in model.rates), *find_initialized_species(model, applied)]
    # Changes apply simultaneously, so the numeric ones are substituted into the others.
    numbers = {Symbol(id_): value for id_, value in during.items() if value.is_Number}
    main_changes = {id_: substitute_symbols(value, numbers) for id_, value in during.items()}
    main_changes = build_initial_changes(model, states, main_changes) | main_changes
    equilibration = Period(-inf, persistent | before, steady_state="frozen_time")
    return equilibration, Period(model.initial_time, main_changes, resets_constants=True)
