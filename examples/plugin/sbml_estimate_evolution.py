"""Differential evolution (rand/1/bin), as an example of an estimator in a package of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sbml_estimate import InputError
from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run, Task, option
from sbml_estimate.estimation.starts import random_start
from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.problem.problem import Problem
from sbml_estimate.report.sections import Section
from sbml_estimate.report.style import create_panels, label_axes, use_plot_style

_MAX_PARAMETERS = 50


@dataclass(frozen=True)
class Evolution:
    """Differential evolution, followed by a local fit from its best member."""

    population: int = option(20, "The number of points in the population.")
    generations: int = option(30, "The number of generations.")
    crossover: float = option(0.9, "The probability that a trial point takes each coordinate from the mutant.")

    def __post_init__(self) -> None:
        if self.population < 4:
            raise InputError(f"`population` must be at least 4, got {self.population}.")

    def check(self, problem: Problem) -> str | None:
        if len(problem.parameters) > _MAX_PARAMETERS:
            return f"it is too slow for more than {_MAX_PARAMETERS} parameters. Use multistart."
        return None

    def run(self, run: Run) -> Outcome:
        members = run.map("members", _draw_member, range(self.population), each=run.offer)
        history = []
        while len(history) < self.generations and not run.stop.is_set():
            evolve = partial(self._evolve_member, np.array([member.x for member in members]))
            # After a stop, a map returns only the results of the first tasks.
            survivors = run.map("challenges", evolve, members, each=run.offer)
            members[: len(survivors)] = survivors
            history.append(min(member.value for member in members))
        best = min(members, key=lambda member: member.value)
        return Outcome(run.map("local fits", _refine_member, [best]), details={"best_by_generation": history})

    def report_sections(self, result: FitRecord) -> Iterator[Section]:
        if history := result.details.get("best_by_generation"):
            yield _build_history_section(history)

    def _evolve_member(self, points: np.ndarray, task: Task, member: Candidate) -> Candidate:
        base, plus, minus = task.rng.choice(points, 3, replace=False)
        mutant = np.clip(base + task.rng.uniform(0.5, 1) * (plus - minus), task.objective.lower, task.objective.upper)
        x = np.where(task.rng.random(len(mutant)) < self.crossover, mutant, member.x)
        value = task.objective.value(x)
        return Candidate(x, value, "evolved") if value <= member.value else member


@use_plot_style
def _build_history_section(history: list[float]) -> Section:
    generations = range(1, len(history) + 1)
    figure, (panel,) = create_panels(1)
    panel.plot(generations, history, ".-")
    label_axes(panel, "generation", "objective")
    table = {"Generation": generations, "Best objective": history}
    return Section("Evolution", "The best objective in the population after each generation.", figure, table)


def _draw_member(task: Task, _: int) -> Candidate:
    x = random_start(task.objective, task.rng)
    return Candidate(x, task.objective.value(x), "drawn")


def _refine_member(task: Task, start: Candidate) -> Candidate:
    return descend(task.objective, start.x, stop=task.stop)
