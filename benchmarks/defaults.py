"""Fits with no options at all: `sbml-estimate fit model.xml data.csv`, on data without SD columns and without noise.

python benchmarks/defaults.py [--seeds N] [PROBLEM ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from corpus import CORPUS

import sbml_estimate as se


def remove_noise(model: se.Model, data: pd.DataFrame, truth: dict[str, float]) -> pd.DataFrame:
    """Return the table with each measurement replaced by its true value."""
    data = data.copy()
    for _, rows in data.groupby("experiment"):
        starts = {column: rows[column].iloc[0] for column in rows if column.endswith("_0")}
        curves = model.simulate(rows["time"], truth | starts, model.species)
        data.loc[rows.index, model.species] = curves[model.species].to_numpy()
    return data


def run_default_fit(model: Path, data: pd.DataFrame, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(table := Path(directory, "data.csv"), index=False)
        command_arguments = ["fit", model, table, "--seed", seed, "--out", Path(directory, "fit")]
        subprocess.run(
            [sys.executable, "-m", "sbml_estimate", *map(str, command_arguments)], check=True, capture_output=True
        )
        return json.loads(Path(directory, "fit", "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["cascade5", "grn10"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("problem\tdata\tseed\tmedian error\tlargest error\tnll\tseconds")
    for name in arguments.problems:
        directory = CORPUS / "synthetic" / name
        truth = json.loads((directory / "truth.json").read_text())["parameters"]
        noisy = pd.read_csv(directory / "data.csv").filter(regex="(?<!_sd)$")
        tables = {"no SD": noisy, "no noise": remove_noise(se.load_model(directory / "model.xml"), noisy, truth)}
        for kind, table in tables.items():
            for seed in range(arguments.seeds):
                result = run_default_fit(directory / "model.xml", table, seed)
                errors = [abs(result["estimates"][id_] / value - 1) for id_, value in truth.items()]
                figures = f"{np.median(errors):.2g}\t{max(errors):.2g}\t{result['nll']:.2f}\t{result['seconds']:.1f}"
                print(f"{name}\t{kind}\t{seed}\t{figures}", flush=True)


if __name__ == "__main__":
    main()
