"""Switches and pulses that an integrator must not step over, for both engines."""
