"""Trajectory functions, as states and events that are added to the model and as further passes over it."""
