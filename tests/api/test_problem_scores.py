"""Problems stated from tables have the likelihood that closed forms give, on both engines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbml_estimate as se
from table_models import (
    build_chain_document,
    build_chain_model,
    build_table_model,
    compute_chain_curves,
    compute_normal_nll,
)

MODEL = build_chain_model()
TIME = np.array([4.0, 0.5, 2.0, 2.0, 7.0])
A, B = compute_chain_curves(TIME)
SEEN = np.array([1.0, 0.5, 1.1, 0.9, 0.8])
DATA = pd.DataFrame({"time": TIME, "B": SEEN})
THREE = pd.concat(DATA.assign(experiment=name) for name in "abc")


@pytest.fixture(params=["compiled", "roadrunner"])
def compute_nll(request):
    def compute_nll(problem, values=None):
        return pytest.approx(problem.evaluate(values, engine=request.param).nll, rel=1e-5)

    return compute_nll


def test_replicate_unsorted_late_and_missing_values_are_mapped_row_by_row(compute_nll):
    sd = np.array([0.1, 0.2, 0.3, 0.4, 0.5])
    problem = se.Problem(MODEL, DATA.assign(B_sd=sd, A=[0.2, None, 0.7, None, None], A_sd=0.05))
    assert compute_nll(problem) == compute_normal_nll(SEEN, B, sd) + compute_normal_nll([0.2, 0.7], A[[0, 2]], 0.05)
    assert any("3 empty cells dropped" in note for note in problem.notes)


def test_amounts_and_concentrations_in_a_volume_other_than_one(compute_nll):
    model = build_table_model(
        {"A -> B": "k1 * A", "B ->": "cell * k2 * B"}, {"A": 9, "B": 0}, {"k1": 0.5, "k2": 0.2}, volume=4, amounts="A"
    )
    table = pd.DataFrame({"time": TIME, "A": SEEN, "[A]": SEEN, "B": SEEN, "amount(B)": SEEN})
    expected = compute_normal_nll(SEEN, np.array([4 * A, A, B, 4 * B]), 1.0)
    assert compute_nll(se.Problem(model, table.assign(**{"[A]_0": 2}), noise=1)) == expected
    assert compute_nll(se.Problem(model, table.assign(A_0=8), noise=1)) == expected
    assert compute_nll(se.Problem(model, table, ["[A]_0"], noise=1), {"[A]_0": 2}) == expected
    assert compute_nll(se.Problem(model, table, ["A_0"], noise=1), {"[A]_0": 2}) == expected
    assert compute_nll(se.Problem(model, table, fix={"[A]_0": 2}, noise=1)) == expected
    assert se.Problem(model, table, ["[A]_0"]).parameters["[A]_0"].value == 2.25
    assert dict(se.Problem(model, table).columns)["A"] == "measured: the amount of A"


FLOOR = 1e-4 * np.sqrt(np.mean(SEEN**2))


@pytest.mark.parametrize(
    ("noise", "values", "distribution"),
    [
        (None, {"sd_B": 0.3}, stats.norm(B, 0.3)),
        (0.3, {}, stats.norm(B, 0.3)),
        ("proportional", {"cv_B": 0.2}, stats.norm(B, np.hypot(FLOOR, 0.2 * B))),
        ({"[B]": "proportional:0.2"}, {}, stats.norm(B, np.hypot(FLOOR, 0.2 * B))),
        ("combined", {"sd_B": 0.1, "cv_B": 0.2}, stats.norm(B, np.hypot(0.1, 0.2 * B))),
        ("lognormal", {"sd_B": 0.3}, stats.lognorm(0.3, scale=B)),
        ("laplace", {"sd_B": 0.3}, stats.laplace(B, 0.3 / np.sqrt(2))),
        ("log-laplace:0.3", {}, stats.loglaplace(np.sqrt(2) / 0.3, scale=B)),
        ("0.1 + 0.2 * B", {}, stats.norm(B, 0.1 + 0.2 * B)),
    ],
)
def test_noise_models_keep_their_normalising_terms(compute_nll, noise, values, distribution):
    assert compute_nll(se.Problem(MODEL, DATA, noise=noise), values) == -distribution.logpdf(SEEN).sum()


def test_standard_deviations_are_in_the_datas_unit_and_may_have_gaps(compute_nll):
    spread = np.sqrt(np.log(1 + (0.2 / SEEN) ** 2))
    expected = -stats.lognorm(spread, scale=B).logpdf(SEEN).sum()
    assert compute_nll(se.Problem(MODEL, DATA.assign(B_sd=0.2), noise="log-normal")) == expected
    gaps = DATA.assign(B_sd=[0.1, None, 0.3, 0.2, None])
    assert compute_nll(se.Problem(MODEL, gaps)) == compute_normal_nll(SEEN, B, np.array([0.1, 0.3, 0.3, 0.2, 0.3]))
    expected = 5 * compute_normal_nll(SEEN, B, np.array([0.1, 0.7, 0.3, 0.2, 0.7]))
    assert compute_nll(se.Problem(MODEL, pd.concat([gaps] * 5)), {"sd_B": 0.7}) == expected


def test_a_value_without_a_logarithm_is_named():
    with pytest.raises(se.InputError, match="row 2, column 'B': 0 has no logarithm"):
        se.Problem(MODEL, DATA.assign(B=[1, 1, 0, 1, 1]), noise="log-normal")


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_a_prediction_without_a_logarithm_is_a_rejected_point(engine):
    table = DATA.rename(columns={"B": "net"})
    problem = se.Problem(MODEL, table, {"x": (0.01, 10)}, observables={"net": "B - x"}, noise="log-normal:0.3")
    objective = problem.objective(engine)
    assert np.isfinite(objective.value(objective.transform.to_search(np.array([0.02]))))
    assert objective.value(objective.transform.to_search(np.array([5.0]))) == np.inf


def test_amounts_in_a_volume_keep_their_score_when_saved_and_reloaded(compute_nll, tmp_path):
    table = pd.DataFrame({"time": TIME, "[B]": SEEN, "amount(A)": SEEN, "[A]_0": 0.5})
    problem = se.Problem(build_chain_model(volume=4.0, amounts=["B"]), table, ["k2"], noise=0.5)
    result = se.fit(problem, "multistart", {"starts": 1}, workers=1, progress=False)
    result.to_sbml(tmp_path / "fitted.xml")
    assert compute_nll(se.Problem(tmp_path / "fitted.xml", table, noise=0.5)) == result.nll
    assert compute_nll(se.load_problem(result.to_petab(tmp_path / "petab"))) == result.nll


def test_observables_scales_and_offsets(compute_nll):
    table = DATA.rename(columns={"B": "total blot"})
    expected = compute_normal_nll(SEEN, 3 * (A + 2 * B) + 0.1, 0.5)
    problem = se.Problem(MODEL, table, observables={"total blot": "A + 2 * [B]"}, scale="*", offset="*", noise=0.5)
    assert compute_nll(problem, {"scale_total_blot": 3, "offset_total_blot": 0.1}) == expected
    formula = {"total blot": "s * (A + 2 * B) + b"}
    problem = se.Problem(MODEL, table, {"s": (1, 9), "w": None}, fix={"b": 0.1}, observables=formula, noise="w / 2")
    assert [(p.value, p.role) for p in problem.parameters.values()] == [(3, "observation"), (1, "noise")]
    assert compute_nll(problem) == expected


def test_a_parameter_shared_by_some_experiments_and_separate_in_others(compute_nll):
    def expected(*rates):
        return sum(compute_normal_nll(SEEN, compute_chain_curves(TIME, k1=rate)[1], 0.5) for rate in rates)

    def problem(*estimate, data=THREE, **options):
        return se.Problem(MODEL, data, estimate, noise=0.5, **options)

    assert list(problem("*", "k1@*").parameters) == ["k2", "k1@a", "k1@b", "k1@c"]
    assert compute_nll(problem("k1@*"), {"k1@a": 1, "k1@c": 3}) == expected(1, 0.5, 3)
    assert compute_nll(problem("k1", "k1@b"), {"k1": 1, "k1@b": 3}) == expected(1, 3, 1)
    assert compute_nll(problem("k1@a,c"), {"k1@a,c": 2}) == expected(2, 0.5, 2)
    assert compute_nll(problem("k1", fix={"k1@c": 4}), {"k1": 1}) == expected(1, 1, 4)
    partly_set = problem("k1@*", data=THREE.assign(k1=[7] * 5 + [None] * 10), start={"k1": 2})
    assert (list(partly_set.parameters), compute_nll(partly_set)) == (["k1@b", "k1@c"], expected(7, 2, 2))


def test_per_experiment_scales_noise_and_initial_values(compute_nll):
    problem = se.Problem(MODEL, THREE, ["scale_B@*", "sd_B@c", "A_0@a"], scale="B")
    values = {"scale_B@a": 1, "scale_B@b": 2, "scale_B@c": 3, "sd_B@c": 0.9, "sd_B": 0.4, "A_0@a": 5}
    assert problem.parameters.keys() == values.keys()
    assert compute_nll(problem, values) == compute_normal_nll(
        SEEN, np.array([2.5 * B, 2 * B, 3 * B]), np.array([[0.4], [0.4], [0.9]])
    )


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_the_gradient_and_the_prior_follow_a_computed_initial_value(engine):
    model = build_chain_model(initial={"A": "1 / k1"})
    problem = se.Problem(model, DATA, scale="B", priors={"k2": ("log-normal", -1, 0.5)})

    def objective(k1, k2, scale_B, sd_B):
        prior = stats.norm(-1, 0.5).logpdf(np.log(k2))
        return compute_normal_nll(SEEN, scale_B * compute_chain_curves(TIME, k1, k2, 1 / k1)[1], sd_B) - prior

    point = {"k1": 0.8, "k2": 0.3, "scale_B": 1.2, "sd_B": 0.2}
    score = problem.evaluate(point, gradient=True, engine=engine)
    slopes = {
        n: (objective(**point | {n: v + 1e-6}) - objective(**point | {n: v - 1e-6})) / 2e-6 for n, v in point.items()
    }
    assert score.objective == pytest.approx(objective(**point), rel=1e-5)
    assert score.gradient == pytest.approx(slopes, rel=1e-3)


def test_steady_states_and_pre_equilibration(compute_nll):
    model = build_table_model(
        {"-> B": "basal + gain * L", "B ->": "k * B"}, {"B": 0, "L": 0}, {"basal": 1, "gain": 2, "k": 0.5}
    )
    time = np.array([0, 1, 3, 8, np.inf])
    table = pd.DataFrame({"time": time, "B": SEEN, "B_sd": 1, "L": 3, "k": 0.25})

    def expected(start):
        return compute_normal_nll(SEEN, 28 + (start - 28) * np.exp(-0.25 * time), 1.0)

    assert compute_nll(se.Problem(model, table)) == expected(0)
    assert compute_nll(se.Problem(model, table, preequilibrate=True)) == expected(2)
    assert compute_nll(se.Problem(model, table, preequilibrate={"L": 0})) == expected(4)
    assert compute_nll(se.Problem(model, table.assign(L_pre=1))) == expected(12)
    assert compute_nll(se.Problem(model, table.assign(B_0=7), preequilibrate=True)) == expected(7)
    assert compute_nll(
        se.Problem(model, table.drop(columns="k"), ["k@*"], preequilibrate=True), {"k@e1": 0.25}
    ) == expected(4)
    assert compute_nll(
        se.Problem(model, table.drop(columns="L"), ["L"], start={"L": 3}, preequilibrate={"L": 1})
    ) == expected(12)


def test_a_state_that_is_withheld_before_time_zero_is_then_released(compute_nll):
    problem = se.Problem(MODEL, DATA, noise=0.5, preequilibrate={"A": 0})
    assert compute_nll(problem) == compute_normal_nll(SEEN, B, 0.5)
    problem = se.Problem(build_chain_model(initial={"A": "4 * k1"}), DATA, noise=0.5, preequilibrate={"A": 0})
    assert compute_nll(problem, {"k1": 1}) == compute_normal_nll(SEEN, compute_chain_curves(TIME, k1=1, a0=4)[1], 0.5)


def test_scoring_changes_nothing_and_names_resolve(compute_nll):
    document = build_chain_document(names={"k1": "binding"})
    before = document.toSBML()
    problem = se.Problem(document, DATA, ["k1"], noise=0.5)
    other = compute_normal_nll(SEEN, compute_chain_curves(TIME, 0.9, 0.1, 3)[1], 0.5)
    assert compute_nll(problem) == compute_normal_nll(SEEN, B, 0.5)
    assert compute_nll(problem, {"k1": 0.9, "k2": 0.1, "A": 3}) == other
    assert compute_nll(problem, pd.Series({"[A]_0": 3, "Values[k2]": 0.1, "binding": 0.9})) == other
    assert compute_nll(problem) == compute_normal_nll(SEEN, B, 0.5)
    assert compute_nll(pickle.loads(pickle.dumps(problem))) == compute_normal_nll(SEEN, B, 0.5)
    assert document.toSBML() == before


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"k9": 1}, "'k9' is not in the model.*also has: sd_B"),
        ({"k1": "fast"}, "'fast' is not a number"),
        ({"k1": np.nan}, "nan is not a number"),
        ({"A": 1, "A_0": 2}, "both set A"),
        ([0.5, 0.2], "0.5 is not a name"),
    ],
)
def test_wrong_values_are_refused(values, message):
    with pytest.raises(se.InputError, match=message):
        se.Problem(MODEL, DATA).evaluate(values)


def test_a_petab_problem_is_narrowed_and_changed(compute_nll, tmp_path):
    path = se.Problem(MODEL, THREE, scale="B", start={"k1": 0.7, "scale_B": 2, "sd_B": 0.4}).to_petab(tmp_path / "p")

    def expected(k2=0.2, a0=2.0, scales=(2, 2, 2)):
        return compute_normal_nll(SEEN, np.outer(scales, compute_chain_curves(TIME, 0.7, k2, a0)[1]), 0.4)

    narrowed = se.load_problem(path, {"k2": (0.1, 1)})
    assert [(p.id, p.lower, p.upper) for p in narrowed.parameters.values()] == [("k2", 0.1, 1)]
    assert compute_nll(narrowed, {"k2": 0.3}) == expected(k2=0.3)
    changed = se.load_problem(path, ["*", "A_0", "scale_B@b"], fix={"k2": 0.3})
    assert set(changed.parameters) == {"k1", "scale_B", "sd_B", "A_0", "scale_B@b"}
    assert compute_nll(changed, {"A_0": 3, "scale_B@b": 5}) == expected(0.3, 3, (2, 5, 2))
    with pytest.raises(se.InputError, match="neither a PEtab"):
        se.load_problem(tmp_path / "model.xml")


def test_noise_free_data_give_the_true_values_even_beyond_the_assumed_bounds():
    time = np.geomspace(1e-4, 20, 14)
    a, b = compute_chain_curves(time, k1=2000, k2=0.7)
    result = se.fit(se.Problem(MODEL, pd.DataFrame({"time": time, "A": a, "B": b})), workers=1)
    assert [result.estimates[id_] for id_ in ("k1", "k2")] == pytest.approx([2000, 0.7], rel=1e-5)
