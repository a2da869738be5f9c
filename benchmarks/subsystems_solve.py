"""How often `fit --method subsystems` solves the problems with a known truth, from PEtab and from a table.

python benchmarks/subsystems_solve.py [PROBLEM ...] [--seeds N] [--forms PEtab table proteins] [--fresh] [--engine E]

The form `proteins` leaves out the mRNAs' data. There, and on fresh problems, the target is a local fit from the truth.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence

import numpy as np
from subsystem_cases import PROTEINS, SOLVED_WITHIN, SYNTHETIC, Case, find_local_optimum

import sbml_estimate as se

FIRST_FRESH = 201


def measure_cases(name: str, form: str, cases: Sequence[Case], arguments: argparse.Namespace) -> None:
    """Fit each case, with its index as the seed."""
    gaps, errors, seconds, optima = [], [], [], {}
    for seed, case in enumerate(cases):
        problem = case.load_petab_problem() if form == "PEtab" else case.table(PROTEINS if form == "proteins" else ".*")
        if case not in optima:
            is_known = case.best_known is not None and form != "proteins"
            optima[case] = case.best_known if is_known else find_local_optimum(problem, case.truth)
        settings = {"seed": seed, "workers": arguments.workers, "engine": arguments.engine}
        result = se.fit(problem, arguments.method, progress=False, **settings)
        gaps.append(result.nll - optima[case])
        errors.append(case.compute_error(result.estimates))
        seconds.append(result.seconds)
    sizes = Counter(len(subsystem.species) for subsystem in problem.subsystems())
    print(
        f"{name}, {form} ({', '.join(f'{count} subsystems of {size}' for size, count in sizes.items())}): "
        f"solved {sum(gap <= SOLVED_WITHIN for gap in gaps)} of {len(gaps)} (worst gap {max(gaps):.2f}); "
        f"in the median run, median error {np.median(errors):.3f} and {np.median(seconds):.2f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=["cascade5", "dream6", "dream6_perturbed", "grn50"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--forms", nargs="+", choices=["PEtab", "table", "proteins"], default=["PEtab", "table"])
    parser.add_argument("--fresh", action="store_true", help="generate a new problem for each seed")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--method", default="subsystems")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    for name in arguments.problems:
        with tempfile.TemporaryDirectory() as directory:
            if arguments.fresh:
                cases = [Case.generate(name, FIRST_FRESH + seed, directory) for seed in range(arguments.seeds)]
            else:
                cases = [Case(SYNTHETIC / name)] * arguments.seeds
            for form in arguments.forms:
                measure_cases(name, form, cases, arguments)


if __name__ == "__main__":
    main()
