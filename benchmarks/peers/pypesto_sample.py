"""Effective samples per second of pyPESTO's samplers, started at the nominal values.

The prior is uniform between the bounds, on each parameter's scale.
"""

from typing import Any

import arviz
import numpy as np
import pypesto
import pypesto.sample

from peers._amici_problem import LIBRARIES as PETAB_LIBRARIES
from peers._amici_problem import PetabProblem
from peers._stopwatch import Stopwatch

LIBRARIES = (*PETAB_LIBRARIES, "arviz", "emcee", "pymc")
QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
WARM_UP = 0.2


def _sample_chains(problem: pypesto.Problem, start: np.ndarray, name: str, steps: int, seed: int) -> np.ndarray:
    """Return the draws after warm-up, shaped (n_chains, n_draws, n_parameters)."""
    warm_up, walkers, quiet = int(WARM_UP * steps), 2 * problem.dim + 2, {"show_progress": False}
    if name == "nuts":
        sampler = pypesto.sample.PymcSampler(tune=warm_up, random_seed=seed, progressbar=False)
        return pypesto.sample.sample(problem, steps - warm_up, sampler, start).sample_result.trace_x
    if name == "emcee":
        sampler = pypesto.sample.EmceeSampler(walkers)
        trace = pypesto.sample.sample(problem, steps, sampler, start).sample_result.trace_x
        return trace.reshape(steps, walkers, -1).swapaxes(0, 1)[:, warm_up:]
    metropolis = pypesto.sample.AdaptiveMetropolisSampler(quiet)
    sampler = {
        "adaptive_metropolis": metropolis,
        "parallel_tempering": pypesto.sample.AdaptiveParallelTemperingSampler(metropolis, n_chains=3, options=quiet),
    }[name]
    return pypesto.sample.sample(problem, steps, sampler, start).sample_result.trace_x[:1, warm_up:]


def measure(problem: str = "Boehm", sampler: str = "emcee", steps: int = 9000, seed: int = 0) -> dict[str, Any]:
    """`sampler` is adaptive_metropolis, parallel_tempering, emcee or nuts. The time includes warm-up.

    The effective sample size is ArviZ's bulk one, per CPU second. Quantiles are linear values.
    """
    source = PetabProblem(problem)
    imported = source.pypesto()
    np.random.seed(seed)  # noqa: NPY002 (pyPESTO draws from the global generator)
    stopwatch = Stopwatch()
    chains = _sample_chains(imported, source.nominal, sampler, steps, seed)
    timing = stopwatch.read()

    draws = dict(zip(source.tables.x_free_ids, np.moveaxis(chains, -1, 0), strict=True))
    sizes = {name: round(float(arviz.ess(values)), 1) for name, values in draws.items()}
    return {
        "problem": source.name,
        "sampler": sampler,
        "steps": steps,
        "seed": seed,
        "worst_ess_per_second": round(min(sizes.values()) / timing["cpu_seconds"], 4),
        **timing,
        "ess": sizes,
        "quantile_levels": QUANTILES,
        "quantiles": {name: source.linear(name, np.quantile(v, QUANTILES)).tolist() for name, v in draws.items()},
    }
