import math

import numpy as np
import pytest
from scipy import integrate, stats
from symengine import Symbol

from sbml_estimate.errors import InputError
from sbml_estimate.model.formula import evaluate_formula
from sbml_estimate.problem.priors import DISTRIBUTIONS, Prior

X = Symbol("x")
CASES = {
    "uniform": ((1.0, 8.0), stats.uniform(1, 7)),
    "normal": ((4.0, 2.0), stats.norm(4, 2)),
    "laplace": ((3.0, 5.0), stats.laplace(3, 5)),
    "cauchy": ((3.0, 5.0), stats.cauchy(3, 5)),
    "gamma": ((3.0, 5.0), stats.gamma(3, scale=5)),
    "exponential": ((3.0,), stats.expon(scale=3)),
    "chisquare": ((4.0,), stats.chi2(4)),
    "rayleigh": ((3.0,), stats.rayleigh(scale=3)),
    "log-normal": ((1.5, 2.0), stats.lognorm(2, scale=math.exp(1.5))),
    "log-laplace": ((1.0, 0.5), stats.loglaplace(2, scale=math.e)),
    "log-uniform": ((1.5, 9.0), stats.loguniform(1.5, 9)),
}


def evaluate_at(formula, x):
    return evaluate_formula(formula, {"x": x})


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_penalty_quantiles_and_support_are_those_of_scipy(name):
    arguments, reference = CASES[name]
    prior = Prior(name, arguments)
    for x in (2.0, 4.5, 7.0):
        assert evaluate_at(prior.penalty(X), x) == pytest.approx(-reference.logpdf(x))
        assert 0 <= evaluate_at(prior.information(X), x) < math.inf
    probabilities = np.array([0.1, 0.5, 0.95])
    assert prior.quantile(probabilities) == pytest.approx(reference.ppf(probabilities))
    assert prior.support == pytest.approx(reference.support())


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_truncated_prior_integrates_to_one_between_its_bounds(name):
    prior = Prior(name, CASES[name][0], truncation=(2.0, 6.0))
    penalty = prior.penalty(X)
    assert integrate.quad(lambda x: math.exp(-evaluate_at(penalty, x)), 2, 6, points=[math.e, 3])[0] == pytest.approx(1)
    assert prior.quantile(np.array([0, 1])) == pytest.approx([2, 6])


def test_truncation_far_in_the_upper_tail_keeps_its_digits():
    prior = Prior("normal", (0.0, 1.0), truncation=(10.0, math.inf))
    assert evaluate_at(prior.penalty(X), 10.1) == pytest.approx(-stats.truncnorm(10, math.inf).logpdf(10.1))


def test_a_prior_on_the_parameter_scale_is_a_density_of_the_logarithm():
    prior = Prior("normal", (1.0, 0.5), scale="log10")
    assert evaluate_at(prior.penalty(X), 100.0) == pytest.approx(-stats.norm(1, 0.5).logpdf(2))
    assert evaluate_at(prior.information(X), 10.0) == pytest.approx(evaluate_at(prior.penalty(X).diff(X).diff(X), 10.0))
    assert prior.quantile(np.array(0.5)) == pytest.approx(10)


def test_a_uniform_prior_excludes_values_outside_but_not_a_rounded_bound():
    penalty = Prior("uniform", (0.0, 2e-10)).penalty(X)
    assert evaluate_at(penalty, math.nextafter(2e-10, 1)) == pytest.approx(math.log(2e-10))
    assert evaluate_at(penalty, 2.1e-10) == math.inf


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "message"),
    [
        ("gauss", (0, 1), {}, "Choose from"),
        ("normal", (0,), {}, "location, scale"),
        ("normal", (0, 0), {}, "positive scale"),
        ("normal", (math.nan, 1), {}, "finite location"),
        ("uniform", (2, 1), {}, "low end first"),
        ("log-uniform", (0, 1), {}, "positive low"),
        ("log-normal", (0, 1), {"scale": "log10"}, "twice"),
        ("gamma", (2, 1), {"truncation": (-2, -1)}, "no probability"),
    ],
)
def test_invalid_priors_are_refused(name, arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        Prior(name, arguments, **keywords)
