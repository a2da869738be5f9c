"""Whole-model search: local fits from many starts, and from hops around the best fits so far."""

from sbml_estimate_multistart.estimator import Multistart

__all__ = ["Multistart"]
