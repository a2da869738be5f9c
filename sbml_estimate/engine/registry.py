"""The engines by name. An engine's module is imported on first use."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from sbml_estimate.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from sbml_estimate.engine.program import Program
    from sbml_estimate.engine.protocol import Engine

ENGINE_CLASSES = {
    "compiled": "sbml_estimate.engine.compiled.engine:CompiledEngine",
    "roadrunner": "sbml_estimate.engine.roadrunner.engine:RoadRunnerEngine",
}

SEARCH_ENGINE = "compiled"
"""The engine that "auto" tries first."""

REFERENCE_ENGINE = "roadrunner"
"""The engine that computes reported values, and to which "auto" falls back."""


def list_engine_choices() -> tuple[str, ...]:
    """Return the valid values of an `engine` argument."""
    return ("auto", *ENGINE_CLASSES)


def validate_engine_name(name: str) -> None:
    if name not in (choices := list_engine_choices()):
        raise InputError(f"There is no engine {name!r}. Choose from: {', '.join(choices)}.")


def create_engine(name: str, program: Program) -> tuple[str, Engine, str | None]:
    """Return the resolved name, the engine for `program`, and a note if "auto" fell back to the reference engine."""
    resolved_name = SEARCH_ENGINE if name == "auto" else name
    try:
        return resolved_name, pkgutil.resolve_name(ENGINE_CLASSES[resolved_name])(program), None
    except UnsupportedError as error:
        if resolved_name == REFERENCE_ENGINE:
            raise
        if name != "auto":
            raise UnsupportedError(f"{error} Use the engine 'auto' or '{REFERENCE_ENGINE}'.") from None
        note = f"{error} libRoadRunner runs the model instead."
    return REFERENCE_ENGINE, create_engine(REFERENCE_ENGINE, program)[1], note
