"""Compare sbml-estimate with pyPESTO and AMICI, COPASI, and SciPy on libRoadRunner, on the published problems.

    python benchmarks/compare.py [PART ...] [--problems NAME ...]

With no part named, all are run. Each measurement is stored in benchmarks/results, and docs/comparison.md and its
plot are rewritten from all that is stored. If SBML_ESTIMATE_RESULTS is set, all of that is written there. The peers'
stored results are reused. Needs Linux; see peers/environment.py for the peers' installation.
"""

import argparse
import os
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

from comparison import measurements, plot, problems, scheduler, tables

PAGE = Path(os.environ.get("SBML_ESTIMATE_RESULTS", Path(__file__).resolve().parents[1] / "docs"), "comparison.md")
PLOT = "images/comparison.png"

# For each part: what it does, its problems, and whether a job takes two cores.
PARTS = {
    "nominal": (measurements.measure_nominal_values, problems.list_problems, False),
    "reference": (measurements.measure_reference_gradient, problems.list_problems, False),
    "startup": (measurements.measure_startup, None, True),
    "cores": (measurements.measure_core_scaling, lambda: problems.ON_TWO_CORES, True),
    "first": (measurements.measure_first_result, lambda: problems.FROM_NEW_FILES, False),
    "cost": (measurements.measure_cost, problems.list_by_descending_cost, False),
    "ours": (measurements.measure_own_search, lambda: problems.RACED, False),
    "peers": (measurements.measure_peer_searches, lambda: problems.RACED, False),
    "defaults": (
        measurements.measure_default_fits,
        lambda: sorted(problems.list_problems(), key=problems.is_from_grein)[::-1],
        True,
    ),
}


def parse_arguments() -> argparse.Namespace:
    parts = "".join(f"\n  {name:10} {part[0].__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=f"{__doc__}\nparts:{parts}\n  report     Only rewrite the table and the plot.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--problems", nargs="+", type=problems.resolve_name, metavar="NAME", help="in place of each part's own")
    add("--jobs", type=int, default=2, help="one-core jobs side by side (2)")
    add("--cap", type=float, default=180, help="CPU seconds for a tool to reach the best known fit (180)")
    add("--race", action="store_true", help="also stop a peer once it is slower than another, which gives a bound")
    add("--seeds", type=int, default=10, help="successes to wait for, within a sixth of the cap (10)")
    add("--seed", type=int, default=0, help="our first seed (0)")
    add("--limit", type=float, default=120, help="the time limit of a default fit (120)")
    add("--resume", action="store_true", help="reuse our stored results too")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "report"}:
        parser.error(f"there is no part {unknown.pop()}")
    return arguments


def write_report() -> None:
    (PAGE.parent / PLOT).parent.mkdir(parents=True, exist_ok=True)
    PAGE.write_text(tables.render_markdown(PLOT), encoding="utf-8")
    plot.draw_comparison(PAGE.parent / PLOT)


def main() -> int:
    arguments = parse_arguments()
    options = measurements.Options(
        **{field.name: getattr(arguments, field.name) for field in fields(measurements.Options)}
    )
    available_cores, failures = scheduler.list_available_cores(), 0
    for name in arguments.parts or PARTS:
        if name != "report":
            print(f"== {name}", flush=True)
            measure, subjects, needs_two_cores = PARTS[name]
            selected_subjects = (arguments.problems or subjects()) if subjects else ("help", "fit")
            groups = (
                [set(available_cores[:2])]
                if needs_two_cores
                else [{core} for core in available_cores[-arguments.jobs :]]
            )
            failures += scheduler.run_jobs(
                (partial(measure, subject, options) for subject in selected_subjects), groups
            )
        write_report()
    print(f"The table is {PAGE}.")
    if failures:
        print(f"{failures} jobs failed.", file=sys.stderr)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
