"""Fit Kotte's model of E. coli metabolism (BIOMD0000000244) to noise-free data, from random starts.

    python benchmarks/subsystems_kotte.py [METHOD] [--seeds 1 2 3] [--limit 20] [--off-centre] [--out FILE]

Each rate constant is unknown over two decades, and starts at a log-uniform draw. All 47 species are measured at 161
times up to 158,000, and each species' maximum is its SD. The bounds are centred on the published values, which favours
any search that draws starts near their centre. `--off-centre` puts each published value at a random position instead.
"""

import argparse
import json
import tempfile
from pathlib import Path

import libsbml
import numpy as np
import pandas as pd
import recovery
import recovery_problem
import roadrunner
from corpus import CORPUS

MODEL_PATH = CORPUS / "biomodels" / "BIOMD0000000244.xml"
TIMES = np.linspace(0, 158_000, 161)
MAX_CHI2 = 0.37


def write_problem(directory: Path, seed: int, is_off_centre: bool) -> None:
    """Write the files that `recovery.measure_fit` reads."""
    rng, document = np.random.default_rng(seed), recovery_problem.read_flat_document(MODEL_PATH)
    true_values = recovery_problem.find_rate_constants(document.getModel())
    runner = roadrunner.RoadRunner(libsbml.writeSBMLToString(document))
    selections = [f"[{species.id}]" for species in document.getModel().getListOfSpecies()]
    columns = {"time": TIMES}
    for name, curve in zip(selections, recovery_problem.simulate(runner, TIMES, selections).T, strict=True):
        columns |= {name: curve, f"{name}_sd": np.abs(curve).max()}
    bounds = {}
    for name, value in true_values.items():
        lower = value * 10 ** -(rng.uniform(0.1, 1.9) if is_off_centre else 1.0)
        bounds[name] = (lower, 100 * lower)
        document.getModel().getParameter(name).setValue(lower * 10 ** rng.uniform(0, 2))
    libsbml.writeSBMLToFile(document, str(directory / "model.xml"))
    pd.DataFrame(columns).to_csv(directory / "data.csv", index=False)
    (directory / "bounds.json").write_text(json.dumps(bounds))
    # This offset makes `MAX_CHI2` the criterion of `measure_fit`.
    (directory / "truth.json").write_text(
        json.dumps({"parameters": true_values, "chi2_at_truth": MAX_CHI2 - recovery.SOLVED_WITHIN})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", nargs="?", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds for each fit")
    parser.add_argument("--off-centre", action="store_true")
    parser.add_argument("--out", type=Path, help="a JSON file for the rows")
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            write_problem(Path(directory), seed, arguments.off_centre)
            row = recovery.measure_fit(Path(directory), arguments.method, seed, arguments.limit, run_to_end=False)
        rows.append({"seed": seed, **row})
        print(json.dumps(rows[-1]), flush=True)
    if arguments.out:
        settings = {name: getattr(arguments, name) for name in ("method", "limit", "off_centre")}
        arguments.out.write_text(json.dumps({**settings, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
