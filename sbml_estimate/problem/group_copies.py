"""The copy, such as `Kd@treated`, that each experiment uses for a name outside the model."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import Expr, list_symbols
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import list_action_formulas
from sbml_estimate.text_formatting import format_list


class GroupCopies:
    """Resolves such names in formulas that were not split with them: ties, constraints and priors on formulas."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        ids = (*problem.fixed, *(parameter.id for parameter in problem.parameters))
        names = {id_: id_.partition("@")[0] for id_ in ids if "@" in id_}
        self._names = {id_: name for id_, name in names.items() if name not in problem.model}

    def find_copies(self, experiment_id: str, formulas: Iterable[Expr]) -> dict[str, str] | None:
        """Return the experiment's copy of each grouped name in `formulas`, or None if it has no value for one."""
        names = _list_ids(formulas).intersection(self._names.values())
        read_ids = sorted(self._read_ids.get(experiment_id, ())) if names else ()
        copies = {self._names[id_]: id_ for id_ in read_ids if self._names.get(id_) in names}
        return copies if all(self._has_shared_value(name) for name in names - copies.keys()) else None

    def check_shared_values(self, formulas: Iterable[Expr], error_context: str) -> None:
        """Refuse `formulas` of a new condition that read a name that has only copies."""
        if names := self.list_placeholders(_list_ids(formulas)):
            raise InputError(
                f"{error_context}: {names[0]} was estimated separately, so a new condition must name its `base`, one "
                f"of: {format_list(experiment.id for experiment in self._problem.experiments)}."
            )

    def list_placeholders(self, ids: Iterable[str]) -> list[str]:
        """Return those of `ids` that their copies replace in all experiments."""
        return sorted(id_ for id_ in {*ids}.intersection(self._names.values()) if not self._has_shared_value(id_))

    def _has_shared_value(self, name: str) -> bool:
        """Return whether `name` itself is used. Otherwise its entry in `Problem.fixed` is only a placeholder."""
        is_estimated = any(parameter.id == name for parameter in self._problem.parameters)
        return is_estimated or any(name in ids for ids in self._read_ids.values())

    @cached_property
    def _read_ids(self) -> dict[str, set[str]]:
        """By experiment id, the ids that its changes, its actions and its rows' overrides read."""
        experiments, data = self._problem.experiments, self._problem.measurements
        formulas = [{*list_changes(e), *list_action_formulas([e])} for e in experiments]
        for index, overrides in zip(data.experiment.tolist(), data.overrides, strict=True):
            formulas[index].update(value for value in overrides if not isinstance(value, float))
        return {experiment.id: _list_ids(group) for experiment, group in zip(experiments, formulas, strict=True)}


def list_changes(experiment: Experiment) -> list[Expr]:
    """Return the formulas of the changes in all periods of `experiment`."""
    return [value for period in experiment.periods for value in period.changes.values()]


def _list_ids(formulas: Iterable[Expr]) -> set[str]:
    return {id_ for formula in formulas for id_ in list_symbols(formula)}
