"""Plugin API: whole-model search, tolerances for optima, cancellation, and the record of a fit."""

from sbml_estimate.estimation.adequacy import Adequacy, assess_adequacy
from sbml_estimate.estimation.cancellation import CancellationToken
from sbml_estimate.estimation.global_search import search_whole_model, try_method
from sbml_estimate.estimation.optima import SIGNIFICANT_DELTA_NLL, VALUE_TOLERANCE, get_value_tolerance
from sbml_estimate.estimation.search_evidence import MIN_HIT_COUNT, describe_evidence
from sbml_estimate.fitting.result import FitRecord

__all__ = [
    "MIN_HIT_COUNT",
    "SIGNIFICANT_DELTA_NLL",
    "VALUE_TOLERANCE",
    "Adequacy",
    "CancellationToken",
    "FitRecord",
    "assess_adequacy",
    "describe_evidence",
    "get_value_tolerance",
    "search_whole_model",
    "try_method",
]
