import numpy as np
import pytest
from pytest import approx

from sbml_estimate.errors import InputError
from sbml_estimate.smoothing.gaussian_process.regression import NoisySeries, smooth_series

UNEVEN_TIMES = np.array([0, 1, 2, 4, 5, 7, 10, 15, 20, 30, 40, 50, 60, 80, 100.0])


def evaluate_pulse(t):
    return np.exp(-t / 30) - np.exp(-t / 1.5)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_mean_and_uncertainty_are_those_of_scikit_learns_regressor():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

    values = evaluate_pulse(UNEVEN_TIMES) + 0.02 * np.random.default_rng(0).standard_normal(15)
    (process,) = smooth_series([NoisySeries(UNEVEN_TIMES, values)])
    kernel, dense = process.kernel, np.linspace(0, 100, 37)
    shape = RBF(kernel.length) if kernel.family else Matern(kernel.length, nu=2.5)
    reference = GaussianProcessRegressor(
        ConstantKernel(process.amplitude**2) * (shape + ConstantKernel(1.0)), alpha=process.noise**2, optimizer=None
    ).fit(kernel.warp(UNEVEN_TIMES), values - values.mean())
    mean, sd = reference.predict(kernel.warp(dense), return_std=True)
    assert process.mean(dense) == approx(mean + values.mean(), abs=1e-7)
    assert process.sd(dense) == approx(sd, rel=1e-4)


@pytest.mark.parametrize("noise", [0.003, 0.03])
def test_a_fast_rise_and_slow_decay_are_followed_and_the_noise_is_found(noise):
    values = evaluate_pulse(UNEVEN_TIMES) + noise * np.random.default_rng(1).standard_normal((100, 15))
    processes = smooth_series([NoisySeries(UNEVEN_TIMES, row) for row in values])
    midpoints = (UNEVEN_TIMES[1:] + UNEVEN_TIMES[:-1]) / 2
    assert np.median([process.noise for process in processes]) == approx(noise, rel=0.25)
    assert (
        np.median([compute_rms(process.mean(midpoints[1:]) - evaluate_pulse(midpoints[1:])) for process in processes])
        < noise
    )
    inside = [
        np.abs(process.mean(UNEVEN_TIMES) - evaluate_pulse(UNEVEN_TIMES)) < 2 * process.sd(UNEVEN_TIMES)
        for process in processes
    ]
    assert np.mean(inside) > 0.85


def test_noise_free_samples_give_the_slopes():
    times = np.linspace(0, 5, 31)
    (process,) = smooth_series([NoisySeries(times, np.sin(2 * times) * np.exp(-times / 3))])
    exact = (2 * np.cos(2 * times) - np.sin(2 * times) / 3) * np.exp(-times / 3)
    assert process.slope(times) == approx(exact, abs=1e-3)


def test_sds_are_only_weights():
    times, rng = np.linspace(0, 10, 41), np.random.default_rng(2)
    truth = 10 * np.exp(-times)
    sd = 0.01 + 0.2 * truth
    rows = truth + sd * rng.standard_normal((30, 41))
    weighted = smooth_series([NoisySeries(times, row, sd) for row in rows])
    unweighted = smooth_series([NoisySeries(times, row) for row in rows])
    (rescaled,) = smooth_series([NoisySeries(times, rows[0], 1000 * sd)])
    assert rescaled.mean(times) == approx(weighted[0].mean(times), rel=1e-6)
    assert np.median([process.noise for process in weighted]) == approx(np.median(sd), rel=0.15)
    errors = [
        np.median([compute_rms((p.mean(times) - truth) / sd) for p in processes])
        for processes in (weighted, unweighted)
    ]
    assert errors[0] < 0.5 * errors[1]


def test_replicates_gaps_and_order_are_handled():
    rng = np.random.default_rng(3)
    times = np.repeat(UNEVEN_TIMES, 8)
    values = evaluate_pulse(times) + 0.05 * rng.standard_normal(len(times))
    masked, order = np.where(times == 20, np.nan, values), rng.permutation(len(times))
    complete, shuffled, with_gap = smooth_series(
        [NoisySeries(times, values), NoisySeries(times[order], values[order]), NoisySeries(times, masked)]
    )
    assert complete.noise == approx(0.05, rel=0.15)
    assert shuffled.mean(UNEVEN_TIMES) == approx(complete.mean(UNEVEN_TIMES), abs=1e-9)
    assert with_gap.mean(UNEVEN_TIMES) == approx(evaluate_pulse(UNEVEN_TIMES), abs=0.04)


def test_a_known_jump_is_not_smoothed_over():
    times = np.linspace(0, 10, 41)
    values = np.exp(-times) + 2 * (times >= 5) * np.exp(5 - times) + 0.01 * np.random.default_rng(4).normal(size=41)
    (process,) = smooth_series([NoisySeries(times, values, jumps=(5.0,))])
    assert process.mean([5 - 1e-9, 5]) == approx([np.exp(-5), 2 + np.exp(-5)], abs=0.03)


def test_a_known_kink_keeps_the_value_and_changes_the_slope():
    times = np.linspace(0, 10, 21)
    (process,) = smooth_series([NoisySeries(times, -np.abs(times - 4.2), kinks=(4.2,))])
    assert process.mean([4.2 - 1e-9, 4.2]) == approx([0, 0], abs=1e-3)
    assert process.slope([4.2 - 1e-9, 4.2]) == approx([1, -1], abs=0.02)


def test_a_long_series_is_followed():
    times = np.linspace(0, 30, 3000)
    (process,) = smooth_series([NoisySeries(times, np.sin(times) + 0.1 * np.random.default_rng(5).normal(size=3000))])
    assert compute_rms(process.mean(times) - np.sin(times)) < 0.02
    assert process.noise == approx(0.1, rel=0.2)


def test_draws_have_the_posteriors_mean_and_spread():
    rng = np.random.default_rng(6)
    (process,) = smooth_series(
        [NoisySeries(UNEVEN_TIMES, evaluate_pulse(UNEVEN_TIMES) + 0.03 * rng.standard_normal(15))]
    )
    draws = process.draw_values(UNEVEN_TIMES, 4000, rng)
    assert draws.mean(axis=0) == approx(process.mean(UNEVEN_TIMES), abs=0.003)
    assert draws.std(axis=0) == approx(process.sd(UNEVEN_TIMES), rel=0.06)


def test_a_constant_series_stays_constant_and_a_single_time_is_refused():
    (process,) = smooth_series([NoisySeries(UNEVEN_TIMES, np.full(15, 3.0))])
    assert process.mean([0.5, 90]) == approx([3, 3])
    with pytest.raises(InputError, match="two or more times"):
        smooth_series([NoisySeries(np.array([1.0, 1.0]), np.array([2.0, 3.0]))])
