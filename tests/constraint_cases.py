"""A reaction chain with a closed-form likelihood, for the tests of constraints, ties and priors on formulas."""

import numpy as np
from scipy.optimize import minimize

import sbml_estimate as se
from table_models import build_chain_model, compute_chain_curves, compute_normal_nll

ENGINES = ("compiled", "roadrunner")
TIMES = np.arange(1.0, 9.0)
SD = 0.05
DATA = np.array(compute_chain_curves(TIMES)) + SD * np.random.default_rng(1).standard_normal((2, len(TIMES)))
BOUNDS = {"k1": (0.01, 10), "k2": (0.01, 10)}


def build_problem(estimate=BOUNDS, **keywords):
    data = {"time": TIMES, "A": DATA[0], "B": DATA[1]}
    return se.Problem(build_chain_model(), data, estimate, **{"noise": SD, **keywords})


def compute_nll(k1, k2):
    return compute_normal_nll(DATA, np.array(compute_chain_curves(TIMES, k1, k2)), SD)


def compute_peak(k1, k2):
    """Return the maximum of B over time."""
    return 2.0 * (k1 / k2) ** (k2 / (k2 - k1))


def solve_by_slsqp(slack, function=compute_nll):
    """Return SciPy's minimum of `function(k1, k2)` subject to `slack(k1, k2) >= 0`."""
    return minimize(
        lambda k: function(k[0], k[1] * (1 + 1e-9)),
        [0.5, 0.21],
        method="SLSQP",
        bounds=list(BOUNDS.values()),
        constraints={"type": "ineq", "fun": lambda k: slack(*k)},
        options={"ftol": 1e-11, "maxiter": 500},
    )


def compute_central_differences(function, x, step=1e-5):
    return np.array([(function(x + step * e) - function(x - step * e)) / (2 * step) for e in np.eye(len(x))]).T
