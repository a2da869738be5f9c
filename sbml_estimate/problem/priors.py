"""Prior distributions of parameters, with the names and arguments of PEtab."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import symengine
from symengine import Abs, log

from sbml_estimate.errors import InputError
from sbml_estimate.model.model import Expr
from sbml_estimate.stored_keys import stored_as

# A value at a bound may lie a few ulps outside it after a round trip through the log scale.
_BOUND_TOLERANCE = 1e-12

TAIL_PROBABILITY = 1e-6
"""The maximum prior probability that may lie beyond an assumed bound."""


@dataclass(frozen=True)
class _PriorFamily:
    """A distribution of `y`. Each function takes the arguments last.

    Attributes:
        arguments: Their names. Those called location, low and high may be negative.
        penalty: The negative log density.
        information: A non-negative approximation of its second derivative.
        frozen: The same distribution from `scipy.stats`, which is passed first.
    """

    arguments: tuple[str, ...]
    penalty: Callable[..., Any]
    information: Callable[..., Any]
    frozen: Callable[..., Any]
    positive: bool = False


def _compute_uniform_penalty(y: Expr, low: float, high: float) -> Expr:
    margin = _BOUND_TOLERANCE * max(abs(low), abs(high))
    inside = symengine.And(y >= low - margin, y <= high + margin)
    return symengine.Piecewise((math.log(high - low), inside), (symengine.oo, True))


def _compute_gamma_penalty(y: Expr, shape: float, scale: float) -> Expr:
    power = (1 - shape) * log(y) if shape != 1 else 0
    return power + y / scale + math.lgamma(shape) + shape * math.log(scale)


def _compute_gamma_information(y: Expr, shape: float, scale: float) -> Expr:
    return (shape - 1) / y**2 if shape > 1 else 1 / scale**2


_FAMILIES = {
    "uniform": _PriorFamily(
        ("low", "high"),
        _compute_uniform_penalty,
        lambda y, low, high: 0,
        lambda stats, low, high: stats.uniform(low, high - low),
    ),
    "normal": _PriorFamily(
        ("location", "scale"),
        lambda y, mean, sd: ((y - mean) / sd) ** 2 / 2 + math.log(sd * math.sqrt(2 * math.pi)),
        lambda y, mean, sd: 1 / sd**2,
        lambda stats, mean, sd: stats.norm(mean, sd),
    ),
    "laplace": _PriorFamily(
        ("location", "scale"),
        lambda y, location, scale: Abs(y - location) / scale + math.log(2 * scale),
        lambda y, location, scale: 1 / scale**2,
        lambda stats, location, scale: stats.laplace(location, scale),
    ),
    "cauchy": _PriorFamily(
        ("location", "scale"),
        lambda y, location, scale: log(1 + ((y - location) / scale) ** 2) + math.log(math.pi * scale),
        lambda y, location, scale: 2 / (scale**2 + (y - location) ** 2),
        lambda stats, location, scale: stats.cauchy(location, scale),
    ),
    "gamma": _PriorFamily(
        ("shape", "scale"),
        _compute_gamma_penalty,
        _compute_gamma_information,
        lambda stats, k, scale: stats.gamma(k, scale=scale),
        True,
    ),
    "exponential": _PriorFamily(
        ("scale",),
        lambda y, scale: _compute_gamma_penalty(y, 1, scale),
        lambda y, scale: _compute_gamma_information(y, 1, scale),
        lambda stats, scale: stats.expon(scale=scale),
        True,
    ),
    "chisquare": _PriorFamily(
        ("degrees of freedom",),
        lambda y, dof: _compute_gamma_penalty(y, dof / 2, 2),
        lambda y, dof: _compute_gamma_information(y, dof / 2, 2),
        lambda stats, dof: stats.chi2(dof),
        True,
    ),
    "rayleigh": _PriorFamily(
        ("scale",),
        lambda y, scale: (y / scale) ** 2 / 2 - log(y) + 2 * math.log(scale),
        lambda y, scale: 1 / scale**2 + 1 / y**2,
        lambda stats, scale: stats.rayleigh(scale=scale),
        True,
    ),
}
DISTRIBUTIONS = (*_FAMILIES, "log-normal", "log-laplace", "log-uniform")


@dataclass(frozen=True)
class Prior:
    """A named distribution and its arguments. Invalid arguments raise `InputError`.

    Attributes:
        distribution: One of `DISTRIBUTIONS`. The arguments of log-normal and log-laplace describe the natural
            logarithm of the value; those of log-uniform are linear values.
        scale: What the distribution describes, and what its density is per unit of: the value, or a logarithm of it,
            as with the `parameterScale...` priors of PEtab v1. A log-* distribution is a density of the value with
            "lin", as in PEtab, and of its natural logarithm with "log", so that its mode is its median.
        truncation: Linear values between which the density is rescaled to integrate to one, as in PEtab v2.
    """

    distribution: str = field(metadata=stored_as("distribution"))
    arguments: tuple[float, ...] = field(metadata=stored_as("arguments"))
    scale: Literal["lin", "log", "log10"] = field(default="lin", metadata=stored_as("scale"))
    truncation: tuple[float, float] | None = field(default=None, metadata=stored_as("truncation"))

    def __post_init__(self) -> None:
        if self.distribution not in DISTRIBUTIONS:
            raise InputError(f"There is no prior '{self.distribution}'. Choose from: {', '.join(DISTRIBUTIONS)}.")
        names = self._family.arguments
        if len(self.arguments) != len(names):
            raise InputError(f"The prior {self} needs these arguments: {', '.join(names)}.")
        for name, argument in zip(names, self.arguments, strict=True):
            signed = name in ("location", "low", "high") and self.distribution != "log-uniform"
            if not (abs(argument) < 1e150 if signed else 1e-150 < argument < 1e150):
                raise InputError(f"The prior {self} needs a finite{'' if signed else ', positive'} {name}.")
        if names[0] == "low" and self.arguments[0] >= self.arguments[1]:
            raise InputError(f"The prior {self} needs its low end first, and below its high end.")
        if self.scale == "log10" and self._is_exponentiated:
            raise InputError(f"The prior {self} takes a logarithm twice. Put it on the linear scale.")
        if not self._compute_mass() > 0:
            raise InputError(f"The prior {self} leaves no probability between the bounds. Move it, or widen them.")

    def __str__(self) -> str:
        text = f"{self.distribution}({', '.join(f'{argument:g}' for argument in self.arguments)})"
        return text if self.scale == "lin" or self._is_exponentiated else f"{text} of the {self.scale}"

    @property
    def support(self) -> tuple[float, float]:
        """The linear values outside which the density is zero. A search must stay between them."""
        if self.distribution == "log-uniform":
            low, high = self.arguments
        elif self.distribution == "uniform":
            low, high = self._to_linear(np.array(self.arguments)).tolist()
        else:
            low, high = self._to_linear(np.array([0.0 if self._family.positive else -np.inf, np.inf])).tolist()
        return (max(low, self.truncation[0]), min(high, self.truncation[1])) if self.truncation else (low, high)

    @property
    def is_uniform(self) -> bool:
        """Whether the density is constant on its support, on the prior's own scale."""
        return self.expand_logarithm().distribution == "uniform"

    def penalty_within_support(self, value: Expr) -> Expr:
        """Return `penalty`, but finite everywhere if the prior is uniform. The caller must enforce the support."""
        return self.penalty(symengine.RealDouble(sum(self.support) / 2) if self.is_uniform else value)

    def penalty(self, value: Expr) -> Expr:
        """Return the negative log density at the linear `value`."""
        y = log(value) / self._log_base if self._log_base else value
        penalty = self._family.penalty(y, *self._family_arguments) + math.log(self._compute_mass())
        return penalty + y if self._is_exponentiated and self.scale == "lin" else penalty

    def information(self, value: Expr) -> Expr:
        """Return a non-negative approximation of the penalty's second derivative by the linear `value`."""
        if not self._log_base:
            return symengine.Integer(0) + self._family.information(value, *self._family_arguments)
        information = self._family.information(log(value) / self._log_base, *self._family_arguments)
        return information / (value * self._log_base) ** 2

    def quantile(self, probability: np.ndarray, lower: float = -np.inf, upper: float = np.inf) -> np.ndarray:
        """Return the linear quantiles at `probability` of the prior truncated to `lower` and `upper`."""
        frozen = self._freeze_distribution()
        bounds = max(lower, self.support[0]), min(upper, self.support[1])
        low, high = frozen.cdf(self._from_linear(np.array(bounds)))
        return np.clip(self._to_linear(frozen.ppf(low + np.asarray(probability) * (high - low))), *bounds)

    def find_tail_limits(self, lower: float, upper: float, anchor: float | None = None) -> tuple[float, float]:
        """Return the linear values beyond which `TAIL_PROBABILITY` of the prior between `lower` and `upper` lies.

        With `anchor`, the limit on its side of the median moves out by its distance from the median, on the family's
        scale. Where a probability underflows, the limit is the end of the support.
        """
        frozen = self._freeze_distribution()
        bounds = self._from_linear(np.array([max(lower, self.support[0]), min(upper, self.support[1])]))
        below, above = frozen.cdf(bounds), frozen.sf(bounds)
        low = frozen.ppf(below[0] + TAIL_PROBABILITY * (below[1] - below[0]))
        high = frozen.isf(above[1] + TAIL_PROBABILITY * (above[0] - above[1]))
        if anchor is not None:
            shift = self._from_linear(np.array(anchor)) - frozen.median()
            # Near a finite end of the support, the limit is already closer to that end than a shift can resolve.
            low = low + min(shift, 0.0) if low + shift > bounds[0] else low
            high = high + max(shift, 0.0) if high + shift < bounds[1] else high
        return float(self._to_linear(np.array(low))), float(self._to_linear(np.array(high)))

    def expand_logarithm(self) -> Prior:
        """Return the same density, with a log-* distribution of the logarithm named by its family."""
        if self._is_exponentiated and self.scale == "log":
            return replace(self, distribution=self.distribution.removeprefix("log-"), arguments=self._family_arguments)
        return self

    @property
    def _is_exponentiated(self) -> bool:
        return self.distribution.startswith("log-")

    @property
    def _family(self) -> _PriorFamily:
        return _FAMILIES[self.distribution.removeprefix("log-")]

    @property
    def _family_arguments(self) -> tuple[float, ...]:
        return tuple(map(math.log if self.distribution == "log-uniform" else float, self.arguments))

    @property
    def _log_base(self) -> float | None:
        """The natural logarithm of the base, if the family describes a logarithm of the value."""
        return 1 if self._is_exponentiated else {"lin": None, "log": 1, "log10": math.log(10)}[self.scale]

    def _to_linear(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return y if not self._log_base else 10.0**y if self.scale == "log10" else np.exp(y)

    def _from_linear(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) / self._log_base if self._log_base else values

    def _freeze_distribution(self) -> Any:
        from scipy import stats

        return self._family.frozen(stats, *self._family_arguments)

    def _compute_mass(self) -> float:
        """Return the probability within `truncation`."""
        if self.truncation is None:
            return 1.0
        frozen, bounds = self._freeze_distribution(), self._from_linear(np.array(self.truncation))
        below, above = frozen.cdf(bounds), frozen.sf(bounds)
        # Far in the upper tail, both values of the distribution function round to one.
        return float(above[0] - above[1] if below[0] > 0.5 else below[1] - below[0])
