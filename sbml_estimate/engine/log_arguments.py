"""The observed values that are arguments of logarithms, for which `log_accuracy` keeps the relative error small."""

from __future__ import annotations

from collections.abc import Callable

import symengine

from sbml_estimate.model.model import Expr, OdeModel


class LogArguments:
    """Collects the arguments of the logarithms in a plan's observed formulas.

    Attributes:
        slots: The slots of their values.
    """

    def __init__(self, model: OdeModel) -> None:
        self.slots: set[int] = set()
        self._model = model
        self._arguments: dict[tuple[Expr, bool], list[Expr]] = {}

    def add_formula(self, formula: Expr, log_scale: bool, compute_slot: Callable[[Expr], int]) -> None:
        """Add the arguments of the logarithms in `formula` and its rules, and `formula` itself if `log_scale`."""
        if (formula, log_scale) not in self._arguments:
            parts = [formula, *(self._model.rules[id_] for id_ in self._model.list_rules([formula]))]
            arguments = [atom.args[0] for part in parts for atom in part.atoms(symengine.log) if atom.free_symbols]
            self._arguments[formula, log_scale] = sorted(arguments, key=str) + [formula] * log_scale
        self.slots.update(map(compute_slot, self._arguments[formula, log_scale]))

    def find_states(self) -> list[int]:
        """Return the indices of the states that the arguments depend on, directly or through rates and events."""
        model, state_ids = self._model, set[str]()
        formulas = [argument for arguments in self._arguments.values() for argument in arguments]
        while added := set(model.list_reads(formulas)).intersection(model.rates) - state_ids:
            state_ids |= added
            formulas = [model.rates[id_] for id_ in added]
            formulas += [value for event in model.events for id_, value in event.assignments.items() if id_ in added]
        return [index for index, id_ in enumerate(model.states) if id_ in state_ids]
