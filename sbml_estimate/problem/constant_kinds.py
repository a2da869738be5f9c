"""Classify a model's constants by their position in its rate laws."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Literal

import symengine

from sbml_estimate.model.model import TIME, Expr, OdeModel, list_symbols, sort_definitions
from sbml_estimate.model.operators import ZERO, to_float

Kind = Literal["coefficient", "exponent", "order", "logarithm", "volume", "initial value", "dose", "switch", "number"]
"""A Hill coefficient is an `exponent`, a power law's is an `order`, and `x` in `10^x` is a `logarithm`. A `switch` is
a switching time or a flag. A `number` is a stoichiometry or a constant of nature."""

KINETIC: tuple[Kind, ...] = ("coefficient", "exponent", "order", "logarithm")
"""The kinds that are estimated unless the user says otherwise."""

_PRECEDENCE: tuple[Kind, ...] = ("switch", "coefficient", "exponent", "order", "logarithm", "dose")
_AVOGADRO = 6.02214e23
_PHYSICAL_CONSTANTS = (96485.3, 96.4853, 8.31446, 8314.46, 8.31446e-3)  # Faraday's and the gas constant
_PHYSICAL_NAME = re.compile(r"[FR]|(.*_)?(faraday|gas|[FR]_?const).*", re.IGNORECASE)
_AVOGADRO_NAME = re.compile(r"N_?A(v|vo|vog)?|.*avogadro.*", re.IGNORECASE)
_VOLUME_NAME = re.compile(r"v.*|.*vol.*", re.IGNORECASE)
_DOSE = re.compile(r"(?!k)(.*_)?dose(_.*|\d*)", re.IGNORECASE)
_STEP_FUNCTIONS = (symengine.floor, symengine.ceiling, symengine.sign)
_NONSMOOTH_FUNCTIONS = (symengine.Abs, symengine.Min, symengine.Max)


def classify_constants(model: OdeModel) -> dict[str, Kind]:
    """Return the kind of each independent constant that the rates read, in the model's order."""
    uses = _ConstantVisitor(model).collect_uses()
    declared_kinds: dict[str, Kind] = {}
    for stoichiometry in model.reactions.values():
        declared_kinds |= dict.fromkeys(model.list_reads(stoichiometry.values()), "number")
    values = {id_: to_float(model.initial[id_]) for id_ in model.constants if model.initial[id_].is_Number}
    avogadro_ids = {id_ for id_, value in values.items() if _is_avogadro_constant(id_, value)}
    volume_ids = [*model.compartments, *_find_conversion_volumes(model, avogadro_ids)]
    declared_kinds |= dict.fromkeys(model.list_reads(map(symengine.Symbol, volume_ids)), "volume")
    for id_, formula in model.initial.items():
        if id_ in model.species or id_ in model.rates or id_ in model.compartments:
            kind: Kind = "volume" if id_ in model.compartments else "initial value"
            declared_kinds |= dict.fromkeys([id_, formula.name] if formula.is_Symbol else [id_], kind)
        elif _DOSE.fullmatch(id_):
            declared_kinds[id_] = "dose"
        elif id_ in avogadro_ids or (id_ in values and _is_physical_constant(id_, values[id_])):
            declared_kinds.setdefault(id_, "number")
    return {
        id_: declared_kinds.get(id_) or next(kind for kind in _PRECEDENCE if kind in uses[id_])
        for id_ in model.constants
        if uses.get(id_) and not model.initial[id_].free_symbols
    }


def _is_avogadro_constant(id_: str, value: float) -> bool:
    """Return whether `value` is Avogadro's constant as people round it or, if `id_` names it, in any decimal unit."""
    if _AVOGADRO_NAME.fullmatch(id_) and 1e5 < value < math.inf:
        value *= 10.0 ** round(math.log10(_AVOGADRO / value))
    return math.isclose(value, _AVOGADRO, rel_tol=5e-3)


def _is_physical_constant(id_: str, value: float) -> bool:
    """Return whether `value` is Faraday's or the gas constant, which may be rounded if `id_` names one."""
    tolerance = 5e-3 if _PHYSICAL_NAME.fullmatch(id_) else 1e-4
    return any(math.isclose(value, constant, rel_tol=tolerance) for constant in _PHYSICAL_CONSTANTS)


def _find_conversion_volumes(model: OdeModel, avogadro_ids: set[str]) -> list[str]:
    """Return each `V` in a conversion `k / (NA * V)` from molar units, as models without compartments write it."""
    if not avogadro_ids:
        return []
    volume_ids: list[str] = []
    for formula in (*model.initial.values(), *model.rules.values()):
        if not _references_any(formula, avogadro_ids):
            continue
        for product in formula.atoms(symengine.Mul):
            divisors = [power.args[0] for power in product.args if power.is_Pow and power.args[1] == -1]
            divisor_ids = [divisor.name for divisor in divisors if divisor.is_Symbol]
            if not avogadro_ids.isdisjoint(divisor_ids):
                volume_ids += filter(_VOLUME_NAME.fullmatch, divisor_ids)
    return volume_ids


