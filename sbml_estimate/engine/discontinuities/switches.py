"""The discontinuities in a model's rates and triggers, as modes that are constant while an integrator runs.

With the modes inside it fixed, each condition is smooth. `abs(time - 50) < 0.05`, say, becomes linear in time on either
side of 50, so it has changed by the end of any step that passes it, however long that step is.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import symengine

from sbml_estimate.model.model import TIME, Expr, OdeModel

_TIME, _EVENTS, _STATES, _NONLINEAR = 1, 2, 4, 8
_DISCONTINUITIES = frozenset(
    ("StrictLessThan", "LessThan", "Equality", "Unequality", "floor", "ceiling", "sign", "Abs", "Min", "Max")
)


@dataclass(frozen=True)
class Switch:
    """A number that changes in steps.

    Attributes:
        value: The mode's new value, given the other modes.
        level: A smooth formula that passes a fixed threshold where the mode changes.
        timed: It depends on time and constants alone, so its changes are known in advance.
        is_nonlinear: `level` is not linear in time, so it may pass its threshold and come back.
    """

    id: str
    value: Expr
    level: Expr
    timed: bool
    is_nonlinear: bool


@dataclass(frozen=True)
class FixedModeModel:
    """A model's formulas over modes. `rules` has the model's own rules and their versions over modes."""

    rates: Mapping[str, Expr]
    triggers: tuple[Expr, ...]
    rules: Mapping[str, Expr]
    switches: tuple[Switch, ...]


def extract_modes(model: OdeModel, timed_only: bool) -> FixedModeModel:
    """Replace each condition, `floor` and `ceiling` that varies by a mode. Timed switches are listed first."""
    triggers = [event.trigger for event in model.events]
    if not any(map(_has_discontinuity, (*triggers, *model.rates.values(), *model.rules.values()))):
        return FixedModeModel(dict(model.rates), tuple(triggers), dict(model.rules), ())
    extractor = _ModeExtractor(model, timed_only)
    for id_ in model.list_rules([*model.rates.values(), *triggers]):
        extractor.add_rule(id_)
    rates = {state: extractor.visit(rate)[0] for state, rate in model.rates.items()}
    triggers = [extractor.visit(trigger)[0] for trigger in triggers]
    switches = sorted(extractor.switches.values(), key=lambda switch: not switch.timed)
    return FixedModeModel(rates, tuple(triggers), extractor.rules, tuple(switches))


@functools.lru_cache(maxsize=2**15)
def _has_discontinuity(formula: Expr) -> bool:
    """The cache serves the engines and the subsystems of one model, which share its formulas."""
    pending = [formula]
    while pending:
        if type(part := pending.pop()).__name__ in _DISCONTINUITIES:
            return True
        pending += part.args
    return False


class _ModeExtractor:
    def __init__(self, model: OdeModel, timed_only: bool) -> None:
        self.rules = dict(model.rules)
        self.switches: dict[Expr, Switch] = {}
        self._timed_only = timed_only
        varying = {state: _EVENTS if rate == 0 else _STATES for state, rate in model.rates.items()}
        varying |= dict.fromkeys(model.inputs, _STATES) | {TIME.name: _TIME}
        self._visited = {symengine.Symbol(id_): (symengine.Symbol(id_), kind) for id_, kind in varying.items()}

    def add_rule(self, id_: str) -> None:
        formula, kind = self.visit(self.rules[id_])
        name = id_ if formula == self.rules[id_] else f"locked({id_})"
        self.rules[name] = formula
        self._visited[symengine.Symbol(id_)] = symengine.Symbol(name), kind

    def visit(self, formula: Expr) -> tuple[Expr, int]:
        """Return the formula over modes, and the flags for what it varies with."""
        if formula not in self._visited:
            self._visited[formula] = self._rewrite_formula(formula)
        return self._visited[formula]

    def _rewrite_formula(self, formula: Expr) -> tuple[Expr, int]:
        visited = [self.visit(argument) for argument in formula.args]
        kind = functools.reduce(int.__or__, (flags for _, flags in visited), 0)
        if not kind:
            return formula, 0
        arguments, name = [argument for argument, _ in visited], type(formula).__name__
        is_extractable = name in _DISCONTINUITIES and not (self._timed_only and kind & (_EVENTS | _STATES))
        is_kink = name in ("Abs", "Min", "Max")
        if is_extractable and (not is_kink or (kind & _TIME and not kind & _STATES)):
            switched = self._replace_discontinuity(name, arguments, kind)
            if switched is not None:
                return switched, kind
        factors = sum(bool(flags & _TIME) for _, flags in visited)
        if factors and not (name in ("Add", "Piecewise", "And", "Or", "Xor", "Not") or (name, factors) == ("Mul", 1)):
            kind |= _NONLINEAR
        if arguments == list(formula.args):
            return formula, kind
        if name == "Piecewise":
            return symengine.Piecewise(*zip(arguments[::2], arguments[1::2], strict=True)), kind
        return formula.func(*arguments), kind

    def _replace_discontinuity(self, name: str, arguments: list[Expr], kind: int) -> Expr | None:
        def compare_less(a: Expr, b: Expr, relation: Expr = symengine.Lt) -> Expr:
            condition = relation(a, b)
            if not condition.free_symbols:
                return condition
            return symengine.Lt(0, self._add_mode(symengine.Piecewise((1, condition), (0, True)), a - b, kind))

        def select_branch(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
            return symengine.Piecewise((if_true, condition), (if_false, True))

        a, b = arguments[0], arguments[-1]
        match name:
            case "StrictLessThan":
                return compare_less(a, b)
            case "LessThan":
                return compare_less(a, b, symengine.Le)
            case "Equality" | "Unequality":
                equal = symengine.And(compare_less(a, b, symengine.Le), compare_less(b, a, symengine.Le))
                return equal if name == "Equality" else symengine.Not(equal)
            case "floor" | "ceiling":
                return self._add_mode(getattr(symengine, name)(a), a, kind)
            case "sign":
                return select_branch(compare_less(a, 0), -1, select_branch(compare_less(0, a), 1, 0))
            case "Abs":
                return select_branch(compare_less(a, 0), -a, a)
            case "Min":
                return functools.reduce(lambda a, b: select_branch(compare_less(a, b), a, b), arguments)
            case "Max":
                return functools.reduce(lambda a, b: select_branch(compare_less(a, b), b, a), arguments)
        return None

    def _add_mode(self, value: Expr, level: Expr, kind: int) -> Expr:
        timed = not kind & (_EVENTS | _STATES)
        switch = Switch(f"mode({len(self.switches)})", value, level, timed, bool(kind & _NONLINEAR))
        return symengine.Symbol(self.switches.setdefault(value, switch).id)
