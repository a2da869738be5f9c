"""How much sooner grn50 is solved than by pyPESTO with fides. Each gets one core, and loading is left out.

python benchmarks/subsystems_pypesto.py [--factor 100]

pyPESTO is stopped once it has had `factor` times our median time, so this takes about that long.
"""

import argparse
import math
import statistics

from peers.environment import run_peer
from peers.store import save_result
from subsystem_cases import SOLVED_WITHIN, SYNTHETIC, Case

import sbml_estimate as se

SEEDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--factor", type=float, default=100)
    factor = parser.parse_args().factor
    case = Case(SYNTHETIC / "grn50")
    results = [se.fit(case.load_petab_problem(), seed=seed, workers=1, progress=False) for seed in range(SEEDS)]
    times = [entry.seconds if entry.nll <= case.best_known + SOLVED_WITHIN else math.inf for entry in results]
    own_result = statistics.median(times)
    print(f"Default fit: {own_result:.2f} s in the median of", ", ".join(f"{time:.2f}" for time in times), flush=True)
    if math.isinf(own_result):
        raise SystemExit("It did not solve the problem.")
    peer = run_peer("pypesto_multistart", problem="grn50", cap=math.ceil(factor * own_result))
    save_result("subsystems_grn50", "pypesto", peer | {"our_seconds": own_result})
    ratio = peer["cpu_seconds"] / own_result
    if peer["solved"]:
        print(f"pyPESTO solved it in {peer['cpu_seconds']:.0f} s: {ratio:.0f}x later")
    else:
        print(f"pyPESTO had not solved it after {peer['cpu_seconds']:.0f} s: more than {ratio:.0f}x later")


if __name__ == "__main__":
    main()
