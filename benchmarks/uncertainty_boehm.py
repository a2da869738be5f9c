"""Profiles and posterior samples of Boehm beside pyPESTO's, each on one core, in CPU seconds.

python benchmarks/uncertainty_boehm.py profile|sample [--seeds 3]

pyPESTO's figures are measured once and kept in benchmarks/results. Neither side's time includes the fit, imports or
compiling the model. Both samplers' times include tuning, and both take a prior that is uniform on the search scale.
"""

import argparse
import time
from functools import partial

import numpy as np
from peers.environment import find_problem_file, run_peer
from peers.store import load_or_measure
from uncertainty_cases import QUIET

import sbml_estimate as se
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly

PEER_STEPS = {"adaptive_metropolis": 40_000, "parallel_tempering": 15_000, "emcee": 4000, "nuts": 250}


def compare_profiles(result: se.Result, seeds: int) -> None:
    peer = load_or_measure("pypesto_profile", partial(run_peer, "pypesto_profile", problem="Boehm"), "Boehm")
    start = time.process_time()
    runs = [se.profile(result, seed=seed, **QUIET).intervals for seed in range(seeds)]
    seconds, differences = (time.process_time() - start) / seeds, []
    for name, peer_result in peer["intervals"].items():
        print(f"{name:22} ours {_format_interval(runs[0][name])}   pyPESTO {_format_interval(peer_result)}")
        pairs = (pair for run in runs for pair in zip(run[name], peer_result, strict=True))
        differences += [abs(own_result / end - 1) for own_result, end in pairs if end and 0 < own_result < np.inf]
    print(f"Largest difference of an end that both close: {max(differences):.1%}")
    print(
        f"Ours {seconds:.2f} s, pyPESTO {peer['cpu_seconds']:.1f} s: {peer['cpu_seconds'] / seconds:.0f} times sooner"
    )


def _format_interval(interval: tuple[float | None, float | None]) -> str:
    return " to ".join(f"{end:9.4g}" if end and end < np.inf else "     open" for end in interval)


def compare_samplers(result: se.Result, seeds: int) -> None:
    peers = {}
    for sampler, steps in PEER_STEPS.items():
        measure = partial(run_peer, "pypesto_sample", problem="Boehm", sampler=sampler, steps=steps)
        peers[sampler] = peer = load_or_measure("pypesto_sample", measure, f"Boehm {sampler} {steps}")
        print(f"pyPESTO {sampler}: {_format_speed(min(peer['ess'].values()), peer['cpu_seconds'])}")
    arviz, _ = import_quietly("arviz"), import_quietly("pymc")
    sizes, runs, start = [], [], time.process_time()
    for seed in range(seeds):
        runs.append(se.sample(result, seed, **QUIET).posterior)
        sizes.append(min(float(arviz.ess(runs[-1][name].values)) for name in result.estimates))
    seconds = time.process_time() - start
    best = max(peer["worst_ess_per_second"] for peer in peers.values())
    print(
        f"Ours: {_format_speed(sum(sizes), seconds)}, which is {sum(sizes) / seconds / best:.0f} times pyPESTO's best"
    )

    draws = np.column_stack([np.ravel([run[name].values for run in runs]) for name in result.estimates])
    references = {f"pyPESTO {sampler}": peer for sampler, peer in peers.items()}
    references["Metropolis with a fixed proposal"] = _run_metropolis(result, draws)
    print("Marginals: the largest gap between our distribution function and another's, over parameters and quantiles")
    for title, other in references.items():
        levels = np.array(other["quantile_levels"])
        quantiles = np.array([other["quantiles"][name] for name in result.estimates])
        gaps = np.abs(np.mean(draws[:, :, None] < quantiles, axis=0) - levels)
        spread = np.array([1 / other["ess"][name] + 1 / sum(sizes) for name in result.estimates])
        errors = np.sqrt(np.outer(spread, levels * (1 - levels)))
        print(
            f"{title}: {gaps.max():.3f}; at most {np.max(gaps / errors):.1f} standard errors (chance gives about 2.5)"
        )


def _run_metropolis(result: se.Result, draws: np.ndarray, steps: int = 200_000) -> dict:
    """Return a reference with nothing to adapt, which is exact in the limit. The draws only shape its proposal."""
    objective, rng, chain = result.problem.objective(), np.random.default_rng(0), []
    samples, levels = objective.transform.to_search(draws), [0.025, 0.25, 0.5, 0.75, 0.975]
    x, value = samples[0], objective.value(samples[0])
    for move in rng.multivariate_normal(0 * x, 0.4 * np.cov(samples.T), steps):
        inside = ((objective.lower <= x + move) & (x + move <= objective.upper)).all()
        if inside and (new := objective.value(x + move)) - value < rng.standard_exponential():
            x, value = x + move, new
        chain.append(x)
    columns = dict(zip(result.estimates, objective.transform.to_linear(np.array(chain)).T, strict=True))
    return {
        "quantile_levels": levels,
        "quantiles": {name: np.quantile(column, levels) for name, column in columns.items()},
        "ess": {name: float(import_quietly("arviz").ess(column[None])) for name, column in columns.items()},
    }


def _format_speed(size: float, seconds: float) -> str:
    return f"{size:.0f} effective samples of the worst parameter in {seconds:.1f} s, {size / seconds:.3g} a second"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["profile", "sample"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    result = se.fit(se.load_problem(find_problem_file("Boehm")), options={"use_start_values": False}, **QUIET)
    print(f"Our fit's objective: {result.objective:.3f}")
    {"profile": compare_profiles, "sample": compare_samplers}[arguments.check](result, arguments.seeds)


if __name__ == "__main__":
    main()
