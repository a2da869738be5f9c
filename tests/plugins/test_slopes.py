import numpy as np
import pytest

from sbml_estimate.errors import InputError
from sbml_estimate_alternating_regression.slopes import compute_curves_and_slopes

METHODS = ["spline", "three-point", "whittaker", "gaussian-process"]
TIMES = np.linspace(0, 1, 41) ** 1.2 * 6


def compute_slope_error(values, method):
    slopes = compute_curves_and_slopes(TIMES, values[:, None], TIMES, method)[1][:, 0]
    return np.sqrt(np.mean((slopes - np.cos(TIMES)) ** 2))


@pytest.mark.parametrize("method", METHODS)
def test_exact_samples_with_a_gap_give_the_derivative(method):
    values = np.sin(TIMES)
    values[17] = np.nan
    assert compute_slope_error(values, method) < 0.01


@pytest.mark.parametrize("method", ["spline", "whittaker", "gaussian-process"])
def test_noise_is_smoothed_without_being_told(method):
    values = np.sin(TIMES) + 0.05 * np.random.default_rng(0).standard_normal(len(TIMES))
    assert compute_slope_error(values, method) < 0.5 * compute_slope_error(values, "three-point")


def test_the_three_point_rule_is_exact_for_a_parabola():
    slopes = compute_curves_and_slopes(TIMES, TIMES[:, None] ** 2, TIMES, "three-point")[1]
    np.testing.assert_allclose(slopes[:, 0], 2 * TIMES, atol=1e-10)


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="whittaker"):
        compute_curves_and_slopes(TIMES, TIMES[:, None], TIMES, "loess")
