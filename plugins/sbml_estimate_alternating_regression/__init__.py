"""Alternating regression (Chou, Martens and Voit 2006): S-systems from data, from models, and as an estimator."""

from sbml_estimate_alternating_regression.estimator import AlternatingRegression

__all__ = ["AlternatingRegression"]
