from dataclasses import replace

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.estimation.optima import OptimumComparator
from sbml_estimate.estimation.protocol import Candidate
from table_models import build_document
from uncertain_cases import QUIET, TIMES, build_decay_problem, build_noisy_table, fit_line, fit_quietly

WIDE = (1e-3, 1e3)


def build_chain_problem(start_values):
    """C of A -> B -> C is symmetric in p and q. The rate r of D is the same in both optima."""
    reactions = {"A -> B": "p * A", "B -> C": "q * B", "D ->": "r * D"}
    model = build_document(reactions, {"A": 1, "B": 0, "C": 0, "D": 1}, {**start_values, "r": 1})
    data = build_noisy_table(2e-3, C=1 - 2 * np.exp(-TIMES) + np.exp(-2 * TIMES), D=np.exp(-TIMES / 2))
    return se.Problem(model, data, dict.fromkeys("pqr", WIDE))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("start_values", "expected"), [({"p": 0.1, "q": 9}, [1, 2]), ({"p": 9, "q": 0.1}, [2, 1])])
def test_tied_optima_are_listed_and_the_nearest_is_returned(start_values, expected, seed):
    result = fit_quietly(build_chain_problem(start_values), starts=20, seed=seed)
    assert result.optima[0] == result.estimates
    rates = np.array([[optimum["p"], optimum["q"]] for optimum in result.optima])
    assert rates == pytest.approx(np.array([expected, expected[::-1]]), rel=0.05)
    assert result.summary.named("determined") == ["r"]


def test_optima_are_printed_stored_and_kept_by_profile(tmp_path):
    result = fit_quietly(build_chain_problem({"p": 0.1, "q": 9}), starts=20, out=tmp_path)
    assert "optimum 2" in repr(result)
    assert "Optimum 2" in (tmp_path / "report.html").read_text("utf-8")
    assert se.load_result(tmp_path).optima == result.optima
    assert "differs between optima" in se.profile(type(result)(result.core), "p", **QUIET).verdicts["p"]


def test_result_without_stored_optima_finds_them_among_its_candidates():
    result = fit_quietly(build_decay_problem("k^2", {"k": (-2, 2, "lin")}), starts=12)
    summary = replace(result.summary, optima=())
    optima = type(result)(replace(result.core, summary=summary)).optima
    assert [optimum["k"] for optimum in optima] == pytest.approx([0.5**0.5, -(0.5**0.5)], rel=0.03)


@pytest.mark.parametrize("rate", ["p * q", "p + q", "p + 1e-9 * q", "p^2 + q^2"])
def test_ridge_is_one_optimum(rate):
    assert len(fit_quietly(build_decay_problem(rate, {"p": WIDE, "q": WIDE}), starts=20).optima) == 1


def test_unique_optimum_is_the_only_entry():
    result = fit_line()[0]
    assert result.optima == [result.estimates]
    assert "optimum" not in repr(result)


@pytest.mark.parametrize(("sign", "expected"), [(1, True), (-1, False)])
def test_inactive_parameter_does_not_hide_a_barrier(sign, expected):
    objective = build_decay_problem("k^2 + 1e-12 * q", {"k": (-20, 20, "lin"), "q": WIDE}).objective()
    points = np.array([[0.7, -6], [sign * 0.7, 6]])
    first, second = (Candidate(x, objective.value(x)) for x in points)
    assert OptimumComparator(objective).is_same_optimum(first, second) == expected
