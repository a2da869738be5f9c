"""Practical identifiability: standard errors, intervals and a verdict for each parameter."""
