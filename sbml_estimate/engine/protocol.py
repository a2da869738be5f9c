"""The interface that an engine implements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    import numpy as np

    from sbml_estimate.engine.evaluation import Evaluation
    from sbml_estimate.engine.program import Program


@dataclass(frozen=True)
class EngineCapabilities:
    """The properties of an engine on which a caller may branch."""

    has_exact_derivatives: bool  # False for finite differences, which need a tight tolerance.
    relative_cost: int  # Of a Jacobian, with the compiled engine at 1.


class Workspace(Protocol):
    """One thread's `Evaluation`, with `run` and `adjoint` set, and the engine's state behind it."""

    evaluation: Evaluation

    def allocate_jacobian(self) -> None:
        """Set `evaluation.jacobian` and `evaluation.tangents`, which a gradient does not need."""

    def multiply_gram_matrix(self, weights: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return `J.T @ (weights * (J @ direction))` for the last run's Jacobian J, shaped (outputs, parameters)."""

    def describe_failure(self, outcome: int) -> str:
        """Return the error message for the last run, whose status was `outcome`."""


class Engine(Protocol):
    """Computes the states and sensitivities of a plan. Threads share an instance."""

    capabilities: ClassVar[EngineCapabilities]

    def __init__(self, program: Program) -> None:
        """Prepare `program`, or raise `UnsupportedError` if the engine cannot run it."""

    def create_workspace(self) -> Workspace:
        """Return a new workspace for the calling thread."""
