"""The report sections of profiles and posterior samples."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from sbml_estimate.report.estimate_plots import sort_by_identifiability
from sbml_estimate.report.sections import Section
from sbml_estimate.report.uncertainty_plots import MAX_PANELS, plot_posterior, plot_profiles

if TYPE_CHECKING:
    from sbml_estimate.analysis.profile.profiles import Profiles
    from sbml_estimate.analysis.sampling.posterior import Posterior
    from sbml_estimate.fitting.result import FitRecord


def build_profile_section(result: FitRecord, profiles: Profiles) -> Section:
    """Return the section with the profile curves."""
    names, suffix = _select_parameters(result, profiles.curves)
    text = f"The {profiles.level:.0%} interval is where a curve is under the dashed line; orange ones are open."
    return Section("Profiles", text + suffix, plot_profiles(result.problem, profiles, names), warnings=profiles.notes)


def build_posterior_section(result: FitRecord, posterior: Posterior) -> Section:
    """Return the section with the marginal densities and the chains' diagnostics."""
    names, suffix = _select_parameters(result, posterior.names)
    text = " ".join(["Each thin line is one chain, and the dashed one is the estimate.", *posterior.notes])
    medians, lows, highs, rhats, sample_sizes = zip(*posterior.table().values(), strict=True)
    table = {
        "Parameter": posterior.names,
        "Median": medians,
        "95% credible interval": list(zip(lows, highs, strict=True)),
        "R-hat": rhats,
        "Effective samples": [round(size, 0) for size in sample_sizes],
    }
    figure = plot_posterior(result.problem, result.estimates, posterior.draws, names)
    return Section("Posterior densities", text + suffix, figure, table, posterior.warnings)


def _select_parameters(result: FitRecord, names: Collection[str]) -> tuple[list[str], str]:
    """Return at most `MAX_PANELS` of `names`, and a sentence for the caption if any are omitted."""
    if len(names) <= MAX_PANELS:
        return list(names), ""
    ranking, name_set = sort_by_identifiability(result.summary, result.estimates), set(names)
    selected = [name for name in ranking if name in name_set][:MAX_PANELS]
    return selected, f" These are the {MAX_PANELS} least identifiable of {len(names):,}."
