"""Plugin API: covariances and posterior sampling."""

from sbml_estimate.analysis.covariance import (
    compute_bound_widths,
    compute_inverse_root,
    compute_normal_quantile,
    invert_positive_definite,
)
from sbml_estimate.analysis.sampling.density import UNIFORM_SPREAD, PosteriorDensity
from sbml_estimate.analysis.sampling.posterior import Posterior, compute_diagnostics
from sbml_estimate.analysis.sampling.sampler import SamplingOptions, sample_posterior

__all__ = [
    "UNIFORM_SPREAD",
    "Posterior",
    "PosteriorDensity",
    "SamplingOptions",
    "compute_bound_widths",
    "compute_diagnostics",
    "compute_inverse_root",
    "compute_normal_quantile",
    "invert_positive_definite",
    "sample_posterior",
]
