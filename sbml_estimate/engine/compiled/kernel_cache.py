"""Kernels that several objectives share.

A fit builds several objectives of one large model, whose kernels are kept while it lives. The subsystems of a network
are many small models with inputs, most of which differ only in their ids.
"""

from __future__ import annotations

import copy
import itertools
from functools import lru_cache
from weakref import WeakKeyDictionary

from symengine import Symbol

from sbml_estimate.engine.compiled.kernels import Kernels
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.operators import ZERO

_MIN_CACHED_STATES = 50

_last_kernels = WeakKeyDictionary[OdeModel, tuple[set[str], Kernels]]()


def compile_kernels(model: OdeModel, active: set[str]) -> Kernels:
    """Return `Kernels(model, active)`, which may be those of the last call for `model`."""
    if model.inputs and not model.events and len(model.states) < _MIN_CACHED_STATES:
        return _compile_by_structure(model, active)
    entry = _last_kernels.get(model)
    if entry is None or entry[0] != active:
        entry = active, Kernels(model, active)
        if active and len(model.states) >= _MIN_CACHED_STATES:
            _last_kernels[model] = entry
    return entry[1]


def _compile_by_structure(model: OdeModel, active: set[str]) -> Kernels:
    """Return the kernels of `model` with its ids replaced by their indices, which also accept the original ids."""
    ids = [*model.states, *model.rules, *model.inputs, *model.constants]
    symbols = {Symbol(id_): Symbol(_format_indexed_id(index)) for index, id_ in enumerate(ids)}
    shared = _compile_indexed_model(
        tuple(rate.xreplace(symbols) for rate in model.rates.values()),
        tuple(rule.xreplace(symbols) for rule in model.rules.values()),
        len(model.inputs),
        tuple(id_ in active for id_ in model.constants),
    )
    kernels, original_ids = copy.copy(shared), {_format_indexed_id(index): id_ for index, id_ in enumerate(ids)}
    kernels.constants = [original_ids[id_] for id_ in shared.constants]
    indices = shared.variable_indices
    kernels.variable_indices = indices | {original_ids.get(id_, id_): index for id_, index in indices.items()}
    return kernels


def _format_indexed_id(index: int) -> str:
    return f"symbol({index})"


@lru_cache(maxsize=64)
def _compile_indexed_model(
    rates: tuple[Expr, ...], rules: tuple[Expr, ...], input_count: int, is_active: tuple[bool, ...]
) -> Kernels:
    """The ids are numbered in the order of the arguments. `is_active` has an entry for each constant."""
    ids = map(_format_indexed_id, itertools.count())
    rates_by_id, rules_by_id = ({next(ids): formula for formula in formulas} for formulas in (rates, rules))
    inputs, constants = tuple(itertools.islice(ids, input_count)), list(itertools.islice(ids, len(is_active)))
    model = OdeModel("", dict.fromkeys([*rates_by_id, *constants], ZERO), rates_by_id, rules_by_id, inputs=inputs)
    return Kernels(model, set(itertools.compress(constants, is_active)))
