"""The `subsystems` estimator."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sbml_estimate.estimation.protocol import Outcome, Run
from sbml_estimate.plugin_api.estimation import FitRecord
from sbml_estimate.report.sections import Section
from sbml_estimate_subsystems.options import SubsystemOptions

if TYPE_CHECKING:
    from sbml_estimate.plugin_api.problem import Problem


@dataclass(frozen=True)
class Subsystems(SubsystemOptions):
    """Fit small subsystems independently, with smoothed data as their inputs, then refine the whole model."""

    def check(self, problem: Problem) -> str | None:
        """Return None: any problem is accepted. One that does not split is fitted whole, with a note in the result."""
        return None

    def run(self, run: Run) -> Outcome:
        from sbml_estimate_subsystems.stages import run_stages

        return run_stages(self, run)

    def report_sections(self, result: FitRecord) -> Iterable[Section]:
        from sbml_estimate_subsystems.plots import build_sections

        return build_sections(result)
