"""Run supervision: the time limit, Ctrl-C and progress updates."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sbml_estimate.estimation.protocol import TerminationReason
from sbml_estimate.estimation.runtime.context import RunContext
from sbml_estimate.estimation.runtime.run import DrivenRun
from sbml_estimate.estimation.runtime.settings import RunSettings

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective

ReturnValue = TypeVar("ReturnValue")

_POLL_INTERVAL_SECONDS = 0.05


def run_supervised(
    function: Callable[[DrivenRun], ReturnValue],
    objective: Objective | None,
    settings: RunSettings | None = None,
    checkpoint: Path | None = None,
) -> tuple[ReturnValue, TerminationReason]:
    """Return `function(run)` and the termination reason. Tasks recorded in `checkpoint` are not repeated."""
    with Driver(settings or RunSettings(), checkpoint) as driver:
        return driver.supervise(function, objective)


class Driver(RunContext):
    """Supervises runs in a shared context."""

    def supervise(
        self,
        function: Callable[[DrivenRun], ReturnValue],
        objective: Objective | None,
        stage: str = "",
        deadline: float | None = None,
    ) -> tuple[ReturnValue, TerminationReason]:
        """Return `function(run)` and the termination reason. `deadline` defaults to the time limit.

        `function` runs in another thread, since Python handles Ctrl-C only between its own instructions, and a
        compiled loop may run for minutes. Each call on one driver needs a distinct `stage`. If `objective` is
        None, `function` must not use the run's `problem`, `objective`, `check` or `delegate`.
        """
        run = DrivenRun(self, objective, stage, self.settings.timeout_seconds if deadline is None else deadline)
        self.active_runs = [run]
        future = self._runner.submit(lambda: function(run))
        ending: TerminationReason = "finished"
        try:
            try:
                self._poll_until_done(future, run)
            except KeyboardInterrupt:
                ending = "interrupted"
                run.stop.set()
                self.progress.say("Stopping, to keep the best so far. Press Ctrl-C again to quit at once.")
                self._poll_until_done(future, run)
            if ending == "finished" and (run.stop.is_set() or not run.remaining()):
                ending = "time limit"
            return future.result(), ending
        finally:
            for active_run in list(self.active_runs):
                active_run.stop.set()
            self.progress.clear()

    def _poll_until_done(self, future: concurrent.futures.Future, root: DrivenRun) -> None:
        while not future.done():
            for run in list(self.active_runs):
                if root.stop.is_set() or not run.remaining():
                    run.stop.set()
            self.progress.draw(self.clock.get_elapsed_seconds(), root.deadline)
            concurrent.futures.wait([future], _POLL_INTERVAL_SECONDS)
