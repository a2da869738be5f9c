"""The estimator interface: its options, the `Run` that it receives, and the `Outcome` that it returns.

An estimator holds only its algorithm. Seeds, the time limit, workers, checkpoints, scoring and saving are the core's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from sbml_estimate.estimation.cancellation import CancellationToken
    from sbml_estimate.problem.objective import Objective
    from sbml_estimate.problem.problem import Problem

__all__ = ["Candidate", "Estimator", "Outcome", "Run", "Task", "option"]

Item = TypeVar("Item")
TaskResult = TypeVar("TaskResult")
Value = TypeVar("Value")

TerminationReason = Literal["finished", "time limit", "interrupted"]


def option(default: Value, doc: str) -> Value:
    """Declare a field of an estimator as an option: `starts: int = option(100, "How many local fits to run.")`.

    Its type may be `bool`, `int`, `float`, `str`, a `Literal`, a `tuple[X, ...]`, a `Mapping[str, X]`, or a union of
    these and `None`. The core converts and checks what users give; check ranges in `__post_init__`, with `InputError`.
    """
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point that an estimator reached on the whole problem.

    Attributes:
        x: On the search scale, in the order of `Problem.parameters`.
        value: The objective there, or `inf` for a start that failed.
        status: The termination reason, or the cause of a failure. Reports count equal ones.
        iterations: The iteration count.
    """

    x: np.ndarray
    value: float
    status: str = "converged"
    iterations: int = 0


@dataclass(frozen=True, eq=False)
class Outcome:
    """The return value of `Estimator.run`.

    Attributes:
        candidates: The final point of each start, failures included, in any order. The lowest value becomes the fit.
        details: Method-specific results, as strings, numbers, lists and dicts. They are stored in `result.json`.
        notes: Sentences for the user, which are printed with the result and stored with it.
        arrays: Results too large for JSON, such as draws. They are stored in `arrays.npz`.
        refinable: Whether the driver may refine the best candidate, after expanding an assumed bound or when
            the engines disagree. False when the point must be reported as the method left it.
    """

    candidates: tuple[Candidate, ...] | list[Candidate]
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] | list[str] = ()
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    refinable: bool = True

    @property
    def best(self) -> Candidate | None:
        """The first candidate with the lowest finite value, if any is finite."""
        finite = (candidate for candidate in self.candidates if np.isfinite(candidate.value))
        return min(finite, key=lambda candidate: candidate.value, default=None)


@dataclass(frozen=True, eq=False)
class Task:
    """The context of one task of a `Run.map`, on a local thread or a cluster worker.

    Attributes:
        objective: The run's objective.
        engine: The engine that the user requested. Pass it to any other `Objective` that the task creates.
        stop: Poll it in long loops, or pass it to `descend`, and return the best result once it is set.
        entropy: The seed of `rng`.
    """

    objective: Objective
    engine: str
    stop: CancellationToken
    entropy: tuple[int, ...]

    @cached_property
    def rng(self) -> np.random.Generator:
        """This task's generator, which depends only on the seed, the map's label and the item's index."""
        return np.random.default_rng(self.entropy)


class Run(Protocol):
    """The services that the driver provides to an estimator.

    With one seed and no time limit, an estimator that draws only from `rng` and `Task.rng`, and never decides by the
    clock, gives one result whatever the number of workers, and whether or not it was interrupted.

    Attributes:
        problem: The problem to fit.
        objective: Its objective, on the search scale.
        engine: The engine that the user requested: "auto", "compiled" or "roadrunner".
        rng: For draws outside `map`.
        stop: Set at the time limit and on Ctrl-C. Return the best result promptly.
    """

    problem: Problem
    objective: Objective
    engine: str
    rng: np.random.Generator
    stop: CancellationToken

    def remaining(self) -> float:
        """Return the remaining seconds, or `inf` without a time limit."""

    def say(self, text: str) -> None:
        """Print `text` on stderr. Use `Outcome.notes` for messages to store with the result."""

    def offer(self, candidate: Candidate) -> None:
        """Make `candidate` the incumbent if its value is the lowest so far. A cancelled run returns the incumbent."""

    def map(
        self,
        label: str,
        function: Callable[[Task, Item], TaskResult],
        items: Iterable[Item],
        each: Callable[[TaskResult], None] | None = None,
    ) -> list[TaskResult]:
        """Return `function(task, item)` for each item, in order, computed in parallel and checkpointed.

        A resumed run calls the estimator again from the top, and finished tasks are then read back, not computed.
        So put all slow work in maps, even one of a single item, and make the same calls in the same order.

        Once `stop` is set no more tasks start: the list then covers only a prefix of `items`, with at least one result.

        Args:
            label: A plural noun for the progress bar, such as "starts". It may be used again, with fresh generators.
            function: A top-level function, a method of the estimator, or a `functools.partial` of either that holds
                what the items share. It and the items are pickled for a cluster. It must not change what it is given.
                It returns None, numbers, text, arrays, enums, and lists, tuples, dicts and dataclasses of these.
            each: Called with each result as it arrives, in no fixed order: `each=run.offer` shows the best so far.
        """

    def delegate(
        self,
        method: str,
        options: Mapping[str, Any] | None = None,
        *,
        problem: Problem | None = None,
        time_limit: float | None = None,
    ) -> Outcome:
        """Run another installed estimator, on this problem or another, within this run's time and checkpoints."""

    def check(self, method: str, options: Mapping[str, Any] | None = None) -> str | None:
        """Return why `method` does not apply to this problem, or None if it applies."""


class Estimator(Protocol):
    """A frozen dataclass whose fields are its options (see `option`), and whose docstring's first line describes it.

    Name the class in the entry-point group `sbml_estimate.estimators`. `methods` imports every estimator, so import
    heavy libraries inside `run`. The optional method `report_sections(self, result: FitRecord)` yields a
    `sbml_estimate.report.sections.Section` for each part that the estimator adds to the report.
    """

    def check(self, problem: Problem) -> str | None:
        """Return why this method does not apply to `problem`, with a remedy, or None if it applies."""

    def run(self, run: Run) -> Outcome:
        """Search `run.problem`, and return the candidates."""