class _ConstantVisitor:
    """Traverses the rates, rules and computed constants, and records the kinds of use of each constant."""

    def __init__(self, model: OdeModel) -> None:
        self._model = model
        computed = {id_: model.initial[id_] for id_ in model.constants if model.initial[id_].free_symbols}
        self._definitions = {**computed, **model.rules}
        self._stateful = {*model.rates, *model.inputs, *model.species}
        self._time_dependent = {TIME.name}
        for id_ in sort_definitions(model.rules, model.rules):
            for ids in (self._stateful, self._time_dependent):
                if _references_any(model.rules[id_], ids):
                    ids.add(id_)

    def collect_uses(self) -> dict[str, set[Kind]]:
        uses: dict[str, set[Kind]] = defaultdict(set)
        # The flag says that only sums and products lie between the term and the rate, as in a power law.
        stack: list[tuple[Expr, Kind, bool]] = [(rate, "coefficient", True) for rate in self._model.rates.values()]
        stack += [
            (event.trigger, "switch", False) for event in self._model.events if self._depends_on_time(event.trigger)
        ]
        visited = set()
        while stack:
            item = stack.pop()
            if item in visited:
                continue
            visited.add(item)
            if item[0].is_Symbol:
                uses[item[0].name].add(item[1])
            if not item[0].is_Number:
                stack += self._list_children(*item)
        return uses

    def _list_children(self, term: Expr, kind: Kind, in_power_law: bool) -> list[tuple[Expr, Kind, bool]]:
        if term.is_Symbol:
            return self._visit_definition(term.name, kind, in_power_law)
        if kind in ("switch", "dose") and not isinstance(term, symengine.Piecewise):
            return [(child, kind, False) for child in term.args]
        if isinstance(term, symengine.Piecewise):
            return self._visit_piecewise(term, kind, in_power_law)
        if (
            isinstance(term, _STEP_FUNCTIONS + _NONSMOOTH_FUNCTIONS)
            and self._depends_on_time(term)
            and not _references_any(term, self._stateful)
        ):
            return [(child, "switch", False) for child in term.args]
        if term.is_Pow and term.args[1].free_symbols:
            return self._visit_power(term.args[0], term.args[1], kind, in_power_law)
        return [(child, kind, in_power_law and (term.is_Add or term.is_Mul)) for child in term.args]

    def _visit_definition(self, id_: str, kind: Kind, in_power_law: bool) -> list[tuple[Expr, Kind, bool]]:
        model, formula = self._model, self._definitions.get(id_)
        if formula is None or id_ in model.compartments or (id_ in model.species and id_ not in model.rules):
            return []
        is_input = id_ not in model.reactions and id_ in self._time_dependent and id_ not in self._stateful
        if (
            is_input
            and kind != "switch"
            and (id_ in model.species or formula.atoms(symengine.Piecewise, *_STEP_FUNCTIONS))
        ):
            kind = "dose"
        return [(formula, kind, in_power_law)]

    def _visit_piecewise(self, piecewise: Expr, kind: Kind, in_power_law: bool) -> list[tuple[Expr, Kind, bool]]:
        values, conditions = piecewise.args[::2], piecewise.args[1::2]
        time_conditions = [condition for condition in conditions if self._depends_on_time(condition)]
        thresholds = [c for c in conditions if c not in time_conditions and _references_any(c, self._stateful)]
        is_input = time_conditions and kind != "switch" and not _references_any(piecewise, self._stateful)
        return [
            *((value, "dose" if is_input else kind, in_power_law) for value in values),
            *((condition, "switch", False) for condition in time_conditions),
            *((condition, kind, False) for condition in thresholds),
        ]

    def _visit_power(self, base: Expr, exponent: Expr, kind: Kind, in_power_law: bool) -> list[tuple[Expr, Kind, bool]]:
        if self._depends_on_time(exponent) or _references_any(exponent, self._stateful):
            use = kind
        elif base.free_symbols:
            # A power of something that starts at zero cannot turn negative, as an order may.
            is_order = (
                in_power_law
                and base.is_Symbol
                and exponent.is_Symbol
                and self._model.initial.get(base.name, base) != ZERO
            )
            use = "order" if is_order else "exponent"
        else:
            use = "logarithm" if exponent.is_Symbol else kind
        # In 1/n or n - 1 the constant is still an exponent, but a ratio of several may hold any kind.
        use = use if len(list_symbols(exponent)) == 1 else kind
        return [(base, kind, False), (exponent, use, False)]

    def _depends_on_time(self, formula: Expr) -> bool:
        return _references_any(formula, self._time_dependent)


def _references_any(formula: Expr, ids: set[str]) -> bool:
    return any(symbol.name in ids for symbol in formula.free_symbols)
