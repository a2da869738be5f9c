"""Split a problem into subsystems that can be fitted independently (Georgoulas et al. 2012, arXiv:1208.3850).

A subsystem integrates a few states and is scored on their measurements. Smoothed data replace the measured states
that it depends on, and it integrates the unmeasured ones. Experiments that measure different observables are split
differently, so a state may be in several subsystems. No measurement is in more than one.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from sbml_estimate.errors import InputError
from sbml_estimate.model.graph import ReadGraph, find_reachable, group_overlapping_sets, index_sets_by_element
from sbml_estimate.model.model import list_symbols
from sbml_estimate.model.names import resolve_name
from sbml_estimate.problem.decomposition.cuts import Cut, CutEquation, MeasurementIndex, TimeSeries
from sbml_estimate.problem.decomposition.subproblems import SubproblemBuilder, SubproblemSpec
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import expand_protocols
from sbml_estimate.problem.trajectory.windows import is_trajectory_observable
from sbml_estimate.text_formatting import format_list

Partition = Sequence[str | Sequence[str]]
"""Groups of species' names. A group may also be written as text: `mRNA + protein`."""

MAX_STATE_FRACTION = 0.8
SUGGESTION_COST_BUDGET = 20_000
"""The maximum of trial measurements times states. It bounds the cost of `suggested_measurement` on a large model."""
_NAME_SEPARATOR = re.compile(r"\s*\+\s*(?=[\w\[])")
"""A plus sign that a name follows, which the charge in `Ca2+ + CaM` is not."""


@dataclass(frozen=True, eq=False)
class Subsystem:
    """A group of states that is fitted independently of the others.

    Attributes:
        species: The states that it integrates.
        inputs: The states that it takes from the data.
        parameters: The estimated parameters that it depends on, without noise levels.
        experiments: The ids of the experiments whose measurements it is fitted to.
    """

    species: tuple[str, ...]
    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    experiments: tuple[str, ...]
    spec: SubproblemSpec = field(repr=False)

    @property
    def name(self) -> str:
        """The species' ids, abridged."""
        return format_list(self.species, 3, " + ")


@dataclass(frozen=True)
class _MeasurementPattern:
    """Experiments whose series give the same equations, with those series by observable index."""

    equations: tuple[CutEquation, ...]
    time_series: Mapping[int, list[TimeSeries]]


@dataclass(eq=False)
class _ObservableGroup:
    """Observables that are fitted together, and the states that must be integrated for them."""

    observables: list[int]
    states: dict[str, None]
    is_user_defined: bool


def decompose_problem(problem: Problem, partition: Partition = ()) -> Decomposition:
    """Return the decomposition of `problem`. The species in each group of `partition` are kept together."""
    return Decomposition(expand_protocols(problem), partition) if partition else _decompose_without_partition(problem)


@lru_cache(maxsize=1)
def _decompose_without_partition(problem: Problem) -> Decomposition:
    """A fit needs it three times: to choose the method, for the search and for the report."""
    return Decomposition(expand_protocols(problem))


