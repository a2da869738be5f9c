"""The fraction of `identify`'s edges with support of 0.9 or more that are real, where its assumptions do not hold.

    python benchmarks/ssystem_support.py [--split train|test|small] [--seed 3] [--family TEXT]

The published models of the splits `train` and `test` are those of `recovery.py` with at most 12 measured species, in
turn. The method was developed on them, with seeds 1 to 3. The split `small` is held out: it has the models with at most
12 species that `recovery.py` rejects for having under 15 rate constants. Each model gives the recovery problem's one
time course, and six experiments from random initial values. Generated networks have 0 to 4 regulators per variable:
S-systems with orders of 0.3 to 2.5, half of them in degradation, and gene networks with Hill kinetics. An edge is real
if the target's rate reads the regulator. Edges are directed and unsigned, without self-edges. Each family's counts are
stored in benchmarks/results/ssystem_support.json.
"""

import argparse
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import recovery_problem
import roadrunner
from corpus import CORPUS
from peers.store import save_result
from recovery import generate_problem
from scipy.integrate import solve_ivp
from ssystem_cases import add_noise

import sbml_estimate as se

MIN_SUPPORT, MAX_SPECIES_COUNT, EXPERIMENT_COUNT, VARIABLE_COUNT = 0.9, 12, 6, 7
NOISE_LEVELS = (0.0, 0.02, 0.1)


def build_table(runs, times, names):
    tables = (
        pd.DataFrame({"experiment": f"e{k}", "time": times} | dict(zip(names, run.T, strict=True)))
        for k, run in enumerate(runs)
    )
    return pd.concat(tables, ignore_index=True)


