"""The record of a fit, from which every report can be rebuilt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sbml_estimate.analysis.identifiability.summary import Summary
from sbml_estimate.estimation.protocol import Candidate, TerminationReason
from sbml_estimate.problem.problem import Problem
from sbml_estimate.stored_keys import stored_as

INACTIVE_NOTE = "No effect on the data, so not estimated"
UNCONFIRMED_SCORE_NOTE = "The score is the compiled engine's and is unconfirmed"


@dataclass(frozen=True, eq=False)
class FitRecord:
    """A fit and its score.

    Attributes:
        problem: The problem as it was fitted: assumed bounds as they ended, and parameters without effect fixed.
        estimates: The linear value of each of `problem.parameters`, in their order.
        nll: The negative log-likelihood.
        objective: `nll` plus the priors' terms.
        chi2: The weighted sum of squares.
        predictions: The simulated value for each row of `problem.measurements`.
        noise: Each row's standard deviation, on its observable's transformed scale.
        residuals: Each row's residual on that scale, in standard deviations.
        options: Every option of the method, defaults included.
        engine: The engine that the search ran on: "compiled" or "roadrunner".
        score_engine: The engine that gave `nll`: "roadrunner", or "compiled" if libRoadRunner failed or timed out.
        ending: The termination reason.
        seconds: Wall time, over all invocations of a resumed run.
        without_effect: The parameters that were to be estimated but cannot change any prediction.
        candidates: The final point of each start, the best first and failures last, with the search engine's values.
        details: The estimator's `Outcome.details`, as JSON would give them back: lists for tuples and arrays.
        arrays: The estimator's `Outcome.arrays`.
        notes: Sentences on the fit. Those on the problem are in `problem.notes`.
        summary: Standard errors, verdicts and measures of fit.
        provenance: The inputs' hashes, the settings and the libraries' versions, as plain data.
    """

    problem: Problem = field(metadata=stored_as("problem", is_external=True))
    estimates: Mapping[str, float] = field(metadata=stored_as("estimates"))
    nll: float = field(metadata=stored_as("nll"))
    objective: float = field(metadata=stored_as("objective"))
    chi2: float = field(metadata=stored_as("chi2"))
    predictions: np.ndarray = field(metadata=stored_as("predictions", is_external=True))
    noise: np.ndarray = field(metadata=stored_as("noise", is_external=True))
    residuals: np.ndarray = field(metadata=stored_as("residuals", is_external=True))
    method: str = field(metadata=stored_as("method"))
    options: Mapping[str, Any] = field(default_factory=dict, metadata=stored_as("options"))
    seed: int = field(default=0, metadata=stored_as("seed"))
    engine: str = field(default="compiled", metadata=stored_as("engine"))
    ending: TerminationReason = field(default="finished", metadata=stored_as("ending"))
    seconds: float = field(default=0.0, metadata=stored_as("seconds"))
    without_effect: tuple[str, ...] = field(default=(), metadata=stored_as("without_effect"))
    candidates: tuple[Candidate, ...] = field(default=(), metadata=stored_as("candidates", is_external=True))
    details: Mapping[str, Any] = field(default_factory=dict, metadata=stored_as("details"))
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, metadata=stored_as("arrays", is_external=True))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))
    summary: Summary = field(kw_only=True, metadata=stored_as("summary"))
    provenance: Mapping[str, Any] = field(default_factory=dict, metadata=stored_as("provenance"))
    score_engine: str = field(default="", metadata=stored_as("score_engine"))

    def __post_init__(self) -> None:
        if not self.score_engine:  # Format 1 records a failure of libRoadRunner only in a note.
            has_failed = any(note.startswith(UNCONFIRMED_SCORE_NOTE) for note in self.notes)
            object.__setattr__(self, "score_engine", "compiled" if has_failed else "roadrunner")

    def __repr__(self) -> str:
        return f"<Result of {self.method}: {len(self.estimates)} estimates, objective {self.objective:.6g}>"
