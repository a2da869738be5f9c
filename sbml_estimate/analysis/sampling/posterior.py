"""Draws from a posterior, and their convergence diagnostics."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.estimation.codec import from_json_data, get_external_values, to_json_data
from sbml_estimate.stored_keys import stored_as
from sbml_estimate.text_formatting import format_list

MAX_RHAT = 1.01
MIN_ESS = 400
"""The thresholds of Vehtari et al. (2021, Bayesian Analysis 16:667) for four chains."""
_MAX_DIVERGING = 0.02


@dataclass(frozen=True, eq=False)
class Posterior:
    """A sample.

    Attributes:
        draws: Linear values, shaped (chains, draws, parameters).
        densities: The log posterior density on the search scale, up to a constant, shaped (chains, draws).
        diverging: Whether the trajectory to each draw diverged.
        rhat: For each parameter, the rank-normalised split R-hat.
        ess: For each parameter, the bulk effective sample size.
        sampler: "nuts", "surrogate" or "smc".
        warnings: Sentences on why the draws may not follow the posterior. There are none after convergence.
        notes: Other sentences for the user.
    """

    names: tuple[str, ...] = field(metadata=stored_as("names"))
    draws: np.ndarray = field(metadata=stored_as("draws", is_external=True))
    densities: np.ndarray = field(metadata=stored_as("densities", is_external=True))
    diverging: np.ndarray = field(metadata=stored_as("diverging", is_external=True))
    rhat: np.ndarray = field(metadata=stored_as("rhat"))
    ess: np.ndarray = field(metadata=stored_as("ess"))
    sampler: str = field(metadata=stored_as("sampler"))
    warnings: tuple[str, ...] = field(default=(), metadata=stored_as("warnings"))
    notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))

    @property
    def matrix(self) -> np.ndarray:
        """The draws of all chains, shaped (draws, parameters)."""
        return self.draws.reshape(-1, len(self.names))

    def table(self) -> dict[str, list[float]]:
        """Return, by parameter, the median, the 95% credible interval's ends, R-hat and the effective sample size."""
        columns = np.vstack([np.quantile(self.matrix, [0.5, 0.025, 0.975], axis=0), self.rhat, self.ess])
        return dict(zip(self.names, columns.T.tolist(), strict=True))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON metadata, and the arrays."""
        return to_json_data(self), get_external_values(self)

    @classmethod
    def from_parts(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Posterior:
        """Return the posterior from the output of `to_parts`."""
        return from_json_data({**metadata, **arrays}, cls)

    def to_arviz(self) -> Any:
        """Return an `InferenceData`, or with ArviZ 1 a `DataTree`, with the convergence status in `posterior.attrs`."""
        arviz = import_quietly("arviz")
        groups = {
            "posterior": {_escape_variable_name(name): self.draws[..., index] for index, name in enumerate(self.names)},
            "sample_stats": {"lp": self.densities, "diverging": self.diverging},
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Mm]ore chains|Found chain dimension")
            data = arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
        data.posterior.attrs.update(
            sampler=self.sampler, converged=int(not self.warnings), warnings=" ".join(self.warnings)
        )
        return data


def _escape_variable_name(name: str) -> str:
    """Return a valid variable name: ArviZ reserves two names for dimensions, and xarray the slash for paths."""
    return f"{name}_" if name in ("chain", "draw") else name.replace("/", "\N{DIVISION SLASH}")


def extract_draws(data: Any, names: Sequence[str]) -> np.ndarray:
    """Return the variables `names` of ArviZ `data`, shaped (chains, draws, names). Raise `KeyError` if absent."""
    return np.stack(
        [data.posterior[_escape_variable_name(name)].transpose("chain", "draw").values for name in names], -1
    )


def compute_diagnostics(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each parameter's R-hat and bulk effective sample size, for `draws` (chains, draws, parameters)."""
    chains, length, size = draws.shape
    if length < 8:
        return np.full(size, np.inf), np.zeros(size)
    arviz = import_quietly("arviz")
    # ArviZ refuses R-hat for one chain, though it splits each chain anyway.
    draws = draws if chains > 1 else draws[0, : length // 2 * 2].reshape(2, -1, size)
    columns = [draws[..., index] for index in range(size)]
    with np.errstate(all="ignore"):
        rhat = np.array([float(arviz.rhat(column)) for column in columns])
        ess = np.array([float(arviz.ess(column)) for column in columns])
    return np.where(np.isnan(rhat), np.inf, rhat), np.where(np.isnan(rhat), 0, np.nan_to_num(ess))


def describe_convergence_failures(
    names: Sequence[str], rhat: np.ndarray, ess: np.ndarray, diverging: np.ndarray
) -> tuple[str, ...]:
    """Return a message for each convergence check that fails."""
    messages = []
    if unmixed := [names[index] for index in np.argsort(-rhat) if rhat[index] > MAX_RHAT]:
        messages.append(
            f"The chains have not converged: they disagree on {format_list(unmixed, 5)} (R-hat up to "
            f"{rhat.max():.3f}; it should be at most {MAX_RHAT}). Do not rely on these draws. Take more, or add priors "
            "or narrower bounds."
        )
    elif undersampled := [names[index] for index in np.argsort(ess) if ess[index] < MIN_ESS]:
        messages.append(
            f"The chains have not converged well enough: the effective sample size of "
            f"{format_list(undersampled, 5)} is as low as {ess.min():.0f}, and intervals need {MIN_ESS}. "
            "Take more draws."
        )
    if diverging.mean() > _MAX_DIVERGING:
        messages.append(
            f"{diverging.mean():.0%} of the trajectories diverged, so the chains may have missed a narrow part of the "
            "posterior, or the model fails in a part of it. Raise target_accept, or narrow the bounds."
        )
    return tuple(messages)
