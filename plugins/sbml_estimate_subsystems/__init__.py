"""Parameter estimation by subsystems (Georgoulas et al. 2012, arXiv:1208.3850), with joint refinement."""

from sbml_estimate_subsystems.estimator import Subsystems

__all__ = ["Subsystems"]
