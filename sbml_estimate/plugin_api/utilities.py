"""Plugin API: errors, input limits, stored keys and text formatting."""

from sbml_estimate import limits
from sbml_estimate.errors import InputError, SimulationError, UnsupportedError
from sbml_estimate.stored_keys import stored_as
from sbml_estimate.text_formatting import format_count, format_list

__all__ = ["InputError", "SimulationError", "UnsupportedError", "format_count", "format_list", "limits", "stored_as"]
