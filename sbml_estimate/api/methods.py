"""The installed estimators."""

from sbml_estimate.estimation.runtime.registry import Method, describe_methods


def methods() -> dict[str, Method]:
    """Return each estimator's `.purpose`, `.options` and `.package` by name, or its `.fault` if it fails to load."""
    return {method.name: method for method in describe_methods()}
