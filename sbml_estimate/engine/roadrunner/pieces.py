"""Formulas with many pieces in time, as short formulas whose coefficients are set at each switch.

libRoadRunner's time to load a `piecewise` grows with the cube of its length, and it tests every condition at every
step. A static formula is one that reads only constants and timed modes, so that it is constant between two switches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import symengine
from symengine.lib.symengine_wrapper import Boolean

from sbml_estimate.engine.discontinuities.switches import FixedModeModel
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.operators import ZERO

MIN_HOISTED_MODES = 20
_MAX_TEMPLATES = 8
_PLACEHOLDER = symengine.Symbol("coefficient()")


def hoist_static_formulas(model: FixedModeModel, constants: Iterable[str]) -> tuple[FixedModeModel, dict[str, Expr]]:
    """Return `model` with new ids in place of its modes, and the static formula of each of those ids."""
    hoister = _Hoister(constants, [switch.id for switch in model.switches])
    rules = dict(model.rules)
    for id_ in OdeModel("", {}, {}, model.rules).list_rules(model.rates.values()):
        if not hoister.add_rule(id_, model.rules[id_]):
            rules[id_] = hoister.rewrite(model.rules[id_])
    rates = {id_: hoister.rewrite(rate) for id_, rate in model.rates.items()}
    formulas = {symbol.name: formula for formula, symbol in hoister.symbols.items()}
    return replace(model, rates=rates, rules=rules), formulas


def _list_pieces(formula: Expr) -> list[tuple[Expr, Expr]]:
    return list(zip(formula.args[::2], formula.args[1::2], strict=True))


def _rebuild_formula(formula: Expr, arguments: list[Expr]) -> Expr:
    if isinstance(formula, symengine.Piecewise):
        return symengine.Piecewise(*zip(arguments[::2], arguments[1::2], strict=True))
    return formula.func(*arguments)


class _Hoister:
    """Rewrites formulas, and collects their static parts.

    Attributes:
        symbols: The symbol that replaces each hoisted formula.
    """

    def __init__(self, constants: Iterable[str], modes: Iterable[str]) -> None:
        self.symbols: dict[Expr, Expr] = {}
        self._switched = set(map(symengine.Symbol, modes))
        self._static = self._switched | set(map(symengine.Symbol, constants))

    def add_rule(self, id_: str, formula: Expr) -> bool:
        """Record whether a rule is static, and return that. The rules that it reads must have been added."""
        if is_static := self._is_static(formula):
            self._static.add(symengine.Symbol(id_))
            if not self._switched.isdisjoint(formula.free_symbols):
                self._switched.add(symengine.Symbol(id_))
        return is_static

    def rewrite(self, formula: Expr) -> Expr:
        """Return an equal formula that reads no mode."""
        if self._switched.isdisjoint(formula.free_symbols):
            return formula
        if self._is_static(formula):
            return _convert_as_number(formula, self._get_symbol)
        if self._is_selection(formula) and (merged := self._merge_branches(formula)) is not None:
            return merged
        return _rebuild_formula(formula, [self.rewrite(argument) for argument in self._group_arguments(formula)])

    def _get_symbol(self, formula: Expr) -> Expr:
        return self.symbols.setdefault(formula, symengine.Symbol(f"hoisted({len(self.symbols)})"))

    def _is_static(self, formula: Expr) -> bool:
        return self._static.issuperset(formula.free_symbols)

    def _is_selection(self, formula: Expr) -> bool:
        return isinstance(formula, symengine.Piecewise) and all(map(self._is_static, formula.args[1::2]))

    def _group_arguments(self, formula: Expr) -> list[Expr]:
        """Return the arguments of `formula`, with the static terms of a sum or a product as one, in the first place."""
        if not (formula.is_Add or formula.is_Mul):
            return list(formula.args)
        static = formula.func(*filter(self._is_static, formula.args))
        return [static, *(argument for argument in formula.args if not self._is_static(argument))]

    def _map_branches(self, formula: Expr, function: Callable[[Expr], Expr]) -> Expr:
        """Return the nested selections of `formula`, with `function` applied to each innermost branch."""
        if not self._is_selection(formula):
            return function(formula)
        return symengine.Piecewise(*((self._map_branches(v, function), c) for v, c in _list_pieces(formula)))

    def _iterate_branches(self, formula: Expr) -> Iterator[Expr]:
        if self._is_selection(formula):
            for value in formula.args[::2]:
                yield from self._iterate_branches(value)
        else:
            yield formula

    def _replace_coefficients(self, formula: Expr, function: Callable[[Expr], Expr]) -> Expr:
        """Apply `function` to each largest static part but numeric exponents, in an order that ignores their values."""
        if formula is symengine.true:
            return formula
        if self._is_static(formula):
            return _convert_as_number(formula, function)
        if formula.is_Symbol:
            return formula
        if formula.is_Pow and formula.args[1].is_Number:
            return self._replace_coefficients(formula.args[0], function) ** formula.args[1]
        arguments = self._group_arguments(formula)
        if len(arguments) > 2 and (formula.is_Add or formula.is_Mul):
            arguments[1:] = sorted(arguments[1:], key=lambda a: str(self._replace_coefficients(a, _get_placeholder)))
        return _rebuild_formula(formula, [self._replace_coefficients(argument, function) for argument in arguments])

    def _extract_template(self, branch: Expr) -> tuple[Expr, dict[Expr, Expr]]:
        """Return `branch` over numbered placeholders, and the static formula of each."""
        coefficients: dict[Expr, Expr] = {}

        def add_coefficient(formula: Expr) -> Expr:
            coefficients[placeholder := symengine.Symbol(f"coefficient({len(coefficients)})")] = formula
            return placeholder

        return self._replace_coefficients(branch, add_coefficient), coefficients

    def _merge_branches(self, selection: Expr) -> Expr | None:
        """Return `selection` with one branch for each template, or None if there are too many templates."""
        parts = {branch: self._extract_template(branch) for branch in self._iterate_branches(selection)}
        examples = dict(parts.values())
        if len(examples) > _MAX_TEMPLATES:
            return None

        def hoist_values(values: Mapping[Expr, Expr]) -> Expr:
            return self._get_symbol(self._map_branches(selection, values.__getitem__))

        @functools.cache
        def hoist_coefficient(placeholder: Expr) -> Expr:
            return hoist_values({branch: values.get(placeholder, ZERO) for branch, (_, values) in parts.items()})

        branches = [t.xreplace({p: hoist_coefficient(p) for p in values}) for t, values in examples.items()]
        if len(branches) == 1:
            return branches[0]
        indices = {template: symengine.Integer(index) for index, template in enumerate(examples)}
        selector = hoist_values({branch: indices[template] for branch, (template, _) in parts.items()})
        pieces = [(branch, selector < index + 0.5) for index, branch in enumerate(branches[:-1])]
        return symengine.Piecewise(*pieces, (branches[-1], True))


def _get_placeholder(_: Expr) -> Expr:
    return _PLACEHOLDER


def _convert_as_number(formula: Expr, function: Callable[[Expr], Expr]) -> Expr:
    """Return `function(formula)`. A condition is passed as 0 or 1, and the result is a condition again."""
    if isinstance(formula, Boolean):
        return symengine.Lt(0, function(symengine.Piecewise((1, formula), (0, True))))
    return function(formula)
