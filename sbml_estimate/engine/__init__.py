"""Engines, which compute states and their sensitivities from parameters and experiments."""
