"""Noise models: the interface, the bundled ones, and the registry through which all other modules find them."""

from __future__ import annotations

import re

from sbml_estimate.errors import InputError
from sbml_estimate.problem.noise_models.counts import NegativeBinomialNoise, PoissonNoise
from sbml_estimate.problem.noise_models.interface import NoiseModel
from sbml_estimate.problem.noise_models.laplace import LaplaceNoise
from sbml_estimate.problem.noise_models.normal import NormalNoise
from sbml_estimate.problem.noise_models.student_t import StudentTNoise

__all__ = ["DEFAULT_NOISE_MODEL", "NoiseModel", "get_noise_model", "list_noise_models", "register_noise_model"]

ENTRY_POINT_GROUP = "sbml_estimate.noise_models"
DEFAULT_NOISE_MODEL = NormalNoise()
_BUNDLED = (
    DEFAULT_NOISE_MODEL,
    LaplaceNoise(),
    StudentTNoise(),
    PoissonNoise(),
    NegativeBinomialNoise(),
)
_registry: dict[str, NoiseModel] = {model.name: model for model in _BUNDLED}


def register_noise_model(model: NoiseModel) -> None:
    """Make `model` available under `model.name` in this process. A bundled model cannot be replaced."""
    if not isinstance(model, NoiseModel):
        raise InputError(f"`model` must be an instance of a NoiseModel subclass, got {model!r}.")
    name = getattr(model, "name", "")
    if not re.fullmatch(r"(?!log)[a-z][a-z0-9-]*", name):
        raise InputError(f"The noise model name {name!r} must match [a-z][a-z0-9-]* and not start with 'log'.")
    if any(name == bundled.name for bundled in _BUNDLED):
        raise InputError(f"The noise model name {name!r} belongs to a bundled model. Choose another name.")
    _registry[name] = model


def get_noise_model(name: str) -> NoiseModel:
    """Return the noise model that is registered or installed under `name`, or raise InputError."""
    load_installed_noise_model(name)
    if name not in _registry:
        raise InputError(
            f"The noise model {name!r} is not registered. Install the package that provides it, "
            f"or choose from: {', '.join(_registry)}."
        )
    return _registry[name]


def load_installed_noise_model(name: str) -> None:
    """Register the class of the entry point `name`, if there is one and `name` is not registered yet."""
    if name in _registry:
        return
    from importlib.metadata import entry_points

    points = {point.value: point for point in entry_points(group=ENTRY_POINT_GROUP, name=name)}
    if len(points) > 1:
        raise InputError(f"The noise model {name!r} has several providers: {', '.join(points)}. Keep one installed.")
    for target, point in points.items():
        try:
            model = point.load()()
        except Exception as error:  # Third-party code can raise anything.
            raise InputError(
                f"The noise model {name!r} cannot be loaded from {target}: {error!r}. Reinstall its package."
            ) from error
        if getattr(model, "name", None) != name:
            raise InputError(f"The entry point {name!r} must be a NoiseModel subclass of that `name`, got {target}.")
        register_noise_model(model)


def list_noise_models() -> list[NoiseModel]:
    """Return the registered noise models, the bundled ones first."""
    return list(_registry.values())
