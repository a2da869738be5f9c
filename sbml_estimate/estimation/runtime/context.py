"""The resources of a run: its executor, checkpoint, clock and progress display."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from sbml_estimate.engine.compilation_progress import hide_compilation_progress
from sbml_estimate.engine.parallel import use_workers
from sbml_estimate.estimation.runtime.checkpoint import CheckpointLog
from sbml_estimate.estimation.runtime.clock import Clock
from sbml_estimate.estimation.runtime.dask_executor import DaskExecutor
from sbml_estimate.estimation.runtime.progress import Progress
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.estimation.runtime.thread_executor import BackgroundThread, ThreadExecutor


class RunContext:
    """The state that the runs of one fit, profile or sampling share.

    Attributes:
        engine: The engine of new runs.
        active_runs: The current `DrivenRun`, followed by its delegates.
        is_replaying: Whether every task result so far came from the checkpoint. The time limit is suspended until
            then, so that a run that was killed just before its limit restores all its results.
    """

    def __init__(self, settings: RunSettings, checkpoint: Path | None = None, clock: Clock | None = None) -> None:
        self.settings = settings
        self.engine = settings.engine
        self.progress = Progress(settings.progress)
        self.active_runs: list[Any] = []
        self.checkpoint_log: CheckpointLog | None = None
        self.executor: ThreadExecutor | DaskExecutor
        with ExitStack() as stack:
            stack.enter_context(use_workers(settings.thread_count))
            if settings.client is None:
                self.executor = ThreadExecutor()
            else:
                self.executor = stack.enter_context(closing(DaskExecutor(settings.client, self.progress.say)))
            if checkpoint is not None:
                self.checkpoint_log = stack.enter_context(closing(CheckpointLog(checkpoint, self.progress.say)))
            elapsed_seconds = 0.0 if self.checkpoint_log is None else self.checkpoint_log.elapsed_seconds
            self.clock = clock or stack.enter_context(closing(Clock()))
            self.clock.resume_from(elapsed_seconds)
            if not settings.progress:
                stack.enter_context(hide_compilation_progress())
            self._runner = stack.enter_context(closing(BackgroundThread()))
            self._resources = stack.pop_all()
        self.is_replaying = bool(self.checkpoint_log)
        if self.checkpoint_log:
            self.progress.say(f"Resuming with {len(self.checkpoint_log)} finished tasks, from {elapsed_seconds:.0f} s.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