class Decomposition:
    """The subsystems of a problem, or the reason why it does not split.

    Attributes:
        subsystems: In the order of the model's states.
        derived_states: The inputs that are not measured directly but follow from sums and conservation laws.
    """

    def __init__(self, problem: Problem, partition: Partition = ()) -> None:
        self.problem = problem
        self.data_index = MeasurementIndex(problem)
        self.builder = SubproblemBuilder(self.data_index)
        self._partition = _resolve_partition(self.data_index.graph, partition)
        self._order = {state: i for i, state in enumerate(problem.model.states)}
        self._patterns = _find_patterns(self.data_index)
        self._has_relations = bool(problem.list_relation_formulas())
        self.subsystems = [] if self._has_relations else _drop_redundant(self._build_subsystems(), len(self._order))
        cuts = (item for subsystem in self.subsystems for item in subsystem.spec.cuts.items())
        self.derived_states = self._sort_states({state for state, cut in cuts if len(cut) > 1})

    @property
    def max_state_count(self) -> int:
        """The number of states in the largest subsystem."""
        return max((len(subsystem.species) for subsystem in self.subsystems), default=0)

    @property
    def splits(self) -> bool:
        """Whether there are several subsystems, and none holds nearly all the states that the data depend on."""
        states = {state for subsystem in self.subsystems for state in (*subsystem.species, *subsystem.inputs)}
        return len(self.subsystems) > 1 and self.max_state_count <= MAX_STATE_FRACTION * len(states)

    @property
    def max_parameter_fraction(self) -> float:
        """The largest fraction of the parameters that is in one subsystem, or in no subsystem."""
        estimated = {parameter.id for parameter in self.problem.parameters if parameter.role != "noise"}
        unassigned = estimated.difference(*(s.parameters for s in self.subsystems))
        return max([len(unassigned), *(len(s.parameters) for s in self.subsystems)]) / max(len(estimated), 1)

    def format_summary(self) -> str:
        """Return one sentence on the subsystems' sizes, or on why the model does not split."""
        count = len(self.problem.model.states)
        if self.splits:
            max_parameters = max(len(subsystem.parameters) for subsystem in self.subsystems)
            return (
                f"The model splits into {len(self.subsystems)} subsystems, with at most {self.max_state_count} of its "
                f"{count} species and {max_parameters} of its {len(self.problem.parameters)} parameters in each."
            )
        if self._has_relations:
            reason = "its constraints or priors on formulas apply to the whole model"
        elif count < 2:
            reason = "it has fewer than two species that change"
        elif not any(self.data_index.equations):
            reason = "no observable is a species, a multiple of one or a sum of several"
        elif not any(pattern.equations for pattern in self._patterns):
            reason = "no measured species has a time course that can be smoothed"
        elif len(self._patterns) > 1:
            reason = "in some experiments the measured species are linked through species that are not measured"
        else:
            reason = "its measured species are linked through species that are not measured"
        return f"The model does not split: {reason}."

    def explanation(self) -> list[str]:
        """Return the summary, then sentences on the rejected series and on the suggested measurement."""
        sentences = [self.format_summary()]
        if self.derived_states:
            sentences.append(f"Sums of measurements and conservation laws give {format_list(self.derived_states, 6)}.")
        if ids := [o.id for o in self.problem.observables if is_trajectory_observable(o)]:
            sentences.append(
                f"Fitted only in the whole model, as they use trajectory functions: {format_list(ids, 6)}."
            )
        unusable: dict[str, dict[str, None]] = defaultdict(dict)
        for series in self.data_index.time_series.values():
            if series.rejection_reason and self.data_index.equations[series.observable]:
                unusable[series.rejection_reason][self.problem.observables[series.observable].id] = None
        sentences += [
            f"Not used as a cut, as {cause}: {format_list(ids, 6)}." for cause, ids in list(unusable.items())[:3]
        ]
        if self.suggested_measurement:
            state, max_size = self.suggested_measurement
            sentences.append(
                f"A time course of {state} would split it best: the largest subsystem would have {max_size} species."
            )
        return sentences

    @cached_property
    def suggested_measurement(self) -> tuple[str, int] | None:
        """The state whose time course would shrink the subsystems most, and the size of the largest one then."""
        if self.max_state_count < 2 or (self.splits and self.max_state_count < 3):
            return None
        graph, species = self.data_index.graph, self.problem.model.species
        largest_states = max(self.subsystems, key=lambda subsystem: len(subsystem.species)).species
        dependent_counts = Counter(
            other for state in largest_states for other in graph.get_required_states(state) if other != state
        )
        measurable = [s for s in largest_states if s in species or graph.model.rates[s].free_symbols]
        ranked = sorted(measurable, key=lambda state: -dependent_counts[state] * len(graph.get_required_states(state)))
        max_trials = max(SUGGESTION_COST_BUDGET // (len(self._order) * len(self._patterns)), 3)
        trials = {state: self._compute_sizes(state) for state in ranked[:max_trials]}
        best = min(trials, key=trials.__getitem__, default=None)
        current_sizes = self._compute_sizes(None)
        return (best, trials[best][0]) if best is not None and trials[best][0] < current_sizes[0] else None

    def _compute_sizes(self, state: str | None) -> tuple[int, int]:
        """Return the subsystems' maximum size and sum of squared sizes if every experiment also measured `state`."""
        sizes = []
        for pattern in self._patterns:
            equations, observed = ([*pattern.equations], {i: self.data_index.scored[i] for i in pattern.time_series})
            if state is not None:
                equations.append(CutEquation({state: 1.0}, self.problem.model.initial[state], state, -1))
                observed[-1] = (state,)
            groups = _group_observables(
                self.data_index.graph, observed, equations, self.data_index.find_cuts(equations), self._partition
            )
            sizes += [len(group.states) for group in groups]
        return max(sizes), sum(size**2 for size in sizes)

    def _build_subsystems(self) -> list[Subsystem]:
        by_key: dict[tuple, tuple[Mapping[str, Cut], list[TimeSeries]]] = {}
        for pattern in self._patterns:
            observed = {i: self.data_index.scored[i] for i in pattern.time_series}
            cuts = self.data_index.find_cuts(pattern.equations)
            for group in _group_observables(self.data_index.graph, observed, pattern.equations, cuts, self._partition):
                needed = {other for state in group.states for other in self.data_index.graph.get_required_states(state)}
                needed.update(state for i in group.observables for state in self.data_index.scored[i])
                used_cuts = {state: cuts[state] for state in self._sort_states(needed.difference(group.states))}
                key = (
                    self._sort_states(group.states),
                    *((state, frozenset(cut.items())) for state, cut in used_cuts.items()),
                )
                time_series = by_key.setdefault(key, (used_cuts, []))[1]
                time_series += [series for i in group.observables for series in pattern.time_series[i]]
        specs = (self.builder.build_spec(key[0], cuts, time_series) for key, (cuts, time_series) in by_key.items())
        subsystems = [self._build_subsystem(spec) for spec in specs if len(spec.rows)]
        return sorted(subsystems, key=lambda subsystem: [self._order[state] for state in subsystem.species])

    def _build_subsystem(self, spec: SubproblemSpec) -> Subsystem:
        parameters = (self.problem.parameters[i] for i in spec.parameters)
        return Subsystem(
            spec.states,
            tuple(spec.cuts),
            tuple(parameter.id for parameter in parameters if parameter.role != "noise"),
            tuple(self.problem.experiments[i].id for i in spec.experiments),
            spec,
        )

    def _sort_states(self, states: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(states, key=self._order.__getitem__))


def _resolve_partition(graph: ReadGraph, partition: Partition) -> list[tuple[str, ...]]:
    """Return the states in each group of `partition`."""
    groups = []
    for number, group in enumerate(partition.split(",") if isinstance(partition, str) else partition, 1):
        names = [group] if isinstance(group, str) else group
        if len(names) == 1:
            names = _NAME_SEPARATOR.split(names[0].strip())
        error_context = f"Group {number} of the partition"
        states = {
            name: graph.find_states(list_symbols(resolve_name(graph.model, name, error_context))) for name in names
        }
        if constant := [name for name in names if not states[name]]:
            raise InputError(f"{error_context}: '{constant[0]}' does not change over time. List only species that do.")
        groups.append(tuple(dict.fromkeys(state for name in names for state in states[name])))
    for state, hits in index_sets_by_element(groups).items():
        if len(hits) > 1:
            raise InputError(f"'{state}' is in groups {hits[0] + 1} and {hits[1] + 1} of the partition. Keep one.")
    return groups


def _find_patterns(data_index: MeasurementIndex) -> list[_MeasurementPattern]:
    by_experiment = defaultdict(list)
    for series in data_index.time_series.values():
        by_experiment[series.experiment].append(series)
    patterns: dict[tuple[CutEquation, ...], dict[int, list[TimeSeries]]] = {}
    for time_series in by_experiment.values():
        equations = tuple(equation for series in time_series if (equation := data_index.get_input_equation(series)))
        by_observable = patterns.setdefault(equations, {})
        for series in time_series:
            if data_index.observed_states[series.observable]:
                by_observable.setdefault(series.observable, []).append(series)
    return [_MeasurementPattern(equations, time_series) for equations, time_series in patterns.items() if time_series]


def _group_observables(
    graph: ReadGraph,
    observed: Mapping[int, tuple[str, ...]],
    equations: Sequence[CutEquation],
    cuts: Collection[str],
    partition_groups: Sequence[tuple[str, ...]],
) -> list[_ObservableGroup]:
    """Group the `observed` by shared target states, and add the states that these depend on, up to the `cuts`."""
    measured = {state for equation in equations if len(equation.weights) == 1 for state in equation.weights}
    indices = list(observed)
    targets = [tuple(state for state in observed[i] if state not in measured) or observed[i][:1] for i in indices]
    root_sets, groups = [*targets, *partition_groups], []
    for linked in group_overlapping_sets(root_sets):
        if observables := [indices[i] for i in linked if i < len(targets)]:
            roots = [state for i in linked for state in root_sets[i]]
            states = find_reachable(
                roots, lambda state: [other for other in graph.get_required_states(state) if other not in cuts]
            )
            groups.append(_ObservableGroup(observables, states, is_user_defined=linked[-1] >= len(targets)))
    return list(_merge_groups(groups, cuts))


def _merge_groups(groups: Sequence[_ObservableGroup], cuts: Collection[str]) -> Iterator[_ObservableGroup]:
    """Merge `groups` that share most of their unmeasured states, so that these are fitted once, to all data.

    Groups that share only a few each keep a copy. Joining those too would chain a whole network together.
    """
    unmeasured = {group: [state for state in group.states if state not in cuts] for group in groups}
    groups_by_state: dict[str, dict[_ObservableGroup, None]] = defaultdict(dict)
    for group in sorted(groups, key=lambda group: -len(unmeasured[group])):
        if group.is_user_defined:
            yield group
            continue
        shared = Counter(target for state in unmeasured[group] for target in groups_by_state[state])
        target, count = (shared.most_common(1) or [(group, 0)])[0]
        if 2 * count > len(unmeasured[group]):
            target.observables += group.observables
            target.states |= group.states
        else:
            target = group
            yield group
        for state in unmeasured[group]:
            groups_by_state[state][target] = None


def _drop_redundant(subsystems: Sequence[Subsystem], state_count: int) -> tuple[Subsystem, ...]:
    """Return `subsystems` without the large ones whose states and parameters are all in small ones."""
    small = [subsystem for subsystem in subsystems if 2 * len(subsystem.species) <= state_count]
    states = {state for subsystem in small for state in subsystem.species}
    parameters = {id_ for subsystem in small for id_ in subsystem.parameters}

    def is_redundant(subsystem: Subsystem) -> bool:
        is_covered = states.issuperset(subsystem.species) and parameters.issuperset(subsystem.parameters)
        return is_covered and 2 * len(subsystem.species) > state_count

    return tuple(subsystem for subsystem in subsystems if not is_redundant(subsystem))
