from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import lambertw, wrightomega

import sbml_estimate as se
from sbml_estimate.model.experiment import Period
from table_models import build_document
from uncertain_cases import TIMES, Z, build_line_problem, build_noisy_table, fit_quietly

WIDE = (1e-3, 1e3)


def compute_substrate(max_rate, km, time):
    return km * wrightomega(np.log(10 / km) + (10 - max_rate * time) / km).real


@pytest.mark.parametrize("seed", range(4))
def test_band_is_the_envelope_of_the_likelihood_region_on_a_dense_grid(seed):
    times, prediction_times = np.linspace(0, 2, 9), np.linspace(0.2, 20, 100)
    data = build_noisy_table(0.1, seed, times, A=2 * lambertw(5 * np.exp((10 - times) / 2)).real)
    model = build_document({"A ->": "V * A / (Km + A)"}, {"A": 10}, {"V": 1, "Km": 1})
    bands = se.predict(fit_quietly(se.Problem(model, data, {"V": (1e-3, 1e4), "Km": WIDE})), "A", prediction_times)

    km, initial_rate = (
        axis.reshape(-1, 1) for axis in np.meshgrid(np.geomspace(*WIDE, 80), np.linspace(0.6, 1.1, 400))
    )
    max_rate = initial_rate * (km + 10) / 10
    nll = (((compute_substrate(max_rate, km, times) - data["A"].to_numpy()) / 0.1) ** 2).sum(axis=1) / 2
    is_inside = nll <= nll.min() + Z**2 / 2
    curves = compute_substrate(max_rate[is_inside], km[is_inside], prediction_times)
    tolerance = 0.03 * np.ptp(curves, axis=0)
    assert (np.abs(bands["low"] - curves.min(axis=0)) < tolerance).all()
    assert (np.abs(bands["high"] - curves.max(axis=0)) < tolerance).all()


def test_band_covers_both_tied_optima():
    model = build_document({"A -> B": "p * A", "B -> C": "q * B"}, {"A": 1, "B": 0, "C": 0}, {"p": 0.5, "q": 3})
    data = build_noisy_table(2e-3, C=1 - 2 * np.exp(-TIMES) + np.exp(-2 * TIMES))
    bands = se.predict(fit_quietly(se.Problem(model, data, {"p": WIDE, "q": WIDE}), starts=20), "A", TIMES[1:])
    assert -np.log(bands["low"].to_numpy()) / TIMES[1:] == pytest.approx(2.07, abs=0.1)
    assert -np.log(bands["high"].to_numpy()) / TIMES[1:] == pytest.approx(0.98, abs=0.04)


def test_band_with_estimated_noise_is_students():
    data = build_noisy_table(A=1 + 0.5 * TIMES).drop(columns="A_sd")
    regression = stats.linregress(TIMES, data["A"])
    band = se.predict(fit_quietly(build_line_problem(data=data)), "A - 5", [0]).iloc[0]
    expected = stats.t.ppf(0.975, len(TIMES) - 2) * regression.intercept_stderr
    assert (band["value"] - band["low"], band["high"] - band["value"]) == pytest.approx((expected, expected), rel=0.02)


def test_negative_times_are_predicted_from_the_start_of_the_experiment():
    model = build_document({"A ->": "k * A"}, {"A": 2}, {"k": 1})
    core = se.Problem(model, build_noisy_table(A=2 * np.exp(-TIMES / 2)), ["k"]).core
    experiment = replace(core.experiments[0], periods=(Period(-2.0),))
    measurements = replace(core.measurements, time=core.measurements.time - 2)
    result = fit_quietly(se.Problem.from_core(replace(core, experiments=(experiment,), measurements=measurements)))
    expected = 2 * np.exp(-result.estimates["k"] * np.array([0, 1, 3]))
    assert se.predict(result, "A", [-2, -1, 1])["value"].tolist() == pytest.approx(expected, rel=1e-5)
    with pytest.raises(se.InputError, match="starts at time -2"):
        se.predict(result, "A", [-3])
