"""The dependency graph of the states, derived from the formulas and not from the reactions' lists of modifiers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from sbml_estimate.model.model import Expr, OdeModel, list_symbols

Node = TypeVar("Node", bound=Hashable)


def find_dependencies(model: OdeModel) -> dict[str, tuple[str, ...]]:
    """Return, for each state, the states that its rate or its events read through rules, possibly including itself."""
    graph = ReadGraph(model)
    return {state: graph.get_required_states(state) for state in model.states}


class ReadGraph:
    """The ids that each id reads during a simulation.

    Args:
        changes: Further formulas that are assigned to an id during a run, as an experiment's later periods do.
    """

    def __init__(self, model: OdeModel, changes: Iterable[tuple[str, Expr]] = ()) -> None:
        self.model = model
        self._reads: dict[str, list[str]] = defaultdict(list)
        self._needs: dict[str, tuple[str, ...]] = {}
        for id_, formula in (*model.rules.items(), *model.rates.items(), *changes):
            self._reads[id_] += list_symbols(formula)
        for event in model.events:
            timing = list_ids(part for part in (event.trigger, event.delay, event.priority) if part is not None)
            for id_, formula in event.assignments.items():
                self._reads[id_] += [*timing, *list_symbols(formula)]

    def get_reads(self, id_: str) -> Sequence[str]:
        """Return the ids in the formulas that define or assign `id_`."""
        return self._reads.get(id_, ())

    def find_states(self, ids: Iterable[str]) -> tuple[str, ...]:
        """Return the states in `ids`, and those that the other ids depend on."""
        states = self.model.rates
        return tuple(
            id_
            for id_ in find_reachable(ids, lambda id_: () if id_ in states else self.get_reads(id_))
            if id_ in states
        )

    def get_required_states(self, state: str) -> tuple[str, ...]:
        """Return the states that are required to integrate `state`."""
        if state not in self._needs:
            self._needs[state] = self.find_states(self.get_reads(state))
        return self._needs[state]


def list_ids(formulas: Iterable[Expr]) -> list[str]:
    """Return the ids in `formulas`, with duplicates."""
    return [id_ for formula in formulas for id_ in list_symbols(formula)]


def find_reachable(roots: Iterable[Node], get_successors: Callable[[Node], Iterable[Node]]) -> dict[Node, None]:
    """Return the nodes reachable from `roots`, including those, in breadth-first order."""
    visited = dict.fromkeys(roots)
    queue = list(visited)
    for node in queue:
        for successor in get_successors(node):
            if successor not in visited:
                visited[successor] = None
                queue.append(successor)
    return visited


def index_sets_by_element(sets: Iterable[Iterable[Node]]) -> Mapping[Node, list[int]]:
    """Return, for each element, the indices of the sets that contain it."""
    indices = defaultdict(list)
    for index, elements in enumerate(sets):
        for element in elements:
            indices[element].append(index)
    return indices


def group_overlapping_sets(sets: Sequence[Iterable[Node]]) -> list[list[int]]:
    """Return the indices of `sets`, sorted and grouped into components that are connected by common elements."""
    neighbours = defaultdict(list)
    for first, *others in index_sets_by_element(sets).values():
        for index in others:
            neighbours[first].append(index)
            neighbours[index].append(first)
    groups: list[list[int]] = []
    visited: set[int] = set()
    for index in range(len(sets)):
        if index not in visited:
            groups.append(sorted(find_reachable([index], neighbours.__getitem__)))
            visited.update(groups[-1])
    return groups
