"""Workarounds for libRoadRunner before 2.12, whose wheels are the last for macOS 14."""

from __future__ import annotations

import os
from dataclasses import replace

import symengine

from sbml_estimate.model.model import Expr, OdeModel


def is_old_version() -> bool:
    import roadrunner

    return tuple(map(int, roadrunner.__version__.split(".")[:2])) < (2, 12)


def silence_sundials() -> None:
    """SUNDIALS prints past libRoadRunner's logger, to the files that these variables name when a model loads."""
    for level in ("WARNING", "ERROR"):
        os.environ.setdefault(f"SUNLOGGER_{level}_FILENAME", os.devnull)


def add_comparison_roots(model: OdeModel) -> OdeModel:
    """Return `model` with a `piecewise`, and so a root, for each comparison in a compound trigger.

    A trigger is otherwise tested as a whole, so one step can pass both ends of `time > a && time < b`.
    """
    triggers = [event.trigger for event in model.events]
    formulas = [*triggers, *(model.rules[id_] for id_ in model.list_rules(triggers))]
    operands: set[Expr] = {
        operand
        for formula in formulas
        for compound in formula.atoms(symengine.And, symengine.Or, symengine.Xor)
        for operand in compound.args
    }
    roots = {
        f"comparison({index})": symengine.Piecewise((1, operand), (0, True))
        for index, operand in enumerate(sorted(operands, key=str))
    }
    return replace(model, rules={**model.rules, **roots})
