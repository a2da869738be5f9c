"""Plugin API: the symbolic model and its formulas."""

from sbml_estimate.model.conservation import Elimination, find_conservation_laws
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.formula import compute_initial_values, evaluate_formula
from sbml_estimate.model.graph import group_overlapping_sets, index_sets_by_element
from sbml_estimate.model.model import TIME, Expr, OdeModel, Species, list_symbols, substitute_symbols
from sbml_estimate.model.network import assemble_odes
from sbml_estimate.model.operators import ONE, ZERO, get_branches, make_number, to_float
from sbml_estimate.model.sbml.writer import IdAllocator

__all__ = [
    "ONE",
    "TIME",
    "ZERO",
    "Elimination",
    "Experiment",
    "Expr",
    "IdAllocator",
    "OdeModel",
    "Period",
    "Species",
    "assemble_odes",
    "compute_initial_values",
    "evaluate_formula",
    "find_conservation_laws",
    "get_branches",
    "group_overlapping_sets",
    "index_sets_by_element",
    "list_symbols",
    "make_number",
    "substitute_symbols",
    "to_float",
]
