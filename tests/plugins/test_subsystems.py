"""The subsystems estimator from end to end."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sbml_estimate as se
from network_cases import (
    CHAIN,
    DOSING,
    build_chain,
    build_dosing_model,
    build_network,
    build_ring,
    build_uninformed_problem,
    fit_by_subsystems,
    get_ring_values,
    simulate_measurements,
)
from sbml_estimate.engine import codegen
from sbml_estimate.engine.compiled import kernel_cache
from sbml_estimate.estimation.local import descend
from sbml_estimate_subsystems import stages

RING = get_ring_values(3)
CASCADE = Path(__file__).resolve().parents[2] / "examples" / "cascade"
SPECIES = ["S", "Sd", "R", "RS", "Rpp"]


def fit_from_truth(problem, truth):
    """Return the objective after a local fit from `truth`."""
    objective = problem.objective()
    return descend(
        objective, objective.transform.to_search(np.array([truth[id_] for id_ in objective.transform.ids]))
    ).value


def assert_solved(result, problem, truth):
    assert result.objective == approx(fit_from_truth(problem, truth), abs=0.01)
    assert not any("multistart" in note for note in result.notes)
    assert result.details["suspects"] == result.details["conflicts"] == []


@pytest.fixture(scope="module")
def chain_problem():
    return build_uninformed_problem(build_chain(), simulate_measurements(build_chain()), CHAIN, noise=0.02)


def build_ring_problem(columns=None):
    return build_uninformed_problem(
        build_ring(),
        simulate_measurements(build_ring(), columns, starts=[{"m0_0": 0.2}, {"m0_0": 4.0}]),
        RING,
        noise=0.02,
    )


def test_a_gene_network_is_solved_and_the_subsystems_alone_come_close():
    result = fit_by_subsystems(problem := build_ring_problem())
    assert_solved(result, problem, RING)
    assert result.details["rounds"][0]["estimates"] == approx(RING, rel=0.25)


def test_swapped_rates_of_an_unmeasured_species_are_corrected_by_a_restart():
    result = fit_by_subsystems(problem := build_ring_problem(["p0", "p1", "p2"]))
    assert_solved(result, problem, RING)
    assert result.details["retried"] == ["m0 + p0"]


def test_exact_data_give_the_true_values():
    result = fit_by_subsystems(
        build_uninformed_problem(build_chain(), simulate_measurements(build_chain(), sd=0), CHAIN)
    )
    assert {name: result.estimates[name] for name in CHAIN} == approx(CHAIN, rel=1e-4)
    assert result.details["suspects"] == []


def test_libroadrunner_alone_solves_it(chain_problem):
    result = fit_by_subsystems(chain_problem, engine="roadrunner", starts=3, input_draws=4)
    assert result.engine == "roadrunner"
    assert_solved(result, chain_problem, CHAIN)


def test_a_dose_and_a_state_triggered_switch_are_solved():
    problem = build_uninformed_problem(
        build_dosing_model(),
        simulate_measurements(build_dosing_model(), build_dosing_model().species, np.linspace(0, 12, 49)),
        DOSING,
        noise=0.02,
    )
    result = fit_by_subsystems(problem)
    assert_solved(result, problem, DOSING)
    assert result.details["rounds"][0]["estimates"] == approx(DOSING, rel=0.03)


def test_a_piecewise_switch_on_an_input_and_one_on_time_are_solved():
    truth = {"ka": 0.9, "kb": 0.5, "ks": 1.5, "kd": 0.4}
    laws = {
        "feed": ("-> A", "piecewise(ka, time < 4, 0)"),
        "lose": ("A ->", "kb * A"),
        "make": ("-> B", "piecewise(ks, A > 1, 0.1)"),
        "fade": ("B ->", "kd * B"),
    }
    model = build_network(laws, {"A": 0, "B": 0}, truth)
    problem = build_uninformed_problem(
        model, simulate_measurements(model, times=np.linspace(0, 10, 41)), truth, noise=0.02
    )
    assert_solved(fit_by_subsystems(problem), problem, truth)


@pytest.mark.parametrize("noise", [0.02, None], ids=["stated", "estimated"])
def test_a_wrong_rate_law_is_traced_to_its_subsystem(noise):
    result = fit_by_subsystems(
        build_uninformed_problem(
            build_ring(), simulate_measurements(build_ring(decay_p1="dp1 * p1^2 / 2")), RING, noise=noise
        )
    )
    assert result.details["suspects"] == ["p1"]
    assert any("subsystem p1 deviates from its data" in note and "decay_p1" in note for note in result.notes)


def test_a_wrong_law_between_two_subsystems_is_named_and_its_constant_conflicts():
    result = fit_by_subsystems(
        build_uninformed_problem(
            build_chain(), simulate_measurements(build_chain("k2 * B / (0.2 + B)")), CHAIN, noise=0.02
        )
    )
    assert sorted(result.details["suspects"]) == ["B", "C"]
    assert any(note.endswith("all contain the rate law of second.") for note in result.notes)
    conflicts = {entry["parameter"]: sorted(entry["subsystems"]) for entry in result.details["conflicts"]}
    assert conflicts["k2"] == ["B", "C"]
    assert "k1" not in conflicts


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_correct_model_has_no_suspects_or_conflicts(seed):
    details = fit_by_subsystems(
        build_uninformed_problem(build_chain(), simulate_measurements(build_chain(), seed=seed), CHAIN), refine=False
    ).details
    assert details["suspects"] == details["conflicts"] == []


def test_a_rate_that_a_subsystem_drives_to_zero_raises_no_conflict():
    """S determines only the sum of its loss rates: k2 fits near 0, but its interval must cover the truth."""
    truth = {"k1": 0.07, "k2": 0.6, "k3": 0.05, "k4": 0.3, "V": 0.017, "Km": 0.3}
    model, times = se.load_model(CASCADE / "model.xml"), pd.read_csv(CASCADE / "data.csv")["time"]
    data = model.simulate(times, truth, SPECIES)
    data[SPECIES] += 0.01 * np.random.default_rng(1002).standard_normal((len(times), 5))
    problem = se.Problem(model, data, dict.fromkeys(truth, (1e-4, 100)), start=dict.fromkeys(truth, 0.1), noise=0.01)
    details = fit_by_subsystems(problem, refine=False).details
    marginals = details["subsystems"][0]["parameters"]
    assert marginals["k2"]["estimate"] < 0.1 * truth["k2"]
    assert marginals["k2"]["high"] > truth["k2"]
    assert details["conflicts"] == []


def test_a_network_too_large_for_whole_model_search_is_solved_with_few_kernels(monkeypatch):
    truth = get_ring_values(36)
    problem = build_uninformed_problem(
        build_ring(36), simulate_measurements(build_ring(36), starts=[{"m0_0": 0.2}]), truth, noise=0.02
    )
    best, load, kernel_sources = fit_from_truth(problem, truth), codegen.load_kernels, set()

    def record_load(texts, hot):
        kernel_sources.add(texts)
        return load(texts, hot=hot)

    monkeypatch.setattr(codegen, "load_kernels", record_load)
    kernel_cache._compile_indexed_model.cache_clear()
    assert fit_by_subsystems(problem).objective == approx(best, abs=0.1)
    assert 0 < len(kernel_sources) < 12


def test_a_subsystem_that_starts_in_a_local_optimum_is_restarted():
    laws = {"drive": ("-> A", "cos(w * time)"), "follow": ("-> B", "A - k * B")}
    model = build_network(laws, {"A": 2, "B": 0}, {"w": 2.0, "k": 0.5})
    bounds = {"w": (0.3, 5), "k": (0.01, 10)}
    problem = se.Problem(
        model, simulate_measurements(model, times=np.linspace(0, 10, 41)), bounds, start={"w": 4.2}, noise=0.02
    )
    single_start = fit_by_subsystems(problem, refine=False, starts=1)
    assert single_start.details["suspects"] == ["A"]
    restarted = fit_by_subsystems(problem, refine=False)
    assert restarted.estimates["w"] == approx(2.0, rel=0.01)
    assert restarted.details["suspects"] == []


def test_published_rounds_feed_back_until_convergence_and_can_stop_before_refinement(chain_problem):
    result = fit_by_subsystems(chain_problem, variant="published", refine=False, draws=2000)
    rounds = result.details["rounds"]
    assert 2 <= len(rounds) < stages.PUBLISHED_ROUNDS
    assert all(entry["change"] >= stages.CONVERGENCE_THRESHOLD for entry in rounds[1:-1])
    assert rounds[-1]["change"] < stages.CONVERGENCE_THRESHOLD
    assert rounds[-1]["estimates"] != rounds[0]["estimates"]
    assert result.estimates == approx(rounds[-1]["estimates"], rel=1e-12)
    assert result.estimates == approx(CHAIN, rel=0.05)
    assert any("not the maximum-likelihood fit" in note for note in result.notes)
    assert (
        len(fit_by_subsystems(chain_problem, variant="published", refine=False, draws=400, rounds=1).details["rounds"])
        == 1
    )


def test_the_published_variant_ends_at_the_maximum_likelihood_too(chain_problem):
    assert_solved(fit_by_subsystems(chain_problem, variant="published", draws=1000), chain_problem, CHAIN)


@pytest.mark.parametrize("partition", [[["A", "B"], ["C", "D"]], ["A+B", "C+D"], "A+B,C+D"])
def test_a_partition_is_used_and_remembered(chain_problem, partition):
    result = fit_by_subsystems(chain_problem, partition=partition)
    assert [entry["name"] for entry in result.details["subsystems"]] == ["A + B", "C + D"]
    assert [entry.species for entry in se.graph(result).subsystems] == [("A", "B"), ("C", "D")]


def test_a_model_that_does_not_split_is_fitted_whole_and_says_what_to_measure():
    problem = build_uninformed_problem(
        build_chain(), simulate_measurements(build_chain(), ["D"], sd=0.005), ["k1", "k4"], noise=0.005
    )
    result = fit_by_subsystems(problem)
    assert result.objective == approx(fit_from_truth(problem, CHAIN), abs=0.01)
    text = " ".join(result.notes)
    assert "does not split" in text
    assert "A time course of B would split it best" in text


def test_the_result_does_not_depend_on_the_workers_and_survives_saving(chain_problem, tmp_path):
    options = {"variant": "sampled", "draws": 400, "input_draws": 4}
    serial = fit_by_subsystems(chain_problem, **options)
    se.fit(chain_problem, "subsystems", options, workers=2, progress=False, out=tmp_path)
    loaded = se.load_result(tmp_path)
    assert loaded.estimates == serial.estimates
    assert loaded.details == json.loads(json.dumps(serial.details))
    np.testing.assert_array_equal(loaded.arrays["combined/k2"], serial.arrays["combined/k2"])


@pytest.mark.parametrize("variant", ["optimised", "sampled", "published"])
def test_a_time_limit_that_expires_immediately_still_gives_a_result(chain_problem, variant):
    result = se.fit(chain_problem, "subsystems", {"variant": variant}, workers=1, time_limit=1e-6, progress=False)
    assert result.ending == "time limit"
    assert result.objective == approx(chain_problem.evaluate(result.estimates).objective, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rounds": 0}, "rounds of subsystems is 0"), ({"variant": "sampled", "rounds": 2}, "has one round")],
)
def test_bad_options_are_refused(chain_problem, options, message):
    with pytest.raises(se.InputError, match=message):
        fit_by_subsystems(chain_problem, **options)


@pytest.mark.parametrize("name", ["cascade5", "dream6", "grn10"])
def test_problems_with_a_known_truth_are_solved(corpus, name):
    directory = corpus / "synthetic" / name
    result = fit_by_subsystems(se.load_problem(directory / "problem.yaml"))
    assert result.nll < json.loads((directory / "truth.json").read_text())["best_known"] + 1.92
    assert result.details["suspects"] == []
