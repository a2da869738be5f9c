"""Plugin API: the problem, its objective, parameters and priors."""

from sbml_estimate.problem.compression import compress_predictions
from sbml_estimate.problem.curves import simulate
from sbml_estimate.problem.defaults import expand_bounds
from sbml_estimate.problem.likelihood import Likelihood, compute_objective
from sbml_estimate.problem.objective import Objective, Prediction
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.parameter_transform import ParameterTransform
from sbml_estimate.problem.priors import Prior
from sbml_estimate.problem.problem import Measurements, Observable, Problem
from sbml_estimate.problem.time_averaging import average_over_time, list_series_rows

__all__ = [
    "Likelihood",
    "Measurements",
    "Objective",
    "Observable",
    "Parameter",
    "ParameterTransform",
    "Prediction",
    "Prior",
    "Problem",
    "average_over_time",
    "compress_predictions",
    "compute_objective",
    "expand_bounds",
    "list_series_rows",
    "simulate",
]
