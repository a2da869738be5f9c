"""The one entry point through which other estimators start a global search of the whole model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sbml_estimate.estimation.protocol import Candidate, Outcome, Run
from sbml_estimate.estimation.runtime.registry import load_estimator


def search_whole_model(
    run: Run,
    start_count: int | None = None,
    incumbent: Candidate | None = None,
    use_start_values: bool = True,
    start_methods: Sequence[str] = (),
) -> Outcome:
    """Return the outcome of `multistart` on `run.problem`, with `start_count` starts or, if None, until convergence.

    `incumbent` replaces the problem's start values. `start_methods` supply further start points. The search
    runs in `run` itself, not in a delegate, so it draws the same starts as the method `multistart` with the same seed.
    """
    values = run.objective.transform.to_dict(incumbent.x) if incumbent else None
    options = {"starts": start_count, "start_values": values, "use_start_values": use_start_values or bool(incumbent)}
    return load_estimator("multistart", {**options, "start_methods": tuple(start_methods)}).run(run)


def try_method(run: Run, method: str, options: Mapping[str, Any]) -> Outcome:
    """Return the outcome of `method`. If it refuses or fails, return one with no candidates and a note of the cause."""
    try:
        return run.delegate(method, options)
    except OSError:  # A lost cluster or an unwritable checkpoint would end the next method as well.
        raise
    except Exception as error:
        return Outcome([], notes=[f"Continued without {method} ({type(error).__name__}): {error}"])
