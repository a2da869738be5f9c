"""Initial values in observables, which PEtab can express only through initial assignments."""

from __future__ import annotations

from dataclasses import replace

from symengine import Symbol

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.initial_values import get_initial_value_target
from sbml_estimate.model.model import list_symbols
from sbml_estimate.problem.problem import Problem


def add_initial_value_constants(problem: Problem) -> Problem:
    """Return `problem` with a model constant for each initial value that an observable or noise formula reads."""
    ids = [id_ for o in problem.observables for formula in (o.formula, o.noise) for id_ in list_symbols(formula)]
    constants = {id_: Symbol(target) for id_ in ids if (target := get_initial_value_target(id_)) is not None}
    if not constants:
        return problem
    if any(len(experiment.periods) > 1 for experiment in problem.experiments):
        raise UnsupportedError(
            f"An observable reads {next(iter(constants.values()))}_0 after a pre-equilibration, which cannot be "
            "exported to PEtab. Use a scale factor instead."
        )
    return replace(problem, model=replace(problem.model, initial={**problem.model.initial, **constants}))
