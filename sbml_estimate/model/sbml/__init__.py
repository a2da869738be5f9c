"""SBML, in and out."""
