"""The stored measurements, turned into the figures that the table and the plot show."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from peers import store
from peers.accuracy import match_accuracy
from peers.store import Record

from comparison.measurements import OURS, SEARCHERS


@dataclass(frozen=True)
class Time:
    """A time, or a ratio of times. `at_least` marks a lower bound."""

    value: float
    at_least: bool = False

    def __str__(self) -> str:
        return ">" * self.at_least + format_number(self.value)

    def over(self, value: float) -> "Time":
        return Time(self.value / value, self.at_least)


@dataclass(frozen=True)
class Cost:
    """One evaluation here and in AMICI: at our accuracy (`matched`), and at the usual tolerance if that was timed."""

    problem: str
    mode: str
    ours: Record
    matched: Record
    usual: Record | None

    def ratio(self, step: Record) -> Time:
        return get_step_time(step).over(self.ours["ms"])


@dataclass(frozen=True)
class Race:
    """The time of each tool to the best known fit. A peer that cannot express the problem is left out."""

    problem: str
    records: dict[str, Record]

    @property
    def times(self) -> dict[str, Time]:
        return {
            tool: Time(entries["seconds_to_target"] or entries["cap"], not entries["solved"])
            for tool, entries in self.records.items()
            if "unable" not in entries
        }

    @property
    def ratio(self) -> Time | None:
        """Return the best peer's time over ours, once every tool has been measured. If we never got there it is 0."""
        if set(self.records) != {OURS, *SEARCHERS}:
            return None
        times = self.times
        own_result = times.pop(OURS)
        best = min(times.values(), key=lambda time: (time.value, time.at_least))
        return Time(0) if own_result.at_least else best.over(own_result.value)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def read_results_by_problem(name: str) -> dict[str, dict[str, Record]]:
    """Return a file's results by problem, and then by the rest of their keys."""
    entries: dict[str, dict[str, Record]] = {}
    for key, result in store.read_results(name)["results"].items():
        problem, _, subkey = key.partition("/")
        entries.setdefault(problem, {})[subkey] = result
    return entries


def get_step_time(step: Record) -> Time:
    return Time(step["ms"], step["error"] is None)


def read_costs(method: str) -> list[Cost]:
    entries = []
    for problem, results in read_results_by_problem("cost").items():
        if OURS in results and (ladder := results.get(method, {}).get("ladder")):
            default_step = next((step for step in ladder if step["rtol"] == 1e-8), None)
            matched_step = match_accuracy(ladder, results[OURS]["error"])
            entries.append(Cost(problem, method, results[OURS], matched_step, default_step))
    return entries


def read_quickest_costs() -> list[Cost]:
    """Return each problem's cost in the quicker of AMICI's measured modes."""
    costs = sorted([*read_costs("forward"), *read_costs("adjoint")], key=lambda cost: -cost.matched["ms"])
    return sorted({cost.problem: cost for cost in costs}.values(), key=lambda cost: cost.problem)


def read_races() -> list[Race]:
    return [Race(problem, results) for problem, results in read_results_by_problem("best").items()]


def compute_geometric_mean(ratios: Iterable[Time]) -> Time:
    values = [(ratio.value, ratio.at_least) for ratio in ratios]
    if not all(value for value, _ in values):
        return Time(0)
    return Time(statistics.geometric_mean(value for value, _ in values), any(bound for _, bound in values))
