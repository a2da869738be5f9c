"""Smooth curves and slopes from measured series."""
