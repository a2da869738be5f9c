"""The `alternating-regression` estimator."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sbml_estimate.estimation.protocol import Outcome, Run, option
from sbml_estimate.plugin_api.estimation import FitRecord
from sbml_estimate.plugin_api.problem import Problem
from sbml_estimate.report.sections import Section
from sbml_estimate_alternating_regression.options import RegressionOptions


@dataclass(frozen=True)
class AlternatingRegression(RegressionOptions):
    """Rate laws and power laws regressed on the measured time courses, then refined on the model."""

    starts_only: bool = option(False, "Return the regressions of the rate laws as they are, as start points.")

    def check(self, problem: Problem) -> str | None:
        from sbml_estimate_alternating_regression.model_structure import ModelStructure

        if any(experiment.actions or experiment.inputs for experiment in problem.experiments):
            return "the experiments have a protocol or measured inputs. Use the method 'multistart' or 'subsystems'."
        return ModelStructure(problem).check_applicability()

    def run(self, run: Run) -> Outcome:
        from sbml_estimate_alternating_regression.model_fitting import fit_model

        return fit_model(run, self, self.starts_only)

    def report_sections(self, result: FitRecord) -> Iterator[Section]:
        from sbml_estimate_alternating_regression.plots import build_sections

        return build_sections(result.details)
