"""What estimators stand on: the plugin protocol, the registry, the driver and local search."""
