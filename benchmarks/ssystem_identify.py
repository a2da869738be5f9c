"""How well, and how fast, `identify` finds known S-systems.

python benchmarks/ssystem_identify.py exact [SEED]     the published three, and random ones of 6 to 30 variables
python benchmarks/ssystem_identify.py single           genes5 from its experiment all_half alone
python benchmarks/ssystem_identify.py noisy [SEED]     ten seeds of proportional noise on the published three

Results are stored in benchmarks/results/ssystem_identify.json.
"""

import sys
import time

import numpy as np
from peers.store import save_result
from ssystem_cases import add_experiments, add_noise, count_errors, draw_system, load_published

import sbml_estimate as se


def run_exact(seed="0"):
    cases = {name: load_published(name) for name in ("branched4", "genes5", "genes15")}
    cases |= {f"random {size}": draw_system(size, int(seed)) for size in (6, 8, 10, 15, 20, 30)}
    se.identify(cases["genes5"][0])  # Loads the compiled code.
    for name, (data, truth) in cases.items():
        start = time.perf_counter()
        identified = se.identify(data)
        seconds = time.perf_counter() - start
        pairs = zip((identified.alpha, identified.g, identified.beta, identified.h), truth, strict=True)
        error = max(np.abs(estimate[true != 0] / true[true != 0] - 1).max() for estimate, true in pairs)
        false, missed = count_errors(identified.g, identified.h, truth)
        print(f"{name}: {false} false, {missed} missed, largest error {error:.1e}, {seconds:.2f} s", flush=True)
        row = {"false": false, "missed": missed, "max_relative_error": float(error), "seconds": round(seconds, 2)}
        save_result("ssystem_identify", f"exact, {name}, seed {seed}", row)


def run_single():
    data, truth = load_published("genes5")
    identified = se.identify(data[data["experiment"] == "all_half"])
    false, missed = count_errors(identified.g, identified.h, truth)
    print(identified, f"{false} false, {missed} missed", sep="\n\n")
    save_result("ssystem_identify", "single, genes5", {"false": false, "missed": missed})


def run_noisy(seed="0"):
    cases = [(name, *load_published(name), level) for name, level in (("branched4", 0.025), ("genes5", 0.2))]
    data, truth = load_published("genes15")
    cases.append(("genes15", data, truth, 0.1))
    cases.append(("genes15 with 20 experiments, as published", add_experiments(data, truth, 10), truth, 0.1))
    for name, data, truth, level in cases:
        systems = (se.identify(add_noise(data, level, k)) for k in range(int(seed), int(seed) + 10))
        counts = [sum(count_errors(identified.g, identified.h, truth)) for identified in systems]
        print(f"{name}, {level:.1%} noise: median of false plus missed {np.median(counts)}, of {counts}", flush=True)
        save_result("ssystem_identify", f"noisy, {name}, seed {seed}", {"noise": level, "false_plus_missed": counts})


if __name__ == "__main__":
    {"exact": run_exact, "single": run_single, "noisy": run_noisy}[sys.argv[1]](*sys.argv[2:])
