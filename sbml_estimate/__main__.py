"""`python -m sbml_estimate` is the sbml-estimate command."""

from sbml_estimate.cli import run_program

run_program()
