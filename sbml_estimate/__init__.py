"""Parameter estimation for SBML, PySB, COPASI and PEtab models."""

from importlib import import_module
from typing import Any

from sbml_estimate.deferred_imports import defer_import
from sbml_estimate.errors import InputError, SimulationError, UnsupportedError
from sbml_estimate.garbage_collection import pause_garbage_collection

# Each public name and its module, which is imported on first use so that the package itself imports quickly.
_EXPORTS = {
    "Model": "api.model",
    "load_model": "api.model",
    "Problem": "api.problem",
    "load_problem": "api.problem",
    "simulate_data": "api.synthetic_data",
    "check": "api.check",
    "graph": "api.subsystems",
    "identify": "api.identify",
    "approximate": "api.approximate",
    "SSystem": "api.s_system",
    "load_s_system": "api.s_system",
    "fit": "api.fit",
    "methods": "api.methods",
    "resume": "api.resume",
    "Result": "api.result",
    "load_result": "api.result",
    "profile": "api.profile",
    "sample": "api.sample",
    "covariance": "api.covariance",
    "correlations": "api.covariance",
    "BetterFitWarning": "api.profile",
    "ConvergenceWarning": "api.sample",
    "load_samples": "api.sample",
    "sample_matrix": "api.pymc_bridge",
    "log_likelihood": "api.pymc_bridge",
    "predict": "api.prediction",
    "advise": "api.prediction",
    "compare": "api.prediction",
    "write_report": "api.plots",
    "plot_fit": "api.plots",
    "plot_residuals": "api.plots",
    "plot_estimates": "api.plots",
    "plot_starts": "api.plots",
    "plot_profiles": "api.plots",
    "plot_posterior": "api.plots",
    "plot_bands": "api.plots",
}

__all__ = ["InputError", "SimulationError", "UnsupportedError"]
__all__ += list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sbml-estimate")
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sbml_estimate.libsbml_import import accelerate_libsbml_import

    # Numba imports YAML for a configuration file that few users have.
    with pause_garbage_collection(), defer_import("yaml"), accelerate_libsbml_import():
        value = globals()[name] = getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
