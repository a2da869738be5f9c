"""The dependency graph of a model, and the subsystems that its data cut it into."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbml_estimate.api.model import load_model
from sbml_estimate.api.problem import Problem
from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.output_files import Inputs, write_directory, write_file
from sbml_estimate.model.graph import find_dependencies
from sbml_estimate.model.model import OdeModel
from sbml_estimate.problem.decomposition.split import Decomposition, Partition, decompose_problem
from sbml_estimate.report.dependency_plot import build_subsystems_plot
from sbml_estimate.report.drawing.dependencies import draw_dependencies
from sbml_estimate.report.notebook import build_table, render_display
from sbml_estimate.report.sections import Section
from sbml_estimate.report.style import IMAGE_SUFFIXES, render_image
from sbml_estimate.text_formatting import format_list
from sbml_estimate_subsystems import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sbml_estimate.fitting.result import FitRecord
    from sbml_estimate.smoothing.inputs import SmoothedData


def graph(source: Any, partition: Partition | None = None, kernel: Any = None) -> DependencyGraph:
    """Return the species' dependency graph, with the subsystems that the data split it into.

    Args:
        source: A `Problem`; a `Result` or its directory; or a model alone, which has a graph but no subsystems.
        partition: Groups of species to keep together. A result remembers the groups that it was fitted with.
        kernel: A scikit-learn kernel for smoothing. A result remembers this too.
    """
    if isinstance(source, Problem):
        return DependencyGraph(
            source.core.model,
            decompose_problem(source.core, partition or ()),
            inputs=source.model.inputs,
            kernel=kernel,
        )
    from sbml_estimate.api.result import Result, get_protected_files, load_result

    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        source = load_result(source)
    if isinstance(source, Result):
        problem, stored = source.core.problem, source.options.get("partition", ())
        return DependencyGraph(
            problem.model,
            decompose_problem(problem, stored if partition is None else partition),
            source.core,
            get_protected_files(source),
            source.options.get("kernel") if kernel is None else kernel,
        )
    if partition or kernel is not None:
        name = "partition" if partition else "kernel"
        raise InputError(f"`{name}` requires a problem, but `source` is a model alone. Pass its data too.")
    model = load_model(source)
    return DependencyGraph(model.core, inputs=model.inputs)


class DependencyGraph:
    """A dependency graph. Its `repr` lists the subsystems and suggests a measurement for a better split.

    Attributes:
        dependencies: For each species that changes, those that its rate or an event on it reads.
        subsystems: Each with its `.species`, `.inputs`, `.parameters` and `.experiments`.
    """

    def __init__(
        self,
        model: OdeModel,
        decomposition: Decomposition | None = None,
        result: FitRecord | None = None,
        inputs: Inputs = (),
        kernel: Any = None,
    ) -> None:
        self._decomposition, self._result, self._inputs, self._kernel = decomposition, result, inputs, kernel
        self.dependencies = find_dependencies(model)
        self.subsystems = list(decomposition.subsystems) if decomposition else []

    def __repr__(self) -> str:
        lines = [
            f"  {state} <- {format_list(other for other in sources if other != state) or 'nothing else'}"
            for state, sources in self.dependencies.items()
        ]
        lines.insert(0, "What each species needs:")
        if self._decomposition is None:
            return "\n".join([*lines, "", "With data, the measured species cut this graph into subsystems."])
        for number, subsystem in enumerate(self.subsystems, 1):
            lines += ["", f"Subsystem {number}: {format_list(subsystem.species)}"]
            lines.append(f"  inputs:      {format_list(subsystem.inputs) or 'none'}")
            lines.append(f"  parameters:  {format_list(subsystem.parameters) or 'none'}")
            if len(subsystem.experiments) < len(self._decomposition.problem.experiments):
                lines.append(f"  experiments: {format_list(subsystem.experiments)}")
        return "\n".join([*lines, "", *self._decomposition.explanation()])

    def _repr_html_(self) -> str:
        rows = (
            (number, *(format_list(names) or "none" for names in (entry.species, entry.inputs, entry.parameters)))
            for number, entry in enumerate(self.subsystems, 1)
        )
        table = build_table(("Subsystem", "Species", "Inputs", "Parameters"), rows)
        findings = self._decomposition.explanation() if self._decomposition else ()
        return render_display("Dependency graph", findings, [Section("", figure=self.plot(), table=table)])

    def plot(self) -> Figure:
        """Plot the graph, coloured by subsystem."""
        if self._decomposition is None:
            return draw_dependencies(self.dependencies)
        return build_subsystems_plot(self._decomposition)()

    def plot_inputs(self) -> Figure:
        """Plot the smoothed series with their 95% bands, over the data."""
        return plots.plot_smoothing(self._required_decomposition.problem, self._smoothed)

    def plot_posteriors(self, names: Sequence[str] = ()) -> Figure:
        """Plot each subsystem's posterior of the parameters `names`, and the combined one. Needs a subsystems fit."""
        names, ids = [names] if isinstance(names, str) else names, plots.group_marginals(self._subsystem_result)
        if unknown := [name for name in names if name not in ids]:
            raise InputError(f"plot_posteriors: '{unknown[0]}' is in no subsystem. Choose from: {format_list(ids)}.")
        return plots.plot_posteriors(self._subsystem_result, names)

    def plot_rounds(self) -> Figure:
        """Plot the estimates after each round and after joint refinement. Needs a subsystems fit."""
        return plots.plot_rounds(self._subsystem_result)

    def to_sbml(self, values: Mapping[str, float] | None = None) -> dict[str, str]:
        """Return standalone SBML, inputs included, for each subsystem in each of its experiments, by file name.

        The parameters take `values`, or else a result's estimates, or else their start values.
        """
        from sbml_estimate.formats.subsystem_export import write_subsystem_sbml

        ids = [parameter.id for parameter in self._required_decomposition.problem.parameters]
        if unknown := [name for name in values or () if name not in ids]:
            raise InputError(f"values: '{unknown[0]}' is not an estimated parameter. Choose from: {format_list(ids)}.")
        values = {**(self._result.estimates if self._result else {}), **(values or {})}
        return dict(write_subsystem_sbml(self._required_decomposition, self._smoothed.build_mean_curves(), values))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Draw the graph to a .png, .svg or .pdf file, or write a directory with the plots and the subsystems' SBML."""
        path = as_path(path)
        if path.suffix.lower() in IMAGE_SUFFIXES:
            write_file(path, render_image(self.plot(), path.suffix), overwrite, self._inputs)
        else:
            write_directory(path, dict(self._generate_files()), overwrite, self._inputs)

    def _generate_files(self) -> Iterator[tuple[str, str | bytes]]:
        yield "graph.png", render_image(self.plot(), ".png")
        if self._decomposition is not None:
            if self._smoothed.processes:
                yield "smoothing.png", render_image(self.plot_inputs(), ".png")
            yield from self.to_sbml().items()

    @property
    def _required_decomposition(self) -> Decomposition:
        if self._decomposition is None:
            raise InputError("A model alone has no subsystems. Pass its data too.")
        return self._decomposition

    @property
    def _subsystem_result(self) -> FitRecord:
        if self._result is None or "subsystems" not in self._result.details:
            raise InputError("This plot requires a subsystems result. Fit with method='subsystems' first.")
        return self._result

    @cached_property
    def _smoothed(self) -> SmoothedData:
        from sbml_estimate.smoothing.inputs import SmoothedData

        return SmoothedData(self._required_decomposition, self._kernel)
