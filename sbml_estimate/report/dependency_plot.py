"""The plot of the subsystems that the data cut the species-dependency graph into."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from sbml_estimate.report.drawing.dependencies import draw_dependencies

if TYPE_CHECKING:
    from sbml_estimate.problem.decomposition.split import Decomposition
    from sbml_estimate.report.rendering import Plot


def build_subsystems_plot(decomposition: Decomposition) -> Plot:
    """Return the plot of the dependency graph, coloured by subsystem."""
    data_index, subsystems = decomposition.data_index, decomposition.subsystems
    equations = [data_index.get_input_equation(series) for series in data_index.time_series.values()]
    measured = {state for eq in equations if eq and len(eq.weights) == 1 for state in eq.weights}
    measured.update(state for subsystem in subsystems for state in subsystem.inputs)
    dependencies = {state: data_index.graph.get_required_states(state) for state in decomposition.problem.model.states}
    return partial(draw_dependencies, dependencies, [subsystem.species for subsystem in subsystems], measured)
