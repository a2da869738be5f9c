"""Everything that one evaluation computes, laid out in advance over a single array of numbers, the memory.

The first slots of the memory hold the parameters. Every other one holds a constant, a formula's value, or a state
at some time. A formula is a call from slots to a slot. An engine fills the slots of states, segment by segment.
Experiments that begin alike, as with a common pre-equilibration, share those segments.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from symengine import Symbol

from sbml_estimate.engine.codegen import generate_kernel
from sbml_estimate.engine.expression_graph import ExpressionGraph, evaluate_constant
from sbml_estimate.engine.log_arguments import LogArguments
from sbml_estimate.errors import InputError
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.freezing import RATE_FACTOR, FreezableModel, get_dynamics, get_start_time
from sbml_estimate.model.initial_values import get_initial_value_target
from sbml_estimate.model.inputs import find_jump_times, slice_curve
from sbml_estimate.model.model import TIME, Expr, OdeModel, sort_definitions
from sbml_estimate.model.operators import to_float

_NUMBER_TYPES = (float, int)


@dataclass(eq=False)
class Segment:
    """An interval of integration with fixed constants.

    Attributes:
        end: The start time of the child segments: `inf` at a steady state, and None when the last output ends it.
        sources: The slot of each state's first value and of each constant.
        calls_before: How many calls must have been executed when it starts.
        outputs: For each time, the slots that receive states, by the states' ids.
        is_frozen: Whether time and the inputs keep their values at `start`.
        root: The experiment's first segment, or that of its first dose. Its states set the scales, since
            later ones may start at rounding noise.
    """

    experiment: Experiment
    parent: Segment | None
    start: float
    end: float | None
    sources: dict[str, int]
    calls_before: int
    outputs: dict[float, dict[str, int]] = field(default_factory=dict)
    dependency_mask: int = 0
    is_frozen: bool = False
    root: Segment = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.root = self.parent.root if self.parent else self

    @property
    def last_time(self) -> float:
        return max(self.outputs, default=self.start) if self.end is None else self.end

    def list_outputs(self) -> list[tuple[float, dict[str, int]]]:
        """Return the outputs in order. One that is continued runs to its end, even if no state is requested there."""
        outputs = self.outputs if self.end is None else {self.end: {}} | self.outputs
        return sorted(outputs.items())


class EvaluationPlan:
    """The slots, calls and segments for a model's experiments. `observe` and `compute` add outputs.

    Attributes:
        model: The model, with the constants of `FreezableModel` if a steady state needs them.
        initial: The memory before an evaluation.
        dependency_masks: For each slot, a bit mask of the parameters that it may depend on.
        named: The slot of each parameter, fixed value and numeric literal of the model, by id.
        forms: The distinct kernels of the calls, each of which returns a value and its derivatives.
        calls: Each call's form, result slot and argument slots, in the order in which they are executed. The form
            `-1 - k` is result `k` of the solver in `newton.py`.
        reported_slots: For a slot that may hold a surrogate for the search, the slot of the value to report.
    """

    def __init__(
        self,
        model: OdeModel,
        experiments: Sequence[Experiment],
        parameters: Mapping[str, str | None],
        fixed: Mapping[str, float],
    ) -> None:
        """`parameters` maps each parameter's id to the model's id whose starting value it is, if any."""
        self._freezable = FreezableModel(model, experiments)
        model = self._freezable.model
        self.model, self.experiments, self.n_parameters = model, experiments, len(parameters)
        self.initial: list[float] = []
        self.dependency_masks: list[int] = []
        self.forms: dict[str, int] = {}
        self.calls: list[tuple[int, int, tuple[int, ...]]] = []
        self.segments: list[Segment] = []
        self.reported_slots: dict[int, int] = {}
        self.log_arguments = LogArguments(model)
        self._numbers: dict[float, int] = {}
        self._results: dict[tuple[int, tuple[int, ...]], int] = {}
        self._analysed: dict[Expr, tuple[int, list[str]]] = {}
        self._state_ids = {Symbol(id_): id_ for id_ in model.states}
        self._segments_by_key: dict[object, Segment] = {}
        self._parameter_slots = {id_: self._add_slot(math.nan, 1 << k) for k, id_ in enumerate(parameters)}
        self._parameter_slots |= {id_: self._add_slot(value) for id_, value in fixed.items() if id_ not in parameters}
        self._initial_slots = {id_: self._parameter_slots[id_] for id_ in fixed if id_ in model.initial}
        self._initial_slots |= {
            target: self._parameter_slots[id_] for id_, target in parameters.items() if target is not None
        }
        for id_, value in model.initial.items():
            if id_ not in self._initial_slots and value.is_Number:
                self._initial_slots[id_] = self._add_slot(evaluate_constant(value))
        self.named = self._initial_slots | self._parameter_slots
        read_ids = model.list_reads(get_dynamics(model))
        self.constants = [id_ for id_ in read_ids if id_ not in model.rates and id_ not in model.inputs]
        self._timelines = [self._build_timeline(experiment) for experiment in experiments]

    def add_experiment(self, experiment: Experiment, slots: Mapping[str, int]) -> int:
        """Add an experiment that runs after all calls so far, and return its index. Its changes may read `slots`."""
        self._parameter_slots |= slots
        self.experiments = [*self.experiments, experiment]
        self._timelines.append(self._build_timeline(experiment))
        return len(self._timelines) - 1

    def list_segments(self, experiment: int) -> list[Segment]:
        """Return the segments of an experiment's time course, in order."""
        return [segment for segment in self._timelines[experiment][1] if segment.end != math.inf]

    def get_constant_slot(self, value: float) -> int:
        """Return the slot of a number."""
        slot = self._numbers.get(value)
        if slot is None:
            slot = self._numbers[value] = self._add_slot(value)
        return slot

    def compute(self, formula: Expr | float, bindings: Mapping[str, int] | None = None) -> int:
        """Return the slot of a number, or of a formula over the bound ids or else over parameters and fixed values."""
        if isinstance(formula, _NUMBER_TYPES):
            return self.get_constant_slot(formula)
        return self._add_formula(formula, bindings.__getitem__ if bindings else self._get_parameter_slot)

    def observe(
        self, formula: Expr, experiment: int, time: float, bindings: Mapping[str, int], log_scale: bool = False
    ) -> int:
        """Return the slot of a formula at a time of an experiment. `bindings` gives the slots of its placeholders.

        `log_scale` says that the caller takes the logarithm of the value, which then needs relative accuracy.
        """
        starts, segments = self._timelines[experiment]
        if not time >= starts[0]:
            raise InputError(
                f"Time {time:g} is before the start of experiment '{self.experiments[experiment].id}' "
                f"at {starts[0]:g}. Shift the times so that none is earlier."
            )
        segment = segments[bisect.bisect_right(starts, time) - 1]
        if not log_scale and (state := self._state_ids.get(formula)) and state not in bindings:
            return self._get_slot_at_time(segment, time, state)  # The most common row needs no call.
        return self.observe_segment(formula, experiment, segment, time, bindings, log_scale)

    def observe_segment(
        self,
        formula: Expr,
        experiment: int,
        segment: Segment,
        time: float,
        bindings: Mapping[str, int],
        log_scale: bool = False,
    ) -> int:
        """Return the same within one of `list_segments(experiment)`. At its end, that is the limit from the left."""

        def get_slot(id_: str) -> int:
            if id_ in bindings:
                return bindings[id_]
            target = get_initial_value_target(id_)
            return (
                self._get_slot_at_time(segment, time, id_)
                if target is None
                else self._compute_initial_value(self._timelines[experiment][1][0], target)
            )

        self.log_arguments.add_formula(formula, log_scale, lambda argument: self._add_formula(argument, get_slot))
        return self._add_formula(formula, get_slot)

    def _compute_initial_value(self, segment: Segment, target: str) -> int:
        """Return the slot of a state, constant or rule at the start of `segment`."""
        sources, experiment, start = segment.sources, segment.experiment, segment.start
        return self._add_formula(
            Symbol(target),
            lambda id_: sources[id_] if id_ in sources else self._get_external_slot(experiment, start, id_),
        )

    def _add_slot(self, value: float, dependency_mask: int = 0) -> int:
        self.initial.append(value)
        self.dependency_masks.append(dependency_mask)
        return len(self.initial) - 1

    def _get_parameter_slot(self, id_: str) -> int:
        if id_ not in self.named:
            raise InputError(f"'{id_}' is neither in the model nor a parameter. Define it or correct the name.")
        return self.named[id_]

    def _get_slot_at_time(self, segment: Segment, time: float, id_: str) -> int:
        if id_ in self.model.rates:
            states = segment.outputs.setdefault(time, {})
            if id_ not in states:
                states[id_] = self._add_slot(math.nan, segment.dependency_mask)
            return states[id_]
        if id_ in segment.sources:
            return segment.sources[id_]
        return self._get_external_slot(segment.experiment, segment.start if segment.is_frozen else time, id_)

    def _get_external_slot(self, experiment: Experiment, time: float, id_: str) -> int:
        """Return the slot of an input, the time or a parameter."""
        if id_ in experiment.inputs:
            return self.get_constant_slot(experiment.evaluate_input(id_, time))
        return self.get_constant_slot(time) if id_ == TIME.name else self._get_parameter_slot(id_)

    def _add_formula(self, formula: Expr, get_slot: Callable[[str], int]) -> int:
        form, reads = self._analysed.get(formula) or self._analyse_formula(formula)
        if form < 0:
            return get_slot(reads[0]) if reads else self.get_constant_slot(evaluate_constant(formula))
        arguments = tuple(map(get_slot, reads))
        slot = self._results.get((form, arguments))
        if slot is None:
            slot = self._results[form, arguments] = self._add_slot(math.nan, self._merge_masks(arguments))
            self.calls.append((form, slot, arguments))
        return slot

    def _add_change(self, formula: Expr, get_slot: Callable[[str], int]) -> int:
        """`_add_formula` with the coefficients as arguments, so that doses of different sizes share one kernel."""
        slots: dict[str, int] = {}

        def extract_coefficients(term: Expr) -> Expr:
            if term.is_Number:
                name = f"coefficient({len(slots)})"
                slots[name] = self.get_constant_slot(to_float(term))
                return Symbol(name)
            return term.func(*map(extract_coefficients, term.args)) if term.is_Add or term.is_Mul else term

        return self._add_formula(
            extract_coefficients(formula), lambda id_: slots[id_] if id_ in slots else get_slot(id_)
        )

    def _merge_masks(self, slots: Iterable[int]) -> int:
        mask = 0
        for slot in slots:
            mask = mask | self.dependency_masks[slot] if mask else self.dependency_masks[slot]
        return mask

    def _analyse_formula(self, formula: Expr) -> tuple[int, list[str]]:
        """Return a formula's form, or -1 for a bare number or id, and the ids that it reads."""
        if formula.is_Number or (formula.is_Symbol and formula.name not in self.model.rules):
            analysis = -1, [formula.name] if formula.is_Symbol else []
        else:
            graph = ExpressionGraph(self.model.rules, {})
            outputs = graph.lower([formula])
            reads = graph.list_reads()
            variable_indices = {id_: k for k, id_ in enumerate(reads)}
            (derivatives,) = graph.differentiate(outputs, variable_indices)
            text = generate_kernel(
                graph, outputs + [derivatives.get(id_, graph.zero) for id_ in reads], variable_indices
            )
            analysis = self.forms.setdefault(text, len(self.forms)), reads
        self._analysed[formula] = analysis
        return analysis

    def _build_timeline(self, experiment: Experiment) -> tuple[list[float], list[Segment]]:
        """Return an experiment's segments after any pre-equilibration, and their start times.

        A final steady state that is not the limit of the last segment is a sibling of it, listed at time `inf`.
        """
        periods = list(experiment.periods or [Period()])
        if periods[-1].start == -math.inf:
            periods.append(Period())
        period_starts = {period.start for period in periods} - {-math.inf}
        first_time = min(period_starts)
        jumps = [time for time in find_jump_times(experiment.inputs) if time > first_time and time not in period_starts]
        periods = sorted(periods + [Period(time) for time in jumps], key=lambda period: period.start)
        segments: list[Segment] = []
        for period, next_period in zip(periods, [*periods[1:], None], strict=True):
            end = math.inf if period.start == -math.inf else next_period.start if next_period else None
            segments.append(self._get_segment(experiment, segments[-1] if segments else None, period, end))
        timed = [segment for segment in segments if segment.end != math.inf]
        starts = [segment.start for segment in timed]
        if periods[-1].steady_state != "limit":
            starts.append(math.inf)
            timed.append(self._get_segment(experiment, segments[-1].parent, periods[-1], math.inf))
        return starts, timed

    def _get_segment(
        self, experiment: Experiment, parent: Segment | None, period: Period, end: float | None
    ) -> Segment:
        """Return the segment of a period, which is added unless another experiment shares it."""
        start, method = get_start_time(experiment, period), period.steady_state if end == math.inf else "limit"
        period = self._freezable.add_changes(experiment, period, is_steady_state=end == math.inf)
        input_key = id(experiment) if experiment.inputs else None
        key = parent, start, end, method, frozenset(period.changes.items()), period.resets_constants, input_key
        if key not in self._segments_by_key:
            sources = self._compute_sources(experiment, parent, period, start)
            if method in ("newton", "newton_signed") and RATE_FACTOR in self.constants:
                sources |= self._add_newton_calls(sources, allow_negative=method == "newton_signed")
            mask = self._merge_masks(sources[id_] for id_ in (*self.model.states, *self.constants))
            if parent is not None and self.model.events:  # Pending executions are inherited too.
                mask |= parent.dependency_mask
            self._segments_by_key[key] = Segment(
                _slice_inputs(experiment, start, math.inf if end is None else end),
                parent,
                start,
                end,
                sources,
                len(self.calls),
                dependency_mask=mask,
                is_frozen=method != "limit",
            )
            self.segments.append(self._segments_by_key[key])
            if parent is not None and self._is_first_dose(parent, period):
                self.segments[-1].root = self.segments[-1]
        return self._segments_by_key[key]

    def _is_first_dose(self, parent: Segment, period: Period) -> bool:
        """Return whether `period` sets a state at the experiment's start time, or after a start with all states 0."""
        root, states = parent.root, self.model.states
        if root.end == math.inf or not any(id_ in period.changes for id_ in states):
            return False
        return root.start == period.start or all(self.initial[root.sources[id_]] == 0 for id_ in states)

    def _add_newton_calls(self, sources: Mapping[str, int], allow_negative: bool) -> dict[str, int]:
        """Return the slots of the solver's results, by the ids whose start values they replace."""
        arguments = (
            *(sources[id_] for id_ in (*self.model.states, *self.constants)),
            self.get_constant_slot(float(allow_negative)),
        )
        mask = self._merge_masks(arguments)
        results = {RATE_FACTOR: self._add_slot(math.nan)} | {
            id_: self._add_slot(math.nan, mask) for id_ in self.model.states
        }
        self.calls += [(-1 - index, slot, arguments) for index, slot in enumerate(results.values())]
        return results

    def _compute_sources(
        self, experiment: Experiment, parent: Segment | None, period: Period, start: float
    ) -> dict[str, int]:
        for id_ in period.changes:
            if id_ not in self.model.initial:
                raise InputError(
                    f"Experiment '{experiment.id}' sets '{id_}', which is no state or constant of the model."
                )
        if parent is None:
            sources = self._compute_initial_slots(experiment, start, period.changes, {})
        else:

            def get_parent_slot(id_: str) -> int:
                is_parameter = id_ in self._parameter_slots and id_ not in self.model.rates
                return (
                    self._parameter_slots[id_]
                    if is_parameter
                    else self._get_slot_at_time(parent, parent.last_time, id_)
                )

            inherited = {id_: get_parent_slot(id_) for id_ in self.model.states if id_ not in period.changes}
            if period.resets_constants:
                sources = self._compute_initial_slots(experiment, start, period.changes, inherited)
            else:
                get_slot = lambda id_: self.get_constant_slot(start) if id_ == TIME.name else get_parent_slot(id_)  # noqa: E731
                changed = {id_: self._add_change(value, get_slot) for id_, value in period.changes.items()}
                sources = parent.sources | inherited | changed
        return sources

    def _compute_initial_slots(
        self, experiment: Experiment, start: float, changes: Mapping[str, Expr], inherited: Mapping[str, int]
    ) -> dict[str, int]:
        """Return the slots of all states and constants at a start. Initial assignments see the changes."""
        sources = dict(self._initial_slots)
        formulas = {id_: value for id_, value in self.model.initial.items() if id_ not in sources} | dict(changes)

        def get_model_slot(id_: str) -> int:
            return sources[id_] if id_ in sources else self._get_external_slot(experiment, start, id_)

        def get_change_slot(id_: str) -> int:
            return self._parameter_slots[id_] if id_ in self._parameter_slots else get_model_slot(id_)

        for id_, value in changes.items():
            if all(symbol.name in self._parameter_slots for symbol in value.free_symbols):
                sources[id_] = self._add_formula(formulas.pop(id_), get_change_slot)
        for id_ in sort_definitions({**self.model.rules, **formulas}, formulas) if formulas else ():
            if id_ in formulas:
                sources[id_] = self._add_formula(formulas[id_], get_change_slot if id_ in changes else get_model_slot)
        return sources | dict(inherited)


def _slice_inputs(experiment: Experiment, start: float, end: float) -> Experiment:
    """Return `experiment` with its inputs from `start` to `end`, so that no segment's tables hold all the knots."""
    if not experiment.inputs:
        return experiment
    return replace(experiment, inputs={id_: slice_curve(curve, start, end) for id_, curve in experiment.inputs.items()})
