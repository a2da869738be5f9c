"""A user's scikit-learn kernel: its description as JSON data, and its hyperparameters for one series."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.smoothing.gaussian_process.evidence import SeriesBatch, choose_hyperparameters, compute_deviance

_SCREENED_POINTS = 32
_MAX_EVALUATIONS = 60
"""Per hyperparameter."""
_EXAMPLE = '{"class": "Matern", "length_scale": 10, "nu": 1.5}'


def describe_kernel(kernel: Any) -> dict[str, Any]:
    """Return the class name and arguments of `kernel`, which is a kernel, its description, or that as JSON text."""
    description: dict[str, Any] = _describe_value(build_kernel(kernel))
    return description


def build_kernel(description: Any) -> Any:
    """Return the scikit-learn kernel of `description`. Only kernel classes that are already imported are looked up."""
    from sklearn.gaussian_process.kernels import Kernel

    try:
        kernel = _build_value(json.loads(description) if isinstance(description, str) else description)
        if isinstance(kernel, Kernel):
            covariance = kernel(points := np.array([[0.0], [1.0]]), points)
            if np.shape(covariance) == (2, 2) and np.isfinite(covariance).all():
                return kernel
        cause = "is no covariance function of time"
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        cause = f"is invalid ({error})"
    raise InputError(f"`kernel` {description!r} {cause}. Give a scikit-learn kernel, or JSON such as {_EXAMPLE}.")


@dataclass(frozen=True, eq=False)
class UserKernel:
    """A scikit-learn kernel on the time axis, scaled to unit mean variance. Values across a jump are independent."""

    kernel: Any
    jumps: np.ndarray
    variance: float
    time_step: float
    """The step of the central difference for slopes."""

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the covariances between two arrays of times, shaped (left, right)."""
        return self._match_segments(left, right) * (1.0 + self._evaluate(left, right))

    def compute_slope(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the derivative by the `left` time."""
        difference = self._evaluate(left + self.time_step, right) - self._evaluate(left - self.time_step, right)
        return self._match_segments(left, right) * difference / (2 * self.time_step)

    def _evaluate(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # With both arguments given, a `WhiteKernel` term is zero. The noise is estimated separately.
        return np.asarray(self.kernel(left[:, None], right[:, None])) / self.variance

    def _match_segments(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.equal.outer(*(np.searchsorted(self.jumps, times, side="right") for times in (left, right)))


def fit_user_kernel(kernel: Any, times: np.ndarray, jumps: np.ndarray, samples: SeriesBatch) -> UserKernel:
    """Return `kernel` with the free hyperparameters that maximise the marginal likelihood of the one series."""
    from scipy.optimize import minimize

    def build_candidate(theta: np.ndarray) -> UserKernel:
        candidate = kernel.clone_with_theta(theta) if len(theta) else kernel
        variance = float(np.mean(np.diag(candidate(times[:, None], times[:, None]))))
        return UserKernel(candidate, jumps, variance if variance > 0 else 1.0, 1e-4 * np.diff(times).min())

    def compute_objective(theta: np.ndarray) -> float:
        covariances = build_candidate(theta)(times, times)[None, None, None]
        try:
            return float(compute_deviance(covariances, samples, choose_hyperparameters(covariances, samples))[0])
        except np.linalg.LinAlgError:
            return np.inf

    theta = kernel.theta
    if len(theta):
        # The likelihood is flat where a length scale is far from the sampling interval, so the bounds are screened.
        lower, upper = np.clip(kernel.bounds, theta[:, None] - 25, theta[:, None] + 25).T
        points = np.random.default_rng(0).uniform(lower, upper, (_SCREENED_POINTS * len(theta), len(theta)))
        start = min([np.clip(theta, lower, upper), *points], key=compute_objective)
        options = {"maxfev": _MAX_EVALUATIONS * len(theta), "xatol": 0.02, "fatol": 0.02}
        bounds = np.transpose([lower, upper])
        theta = minimize(compute_objective, start, method="Nelder-Mead", bounds=bounds, options=options).x
    if not np.isfinite(compute_objective(theta)):
        raise InputError(f"`kernel` {kernel!r} is not positive definite on the sample times. Choose another kernel.")
    return build_candidate(theta)


def _list_subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _list_subclasses(subclass)


def _name_class(cls: type) -> str:
    return cls.__name__ if cls.__module__.startswith("sklearn.") else f"{cls.__module__}.{cls.__qualname__}"


def _describe_value(value: Any) -> Any:
    from sklearn.gaussian_process.kernels import Kernel

    if isinstance(value, Kernel):
        return {"class": _name_class(type(value)), **_describe_value(value.get_params(deep=False))}
    if isinstance(value, Mapping):
        return {name: _describe_value(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _describe_value(value.tolist())
    if isinstance(value, list | tuple):
        return [_describe_value(entry) for entry in value]
    if isinstance(value, float) and np.isinf(value):
        return {"float": str(value)}  # JSON has no infinite numbers.
    if isinstance(value, str | int | float | None):
        return value
    raise InputError(
        f"`kernel` has the argument {value!r}, which cannot be stored with a result. Use numbers, text and kernels as "
        "arguments, and put a function in a subclass of scikit-learn's `Kernel`."
    )


def _build_value(value: Any) -> Any:
    from sklearn.gaussian_process.kernels import Kernel

    if isinstance(value, list):
        return tuple(_build_value(entry) for entry in value)
    if not isinstance(value, Mapping):
        return value
    if value.keys() == {"float"}:
        return float(value["float"])
    arguments = {name: _build_value(entry) for name, entry in value.items() if name != "class"}
    if "class" not in value:
        return arguments
    classes = {_name_class(cls): cls for cls in _list_subclasses(Kernel)}
    if value["class"] not in classes:
        raise InputError(
            f"`kernel` names the class {value['class']!r}, which is not defined. Use one of scikit-learn's, such as "
            "Matern, or import the module that defines it first."
        )
    return classes[value["class"]](**arguments)
