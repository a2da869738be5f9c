"""S-systems with known parameters, sampled by SciPy."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

BRANCHED = (
    np.array([12.0, 8, 3, 2]),
    np.array([[0, 0, -0.8, 0], [0.5, 0, 0, 0], [0, 0.75, 0, 0], [0.5, 0, 0, 0]]),
    np.array([10.0, 3, 5, 6]),
    np.array([[0.5, 0, 0, 0], [0, 0.75, 0, 0], [0, 0, 0.5, 0.2], [0, 0, 0, 0.8]]),
)
"""The (alpha, g, beta, h) of the test system of Chou, Martens and Voit (2006)."""
GENES = (
    np.array([5.0, 10, 10, 8, 10]),
    np.array([[0, 0, 1, 0, -1], [2, 0, 0, 0, 0], [0, -1, 0, 0, 0], [0, 0, 2, 0, -1], [0, 0, 0, 2, 0.0]]),
    np.full(5, 10.0),
    np.array([[2, 0, 0, 0, 0], [0, 2, 0, 0, 0], [0, -1, 2, 0, 0], [0, 0, 0, 2, 0], [0, 0, 0, 0, 2.0]]),
)
"""The gene network of Hlavacek and Savageau (1996)."""
LOOP = (
    np.array([2.0, 1.5, 1.0]),
    np.array([[0, 0, -0.7], [0.8, 0, 0], [0, 0.6, 0]]),
    np.array([1.5, 1.0, 2.0]),
    np.diag([1.0, 0.7, 1.2]),
)


def get_names(system):
    return [f"X{i + 1}" for i in range(len(system[0]))]


def compute_rates(system, values):
    alpha, g, beta, h = system
    return alpha * np.exp(np.log(values) @ g.T) - beta * np.exp(np.log(values) @ h.T)


def sample_system(system, starts=4, times=None, noise=0.0, seed=0):
    """Return a wide table of experiments from `starts`: initial values, or a count of random ones."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 3, 13) if times is None else times
    starts = rng.uniform(0.2, 2.5, (starts, len(system[0]))) if isinstance(starts, int) else starts
    runs = []
    for k, start in enumerate(starts):
        run = solve_ivp(
            lambda _, x: compute_rates(system, x), (0, times[-1]), start, "LSODA", times, rtol=1e-11, atol=1e-12
        )
        values = run.y * (1 + noise * rng.standard_normal(run.y.shape))
        runs.append(
            pd.DataFrame({"experiment": f"e{k}", "time": times} | dict(zip(get_names(system), values, strict=True)))
        )
    return pd.concat(runs, ignore_index=True)


def compute_true_slopes(system, table):
    slopes = table.copy()
    slopes[get_names(system)] = compute_rates(system, table[get_names(system)].to_numpy())
    return slopes


def get_true_orders(system):
    """Return the `orders` argument of `identify` that lists the non-zero orders of `system`."""
    terms = {"g": system[1], "h": system[3]}
    return {f"{term}[X{i + 1},X{j + 1}]": "free" for term, orders in terms.items() for i, j in np.argwhere(orders)}


def assert_recovered(identified, system, rtol=1e-3):
    """Zeros must be exact, so this checks the structure too."""
    for estimate, truth in zip((identified.alpha, identified.g, identified.beta, identified.h), system, strict=True):
        np.testing.assert_allclose(estimate, truth, rtol=rtol)
