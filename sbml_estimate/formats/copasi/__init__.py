"""COPASI models and parameter estimation tasks."""
