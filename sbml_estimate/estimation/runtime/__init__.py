"""The driver of a run: executors, checkpoints, progress and the estimator registry."""
