"""Gaussian processes for measured series."""
