"""How data cut a model into subsystems."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sbml_estimate as se
from network_cases import (
    CHAIN,
    DOSING,
    TIMES,
    build_chain,
    build_dosing_model,
    build_network,
    build_ring,
    build_uninformed_problem,
    describe_partition,
    get_ring_values,
    simulate_measurements,
)
from sbml_estimate.problem.decomposition.split import decompose_problem
from sbml_estimate.problem.objective import Objective
from sbml_estimate.smoothing.inputs import SmoothedData
from sbml_text import event, initially

PROTEINS = ["p0", "p1", "p2"]
PAIRS = {"m0 p0": "p2", "m1 p1": "p0", "m2 p2": "p1"}
CYCLE = {"k1": 0.6, "k2": 0.3, "k3": 0.2}


def build_ring_problem(columns=None, **keywords):
    return build_uninformed_problem(
        build_ring(), simulate_measurements(build_ring(), columns, **keywords), get_ring_values(3)
    )


def build_cycle():
    laws = {"ab": ("A -> B", "k1 * A"), "bc": ("B -> C", "k2 * B"), "ca": ("C -> A", "k3 * C")}
    return build_network(laws, {"A": 2, "B": 0.5, "C": 0}, CYCLE)


def get_explanation(problem):
    return " ".join(decompose_problem(problem.core).explanation())


def assert_subsystems_match_data(problem, truth, tolerance=5e-3):
    """Assert that at `truth` each subsystem, with smoothed inputs, reproduces the noise-free data."""
    decomposition = decompose_problem(problem.core)
    curves = SmoothedData(decomposition).build_mean_curves()
    assert decomposition.splits
    for subsystem in decomposition.subsystems:
        subproblem = decomposition.builder.build_problem(subsystem.spec, curves)
        objective = Objective(subproblem)
        x = objective.transform.to_search(np.array([truth.get(item.id, item.value) for item in subproblem.parameters]))
        assert objective.predict(x).mean == approx(subproblem.measurements.value, abs=tolerance), subsystem.name


def test_each_measured_species_is_a_subsystem_with_its_own_parameters():
    problem = build_uninformed_problem(build_chain(), simulate_measurements(build_chain(), sd=0), CHAIN)
    assert describe_partition(problem) == {"A": "", "B": "A", "C": "B", "D": "C"}
    assert [item.parameters for item in problem.subsystems()] == [("k1",), ("k1", "k2"), ("k2", "k3"), ("k3", "k4")]
    assert_subsystems_match_data(problem, CHAIN)


def test_an_unmeasured_species_stays_with_the_one_that_needs_it():
    problem = build_ring_problem(PROTEINS, sd=0)
    assert describe_partition(problem) == PAIRS
    assert_subsystems_match_data(problem, get_ring_values(3), 0.02)


def test_a_species_that_no_measurement_needs_is_in_no_subsystem():
    assert describe_partition(
        build_uninformed_problem(build_chain(), simulate_measurements(build_chain(), ["A", "B"]), ["k1", "k2"])
    ) == {"A": "", "B": "A"}


def test_a_conservation_law_gives_an_unmeasured_species():
    problem = build_uninformed_problem(
        build_cycle(),
        simulate_measurements(build_cycle(), ["A", "B"], sd=0, starts=[{"A_0": 2.0}, {"A_0": 1.0}]),
        CYCLE,
    )
    assert describe_partition(problem) == {"A": "C", "B": "A"}
    assert "conservation laws give C" in get_explanation(problem)
    assert_subsystems_match_data(problem, CYCLE)


def test_a_measured_sum_gives_its_missing_term():
    data = simulate_measurements(build_chain(), ["A", "A + B", "C", "D"], sd=0).rename(columns={"A + B": "total"})
    problem = build_uninformed_problem(build_chain(), data, CHAIN, observables={"total": "A + B"})
    assert describe_partition(problem)["C"] == "B"
    assert_subsystems_match_data(problem, CHAIN)


def test_a_series_with_an_unknown_scale_cuts_and_passes_its_scale_on():
    data = simulate_measurements(build_chain(), sd=0).assign(B=lambda table: 3 * table["B"])
    problem = build_uninformed_problem(build_chain(), data, CHAIN, scale="B")
    (downstream,) = (item for item in problem.subsystems() if item.species == ("C",))
    assert downstream.inputs == ("B",)
    assert "scale_B" in downstream.parameters
    assert_subsystems_match_data(problem, CHAIN | {"scale_B": 3}, 0.01)


def test_a_nonlinear_observable_does_not_cut():
    data = simulate_measurements(build_chain(), ["A", "B^2", "C", "D"]).rename(columns={"B^2": "square"})
    assert describe_partition(build_uninformed_problem(build_chain(), data, CHAIN, observables={"square": "B^2"})) == {
        "A": "",
        "B C": "A",
        "D": "C",
    }


@pytest.mark.parametrize(
    ("sample_times", "reason"),
    [(TIMES[::5], "too sparse to smooth"), (TIMES[:10], "uncovered"), (TIMES[10:], "uncovered")],
    ids=["few", "early", "late"],
)
def test_a_series_that_cannot_be_smoothed_is_fitted_but_is_no_cut(sample_times, reason):
    data = simulate_measurements(build_chain())
    data.loc[~data["time"].isin(sample_times), "B"] = np.nan
    problem = build_uninformed_problem(build_chain(), data, CHAIN)
    assert describe_partition(problem) == {"A": "", "B C": "A", "D": "C"}
    assert sum(len(item.spec.rows) for item in problem.subsystems()) == len(problem.measurements)
    assert reason in get_explanation(problem)


def test_experiments_that_measure_different_species_at_different_times_split_differently():
    first = simulate_measurements(build_ring(), PROTEINS, sd=0).assign(experiment="proteins")
    second = simulate_measurements(build_ring(), None, np.linspace(0, 6, 31), sd=0).assign(experiment="all")
    problem = build_uninformed_problem(build_ring(), pd.concat([first, second]), get_ring_values(3))
    actual = {" ".join(item.species): item.experiments for item in problem.subsystems()}
    assert actual == dict.fromkeys(PAIRS, ("proteins",)) | dict.fromkeys(build_ring().species, ("all",))
    rows = np.concatenate([item.spec.rows for item in problem.subsystems()])
    assert sorted(rows) == list(range(len(problem.measurements)))
    assert_subsystems_match_data(problem, get_ring_values(3), 0.02)


def test_an_initial_value_computed_from_another_subsystem_is_exact():
    laws = {"make": ("-> B", "k1 * A"), "lose": ("A ->", "k2 * A")}
    model = build_network(laws, {"A": 2, "B": None}, {"k1": 0.5, "k2": 0.3}, initially("B", "A / 4"))
    problem = build_uninformed_problem(model, simulate_measurements(model, sd=0), ["k1", "k2", "A_0"])
    assert all("A_0" in item.parameters for item in problem.subsystems())
    assert_subsystems_match_data(problem, {"k1": 0.5, "k2": 0.3, "A_0": 2})


def test_subsystems_start_from_the_preequilibrated_state():
    values = {"u": 2.0, "a": 0.8, "b": 0.5}
    laws = {"in": ("-> A", "u"), "on": ("A -> B", "a * A"), "out": ("B ->", "b * B")}
    stepped = build_network(laws, {"A": 1 / 0.8, "B": 1 / 0.5}, values)
    data = simulate_measurements(stepped, sd=0).assign(u=2.0)
    problem = build_uninformed_problem(
        build_network(laws, {"A": 0, "B": 0}, values), data, ["a", "b"], preequilibrate={"u": 1}
    )
    assert_subsystems_match_data(problem, values)


def test_a_dose_is_not_smoothed_over_and_a_switch_stays_with_what_it_switches():
    problem = build_uninformed_problem(
        build_dosing_model(),
        simulate_measurements(build_dosing_model(), build_dosing_model().species, np.linspace(0, 12, 49), sd=0),
        DOSING,
    )
    assert describe_partition(problem) == {"Gut": "", "Plasma": "Gut", "Enzyme on": "Plasma", "Response": "Enzyme"}
    decomposition = decompose_problem(problem.core)
    gut = SmoothedData(decomposition).build_mean_curves()[
        0, [item.id for item in problem.core.observables].index("Gut")
    ]
    before = 3 * np.exp(-5 * DOSING["ka"])
    assert gut([4.999, 5.001]) == approx([before, before + 3], abs=5e-3)
    assert_subsystems_match_data(problem, DOSING, 0.03)


def test_a_species_that_jumps_at_an_unknown_time_is_no_cut():
    laws = {"turn": ("A -> B", "k1 * A"), "lose": ("B ->", "k2 * B")}
    model = build_network(laws, {"A": 2, "B": 0}, {"k1": 0.5, "k2": 0.3}, event("A < 0.3", {"A": 2}))
    problem = build_uninformed_problem(model, simulate_measurements(model), ["k1", "k2"])
    assert describe_partition(problem) == {"A B": ""}
    assert "jump times depend on the estimates" in get_explanation(problem)


def test_a_model_that_does_not_split_says_so_and_the_suggested_measurement_splits_it():
    model = build_ring(4)
    problem = build_uninformed_problem(model, simulate_measurements(model, ["p0"]), get_ring_values(4))
    decomposition = decompose_problem(problem.core)
    assert not decomposition.splits
    assert "does not split" in get_explanation(problem)
    assert decomposition.suggested_measurement == ("p2", 4)
    assert (
        decompose_problem(
            build_uninformed_problem(model, simulate_measurements(model, ["p0", "p2"]), get_ring_values(4)).core
        ).max_state_count
        == 4
    )


@pytest.mark.parametrize(
    "partition", [[["m0", "p0"], ["m1", "p1"], ["m2", "p2"]], ["m0+p0", "m1 + p1", "[m2]+[p2]"], "m0+p0, m1+p1, m2+p2"]
)
def test_a_partition_keeps_species_together(partition):
    assert {
        " ".join(item.species): " ".join(item.inputs) for item in build_ring_problem().subsystems(partition)
    } == PAIRS


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        (["m0+q"], "Group 1 of the partition: 'q' is not in the model"),
        (["m0+p0", "m1+dm1"], "Group 2 of the partition: 'dm1' does not change"),
        (["m0+p0", "p0+m1"], "'p0' is in groups 1 and 2"),
    ],
)
def test_a_bad_partition_is_refused(partition, message):
    with pytest.raises(se.InputError, match=message):
        build_ring_problem().subsystems(partition)


@pytest.mark.parametrize("seed", range(8))
def test_any_choice_of_measured_species_gives_closed_subsystems_that_share_no_row(seed):
    rng, model = np.random.default_rng(seed), build_ring(5)
    measured = set(rng.choice(model.species, rng.integers(2, 9), replace=False).tolist())
    table = pd.DataFrame({"time": TIMES} | {name: rng.random(len(TIMES)) for name in sorted(measured)})
    problem = build_uninformed_problem(model, table, get_ring_values(5))
    dependencies = se.graph(model).dependencies
    for subsystem in problem.subsystems():
        needed = {other for state in subsystem.species for other in dependencies[state]}
        assert set(subsystem.inputs) == needed - set(subsystem.species) <= measured
    rows = np.concatenate([item.spec.rows for item in problem.subsystems()])
    assert sorted(rows) == list(range(len(problem.measurements)))


@pytest.mark.parametrize(("name", "genes", "pair"), [("dream6", range(1, 8), "pp{}_mrna"), ("grn50", range(50), "m{}")])
def test_proteins_alone_split_a_gene_network_into_its_genes(corpus, name, genes, pair):
    directory = corpus / "synthetic" / name
    data = pd.read_csv(directory / "data.csv").filter(regex=r"^(experiment|time|p\d+|.*_0)$")
    actual = [item.species for item in se.Problem(directory / "model.xml", data).subsystems()]
    assert actual == [(pair.format(gene), f"p{gene}") for gene in genes]
