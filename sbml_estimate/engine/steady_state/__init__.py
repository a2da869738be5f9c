"""Steady-state criteria and Newton's method, for both engines."""
