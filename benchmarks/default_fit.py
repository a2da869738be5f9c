"""One default fit from random starts (on two cores unless `--workers` is given):
the time to a target, the whole call's time, and the peak memory.

python benchmarks/default_fit.py Chen --seeds 1 --time-limit 900

The target is within 1.92 of the problem's best known value. It is monitored from outside. With `--stop-at-target`
the search is cancelled there, and the fit is still scored. AMICI confirms a fit that beats that value.
"""

import argparse
import resource

from comparison.measurements import confirm_best_fit
from comparison.problems import get_best_known, resolve_name
from comparison.workloads import run_monitored_fit
from peers import store
from peers.environment import find_problem_file

import sbml_estimate as se
from sbml_estimate.estimation.optima import SIGNIFICANT_DELTA_NLL


def measure_default_fit(problem, seed, target, arguments):
    """Return the record of one fit. `progress` lists the wall time and the value of each new best candidate."""
    result, times, improvements, target_seconds = run_monitored_fit(
        problem, target, arguments.stop_at_target, seed=seed, workers=arguments.workers, time_limit=arguments.time_limit
    )
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "target_seconds": target_seconds,
        "call_seconds": times["wall_seconds"],
        "cpu_seconds": times["cpu_seconds"],
        "process_peak_megabytes": round(megabytes),
        "objective": result.objective,
        "chi2": result.chi2,
        "score_engine": result.score_engine,
        "time_limit": arguments.time_limit,
        "stops_at_target": arguments.stop_at_target,
        "ending": result.ending,
        "estimates": result.estimates,
        "progress": [(round(seconds, 1), round(value, 2)) for seconds, value in improvements],
    }


def store_default_fits(name, problem, target, arguments):
    """Return the objective and the estimates of the best fit, or None without seeds."""
    fits = []
    for seed in arguments.seeds:
        record = measure_default_fit(problem, seed, target, arguments)
        fits.append((record["objective"], record.pop("estimates")))
        label = f"{name}/seed {seed}/workers {arguments.workers}"
        store.save_result("expensive_fits", label, record)
        print(f"{label}:", {key: value for key, value in record.items() if key != "progress"}, flush=True)
    return min(fits, key=lambda fit: fit[0], default=None)


def create_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[], help="run and store one default fit for each")
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--stop-at-target", action="store_true")
    return parser


def main():
    parser = create_parser(__doc__)
    parser.add_argument("problem", type=resolve_name)
    parser.set_defaults(seeds=[1])
    arguments = parser.parse_args()
    target = get_best_known(arguments.problem) + SIGNIFICANT_DELTA_NLL
    problem = se.load_problem(find_problem_file(arguments.problem))
    confirm_best_fit(arguments.problem, *store_default_fits(arguments.problem, problem, target, arguments))


if __name__ == "__main__":
    main()
