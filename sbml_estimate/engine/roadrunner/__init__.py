"""The libRoadRunner engine."""
