"""Generated code: its derivatives, its sharing between models, and its cache."""

import numpy as np
import pytest
from pytest import approx
from scipy.interpolate import PPoly

from ode_cases import build_experiment, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.engine import codegen
from sbml_estimate.problem.objective import Objective

UNIT_INTERVAL_FUNCTIONS = (
    "exp ln sqrt sin cos tan sec csc cot asin acos atan sinh cosh tanh sech csch coth asinh atanh abs factorial"
)


@pytest.mark.parametrize(
    "text",
    [
        " + ".join(f"{k + 1} * {name}(a * b)" for k, name in enumerate(UNIT_INTERVAL_FUNCTIONS.split())),
        "acosh(1 / a) * b",
        "a^b + 2^a + b^-2.5 + a / 3",
        "min(a, b) * max(a, 2 * b, 0.1)",
        "piecewise(a, a > b, b^2)",
    ],
)
def test_derivatives_agree_with_differences(text):
    objective = Objective(
        build_ode_problem(build_ode_model({}, {"a": 1, "b": 1}), {"a": 0.4, "b": 0.7}, [text], [0]), "compiled"
    )
    expected = compute_finite_differences(lambda x: objective.predict(x).mean, objective.start)
    assert objective.predict(objective.start, jacobian=True).d_mean == approx(expected, rel=1e-7)


def build_gene_objective(m, p, tx, k, h, d):
    rates = {m: f"{tx} / (1 + ({p} / {k})^{h}) - {d} * {m}", p: f"{m} - {d} * {p}"}
    constants = dict.fromkeys((tx, k, h, d), 2.0)
    return Objective(
        build_ode_problem(build_ode_model(rates, {m: 0, p: 1} | constants), constants, [p], [1]), "compiled"
    )


def test_models_of_one_form_share_their_kernels():
    first = build_gene_objective("m1", "p1", "tx1", "K1", "h1", "d1")
    compiled = codegen.load_kernels.cache_info().misses
    second = build_gene_objective("rna", "b", "z", "alpha", "n", "gamma2")
    assert codegen.load_kernels.cache_info().misses == compiled
    assert second.score().nll == first.score().nll


def test_driven_models_of_one_structure_share_kernels_but_keep_their_own_ids():
    def build_objective(state, gain, switch_time, input_id, estimated):
        rate = f"{gain} * {input_id} * piecewise(1, t < {switch_time}, 0)"
        model = build_ode_model({state: rate}, {state: 0, gain: 2, switch_time: 3}, inputs=[input_id])
        experiments = [build_experiment(inputs={input_id: PPoly([[1.0], [0.0]], [0.0, 10.0])})]
        return Objective(build_ode_problem(model, estimated, [state], [5], experiments=experiments), "compiled")

    first, second = build_objective("x", "a", "b", "u", {"a": 4}), build_objective("u", "x", "a", "b", {"x": 6})
    other_parameter = build_objective("x", "a", "b", "u", {"b": 4})
    assert first._engine.kernels.system is second._engine.kernels.system
    for objective, expected, expected_slope in ((first, 18, 4.5), (second, 27, 4.5), (other_parameter, 16, 8)):
        prediction = objective.predict(objective.start, jacobian=True)
        assert prediction.mean == approx([expected])
        assert prediction.d_mean[0] / objective.transform.get_slopes(objective.start) == approx([expected_slope])


@pytest.mark.parametrize("damage", ["cut short", "changed", "not a directory"])
def test_damaged_or_unwritable_cache_does_not_change_results(damage, tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    monkeypatch.setenv("SBML_ESTIMATE_CACHE", str(directory))
    if damage == "not a directory":
        directory.write_text("")

    def compute_score():
        codegen.load_kernels.cache_clear()
        return Objective(
            build_ode_problem(build_ode_model({"x": "-k * x"}, {"x": 1, "k": 1}), {"k": 2}, ["x"], [1]), "compiled"
        ).score()

    assert compute_score().chi2 == approx((1 - np.exp(-2)) ** 2, rel=1e-6)
    files = list(directory.glob("*.kernel"))
    assert bool(files) == (damage != "not a directory")
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:100] if damage == "cut short" else content[:70] + bytes(200) + content[270:])
    assert compute_score().chi2 == approx((1 - np.exp(-2)) ** 2, rel=1e-6)
