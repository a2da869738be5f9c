"""The content of the subsystem plots."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.patches import FancyArrowPatch
from pytest import approx

import sbml_estimate as se
from network_cases import (
    CHAIN,
    build_chain,
    build_ring,
    build_uninformed_problem,
    fit_by_subsystems,
    get_ring_values,
    simulate_measurements,
)
from sbml_estimate.report.sections import get_estimator_sections


def test_the_graph_has_an_arrow_for_each_dependency_and_dashes_those_that_are_cut():
    problem = build_uninformed_problem(
        build_ring(), simulate_measurements(build_ring(), ["p0", "p1", "p2"]), get_ring_values(3)
    )
    (panel,) = se.graph(problem).plot().axes
    assert {label.get_text() for label in panel.texts} == set(build_ring().species)
    arrows = [artist for artist in panel.get_children() if isinstance(artist, FancyArrowPatch)]
    assert sorted(arrow.get_linestyle() == "-" for arrow in arrows) == [False] * 3 + [True] * 3
    assert (
        min(np.hypot(*np.subtract(a.get_position(), b.get_position())) for a, b in combinations(panel.texts, 2)) > 0.2
    )


def test_a_large_graph_is_a_matrix():
    (panel,) = se.graph(build_ring(21)).plot().axes
    assert len(panel.collections[0].get_offsets()) == 2 * 42


def test_posteriors_include_the_combined_one_and_conflicts_sort_first():
    problem = build_uninformed_problem(
        build_chain(), simulate_measurements(build_chain("k2 * B / (0.2 + B)")), CHAIN, noise=0.02
    )
    result = fit_by_subsystems(problem, refine=False)
    panel = se.graph(result).plot_posteriors().axes[0]
    assert panel.get_title("left") == "k2: conflict"
    peaks = {line.get_label(): line.get_xdata()[np.argmax(line.get_ydata())] for line in panel.lines[:-1]}
    expected = {entry["name"]: entry["parameters"]["k2"]["estimate"] for entry in result.details["subsystems"][1:3]}
    assert peaks == approx(expected | {"combined": result.estimates["k2"]}, rel=0.01)


def test_rounds_are_drawn_and_sampled_densities_peak_at_their_estimates():
    result = fit_by_subsystems(
        build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN),
        variant="published",
        draws=2000,
        rounds=2,
    )
    for record in (
        result.core,
        replace(result.core, method="auto", details={**result.details, "chosen": "subsystems"}),
    ):
        titles = [section.title for section in get_estimator_sections(record.method, record)]
        assert titles == ["Posteriors by subsystem", "Rounds"]
    graph = se.graph(result)
    objectives = [entry["objective"] for entry in result.details["rounds"]]
    assert list(graph.plot_rounds().axes[0].lines[0].get_ydata()) == objectives
    (panel,) = graph.plot_posteriors(["k3"]).axes
    line, entry = panel.lines[2], result.details["combined"]["k3"]
    assert line.get_xdata()[np.argmax(line.get_ydata())] == approx(entry["estimate"], rel=entry["sd"])
    with pytest.raises(se.InputError, match="'k9' is in no subsystem"):
        graph.plot_posteriors(["k9"])


def test_posteriors_need_a_fit_by_subsystems():
    with pytest.raises(se.InputError, match="Fit with method='subsystems' first"):
        se.graph(build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN)).plot_posteriors()
