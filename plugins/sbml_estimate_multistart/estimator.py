"""The `multistart` estimator."""

from __future__ import annotations

from dataclasses import dataclass

from sbml_estimate.estimation.protocol import Outcome, Run
from sbml_estimate.plugin_api.problem import Problem
from sbml_estimate_multistart.options import MultistartOptions


@dataclass(frozen=True)
class Multistart(MultistartOptions):
    """Bounded Gauss-Newton fits of the whole model, from many starts and from hops around the best fits."""

    def check(self, problem: Problem) -> str | None:
        unknown = sorted(set(self.start_values or ()) - {parameter.id for parameter in problem.parameters})
        return f"start_values names '{unknown[0]}', which is not estimated." if unknown else None

    def run(self, run: Run) -> Outcome:
        from sbml_estimate_multistart.search import Search

        return Search(self, run).find_optimum()
