"""Count, Student-t and censored likelihoods, against scipy.stats and finite differences."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import sbml_estimate as se
from ode_cases import ENGINES
from petab_cases import build_turnover_sbml

DISTRIBUTIONS = {
    "normal": lambda mean, level: stats.norm(mean, level),
    "laplace": lambda mean, level: stats.laplace(mean, level / math.sqrt(2)),
    "student-t": lambda mean, level: stats.t(4, mean, level),
    "log-normal": lambda mean, level: stats.lognorm(level, scale=mean),
    "log-laplace": lambda mean, level: stats.loglaplace(math.sqrt(2) / level, scale=mean),
    "poisson": lambda mean, level: stats.poisson(mean),
    "negative-binomial": lambda mean, level: stats.nbinom(1 / level, 1 / (1 + level * mean)),
}
LEVEL_IDS = {"poisson": None, "negative-binomial": "dispersion_A"}
COUNT_KINDS = tuple(LEVEL_IDS)


@pytest.fixture(scope="module")
def decay_model():
    return se.load_model(build_turnover_sbml())


def build_problem(model, cells, noise, times=None):
    times = np.zeros(len(cells)) if times is None else times
    return se.Problem(model, {"time": times, "A": cells}, ["k", "A_0"], noise=noise)


def build_values(kind, mean, level, **others):
    level_id = LEVEL_IDS.get(kind, "sd_A")
    return {"A_0": mean, **others} | ({level_id: level} if level_id else {})


def compute_expected_nll(kind, cell, mean, level):
    distribution, is_count = DISTRIBUTIONS[kind](mean, level), kind in COUNT_KINDS
    if not isinstance(cell, str):
        return -(distribution.logpmf if is_count else distribution.logpdf)(cell)
    limit = float(cell[1:])
    return -(distribution.logcdf(limit - is_count) if cell[0] == "<" else distribution.logsf(limit))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_nll_matches_scipy_and_gradient_matches_finite_differences(decay_model, kind, engine):
    times, cells = np.arange(9) / 2, [">25", 21, ">9", 14, "<12", 6, "<4", 1, ">3"]
    problem = build_problem(decay_model, cells, kind, times)
    values = build_values(kind, 24.0, 0.4 if "log" in kind or kind in COUNT_KINDS else 2.5, k=0.5)

    def compute_total(k, mean, level=None):
        means = mean * np.exp(-k * times)
        return sum(compute_expected_nll(kind, *row, level) for row in zip(cells, means, strict=True))

    score = problem.evaluate(values, gradient=True, engine=engine)
    point = np.array([values.pop("k"), *values.values()])
    assert score.nll == approx(compute_total(*point), rel=1e-6)
    steps = np.diag(1e-5 * point)
    expected = [(compute_total(*point + step) - compute_total(*point - step)) / (2 * step.sum()) for step in steps]
    assert list(score.gradient.values()) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
@pytest.mark.parametrize("cell", [7, 4000, "<7", ">7", "<300", ">300"])
def test_single_rows_match_scipy_over_wide_ranges(decay_model, kind, cell):
    problem, rng = build_problem(decay_model, [cell], kind), np.random.default_rng(0)
    for mean, level in 10 ** rng.uniform([-2, -3], [4, 1.5], (12, 2)):
        with np.errstate(all="ignore"):
            expected = compute_expected_nll(kind, cell, mean, level)
        score = problem.evaluate(build_values(kind, mean, level), gradient=True)
        assert np.isfinite(list(score.gradient.values())).all()
        if expected < 600 or kind == "normal":
            assert score.nll == approx(expected, rel=1e-8, abs=1e-11)
        else:  # SciPy's other distribution functions underflow.
            assert 599 < score.nll < math.inf


@pytest.mark.parametrize(("cell", "counts"), [("<3", np.arange(3)), (">90000", np.arange(90_001, 99_000))])
def test_censored_count_is_accurate_where_its_probability_underflows(decay_model, cell, counts):
    expected = -special.logsumexp(stats.poisson.logpmf(counts, 5e4))
    assert build_problem(decay_model, [cell], "poisson").evaluate({"A_0": 5e4}).nll == approx(expected, rel=1e-11)


@pytest.mark.parametrize(("cell", "sign"), [("<10", -1), (">10", 1)])
def test_normal_tail_and_its_slope_match_scipy_at_any_distance(decay_model, cell, sign):
    problem = build_problem(decay_model, [cell], 0.001)
    for z in (-5000, -30, -19, -9, -1, 0, 1, 9, 19.9, 20.1, 45):
        score = problem.evaluate({"A_0": 10 + sign * z * 0.001}, gradient=True)
        assert score.nll == approx(-special.log_ndtr(z), rel=1e-8, abs=1e-300)
        hazard = np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
        assert score.gradient["A_0"] == approx(-sign * hazard / 0.001, rel=1e-7, abs=1e-300)


def test_negative_binomial_tends_to_poisson(decay_model):
    score = build_problem(decay_model, [30], "negative-binomial").evaluate({"A_0": 20, "dispersion_A": 1e-9}, True)
    assert score.nll == approx(-stats.poisson.logpmf(30, 20), abs=1e-7)
    assert score.gradient["dispersion_A"] == approx(-((30 - 20) ** 2 - 30) / 2, rel=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("kind", "cell"), [("poisson", 0), ("negative-binomial", 0), ("poisson", "<2"), ("log-normal", "<0.5")]
)
def test_prediction_of_zero_is_certain_to_give_zero(decay_model, kind, cell, engine):
    problem = se.Problem(decay_model, {"time": [0, 1], "A": [cell] * 2}, ["k"], fix={"A_0": 0}, noise=kind)
    objective = problem.objective(engine)
    linearization = objective.linearize(objective.start)
    assert linearization.value == approx(0, abs=1e-12)
    assert linearization.gradient == approx(0, abs=1e-12)


def test_chi2_of_counts_is_the_deviance(decay_model):
    counts = np.array([0, 3, 9])
    expected = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, 4)).sum()
    assert build_problem(decay_model, counts, "poisson").evaluate({"A_0": 4}).chi2 == approx(expected)
