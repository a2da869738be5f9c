"""The report, and each of its plots as a Matplotlib `Figure`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbml_estimate.api.analysis_content import read_content
from sbml_estimate.api.profile import ProfileResult
from sbml_estimate.api.result import PathArgument, Result, get_protected_files
from sbml_estimate.api.result_arguments import get_draws, get_parameter_indices, get_result_directory, require_result
from sbml_estimate.errors import InputError
from sbml_estimate.formats.atomic import as_path
from sbml_estimate.formats.output_files import write_file
from sbml_estimate.problem.parameter_spec import normalize_mapping
from sbml_estimate.report import estimate_plots, fit_plots, page, residual_plots, uncertainty_plots
from sbml_estimate.report.style import IMAGE_SUFFIXES, render_image

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Names = str | Iterable[str] | None


def write_report(result: Result, path: PathArgument | None = None, overwrite: bool = False) -> Path:
    """Write the HTML report with the stored analyses, by default into the result's directory. Return its path."""
    directory = get_result_directory(require_result(result, "report"))
    if path is not None and not (directory and as_path(path).resolve() == directory.resolve() / page.REPORT):
        text = page.render_page(result.core, read_content(result.core, directory))
        write_file(path, text, overwrite, get_protected_files(result))
        return Path(path)
    if directory is None:
        raise InputError("This result has no directory. Give the report a path, or save the result first.")
    page.write_report(result.core, directory, read_content(result.core, directory), overwrite)
    return directory / page.REPORT


def write_figure(result: Result, figure: Figure, path: PathArgument, overwrite: bool = False) -> Path:
    """Write a `figure` of `result` in the format of the suffix of `path`, and return that path."""
    if (path := as_path(path)).suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path} is no image file name. End it in {', '.join(IMAGE_SUFFIXES)}.")
    write_file(path, render_image(figure, path.suffix), overwrite, get_protected_files(result))
    return path


def plot_fit(result: Result, observables: Names = None, *, x: str | None = None, by: str | None = None) -> Figure:
    """Plot the data and the fitted curves, in a layout that suits the data. Of over 20 observables, 20 are shown.

    Args:
        x: The x axis: "time", or for a dose response a column of the data or a quantity that the experiments set.
        by: A column of the data, or "experiment". Each of its values gets a panel.
    """
    for keyword, value in (("x", x), ("by", by)):
        if not isinstance(value, str | None):
            raise InputError(f"{keyword} is {value!r}. Give the name of one column.")
    names = list(normalize_mapping(observables, "observables")) or None
    return fit_plots.build_fit_plot(require_result(result, "plot_fit").core, names, x, by)()


def plot_residuals(result: Result) -> Figure:
    """Plot the standardised (or quantile) residuals over time, by observable, and as a histogram."""
    return residual_plots.build_residuals_plot(require_result(result, "plot_residuals").core)()


def plot_estimates(result: Result | ProfileResult, parameters: Names = None) -> Figure:
    """Plot the estimates with their 95% intervals, which are the profiles' if `result` is a `ProfileResult`."""
    fit = require_result(result.result if isinstance(result, ProfileResult) else result, "plot_estimates")
    problem = fit.core.problem
    summary = fit.summary.with_profiles(problem, result.core) if isinstance(result, ProfileResult) else fit.summary
    return estimate_plots.build_estimates_plot(problem, fit.estimates, summary, _resolve_names(fit, parameters))()


def plot_starts(result: Result) -> Figure:
    """Plot the final objective of each start, ranked."""
    return estimate_plots.build_starts_plot(require_result(result, "plot_starts").core.candidates)()


def plot_profiles(profiles: ProfileResult, parameters: Names = None) -> Figure:
    """Plot the curves that `profile` returned."""
    if not isinstance(profiles, ProfileResult):
        raise InputError(f"plot_profiles was given a {type(profiles).__name__}. Give it what profile returns.")
    fit = profiles.result
    return uncertainty_plots.plot_profiles(fit.core.problem, profiles.core, _resolve_names(fit, parameters))


def plot_posterior(result: Result, samples: Any, parameters: Names = None) -> Figure:
    """Plot the marginal densities of the draws that `sample` returned."""
    draws = get_draws(require_result(result, "plot_posterior"), samples)
    return uncertainty_plots.plot_posterior(
        result.core.problem, result.estimates, draws, _resolve_names(result, parameters)
    )


def plot_bands(bands: pd.DataFrame) -> Figure:
    """Plot the table that `predict` returned, with a panel per quantity."""
    columns = {"experiment", "quantity", "time", "value", "low", "high"}
    if not (columns <= set(getattr(bands, "columns", ())) and len(bands)):
        raise InputError("plot_bands needs the table that predict returns, with at least one row.")
    return uncertainty_plots.plot_bands(bands)


def _resolve_names(result: Result, parameters: Names) -> list[str] | None:
    ids = list(result.estimates)
    return None if parameters is None else [ids[index] for index in get_parameter_indices(result, parameters)]