def read_recovery_tables(split, seed):
    """Return the data of each recovery problem in `split`, by model path."""
    paths, tables = sorted(CORPUS.glob("biomodels/BIOMD*.xml")), {}
    if split != "small":
        directories = {path: generate_problem(path, 1, 1.0) for path in paths}
        column_counts = {path: pd.read_csv(d / "data.csv").shape[1] for path, d in directories.items() if d}
        paths = [path for path, count in column_counts.items() if count // 2 <= MAX_SPECIES_COUNT]
        return {p: pd.read_csv(generate_problem(p, seed, 1.0) / "data.csv") for p in paths[split == "test" :: 2]}
    ranges = {
        "PARAMETER_RANGE": range(1, recovery_problem.PARAMETER_RANGE.start),
        "SPECIES_RANGE": range(recovery_problem.SPECIES_RANGE.start, MAX_SPECIES_COUNT + 1),
    }
    with patch.multiple(recovery_problem, **ranges), tempfile.TemporaryDirectory() as directory:
        for path in paths:
            with suppress(recovery_problem.UnsuitableModelError):
                recovery_problem.write_problem(path, seed, directory)
                tables[path] = pd.read_csv(Path(directory, "data.csv"))
    return tables


def generate_published_cases(split, seed):
    """Yield (family, name, data, mask of real edges by target and regulator) for the published models."""
    for index, (path, table) in enumerate(read_recovery_tables(split, seed).items()):
        selections, times = list(table.columns[1::2]), table["time"].to_numpy()[::2]
        model, names = se.load_model(path).core, [selection[1:-1] for selection in selections]
        states = [name if name in model.rates else f"amount({name})" for name in names]
        reads = [model.list_reads([model.rates[state]]) for state in states]
        truth = pd.DataFrame([[state in row for state in states] for row in reads], names, names)
        yield "published, one experiment", path.stem, table.rename(columns=strip_brackets), truth
        runner, rng = roadrunner.RoadRunner(str(path)), np.random.default_rng([seed, index])
        means = recovery_problem.simulate(runner, times, selections).mean(axis=0)
        starts = means * 4 ** rng.uniform(-1, 1, (EXPERIMENT_COUNT, len(names)))
        runs = [recovery_problem.simulate(runner, times, selections, zip(selections, x, strict=True)) for x in starts]
        data = add_noise(build_table(runs, times, names), NOISE_LEVELS[index % 3], seed)
        yield "published, six experiments", path.stem, data, truth


def strip_brackets(column):
    return column.replace("[", "").replace("]", "")


def draw_rates(family, mask, rng):
    """Return the function from log concentrations to their time derivatives, for a network with the edges `mask`."""
    signs, turnover = rng.choice([-1, 1], mask.shape), 3 ** rng.uniform(-1, 1, len(mask))
    if family == "S-system":
        orders, in_production = mask * signs * 0.3 * (2.5 / 0.3) ** rng.random(mask.shape), rng.random(mask.shape) < 0.5
        g, h = orders * in_production, orders * ~in_production + np.diag(rng.uniform(0.3, 2.5, len(mask)))
        return lambda _, z: turnover * (np.exp(g @ z - z) - np.exp(h @ z - z))
    exponents, thresholds = signs * rng.uniform(1, 4, mask.shape), rng.uniform(-0.7, 0.7, mask.shape)

    def compute_rates(_, z):
        factors = np.where(mask, 0.1 + 1.8 / (1 + np.exp(exponents * (thresholds - z))), 1.0)
        return turnover * (factors.prod(axis=1) * np.exp(-z) - 1)

    return compute_rates


def generate_network_cases(seed):
    """Yield the same for random networks, with one experiment and with six, at each noise level."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 5, 21)
    names = [f"X{i + 1}" for i in range(VARIABLE_COUNT)]
    for family in ("S-system", "Hill"):
        for level, count in [*((level, EXPERIMENT_COUNT) for level in NOISE_LEVELS * 2), (0.0, 1), (0.02, 1)]:
            runs = []
            while not (runs and all(run.success and np.abs(run.y).max() < 5 for run in runs)):
                ranks = (rng.random((VARIABLE_COUNT,) * 2) + np.eye(VARIABLE_COUNT)).argsort().argsort()
                mask = ranks < rng.integers(0, 5, (VARIABLE_COUNT, 1))
                rates, starts = draw_rates(family, mask, rng), rng.uniform(-1.2, 1.2, (count, VARIABLE_COUNT))
                with np.errstate(all="ignore"):
                    runs = [
                        solve_ivp(rates, (0, 5), z, t_eval=times, rtol=1e-9, atol=1e-9, events=compute_margin)
                        for z in starts
                    ]
                runs = runs if all(run.status == 0 for run in runs) else []
            data = add_noise(build_table([np.exp(run.y.T) for run in runs], times, names), level, rng)
            yield f"generated, {family}", f"{count} x {level:.0%}", data, pd.DataFrame(mask, names, names)


def compute_margin(_, z):
    """Return the distance of the log concentrations `z` from +-4. Integration ends at zero."""
    return 4 - np.abs(z).max()


compute_margin.terminal = True


def count_edges(identified, truth):
    """Return the counts of possible, real, supported, and real supported edges."""
    support = identified.support
    is_edge = support.index.to_numpy()[:, None] != support.columns.to_numpy()
    is_real = truth.loc[support.index, support.columns].to_numpy()[is_edge]
    is_supported = support.to_numpy()[is_edge] >= MIN_SUPPORT
    masks = {"possible": is_edge, "real": is_real, "supported": is_supported, "supported_real": is_supported & is_real}
    return {name: int(mask.sum()) for name, mask in masks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=["train", "test", "small"], default="test")
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--family", default="", help="run only the families whose name contains this, such as 'six'")
    arguments, rows = parser.parse_args(), []
    cases = [*generate_published_cases(arguments.split, arguments.seed), *generate_network_cases(arguments.seed)]
    for family, name, data, truth in (case for case in cases if arguments.family in case[0]):
        try:
            counts = count_edges(se.identify(data, workers=1), truth)
        except se.InputError as error:
            counts = {"refusal": str(error)}
        rows.append({"family": family, "case": name, **counts})
        print(json.dumps(rows[-1]), flush=True)
    totals = pd.DataFrame(rows).groupby("family").sum(numeric_only=True).astype(int)
    print(totals)
    for family, counts in totals.to_dict("index").items():
        split = f", {arguments.split}" if family.startswith("published") else ""
        family_rows = [row for row in rows if row["family"] == family]
        save_result("ssystem_support", f"{family}{split}, seed {arguments.seed}", counts | {"rows": family_rows})


if __name__ == "__main__":
    main()
