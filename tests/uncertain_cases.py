"""Small fits whose uncertainty is known in closed form."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import sbml_estimate as se
from table_models import build_document

TIMES = np.linspace(0, 4, 9)
SD = 0.05
Z = 1.959964
QUIET = {"workers": 1, "progress": False}
LINEAR = {"a": (-10, 10, "lin"), "b": (-10, 10, "lin")}


def build_noisy_table(sd=SD, seed=0, times=TIMES, **exact):
    rng, columns = np.random.default_rng(seed), {"time": times}
    for name, values in exact.items():
        columns |= {name: values + sd * rng.standard_normal(len(times)), f"{name}_sd": sd}
    return pd.DataFrame(columns)


def fit_quietly(problem, starts=8, **keywords):
    return se.fit(problem, "multistart", {"starts": starts}, **QUIET, **keywords)


def build_line_problem(estimate=LINEAR, data=None, **keywords):
    """A = a + b t is measured, and the hidden B = 1 + 2 b t is not."""
    model = build_document({"-> A": "b", "-> B": "2 * b"}, {"A": 0, "B": 1}, {"a": 1, "b": 1}, initial={"A": "a"})
    return se.Problem(model, build_noisy_table(A=1 + 0.5 * TIMES) if data is None else data, estimate, **keywords)


@cache
def fit_line():
    """The fit, and the mean and covariance of (a, b) by linear regression."""
    problem = build_line_problem()
    design = np.column_stack([np.ones_like(TIMES), TIMES])
    mean = np.linalg.lstsq(design, problem.measurements["value"])[0]
    return fit_quietly(problem), mean, SD**2 * np.linalg.inv(design.T @ design)


def build_decay_problem(rate, estimate, speed=0.5, times=TIMES, sd=SD, **keywords):
    """A = 2 exp(-rate t) is measured, where the rate is a formula and its true value is `speed`."""
    model = build_document({"A ->": f"({rate}) * A"}, {"A": 2}, {name: bounds[1] for name, bounds in estimate.items()})
    return se.Problem(model, build_noisy_table(sd, times=times, A=2 * np.exp(-speed * times)), estimate, **keywords)


def compute_decay_delta_nll(problem, rates):
    """The negative log-likelihood of a decay problem at each rate, up to a constant, without the product's code."""
    data = problem.measurements
    curves = 2 * np.exp(-np.multiply.outer(rates, data["time"].to_numpy()))
    return 0.5 * (((curves - data["value"].to_numpy()) / SD) ** 2).sum(axis=-1)


def compute_ks_distance(draws, grid, log_density):
    """Return the Kolmogorov distance of `draws` from `log_density` on the uniform `grid`."""
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    return stats.ks_1samp(draws, lambda x: np.interp(x, grid, mass / mass[-1])).statistic
