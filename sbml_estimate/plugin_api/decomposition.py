"""Plugin API: the decomposition into subsystems, and Gaussian-process smoothing."""

from sbml_estimate.problem.decomposition.driven import LOSS_SCALE, build_driven_problem, build_robust_problem
from sbml_estimate.problem.decomposition.split import Decomposition, decompose_problem
from sbml_estimate.problem.decomposition.subproblems import Curves, SubproblemSpec
from sbml_estimate.smoothing.gaussian_process.regression import NoisySeries, smooth_series
from sbml_estimate.smoothing.gaussian_process.user_kernels import describe_kernel
from sbml_estimate.smoothing.inputs import Key, SmoothedData

__all__ = [
    "LOSS_SCALE",
    "Curves",
    "Decomposition",
    "Key",
    "NoisySeries",
    "SmoothedData",
    "SubproblemSpec",
    "build_driven_problem",
    "build_robust_problem",
    "decompose_problem",
    "describe_kernel",
    "smooth_series",
]
