"""The symbolic model: formulas, names, its SBML form, the dependency graph and subsystems."""
