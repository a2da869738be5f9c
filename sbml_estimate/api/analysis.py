"""The interface of an analysis that is added to a result, and the locked, checkpointed job that runs one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sbml_estimate.api.analysis_content import read_content
from sbml_estimate.api.result_arguments import get_result_directory
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.formats.results import checkpoint_store, result_directory
from sbml_estimate.report import page

if TYPE_CHECKING:
    from sbml_estimate.api.result import Result
    from sbml_estimate.estimation.protocol import Run
    from sbml_estimate.estimation.runtime.settings import RunSettings
    from sbml_estimate.fitting.result import FitRecord, TerminationReason
    from sbml_estimate.report.sections import PageContent, Section

Output = TypeVar("Output")
Value = TypeVar("Value")


class Analysis(ABC, Generic[Output]):
    """Computes an `Output` from a fit. `name` is its key in `analysis.registry.ANALYSES`."""

    name: str

    @abstractmethod
    def run(self, result: Result, **arguments: Any) -> Any:
        """Run the analysis. `resume` passes the job's request, and `workers`, `time_limit`, `client` and `progress`."""

    @abstractmethod
    def save(self, output: Output, directory: Path) -> None:
        """Write `output` to the analysis's registered files in `directory`."""

    @abstractmethod
    def load(self, directory: Path) -> Output | None:
        """Return the output stored in `directory`, or None."""

    @abstractmethod
    def report_sections(self, record: FitRecord, output: Output) -> Iterable[Section]:
        """Return the report's sections for `output`."""

    def extend_content(self, content: PageContent, record: FitRecord, output: Output) -> PageContent:
        """Return `content` with the sections of `output`. Override this to revise the report's intervals too."""
        return replace(content, sections=[*content.sections, *self.report_sections(record, output)])

    @contextmanager
    def open_job(self, result: Result, request: Mapping[str, Any]) -> Iterator[AnalysisJob[Output]]:
        """Lock the directory of `result`, and yield a job. `request` holds the JSON arguments that resume it."""
        directory = get_result_directory(result)
        with checkpoint_store.lock_directory(directory):
            yield AnalysisJob(self, result, request, directory)


@dataclass
class AnalysisJob(Generic[Output]):
    """One invocation of an analysis. Nothing is written if `directory` is None."""

    analysis: Analysis[Output]
    result: Result
    request: Mapping[str, Any]
    directory: Path | None
    termination_reason: TerminationReason = "finished"

    def execute(self, compute: Callable[[Run], Value], settings: RunSettings) -> Value:
        """Return `compute(run)`, run with the workers, time limit and progress of `settings`, and checkpointed."""
        name, directory, checkpoint = self.analysis.name, self.directory, None
        if directory:
            result_directory.check_analysis_files(directory, name)
            checkpoint = checkpoint_store.begin_job(directory, name, self.request)
        try:
            objective = self.result.problem.objective(self.result.engine)
            value, self.termination_reason = run_supervised(compute, objective, settings, checkpoint)
        except Exception:
            if directory and not checkpoint_store.has_task_results(directory, name):
                checkpoint_store.end_job(directory, name)
            raise
        return value

    def finish(self, output: Output | None) -> None:
        """Save `output` unless it is None, rewrite the report, and delete the checkpoint unless interrupted."""
        if self.directory is None:
            return
        if output is not None:
            self.analysis.save(output, self.directory)
        page.write_report(self.result.core, self.directory, read_content(self.result.core, self.directory))
        if self.termination_reason == "interrupted":
            # Saving a refitted result has deleted the checkpoint.
            checkpoint_store.begin_job(self.directory, self.analysis.name, self.request)
        else:
            checkpoint_store.end_job(self.directory, self.analysis.name)
