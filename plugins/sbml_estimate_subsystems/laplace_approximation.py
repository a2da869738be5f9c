"""Each subsystem's posterior and their product, as normal distributions on the search scale.

The product of the subsystems' likelihoods, with each prior taken once, is the combined posterior. Its precision is the
sum of their Fisher matrices, so a subsystem that determines only a ratio of two parameters contributes exactly that.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from sbml_estimate.estimation.protocol import Run
from sbml_estimate.plugin_api.analysis import (
    UNIFORM_SPREAD,
    compute_bound_widths,
    compute_normal_quantile,
    invert_positive_definite,
)
from sbml_estimate.plugin_api.problem import Objective
from sbml_estimate_subsystems.input_noise import propagate_input_noise
from sbml_estimate_subsystems.joint_mode import find_joint_modes, merge_indices
from sbml_estimate_subsystems.rounds import RoundResult
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

CREDIBLE_LEVEL = 0.95
MAX_LOG_WIDTH = 14.0
"""Six decades, on the search scale."""


@dataclass(frozen=True, eq=False)
class MarginalPosterior:
    """The posterior of the parameters of a subsystem or a group of subsystems. All values are on the search scale.

    Attributes:
        indices: The parameters' indices in the full problem.
        covariance: About the mode, for scaling steps from it.
        sd: Each parameter's standard deviation.
        low, high: The ends of each parameter's 95% interval.
        draws: Shaped (draws, parameters), if it was sampled. Then it has `rhat` and `ess` too.
    """

    indices: np.ndarray
    mode: np.ndarray
    covariance: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    draws: np.ndarray | None = None
    rhat: np.ndarray | None = None
    ess: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class RoundPosteriors:
    """The posteriors of one round.

    Attributes:
        by_subsystem: By subsystem index.
        groups: The fitted subsystems that are linked by shared parameters.
        combined: For each of those groups.
        input_variances: By subsystem index, what the inputs' uncertainty adds to each observable's sum of squares.
    """

    by_subsystem: Mapping[int, MarginalPosterior]
    groups: Mapping[int, list[int]]
    combined: Mapping[int, MarginalPosterior]
    input_variances: Mapping[int, np.ndarray]

    def combine_modes(self, start: np.ndarray) -> np.ndarray:
        """Return the precision-weighted mean of the groups' modes. A parameter in no group keeps its `start` value."""
        weights, sums = np.zeros(len(start)), np.zeros(len(start))
        for posterior in self.combined.values():
            precision = 1 / np.maximum(posterior.covariance.diagonal(), 1e-100)
            weights[posterior.indices] += precision
            sums[posterior.indices] += precision * posterior.mode
        return np.divide(sums, weights, out=start.copy(), where=weights > 0)


def approximate_posteriors(
    run: Run, factory: SubproblemFactory, fitted: RoundResult, input_draws: int
) -> RoundPosteriors:
    """Return the Laplace approximations at the fits of `round_result`.

    The inputs' uncertainty is propagated by `input_draws` draws where a diagnostic needs it: into subsystems that share
    parameters, and into those that fit poorly.
    """
    prior, groups, fits = _BoundsPrior(run.objective), fitted.select_groups(factory), fitted.fits
    modes = find_joint_modes(run, factory, fitted, prior.precision)
    layouts = {g: merge_indices([factory.indices[i] for i in groups[g]]) for g in modes}
    points = {i: [fit.x] for i, fit in fits.items() if fit.sums.flag_poor().any()}
    for g, mode in modes.items():
        points |= {i: [fits[i].x, mode.x[subset]] for i, subset in zip(groups[g], layouts[g][1], strict=True)}
    noise = propagate_input_noise(run, factory, points, input_draws) if input_draws else {}
    by_subsystem = {
        i: prior.build_posterior(
            factory.indices[i], fit.x, fit.fisher, noise[i][0].gradient_shifts if i in noise else np.empty(0)
        )
        for i, fit in fits.items()
    }
    combined = {g: by_subsystem[group[0]] for g, group in groups.items() if len(group) == 1}
    for g, mode in modes.items():
        indices, local_indices = layouts[g]
        d_gradient = np.zeros((input_draws, len(indices)))
        for index, subset in zip(groups[g], local_indices, strict=True):
            d_gradient[:, subset] += noise[index][1].gradient_shifts if index in noise else 0.0
        combined[g] = prior.build_posterior(indices, mode.x, mode.fisher, d_gradient, is_group=True)
    allowances = {i: responses[0].input_variance for i, responses in noise.items()}
    return RoundPosteriors(by_subsystem, {g: groups[g] for g in combined}, combined, allowances)


class _BoundsPrior:
    """A normal prior with the variance of the bounds, which keeps the variance of unidentified parameters finite.

    A rate that a fit has driven towards zero has no effect on the log scale, yet a larger value could substitute for
    the others. So standard deviations use a prior under which each rate spans its bounds to first order.
    """

    def __init__(self, objective: Objective) -> None:
        self.lower, self.upper, self._widths = objective.lower, objective.upper, compute_bound_widths(objective)
        self.precision = (UNIFORM_SPREAD * self._widths) ** -2
        self._weak = self.precision * np.exp(
            -2 * np.minimum(self._widths, MAX_LOG_WIDTH) * (objective.transform.signs != 0)
        )
        self._quantile = compute_normal_quantile(CREDIBLE_LEVEL)

    def build_posterior(
        self, indices: np.ndarray, mode: np.ndarray, fisher: np.ndarray, d_gradient: np.ndarray, is_group: bool = False
    ) -> MarginalPosterior:
        """Return the posterior about `mode`. `d_gradient` has the gradient's shift under each input draw in a row.

        In a group one series is both fitted and taken as an input, so the two errors are correlated, and their
        standard deviations are added: that is the upper bound over all correlations.
        """
        if not len(indices):
            return MarginalPosterior(indices, mode, fisher, mode, mode, mode)
        covariance, wide = (
            invert_positive_definite(fisher + np.diag(prior[indices])) for prior in (self.precision, self._weak)
        )
        sd = np.sqrt(wide.diagonal())
        if len(d_gradient):
            shifts = d_gradient @ covariance
            covariance = covariance + shifts.T @ shifts / len(shifts)
            # Student's t accounts for the variance being estimated from few draws.
            margin = np.sqrt(np.mean((d_gradient @ wide) ** 2, axis=0)) * stdtrit(
                len(d_gradient), 0.5 + CREDIBLE_LEVEL / 2
            )
            sd = (np.add if is_group else np.hypot)(sd, margin / self._quantile)
        sd = np.minimum(sd, self._widths[indices])
        ends = [mode - self._quantile * sd, mode, mode + self._quantile * sd]
        low, mode, high = np.clip(ends, self.lower[indices], self.upper[indices])
        return MarginalPosterior(indices, mode, covariance, sd, low, high)
