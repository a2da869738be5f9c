"""Estimators for testing the driver, and a way to make entry points for them."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Outcome, option
from sbml_estimate.estimation.starts import random_start


def install_plugin(directory, package, **methods):
    """Write a distribution's metadata into a directory, and return the directory for putting on the search path."""
    info = directory / f"{package}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    points = "".join(f"{name} = {target}\n" for name, target in methods.items())
    (info / "entry_points.txt").write_text(f"[sbml_estimate.estimators]\n{points}")
    return directory


@dataclass(frozen=True)
class Starts:
    """A few local fits. The variable SIGNAL_AT, such as `9:3`, has the process send itself signal 9 in start 3."""

    count: int = option(6, "How many.")
    refinable: bool = option(True, "Whether the driver may search on.")

    def check(self, problem):
        return None if self.count else "it has no starts."

    def run(self, run):
        fits = run.map("starts", self.start, range(self.count), each=run.offer)
        details = {"first": np.float64(fits[0].value), "open": (np.inf, 1)}
        return Outcome(fits, details, ["A note."], {"draws": run.rng.random((2, 3))}, self.refinable)

    def start(self, task, index):
        number, _, point_index = os.environ.get("SIGNAL_AT", "").partition(":")
        if point_index == str(index):
            signal.raise_signal(int(number))
            while not task.stop.is_set():
                time.sleep(0.01)
        return descend(task.objective, random_start(task.objective, task.rng), stop=task.stop)


@dataclass(frozen=True)
class Delegating:
    """Gives `waiting` a moment, and then calls `starts`."""

    def check(self, problem):
        return None

    def run(self, run):
        waited = run.delegate("waiting", time_limit=0.1)
        return Outcome(run.delegate("starts", {"count": 2}).candidates, {**waited.details, "no": run.check("nothing")})


@dataclass(frozen=True)
class Waiting:
    """Offers the start values, and returns nothing once it is stopped."""

    def check(self, problem):
        return None

    def run(self, run):
        run.offer(Candidate(run.objective.start, run.objective.value(run.objective.start)))
        while not run.stop.is_set():
            time.sleep(0.01)
        return Outcome([], {"until": time.time()})


@dataclass(frozen=True)
class Crashing:
    """Has a bug."""

    def check(self, problem):
        return None

    def run(self, run):
        return Outcome([Candidate(np.zeros(99), 0.0)])


METHODS = {kind.__name__.lower(): f"fake_plugins:{kind.__name__}" for kind in (Starts, Delegating, Waiting, Crashing)}
